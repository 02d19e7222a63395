//! Moves the bytes of a checked batch.
//!
//! A kernel's memory is only ever touched through raw pointers. Weak accesses are plain copies, so a
//! kernel that races with another thread is a data race on the host: see `Instance::launch`.

use std::sync::atomic::{Ordering, compiler_fence};

use bytemuck::Pod;

use super::batch::{Batch, BatchView, Intent, Pattern, Scatter};
use super::mask::{Bits, WARP};
use super::registers::Registers;
use super::segment::Segment;
use super::shape::Rectangle;
use super::{atomic, gather};
use crate::ir::{Access, MemoryOrder, Reg};
use crate::simd::{Simd, inlined, prefetch};
use crate::types::Space;

pub(super) const CACHE_LINE: usize = 64;
/// A strided batch of more bytes than this prefetches one step ahead, rather than two.
const LONG_ROW_BYTES: usize = 2048;

/// Whether each lane's bytes are exactly one register's, so that a row needs no packing.
#[inline(always)]
pub(super) fn fills_one_lane(access: &Access) -> bool {
    access.size >= 4 && access.element.bytes() == access.size.into()
}

/// Reads what every lane of a uniform batch points at.
#[inline(always)]
pub(super) fn read_once(view: &BatchView<'_>, access: &Access) -> [u64; 4] {
    let mut words = [0; 4];
    let from = view.host(view.registers.active.first());
    let size = usize::from(access.size);
    // SAFETY: the batch proves `size` aligned bytes at `from`, and `size` is at most 32.
    unsafe {
        match size {
            _ if is_shared_between_cores(access, view.batch) => {
                atomic::read(from, &mut bytemuck::bytes_of_mut(&mut words)[..size])
            }
            1 => words[0] = from.read().into(),
            2 => words[0] = from.cast::<u16>().read_unaligned().into(),
            4 => words[0] = from.cast::<u32>().read_unaligned().into(),
            8 => words[0] = from.cast::<u64>().read_unaligned(),
            _ => words
                .as_mut_ptr()
                .cast::<u8>()
                .copy_from_nonoverlapping(from, size),
        }
    }
    words
}

/// Moves a batch's bytes to or from `buffer`, which has `access.size` bytes for each lane.
#[inline(always)]
pub(super) fn transfer(view: &BatchView<'_>, access: &Access, intent: Intent, buffer: &mut [u8]) {
    if is_shared_between_cores(access, view.batch) {
        transfer_atomically(view, access.size.into(), intent, buffer);
    } else if intent == Intent::Write {
        transfer_weak::<true>(view, access.size, buffer);
    } else {
        transfer_weak::<false>(view, access.size, buffer);
    }
}

#[inline(never)]
fn transfer_atomically(view: &BatchView<'_>, size: usize, intent: Intent, buffer: &mut [u8]) {
    view.for_each_lane(|lane, memory| {
        let bytes = &mut buffer[lane * size..][..size];
        // SAFETY: the batch proves `size` aligned bytes there, writable if it writes.
        unsafe {
            if intent == Intent::Write {
                atomic::write(memory, bytes)
            } else {
                atomic::read(memory, bytes)
            }
        }
    });
}

#[inline(always)]
fn transfer_weak<const STORE: bool>(view: &BatchView<'_>, size: u8, buffer: &mut [u8]) {
    match size {
        1 => transfer_as::<u8, STORE>(view, buffer),
        2 => transfer_as::<u16, STORE>(view, buffer),
        4 => transfer_as::<u32, STORE>(view, buffer),
        8 => transfer_as::<u64, STORE>(view, buffer),
        16 => transfer_as::<[u64; 2], STORE>(view, buffer),
        _ => transfer_as::<[u64; 4], STORE>(view, buffer),
    }
}

#[inline(never)]
fn transfer_as<T: Pod, const STORE: bool>(view: &BatchView<'_>, buffer: &mut [u8]) {
    let values = bytemuck::cast_slice_mut::<u8, T>(buffer);
    let host = view.batch.segment.host;
    let simd = view.registers.simd;
    let area = view.registers.bounds;
    match view.batch.pattern {
        _ if view.batch.segment.space == Space::Local => transfer_local::<T, STORE>(view, values),
        Pattern::Strided { first, dx, dy } => {
            let stride = Stride {
                first,
                dx,
                dy,
                ahead: view.lookahead,
            };
            // SAFETY: the batch proves every address of the rectangle.
            simd.run(
                &mut values[view.registers.shape.lanes(area)],
                #[inline(always)]
                move |_, values| unsafe {
                    strided::<T, STORE>(host, stride, area, values);
                },
            );
        }
        Pattern::Scattered { origin } => {
            let memory = host.wrapping_add(origin as usize);
            let len = view.batch.segment.len - origin;
            let scatter = view.scatter;
            // SAFETY: the batch proves the offsets of the scatter's lanes, in a segment that goes on
            // for `len` bytes.
            simd.run(
                values,
                #[inline(always)]
                move |simd, values| unsafe {
                    let moved = whole_warps::<T, STORE>(simd, scatter, memory, len, values);
                    scattered::<T, STORE>(scatter, moved, values, move |_, offset| {
                        memory.wrapping_add(offset)
                    });
                },
            );
        }
    }
}

/// Local memory holds a word of each lane in turn, so wider values are moved word by word.
fn transfer_local<T: Pod, const STORE: bool>(view: &BatchView<'_>, values: &mut [T]) {
    let warps = view.registers.shape.warps;
    let pitch = warps * WARP * 4;
    let lanes = view.lanes();
    let host = view.batch.segment.host;
    let place = move |offset: usize| host.wrapping_add(offset / 4 * pitch + offset % 4);
    if size_of::<T>() == 4
        && let Pattern::Strided {
            first,
            dx: 0,
            dy: 0,
        } = view.batch.pattern
    {
        // SAFETY: the batch proves this word, whose row only this block's thread can reach.
        let row = unsafe {
            std::slice::from_raw_parts_mut(place(first as usize).cast::<[u32; WARP]>(), warps)
        };
        let values = bytemuck::cast_slice_mut::<T, u32>(values).as_chunks_mut().0;
        let (into, from) = if STORE {
            (row, &*values)
        } else {
            (values, &*row)
        };
        return view.registers.simd.run(
            into,
            #[inline(always)]
            |simd, into| {
                lanes
                    .warps()
                    .for_each(|warp| simd.blend(&mut into[warp], &from[warp], lanes.warp(warp)));
            },
        );
    }
    if size_of::<T>() == 4
        && let Pattern::Scattered { origin: 0 } = view.batch.pattern
    {
        let values = bytemuck::cast_slice_mut::<T, u32>(values);
        let scatter = &view.scatter;
        // SAFETY: the batch proves the offsets of the scatter's lanes.
        return unsafe {
            scattered::<u32, STORE>(scatter, 0, values, move |lane, offset| {
                host.wrapping_add(offset * (pitch / 4) + lane * 4)
            })
        };
    }
    let offset = view.offsets();
    for warp in lanes.warps() {
        for lane in Bits(lanes.warp(warp)).map(|lane| warp * WARP + lane) {
            let memory = place(offset(lane) as usize).wrapping_add(lane * 4);
            if size_of::<T>() < 4 {
                // SAFETY: the batch proves these bytes, which are aligned and so within one word.
                unsafe { exchange::<T, STORE>(memory, &mut values[lane]) };
                continue;
            }
            let words = bytemuck::cast_slice_mut(std::slice::from_mut(&mut values[lane]));
            for (index, word) in words.iter_mut().enumerate() {
                // SAFETY: the batch proves each of the value's words.
                unsafe { exchange::<u32, STORE>(memory.add(index * pitch), word) };
            }
        }
    }
}

#[inline(always)]
fn is_shared_between_cores(access: &Access, batch: &Batch) -> bool {
    access.order != MemoryOrder::Weak && batch.segment.space == Space::Global
}

/// Stores or loads one value.
///
/// # Safety
///
/// `memory` must be valid for that, and must not overlap `value`.
#[inline(always)]
unsafe fn exchange<T: Pod, const STORE: bool>(memory: *mut u8, value: &mut T) {
    let memory = memory.cast::<u8>();
    let value = std::ptr::from_mut(value).cast::<u8>();
    let (from, to) = if STORE {
        (value, memory)
    } else {
        (memory, value)
    };
    // SAFETY: the caller's promise; any bytes are a valid `T`.
    unsafe { to.copy_from_nonoverlapping(from, size_of::<T>()) };
}

/// A strided batch, as in [`Pattern::Strided`].
#[derive(Clone, Copy)]
pub(super) struct Stride {
    pub first: u64,
    pub dx: i64,
    pub dy: i64,
    /// How far the instruction's address moved since last time, and so may move again.
    pub ahead: isize,
}

impl Stride {
    #[inline(always)]
    pub(super) fn batch(self, segment: Segment) -> Batch {
        let Self { first, dx, dy, .. } = self;
        Batch {
            segment,
            pattern: Pattern::Strided { first, dx, dy },
        }
    }

    /// If the running group's values of `size` bytes lie in memory as they do in a row: the offset
    /// that lane 0 of the block would have, which may be outside the segment.
    #[inline(always)]
    pub(super) fn row_origin(self, size: i64, registers: &Registers<'_>) -> Option<isize> {
        let area = registers.bounds;
        let rows_adjoin = area.height == 1 || self.dy == size * i64::from(area.width);
        let before = size * registers.shape.lanes(area).start as i64;
        (self.dx == size && rows_adjoin).then_some((self.first as i64 - before) as isize)
    }

    /// How far ahead of `bytes` of rows to prefetch, if at all.
    #[inline(always)]
    pub(super) fn prefetch_distance(self, bytes: usize) -> Option<isize> {
        // A step within one cache line needs none. Two steps of long rows would evict data in use.
        let steps = if bytes > LONG_ROW_BYTES { 1 } else { 2 };
        (self.ahead.unsigned_abs() >= CACHE_LINE).then_some(self.ahead.wrapping_mul(steps))
    }
}

/// Stores the active lanes of a filled register to a row of memory whose lane 0 is at `memory`.
///
/// # Safety
///
/// The place of each active lane must be valid for writes.
#[inline(always)]
pub(super) unsafe fn store_active<T: Pod>(memory: *mut u8, registers: &Registers<'_>, value: Reg) {
    let values = registers[value].row.view::<[T; WARP]>();
    let active = &registers.active;
    registers.simd.run(
        &mut (),
        #[inline(always)]
        move |simd, ()| {
            for warp in active.warps() {
                let to = memory.cast::<T>().wrapping_add(warp * WARP);
                // SAFETY: the caller's promise.
                unsafe { simd.store_masked(to, &values[warp], active.warp(warp)) };
            }
        },
    );
}

/// # Safety
///
/// From `host`, the stride must be valid for the access throughout the rectangle.
#[inline(always)]
pub(super) unsafe fn strided<T: Pod, const STORE: bool>(
    host: *mut u8,
    stride: Stride,
    area: Rectangle,
    values: &mut [T],
) {
    /// Rows are moved in pieces of this many lanes, which compile to whole vectors.
    const PIECE: usize = 16;
    let dx = stride.dx as isize;
    let dy = stride.dy as isize;
    let size = size_of::<T>() as isize;
    let width = area.width as usize;
    let width = if dy == dx * width as isize {
        values.len()
    } else {
        width
    };
    let mut rows = values;
    let mut memory = host.wrapping_add(stride.first as usize);
    let ahead = stride.prefetch_distance(size_of_val(rows));
    // SAFETY: each access is to lanes of the rectangle, which adjoin if `dx` is their size.
    unsafe {
        if width < PIECE || (dx != size && (dx != 0 || STORE)) {
            while let Some(row) = rows.split_off_mut(..width) {
                for (x, value) in row.iter_mut().enumerate() {
                    exchange::<T, STORE>(memory.wrapping_offset(x as isize * dx), value);
                    // This keeps the loop scalar: gather and scatter instructions are slower.
                    compiler_fence(Ordering::SeqCst);
                }
                memory = memory.wrapping_offset(dy);
            }
            return;
        }
        let piece = inlined(
            #[inline(always)]
            |memory: *mut u8, piece: &mut [T; PIECE]| {
                if dx == 0 {
                    *piece = [memory.cast::<T>().read_unaligned(); PIECE];
                    return;
                }
                if let Some(ahead) = ahead {
                    for line in 0..size_of_val(piece).div_ceil(CACHE_LINE) {
                        prefetch(
                            memory
                                .wrapping_offset(ahead)
                                .wrapping_add(CACHE_LINE * line),
                        );
                    }
                }
                exchange::<[T; PIECE], STORE>(memory, piece);
            },
        );
        if width == PIECE {
            for (y, row) in rows.as_chunks_mut().0.iter_mut().enumerate() {
                piece(memory.wrapping_offset(y as isize * dy), row);
            }
            return;
        }
        while let Some(row) = rows.split_off_mut(..width) {
            let at = |x: usize| memory.wrapping_offset(x as isize * dx);
            for (index, values) in row.as_chunks_mut().0.iter_mut().enumerate() {
                piece(at(index * PIECE), values);
            }
            // What is left over is moved by a piece that overlaps the last.
            if let Some(values) = row.last_chunk_mut().filter(|_| width % PIECE != 0) {
                piece(at(width - PIECE), values);
            }
            memory = memory.wrapping_offset(dy);
        }
    }
}

/// Moves the scatter's warps that need not go lane by lane, and returns a bit for each.
///
/// # Safety
///
/// From `memory`, each of the scatter's offsets must be valid for the access, and `len` bytes must be
/// valid for reads.
#[inline(always)]
unsafe fn whole_warps<T: Pod, const STORE: bool>(
    simd: Simd,
    scatter: &Scatter,
    memory: *mut u8,
    len: u64,
    values: &mut [T],
) -> u32 {
    let warps = values.as_chunks_mut::<WARP>().0;
    let mut moved = scatter.dense;
    for warp in Bits(scatter.dense) {
        let first = memory.wrapping_add(scatter.offsets[warp][0] as usize);
        // SAFETY: all lanes of a dense warp are the scatter's, and they adjoin.
        unsafe { exchange::<[T; WARP], STORE>(first, &mut warps[warp]) };
    }
    for warp in Bits(scatter.lanes.warp_bits() & !scatter.dense) {
        if !STORE
            && scatter.lanes.warp(warp) == u32::MAX
            // SAFETY: the caller's promise, and a batch's accesses are all aligned.
            && let Some(loaded) = unsafe { gather::nearby(simd, memory, len, &scatter.offsets[warp]) }
        {
            warps[warp] = loaded;
            moved |= 1 << warp;
        }
    }
    moved
}

/// Moves each lane outside the `moved` warps. `place` gives the memory of a lane from its offset.
///
/// # Safety
///
/// The place of each of the scatter's lanes must be valid for the access.
#[inline(always)]
unsafe fn scattered<T: Pod, const STORE: bool>(
    scatter: &Scatter,
    moved: u32,
    values: &mut [T],
    place: impl Fn(usize, usize) -> *mut u8,
) {
    let warps = values.as_chunks_mut::<WARP>().0;
    for warp in Bits(scatter.lanes.warp_bits() & !moved)
        .filter(|&warp| scatter.lanes.warp(warp) == u32::MAX)
    {
        let offsets = &scatter.offsets[warp];
        let values = &mut warps[warp];
        let at = |lane: usize| place(warp * WARP + lane, offsets[lane] as usize);
        // SAFETY: all of this warp's lanes are the scatter's.
        (0..WARP).for_each(|lane| unsafe { exchange::<T, STORE>(at(lane), &mut values[lane]) });
    }
    let offsets = scatter.offsets.as_flattened();
    let values = &mut values[..offsets.len()];
    for lane in scatter
        .partial_warp_lanes
        .lanes()
        .iter()
        .map(|&lane| usize::from(lane))
    {
        // SAFETY: the lane is one of the scatter's.
        unsafe { exchange::<T, STORE>(place(lane, offsets[lane] as usize), &mut values[lane]) };
    }
}
