//! Points in the order of work, which tasks wait for and events record.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anywarp_sys::Context;

use crate::task_clock::{TaskClock, TaskEpoch};

/// A point in the order of work. It is reached when one task has finished, and so have all that the
/// task waited for.
pub(crate) type SyncPoint = Arc<SyncPointState>;

pub(crate) struct SyncPointState {
    pub(crate) task: TaskId,
    pub(crate) context: Context,
    pub(crate) origin: TaskOrigin,
    pub(crate) epoch: TaskEpoch,
    /// The task itself, and every task that is ordered before it.
    pub(crate) clock: TaskClock,
    /// For a kernel that is launched early, the tasks that it follows only once it has waited.
    pub(crate) overlaps: Vec<TaskId>,
    /// For the record of an event, the work just before it on its stream.
    recorded_work: OnceLock<SyncPoint>,
    reached: OnceLock<Instant>,
}

impl SyncPointState {
    pub(crate) fn new(
        task: TaskId,
        context: Context,
        origin: TaskOrigin,
        epoch: TaskEpoch,
        clock: TaskClock,
        overlaps: Vec<TaskId>,
    ) -> SyncPoint {
        Arc::new(Self {
            task,
            context,
            origin,
            epoch,
            clock,
            overlaps,
            recorded_work: OnceLock::new(),
            reached: OnceLock::new(),
        })
    }

    /// Notes that this is only the record of an event, which comes just after `tail`.
    pub(crate) fn set_recorded(&self, tail: &SyncPoint) {
        self.recorded_work
            .get_or_init(|| Arc::clone(tail.last_work()));
    }

    /// The task that an early launch after this one would overlap. An event does not keep the two apart.
    pub(crate) fn last_work(self: &Arc<Self>) -> &SyncPoint {
        self.recorded_work.get().unwrap_or(self)
    }

    pub(crate) fn set_reached(&self, now: Instant) {
        self.reached.get_or_init(|| now);
    }

    /// When it was reached, if it has been.
    pub(crate) fn reached(&self) -> Option<Instant> {
        self.reached.get().copied()
    }
}

/// Where a task was submitted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TaskOrigin {
    DefaultStream,
    /// A context numbers its streams from one, in the order of their creation.
    Stream(u64),
    /// A graph numbers its nodes from zero, in the order of their creation.
    GraphNode(usize),
}

impl TaskOrigin {
    /// Whether the two are one stream, or are both nodes of graphs.
    pub(crate) fn is_beside(self, other: Self) -> bool {
        self == other || matches!((self, other), (Self::GraphNode(_), Self::GraphNode(_)))
    }
}

impl fmt::Display for TaskOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DefaultStream => f.write_str("on the default stream"),
            Self::Stream(number) => write!(f, "on stream {number}"),
            Self::GraphNode(number) => write!(f, "in graph node {number}"),
        }
    }
}

/// Tasks are numbered in the order of submission.
pub(crate) type TaskId = u64;
