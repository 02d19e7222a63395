//! A mover on a thread of its own, for an engine whose model thread has no time to spare.
//!
//! The submitting thread only records an event and sends a closure. The queue's thread plans the
//! transfers and makes the driver's calls. It keeps two jobs on the device, so that the bus has the
//! next one ready. The rest wait on the host, where they can be cancelled, and the thread sleeps
//! until one of the two is over.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use anywarp_runtime::raw::SliceExt;
use anywarp_runtime::{Event, Stream};

use super::job::{StartedJob, Work};
use super::{Arrival, Job, Mover};
use crate::{Cache, Error, Exclusive, Result};

const JOBS_ON_DEVICE: usize = 2;

/// Runs jobs of one or more transfers in order, on a [`Mover`] and a thread of its own.
///
/// Queues do not wait for each other. So an engine has one for offloads, one for onboards, and
/// another for any onboards that must not wait their turn.
///
/// Dropping the queue cancels the jobs that have not been started. The others run to their end.
#[derive(Debug)]
pub struct JobQueue {
    /// `None` only while the queue is dropped.
    worker: Option<Worker>,
    is_closing: Arc<AtomicBool>,
}

#[derive(Debug)]
struct Worker {
    sender: mpsc::Sender<Submission>,
    thread: JoinHandle<()>,
}

struct Submission {
    job: Job,
    after: Event,
}

/// What a job's closure makes its transfers with.
#[derive(Debug)]
pub struct JobContext<'a> {
    mover: &'a mut Mover,
    after: &'a Event,
    transfers: Vec<Event>,
    loans: Vec<Arc<dyn Any + Send + Sync>>,
}

impl JobQueue {
    /// Gives `mover` to a new thread. A job is waited for as a whole, so this turns off
    /// [`layer_by_layer`](crate::BusProfile::layer_by_layer) in the mover's profile.
    pub fn new(mut mover: Mover) -> Result<Self> {
        mover.profile.layer_by_layer = false;
        let (sender, submissions) = mpsc::channel();
        let is_closing = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_closing);
        let thread = thread::Builder::new()
            .name("anywarp-mover".into())
            .spawn(move || serve(mover, &submissions, &flag))
            .map_err(|error| Error::Job(format!("cannot start a thread: {error}")))?;
        Ok(Self {
            worker: Some(Worker { sender, thread }),
            is_closing,
        })
    }

    /// Adds a job, whose transfers follow the work queued on `after` so far. This does not block.
    ///
    /// `work` runs later, on the queue's thread, and makes the job's transfers with
    /// [`JobContext::copy`]. If it gives an error or panics, the job fails, and later jobs go on.
    /// The runtime knows nothing of the transfers until then, so wait for the job before using
    /// their destinations or changing their sources.
    pub fn submit(
        &self,
        after: &impl AsRef<Stream>,
        work: impl FnOnce(&mut JobContext<'_>) -> Result<()> + Send + 'static,
    ) -> Result<Job> {
        let submission = Submission {
            after: super::starting_point(after.as_ref())?,
            job: Job::new(Box::new(work)),
        };
        let job = submission.job.clone();
        match self.worker.as_ref().map(|w| w.sender.send(submission)) {
            Some(Ok(())) => Ok(job),
            _ => Err(Error::Job("the queue's thread has stopped".into())),
        }
    }
}

impl Drop for JobQueue {
    fn drop(&mut self) {
        self.is_closing.store(true, Ordering::Relaxed);
        if let Some(Worker { sender, thread }) = self.worker.take() {
            drop(sender);
            // A job's closure may hold the last reference to its own queue.
            if thread.thread().id() != thread::current().id() {
                // The panic hook has reported any panic.
                let _ = thread.join();
            }
        }
    }
}

impl JobContext<'_> {
    /// Adds a transfer to the job, as [`Mover::copy`] makes it.
    ///
    /// The blocks of a [`Loan`](crate::Loan) stay lent until the job is found to be over, even if
    /// the closure drops the loan.
    pub fn copy<A>(&mut self, src: Cache<'_, A>, dst: Cache<'_, Exclusive>) -> Result<Arrival> {
        let lent = super::lent_buffers([&src.view, &dst.view]);
        self.loans.extend(lent.iter().map(SliceExt::keep_alive));
        let arrival = self.mover.copy_after(self.after, src, dst)?;
        self.transfers.push(arrival.all().clone());
        Ok(arrival)
    }
}

fn serve(mut mover: Mover, submissions: &mpsc::Receiver<Submission>, is_closing: &AtomicBool) {
    let is_closing = || is_closing.load(Ordering::Relaxed);
    let mut on_device = VecDeque::<Job>::new();
    for Submission { job, after } in submissions {
        on_device.retain(|job| !job.status().is_final());
        if on_device.len() == JOBS_ON_DEVICE
            && !is_closing()
            && let Some(oldest) = on_device.pop_front()
        {
            oldest.sleep_until_over();
        }
        if is_closing() {
            job.cancel();
            continue;
        }
        job.start(|work| start(&mut mover, &after, work));
        on_device.push_back(job);
    }
}

fn start(mover: &mut Mover, after: &Event, work: Work) -> Result<StartedJob> {
    mover.pipeline.begin_after(after)?;
    let mut start = mover.pipeline.kernels().record_timed()?;
    start.forget_failures();
    let mut context = JobContext {
        mover,
        after,
        transfers: Vec::new(),
        loans: Vec::new(),
    };
    let queued = catch_unwind(AssertUnwindSafe(|| work(&mut context)))
        .unwrap_or_else(|_| Err(Error::Job("its closure panicked".into())));
    Ok(StartedJob {
        start,
        end: context.mover.pipeline.record_end()?,
        transfers: context.transfers,
        _loans: context.loans,
        queued,
    })
}
