//! Tasks that wait for a value in memory, and the order that they bring about.
//!
//! Such a task runs like any other. If the value is not there, it is *parked*, and tried again before
//! any other task whenever one has finished. The host writes unseen, so a timer also brings it back.
//!
//! A wait that ends is a *handoff*: whatever follows it also follows the task that wrote the value.
//! The clocks of those tasks cannot say so, since they were fixed at submission, perhaps before the
//! writer's. So [`Scheduler::acquired_by`] gives what a clock has gained.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::Scheduler;
use crate::sync_point::{SyncPoint, TaskId};
use crate::task_clock::{TaskClock, TaskEpoch};
use crate::work::Work;

const RETRY_INTERVAL: Duration = Duration::from_millis(1);
/// How long nothing else must have happened before a wait may be called stuck.
const STANDSTILL: Duration = Duration::from_secs(2);
/// The most handoffs that are kept for one chain.
const MAX_HANDOFFS: usize = 1 << 14;

/// One context's waits whose values were not there.
#[derive(Default)]
pub(super) struct ParkedTasks {
    parked: Vec<TaskId>,
    /// When the first of those was parked.
    since: Option<Instant>,
    due: Vec<TaskId>,
}

impl ParkedTasks {
    pub(super) fn retry_all(&mut self) {
        if self.since.take().is_some() {
            self.due.append(&mut self.parked);
        }
    }

    pub(super) fn next_due(&mut self) -> Option<TaskId> {
        if self.since.is_some_and(|at| at.elapsed() >= RETRY_INTERVAL) {
            self.retry_all();
        }
        self.due.pop()
    }
}

struct Handoff {
    wait: TaskEpoch,
    /// Includes what the earlier waits of its chain acquired.
    acquired: TaskClock,
}

#[derive(Default)]
pub(super) struct Handoffs {
    /// By chain, oldest first.
    chains: FxHashMap<usize, VecDeque<Handoff>>,
}

impl Scheduler {
    /// Takes back a running task, to be tried again.
    pub(super) fn park(&mut self, id: TaskId, work: Work) {
        let Some(task) = self.tasks.get_mut(&id) else {
            return;
        };
        task.work = Some(work);
        if let Some(queue) = self.queues.get_mut(&task.sync_point.context) {
            queue.running.take_if(|(running, _)| *running == id);
            queue.waits.parked.push(id);
            queue.waits.since.get_or_insert_with(Instant::now);
        }
    }

    /// Whether a wait has long held up a thread, or the end of the process, while no other task could
    /// run. After a yes, the time starts again.
    pub(crate) fn is_stuck(&mut self, wait: &SyncPoint, is_exiting: bool) -> bool {
        if !is_exiting && !self.is_awaited(wait) {
            return false;
        }
        let is_alone = |queue: &super::ContextQueue| {
            queue.ready.is_empty() && queue.running.is_none_or(|(id, _)| id == wait.task)
        };
        if !self.queues.values().all(is_alone) {
            self.standstill = None;
            return false;
        }
        if self.standstill.get_or_insert_with(Instant::now).elapsed() < STANDSTILL {
            return false;
        }
        self.standstill = None;
        self.running().count() == 1
    }

    /// Orders all that follows a wait after the tasks of a clock.
    pub(crate) fn note_handoff(&mut self, wait: &SyncPoint, mut published: TaskClock) {
        published.join(&self.acquired_by(&published));
        published.join(&self.acquired_by(&wait.clock));
        let chains = &mut self.handoffs.chains;
        let mut chain = chains.remove(&wait.epoch.chain).unwrap_or_default();
        // Once every task follows the second, none needs the first.
        while chain.len() >= MAX_HANDOFFS || chain.get(1).is_some_and(|it| self.is_settled(it.wait))
        {
            chain.pop_front();
        }
        chain.push_back(Handoff {
            wait: wait.epoch,
            acquired: published,
        });
        self.handoffs.chains.insert(wait.epoch.chain, chain);
    }

    /// The tasks that come before the waits of a clock only because they wrote the values.
    pub(crate) fn acquired_by(&self, clock: &TaskClock) -> TaskClock {
        let mut acquired = TaskClock::default();
        for chain in self.handoffs.chains.values() {
            let followed = chain.partition_point(|handoff| clock.includes(handoff.wait));
            if let Some(latest) = followed.checked_sub(1) {
                acquired.join(&chain[latest].acquired);
            }
        }
        acquired
    }

    /// Counts as seen by the host whatever came before the waits that it has seen end.
    pub(crate) fn note_host_saw_handoffs(&mut self) {
        self.host.join(&self.acquired_by(&self.host));
    }
}
