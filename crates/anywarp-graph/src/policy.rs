//! The thresholds from which a flow chooses how to launch its tasks.

use std::time::Duration;

use crate::error::{Cause, Result};

/// The thresholds that decide how tasks are batched, and when they are spread over streams. They
/// change only a flow's speed, and never its results. The defaults suit an H100.
///
/// [`Stats`](crate::Stats) counts what a flow chose, and the `log` crate gets the choices as debug
/// events whose targets begin with `anywarp_graph`.
///
/// ```
/// use anywarp::graph::{BatchPolicy, Options};
///
/// let options = Options {
///     batch_policy: BatchPolicy {
///         max_batch_delay: std::time::Duration::ZERO,
///         ..BatchPolicy::default()
///     },
///     ..Options::default()
/// };
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchPolicy {
    /// With [`Backend::Streams`](crate::Backend::Streams), a kernel task is held for about this
    /// long, and one that comes after a pause this long is launched at once. Zero therefore launches
    /// every task by itself. It may be at most one second.
    pub max_batch_delay: Duration,
    /// Kernel tasks are batched only while the device takes at most this long for each, which is about
    /// what the host takes to launch one by itself. Slower tasks are launched one by one, so that each
    /// waits only for those that it depends on. `None` batches tasks however slow they are. It may be
    /// at most one second.
    pub max_time_per_task: Option<Duration>,
    /// The most tasks that [`Backend::Streams`](crate::Backend::Streams) holds.
    pub max_held_on_streams: usize,
    /// The most tasks that [`Backend::Graph`](crate::Backend::Graph) holds.
    pub max_held_for_graphs: usize,
    /// The most kernels in the CUDA graph of one batch.
    pub max_graph_kernels: usize,
    /// The most chains of kernels that run side by side in the graph of one batch. A batch has more than
    /// eight only while the device lags. With 16, some graphs run faster and others three times as slowly.
    pub max_graph_chains: usize,
    /// When consecutive narrow levels are joined into one chain.
    pub chaining: Chaining,
    /// A level is narrow if it has at most this many tasks.
    pub max_narrow_level: usize,
    /// The most nodes with no predecessor in a recording's graph. A graph with thousands of them
    /// runs slowly, so each further one is made to follow an earlier one.
    pub max_recording_roots: usize,
    /// A copy of at least this many bytes runs on a stream of its own, beside the tasks. A shorter
    /// one takes less time than the waits between the streams would.
    pub long_copy_bytes: usize,
    /// When tasks are spread over several streams.
    pub pace: PacePolicy,
}

/// When a flow joins consecutive narrow levels into one chain of kernels. A chain needs fewer
/// launches, but its kernels cannot overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chaining {
    /// Only while the device finishes tasks as fast as the host submits them.
    WhileDeviceKeepsUp,
    /// Whatever the device's pace.
    Always,
    /// Independent tasks may always overlap.
    Never,
}

/// When a flow spreads its tasks over a device's streams. Tasks on one stream need no events, but
/// cannot overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spreading {
    /// Only while the device finishes tasks more slowly than the host submits them.
    WhileDeviceLags,
    /// Whatever the device's pace.
    Always,
    /// All of a device's tasks go on one stream.
    Never,
}

/// How a flow finds out whether its device finishes tasks as fast as they come. If it does, tasks
/// stay on one stream, where they need no events. Otherwise they are spread over several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PacePolicy {
    /// When tasks are spread. The probes are needed only for [`Spreading::WhileDeviceLags`].
    pub spreading: Spreading,
    /// The probe while tasks are spread. Overlap lets the device keep up even with slow tasks, so
    /// only a short lag tells that the tasks are quick.
    pub while_spread: Probe,
    /// The first probe after tasks have moved to one stream. A stall of the host can make slow
    /// tasks look quick, and a short period undoes such a mistake early.
    pub on_trial: Probe,
    /// The later probes on one stream. Slow tasks pile up there, so a longer lag is enough.
    pub on_one_stream: Probe,
    /// How many probes in a row must pass before one stream is tried.
    pub passes_before_trial: u32,
    /// Each failed trial doubles the passes that the next one needs, up to this many times.
    pub max_doublings: u32,
    /// A spread task gets an event at once, in case another stream waits for it. After this many
    /// tasks with no such wait, the events stop until there is one.
    pub max_unused_events: u32,
}

/// A question to the device, once in every `period` tasks: has it finished all but the last `lag`?
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    /// The number of tasks from one question to the next.
    pub period: u32,
    /// How many tasks the device may be behind. It must be above zero, and below `period`.
    pub lag: u32,
}

impl Default for BatchPolicy {
    fn default() -> Self {
        Self {
            max_batch_delay: Duration::from_micros(150),
            max_time_per_task: Some(Duration::from_micros(4)),
            max_held_on_streams: 256,
            max_held_for_graphs: 512,
            max_graph_kernels: 64,
            max_graph_chains: 8,
            chaining: Chaining::WhileDeviceKeepsUp,
            max_narrow_level: 63,
            max_recording_roots: 32,
            long_copy_bytes: 64 << 10,
            pace: PacePolicy::default(),
        }
    }
}

impl Default for PacePolicy {
    fn default() -> Self {
        Self {
            spreading: Spreading::WhileDeviceLags,
            while_spread: Probe { period: 24, lag: 4 },
            on_trial: Probe { period: 16, lag: 8 },
            on_one_stream: Probe { period: 48, lag: 8 },
            passes_before_trial: 2,
            max_doublings: 5,
            max_unused_events: 48,
        }
    }
}

impl BatchPolicy {
    pub(crate) fn validate(&self) -> Result<()> {
        let pace = &self.pace;
        let probes = [pace.while_spread, pace.on_trial, pace.on_one_stream];
        let is_valid = |probe: &Probe| (1..probe.period).contains(&probe.lag);
        let problem = if self.max_batch_delay > Duration::from_secs(1) {
            "the batch policy's `max_batch_delay` must be at most one second"
        } else if self.max_time_per_task > Some(Duration::from_secs(1)) {
            "the batch policy's `max_time_per_task` must be at most one second"
        } else if self.max_graph_kernels == 0 {
            "the batch policy's `max_graph_kernels` must be at least 1"
        } else if self.max_graph_chains == 0 {
            "the batch policy's `max_graph_chains` must be at least 1"
        } else if self.max_recording_roots == 0 {
            "the batch policy's `max_recording_roots` must be at least 1"
        } else if !probes.iter().all(is_valid) {
            "each probe of the batch policy needs a `lag` above zero and below its `period`"
        } else {
            return Ok(());
        };
        Err(Cause::Misuse(problem))
    }
}
