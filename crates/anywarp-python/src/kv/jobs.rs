//! A mover on a thread of its own. That thread never takes the GIL.

use std::sync::Arc;

use anywarp_kv::{self as kv, JobStatus};
use anywarp_runtime::Device;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::cache::Cache;
use super::mover;
use super::sides::Sides;
use crate::error::{Error, Result};
use crate::fork::{self, ParentOnly};
use crate::release::DropInBackground;
use crate::stream::Frameworks;
use crate::{device, stream};

pyo3::import_exception!(concurrent.futures, CancelledError);

pub(super) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<JobQueue>()?;
    module.add_class::<Job>()
}

/// Runs jobs of one or more transfers in order, on a mover and a thread of its own.
///
/// It takes a `Mover`'s arguments. Queues do not wait for each other, so an engine has one for
/// offloads, one for onboards, and another for any onboards that must not wait their turn.
#[pyclass(module = "anywarp.kv", frozen)]
struct JobQueue {
    /// `None` once closed. Dropping Rust's queue cancels its jobs, so each job holds it until it starts.
    queue: Arc<DropInBackground<Mutex<Option<kv::JobQueue>>>>,
    device: Device,
}

#[pymethods]
impl JobQueue {
    #[new]
    #[pyo3(signature = (device=None, *, staging_bytes=None, profile=None))]
    fn new(
        py: Python<'_>,
        device: Option<&Bound<'_, PyAny>>,
        staging_bytes: Option<usize>,
        profile: Option<&Bound<'_, PyDict>>,
    ) -> Result<Self> {
        let device = device::extract(py, device)?;
        let queue = kv::JobQueue::new(mover::create(py, &device, staging_bytes, profile)?)?;
        let queue = Arc::new(DropInBackground::new(Mutex::new(Some(queue))));
        Ok(Self { queue, device })
    }

    /// Add a job that copies each (source, destination), once the work on `stream` has finished.
    ///
    /// This does not block. The selections are checked later, on the queue's thread, so a mistake in
    /// them fails the job. Leave their blocks alone until the job is over.
    #[pyo3(signature = (transfers, *, stream=None))]
    fn submit(
        &self,
        transfers: &Bound<'_, PyAny>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> Result<Job> {
        fork::refuse_child()?;
        let py = transfers.py();
        let device = self.device.clone();
        let mut all = Vec::new();
        for transfer in transfers.try_iter()? {
            let (src, dst): (Bound<'_, Cache>, Bound<'_, Cache>) = transfer?.extract()?;
            let sides = Sides::caches(src.get(), dst.get());
            sides.require_reachable_from(&device)?;
            // This makes the buffers, and refuses a read-only destination.
            sides.as_caches(&device)?;
            all.push(sides);
        }
        let frameworks = [0, 1].map(|side| all.iter().find_map(|sides| sides.frameworks()[side]));
        let after = stream::choose(py, &device, stream, frameworks)?;

        let all = DropInBackground::new(all);
        let keeps_queue = Arc::clone(&self.queue);
        let work = move |context: &mut kv::JobContext<'_>| {
            let _queue = keeps_queue;
            for sides in all.iter() {
                let unusable = |_| kv::Error::Job("its arrays have become unusable".into());
                let (src, dst) = sides.as_caches(&device).map_err(unusable)?;
                context.copy(src, dst)?;
            }
            Ok(())
        };
        let job = match &*self.queue.lock() {
            Some(queue) => queue.submit(&after, work)?,
            None => return Err(Error::value("the queue is closed")),
        };
        let device = self.device.clone();
        Ok(Job {
            job: ParentOnly::new(job),
            device,
            frameworks,
        })
    }

    /// Cancel the jobs that have not been started, and stop the thread. The others run to their end.
    fn close(&self, py: Python<'_>) {
        // The thread is the parent's, so a forked child has nothing to stop.
        if !fork::is_child() {
            let queue = self.queue.lock().take();
            py.detach(|| drop(queue));
        }
    }
}

/// Some transfers that a `JobQueue` has accepted. Dropping it does not cancel them.
#[pyclass(module = "anywarp.kv", frozen)]
struct Job {
    job: ParentOnly<kv::Job>,
    device: Device,
    frameworks: Frameworks,
}

#[pymethods]
impl Job {
    /// "queued", "running", or one of the final "done", "cancelled" and "failed". It does not block.
    ///
    /// A cancelled job wrote nothing. A failed one may have written part of its destinations.
    #[getter]
    fn status(&self) -> Result<&'static str> {
        Ok(match self.job.get()?.status() {
            JobStatus::Queued => "queued",
            JobStatus::Running => "running",
            JobStatus::Done { .. } => "done",
            JobStatus::Cancelled => "cancelled",
            JobStatus::Failed(_) => "failed",
        })
    }

    /// The device's time for a job that is done, not counting what it waited for. Otherwise None.
    #[getter]
    fn seconds(&self) -> Result<Option<f64>> {
        Ok(match self.job.get()?.status() {
            JobStatus::Done { time } => Some(time.as_secs_f64()),
            _ => None,
        })
    }

    /// Why a job failed or that it was cancelled, as an exception. Otherwise None.
    #[getter]
    fn error(&self) -> Result<Option<PyErr>> {
        Ok(error_of(self.job.get()?.status()))
    }

    /// Make later work on `stream`, by default the current one, wait until the job is over.
    ///
    /// On a GPU the host waits only until the job has been started. `status` still has to say
    /// whether it succeeded.
    #[pyo3(signature = (stream=None))]
    fn wait(&self, py: Python<'_>, stream: Option<&Bound<'_, PyAny>>) -> Result<()> {
        let stream = stream::choose(py, &self.device, stream, self.frameworks)?;
        stream::run(py, stream, |stream| {
            Ok(self.job.get()?.order_before(stream)?)
        })
    }

    /// Block this thread until the job is over, and raise its `error`, if it has one.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        let job = self.job.get()?;
        error_of(py.detach(|| job.wait())).map_or(Ok(()), Err)
    }

    /// Cancel the job unless it has been started, and tell whether it is now cancelled.
    fn cancel(&self) -> Result<bool> {
        Ok(self.job.get()?.cancel())
    }

    fn __repr__(&self) -> String {
        format!(
            "<Job, {}>",
            self.status().unwrap_or("of the parent process")
        )
    }
}

fn error_of(status: JobStatus) -> Option<PyErr> {
    match status {
        JobStatus::Failed(error) => Some(Error::from(&*error).into()),
        JobStatus::Cancelled => Some(CancelledError::new_err("the job was cancelled")),
        JobStatus::Queued | JobStatus::Running | JobStatus::Done { .. } => None,
    }
}
