//! The latest events of one stream.

use std::collections::VecDeque;
use std::sync::Arc;

use anywarp_runtime::raw::{DeviceExt, OwnedEvent};
use anywarp_runtime::{Device, Result, Stream};
use parking_lot::Mutex;

use crate::engine::driver::on_stream;
use crate::engine::ids::STREAMS_PER_DEVICE;

/// A wait for work that is older than all of a stream's events uses the oldest one.
const EVENTS_PER_STREAM: usize = 16;
const MAX_IDLE_EVENTS: usize = EVENTS_PER_STREAM * STREAMS_PER_DEVICE;

/// For each stream, the number of the last work there that is followed.
pub(super) type VectorClock = Vec<u64>;

pub(super) struct RecordedEvent {
    pub(super) event: OwnedEvent,
    /// The last work before it on its stream.
    pub(super) number: u64,
    pub(super) clock: VectorClock,
}

pub(super) struct RecentEvents {
    /// Oldest first.
    events: VecDeque<RecordedEvent>,
    idle: Arc<IdleEvents>,
}

/// A device's events that no flow is using. Making and destroying those of all its streams would take as
/// long as a few hundred tasks.
#[derive(Default)]
struct IdleEvents(Mutex<Vec<RecordedEvent>>);

impl RecentEvents {
    pub(super) fn new(device: &Device) -> Self {
        Self {
            events: VecDeque::new(),
            idle: device.attachment(),
        }
    }

    /// The first event that follows the work `number`, if there is one.
    pub(super) fn after(&self, number: u64) -> Option<&RecordedEvent> {
        // It is nearly always one of the newest.
        let newest_first = self.events.iter().rev();
        newest_first.take_while(|e| e.number >= number).last()
    }

    /// Records an event after the work `number`. A full list gives up its oldest event for that.
    pub(super) fn record(&mut self, stream: &Stream, number: u64, clock: &[u64]) -> Result<()> {
        let is_full = self.events.len() == EVENTS_PER_STREAM;
        let oldest = self.events.pop_front_if(|_| is_full);
        let mut recorded = match oldest.or_else(|| self.idle.0.lock().pop()) {
            Some(reused) => reused,
            None => RecordedEvent {
                event: OwnedEvent::new(stream.device().context(), false)?,
                number,
                clock: VectorClock::new(),
            },
        };
        record(&recorded.event, stream)?;
        recorded.number = number;
        clock.clone_into(&mut recorded.clock);
        self.events.push_back(recorded);
        Ok(())
    }
}

impl Drop for RecentEvents {
    fn drop(&mut self) {
        let mut idle = self.idle.0.lock();
        let room = MAX_IDLE_EVENTS - idle.len();
        idle.extend(self.events.drain(..).take(room));
    }
}

pub(super) fn record(event: &OwnedEvent, stream: &Stream) -> Result<()> {
    // SAFETY: the event is live, and a wait for its earlier recording is not affected.
    unsafe { on_stream(stream, |driver, raw| driver.event_record(event.raw(), raw)) }
}
