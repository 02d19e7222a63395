//! Products of a few rows with a linear layer's weights, on the tensor cores of any GPU.
//!
//! These wait for memory, and use each weight only once. So nothing is staged: a block takes 16 columns
//! of the output, its warps take turns along `k`, and their loads go straight into the fragments of
//! `mma`, with the weights as its `a`. A lane loads eight adjacent terms, which is not the order that
//! `mma` has for them. Both operands are in the same order, though, so the sums are right.

use std::array;

use super::epilogue::{Destination, Epilogue, Output};
use super::problem::{Format, Input, Operand, Problem, Share};
use super::raster::Raster;
use crate::Result;
use crate::kernel::Arg;
use crate::ops::cache::load_once;
use crate::ops::mma::mma;
use crate::prelude::*;

/// A block's rows and columns of the output.
pub(super) const TILE: [u32; 2] = [ROWS, COLUMNS];

#[gpu]
const ROWS: u32 = 8;

#[gpu]
const COLUMNS: u32 = 16;

#[gpu]
const WARPS: usize = 8;

/// The vectors that a lane loads from a row in one turn.
#[gpu]
const VECTORS: usize = 4;

/// Whether this kernel can multiply these operands.
pub(super) fn takes(operands: [Operand<'_>; 2]) -> bool {
    let is_ready = |it: Operand<'_>| it.is_k_major && it.is_ready_as(it.format);
    operands[0].format.bytes() == 2 && operands.into_iter().all(is_ready)
}

pub(super) fn launch(
    stream: &Stream,
    problem: Problem,
    [a, b]: [Operand<'_>; 2],
    mut c: Destination<'_>,
    epilogue: Arg<Epilogue<'_>>,
) -> Result<()> {
    assert!(takes([a, b]));
    let launch = match a.format {
        Format::Bf16 => multiply::launch::<bf16>,
        _ => multiply::launch::<f16>,
    };
    let (a, b, c) = (a.as_input(), b.as_input(), c.as_output());
    // SAFETY: the assertion above is the kernel's contract.
    unsafe { launch(stream, problem, problem.raster(TILE), a, b, c, epilogue) }
}

/// A share's terms in one row of an operand. Past the last row, that one is read again.
#[gpu]
fn terms<H: Half>(input: Input<'_>, share: Share, row: u32) -> &[H] {
    let row = row.min(input.layout.rows - 1);
    let first = input.layout.index(share.batch, row, share.first_term);
    &input.memory.view::<H>()[first..][..share.terms.next_multiple_of(8) as usize]
}

/// This lane's vectors in the turn that starts at `first`, with zeros past the row's end.
///
/// # Safety
///
/// The row must consist of whole, aligned pieces, and `first` must be the start of one.
#[gpu]
unsafe fn fetch<H: Half>(row: &[H], first: u32, is_weight: bool) -> [u32; 4 * VECTORS] {
    let vectors: [[u32; 4]; VECTORS] = array::from_fn(|i| {
        let term = (first + 32 * i as u32 + lane_idx() % 4 * 8) as usize;
        match row.get(term) {
            None => [0; 4],
            // SAFETY: the piece's first element is in bounds, and the caller vouches for the rest.
            Some(start) if is_weight && sm_at_least::<80>() => unsafe { load_once(start) },
            // SAFETY: likewise.
            Some(_) => reinterpret(unsafe { row.load_vector_unchecked::<8>(term) }),
        }
    });
    reinterpret(vectors)
}

/// # Safety
///
/// Both operands' rows must run along `k`, and consist of whole, aligned pieces.
#[gpu_kernel(block_size = 32 * WARPS, blocks = raster.tiles, instances = [<f16>, <bf16>])]
unsafe fn multiply<H: Half>(
    problem: Problem,
    raster: Raster,
    a: Input<'_>,
    b: Input<'_>,
    mut c: Output<'_>,
    epilogue: Epilogue<'_>,
) {
    launch_dependents();
    let [matrix, down, across] = raster.position(block_idx_x());
    let (top, left) = (ROWS * down, COLUMNS * across);
    let share = problem.share(matrix);
    let (row, in_row) = (lane_idx() / 4, lane_idx() % 4);
    let weights = [0, 8].map(|half| terms::<H>(b, share, left + half + row));
    let activations = terms::<H>(a, share, top + row);
    grid_dependency_wait();

    let turn = 32 * VECTORS as u32;
    let mut sums = [0.0; 4];
    #[unroll(1)]
    for first in (turn * warp_idx()..share.terms).step_by(turn as usize * WARPS) {
        // SAFETY: the caller vouches for the rows, and a share starts at a piece.
        let ([upper, lower], activations) = unsafe {
            let weights = weights.map(|row| fetch(row, first, true));
            (weights, fetch(activations, first, false))
        };
        for word in (0..4 * VECTORS).step_by(2) {
            let weights = [upper[word], lower[word], upper[word + 1], lower[word + 1]];
            sums = mma::<H>(weights, activations.load_vector::<2>(word), sums);
        }
    }

    // The padding spreads a fragment over the banks.
    let parts = shared_mem![[[f32; COLUMNS as usize + 4]; ROWS as usize]; WARPS];
    for i in 0..4 {
        parts[warp_idx()][2 * in_row + i % 2][row + i / 2 * 8] = sums[i];
    }
    bar_sync();
    if warp_idx() == 0 {
        let totals = parts.iter().fold([0.0; 4], |totals, part| {
            let terms = part[row].load_vector::<4>(4 * in_row);
            array::from_fn(|i| totals[i] + terms[i])
        });
        c.store(epilogue, [matrix, top + row, left + 4 * in_row], totals);
    }
}
