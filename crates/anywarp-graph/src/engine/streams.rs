//! The streams of a flow, and what each is known to follow.
//!
//! Queued work is named by a [`WorkId`]: its stream, and its number there. To make one stream follow
//! work on another, the pool has it wait for an event that comes after that work. Events are
//! recorded only when something needs them, and each stream keeps its latest few.
//!
//! Each stream also has a vector clock: for every other stream, the last work that it follows. An
//! event carries the clock of its stream, and a wait merges that into the waiter's. So if B has
//! waited for A, and C then waits for B, C's wait for A is left out.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use anywarp_runtime::raw::{DeviceExt, FailureMonitor, OwnedEvent, SchedulerStream};
use anywarp_runtime::{Device, Result, Stream};
use anywarp_sys::{CallError, Table};
use smallvec::SmallVec;

use super::driver::on_stream;
use super::ids::{STREAMS_PER_DEVICE, StreamSlot, TASK_STREAMS, WorkId};
use super::pace::Pace;
use crate::{PacePolicy, Stats};

/// A wait for work that is older than all of a stream's events uses the oldest one.
const EVENTS_PER_STREAM: usize = 16;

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

struct StreamState {
    stream: Arc<SchedulerStream>,
    /// The numbers of its last work, and of the last that is known to have finished.
    queued: u64,
    finished: u64,
    /// The number of its last work when the latest probe began.
    probed: u64,
    clock: VectorClock,
    /// Oldest first.
    events: VecDeque<RecordedEvent>,
}

/// For each stream, the number of the last work there that is followed.
type VectorClock = SmallVec<[u64; STREAMS_PER_DEVICE]>;

struct RecordedEvent {
    event: OwnedEvent,
    /// The last work before it on its stream.
    number: u64,
    clock: VectorClock,
}

/// An event after the last work of each stream that had any left. Unlike a stream's own events, these
/// stay where they are however much is queued later.
pub(super) struct Checkpoint(Vec<(WorkId, OwnedEvent)>);

/// What decides the stream of a device's next task. Streams are counted within the device.
#[derive(Default)]
struct StreamChooser {
    pace: Pace,
    /// The stream of the last task.
    latest: usize,
    /// The last stream that was taken in rotation.
    rotation: usize,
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
        let new_stream = |_| {
            let stream = SchedulerStream::new(device)?;
            monitor.cover(stream.stream());
            Ok(StreamState {
                stream: Arc::new(stream),
                queued: 0,
                finished: 0,
                probed: 0,
                clock: VectorClock::new(),
                events: VecDeque::new(),
            })
        };
        let streams: Result<Vec<_>> = (0..STREAMS_PER_DEVICE).map(new_stream).collect();
        self.streams.extend(streams?);
        self.choosers.push(StreamChooser::default());
        Ok(())
    }

    pub(super) fn cover_all(&self, monitor: &FailureMonitor) {
        for state in &self.streams {
            monitor.cover(state.stream.stream());
        }
    }

    #[inline]
    pub(super) fn scheduler_stream(&self, slot: StreamSlot) -> &Arc<SchedulerStream> {
        &self.streams[slot.0].stream
    }

    #[inline]
    pub(super) fn stream(&self, slot: StreamSlot) -> &Stream {
        self.streams[slot.0].stream.stream()
    }

    /// The stream for work that follows `after`. While the device keeps up, that is the last task's.
    /// Otherwise it is one that ends with some of `after`, or else the next in rotation.
    #[inline]
    pub(super) fn choose(
        &mut self,
        device: usize,
        after: impl IntoIterator<Item = WorkId>,
    ) -> StreamSlot {
        let chooser = &mut self.choosers[device];
        if chooser.pace.spreads(&self.policy) {
            let first = StreamSlot::new(device, 0).0;
            let ends_task_stream = |id: &WorkId| {
                (first..first + TASK_STREAMS).contains(&id.slot.0)
                    && id.number == self.streams[id.slot.0].queued.max(1)
            };
            chooser.latest = match after.into_iter().find(ends_task_stream) {
                Some(id) => id.slot.0 - first,
                None => {
                    self.rotation_count += 1;
                    chooser.rotation = (chooser.rotation + 1) % TASK_STREAMS;
                    chooser.rotation
                }
            };
        }
        StreamSlot::new(device, chooser.latest)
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

    /// Tells the device's [`Pace`] of a task that was launched by itself, and does what it asks.
    #[inline]
    pub(super) fn note_launch(&mut self, task: WorkId, is_serial: bool) -> Result<()> {
        let device = task.slot.device();
        let pace = &mut self.choosers[device].pace;
        let next = pace.note_launch(is_serial, &self.policy);
        if next.needs_event {
            self.event_after(task)?;
        }
        if next.starts_probe {
            self.start_probe(device)?;
        } else if next.ends_probe {
            self.end_probe(device)?;
        }
        Ok(())
    }

    fn start_probe(&mut self, device: usize) -> Result<()> {
        for index in 0..TASK_STREAMS {
            let last = self.last_work(StreamSlot::new(device, index));
            let chooser = &self.choosers[device];
            let is_probed = index == chooser.latest || chooser.pace.probes_every_stream();
            if is_probed && !self.is_known_finished(last) {
                self.event_after(last)?;
                self.streams[last.slot.0].probed = last.number;
            }
        }
        Ok(())
    }

    fn end_probe(&mut self, device: usize) -> Result<()> {
        let mut has_passed = true;
        for slot in (0..TASK_STREAMS).map(|index| StreamSlot::new(device, index)) {
            let number = self.streams[slot.0].probed;
            has_passed = has_passed && self.has_finished(WorkId { slot, number })?;
        }
        let pace = &mut self.choosers[device].pace;
        let kept_up = pace.keeps_up();
        pace.note_probe(has_passed, &self.policy);
        match (kept_up, pace.keeps_up()) {
            (false, true) => log::debug!("device {device} keeps up, so tasks stay on one stream"),
            (true, false) => log::debug!("device {device} lags, so tasks spread over its streams"),
            _ => {}
        }
        Ok(())
    }

    /// Forgets how fast the devices were, since what comes next may be other work.
    pub(super) fn reset_pace(&mut self) {
        for chooser in &mut self.choosers {
            chooser.pace.reset();
        }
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
    pub(super) fn is_known_finished(&self, id: WorkId) -> bool {
        id.number <= self.streams[id.slot.0].finished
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
        let recorded = self.event_after(id)?;
        let event = recorded.event.raw();
        let number = recorded.number;
        let implied = VectorClock::from_slice(&recorded.clock);
        // SAFETY: the event is live, and a wait touches no memory.
        unsafe {
            on_stream(self.stream(slot), |driver, stream| {
                driver.stream_wait_event(stream, event, 0)
            })?;
        }
        self.wait_count += 1;
        self.choosers[id.slot.device()].pace.note_wait();
        let stream_count = self.streams.len();
        let clock = &mut self.streams[slot.0].clock;
        clock.resize(stream_count, 0);
        for (followed, implied) in clock.iter_mut().zip(implied) {
            *followed = implied.max(*followed);
        }
        clock[id.slot.0] = number;
        Ok(())
    }

    /// Puts an event right after work that has just been queued, for later questions about it.
    pub(super) fn record_event(&mut self, id: WorkId) -> Result<()> {
        self.event_after(id).map(drop)
    }

    /// The first event that follows `id`, which is recorded now if there is none.
    fn event_after(&mut self, id: WorkId) -> Result<&RecordedEvent> {
        let state = &mut self.streams[id.slot.0];
        if state.events.back().is_none_or(|e| e.number < id.number) {
            let last_queued = state.queued - u64::from(self.reserved == Some(id.slot));
            state.record_event(last_queued)?;
            self.event_count += 1;
        }
        Ok(&state.events[state.events.partition_point(|e| e.number < id.number)])
    }

    /// Whether the work has finished. This does not block.
    pub(super) fn has_finished(&mut self, id: WorkId) -> Result<bool> {
        self.ask_event(id, OwnedEvent::is_reached)?;
        Ok(self.is_known_finished(id))
    }

    /// Blocks until the work has finished.
    pub(super) fn wait(&mut self, ids: impl IntoIterator<Item = WorkId>) -> Result<()> {
        let wait = |event: &OwnedEvent| event.wait().map(|()| true);
        ids.into_iter().try_for_each(|id| self.ask_event(id, wait))
    }

    /// Blocks until all work has finished. A failure on one stream does not skip the others.
    pub(super) fn synchronize(&mut self) -> Result<()> {
        let waits = self.ends().into_iter().map(|end| self.wait([end]));
        waits.fold(Ok(()), Result::and)
    }

    /// Unless `id` is known to have finished, asks whether its event is reached, and notes a yes.
    fn ask_event(
        &mut self,
        id: WorkId,
        is_reached: impl FnOnce(&OwnedEvent) -> Result<bool, CallError>,
    ) -> Result<()> {
        if self.is_known_finished(id) {
            return Ok(());
        }
        self.event_after(id)?;
        let state = &self.streams[id.slot.0];
        let recorded = &state.events[state.events.partition_point(|e| e.number < id.number)];
        let mut answer = false;
        let ask = |_: &Table, _| is_reached(&recorded.event).map(|is| answer = is);
        // SAFETY: nothing is queued.
        unsafe { on_stream(state.stream.stream(), ask)? };
        if answer {
            let followed = VectorClock::from_slice(&recorded.clock);
            self.streams[id.slot.0].finished = recorded.number;
            for (state, number) in self.streams.iter_mut().zip(followed) {
                state.finished = state.finished.max(number);
            }
        }
        Ok(())
    }

    /// Marks the work so far, none of which may be held.
    pub(super) fn checkpoint(&mut self) -> Result<Checkpoint> {
        let mut events = Vec::new();
        for end in self.ends() {
            if !self.is_known_finished(end) {
                let stream = self.stream(end.slot);
                let event = OwnedEvent::new(stream.device().context(), false)?;
                // SAFETY: the event is live.
                unsafe { on_stream(stream, |driver, raw| driver.event_record(event.raw(), raw))? };
                events.push((end, event));
            }
        }
        Ok(Checkpoint(events))
    }

    /// Whether all the work before a checkpoint has finished. This does not block.
    pub(super) fn has_reached(&mut self, checkpoint: &mut Checkpoint) -> bool {
        checkpoint.0.retain(|(end, event)| {
            let finished = &mut self.streams[end.slot.0].finished;
            if *finished < end.number && matches!(event.is_reached(), Ok(true)) {
                *finished = end.number;
            }
            *finished < end.number
        });
        checkpoint.0.is_empty()
    }

    /// Fails if work on any device has faulted. This does not block.
    pub(super) fn check_for_fault(&self) -> Result<()> {
        // SAFETY: the stream is live.
        let query = |driver: &Table, stream| match unsafe { driver.stream_query(stream) } {
            Err(error) if error.status.is_fatal() => Err(error),
            _ => Ok(()),
        };
        let mut slots = (0..self.choosers.len()).map(StreamSlot::for_blocking_copies);
        // SAFETY: nothing is queued.
        slots.try_for_each(|slot| unsafe { on_stream(self.stream(slot), query) })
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

impl StreamState {
    /// Records an event after the work `number`. A full list gives up its oldest event for that.
    fn record_event(&mut self, number: u64) -> Result<()> {
        let stream = self.stream.stream();
        let is_full = self.events.len() == EVENTS_PER_STREAM;
        let event = match self.events.pop_front_if(|_| is_full) {
            Some(oldest) => oldest.event,
            None => OwnedEvent::new(stream.device().context(), false)?,
        };
        // SAFETY: the event is live, and a wait for its earlier recording is not affected.
        unsafe { on_stream(stream, |driver, raw| driver.event_record(event.raw(), raw))? };
        self.events.push_back(RecordedEvent {
            event,
            number,
            clock: VectorClock::from_slice(&self.clock),
        });
        Ok(())
    }
}
