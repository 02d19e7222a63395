//! Owners of the driver's streams, events and pinned memory.

use std::sync::Arc;

use anywarp_sys::{self as sys, CallError, Status, Table, flags};

use super::{Context, in_context, outside_capture};

type Result<T> = std::result::Result<T, CallError>;

/// A driver stream that the runtime made.
pub(crate) struct OwnedStream {
    context: Arc<Context>,
    pub(crate) raw: sys::Stream,
}

impl OwnedStream {
    pub(crate) fn create(context: &Arc<Context>) -> Result<Self> {
        let mut raw = sys::Stream::NULL;
        // SAFETY: `raw` is valid for the write.
        in_context(context, |driver| unsafe {
            driver.stream_create(&mut raw, flags::STREAM_NON_BLOCKING)
        })?;
        let context = Arc::clone(context);
        Ok(Self { context, raw })
    }

    /// A stream of the greatest priority that the device has.
    pub(crate) fn with_high_priority(context: &Arc<Context>) -> Result<Self> {
        let mut raw = sys::Stream::NULL;
        // SAFETY: `raw` is valid for the write. The driver clamps the priority to its range.
        in_context(context, |driver| unsafe {
            driver.stream_create_with_priority(&mut raw, flags::STREAM_NON_BLOCKING, -100)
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

/// A `CUevent`.
pub struct OwnedEvent {
    context: Arc<Context>,
    raw: sys::Event,
}

impl OwnedEvent {
    /// An event that has not been recorded. One that is `timed` costs more to record.
    pub fn new(context: &Arc<Context>, timed: bool) -> Result<Self> {
        let flags = match timed {
            true => 0,
            false => flags::EVENT_DISABLE_TIMING,
        };
        let mut raw = sys::Event::NULL;
        // SAFETY: `raw` is valid for the write.
        in_context(context, |driver| unsafe {
            driver.event_create(&mut raw, flags)
        })?;
        let context = Arc::clone(context);
        Ok(Self { context, raw })
    }

    /// The handle, which is valid while this value lives.
    #[inline]
    pub fn raw(&self) -> sys::Event {
        self.raw
    }

    /// Moves the event to the end of `stream`. Waits that were queued earlier are not affected.
    ///
    /// # Safety
    ///
    /// `stream` must be live, and of the event's context.
    #[inline]
    pub unsafe fn record(&self, stream: sys::Stream) -> Result<()> {
        // SAFETY: the event is live, and the caller vouches for the stream.
        in_context(&self.context, |driver| unsafe {
            driver.event_record(self.raw, stream)
        })
    }

    /// Blocks until the event is reached.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        let wait = |driver: &Table| unsafe { driver.event_synchronize(self.raw) };
        outside_capture(&self.context, wait)
    }

    /// Whether the event has been reached. This does not block.
    pub fn is_reached(&self) -> Result<bool> {
        // SAFETY: the event is live.
        let query = |driver: &Table| unsafe { driver.event_query(self.raw) };
        match outside_capture(&self.context, query) {
            Err(error) if error.status == Status::NOT_READY => Ok(false),
            answer => answer.map(|()| true),
        }
    }
}

impl Drop for OwnedEvent {
    fn drop(&mut self) {
        // SAFETY: this owns the event. The driver keeps it until pending waits have passed it.
        let _ = in_context(&self.context, |driver| unsafe {
            driver.event_destroy(self.raw)
        });
    }
}

/// Pinned memory, at the same address for the host and for every device of its driver.
pub(crate) struct PinnedMemory {
    context: Arc<Context>,
    address: u64,
}

impl PinnedMemory {
    pub(crate) fn zeroed(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let memory = Self::new(context, bytes)?;
        // SAFETY: the driver has just allocated this many bytes there.
        unsafe { (memory.address as *mut u8).write_bytes(0, bytes) };
        Ok(memory)
    }

    pub(crate) fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let flags = flags::MEMHOSTALLOC_PORTABLE | flags::MEMHOSTALLOC_DEVICEMAP;
        let mut pointer = std::ptr::null_mut();
        // SAFETY: `pointer` is valid for the write.
        outside_capture(context, |driver| unsafe {
            driver.mem_host_alloc(&mut pointer, bytes, flags)
        })?;
        Ok(Self {
            context: Arc::clone(context),
            address: pointer as u64,
        })
    }

    pub(crate) fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: this owns the memory, and its holder has waited for the work that used it.
        let _ = outside_capture(&self.context, |driver| unsafe {
            driver.mem_free_host(self.address as *mut _)
        });
    }
}
