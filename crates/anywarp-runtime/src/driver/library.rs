//! A driver that is loaded, new enough and initialised.

use std::sync::OnceLock;

use anywarp_ptx_syntax::CudaVersion;
use anywarp_sys::{self as sys, CallError, LoadError, Status, Table};

use super::machine::Machine;
use super::{DeviceError, DeviceInfo, Result};

/// A CUDA driver, ready for use.
#[derive(Clone, Copy, Debug)]
pub struct Driver {
    table: &'static Table,
    version: CudaVersion,
}

impl Driver {
    /// The driver that the system's loader finds. It is loaded once in a process.
    pub fn nvidia() -> Result<Self> {
        static TABLE: OnceLock<Table> = OnceLock::new();
        static READY: OnceLock<Driver> = OnceLock::new();
        if let Some(driver) = READY.get() {
            return Ok(*driver);
        }
        let table = Table::load().map_err(explain_load_failure)?;
        let driver = Self::new(TABLE.get_or_init(|| table))?;
        Ok(*READY.get_or_init(|| driver))
    }

    /// Checks and initialises the driver behind `table`.
    pub fn new(table: &'static Table) -> Result<Self> {
        Self::start(table, &Machine::this())
    }

    pub(crate) fn start(table: &'static Table, machine: &Machine) -> Result<Self> {
        let mut number = 0;
        // SAFETY: `number` is valid for the write, and zero is the only valid set of flags.
        let (queried, started) = unsafe { (table.driver_get_version(&mut number), table.init(0)) };
        let version = CudaVersion::from_number(number);
        match queried.and(started) {
            Err(error) if error.status == Status::STUB_LIBRARY => Err(DeviceError::NoDriver),
            Err(error) if error.status == Status::NO_DEVICE => Err(machine.explain_no_gpu()),
            Err(error) => Err(error.into()),
            Ok(()) if version.major < 12 => Err(DeviceError::OldDriver { found: version }),
            Ok(()) => Ok(Self { table, version }),
        }
    }

    /// The CPU driver, without `cuInit`, which would read the environment.
    #[cfg(feature = "cpu")]
    pub(crate) fn cpu() -> Self {
        Self {
            table: anywarp_cpu::table(),
            version: CudaVersion::from_number(anywarp_cpu::DRIVER_VERSION),
        }
    }

    /// The driver's entry points.
    pub fn table(&self) -> &'static Table {
        self.table
    }

    /// The newest CUDA that the driver supports.
    pub fn version(&self) -> CudaVersion {
        self.version
    }

    /// How many devices the driver offers.
    pub fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: `count` is valid for the write.
        unsafe { self.table.device_get_count(&mut count)? };
        Ok(count.unsigned_abs() as usize)
    }

    /// The device with this ordinal.
    pub fn device(&self, ordinal: usize) -> Result<DeviceInfo> {
        match self.device_count()? {
            0 => Err(Machine::this().explain_no_gpu()),
            count if ordinal >= count => Err(DeviceError::BadOrdinal { ordinal, count }),
            _ => {
                let mut handle = 0;
                // SAFETY: `handle` is valid for the write.
                unsafe { self.table.device_get(&mut handle, ordinal as i32)? };
                Ok(DeviceInfo::new(*self, handle))
            }
        }
    }

    /// Every device, in the order of their ordinals.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>> {
        (0..self.device_count()?).map(|n| self.device(n)).collect()
    }

    /// The context whose modules, events and memory a stream can use. For a green context's stream
    /// that is the device's primary context. For a default stream it is the thread's current
    /// context, which may be null.
    ///
    /// # Safety
    ///
    /// `stream` must be a default stream, or a live stream of this driver.
    pub unsafe fn context_of(&self, stream: sys::Stream) -> Result<sys::Context, CallError> {
        let table = self.table;
        let mut context = sys::Context::NULL;
        let mut green = sys::GreenContext::NULL;
        // SAFETY: the caller vouches for the stream, and the locals are valid for their writes.
        unsafe {
            match stream {
                // These handles mean whichever context is current, so a green one must stay so.
                sys::Stream::NULL | sys::Stream::LEGACY | sys::Stream::PER_THREAD => {
                    table.ctx_get_current(&mut context)?;
                }
                // Before CUDA 13, the older call refuses a green context's stream.
                _ if table.entries().stream_get_ctx_v2.is_some() => {
                    table.stream_get_ctx_v2(stream, &mut context, &mut green)?;
                }
                _ => table.stream_get_ctx(stream, &mut context)?,
            }
        }
        Ok(context)
    }
}

impl PartialEq for Driver {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.table, other.table)
    }
}

impl Eq for Driver {}

/// Tells an absent library from a broken one, which must not pass for a machine with no GPU.
/// Linux's loader names a file that it found by its path, and one that it did not by its name.
fn explain_load_failure(error: LoadError) -> DeviceError {
    let text = error.source.to_string();
    let found = text.contains(&format!("/{}", Table::LIBRARY)) || !text.contains(Table::LIBRARY);
    if found && cfg!(target_os = "linux") {
        DeviceError::BrokenDriver(error)
    } else {
        DeviceError::NoDriver
    }
}
