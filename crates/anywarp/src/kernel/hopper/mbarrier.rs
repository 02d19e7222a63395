//! The barrier in shared memory that counts arrivals and bytes.

use crate::kernel::device_only;

/// A barrier in shared memory, for threads and copies that do not all wait at one place. Declare
/// some with `shared_mem![Mbarrier; N]`. It needs sm_90.
///
/// It goes through *phases*, numbered from 0. A phase is complete when the barrier has had its number
/// of arrivals, and all the bytes that those arrivals announced. The next phase then begins. What a
/// thread did before it arrived is visible to those that have waited for that phase.
#[repr(transparent)]
#[derive(Debug)]
pub struct Mbarrier {
    _state: u64,
}

impl Mbarrier {
    /// Begins phase 0. One thread calls it, and a [`bar_sync`](crate::kernel::bar_sync) follows, or a
    /// [`cluster_sync`](super::cluster_sync) if other blocks use the barrier.
    #[track_caller]
    pub fn init(&mut self, arrivals: u32) {
        device_only("Mbarrier::init")
    }

    /// Counts one arrival. On a barrier from [`cluster_shared`](super::cluster_shared), this
    /// publishes the thread's writes to those that call [`Self::wait_cluster`].
    #[track_caller]
    pub fn arrive(&self) {
        device_only("Mbarrier::arrive")
    }

    /// Counts one arrival at this barrier's twin in the cluster's block `rank`. It says that the
    /// thread has finished reading, and is cheap because it publishes no writes to that block.
    #[track_caller]
    pub fn arrive_at(&self, rank: u32) {
        device_only("Mbarrier::arrive_at")
    }

    /// Counts one arrival, and makes the phase wait for copies of this many more bytes too.
    #[track_caller]
    pub fn arrive_expect(&self, bytes: u32) {
        device_only("Mbarrier::arrive_expect")
    }

    /// Counts one arrival when this thread's earlier `cp_async` copies have finished.
    #[track_caller]
    pub fn arrive_after_cp_async(&self) {
        device_only("Mbarrier::arrive_after_cp_async")
    }

    /// Waits until this phase is complete. Only the number's parity counts, so it must be the current
    /// phase or the one before. On a new barrier, an odd phase counts as complete.
    #[track_caller]
    pub fn wait(&self, phase: u32) {
        device_only("Mbarrier::wait")
    }

    /// Like [`Self::wait`], and also sees the writes of other blocks' threads that have arrived.
    #[track_caller]
    pub fn wait_cluster(&self, phase: u32) {
        device_only("Mbarrier::wait_cluster")
    }

    /// Whether [`Self::wait`] would return at once.
    #[track_caller]
    pub fn is_complete(&self, phase: u32) -> bool {
        device_only("Mbarrier::is_complete")
    }
}
