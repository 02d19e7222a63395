//! Bounds inside a pool, for allocators that carve up one large buffer.
//!
//! To the checker such a buffer is one allocation, so a kernel that runs from one piece into the next
//! goes unnoticed. Once a piece has been marked, kernels on the CPU device may reach only the marked
//! pieces of that buffer. On a GPU these calls do nothing.

use anywarp_sys::{DevicePtr, pool};

use crate::Result;

/// Says that `bytes` at `address` have been handed out. The piece replaces any that it overlaps.
///
/// # Errors
///
/// On the CPU device, if the piece runs past the end of its buffer.
pub fn mark_allocated(address: DevicePtr, bytes: usize) -> Result<()> {
    #[cfg(feature = "cpu")]
    if let Some(outcome) = if_ours(
        pool::MARK_ALLOCATED,
        anywarp_cpu::mark_allocated(address, bytes),
    ) {
        return outcome;
    }
    Ok(pool::mark_allocated(address, bytes)?)
}

/// Says that the piece at `address` has been given back. Work that is already queued may still use it.
///
/// # Errors
///
/// On the CPU device, if no piece starts there.
pub fn mark_freed(address: DevicePtr) -> Result<()> {
    #[cfg(feature = "cpu")]
    if let Some(outcome) = if_ours(pool::MARK_FREED, anywarp_cpu::mark_freed(address)) {
        return outcome;
    }
    Ok(pool::mark_freed(address)?)
}

/// What the built-in CPU driver said, unless the address is another driver's.
#[cfg(feature = "cpu")]
fn if_ours(call: &'static str, outcome: Result<(), anywarp_sys::Status>) -> Option<Result<()>> {
    use anywarp_sys::{CallError, Status};
    match outcome {
        Err(Status::NOT_FOUND | Status::NOT_INITIALIZED) => None,
        _ => Some(outcome.map_err(|status| CallError { call, status }.into())),
    }
}
