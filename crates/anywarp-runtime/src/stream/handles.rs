//! Ownership of the driver's streams and events.

use std::sync::Arc;

use anywarp_device::Context;
use anywarp_sys::{self as sys, CallError, Status, Table, flags};

use crate::device::{in_context, outside_capture};

type Result<T> = std::result::Result<T, CallError>;

/// A driver stream that the runtime made.
pub(super) struct OwnedStream {
    context: Arc<Context>,
    pub(super) raw: sys::Stream,
}

impl OwnedStream {
    pub(super) fn create(context: &Arc<Context>) -> Result<Self> {
        let mut raw = sys::Stream::NULL;
        // SAFETY: `raw` is valid for the write.
        in_context(context, |driver| unsafe {
            driver.stream_create(&mut raw, flags::STREAM_NON_BLOCKING)
        })?;
        let context = Arc::clone(context);
        Ok(Self { context, raw })
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        // SAFETY: this owns the stream. The driver keeps it until its work has finished.
        let _ = in_context(&self.context, |driver| unsafe {
            driver.stream_destroy(self.raw)
        });
    }
}

/// A driver event, recorded once, at the end of an epoch.
pub(crate) struct Mark {
    context: Arc<Context>,
    pub(crate) raw: sys::Event,
    pub(crate) epoch: u64,
}

impl Mark {
    /// `stream` must be open.
    pub(super) fn record(
        context: &Arc<Context>,
        stream: sys::Stream,
        epoch: u64,
        timed: bool,
    ) -> Result<Self> {
        let flags = if timed {
            0
        } else {
            flags::EVENT_DISABLE_TIMING
        };
        in_context(context, |driver| {
            let mut raw = sys::Event::NULL;
            // SAFETY: `raw` is valid for the write.
            unsafe { driver.event_create(&mut raw, flags)? };
            let mark = Self {
                context: Arc::clone(context),
                raw,
                epoch,
            };
            // SAFETY: the event is new, and the caller keeps the stream open.
            unsafe { driver.event_record(raw, stream)? };
            Ok(mark)
        })
    }

    pub(crate) fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        let wait = |driver: &Table| unsafe { driver.event_synchronize(self.raw) };
        outside_capture(&self.context, wait)
    }

    pub(crate) fn is_reached(&self) -> Result<bool> {
        // SAFETY: the event is live.
        match outside_capture(&self.context, |driver| unsafe {
            driver.event_query(self.raw)
        }) {
            Err(error) if error.status == Status::NOT_READY => Ok(false),
            answer => answer.map(|()| true),
        }
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        // SAFETY: this owns the event. The driver keeps it until pending waits have passed it.
        let _ = in_context(&self.context, |driver| unsafe {
            driver.event_destroy(self.raw)
        });
    }
}
