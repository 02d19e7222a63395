//! Green contexts.
//!
//! A green context shares the memory, modules and events of its device's primary context, and
//! differs only in the multiprocessors that run its kernels. Here those are only counted, so its
//! streams belong to the primary context, and remember which green context made them.

use anywarp_sys::{Context, Device, GreenContext};

/// Some of a device's multiprocessors.
#[derive(Clone, Copy)]
pub(crate) struct Partition {
    pub(crate) device: Device,
    pub(crate) multiprocessors: u32,
}

pub(crate) struct GreenState {
    pub(crate) partition: Partition,
    pub(crate) primary: Context,
}

/// The handle that `cuCtxFromGreenCtx` gives. No other context has it, since handles are never
/// reused, even between kinds.
pub(crate) fn as_context(green: GreenContext) -> Context {
    Context(green.0)
}
