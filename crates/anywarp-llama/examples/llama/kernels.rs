//! The few kernels that are not operators.
//!
//! They call `launch_dependents` and `grid_dependency_wait`, as the operators do. That is all it takes
//! for a kernel to overlap with its neighbours.

use anywarp::prelude::*;

#[gpu]
fn element_index() -> usize {
    block_idx_x() as usize * block_dim_x() as usize + thread_idx_x() as usize
}

/// Gives `x` a row for each position: the embedding of the token there.
#[gpu_kernel(block_size = 256, threads = x.len())]
pub(crate) fn embed(table: &[bf16], history: &[u32], positions: &[u32], x: &mut [bf16]) {
    launch_dependents();
    grid_dependency_wait();
    let (i, columns) = (element_index(), x.len() / positions.len());
    if i < x.len() {
        let token = history[positions[i / columns]] as usize;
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
pub(crate) fn advance(token: &[u32], history: &mut [u32], position: &mut [u32]) {
    grid_dependency_wait();
    position[0] += 1;
    history[position[0]] = token[0];
}
