//! The gated activation of Llama's MLP.

use super::placement::{Placement, Run, narrowed, widened};
use super::{check_output, fast_exp, vector_len};
use crate::AsStream;
use crate::ops::error::Check;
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
        Ok(len) if strides == [shape.columns; 3] => (1, len),
        _ => (
            shape.rows,
            check.narrow("the number of columns", shape.columns)?,
        ),
    };
    let vectors = rows * (columns as usize).div_ceil(vector_len::<T>());
    let vectors = check.narrow("the number of vectors", vectors)?;
    let of_y = Placement::of_output(&y);
    Ok(gate_vectors::select(vector_len::<T>()).launch(
        on,
        (&gate.data(), Placement::of(gate)),
        (&up.data(), Placement::of(up)),
        (&mut y.data_mut(), of_y),
        columns,
        vectors,
    )?)
}

#[gpu]
fn gated(gate: f32, up: f32) -> f32 {
    gate * recip_approx(1.0 + fast_exp(-gate)) * up
}

/// Each thread takes `V` columns of one row.
#[gpu_kernel(block_size = BLOCK, threads = vectors, instances = [<f32, 4>, <f16, 8>, <bf16, 8>])]
fn gate_vectors<T: Float, const V: usize>(
    (gate, of_gate): (&[T], Placement),
    (up, of_up): (&[T], Placement),
    (y, of_y): (&mut [T], Placement),
    columns: u32,
    vectors: u32,
) {
    launch_dependents();
    let vector = block_idx_x() * BLOCK + thread_idx_x();
    let in_row = columns.div_ceil(V as u32);
    let (row, column) = (vector / in_row, vector % in_row * V as u32);
    let len = min(V as u32, columns - column);
    grid_dependency_wait();
    if vector >= vectors {
        return;
    }
    let (gate, up) = (
        of_gate.run(gate, row, column, len),
        of_up.run(up, row, column, len),
    );
    let y = of_y.run_mut(y, row, column, len);
    let is_whole = len == V as u32;
    let [gate, up] = if is_whole && gate.is_aligned::<V>(0) && up.is_aligned::<V>(0) {
        [gate, up]
            .map(|run| run.elements.load_vector::<V>(0))
            .map(widened)
    } else {
        let singly = |run: Run<&[T]>| std::array::from_fn(|i| run.elements[min(i as u32, len - 1)]);
        [gate, up].map(singly).map(widened)
    };
    let results: [T; V] = narrowed(std::array::from_fn(|i| gated(gate[i], up[i])));
    if is_whole && y.is_aligned::<V>(0) {
        y.elements.store_vector(0, results);
    } else {
        for (at, result) in (0..V as u32).zip(results).filter(|&(at, _)| at < len) {
            y.elements[at] = result;
        }
    }
}
