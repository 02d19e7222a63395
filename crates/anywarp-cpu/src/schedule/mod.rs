//! The order in which queued work runs.
//!
//! Streams, events and graphs all come down to tasks, each of which waits for some [`Mark`]s and
//! makes one. Nothing else orders them: of a context's ready tasks, the next is drawn at random.
//!
//! For there to be a choice, new work is held back until a thread waits for it, asks after it, or
//! lets a grace period pass. A context then runs one task at a time, since a kernel takes every
//! core, unless that task stalls: it may be waiting for one that has not started. With a seed both
//! periods are long, so that the order depends on the program's calls and not on its timing.

mod run;
mod workers;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anywarp_sys::{Context, Status};
pub(crate) use run::{
    Executor, check_not_in_host_function, let_earlier_work_run, limit_backlog, wait_for,
    wait_for_context, wait_until_unused,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::workers::Workers;
use crate::Result;
use crate::sync_point::{Mark, Origin, Point, TaskId};
use crate::task_clock::{Clock, Epoch, Lanes};
use crate::thread_id::Thread;
use crate::work::Work;

struct Task {
    /// `None` for a task that only joins others, and once the work has started.
    work: Option<Work>,
    is_kernel: bool,
    weight: usize,
    mark: Mark,
    blockers: usize,
    dependents: SmallVec<[TaskId; 2]>,
}

#[derive(Default)]
pub(crate) struct Scheduler {
    tasks: FxHashMap<TaskId, Task>,
    next_task: TaskId,
    queues: FxHashMap<Context, Queue>,
    lanes: Lanes,
    /// The work that the host has seen finish. Threads share it, because they can synchronise in
    /// ways that a driver cannot see.
    host: Clock,
    /// For each thread that is blocked, the work that it needs.
    waiters: FxHashMap<Thread, Clock>,
}

/// One context's share of the tasks.
struct Queue {
    unfinished: BTreeSet<TaskId>,
    /// The total weight of the unfinished tasks.
    backlog: usize,
    ready: Vec<TaskId>,
    /// Includes every task submitted so far.
    clock: Clock,
    /// What the host had seen finish when the queue was last empty: every task here follows it.
    floor: Clock,
    /// What every task submitted from now on must wait for.
    barrier: Option<Mark>,
    random: fastrand::Rng,
    pace: Pace,
    /// When the grace period began; `None` once it is over.
    held_since: Option<Instant>,
    /// The task started last, if it is still running.
    running: Option<(TaskId, Instant)>,
    workers: Workers,
}

#[derive(Clone, Copy)]
struct Pace {
    /// How long work that nobody waits for is held back.
    grace: Duration,
    /// How long a task may run before another starts beside it.
    stall: Duration,
}

impl Pace {
    const FREE: Self = Self {
        grace: Duration::from_millis(1),
        stall: Duration::from_millis(50),
    };
    const SEEDED: Self = Self {
        grace: Duration::from_millis(250),
        stall: Duration::from_millis(1000),
    };
}

impl Queue {
    fn is_busy(&self) -> bool {
        self.running
            .is_some_and(|(_, since)| since.elapsed() < self.pace.stall)
    }

    /// Draws the next task to run, if one may start.
    fn draw(&mut self) -> Option<TaskId> {
        if self.ready.is_empty() || self.is_busy() {
            return None;
        }
        let task = self
            .ready
            .swap_remove(self.random.usize(..self.ready.len()));
        self.running = Some((task, Instant::now()));
        Some(task)
    }
}

impl Scheduler {
    pub(crate) fn open<E: Executor>(&mut self, context: Context, seed: Option<u64>) {
        let queue = Queue {
            unfinished: BTreeSet::new(),
            backlog: 0,
            ready: Vec::new(),
            clock: Clock::default(),
            floor: Clock::default(),
            barrier: None,
            random: seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
            pace: if seed.is_some() {
                Pace::SEEDED
            } else {
                Pace::FREE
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
        queue.workers.dismiss()
    }

    pub(crate) fn is_idle(&self, context: Context) -> bool {
        self.queues
            .get(&context)
            .is_none_or(|queue| queue.unfinished.is_empty())
    }

    /// Whether every task that has yet to finish, or to be submitted, is ordered after this one.
    pub(crate) fn is_settled(&self, epoch: Epoch) -> bool {
        let mut busy = self
            .queues
            .values()
            .filter(|queue| !queue.unfinished.is_empty());
        self.host.includes(epoch) && busy.all(|queue| queue.floor.includes(epoch))
    }

    /// Queues `work` to run once every mark of `after` is reached. With no work, only joins them.
    pub(crate) fn submit<'a>(
        &mut self,
        context: Context,
        work: Option<(Work, Origin)>,
        after: impl IntoIterator<Item = &'a Mark>,
    ) -> Result<Mark> {
        let barrier = self.queue(context)?.barrier.clone();
        let (work, origin) = work.unzip();
        let id = self.next_task;
        self.next_task += 1;

        let mut clock = self.host.clone();
        let mut blockers = 0;
        let mut follow = |mark: &Mark| {
            clock.join(&mark.clock);
            if let Some(blocker) = self.tasks.get_mut(&mark.task) {
                blocker.dependents.push(id);
                blockers += 1;
                if mark.context != context {
                    // A thread that waits for this task will drive only this task's context.
                    self.release(mark.context);
                }
            }
        };
        barrier.iter().for_each(&mut follow);
        after.into_iter().for_each(follow);
        let epoch = if work.is_some() {
            self.lanes.place(&mut clock)
        } else {
            Epoch::default()
        };
        let origin = origin.unwrap_or(Origin::DefaultStream);
        let mark = Point::new(id, context, origin, epoch, clock);

        let queue = self
            .queues
            .get_mut(&context)
            .ok_or(Status::CONTEXT_IS_DESTROYED)?;
        queue.clock.join(&mark.clock);
        if work.is_none() && blockers == 0 {
            mark.set_reached(Instant::now());
            return Ok(mark);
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
        queue.workers.ensure_spare(context);
        let dependents = SmallVec::new();
        self.tasks.insert(
            id,
            Task {
                is_kernel: matches!(work, Some(Work::Kernel(_))),
                work,
                weight,
                mark: Arc::clone(&mark),
                blockers,
                dependents,
            },
        );
        Ok(mark)
    }

    /// A mark that follows everything that a context has queued.
    pub(crate) fn join_all(&mut self, context: Context) -> Result<Mark> {
        let queue = self
            .queues
            .get(&context)
            .ok_or(Status::CONTEXT_IS_DESTROYED)?;
        let mut marks: Vec<_> = queue
            .unfinished
            .iter()
            .map(|id| self.tasks[id].mark.clone())
            .collect();
        // Stands for the tasks that have finished: no task has its number.
        marks.push(Point::new(
            TaskId::MAX,
            context,
            Origin::DefaultStream,
            Epoch::default(),
            queue.clock.clone(),
        ));
        self.submit(context, None, &marks)
    }

    /// Makes everything that a context queues from now on wait for a mark.
    pub(crate) fn hold_all(&mut self, context: Context, mark: Mark) -> Result {
        self.queue(context)?.barrier = Some(self.submit(context, None, [&mark])?);
        Ok(())
    }

    /// Answers a query: `NOT_READY` if the mark is not reached, and then its work is hurried on.
    pub(crate) fn poll(&mut self, mark: &Mark) -> Result {
        if mark.reached().is_none() {
            self.release(mark.context);
            return Err(Status::NOT_READY);
        }
        self.show_host(mark);
        Ok(())
    }

    /// Orders all later calls after a mark, because the host has seen it reached.
    pub(crate) fn show_host(&mut self, mark: &Mark) {
        self.host.join(&mark.clock);
    }

    fn queue(&mut self, context: Context) -> Result<&mut Queue> {
        self.queues
            .get_mut(&context)
            .ok_or(Status::CONTEXT_IS_DESTROYED)
    }

    /// Ends a context's grace period.
    fn release(&mut self, context: Context) {
        if let Ok(queue) = self.queue(context)
            && queue.held_since.take().is_some()
        {
            queue.workers.wake();
        }
    }

    /// Retires a task, and with it the joins that it was the last to block.
    fn finish(&mut self, id: TaskId) {
        let now = Instant::now();
        let mut finished = SmallVec::<[TaskId; 4]>::from_slice(&[id]);
        while let Some(id) = finished.pop() {
            let Some(task) = self.tasks.remove(&id) else {
                continue;
            };
            task.mark.set_reached(now);
            if let Ok(queue) = self.queue(task.mark.context) {
                queue.unfinished.remove(&id);
                queue.backlog -= task.weight;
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
                } else if let Some(queue) = self.queues.get_mut(&dependent.mark.context) {
                    queue.ready.push(id);
                }
            }
        }
    }
}
