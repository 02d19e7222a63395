//! The gated activation of Llama's MLP.

use std::array;

use super::placement::{narrowed, widened};
use super::{check_output, fast_exp, vector_len};
use crate::AsStream;
use crate::ops::error::Check;
use crate::ops::rows::{Rows, RowsMut, read, write};
use crate::ops::{Matrix, MatrixMut, Result};
use crate::prelude::*;

#[gpu]
const BLOCK: u32 = 256;

/// Stores `silu(gate) * up` for each element, where `silu(x)` is `x / (1 + exp(-x))`.
///
/// `gate` and `up` may be two [blocks](Matrix::block) of one joint projection.
pub fn swiglu<T: Float>(
    on: &(impl AsStream + ?Sized),
    gate: Matrix<T>,
    up: Matrix<T>,
    mut y: MatrixMut<T>,
) -> Result<()> {
    let check = Check("swiglu");
    let shape = gate.shape();
    check.size("the number of rows of `up`", up.shape().rows, shape.rows)?;
    check.size(
        "the number of columns of `up`",
        up.shape().columns,
        shape.columns,
    )?;
    check_output(check, y.shape(), shape)?;
    if shape.is_empty() {
        return Ok(());
    }
    // Rows with no gaps between them are one long row, whose vectors are aligned if its start is.
    let strides = [shape.stride, up.shape().stride, y.shape().stride];
    let (rows, columns) = match u32::try_from(shape.rows * shape.columns) {
        Ok(len) if strides == [shape.columns; 3] => (1, len as usize),
        _ => (shape.rows, shape.columns),
    };
    check.narrow("the number of columns", columns)?;
    let is_aligned = |it: Matrix<T>| match rows {
        1 => it.data().address().is_multiple_of(16),
        _ => it.is_aligned_to(16),
    };
    let vector = vector_len::<T>();
    let (width, own_pieces) = match [gate, up, y.as_matrix()].map(is_aligned) {
        [true, true, true] if columns.is_multiple_of(vector) => (vector, 1),
        _ => (1, vector),
    };
    let whole = [
        check.narrow("the number of rows", rows)?,
        (columns / width) as u32,
    ];
    let division = Division::new(whole, own_pieces as u32);
    let threads = division.part[0] as usize * division.part[1] as usize;
    let blocks = check
        .narrow("the number of threads", threads)?
        .div_ceil(BLOCK);
    let (gate, up, mut y) = (read(gate), read(up), write(&mut y));
    let kernel = gate_pieces::select(width, own_pieces);
    // SAFETY: the pieces cover the three matrices, and are vectors only if those are aligned.
    Ok(unsafe {
        kernel.launch_on(
            on.as_stream(),
            blocks,
            gate.arg(),
            up.arg(),
            y.arg(),
            division,
        )
    }?)
}

/// Cuts the matrices into equal parts. A thread takes the piece at the same place in each, so that its
/// addresses are cheap to compute. All sizes are rows, and pieces of a row.
#[gpu]
#[derive(Clone, Copy)]
struct Division {
    whole: [u32; 2],
    part: [u32; 2],
    /// From one part to the next.
    step: [u32; 2],
}

impl Division {
    fn new(whole: [u32; 2], parts: u32) -> Self {
        let axis = if whole[0] >= 8 * parts { 0 } else { 1 };
        let (mut part, mut step) = (whole, [0; 2]);
        part[axis] = whole[axis].div_ceil(parts);
        step[axis] = part[axis];
        Self { whole, part, step }
    }
}

/// Each thread takes `N` pieces of `W` elements. Those are one vector or, if the rows are not aligned,
/// as many single elements, which a warp still moves side by side.
///
/// # Safety
///
/// Each piece of the whole must be within each matrix, and start at a multiple of its size.
#[gpu_kernel(
    block_size = BLOCK,
    instances = [<f32, 4, 1>, <f16, 8, 1>, <bf16, 8, 1>, <f32, 1, 4>, <f16, 1, 8>, <bf16, 1, 8>],
)]
unsafe fn gate_pieces<T: Float, const W: usize, const N: usize>(
    gate: Rows<'_, T>,
    up: Rows<'_, T>,
    y: RowsMut<'_, T>,
    division: Division,
) {
    launch_dependents();
    let Division { whole, part, step } = division;
    let thread = block_idx_x() * BLOCK + thread_idx_x();
    let (row, piece) = (thread / part[1], thread % part[1]);
    grid_dependency_wait();
    if row >= part[0] {
        return;
    }
    let left = if step[0] > 0 {
        whole[0] - row
    } else {
        whole[1] - piece
    };
    let exists = |i: usize| i as u32 * (step[0] | step[1]) < left;
    let (column, along) = (piece * W as u32, step[1] * W as u32);
    let [gate, up] = [gate, up].map(|it| {
        let offsets = multiples::<N>(it.offset(row, column), it.offset(step[0], along));
        // SAFETY: the caller vouches for the pieces.
        let load = |i: usize| unsafe { it.data.load_vector_unchecked::<W>(offsets[i]) };
        array::from_fn::<_, N, _>(|i| if exists(i) { load(i) } else { [T::ZERO; W] })
    });
    let offsets = multiples::<N>(y.offset(row, column), y.offset(step[0], along));
    #[unroll]
    for i in 0..N {
        let [gate, up] = [gate[i], up[i]].map(widened);
        let gated = |i: usize| gate[i] * recip_approx(1.0 + fast_exp(-gate[i])) * up[i];
        let results = narrowed::<T, W>(array::from_fn(gated));
        if exists(i) {
            // SAFETY: likewise.
            unsafe { y.data.store_vector_unchecked(offsets[i], results) };
        }
    }
}

/// `first` plus each multiple of `step`. Additions are much cheaper than products of 64 bits.
#[gpu]
fn multiples<const N: usize>(first: usize, step: usize) -> [usize; N] {
    let mut offsets = [first; N];
    for i in 1..N {
        offsets[i] = offsets[i - 1] + step;
    }
    offsets
}
