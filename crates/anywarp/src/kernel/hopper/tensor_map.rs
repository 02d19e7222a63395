//! Tensor maps: made on the host, passed as parameters, and used by a kernel to copy tiles (TMA).

use std::any::TypeId;
use std::ffi::c_void;

use anywarp_runtime::raw::DeviceExt;
use anywarp_sys as sys;

use super::{Mbarrier, SharedTile};
use crate::kernel::private::{Arguments, Shape};
use crate::kernel::{Integer, Parameter, Plain, bf16, device_only, f16};
use crate::{Error, Result, Slice, SliceMut};

/// The hardware moves pieces of this many bytes.
const PIECE_BYTES: usize = 16;
/// Coordinates are `i32`.
const MAX_EXTENT: usize = 1 << 31;
const STRIDE_LIMIT_BYTES: usize = 1 << 40;

/// A tensor of 2 to 5 dimensions, from which a kernel loads tiles of `ROWS` by `COLUMNS`. Those are
/// along its last two dimensions. The host makes it, and a kernel takes it by value.
///
/// A map can be made for any GPU, but only code for sm_90 and later can copy through it.
#[derive(Clone, Copy, Debug)]
pub struct TensorMap<'a, T: Plain, const RANK: usize, const ROWS: usize, const COLUMNS: usize> {
    encoded: sys::TensorMap,
    memory: Slice<'a, T>,
}

/// Like [`TensorMap`], for a tensor into which a kernel stores tiles. Its rows must be a multiple of
/// 16 bytes long, because the hardware writes whole pieces of that size.
#[derive(Debug)]
pub struct TensorMapMut<'a, T: Plain, const RANK: usize, const ROWS: usize, const COLUMNS: usize> {
    encoded: sys::TensorMap,
    memory: SliceMut<'a, T>,
}

/// Why a tensor has no map. It reaches the caller inside [`Error::Library`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum TensorMapError {
    #[error("each dimension of a tensor map has 1 to 2^31 elements, but one has {0}")]
    Extent(usize),
    #[error("the last stride of a tensor map must be 1, but it is {0}")]
    LastStride(usize),
    #[error(
        "a tensor map's strides are multiples of 16 bytes below 2^40, but one is {0} bytes; pad the rows"
    )]
    Stride(usize),
    #[error("a tensor map's memory must start at a multiple of 16 bytes")]
    Misaligned,
    #[error("a tensor that is stored to needs rows of a multiple of 16 bytes, but they have {0}")]
    PartialPiece(usize),
    #[error("the tensor spans {needed} elements, but its memory has {found}")]
    TooShort { needed: u128, found: usize },
}

impl From<TensorMapError> for Error {
    fn from(error: TensorMapError) -> Self {
        Self::Library(Box::new(error))
    }
}

impl<'a, T: Plain, const RANK: usize, const ROWS: usize, const COLUMNS: usize>
    TensorMap<'a, T, RANK, ROWS, COLUMNS>
{
    /// The map of a row-major tensor of this shape, such as `[rows, columns]`.
    pub fn new(memory: impl Into<Slice<'a, T>>, shape: [usize; RANK]) -> Result<Self> {
        Self::with_strides(memory, shape, row_major(shape))
    }

    /// The map of a tensor with these strides, in elements. The last is 1, and the others are
    /// multiples of 16 bytes, in any order.
    pub fn with_strides(
        memory: impl Into<Slice<'a, T>>,
        shape: [usize; RANK],
        strides: [usize; RANK],
    ) -> Result<Self> {
        let memory = memory.into();
        let encoded = encode::<T, RANK, ROWS, COLUMNS>(memory, shape, strides)?;
        Ok(Self { encoded, memory })
    }

    /// The `CUtensorMap`, for a kernel in another language. Its box is `ROWS` by one of the
    /// [tile's panels](SharedTile).
    pub fn encoded(&self) -> [u8; 128] {
        self.encoded
    }

    /// Starts to copy the tile whose first element is at these coordinates, which have up to 32 bits.
    /// One thread calls it, and [`SharedTile::size_in_bytes`] bytes count toward `barrier`.
    ///
    /// What lies outside the tensor reads as zero. The last coordinate is a multiple of 16 bytes.
    #[track_caller]
    pub fn load<I: Integer>(
        &self,
        at: [I; RANK],
        tile: &mut SharedTile<T, ROWS, COLUMNS>,
        barrier: &Mbarrier,
    ) {
        device_only("TensorMap::load")
    }

    /// Like [`Self::load`], into the same tile of each block of the cluster whose bit is set in `ranks`.
    /// The bytes count toward each such block's own barrier. Needs sm_90a.
    #[track_caller]
    pub fn load_multicast<I: Integer>(
        &self,
        at: [I; RANK],
        tile: &mut SharedTile<T, ROWS, COLUMNS>,
        barrier: &Mbarrier,
        ranks: u16,
    ) {
        device_only("TensorMap::load_multicast")
    }

    /// Like [`Self::load`], for a tile that will not be needed again soon. Its lines are the first to
    /// leave the L2 cache, so they push little else out.
    #[track_caller]
    pub fn load_once<I: Integer>(
        &self,
        at: [I; RANK],
        tile: &mut SharedTile<T, ROWS, COLUMNS>,
        barrier: &Mbarrier,
    ) {
        device_only("TensorMap::load_once")
    }

    /// Like [`Self::load_multicast`], with the hint of [`Self::load_once`].
    #[track_caller]
    pub fn load_multicast_once<I: Integer>(
        &self,
        at: [I; RANK],
        tile: &mut SharedTile<T, ROWS, COLUMNS>,
        barrier: &Mbarrier,
        ranks: u16,
    ) {
        device_only("TensorMap::load_multicast_once")
    }

    /// Starts to fetch the map itself, so that the first copy is quicker.
    #[track_caller]
    pub fn prefetch(&self) {
        device_only("TensorMap::prefetch")
    }
}

impl<'a, T: Plain, const RANK: usize, const ROWS: usize, const COLUMNS: usize>
    TensorMapMut<'a, T, RANK, ROWS, COLUMNS>
{
    /// See [`TensorMap::new`].
    pub fn new(memory: impl Into<SliceMut<'a, T>>, shape: [usize; RANK]) -> Result<Self> {
        Self::with_strides(memory, shape, row_major(shape))
    }

    /// See [`TensorMap::with_strides`].
    pub fn with_strides(
        memory: impl Into<SliceMut<'a, T>>,
        shape: [usize; RANK],
        strides: [usize; RANK],
    ) -> Result<Self> {
        let memory = memory.into();
        let encoded = encode::<T, RANK, ROWS, COLUMNS>((&memory).into(), shape, strides)?;
        let row_bytes = shape[RANK - 1] * size_of::<T>();
        if !row_bytes.is_multiple_of(PIECE_BYTES) {
            return Err(TensorMapError::PartialPiece(row_bytes).into());
        }
        Ok(Self { encoded, memory })
    }

    /// Starts to copy a tile to these coordinates, which are as for [`TensorMap::load`] but not
    /// negative. What would lie outside the tensor is left out. One thread calls it, between
    /// [`fence_proxy_async`](super::fence_proxy_async) and [`bulk_commit`](super::bulk_commit).
    #[track_caller]
    pub fn store<I: Integer>(&mut self, at: [I; RANK], tile: &SharedTile<T, ROWS, COLUMNS>) {
        device_only("TensorMapMut::store")
    }

    /// Like [`Self::store`], but adds each element as [`bulk_add`](super::bulk_add) does.
    #[track_caller]
    pub fn add<I: Integer>(&mut self, at: [I; RANK], tile: &SharedTile<T, ROWS, COLUMNS>) {
        device_only("TensorMapMut::add")
    }

    /// See [`TensorMap::prefetch`].
    #[track_caller]
    pub fn prefetch(&self) {
        device_only("TensorMapMut::prefetch")
    }
}

// SAFETY: it adds a map that stays within the slice, and then the slice, and declares the read.
unsafe impl<T: Plain, const RANK: usize, const ROWS: usize, const COLUMNS: usize> Parameter
    for TensorMap<'_, T, RANK, ROWS, COLUMNS>
{
    type HostArg = Self;
    const PARAMETER_SHAPE: Shape = Shape::record(&[
        Shape::tensor_map(RANK, ROWS, COLUMNS),
        T::HOST_LAYOUT.slice(false),
    ]);

    fn push_argument<'a>(arg: Option<&'a mut Self>, args: &mut Arguments<'a>) {
        args.value(arg.as_ref().map_or([0; _], |map| map.encoded));
        match arg {
            Some(map) => args.reads(map.memory),
            None => args.absent_slice(),
        }
    }
}

// SAFETY: as for `TensorMap`, and a `SliceMut` is exclusive.
unsafe impl<T: Plain, const RANK: usize, const ROWS: usize, const COLUMNS: usize> Parameter
    for TensorMapMut<'_, T, RANK, ROWS, COLUMNS>
{
    type HostArg = Self;
    const PARAMETER_SHAPE: Shape = Shape::record(&[
        Shape::tensor_map(RANK, ROWS, COLUMNS),
        T::HOST_LAYOUT.slice(true),
    ]);

    fn push_argument<'a>(arg: Option<&'a mut Self>, args: &mut Arguments<'a>) {
        args.value(arg.as_ref().map_or([0; _], |map| map.encoded));
        match arg {
            Some(map) => args.writes(map.memory.slice_mut(..)),
            None => args.absent_slice(),
        }
    }
}

fn row_major<const RANK: usize>(shape: [usize; RANK]) -> [usize; RANK] {
    std::array::from_fn(|axis| {
        let inner = shape[axis + 1..].iter();
        inner.fold(1, |stride: usize, &extent| stride.saturating_mul(extent))
    })
}

fn check<T: Plain>(
    memory: Slice<'_, T>,
    shape: &[usize],
    strides: &[usize],
) -> Result<(), TensorMapError> {
    if let Some(&extent) = shape.iter().find(|it| !(1..=MAX_EXTENT).contains(it)) {
        return Err(TensorMapError::Extent(extent));
    }
    for (axis, stride) in strides.iter().enumerate() {
        let bytes = stride.saturating_mul(size_of::<T>());
        match axis + 1 == strides.len() {
            true if *stride != 1 => return Err(TensorMapError::LastStride(*stride)),
            false if !bytes.is_multiple_of(PIECE_BYTES) || bytes >= STRIDE_LIMIT_BYTES => {
                return Err(TensorMapError::Stride(bytes));
            }
            _ => {}
        }
    }
    let to_last = |(&extent, &stride): (&usize, &usize)| (extent as u128 - 1) * stride as u128;
    let needed = shape.iter().zip(strides).map(to_last).sum::<u128>() + 1;
    let found = memory.len();
    if needed > found as u128 {
        return Err(TensorMapError::TooShort { needed, found });
    }
    match memory.address().is_multiple_of(PIECE_BYTES as u64) {
        true => Ok(()),
        false => Err(TensorMapError::Misaligned),
    }
}

/// The map whose box is one panel of the tile, with the panel's swizzle.
fn encode<T: Plain, const RANK: usize, const ROWS: usize, const COLUMNS: usize>(
    memory: Slice<'_, T>,
    mut shape: [usize; RANK],
    mut strides: [usize; RANK],
) -> Result<sys::TensorMap> {
    /// `CU_TENSOR_MAP_L2_PROMOTION_L2_256B`. A tile's neighbour is usually the next to be loaded.
    const PROMOTION: u32 = 3;
    #[repr(align(64))]
    struct Aligned(sys::TensorMap);

    const {
        assert!(2 <= RANK && RANK <= 5, "a tensor map has 2 to 5 dimensions");
        assert!(
            matches!(size_of::<T>(), 1 | 2 | 4 | 8),
            "a tensor map holds numbers"
        );
    }
    check(memory, &shape, &strides)?;
    let mut encoded = Aligned([0; _]);
    let device = memory.device();
    if device.info().compute_capability()?.sm() < 90 {
        return Ok(encoded.0);
    }

    // The driver lists dimensions from the innermost, and leaves out that one's stride.
    shape.reverse();
    strides.reverse();
    let sizes = shape.map(|extent| extent as u64);
    let strides = strides.map(|stride| (stride * size_of::<T>()) as u64);
    let panel_bytes: u32 = 1 << (COLUMNS * size_of::<T>()).trailing_zeros().min(7);
    let mut box_sizes = [1; RANK];
    box_sizes[..2].copy_from_slice(&[panel_bytes / size_of::<T>() as u32, ROWS as u32]);
    let swizzle = panel_bytes.ilog2().saturating_sub(PIECE_BYTES.ilog2());
    let address = memory.device_address()? as *mut c_void;

    let context = device.context();
    let _current = context.enter()?;
    // SAFETY: each array is as long as the rank asks, and the map is aligned and valid for the write.
    unsafe {
        context.table().tensor_map_encode_tiled(
            &mut encoded.0,
            data_type::<T>(),
            RANK as u32,
            address,
            sizes.as_ptr(),
            strides[1..].as_ptr(),
            box_sizes.as_ptr(),
            [1; RANK].as_ptr(),
            0,
            swizzle,
            PROMOTION,
            0,
        )?;
    }
    Ok(encoded.0)
}

/// The `CUtensorMapDataType`. Beyond the size, it matters only for additions.
fn data_type<T: Plain>() -> u32 {
    let floats = [
        (TypeId::of::<f16>(), 6),
        (TypeId::of::<f32>(), 7),
        (TypeId::of::<bf16>(), 9),
    ];
    match floats.into_iter().find(|&(id, _)| id == TypeId::of::<T>()) {
        Some((_, number)) => number,
        None if size_of::<T>() == 8 => 4,
        None => size_of::<T>().ilog2(),
    }
}
