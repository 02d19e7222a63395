//! The one kernel, for safe launches and raw ones.

use std::ffi::c_void;

use anywarp::param::{In, Out};
use anywarp::{Kernel, Module};
use anywarp_sys::{self as sys, CallError, Table};

pub(crate) const PTX: &str = "
    .version 8.0
    .target sm_75
    .address_size 64
    .visible .entry saxpy(.param .f32 a, .param .u64 x, .param .u64 y) {
        .reg .f32 s, u, v;
        .reg .b64 p, q;
        ld.param.f32 s, [a];
        ld.param.u64 p, [x];
        ld.param.u64 q, [y];
        ld.f32 u, [p];
        ld.f32 v, [q];
        fma.rn.f32 v, s, u, v;
        st.f32 [q], v;
    }\0";

static MODULE: Module = Module::new("saxpy", &[PTX]);

// SAFETY: the kernel touches only the first element of each.
pub(crate) static SAXPY: Kernel<(f32, In<f32>, Out<f32>)> =
    unsafe { Kernel::declare(&MODULE, "saxpy", |_, (_, x, y)| x.min(y) > 0) };

/// Queues `*y += 2 * *x`.
///
/// # Safety
///
/// `function` must be the kernel, and each address that of an `f32`.
pub(crate) unsafe fn launch_raw(
    driver: &Table,
    function: sys::Function,
    [mut x, mut y]: [u64; 2],
    stream: sys::Stream,
) -> Result<(), CallError> {
    let mut a = 2f32;
    let mut params: [*mut c_void; 3] = [
        (&raw mut a).cast(),
        (&raw mut x).cast(),
        (&raw mut y).cast(),
    ];
    let params = params.as_mut_ptr();
    let extra = std::ptr::null_mut();
    // SAFETY: the caller vouches for the function and the addresses.
    unsafe { driver.launch_kernel(function, 1, 1, 1, 1, 1, 1, 0, stream, params, extra) }
}
