//! The driver's error log.
//!
//! The CPU device explains itself on standard error and writes nothing to this log, so a callback
//! is never called. PyTorch registers one on every run.

use super::prelude::*;

pub(crate) fn logs_register_callback(
    callback: *const c_void,
    _data: *mut c_void,
    out: Option<Out<LogsCallback>>,
) -> Result {
    valid(!callback.is_null())?;
    out.set(Driver::lock_uninitialised().log_callbacks.add(()))
}

pub(crate) fn logs_unregister_callback(callback: LogsCallback) -> Result {
    Driver::lock_uninitialised().log_callbacks.remove(callback)
}
