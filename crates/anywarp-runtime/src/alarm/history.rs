//! What a stream's next work depends on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anywarp_sys::CallError;
use parking_lot::Mutex;

use super::failure::{Launcher, Subject, reported_so_far};
use super::id::{AtomicStreamId, StreamId, ThreadId};
use super::provenance::{Launches, Provenance};
use super::series::{End, Kind, Series};
use super::{Alarms, MOST_FAILURES, Verdict};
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
    shed: Vec<Shed>,
    /// The count of reported failures when they were last shed.
    reported: u64,
    /// The thread that last launched in the stream's own series.
    thread: Option<ThreadId>,
    /// The timeline of that launch, and the position that follows it.
    last_launch: Option<(Arc<Timeline>, u64)>,
}

/// A failure that poisoned earlier work on the stream, and was reported through something else.
struct Shed {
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

    /// Whether all that the stream depends on is known to be sound, or has been reported.
    pub(super) fn is_spent(&self) -> bool {
        let state = self.state.lock();
        if let (Some(own), Some((timeline, _))) = (&state.provenance.own, &state.last_launch)
            && timeline.is_over()
        {
            own.series.verify(own.last);
        }
        !state.provenance.is_inherited()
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
            own.series.hand_to(Launcher { thread, stream });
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
        let reported = reported_so_far();
        if state.reported != reported {
            state.reported = reported;
            state.shed_reported(self.id());
        }
        for input in inputs {
            state.provenance.inherit(input);
        }
        state.stamp(self.id())
    }

    /// Notes that the stream's later work follows the work that has `stamp`.
    #[inline]
    pub(crate) fn follow(&self, stamp: &Stamp) {
        if !stamp.provenance.is_sound() {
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

    /// Adds the failures that the stream still owed when it gave out the stamp numbered `serial`.
    #[inline]
    pub(crate) fn tell_late(&self, serial: u64, subject: Subject, verdict: &mut Verdict) {
        let state = self.state.lock();
        let earlier = state.shed.iter().filter(|shed| shed.after < serial);
        for failure in earlier.filter_map(|shed| shed.series.known_failure()) {
            if failure.tell_late(self.id(), subject) {
                verdict.add(failure);
            }
        }
    }

    /// Takes it that the thread that has just been told speaks for all who launched here.
    pub(crate) fn excuse_launchers(&self, stamp: &Stamp) {
        let state = self.state.lock();
        let shed = state.shed.iter().filter_map(|s| s.series.known_failure());
        for failure in stamp.provenance.failures().chain(shed) {
            failure.excuse_launchers(stamp.stream);
        }
    }

    /// Begins again, as a new stream that depends on nothing.
    pub(crate) fn restart(&self) {
        let mut state = self.state.lock();
        state.end_series();
        state.provenance = Provenance::default();
        state.shed.clear();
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
            self.provenance.disown();
            self.thread = None;
        }
    }

    #[cold]
    fn shed_reported(&mut self, stream: StreamId) {
        let own = self.provenance.own.as_ref();
        if own.is_some_and(|own| own.series.known_failure().is_some()) {
            self.end_series();
        }
        let after = self.serial;
        let reported = self.provenance.shed_reported().into_iter();
        self.shed
            .extend(reported.map(|series| Shed { series, after }));
        self.shed.retain(|shed| {
            let failure = shed.series.known_failure();
            failure.is_some_and(|failure| failure.is_owed_by(stream))
        });
        let excess = self.shed.len().saturating_sub(MOST_FAILURES);
        self.shed.drain(..excess);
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
        let mut verdict = Verdict::default();
        self.tell(history, Subject::Event, &mut verdict);
        if is_shared {
            alarms.tell_unseen(&mut verdict);
        }
        verdict.into_result()
    }

    /// Adds the failures that a finished wait for this work must return.
    pub(crate) fn tell(&self, history: &History, subject: Subject, verdict: &mut Verdict) {
        self.provenance.verify();
        self.provenance.tell(self.stream, subject, verdict);
        history.tell_late(self.serial, subject, verdict);
    }

    pub(crate) fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    /// The same work, as if it depended on nothing.
    pub(crate) fn clear(&mut self) {
        self.provenance = Provenance::default();
        self.serial = 0;
    }
}
