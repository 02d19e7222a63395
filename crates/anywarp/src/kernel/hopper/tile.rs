//! A matrix in shared memory, in the layout that tensor copies and `wgmma` share.

use super::WgmmaOperand;
use crate::kernel::{Primitive, device_only};

/// A matrix of numbers in shared memory, laid out so that neither its rows nor its columns meet in
/// one bank. Declare some with `shared_mem![SharedTile<f16, 64, 64>; N]`. Any GPU has it.
///
/// `ROWS` is a multiple of 8, and a row is a multiple of 16 bytes. The tile is stored as *panels* of
/// whole columns, each 128 bytes wide, or else 64, 32 or 16 if only that divides a row. Within a panel,
/// the pieces of 16 bytes in each row are permuted, which PTX calls a swizzle. The methods hide all
/// this, and panic if a place is out of bounds or not aligned as they say.
#[repr(C, align(1024))]
#[derive(Debug)]
pub struct SharedTile<T, const ROWS: usize, const COLUMNS: usize> {
    _elements: [[T; COLUMNS]; ROWS],
}

impl<T: Primitive, const ROWS: usize, const COLUMNS: usize> SharedTile<T, ROWS, COLUMNS> {
    /// The bytes that a tensor copy of the tile moves.
    pub fn size_in_bytes(&self) -> u32 {
        size_of::<[[T; COLUMNS]; ROWS]>() as u32
    }

    /// Loads `N` elements of a row, which are 1, 2, 4, 8 or 16 bytes. `column` is a multiple of `N`.
    #[track_caller]
    pub fn load<const N: usize>(&self, row: u32, column: u32) -> [T; N] {
        device_only("SharedTile::load")
    }

    /// Stores such elements as [`Self::load`] loads.
    #[track_caller]
    pub fn store<const N: usize>(&mut self, row: u32, column: u32, values: [T; N]) {
        device_only("SharedTile::store")
    }

    /// The place of such elements as [`Self::load`] loads, to copy into with `cp_async`.
    #[track_caller]
    pub fn vector_mut<const N: usize>(&mut self, row: u32, column: u32) -> &mut [T; N] {
        device_only("SharedTile::vector_mut")
    }

    /// Like [`KernelSlice::ldmatrix`](crate::kernel::KernelSlice::ldmatrix), for the 16 bytes at this place.
    #[track_caller]
    pub fn ldmatrix<const N: usize>(&self, row: u32, column: u32) -> [u32; N] {
        device_only("SharedTile::ldmatrix")
    }

    /// Like [`Self::ldmatrix`], transposing each matrix of 16-bit elements.
    #[track_caller]
    pub fn ldmatrix_trans<const N: usize>(&self, row: u32, column: u32) -> [u32; N] {
        device_only("SharedTile::ldmatrix_trans")
    }

    /// The inverse of [`Self::ldmatrix`]. Needs sm_90.
    #[track_caller]
    pub fn stmatrix<const N: usize>(&mut self, row: u32, column: u32, fragments: [u32; N]) {
        device_only("SharedTile::stmatrix")
    }

    /// The inverse of [`Self::ldmatrix_trans`]. Needs sm_90.
    #[track_caller]
    pub fn stmatrix_trans<const N: usize>(&mut self, row: u32, column: u32, fragments: [u32; N]) {
        device_only("SharedTile::stmatrix_trans")
    }

    /// The smaller tile that begins at this place: either whole panels, or a multiple of 8 rows of one.
    #[track_caller]
    pub fn part<const R: usize, const C: usize>(
        &self,
        row: u32,
        column: u32,
    ) -> &SharedTile<T, R, C> {
        device_only("SharedTile::part")
    }

    /// Like [`Self::part`], for writing.
    #[track_caller]
    pub fn part_mut<const R: usize, const C: usize>(
        &mut self,
        row: u32,
        column: u32,
    ) -> &mut SharedTile<T, R, C> {
        device_only("SharedTile::part_mut")
    }

    /// The tile's first bytes as a tile of another type or shape, whose panels are no wider. Elements
    /// keep their places only where the two tiles have the same rows and the same width of panel.
    #[track_caller]
    pub fn view<U: Primitive, const R: usize, const C: usize>(&self) -> &SharedTile<U, R, C> {
        device_only("SharedTile::view")
    }

    /// Like [`Self::view`], for writing.
    #[track_caller]
    pub fn view_mut<U: Primitive, const R: usize, const C: usize>(
        &mut self,
    ) -> &mut SharedTile<U, R, C> {
        device_only("SharedTile::view_mut")
    }

    /// The operand of `wgmma` that begins at this place, in a tile whose rows run along K. That is A
    /// as it is, or B transposed. `row` is a multiple of 8, and `column` of 32 bytes.
    #[track_caller]
    pub fn k_major(&self, row: u32, column: u32) -> WgmmaOperand<'_, T> {
        device_only("SharedTile::k_major")
    }

    /// Like [`Self::k_major`], in a tile of `f16` or `bf16` whose columns run along K. That is B as it
    /// is, or A transposed. `row` is a multiple of 8, and `column` is at a panel's edge.
    #[track_caller]
    pub fn mn_major(&self, row: u32, column: u32) -> WgmmaOperand<'_, T> {
        device_only("SharedTile::mn_major")
    }
}
