//! Which run of a graph failed.
//!
//! A graph's kernels have the same parameters in every run, so the record itself holds the number
//! of the run. The host writes it when the graph is idle. When an earlier run may still be going,
//! and something could tell the two apart, a small kernel writes it between them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anywarp_sys::{CallError, Table};

use crate::alarm::{End, Kind, Launcher, Launches, Provenance, Series, Stamp, ThreadId};
use crate::module::launch_kernel;
use crate::timeline::Timeline;
use crate::{Dims, Entry, Function, Module, Result, Stream};

static BEGIN_RUN: Module = Module::new("begin_run", &[include_str!("begin_run.ptx")]);

/// The runs of a graph whose kernels can fail.
pub(super) struct Runs {
    series: Arc<Series>,
    begin_run: Function,
    latest: Option<Run>,
}

struct Run {
    launcher: Launcher,
    timeline: Arc<Timeline>,
    epoch: u64,
    /// The serial number of its stamp.
    serial: u64,
}

impl Runs {
    /// For a capture on `stream`.
    pub(super) fn new(stream: &Stream) -> Result<Self> {
        let begin_run = Entry::new(&BEGIN_RUN, "begin_run").load(stream)?;
        let series = stream.device_state.alarms.begin(Kind::Graph);
        Ok(Self {
            series: series.map_err(|error| stream.device_state.explain(error))?,
            begin_run,
            latest: None,
        })
    }

    /// The address of the record, for the graph's kernels.
    pub(super) fn record_address(&self) -> u64 {
        self.series.record().address()
    }

    /// Prepares for a run that is about to be queued on `stream`, and gives what it depends on.
    pub(super) fn begin(
        &mut self,
        driver: &Table,
        stream: &Stream,
    ) -> Result<Provenance, CallError> {
        if self.series.known_failure().is_some() {
            self.start_over(stream)?;
        }
        let launcher = launcher_of(stream);
        if self.latest.as_ref().map(|run| run.launcher) != Some(launcher) {
            self.series.set_launcher(launcher);
        }
        let run = self.series.advance();
        match &self.latest {
            Some(earlier) if !earlier.timeline.has_finished(earlier.epoch) => {
                // With nothing between two runs, all that follows the first follows the second.
                let is_next = earlier.launcher.stream == launcher.stream
                    && earlier.serial == stream.queue.history.serial()
                    && earlier.epoch == stream.queue.timeline.epoch();
                if !is_next {
                    self.queue_begin_run(driver, stream, earlier, run)?;
                }
            }
            _ if self.series.record().is_raised() => {}
            _ => self.series.record().run().store(run, Ordering::Release),
        }
        let series = Arc::clone(&self.series);
        Ok(Provenance::of(Launches { series, last: run }))
    }

    /// Notes the run that has just been queued, and gives its stamp.
    pub(super) fn note(&mut self, stream: &Stream, inputs: &[Provenance]) -> Stamp {
        let queue = &stream.queue;
        let stamp = queue.history.note_work(inputs);
        self.latest = Some(Run {
            launcher: launcher_of(stream),
            timeline: Arc::clone(&queue.timeline),
            epoch: queue.timeline.epoch(),
            serial: stamp.serial,
        });
        stamp
    }

    fn queue_begin_run(
        &self,
        driver: &Table,
        stream: &Stream,
        earlier: &Run,
        mut run: u64,
    ) -> Result<(), CallError> {
        let timeline = &stream.queue.timeline;
        if !Arc::ptr_eq(timeline, &earlier.timeline) {
            timeline.order_after(&earlier.timeline, earlier.epoch)?;
        }
        let mut record = self.record_address();
        let values = [(&raw mut record).cast(), (&raw mut run).cast()];
        let function = anywarp_sys::Function::from_raw(self.begin_run.raw());
        // SAFETY: these are the kernel's parameters, and the series keeps the record for it.
        unsafe { launch_kernel(driver, function, Dims::new(1, 1), stream.queue.raw, &values) }
    }

    /// The record's address is part of the graph, so after a failure it is cleared for a new series.
    #[cold]
    fn start_over(&mut self, stream: &Stream) -> Result<(), CallError> {
        if let Some(run) = &self.latest {
            run.timeline.wait_for(run.epoch)?;
        }
        self.latest = None;
        self.series.end(None);
        let record = Arc::clone(self.series.record());
        record.clear();
        self.series = stream
            .device_state
            .alarms
            .register(Series::new(record, Kind::Graph));
        Ok(())
    }
}

fn launcher_of(stream: &Stream) -> Launcher {
    Launcher {
        thread: ThreadId::current(),
        stream: stream.queue.history.id(),
    }
}

impl Drop for Runs {
    fn drop(&mut self) {
        let end = self.latest.take().map(|run| End {
            position: self.series.latest(),
            timeline: run.timeline,
            epoch: run.epoch,
        });
        self.series.end(end);
    }
}
