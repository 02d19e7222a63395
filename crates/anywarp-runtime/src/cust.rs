//! Working beside [cust](https://docs.rs/cust), for programs that already link CUDA through it.
//!
//! Each conversion takes a share in the ownership of cust's object, so cust cannot free what our
//! queued work still uses. That, and checking which context the object belongs to, is what makes
//! these safe where the `borrow_raw` calls under them are not.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use anywarp_sys::{self as sys, CallError, PointerAttribute, Status};
use cust::memory::{DeviceBuffer, DeviceCopy, DevicePointer};

use crate::{
    Buffer, Device, Element, Error, Module, Readable, Result, Slice, SliceMut, Stream, Writable,
};

impl Device {
    /// The device of a cust context. Both then work in that one context, which this also makes
    /// current, as cloning it does.
    pub fn from_cust(context: &cust::context::Context) -> Result<Self> {
        // SAFETY: cust's contexts come from the system's driver, and the clone retains this one.
        unsafe { Self::borrow_context(context.as_raw().cast(), context.clone()) }
    }
}

impl Stream {
    /// Queues work on a cust stream, in order with cust's own. Pass an `Arc` to go on using both.
    pub fn from_cust(
        device: &Device,
        stream: impl Into<Arc<cust::stream::Stream>>,
    ) -> Result<Self> {
        const WHAT: &str = "the cust stream";
        require_system_driver(device, WHAT)?;
        let stream = stream.into();
        let raw = stream.as_inner().cast();
        let mut context = sys::Context::NULL;
        // SAFETY: the stream is live and of this driver, and `context` is valid for the write.
        device.0.device_state.call(|driver| unsafe {
            driver.stream_get_ctx(sys::Stream::from_raw(raw), &mut context)
        })?;
        if context.as_raw() != device.raw_context() {
            return Err(foreign(device, WHAT));
        }
        // SAFETY: the stream is of this context and lives as long as its owner. cust neither makes
        // per-thread streams nor captures.
        Ok(unsafe { Self::borrow_raw(device, raw, stream) })
    }
}

impl Module {
    /// A module that cust has loaded, whose kernels can then be declared and launched like any
    /// other's. It works on `device` alone, in whose context cust must have loaded it.
    ///
    /// There is no PTX to read, so the sizes of a launch's arguments are not checked.
    pub fn from_cust(
        device: &Device,
        name: impl Into<String>,
        module: impl Into<Arc<cust::module::Module>>,
    ) -> Result<Self> {
        require_system_driver(device, "the cust module")?;
        let module = module.into();
        let find = move |kernel: &str| Some(module.get_function(kernel).ok()?.to_raw().cast());
        // SAFETY: the closure owns the module, so the functions that it finds live as long as it.
        Ok(unsafe { Self::borrow_raw(device, name, find) })
    }

    /// Loads the PTX that suits `device` into a cust module, for cust's own `launch!`.
    pub fn to_cust(&self, device: &Device) -> Result<cust::module::Module> {
        require_system_driver(device, "cust")?;
        let ptx = self.ptx_for(device)?;
        device.0.device_state.call(|_| {
            cust::module::Module::from_ptx(ptx, &[]).map_err(|error| CallError {
                call: "cuModuleLoadDataEx",
                status: Status(error as u32),
            })
        })
    }
}

/// A cust `DeviceBuffer` that is accepted wherever a [`Buffer`] is, with no copy.
///
/// It holds the buffer until [`CustBuffer::into_inner`] gives it back, because cust's own calls
/// know nothing of the work that is queued here.
pub struct CustBuffer<T: DeviceCopy> {
    /// Never borrowed mutably, so that it cannot be swapped for a buffer of other memory.
    buffer: Buffer<T>,
    original: Arc<DeviceBuffer<T>>,
}

impl<T: Element + DeviceCopy + Send + Sync> CustBuffer<T> {
    /// Takes over a buffer on `device`. This waits for the device, where cust may have work queued.
    pub fn new(device: &Device, buffer: DeviceBuffer<T>) -> Result<Self> {
        const WHAT: &str = "the cust buffer";
        require_system_driver(device, WHAT)?;
        let address = buffer.as_device_ptr().as_raw();
        let len = buffer.len();
        if len > 0 {
            let mut ordinal = 0i32;
            let out = (&raw mut ordinal).cast();
            // SAFETY: this attribute is an `int`.
            device.0.device_state.call(|driver| unsafe {
                driver.pointer_get_attribute(out, PointerAttribute::DEVICE_ORDINAL, address)
            })?;
            if usize::try_from(ordinal) != Ok(device.info().ordinal()) {
                return Err(foreign(device, WHAT));
            }
        }
        device.synchronize_context()?;

        let original = Arc::new(buffer);
        // SAFETY: the memory is on this device, aligned by cust, and valid while its owner lives.
        // Earlier work on it has finished, and no safe call of cust's can reach it any more.
        let buffer = unsafe { Buffer::adopt_raw(device, address, len, Arc::clone(&original)) };
        Ok(Self { buffer, original })
    }

    /// The address, for cust's `launch!`. Whoever uses it must order that work with ours, most
    /// simply by keeping both on one stream.
    pub fn as_device_ptr(&self) -> DevicePointer<T> {
        self.original.as_device_ptr()
    }

    /// Some of the elements, for writing. Panics like [`Buffer::slice_mut`].
    #[track_caller]
    pub fn slice_mut(&mut self, range: impl std::ops::RangeBounds<usize>) -> SliceMut<'_, T> {
        self.buffer.slice_mut(range)
    }

    /// Waits for the work that uses the buffer, and gives it back to cust.
    ///
    /// # Errors
    ///
    /// Returns `self` if a graph still uses the buffer, or if the device has failed.
    pub fn into_inner(self) -> Result<DeviceBuffer<T>, Self> {
        let Self { buffer, original } = self;
        match buffer.release() {
            Ok(()) => Ok(Arc::into_inner(original).expect("the only other owner was released")),
            Err(buffer) => Err(Self { buffer, original }),
        }
    }
}

impl<T: DeviceCopy> Deref for CustBuffer<T> {
    type Target = Buffer<T>;

    fn deref(&self) -> &Buffer<T> {
        &self.buffer
    }
}

impl<T: Element + DeviceCopy> Readable<T> for CustBuffer<T> {
    fn as_slice(&self) -> Slice<'_, T> {
        self.buffer.as_slice()
    }
}

impl<T: Element + DeviceCopy> Writable<T> for CustBuffer<T> {
    fn as_slice_mut(&mut self) -> SliceMut<'_, T> {
        self.buffer.as_slice_mut()
    }
}

impl<T: Element + DeviceCopy> fmt::Debug for CustBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.buffer.fmt(f)
    }
}

/// cust's handles mean nothing to the driver of an in-process CPU device.
fn require_system_driver(device: &Device, what: &'static str) -> Result<()> {
    match device.info().driver() == crate::Driver::nvidia()? {
        true => Ok(()),
        false => Err(foreign(device, what)),
    }
}

fn foreign(device: &Device, what: &'static str) -> Error {
    Error::WrongDevice {
        what,
        owner: "in cust's context".to_owned(),
        user: device.info().to_string(),
    }
}
