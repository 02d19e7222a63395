//! Marks the pieces of a pool for the CPU driver, where that is the process's `libcuda`.
//!
//! An allocator that carves up one large buffer calls these, so that under `anywarp exec` a kernel
//! that strays outside the pieces is reported. With any other driver they do nothing.

use std::sync::OnceLock;

use crate::{CallError, DevicePtr, Status};

struct Marks {
    allocated: extern "C" fn(DevicePtr, usize) -> Status,
    freed: extern "C" fn(DevicePtr) -> Status,
}

/// The name under which the CPU driver exports [`mark_allocated`].
pub const MARK_ALLOCATED: &str = "anywarpMarkAllocated";
/// The name under which the CPU driver exports [`mark_freed`].
pub const MARK_FREED: &str = "anywarpMarkFreed";

/// Says that `bytes` at `address` have been handed out from a larger allocation.
///
/// # Errors
///
/// If the CPU driver finds that the piece is not inside one allocation.
pub fn mark_allocated(address: DevicePtr, bytes: usize) -> Result<(), CallError> {
    let status = marks().map_or(Status::SUCCESS, |marks| (marks.allocated)(address, bytes));
    CallError::check(MARK_ALLOCATED, Some(status))
}

/// Says that the piece at `address` has been given back.
///
/// # Errors
///
/// If the CPU driver finds that no piece starts there.
pub fn mark_freed(address: DevicePtr) -> Result<(), CallError> {
    let status = marks().map_or(Status::SUCCESS, |marks| (marks.freed)(address));
    CallError::check(MARK_FREED, Some(status))
}

/// A caller has a device pointer, so its driver is loaded already, and one look is enough.
fn marks() -> Option<&'static Marks> {
    static MARKS: OnceLock<Option<Marks>> = OnceLock::new();
    MARKS.get_or_init(look_up).as_ref()
}

#[cfg(target_os = "linux")]
fn look_up() -> Option<Marks> {
    use libloading::os::unix::{Library, RTLD_LAZY};
    const RTLD_NOLOAD: std::ffi::c_int = 4;
    // SAFETY: nothing is loaded, so no initialiser runs. Only the CPU driver has these symbols. It
    // gives them these signatures, accepts any arguments, and is never unloaded.
    unsafe {
        let driver = Library::open(Some(crate::Table::LIBRARY), RTLD_LAZY | RTLD_NOLOAD).ok()?;
        Some(Marks {
            allocated: *driver.get(MARK_ALLOCATED.as_bytes()).ok()?,
            freed: *driver.get(MARK_FREED.as_bytes()).ok()?,
        })
    }
}

#[cfg(not(target_os = "linux"))]
fn look_up() -> Option<Marks> {
    None
}
