//! Safe streams, events, buffers, modules, launches and graphs, on a GPU or the CPU device.
//!
//! Work is asynchronous, and yet it behaves as if it ran in the order of the calls: each buffer
//! remembers which streams have work queued on which of its bytes, and a stream that would
//! conflict with that work first waits for it. So do the host's reads and writes, and frees. Work
//! that stays on one stream, or that the program has already ordered with events, pays for no
//! further driver call.

mod alarm;
#[cfg(feature = "cust")]
mod cust;
mod device;
mod error;
mod graph;
mod memory;
mod module;
mod peers;
mod stream;

pub use alarm::{Tag, Watch};
#[cfg(feature = "cpu")]
pub use anywarp_device::{CheckLevel, CpuSettings, Platform, Report, ReportKind};
pub use anywarp_device::{
    ComputeCapability, CudaVersion, DeviceAttribute, DeviceChoice, DeviceError, DeviceInfo, Driver,
    MemoryInfo, Uuid,
};
pub use bytemuck::Pod;
pub use device::Device;
pub use error::{Error, Result};
pub use graph::Graph;
pub use memory::{
    Buffer, Element, HostMut, HostRef, Location, PageableBuffer, PinnedBuffer, PointerInfo, Slice,
    SliceMut, Uses, place,
};
pub use module::{Args, Dim3, Dims, Entry, Function, Kernel, Launch, Module, param};
pub use peers::{CopyEnd, CopyRoute};
pub use stream::{AsStream, Event, Lease, Step, Stream, Template};

#[cfg(feature = "cust")]
pub use self::cust::CustBuffer;
