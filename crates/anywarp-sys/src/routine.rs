//! How anywarp's own libraries, such as its cuBLAS, queue their work on the CPU driver.
//!
//! A *routine* is host code that stands in for a closed library's kernels. Unlike a host function,
//! it may use device memory. It does so only through [`Host::access`], so the driver checks and
//! records every byte, as it does a kernel's.
//!
//! The driver and the libraries are always installed together, so this interface is not stable.

use std::ffi::{c_char, c_void};

use crate::{DevicePtr, Status, Stream};

/// The name under which the CPU driver exports [`Launch`].
pub const LAUNCH: &str = "anywarpLaunchRoutine";

/// Queues a routine on a stream, or adds it to the stream's capture.
pub type Launch = unsafe extern "C" fn(routine: *const Routine, stream: Stream) -> Status;

/// A routine that is being queued. The driver owns `data` from then on, even if the call fails.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Routine {
    /// The library call, as findings name it.
    pub name: *const c_char,
    /// The addresses that the call was given.
    pub pointers: *const DevicePtr,
    /// How many of those there are.
    pub pointer_count: usize,
    /// The argument of `run` and `release`, which any thread may use.
    pub data: *mut c_void,
    /// Does the work, once or at each launch of a graph. It must not call the driver. Returning
    /// `false` ends the context, unless the cause was a refused access.
    pub run: unsafe extern "C" fn(data: *mut c_void, host: *const Host) -> bool,
    /// Called when the work can no longer run. It must not call the driver.
    pub release: unsafe extern "C" fn(data: *mut c_void),
}

/// What the driver lends to a running routine.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Host {
    /// The first argument of `access`.
    pub state: *mut c_void,
    /// Makes an access, and says whether it was allowed. If not, the routine must return.
    pub access: unsafe extern "C" fn(state: *mut c_void, access: *const Access) -> bool,
}

/// A copy between device memory and a buffer of the routine's.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The argument that it belongs to, as findings name it. The text must never be freed.
    pub operand: *const c_char,
    /// The pointer that the call was given for that argument.
    pub base: DevicePtr,
    /// What that pointer must be aligned to.
    pub alignment: usize,
    /// Which way the bytes go.
    pub direction: Direction,
    /// The device's bytes.
    pub runs: *const Runs,
    /// How many of those there are.
    pub run_count: usize,
    /// Those bytes, packed in order. If it is null, the access is only checked.
    pub buffer: *mut u8,
}

/// What an [`Access`] does to device memory.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// Reads bytes that the routine must not write, since a GPU would do both at once.
    Read,
    /// Reads bytes that the routine may go on to write.
    Update,
    /// Writes bytes, which the routine must not write again.
    Write,
}

/// Evenly spaced runs of bytes, such as the columns of a matrix.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    /// The start of the first.
    pub address: DevicePtr,
    /// The length of each.
    pub bytes: usize,
    /// The distance from one's start to the next's.
    pub pitch: i64,
    /// How many there are.
    pub count: usize,
}
