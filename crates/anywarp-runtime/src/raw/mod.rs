//! What libraries that schedule their own work stand on: the task graph and the KV transfers.
//!
//! | layer | gives | orders memory |
//! |---|---|---|
//! | The crate's root | Safe devices, streams, buffers, launches and graphs | The runtime |
//! | This module | Owners of the driver's objects, and streams for a scheduler | The caller |
//! | `anywarp-sys` | The driver's calls, as they are | The caller |
//!
//! Programs do not need it, so the `anywarp` crate does not export it, and any release may change it.

mod monitor;
mod scheduler_stream;
mod slice;

pub use self::monitor::{FailureMonitor, InputKernels, ReusedRecord};
pub use self::scheduler_stream::SchedulerStream;
pub use self::slice::SliceExt;
pub use crate::alarm::FailureTag;
pub use crate::device::DeviceExt;
pub use crate::driver::{Context, Current, OwnedEvent};
pub use crate::graph::{DeferredWork, GraphExec, GraphTemplate};
pub use crate::memory::{BufferExt, PointerInfo, SCRATCH_BYTES};
pub use crate::module::{KernelLaunch, launch_kernel};
pub use crate::stream::{CopyEnd, CopyRoute, Mode, StreamExt};
