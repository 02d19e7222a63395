//! Safe streams, events, buffers, modules, launches and graphs, on a GPU or the CPU device.
//!
//! Work is asynchronous, and yet it behaves as if it ran in the order of the calls: each buffer
//! remembers which streams have work queued on which of its bytes, and a stream that would
//! conflict with that work first waits for it. So do the host's reads and writes, and frees. Work
//! that stays on one stream, or that the program has already ordered with events, pays for no
//! further driver call.
//!
//! Libraries that order their work themselves use the layer below, [`raw`].

mod alarm;
#[cfg(feature = "cust")]
mod cust;
mod device;
mod driver;
mod error;
mod graph;
mod memory;
mod module;
pub mod raw;
mod stream;

pub use bytemuck::Pod;
pub use device::Device;
#[cfg(feature = "cpu")]
pub use driver::{CheckLevel, CpuSettings, Platform, Report, ReportKind};
pub use driver::{
    ComputeCapability, CudaVersion, DeviceAttribute, DeviceChoice, DeviceError, DeviceInfo, Driver,
    MemoryInfo, Uuid,
};
pub use error::{Error, Result};
pub use graph::Graph;
pub use memory::{
    Buffer, Element, HostMut, HostRef, Location, PageableBuffer, PinnedBuffer, Slice, SliceMut,
    Uses, place,
};
pub use module::{Args, Dim3, Dims, Entry, Function, Kernel, Module, param};
pub use stream::{AsStream, Event, Stream};

#[cfg(feature = "cust")]
pub use self::cust::CustBuffer;
