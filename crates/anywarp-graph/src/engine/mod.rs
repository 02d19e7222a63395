//! The scheduler. It has no element types and no locks: [`raw::Context`](crate::raw::Context) puts
//! one lock around it, and both `Flow` and the C API go through that.
//!
//! # Design
//!
//! The engine takes tasks in program order, and waits for a device only when the host needs a result,
//! or to time its batches. It turns each dependency into the order of a stream, a wait between two streams, or the
//! order of kernels within a batch. [`Engine`] only coordinates these parts, which own the state:
//!
//! | part | knows |
//! |---|---|
//! | [`DataTable`] | Each datum's instances, which of them are valid, and its last writer and readers |
//! | [`StreamPool`] | The streams, their events, and what each stream has already waited for |
//! | [`Window`] | The kernel tasks that are held back to be launched together |
//! | [`GraphCache`] | One device's executable graphs, by shape |
//! | [`Backlog`] | Whether one device's tasks are too slow for batches to pay |
//! | [`Reclaimer`] | Memory that waits for its last users before it is freed |
//! | [`Journal`] | The recent tasks, so that a kernel's panic can be traced to all that depends on it |
//! | [`Failures`] | The failures that the program has yet to be given |
//! | [`Tracer`] | The times of tasks and copies, if the flow is traced |
//!
//! A task goes through three steps, in `tasks.rs`.
//!
//! 1. It is *prepared*: each dependency gets an instance in the place that it asks for, so the
//!    task's addresses are known before its closure runs.
//! 2. Its data is *fetched*: each instance that it reads and that is not valid is copied from one
//!    that is (`coherence.rs`).
//! 3. It is *dispatched*. A task that is one kernel launch may be held in the window (`batches.rs`). Any other is
//!    *opened* on a stream that follows its predecessors, queues its own work, and is *closed*.
//!
//! Queued work is named by a [`WorkId`](ids::WorkId): its stream and its number there. The window
//! takes its id when it opens, before its work is queued. So there is one rule to keep: **whatever
//! queues other work, or waits, flushes the window first.** Then no id that it sees stands for held
//! work. Allocations and waits for the held tasks themselves are exempt, since they must come first.
//!
//! # Example
//!
//! `x` starts on the host, `y` and `z` are temporaries, and four tasks have one kernel each:
//!
//! ```text
//! task  uses                follows                    level
//! A     updates x           the copy of x              1
//! B     reads x, writes y   A, which wrote x           2
//! C     reads x, writes z   A                          2
//! D     updates x           A, and the readers B, C    3
//! ```
//!
//! Preparing A allocates `x` on the device, and fetching copies it there. Suppose that the tasks are
//! held, as they always are with `Backend::Graph`. A opens the window on a stream, and the others
//! join it at the levels above. At the flush, the stream gets three launches: A by itself, a cached
//! graph of two parallel nodes that now name B's and C's kernels, and D. If the device has been
//! waiting for the host, the three levels become one graph, the chain A, B, C, D, instead.
//!
//! Suppose instead that each task is opened. B goes on A's stream, since that ends with a
//! predecessor of B's. C finds no such stream, so it takes the next one and waits for an event after
//! A. D goes behind B, and waits for an event after C. Had the device kept up with earlier tasks,
//! all four would have stayed on one stream, with no events (`pace.rs`).
//!
//! Either way, A's write left the host's instance of `x` invalid, so the end of the flow copies `x`
//! back. The thresholds for all these choices are in [`BatchPolicy`](crate::BatchPolicy).

mod backlog;
mod batches;
mod coherence;
mod composite;
mod data;
mod driver;
mod early;
mod failure;
mod graph_cache;
mod ids;
mod journal;
mod memory;
mod outcome;
mod pace;
mod reclaim;
mod recording;
mod replay;
mod streams;
mod tasks;
mod tracer;
mod window;

use std::sync::Arc;
use std::time::Instant;

use anywarp_runtime::raw::FailureMonitor;
use anywarp_runtime::{Device, Stream};

use self::backlog::Backlog;
pub use self::coherence::BorrowedMemory;
use self::data::DataTable;
pub(crate) use self::data::DataUse;
use self::failure::Failures;
use self::graph_cache::GraphCache;
use self::journal::Journal;
use self::outcome::Trimming;
use self::reclaim::Reclaimer;
pub(crate) use self::replay::Replayable;
use self::replay::{Recorder, ReplayReports};
use self::streams::StreamPool;
use self::tasks::Dispatch;
pub(crate) use self::tasks::{OpenTask, PreparedTask};
use self::tracer::Tracer;
use self::window::Window;
use crate::error::{Cause, Error, Result};
use crate::{Options, Report, Stats};

const MIXED_DRIVERS: &str = "a flow cannot use both GPUs and CPU devices";

pub(crate) struct Engine {
    options: Options,
    devices: Vec<DeviceState>,
    data: DataTable,
    reclaimer: Reclaimer,
    window: Window,
    streams: StreamPool,
    last_launch: Instant,
    /// The choice for the last kernel task, so that only changes are logged.
    last_dispatch: Option<Dispatch>,
    tracer: Option<Tracer>,
    stats: Stats,
    /// Set while tasks are recorded, and not run.
    recorder: Option<Recorder>,
    journal: Journal,
    trimming: Trimming,
    failures: Failures,
    monitor: FailureMonitor,
    /// The records of replays that the journal could not watch. They stay until the flow ends.
    unwatched_replays: Vec<Arc<ReplayReports>>,
}

/// What a flow keeps for each of its devices.
struct DeviceState {
    graphs: GraphCache,
    backlog: Backlog,
    device: Device,
}

impl Engine {
    pub(crate) fn new(device: &Device, options: Options) -> Result<Self> {
        options.batch_policy.validate()?;
        let mut engine = Self {
            options,
            devices: Vec::new(),
            data: DataTable::default(),
            reclaimer: Reclaimer::default(),
            window: Window::default(),
            streams: StreamPool::new(options.batch_policy.pace),
            last_launch: Instant::now(),
            last_dispatch: None,
            tracer: options.trace.then(Tracer::new),
            stats: Stats::default(),
            recorder: None,
            journal: Journal::default(),
            trimming: Trimming::default(),
            failures: Failures::default(),
            monitor: FailureMonitor::new(device)?,
            unwatched_replays: Vec::new(),
        };
        engine.device_index(device)?;
        Ok(engine)
    }

    /// A device's index in this flow. A new device is added.
    #[inline]
    fn device_index(&mut self, device: &Device) -> Result<usize> {
        let known = self.devices.iter().position(|d| d.device == *device);
        known.map_or_else(|| self.add_device(device), Ok)
    }

    #[cold]
    fn add_device(&mut self, device: &Device) -> Result<usize> {
        let differs = |known: &DeviceState| known.device.info().driver() != device.info().driver();
        if self.devices.iter().any(differs) {
            return Err(Cause::Misuse(MIXED_DRIVERS));
        }
        // Both steps that can fail come first, so that the parts agree on the devices' indices.
        let origin = self.tracer.as_ref().map(|t| t.measure_origin(device));
        let origin = origin.transpose()?;
        self.streams.add_device(device, &self.monitor)?;
        if let Some((tracer, origin)) = self.tracer.as_mut().zip(origin) {
            tracer.add_device(origin);
        }
        self.devices.push(DeviceState {
            graphs: GraphCache::new(device),
            backlog: Backlog::new(device),
            device: device.clone(),
        });
        self.set_width(self.devices.len() - 1);
        Ok(self.devices.len() - 1)
    }

    pub(crate) fn failures(&self) -> &Failures {
        &self.failures
    }

    /// Launches the held tasks, and gives a stream that follows all work so far.
    pub(crate) fn fence(&mut self) -> Result<Stream> {
        self.flush();
        self.streams.reset_pace();
        Ok(self.streams.fence()?.clone())
    }

    /// Waits for all work, and frees the memory that was waiting for it.
    fn synchronize(&mut self) -> Result<()> {
        self.flush();
        self.streams.synchronize()?;
        self.reclaimer.clear();
        self.look_for_panics();
        Ok(())
    }

    /// Ends a flow whose program cannot be given an error. A kernel's panic is left for the runtime to
    /// report, at the next use of a buffer that the flow wrote.
    pub(crate) fn finish(mut self) {
        self.write_back_all();
        if let Some(message) = self.failures.unreported_panic() {
            self.monitor.fail_outputs(message.to_owned());
        }
    }

    fn write_back_all(&mut self) {
        self.flush();
        for state in &mut self.devices {
            state.graphs.return_to_device();
        }
        // The next flow gains from the verdict, and this one has to wait anyway.
        (0..self.devices.len()).for_each(|device| self.check_deadlines(device, 0));
        for datum in self.data.indices() {
            self.write_back(datum);
        }
        if let Err(cause) = self.synchronize() {
            self.fail(None, cause);
            // One failed wait need not mean that the context is dead, so work may still be running.
            if self.synchronize().is_err() {
                self.reclaimer.leak();
                self.data.leak();
                self.monitor.leak();
                std::mem::forget(std::mem::take(&mut self.journal));
                std::mem::forget(std::mem::take(&mut self.unwatched_replays));
            }
        }
        self.streams.note_idle_streams();
    }

    pub(crate) fn finalize(mut self) -> Result<Report, Error> {
        self.write_back_all();
        let first = self.take_errors().into_iter().next();
        // Even if the program has been given the fault, it must learn that nothing was written back.
        if let Some(error) = first.or_else(|| Some(self.failures.fault()?.duplicate())) {
            return Err(error);
        }
        self.streams.add_counts_to(&mut self.stats);
        let trace = self.tracer.take().map(Tracer::finish).transpose()?;
        Ok(Report {
            stats: self.stats,
            trace: trace.unwrap_or_default(),
        })
    }
}
