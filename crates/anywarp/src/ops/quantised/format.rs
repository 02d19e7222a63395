//! How quantised weights are stored.
//!
//! A matrix is cut into *tiles* of 16 rows, and a tile into *blocks* of 128 columns, with zeros
//! beyond the matrix's edges. The blocks of a tile follow one another. Each row of a block is one
//! *group*, whose weights are `(code - zero) * scale`.
//!
//! The codes are in the order of the tensor cores' fragments, so that a warp loads a block in whole
//! cache lines, and no lane needs another's part. A lane has a word of eight nibbles for each of
//! the block's eight multiplications; [`position`] says which weight each nibble belongs to. Codes of
//! 8 bits are two such *planes*, of their low and of their high nibbles.
//!
//! A scale is an `f32`. With codes of 4 bits, its own lowest four bits are also the zero. With codes
//! of 8 bits, the zero is always 128.

use crate::prelude::*;

#[gpu]
pub(crate) const TILE_ROWS: u32 = 16;
#[gpu]
pub(crate) const GROUP: u32 = 128;
/// The multiplications of 16 columns in a block.
#[gpu]
pub(super) const STEPS: usize = 8;
#[gpu]
pub(super) const PLANE_WORDS: usize = 32 * STEPS;
#[gpu]
pub(super) const ZERO_OF_BYTES: u32 = 128;

/// A quantised matrix, as a kernel sees it.
#[gpu]
#[derive(Clone, Copy)]
pub(crate) struct Blocks<'a> {
    pub(crate) codes: &'a [u32],
    /// For each block, those of rows `g` and `g + 8` together.
    pub(crate) scales: &'a [f32],
    /// The blocks in a tile.
    pub(crate) groups: u32,
}

/// The row and the column, within a block, of a nibble of this lane's word for `step`.
///
/// Nibbles `n` and `n + 4` make register `n` of the fragment. The columns are dealt out so that a
/// lane meets eight neighbours in two steps, and can load their activations as one vector.
#[gpu]
pub(super) fn position(step: u32, nibble: u32) -> (u32, u32) {
    let row = lane_idx() / 4 + 8 * (nibble % 2);
    let column = first_column(step / 2) + 4 * (step % 2) + (nibble & 2) + nibble / 4;
    (row, column)
}

/// Where this lane's eight columns begin, in one of the four quarters of a block.
#[gpu]
pub(super) fn first_column(quarter: u32) -> u32 {
    32 * quarter + 8 * (lane_idx() % 4)
}

/// Where, in a plane, this lane's word for `step` is.
#[gpu]
pub(super) fn word_index(step: usize) -> usize {
    4 * lane_idx() as usize + offset_of_step(step)
}

/// The words from a lane's first one to its word for `step`.
#[gpu]
pub(super) fn offset_of_step(step: usize) -> usize {
    step / 4 * 128 + step % 4
}

/// Where, among a block's scales, this lane's two are.
#[gpu]
pub(super) fn scale_index() -> usize {
    (lane_idx() / 4 * 2) as usize
}

#[gpu]
pub(super) fn zero_of(scale: f32, planes: usize) -> u32 {
    match planes {
        1 => scale.to_bits() & 15,
        _ => ZERO_OF_BYTES,
    }
}

/// Combines the values of the four lanes that share a row of a fragment.
#[gpu]
pub(super) fn across_row(value: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let value = combine(value, shfl_sync_bfly(value, 1, 32));
    combine(value, shfl_sync_bfly(value, 2, 32))
}
