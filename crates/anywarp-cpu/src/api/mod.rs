//! One function for each entry point, named as in `anywarp_sys::for_each_driver_call`.
//!
//! NVIDIA's manual for the driver API documents them, and its requirements are the safety contract
//! of those that are `unsafe`. Where it leaves an error code open, we give an H100's.

mod array;
mod batch;
mod capture;
mod cluster;
mod context;
mod copy;
mod device;
mod executable;
mod function;
mod graph;
mod green;
mod launch;
mod legacy;
mod logs;
mod managed;
mod mem_op;
mod memory;
mod module;
mod node;
mod pool;
mod stream;
mod tensor_map;
mod texture;
mod user_object;
mod virtual_memory;

pub(crate) use array::*;
pub(crate) use batch::*;
pub(crate) use capture::*;
pub(crate) use cluster::*;
pub(crate) use context::*;
pub(crate) use copy::*;
pub(crate) use device::*;
pub(crate) use executable::*;
pub(crate) use function::*;
pub(crate) use graph::*;
pub(crate) use green::*;
pub(crate) use launch::*;
pub(crate) use legacy::*;
pub(crate) use logs::*;
pub(crate) use managed::*;
pub(crate) use mem_op::*;
pub(crate) use memory::*;
pub(crate) use module::*;
pub(crate) use node::*;
pub(crate) use pool::*;
pub(crate) use stream::*;
pub(crate) use tensor_map::*;
pub(crate) use texture::*;
pub(crate) use user_object::*;
pub(crate) use virtual_memory::*;

/// What every one of these modules needs.
mod prelude {
    pub(super) use std::ffi::{CStr, c_char, c_int, c_void};

    pub(super) use anywarp_sys::*;

    pub(super) use crate::abi::*;
    pub(super) use crate::driver::Driver;
    pub(super) use crate::{Result, require, valid};
}
