//! What the kernels on tensor cores are made of.
//!
//! A block has two *consumer* warpgroups, which each keep 64 rows of a tile in shared memory, and a
//! *producer*, which streams other tiles past them through [rings](super::ring).
//!
//! With `WGMMA`, products use Hopper's `wgmma`, and otherwise `mma`. Both leave a thread the same
//! elements of a result, so all else is written once. Of `N` sums, element `i` is in the row
//! [`own_rows`]`()[i / 2 % 2]` and in the column [`own_column`]`(i)`.

use std::array;
use std::ops::Range;

use super::problem::{Band, RowsMut};
use crate::prelude::*;

/// A consumer's rows.
#[gpu]
pub(super) const ROWS: u32 = 64;
#[gpu]
pub(super) const BLOCK_ROWS: u32 = 2 * ROWS;
#[gpu]
pub(super) const PRODUCER: u32 = 2;

#[gpu]
pub(super) type OwnTile<T, const D: usize> = SharedTile<T, 64, D>;

/// A consumer's rows of one head of a matrix.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// The first.
    pub(super) row: u32,
    /// How many its sequence has from there on.
    pub(super) rows: u32,
    pub(super) head: u32,
    pub(super) head_dim: u32,
}

/// Moves registers from the producer to the consumers.
#[gpu]
pub(super) fn share_registers<const WGMMA: bool>(is_producer: bool) {
    if WGMMA && is_producer {
        setmaxnreg_dec::<40>();
    } else if WGMMA {
        setmaxnreg_inc::<232>();
    }
}

/// A product that may not have ended yet.
#[gpu]
pub(super) enum Product<const N: usize> {
    InFlight(WgmmaAccumulator<f32, N>),
    Done([f32; N]),
}

/// Up to 128 columns of sums, rounded and packed as the left side of another product.
#[gpu]
pub(super) type Weights = [[u32; 4]; 8];

#[gpu]
impl<const N: usize> Product<N> {
    /// Starts `own * transpose(other)`. `R` is `2 * N`.
    pub(super) fn of_tiles<T: Half, const WGMMA: bool, const R: usize, const D: usize>(
        own: &OwnTile<T, D>,
        other: &SharedTile<T, R, D>,
    ) -> Self {
        if WGMMA {
            let mut sums = WgmmaAccumulator::zeros();
            #[unroll]
            for depth in (0..D as u32).step_by(16) {
                sums.mma(own.k_major(0, depth), other.k_major(0, depth));
            }
            wgmma_commit();
            return Self::InFlight(sums);
        }
        let lane = lane_idx();
        let mut sums = [0.0; N];
        #[unroll]
        for depth in (0..D as u32).step_by(16) {
            let a = own.ldmatrix::<4>(warp_idx() % 4 * 16 + lane % 16, depth + lane / 16 * 8);
            #[unroll]
            for column in (0..R as u32).step_by(16) {
                let b = other.ldmatrix::<4>(column + lane % 8 + lane / 16 * 8, depth + (lane & 8));
                add_16_columns::<T, N>(&mut sums, column, a, b);
            }
        }
        Self::Done(sums)
    }

    /// Starts `sums + weights * other`. `D` is `2 * N`.
    pub(super) fn added_to<T: Half, const WGMMA: bool, const R: usize, const D: usize>(
        mut sums: [f32; N],
        weights: Weights,
        other: &SharedTile<T, R, D>,
    ) -> Self {
        if WGMMA {
            let mut sums = WgmmaAccumulator::new(sums);
            #[unroll]
            for depth in (0..R as u32).step_by(16) {
                sums.mma_registers(weights[depth / 16], other.mn_major(depth, 0));
            }
            wgmma_commit();
            return Self::InFlight(sums);
        }
        let lane = lane_idx();
        #[unroll]
        for depth in (0..R as u32).step_by(16) {
            #[unroll]
            for column in (0..D as u32).step_by(16) {
                let b = other.ldmatrix_trans::<4>(depth + lane % 16, column + lane / 16 * 8);
                add_16_columns::<T, N>(&mut sums, column, weights[depth / 16], b);
            }
        }
        Self::Done(sums)
    }

    pub(super) fn wait(self) -> [f32; N] {
        match self {
            Self::InFlight(sums) => sums.wait(),
            Self::Done(sums) => sums,
        }
    }
}

#[gpu]
fn add_16_columns<T: Half, const N: usize>(
    sums: &mut [f32; N],
    column: u32,
    a: [u32; 4],
    b: [u32; 4],
) {
    for half in 0..2 {
        let i = column as usize / 2 + 4 * half;
        let before = [sums[i], sums[i + 1], sums[i + 2], sums[i + 3]];
        [sums[i], sums[i + 1], sums[i + 2], sums[i + 3]] =
            mma_half::<T>(a, [b[2 * half], b[2 * half + 1]], before);
    }
}

#[gpu]
pub(super) fn to_weights<T: Half, const N: usize>(sums: [f32; N]) -> Weights {
    let pair = |i: usize| Half2::<T>::from_f32(sums[i], sums[i + 1]).to_bits();
    array::from_fn(|part| match 8 * part < N {
        true => array::from_fn(|word| pair(8 * part + 2 * word)),
        false => [0; 4],
    })
}

/// The two rows of which this thread holds sums, if its warpgroup's first row is `top`.
#[gpu]
pub(super) fn own_rows(top: u32) -> [u32; 2] {
    let row = top + warp_idx() % 4 * 16 + lane_idx() / 4;
    [row, row + 8]
}

#[gpu]
pub(super) fn own_column(element: usize) -> u32 {
    lane_idx() % 4 * 2 + column_offset(element)
}

#[gpu]
fn column_offset(element: usize) -> u32 {
    (element / 4 * 8 + element % 2) as u32
}

/// Combines the values of the four lanes that share a row.
#[gpu]
pub(super) fn over_row(value: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let value = combine(value, shfl_sync_bfly(value, 1, 32));
    combine(value, shfl_sync_bfly(value, 2, 32))
}

/// Makes the scores outside the band minus infinity, in the tile at row `top` and column `left`.
#[gpu]
pub(super) fn mask<const N: usize>(scores: &mut [f32; N], band: Band, top: u32, left: u32) {
    if band.covers(top, ROWS, left, 2 * N as u32) {
        return;
    }
    let own = (left + own_column(0)) as i32;
    let limits = own_rows(top).map(|row| {
        let columns = band.columns_of(row, 1);
        (columns.start as i32 - own, columns.end as i32 - own)
    });
    #[unroll]
    for i in 0..N {
        let ((start, end), column) = (limits[i / 2 % 2], column_offset(i) as i32);
        let counts = (start <= column) & (column < end);
        scores[i] = if counts { scores[i] } else { f32::NEG_INFINITY };
    }
}

/// Stores a consumer's sums, each times its row's factor. They pass through one of its tiles, with which
/// all its products must have ended, so that each store has 16 adjacent bytes.
#[gpu]
pub(super) fn store_rows<T: Half, const D: usize, const N: usize>(
    to: &mut RowsMut<T>,
    place: Place,
    tile: &mut OwnTile<T, D>,
    sums: [f32; N],
    factors: [f32; 2],
) {
    sync_consumer();
    #[unroll]
    for i in (0..N).step_by(2) {
        let pair = [i, i + 1].map(|i| (sums[i] * factors[i / 2 % 2]).cast());
        tile.store::<2>(own_rows(0)[i / 2 % 2], own_column(i), pair);
    }
    warp_sync();
    #[unroll]
    for (row, column) in own_pieces::<64, D>() {
        if (row < place.rows) & (column < place.head_dim) {
            let head = to.head(place.row + row, place.head, place.head_dim);
            head.store_vector(column, tile.load::<8>(row, column));
        }
    }
}

/// The rows and columns of the pieces of 16 bytes that this thread moves, if each warp of a warpgroup
/// moves a quarter of a tile's rows.
#[gpu]
pub(super) fn own_pieces<const R: usize, const D: usize>() -> impl Iterator<Item = (u32, u32)> {
    let (lanes_in_row, rows) = (D as u32 / 8, R as u32 / 4);
    let first = warp_idx() % 4 * rows + lane_idx() / lanes_in_row;
    let steps = (0..rows).step_by(32 / lanes_in_row as usize);
    steps.map(move |step| (first + step, lane_idx() % lanes_in_row * 8))
}

/// Waits for the threads of this thread's consumer.
#[gpu]
pub(super) fn sync_consumer() {
    named_barrier_sync(1 + warp_idx() / 4 % 2, 128);
}

/// The tiles of this size that hold any of these indices.
#[gpu]
pub(super) fn tiles_of(indices: Range<u32>, size: u32) -> Range<u32> {
    match indices.is_empty() {
        true => 0..0,
        false => indices.start / size..indices.end.div_ceil(size),
    }
}
