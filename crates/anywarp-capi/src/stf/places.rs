//! Places and grids, as C lays them out.

use std::borrow::Cow;
use std::ffi::c_int;
use std::sync::Arc;

use anywarp_graph::{Cause, Partition, Place};
use parking_lot::Mutex;

use super::context::Session;
use super::handles::{Handle, Object, quietly};

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ExecPlace {
    kind: c_int,
    device: c_int,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct DataPlace {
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

/// `stf_pos4` and `stf_dim4`. A negative position is too large here, and so outside any grid.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
struct Dim4([u64; 4]);

type Mapper = unsafe extern "C" fn(Dim4, Dim4, Dim4) -> Dim4;

const DEVICE: c_int = 0;
const HOST: c_int = 1;
const MANAGED: c_int = 2;
const AFFINE: c_int = 3;
const COMPOSITE: c_int = 4;

#[derive(PartialEq, Eq)]
pub(super) struct Grid {
    places: Vec<ExecPlace>,
    dims: Dim4,
}

/// A context's composite places, each with its grid and the address of its mapper. Equal ones must
/// be the same place, since each place keeps a copy of the data.
#[derive(Default)]
pub(super) struct Partitions(Mutex<Vec<(Arc<Grid>, usize, Partition)>>);

impl ExecPlace {
    /// The device's ordinal, or `None` for the host.
    pub(super) fn ordinal(self) -> Result<Option<c_int>, Cause> {
        match self.kind {
            DEVICE => Ok(Some(self.device)),
            HOST => Ok(None),
            _ => Err(Cause::Misuse("the execution place is of no known kind")),
        }
    }
}

impl DataPlace {
    pub(super) fn resolve(self, session: &Session) -> Result<Place, Cause> {
        match self.kind {
            // SAFETY: the kind says which member is set.
            DEVICE => session
                .device(unsafe { self.of.device })
                .map(|device| Place::Device(device.into_owned())),
            HOST => Ok(Place::Host),
            MANAGED => Ok(Place::Managed),
            AFFINE => Ok(Place::Affine),
            // SAFETY: as above.
            COMPOSITE => unsafe { self.of.composite }.resolve(session),
            _ => Err(Cause::Misuse("the data place is of no known kind")),
        }
    }
}

impl Composite {
    fn resolve(self, session: &Session) -> Result<Place, Cause> {
        let Some((grid, mapper)) = self.grid.grid().zip(self.mapper) else {
            return Err(Cause::Misuse("a composite place needs a grid and a mapper"));
        };
        let mut known = session.partitions.0.lock();
        let is_same = |(other, address, _): &&(Arc<Grid>, usize, _)| {
            *address == mapper as usize && *other == grid
        };
        if let Some((.., partition)) = known.iter().find(is_same) {
            return Ok(Place::Composite(partition.clone()));
        }
        let device = |place: &ExecPlace| {
            let ordinal = place.ordinal()?;
            session
                .device(ordinal.ok_or(Cause::Misuse("a grid for data takes only devices"))?)
                .map(Cow::into_owned)
        };
        let devices: Result<Vec<_>, _> = grid.places.iter().map(device).collect();
        let dims = grid.dims;
        let partition = Partition::new(&devices?, move |offset, bytes| {
            let at = Dim4([offset as u64, 0, 0, 0]);
            let size = Dim4([bytes as u64, 1, 1, 1]);
            // SAFETY: the program gave this function as a mapper.
            let Dim4(position) = unsafe { mapper(at, size, dims) };
            let mut axes = position.into_iter().zip(dims.0).rev();
            let index = axes.try_fold(0, |index, (at, extent)| {
                (at < extent).then(|| index * extent + at)
            });
            index.map_or(usize::MAX, |index| index as usize)
        });
        known.push((grid, mapper as usize, partition.clone()));
        Ok(Place::Composite(partition))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_exec_place_grid_from_devices(ids: *const c_int, count: usize) -> Handle {
    let place = |index| ExecPlace {
        kind: DEVICE,
        // SAFETY: the caller passes `count` ordinals.
        device: unsafe { ids.add(index).read() },
    };
    grid(!ids.is_null(), count, place, None)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_exec_place_grid_create(
    places: *const ExecPlace,
    count: usize,
    dims: Option<&Dim4>,
) -> Handle {
    let place = |index| {
        // SAFETY: the caller passes `count` places.
        unsafe { ExecPlace::read(places.add(index)) }
    };
    grid(!places.is_null(), count, place, dims.copied())
}

impl ExecPlace {
    /// # Safety
    ///
    /// `place` must be valid. The ordinal of a host place need not be initialised.
    pub(super) unsafe fn read(place: *const Self) -> Self {
        // SAFETY: the caller vouches for it, and the kind says whether the ordinal is set.
        unsafe {
            let kind = (*place).kind;
            let device = if kind == DEVICE { (*place).device } else { 0 };
            Self { kind, device }
        }
    }
}

/// Gives null for a grid with no places, with over a million, or whose extents do not match them.
fn grid(
    is_given: bool,
    count: usize,
    place: impl Fn(usize) -> ExecPlace,
    dims: Option<Dim4>,
) -> Handle {
    let make = || {
        let dims = dims.unwrap_or(Dim4([count as u64, 1, 1, 1]));
        let size = dims.0.into_iter().try_fold(1, u64::checked_mul)?;
        (is_given && (1..=1 << 20).contains(&count) && size == count as u64).then(|| Grid {
            places: (0..count).map(place).collect(),
            dims,
        })
    };
    let register = |grid| Handle::new(Object::Grid(Arc::new(grid)));
    quietly(make).map(register).unwrap_or_default()
}

#[unsafe(no_mangle)]
extern "C" fn stf_exec_place_grid_destroy(grid: Handle) {
    quietly(|| {
        grid.take(|object| matches!(object, Object::Grid(_)))
            .map(drop)
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_make_composite_data_place(
    out: *mut DataPlace,
    grid: Handle,
    mapper: Option<Mapper>,
) {
    let composite = Composite { grid, mapper };
    let place = DataPlace {
        kind: COMPOSITE,
        of: Details { composite },
    };
    if !out.is_null() {
        // SAFETY: the caller passes a place for it.
        unsafe { out.write(place) };
    }
}
