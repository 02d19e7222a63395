//! Memory that anywarp allocates, which other libraries take through DLPack.

use std::any::Any;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Arc, Weak};

use anywarp_runtime::raw::DeviceExt;
use anywarp_runtime::{self as runtime, Device, Location};
use anywarp_sys::flags;
use dlpark::ffi::{DLDataType, DLDevice, DLManagedTensor, DLManagedTensorVersioned};
use dlpark::metadata::Fixed;
use dlpark::{Managed, ManagedTensorBase};
use parking_lot::Mutex;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;

use crate::dlpack::Array;
use crate::error::{Error, Result};
use crate::storage::Storage;

/// What `Device.pin` has registered.
static REGISTERED: Mutex<Vec<Weak<Memory>>> = Mutex::new(Vec::new());

/// Bytes on a device or in pinned memory, from `Device.alloc`, `alloc_pinned` or `pin`.
///
/// A cache takes one as it is. `torch.from_dlpack` and its like give a vector of uint8 over the
/// same memory, which lives as long as any of them. The CPU device's memory is a CPU array there.
#[pyclass(module = "anywarp", frozen)]
pub(crate) struct Buffer(Arc<Memory>);

pub(crate) struct Memory {
    device: Device,
    location: Location,
    address: u64,
    bytes: usize,
    owner: Option<Box<dyn Any + Send + Sync>>,
}

impl Buffer {
    pub(crate) fn on_device(device: &Device, bytes: usize) -> Result<Self> {
        if device.info().is_cpu() {
            let memory = ManagedMemory::zeroed(device, bytes)?;
            return Ok(Self::new(
                device,
                Location::Device,
                memory.address,
                bytes,
                memory,
            ));
        }
        let buffer = device.alloc_shareable::<u8>(bytes)?;
        Ok(Self::new(
            device,
            Location::Device,
            buffer.address(),
            bytes,
            buffer,
        ))
    }

    pub(crate) fn pinned(device: &Device, bytes: usize) -> Result<Self> {
        let buffer = device.alloc_pinned::<u8>(bytes)?;
        Ok(Self::new(
            device,
            Location::Pinned,
            buffer.address(),
            bytes,
            buffer,
        ))
    }

    pub(crate) fn register(device: &Device, array: Array) -> Result<Self> {
        if array.device.is_some() || array.len() == 0 {
            return Err(Error::value(format!(
                "only host memory can be pinned, and at least a byte of it, not {array}"
            )));
        }
        let storage = Storage::contiguous(vec![array], "the array to pin")?;
        storage.require_writable()?;
        let address = storage.spans[0].start;
        let bytes = (storage.spans[0].end - address) as usize;
        let context = device.context();
        let _current = context.enter()?;
        let flags = flags::MEMHOSTREGISTER_PORTABLE | flags::MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the range is the array's, which the registration keeps until it is undone.
        unsafe {
            context
                .table()
                .mem_host_register(address as *mut c_void, bytes, flags)?
        };
        let registration = Registration {
            device: device.clone(),
            storage,
        };
        let buffer = Self::new(device, Location::Pinned, address, bytes, registration);
        let mut registered = REGISTERED.lock();
        registered.retain(|memory| memory.strong_count() > 0);
        registered.push(Arc::downgrade(&buffer.0));
        Ok(buffer)
    }

    fn new(
        device: &Device,
        location: Location,
        address: u64,
        bytes: usize,
        owner: impl Any + Send + Sync,
    ) -> Self {
        Self(Arc::new(Memory {
            device: device.clone(),
            location,
            address,
            bytes,
            owner: Some(Box::new(owner)),
        }))
    }

    fn export<M: ManagedTensorBase>(&self) -> Result<Managed<M>> {
        let vector = Fixed::new([self.0.bytes], [1]).initialize_as::<M>(Arc::clone(&self.0));
        let mut vector = vector.map_err(|error| Error::value(error.to_string()))?;
        vector
            .set_data(self.0.address as *mut c_void)
            .set_dtype(DLDataType::of::<u8>())
            .set_device(self.0.dlpack_device());
        // SAFETY: the tensor describes the memory, and holds it.
        Ok(unsafe { vector.finish() })
    }
}

#[pymethods]
impl Buffer {
    /// The address of the first byte.
    #[getter]
    fn address(&self) -> u64 {
        self.0.address
    }

    /// The size, in bytes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.bytes
    }

    /// Export the memory. anywarp has no stream of its own for `stream` to wait for.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let _ = stream;
        if copy == Some(true) || dl_device.is_some_and(|it| it != self.__dlpack_device__()) {
            return Err(PyBufferError::new_err(
                "a Buffer is exported only where it is, with no copy",
            ));
        }
        Ok(match max_version {
            Some((1.., _)) => self
                .export::<DLManagedTensorVersioned>()?
                .into_pyobject(py)?
                .into_any(),
            _ => self
                .export::<DLManagedTensor>()?
                .into_pyobject(py)?
                .into_any(),
        })
    }

    /// DLPack's device type and number for the memory.
    fn __dlpack_device__(&self) -> (u32, i32) {
        self.0.dlpack_device().into()
    }

    fn __repr__(&self) -> String {
        let Memory {
            bytes, location, ..
        } = *self.0;
        let pinned = if location == Location::Pinned {
            " pinned"
        } else {
            ""
        };
        format!(
            "<Buffer of {bytes}{pinned} bytes for {}>",
            self.0.device.info()
        )
    }
}

impl Memory {
    fn is_on_gpu(&self) -> bool {
        self.location == Location::Device && !self.device.info().is_cpu()
    }

    fn dlpack_device(&self) -> DLDevice {
        match self.is_on_gpu() {
            true => DLDevice::cuda(self.device.info().ordinal() as i32),
            false => DLDevice::CPU,
        }
    }
}

impl Drop for Memory {
    /// A framework drops a tensor while its kernels still use it, and trusts the free to wait for
    /// them, as `cudaFree` does. We cannot see those kernels, so we wait for the whole device.
    fn drop(&mut self) {
        let device = self.device.clone();
        let owner = self.owner.take();
        crate::release::in_background(move || {
            if !device.info().is_cpu() && device.synchronize_context().is_err() {
                std::mem::forget(owner);
            }
        });
    }
}

/// The CPU device's memory as frameworks can use it. The host cannot touch its plain allocations.
struct ManagedMemory {
    device: Device,
    address: u64,
}

impl ManagedMemory {
    fn zeroed(device: &Device, bytes: usize) -> Result<Self> {
        let context = device.context();
        let _current = context.enter()?;
        let mut address = 0;
        // SAFETY: `address` is valid for the write.
        let allocated = unsafe {
            context
                .table()
                .mem_alloc_managed(&mut address, bytes.max(1), flags::MEM_ATTACH_GLOBAL)
        };
        allocated.map_err(|_| runtime::Error::OutOfMemory {
            kind: "device",
            bytes: bytes as u128,
        })?;
        // SAFETY: the host can write managed memory, and nothing else has this yet.
        unsafe { (address as *mut u8).write_bytes(0, bytes) };
        let device = device.clone();
        Ok(Self { device, address })
    }
}

impl Drop for ManagedMemory {
    fn drop(&mut self) {
        let context = self.device.context();
        // SAFETY: we allocated it, and its work has finished.
        let free = |_current| unsafe { context.table().mem_free(self.address) };
        let _ = context.enter().and_then(free);
    }
}

/// An array that the driver has pinned.
struct Registration {
    device: Device,
    storage: Arc<Storage>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let context = self.device.context();
        let address = self.storage.spans[0].start as *mut c_void;
        // SAFETY: we registered it, and its work has finished.
        let unregister = |_current| unsafe { context.table().mem_host_unregister(address) };
        let _ = context.enter().and_then(unregister);
    }
}

/// The registrations that pin some of `span`. Whoever relies on them must keep them.
pub(crate) fn registrations_of(span: &Range<u64>) -> Vec<Arc<Memory>> {
    let overlaps = |memory: &Arc<Memory>| {
        memory.address < span.end && span.start < memory.address + memory.bytes as u64
    };
    REGISTERED
        .lock()
        .iter()
        .filter_map(Weak::upgrade)
        .filter(overlaps)
        .collect()
}
