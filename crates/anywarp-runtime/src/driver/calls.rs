//! Driver calls in a context.

use anywarp_sys::{CallError, CaptureMode, Table};

use super::Context;

/// Makes driver calls with `context` current.
#[inline]
pub(crate) fn in_context<T>(
    context: &Context,
    calls: impl FnOnce(&Table) -> Result<T, CallError>,
) -> Result<T, CallError> {
    let _current = context.enter()?;
    calls(context.table())
}

/// Makes calls that are no part of any graph. Without this, the driver would refuse them, and ruin
/// the capture, while other code captures a stream in its strict mode.
pub(crate) fn outside_capture<T>(
    context: &Context,
    calls: impl FnOnce(&Table) -> Result<T, CallError>,
) -> Result<T, CallError> {
    in_context(context, |driver| {
        let mut mode = CaptureMode::RELAXED;
        // SAFETY: `mode` is valid for the read and the write.
        unsafe { driver.thread_exchange_stream_capture_mode(&mut mode)? };
        let result = calls(driver);
        // SAFETY: as above. It cannot fail with a mode that the driver gave.
        let _ = unsafe { driver.thread_exchange_stream_capture_mode(&mut mode) };
        result
    })
}
