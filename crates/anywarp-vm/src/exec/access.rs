//! Loads and stores: from an address register to batches of lanes that are proved to be in bounds.
//!
//! An affine address is checked once, at its extremes. Any other is checked with vector
//! instructions against the segment of its first lane, and lanes that point elsewhere form further
//! batches. `transfer` then moves each batch's bytes.

use super::affine::Affine;
use super::bad_access;
use super::batch::{Batch, Intent, Pattern, Scatter};
use super::block::{Block, ExecResult};
use super::mask::{Bits, Mask, WARP};
use super::observer::Event;
use super::registers::kind;
use super::row::{Lane, Row};
use super::segment::Segment;
use super::transfer::{self, Stride};
use super::{pack, partial_word};
use crate::ir::{Access, MemoryOrder, Reg, Scope};
use crate::simd::Simd;
use crate::types::Space;
use crate::{Region, RegionKind};

/// The most fresh memory that is poisoned for one strided batch. Lanes that lie further apart are
/// taken one by one, so that the pages between them stay untouched.
const MAX_PREPARED_SPAN: u64 = 1 << 20;

/// The part of a segment that a scattered batch may use, in terms of the address register.
#[derive(Clone, Copy)]
struct SegmentBounds {
    /// Adding this to a register gives an offset.
    bias: u64,
    /// The bits in that sum's upper half that count.
    high_mask: u32,
    last_offset: u32,
    /// The low bits that an aligned offset has.
    phase: u32,
    size: u32,
}

#[inline(never)]
pub(super) fn load_rows(
    block: &mut Block<'_>,
    access: &Access,
    dst: &[Reg],
    address: Reg,
) -> ExecResult {
    let strided = strided_batch(block, access, Intent::Read, address);
    let is_direct = transfer::fills_one_lane(access);
    let mut buffer = take_buffer(block, is_direct);
    for_each_batch(
        block,
        access,
        Intent::Read,
        address,
        strided,
        |block, batch| move_batch(block, access, Intent::Read, batch, buffer.view_mut()),
    )?;
    if is_direct {
        block.registers.spare = buffer;
        block.registers.commit(dst[0]);
    } else {
        pack::unpack(&mut block.registers, access.element, &buffer, dst);
        block.staging = buffer;
    }
    Ok(())
}

/// Loads a batch whose lanes all have the same address.
#[inline(never)]
pub(super) fn load_once(
    block: &mut Block<'_>,
    access: &Access,
    dst: &[Reg],
    batch: &Batch,
) -> ExecResult {
    block.notify(|| Event::Access {
        access,
        intent: Intent::Read,
        batch,
        data: &[],
    })?;
    let words = transfer::read_once(&block.view(batch), access);
    if access.order != MemoryOrder::Weak {
        note_poll(block, batch, words[0], may_await_host(access));
        block.notify(|| Event::Accessed)?;
    }
    let bits = access.element.bits() as usize;
    for (index, &dst) in dst.iter().enumerate() {
        let element = words[index * bits / 64] >> (index * bits % 64);
        block
            .registers
            .set_uniform(dst, access.element.integer(element) as u64);
    }
    Ok(())
}

#[inline(never)]
pub(super) fn store_rows(
    block: &mut Block<'_>,
    access: &Access,
    address: Reg,
    values: &[Reg],
) -> ExecResult {
    let strided = strided_batch(block, access, Intent::Write, address);
    // A direct store takes the value's row out of its register, so that cannot be the address too.
    let is_direct = transfer::fills_one_lane(access) && values[0] != address;
    values.iter().for_each(|&value| block.registers.fill(value));
    let mut buffer;
    if is_direct {
        buffer = std::mem::take(&mut block.registers.file[values[0].index()].row);
    } else {
        buffer = take_buffer(block, false);
        pack::pack(&block.registers, access.element, values, &mut buffer);
    }
    for_each_batch(
        block,
        access,
        Intent::Write,
        address,
        strided,
        |block, batch| {
            block.progress.note_store(batch.segment.space);
            move_batch(block, access, Intent::Write, batch, buffer.view_mut())
        },
    )?;
    if is_direct {
        block.registers.file[values[0].index()].row = buffer;
    } else {
        block.staging = buffer;
    }
    Ok(())
}

/// Borrows the spare row, or the staging row, which has 32 bytes for each lane.
#[inline(always)]
pub(super) fn take_buffer(block: &mut Block<'_>, spare: bool) -> Row {
    let row = if spare {
        &mut block.registers.spare
    } else {
        block.staging.allocate(4 * block.grid.shape.warps)
    };
    std::mem::take(row)
}

/// Moves a batch's bytes to or from `buffer`, which has `access.size` bytes for each lane.
#[inline(always)]
fn move_batch(
    block: &mut Block<'_>,
    access: &Access,
    intent: Intent,
    batch: &Batch,
    buffer: &mut [u8],
) -> ExecResult {
    let data = if intent == Intent::Write {
        &*buffer
    } else {
        &[]
    };
    block.notify(|| Event::Access {
        access,
        intent,
        batch,
        data,
    })?;
    transfer::transfer(&block.view(batch), access, intent, buffer);
    if access.order == MemoryOrder::Weak {
        return Ok(());
    }
    if intent == Intent::Read {
        let first = block.batch_lanes(batch).first();
        note_poll(
            block,
            batch,
            buffer[first * usize::from(access.size)].into(),
            may_await_host(access),
        );
    }
    block.notify(|| Event::Accessed)
}

/// A relaxed load whose scope is the GPU waits for another thread there, wherever its memory is. That
/// is how a `#[gpu_kernel]` looks for a panic, which must not hide a deadlock.
fn may_await_host(load: &Access) -> bool {
    (load.order, load.scope) != (MemoryOrder::Relaxed, Scope::Device)
}

pub(super) fn note_poll(block: &mut Block<'_>, batch: &Batch, value: u64, may_await_host: bool) {
    let lane = block.batch_lanes(batch).first();
    let address = batch.segment.start + block.batch_offset(batch, lane);
    block.progress.addresses.resize(block.grid.shape.threads, 0);
    block.progress.addresses[lane] = address;
    block.progress.poll(address ^ value.rotate_right(8));
    if may_await_host && batch.segment.space == Space::Global {
        let kind = block.region(&batch.segment).kind();
        block.progress.standstill.polls.watch_host |=
            matches!(kind, RegionKind::Pinned | RegionKind::Managed);
    }
    if block.function.back_off.has_delay_loop {
        let lanes = block.batch_lanes(batch).clone();
        block.progress.standstill.polls.lanes.add(&lanes);
    }
}

/// The segment for one lane's access, or the fault that it commits.
#[inline]
pub(super) fn demand_segment(
    block: &mut Block<'_>,
    address: u64,
    access: &Access,
    intent: Intent,
    lane: usize,
) -> ExecResult<Segment> {
    allowed_segment(block, address, access, intent)
        .ok_or_else(|| bad_access::explain(block, address, access, intent, lane))
}

#[inline]
fn allowed_segment(
    block: &mut Block<'_>,
    address: u64,
    access: &Access,
    intent: Intent,
) -> Option<Segment> {
    let size = u64::from(access.size);
    let segment = block.find_segment(address, size, access.space, intent);
    segment.filter(|_| address & (size - 1) == 0)
}

/// Visits `strided`, or else as many scattered batches as cover the active lanes.
#[inline(always)]
pub(super) fn for_each_batch(
    block: &mut Block<'_>,
    access: &Access,
    intent: Intent,
    address: Reg,
    strided: Option<Batch>,
    mut visit: impl FnMut(&mut Block<'_>, &Batch) -> ExecResult,
) -> ExecResult {
    if let Some(batch) = &strided {
        return visit(block, batch);
    }
    let mut pending = block.registers.active.clone();
    while !pending.is_empty() {
        if let Some(batch) = scattered_batch(block, access, intent, address, &mut pending)? {
            visit(block, &batch)?;
        }
    }
    Ok(())
}

#[inline(always)]
fn strided_batch(
    block: &mut Block<'_>,
    access: &Access,
    intent: Intent,
    address: Reg,
) -> Option<Batch> {
    let (segment, stride) = find_stride(block, access, intent, address)?;
    block.lookahead = stride.ahead;
    (segment.space != Space::Local || stride.dx | stride.dy == 0).then(|| stride.batch(segment))
}

/// One batch for all active lanes, if the address is affine and nothing is amiss.
#[inline(always)]
pub(super) fn find_stride(
    block: &mut Block<'_>,
    access: &Access,
    intent: Intent,
    address: Reg,
) -> Option<(Segment, Stride)> {
    let may_have_gaps = intent == Intent::Read || is_one_local_place(block, access, address);
    if !may_have_gaps && !block.registers.bounds.solid {
        return None;
    }
    find_rectangle(block, access, intent, address)
}

/// Whether all lanes access the same place in their local memory, which is moved under a mask.
#[inline(always)]
fn is_one_local_place(block: &Block<'_>, access: &Access, address: Reg) -> bool {
    access.space == Space::Local && block.registers[address].kind == kind::UNIFORM
}

/// Proves the accesses of the whole rectangle around the active lanes, which need not fill it.
#[inline(always)]
pub(super) fn find_rectangle(
    block: &mut Block<'_>,
    access: &Access,
    intent: Intent,
    address: Reg,
) -> Option<(Segment, Stride)> {
    let register = &block.registers[address];
    let area = block.registers.bounds;
    if register.kind == kind::VARYING {
        return None;
    }
    let window = access.space.window();
    let size = u64::from(access.size);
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
    let least = window + exact.least as u64;
    if bytes > MAX_PREPARED_SPAN && block.memory.would_poison(least, bytes) {
        return None;
    }
    let segment = block.find_segment(least, bytes, access.space, intent)?;

    let first = window + exact.first as u64 - segment.start;
    let ahead = if window == 0 {
        block.memory.predict(block.pc, exact.first as u64)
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
pub(super) fn lane_address(block: &Block<'_>, access: &Access, address: Reg, lane: usize) -> u64 {
    generic(access, block.registers.lane(address, lane))
}

/// Takes out of `pending` its first lane, and others that point into the same segment. Gives no
/// batch if that lane has a fault which the launch goes on past.
#[inline(never)]
fn scattered_batch(
    block: &mut Block<'_>,
    access: &Access,
    intent: Intent,
    address: Reg,
    pending: &mut Mask,
) -> ExecResult<Option<Batch>> {
    /// The furthest that a batch reaches back from its first lane.
    const MAX_BACKWARD_OFFSET: u64 = 1 << 31;
    let lane = pending.first();
    let target = lane_address(block, access, address, lane);
    let segment = allowed_segment(block, target, access, intent)
        .or_else(|| partial_word::lengthened_segment(block, target, access, intent, pending));
    let Some(segment) = segment else {
        if !block.has_survived() {
            let report = bad_access::explain(block, target, access, intent, lane);
            block.survive(report)?;
        }
        pending.remove(&Mask::of_warp(lane / WARP, 1 << (lane % WARP)));
        return Ok(None);
    };
    // Offsets are 32 bits, so a larger segment is used a part at a time.
    let origin = (target - segment.start).saturating_sub(MAX_BACKWARD_OFFSET);
    let start = segment.start + origin;
    let size = u32::from(access.size);
    let window = SegmentBounds {
        bias: access
            .offset
            .wrapping_add(access.space.window())
            .wrapping_sub(start),
        high_mask: (width_mask(access.space) >> 32) as u32,
        last_offset: (segment.len - origin - u64::from(size)).min(u32::MAX.into()) as u32,
        phase: start.wrapping_neg() as u32 & (size - 1),
        size,
    };
    block.registers.fill(address);
    let register = &block.registers[address];
    let select = if register.wide {
        select_lanes::<u64>
    } else {
        select_lanes::<u32>
    };
    select(
        &register.row,
        &window,
        pending,
        &mut block.scatter,
        block.registers.simd,
    );
    if segment.needs_preparing {
        prepare_scatter(block.region(&segment), start, &block.scatter, size);
    }
    Ok(Some(Batch {
        segment,
        pattern: Pattern::Scattered { origin },
    }))
}

/// Prepares the bytes that each lane of a scatter accesses, at its offset from `start`.
#[inline(never)]
fn prepare_scatter(region: &Region, start: u64, scatter: &Scatter, size: u32) {
    let span =
        |first: u32, last: u32| start + u64::from(first)..start + u64::from(last) + u64::from(size);
    for warp in scatter.lanes.warps() {
        let offsets = &scatter.offsets[warp];
        let least = offsets.iter().copied().fold(u32::MAX, u32::min);
        let most = offsets.iter().copied().fold(0, u32::max);
        if u64::from(most - least) > MAX_PREPARED_SPAN || region.needs_preparing(span(least, most))
        {
            for lane in Bits(scatter.lanes.warp(warp)) {
                region.prepare(span(offsets[lane], offsets[lane]));
            }
        }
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
static DENSE_OFFSETS: [[u32; WARP]; 6] = {
    let mut steps = [[0; WARP]; 6];
    let mut index = 0;
    while index < 6 * WARP {
        steps[index / WARP][index % WARP] = (index % WARP) as u32 * (1 << (index / WARP));
        index += 1;
    }
    steps
};

/// Moves the pending lanes that fall in the window to `scatter`, until a warp has none.
fn select_lanes<T: Lane>(
    addresses: &Row,
    window: &SegmentBounds,
    pending: &mut Mask,
    scatter: &mut Scatter,
    simd: Simd,
) {
    simd.run(
        scatter,
        #[inline(always)]
        move |simd, scatter| {
            let addresses = addresses.view::<[T; WARP]>();
            let size = window.size;
            let window = *window;
            let mut dense = 0;
            let mut inside = [0; WARP];
            let steps = DENSE_OFFSETS[size.ilog2() as usize];
            for warp in pending.warps() {
                let addresses = addresses[warp];
                let mut offsets = [0; WARP];
                let mut stray = [0; WARP];
                let mut gaps = [0; WARP];
                let first = window.bias.wrapping_add(addresses[0].into()) as u32;
                for lane in 0..WARP {
                    let offset: u64 =
                        T::truncate(window.bias.wrapping_add(addresses[lane].into())).into();
                    let low = offset as u32;
                    let high = (offset >> 32) as u32 & window.high_mask;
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
                scatter.partial_warp_lanes.list(
                    &scatter.lanes,
                    scatter.lanes.warp_bits() & simd.pack(&inside.map(|lanes| !lanes)),
                );
            }
        },
    );
}
