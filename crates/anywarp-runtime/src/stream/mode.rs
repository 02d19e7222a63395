//! What becomes of the work that a stream is given.

use std::sync::Arc;

use super::Stream;
use crate::graph::Capture;
use crate::{Error, Result};

/// What becomes of the work that a stream is given now.
pub(crate) enum Mode<'s> {
    /// The device runs it.
    Running,
    /// It becomes part of one of our graphs.
    Capturing(&'s Arc<Capture>),
    /// It is kept for a scheduler.
    Deferring,
    /// It becomes part of another library's graph.
    CapturedElsewhere,
}

impl Stream {
    /// Only for a stream that other code may capture does this ask the driver.
    #[inline]
    pub(crate) fn mode(&self) -> Result<Mode<'_>> {
        let queue = &*self.queue;
        if queue.deferred.is_some() {
            return Ok(Mode::Deferring);
        }
        if let Some(capture) = &queue.capture {
            return Ok(Mode::Capturing(capture));
        }
        match queue.timeline.is_shared() && self.has_foreign_capture()? {
            true => Ok(Mode::CapturedElsewhere),
            false => Ok(Mode::Running),
        }
    }

    fn has_foreign_capture(&self) -> Result<bool> {
        let answer = self.queue.timeline.is_captured_elsewhere(self.queue.raw);
        answer.map_err(|error| self.core.explain(error))
    }

    /// Whether other code is capturing this stream, or it keeps its work for a scheduler.
    pub fn is_captured_elsewhere(&self) -> Result<bool> {
        Ok(matches!(
            self.mode()?,
            Mode::CapturedElsewhere | Mode::Deferring
        ))
    }

    /// Fails, with `otherwise` as the reason, unless the device runs what this stream is given.
    /// This also sees a capture that other code has begun with the handle of a stream of ours.
    #[inline]
    pub(crate) fn require_running(&self, otherwise: &'static str) -> Result<()> {
        match self.mode()? {
            Mode::Running if self.queue.timeline.is_shared() => Ok(()),
            Mode::Running if !self.has_foreign_capture()? => Ok(()),
            _ => Err(Error::Capture(otherwise)),
        }
    }

    /// Fails if this is the device's own stream, and this thread is inside a capture's closure. The
    /// work was surely meant for the graph, and would run once instead.
    #[inline]
    pub fn require_no_bypass_of_capture(&self) -> Result<()> {
        match self.is_the_devices_own() && self.core.capturers.include_this_thread() {
            true => Err(Error::Capture(
                "work on the device's own stream would run now, and be left out of the graph; \
                 inside `capture`, give it the closure's stream",
            )),
            false => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn is_the_devices_own(&self) -> bool {
        Arc::ptr_eq(&self.queue, &self.core.main)
    }
}
