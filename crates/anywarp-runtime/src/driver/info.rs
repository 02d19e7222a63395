//! Questions about one device. None of them changes the calling thread's current context.

use std::ffi::{CStr, c_char, c_int};
use std::fmt;

use anywarp_sys::{self as sys, CallError, DeviceAttribute};

use super::{Context, Current, Driver, Result};

/// A device that can be asked about itself, whether or not it is open.
#[derive(Debug)]
pub struct DeviceInfo {
    pub(crate) driver: Driver,
    pub(crate) handle: sys::Device,
    /// Set while this value lives inside the [`Context`] that it names.
    pub(crate) open: Option<sys::Context>,
}

impl DeviceInfo {
    pub(crate) fn new(driver: Driver, handle: sys::Device) -> Self {
        Self {
            driver,
            handle,
            open: None,
        }
    }

    /// The driver that serves this device.
    pub fn driver(&self) -> Driver {
        self.driver
    }

    /// The device's number within its driver.
    pub fn ordinal(&self) -> usize {
        self.handle.unsigned_abs() as usize
    }

    /// Whether this is the CPU device.
    pub fn is_cpu(&self) -> bool {
        #[cfg(feature = "cpu")]
        return anywarp_cpu::is_independent(self.handle);
        #[cfg(not(feature = "cpu"))]
        false
    }

    /// The product's name.
    pub fn name(&self) -> Result<String> {
        let table = self.driver.table();
        // SAFETY: `read_text` passes a buffer and its capacity.
        read_text(|out, capacity| unsafe { table.device_get_name(out, capacity, self.handle) })
    }

    /// The PCI address, as `domain:bus:device.function` in hexadecimal.
    pub fn pci_address(&self) -> Result<String> {
        let table = self.driver.table();
        // SAFETY: `read_text` passes a buffer and its capacity.
        read_text(|out, len| unsafe { table.device_get_pci_bus_id(out, len, self.handle) })
    }

    /// The identity that stays with the device when ordinals change.
    pub fn uuid(&self) -> Result<Uuid> {
        let mut uuid = sys::Uuid::default();
        // SAFETY: `uuid` is valid for the write.
        unsafe {
            self.driver
                .table()
                .device_get_uuid(&mut uuid, self.handle)?
        };
        // No attribute marks an instance, but its name ends in its profile: "MIG 1g.10gb", say.
        Ok(Uuid {
            bytes: uuid.bytes,
            is_mig: self.name()?.contains(" MIG "),
        })
    }

    /// Any of the driver's device attributes.
    pub fn attribute(&self, attribute: DeviceAttribute) -> Result<i32> {
        let table = self.driver.table();
        let mut value = 0;
        // SAFETY: `value` is valid for the write.
        unsafe { table.device_get_attribute(&mut value, attribute, self.handle)? };
        Ok(value)
    }

    /// The SM version.
    pub fn compute_capability(&self) -> Result<ComputeCapability> {
        let read = |attribute| self.attribute(attribute).map(i32::unsigned_abs);
        Ok(ComputeCapability {
            major: read(DeviceAttribute::COMPUTE_CAPABILITY_MAJOR)?,
            minor: read(DeviceAttribute::COMPUTE_CAPABILITY_MINOR)?,
        })
    }

    /// The size of the device's memory, in bytes.
    pub fn total_memory(&self) -> Result<usize> {
        let table = self.driver.table();
        let mut bytes = 0;
        // SAFETY: `bytes` is valid for the write.
        unsafe { table.device_total_mem(&mut bytes, self.handle)? };
        Ok(bytes)
    }

    /// Total and free memory. The driver tells this only to a context, so on a GPU that nothing in
    /// the process has opened, this takes as long as opening it.
    pub fn memory(&self) -> Result<MemoryInfo> {
        let Some(context) = self.open else {
            let device = Self::new(self.driver, self.handle);
            return Context::primary(device)?.info().memory();
        };
        let table = self.driver.table();
        let mut info = MemoryInfo { total: 0, free: 0 };
        // SAFETY: `open` names a live context, and both fields are valid for their writes.
        unsafe {
            let _current = Current::make(table, context)?;
            table.mem_get_info(&mut info.free, &mut info.total)?;
        }
        Ok(info)
    }

    /// Whether this device's kernels can be given access to `peer`'s memory.
    pub fn can_access_peer(&self, peer: &Self) -> Result<bool> {
        if self.driver != peer.driver || self.handle == peer.handle {
            return Ok(false);
        }
        let table = self.driver.table();
        let mut answer = 0;
        // SAFETY: `answer` is valid for the write.
        unsafe { table.device_can_access_peer(&mut answer, self.handle, peer.handle)? };
        Ok(answer != 0)
    }
}

impl fmt::Display for DeviceInfo {
    /// Writes the device as `ANYWARP_DEVICE` names it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_cpu() {
            true => f.write_str("cpu"),
            false => write!(f, "gpu:{}", self.handle),
        }
    }
}

fn read_text(fill: impl FnOnce(*mut c_char, c_int) -> Result<(), CallError>) -> Result<String> {
    const CAPACITY: usize = 256;
    // The byte that the driver is not told about ends the text in any case.
    let mut bytes = [0u8; CAPACITY + 1];
    fill(bytes.as_mut_ptr().cast(), CAPACITY as c_int)?;
    let text = CStr::from_bytes_until_nul(&bytes).unwrap_or_default();
    Ok(text.to_string_lossy().into_owned())
}

/// A device's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryInfo {
    /// All of it.
    pub total: usize,
    /// What no process has allocated.
    pub free: usize,
}

/// An SM version, such as 9.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ComputeCapability {
    /// The 8 of 8.6.
    pub major: u32,
    /// The 6 of 8.6.
    pub minor: u32,
}

impl ComputeCapability {
    /// The number in the target's name: 86 for `sm_86`.
    pub fn sm(self) -> u32 {
        self.major * 10 + self.minor
    }
}

impl fmt::Display for ComputeCapability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// A device's UUID. It prints as `nvidia-smi` prints it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Uuid {
    /// The identifier.
    pub bytes: [u8; 16],
    /// Whether it names a MIG instance, and not a whole GPU.
    pub is_mig: bool,
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.is_mig { "MIG" } else { "GPU" };
        write!(f, "{prefix}-{}", sys::Uuid { bytes: self.bytes })
    }
}
