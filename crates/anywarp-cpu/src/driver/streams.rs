//! The calls on streams and events that act differently while a stream is being captured.

use anywarp_sys::{Context, Event, Status, Stream};

use super::{Driver, Locked};
use crate::graph::Operation;
use crate::stream::{CapturePoint, EventRecord, ResolvedStream};
use crate::sync_point::SyncPoint;
use crate::work::Work;
use crate::{Result, schedule};

impl Driver {
    /// Locks the driver and resolves a stream, whose context must be healthy.
    pub(crate) fn lock_stream(stream: Stream) -> Result<(Locked, ResolvedStream)> {
        let mut driver = Self::lock()?;
        let target = driver.submitter().target(stream)?;
        driver.contexts.check_health(target.context)?;
        Ok((driver, target))
    }

    /// Like [`lock_stream`](Self::lock_stream), for a call that will add to the stream.
    pub(crate) fn lock_to_enqueue(stream: Stream) -> Result<(Locked, ResolvedStream)> {
        schedule::check_not_in_host_function()?;
        let (mut driver, target) = Self::lock_stream(stream)?;
        driver.recorder().check_legacy_use(target)?;
        let tail = driver.streams.get(target.stream)?.tail.clone();
        schedule::limit_backlog(&mut driver, target.context, tail)?;
        Ok((driver, target))
    }

    /// Adds work to a stream, and returns its sync point. If the stream is capturing, this adds a
    /// node to the graph, and returns `None`.
    pub(crate) fn enqueue(
        &mut self,
        target: ResolvedStream,
        work: Work,
    ) -> Result<Option<SyncPoint>> {
        if self.streams.is_capturing(target) {
            self.recorder()
                .capture_node(target, Operation::Work(work))?;
            return Ok(None);
        }
        let is_due = self.allocations.is_view_in(&work);
        let task = self.submitter().append(target, Some(work), None)?;
        if is_due {
            super::run_before_return(&task);
        }
        Ok(Some(task))
    }

    /// The sync point that a query or a synchronisation of the stream is about.
    pub(crate) fn tail_to_await(&mut self, target: ResolvedStream) -> Result<Option<SyncPoint>> {
        self.recorder().forbid_if_capturing(target)?;
        self.recorder().forbid_unsafe_call(target.context)?;
        if target.is_legacy && !self.contexts.get(target.context)?.blocking_tails.is_empty() {
            return self.submitter().append(target, None, None).map(Some);
        }
        Ok(self.streams.get(target.stream)?.tail.clone())
    }

    /// The sync point of an event's latest record, which the host is about to ask after.
    pub(crate) fn record_to_await(&mut self, event: Event) -> Result<Option<SyncPoint>> {
        let state = self.events.get(event)?;
        self.contexts.check_health(state.context)?;
        match &state.recorded {
            EventRecord::Never => Ok(None),
            EventRecord::At(sync_point) => {
                let sync_point = sync_point.clone();
                self.recorder()
                    .forbid_unsafe_call(sync_point.context)
                    .map(|()| Some(sync_point))
            }
            EventRecord::Captured(point) if self.captures.get(point.capture).is_err() => {
                Err(Status::INVALID_VALUE)
            }
            &EventRecord::Captured(CapturePoint { capture, .. }) => Err(self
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

/// Waits for a sync point on the caller's behalf, and gives any error that its context then has.
pub(crate) fn synchronize(driver: &mut Locked, sync_point: Option<SyncPoint>) -> Result {
    let Some(sync_point) = sync_point else {
        return Ok(());
    };
    schedule::wait_for(driver, &sync_point)?;
    driver.contexts.check_health(sync_point.context)
}

/// Like [`synchronize`], for all that a context has queued.
pub(crate) fn synchronize_context(driver: &mut Locked, context: Context) -> Result {
    schedule::wait_for_context(driver, context)?;
    driver.contexts.check_health(context)
}
