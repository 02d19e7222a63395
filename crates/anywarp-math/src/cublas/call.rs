//! One call that takes a handle: its scalars, and the queueing of its work.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use anywarp_sys::DevicePtr;
use num_complex::Complex64;
use parking_lot::Mutex;

use super::handle::Settings;
use super::{Error, Result, Status, ensure};
use crate::driver::{Driver, Memory, Outcome};
use crate::handles::Handle;
use crate::linear::{DataType, Operand, Product, Scale, with_number};

pub(super) struct Call {
    name: &'static str,
    pub(super) settings: Settings,
}

/// A pointer to a number that is on the host or on the device, as the pointer mode says.
pub(super) type Scalar = *mut c_void;

impl Call {
    pub(super) fn new(name: &'static str, handle: Handle) -> Result<Self> {
        let settings = Settings::of(handle)?;
        Ok(Self { name, settings })
    }

    /// # Safety
    ///
    /// If scalars are on the host, `pointer` must be null or hold a value of this type.
    pub(super) unsafe fn scale(
        &self,
        name: &'static CStr,
        pointer: Scalar,
        data_type: DataType,
    ) -> Result<Scale> {
        if !self.settings.has_device_scalars {
            // SAFETY: the contract is the same.
            return unsafe { host_scale(name, pointer, data_type) };
        }
        ensure!(!pointer.is_null(), "{} is null", name.to_string_lossy());
        let operand = Operand::scalar(name, pointer.addr() as DevicePtr, data_type);
        Ok(Scale::OnDevice(operand.updated()))
    }

    /// # Safety
    ///
    /// As for [`Self::scale`], of both.
    pub(super) unsafe fn alpha_and_beta(
        &self,
        [alpha, beta]: [Scalar; 2],
        data_type: DataType,
    ) -> Result<(Scale, Scale)> {
        // SAFETY: the contract is the same.
        unsafe {
            let alpha = self.scale(c"alpha", alpha, data_type)?;
            Ok((alpha, self.scale(c"beta", beta, data_type)?))
        }
    }

    /// Queues work that is done for each of `count` members of a batch.
    pub(super) fn launch(
        &self,
        pointers: &[DevicePtr],
        count: usize,
        work: impl Fn(&mut Memory<'_>, usize) -> Outcome + Send + Sync + 'static,
    ) -> Result {
        if count == 0 {
            return Ok(());
        }
        let whole = move |memory: &mut Memory<'_>| (0..count).try_for_each(|it| work(memory, it));
        Driver::current()
            .and_then(|driver| driver.launch(self.name, self.settings.stream, pointers, whole))
            .map_err(|_| Error::Launch)
    }

    /// Queues a batch of products, whose sums are kept in the type that suits `arithmetic`.
    pub(super) fn multiply(&self, product: Product, arithmetic: DataType, count: usize) -> Result {
        if product.d.size().contains(&0) {
            return Ok(());
        }
        self.launch(
            &product.pointers(),
            count,
            move |memory, index| with_number!(arithmetic, T => product.run::<T>(memory, index)),
        )
    }

    /// Queues work whose result is one number. If that goes to the host, this waits for it.
    ///
    /// # Safety
    ///
    /// If scalars are on the host, `result` must be null or have room for a value of this type.
    pub(super) unsafe fn reduce(
        &self,
        pointers: &[DevicePtr],
        (result, data_type): (Scalar, DataType),
        work: impl Fn(&mut Memory<'_>) -> Outcome<Complex64> + Send + Sync + 'static,
    ) -> Result {
        if result.is_null() {
            return Err(Error::Unchecked(
                Status::MappingError,
                "result is null".into(),
            ));
        }
        let encoded = move |memory: &mut Memory<'_>| Ok(data_type.encode(&[work(memory)?]));
        if self.settings.has_device_scalars {
            let result = Operand::scalar(c"result", result.addr() as DevicePtr, data_type);
            let pointers = [pointers, &[result.pointer]].concat();
            return self.launch(&pointers, 1, move |memory, _| {
                let bytes = encoded(memory)?;
                result.store_bytes(memory, &bytes)
            });
        }

        let outcome = Arc::new(Mutex::new(None));
        let place = Arc::clone(&outcome);
        self.launch(pointers, 1, move |memory, _| {
            *place.lock() = Some(encoded(memory)?);
            Ok(())
        })?;
        let driver = Driver::current().map_err(|_| Error::Launch)?;
        // SAFETY: the driver checks the stream's handle.
        unsafe { driver.table.stream_synchronize(self.settings.stream) }
            .map_err(|_| Error::Launch)?;
        let bytes: Vec<u8> = outcome.lock().take().ok_or(Error::Launch)?;
        // SAFETY: the caller vouches for the room.
        unsafe { result.copy_from_nonoverlapping(bytes.as_ptr().cast(), bytes.len()) };
        Ok(())
    }
}

/// # Safety
///
/// `pointer` must be null, or hold a value of this type.
pub(super) unsafe fn host_scale(
    name: &CStr,
    pointer: Scalar,
    data_type: DataType,
) -> Result<Scale> {
    ensure!(!pointer.is_null(), "{} is null", name.to_string_lossy());
    // SAFETY: the caller vouches for the value.
    let bytes = unsafe { std::slice::from_raw_parts(pointer.cast(), data_type.size()) };
    Ok(Scale::Value(data_type.decode(bytes)[0]))
}
