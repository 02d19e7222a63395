//! From a caller's stream to the device that it belongs to.

use std::ffi::c_void;

use anywarp_runtime::{Device, Driver, Stream};
use anywarp_sys as sys;
use parking_lot::RwLock;

use crate::failure::Failure;

/// A device for each context, by its id, so that kernels are compiled once. C never says when a
/// context has gone, so they are never dropped; but no later context has the same id.
static DEVICES: RwLock<Vec<(u64, Device)>> = RwLock::new(Vec::new());

/// Finds a stream's context as the CUDA runtime does: a default stream is that of the current
/// context, or of device 0 on a thread that has none.
///
/// # Safety
///
/// `raw` must be a live stream or a default one, and the result must be dropped within the call.
pub unsafe fn borrow(raw: *mut c_void) -> Result<Stream, Failure> {
    let driver = Driver::nvidia()?;
    // SAFETY: the caller vouches for the stream.
    let mut context = unsafe { driver.context_of(sys::Stream::from_raw(raw))? };
    let first_device = context.is_null().then(|| Device::gpu(0)).transpose()?;
    if let Some(device) = &first_device {
        context = sys::Context::from_raw(device.raw_context());
    }
    let mut id = 0;
    // SAFETY: the context is live, and `id` is valid for the write.
    unsafe { driver.table().ctx_get_id(context, &mut id)? };

    // SAFETY: the stream is of the device's context, and the caller keeps the result to this call.
    let wrap = |device: &Device| unsafe { Stream::borrow_raw(device, raw, ()) };
    if let Some((_, device)) = DEVICES.read().iter().rfind(|(known, _)| *known == id) {
        return Ok(wrap(device));
    }
    // SAFETY: the device is used only in calls on a live stream of its context.
    let device = unsafe { Device::borrow_context(context.as_raw(), ())? };
    let stream = wrap(&device);
    DEVICES.write().push((id, device));
    Ok(stream)
}

/// The device of the thread's current context, or device 0 on a thread that has none.
pub(crate) fn current_device() -> Result<Device, Failure> {
    // SAFETY: null is a default stream, and the result is dropped here.
    Ok(unsafe { borrow(std::ptr::null_mut())? }.device())
}
