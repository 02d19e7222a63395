//! Divides a job's tokens into groups, and builds and queues the launches.

use anywarp_runtime::{Args, Dims, Stream, Uses};
use bytemuck::Zeroable;

use super::abi::{self, Divisor, INLINE_WORDS, Parameter, Plan, SECTOR_BYTES, THREADS};
use super::kernels::Kernel;
use super::loop_nest::{Loop, LoopNest, Offset};
use super::tiling::{Tiling, Tokens};
use super::{CopyJob, Lists, Side};
use crate::layout::MAX_INDICES;
use crate::{Dtype, Error, Result, Stride};

pub(crate) static BAD_SLOT: [&str; 1] =
    ["a KV transfer was given a slot past the end of its cache, and skipped that token"];

/// One kernel launch, ready to be queued any number of times.
#[derive(Debug)]
pub(crate) struct Launch {
    kernel: &'static Kernel,
    dims: Dims,
    plan: Plan,
}

impl Launch {
    /// Whether it keeps to a few blocks, as [`CopyJob::max_bytes_in_flight`] asks.
    pub(crate) fn is_throttled(&self) -> bool {
        self.plan.rounds > 0
    }

    /// # Safety
    ///
    /// As for [`Lists::queue`].
    pub(super) unsafe fn queue<'a>(
        &'a mut self,
        stream: &Stream,
        mut uses: Uses<'a>,
        lists: &'a Lists,
    ) -> Result<()> {
        if self.plan.src.slots.exists() || self.plan.dst.slots.exists() {
            [self.plan.error_word, self.plan.error_code] = stream.alarm(&BAD_SLOT)?;
        }
        lists.declare(&mut uses);
        let words = lists.inline();
        let mut parameter = Parameter {
            plan: self.plan,
            words: [0; INLINE_WORDS],
        };
        parameter.words[..words.len()].copy_from_slice(words);
        let mut args = Args::using(uses);
        args.borrowed(&parameter);
        let function = self.kernel.load(stream)?;
        // SAFETY: the kernels take one plan, touch only what it describes, and wait first.
        Ok(unsafe { function.launch_early(stream, self.dims, &args) }?)
    }
}

/// `count` groups of `size` tokens, from the job's `first` token on. No group crosses a block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TokenGroups {
    pub(crate) first: usize,
    pub(crate) size: usize,
    pub(crate) count: usize,
}

impl CopyJob {
    /// Appends the job's launches to `launches`.
    pub(crate) fn plan(&self, launches: &mut Vec<Launch>) -> Result<()> {
        self.for_each_nest(|part, nest, groups| self.plan_nest(part, nest, groups, launches))
    }

    /// Calls `visit` with each nest, the part whose strides go with it, and its groups of tokens.
    /// The tokens of one group are a loop of the nest.
    pub(crate) fn for_each_nest(
        &self,
        mut visit: impl FnMut(usize, &mut LoopNest, TokenGroups) -> Result<()>,
    ) -> Result<()> {
        if self.extent.is_empty() {
            return Ok(());
        }
        self.visit_nests(|part, nest| {
            let token = Offset::new(
                Stride::bytes(self.src.parts[part].token),
                Stride::bytes(self.dst.parts[part].token),
            );
            for groups in self.token_groups() {
                let mut nest = nest.clone();
                nest.push(groups.size, token);
                visit(part, &mut nest, groups)?;
            }
            Ok(())
        })
    }

    /// The largest groups that the two sides' blocks allow, and the odd tokens before and after.
    fn token_groups(&self) -> impl Iterator<Item = TokenGroups> {
        let tokens = self.extent.tokens;
        let cuts = [&self.src, &self.dst].map(|side| side.cuts(tokens));
        let (size, phase) = match cuts {
            [None, None] => (tokens, 0),
            [Some(only), None] | [None, Some(only)] => only,
            [Some((a, at_a)), Some((b, at_b))] => (gcd(gcd(a, b), at_a.abs_diff(at_b)), at_a),
        };
        let head = ((size - phase % size) % size).min(tokens);
        let count = (tokens - head) / size;
        let tail = (tokens - head) % size;
        [(0, head, 1), (head, size, count), (tokens - tail, tail, 1)]
            .into_iter()
            .filter(|&(_, size, count)| size > 0 && count > 0)
            .map(|(first, size, count)| TokenGroups { first, size, count })
    }

    fn plan_nest(
        &self,
        part: usize,
        nest: &mut LoopNest,
        groups: TokenGroups,
        launches: &mut Vec<Launch>,
    ) -> Result<()> {
        let src = &self.src.parts[part];
        let dst = &self.dst.parts[part];
        let within_block = |side: &Side| side.token_step(part, groups);
        let between_groups = Offset::new(within_block(&self.src), within_block(&self.dst));
        // Parts of one block are neighbours in memory, and should be in time too.
        let groups_first = groups.size < self.src.block_size.min(self.dst.block_size);
        let tiling = Tiling::new(
            self,
            part,
            nest,
            Tokens {
                steps: [Offset::new(src.block, dst.block), between_groups],
                share_sectors: groups_first
                    && groups.size == 1
                    && src.token.min(dst.token) < SECTOR_BYTES,
            },
        );

        let extents = nest.loops.iter().map(|l| l.extent);
        let pieces_per_group = extents.fold(1, usize::saturating_mul);
        let max_groups = MAX_INDICES / pieces_per_group.saturating_mul(tiling.tiles_per_piece());
        if max_groups == 0 {
            return Err(Error::TooLarge(
                "one block has over 2^31 separate runs of bytes",
            ));
        }
        for done in (0..groups.count).step_by(max_groups) {
            let groups = TokenGroups {
                first: groups.first + done * groups.size,
                size: groups.size,
                count: max_groups.min(groups.count - done),
            };
            let pieces = pieces_per_group * groups.count;
            let start = nest.start;
            let blocks = tiling.blocks(pieces);
            let most = tiling.max_blocks.unwrap_or(blocks);
            log::trace!("{:?}: {pieces} pieces in {blocks} blocks", tiling.kernel);
            let Launch { plan, .. } = launches.push_mut(Launch {
                kernel: tiling.kernel,
                dims: Dims::new(blocks.min(most) as u32, THREADS as u32),
                plan: Plan::zeroed(),
            });
            plan.src = self.src.locate(part, start.src, groups);
            plan.dst = self.dst.locate(part, start.dst, groups);
            plan.scales = self.scales.address + (start.scale * size_of::<f32>()) as u64;
            plan.pieces = pieces as u32;
            plan.rounds = tiling.max_blocks.map_or(0, |most| blocks.div_ceil(most)) as u32;
            self.describe_elements(plan, part);
            describe(plan, &tiling, &nest.loops, groups.count, groups_first);
        }
        Ok(())
    }

    /// Tells a converting kernel what it converts.
    fn describe_elements(&self, plan: &mut Plan, part: usize) {
        let dtypes = [self.src.dtype, self.dst.dtype];
        plan.is_bf16 = dtypes.contains(&Dtype::Bf16).into();
        plan.is_e5m2 = dtypes.contains(&Dtype::F8E5M2).into();
        if let Some(wide) = self.wide_side_of_int8() {
            let groups = wide.element_groups(part);
            plan.elements.group = Divisor::new(groups.size);
            plan.elements.bytes = wide.parts[part].dim as u64;
            plan.elements.group_bytes = groups.stride.bytes as u64;
        }
    }
}

fn describe(plan: &mut Plan, tiling: &Tiling, loops: &[Loop], groups: usize, groups_first: bool) {
    let outer = |extent, step: Offset| abi::OuterAxis {
        extent: Divisor::new(extent),
        scale_step: step.scale as u32,
        src: step.src.into(),
        dst: step.dst.into(),
    };
    let group_axis = if groups_first { 0 } else { loops.len() };
    plan.outer[group_axis] = outer(groups, Offset::default());
    for (slot, l) in plan.outer[usize::from(groups_first)..]
        .iter_mut()
        .zip(loops)
    {
        *slot = outer(l.extent, l.step);
    }
    plan.outer_rank = loops.len() as u32 + 1;
    plan.group_axis = group_axis as u32;
    plan.inner = tiling.inner.map(|l| abi::InnerAxis {
        extent: Divisor::new(l.extent),
        scale_step: l.step.scale as u32,
        src_bytes: l.step.src.bytes as u32,
        dst_bytes: l.step.dst.bytes as u32,
    });
    plan.run = Divisor::new(tiling.run);
    plan.bytes_per_piece = (tiling.run * tiling.runs_per_piece()) as u32;
    plan.interleave_log2 = tiling.interleave.ilog2();
    plan.units_per_run = Divisor::new(tiling.units_per_run);
    plan.units_per_piece = tiling.units_per_piece() as u32;
    plan.tiles_per_piece = Divisor::new(tiling.tiles_per_piece());
    plan.tile_threads_log2 = tiling.tile_threads.ilog2();
    plan.src_pitch = tiling.pitch.src.bytes as u32;
    plan.dst_pitch = tiling.pitch.dst.bytes as u32;
}

impl Side {
    /// The number of tokens between two jumps in address, and how far the first of the next
    /// `tokens` tokens is past a jump. `None` if they are all in one block.
    fn cuts(&self, tokens: usize) -> Option<(usize, usize)> {
        let phase = self.first.token % self.block_size;
        match self.slots.exists() {
            true => Some((1, 0)),
            false => (phase + tokens > self.block_size).then_some((self.block_size, phase)),
        }
    }

    /// A distance that divides that of every group from the start of its block.
    fn token_step(&self, part: usize, groups: TokenGroups) -> Stride {
        let tokens = gcd(
            groups.size,
            (self.first.token + groups.first) % self.block_size,
        );
        Stride::bytes(self.parts[part].token) * tokens
    }

    fn locate(&self, part: usize, mut start: Stride, groups: TokenGroups) -> abi::Side {
        let strides = &self.parts[part];
        let position = self.first.token + groups.first;
        let block = position / self.block_size;
        let offset = position % self.block_size;
        let mut groups_per_block = self.block_size / groups.size;
        let mut first_group = 0;
        if !self.slots.exists() {
            if !self.blocks.exists() {
                start = start + strides.block * block;
            }
            if offset + groups.size * groups.count <= self.block_size {
                start.bytes += strides.token * offset;
                groups_per_block = groups.count;
            } else {
                first_group = offset / groups.size;
            }
        }
        abi::Side {
            base: self.base + start.bytes as u64,
            table: self.table.skip(start.buffers),
            blocks: self.blocks.skip(block),
            slots: self.slots.skip(position),
            block: strides.block.into(),
            group_bytes: strides.token.saturating_mul(groups.size) as u64,
            groups_per_block: Divisor::new(groups_per_block),
            first_group: first_group as u32,
            slot_count: self.slot_count as u32,
            unused: 0,
        }
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
