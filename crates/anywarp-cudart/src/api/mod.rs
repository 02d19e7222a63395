//! The exports that both ABIs have, a family to a module.

mod array;
mod array_copy;
mod copy;
mod copy_3d;
mod device;
mod function;
pub(crate) mod graph;
mod graph_copy;
mod launch;
mod memory;
mod memset;
mod stream;
mod texture;

/// What every family uses.
mod prelude {
    pub(super) use std::ffi::{c_char, c_int, c_void};

    pub(super) use anywarp_sys::*;

    pub(super) use crate::error::valid;
    pub(super) use crate::registry::{self, Symbol};
    pub(super) use crate::{
        Error, Result, fetch, forward, given, in_context, per_thread_variants, put, session,
    };
}
