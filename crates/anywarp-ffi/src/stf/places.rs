//! Where tasks run and where data is, whichever way C describes that.

use std::borrow::Cow;
use std::ffi::c_int;
use std::sync::Arc;

use anywarp_graph::{Cause, Partition, Place};
use parking_lot::Mutex;

use super::context::Session;

/// The most places in a grid.
const MAX_GRID_SIZE: usize = 1 << 20;

/// What runs a task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExecPlace {
    /// The device of this ordinal.
    Device(c_int),
    /// The host.
    Host,
}

/// Where data is.
#[derive(Clone)]
pub enum DataPlace {
    /// In the memory of the device of this ordinal.
    Device(c_int),
    /// In host memory.
    Host,
    /// In managed memory.
    Managed,
    /// In the memory of whatever runs the task.
    Affine,
    /// In one address range, whose pages the mapper spreads over the grid.
    Composite(Arc<Grid>, Mapper),
}

/// Where a task runs, and what the affine place means to it.
#[derive(Clone)]
pub struct TaskPlace {
    /// `None` is the device that is current when the task starts.
    pub exec: Option<ExecPlace>,
    /// Where it gets the dependencies that name no other place.
    pub affine: DataPlace,
}

/// `stf_pos4` and `stf_dim4`. A negative position is too large here, and so outside any grid.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Dim4([u64; 4]);

/// `stf_get_executor_fn`. From a byte's position, the data's size and the grid's, it gives the
/// position of the byte's owner.
pub type Mapper = unsafe extern "C" fn(Dim4, Dim4, Dim4) -> Dim4;

/// One or more places, in up to four dimensions.
#[derive(PartialEq, Eq)]
pub struct Grid {
    places: Vec<ExecPlace>,
    dims: Dim4,
}

impl Grid {
    /// A grid of `count` places, by default in one dimension. There is none if it would have no
    /// places or over a million, if its extents do not match them, or if `place` gives none.
    pub fn new(
        count: usize,
        dims: Option<Dim4>,
        place: impl Fn(usize) -> Option<ExecPlace>,
    ) -> Option<Self> {
        let dims = dims.unwrap_or(Dim4([count as u64, 1, 1, 1]));
        let size = dims.0.into_iter().try_fold(1, u64::checked_mul)?;
        if !(1..=MAX_GRID_SIZE).contains(&count) || size != count as u64 {
            return None;
        }
        let places = (0..count).map(place).collect::<Option<_>>()?;
        Some(Self { places, dims })
    }

    /// Its places, of which there is at least one. The first dimension changes fastest.
    pub fn places(&self) -> &[ExecPlace] {
        &self.places
    }

    /// Its extents.
    pub fn dims(&self) -> Dim4 {
        self.dims
    }
}

impl DataPlace {
    #[inline]
    pub(super) fn resolve(self, session: &Session) -> Result<Place, Cause> {
        Ok(match self {
            Self::Device(ordinal) => Place::Device(session.device(ordinal)?.into_owned()),
            Self::Host => Place::Host,
            Self::Managed => Place::Managed,
            Self::Affine => Place::Affine,
            Self::Composite(grid, mapper) => {
                Place::Composite(session.partitions.find_or_make(session, grid, mapper)?)
            }
        })
    }
}

/// A context's composite places, each with its grid and the address of its mapper. Equal ones must
/// be the same place, since each place keeps a copy of the data.
#[derive(Default)]
pub(super) struct Partitions(Mutex<Vec<(Arc<Grid>, usize, Partition)>>);

impl Partitions {
    fn find_or_make(
        &self,
        session: &Session,
        grid: Arc<Grid>,
        mapper: Mapper,
    ) -> Result<Partition, Cause> {
        let mut known = self.0.lock();
        let is_same = |(other, address, _): &&(Arc<Grid>, usize, _)| {
            *address == mapper as usize && *other == grid
        };
        if let Some((.., partition)) = known.iter().find(is_same) {
            return Ok(partition.clone());
        }
        let device = |place: &ExecPlace| match *place {
            ExecPlace::Device(ordinal) => session.device(ordinal).map(Cow::into_owned),
            ExecPlace::Host => Err(Cause::Misuse("a grid for data takes only devices")),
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
        Ok(partition)
    }
}
