//! Bulk copies of contiguous bytes, and the groups and fences that they share with tensor copies.

use super::Mbarrier;
use crate::kernel::{Number, Plain, device_only};

/// Starts to copy part of a parameter into shared memory. One thread calls it, and the bytes count
/// toward `barrier`. Needs sm_90.
///
/// The two slices must have one length, and consist of one or more aligned pieces of 16 bytes.
#[track_caller]
pub fn bulk_load<T: Plain>(to: &mut [T], from: &[T], barrier: &Mbarrier) {
    device_only("bulk_load")
}

/// Like [`bulk_load`], into the same place of each block of the cluster whose bit is set in `ranks`.
/// The bytes count toward each such block's own barrier. Needs sm_90a.
#[track_caller]
pub fn bulk_load_multicast<T: Plain>(to: &mut [T], from: &[T], barrier: &Mbarrier, ranks: u16) {
    device_only("bulk_load_multicast")
}

/// Like [`bulk_load`], from this block's shared memory to another's. `to` and `barrier` come from
/// [`cluster_shared`](super::cluster_shared), with one rank.
#[track_caller]
pub fn bulk_send<T: Plain>(to: &mut [T], from: &[T], barrier: &Mbarrier) {
    device_only("bulk_send")
}

/// Starts to copy shared memory into part of a parameter. The slices are as for [`bulk_load`].
/// [`fence_proxy_async`] comes before it, and [`bulk_commit`] after.
#[track_caller]
pub fn bulk_store<T: Plain>(to: &mut [T], from: &[T]) {
    device_only("bulk_store")
}

/// Like [`bulk_store`], but adds each element atomically. It takes `f16`, `bf16`, `f32`, `i32` and
/// `u32`. Subnormal `f32` values count as zero.
#[track_caller]
pub fn bulk_add<T: Number>(to: &mut [T], from: &[T]) {
    device_only("bulk_add")
}

/// Starts to bring part of a parameter into the L2 cache. It may come before
/// [`grid_dependency_wait`](crate::kernel::grid_dependency_wait) for any slice. Before sm_90 it
/// does nothing.
#[track_caller]
pub fn bulk_prefetch<T: Plain>(from: &[T]) {
    device_only("bulk_prefetch")
}

/// Closes a group of this thread's bulk and tensor stores.
#[track_caller]
pub fn bulk_commit() {
    device_only("bulk_commit")
}

/// Waits until at most `PENDING` of this thread's groups of stores are unfinished.
#[track_caller]
pub fn bulk_wait<const PENDING: usize>() {
    device_only("bulk_wait")
}

/// Like [`bulk_wait`], but waits only until the stores have read their shared memory.
#[track_caller]
pub fn bulk_wait_read<const PENDING: usize>() {
    device_only("bulk_wait_read")
}

/// Makes this thread's writes to shared memory visible to bulk copies, tensor copies and `wgmma`. Each
/// writing thread calls it, and then passes a barrier with the thread that starts those.
#[track_caller]
pub fn fence_proxy_async() {
    device_only("fence_proxy_async")
}

/// Like [`fence_proxy_async`], for global memory that one kernel both accesses and copies.
#[track_caller]
pub fn fence_proxy_async_global() {
    device_only("fence_proxy_async_global")
}
