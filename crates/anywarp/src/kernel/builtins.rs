//! The builtin functions: a thread's place, arithmetic, barriers, shuffles and reductions.

// The parameters are named for readers; only the compiler's own bodies use them.
#![allow(unused_variables)]

use super::{Number, device_only};

/// This thread's index in its block along x.
#[track_caller]
pub fn thread_idx_x() -> u32 {
    device_only("thread_idx_x")
}

/// This thread's index in its block along y.
#[track_caller]
pub fn thread_idx_y() -> u32 {
    device_only("thread_idx_y")
}

/// This thread's index in its block along z.
#[track_caller]
pub fn thread_idx_z() -> u32 {
    device_only("thread_idx_z")
}

/// This block's index in the grid along x.
#[track_caller]
pub fn block_idx_x() -> u32 {
    device_only("block_idx_x")
}

/// This block's index in the grid along y.
#[track_caller]
pub fn block_idx_y() -> u32 {
    device_only("block_idx_y")
}

/// This block's index in the grid along z.
#[track_caller]
pub fn block_idx_z() -> u32 {
    device_only("block_idx_z")
}

/// The block's size, which is a constant, along x.
#[track_caller]
pub fn block_dim_x() -> u32 {
    device_only("block_dim_x")
}

/// The block's size, which is a constant, along y.
#[track_caller]
pub fn block_dim_y() -> u32 {
    device_only("block_dim_y")
}

/// The block's size, which is a constant, along z.
#[track_caller]
pub fn block_dim_z() -> u32 {
    device_only("block_dim_z")
}

/// The number of blocks along x.
#[track_caller]
pub fn grid_dim_x() -> u32 {
    device_only("grid_dim_x")
}

/// The number of blocks along y.
#[track_caller]
pub fn grid_dim_y() -> u32 {
    device_only("grid_dim_y")
}

/// The number of blocks along z.
#[track_caller]
pub fn grid_dim_z() -> u32 {
    device_only("grid_dim_z")
}

/// This thread's index in its warp, from 0 to 31.
#[track_caller]
pub fn lane_idx() -> u32 {
    device_only("lane_idx")
}

/// This warp's index in its block.
#[track_caller]
pub fn warp_idx() -> u32 {
    device_only("warp_idx")
}

/// `x.sqrt()`.
#[track_caller]
pub fn sqrt(x: f32) -> f32 {
    device_only("sqrt")
}

/// `1 / x.sqrt()` to within 2 ulp, and much faster.
#[track_caller]
pub fn rsqrt(x: f32) -> f32 {
    device_only("rsqrt")
}

/// `x.exp()`.
#[track_caller]
pub fn exp(x: f32) -> f32 {
    device_only("exp")
}

/// The natural logarithm, `x.ln()`.
#[track_caller]
pub fn log(x: f32) -> f32 {
    device_only("log")
}

/// `x.tanh()`.
#[track_caller]
pub fn tanh(x: f32) -> f32 {
    device_only("tanh")
}

/// `a * b + c`, rounded once. The compiler never fuses the two by itself.
#[track_caller]
pub fn fma(a: f32, b: f32, c: f32) -> f32 {
    device_only("fma")
}

/// The magnitude. The least value of a signed integer wraps to itself.
#[track_caller]
pub fn abs<T: Number>(x: T) -> T {
    device_only("abs")
}

/// The lesser. Of a number and a NaN, the number.
#[track_caller]
pub fn min<T: Number>(a: T, b: T) -> T {
    device_only("min")
}

/// The greater. Of a number and a NaN, the number.
#[track_caller]
pub fn max<T: Number>(a: T, b: T) -> T {
    device_only("max")
}

/// Waits for every thread of the block that has not returned, and makes their writes visible.
#[track_caller]
pub fn bar_sync() {
    device_only("bar_sync")
}

/// Like [`bar_sync`], for one warp.
#[track_caller]
pub fn warp_sync() {
    device_only("warp_sync")
}

/// Whether the predicate holds in any thread of the warp. Each that has not returned must call it.
#[track_caller]
pub fn vote_any(predicate: bool) -> bool {
    device_only("vote_any")
}

/// Whether the predicate holds in all threads of the warp that have not returned.
#[track_caller]
pub fn vote_all(predicate: bool) -> bool {
    device_only("vote_all")
}

/// One bit for each lane of the warp in which the predicate holds.
#[track_caller]
pub fn vote_ballot(predicate: bool) -> u32 {
    device_only("vote_ballot")
}

/// The value of the lane `delta` above this one, in groups of `width` lanes.
///
/// A lane whose source is outside its group keeps its own value. `width` is a power of two up to
/// 32, and the value is a number, a `bool`, or a tuple or array of them. Every thread of the warp
/// must call it.
#[track_caller]
pub fn shfl_sync_down<T: Copy>(value: T, delta: u32, width: u32) -> T {
    device_only("shfl_sync_down")
}

/// The value of the lane `delta` below this one. See [`shfl_sync_down`].
#[track_caller]
pub fn shfl_sync_up<T: Copy>(value: T, delta: u32, width: u32) -> T {
    device_only("shfl_sync_up")
}

/// The value of lane `lane_idx() ^ lane_mask`. As in CUDA, that may be in an earlier group but not
/// in a later one. See [`shfl_sync_down`].
#[track_caller]
pub fn shfl_sync_bfly<T: Copy>(value: T, lane_mask: u32, width: u32) -> T {
    device_only("shfl_sync_bfly")
}

/// The value of lane `lane % width` of this group. See [`shfl_sync_down`].
#[track_caller]
pub fn shfl_sync_idx<T: Copy>(value: T, lane: u32, width: u32) -> T {
    device_only("shfl_sync_idx")
}

/// The sum of the warp's values, in every lane. The block must be whole warps.
#[track_caller]
pub fn warp_reduce_sum<T: Number>(value: T) -> T {
    device_only("warp_reduce_sum")
}

/// The greatest of the warp's values, in every lane. The block must be whole warps.
#[track_caller]
pub fn warp_reduce_max<T: Number>(value: T) -> T {
    device_only("warp_reduce_max")
}

/// The least of the warp's values, in every lane. The block must be whole warps.
#[track_caller]
pub fn warp_reduce_min<T: Number>(value: T) -> T {
    device_only("warp_reduce_min")
}

/// The sum of the block's values, in every thread. All must call it; it is also a barrier.
#[track_caller]
pub fn block_reduce_sum<T: Number>(value: T) -> T {
    device_only("block_reduce_sum")
}

/// The greatest of the block's values, in every thread. All must call it; it is also a barrier.
#[track_caller]
pub fn block_reduce_max<T: Number>(value: T) -> T {
    device_only("block_reduce_max")
}

/// The least of the block's values, in every thread. All must call it; it is also a barrier.
#[track_caller]
pub fn block_reduce_min<T: Number>(value: T) -> T {
    device_only("block_reduce_min")
}

/// Closes a group of this thread's [`cp_async`](super::KernelSlice::cp_async) copies. Needs sm_80.
#[track_caller]
pub fn cp_async_commit() {
    device_only("cp_async_commit")
}

/// Waits until at most `PENDING` of this thread's groups of copies are unfinished.
#[track_caller]
pub fn cp_async_wait<const PENDING: usize>() {
    device_only("cp_async_wait")
}
