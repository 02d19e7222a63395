//! The devices that the process has opened. They stay open, as PyTorch's do.

use std::env;

use anywarp_runtime::raw::PointerInfo;
use anywarp_runtime::{self as runtime, CheckLevel, CpuSettings, DeviceChoice};
use anywarp_sys::MemoryType;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::buffer::Buffer;
use crate::dlpack::Array;
use crate::error::{Error, Result};
use crate::{fork, release};

static OPEN: Mutex<Vec<(DeviceChoice, runtime::Device)>> = Mutex::new(Vec::new());

/// A GPU, or the CPU device, which runs the same kernels where there is no GPU.
///
/// `name` is "cpu", "gpu:N", "cuda:N", a GPU's number or a `torch.device`. By default it is what
/// ANYWARP_DEVICE names, else the first GPU, else the CPU device.
#[pyclass(module = "anywarp", frozen, eq)]
#[derive(PartialEq)]
pub(crate) struct Device(pub(crate) runtime::Device);

#[pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (name=None))]
    fn new(py: Python<'_>, name: Option<&Bound<'_, PyAny>>) -> Result<Self> {
        extract(py, name).map(Self)
    }

    /// Whether this is the CPU device.
    #[getter]
    fn is_cpu(&self) -> bool {
        self.0.info().is_cpu()
    }

    /// Allocate `nbytes` zeros in device memory that NIXL and CUDA IPC can register.
    ///
    /// It takes a multiple of 2 MiB, and is slow to make and to free, so reuse these.
    fn alloc(&self, py: Python<'_>, nbytes: usize) -> Result<Buffer> {
        fork::refuse_child()?;
        py.detach(|| Buffer::on_device(&self.0, nbytes))
    }

    /// Allocate `nbytes` zeros in pinned host memory. Pinning is slow, so reuse these.
    fn alloc_pinned(&self, py: Python<'_>, nbytes: usize) -> Result<Buffer> {
        fork::refuse_child()?;
        py.detach(|| Buffer::pinned(&self.0, nbytes))
    }

    /// Pin a contiguous host array where it is, such as a pool in shared memory.
    ///
    /// It stays pinned while the result lives, or any cache that has used it since. Pin an array
    /// before you make its cache. A large pool may be pinned in adjoining pieces.
    fn pin(&self, py: Python<'_>, array: &Bound<'_, PyAny>) -> Result<Buffer> {
        fork::refuse_child()?;
        let array = Array::import(array)?;
        py.detach(|| {
            // An earlier registration of this memory may be waiting to be undone.
            release::flush();
            Buffer::register(&self.0, array)
        })
    }

    /// Wait for all the work that anywarp has queued here, and raise its failure, if any.
    fn synchronize(&self, py: Python<'_>) -> Result<()> {
        fork::refuse_child()?;
        py.detach(|| {
            self.0.synchronize()?;
            release::flush();
            Ok(())
        })
    }

    fn __hash__(&self) -> usize {
        self.0.raw_context().addr()
    }

    fn __str__(&self) -> String {
        self.0.info().to_string()
    }

    fn __repr__(&self) -> String {
        format!("Device('{}')", self.0.info())
    }
}

/// Opens the device that an argument names, as [`Device`] describes.
pub(crate) fn extract(py: Python<'_>, name: Option<&Bound<'_, PyAny>>) -> Result<runtime::Device> {
    let choice = match name {
        None => py
            .detach(DeviceChoice::auto)
            .map_err(runtime::Error::from)?,
        Some(name) => {
            let text = name.str()?;
            let text = text.to_str()?;
            let choice = match text.parse() {
                Ok(ordinal) => Ok(DeviceChoice::Gpu(ordinal)),
                Err(_) => text.replace("cuda", "gpu").parse::<DeviceChoice>(),
            };
            choice.map_err(|error| Error::value(error.to_string()))?
        }
    };
    open(py, choice)
}

pub(crate) fn open(py: Python<'_>, choice: DeviceChoice) -> Result<runtime::Device> {
    fork::refuse_child()?;
    if let Some(device) = already_open(choice) {
        return Ok(device);
    }
    fork::note_start();
    let opened = py.detach(|| match choice {
        DeviceChoice::Cpu => open_cpu(),
        DeviceChoice::Gpu(ordinal) => Ok(runtime::Device::gpu(ordinal)?),
    })?;
    // Another thread may have been quicker, and there must be only one CPU device.
    OPEN.lock().push((choice, opened.clone()));
    Ok(already_open(choice).unwrap_or(opened))
}

fn already_open(choice: DeviceChoice) -> Option<runtime::Device> {
    let open = OPEN.lock();
    let found = open.iter().find(|(known, _)| *known == choice);
    found.map(|(_, device)| device.clone())
}

/// Only anywarp's own kernels run on it, so it checks them only if `ANYWARP_CHECK` asks.
fn open_cpu() -> Result<runtime::Device> {
    let mut settings = CpuSettings::from_env().map_err(|error| Error::device(error.to_string()))?;
    if env::var_os("ANYWARP_CHECK").is_none_or(|level| level.is_empty()) {
        settings.check = CheckLevel::Off;
    }
    Ok(runtime::Device::cpu_with(settings)?)
}

/// The CPU device, if `address` is in memory from its `alloc`, which DLPack calls host memory.
pub(crate) fn cpu_device_that_owns(address: u64) -> Option<runtime::Device> {
    let device = already_open(DeviceChoice::Cpu)?;
    let found = PointerInfo::query(&device, address).ok()?;
    (found.kind == MemoryType::DEVICE).then_some(device)
}

/// Names where an array is, in a message.
pub(crate) fn describe(device: Option<&runtime::Device>) -> String {
    match device {
        None => "the host".to_owned(),
        Some(device) if device.info().is_cpu() => "the CPU device".to_owned(),
        Some(device) => device.info().to_string(),
    }
}

/// The device that works on some memory: its own, or for host memory the CPU device.
pub(crate) fn or_cpu(py: Python<'_>, device: Option<&runtime::Device>) -> Result<runtime::Device> {
    device
        .cloned()
        .map_or_else(|| open(py, DeviceChoice::Cpu), Ok)
}
