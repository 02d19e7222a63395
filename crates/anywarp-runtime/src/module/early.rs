//! Dependent launches, in which a kernel starts while the one before it on its stream ends.
//!
//! Such a kernel follows the earlier work only from its `griddepcontrol.wait` on. It gains most if it
//! reads its constant inputs, such as weights, before that. Those reads are safe only if no queued
//! work writes the memory, which the runtime knows and the kernel cannot. So a launch names what it
//! touches before its wait, and is an ordinary launch unless that memory is *settled*. A scheduler orders
//! its memory itself, so it tells its streams which of that is settled.

use std::ffi::c_void;

use anywarp_sys::{self as sys, CallError, Table};

use super::Args;
use super::launch::launch_config;
use crate::stream::{Mode, Sink, StreamExt};
use crate::{CudaVersion, Dims, Result, Stream};

/// The first driver whose captures turn the launch's attribute into an edge of the graph.
const FIRST_TO_CAPTURE: CudaVersion = CudaVersion {
    major: 12,
    minor: 3,
};

/// Whether a kernel with these arguments can start early if it is queued on `stream` now.
pub(super) fn is_possible(stream: &Stream, args: &Args<'_>) -> Result<bool> {
    let is_supported = match stream.mode()? {
        Mode::Running => true,
        Mode::Capturing | Mode::Deferring => {
            let driver = stream.device_state.context.info().driver();
            driver.version() >= FIRST_TO_CAPTURE
        }
        Mode::CapturedElsewhere => false,
    };
    let mut addresses = args.addresses_used_before_wait();
    Ok(is_supported && addresses.all(|address| is_settled(stream, args, address)))
}

/// Whether the kernel only reads the memory at `address`, and no earlier work may still write it.
fn is_settled(stream: &Stream, args: &Args<'_>, address: u64) -> bool {
    let mut uses = args.uses().iter();
    let found = uses.find(|(_, access)| (access.start..access.end).contains(&address));
    match (found, &stream.queue.sink) {
        (None, _) if address == 0 => true,
        (None, _) => {
            let settled = stream.queue.settled.lock();
            settled.iter().any(|range| range.contains(&address))
        }
        (Some((_, access)), _) if access.writes => false,
        // A graph begins after all the work that was queued before its launch.
        (Some((allocation, access)), Sink::Capture(capture)) => {
            !capture.has_conflict(allocation, access)
        }
        // The writes of a deferred task's temporaries are not among the hazards.
        (Some(_), Sink::Scheduler(_)) => false,
        // Nor is other code's work on the stream.
        _ if stream.queue.timeline.is_shared() => false,
        (Some((allocation, access)), _) => {
            let state = allocation.state.lock();
            state.hazards.conflicts(access).next().is_none()
        }
    }
}

/// Makes the driver's call for a dependent launch.
///
/// # Safety
///
/// As for [`launch_kernel`](super::launch_kernel), with the kernel starting early.
pub(super) unsafe fn launch(
    driver: &Table,
    function: sys::Function,
    dims: Dims,
    stream: sys::Stream,
    values: &[*mut c_void],
) -> Result<(), CallError> {
    let mut attributes = [sys::LaunchAttribute {
        id: sys::LaunchAttributeId::PROGRAMMATIC_STREAM_SERIALIZATION,
        value: [1, 0, 0, 0, 0, 0, 0, 0],
    }];
    let config = launch_config(dims, stream, &mut attributes);
    let values = values.as_ptr().cast_mut();
    // SAFETY: the caller vouches for the launch, and the driver only reads the values.
    unsafe { driver.launch_kernel_ex(&config, function, values, std::ptr::null_mut()) }
}
