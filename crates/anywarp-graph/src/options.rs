//! A flow's settings.

use crate::BatchPolicy;

/// A flow's settings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// How kernel tasks reach the device.
    pub backend: Backend,
    /// Keeps every task and its time, for [`Report::trace`](crate::Report::trace). Tasks are then
    /// launched one by one.
    pub trace: bool,
    /// Waits for each task before the next begins. That is slow, but then even a fault names its
    /// task, and no kernel runs on what a panic left.
    pub stepwise: bool,
    /// The thresholds for batching tasks and for spreading them over streams.
    pub batch_policy: BatchPolicy,
}

/// How kernel tasks reach the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// Work starts by itself. Tasks that come in quick succession are launched together.
    #[default]
    Streams,
    /// Kernel tasks are gathered into CUDA graphs, and need not start before a fence or the end.
    /// Slow ones are still launched one by one: see [`BatchPolicy::max_time_per_task`].
    Graph,
}

impl Options {
    /// Whether several tasks may go to the device in one launch.
    #[inline]
    pub(crate) fn batches(&self) -> bool {
        !self.trace && !self.stepwise
    }

    #[inline]
    pub(crate) fn max_held_tasks(&self) -> usize {
        match self.backend {
            Backend::Streams => self.batch_policy.max_held_on_streams,
            Backend::Graph => self.batch_policy.max_held_for_graphs,
        }
    }
}
