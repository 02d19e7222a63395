//! Streams for tasks that do not run.
//!
//! Such a task has null pointers for its data, and the program launches its kernels all the same.
//! A null stream would run them, and they would fault.

use std::cell::RefCell;
use std::ffi::c_void;

use anywarp_runtime::{Device, Error, Stream, Uses};
use anywarp_sys::{self as sys, CaptureMode};

use super::context::fail_thread;
use super::handles::Handle;
use crate::failure::Failure;

/// A stream that captures what is queued on it, and throws that away when it is dropped.
pub(super) struct DiscardStream(Stream);

impl DiscardStream {
    #[cold]
    pub(super) fn new(device: &Device) -> Result<Self, Error> {
        let stream = device.new_stream()?;
        // SAFETY: no work is queued.
        unsafe {
            stream.submit(&Uses::new(), |driver, raw| {
                driver.stream_begin_capture(raw, CaptureMode::RELAXED)
            })?;
        }
        Ok(Self(stream))
    }

    pub(super) fn raw(&self) -> *mut c_void {
        self.0.raw()
    }
}

impl Drop for DiscardStream {
    #[cold]
    fn drop(&mut self) {
        let driver = self.0.device().info().driver().table();
        let mut graph = sys::Graph::NULL;
        // SAFETY: the stream is live, and the graph is ours alone.
        unsafe {
            let stream = sys::Stream::from_raw(self.raw());
            if driver.stream_end_capture(stream, &mut graph).is_ok() {
                let _ = driver.graph_destroy(graph);
            }
        }
    }
}

thread_local! {
    /// The tasks that this thread has started and not ended, though they do not exist: their
    /// context was null or has been finalized, or they have been destroyed.
    static MISSING: RefCell<Vec<(Handle, DiscardStream)>> = const { RefCell::new(Vec::new()) };
}

/// Reports the start of a task that does not exist, and gives it a discarding stream until it ends.
#[cold]
pub(super) fn start_missing(task: Handle) -> Option<()> {
    fail_thread(&Failure::invalid(
        "a task was started that is null or destroyed, or whose context is null or finalized",
    ));
    let device = crate::streams::current_device().ok()?;
    let stream = DiscardStream::new(&device).ok()?;
    MISSING.with_borrow_mut(|all| all.push((task, stream)));
    Some(())
}

#[cold]
pub(super) fn stream_of_missing(task: Handle) -> Option<*mut c_void> {
    MISSING.with_borrow(|all| {
        let (_, stream) = all.iter().rfind(|(started, _)| *started == task)?;
        Some(stream.raw())
    })
}

#[cold]
pub(super) fn end_missing(task: Handle) -> Option<()> {
    MISSING.with_borrow_mut(|all| {
        all.remove(all.iter().rposition(|(started, _)| *started == task)?);
        Some(())
    })
}
