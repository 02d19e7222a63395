//! Loads and stores: from an address register to batches of lanes that are proved to be in bounds.
//!
//! An affine address is checked once, at its extremes. Any other is checked with vector
//! instructions against the segment of its first lane, and lanes that point elsewhere form further
//! batches. `transfer` then moves each batch's bytes.

use std::fmt;

use super::affine::Affine;
use super::block::{Block, Step};
use super::mask::{Bits, Mask, Roster, WARP};
use super::observer::Event;
use super::pack;
use super::registers::{Lane, Row, kind};
use super::segment::Segment;
use super::transfer::{self, Stride};
use crate::RegionKind;
use crate::ir::{Access, Order, Reg};
use crate::simd::Simd;
use crate::types::Space;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    Read,
    Write,
    /// An atomic read and write.
    Update,
}

impl fmt::Display for Intent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Update => "atomic",
        })
    }
}

/// Lanes whose accesses are all aligned and inside one segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batch {
    pub segment: Segment,
    pub pattern: Pattern,
}

/// Which lanes a batch has, and their offsets in its segment.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pattern {
    /// All active lanes. The lane `x` across and `y` down from the corner of `registers.bounds` is
    /// at `first + x * dx + y * dy`; that is in bounds for the whole rectangle, and a batch that
    /// writes fills it.
    Strided { first: u64, dx: i64, dy: i64 },
    /// The lanes of the block's [`Scatter`], each at `origin` plus its offset there.
    Scattered { origin: u64 },
}

pub(crate) struct Scatter {
    pub lanes: Mask,
    pub offsets: Vec<[u32; WARP]>,
    /// Warps whose 32 lanes are all in the batch, each right after the one before.
    pub dense: u32,

    /// The lanes of warps that are only partly in the batch.
    pub(super) stragglers: Roster,
}

impl Scatter {
    pub(super) fn new(warps: usize) -> Self {
        Self {
            lanes: Mask::default(),
            offsets: vec![[0; WARP]; warps],
            dense: 0,
            stragglers: Roster::new(warps),
        }
    }

    /// Visits the offset of each lane that is not in a dense warp.
    #[inline(always)]
    pub(crate) fn for_each_loose_offset(&self, mut visit: impl FnMut(u32)) {
        for warp in Bits(self.lanes.warp_bits() & !self.dense) {
            if self.lanes.warp(warp) == u32::MAX {
                self.offsets[warp].iter().for_each(|&offset| visit(offset));
            }
        }
        let offsets = self.offsets.as_flattened();
        for &lane in self.stragglers.lanes() {
            visit(offsets[usize::from(lane)]);
        }
    }
}

/// The part of a segment that a scattered batch may use, in terms of the address register.
#[derive(Clone, Copy)]
struct Window {
    /// Adding this to a register gives an offset.
    bias: u64,
    /// The bits in that sum's upper half that count.
    high_mask: u32,
    last_offset: u32,
    /// The low bits that an aligned offset has.
    phase: u32,
    size: u32,
}

impl Block<'_> {
    #[inline(never)]
    pub(super) fn load_rows(&mut self, access: &Access, dst: &[Reg], address: Reg) -> Step {
        let strided = self.strided_batch(access, Intent::Read, address);
        let is_direct = transfer::fills_one_lane(access);
        let mut buffer = self.take_buffer(is_direct);
        self.for_each_batch(access, Intent::Read, address, strided, |block, batch| {
            block.move_batch(access, Intent::Read, batch, buffer.view_mut())
        })?;
        if is_direct {
            self.registers.spare = buffer;
            self.registers.commit(dst[0]);
        } else {
            pack::unpack(&mut self.registers, access.element, &buffer, dst);
            self.staging = buffer;
        }
        Ok(())
    }

    /// Loads a batch whose lanes all have the same address.
    #[inline(never)]
    pub(super) fn load_once(&mut self, access: &Access, dst: &[Reg], batch: &Batch) -> Step {
        self.notify(|| Event::Access {
            access,
            intent: Intent::Read,
            batch,
            data: &[],
        })?;
        let words = self.read_once(access, batch);
        if access.order != Order::Weak {
            self.note_poll(batch, words[0]);
            self.notify(|| Event::Accessed)?;
        }
        let bits = access.element.bits() as usize;
        for (index, &dst) in dst.iter().enumerate() {
            let element = words[index * bits / 64] >> (index * bits % 64);
            self.registers
                .set_uniform(dst, access.element.integer(element) as u64);
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn store_rows(&mut self, access: &Access, address: Reg, values: &[Reg]) -> Step {
        let strided = self.strided_batch(access, Intent::Write, address);
        // The address may be needed while the row is on loan, so one register cannot be both.
        let is_direct = transfer::fills_one_lane(access) && values[0] != address;
        values.iter().for_each(|&value| self.registers.fill(value));
        let mut buffer;
        if is_direct {
            buffer = std::mem::take(&mut self.registers.file[values[0].index()].row);
        } else {
            buffer = self.take_buffer(false);
            pack::pack(&self.registers, access.element, values, &mut buffer);
        }
        self.for_each_batch(access, Intent::Write, address, strided, |block, batch| {
            block.progress.changed |= batch.segment.space != Space::Local;
            block.move_batch(access, Intent::Write, batch, buffer.view_mut())
        })?;
        if is_direct {
            self.registers.file[values[0].index()].row = buffer;
        } else {
            self.staging = buffer;
        }
        Ok(())
    }

    /// Borrows the spare row, or the staging row, which has 32 bytes for each lane.
    #[inline(always)]
    pub(super) fn take_buffer(&mut self, spare: bool) -> Row {
        let row = if spare {
            &mut self.registers.spare
        } else {
            self.staging.allocate(4 * self.grid.shape.warps)
        };
        std::mem::take(row)
    }

    /// Moves a batch's bytes to or from `buffer`, which has `access.size` bytes for each lane.
    #[inline(always)]
    fn move_batch(
        &mut self,
        access: &Access,
        intent: Intent,
        batch: &Batch,
        buffer: &mut [u8],
    ) -> Step {
        let data = if intent == Intent::Write {
            &*buffer
        } else {
            &[]
        };
        self.notify(|| Event::Access {
            access,
            intent,
            batch,
            data,
        })?;
        self.transfer(access, intent, batch, buffer);
        if access.order == Order::Weak {
            return Ok(());
        }
        if intent == Intent::Read {
            let first = self.batch_lanes(batch).first();
            self.note_poll(batch, buffer[first * usize::from(access.size)].into());
        }
        self.notify(|| Event::Accessed)
    }

    pub(super) fn note_poll(&mut self, batch: &Batch, value: u64) {
        let lane = self.batch_lanes(batch).first();
        let address = batch.segment.start + self.batch_offset(batch, lane);
        self.progress.addresses.resize(self.grid.shape.threads, 0);
        self.progress.addresses[lane] = address;
        self.progress.poll(address ^ value.rotate_right(8));
        if batch.segment.space == Space::Global {
            let kind = self.region(&batch.segment).kind();
            self.progress.lively |= matches!(kind, RegionKind::Pinned | RegionKind::Managed);
        }
    }

    pub(crate) fn batch_lanes(&self, batch: &Batch) -> &Mask {
        match batch.pattern {
            Pattern::Strided { .. } => &self.registers.active,
            Pattern::Scattered { .. } => &self.scatter.lanes,
        }
    }

    /// Where in the segment one of a batch's lanes points.
    #[inline]
    pub(crate) fn batch_offset(&self, batch: &Batch, lane: usize) -> u64 {
        match batch.pattern {
            Pattern::Strided { first, dx, dy } => {
                let ((x, y), corner) = (self.grid.shape.coordinates(lane), self.registers.bounds);
                first.wrapping_add_signed(
                    dx * i64::from(x - corner.x) + dy * i64::from(y - corner.y),
                )
            }
            Pattern::Scattered { origin } => {
                origin + u64::from(self.scatter.offsets.as_flattened()[lane])
            }
        }
    }

    /// Visits `strided`, or else as many scattered batches as cover the active lanes.
    #[inline(always)]
    pub(super) fn for_each_batch(
        &mut self,
        access: &Access,
        intent: Intent,
        address: Reg,
        strided: Option<Batch>,
        mut visit: impl FnMut(&mut Self, &Batch) -> Step,
    ) -> Step {
        if let Some(batch) = &strided {
            return visit(self, batch);
        }
        let mut pending = self.registers.active.clone();
        while !pending.is_empty() {
            let batch = self.scattered_batch(access, intent, address, &mut pending)?;
            visit(self, &batch)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn strided_batch(&mut self, access: &Access, intent: Intent, address: Reg) -> Option<Batch> {
        let (segment, stride) = self.stride(access, intent, address)?;
        self.lookahead = stride.ahead;
        (segment.space != Space::Local || stride.dx | stride.dy == 0).then(|| stride.batch(segment))
    }

    /// One batch for all active lanes, if the address is affine and nothing is amiss.
    #[inline(always)]
    pub(super) fn stride(
        &mut self,
        access: &Access,
        intent: Intent,
        address: Reg,
    ) -> Option<(Segment, Stride)> {
        let (register, area) = (&self.registers[address], self.registers.bounds);
        if register.kind == kind::VARYING || (intent != Intent::Read && !area.solid) {
            return None;
        }
        let (window, size) = (access.space.window(), u64::from(access.size));
        let exact =
            register
                .form()
                .plus(Affine::uniform(access.offset))
                .exact(window == 0, false, area)?;
        let dy = if area.height == 1 { 0 } else { exact.dy };
        // A single column then counts as one long row.
        let dx = if area.width == 1 { dy } else { exact.dx };
        if (exact.first | dx | dy) as u64 & (size - 1) != 0 {
            return None;
        }
        let bytes = (exact.most - exact.least) as u64 + size;
        let segment =
            self.find_segment(window + exact.least as u64, bytes, access.space, intent)?;

        let first = window + exact.first as u64 - segment.start;
        let ahead = if window == 0 {
            self.segments.predict(self.pc, exact.first as u64)
        } else {
            0
        };
        Some((
            segment,
            Stride {
                first,
                dx,
                dy,
                ahead,
            },
        ))
    }

    /// The generic address that a lane accesses.
    #[inline]
    pub(super) fn lane_address(&self, access: &Access, address: Reg, lane: usize) -> u64 {
        generic(access, self.registers.lane(address, lane))
    }

    /// Takes out of `pending` its first lane, and others that point into the same segment.
    #[inline(never)]
    fn scattered_batch(
        &mut self,
        access: &Access,
        intent: Intent,
        address: Reg,
        pending: &mut Mask,
    ) -> Step<Batch> {
        const REACH: u64 = 1 << 31;
        let lane = pending.first();
        let target = self.lane_address(access, address, lane);
        let segment = self.demand_segment(target, access, intent, lane)?;
        // Offsets are 32 bits, so a larger segment is used a part at a time.
        let origin = (target - segment.start).saturating_sub(REACH);
        let (start, size) = (segment.start + origin, u32::from(access.size));
        let window = Window {
            bias: access
                .offset
                .wrapping_add(access.space.window())
                .wrapping_sub(start),
            high_mask: (width_mask(access.space) >> 32) as u32,
            last_offset: (segment.len - origin - u64::from(size)).min(u32::MAX.into()) as u32,
            phase: start.wrapping_neg() as u32 & (size - 1),
            size,
        };
        self.registers.fill(address);
        let register = &self.registers[address];
        let select = if register.wide {
            select_lanes::<u64>
        } else {
            select_lanes::<u32>
        };
        select(
            &register.row,
            &window,
            pending,
            &mut self.scatter,
            self.registers.simd,
        );
        Ok(Batch {
            segment,
            pattern: Pattern::Scattered { origin },
        })
    }
}

/// The generic address that an access makes of its register's value.
#[inline(always)]
pub(super) fn generic(access: &Access, register: u64) -> u64 {
    access.space.window() + (register.wrapping_add(access.offset) & width_mask(access.space))
}

/// The bits of an address that count. As on hardware, the windowed spaces ignore the upper half.
#[inline(always)]
pub(super) fn width_mask(space: Space) -> u64 {
    if space.window() == 0 {
        u64::MAX
    } else {
        u32::MAX.into()
    }
}

/// The offsets of a dense warp, for each size of access.
static STEPS: [[u32; WARP]; 6] = {
    let (mut steps, mut index) = ([[0; WARP]; 6], 0);
    while index < 6 * WARP {
        steps[index / WARP][index % WARP] = (index % WARP) as u32 * (1 << (index / WARP));
        index += 1;
    }
    steps
};

/// Moves the pending lanes that fall in the window to `scatter`, until a warp has none.
fn select_lanes<T: Lane>(
    addresses: &Row,
    window: &Window,
    pending: &mut Mask,
    scatter: &mut Scatter,
    simd: Simd,
) {
    simd.run(
        scatter,
        #[inline(always)]
        move |simd, scatter| {
            let (addresses, size) = (addresses.view::<[T; WARP]>(), window.size);
            let (window, mut dense) = (*window, 0);
            let (mut inside, steps) = ([0; WARP], STEPS[size.ilog2() as usize]);
            for warp in pending.warps() {
                let (addresses, mut offsets) = (addresses[warp], [0; WARP]);
                let (mut stray, mut gaps) = ([0; WARP], [0; WARP]);
                let first = window.bias.wrapping_add(addresses[0].into()) as u32;
                for lane in 0..WARP {
                    let offset: u64 =
                        T::truncate(window.bias.wrapping_add(addresses[lane].into())).into();
                    let (low, high) = (offset as u32, (offset >> 32) as u32 & window.high_mask);
                    offsets[lane] = low;
                    stray[lane] = high
                        | (low & (size - 1) ^ window.phase)
                        | low.saturating_sub(window.last_offset);
                    gaps[lane] = low.wrapping_sub(steps[lane]) ^ first;
                }
                scatter.offsets[warp] = offsets;
                inside[warp] = pending.warp(warp) & !simd.pack(&stray);
                if inside[warp] == 0 {
                    break;
                }
                let is_dense = inside[warp] & !simd.pack(&gaps) == u32::MAX;
                dense |= u32::from(is_dense & (first <= u32::MAX - 31 * size)) << warp;
            }
            scatter.dense = dense;
            if scatter.lanes.take_from(pending, &inside, simd) {
                scatter.stragglers.list(
                    &scatter.lanes,
                    scatter.lanes.warp_bits() & simd.pack(&inside.map(|lanes| !lanes)),
                );
            }
        },
    );
}
