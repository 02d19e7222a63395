//! Stream capture, which makes a [`Graph`].
//!
//! A capture runs on streams of its own, so the program's streams go on working, and buffers can
//! be made, read and dropped while it lasts. It keeps its own record of what each buffer is used
//! for. That orders its branches, and then becomes what a launch of the graph reads and writes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anywarp_sys::{self as sys, CallError, Table};
use parking_lot::Mutex;

use super::update::last_node;
use super::{Executable, Footprint, Graph, GraphTemplate, Nodes, Runs, Step, Work, begin_capture};
use crate::access::Access;
use crate::alarm::ThreadId;
use crate::device::DeviceState;
use crate::memory::{Allocation, Hazards, Use};
use crate::stream::{Queue, Sink};
use crate::{Device, Error, Result, Stream, Uses};

impl Device {
    /// Records, without running it, the work that `record` queues on the stream that it is given
    /// and on that stream's forks. Inside `record`, queuing work on the device's own stream is an
    /// error, since it would run at once and be left out of the graph.
    pub fn capture<E: From<Error>>(
        &self,
        record: impl FnOnce(&Stream) -> Result<(), E>,
    ) -> Result<Graph, E> {
        let device_state = &self.0.device_state;
        let captured = ActiveCapture::run(device_state, Purpose::NewGraph, record)?;
        let graph = captured.template.instantiate();
        let graph = graph.map_err(|error| device_state.explain(error))?;
        let Captured {
            template,
            steps,
            nodes,
            is_linear,
            ..
        } = captured;
        Ok(Graph {
            device_state: Arc::clone(device_state),
            exec: Mutex::new(Executable {
                graph,
                runs: captured.runs,
            }),
            buffers: captured.buffers,
            nodes: Nodes::new(template, &steps, nodes, is_linear),
            steps,
            is_half_updated: false,
        })
    }
}

/// Why a closure is captured.
#[derive(Clone, Copy, Default)]
pub(super) enum Purpose {
    #[default]
    NewGraph,
    /// To list its steps, which the driver is not given. Its kernels report to the record at this address.
    DryRun { record: Option<u64> },
}

/// The result of a capture.
pub(super) struct Captured {
    pub(super) template: GraphTemplate,
    pub(super) buffers: Footprint,
    pub(super) steps: Vec<Step>,
    pub(super) runs: Option<Runs>,
    /// The nodes of the steps, as far as the driver has told them.
    nodes: Vec<sys::GraphNode>,
    is_linear: bool,
}

/// What the streams of one capture share. It holds `None` once the capture has ended.
pub(crate) struct Capture(Mutex<Option<Recording>>);

#[derive(Default)]
struct Recording {
    purpose: Purpose,
    buffers: BTreeMap<usize, (Arc<Allocation>, Hazards)>,
    steps: Vec<Step>,
    nodes: Vec<sys::GraphNode>,
    branches: Vec<Stream>,
    runs: Option<Runs>,
}

impl Capture {
    fn with<T>(&self, change: impl FnOnce(&mut Recording) -> Result<T>) -> Result<T> {
        let ended = Error::Capture("this stream belongs to a capture that has ended");
        change(self.0.lock().as_mut().ok_or(ended)?)
    }

    /// Adds work to the capture. It becomes a step if it is described.
    pub(crate) fn submit(
        &self,
        stream: &Stream,
        uses: &Uses<'_>,
        work: Option<Work>,
        enqueue: impl FnOnce(&Table) -> Result<(), CallError>,
    ) -> Result<()> {
        let timeline = &stream.queue.timeline;
        self.with(|recording| {
            stream.device_state.call(|driver| {
                for (allocation, access) in uses.iter() {
                    recording.hazards(allocation).order(timeline, access)?;
                }
                let is_dry = work.is_some() && matches!(recording.purpose, Purpose::DryRun { .. });
                let queued = if is_dry { Ok(()) } else { enqueue(driver) };
                if let Some(work) = work.filter(|_| queued.is_ok()) {
                    let memory = uses.iter().map(|(_, access)| access).collect();
                    recording.steps.push(Step { work, memory });
                    if !is_dry {
                        recording.nodes.extend(last_node(driver, stream.queue.raw));
                    }
                }
                for (allocation, access) in uses.iter() {
                    recording.hazards(allocation).note(timeline, access);
                }
                queued
            })
        })
    }

    /// Whether some work that has been captured conflicts with this access.
    pub(crate) fn has_conflict(&self, allocation: &Arc<Allocation>, access: Access) -> bool {
        let recording = self.0.lock();
        let key = Arc::as_ptr(allocation).addr();
        let used = recording.as_ref().and_then(|it| it.buffers.get(&key));
        used.is_some_and(|(_, hazards)| hazards.conflicts(access).next().is_some())
    }

    /// The address of the record in which the graph's kernels report a failure.
    pub(crate) fn record_address(&self, stream: &Stream) -> Result<u64> {
        self.with(|recording| {
            if let Purpose::DryRun {
                record: Some(address),
            } = recording.purpose
            {
                return Ok(address);
            }
            let runs = match &mut recording.runs {
                Some(runs) => runs,
                none => none.insert(Runs::new(stream)?),
            };
            Ok(runs.record_address())
        })
    }

    /// A stream whose work this capture takes, once it has begun or been joined there.
    pub(crate) fn new_stream(self: &Arc<Self>, device_state: &Arc<DeviceState>) -> Result<Stream> {
        let queue = Queue::open(&device_state.context, Sink::Capture(Arc::clone(self)));
        let queue = queue.map_err(|error| device_state.explain(error))?;
        Ok(Stream::from_parts(device_state, &queue))
    }

    pub(crate) fn add_branch(&self, branch: &Stream) -> Result<()> {
        self.with(|recording| {
            recording.branches.push(branch.clone());
            Ok(())
        })
    }
}

impl Recording {
    fn hazards(&mut self, allocation: &Arc<Allocation>) -> &mut Hazards {
        let entry = self.buffers.entry(Arc::as_ptr(allocation).addr());
        let first_use = || {
            let mut hazards = Hazards::default();
            hazards.manual = allocation.state.lock().hazards.manual;
            (Arc::clone(allocation), hazards)
        };
        &mut entry.or_insert_with(first_use).1
    }
}

/// A capture in progress. Dropping it, after an error or in a panic, ends the capture.
pub(super) struct ActiveCapture {
    stream: Stream,
    capture: Arc<Capture>,
}

impl ActiveCapture {
    /// Captures what `record` queues.
    pub(super) fn run<E: From<Error>>(
        device_state: &Arc<DeviceState>,
        purpose: Purpose,
        record: impl FnOnce(&Stream) -> Result<(), E>,
    ) -> Result<Captured, E> {
        let mut active = Self::begin(device_state, purpose)?;
        record(&active.stream)?;
        Ok(active.end()?)
    }

    fn begin(device_state: &Arc<DeviceState>, purpose: Purpose) -> Result<Self> {
        let recording = Recording {
            purpose,
            ..Recording::default()
        };
        let capture = Arc::new(Capture(Mutex::new(Some(recording))));
        let stream = capture.new_stream(device_state)?;
        // SAFETY: the stream is live, and of this context.
        let begun = unsafe { begin_capture(&device_state.context, stream.queue.raw) };
        begun.map_err(|error| device_state.explain(error))?;
        device_state.capturers.add_this_thread();
        Ok(Self { stream, capture })
    }

    fn end(&mut self) -> Result<Captured> {
        let (recording, template) = self.stop()?;
        let footprint = |(allocation, hazards): (_, Hazards)| {
            // A use that replaces some bytes may stand for an earlier one that read them.
            let inheriting = |using: &Use| Access {
                inherits: true,
                ..using.access
            };
            let accesses = hazards.conflicts(Access::all(true)).map(inheriting);
            (allocation, accesses.collect())
        };
        Ok(Captured {
            template,
            buffers: recording.buffers.into_values().map(footprint).collect(),
            steps: recording.steps,
            runs: recording.runs,
            nodes: recording.nodes,
            is_linear: recording.branches.is_empty(),
        })
    }

    /// Joins the branches, and takes the streams out of capture whether or not that worked.
    fn stop(&mut self) -> Result<(Recording, GraphTemplate)> {
        let recording = self.capture.0.lock().take();
        let recording = recording.ok_or(Error::Capture("the capture has already ended"))?;
        for branch in &recording.branches {
            // A branch that is not joined fails the call below.
            let _ = branch.record().and_then(|end| self.stream.wait(&end));
        }
        let Stream {
            device_state,
            queue,
        } = &self.stream;
        // SAFETY: the stream is live, and of this context.
        let template = unsafe { GraphTemplate::end_capture(&device_state.context, queue.raw) };
        let template = template.map_err(|error| device_state.explain(error))?;
        Ok((recording, template))
    }
}

impl Drop for ActiveCapture {
    fn drop(&mut self) {
        self.stream.device_state.capturers.remove_this_thread();
        let _ = self.stop();
    }
}

/// The threads that are inside the closure of a capture on one device, once for each capture.
#[derive(Default)]
pub(crate) struct Capturers {
    threads: Mutex<Vec<ThreadId>>,
    /// The length of `threads`, so that launches take no lock while nothing is captured.
    count: AtomicUsize,
}

impl Capturers {
    #[inline]
    pub(crate) fn include_this_thread(&self) -> bool {
        self.count.load(Ordering::Relaxed) > 0 && self.threads.lock().contains(&ThreadId::current())
    }

    fn add_this_thread(&self) {
        self.threads.lock().push(ThreadId::current());
        self.count.fetch_add(1, Ordering::Relaxed);
    }

    fn remove_this_thread(&self) {
        let mut threads = self.threads.lock();
        if let Some(index) = threads.iter().position(|&t| t == ThreadId::current()) {
            threads.swap_remove(index);
            self.count.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
