//! A kernel on helpers from another file.

use anywarp::prelude::*;

use super::common::{element, global_id};
use crate::sharing::config::BLOCK;

#[gpu_kernel(block_size = BLOCK, threads = x.len())]
pub(super) fn embed(table: &[bf16], token: u32, x: &mut [f32]) {
    let (i, width) = (global_id(), x.len() as u32);
    if i < width {
        x[i] = element(table, token * width + i);
    }
}
