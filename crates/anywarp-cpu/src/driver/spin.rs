//! Answers a launch whose threads are spinning: may anything but a kernel yet release them?

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anywarp_vm::RegionKind;

use super::Driver;
use crate::exit;
use crate::memory::AllocationKind;
use crate::sync_point::SyncPoint;

pub(super) struct SpinJudge<'a> {
    kernel: &'a SyncPoint,
    is_abandoned: AtomicBool,
}

impl<'a> SpinJudge<'a> {
    pub(super) fn new(kernel: &'a SyncPoint) -> Self {
        Self {
            kernel,
            is_abandoned: AtomicBool::new(false),
        }
    }

    /// Whether the host may yet queue work that writes the memory, or such work is running.
    pub(super) fn may_be_released(&self) -> bool {
        if exit::is_exiting() {
            self.is_abandoned.store(true, Relaxed);
            return false;
        }
        Driver::lock_uninitialised()
            .scheduler
            .may_release(self.kernel)
    }

    /// Whether the host may yet write pinned or managed memory, with no call that we would see.
    pub(super) fn host_may_write(&self) -> bool {
        let driver = Driver::lock_uninitialised();
        let mut reachable = driver.allocations.iter().filter(|allocation| {
            matches!(
                allocation.region.kind(),
                RegionKind::Pinned | RegionKind::Managed
            )
        });
        if exit::is_exiting() || reachable.clone().next().is_none() {
            return false;
        }
        // Registered memory may be shared with another process.
        reachable.any(|it| matches!(it.kind, AllocationKind::Registered { .. }))
            || driver.scheduler.is_host_working()
            || !are_all_threads_waiting(&driver)
    }

    /// Whether the threads were still waiting when the process ended, which is no deadlock.
    pub(super) fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Relaxed)
    }
}

/// Whether each of the program's threads is known to be blocked in one of our calls.
pub(super) fn are_all_threads_waiting(driver: &Driver) -> bool {
    program_threads() == Some(driver.scheduler.waiting_threads())
}

/// How many threads the process has besides ours, if the system says.
fn program_threads() -> Option<usize> {
    let mut count = 0;
    for thread in std::fs::read_dir("/proc/self/task").ok()? {
        let name = std::fs::read_to_string(thread.ok()?.path().join("comm")).ok()?;
        let role = name.trim_end().strip_prefix("anywarp-");
        let is_ours = role.is_some_and(|role| role == "stream" || role.parse::<u32>().is_ok());
        count += usize::from(!is_ours);
    }
    Some(count)
}
