//! Points in the order of work, which tasks wait for and events record.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anywarp_sys::Context;

use crate::task_clock::{Clock, Epoch};

/// A point in the order of work: reached when one task, and so all before it, has finished.
pub(crate) type Mark = Arc<Point>;

pub(crate) struct Point {
    pub(crate) task: TaskId,
    pub(crate) context: Context,
    pub(crate) origin: Origin,
    pub(crate) epoch: Epoch,
    pub(crate) clock: Clock,
    reached: OnceLock<Instant>,
}

impl Point {
    pub(crate) fn new(
        task: TaskId,
        context: Context,
        origin: Origin,
        epoch: Epoch,
        clock: Clock,
    ) -> Mark {
        Arc::new(Self {
            task,
            context,
            origin,
            epoch,
            clock,
            reached: OnceLock::new(),
        })
    }

    pub(crate) fn set_reached(&self, now: Instant) {
        self.reached.get_or_init(|| now);
    }

    /// When it was reached, if it has been.
    pub(crate) fn reached(&self) -> Option<Instant> {
        self.reached.get().copied()
    }
}

/// Where a task was submitted, for reports.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    DefaultStream,
    /// A context numbers its streams from one, in the order of their creation.
    Stream(u64),
    /// A graph's nodes are numbered from zero, likewise.
    GraphNode(usize),
}

impl fmt::Display for Origin {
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
