//! The times of tasks and copies, while a flow is traced.

use std::time::{Duration, Instant};

use anywarp_runtime::{Device, Event};

use super::ids::StreamSlot;
use super::streams::StreamPool;
use crate::error::Result;
use crate::hazards::AccessMode;
use crate::report::{Span, Trace};

pub(super) struct Tracer {
    began: Instant,
    /// One for each device.
    origins: Vec<Origin>,
    /// For each span, its start and its end.
    timestamps: Vec<[Timestamp; 2]>,
    trace: Trace,
}

/// An event whose time on the host's clock is known. The device's other events are measured from it.
pub(super) struct Origin {
    event: Event,
    time: Duration,
}

pub(super) enum Timestamp {
    Host(Duration),
    Device(StreamSlot, Event),
}

impl Tracer {
    pub(super) fn new() -> Self {
        Self {
            began: Instant::now(),
            origins: Vec::new(),
            timestamps: Vec::new(),
            trace: Trace::default(),
        }
    }

    pub(super) fn measure_origin(&self, device: &Device) -> Result<Origin> {
        let event = device.new_stream()?.record_timed()?;
        event.synchronize()?;
        let time = self.began.elapsed();
        Ok(Origin { event, time })
    }

    pub(super) fn add_device(&mut self, origin: Origin) {
        self.origins.push(origin);
    }

    pub(super) fn name_datum(&mut self, serial: u64, name: String) {
        self.trace.data_names.insert(serial, name);
    }

    /// The present point of a stream, or of the host.
    pub(super) fn now(&self, slot: Option<StreamSlot>, streams: &StreamPool) -> Result<Timestamp> {
        Ok(match slot {
            None => Timestamp::Host(self.began.elapsed()),
            Some(slot) => {
                let mut event = streams.stream(slot).record_timed()?;
                // The flow reports panics itself.
                event.forget_failures();
                Timestamp::Device(slot, event)
            }
        })
    }

    /// Adds a task, or with no name a copy, that ends now. `uses` names data by serial number.
    pub(super) fn add_span(
        &mut self,
        task: Option<&str>,
        uses: Vec<(u64, AccessMode)>,
        start: Timestamp,
        streams: &StreamPool,
    ) -> Result<()> {
        let slot = match start {
            Timestamp::Host(_) => None,
            Timestamp::Device(slot, _) => Some(slot),
        };
        let end = self.now(slot, streams)?;
        self.timestamps.push([start, end]);
        self.trace.spans.push(Span {
            task: task.map(str::to_owned),
            uses,
            track: slot.map(|slot| (slot.device(), slot.index_on_device())),
            start: Duration::ZERO,
            end: Duration::ZERO,
        });
        Ok(())
    }

    /// Reads the times of the events, all of which must have happened.
    pub(super) fn finish(mut self) -> anywarp_runtime::Result<Trace> {
        let time = |timestamp: &Timestamp| match timestamp {
            Timestamp::Host(time) => Ok(*time),
            Timestamp::Device(slot, event) => {
                let origin = &self.origins[slot.device()];
                event.since(&origin.event).map(|since| origin.time + since)
            }
        };
        for (span, [start, end]) in self.trace.spans.iter_mut().zip(&self.timestamps) {
            span.start = time(start)?;
            span.end = time(end)?;
        }
        Ok(self.trace)
    }
}
