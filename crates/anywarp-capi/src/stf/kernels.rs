//! The kernels that a task has described, until it ends.

use std::collections::hash_map::Entry;
use std::ffi::c_void;

use anywarp_graph::Cause;
use anywarp_runtime::{Dims, Error, Launch, Step};
use anywarp_sys::{self as sys, CallError, Status, Table};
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

/// Copies kernels' arguments, for a graph context. The ABI gives no sizes, so the driver is asked.
#[derive(Default)]
pub(super) struct Gatherer {
    /// By a context and the handle that the program gave: its function there, and the size of each
    /// parameter.
    signatures: FxHashMap<(sys::Context, sys::Function), (sys::Function, Vec<usize>)>,
    steps: Vec<Step>,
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
            unsafe { dims.launch(driver, function, stream, arguments) }.map_err(Error::from)?;
        }
        Ok(())
    }
}

impl Gatherer {
    /// # Safety
    ///
    /// The kernels' arguments must be readable.
    #[inline]
    pub(super) unsafe fn copy(
        &mut self,
        kernels: &Kernels,
        driver: &Table,
        current: sys::Context,
    ) -> Result<&mut Vec<Step>, Cause> {
        self.steps.clear();
        for (function, dims, arguments) in kernels.iter() {
            let (function, sizes) = match self.signatures.entry((current, function)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(signature(driver, function).map_err(Error::from)?),
            };
            if sizes.len() > arguments.len() {
                return Err(Cause::Misuse("its kernel was given too few arguments"));
            }
            let mut launch = Launch::from_raw(*function, dims);
            for (&value, &size) in arguments.iter().zip(&*sizes) {
                // SAFETY: the caller vouches for the value, and this is its size.
                launch.push(unsafe { std::slice::from_raw_parts(value.cast(), size) });
            }
            self.steps.push(Step::Launch(launch));
        }
        Ok(&mut self.steps)
    }
}

/// Like `cuLaunchKernel`, this takes a `CUkernel` too.
fn signature(
    driver: &Table,
    mut function: sys::Function,
) -> Result<(sys::Function, Vec<usize>), CallError> {
    let sizes = parameter_sizes(driver, function).or_else(|_| {
        let kernel = sys::Kernel(function.0);
        // SAFETY: `function` is valid for the write, and the driver checks the handle's kind.
        unsafe { driver.kernel_get_function(&mut function, kernel)? };
        parameter_sizes(driver, function)
    })?;
    Ok((function, sizes))
}

fn parameter_sizes(driver: &Table, function: sys::Function) -> Result<Vec<usize>, CallError> {
    let (mut sizes, mut offset, mut size) = (Vec::new(), 0, 0);
    loop {
        // SAFETY: the program gave this function, and the locals are valid for their writes.
        match unsafe { driver.func_get_param_info(function, sizes.len(), &mut offset, &mut size) } {
            Ok(()) => sizes.push(size),
            Err(error) if error.status == Status::INVALID_VALUE => return Ok(sizes),
            Err(error) => return Err(error),
        }
    }
}
