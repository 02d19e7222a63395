//! A kernel that one context has compiled, and its launch.

use std::ffi::{CStr, c_void};
use std::fmt;
use std::sync::Arc;

use anywarp_sys::{self as sys, CallError, FunctionAttribute, Status, Table};
use parking_lot::Mutex;

use super::cache::Loaded;
use super::{Args, KernelLaunch, early, launch_kernel};
use crate::driver::{in_context, outside_capture};
use crate::graph::Work;
use crate::stream::{Sink, StreamExt};
use crate::{Dims, Error, Result, Stream};

/// A kernel, compiled for one device.
#[derive(Clone)]
pub struct Function(Arc<Inner>);

struct Inner {
    module: Arc<Loaded>,
    raw: sys::Function,
    name: String,
    parameter_sizes: Option<Vec<usize>>,
    /// The SM that its PTX was written for.
    target: i32,
    /// The most dynamic shared memory that the driver allows the kernel so far.
    shared_limit: Mutex<u32>,
}

impl Function {
    pub(super) fn find(
        module: Arc<Loaded>,
        name: &CStr,
        parameter_sizes: Option<Vec<usize>>,
    ) -> Result<Self, CallError> {
        let mut raw = sys::Function::NULL;
        let mut target = 0;
        let mut limit = 0;
        // SAFETY: the module is live, and the locals are valid for their writes.
        outside_capture(&module.context, |driver| unsafe {
            driver.module_get_function(&mut raw, module.raw, name.as_ptr())?;
            driver.func_get_attribute(&mut target, FunctionAttribute::PTX_VERSION, raw)?;
            let attribute = FunctionAttribute::MAX_DYNAMIC_SHARED_SIZE_BYTES;
            driver.func_get_attribute(&mut limit, attribute, raw)
        })?;
        Ok(Self(Arc::new(Inner {
            module,
            raw,
            name: name.to_string_lossy().into_owned(),
            parameter_sizes,
            target,
            shared_limit: Mutex::new(limit.max(0).unsigned_abs()),
        })))
    }

    /// The `CUfunction`, for other libraries. It is valid while this value lives.
    pub fn raw(&self) -> *mut c_void {
        self.0.raw.as_raw()
    }

    /// Which of its module's texts the kernel was compiled from, unless other code loaded it.
    #[inline]
    pub fn text_index(&self) -> Option<usize> {
        self.0.module.text_index
    }

    /// How many blocks of this shape fit on one multiprocessor at once.
    pub fn blocks_per_multiprocessor(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        let threads = threads.try_into().unwrap_or(i32::MAX);
        let mut blocks = 0;
        in_context(&self.0.module.context, |driver| {
            self.allow_shared(driver, shared_bytes)?;
            let raw = self.0.raw;
            let shared = shared_bytes as usize;
            // SAFETY: the function is live, and `blocks` is valid for the write.
            unsafe {
                driver.occupancy_max_active_blocks_per_multiprocessor(
                    &mut blocks,
                    raw,
                    threads,
                    shared,
                )
            }
        })?;
        Ok(blocks.unsigned_abs())
    }

    /// Queues the kernel, after the work that conflicts with the memory that `args` declares.
    ///
    /// # Safety
    ///
    /// - The values must be what the kernel expects. Only their sizes are checked.
    /// - With them and `dims`, the kernel must touch only valid memory. Of the runtime's, it may
    ///   touch only what `args` declares, in the way declared.
    /// - The caller must have exclusive access to what is declared as written.
    #[inline]
    pub unsafe fn launch(
        &self,
        on: &impl AsRef<Stream>,
        dims: Dims,
        args: &Args<'_>,
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.launch_on(on.as_ref(), dims, args, false) }
    }

    /// Like [`Function::launch`], but lets the kernel start while the one before it ends, which
    /// saves about 1.4 µs on an H100. That holds in a [capture](crate::Device::capture) and in a
    /// flow too. It is an ordinary launch in another library's capture, and before sm_90.
    ///
    /// # Safety
    ///
    /// As for [`Function::launch`]. In PTX for sm_90 and later, every thread must also execute
    /// `griddepcontrol.wait` before it exits, and before it touches any global memory but that of
    /// [`Args::used_before_wait`].
    pub unsafe fn launch_early(
        &self,
        on: &impl AsRef<Stream>,
        dims: Dims,
        args: &Args<'_>,
    ) -> Result<()> {
        let stream = on.as_ref();
        let is_early =
            self.0.target >= 90 && !dims.cooperative && early::is_possible(stream, args)?;
        // SAFETY: this contract includes that one.
        unsafe { self.launch_on(stream, dims, args, is_early) }
    }

    /// # Safety
    ///
    /// As for [`Function::launch`] or, if it `is_early`, for [`Function::launch_early`].
    unsafe fn launch_on(
        &self,
        stream: &Stream,
        dims: Dims,
        args: &Args<'_>,
        is_early: bool,
    ) -> Result<()> {
        self.check(stream, args)?;
        if dims.grid.count() == 0 {
            return Ok(());
        }
        if let Sink::Scheduler(deferred) = &stream.queue.sink {
            let keep = || self.keep(stream, dims, args, is_early);
            return deferred.launch(stream, args.uses(), keep);
        }
        stream.require_no_bypass_of_capture()?;
        let describe = || {
            let launch = KernelLaunch::new(self, dims, args.to_values(), is_early);
            Some(Work::Launch(launch))
        };
        let launch = |driver: &Table, stream| {
            self.allow_shared(driver, dims.shared_bytes)?;
            // SAFETY: the function is live, and the caller vouches for the arguments.
            args.with_pointers(|values| unsafe {
                match is_early {
                    true => early::launch(driver, self.0.raw, dims, stream, values),
                    false => launch_kernel(driver, self.0.raw, dims, stream, values),
                }
            })
        };
        // SAFETY: the caller vouches for what the kernel touches.
        unsafe { stream.submit_step(args.uses(), describe, launch) }
            .map_err(|error| self.explain(error, dims))
    }

    #[inline]
    fn keep(
        &self,
        stream: &Stream,
        dims: Dims,
        args: &Args<'_>,
        is_early: bool,
    ) -> Result<KernelLaunch> {
        if dims.shared_bytes > 0 {
            let allow = |driver: &Table| self.allow_shared(driver, dims.shared_bytes);
            let allowed = stream.device_state.call(allow);
            allowed.map_err(|error| self.explain(error, dims))?;
        }
        Ok(KernelLaunch::new(self, dims, args.to_values(), is_early))
    }

    #[inline]
    fn check(&self, stream: &Stream, args: &Args<'_>) -> Result<()> {
        let context = &self.0.module.context;
        if !Arc::ptr_eq(context, &stream.device_state.context) {
            return Err(Error::WrongDevice {
                what: "the function",
                owner: context.info().to_string(),
                user: stream.device_state.context.info().to_string(),
            });
        }
        if let Some(expected) = &self.0.parameter_sizes
            && !args.sizes().eq(expected.iter().copied())
        {
            return Err(Error::Signature {
                kernel: self.0.name.clone(),
                expected: expected.clone(),
                found: args.sizes().collect(),
            });
        }
        args.require_reachable_from(stream)
    }

    #[inline]
    fn allow_shared(&self, driver: &Table, bytes: u32) -> Result<(), CallError> {
        if bytes == 0 {
            return Ok(());
        }
        let mut limit = self.0.shared_limit.lock();
        if bytes > *limit {
            let attribute = FunctionAttribute::MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let value = bytes.try_into().unwrap_or(i32::MAX);
            // SAFETY: the function is live.
            unsafe { driver.func_set_attribute(self.0.raw, attribute, value)? };
            *limit = bytes;
        }
        Ok(())
    }

    /// Adds the kernel and its shape to the errors that they cause.
    #[cold]
    fn explain(&self, error: Error, dims: Dims) -> Error {
        const BAD_SHAPE: [Status; 4] = [
            Status::INVALID_VALUE,
            Status::LAUNCH_OUT_OF_RESOURCES,
            Status::INVALID_CLUSTER_SIZE,
            Status::COOPERATIVE_LAUNCH_TOO_LARGE,
        ];
        match error {
            Error::Driver(cause) if BAD_SHAPE.contains(&cause.status) => Error::Launch {
                kernel: self.0.name.clone(),
                dims,
                cause,
            },
            other => other,
        }
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Function({})", self.0.name)
    }
}
