//! The few kernels that are not operators.
//!
//! They call `launch_dependents` and `grid_dependency_wait`, as the operators do. That is all it takes
//! for a kernel to overlap with its neighbours.

use anywarp::prelude::*;

#[gpu]
fn element_index() -> usize {
    block_idx_x() as usize * block_dim_x() as usize + thread_idx_x() as usize
}

/// Fills the rows of `x` with the embeddings of the sequence's last tokens.
#[gpu_kernel(block_size = 256, threads = x.len())]
pub(crate) fn embed(
    table: &[bf16],
    history: &[u32],
    length: &[u32],
    columns: usize,
    x: &mut [bf16],
) {
    launch_dependents();
    grid_dependency_wait();
    let (i, first) = (element_index(), length[0] as usize - x.len() / columns);
    if i < x.len() {
        let token = history[first + i / columns] as usize;
        x[i] = table[token * columns + i % columns];
    }
}

#[gpu_kernel(block_size = 256, threads = sum.len())]
pub(crate) fn add(term: &[bf16], sum: &mut [bf16]) {
    launch_dependents();
    grid_dependency_wait();
    let i = element_index();
    if i < sum.len() {
        sum[i] += term[i];
    }
}

#[gpu_kernel(block_size = 1, blocks = 1)]
pub(crate) fn advance(token: &[u32], history: &mut [u32], length: &mut [u32]) {
    grid_dependency_wait();
    history[length[0]] = token[0];
    length[0] += 1;
}
