//! The kernel behind a [`Product`] whose weights are quantised.
//!
//! A block has one row of activations, which it keeps in shared memory with their gains applied. It has
//! one tile of the weights or, if the epilogue combines pairs of outputs, the two tiles with those.

use std::array;

use super::Product;
use super::epilogue::{Epilogue, Operands, Pairing};
use super::product::Norm;
use super::vector::Vector;
use crate::ops::error::Check;
use crate::ops::quantised::FEW_OUTPUTS;
use crate::ops::quantised::format::{Blocks, TILE_ROWS};
use crate::ops::quantised::reader::{TileReader, for_each_vector, reduce};
use crate::ops::rows::{Rows, read};
use crate::ops::{QuantisedMatrix, Result};
use crate::prelude::*;

pub(super) fn launch(
    check: Check,
    stream: &Stream,
    product: &Product,
    weights: &QuantisedMatrix,
    pairing: Pairing,
    epilogue: Arg<Epilogue>,
) -> Result<()> {
    let is_paired = matches!(
        epilogue,
        Arg::<Epilogue>::Swiglu(_) | Arg::<Epilogue>::Heads(_)
    );
    let distance = pairing.distance;
    check.that(!is_paired || distance.is_multiple_of(TILE_ROWS), || {
        format!(
            "quantised weights need the outputs that are combined to be a multiple of {TILE_ROWS} \
             apart, but they are {distance}; use `quantised_linear` and separate operators"
        )
    })?;
    let tiles = if is_paired { 2 } else { 1 };
    let warps = if weights.rows() < FEW_OUTPUTS {
        16 / tiles
    } else {
        4
    };
    let shape = product.x.shape();
    let blocks = weights.rows().div_ceil(tiles * TILE_ROWS as usize);
    let blocks = check.narrow("the number of blocks", blocks.saturating_mul(shape.rows))?;
    let grid = Grid::new(blocks).shared(weights.staged_bytes());

    let (x, is_aligned) = (read(product.x), product.has_aligned_inputs());
    let (x, rows) = (x.arg(), shape.rows as u32);
    let (kernel, norm) = (
        multiply::select(weights.bits().planes(), warps, tiles),
        product.norm(),
    );
    let weights = weights.blocks();
    // SAFETY: `is_aligned` and the shared memory are as the kernel needs them.
    Ok(unsafe {
        kernel.launch_on(
            stream, grid, x, rows, is_aligned, weights, norm, pairing, epilogue,
        )
    }?)
}

/// # Safety
///
/// If `is_aligned`, each row of `x` and the gains must start at a multiple of 16 bytes. The dynamic
/// shared memory must hold all of the weights' groups, and `x` must be no longer.
#[gpu_kernel(
    block_size = 32 * WARPS,
    instances = [
        <1, 4, 1>, <1, 16, 1>, <1, 4, 2>, <1, 8, 2>,
        <2, 4, 1>, <2, 16, 1>, <2, 4, 2>, <2, 8, 2>,
    ],
)]
unsafe fn multiply<const PLANES: usize, const WARPS: usize, const TILES: usize>(
    x: Rows<bf16>,
    rows: u32,
    is_aligned: bool,
    weights: Blocks<'_>,
    norm: Option<Norm>,
    pairing: Pairing,
    mut epilogue: Epilogue,
) {
    let (row, first) = (block_idx_x() % rows, block_idx_x() / rows * TILE_ROWS);
    let outputs_of = |in_tile: u32| match TILES {
        1 => [first + in_tile; 2],
        _ => pairing.outputs_of(first + in_tile),
    };
    let tiles = array::from_fn(|it| outputs_of(0)[it] / TILE_ROWS);
    let reader = TileReader::<PLANES, WARPS, TILES>::start(weights, tiles);

    let outputs = outputs_of(thread_idx_x());
    let finishes = thread_idx_x() < TILE_ROWS && outputs[0] < pairing.outputs;
    let mut operands = Operands::default();
    if finishes {
        operands = epilogue.before_wait(row, outputs);
    }
    let (x, staged) = (x.row(row), dynamic_shared_mem![bf16]);
    let len = staged.len();
    if let Some(norm) = &norm {
        // SAFETY: the caller vouches for the alignment, and the columns are multiples of 8 below `len`.
        unsafe {
            for_each_vector(norm.gains, len, is_aligned, |column, gains| {
                staged.store_vector_unchecked(column, gains);
            });
        }
    }

    grid_dependency_wait();
    launch_dependents();
    let mut addends = [bf16::ZERO; 2];
    if finishes {
        addends = epilogue.addends(row, outputs);
    }
    let mut squares = 0.0;
    // SAFETY: likewise. Each thread meets the gains that it has stored itself.
    unsafe {
        for_each_vector(x, len, is_aligned, |column, mut values| {
            if norm.is_some() {
                squares += values.iter().map(|it| it.to_f32().powi(2)).sum::<f32>();
                let gains: Vector = reinterpret(staged.load_vector_unchecked::<8>(column));
                let pairs: Vector = reinterpret(values);
                values = reinterpret(array::from_fn::<_, 4, _>(|at| pairs[at] * gains[at]));
            }
            staged.store_vector_unchecked(column, values);
        });
    }
    let mut factor = 1.0;
    match &norm {
        Some(norm) => factor = rsqrt(block_reduce_sum(squares) / x.len() as f32 + norm.epsilon),
        None => bar_sync(),
    }

    // SAFETY: the columns are multiples of 8 within the groups.
    let parts =
        reader.multiply::<bf16, 1>(|_, column| unsafe { staged.load_vector_unchecked(column) });
    reduce::<WARPS, TILES, 1, 1>(parts, |_, _, sums| {
        if finishes {
            let sums = [sums[0], sums[TILES - 1]].map(|sum| sum * factor);
            epilogue.finish(row, outputs, sums, operands, addends);
        }
    });
}
