//! An open device.
//!
//! A context is current only for the length of a call. Other CUDA libraries in the process keep
//! their own state in the thread's current context, so it is always put back.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Mutex, PoisonError};

use anywarp_sys::{self as sys, CallError, Table};

use super::{DeviceInfo, Driver, Result};

/// A driver context that lives at least as long as this value.
pub struct Context {
    info: DeviceInfo,
    raw: sys::Context,
    hold: Hold,
}

enum Hold {
    Primary,
    #[cfg(feature = "cpu")]
    Created,
    Borrowed(Mutex<Vec<Box<dyn Any + Send + Sync>>>),
}

impl Context {
    /// The device's primary context, which the CUDA runtime, PyTorch and cudarc use too.
    pub fn primary(device: DeviceInfo) -> Result<Self> {
        let table = device.driver.table();
        let mut raw = sys::Context::NULL;
        // SAFETY: `raw` is valid for the write.
        unsafe { table.device_primary_ctx_retain(&mut raw, device.handle)? };
        Ok(Self::new(device, raw, Hold::Primary))
    }

    /// A new CPU device, which shares nothing with any other.
    #[cfg(feature = "cpu")]
    pub fn cpu(settings: &super::CpuSettings) -> Result<Self> {
        let driver = Driver::cpu();
        let (handle, raw) = anywarp_cpu::create_device(*settings);
        Ok(Self::new(
            DeviceInfo::new(driver, handle),
            raw,
            Hold::Created,
        ))
    }

    /// Borrows a context that other code made. A primary context is retained instead.
    ///
    /// # Safety
    ///
    /// `raw` must be a context of `driver`, and stay so for as long as `owner` lives.
    pub unsafe fn borrow(
        driver: Driver,
        raw: sys::Context,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Result<Self> {
        let table = driver.table();
        let mut handle = 0;
        let mut flags = 0;
        let mut active = 0;
        // SAFETY: the caller vouches for `raw`, and the locals are valid for their writes.
        unsafe {
            let _current = Current::make(table, raw)?;
            table.ctx_get_device(&mut handle)?;
            table.device_primary_ctx_get_state(handle, &mut flags, &mut active)?;
        }
        if active != 0 {
            let primary = Self::primary(DeviceInfo::new(driver, handle))?;
            if primary.raw == raw {
                return Ok(primary);
            }
        }
        let hold = Hold::Borrowed(Mutex::new(vec![owner]));
        Ok(Self::new(DeviceInfo::new(driver, handle), raw, hold))
    }

    fn new(mut info: DeviceInfo, raw: sys::Context, hold: Hold) -> Self {
        info.open = Some(raw);
        Self { info, raw, hold }
    }

    /// Keeps alive whatever `same`, another hold on this context, was keeping alive.
    pub fn absorb(&self, mut same: Self) {
        if let (Hold::Borrowed(ours), Hold::Borrowed(theirs)) = (&self.hold, &mut same.hold) {
            let theirs = theirs.get_mut().unwrap_or_else(PoisonError::into_inner);
            let owners = theirs.drain(..).filter(|owner| !owner.is::<()>());
            ours.lock()
                .unwrap_or_else(PoisonError::into_inner)
                .extend(owners);
        }
    }

    /// The device that the context is on.
    #[inline]
    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// The entry points that serve the context.
    #[inline]
    pub fn table(&self) -> &'static Table {
        self.info.driver.table()
    }

    /// The driver's handle.
    pub fn raw(&self) -> sys::Context {
        self.raw
    }

    /// A number that, unlike the handle, the driver never gives to another context.
    pub fn id(&self) -> Result<u64, CallError> {
        let mut id = 0;
        // SAFETY: the context is live, and `id` is valid for the write.
        unsafe { self.table().ctx_get_id(self.raw, &mut id)? };
        Ok(id)
    }

    /// Makes this the thread's current context until the result is dropped.
    #[inline]
    pub fn enter(&self) -> Result<Current<'_>, CallError> {
        // SAFETY: the result borrows `self`, which keeps the context alive.
        unsafe { Current::make(self.table(), self.raw) }
    }

    /// What the CPU device's checker has found in this context. A GPU has no reports.
    #[cfg(feature = "cpu")]
    pub fn reports(&self) -> Vec<super::Report> {
        match self.info.is_cpu() {
            true => anywarp_cpu::reports(self.raw),
            false => Vec::new(),
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let table = self.table();
        // A failure means that the driver is shutting down, and takes the context with it.
        let _ = match self.hold {
            // SAFETY: this gives back the one count that `primary` took.
            Hold::Primary => unsafe { table.device_primary_ctx_release(self.info.handle) },
            // SAFETY: nothing else owns the context, and no `Current` outlives this value.
            #[cfg(feature = "cpu")]
            Hold::Created => unsafe { table.ctx_destroy(self.raw) },
            Hold::Borrowed(_) => Ok(()),
        };
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on {}", self.raw, self.info)
    }
}

/// Keeps a context current on this thread, and then restores the one before it.
#[derive(Debug)]
#[must_use]
pub struct Current<'a> {
    pushed: Option<&'a Table>,
    this_thread: PhantomData<*const ()>,
}

impl<'a> Current<'a> {
    /// # Safety
    ///
    /// `context` must be a live context of `table`'s driver until the result is dropped.
    #[inline]
    pub(crate) unsafe fn make(table: &'a Table, context: sys::Context) -> Result<Self, CallError> {
        let mut before = sys::Context::NULL;
        // SAFETY: `before` is valid for the write, and the caller vouches for `context`.
        unsafe {
            table.ctx_get_current(&mut before)?;
            if before != context {
                table.ctx_push_current(context)?;
            }
        }
        Ok(Self {
            pushed: (before != context).then_some(table),
            this_thread: PhantomData,
        })
    }
}

impl Drop for Current<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(table) = self.pushed {
            let mut popped = sys::Context::NULL;
            // SAFETY: `popped` is valid for the write. It fails only if the stack is empty.
            let _ = unsafe { table.ctx_pop_current(&mut popped) };
        }
    }
}
