//! GPU code for Rust that builds with plain `cargo build`, and runs, checked, where there is no GPU.
//!
//! ```
//! use anywarp::prelude::*;
//!
//! let device = Device::auto()?;
//! let x = device.alloc_from(&[1.0f32, 2.0, 3.0])?;
//! let mut y = device.alloc_zeros::<f32>(3)?;
//! device.stream().copy(x.slice(1..), y.slice_mut(..2))?;
//! assert_eq!(y.to_host()?, [2.0, 3.0, 0.0]);
//! # Ok::<(), anywarp::Error>(())
//! ```

// The macros name this crate, and the operators use them from inside it.
#[cfg(feature = "ops")]
extern crate self as anywarp;

pub mod kernel;
#[cfg(feature = "ops")]
pub mod ops;
pub mod testing;

pub use anywarp_graph as graph;
pub use anywarp_kv as kv;
pub use anywarp_macros::{gpu, gpu_kernel, test};
#[cfg(feature = "cust")]
pub use anywarp_runtime::CustBuffer;
#[cfg(feature = "candle")]
pub use anywarp_runtime::candle;
#[cfg(feature = "cudarc")]
pub use anywarp_runtime::cudarc;
pub use anywarp_runtime::marks as pool;
pub use anywarp_runtime::{
    Args, AsStream, Buffer, ComputeCapability, CudaVersion, Device, DeviceAttribute, DeviceChoice,
    DeviceError, DeviceInfo, Dim3, Dims, Driver, Element, Entry, Error, Event, EventFuture,
    Function, Graph, HostMut, HostRef, Kernel, Location, MemoryInfo, Module, PageableBuffer,
    PinnedBuffer, Pod, Prototype, Result, Slice, SliceMut, Stream, Uses, Uuid, Zeroable, param,
    place,
};
#[cfg(feature = "cpu")]
pub use anywarp_runtime::{CheckLevel, CpuSettings, Platform, Report, ReportKind, Suppressions};
/// The driver's calls and handles, as [`Stream::submit`] gives them to its closure.
#[doc(no_inline)]
pub use anywarp_sys as sys;

/// What most programs need.
pub mod prelude {
    pub use crate::kernel::prelude::*;
    pub use crate::{Buffer, Device, Event, PinnedBuffer, Stream};
}
