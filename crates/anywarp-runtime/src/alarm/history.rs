//! What a stream's next work depends on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anywarp_sys::CallError;
use parking_lot::Mutex;

use super::failure::{Launcher, Subject, delivered_so_far};
use super::id::{AtomicStreamId, StreamId, ThreadId};
use super::provenance::{Launches, Provenance};
use super::series::{End, Kind, Series};
use super::{Alarms, MOST_FAILURES, WaitOutcome};
use crate::timeline::Timeline;

/// The provenance of one stream's work so far.
pub(crate) struct History {
    id: AtomicStreamId,
    /// Whether a kernel has been given a position since the stream began.
    has_launched: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    provenance: Provenance,
    /// How many stamps have been given out.
    serial: u64,
    /// The failures that new work no longer inherits, and that this stream must still deliver.
    pending: Vec<PendingFailure>,
    /// The value of `delivered_so_far` when `pending` was last brought up to date.
    delivered: u64,
    /// The thread that last launched in the stream's own series.
    thread: Option<ThreadId>,
    /// The timeline of that launch, and the position that follows it.
    last_launch: Option<(Arc<Timeline>, u64)>,
}

/// A failure that poisoned earlier work on the stream, and was delivered through another stream, a
/// buffer or an event.
struct PendingFailure {
    series: Arc<Series>,
    /// The serial number of the last stamp that has it.
    after: u64,
}

/// Work that has been queued, and what it depends on.
#[derive(Clone)]
pub(crate) struct Stamp {
    pub(crate) stream: StreamId,
    /// Its place among the stream's stamps.
    pub(crate) serial: u64,
    pub(crate) provenance: Provenance,
}

impl History {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            id: AtomicStreamId::new(),
            has_launched: AtomicBool::new(false),
            state: Mutex::default(),
        })
    }

    #[inline]
    pub(crate) fn id(&self) -> StreamId {
        self.id.get()
    }

    /// Whether work needs a stamp even if it uses none of the runtime's memory. A scheduler's
    /// streams do not, which saves each of its tasks a lock.
    #[inline]
    pub(crate) fn stamps_all_work(&self) -> bool {
        self.has_launched.load(Ordering::Relaxed)
    }

    /// The serial number of the latest stamp.
    pub(crate) fn serial(&self) -> u64 {
        self.state.lock().serial
    }

    /// Whether each launch that the stream depends on has succeeded, or had its failure delivered.
    pub(super) fn is_resolved(&self) -> bool {
        let state = self.state.lock();
        if let (Some(own), Some((timeline, _))) = (&state.provenance.own, &state.last_launch)
            && timeline.is_over()
        {
            own.series.verify(own.last);
        }
        !state.provenance.passes_anything_on()
    }

    /// The address of the record for the next launch, and that launch's position.
    #[inline]
    pub(crate) fn next_launch(
        &self,
        alarms: &Alarms,
        timeline: &Arc<Timeline>,
    ) -> Result<(u64, u16), CallError> {
        let thread = ThreadId::current();
        self.has_launched.store(true, Ordering::Relaxed);
        let state = &mut *self.state.lock();
        let has_room =
            |own: &Launches| own.last < u16::MAX.into() && own.series.known_failure().is_none();
        if !state.provenance.own.as_ref().is_some_and(has_room) {
            state.end_series();
        }
        let own = match &mut state.provenance.own {
            Some(own) => own,
            none => none.insert(Launches {
                series: alarms.begin(Kind::Stream)?,
                last: 0,
            }),
        };
        if state.thread.replace(thread) != Some(thread) {
            let stream = self.id();
            own.series.set_launcher(Launcher { thread, stream });
        }
        own.last = own.series.advance();
        match &mut state.last_launch {
            Some((known, position)) if Arc::ptr_eq(known, timeline) => *position = own.last + 1,
            other => *other = Some((Arc::clone(timeline), own.last + 1)),
        }
        Ok((own.series.record().address(), own.last as u16))
    }

    /// Stamps work that has just been queued, and that depends on `inputs` too.
    #[inline]
    pub(crate) fn note_work(&self, inputs: &[Provenance]) -> Stamp {
        let mut state = self.state.lock();
        let delivered = delivered_so_far();
        if state.delivered != delivered {
            state.delivered = delivered;
            state.move_delivered_to_pending(self.id());
        }
        for input in inputs {
            state.provenance.inherit(input);
        }
        state.stamp(self.id())
    }

    /// Notes that the stream's later work follows the work that has `stamp`.
    #[inline]
    pub(crate) fn follow(&self, stamp: &Stamp) {
        if !stamp.provenance.has_succeeded() {
            self.note_work(std::slice::from_ref(&stamp.provenance));
        }
    }

    /// Makes the stream's later work depend on `provenance`.
    pub(crate) fn depend_on(&self, provenance: &Provenance) {
        self.state.lock().provenance.inherit(provenance);
    }

    /// Stamps the work so far, for an event or a wait.
    #[inline]
    pub(crate) fn stamp(&self) -> Stamp {
        self.state.lock().stamp(self.id())
    }

    /// Adds the failures that were pending when the stream gave out the stamp numbered `serial`.
    #[inline]
    pub(crate) fn deliver_pending(&self, serial: u64, subject: Subject, outcome: &mut WaitOutcome) {
        let state = self.state.lock();
        let earlier = state.pending.iter().filter(|entry| entry.after < serial);
        for failure in earlier.filter_map(|entry| entry.series.known_failure()) {
            if failure.deliver_pending(self.id(), subject) {
                outcome.add(failure);
            }
        }
    }

    /// Stops keeping this work's failures for the other threads that launched on this stream.
    pub(crate) fn remove_launchers(&self, stamp: &Stamp) {
        let state = self.state.lock();
        let pending = state
            .pending
            .iter()
            .filter_map(|s| s.series.known_failure());
        for failure in stamp.provenance.failures().chain(pending) {
            failure.remove_launchers(stamp.stream);
        }
    }

    /// Begins again, as a new stream that depends on nothing.
    pub(crate) fn restart(&self) {
        let mut state = self.state.lock();
        state.end_series();
        state.provenance = Provenance::default();
        state.pending.clear();
        self.has_launched.store(false, Ordering::Relaxed);
        self.id.renew();
    }
}

impl State {
    /// A position is taken both before a launch and after it. So if another thread verifies the
    /// first one too early, the stamp still follows the kernel.
    #[inline]
    fn stamp(&mut self, stream: StreamId) -> Stamp {
        if let Some(own) = &mut self.provenance.own {
            own.last = own.series.advance();
        }
        self.serial += 1;
        Stamp {
            stream,
            serial: self.serial,
            provenance: self.provenance.clone(),
        }
    }

    #[cold]
    fn end_series(&mut self) {
        if let Some(own) = &self.provenance.own {
            let end = self.last_launch.take().map(|(timeline, position)| End {
                position,
                epoch: timeline.epoch(),
                timeline,
            });
            own.series.end(end);
            self.provenance.move_own_to_inherited();
            self.thread = None;
        }
    }

    #[cold]
    fn move_delivered_to_pending(&mut self, stream: StreamId) {
        let own = self.provenance.own.as_ref();
        if own.is_some_and(|own| own.series.known_failure().is_some()) {
            self.end_series();
        }
        let after = self.serial;
        let delivered = self.provenance.take_delivered().into_iter();
        self.pending
            .extend(delivered.map(|series| PendingFailure { series, after }));
        self.pending.retain(|entry| {
            let failure = entry.series.known_failure();
            failure.is_some_and(|failure| failure.is_pending_on(stream))
        });
        let excess = self.pending.len().saturating_sub(MOST_FAILURES);
        self.pending.drain(..excess);
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.end_series();
    }
}

impl Stamp {
    /// Ends a wait for an event with this stamp, which was recorded on the stream of `history`.
    pub(crate) fn check(
        &self,
        alarms: &Alarms,
        history: &History,
        is_shared: bool,
    ) -> crate::Result<()> {
        let mut outcome = WaitOutcome::default();
        self.deliver(history, Subject::Event, &mut outcome);
        if is_shared {
            alarms.deliver_foreign_graph_failure(&mut outcome);
        }
        outcome.into_result()
    }

    /// Adds the failures that a finished wait for this work must return.
    pub(crate) fn deliver(&self, history: &History, subject: Subject, outcome: &mut WaitOutcome) {
        self.provenance.verify();
        self.provenance.deliver(self.stream, subject, outcome);
        history.deliver_pending(self.serial, subject, outcome);
    }

    /// Makes the stamp depend on no launch, so that waits for it cannot fail.
    pub(crate) fn clear(&mut self) {
        self.provenance = Provenance::default();
        self.serial = 0;
    }
}
