//! Host launches, and what their callbacks may ask for.

use std::ffi::{c_char, c_int, c_void};

use anywarp_ffi::stf::{self, Destructor, Handle, HostCall, HostCallback, TaskKind, quietly};

#[unsafe(no_mangle)]
extern "C" fn stf_host_launch_create(context: Handle) -> Handle {
    stf::create_task(context, TaskKind::HostLaunch)
}

#[unsafe(no_mangle)]
extern "C" fn stf_host_launch_add_dep(launch: Handle, data: Handle, mode: c_int) {
    stf::add_dependency(launch, data, mode, None);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_host_launch_set_symbol(launch: Handle, name: *const c_char) {
    // SAFETY: the caller passes a string.
    unsafe { stf::set_task_name(launch, name) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_host_launch_set_user_data(
    launch: Handle,
    data: *const c_void,
    bytes: usize,
    destructor: Option<Destructor>,
) {
    // SAFETY: the caller passes that many bytes, and a destructor for a copy of them.
    unsafe { stf::set_user_data(launch, data, bytes, destructor) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_host_launch_submit(launch: Handle, callback: Option<HostCallback>) {
    // SAFETY: the caller passes a callback.
    unsafe { stf::submit_host_call(launch, callback) }
}

#[unsafe(no_mangle)]
extern "C" fn stf_host_launch_destroy(launch: Handle) {
    stf::destroy_task(launch);
}

#[unsafe(no_mangle)]
extern "C" fn stf_host_launch_deps_get(call: Handle, index: usize) -> *mut c_void {
    ask(call, |call| Some(call.dependencies().get(index)?.0)) as *mut c_void
}

#[unsafe(no_mangle)]
extern "C" fn stf_host_launch_deps_get_size(call: Handle, index: usize) -> usize {
    ask(call, |call| Some(call.dependencies().get(index)?.1))
}

#[unsafe(no_mangle)]
extern "C" fn stf_host_launch_deps_size(call: Handle) -> usize {
    ask(call, |call| Some(call.dependencies().len()))
}

#[unsafe(no_mangle)]
extern "C" fn stf_host_launch_deps_get_user_data(call: Handle) -> *mut c_void {
    ask(call, |call| Some(call.user_data()))
}

/// The answer is zero or null if the callback has returned, or there is no such dependency.
fn ask<T: Default>(call: Handle, question: impl FnOnce(&HostCall) -> Option<T>) -> T {
    quietly(|| question(&*call.host_call()?)).unwrap_or_default()
}
