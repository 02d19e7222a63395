//! The constants and types that the kernels beside this file share.

use anywarp::gpu;

#[gpu]
pub(super) const WARP: u32 = 32;
#[gpu]
pub(super) const PAGE: u32 = 16;
#[gpu]
pub(super) const BLOCK: u32 = 8 * WARP;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
#[gpu]
pub(super) struct Config {
    pub(super) hidden: u32,
    pub(super) heads: u32,
    pub(super) kv_heads: u32,
    pub(super) eps: f32,
}

#[gpu]
impl Config {
    pub(super) fn group(&self) -> u32 {
        self.heads / self.kv_heads
    }

    /// Only the host can call this.
    pub(super) fn describe(&self) -> String {
        format!("{} heads", self.heads)
    }
}
