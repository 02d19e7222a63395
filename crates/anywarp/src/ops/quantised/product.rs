//! The kernel of [`quantised_linear`](super::quantised_linear).
//!
//! A block multiplies one or two tiles of the weights by up to 16 rows of activations. It copies a
//! single row into shared memory, and reads several through the L1 cache. The blocks for further rows come next in the grid, and so find the same
//! weights in the L2 cache.

use std::array;

use super::format::{Blocks, TILE_ROWS};
use super::reader::{TileReader, for_each_vector, reduce};
use super::{FEW_OUTPUTS, QuantisedMatrix};
use crate::kernel::Readable;
use crate::ops::error::Check;
use crate::ops::{Matrix, MatrixMut, Result};
use crate::prelude::*;

/// With this many, every GPU has room in shared memory for a row of activations.
const MAX_STAGED_COLUMNS: usize = 16_384;

#[gpu]
#[derive(Clone, Copy)]
struct Sizes {
    rows: u32,
    columns: u32,
    outputs: u32,
    x_stride: usize,
    out_stride: usize,
    /// Whether each row of `x` starts and ends at a multiple of 16 bytes.
    is_aligned: bool,
}

/// The const generics of an instance.
struct Tiling {
    rows: usize,
    warps: usize,
    tiles: usize,
}

impl Tiling {
    /// Small matrices have few tiles, so more warps share each.
    fn choose(rows: usize, weights: &QuantisedMatrix, is_aligned: bool) -> Self {
        let is_small = rows.div_ceil(16).saturating_mul(weights.rows()) < FEW_OUTPUTS;
        let (rows, warps, tiles) = match rows {
            1 if weights.columns() <= MAX_STAGED_COLUMNS => (1, if is_small { 16 } else { 4 }, 1),
            9.. if is_aligned => (16, if is_small { 8 } else { 4 }, 2),
            _ => (8, 8, 1),
        };
        Self { rows, warps, tiles }
    }
}

pub(super) fn launch<T: Half>(
    check: Check,
    stream: &Stream,
    x: Matrix<T>,
    weights: &QuantisedMatrix,
    bias: Option<&dyn Readable<T>>,
    mut out: MatrixMut<T>,
) -> Result<()> {
    let sizes = Sizes {
        rows: check.narrow("the number of x's rows", x.shape().rows)?,
        columns: weights.columns,
        outputs: weights.rows,
        x_stride: x.shape().stride,
        out_stride: out.shape().stride,
        is_aligned: x.is_aligned_to(16) && weights.columns.is_multiple_of(8),
    };
    let Tiling { rows, warps, tiles } = Tiling::choose(x.shape().rows, weights, sizes.is_aligned);
    let blocks =
        weights.rows().div_ceil(tiles * TILE_ROWS as usize) * x.shape().rows.div_ceil(rows);
    let staged = if rows == 1 { weights.staged_bytes() } else { 0 };
    let grid = Grid::new(check.narrow("the number of blocks", blocks)?).shared(staged);
    let kernel = product::select(weights.bits.planes(), rows, warps, tiles, rows.div_ceil(8));
    let (x, out) = (&x.data(), &mut out.data_mut());
    // SAFETY: the sizes are those of `x`, and the tiling and the shared memory suit them.
    Ok(unsafe { kernel.launch_on(stream, grid, x, weights.blocks(), bias, out, sizes) }?)
}

/// # Safety
///
/// `sizes.is_aligned` must be true of `x`, and must hold if `ROWS` is 16. If `ROWS` is 1, the dynamic
/// shared memory must hold all of the weights' groups. `x` must have some columns.
#[gpu_kernel(
    block_size = 32 * WARPS,
    instances = [
        <f16, 1, 1, 4, 1, 1>, <bf16, 1, 1, 4, 1, 1>, <f16, 2, 1, 4, 1, 1>, <bf16, 2, 1, 4, 1, 1>,
        <f16, 1, 1, 16, 1, 1>, <bf16, 1, 1, 16, 1, 1>, <f16, 2, 1, 16, 1, 1>, <bf16, 2, 1, 16, 1, 1>,
        <f16, 1, 8, 8, 1, 1>, <bf16, 1, 8, 8, 1, 1>, <f16, 2, 8, 8, 1, 1>, <bf16, 2, 8, 8, 1, 1>,
        <f16, 1, 16, 4, 2, 2>, <bf16, 1, 16, 4, 2, 2>, <f16, 2, 16, 4, 2, 2>, <bf16, 2, 16, 4, 2, 2>,
        <f16, 1, 16, 8, 2, 2>, <bf16, 1, 16, 8, 2, 2>, <f16, 2, 16, 8, 2, 2>, <bf16, 2, 16, 8, 2, 2>,
    ],
)]
unsafe fn product<
    T: Half,
    const PLANES: usize,
    const ROWS: usize,
    const WARPS: usize,
    const TILES: usize,
    const BATCHES: usize,
>(
    x: &[T],
    weights: Blocks<'_>,
    bias: Option<&[T]>,
    out: &mut [T],
    sizes: Sizes,
) {
    let Sizes {
        columns,
        outputs,
        is_aligned,
        ..
    } = sizes;
    let chunks = sizes.rows.div_ceil(ROWS as u32);
    let first_row = block_idx_x() % chunks * ROWS as u32;
    let rows = sizes.rows - first_row;
    let first_tile = block_idx_x() / chunks * TILES as u32;
    let tiles: [u32; TILES] = array::from_fn(|it| first_tile + it as u32);
    // Tiles and rows past the end repeat the last one, and their results are dropped.
    let existing = tiles.map(|it| it.min((outputs - 1) / TILE_ROWS));
    let reader = TileReader::<PLANES, WARPS, TILES>::start(weights, existing);
    let own_rows: [&[T]; BATCHES] = array::from_fn(|batch| {
        let row = first_row + (8 * batch as u32 + lane_idx() / 4).min(rows - 1);
        &x[row as usize * sizes.x_stride..][..columns as usize]
    });

    grid_dependency_wait();
    launch_dependents();
    // SAFETY: each vector is at a multiple of 8 columns. The staged row has whole groups, and in any
    // other, no column is past the last. The caller vouches for the alignment.
    let parts = unsafe {
        if ROWS == 1 {
            let staged = dynamic_shared_mem![T];
            for_each_vector(own_rows[0], staged.len(), is_aligned, |column, values| {
                staged.store_vector_unchecked(column, values);
            });
            bar_sync();
            reader.multiply::<T, BATCHES>(|_, column| staged.load_vector_unchecked(column))
        } else if ROWS == 16 || is_aligned {
            reader.multiply::<T, BATCHES>(|batch, column| {
                own_rows[batch].load_vector_unchecked(column.min(columns - 8))
            })
        } else {
            reader.multiply::<T, BATCHES>(|batch, column| {
                let at = |it: usize| (column + it as u32).min(columns - 1);
                array::from_fn(|it| *own_rows[batch].get_unchecked(at(it)))
            })
        }
    };
    reduce::<WARPS, TILES, BATCHES, ROWS>(parts, |row, in_tile, sums| {
        for (tile, sum) in tiles.into_iter().zip(sums) {
            let output = tile * TILE_ROWS + in_tile;
            if row < rows && output < outputs {
                let sum = bias.map_or(sum, |bias| sum + bias[output].cast::<f32>());
                out[(first_row + row) as usize * sizes.out_stride + output as usize] = sum.cast();
            }
        }
    });
}
