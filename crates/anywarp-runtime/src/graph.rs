//! Stream capture, and the CUDA graphs that it makes.
//!
//! A capture runs on streams of its own, so the program's streams go on working, and buffers can
//! be made, read and dropped while it lasts. It keeps its own record of what each buffer is used
//! for. That orders its branches, and then becomes what a launch of the graph reads and writes.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use anywarp_sys::{self as sys, CallError, CaptureMode, Table};
use parking_lot::{Mutex, MutexGuard};

use crate::device::{Core, in_context};
use crate::memory::{Access, Allocation, Hazards, State};
use crate::stream::Queue;
use crate::{Device, Error, Function, Result, Stream, Uses};

/// Recorded work that can be launched many times, at far less than the cost of queuing it again.
///
/// It keeps alive the buffers and kernels that it uses, and each launch sees what the buffers hold
/// by then.
pub struct Graph {
    core: Arc<Core>,
    /// The driver does not let two threads use one executable graph at once.
    exec: Mutex<sys::GraphExec>,
    /// In the order of their addresses, which is the order to lock them in.
    buffers: Vec<(Arc<Allocation>, Vec<Access>)>,
    _functions: Vec<Function>,
}

impl Device {
    /// Records, without running it, the work that `record` queues on the stream that it is given
    /// and on that stream's forks.
    pub fn capture<E: From<Error>>(
        &self,
        record: impl FnOnce(&Stream) -> Result<(), E>,
    ) -> Result<Graph, E> {
        let mut session = Session::begin(&self.0.core)?;
        record(&session.stream)?;
        Ok(session.end()?)
    }
}

impl Graph {
    /// Queues one run of the graph, after the work that conflicts with it.
    pub fn launch(&self, on: &impl AsRef<Stream>) -> Result<()> {
        let stream = on.as_ref();
        stream.require_real("a graph cannot be launched inside a capture")?;
        if !Arc::ptr_eq(&stream.core, &self.core) {
            return Err(stream.core.cannot_use("the graph", &self.core));
        }
        let exec = self.exec.lock();
        let mut locked = self.lock_buffers()?;
        let timeline = &stream.queue.timeline;
        self.core.call(|driver| {
            for (state, accesses) in &locked {
                accesses
                    .iter()
                    .try_for_each(|&access| state.hazards.order(timeline, access))?;
            }
            // SAFETY: the graph and the stream are live, and so is all that the graph uses.
            unsafe { driver.graph_launch(*exec, stream.queue.raw)? };
            for (state, accesses) in &mut locked {
                accesses
                    .iter()
                    .for_each(|&access| state.hazards.note(timeline, access));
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
            if state.lent.forbids(writes) {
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

impl Drop for Graph {
    fn drop(&mut self) {
        let exec = *self.exec.get_mut();
        // SAFETY: this owns the graph. The driver keeps it until its launches have finished.
        let _ = in_context(&self.core.context, |driver| unsafe {
            driver.graph_exec_destroy(exec)
        });
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.exec.lock().fmt(f)
    }
}

/// What the streams of one capture share. It holds `None` once the capture has ended.
pub(crate) struct Capture(Mutex<Option<Recording>>);

#[derive(Default)]
struct Recording {
    buffers: BTreeMap<usize, (Arc<Allocation>, Hazards)>,
    functions: Vec<Function>,
    branches: Vec<Stream>,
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
struct Session {
    stream: Stream,
    capture: Arc<Capture>,
}

impl Session {
    fn begin(core: &Arc<Core>) -> Result<Self> {
        let capture = Arc::new(Capture(Mutex::new(Some(Recording::default()))));
        let queue = Queue::create(&core.context, &core.roster, Some(Arc::clone(&capture)));
        let stream = Stream::from_parts(core, &queue.map_err(|error| core.explain(error))?);
        // SAFETY: the stream is live.
        core.call(|driver| unsafe {
            driver.stream_begin_capture(stream.queue.raw, CaptureMode::RELAXED)
        })?;
        Ok(Self { stream, capture })
    }

    fn end(&mut self) -> Result<Graph> {
        let (recording, template) = self.stop()?;
        let core = &self.stream.core;
        let mut exec = sys::GraphExec::NULL;
        // SAFETY: `template` is ours alone, and the executable does not refer to it.
        core.call(|driver| unsafe {
            let instantiated = driver.graph_instantiate_with_flags(&mut exec, template, 0);
            let _ = driver.graph_destroy(template);
            instantiated
        })?;
        let footprint = |(allocation, hazards): (_, Hazards)| {
            let accesses = hazards.conflicts(Access::all(true)).map(|u| u.access);
            (allocation, accesses.collect())
        };
        Ok(Graph {
            core: Arc::clone(core),
            exec: Mutex::new(exec),
            buffers: recording.buffers.into_values().map(footprint).collect(),
            _functions: recording.functions,
        })
    }

    /// Joins the branches, and takes the streams out of capture whether or not that worked.
    fn stop(&mut self) -> Result<(Recording, sys::Graph)> {
        let recording = self.capture.0.lock().take();
        let recording = recording.ok_or(Error::Capture("the capture has already ended"))?;
        for branch in &recording.branches {
            // A branch that is not joined fails the call below.
            let _ = branch.record().and_then(|end| self.stream.wait(&end));
        }
        let mut template = sys::Graph::NULL;
        // SAFETY: the stream is live, and `template` is valid for the write.
        self.stream.core.call(|driver| unsafe {
            driver.stream_end_capture(self.stream.queue.raw, &mut template)
        })?;
        Ok((recording, template))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Ok((_, template)) = self.stop() {
            // SAFETY: nothing else has this graph.
            let _ = self
                .stream
                .core
                .call(|driver| unsafe { driver.graph_destroy(template) });
        }
    }
}
