//! Clusters: blocks that run at the same time, and reach one another's shared memory.

use super::Mbarrier;
use crate::kernel::{Number, device_only};

/// This block's index in its cluster. Needs sm_90.
#[track_caller]
pub fn cluster_rank() -> u32 {
    device_only("cluster_rank")
}

/// The blocks in a cluster, as the kernel's `cluster_size` option gives them, or else 1.
#[track_caller]
pub fn cluster_size() -> u32 {
    device_only("cluster_size")
}

/// Waits for every thread of the cluster that has not returned, and makes their writes visible.
#[track_caller]
pub fn cluster_sync() {
    device_only("cluster_sync")
}

/// The first half of [`cluster_sync`], after which the thread can do other work.
#[track_caller]
pub fn cluster_arrive() {
    device_only("cluster_arrive")
}

/// Like [`cluster_arrive`], but cheaper, since it publishes no writes but those of [`Mbarrier::init`].
#[track_caller]
pub fn cluster_arrive_relaxed() {
    device_only("cluster_arrive_relaxed")
}

/// The second half of [`cluster_sync`].
#[track_caller]
pub fn cluster_wait() {
    device_only("cluster_wait")
}

/// The twin of some shared memory in the cluster's block `rank`.
///
/// That block must have started and must not end while its memory is in use, so a kernel usually
/// has a [`cluster_sync`] before and after.
#[track_caller]
pub fn cluster_shared<T: ?Sized>(place: &T, rank: u32) -> &T {
    device_only("cluster_shared")
}

/// Like [`cluster_shared`], for writes and atomics.
#[track_caller]
pub fn cluster_shared_mut<T: ?Sized>(place: &mut T, rank: u32) -> &mut T {
    device_only("cluster_shared_mut")
}

/// Stores 4 or 8 bytes in another block, where they count toward `barrier`. `to` and `barrier` come
/// from [`cluster_shared`], with one rank.
#[track_caller]
pub fn st_async<T: Number>(to: &mut T, value: T, barrier: &Mbarrier) {
    device_only("st_async")
}
