//! What libraries that schedule their own work stand on: the task graph and the KV transfers.
//!
//! | layer | gives | orders memory |
//! |---|---|---|
//! | The crate's root | Safe devices, streams, buffers, launches and graphs | The runtime |
//! | This module | Owners of the driver's objects, and streams for a scheduler | The caller |
//! | `anywarp-sys` | The driver's calls, as they are | The caller |
//!
//! Programs do not need it, so the `anywarp` crate does not export it, and any release may change it.

mod context;
mod deferred;
mod extensions;
mod graph;
mod launch;
mod objects;
mod peers;
mod pointer;
mod scheduler_stream;

pub(crate) use self::context::{in_context, outside_capture};
pub(crate) use self::deferred::Deferred;
pub use self::deferred::DeferredWork;
pub use self::extensions::{DeviceExt, SliceExt, StreamExt};
pub(crate) use self::graph::begin_capture;
pub use self::graph::{GraphExec, GraphTemplate};
pub use self::launch::{KernelLaunch, launch_kernel};
pub use self::objects::OwnedEvent;
pub(crate) use self::objects::OwnedStream;
pub use self::peers::{CopyEnd, CopyRoute};
pub use self::pointer::PointerInfo;
pub use self::scheduler_stream::SchedulerStream;
pub use crate::alarm::{FailureMonitor, FailureTag};
pub use crate::driver::{Context, Current};
pub use crate::memory::SCRATCH_BYTES;
pub use crate::stream::Mode;
