//! The calls on streams and events that act differently while a stream is being captured.

use anywarp_sys::{Context, Event, Status, Stream};

use super::{Driver, Locked};
use crate::graph::Operation;
use crate::stream::{CapturePoint, Recorded, Target};
use crate::sync_point::Mark;
use crate::work::Work;
use crate::{Result, schedule};

impl Driver {
    /// Locks the driver and resolves a stream, whose context must be healthy.
    pub(crate) fn lock_stream(stream: Stream) -> Result<(Locked, Target)> {
        let mut driver = Self::lock()?;
        let target = driver.submitter().target(stream)?;
        driver.contexts.check_health(target.context)?;
        Ok((driver, target))
    }

    /// Like [`lock_stream`](Self::lock_stream), for a call that will add to the stream.
    pub(crate) fn lock_to_enqueue(stream: Stream) -> Result<(Locked, Target)> {
        schedule::check_not_in_host_function()?;
        let (mut driver, target) = Self::lock_stream(stream)?;
        driver.recorder().check_legacy_use(target)?;
        let tail = driver.streams.get(target.stream)?.tail.clone();
        schedule::limit_backlog(&mut driver, target.context, tail)?;
        Ok((driver, target))
    }

    /// Adds work to a stream, or to the graph that it is capturing. Only the first gives a mark.
    pub(crate) fn enqueue(&mut self, target: Target, work: Work) -> Result<Option<Mark>> {
        if self.streams.is_capturing(target) {
            self.recorder()
                .capture_node(target, Operation::Work(work))?;
            return Ok(None);
        }
        self.submitter().append(target, Some(work), None).map(Some)
    }

    /// The mark that a query or a synchronisation of the stream is about.
    pub(crate) fn tail_to_await(&mut self, target: Target) -> Result<Option<Mark>> {
        self.recorder().forbid_if_capturing(target)?;
        self.recorder().forbid_unsafe_call(target.context)?;
        if target.is_legacy && !self.contexts.get(target.context)?.blocking_tails.is_empty() {
            return self.submitter().append(target, None, None).map(Some);
        }
        Ok(self.streams.get(target.stream)?.tail.clone())
    }

    /// The mark of an event's latest record, which the host is about to ask after.
    pub(crate) fn record_to_await(&mut self, event: Event) -> Result<Option<Mark>> {
        let state = self.events.get(event)?;
        self.contexts.check_health(state.context)?;
        match &state.recorded {
            Recorded::Never => Ok(None),
            Recorded::At(mark) => {
                let mark = mark.clone();
                self.recorder()
                    .forbid_unsafe_call(mark.context)
                    .map(|()| Some(mark))
            }
            Recorded::Captured(point) if self.captures.get(point.capture).is_err() => {
                Err(Status::INVALID_VALUE)
            }
            &Recorded::Captured(CapturePoint { capture, .. }) => Err(self
                .recorder()
                .invalidate_capture(capture, Status::CAPTURED_EVENT)),
        }
    }

    /// Destroys a stream. Its work still runs, and the legacy stream still waits for that.
    pub(crate) fn destroy_stream(&mut self, stream: Stream) -> Result {
        let state = self.streams.remove(stream)?;
        if let Some(point) = state.capture
            && self.captures.get(point.capture)?.origin == stream
        {
            self.recorder().abandon_capture(point.capture);
        }
        self.submitter().retire_tail(state.context, stream)
    }
}

/// Waits for a mark on the caller's behalf, and gives any error that its context then has.
pub(crate) fn synchronize(driver: &mut Locked, mark: Option<Mark>) -> Result {
    let Some(mark) = mark else { return Ok(()) };
    schedule::wait_for(driver, &mark)?;
    driver.contexts.check_health(mark.context)
}

/// Like [`synchronize`], for all that a context has queued.
pub(crate) fn synchronize_context(driver: &mut Locked, context: Context) -> Result {
    schedule::wait_for_context(driver, context)?;
    driver.contexts.check_health(context)
}
