//! The exported functions for tasks and kernel tasks.

use std::ffi::{c_char, c_int, c_void};

use anywarp_graph::raw::AccessMode;
use anywarp_graph::{Cause, Place};
use anywarp_runtime::Dims;
use anywarp_sys as sys;

use super::handles::{Handle, quietly, string};
use super::places::{DataPlace, ExecPlace};
use super::task::{Task, TaskDependency, TaskKind};
use super::{discard, recent};

#[repr(C)]
struct Dim3([u32; 3]);

/// Runs `body` on a task, and makes its error the context's.
#[inline]
fn with<T: Default>(task: Handle, body: impl FnOnce(&mut Task) -> Result<T, Cause>) -> T {
    with_or_else(task, body, |_| None)
}

/// Like [`with`], and calls `missing` if there is no such task.
#[inline]
fn with_or_else<T: Default>(
    task: Handle,
    body: impl FnOnce(&mut Task) -> Result<T, Cause>,
    missing: impl FnOnce(Handle) -> Option<T>,
) -> T {
    let run = |task: &mut Task| {
        Some(
            body(task)
                .map_err(|cause| task.fail(cause))
                .unwrap_or_default(),
        )
    };
    quietly(|| recent::with(task, run).or_else(|| missing(task))).unwrap_or_default()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_task_create(context: Handle, out: *mut Handle) {
    // SAFETY: the caller passes a place for the handle.
    unsafe { Handle::create(out, || recent::create(context, TaskKind::Generic)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_cuda_kernel_create(context: Handle, out: *mut Handle) {
    // SAFETY: the caller passes a place for the handle.
    unsafe { Handle::create(out, || recent::create(context, TaskKind::Kernel)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_task_set_exec_place(task: Handle, place: *const ExecPlace) {
    with(task, |task| {
        task.require_new()?;
        // SAFETY: the caller passes a place.
        task.place = (!place.is_null()).then(|| unsafe { ExecPlace::read(place) });
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_task_set_symbol(task: Handle, name: *const c_char) {
    // SAFETY: the caller passes a string.
    if let Some(name) = unsafe { string(name) } {
        with(task, |task| {
            task.raw.set_name(name.into());
            Ok(())
        });
    }
}

#[unsafe(no_mangle)]
extern "C" fn stf_task_add_dep(task: Handle, data: Handle, mode: c_int) {
    stf_task_add_dep_with_dplace(task, data, mode, None);
}

#[unsafe(no_mangle)]
extern "C" fn stf_task_add_dep_with_dplace(
    task: Handle,
    data: Handle,
    mode: c_int,
    place: Option<&DataPlace>,
) {
    with(task, |task| {
        task.require_new()?;
        let Some(data) = data.data() else {
            return Err(Cause::Misuse(
                "it depends on data that is null or destroyed",
            ));
        };
        if !(0..=3).contains(&mode) {
            return Err(Cause::Misuse("the access mode is of no known kind"));
        }
        let mode = AccessMode {
            reads: mode & 1 != 0,
            writes: mode & 2 != 0,
        };
        let place = match place {
            Some(place) => place.resolve(&task.session)?,
            None => Place::Affine,
        };
        task.dependencies.push(TaskDependency { data, mode, place });
        Ok(())
    });
}

/// Every task gets a usable stream, so there is nothing to enable.
#[unsafe(no_mangle)]
extern "C" fn stf_task_enable_capture(_: Handle) {}

#[unsafe(no_mangle)]
extern "C" fn stf_task_start(task: Handle) {
    with_or_else(task, Task::start, discard::start_missing);
}

#[unsafe(no_mangle)]
extern "C" fn stf_task_get(task: Handle, index: c_int) -> *mut c_void {
    with(task, |task| task.address(index)) as *mut c_void
}

#[unsafe(no_mangle)]
extern "C" fn stf_task_get_custream(task: Handle) -> *mut c_void {
    with_or_else(task, Task::stream, discard::stream_of_missing)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_task_end(task: Handle) {
    // SAFETY: the caller keeps the arguments of its kernels alive until now.
    with_or_else(task, |task| unsafe { task.end() }, discard::end_missing);
}

#[unsafe(no_mangle)]
extern "C" fn stf_task_destroy(task: Handle) {
    with(task, |task| {
        task.discard();
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_cuda_kernel_add_desc_cufunc(
    task: Handle,
    function: sys::Function,
    grid: Dim3,
    block: Dim3,
    shared_bytes: usize,
    count: c_int,
    arguments: *const *mut c_void,
) {
    with(task, |task| {
        let arguments = match usize::try_from(count) {
            Ok(0) => &[],
            // SAFETY: the caller passes `count` addresses.
            Ok(count) if !arguments.is_null() => unsafe {
                std::slice::from_raw_parts(arguments, count)
            },
            _ => return Err(Cause::Misuse("a kernel's list of arguments is missing")),
        };
        let shared_bytes = shared_bytes.try_into().unwrap_or(u32::MAX);
        let dims = Dims::new(grid.0, block.0).shared(shared_bytes);
        task.kernels.add(function, dims, arguments)
    });
}

/// Exports functions for kernel tasks that are the same as those for generic ones.
macro_rules! same_for_kernels {
    ($($name:ident = $same:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, reason = "only some of them are unsafe")]
        unsafe extern "C" fn $name(task: Handle, $($argument: $type),*) $(-> $result)? {
            // SAFETY: the contract is the same.
            unsafe { $same(task, $($argument),*) }
        }
    )*};
}

same_for_kernels! {
    stf_cuda_kernel_set_exec_place = stf_task_set_exec_place(place: *const ExecPlace);
    stf_cuda_kernel_set_symbol = stf_task_set_symbol(name: *const c_char);
    stf_cuda_kernel_add_dep = stf_task_add_dep(data: Handle, mode: c_int);
    stf_cuda_kernel_start = stf_task_start();
    stf_cuda_kernel_get_arg = stf_task_get(index: c_int) -> *mut c_void;
    stf_cuda_kernel_end = stf_task_end();
    stf_cuda_kernel_destroy = stf_task_destroy();
}
