//! The runtime's errors.

use std::panic::Location;

use crate::driver::DeviceError;
use anywarp_sys::{CallError, Status};

/// A `Result` whose error is the runtime's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong on a device, or on the way to it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A device could not be found, opened or queried.
    #[error(transparent)]
    Device(#[from] DeviceError),

    /// The driver refused a call, or reported that earlier work had failed.
    #[error(transparent)]
    Driver(#[from] CallError),

    /// The CPU device found a bug in queued work. The device takes no more work.
    #[cfg(feature = "cpu")]
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
    Fault(Vec<crate::driver::Report>),

    /// A kernel that this wait or download follows reported a failure of its own, such as a panic.
    /// The device stays usable.
    #[error("{0}")]
    Kernel(String),

    /// An allocation did not fit. The device stays usable.
    #[error("out of {kind} memory: {bytes} bytes do not fit")]
    OutOfMemory {
        /// `"device"`, `"pinned"` or `"host"`.
        kind: &'static str,
        /// The size asked for.
        bytes: u128,
    },

    /// The two sides of a copy differ in length.
    #[error("cannot copy {from} elements into a place for {to}")]
    LengthMismatch {
        /// The source's length.
        from: usize,
        /// The destination's length.
        to: usize,
    },

    /// A buffer holds bytes that are no value of its element type.
    #[error("the buffer holds bytes that are not a valid {0}")]
    InvalidElement(&'static str),

    /// Memory, an event or a graph was used on a device that cannot reach it.
    #[error("{what} belongs to another device ({owner}), so {user} cannot use it here")]
    WrongDevice {
        /// What was used.
        what: &'static str,
        /// The device that it belongs to.
        owner: String,
        /// The device that it was used on.
        user: String,
    },

    /// A kernel was given pageable memory.
    #[error("kernels cannot reach pageable memory; use a PinnedBuffer, or copy it to the device")]
    Pageable,

    /// A kernel was given host memory for which the device has no single run of addresses.
    #[error(
        "this device's kernels reach each registration of host memory at an address of its own, \
         so a slice must lie within one registration; pass it in parts, or copy it to the device"
    )]
    SplitRegistration,

    /// A flow's data was used on another stream than its task's, or outside the flow.
    #[error("a flow's data can be used only on the stream that its task was given")]
    Leased,

    /// A graph would touch host memory that the program has borrowed.
    #[error("the graph uses a host buffer that is borrowed; drop its read or write guard first")]
    HostBorrowed,

    /// Something was done that cannot be part of a graph.
    #[error("{0}")]
    Capture(&'static str),

    /// None of a module's PTX suits the device and its driver.
    #[error("{module} {reason}")]
    NoUsablePtx {
        /// The module's name.
        module: String,
        /// What it needs, what was found, and what to do.
        reason: String,
    },

    /// The driver could not compile a module.
    #[error("{module} (sm_{sm}) does not compile: {}\n{log}", cause.status)]
    Jit {
        /// The module's name.
        module: String,
        /// The target of the PTX that was tried.
        sm: u32,
        /// The driver's error.
        cause: CallError,
        /// The compiler's log.
        log: String,
    },

    /// A module has no kernel of that name.
    #[error("{module} has no kernel named {kernel:?}; in C++, declare it extern \"C\"")]
    NoSuchKernel {
        /// The module's name.
        module: String,
        /// The name asked for.
        kernel: String,
    },

    /// A generic kernel's instance was chosen at run time, and is not among those compiled.
    #[error("kernel `{kernel}` is not compiled for {asked}; its `instances` are {listed}")]
    NoSuchInstance {
        /// The kernel's name.
        kernel: &'static str,
        /// The generic arguments of the launch.
        asked: String,
        /// Those that it is compiled for.
        listed: &'static str,
    },

    /// A kernel's declared signature disagrees with its PTX.
    #[error("{kernel} takes parameters of {expected:?} bytes, but was given {found:?}")]
    Signature {
        /// The kernel's name.
        kernel: String,
        /// The size of each parameter in the PTX.
        expected: Vec<usize>,
        /// The size of each argument.
        found: Vec<usize>,
    },

    /// A launch's arguments do not meet the condition that its kernel was declared with.
    #[error("the arguments of {kernel} do not meet the condition declared at {declared}")]
    Contract {
        /// The kernel's name.
        kernel: String,
        /// Where the kernel was declared.
        declared: &'static Location<'static>,
    },

    /// A kernel was given memory that is less aligned than its signature demands.
    #[error(
        "parameter {position} of the kernel, counting from 0, must be aligned to {alignment} \
         bytes, but the slice starts at {address:#x}"
    )]
    Misaligned {
        /// The pointer's place among the kernel's parameters.
        position: usize,
        /// What the signature demands.
        alignment: usize,
        /// The slice's address.
        address: u64,
    },

    /// The system could not start the thread that wakes async tasks.
    #[error("cannot start the thread that wakes async tasks: {0}")]
    Thread(std::io::Error),

    /// A KV transfer or a task graph failed. Their errors convert into this, so that one `Result`
    /// serves a whole program, and can be had back with `downcast_ref`.
    #[error(transparent)]
    Library(Box<dyn std::error::Error + Send + Sync>),

    /// The driver refused a launch's grid, block or shared memory.
    #[error("cannot launch {kernel} with {dims}: {}", cause.status)]
    Launch {
        /// The kernel's name.
        kernel: String,
        /// The launch's shape.
        dims: crate::dims::Dims,
        /// The driver's error.
        cause: CallError,
    },
}

impl Error {
    /// Names a lack of memory as such, in the failure of a call that asked for `bytes` of it.
    pub(crate) fn allocating(self, kind: &'static str, bytes: u128) -> Self {
        match self {
            Self::Driver(error) if error.status == Status::OUT_OF_MEMORY => {
                Self::OutOfMemory { kind, bytes }
            }
            other => other,
        }
    }
}
