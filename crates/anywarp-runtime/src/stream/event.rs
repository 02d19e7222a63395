//! Points in a stream.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Mode, Sink, Stream, StreamExt};
use crate::alarm::{History, Stamp};
use crate::device::DeviceState;
use crate::graph::Capture;
use crate::timeline::{EpochEvent, Timeline};
use crate::{Error, Result};

/// A point in a stream, which is reached when all the work queued before it has finished.
///
/// In async code, `event.await` waits for it without blocking the thread.
#[derive(Clone)]
pub struct Event {
    pub(super) device_state: Arc<DeviceState>,
    pub(super) timeline: Arc<Timeline>,
    pub(super) epoch_event: Arc<EpochEvent>,
    history: Arc<History>,
    pub(super) stamp: Stamp,
    place: Place,
}

/// What an event is a point in.
#[derive(Clone)]
enum Place {
    Stream,
    OurGraph(Arc<Capture>),
    AnothersGraph,
}

impl Stream {
    /// An event after all the work queued so far.
    pub fn record(&self) -> Result<Event> {
        self.record_event(false)
    }

    /// Like [`Stream::record`], and also notes the time, for [`Event::since`].
    pub fn record_timed(&self) -> Result<Event> {
        self.record_event(true)
    }

    /// Where an event that is recorded now would be.
    fn place(&self) -> Result<Place> {
        match &self.queue.sink {
            Sink::Driver if self.mode()? == Mode::Running => Ok(Place::Stream),
            Sink::Driver => Ok(Place::AnothersGraph),
            Sink::Capture(capture) => Ok(Place::OurGraph(Arc::clone(capture))),
            Sink::Scheduler(_) => Err(Error::Capture(
                "a batched or recorded task cannot use events or forks",
            )),
        }
    }

    fn record_event(&self, timed: bool) -> Result<Event> {
        let place = self.place()?;
        let queue = &self.queue;
        let stamp = queue.history.stamp();
        let epoch_event = queue.timeline.record_event(timed);
        Ok(Event {
            device_state: Arc::clone(&self.device_state),
            timeline: Arc::clone(&queue.timeline),
            epoch_event: epoch_event.map_err(|error| self.device_state.explain(error))?,
            history: Arc::clone(&queue.history),
            stamp,
            place,
        })
    }

    /// Makes this stream's later work wait for `event`, which may be from another device of the
    /// same driver. The host does not wait.
    pub fn wait(&self, event: &Event) -> Result<()> {
        if !self.device_state.shares_driver_with(&event.device_state) {
            return Err(self
                .device_state
                .cannot_use("the event", &event.device_state));
        }
        let timeline = &self.queue.timeline;
        let waited = match (self.place()?, &event.place) {
            (Place::Stream, Place::Stream) => {
                let followed = timeline.follow(&event.timeline, &event.epoch_event);
                followed.map(|()| self.queue.history.follow(&event.stamp))
            }
            (Place::OurGraph(ours), Place::OurGraph(its)) if Arc::ptr_eq(&ours, its) => {
                timeline.follow(&event.timeline, &event.epoch_event)
            }
            // The driver would fail the capture, since a graph cannot wait for work outside it.
            (Place::AnothersGraph, Place::Stream) => event.epoch_event.event.wait(),
            (Place::Stream | Place::AnothersGraph, Place::AnothersGraph)
                if !self.is_the_devices_own() =>
            {
                timeline.share();
                timeline.queue_wait(&event.epoch_event)
            }
            _ => {
                return Err(Error::Capture(
                    "an event cannot cross into or out of a capture; branch with `Stream::fork`",
                ));
            }
        };
        waited.map_err(|error| self.device_state.explain(error))
    }
}

impl Event {
    /// Blocks until the event is reached.
    pub fn synchronize(&self) -> Result<()> {
        self.require_real()?;
        self.epoch_event
            .event
            .wait()
            .map_err(|error| self.device_state.explain(error))?;
        self.note_reached()
    }

    /// Whether the event has been reached. This does not block.
    pub fn is_reached(&self) -> Result<bool> {
        self.require_real()?;
        let reached = self
            .epoch_event
            .event
            .is_reached()
            .map_err(|e| self.device_state.explain(e))?;
        if reached {
            self.note_reached()?;
        }
        Ok(reached)
    }

    /// The device's time from `start` to this event, or zero if this one came first. It waits for
    /// both, and both must be from [`Stream::record_timed`].
    pub fn since(&self, start: &Self) -> Result<Duration> {
        if !Arc::ptr_eq(&self.device_state, &start.device_state) {
            return Err(self
                .device_state
                .cannot_use("the event", &start.device_state));
        }
        start.synchronize()?;
        self.synchronize()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are live, and `milliseconds` is valid for the write.
        self.device_state.call(|driver| unsafe {
            driver.event_elapsed_time(
                &mut milliseconds,
                start.epoch_event.event.raw(),
                self.epoch_event.event.raw(),
            )
        })?;
        Ok(Duration::from_secs_f64(
            f64::from(milliseconds.max(0.0)) / 1e3,
        ))
    }

    /// The `CUevent`, for other libraries to wait on. It is valid while this event lives.
    pub fn raw(&self) -> *mut c_void {
        self.epoch_event.event.raw().as_raw()
    }

    /// Makes this value stand for its point in time alone. Waits for it then neither give nor pass
    /// on the failures of the kernels before it. Its clones are not changed.
    pub fn forget_failures(&mut self) {
        self.stamp.clear();
    }

    fn note_reached(&self) -> Result<()> {
        self.timeline.note_finished(self.epoch_event.epoch);
        self.stamp.check(
            &self.device_state.alarms,
            &self.history,
            self.timeline.is_shared(),
        )
    }

    fn require_real(&self) -> Result<()> {
        match self.place {
            Place::Stream => Ok(()),
            _ => Err(Error::Capture("the host cannot wait for a captured event")),
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.epoch_event.event.raw().fmt(f)
    }
}
