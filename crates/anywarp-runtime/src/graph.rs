//! Stream capture, and the CUDA graphs that it makes.
//!
//! A capture runs on streams of its own, so the program's streams go on working, and buffers can
//! be made, read and dropped while it lasts. It keeps its own record of what each buffer is used
//! for. That orders its branches, and then becomes what a launch of the graph reads and writes.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anywarp_sys::{CallError, Table};
use parking_lot::{Mutex, MutexGuard};

use crate::alarm::{Runs, ThreadId};
use crate::device::Core;
use crate::memory::{Access, Allocation, Hazards, State, Use};
use crate::raw::{GraphExec, GraphTemplate, StreamExt, begin_capture};
use crate::stream::{Queue, Sink};
use crate::{Device, Error, Function, Result, Stream, Uses};

/// Recorded work that can be launched many times, at far less than the cost of queuing it again.
///
/// It keeps alive the buffers and kernels that it uses, and each launch sees what the buffers hold
/// by then.
pub struct Graph {
    core: Arc<Core>,
    /// The driver does not let two threads use one executable graph at once.
    exec: Mutex<Executable>,
    /// In the order of their addresses, which is the order to lock them in.
    buffers: Vec<(Arc<Allocation>, Vec<Access>)>,
    _functions: Vec<Function>,
}

struct Executable {
    graph: GraphExec,
    /// `None` if none of its kernels can report a failure.
    runs: Option<Runs>,
}

impl Device {
    /// Records, without running it, the work that `record` queues on the stream that it is given
    /// and on that stream's forks. Inside `record`, queuing work on the device's own stream is an
    /// error, since it would run at once and be left out of the graph.
    pub fn capture<E: From<Error>>(
        &self,
        record: impl FnOnce(&Stream) -> Result<(), E>,
    ) -> Result<Graph, E> {
        let mut active = ActiveCapture::begin(&self.0.core)?;
        record(&active.stream)?;
        Ok(active.end()?)
    }
}

impl Graph {
    /// Queues one run of the graph, after the work that conflicts with it. The failure of one of
    /// its kernels counts as that of a kernel on this stream.
    pub fn launch(&self, on: &impl AsRef<Stream>) -> Result<()> {
        let stream = on.as_ref();
        stream.require_running("a graph cannot be launched inside a capture")?;
        stream.require_no_bypass_of_capture()?;
        if !Arc::ptr_eq(&stream.core, &self.core) {
            return Err(stream.core.cannot_use("the graph", &self.core));
        }
        let Executable { graph, runs } = &mut *self.exec.lock();
        let mut locked = self.lock_buffers()?;
        let queue = &stream.queue;
        self.core.call(|driver| {
            let mut inputs = Vec::new();
            for (state, accesses) in &locked {
                for &access in *accesses {
                    state.order(queue, access, &mut inputs)?;
                }
            }
            if let Some(runs) = runs {
                inputs.push(runs.begin(driver, stream)?);
            }
            // SAFETY: the graph and the stream are live, and so is all that the graph uses.
            unsafe { driver.graph_launch(graph.raw(), queue.raw)? };
            let stamp = match runs {
                Some(runs) => runs.note(stream, &inputs),
                None => queue.history.note_work(&inputs),
            };
            for (state, accesses) in &mut locked {
                for &access in *accesses {
                    state.note(queue, access, &stamp);
                }
            }
            Ok(())
        })
    }

    /// Nothing borrows the buffers for the graph, so their locks are held throughout a launch.
    fn lock_buffers(&self) -> Result<Vec<(MutexGuard<'_, State>, &[Access])>> {
        let mut locked = Vec::with_capacity(self.buffers.len());
        while let Some((allocation, accesses)) = self.buffers.get(locked.len()) {
            let state = allocation.state.lock();
            let writes = accesses.iter().any(|access| access.writes);
            if state.reservations.forbids(writes) {
                return Err(Error::Leased);
            }
            if state.host_writers > 0 || (writes && state.host_readers > 0) {
                return Err(Error::HostBorrowed);
            }
            let must_wait = state.is_queuing(writes);
            locked.push((state, &accesses[..]));
            if must_wait {
                // The other thread may need any of these locks to finish its call.
                locked.clear();
                std::thread::yield_now();
            }
        }
        Ok(locked)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.exec.lock().graph.raw().fmt(f)
    }
}

/// What the streams of one capture share. It holds `None` once the capture has ended.
pub(crate) struct Capture(Mutex<Option<Recording>>);

#[derive(Default)]
struct Recording {
    buffers: BTreeMap<usize, (Arc<Allocation>, Hazards)>,
    functions: Vec<Function>,
    branches: Vec<Stream>,
    runs: Option<Runs>,
}

impl Capture {
    fn with<T>(&self, change: impl FnOnce(&mut Recording) -> Result<T>) -> Result<T> {
        let ended = Error::Capture("this stream belongs to a capture that has ended");
        change(self.0.lock().as_mut().ok_or(ended)?)
    }

    pub(crate) fn submit(
        &self,
        stream: &Stream,
        uses: &Uses<'_>,
        enqueue: impl FnOnce(&Table) -> Result<(), CallError>,
    ) -> Result<()> {
        let timeline = &stream.queue.timeline;
        self.with(|recording| {
            stream.core.call(|driver| {
                for (allocation, access) in uses.iter() {
                    recording.hazards(allocation).order(timeline, access)?;
                }
                let queued = enqueue(driver);
                for (allocation, access) in uses.iter() {
                    recording.hazards(allocation).note(timeline, access);
                }
                queued
            })
        })
    }

    pub(crate) fn keep(&self, function: &Function) -> Result<()> {
        self.with(|recording| {
            recording.functions.push(function.clone());
            Ok(())
        })
    }

    /// The address of the record in which the graph's kernels report a failure.
    pub(crate) fn record_address(&self, stream: &Stream) -> Result<u64> {
        self.with(|recording| {
            let runs = match &mut recording.runs {
                Some(runs) => runs,
                none => none.insert(Runs::new(stream)?),
            };
            Ok(runs.record_address())
        })
    }

    /// A stream whose work this capture takes, once it has begun or been joined there.
    pub(crate) fn new_stream(self: &Arc<Self>, core: &Arc<Core>) -> Result<Stream> {
        let queue = Queue::open(&core.context, Sink::Capture(Arc::clone(self)));
        let queue = queue.map_err(|error| core.explain(error))?;
        Ok(Stream::from_parts(core, &queue))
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
struct ActiveCapture {
    stream: Stream,
    capture: Arc<Capture>,
}

impl ActiveCapture {
    fn begin(core: &Arc<Core>) -> Result<Self> {
        let capture = Arc::new(Capture(Mutex::new(Some(Recording::default()))));
        let stream = capture.new_stream(core)?;
        // SAFETY: the stream is live, and of this context.
        let begun = unsafe { begin_capture(&core.context, stream.queue.raw) };
        begun.map_err(|error| core.explain(error))?;
        core.capturers.add_this_thread();
        Ok(Self { stream, capture })
    }

    fn end(&mut self) -> Result<Graph> {
        let (recording, template) = self.stop()?;
        let core = &self.stream.core;
        let graph = template
            .instantiate()
            .map_err(|error| core.explain(error))?;
        let footprint = |(allocation, hazards): (_, Hazards)| {
            // A use that replaces some bytes may stand for an earlier one that read them.
            let inheriting = |using: &Use| Access {
                inherits: true,
                ..using.access
            };
            let accesses = hazards.conflicts(Access::all(true)).map(inheriting);
            (allocation, accesses.collect())
        };
        Ok(Graph {
            core: Arc::clone(core),
            exec: Mutex::new(Executable {
                graph,
                runs: recording.runs,
            }),
            buffers: recording.buffers.into_values().map(footprint).collect(),
            _functions: recording.functions,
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
        let Stream { core, queue } = &self.stream;
        // SAFETY: the stream is live, and of this context.
        let template = unsafe { GraphTemplate::end_capture(&core.context, queue.raw) };
        let template = template.map_err(|error| core.explain(error))?;
        Ok((recording, template))
    }
}

impl Drop for ActiveCapture {
    fn drop(&mut self) {
        self.stream.core.capturers.remove_this_thread();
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
