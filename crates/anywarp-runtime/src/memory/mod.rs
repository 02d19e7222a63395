//! Memory that devices use: its allocation, its typed views, and the record of who is using it.

mod aliases;
mod allocation;
mod as_slice;
mod buffer;
mod hazards;
mod host;
mod host_read;
mod pointer;
mod pool;
mod reservations;
mod scratch;
mod shareable;
mod slice;
mod staging;
mod unpooled;
mod uses;
mod view;

pub use self::allocation::Location;
pub(crate) use self::allocation::{Allocation, State};
pub use self::as_slice::{Readable, Writable};
pub use self::buffer::{Buffer, Element, PageableBuffer, PinnedBuffer, place};
pub(crate) use self::hazards::{Hazards, Use};
pub(crate) use self::host::room_for;
pub use self::host::{HostMut, HostRef};
pub(crate) use self::host_read::HostRead;
pub use self::pointer::PointerInfo;
pub(crate) use self::pool::Pool;
pub(crate) use self::reservations::reserve;
pub use self::scratch::SCRATCH_BYTES;
pub(crate) use self::scratch::{Scratch, with_scratch};
pub use self::slice::{Slice, SliceMut};
pub(crate) use self::staging::{Staging, StagingCache};
pub use self::uses::Uses;
pub use self::view::BufferExt;
