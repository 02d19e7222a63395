//! The scheduler, which decides the order in which queued work runs.
//!
//! A GPU may run unordered work in any order, but usually picks the same one, which hides a missing
//! dependency. This scheduler picks at random among the orders that CUDA allows.
//!
//! # Design
//!
//! Streams, events and graphs all come down to *tasks*. A task waits for some [`SyncPoint`]s, and
//! has a sync point of its own, which is reached when it finishes. Nothing else orders tasks. A
//! task with no work is a *join*, which finishes as soon as all that it waits for has.
//!
//! A task is *ready* when nothing blocks it. Each context has a [`ContextQueue`], and picks its
//! next task at random from the ready ones, under three rules:
//!
//! - New work is held back, so that there is a choice. It starts when a thread waits for it or
//!   queries it, or when a *grace period* has passed.
//! - A context runs one task at a time, because a kernel takes every core.
//! - A task that runs for long has *stalled*, and another may start beside it. The first may be
//!   spinning until the second has run.
//!
//! With a seed, both delays are long, so that the order depends on the program's calls and not on
//! its timing. A thread that waits runs tasks itself (`run`), and `workers` run the rest.
//!
//! Each sync point also has a [`TaskClock`], which says which tasks are ordered before it. The
//! scheduler does not need these clocks; the [race detector](crate::races) compares them.
//!
//! # Example
//!
//! ```text
//! cuMemcpyDtoDAsync(x, y, a)     task 0 waits for nothing, and is ready.
//! cuEventRecord(e, a)            task 1 joins task 0, and `e` holds its sync point.
//! cuStreamWaitEvent(b, e)        task 2 joins task 1, and is the tail of stream `b`.
//! cuLaunchKernel(read_x, b)      task 3 waits for task 2.
//! cuLaunchKernel(other, c)       task 4 waits for nothing, and is ready.
//! cuStreamSynchronize(b)
//! ```
//!
//! If these calls come within the grace period, nothing runs until the last. Its thread then picks
//! between tasks 0 and 4. If it picks task 4, it hands that to a worker, because it does not need
//! the kernel and must not be stuck in it. When task 0 finishes, so do joins 1 and 2, and task 3
//! becomes ready. The call returns once task 3 has finished, whether or not task 4 has run.
//!
//! The clock of task 3 includes task 0, so the kernel's reads of `x` do not race with the copy.
//! Without the `cuStreamWaitEvent`, both tasks would be ready at once, and neither clock would
//! include the other task. Whichever ran second would report a race on `x`.

mod ahead;
mod run;
mod value_waits;
mod workers;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use ahead::{await_signalling_kernels, run_ahead};
use anywarp_sys::{Context, Status};
pub(crate) use run::{
    Executor, check_not_in_host_function, drain, finish_unseen, let_earlier_work_run,
    limit_backlog, wait_for, wait_for_context, wait_for_start, wait_until_unused,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::ahead::Patience;
use self::value_waits::{Handoffs, ParkedTasks};
use self::workers::Workers;
use crate::sync_point::{SyncPoint, SyncPointState, TaskId, TaskOrigin};
use crate::task_clock::{Chains, TaskClock, TaskEpoch};
use crate::thread_id::ThreadId;
use crate::work::{KernelLaunch, Work};
use crate::{Result, exit};

struct Task {
    /// `None` for a task that only joins others, and once the work has started.
    work: Option<Work>,
    kernel: Option<Arc<KernelLaunch>>,
    /// Whether `exec` counts it as a launch: it is a kernel or a routine, or is running one.
    is_launch: bool,
    is_host_function: bool,
    is_conditional: bool,
    /// Its share of the queue's backlog.
    weight: usize,
    sync_point: SyncPoint,
    /// How many unfinished tasks it waits for.
    blockers: usize,
    /// The tasks that wait for it.
    dependents: SmallVec<[TaskId; 2]>,
}

#[derive(Default)]
pub(crate) struct Scheduler {
    tasks: FxHashMap<TaskId, Task>,
    next_task: TaskId,
    queues: FxHashMap<Context, ContextQueue>,
    chains: Chains,
    /// The work that the host has seen finish. All threads share this clock, because they can
    /// synchronise in ways that a driver cannot see.
    host: TaskClock,
    /// For each thread that is blocked in a wait, the tasks that must finish before it can go on.
    waiters: FxHashMap<ThreadId, TaskClock>,
    patience: Patience,
    handoffs: Handoffs,
    /// Since when a wait for a value has been all that there is to run.
    standstill: Option<Instant>,
}

/// One context's share of the tasks.
struct ContextQueue {
    unfinished: BTreeSet<TaskId>,
    /// The total weight of the unfinished tasks.
    backlog: usize,
    ready: Vec<TaskId>,
    waits: ParkedTasks,
    /// Includes every task submitted so far.
    clock: TaskClock,
    /// What the host had seen finish when the queue was last empty: every task here follows it.
    floor: TaskClock,
    /// What every task submitted from now on must wait for.
    barrier: Option<SyncPoint>,
    random: fastrand::Rng,
    delays: Delays,
    /// When the grace period began; `None` once it is over.
    held_since: Option<Instant>,
    /// The task started last, if it is still running.
    running: Option<(TaskId, Instant)>,
    workers: Workers,
}

/// How long a context's tasks are left to wait.
#[derive(Clone, Copy)]
struct Delays {
    /// How long work that nobody waits for is held back.
    grace: Duration,
    /// How long a task may run before another starts beside it.
    stall: Duration,
}

impl Delays {
    const UNSEEDED: Self = Self {
        grace: Duration::from_millis(1),
        stall: Duration::from_millis(50),
    };
    const SEEDED: Self = Self {
        grace: Duration::from_millis(250),
        stall: Duration::from_millis(1000),
    };
}

impl ContextQueue {
    fn is_busy(&self) -> bool {
        self.running
            .is_some_and(|(_, since)| since.elapsed() < self.delays.stall)
    }

    /// Picks the next task to run, at random, if one may start.
    fn pick_next(&mut self) -> Option<TaskId> {
        if self.is_busy() {
            return None;
        }
        let task = match self.waits.next_due() {
            Some(wait) => wait,
            None if self.ready.is_empty() => return None,
            None => self
                .ready
                .swap_remove(self.random.usize(..self.ready.len())),
        };
        self.running = Some((task, Instant::now()));
        Some(task)
    }
}

impl Scheduler {
    pub(crate) fn open<E: Executor>(&mut self, context: Context, seed: Option<u64>) {
        let queue = ContextQueue {
            unfinished: BTreeSet::new(),
            backlog: 0,
            ready: Vec::new(),
            waits: ParkedTasks::default(),
            clock: TaskClock::default(),
            floor: TaskClock::default(),
            barrier: None,
            random: seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
            delays: if seed.is_some() {
                Delays::SEEDED
            } else {
                Delays::UNSEEDED
            },
            held_since: None,
            running: None,
            workers: Workers::new(run::worker_main::<E>),
        };
        self.queues.insert(context, queue);
    }

    /// Drops an idle context's queue. The threads returned end once the driver is unlocked.
    pub(crate) fn close(&mut self, context: Context) -> Vec<std::thread::JoinHandle<()>> {
        let Some(queue) = self.queues.remove(&context) else {
            return Vec::new();
        };
        self.host.join(&queue.clock);
        queue.workers.shut_down()
    }

    pub(crate) fn is_idle(&self, context: Context) -> bool {
        self.queues
            .get(&context)
            .is_none_or(|queue| queue.unfinished.is_empty())
    }

    /// Whether every task that has yet to finish, or to be submitted, is ordered after this one.
    pub(crate) fn is_settled(&self, epoch: TaskEpoch) -> bool {
        let mut busy = self
            .queues
            .values()
            .filter(|queue| !queue.unfinished.is_empty());
        self.host.includes(epoch) && busy.all(|queue| queue.floor.includes(epoch))
    }

    /// Queues `work` to run once every sync point of `after` is reached. With no work, only joins
    /// them.
    pub(crate) fn submit<'a>(
        &mut self,
        context: Context,
        work: Option<(Work, TaskOrigin)>,
        after: impl IntoIterator<Item = &'a SyncPoint>,
    ) -> Result<SyncPoint> {
        let (work, origin) = work.unzip();
        self.submit_task(context, work, origin, after)
    }

    /// Like [`submit`](Self::submit). A task with an origin gets an epoch, even if it has no work.
    pub(crate) fn submit_task<'a>(
        &mut self,
        context: Context,
        work: Option<Work>,
        origin: Option<TaskOrigin>,
        after: impl IntoIterator<Item = &'a SyncPoint>,
    ) -> Result<SyncPoint> {
        let barrier = self.queue(context)?.barrier.clone();
        let id = self.next_task;
        self.next_task += 1;

        let mut clock = self.host.clone();
        let mut blockers = 0;
        let starts_early = matches!(&work, Some(Work::Kernel(it)) if it.attributes.starts_early());
        let mut overlaps = Vec::new();
        let mut follow = |sync_point: &SyncPoint| {
            let ahead = sync_point.last_work();
            if starts_early
                && origin.is_some_and(|origin| origin.is_beside(ahead.origin))
                && !self.host.includes(ahead.epoch)
            {
                overlaps.push(ahead.task);
            }
            clock.join(&sync_point.clock);
            if let Some(blocker) = self.tasks.get_mut(&sync_point.task) {
                blocker.dependents.push(id);
                blockers += 1;
                if sync_point.context != context {
                    // A thread that waits for this task will drive only this task's context.
                    self.end_grace_period(sync_point.context);
                }
            }
        };
        barrier.iter().for_each(&mut follow);
        after.into_iter().for_each(follow);
        let epoch = if origin.is_some() {
            self.chains.place(&mut clock)
        } else {
            TaskEpoch::default()
        };
        let origin = origin.unwrap_or(TaskOrigin::DefaultStream);
        let sync_point = SyncPointState::new(id, context, origin, epoch, clock, overlaps);

        let queue = self
            .queues
            .get_mut(&context)
            .ok_or(Status::CONTEXT_IS_DESTROYED)?;
        queue.clock.join(&sync_point.clock);
        if work.is_none() && blockers == 0 {
            sync_point.set_reached(Instant::now());
            return Ok(sync_point);
        }
        if queue.unfinished.is_empty() {
            queue.held_since = Some(Instant::now());
            queue.floor.join(&self.host);
        }
        let weight = work.as_ref().map_or(1, Work::weight);
        queue.unfinished.insert(id);
        queue.backlog += weight;
        if blockers == 0 {
            queue.ready.push(id);
        }
        queue.workers.ensure_idle(context);
        let is_launch = work.as_ref().is_some_and(Work::is_launch);
        exit::count_unfinished(is_launch.into());
        let dependents = SmallVec::new();
        self.tasks.insert(
            id,
            Task {
                kernel: work.as_ref().and_then(Work::kernel),
                is_launch,
                is_host_function: matches!(work, Some(Work::Host(_))),
                is_conditional: matches!(work, Some(Work::Conditional(_))),
                work,
                weight,
                sync_point: Arc::clone(&sync_point),
                blockers,
                dependents,
            },
        );
        Ok(sync_point)
    }

    /// A sync point that follows everything that a context has queued.
    pub(crate) fn join_all(&mut self, context: Context) -> Result<SyncPoint> {
        let queue = self
            .queues
            .get(&context)
            .ok_or(Status::CONTEXT_IS_DESTROYED)?;
        let mut sync_points: Vec<_> = queue
            .unfinished
            .iter()
            .map(|id| self.tasks[id].sync_point.clone())
            .collect();
        // This one carries the clocks of the tasks that have finished. No task has its number, so
        // it blocks nothing.
        sync_points.push(SyncPointState::new(
            TaskId::MAX,
            context,
            TaskOrigin::DefaultStream,
            TaskEpoch::default(),
            queue.clock.clone(),
            Vec::new(),
        ));
        self.submit(context, None, &sync_points)
    }

    /// Makes everything that a context queues from now on wait for a sync point.
    pub(crate) fn hold_all(&mut self, context: Context, sync_point: SyncPoint) -> Result {
        self.queue(context)?.barrier = Some(self.submit(context, None, [&sync_point])?);
        Ok(())
    }

    /// Answers a query. If the sync point is not reached, this gives `NOT_READY` and ends the grace
    /// period, so that a polling loop makes progress.
    pub(crate) fn poll(&mut self, sync_point: &SyncPoint) -> Result {
        if sync_point.reached().is_none() {
            self.end_grace_period(sync_point.context);
            return Err(Status::NOT_READY);
        }
        self.note_host_saw(sync_point);
        Ok(())
    }

    /// Orders all later calls after a sync point, because the host has seen it reached.
    pub(crate) fn note_host_saw(&mut self, sync_point: &SyncPoint) {
        self.host.join(&sync_point.clock);
    }

    /// Orders all later calls after the tasks of a clock, which a flag has shown to be done.
    pub(crate) fn note_host_saw_clock(&mut self, clock: &TaskClock) {
        self.host.join(clock);
    }

    /// Counts all work as seen by the host, which is ending.
    pub(crate) fn note_host_saw_all(&mut self) {
        for queue in self.queues.values() {
            self.host.join(&queue.clock);
        }
    }

    /// The work that the host has seen finish.
    pub(crate) fn host_clock(&self) -> &TaskClock {
        &self.host
    }

    /// Says which kernel of its body a conditional node is running.
    pub(crate) fn set_running_kernel(&mut self, task: TaskId, work: Option<&Work>) {
        if let Some(task) = self.tasks.get_mut(&task) {
            let is_launch = work.is_some_and(Work::is_launch);
            exit::count_unfinished(i64::from(is_launch) - i64::from(task.is_launch));
            task.is_launch = is_launch;
            task.kernel = work.and_then(Work::kernel);
        }
    }

    /// The number that the next task will have.
    pub(crate) fn next_task(&self) -> TaskId {
        self.next_task
    }

    fn queue(&mut self, context: Context) -> Result<&mut ContextQueue> {
        self.queues
            .get_mut(&context)
            .ok_or(Status::CONTEXT_IS_DESTROYED)
    }

    /// Ends a context's grace period.
    fn end_grace_period(&mut self, context: Context) {
        if let Ok(queue) = self.queue(context)
            && queue.held_since.take().is_some()
        {
            queue.workers.wake();
        }
    }

    /// Finishes a task, and each join that was waiting only for it.
    fn finish(&mut self, id: TaskId) {
        let now = Instant::now();
        self.standstill = None;
        let mut finished = SmallVec::<[TaskId; 4]>::from_slice(&[id]);
        while let Some(id) = finished.pop() {
            let Some(task) = self.tasks.remove(&id) else {
                continue;
            };
            task.sync_point.set_reached(now);
            exit::count_unfinished(-i64::from(task.is_launch));
            if let Ok(queue) = self.queue(task.sync_point.context) {
                queue.unfinished.remove(&id);
                queue.backlog -= task.weight;
                queue.waits.retry_all();
                queue.running.take_if(|(running, _)| *running == id);
                queue.held_since = queue.held_since.map(|_| now);
            }
            for id in task.dependents {
                let Some(dependent) = self.tasks.get_mut(&id) else {
                    continue;
                };
                dependent.blockers -= 1;
                if dependent.blockers > 0 {
                    continue;
                }
                if dependent.work.is_none() {
                    finished.push(id);
                } else if let Some(queue) = self.queues.get_mut(&dependent.sync_point.context) {
                    queue.ready.push(id);
                }
            }
        }
    }
}
