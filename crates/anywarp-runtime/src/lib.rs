//! Safe streams, events, buffers, modules, launches and graphs, on a GPU or the CPU device.
//!
//! Work is asynchronous, and yet it behaves as if it ran in the order of the calls: each buffer
//! remembers which streams have work queued on which of its bytes, and a stream that would
//! conflict with that work first waits for it. So do the host's reads and writes, and frees. Work
//! that stays on one stream, or that the program has already ordered with events, pays for no
//! further driver call.
//!
//! Libraries that order their work themselves use the layer below, [`raw`].

// The modules are in three layers, and none imports from a later layer:
//
// 1. Those that know nothing of `Device` or `Stream`, each importing only the ones before it: `access`,
//    `dims`, `driver`, `error`, `timeline` and `alarm`.
// 2. The safe API: `device`, `stream`, `memory`, `module` and `graph`. These refer to each other, because
//    their handles all hold the `DeviceState`, which holds each one's state for that device.
// 3. What stands on the safe API: `raw`, `cust`, `cudarc` and `candle`.

mod access;
mod alarm;
#[cfg(feature = "candle")]
pub mod candle;
#[cfg(feature = "cudarc")]
pub mod cudarc;
#[cfg(feature = "cust")]
mod cust;
mod device;
mod dims;
mod driver;
mod error;
mod graph;
pub mod marks;
mod memory;
mod module;
pub mod raw;
mod stream;
mod timeline;

pub use bytemuck::{Pod, Zeroable};
pub use device::Device;
pub use dims::{Dim3, Dims};
#[cfg(feature = "cpu")]
pub use driver::{CheckLevel, CpuSettings, Platform, Report, ReportKind, Suppressions};
pub use driver::{
    ComputeCapability, CudaVersion, DeviceAttribute, DeviceChoice, DeviceError, DeviceInfo, Driver,
    MemoryInfo, Uuid,
};
pub use error::{Error, Result};
pub use graph::Graph;
pub use memory::{
    Buffer, Element, HostMut, HostRef, Location, PageableBuffer, PinnedBuffer, Readable, Slice,
    SliceMut, Uses, Writable, place,
};
pub use module::{Args, Entry, Function, Kernel, Module, Prototype, param};
pub use stream::{AsStream, Event, EventFuture, Stream};

#[cfg(feature = "cust")]
pub use self::cust::CustBuffer;
