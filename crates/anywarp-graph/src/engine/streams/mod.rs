//! The streams of a flow, and what each is known to follow.
//!
//! Queued work is named by a [`WorkId`]: its stream, and its number there. To make one stream follow
//! work on another, the pool has it wait for an event that comes after that work. Events are
//! recorded only when something needs them, and each stream keeps its latest few.
//!
//! Each stream also has a vector clock: for every other stream, the last work that it follows. An
//! event carries the clock of its stream, and a wait merges that into the waiter's. So if B has
//! waited for A, and C then waits for B, C's wait for A is left out.

mod choice;
mod events;
mod progress;

use std::cmp::Reverse;
use std::sync::Arc;

use anywarp_runtime::raw::{FailureMonitor, SchedulerStream};
use anywarp_runtime::{Device, Result, Stream};

use self::choice::StreamChooser;
use self::events::{RecentEvents, RecordedEvent, VectorClock};
pub(super) use self::progress::Checkpoint;
use super::driver::on_stream;
use super::ids::{FEW_TASK_STREAMS, STREAMS_PER_DEVICE, StreamSlot, TASK_STREAMS, WorkId};
use crate::{PacePolicy, Stats};

pub(super) struct StreamPool {
    streams: Vec<StreamState>,
    /// One for each device.
    choosers: Vec<StreamChooser>,
    policy: PacePolicy,
    /// Room for [`StreamPool::follow`], and otherwise empty.
    to_wait_for: Vec<WorkId>,
    /// The stream whose last id is the window's, and so stands for work that is not queued yet.
    reserved: Option<StreamSlot>,
    wait_count: u64,
    event_count: u64,
    rotation_count: u64,
}

#[derive(Default)]
struct StreamState {
    /// Most task streams are opened only once they are needed.
    open: Option<OpenStream>,
    /// The numbers of its last work, and of the last that is known to have finished.
    queued: u64,
    finished: u64,
    /// The number of its last work when the latest probe began.
    probed: u64,
    clock: VectorClock,
}

struct OpenStream {
    stream: Arc<SchedulerStream>,
    events: RecentEvents,
}

impl StreamPool {
    pub(super) fn new(policy: PacePolicy) -> Self {
        Self {
            streams: Vec::new(),
            choosers: Vec::new(),
            policy,
            to_wait_for: Vec::new(),
            reserved: None,
            wait_count: 0,
            event_count: 0,
            rotation_count: 0,
        }
    }

    pub(super) fn add_device(&mut self, device: &Device, monitor: &FailureMonitor) -> Result<()> {
        let new_stream = |index| {
            let is_needed = !(FEW_TASK_STREAMS..TASK_STREAMS).contains(&index);
            let open = is_needed.then(|| OpenStream::new(device, monitor));
            Ok(StreamState {
                open: open.transpose()?,
                ..StreamState::default()
            })
        };
        let streams: Result<Vec<_>> = (0..STREAMS_PER_DEVICE).map(new_stream).collect();
        self.streams.extend(streams?);
        self.choosers.push(StreamChooser::new());
        Ok(())
    }

    pub(super) fn cover_all(&self, monitor: &FailureMonitor) {
        for open in self.streams.iter().filter_map(|state| state.open.as_ref()) {
            monitor.cover(open.stream.stream());
        }
    }

    #[inline]
    fn open(&self, slot: StreamSlot) -> &OpenStream {
        let open = self.streams[slot.0].open.as_ref();
        open.expect("only open streams are chosen")
    }

    #[inline]
    pub(super) fn scheduler_stream(&self, slot: StreamSlot) -> &Arc<SchedulerStream> {
        &self.open(slot).stream
    }

    #[inline]
    pub(super) fn stream(&self, slot: StreamSlot) -> &Stream {
        self.open(slot).stream.stream()
    }

    /// Names the work that has just been queued on a stream.
    #[inline]
    pub(super) fn note_work(&mut self, slot: StreamSlot) -> WorkId {
        self.streams[slot.0].queued += 1;
        self.last_work(slot)
    }

    /// Names the window's work, which will be queued before [`StreamPool::end_reservation`].
    pub(super) fn reserve_work(&mut self, slot: StreamSlot) -> WorkId {
        self.reserved = Some(slot);
        self.note_work(slot)
    }

    pub(super) fn end_reservation(&mut self) {
        self.reserved = None;
    }

    #[inline]
    fn last_work(&self, slot: StreamSlot) -> WorkId {
        let number = self.streams[slot.0].queued;
        WorkId { slot, number }
    }

    /// Makes a stream's later work follow `after`. Gives whether `after` includes the stream's own
    /// last work.
    #[inline]
    pub(super) fn follow(
        &mut self,
        slot: StreamSlot,
        after: impl IntoIterator<Item = WorkId>,
    ) -> Result<bool> {
        let last = self.streams[slot.0].queued;
        let mut is_serial = false;
        after.into_iter().for_each(|id| {
            if id.slot == slot {
                is_serial |= id.number == last;
            } else if !self.already_follows(slot, id) {
                self.to_wait_for.push(id);
            }
        });
        if !self.to_wait_for.is_empty() {
            self.queue_waits(slot)?;
        }
        Ok(is_serial)
    }

    #[inline]
    fn already_follows(&self, slot: StreamSlot, id: WorkId) -> bool {
        let followed = self.streams[slot.0].clock.get(id.slot.0);
        self.is_known_finished(id) || followed.is_some_and(|&number| id.number <= number)
    }

    /// The newest work comes first, since a wait for it may imply the others.
    fn queue_waits(&mut self, slot: StreamSlot) -> Result<()> {
        let age = |id: &WorkId| self.streams[id.slot.0].queued - id.number;
        self.to_wait_for.sort_unstable_by_key(|id| Reverse(age(id)));
        while let Some(id) = self.to_wait_for.pop() {
            if !self.already_follows(slot, id) {
                self.queue_wait(slot, id)
                    .inspect_err(|_| self.to_wait_for.clear())?;
            }
        }
        Ok(())
    }

    fn queue_wait(&mut self, slot: StreamSlot, id: WorkId) -> Result<()> {
        self.record_event(id)?;
        let event = self.event_after(id).event.raw();
        // SAFETY: the event is live, and a wait touches no memory.
        unsafe {
            on_stream(self.stream(slot), |driver, stream| {
                driver.stream_wait_event(stream, event, 0)
            })?;
        }
        self.wait_count += 1;
        self.choosers[id.slot.device()].pace.note_wait();
        let mut clock = std::mem::take(&mut self.streams[slot.0].clock);
        clock.resize(self.streams.len(), 0);
        let recorded = self.event_after(id);
        for (followed, &implied) in clock.iter_mut().zip(&recorded.clock) {
            *followed = implied.max(*followed);
        }
        clock[id.slot.0] = recorded.number;
        self.streams[slot.0].clock = clock;
        Ok(())
    }

    /// Records an event, unless one follows `id` already.
    pub(super) fn record_event(&mut self, id: WorkId) -> Result<()> {
        let state = &mut self.streams[id.slot.0];
        if let Some(OpenStream { stream, events }) = &mut state.open
            && events.after(id.number).is_none()
        {
            let last_queued = state.queued - u64::from(self.reserved == Some(id.slot));
            events.record(stream.stream(), last_queued, &state.clock)?;
            self.event_count += 1;
        }
        Ok(())
    }

    /// The first event that follows `id`, which has been given to [`StreamPool::record_event`].
    fn event_after(&self, id: WorkId) -> &RecordedEvent {
        let recorded = self.open(id.slot).events.after(id.number);
        recorded.expect("an event has been recorded")
    }

    /// The last work on each stream.
    fn ends(&self) -> Vec<WorkId> {
        let slots = (0..self.streams.len()).map(StreamSlot);
        slots.map(|slot| self.last_work(slot)).collect()
    }

    /// A stream that follows all the work queued so far.
    pub(super) fn fence(&mut self) -> Result<&Stream> {
        let slot = StreamSlot::for_fences();
        self.follow(slot, self.ends())?;
        Ok(self.stream(slot))
    }

    pub(super) fn add_counts_to(&self, stats: &mut Stats) {
        stats.waits += self.wait_count;
        stats.events += self.event_count;
        stats.stream_rotations += self.rotation_count;
    }
}

impl OpenStream {
    fn new(device: &Device, monitor: &FailureMonitor) -> Result<Self> {
        let stream = SchedulerStream::new(device)?;
        monitor.cover(stream.stream());
        Ok(Self {
            stream: Arc::new(stream),
            events: RecentEvents::new(device),
        })
    }
}
