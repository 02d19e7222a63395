//! The handle of some transfers that were submitted to a [`JobQueue`](super::JobQueue).

use std::any::Any;
use std::fmt;
use std::future::{self, Future, IntoFuture};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use anywarp_runtime::{Event, Stream};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::JobContext;
use crate::{Error, Result};

/// Work that a [`JobQueue`](super::JobQueue) has accepted. Clones share it, and dropping them all
/// does not cancel it. In async code, `job.await` gives what [`Job::wait`] does.
#[derive(Clone)]
pub struct Job(Arc<Shared>);

/// How far a [`Job`] has got. `Done`, `Cancelled` and `Failed` are final: the job no longer touches
/// any memory, and its status never changes again.
#[derive(Clone, Debug)]
pub enum JobStatus {
    /// It is waiting for its turn, and can still be cancelled.
    Queued,
    /// Its transfers have been started.
    Running,
    /// All its bytes have arrived.
    Done {
        /// The device's time for it, not counting what it waited for.
        time: Duration,
    },
    /// It was cancelled, and wrote nothing.
    Cancelled,
    /// It failed, and may have written part of its destinations.
    Failed(Arc<Error>),
}

impl JobStatus {
    /// Whether the job is over, in whatever way.
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    /// Whether all the job's bytes have arrived.
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done { .. })
    }
}

pub(super) type Work = Box<dyn FnOnce(&mut JobContext<'_>) -> Result<()> + Send>;

struct Shared {
    state: Mutex<State>,
    /// Notified when the state becomes `OnDevice` or `Final`.
    changed: Condvar,
    /// The async tasks that wait for the same. It is locked after `state`.
    wakers: Mutex<Vec<Waker>>,
}

enum State {
    Queued(Work),
    /// The queue's thread is running the work.
    Starting,
    OnDevice(Box<StartedJob>),
    Final(JobStatus),
}

/// A job whose work has all been given to the device.
pub(super) struct StartedJob {
    pub(super) start: Event,
    /// Follows all the job's work. It carries no kernel's failure, so any thread may wait for it.
    pub(super) end: Event,
    /// The end of each transfer, which does carry that transfer's failures.
    pub(super) transfers: Vec<Event>,
    /// What keeps blocks lent, so that their pools need not wait for the transfers.
    pub(super) _loans: Vec<Arc<dyn Any + Send + Sync>>,
    /// What the work returned. An error is held back until `end`, since the memory is in use.
    pub(super) queued: Result<()>,
}

impl Job {
    pub(super) fn new(work: Work) -> Self {
        Self(Arc::new(Shared {
            state: Mutex::new(State::Queued(work)),
            changed: Condvar::new(),
            wakers: Mutex::default(),
        }))
    }

    /// The job's status now. This does not block.
    pub fn status(&self) -> JobStatus {
        let mut state = self.0.state.lock();
        let started = match &mut *state {
            State::Queued(_) => return JobStatus::Queued,
            State::Starting => return JobStatus::Running,
            State::Final(status) => return status.clone(),
            State::OnDevice(started) => started,
        };
        let status = match started.poll() {
            Ok(None) => return JobStatus::Running,
            Ok(Some(time)) => JobStatus::Done { time },
            Err(error) => JobStatus::Failed(Arc::new(error)),
        };
        *state = State::Final(status.clone());
        status
    }

    /// Blocks until the job is over, and gives its final status.
    pub fn wait(&self) -> JobStatus {
        loop {
            if let Some(end) = self.end() {
                // If the device has failed, `status` finds that too, and keeps the error.
                let _ = end.synchronize();
            }
            let status = self.status();
            if status.is_final() {
                return status;
            }
        }
    }

    /// Like [`Job::wait`], but the thread sleeps, where the driver's own wait would spin.
    pub(super) fn sleep_until_over(self) {
        struct Sleeper(Thread);

        impl Wake for Sleeper {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }

        let waker = Waker::from(Arc::new(Sleeper(thread::current())));
        let mut task = Context::from_waker(&waker);
        let mut over = self.into_future();
        while over.as_mut().poll(&mut task).is_pending() {
            thread::park();
        }
    }

    /// Makes the later work of `stream` wait until the job is over. The host waits only until the
    /// job has been started. Whether it succeeded is still for [`Job::status`] to say.
    pub fn order_before(&self, stream: &impl AsRef<Stream>) -> Result<()> {
        match self.end() {
            Some(end) => Ok(stream.as_ref().wait(&end)?),
            None => Ok(()),
        }
    }

    /// Cancels the job unless it has been started, and tells whether it is now cancelled.
    pub fn cancel(&self) -> bool {
        let mut state = self.0.state.lock();
        if !matches!(*state, State::Queued(_)) {
            return matches!(*state, State::Final(JobStatus::Cancelled));
        }
        let work = std::mem::replace(&mut *state, State::Final(JobStatus::Cancelled));
        drop(state);
        self.notify();
        // The work may own buffers, whose drop can block.
        drop(work);
        true
    }

    /// Runs `start` with the job's work, unless the job has been cancelled.
    pub(super) fn start(&self, start: impl FnOnce(Work) -> Result<StartedJob>) {
        let mut state = self.0.state.lock();
        *state = match std::mem::replace(&mut *state, State::Starting) {
            State::Queued(work) => match MutexGuard::unlocked(&mut state, || start(work)) {
                Ok(started) => State::OnDevice(Box::new(started)),
                Err(error) => State::Final(JobStatus::Failed(Arc::new(error))),
            },
            cancelled => cancelled,
        };
        drop(state);
        self.notify();
    }

    fn notify(&self) {
        self.0.changed.notify_all();
        let wakers = std::mem::take(&mut *self.0.wakers.lock());
        for waker in wakers {
            // The panic hook has reported it, and the queue's thread must go on to its other jobs.
            let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
    }

    /// Like [`Job::end`], for an async task.
    fn poll_end(&self, waker: &Waker) -> Poll<Option<Event>> {
        let state = self.0.state.lock();
        let end = state.end();
        let mut wakers = self.0.wakers.lock();
        if end.is_pending() && !wakers.iter().any(|known| known.will_wake(waker)) {
            wakers.push(waker.clone());
        }
        end
    }

    /// Blocks until the job has been started, and gives its last event unless it is over.
    fn end(&self) -> Option<Event> {
        let mut state = self.0.state.lock();
        loop {
            match state.end() {
                Poll::Pending => self.0.changed.wait(&mut state),
                Poll::Ready(end) => return end,
            }
        }
    }
}

impl IntoFuture for Job {
    type Output = JobStatus;
    type IntoFuture = Pin<Box<dyn Future<Output = JobStatus> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            if let Some(end) = future::poll_fn(|task| self.poll_end(task.waker())).await {
                // If the device has failed, the wait below finds that too.
                let _ = end.await;
            }
            // This blocks only if the event could not be awaited.
            self.wait()
        })
    }
}

impl State {
    /// Once the job has been started, its last event unless it is over.
    fn end(&self) -> Poll<Option<Event>> {
        match self {
            Self::Queued(_) | Self::Starting => Poll::Pending,
            Self::OnDevice(started) => Poll::Ready(Some(started.end.clone())),
            Self::Final(_) => Poll::Ready(None),
        }
    }
}

impl StartedJob {
    /// The job's time or its error, once it is over.
    fn poll(&mut self) -> Result<Option<Duration>> {
        if !self.end.is_reached()? {
            return Ok(None);
        }
        std::mem::replace(&mut self.queued, Ok(()))?;
        self.transfers.iter().try_for_each(Event::synchronize)?;
        Ok(Some(self.end.since(&self.start)?))
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job").field(&self.status()).finish()
    }
}
