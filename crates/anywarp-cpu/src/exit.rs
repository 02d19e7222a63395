//! What becomes of queued work when the process ends.
//!
//! A GPU drops it. Here that would hide its bugs, so [`finish`] runs it first. But a kernel may be
//! meant never to end, so one that waits for the host, or runs for long, is stopped.
//!
//! A process that is killed, or calls `_exit`, never gets that far. So the launches in flight are
//! counted where `anywarp exec` can see how many were left unchecked.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anywarp_sys::Status;
use anywarp_sys::journal::Counter;

use crate::driver::{Driver, check_not_forked};
use crate::journal::count;
use crate::schedule::{self, Executor};

/// How long an exit waits for each task.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long a kernel has to stop, and to report what it has found so far.
const TIME_TO_STOP: Duration = Duration::from_secs(1);

// Both change only while the driver is locked.
static IS_EXITING: AtomicBool = AtomicBool::new(false);
static COUNTS_UNFINISHED: AtomicBool = AtomicBool::new(false);

/// Runs the work that is still queued, as the process ends. The driver may then be unusable.
pub fn finish() {
    if check_not_forked().is_err() {
        return;
    }
    // A signal handler that calls `exit` may have interrupted this thread while it held the lock.
    let Some(mut driver) = Driver::try_lock_for(TIME_TO_STOP) else {
        return;
    };
    IS_EXITING.store(true, Relaxed);
    // Each counts as stopped, until it has been checked.
    let kernels = driver.scheduler.unfinished_kernels() as i64;
    count_unfinished(-kernels);
    COUNTS_UNFINISHED.store(false, Relaxed);
    count(Counter::Stopped, kernels);

    // A host function that calls `exit` would wait for itself, and so might a signal handler.
    if driver.scheduler.may_be_running_a_task() {
        return;
    }
    if schedule::drain(&mut driver, PATIENCE) {
        // Some of the host's writes to memory in use are found only when the memory is released.
        driver.scheduler.note_host_saw_all();
        return driver.release_host_claims();
    }
    let contexts: Vec<_> = driver.contexts.iter().map(|(context, _)| context).collect();
    for context in contexts {
        driver.fail(context, Status::DEINITIALIZED);
    }
    schedule::drain(&mut driver, TIME_TO_STOP);
}

pub(crate) fn is_exiting() -> bool {
    IS_EXITING.load(Relaxed)
}

/// Starts to count the launches in flight. This is for the drop-in library, which calls [`finish`].
pub(crate) fn watch() {
    COUNTS_UNFINISHED.store(true, Relaxed);
}

/// Notes that launches have been queued, or have left their queue.
pub(crate) fn count_unfinished(change: i64) {
    if COUNTS_UNFINISHED.load(Relaxed) {
        count(Counter::Unfinished, change);
    }
}

/// Notes that a launch has run to its end, or to a fault.
pub(crate) fn count_checked() {
    count(Counter::Checked, 1);
    if is_exiting() {
        count(Counter::Stopped, -1);
    }
}
