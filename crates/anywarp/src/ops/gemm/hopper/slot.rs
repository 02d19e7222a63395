//! The shared memory through which a warp's results pass, and the copies that the warp makes itself.
//!
//! Those rely on an [`Output`]'s matrices lying within its memory. They take the matrix, the row and the
//! byte of the slot's corner, and leave out each row's bytes from `end` on, which is within the row.

use super::{Pool, SLABS};
use crate::ops::gemm::epilogue::Output;
use crate::ops::gemm::problem::{Format, Layout};
use crate::prelude::*;

#[gpu]
pub(super) type Slot = SharedTile<u8, 16, 128>;

/// The slots are at the pool's end. The 8 warps' first ones come last, and any second ones before them.
#[gpu]
pub(super) fn slot(pool: &mut Pool, warp: u32, index: u32) -> &mut Slot {
    pool.part_mut(
        16 * (4 * SLABS as u32 - 16 + (8 * (1 - index) + warp) % 16),
        0,
    )
}

/// The row and the byte that this lane gives to `stmatrix` for a quarter of a slot.
#[gpu]
pub(super) fn place_of_halves(quarter: u32) -> [u32; 2] {
    [lane_idx() % 16, 32 * quarter + lane_idx() / 16 * 16]
}

/// The row and the column of one of this lane's eight pairs of sums in a slot.
#[gpu]
pub(super) fn place_of_singles(pair: u32) -> [u32; 2] {
    [
        lane_idx() / 4 + pair % 2 * 8,
        pair / 2 * 8 + lane_idx() % 4 * 2,
    ]
}

/// Deals a slot at these coordinates out to the lanes, in pieces of `N` words of 16 bits. `visit` gets
/// the row and the column in the slot, and the index in memory, of each piece that is inside the matrix.
#[gpu]
fn for_each_piece<const N: usize>(
    (layout, format): (Layout, Format),
    [matrix, top, byte]: [u32; 3],
    end: u32,
    mut visit: impl FnMut(u32, u32, usize),
) {
    let words = if format == Format::F32 { 2 } else { 1 };
    let (left, pieces) = (byte / 2, 64 / N as u32);
    let corner = layout.index(matrix, top, 0) * words as usize + left as usize;
    #[unroll(4)]
    for pass in 0..pieces / 2 {
        let piece = 32 * pass + lane_idx();
        let (row, column) = (piece / pieces % 16, piece % pieces * N as u32);
        if (top + row < layout.rows) & (left + column < end / 2) {
            visit(
                row,
                column,
                corner + (row * words) as usize * layout.stride + column as usize,
            );
        }
    }
}

#[gpu]
pub(super) fn copy_out(slot: &Slot, output: &mut Output<'_>, at: [u32; 3], end: u32) {
    let form = (output.layout, output.format);
    let memory = output.memory.view_mut::<u16>();
    if output.is_aligned {
        for_each_piece::<8>(form, at, end, |row, column, index| {
            let piece = slot.view::<u16, 16, 64>().load::<8>(row, column);
            // SAFETY: the piece is inside the matrix, whose pieces are aligned.
            unsafe { memory.store_vector_unchecked(index, piece) };
        });
    } else {
        for_each_piece::<1>(form, at, end, |row, column, index| {
            if let Some(place) = memory.get_mut(index) {
                [*place] = slot.view::<u16, 16, 64>().load(row, column);
            }
        });
    }
}

/// The whole warp calls it, and can then read the slot. What is outside the matrix stays as it was.
#[gpu]
pub(super) fn copy_in(slot: &mut Slot, output: &Output<'_>, at: [u32; 3], end: u32) {
    let form = (output.layout, output.format);
    let (slot, memory) = (slot.view_mut::<u16, 16, 64>(), output.memory.view::<u16>());
    warp_sync();
    if output.is_aligned {
        for_each_piece::<8>(form, at, end, |row, column, index| {
            let piece = slot.vector_mut::<8>(row, column);
            // SAFETY: the piece is inside the matrix, whose pieces are aligned.
            unsafe { piece.cp_async_unchecked::<8>(0, memory, index) };
        });
        cp_async_commit();
        cp_async_wait::<0>();
    } else {
        for_each_piece::<1>(form, at, end, |row, column, index| {
            if let Some(element) = memory.get(index) {
                slot.store(row, column, [*element]);
            }
        });
    }
    warp_sync();
}
