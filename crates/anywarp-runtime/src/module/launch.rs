//! A launch that is kept for later, with a copy of its arguments.

use std::ffi::c_void;

use anywarp_sys::{self as sys, CallError, KernelNodeParamsV1, Table};

use super::early;
use super::values::Values;
use crate::{Dim3, Dims, Function};

/// A kernel, its shape and the values of its parameters.
pub struct KernelLaunch {
    raw: sys::Function,
    function: Option<Function>,
    dims: Dims,
    values: Values,
    starts_early: bool,
}

impl KernelLaunch {
    #[inline]
    pub(crate) fn new(function: &Function, dims: Dims, values: Values, starts_early: bool) -> Self {
        Self {
            raw: sys::Function::from_raw(function.raw()),
            function: Some(function.clone()),
            dims,
            values,
            starts_early,
        }
    }

    /// A launch, with no arguments yet, of a kernel that other code loaded.
    #[inline]
    pub fn from_raw(raw: sys::Function, dims: Dims) -> Self {
        Self {
            raw,
            function: None,
            dims,
            values: Values::default(),
            starts_early: false,
        }
    }

    /// Adds the next parameter.
    #[inline]
    pub fn push(&mut self, value: &[u8]) {
        self.values.push(value);
    }

    /// The kernel, unless other code loaded it.
    #[inline]
    pub fn function(&self) -> Option<&Function> {
        self.function.as_ref()
    }

    /// The launch's shape.
    #[inline]
    pub fn dims(&self) -> Dims {
        self.dims
    }

    /// Whether it may [start while the kernel before it ends](Function::launch_early).
    #[inline]
    pub fn starts_early(&self) -> bool {
        self.starts_early
    }

    /// Makes it an ordinary launch, which may follow any work.
    pub fn forbid_early_start(&mut self) {
        self.starts_early = false;
    }

    /// Passes the launch to `call` in the driver's form. The driver only reads through the pointers.
    #[inline]
    pub fn with_params<T>(&self, call: impl FnOnce(&KernelNodeParamsV1) -> T) -> T {
        let Dims { grid, block, .. } = self.dims;
        self.values.with_pointers(|pointers| {
            call(&KernelNodeParamsV1 {
                function: self.raw,
                grid: [grid.x, grid.y, grid.z],
                block: [block.x, block.y, block.z],
                shared_bytes: self.dims.shared_bytes,
                params: pointers.as_mut_ptr(),
                extra: std::ptr::null_mut(),
            })
        })
    }

    /// Queues it, with no regard to the memory that it uses.
    ///
    /// # Safety
    ///
    /// As for [`launch_kernel`].
    #[inline]
    pub unsafe fn queue(&self, driver: &Table, stream: sys::Stream) -> Result<(), CallError> {
        // SAFETY: the contract is the same.
        let launch = |values: &mut [_]| unsafe {
            match self.starts_early {
                true => early::launch(driver, self.raw, self.dims, stream, values),
                false => launch_kernel(driver, self.raw, self.dims, stream, values),
            }
        };
        self.values.with_pointers(launch)
    }
}

impl PartialEq for KernelLaunch {
    /// Whether the two are of the same kernel, with the same shape and values.
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw && self.dims == other.dims && self.values == other.values
    }
}

/// Makes the driver's call for a launch of shape `dims`. `values` has each parameter's address.
///
/// # Safety
///
/// The function and the stream must be live, and of the current context. The kernel must be
/// safe to run with these values at this point of the stream.
#[inline]
pub unsafe fn launch_kernel(
    driver: &Table,
    function: sys::Function,
    dims: Dims,
    stream: sys::Stream,
    values: &[*mut c_void],
) -> Result<(), CallError> {
    let Dim3 {
        x: gx,
        y: gy,
        z: gz,
    } = dims.grid;
    let Dim3 {
        x: bx,
        y: by,
        z: bz,
    } = dims.block;
    let shared = dims.shared_bytes;
    let values = values.as_ptr().cast_mut();
    // SAFETY: the caller vouches for the launch, and the driver only reads the values.
    unsafe {
        match dims.cooperative {
            true => driver.launch_cooperative_kernel(
                function, gx, gy, gz, bx, by, bz, shared, stream, values,
            ),
            false => {
                let extra = std::ptr::null_mut();
                driver.launch_kernel(
                    function, gx, gy, gz, bx, by, bz, shared, stream, values, extra,
                )
            }
        }
    }
}

/// A launch in the form that the driver's newer calls take. It points to `attributes`.
pub(super) fn launch_config(
    dims: Dims,
    stream: sys::Stream,
    attributes: &mut [sys::LaunchAttribute],
) -> sys::LaunchConfig {
    let Dims { grid, block, .. } = dims;
    sys::LaunchConfig {
        grid: [grid.x, grid.y, grid.z],
        block: [block.x, block.y, block.z],
        shared_bytes: dims.shared_bytes,
        stream,
        attributes: attributes.as_mut_ptr(),
        attribute_count: attributes.len() as u32,
    }
}
