//! The kernels that a task has described, until it ends.

use std::collections::hash_map::Entry;
use std::ffi::c_void;

use anywarp_graph::Cause;
use anywarp_runtime::raw::{DeferredWork, KernelLaunch, launch_kernel};
use anywarp_runtime::{Dims, Error};
use anywarp_sys::{self as sys, CallError, Status, Table};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct Kernels {
    /// Each with its number of arguments.
    all: Vec<(sys::Function, Dims, usize)>,
    /// The addresses of the values, which are read when the task ends.
    arguments: Vec<*mut c_void>,
}

// SAFETY: it holds only addresses, and the program answers for the threads that read through them.
unsafe impl Send for Kernels {}

/// Counts kernels' arguments and, for a graph context, copies them. The ABI gives no sizes, so the
/// driver is asked.
#[derive(Default)]
pub(super) struct KernelCollector {
    signatures: Signatures,
    work: Vec<DeferredWork>,
}

/// By a context and the handle that the program gave.
#[derive(Default)]
struct Signatures(FxHashMap<(sys::Context, sys::Function), Signature>);

struct Signature {
    /// The kernel's function in that context.
    function: sys::Function,
    /// The size of each parameter.
    sizes: Vec<usize>,
}

impl Kernels {
    #[inline]
    pub(super) fn add(
        &mut self,
        function: sys::Function,
        dims: Dims,
        arguments: &[*mut c_void],
    ) -> Result<(), Cause> {
        if function.is_null() || arguments.iter().any(|argument| argument.is_null()) {
            return Err(Cause::Misuse("a kernel or one of its arguments is null"));
        }
        self.all.push((function, dims, arguments.len()));
        self.arguments.extend_from_slice(arguments);
        Ok(())
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.all.clear();
        self.arguments.clear();
    }

    #[inline]
    fn iter(&self) -> impl Iterator<Item = (sys::Function, Dims, &[*mut c_void])> {
        let mut rest = &self.arguments[..];
        self.all.iter().map(move |&(function, dims, count)| {
            (function, dims, rest.split_off(..count).unwrap_or_default())
        })
    }

    /// # Safety
    ///
    /// The kernels must be safe to run on the stream, with what their arguments point to.
    #[inline]
    pub(super) unsafe fn launch(&self, driver: &Table, stream: sys::Stream) -> Result<(), Cause> {
        for (function, dims, arguments) in self.iter() {
            // SAFETY: the caller vouches for the launch.
            unsafe { launch_kernel(driver, function, dims, stream, arguments) }
                .map_err(Error::from)?;
        }
        Ok(())
    }

    /// Refuses a kernel that has too few arguments, since the driver would read past their end.
    #[inline]
    pub(super) fn check(
        &self,
        collector: &Mutex<KernelCollector>,
        driver: &Table,
        current: sys::Context,
    ) -> Result<(), Cause> {
        if self.all.is_empty() || !tells_parameters(driver) {
            return Ok(());
        }
        let signatures = &mut collector.lock().signatures;
        for (function, _, arguments) in self.iter() {
            signatures.checked(driver, current, function, arguments.len())?;
        }
        Ok(())
    }
}

impl KernelCollector {
    /// # Safety
    ///
    /// The kernels' arguments must be readable.
    #[inline]
    pub(super) unsafe fn copy(
        &mut self,
        kernels: &Kernels,
        driver: &Table,
        current: sys::Context,
    ) -> Result<&mut Vec<DeferredWork>, Cause> {
        self.work.clear();
        for (function, dims, arguments) in kernels.iter() {
            let signature = self
                .signatures
                .checked(driver, current, function, arguments.len())?;
            let mut launch = KernelLaunch::from_raw(signature.function, dims);
            for (&value, &size) in arguments.iter().zip(&signature.sizes) {
                // SAFETY: the caller vouches for the value, and this is its size.
                launch.push(unsafe { std::slice::from_raw_parts(value.cast(), size) });
            }
            self.work.push(DeferredWork::Launch(launch));
        }
        Ok(&mut self.work)
    }
}

impl Signatures {
    /// The signature of a kernel that is being given `count` arguments, unless it needs more.
    #[inline]
    fn checked(
        &mut self,
        driver: &Table,
        current: sys::Context,
        function: sys::Function,
        count: usize,
    ) -> Result<&Signature, Cause> {
        let known = match self.0.entry((current, function)) {
            Entry::Occupied(known) if known.get().sizes.len() <= count => known,
            // The handle may have been given to another kernel since, so a refusal asks again.
            entry => entry.insert_entry(signature(driver, function).map_err(Error::from)?),
        };
        match known.get().sizes.len() <= count {
            true => Ok(known.into_mut()),
            false => Err(Cause::Misuse("its kernel was given too few arguments")),
        }
    }
}

/// Whether the driver tells the sizes of a kernel's parameters, as those from CUDA 12.4 do.
#[inline]
pub(super) fn tells_parameters(driver: &Table) -> bool {
    driver.entries().func_get_param_info.is_some()
}

/// Like `cuLaunchKernel`, this takes a `CUkernel` too.
fn signature(driver: &Table, mut function: sys::Function) -> Result<Signature, CallError> {
    let sizes = parameter_sizes(driver, function).or_else(|_| {
        let kernel = sys::Kernel(function.0);
        // SAFETY: `function` is valid for the write, and the driver checks the handle's kind.
        unsafe { driver.kernel_get_function(&mut function, kernel)? };
        parameter_sizes(driver, function)
    })?;
    Ok(Signature { function, sizes })
}

fn parameter_sizes(driver: &Table, function: sys::Function) -> Result<Vec<usize>, CallError> {
    let mut sizes = Vec::new();
    let mut offset = 0;
    let mut size = 0;
    loop {
        // SAFETY: the program gave this function, and the locals are valid for their writes.
        match unsafe { driver.func_get_param_info(function, sizes.len(), &mut offset, &mut size) } {
            Ok(()) => sizes.push(size),
            Err(error) if error.status == Status::INVALID_VALUE => return Ok(sizes),
            Err(error) => return Err(error),
        }
    }
}
