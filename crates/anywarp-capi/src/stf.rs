//! `stf.h`: the functions of CUDASTF's C interface that are particular to CCCL 3.3 and earlier. They
//! give handles through pointers, and take places as structs.

use std::ffi::c_int;

use anywarp_ffi::stf::{
    self, Argument, Backend, DataPlace, Dim4, ExecPlace, Grid, Handle, Mapper, TaskKind, TaskPlace,
};

/// `stf_exec_place`. The ordinal of a host place need not be initialised.
#[repr(C)]
struct RawExecPlace {
    kind: c_int,
    device: c_int,
}

/// `stf_data_place`.
#[repr(C)]
#[derive(Clone, Copy)]
struct RawDataPlace {
    kind: c_int,
    of: Details,
}

#[repr(C)]
#[derive(Clone, Copy)]
union Details {
    device: c_int,
    composite: Composite,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Composite {
    grid: Handle,
    mapper: Option<Mapper>,
}

const DEVICE: c_int = 0;
const HOST: c_int = 1;
const MANAGED: c_int = 2;
const AFFINE: c_int = 3;
const COMPOSITE: c_int = 4;

impl RawExecPlace {
    /// # Safety
    ///
    /// `place` must be valid.
    unsafe fn read(place: *const Self) -> Argument<ExecPlace> {
        // SAFETY: the caller vouches for it, and the kind says whether the ordinal is set.
        unsafe {
            match (*place).kind {
                DEVICE => Ok(ExecPlace::Device((*place).device)),
                HOST => Ok(ExecPlace::Host),
                _ => Err("the execution place is of no known kind"),
            }
        }
    }
}

impl RawDataPlace {
    fn read(&self) -> Argument<DataPlace> {
        match self.kind {
            // SAFETY: the kind says which member is set.
            DEVICE => Ok(DataPlace::Device(unsafe { self.of.device })),
            HOST => Ok(DataPlace::Host),
            MANAGED => Ok(DataPlace::Managed),
            AFFINE => Ok(DataPlace::Affine),
            COMPOSITE => {
                // SAFETY: as above.
                let Composite { grid, mapper } = unsafe { self.of.composite };
                let both = grid.value().zip(mapper);
                let (grid, mapper) = both.ok_or("a composite place needs a grid and a mapper")?;
                Ok(DataPlace::Composite(grid, mapper))
            }
            _ => Err("the data place is of no known kind"),
        }
    }
}

/// Stores what `make` gives, unless there is nowhere to store it.
///
/// # Safety
///
/// `out` must be null, or valid for the write.
#[inline]
unsafe fn store<T>(out: *mut T, make: impl FnOnce() -> T) {
    if !out.is_null() {
        // SAFETY: the caller vouches for `out`.
        unsafe { out.write(make()) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_ctx_create(out: *mut Handle) {
    // SAFETY: the caller passes a place for the handle.
    unsafe { store(out, || stf::create_context(Backend::Streams)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_ctx_create_graph(out: *mut Handle) {
    // SAFETY: the caller passes a place for the handle.
    unsafe { store(out, || stf::create_context(Backend::Graph)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_logical_data(
    context: Handle,
    out: *mut Handle,
    address: u64,
    bytes: usize,
) {
    let place = Ok(DataPlace::Host);
    // SAFETY: the caller passes host memory, and a place for the handle.
    unsafe { store(out, || stf::register_data(context, address, bytes, place)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_logical_data_with_place(
    context: Handle,
    out: *mut Handle,
    address: u64,
    bytes: usize,
    place: RawDataPlace,
) {
    let place = place.read();
    // SAFETY: the caller passes memory at that place, and a place for the handle.
    unsafe { store(out, || stf::register_data(context, address, bytes, place)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_logical_data_empty(context: Handle, bytes: usize, out: *mut Handle) {
    // SAFETY: the caller passes a place for the handle.
    unsafe { store(out, || stf::empty_data(context, bytes)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_token(context: Handle, out: *mut Handle) {
    // SAFETY: the caller passes a place for the handle.
    unsafe { store(out, || stf::empty_data(context, 0)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_task_create(context: Handle, out: *mut Handle) {
    // SAFETY: the caller passes a place for the handle.
    unsafe { store(out, || stf::create_task(context, TaskKind::Generic)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_cuda_kernel_create(context: Handle, out: *mut Handle) {
    // SAFETY: the caller passes a place for the handle.
    unsafe { store(out, || stf::create_task(context, TaskKind::Kernel)) }
}

/// # Safety
///
/// `place` must be null, which is the default place, or valid.
unsafe fn set_exec_place(task: Handle, place: *const RawExecPlace) {
    // SAFETY: the caller vouches for the place.
    let exec = (!place.is_null()).then(|| unsafe { RawExecPlace::read(place) });
    let affine = DataPlace::Affine;
    stf::set_task_place(
        task,
        exec.transpose().map(|exec| TaskPlace { exec, affine }),
    );
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_task_set_exec_place(task: Handle, place: *const RawExecPlace) {
    // SAFETY: the caller passes a place.
    unsafe { set_exec_place(task, place) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_cuda_kernel_set_exec_place(task: Handle, place: *const RawExecPlace) {
    // SAFETY: the caller passes a place.
    unsafe { set_exec_place(task, place) }
}

#[unsafe(no_mangle)]
extern "C" fn stf_task_add_dep_with_dplace(
    task: Handle,
    data: Handle,
    mode: c_int,
    place: Option<&RawDataPlace>,
) {
    stf::add_dependency(task, data, mode, place.map(RawDataPlace::read));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_exec_place_grid_from_devices(ids: *const c_int, count: usize) -> Handle {
    // SAFETY: the caller passes `count` ordinals.
    let place = |index| (!ids.is_null()).then(|| ExecPlace::Device(unsafe { *ids.add(index) }));
    Handle::of(|| Grid::new(count, None, place))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_exec_place_grid_create(
    places: *const RawExecPlace,
    count: usize,
    dims: Option<&Dim4>,
) -> Handle {
    let place = |index| {
        // SAFETY: the caller passes `count` places.
        (!places.is_null()).then(|| unsafe { RawExecPlace::read(places.add(index)).ok() })?
    };
    Handle::of(|| Grid::new(count, dims.copied(), place))
}

#[unsafe(no_mangle)]
extern "C" fn stf_exec_place_grid_destroy(grid: Handle) {
    grid.destroy::<Grid>();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_make_composite_data_place(
    out: *mut RawDataPlace,
    grid: Handle,
    mapper: Option<Mapper>,
) {
    let composite = Composite { grid, mapper };
    let place = RawDataPlace {
        kind: COMPOSITE,
        of: Details { composite },
    };
    // SAFETY: the caller passes a place for it.
    unsafe { store(out, || place) }
}
