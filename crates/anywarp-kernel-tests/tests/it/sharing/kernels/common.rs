//! Helpers of several kernels.

use anywarp::prelude::*;

#[gpu]
pub(super) fn global_id() -> u32 {
    block_idx_x() * block_dim_x() + thread_idx_x()
}

#[gpu]
pub(super) fn silu(x: f32) -> f32 {
    x / (1.0 + (-x).exp())
}

#[gpu]
pub(super) fn store_first(out: &mut [u32], value: u32) {
    out[0] = value;
}

#[gpu]
pub(super) fn element(table: &[bf16], i: u32) -> f32 {
    table[i].to_f32()
}
