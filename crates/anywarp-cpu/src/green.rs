//! Green contexts.
//!
//! A green context shares the memory, modules and events of its device's primary context, and
//! differs only in the multiprocessors that run its kernels. Here those are only counted, so its
//! streams belong to the primary context, and remember which green context made them.

use anywarp_sys::{Context, Device, GreenContext};

use crate::context::CURRENT;
use crate::driver::Driver;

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

impl Driver {
    /// The live green context that `context` was converted from, if it was.
    pub(crate) fn green_behind(&self, context: Context) -> Option<GreenContext> {
        Some(GreenContext(context.0)).filter(|&green| self.greens.get(green).is_ok())
    }

    /// The primary context behind a converted green context. Any other handle is left as it is.
    pub(crate) fn regular(&self, context: Context) -> Context {
        let green = self.greens.get(GreenContext(context.0));
        green.map_or(context, |green| green.primary)
    }

    /// The regular context that is current on this thread. It may be null, or destroyed.
    pub(crate) fn current_regular(&self) -> Context {
        self.regular(CURRENT.get())
    }
}
