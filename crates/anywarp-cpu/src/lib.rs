//! A CUDA driver that runs kernels, checked, on the CPU.
//!
//! [`table`] serves the same entry points as NVIDIA's library, with the error codes of an H100.
//! Kernels run in `anywarp-vm`; this crate is everything around them: contexts, memory, streams,
//! events and graphs.
//!
//! ```
//! use anywarp_cpu::Settings;
//!
//! let driver = anywarp_cpu::table();
//! let (_, context) = anywarp_cpu::create_device(Settings::default());
//! let mut address = 0;
//! // SAFETY: `address` is valid for the write, and the context is ours to destroy.
//! unsafe {
//!     driver.ctx_set_current(context)?;
//!     driver.mem_alloc(&mut address, 1024)?;
//!     driver.ctx_destroy(context)?;
//! }
//! # Ok::<(), anywarp_sys::CallError>(())
//! ```
//!
//! A call enters through [`entry`], which checks its pointers and catches panics, and goes to the
//! function of the same name under `api`. That validates the rest, and acts on the one `Driver`
//! under its lock. Work becomes tasks in `schedule`, which run with the lock released.

mod abi;
mod api;
mod attributes;
mod capture;
mod checkpoint;
mod cluster;
mod context;
#[cfg_attr(not(feature = "cubins"), path = "cubin/unsupported.rs")]
mod cubin;
mod device;
mod driver;
pub mod entry;
mod exit;
mod graph;
mod green;
mod host_memory;
mod image;
mod jit_log;
mod journal;
mod launch_attributes;
mod link;
mod marks;
mod mem_op;
mod memory;
mod module;
mod nvidia_runtime;
mod races;
mod ranges;
mod registry;
mod routine;
mod schedule;
mod settings;
mod stream;
mod symbol;
mod sync_point;
mod task_clock;
pub mod tensor;
mod texture;
mod thread_id;
mod transfer;
mod unserved;
mod user_object;
mod visible;
mod work;

use std::sync::LazyLock;

pub use anywarp_ptx_syntax::CudaVersion;
pub use anywarp_sys::journal::Suppressions;
use anywarp_sys::{Context, Device, Status, Table};
pub use anywarp_vm::{CheckLevel, Report, ReportKind};
pub use attributes::DRIVER_VERSION;
pub use device::is_independent;
pub use exit::finish;
pub use marks::{mark_allocated, mark_freed};
pub use settings::{Arch, Platform, Settings, SettingsError};

use crate::driver::Driver;

type Result<T = (), E = Status> = std::result::Result<T, E>;

/// The CPU driver's entry points.
///
/// `cuInit` creates the devices that the environment describes; [`create_device`] makes others.
pub fn table() -> &'static Table {
    // SAFETY: the lookup is generated from the list that gives the table its signatures.
    static TABLE: LazyLock<Table> = LazyLock::new(|| unsafe { Table::from_lookup(entry::lookup) });
    &TABLE
}

/// Creates a device with one context, which is not made current. It needs no `cuInit`.
///
/// `cuDeviceGetCount` does not count the device, and a fault on it affects no other.
/// `cuCtxDestroy` on its context finishes the queued work, then frees the device and all it holds.
pub fn create_device(settings: Settings) -> (Device, Context) {
    Driver::lock_uninitialised().create_independent_device(settings)
}

/// What the checker has found in a context, the cause of its sticky error first.
///
/// A device from [`create_device`] prints its findings only if it is destroyed with them unread.
/// Any other prints them to standard error at once.
pub fn reports(context: Context) -> Vec<Report> {
    let mut driver = Driver::lock_uninitialised();
    let state = driver.contexts.get_mut(context);
    state.map(|state| state.read_reports()).unwrap_or_default()
}

/// Gives `error` unless `condition` holds.
fn require(condition: bool, error: Status) -> Result {
    if condition { Ok(()) } else { Err(error) }
}

/// Gives `INVALID_VALUE` unless `condition` holds.
fn valid(condition: bool) -> Result {
    require(condition, Status::INVALID_VALUE)
}

/// Writes a line to standard error. Unlike `eprintln!`, it survives a closed pipe.
fn tell(message: impl std::fmt::Display) {
    use std::io::Write;
    let line = format!("{message}\n");
    let _ = std::io::stderr().write_all(line.as_bytes());
}
