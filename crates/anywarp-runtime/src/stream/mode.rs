//! What becomes of the work that a stream is given.

use std::sync::Arc;

use anywarp_sys::CallError;

use super::{Queue, Sink, Stream};
use crate::{Error, Result};

/// What becomes of the work that a stream is given now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The device runs it.
    Running,
    /// It becomes part of the graph of a [`Device::capture`](crate::Device::capture).
    Capturing,
    /// It is kept for a scheduler.
    Deferring,
    /// It becomes part of another library's graph.
    CapturedElsewhere,
}

impl Queue {
    #[inline]
    pub(crate) fn mode(&self) -> Result<Mode, CallError> {
        self.mode_asking(self.timeline.is_shared())
    }

    #[inline]
    fn mode_asking(&self, asks_driver: bool) -> Result<Mode, CallError> {
        Ok(match self.sink {
            Sink::Capture(_) => Mode::Capturing,
            Sink::Scheduler(_) => Mode::Deferring,
            Sink::Driver if asks_driver && self.timeline.is_captured_elsewhere(self.raw)? => {
                Mode::CapturedElsewhere
            }
            Sink::Driver => Mode::Running,
        })
    }
}

impl Stream {
    /// Fails, with `otherwise` as the reason, unless the device runs what this stream is given.
    /// This also sees a capture that other code has begun with the handle of a stream of ours.
    #[inline]
    pub(crate) fn require_running(&self, otherwise: &'static str) -> Result<()> {
        match self.queue.mode_asking(true) {
            Ok(Mode::Running) => Ok(()),
            Ok(_) => Err(Error::Capture(otherwise)),
            Err(error) => Err(self.device_state.explain(error)),
        }
    }

    #[inline]
    pub(crate) fn is_the_devices_own(&self) -> bool {
        Arc::ptr_eq(&self.queue, &self.device_state.main)
    }
}
