//! Who runs tasks: a thread that waits for them, or else a context's workers.
//!
//! A waiting thread runs what it can itself, which spares two thread switches for each task.
//! Workers take host functions, kernels that the waiter does not need (one might spin until the
//! waiter goes on), and whatever nobody waits for. They poll, so that a submission makes no system
//! call, and leave when their context has been idle for a while.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anywarp_sys::{Context, Status};
use anywarp_vm::Region;
use parking_lot::{Condvar, MutexGuard};

use super::{Queue, Scheduler, Task};
use crate::sync_point::{Mark, TaskId};
use crate::task_clock::Clock;
use crate::thread_id::Thread;
use crate::work::Work;
use crate::{Result, require};

const POLL: Duration = Duration::from_millis(1);
const LINGER: Duration = Duration::from_millis(100);

/// The backlog at which a submitting thread stops to work it off.
const BACKLOG: usize = 4096;
/// The backlog at which it stops even if all of it is behind a stalled task.
const MAX_BACKLOG: usize = 16 * BACKLOG;

/// An idle scheduler keeps room for this many tasks.
const IDLE_TASK_CAPACITY: usize = 256;

/// How long a fault waits for the work that might explain it.
const INQUEST: Duration = Duration::from_secs(2);

/// Signalled whenever a task finishes.
static PROGRESS: Condvar = Condvar::new();

thread_local!(static IS_WORKER: Cell<bool> = const { Cell::new(false) });

type Locked<E> = MutexGuard<'static, E>;

/// What the scheduler needs from the driver that holds it. They share one lock, which a wait
/// releases.
pub(crate) trait Executor: Sized + 'static {
    fn lock_for_worker() -> Locked<Self>;

    fn scheduler(&mut self) -> &mut Scheduler;

    /// Does a task's work, with the lock released for the slow part.
    fn execute(driver: &mut Locked<Self>, task: &Mark, work: &Work) -> Result;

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

/// Waits until a mark is reached. Later work is then ordered after it.
pub(crate) fn wait_for(driver: &mut Locked<impl Executor>, mark: &Mark) -> Result {
    drive(driver, mark.context, &mark.clock, |_| {
        mark.reached().is_some()
    })?;
    driver.scheduler().show_host(mark);
    Ok(())
}

/// Waits for everything that a context has queued so far.
pub(crate) fn wait_for_context(driver: &mut Locked<impl Executor>, context: Context) -> Result {
    let end = driver.scheduler().next_task;
    let clock = driver.scheduler().queue(context)?.clock.clone();
    drive(driver, context, &clock, |queue| {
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

/// Keeps a context's queue short, before more goes in after `tail`. This orders nothing.
pub(crate) fn limit_backlog(
    driver: &mut Locked<impl Executor>,
    context: Context,
    tail: Option<Mark>,
) -> Result {
    if driver.scheduler().queue(context)?.backlog < BACKLOG {
        return Ok(());
    }
    let needed = tail.map(|tail| tail.clock.clone()).unwrap_or_default();
    drive(driver, context, &needed, |queue| {
        let stuck = queue.ready.is_empty() && !queue.is_busy();
        queue.backlog <= BACKLOG / 2 || (stuck && queue.backlog < MAX_BACKLOG)
    })
}

/// Lets the work that was queued before a running task go first, unless that takes long or fails.
pub(crate) fn let_earlier_work_run(driver: &mut Locked<impl Executor>, task: &Mark) {
    let deadline = Instant::now() + INQUEST;
    while driver.is_healthy(task.context)
        && let Ok(queue) = driver.scheduler().queue(task.context)
        && queue.unfinished.first().is_some_and(|&id| id < task.task)
        && Instant::now() < deadline
    {
        queue.held_since = None;
        queue.running.take_if(|(id, _)| *id == task.task);
        queue.workers.ensure_spare(task.context);
        queue.workers.wake();
        PROGRESS.wait_until(driver, deadline);
    }
}

/// Waits until no running task holds a region that has been withdrawn.
pub(crate) fn wait_until_unused(driver: &mut Locked<impl Executor>, region: Arc<Region>) {
    while Arc::strong_count(&region) > 1 && driver.scheduler().running().next().is_some() {
        PROGRESS.wait_for(driver, POLL);
    }
}

/// Runs a context's tasks until `done`. `needed` includes those that `done` depends on.
fn drive(
    driver: &mut Locked<impl Executor>,
    context: Context,
    needed: &Clock,
    done: impl Fn(&Queue) -> bool,
) -> Result {
    let queue = driver.scheduler().queues.get(&context);
    if queue.is_none_or(&done) {
        return Ok(());
    }
    check_not_in_host_function()?;
    let thread = Thread::current();
    driver.scheduler().waiters.insert(thread, needed.clone());
    loop {
        let Scheduler { queues, tasks, .. } = driver.scheduler();
        let Some(queue) = queues.get_mut(&context).filter(|queue| !done(queue)) else {
            driver.scheduler().waiters.remove(&thread);
            return Ok(());
        };
        let Some(id) = queue.draw() else {
            let stall = queue.pace.stall;
            PROGRESS.wait_for(driver, stall);
            continue;
        };
        let task = &tasks[&id];
        let for_worker = match task.work {
            Some(Work::Host(_)) => true,
            Some(Work::Kernel(_)) => !needed.includes(task.mark.epoch),
            _ => false,
        };
        if !(for_worker && queue.workers.hand_over(context, id)) {
            run(driver, id);
        }
    }
}

fn run<E: Executor>(driver: &mut Locked<E>, id: TaskId) {
    let Some(task) = driver.scheduler().tasks.get_mut(&id) else {
        return;
    };
    let work = task.work.take();
    let mark = Arc::clone(&task.mark);
    if let Some(work) = work {
        let perform = || E::execute(driver, &mark, &work);
        let outcome = catch_unwind(AssertUnwindSafe(perform)).unwrap_or(Err(Status::UNKNOWN));
        if let Err(status) = outcome {
            driver.fail(mark.context, status);
        }
    }
    driver.scheduler().finish(id);
    PROGRESS.notify_all();
}

impl Scheduler {
    /// Whether the host, or work that is no kernel, may yet write what `kernel` is waiting for.
    pub(crate) fn may_release(&self, kernel: &Mark) -> bool {
        let is_awaited = self
            .waiters
            .values()
            .any(|needed| needed.includes(kernel.epoch));
        let may_write = |task: &Task| task.mark.context == kernel.context && !task.is_kernel;
        !is_awaited || self.running().any(may_write)
    }

    fn running(&self) -> impl Iterator<Item = &Task> {
        self.tasks
            .values()
            .filter(|task| task.blockers == 0 && task.work.is_none())
    }
}

/// A worker's life.
pub(super) fn worker_main<E: Executor>(context: Context, alarm: &Arc<Condvar>) {
    IS_WORKER.set(true);
    let mut driver = E::lock_for_worker();
    let mut last_needed = Instant::now();
    while let Some(queue) = own_queue(driver.scheduler(), context, alarm) {
        if let Some(task) = queue
            .workers
            .handed_over
            .pop()
            .or_else(|| draw_unattended(queue))
        {
            queue.workers.spare -= 1;
            if queue.unfinished.len() > 1 {
                queue.workers.ensure_spare(context);
            }
            run(&mut driver, task);
            if let Some(queue) = own_queue(driver.scheduler(), context, alarm) {
                queue.workers.spare += 1;
            }
            last_needed = Instant::now();
        } else if last_needed.elapsed() > LINGER
            && (queue.unfinished.is_empty() || queue.workers.spare > 1)
        {
            queue.workers.spare -= 1;
            return;
        } else {
            alarm.wait_for(&mut driver, POLL);
        }
    }
}

/// A primary context can be closed and reopened under one handle; its alarm tells the two apart.
fn own_queue<'a>(
    scheduler: &'a mut Scheduler,
    context: Context,
    alarm: &Arc<Condvar>,
) -> Option<&'a mut Queue> {
    let queue = scheduler.queue(context).ok()?;
    Arc::ptr_eq(&queue.workers.alarm, alarm).then_some(queue)
}

fn draw_unattended(queue: &mut Queue) -> Option<TaskId> {
    if queue
        .held_since
        .is_some_and(|since| since.elapsed() < queue.pace.grace)
    {
        return None;
    }
    let task = queue.draw()?;
    queue.held_since = None;
    Some(task)
}
