//! The description of an entry point, by which `cuGetProcAddress` finds it.

use std::ffi::{c_int, c_void};

/// An exported name.
#[derive(Clone, Copy)]
pub(crate) struct Symbol {
    pub(crate) name: &'static str,
    /// The CUDA version that introduced it.
    pub(crate) since: c_int,
    pub(crate) address: *const c_void,
    pub(crate) per_thread: *const c_void,
}

// SAFETY: its pointers are to code.
unsafe impl Send for Symbol {}
// SAFETY: its pointers are to code.
unsafe impl Sync for Symbol {}
