//! Places as objects. Whatever is given a place copies it, so its handle may then be destroyed.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::sync::{Arc, Mutex};

use anywarp_ffi::stf::{
    self, Argument, DataPlace, Dim4, ExecPlace, Grid, Handle, Mapper, TaskPlace, quietly,
};

/// What an `stf_exec_place_handle` stands for. The host or one device is a grid of one place.
struct ExecGrid {
    grid: Arc<Grid>,
    affine: Mutex<DataPlace>,
}

impl ExecGrid {
    fn new(grid: Grid) -> Self {
        Self {
            grid: Arc::new(grid),
            affine: Mutex::new(DataPlace::Affine),
        }
    }

    fn affine(&self) -> Option<DataPlace> {
        Some(self.affine.lock().ok()?.clone())
    }
}

/// A task on a grid has one stream, which is of the grid's first place. The host's affine place is
/// always its own memory.
pub(crate) fn task_place(handle: Handle) -> Argument<TaskPlace> {
    let find = || {
        let place = handle.value::<ExecGrid>()?;
        let exec = place.grid.places().first().copied();
        let affine = match exec? {
            ExecPlace::Device(_) => place.affine()?,
            ExecPlace::Host => DataPlace::Affine,
        };
        Some(TaskPlace { exec, affine })
    };
    find().ok_or("the execution place is null or destroyed")
}

pub(crate) fn data_place(handle: Handle) -> Argument<DataPlace> {
    let place = handle.value::<DataPlace>().map(Arc::unwrap_or_clone);
    place.ok_or("the data place is null or destroyed")
}

/// The place, unless it is a grid of several.
fn single_place(handle: Handle) -> Option<ExecPlace> {
    match handle.value::<ExecGrid>()?.grid.places() {
        &[place] => Some(place),
        _ => None,
    }
}

fn new_grid(
    count: usize,
    dims: Option<Dim4>,
    place: impl Fn(usize) -> Option<ExecPlace>,
) -> Handle {
    Handle::of(|| Grid::new(count, dims, place).map(ExecGrid::new))
}

/// Negative ordinals stand for other kinds of place in `stf_data_place_get_device_ordinal`.
fn checked(ordinal: c_int) -> Option<c_int> {
    (ordinal >= 0).then_some(ordinal)
}

#[unsafe(no_mangle)]
extern "C" fn stf_exec_place_host() -> Handle {
    new_grid(1, None, |_| Some(ExecPlace::Host))
}

#[unsafe(no_mangle)]
extern "C" fn stf_exec_place_device(ordinal: c_int) -> Handle {
    new_grid(1, None, |_| checked(ordinal).map(ExecPlace::Device))
}

#[unsafe(no_mangle)]
extern "C" fn stf_exec_place_current_device() -> Handle {
    new_grid(1, None, |_| stf::current_device().map(ExecPlace::Device))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_exec_place_grid_from_devices(ids: *const c_int, count: usize) -> Handle {
    new_grid(count, None, |index| {
        // SAFETY: the caller passes `count` ordinals.
        let ordinal = (!ids.is_null()).then(|| unsafe { *ids.add(index) })?;
        checked(ordinal).map(ExecPlace::Device)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_exec_place_grid_create(
    places: *const Handle,
    count: usize,
    dims: Option<&Dim4>,
) -> Handle {
    new_grid(count, dims.copied(), |index| {
        // SAFETY: the caller passes `count` handles.
        single_place((!places.is_null()).then(|| unsafe { *places.add(index) })?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn stf_exec_place_clone(handle: Handle) -> Handle {
    Handle::of(|| {
        let place = handle.value::<ExecGrid>()?;
        Some(ExecGrid {
            grid: Arc::clone(&place.grid),
            affine: Mutex::new(place.affine()?),
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn stf_exec_place_destroy(handle: Handle) {
    handle.destroy::<ExecGrid>();
}

#[unsafe(no_mangle)]
extern "C" fn stf_exec_place_grid_destroy(handle: Handle) {
    handle.destroy::<ExecGrid>();
}

#[unsafe(no_mangle)]
extern "C" fn stf_exec_place_is_host(handle: Handle) -> c_int {
    matches!(single_place(handle), Some(ExecPlace::Host)).into()
}

#[unsafe(no_mangle)]
extern "C" fn stf_exec_place_is_device(handle: Handle) -> c_int {
    matches!(single_place(handle), Some(ExecPlace::Device(_))).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_exec_place_get_dims(handle: Handle, out: *mut Dim4) {
    let dims = handle.value::<ExecGrid>().map(|place| place.grid.dims());
    if !out.is_null() {
        // SAFETY: the caller passes a place for the extents.
        unsafe { out.write(dims.unwrap_or_default()) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn stf_exec_place_size(handle: Handle) -> usize {
    let place = handle.value::<ExecGrid>();
    place.map_or(0, |place| place.grid.places().len())
}

#[unsafe(no_mangle)]
extern "C" fn stf_exec_place_set_affine_data_place(handle: Handle, affine: Handle) {
    if let Some(place) = handle.value::<ExecGrid>()
        && let Ok(affine) = data_place(affine)
        && let Ok(mut current) = place.affine.lock()
    {
        *current = affine;
    }
}

#[unsafe(no_mangle)]
extern "C" fn stf_data_place_host() -> Handle {
    Handle::of(|| Some(DataPlace::Host))
}

#[unsafe(no_mangle)]
extern "C" fn stf_data_place_device(ordinal: c_int) -> Handle {
    Handle::of(|| checked(ordinal).map(DataPlace::Device))
}

#[unsafe(no_mangle)]
extern "C" fn stf_data_place_managed() -> Handle {
    Handle::of(|| Some(DataPlace::Managed))
}

#[unsafe(no_mangle)]
extern "C" fn stf_data_place_affine() -> Handle {
    Handle::of(|| Some(DataPlace::Affine))
}

#[unsafe(no_mangle)]
extern "C" fn stf_data_place_current_device() -> Handle {
    Handle::of(|| stf::current_device().map(DataPlace::Device))
}

#[unsafe(no_mangle)]
extern "C" fn stf_data_place_composite(grid: Handle, mapper: Option<Mapper>) -> Handle {
    Handle::of(|| {
        let grid = Arc::clone(&grid.value::<ExecGrid>()?.grid);
        Some(DataPlace::Composite(grid, mapper?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn stf_data_place_clone(handle: Handle) -> Handle {
    Handle::of(|| data_place(handle).ok())
}

#[unsafe(no_mangle)]
extern "C" fn stf_data_place_destroy(handle: Handle) {
    handle.destroy::<DataPlace>();
}

/// The numbers are those of CUDASTF's `data_place_interface::ord`.
#[unsafe(no_mangle)]
extern "C" fn stf_data_place_get_device_ordinal(handle: Handle) -> c_int {
    match data_place(handle) {
        Ok(DataPlace::Device(ordinal)) => ordinal,
        Ok(DataPlace::Host) => -1,
        Ok(DataPlace::Managed) => -2,
        Ok(DataPlace::Affine) => -3,
        Ok(DataPlace::Composite(..)) => -5,
        Err(_) => c_int::MIN,
    }
}

#[unsafe(no_mangle)]
extern "C" fn stf_data_place_to_string(handle: Handle) -> *const c_char {
    thread_local! {
        static DEVICE_NAME: RefCell<CString> = RefCell::default();
    }
    let keep = |ordinal| {
        DEVICE_NAME.set(CString::new(format!("dev{ordinal}")).ok()?);
        Some(DEVICE_NAME.with_borrow(|name| name.as_ptr()))
    };
    match data_place(handle) {
        Ok(DataPlace::Device(ordinal)) => quietly(|| keep(ordinal)).unwrap_or(c"dev".as_ptr()),
        Ok(DataPlace::Host) => c"host".as_ptr(),
        Ok(DataPlace::Managed) => c"managed".as_ptr(),
        Ok(DataPlace::Affine) => c"affine".as_ptr(),
        Ok(DataPlace::Composite(..)) => c"composite".as_ptr(),
        Err(_) => c"invalid".as_ptr(),
    }
}
