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
    ClosedWithoutEvent(CallError),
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

    /// Whether all the work that the runtime has stamped is known to have finished.
    pub(crate) fn has_finished_all_stamped(&self) -> bool {
        self.has_finished(self.stamped())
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
    pub(crate) fn record_event(&self, timed: bool) -> Result<Arc<EpochEvent>> {
        self.record_event_at(&self.end.lock(), timed)
    }

    fn record_event_at(&self, end: &End, timed: bool) -> Result<Arc<EpochEvent>> {
        match end {
            End::Open(stream) => {
                let _current = self.context.enter()?;
                let epoch = self.advance();
                let event = OwnedEvent::new(&self.context, timed)?;
                // SAFETY: the stream is open.
                unsafe { event.record(*stream)? };
                Ok(Arc::new(EpochEvent { event, epoch }))
            }
            End::Closed(recorded) => Ok(Arc::clone(recorded)),
            End::ClosedWithoutEvent(error) => Err(*error),
        }
    }

    /// Like [`Timeline::record_event`], for the runtime's own waits. It fails while other code
    /// captures the stream: the event would be part of that graph, and waiting for it would ruin
    /// the capture.
    fn record_uncaptured_event(&self, end: &End) -> Result<Arc<EpochEvent>> {
        match *end {
            End::Open(stream) if self.is_captured_elsewhere(stream)? => Err(CAPTURING),
            _ => self.record_event_at(end, false),
        }
    }

    /// Records a last event, because the stream is about to go. If that fails, it waits for the
    /// stream, since nothing could do so later.
    pub(crate) fn close(&self) {
        let mut end = self.end.lock();
        let recorded = self.record_uncaptured_event(&end);
        if let (End::Open(stream), Err(error)) = (&*end, &recorded)
            && *error != CAPTURING
            && self.drain(*stream).is_ok()
        {
            self.note_finished(u64::MAX);
        }
        *end = recorded.map_or_else(End::ClosedWithoutEvent, End::Closed);
    }

    /// Whether the stream has closed with no last event.
    fn is_closed_without_event(&self) -> bool {
        matches!(*self.end.lock(), End::ClosedWithoutEvent(_))
    }

    /// Whether the stream has closed and finished. This asks the driver, and notes the answer.
    pub(crate) fn is_over(&self) -> bool {
        match &*self.end.lock() {
            End::Closed(recorded) if recorded.event.is_reached() == Ok(true) => {
                self.note_finished(u64::MAX)
            }
            End::ClosedWithoutEvent(_) => return self.has_finished(u64::MAX),
            End::Open(_) | End::Closed(_) => return false,
        }
        true
    }

    /// Whether all the work queued so far has finished. This asks the driver, and notes the answer.
    pub(crate) fn is_idle(&self) -> bool {
        let end = self.end.lock();
        let End::Open(stream) = *end else {
            drop(end);
            return self.is_over();
        };
        let epoch = self.advance();
        // SAFETY: the lock keeps the stream open.
        let query = |driver: &Table| unsafe { driver.stream_query(stream) };
        let is_idle = self.is_captured_elsewhere(stream) == Ok(false)
            && outside_capture(&self.context, query).is_ok();
        if is_idle {
            self.note_finished(epoch);
        }
        is_idle
    }

    /// Learns, with no wait, whether the work that was queued at the last such call has finished.
    /// This is for a stream that the program never waits for.
    pub(crate) fn poll(&self) {
        let mut probe = self.probe.lock();
        if let Some(reached) = probe.take_if(|probe| probe.event.is_reached() == Ok(true)) {
            self.note_finished(reached.epoch);
        }
        if probe.is_none() {
            *probe = self.record_uncaptured_event(&self.end.lock()).ok();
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
            let recorded = self.record_uncaptured_event(&self.end.lock())?;
            recorded
                .event
                .wait()
                .map(|()| self.note_finished(recorded.epoch))
        })
    }

    /// Blocks until all the work queued so far has finished. The caller keeps `stream` open.
    pub(crate) fn drain(&self, stream: sys::Stream) -> Result<()> {
        let epoch = self.advance();
        // SAFETY: the stream is live.
        let wait = |driver: &Table| unsafe { driver.stream_synchronize(stream) };
        twice(|| outside_capture(&self.context, wait)).map(|()| self.note_finished(epoch))
    }

    /// Blocks until the work of `epoch` has finished, or a fatal error has stopped the context. If
    /// neither can be shown, this returns false, and the memory that the work uses must be leaked.
    pub(crate) fn wait_until_safe_to_free(&self, epoch: u64) -> bool {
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
        let recorded = other.record_uncaptured_event(&other.end.lock())?;
        self.follow(other, &recorded)
    }

    /// Makes this stream's later work follow `recorded`, which was recorded on `other`.
    pub(crate) fn follow(&self, other: &Arc<Self>, recorded: &EpochEvent) -> Result<()> {
        self.queue_wait(recorded)?;
        let mut follows = self.follows.lock();
        follows.retain(|(timeline, _)| timeline.strong_count() > 0);
        match follows
            .iter_mut()
            .find(|(t, _)| t.as_ptr() == Arc::as_ptr(other))
        {
            Some((_, seen)) => *seen = recorded.epoch.max(*seen),
            None => follows.push((Arc::downgrade(other), recorded.epoch)),
        }
        Ok(())
    }

    /// Like [`Timeline::follow`], but leaves `follows` alone. That is right for an event of another
    /// library's capture, which stands for no queued work.
    pub(crate) fn queue_wait(&self, recorded: &EpochEvent) -> Result<()> {
        let end = self.end.lock();
        let End::Open(stream) = *end else {
            return Ok(());
        };
        // SAFETY: the stream is open, and the event is live.
        let wait =
            |driver: &Table| unsafe { driver.stream_wait_event(stream, recorded.event.raw(), 0) };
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
