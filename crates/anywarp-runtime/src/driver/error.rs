//! What can go wrong before a device is open.

use std::path::PathBuf;

use anywarp_sys::{CallError, LoadError};

use super::CudaVersion;

/// A device could not be found, opened or queried.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DeviceError {
    /// No NVIDIA driver is installed, or only the stub that the toolkit ships for linking.
    #[error("no NVIDIA driver is installed; install driver 525 or newer, or use the CPU device")]
    NoDriver,

    /// The driver's library is there, but does not load.
    #[error("the NVIDIA driver is installed but does not load ({}); reinstall it", .0.source)]
    BrokenDriver(LoadError),

    /// The driver predates CUDA 12.0.
    #[error(
        "the NVIDIA driver supports CUDA {found}, but 12.0 is needed; install driver 525 or newer"
    )]
    OldDriver {
        /// The newest CUDA that the driver supports.
        found: CudaVersion,
    },

    /// The driver works, and this process has no GPU, or has had them all hidden.
    #[error("the NVIDIA driver finds no GPU; check CUDA_VISIBLE_DEVICES, or use the CPU device")]
    NoGpu,

    /// The driver's library and a GPU are both there, but the kernel module between them is not.
    #[error(
        "the NVIDIA GPU at {pci_address} is not driven by the nvidia kernel module; load it with \
         `modprobe nvidia`, or set ANYWARP_DEVICE=cpu to use the CPU device"
    )]
    NoKernelModule {
        /// The GPU's PCI address.
        pci_address: String,
    },

    /// This process has been given a GPU, and the driver does not offer it.
    #[error(
        "the NVIDIA driver finds no GPU, though {} exists; check `nvidia-smi`, that file's \
         permissions and CUDA_VISIBLE_DEVICES, or set ANYWARP_DEVICE=cpu to use the CPU device",
        file.display()
    )]
    UnusableGpu {
        /// The GPU's device file.
        file: PathBuf,
    },

    /// There are GPUs, but fewer than the ordinal needs.
    #[error(
        "invalid device ordinal {ordinal}: this machine has {count} GPU(s), numbered from 0; \
         `anywarp devices` lists them"
    )]
    BadOrdinal {
        /// The ordinal asked for.
        ordinal: usize,
        /// How many GPUs there are.
        count: usize,
    },

    /// The CPU device was asked for in a build without it.
    #[error("this build has no CPU device; turn on anywarp's `cpu` feature")]
    NoCpuDevice,

    /// A setting, from the environment or from Rust, has a value that means nothing.
    #[error("{0}")]
    BadSetting(String),

    /// The driver refused a call.
    #[error(transparent)]
    Driver(#[from] CallError),
}

impl DeviceError {
    /// Whether the machine simply has no GPU to offer, as opposed to one that is failing.
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::NoDriver | Self::NoGpu)
    }
}
