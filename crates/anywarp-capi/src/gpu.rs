//! `gpu.h`: device queries.

use std::cell::Cell;
use std::ffi::{c_char, c_int};

use anywarp_ffi::failure::{Failure, guard};
use anywarp_runtime::{DeviceError, DeviceInfo, Driver};

thread_local! {
    static LAST_ERROR: Cell<Option<String>> = const { Cell::new(None) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gpu_device_count(count: *mut c_int) -> c_int {
    report(|| {
        require_pointer(count, "count")?;
        let found = match Driver::nvidia()?.device_count()? {
            0 => return Err(DeviceError::NoGpu.into()),
            found => found as c_int,
        };
        // SAFETY: the caller passes a place for the count.
        unsafe { count.write(found) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gpu_get_device_name(device: c_int, name: *mut c_char, len: usize) -> c_int {
    report(|| {
        require_pointer(name, "name")?;
        if len == 0 {
            return Err(Failure::invalid("len is 0"));
        }
        // SAFETY: the caller passes a buffer of `len` bytes.
        unsafe { write_text(&find(device)?.name()?, name, len) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gpu_get_device_memory(
    device: c_int,
    total: *mut usize,
    free: *mut usize,
) -> c_int {
    report(|| {
        require_pointer(total, "total")?;
        require_pointer(free, "free")?;
        let memory = find(device)?.memory()?;
        // SAFETY: the caller passes places for both.
        unsafe {
            total.write(memory.total);
            free.write(memory.free);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gpu_last_error(buffer: *mut c_char, len: usize) -> c_int {
    if buffer.is_null() || len == 0 {
        return -1;
    }
    let Ok(Some(message)) = LAST_ERROR.try_with(Cell::take) else {
        return -1;
    };
    // SAFETY: the caller passes a buffer of `len` bytes.
    unsafe { write_text(&message, buffer, len) };
    0
}

fn report(body: impl FnOnce() -> Result<(), Failure>) -> c_int {
    let Err(failure) = guard(body) else {
        return 0;
    };
    // A thread that is ending has nowhere to keep it.
    let _ = LAST_ERROR.try_with(|last| last.set(Some(failure.message())));
    -1
}

fn find(ordinal: c_int) -> Result<DeviceInfo, Failure> {
    let driver = Driver::nvidia()?;
    let ordinal = ordinal
        .try_into()
        .map_err(|_| Failure::bad_ordinal(ordinal))?;
    Ok(driver.device(ordinal)?)
}

fn require_pointer<T>(pointer: *mut T, name: &str) -> Result<(), Failure> {
    match pointer.is_null() {
        true => Err(Failure::invalid(format!("{name} is null"))),
        false => Ok(()),
    }
}

/// # Safety
///
/// `buffer` must be valid for `len` bytes, and `len` at least 1.
unsafe fn write_text(text: &str, buffer: *mut c_char, len: usize) {
    let kept = text.len().min(len - 1);
    // SAFETY: `kept` and the NUL fit in `len`.
    unsafe {
        buffer.copy_from_nonoverlapping(text.as_ptr().cast(), kept);
        buffer.add(kept).write(0);
    }
}
