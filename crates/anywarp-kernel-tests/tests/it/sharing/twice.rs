//! This file is two modules, whose parents give it different constants.

use anywarp::prelude::*;

#[gpu]
fn doubled() -> u32 {
    2 * super::BASE
}

#[gpu_kernel(block_size = 1, blocks = 1)]
pub(crate) fn store(out: &mut [u32]) {
    out[0] = doubled();
}
