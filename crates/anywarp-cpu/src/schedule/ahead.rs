//! Runs work before the program has asked for it, without ordering anything after it.
//!
//! CUDA lets queued work finish at any moment, so a call may finish it before it returns. That is
//! safe unless the work is waiting for the calling thread, which a host function or a kernel that
//! polls may be. Those run on workers, and are given up on when the scheduler's [`Patience`] ends.

use std::time::{Duration, Instant};

use super::run::{Executor, Locked, TASK_FINISHED, run};
use super::{Scheduler, Task};
use crate::sync_point::SyncPoint;

/// How long work that may be waiting for the host is waited for.
pub(super) struct Patience {
    /// Cut each time that it runs out, so that a program whose kernels often wait loses little.
    limit: Duration,
    /// What was last given up on. Nothing that follows it is waited for.
    overdue: Option<SyncPoint>,
}

impl Patience {
    const LONGEST: Duration = Duration::from_secs(1);
    const SHORTEST: Duration = Duration::from_millis(2);
    /// How often the queue is looked at, since nothing tells that a running task has stalled.
    const RECHECK: Duration = Duration::from_millis(10);

    fn run_out(&mut self) {
        self.limit = Self::SHORTEST.max(self.limit / 4);
    }
}

impl Default for Patience {
    fn default() -> Self {
        Self {
            limit: Self::LONGEST,
            overdue: None,
        }
    }
}

impl Task {
    /// Whether it ends whatever the host does.
    fn ends_unaided(&self) -> bool {
        match &self.kernel {
            // A loop may go on until the host says otherwise.
            _ if self.is_conditional => false,
            Some(kernel) => !kernel.host_contact().may_wait,
            None => !self.is_host_function,
        }
    }
}

/// Runs tasks until a sync point is reached, and returns whether it was.
pub(crate) fn run_ahead(driver: &mut Locked<impl Executor>, target: &SyncPoint) -> bool {
    let Patience { limit, overdue } = &mut driver.scheduler().patience;
    overdue.take_if(|overdue| overdue.reached().is_some());
    if overdue
        .as_ref()
        .is_some_and(|it| target.clock.includes(it.epoch))
    {
        return false;
    }
    let limit = *limit;
    let mut waited = Duration::ZERO;
    let is_needed = |task: &Task| target.clock.includes(task.sync_point.epoch);
    while target.reached().is_none() {
        let scheduler = driver.scheduler();
        let Some(queue) = scheduler.queues.get_mut(&target.context) else {
            return false;
        };
        if let Some(id) = queue.pick_next() {
            let task = &scheduler.tasks[&id];
            let runs_here = task.ends_unaided() && (task.kernel.is_none() || is_needed(task));
            if runs_here || !queue.workers.hand_over(target.context, id) {
                run(driver, id);
            }
            continue;
        }
        let mut running = scheduler
            .running()
            .filter(|task| is_needed(task))
            .peekable();
        let is_queued_only =
            running.peek().is_none() && scheduler.queues[&target.context].is_busy();
        let will_progress = is_queued_only || running.any(Task::ends_unaided);
        drop(running);
        if waited >= limit {
            scheduler.patience.run_out();
            scheduler.patience.overdue = Some(target.clone());
            return false;
        }
        let start = Instant::now();
        TASK_FINISHED.wait_for(driver, Patience::RECHECK.min(limit));
        if !will_progress {
            waited += start.elapsed();
        }
    }
    true
}

/// Waits a while for the running kernels that may raise a flag for the host, and returns those that
/// are still running.
pub(crate) fn await_signalling_kernels(driver: &mut Locked<impl Executor>) -> Vec<SyncPoint> {
    let mut kernels = driver.scheduler().signalling_kernels();
    let patience = &driver.scheduler().patience;
    let is_overdue = |kernel: &SyncPoint| {
        let overdue = patience.overdue.as_ref();
        overdue.is_some_and(|overdue| overdue.clock.includes(kernel.epoch))
    };
    if kernels.iter().all(is_overdue) {
        return kernels;
    }
    let deadline = Instant::now() + patience.limit;
    while !kernels.is_empty() {
        let has_run_out = TASK_FINISHED.wait_until(driver, deadline).timed_out();
        kernels.retain(|kernel| kernel.reached().is_none());
        if has_run_out {
            driver.scheduler().patience.run_out();
            break;
        }
    }
    kernels
}

impl Scheduler {
    pub(crate) fn signalling_kernels(&self) -> Vec<SyncPoint> {
        let signals = |task: &&Task| {
            let kernel = task.kernel.as_ref();
            kernel.is_some_and(|kernel| kernel.host_contact().has_flags)
        };
        let running = self.running().filter(signals);
        running.map(|task| task.sync_point.clone()).collect()
    }

    /// Whether a kernel or a copy is under way.
    pub(crate) fn is_using_memory(&self) -> bool {
        self.running().any(|task| !task.is_host_function)
    }
}
