//! Opaque handles. They are never dereferenced on this side of the driver, so they are held as
//! integers, which any thread may copy.

use std::ffi::{c_int, c_void};
use std::fmt;

use crate::Status;

/// `CUdevice`: a device's ordinal.
pub type Device = c_int;

/// `CUdeviceptr`: an address in the unified address space.
pub type DevicePtr = u64;

/// `CUgraphConditionalHandle`: names the value that a conditional node tests.
pub type ConditionalHandle = u64;

/// `CUhostFn`: a function that a stream calls on the host.
pub type HostFn = Option<unsafe extern "C" fn(data: *mut c_void)>;

/// `CUstreamCallback`: like [`HostFn`], but also told whether the stream has failed.
pub type StreamCallback = Option<unsafe extern "C" fn(Stream, Status, data: *mut c_void)>;

/// `CUoccupancyB2DSize`: the dynamic shared memory that a block of some size needs.
pub type SharedForBlockFn = Option<unsafe extern "C" fn(block_size: c_int) -> usize>;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub usize);

        impl $name {
            /// The null handle.
            pub const NULL: Self = Self(0);

            /// Wraps a handle from another binding.
            pub fn from_raw(raw: *mut c_void) -> Self {
                Self(raw.expose_provenance())
            }

            /// The handle as other bindings hold it.
            pub fn as_raw(self) -> *mut c_void {
                std::ptr::with_exposed_provenance_mut(self.0)
            }

            /// Whether this is the null handle.
            pub const fn is_null(self) -> bool {
                self.0 == 0
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({:#x})", stringify!($name), self.0)
            }
        }
    )*};
}

handles! {
    /// `CUcontext`.
    Context;
    /// `CUgreenCtx`: a device's primary context, held to some of its multiprocessors.
    GreenContext;
    /// `CUdevResourceDesc`: the resources that a green context is to have.
    ResourceDesc;
    /// `CUstream`. The null handle is the default stream.
    Stream;
    /// `CUevent`.
    Event;
    /// `CUmodule`.
    Module;
    /// `CUfunction`.
    Function;
    /// `CUlibrary`: a module that belongs to no one context.
    Library;
    /// `CUkernel`: a function of a [`Library`].
    Kernel;
    /// `CUlinkState`.
    LinkState;
    /// `CUgraph`.
    Graph;
    /// `CUgraphNode`.
    GraphNode;
    /// `CUgraphExec`.
    GraphExec;
    /// `CUarray`.
    Array;
    /// `CUmipmappedArray`.
    MipmappedArray;
    /// `CUtexObject` and `CUsurfObject`.
    TextureObject;
    /// `CUuserObject`: a resource whose life graphs can extend.
    UserObject;
    /// `CUlogsCallbackHandle`.
    LogsCallback;
    /// `CUmemoryPool`.
    MemPool;
    /// `CUmemGenericAllocationHandle`: memory that has no address until it is mapped.
    PhysicalMemory;
}

impl Stream {
    /// The default stream that waits for, and holds up, every blocking stream of its context.
    pub const LEGACY: Self = Self(1);
    /// The calling thread's own default stream.
    pub const PER_THREAD: Self = Self(2);
}
