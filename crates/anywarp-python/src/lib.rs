//! `anywarp._native`, the native module of the Python package. `python/anywarp` has its stubs.
//!
//! Rust's API orders work by the buffers that it borrows. Python's cannot, because a framework's
//! own kernels use the same arrays unseen. So this binding takes the frameworks' rule: work is
//! ordered by its stream alone, and the stream is the framework's current one. Two views of one
//! tensor are then ordered as well as the framework orders them, with no registry of addresses.
//!
//! An array passes through these modules:
//!
//! 1. `dlpack` imports it, and `dtype` names its elements.
//! 2. `storage` makes the runtime's buffers over it.
//! 3. `kv` borrows those for a transfer, on the stream that `stream` finds.
//! 4. `release` gives it back to its framework when Python has dropped it and its work has ended.
//!
//! Every call that may wait, compile a kernel or take one of the runtime's locks for long does so
//! without the GIL. Nothing takes the GIL while it holds such a lock.

#![cfg(feature = "extension")]

mod buffer;
mod device;
mod dlpack;
mod dtype;
mod error;
mod fork;
mod kv;
mod release;
mod storage;
mod stream;

use std::ffi::OsString;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{buffer::Buffer, device::Device, error::DeviceError, run_command, stream::Event};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        crate::fork::watch(module)?;
        crate::release::finish_at_exit(module)?;
        crate::kv::add_to(module)
    }
}

/// Run the `anywarp` command as this whole process, and return its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| anywarp_cli::main(arguments))
}
