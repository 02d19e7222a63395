//! How far the streams have got: the host's questions, and its waits.

use std::collections::BTreeSet;

use anywarp_runtime::raw::{DeviceExt, OwnedEvent};
use anywarp_runtime::{Event, Result};
use anywarp_sys::{CallError, Table};

use super::StreamPool;
use super::events;
use crate::engine::driver::on_stream;
use crate::engine::ids::{StreamSlot, WorkId};

/// An event after the last work of each stream that had any left. Unlike a stream's own events, these
/// stay where they are however much is queued later.
pub(in crate::engine) struct Checkpoint(Vec<(WorkId, OwnedEvent)>);

impl StreamPool {
    #[inline]
    pub(in crate::engine) fn is_known_finished(&self, id: WorkId) -> bool {
        id.number <= self.streams[id.slot.0].finished
    }

    /// Whether the work has finished. This does not block.
    pub(in crate::engine) fn has_finished(&mut self, id: WorkId) -> Result<bool> {
        self.ask_event(id, OwnedEvent::is_reached)?;
        Ok(self.is_known_finished(id))
    }

    /// Blocks until the work has finished.
    pub(in crate::engine) fn wait(&mut self, ids: impl IntoIterator<Item = WorkId>) -> Result<()> {
        let wait = |event: &OwnedEvent| event.wait().map(|()| true);
        ids.into_iter().try_for_each(|id| self.ask_event(id, wait))
    }

    /// Blocks until all work has finished. A failure on one stream does not skip the others.
    pub(in crate::engine) fn synchronize(&mut self) -> Result<()> {
        let unfinished = self
            .ends()
            .into_iter()
            .filter(|&end| !self.is_known_finished(end));
        // Asking about a stream costs several times as much as making another wait for it. If this fails,
        // each is still asked about below.
        if unfinished.count() > 2 && self.fence().is_ok() {
            let fence = self.note_work(StreamSlot::for_fences());
            let _ = self.wait([fence]);
        }
        let waits = self.ends().into_iter().map(|end| self.wait([end]));
        waits.fold(Ok(()), Result::and)
    }

    /// Tells the streams whose work has all finished. No more may be queued, but frees.
    pub(in crate::engine) fn note_idle_streams(&self) {
        for state in self
            .streams
            .iter()
            .filter(|state| state.finished >= state.queued)
        {
            if let Some(open) = &state.open {
                // SAFETY: all that the flow has queued there has an id, and has finished.
                unsafe { open.stream.note_idle() };
            }
        }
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
        self.record_event(id)?;
        let recorded = self.event_after(id);
        let mut answer = false;
        let ask = |_: &Table, _| is_reached(&recorded.event).map(|is| answer = is);
        // SAFETY: nothing is queued.
        unsafe { on_stream(self.stream(id.slot), ask)? };
        if answer {
            let followed = recorded.clock.clone();
            self.streams[id.slot.0].finished = recorded.number;
            for (state, number) in self.streams.iter_mut().zip(followed) {
                state.finished = state.finished.max(number);
            }
        }
        Ok(())
    }

    /// For each stream that has some of this work left, its last work and an event after that.
    pub(in crate::engine) fn events_after(
        &self,
        ids: impl IntoIterator<Item = WorkId>,
    ) -> Result<Vec<(WorkId, Event)>> {
        let unfinished = ids.into_iter().filter(|&id| !self.is_known_finished(id));
        let slots: BTreeSet<_> = unfinished.map(|id| id.slot.0).collect();
        let mark = |slot| {
            let mut event = self.stream(slot).record()?;
            event.forget_failures();
            Ok((self.last_work(slot), event))
        };
        slots.into_iter().map(StreamSlot).map(mark).collect()
    }

    pub(in crate::engine) fn note_finished(&mut self, id: WorkId) {
        let finished = &mut self.streams[id.slot.0].finished;
        *finished = id.number.max(*finished);
    }

    /// Marks the work so far, none of which may be held.
    pub(in crate::engine) fn checkpoint(&mut self) -> Result<Checkpoint> {
        let mut events = Vec::new();
        for end in self.ends() {
            if !self.is_known_finished(end) {
                let stream = self.stream(end.slot);
                let event = OwnedEvent::new(stream.device().context(), false)?;
                events::record(&event, stream)?;
                events.push((end, event));
            }
        }
        Ok(Checkpoint(events))
    }

    /// Whether all the work before a checkpoint has finished. This does not block.
    pub(in crate::engine) fn has_reached(&mut self, checkpoint: &mut Checkpoint) -> bool {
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
    pub(in crate::engine) fn check_for_fault(&self) -> Result<()> {
        // SAFETY: the stream is live.
        let query = |driver: &Table, stream| match unsafe { driver.stream_query(stream) } {
            Err(error) if error.status.is_fatal() => Err(error),
            _ => Ok(()),
        };
        let mut slots = (0..self.choosers.len()).map(StreamSlot::for_blocking_copies);
        // SAFETY: nothing is queued.
        slots.try_for_each(|slot| unsafe { on_stream(self.stream(slot), query) })
    }
}
