//! `libcccl.c.experimental.stf.so`: the C interface that CUDASTF has in CCCL 3.4. The header in
//! `include/cccl-3.4` is its documentation.
//!
//! This crate has the functions that are new in 3.4, or whose signatures changed: they return their
//! handles, and take places as handles too. `anywarp-ffi` exports the rest, and does the work.

mod host_launch;
mod places;

use std::ffi::c_int;

use anywarp_ffi::stf::{self, Backend, DataPlace, Handle, TaskKind};

use self::places::{data_place, task_place};

#[unsafe(no_mangle)]
extern "C" fn stf_ctx_create() -> Handle {
    stf::create_context(Backend::Streams)
}

#[unsafe(no_mangle)]
extern "C" fn stf_ctx_create_graph() -> Handle {
    stf::create_context(Backend::Graph)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_logical_data(context: Handle, address: u64, bytes: usize) -> Handle {
    // SAFETY: the caller passes host memory.
    unsafe { stf::register_data(context, address, bytes, Ok(DataPlace::Host)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_logical_data_with_place(
    context: Handle,
    address: u64,
    bytes: usize,
    place: Handle,
) -> Handle {
    // SAFETY: the caller passes memory at that place.
    unsafe { stf::register_data(context, address, bytes, data_place(place)) }
}

#[unsafe(no_mangle)]
extern "C" fn stf_logical_data_empty(context: Handle, bytes: usize) -> Handle {
    stf::empty_data(context, bytes)
}

#[unsafe(no_mangle)]
extern "C" fn stf_token(context: Handle) -> Handle {
    stf::empty_data(context, 0)
}

#[unsafe(no_mangle)]
extern "C" fn stf_task_create(context: Handle) -> Handle {
    stf::create_task(context, TaskKind::Generic)
}

#[unsafe(no_mangle)]
extern "C" fn stf_task_set_exec_place(task: Handle, place: Handle) {
    stf::set_task_place(task, task_place(place));
}

#[unsafe(no_mangle)]
extern "C" fn stf_task_add_dep_with_dplace(task: Handle, data: Handle, mode: c_int, place: Handle) {
    stf::add_dependency(task, data, mode, Some(data_place(place)));
}

#[unsafe(no_mangle)]
extern "C" fn stf_cuda_kernel_create(context: Handle) -> Handle {
    stf::create_task(context, TaskKind::Kernel)
}

#[unsafe(no_mangle)]
extern "C" fn stf_cuda_kernel_set_exec_place(task: Handle, place: Handle) {
    stf::set_task_place(task, task_place(place));
}
