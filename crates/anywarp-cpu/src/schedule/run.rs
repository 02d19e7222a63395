//! Runs tasks, on a thread that waits for them or else on a context's workers.
//!
//! A waiting thread runs what it can itself, which spares two thread switches for each task.
//! Workers take host functions, tasks that nobody waits for, and kernels that the waiting thread
//! does not need, since such a kernel might spin until that thread goes on. Workers poll, so that a
//! submission makes no system call, and exit when their context has been idle for a while.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anywarp_sys::{Context, Status};
use anywarp_vm::Region;
use parking_lot::{Condvar, MutexGuard};

use super::{ContextQueue, Scheduler, Task};
use crate::sync_point::{SyncPoint, TaskId};
use crate::task_clock::TaskClock;
use crate::thread_id::ThreadId;
use crate::work::Work;
use crate::{Result, require};

/// How often an idle worker looks for a task.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// How long a worker stays after its last task.
const WORKER_IDLE_TIMEOUT: Duration = Duration::from_millis(100);

/// At this backlog, a submitting thread stops to run half of it.
const BACKLOG_LIMIT: usize = 4096;
/// If no task can start because one has stalled, submissions go on up to this backlog. The stalled
/// task may be waiting for one of them.
const STALLED_BACKLOG_LIMIT: usize = 16 * BACKLOG_LIMIT;

/// An idle scheduler keeps room for this many tasks.
const IDLE_TASK_CAPACITY: usize = 256;

/// How long a kernel's fault is held back while earlier tasks run, since a race with one of them
/// may be its cause.
const MAX_WAIT_FOR_EARLIER_WORK: Duration = Duration::from_secs(2);

/// Signalled whenever a task finishes.
pub(super) static TASK_FINISHED: Condvar = Condvar::new();

thread_local!(static IS_WORKER: Cell<bool> = const { Cell::new(false) });

pub(super) type Locked<E> = MutexGuard<'static, E>;

/// What the scheduler needs from the driver that holds it. They share one lock, which a wait
/// releases.
pub(crate) trait Executor: Sized + 'static {
    fn lock_for_worker() -> Locked<Self>;

    fn scheduler(&mut self) -> &mut Scheduler;

    /// Does a task's work, with the lock released for the slow part. After `NOT_READY` it is tried
    /// again.
    fn execute(driver: &mut Locked<Self>, task: &SyncPoint, work: &Work) -> Result;

    /// Makes the error of a task sticky in its context.
    fn fail(&mut self, context: Context, status: Status);

    fn is_healthy(&self, context: Context) -> bool;

    /// Called when a wait for a whole context leaves no task in any context.
    fn on_idle(&mut self);
}

/// CUDA forbids a host function to allocate, queue work or wait. It could wait for itself.
pub(crate) fn check_not_in_host_function() -> Result {
    require(!IS_WORKER.get(), Status::NOT_PERMITTED)
}

/// Waits until a sync point is reached, for a caller that will not tell the program so.
pub(crate) fn finish_unseen(driver: &mut Locked<impl Executor>, sync_point: &SyncPoint) -> Result {
    run_until(driver, sync_point.context, &sync_point.clock, |_| {
        sync_point.reached().is_some()
    })
}

/// Waits until a sync point is reached. Later work is then ordered after it.
pub(crate) fn wait_for(driver: &mut Locked<impl Executor>, sync_point: &SyncPoint) -> Result {
    finish_unseen(driver, sync_point)?;
    driver.scheduler().note_host_saw(sync_point);
    Ok(())
}

/// Like [`wait_for`], but later work is ordered only after the tasks that came before this one.
pub(crate) fn wait_for_start(driver: &mut Locked<impl Executor>, task: &SyncPoint) -> Result {
    finish_unseen(driver, task)?;
    driver
        .scheduler()
        .host
        .join(&task.clock.without(task.epoch));
    Ok(())
}

/// Waits for everything that a context has queued so far.
pub(crate) fn wait_for_context(driver: &mut Locked<impl Executor>, context: Context) -> Result {
    let end = driver.scheduler().next_task;
    let clock = driver.scheduler().queue(context)?.clock.clone();
    run_until(driver, context, &clock, |queue| {
        queue.unfinished.first().is_none_or(|&id| id >= end)
    })?;
    let scheduler = driver.scheduler();
    scheduler.host.join(&clock);
    if scheduler.tasks.is_empty() {
        scheduler.tasks.shrink_to(IDLE_TASK_CAPACITY);
        driver.on_idle();
    }
    Ok(())
}

/// Runs tasks if a context's backlog is long, before more work is queued after `tail`. Unlike a
/// wait, this does not order later work after them.
pub(crate) fn limit_backlog(
    driver: &mut Locked<impl Executor>,
    context: Context,
    tail: Option<SyncPoint>,
) -> Result {
    if driver.scheduler().queue(context)?.backlog < BACKLOG_LIMIT {
        return Ok(());
    }
    let needed = tail.map(|tail| tail.clock.clone()).unwrap_or_default();
    run_until(driver, context, &needed, |queue| {
        let stuck = queue.ready.is_empty() && !queue.is_busy();
        queue.backlog <= BACKLOG_LIMIT / 2 || (stuck && queue.backlog < STALLED_BACKLOG_LIMIT)
    })
}

/// Lets the work that was queued before a running task go first, unless that takes long or fails.
pub(crate) fn let_earlier_work_run(driver: &mut Locked<impl Executor>, task: &SyncPoint) {
    let deadline = Instant::now() + MAX_WAIT_FOR_EARLIER_WORK;
    while driver.is_healthy(task.context)
        && let Ok(queue) = driver.scheduler().queue(task.context)
        && queue.unfinished.first().is_some_and(|&id| id < task.task)
        && Instant::now() < deadline
    {
        queue.held_since = None;
        queue.running.take_if(|(id, _)| *id == task.task);
        queue.workers.ensure_idle(task.context);
        queue.workers.wake();
        TASK_FINISHED.wait_until(driver, deadline);
    }
}

/// Has the workers run all that is queued in every context, and says whether it finished. It gives
/// up when none of that work has finished for as long as `patience`.
pub(crate) fn drain(driver: &mut Locked<impl Executor>, patience: Duration) -> bool {
    let end = driver.scheduler().next_task;
    let mut left = Vec::from_iter(driver.scheduler().tasks.keys().copied());
    let mut deadline = Instant::now() + patience;
    while !left.is_empty() {
        for (&context, queue) in &mut driver.scheduler().queues {
            if queue.unfinished.first().is_some_and(|&id| id < end) {
                queue.held_since = None;
                queue.workers.ensure_idle(context);
                queue.workers.wake();
            }
        }
        if Instant::now() > deadline {
            return false;
        }
        MutexGuard::unlocked(driver, || std::thread::sleep(POLL_INTERVAL));
        let before = left.len();
        left.retain(|id| driver.scheduler().tasks.contains_key(id));
        if left.len() < before {
            deadline = Instant::now() + patience;
        }
    }
    true
}

/// Waits until no running task holds a region that has been withdrawn.
pub(crate) fn wait_until_unused(driver: &mut Locked<impl Executor>, region: Arc<Region>) {
    while Arc::strong_count(&region) > 1 && driver.scheduler().running().next().is_some() {
        TASK_FINISHED.wait_for(driver, POLL_INTERVAL);
    }
}

/// Runs a context's tasks until `done` holds. `needed` includes the tasks that `done` depends on.
fn run_until(
    driver: &mut Locked<impl Executor>,
    context: Context,
    needed: &TaskClock,
    done: impl Fn(&ContextQueue) -> bool,
) -> Result {
    let queue = driver.scheduler().queues.get(&context);
    if queue.is_none_or(&done) {
        return Ok(());
    }
    check_not_in_host_function()?;
    let thread = ThreadId::current();
    driver.scheduler().waiters.insert(thread, needed.clone());
    loop {
        let Scheduler { queues, tasks, .. } = driver.scheduler();
        let Some(queue) = queues.get_mut(&context).filter(|queue| !done(queue)) else {
            driver.scheduler().waiters.remove(&thread);
            return Ok(());
        };
        let Some(id) = queue.pick_next() else {
            let stall = queue.delays.stall;
            TASK_FINISHED.wait_for(driver, stall);
            continue;
        };
        let task = &tasks[&id];
        let for_worker = match task.work {
            Some(Work::Host(_)) => true,
            Some(Work::Kernel(_) | Work::Conditional(_)) => !needed.includes(task.sync_point.epoch),
            _ => false,
        };
        if !(for_worker && queue.workers.hand_over(context, id)) {
            run(driver, id);
        }
    }
}

pub(super) fn run<E: Executor>(driver: &mut Locked<E>, id: TaskId) {
    let Some(task) = driver.scheduler().tasks.get_mut(&id) else {
        return;
    };
    let work = task.work.take();
    let sync_point = Arc::clone(&task.sync_point);
    if let Some(work) = work {
        let execute = || E::execute(driver, &sync_point, &work);
        let outcome = catch_unwind(AssertUnwindSafe(execute)).unwrap_or(Err(Status::UNKNOWN));
        match outcome {
            Ok(()) => {}
            Err(Status::NOT_READY) => return driver.scheduler().park(id, work),
            Err(status) => driver.fail(sync_point.context, status),
        }
    }
    driver.scheduler().finish(id);
    TASK_FINISHED.notify_all();
}

impl Scheduler {
    /// Whether a thread is blocked until a task has finished.
    pub(crate) fn is_awaited(&self, task: &SyncPoint) -> bool {
        let mut waiters = self.waiters.values();
        waiters.any(|needed| needed.includes(task.epoch))
    }

    /// Whether the host, or a task that is not a kernel, may still write the memory that `kernel`
    /// is spinning on. If neither can, the spin is a deadlock.
    pub(crate) fn may_release(&self, kernel: &SyncPoint) -> bool {
        let may_write =
            |task: &Task| task.sync_point.context == kernel.context && task.kernel.is_none();
        !self.is_awaited(kernel) || self.running().any(may_write)
    }

    /// Whether a copy or a host function is running, in any context.
    pub(crate) fn is_host_working(&self) -> bool {
        self.running().any(|task| task.kernel.is_none())
    }

    /// How many of the program's threads are blocked in a wait.
    pub(crate) fn waiting_threads(&self) -> usize {
        self.waiters.len()
    }

    /// Whether the calling thread is a worker, or is in the middle of a wait.
    pub(crate) fn may_be_running_a_task(&self) -> bool {
        IS_WORKER.get() || self.waiters.contains_key(&ThreadId::current())
    }

    pub(crate) fn unfinished_kernels(&self) -> usize {
        self.tasks.values().filter(|task| task.is_launch).count()
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &Task> {
        self.tasks
            .values()
            .filter(|task| task.blockers == 0 && task.work.is_none())
    }
}

/// The loop that each worker thread runs.
pub(super) fn worker_main<E: Executor>(context: Context, wakeup: &Arc<Condvar>) {
    IS_WORKER.set(true);
    let mut driver = E::lock_for_worker();
    let mut last_needed = Instant::now();
    while let Some(queue) = own_queue(driver.scheduler(), context, wakeup) {
        if let Some(task) = queue
            .workers
            .handed_over
            .pop()
            .or_else(|| pick_unattended(queue))
        {
            queue.workers.idle -= 1;
            if queue.unfinished.len() > 1 {
                queue.workers.ensure_idle(context);
            }
            run(&mut driver, task);
            if let Some(queue) = own_queue(driver.scheduler(), context, wakeup) {
                queue.workers.idle += 1;
            }
            last_needed = Instant::now();
        } else if last_needed.elapsed() > WORKER_IDLE_TIMEOUT
            && (queue.unfinished.is_empty() || queue.workers.idle > 1)
        {
            queue.workers.idle -= 1;
            return;
        } else {
            wakeup.wait_for(&mut driver, POLL_INTERVAL);
        }
    }
}

/// A worker's queue, or `None` if its context has been closed. A primary context can be reopened
/// under the same handle, so the queue is identified by its condition variable.
fn own_queue<'a>(
    scheduler: &'a mut Scheduler,
    context: Context,
    wakeup: &Arc<Condvar>,
) -> Option<&'a mut ContextQueue> {
    let queue = scheduler.queue(context).ok()?;
    Arc::ptr_eq(&queue.workers.wakeup, wakeup).then_some(queue)
}

/// Picks a task that no thread is waiting for, once the grace period is over.
fn pick_unattended(queue: &mut ContextQueue) -> Option<TaskId> {
    if queue
        .held_since
        .is_some_and(|since| since.elapsed() < queue.delays.grace)
    {
        return None;
    }
    let task = queue.pick_next()?;
    queue.held_since = None;
    Some(task)
}
