//! The times of tasks and copies, while a flow is traced.

use std::time::{Duration, Instant};

use anywarp_runtime::{Device, Event};

use super::lanes::Lanes;
use super::{Engine, Job, Running};
use crate::error::Result;
use crate::raw::Mode;
use crate::report::{Span, Trace};

pub(super) struct Log {
    began: Instant,
    /// For each device, an event and the host's time for it.
    pub(super) origins: Vec<(Event, Duration)>,
    /// For each span, its start and its end.
    moments: Vec<[Moment; 2]>,
    pub(super) trace: Trace,
}

pub(super) enum Moment {
    Host(Duration),
    Device(usize, Event),
}

impl Log {
    pub(super) fn new() -> Self {
        Self {
            began: Instant::now(),
            origins: Vec::new(),
            moments: Vec::new(),
            trace: Trace::default(),
        }
    }

    pub(super) fn origin(&self, device: &Device) -> Result<(Event, Duration)> {
        let event = device.new_stream()?.record_timed()?;
        event.synchronize()?;
        Ok((event, self.began.elapsed()))
    }

    pub(super) fn finish(mut self) -> anywarp_runtime::Result<Trace> {
        let time = |moment: &Moment| match moment {
            Moment::Host(time) => Ok(*time),
            Moment::Device(device, event) => {
                let (origin, offset) = &self.origins[*device];
                event.since(origin).map(|since| *offset + since)
            }
        };
        for (span, [start, end]) in self.trace.spans.iter_mut().zip(&self.moments) {
            (span.start, span.end) = (time(start)?, time(end)?);
        }
        Ok(self.trace)
    }
}

impl Engine {
    /// The present point of a lane, or of the host, if the flow is traced.
    pub(super) fn now(&self, lane: Option<usize>) -> Result<Option<Moment>> {
        Ok(match (&self.log, lane) {
            (None, _) => None,
            (Some(log), None) => Some(Moment::Host(log.began.elapsed())),
            (Some(_), Some(lane)) => {
                let event = self.lanes.stream(lane).record_timed()?;
                Some(Moment::Device(Lanes::track(lane).0, event))
            }
        })
    }

    #[inline]
    pub(super) fn start_span(&self, running: &mut Running) -> Result<()> {
        if self.log.is_some() {
            running.start = self.now(running.lane)?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn end_span(&mut self, job: &Job, running: &mut Running) -> Result<()> {
        if self.log.is_none() {
            return Ok(());
        }
        let uses = job.uses.iter().map(|u| (self.data[u.slot].serial, u.mode));
        let uses = uses.collect();
        self.log_span(Some(&job.name), uses, running.lane, running.start.take())
    }

    pub(super) fn log_span(
        &mut self,
        task: Option<&str>,
        uses: Vec<(u64, Mode)>,
        lane: Option<usize>,
        start: Option<Moment>,
    ) -> Result<()> {
        if let (Some(start), Some(end), Some(log)) = (start, self.now(lane)?, &mut self.log) {
            log.moments.push([start, end]);
            log.trace.spans.push(Span {
                task: task.map(str::to_owned),
                uses,
                track: lane.map(Lanes::track),
                start: Duration::ZERO,
                end: Duration::ZERO,
            });
        }
        Ok(())
    }
}
