//! Cuts a transfer into chunks that fit a staging buffer: some layers of some tokens.

use std::ops::Range;

use super::rects::{Estimate, Rect};
use crate::cache::{TokenOrder, View};
use crate::engine::{CopyJob, Extent, FirstIndex, Launch, Offset, Scales, Side};
use crate::profile::Direction;
use crate::{BusProfile, Error, Groups, Result, Shape, Stride, Strides};

/// A chunk's speed is estimated from this many of its spans of tokens.
const SAMPLED_SPANS: usize = 4;

/// One pass of a transfer, and the room that there is for each of its chunks.
pub(super) struct Chunks<'a> {
    /// The local side is the source, whichever way the transfer goes.
    whole: CopyJob,
    direction: Direction,
    capacity: usize,
    profile: &'a BusProfile,
}

/// Some tokens of some layers, and where they lie in each cache and in a staging buffer.
pub(super) struct Chunk {
    local: Side,
    staged: Side,
    remote: Side,
    extent: Extent,
    scales: Scales,
    pub(super) staged_bytes: usize,
    /// How many layers are complete once this chunk has arrived.
    pub(super) layers_done: usize,
}

impl<'a> Chunks<'a> {
    pub(super) fn new(
        mut whole: CopyJob,
        direction: Direction,
        capacity: usize,
        profile: &'a BusProfile,
    ) -> Result<Self> {
        if direction == Direction::Onboard {
            std::mem::swap(&mut whole.src, &mut whole.dst);
        }
        let chunks = Self {
            whole,
            direction,
            capacity,
            profile,
        };
        if chunks.token_bytes() > capacity && !whole.extent.is_empty() {
            return Err(Error::TooLarge(
                "one token of one layer does not fit the mover's staging; give it more with `Mover::with_staging`",
            ));
        }
        Ok(chunks)
    }

    pub(super) fn direction(&self) -> Direction {
        self.direction
    }

    pub(super) fn profile(&self) -> &'a BusProfile {
        self.profile
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    /// The same pass in chunks of at most `bytes`, unless one token of one layer needs more.
    pub(super) fn at_most(self, bytes: usize) -> Self {
        Self {
            capacity: self.capacity.min(bytes.max(self.token_bytes())),
            ..self
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.whole.extent.is_empty()
    }

    pub(super) fn layers(&self) -> usize {
        self.whole.extent.layers
    }

    /// The bytes in one layer, in the remote cache's type.
    pub(super) fn layer_bytes(&self) -> usize {
        self.token_bytes() * self.whole.extent.tokens
    }

    /// The same for one token of one layer.
    fn token_bytes(&self) -> usize {
        self.whole.extent.token_elements() * self.whole.dst.dtype.size()
    }

    /// As many layers as leave room for a whole block of the remote cache.
    pub(super) fn most_layers(&self) -> usize {
        let Extent { tokens, layers, .. } = self.whole.extent;
        let block_bytes = self.token_bytes() * self.whole.dst.block_size.min(tokens);
        (self.capacity / block_bytes).clamp(1, layers)
    }

    /// As few layers as make a chunk that is worth its pauses.
    pub(super) fn fewest_layers(&self) -> usize {
        let bytes = self.capacity.min(self.profile.min_chunk_bytes);
        (bytes / self.layer_bytes()).clamp(1, self.most_layers())
    }

    /// What the copy engines would make of all the tokens of so many layers.
    pub(super) fn estimate(&self, layers: usize, remote: &View<'_>) -> Estimate {
        let chunk = self.chunk(0..layers, 0, self.capacity);
        let sampled_tokens: usize = chunk
            .spans(remote)
            .take(SAMPLED_SPANS)
            .map(|span| span.tokens * span.blocks)
            .sum();
        let rects = chunk.some_rects(remote, SAMPLED_SPANS);
        let sample = Estimate::of(&rects, self.direction, self.profile);
        let entries = sample.entries.saturating_mul(self.whole.extent.tokens) / sampled_tokens;
        Estimate { entries, ..sample }
    }

    /// Whether the throttled kernel can carry chunks of so many layers to or from a staging buffer.
    pub(super) fn suit_throttled_kernel(&self, layers: usize) -> bool {
        let chunk = self.chunk(0..layers, 0, self.capacity);
        let job = chunk.crossing(0, self.direction, self.profile);
        let mut launches = Vec::new();
        let planned = job.plan(&mut launches);
        planned.is_ok() && launches.iter().all(Launch::is_throttled)
    }

    /// As many tokens as fit in `bytes`, from `token` on. They end with a block of the remote cache
    /// if they can, and `bytes` is raised to one block if a staging buffer holds that.
    pub(super) fn chunk(&self, layers: Range<usize>, token: usize, bytes: usize) -> Chunk {
        let block_bytes = self.token_bytes() * layers.len() * self.whole.dst.block_size;
        let capacity = self.capacity.min(block_bytes.max(bytes));
        let CopyJob {
            src: mut local,
            dst: mut remote,
            extent,
            scales,
            ..
        } = self.whole.layers(layers.clone());
        local.first.token += token;
        remote.first.token += token;
        let room = capacity / (self.token_bytes() * layers.len());
        let left = extent.tokens - token;
        let phase = remote.first.token % remote.block_size;
        let (tokens, block_size, first_token) = match room / remote.block_size {
            blocks if blocks > 0 && phase + left >= remote.block_size => (
                left.min(blocks * remote.block_size - phase),
                remote.block_size,
                phase,
            ),
            _ => {
                let tokens = left.min(room).min(remote.block_size - phase);
                (tokens, tokens, 0)
            }
        };
        let Extent {
            parts,
            heads,
            head_dim,
            ..
        } = extent;
        let shape = Shape {
            layers: layers.len(),
            parts,
            heads,
            block_size,
            head_dim,
            dtype: remote.dtype,
        };
        let blocks = (first_token + tokens).div_ceil(block_size);
        let first = FirstIndex {
            token: first_token,
            layer: 0,
            head: 0,
        };
        Chunk {
            local,
            staged: Side {
                first,
                ..Side::new(&shape, pack(&remote, &shape, blocks))
            },
            remote,
            extent: Extent { tokens, ..extent },
            scales,
            staged_bytes: blocks * shape.block_bytes(),
            layers_done: if tokens == left {
                layers.end
            } else {
                layers.start
            },
        }
    }
}

/// Strides for `blocks` blocks of `shape` with no gaps, in the same order as the remote cache's.
/// What is contiguous there is then contiguous here too.
fn pack(remote: &Side, shape: &Shape, blocks: usize) -> [Strides; 2] {
    let between_parts = remote.step_from_keys_to_values();
    [0, 1].map(|part| {
        let mut strides = remote.parts[part.min(shape.parts - 1)];
        let is_whole = |g: &Groups| (remote.first.head % g.size, shape.heads % g.size) == (0, 0);
        strides.head_groups = strides.head_groups.filter(is_whole);
        let mut token = Stride::bytes(strides.token);
        let mut dim = Stride::bytes(strides.dim);
        let mut to_values = between_parts.unwrap_or(Stride::buffers(usize::MAX));

        let mut levels = vec![
            (blocks, &mut strides.block),
            (shape.layers, &mut strides.layer),
            (shape.block_size, &mut token),
            (shape.parts, &mut to_values),
        ];
        for (extent, stride, groups) in [
            (shape.heads, &mut strides.head, &mut strides.head_groups),
            (shape.head_dim, &mut dim, &mut strides.dim_groups),
        ] {
            levels.push((groups.map_or(extent, |groups| groups.size), stride));
            levels.extend(
                groups
                    .as_mut()
                    .map(|groups| (extent / groups.size, &mut groups.stride)),
            );
        }
        levels.sort_by_key(|(_, stride)| **stride);
        let mut next = Stride::bytes(shape.dtype.size());
        for (extent, stride) in levels {
            *stride = next;
            next = next * extent;
        }
        Strides {
            start: to_values * part,
            token: token.bytes,
            dim: dim.bytes,
            ..strides
        }
    })
}

impl Chunk {
    pub(super) fn tokens(&self) -> usize {
        self.extent.tokens
    }

    fn staged_at(&self, address: u64) -> Side {
        Side {
            base: address,
            address_bits: address,
            ..self.staged
        }
    }

    /// The throttled kernel's job, between a staging buffer at `address` and the remote cache.
    pub(super) fn crossing(
        &self,
        address: u64,
        direction: Direction,
        profile: &BusProfile,
    ) -> CopyJob {
        let (src, dst) = direction.arrange(self.staged_at(address), self.remote);
        CopyJob {
            max_bytes_in_flight: Some(profile.toward(direction).bytes_in_flight),
            ..CopyJob::new(src, dst, self.extent)
        }
    }

    /// The kernels' job, between the local cache and a staging buffer at `address`.
    pub(super) fn permute(&self, address: u64, direction: Direction) -> CopyJob {
        let (src, dst) = direction.arrange(self.local, self.staged_at(address));
        CopyJob {
            scales: self.scales,
            ..CopyJob::new(src, dst, self.extent)
        }
    }

    /// The chunk as rectangles between the staging buffer and the remote cache.
    pub(super) fn rects(&self, remote: &View<'_>) -> Vec<Rect> {
        self.some_rects(remote, usize::MAX)
    }

    /// The rectangles of the first `max_spans` spans of tokens.
    fn some_rects(&self, remote: &View<'_>, max_spans: usize) -> Vec<Rect> {
        let job = CopyJob::new(self.staged, self.remote, self.extent);
        let nests = job.nests();
        let mut rects = Vec::new();
        for span in self.spans(remote).take(max_spans) {
            for (part, nest) in &nests {
                let staged = &self.staged.parts[*part];
                let remote = &self.remote.parts[*part];
                let token = Offset::new(Stride::bytes(staged.token), Stride::bytes(remote.token));
                let place = |strides: &Strides, at: TokenPosition| {
                    strides.block * at.block + Stride::bytes(strides.token) * at.token
                };
                let mut nest = nest.clone();
                nest.start = nest.start.plus(Offset::new(
                    place(staged, span.staged),
                    place(remote, span.remote),
                ));
                nest.push(span.tokens, token);
                nest.push(span.blocks, Offset::new(staged.block, remote.block));
                Rect::cover(nest, self.remote.dtype.size(), &mut rects);
            }
        }
        rects
    }

    /// The chunk's tokens as parts of single blocks, and as whole blocks with consecutive numbers.
    fn spans(&self, remote: &View<'_>) -> impl Iterator<Item = TokenSpan> {
        let size = self.remote.block_size;
        let mut done = 0;
        let order = remote.order;
        let id = move |position: usize| match order {
            TokenOrder::Blocks(ids) => ids[position] as usize,
            TokenOrder::Natural | TokenOrder::Slots(_) => position,
        };
        std::iter::from_fn(move || {
            let left = Some(self.extent.tokens - done).filter(|&left| left > 0)?;
            let position = self.remote.first.token + done;
            let staged = self.staged.first.token + done;
            let block = position / size;
            let token = position % size;
            let tokens = left.min(size - token);
            let whole = if tokens == size { left / size } else { 1 };
            let blocks = (0..whole)
                .take_while(|n| id(block + n) == id(block) + n)
                .count();
            done += tokens * blocks;
            let staged = TokenPosition {
                block: staged / self.staged.block_size,
                token: staged % self.staged.block_size,
            };
            Some(TokenSpan {
                staged,
                remote: TokenPosition {
                    block: id(block),
                    token,
                },
                tokens,
                blocks,
            })
        })
    }
}

/// `tokens` tokens of each of `blocks` blocks, from a block and token on each side.
struct TokenSpan {
    staged: TokenPosition,
    remote: TokenPosition,
    tokens: usize,
    blocks: usize,
}

/// A block's number, and a token's place in that block.
#[derive(Clone, Copy)]
struct TokenPosition {
    block: usize,
    token: usize,
}
