//! How far a stream has got, as far as the runtime knows.
//!
//! A stream's work is divided into epochs by the events recorded on it. Work is stamped with the
//! current epoch *after* it is queued, and an event ends the epoch *before* it is recorded. So an
//! event follows all work stamped with its epoch or an earlier one, whichever threads were involved.
//!
//! Nothing is recorded until some other stream, or the host, needs to wait. A timeline outlives its
//! stream: closing records a last event, which stands for the stream from then on.

mod registry;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use anywarp_sys::{self as sys, CallError, Status, Table};
use parking_lot::Mutex;

pub(crate) use self::registry::{StreamRegistry, Waited};
use crate::driver::{Context, OwnedEvent, OwnedStream, in_context, outside_capture};

type Result<T> = std::result::Result<T, CallError>;

pub(crate) struct Timeline {
    context: Arc<Context>,
    /// `None` for a borrowed stream.
    owned: Option<Weak<OwnedStream>>,
    /// Whether other code may capture the stream: it is borrowed, or has joined such a capture.
    is_shared: AtomicBool,
    /// Whether other code has the stream's handle. It is seldom a capture that it wants it for, so
    /// launches do not ask the driver about one. Waits, which would ruin it, do.
    is_exposed: AtomicBool,
    epoch: AtomicU64,
    /// The latest epoch that the runtime has stamped on work.
    stamped: AtomicU64,
    /// Work up to and including this epoch is known to have finished.
    finished: AtomicU64,
    end: Mutex<End>,
    /// The event by which [`Timeline::poll`] will learn more.
    probe: Mutex<Option<Arc<EpochEvent>>>,
    /// For other timelines, the last epoch that this stream has waited for.
    follows: Mutex<Vec<(Weak<Timeline>, u64)>>,
}

/// An event that was recorded once, at the end of an epoch.
pub(crate) struct EpochEvent {
    pub(crate) event: OwnedEvent,
    pub(crate) epoch: u64,
}

enum End {
    Open(sys::Stream),
    Closed(Arc<EpochEvent>),
    /// The last event could not be recorded.
    Lost(CallError),
}

impl Timeline {
    /// `stream` must stay valid until [`Timeline::close`].
    pub(crate) fn new(
        context: &Arc<Context>,
        stream: sys::Stream,
        owned: Option<&Arc<OwnedStream>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            context: Arc::clone(context),
            owned: owned.map(Arc::downgrade),
            is_shared: AtomicBool::new(owned.is_none()),
            is_exposed: AtomicBool::new(owned.is_none()),
            epoch: AtomicU64::new(1),
            stamped: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            end: Mutex::new(End::Open(stream)),
            probe: Mutex::default(),
            follows: Mutex::default(),
        })
    }

    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        self.is_shared.load(Ordering::Acquire)
    }

    /// Notes that the stream is about to join another library's capture.
    pub(crate) fn share(&self) {
        self.is_shared.store(true, Ordering::Release);
        self.expose();
    }

    /// Notes that other code is about to be given the stream's handle.
    #[inline]
    pub(crate) fn expose(&self) {
        self.is_exposed.store(true, Ordering::Release);
    }

    /// Whether other code is capturing `stream`, which is this timeline's and open.
    #[inline]
    pub(crate) fn is_captured_elsewhere(&self, stream: sys::Stream) -> Result<bool> {
        let is_exposed = self.is_exposed.load(Ordering::Acquire);
        Ok(is_exposed && is_capturing(&self.context, stream)?)
    }

    /// The stamp for work that has just been queued.
    #[inline]
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::SeqCst)
    }

    /// Notes that `epoch` has work.
    pub(crate) fn stamp(&self, epoch: u64) {
        self.stamped.fetch_max(epoch, Ordering::AcqRel);
    }

    fn stamped(&self) -> u64 {
        self.stamped.load(Ordering::Acquire)
    }

    /// Ends the current epoch and returns it.
    pub(crate) fn advance(&self) -> u64 {
        self.epoch.fetch_add(1, Ordering::SeqCst)
    }

    #[inline]
    pub(crate) fn has_finished(&self, epoch: u64) -> bool {
        self.finished.load(Ordering::Acquire) >= epoch
    }

    pub(crate) fn note_finished(&self, epoch: u64) {
        self.finished.fetch_max(epoch, Ordering::AcqRel);
    }

    /// An event that follows all work queued so far.
    pub(crate) fn mark(&self, timed: bool) -> Result<Arc<EpochEvent>> {
        self.mark_end(&self.end.lock(), timed)
    }

    fn mark_end(&self, end: &End, timed: bool) -> Result<Arc<EpochEvent>> {
        match end {
            End::Open(stream) => {
                let _current = self.context.enter()?;
                let epoch = self.advance();
                let event = OwnedEvent::new(&self.context, timed)?;
                // SAFETY: the stream is open.
                unsafe { event.record(*stream)? };
                Ok(Arc::new(EpochEvent { event, epoch }))
            }
            End::Closed(mark) => Ok(Arc::clone(mark)),
            End::Lost(error) => Err(*error),
        }
    }

    /// Like [`Timeline::mark`], for the runtime's own waits. While other code captures a borrowed
    /// stream, an event would stand for its graph, and waiting for that would ruin the capture.
    fn mark_real(&self, end: &End) -> Result<Arc<EpochEvent>> {
        match *end {
            End::Open(stream) if self.is_captured_elsewhere(stream)? => Err(CAPTURING),
            _ => self.mark_end(end, false),
        }
    }

    /// Lets go of the stream. With no event to stand for it, this is the last chance to wait.
    pub(crate) fn close(&self) {
        let mut end = self.end.lock();
        let mark = self.mark_real(&end);
        if let (End::Open(stream), Err(error)) = (&*end, &mark)
            && *error != CAPTURING
            && self.drain(*stream).is_ok()
        {
            self.note_finished(u64::MAX);
        }
        *end = mark.map_or_else(End::Lost, End::Closed);
    }

    /// Whether the stream has closed with no last event.
    fn is_lost(&self) -> bool {
        matches!(*self.end.lock(), End::Lost(_))
    }

    /// Whether the stream has closed and finished. Asking is the only way that this is learnt.
    pub(crate) fn is_over(&self) -> bool {
        match &*self.end.lock() {
            End::Closed(mark) if mark.event.is_reached() == Ok(true) => {
                self.note_finished(u64::MAX)
            }
            End::Lost(_) => return self.has_finished(u64::MAX),
            End::Open(_) | End::Closed(_) => return false,
        }
        true
    }

    /// Learns, with no wait, whether the work that was queued at the last such call has finished.
    /// This is for a stream that the program never waits for.
    pub(crate) fn poll(&self) {
        let mut probe = self.probe.lock();
        if let Some(reached) = probe.take_if(|probe| probe.event.is_reached() == Ok(true)) {
            self.note_finished(reached.epoch);
        }
        if probe.is_none() {
            *probe = self.mark_real(&self.end.lock()).ok();
        }
    }

    /// Blocks until the work of `epoch` has finished.
    pub(crate) fn wait_for(&self, epoch: u64) -> Result<()> {
        if self.has_finished(epoch) {
            return Ok(());
        }
        if let Some(stream) = self.owned.as_ref().and_then(Weak::upgrade) {
            return match self.is_captured_elsewhere(stream.raw)? {
                true => Err(CAPTURING),
                false => self.drain(stream.raw),
            };
        }
        // Only the lock keeps a borrowed stream open, and a wait must not hold that.
        twice(|| {
            let mark = self.mark_real(&self.end.lock())?;
            mark.event.wait().map(|()| self.note_finished(mark.epoch))
        })
    }

    /// Blocks until all the work queued so far has finished. The caller keeps `stream` open.
    pub(crate) fn drain(&self, stream: sys::Stream) -> Result<()> {
        let epoch = self.advance();
        // SAFETY: the stream is live.
        let wait = |driver: &Table| unsafe { driver.stream_synchronize(stream) };
        twice(|| outside_capture(&self.context, wait)).map(|()| self.note_finished(epoch))
    }

    /// Blocks until the work of `epoch` has finished or never will, and says whether that is so.
    /// If not, what the work uses must be leaked.
    pub(crate) fn settle(&self, epoch: u64) -> bool {
        let is_over = |wait: Result<()>| wait.err().is_none_or(|error| error.status.is_fatal());
        // A call can report a fault while the context is still stopping.
        // SAFETY: the call takes no arguments.
        let stopped = || in_context(&self.context, |driver| unsafe { driver.ctx_synchronize() });
        let waited = self.wait_for(epoch);
        waited.is_ok() || (is_over(waited) && is_over(stopped()))
    }

    /// Whether this stream has already waited for the work of `other`'s `epoch`.
    pub(crate) fn follows(&self, other: &Arc<Self>, epoch: u64) -> bool {
        let covers = |(timeline, seen): &(Weak<Self>, u64)| {
            *seen >= epoch && timeline.as_ptr() == Arc::as_ptr(other)
        };
        self.follows.lock().iter().any(covers)
    }

    /// Makes this stream's later work follow the work of `other`'s `epoch`.
    pub(crate) fn order_after(&self, other: &Arc<Self>, epoch: u64) -> Result<()> {
        if other.has_finished(epoch) || self.follows(other, epoch) {
            return Ok(());
        }
        let mark = other.mark_real(&other.end.lock())?;
        self.follow(other, &mark)
    }

    /// Makes this stream's later work follow `mark`, which was recorded on `other`.
    pub(crate) fn follow(&self, other: &Arc<Self>, mark: &EpochEvent) -> Result<()> {
        self.queue_wait(mark)?;
        let mut follows = self.follows.lock();
        follows.retain(|(timeline, _)| timeline.strong_count() > 0);
        match follows
            .iter_mut()
            .find(|(t, _)| t.as_ptr() == Arc::as_ptr(other))
        {
            Some((_, seen)) => *seen = mark.epoch.max(*seen),
            None => follows.push((Arc::downgrade(other), mark.epoch)),
        }
        Ok(())
    }

    /// Like [`Timeline::follow`], with no note that the stream now follows any real work.
    pub(crate) fn queue_wait(&self, mark: &EpochEvent) -> Result<()> {
        let end = self.end.lock();
        let End::Open(stream) = *end else {
            return Ok(());
        };
        // SAFETY: the stream is open, and the event is live.
        let wait =
            |driver: &Table| unsafe { driver.stream_wait_event(stream, mark.event.raw(), 0) };
        in_context(&self.context, wait)
    }
}

const CAPTURING: CallError = CallError {
    call: "a wait for a borrowed stream",
    status: Status::STREAM_CAPTURE_UNSUPPORTED,
};

/// `stream` is a timeline's, and open.
fn is_capturing(context: &Context, stream: sys::Stream) -> Result<bool> {
    let mut status = sys::CaptureStatus::NONE;
    // SAFETY: the stream is live, and `status` is valid for the write.
    let ask = |driver: &Table| unsafe { driver.stream_is_capturing(stream, &mut status) };
    in_context(context, ask)?;
    Ok(status != sys::CaptureStatus::NONE)
}

/// Memory whose work cannot be waited for must be leaked, and one refusal need not mean that the
/// context is dead. So waits are given a second chance.
fn twice<T>(call: impl Fn() -> Result<T>) -> Result<T> {
    call().or_else(|_| call())
}
