//! The methods that libraries need on a stream, and that programs do not.

use std::sync::Arc;

use super::{CopyEnd, CopyRoute, Mode, peers};
use crate::memory::with_scratch;
use crate::{Device, Error, Result, Stream};

/// The raw layer's methods on a [`Stream`].
pub trait StreamExt {
    /// What becomes of the work that the stream is given now. Only for a stream that other code may
    /// capture does this ask the driver.
    fn mode(&self) -> Result<Mode>;

    /// Fails unless this is a stream of `device`, to which `what` belongs.
    fn require_device(&self, device: &Device, what: &'static str) -> Result<()>;

    /// Fails if this is the device's own stream, and this thread is inside a capture's closure. The
    /// work was surely meant for the graph, and would run once instead.
    fn require_no_bypass_of_capture(&self) -> Result<()>;

    /// Gives `work` the address of [`SCRATCH_BYTES`](crate::raw::SCRATCH_BYTES) of pinned memory with
    /// unspecified contents. It is not given out again until all that `work` queues on this stream
    /// has finished. The stream must not be capturing.
    fn with_scratch<T, E: From<Error>>(
        &self,
        work: impl FnOnce(u64) -> Result<T, E>,
    ) -> Result<T, E>;

    /// Chooses the driver call by which this stream can copy between two places, and opens peer
    /// access if that helps. The answer holds for the whole of both allocations.
    fn copy_route<'a>(
        &self,
        from: impl Into<CopyEnd<'a>>,
        to: impl Into<CopyEnd<'a>>,
    ) -> Result<CopyRoute>;
}

impl StreamExt for Stream {
    #[inline]
    fn mode(&self) -> Result<Mode> {
        self.queue
            .mode()
            .map_err(|error| self.device_state.explain(error))
    }

    #[inline]
    fn require_device(&self, device: &Device, what: &'static str) -> Result<()> {
        match Arc::ptr_eq(&self.device_state, &device.0.device_state) {
            true => Ok(()),
            false => Err(self.device_state.cannot_use(what, &device.0.device_state)),
        }
    }

    #[inline]
    fn require_no_bypass_of_capture(&self) -> Result<()> {
        match self.is_the_devices_own() && self.device_state.capturers.include_this_thread() {
            true => Err(Error::Capture(
                "work on the device's own stream would run now, and be left out of the graph; \
                 inside `capture`, give it the closure's stream",
            )),
            false => Ok(()),
        }
    }

    fn with_scratch<T, E: From<Error>>(
        &self,
        work: impl FnOnce(u64) -> Result<T, E>,
    ) -> Result<T, E> {
        with_scratch(self, work)
    }

    #[inline]
    fn copy_route<'a>(
        &self,
        from: impl Into<CopyEnd<'a>>,
        to: impl Into<CopyEnd<'a>>,
    ) -> Result<CopyRoute> {
        peers::route(self, from.into(), to.into())
    }
}
