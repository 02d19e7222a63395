//! The CUDA runtime API, on whichever `libcuda.so.1` the loader finds.
//!
//! The runtime is a thin layer. Its streams, events, graphs and error codes are the driver's, so
//! most calls are only [forwarded](forward). What it adds is a context that appears on first use
//! (`session`), kernels and variables that are named by their host addresses (`registry`), and each
//! thread's last error.
//!
//! This crate exports what CUDA 12 and 13 have in common. `anywarp-cudart12` and `anywarp-cudart13`
//! link it, and add the calls in which they differ.
//!
//! Every export has the contract of the function of that name in `cuda_runtime_api.h`.

#![allow(non_snake_case, reason = "the exports have CUDA's names")]

mod api;
mod binary;
mod error;
mod export;
mod properties;
mod refused_launch;
mod registry;
mod session;
mod unserved;

pub use api::graph::add_node;
pub use error::{Error, Result};
pub use export::refuse;
pub use properties::{Abi, get_properties};
pub use session::{in_context, initialised, per_thread, reset_device, stateless};

/// Stores a result through a caller's pointer.
///
/// # Safety
///
/// `out` must be null, or valid for the write.
pub unsafe fn put<T>(out: *mut T, value: T) -> Result {
    error::valid(!out.is_null())?;
    // SAFETY: the caller vouches for a pointer that is not null.
    unsafe { out.write(value) };
    Ok(())
}

/// Reads a structure that a caller passed by pointer.
///
/// # Safety
///
/// `pointer` must be null, or valid for the read.
unsafe fn given<T: Copy>(pointer: *const T) -> Result<T> {
    // SAFETY: the contract is the same.
    unsafe { pointer.as_ref() }
        .copied()
        .ok_or(Error::INVALID_VALUE)
}

/// Runs a driver call that has one result, and returns that.
fn fetch<T: Default>(call: impl FnOnce(*mut T) -> Result<(), anywarp_sys::CallError>) -> Result<T> {
    let mut value = T::default();
    call(&mut value)?;
    Ok(value)
}

/// Writes a line to standard error. Unlike `eprintln!`, it survives a closed pipe.
fn tell(message: impl std::fmt::Display) {
    use std::io::Write;
    let line = format!("anywarp: {message}\n");
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Tells of a finding on standard error, and to `anywarp exec` as the CPU driver would.
fn report(kind: &str, message: &str) {
    use anywarp_sys::journal::{Finding, Suppressions};
    let finding = Finding {
        kind,
        message,
        ..Finding::default()
    };
    let recorded = finding.record(Suppressions::from_env().unwrap_or_default());
    if recorded.is_new && !recorded.is_suppressed {
        tell(format_args!("{kind}: {message}"));
    }
}
