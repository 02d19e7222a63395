//! Finds CUDA drivers, and lists, queries and opens their devices. It also owns the driver's
//! streams, events and pinned memory.
//!
//! This is the last layer that knows whether a device is a GPU or the CPU device. Above it there
//! is only a [`Context`] and the table of entry points that serves it.
//!
//! ```no_run
//! for gpu in anywarp_runtime::Driver::nvidia()?.devices()? {
//!     println!("{}: {} bytes free", gpu.name()?, gpu.memory()?.free);
//! }
//! # Ok::<(), anywarp_runtime::DeviceError>(())
//! ```

mod calls;
mod choice;
mod context;
mod error;
mod info;
mod library;
mod machine;
mod objects;

#[cfg(feature = "cpu")]
pub use anywarp_cpu::{
    CheckLevel, Platform, Report, ReportKind, Settings as CpuSettings, Suppressions,
};
pub use anywarp_ptx_syntax::CudaVersion;
pub use anywarp_sys::DeviceAttribute;
pub(crate) use calls::{in_context, outside_capture};
pub use choice::DeviceChoice;
pub use context::{Context, Current};
pub use error::DeviceError;
pub use info::{ComputeCapability, DeviceInfo, MemoryInfo, Uuid};
pub use library::Driver;
pub use objects::OwnedEvent;
pub(crate) use objects::{OwnedStream, PinnedMemory};

type Result<T, E = DeviceError> = std::result::Result<T, E>;
