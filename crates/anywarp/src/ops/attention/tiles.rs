//! What the kernels on tensor cores are made of.
//!
//! A block has two *consumer* warpgroups, which each keep 64 rows of a tile in shared memory, and a
//! *producer*, which streams other tiles past them through [rings](super::ring).
//!
//! `SM` says whose instructions a kernel uses: those of sm_75, sm_80 or sm_90a. The last has `wgmma`, and
//! the others `mma`. Both leave a thread the same elements of a result, so all else is written once.
//! Of `N` sums, element `i` is in the row
//! [`own_rows`]`()[i / 2 % 2]` and in the column [`own_column`]`(i)`.

use std::array;
use std::ops::Range;

use super::problem::Band;
use crate::ops::mma::mma_f16_in_halves;
use crate::ops::rows::RowsMut;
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
pub(super) fn share_registers<const SM: u32>(is_producer: bool) {
    if SM == 90 && is_producer {
        setmaxnreg_dec::<40>();
    } else if SM == 90 {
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
    pub(super) fn of_tiles<T: Half, const SM: u32, const R: usize, const D: usize>(
        own: &OwnTile<T, D>,
        other: &SharedTile<T, R, D>,
    ) -> Self {
        if SM == 90 {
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
                add_16_columns::<T, SM, N>(&mut sums, column, a, b);
            }
        }
        Self::Done(sums)
    }

    /// Starts `sums + weights * other`, in the columns of [`first_column`].
    pub(super) fn added_to<T: Half, const SM: u32, const R: usize, const D: usize>(
        mut sums: [f32; N],
        weights: Weights,
        other: &SharedTile<T, R, D>,
    ) -> Self {
        if SM == 90 {
            let mut sums = WgmmaAccumulator::new(sums);
            #[unroll]
            for depth in (0..R as u32).step_by(16) {
                sums.mma_registers(
                    weights[depth / 16],
                    other.mn_major(depth, first_column::<D, N>()),
                );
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
                add_16_columns::<T, SM, N>(&mut sums, column, weights[depth / 16], b);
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

/// The first of the `2 * N` columns of a head for which this block has sums. If those are not all, which
/// only `wgmma` allows, the grid's second axis counts the parts.
#[gpu]
fn first_column<const D: usize, const N: usize>() -> u32 {
    block_idx_y() % (D / (2 * N)) as u32 * 2 * N as u32
}

#[gpu]
fn add_16_columns<T: Half, const SM: u32, const N: usize>(
    sums: &mut [f32; N],
    column: u32,
    a: [u32; 4],
    b: [u32; 4],
) {
    for half in 0..2 {
        let i = column as usize / 2 + 4 * half;
        let before = [sums[i], sums[i + 1], sums[i + 2], sums[i + 3]];
        let b = [b[2 * half], b[2 * half + 1]];
        [sums[i], sums[i + 1], sums[i + 2], sums[i + 3]] = match SM {
            75 => mma_f16_in_halves(a, b, before),
            _ => mma_half::<T>(a, b, before),
        };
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
///
/// # Safety
///
/// The place must be within the matrix, whose heads must start and end at multiples of 16 bytes.
#[gpu]
pub(super) unsafe fn store_rows<T: Half, const SM: u32, const D: usize, const N: usize>(
    to: &mut RowsMut<T>,
    place: Place,
    tile: &mut OwnTile<T, D>,
    sums: [f32; N],
    factors: [f32; 2],
) {
    let pair = |i: usize| {
        let factor = factors[i / 2 % 2];
        Half2::<T>::from_f32(sums[i] * factor, sums[i + 1] * factor).to_bits()
    };
    sync_consumer();
    #[unroll]
    for i in (0..N).step_by(8) {
        let words: [u32; 4] = array::from_fn(|word| pair(i + 2 * word));
        if SM == 90 {
            let row = warp_idx() % 4 * 16 + lane_idx() % 16;
            tile.stmatrix::<4>(row, column_offset(i) + lane_idx() / 16 * 8, words);
        } else {
            for (word, pair) in words.into_iter().enumerate() {
                tile.store::<2>(
                    own_rows(0)[word % 2],
                    own_column(i + 2 * word),
                    reinterpret(pair),
                );
            }
        }
    }
    warp_sync();

    let pieces = Pieces::<64, D>::own();
    let in_head = first_column::<D, N>() + pieces.column;
    let has_column = (pieces.column < 2 * N as u32) & (in_head < place.head_dim);
    let mut at = to.offset(
        place.row + pieces.first,
        place.head * place.head_dim + in_head,
    );
    #[unroll]
    for row in pieces.rows() {
        let piece = tile.load::<8>(row, pieces.column);
        if has_column & (row < place.rows) {
            // SAFETY: the caller vouches for the place.
            unsafe { to.data.store_vector_unchecked(at, piece) };
        }
        at += to.offset(pieces.step, 0);
    }
}

/// The pieces of 16 bytes that this thread moves, if each warp of a warpgroup moves a quarter of a tile's
/// rows. They are all in one column.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Pieces<const R: usize, const D: usize> {
    pub(super) column: u32,
    /// The first one's row, and the distance to the next.
    pub(super) first: u32,
    pub(super) step: u32,
}

#[gpu]
impl<const R: usize, const D: usize> Pieces<R, D> {
    pub(super) fn own() -> Self {
        let lanes_in_row = D as u32 / 8;
        Self {
            column: lane_idx() % lanes_in_row * 8,
            first: warp_idx() % 4 * (R as u32 / 4) + lane_idx() / lanes_in_row,
            step: 32 / lanes_in_row,
        }
    }

    pub(super) fn rows(self) -> impl Iterator<Item = u32> {
        let distances = (0..R as u32 / 4).step_by(256 / D);
        distances.map(move |distance| self.first + distance)
    }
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
