//! The calls that a program makes on a task. Generic tasks and kernel tasks take the same ones, under
//! different names.

use std::ffi::{c_char, c_int, c_void};

use anywarp_graph::raw::AccessMode;
use anywarp_graph::{Cause, Place};
use anywarp_runtime::Dims;
use anywarp_sys as sys;

use super::handles::{Handle, quietly, string};
use super::task::{Task, TaskDependency, TaskKind};
use super::{Argument, DataPlace, TaskPlace, discard, recent};

#[repr(C)]
struct Dim3([u32; 3]);

/// Runs `body` on a task, and makes its error the context's.
#[inline]
pub(super) fn with<T: Default>(
    task: Handle,
    body: impl FnOnce(&mut Task) -> Result<T, Cause>,
) -> T {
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

/// Makes a task of a context. Gives null if there is no such context.
pub fn create_task(context: Handle, kind: TaskKind) -> Handle {
    quietly(|| recent::create(context, kind)).unwrap_or_default()
}

/// Says where a task that has not started is to run.
pub fn set_task_place(task: Handle, place: Argument<TaskPlace>) {
    with(task, |task| {
        task.require_new()?;
        let TaskPlace { exec, affine } = place.map_err(Cause::Misuse)?;
        task.affine = affine.resolve(&task.session)?;
        task.place = exec;
        Ok(())
    });
}

/// Names a task in errors and traces.
///
/// # Safety
///
/// `name` must be null, or end in NUL.
pub unsafe fn set_task_name(task: Handle, name: *const c_char) {
    // SAFETY: the caller passes a string.
    if let Some(name) = unsafe { string(name) } {
        with(task, |task| {
            task.raw.set_name(name.into());
            Ok(())
        });
    }
}

/// Adds a dependency to a task that has not started. `mode` is an `stf_access_mode`, and the place is
/// by default the affine one.
#[inline]
pub fn add_dependency(task: Handle, data: Handle, mode: c_int, place: Option<Argument<DataPlace>>) {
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
            Some(place) => place.map_err(Cause::Misuse)?.resolve(&task.session)?,
            None => Place::Affine,
        };
        task.dependencies.push(TaskDependency { data, mode, place });
        Ok(())
    });
}

fn add_affine_dependency(task: Handle, data: Handle, mode: c_int) {
    add_dependency(task, data, mode, None);
}

/// Every task gets a usable stream, so there is nothing to enable.
#[unsafe(no_mangle)]
extern "C" fn stf_task_enable_capture(_: Handle) {}

fn start(task: Handle) {
    with_or_else(task, Task::start, discard::start_missing);
}

fn address(task: Handle, index: c_int) -> *mut c_void {
    with(task, |task| task.address(index)) as *mut c_void
}

#[unsafe(no_mangle)]
extern "C" fn stf_task_get_custream(task: Handle) -> *mut c_void {
    with_or_else(task, Task::stream, discard::stream_of_missing)
}

/// # Safety
///
/// The arguments of the task's kernels must still be alive.
unsafe fn end(task: Handle) {
    // SAFETY: the caller vouches for the arguments.
    with_or_else(task, |task| unsafe { task.end() }, discard::end_missing);
}

/// Ends the life of a task's handle.
pub fn destroy_task(task: Handle) {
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

/// Exports each function under its name for generic tasks, and under that for kernel tasks.
macro_rules! export_for_both_kinds {
    ($($generic:ident, $kernel:ident = $function:ident $parameters:tt $(-> $result:ty)?;)*) => {$(
        export_for_both_kinds!(@one $generic = $function $parameters $(-> $result)?);
        export_for_both_kinds!(@one $kernel = $function $parameters $(-> $result)?);
    )*};
    (@one $name:ident = $function:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?) => {
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, reason = "only some of them are unsafe")]
        unsafe extern "C" fn $name(task: Handle, $($argument: $type),*) $(-> $result)? {
            // SAFETY: the header gives the program the same contract.
            unsafe { $function(task, $($argument),*) }
        }
    };
}

export_for_both_kinds! {
    stf_task_set_symbol, stf_cuda_kernel_set_symbol = set_task_name(name: *const c_char);
    stf_task_add_dep, stf_cuda_kernel_add_dep = add_affine_dependency(data: Handle, mode: c_int);
    stf_task_start, stf_cuda_kernel_start = start();
    stf_task_get, stf_cuda_kernel_get_arg = address(index: c_int) -> *mut c_void;
    stf_task_end, stf_cuda_kernel_end = end();
    stf_task_destroy, stf_cuda_kernel_destroy = destroy_task();
}
