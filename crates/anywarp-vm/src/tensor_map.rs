//! Tensor maps: the 128 bytes that tell a tensor copy (TMA) about its tensor and its box.
//!
//! CUDA leaves the layout opaque. Here each field has whole bytes of its own, so that
//! `tensormap.replace` is an ordinary store, and holds the number that that instruction takes.

use bytemuck::{Pod, Zeroable};

use crate::types::Type;

/// The most dimensions of a tensor.
pub(crate) const MAX_RANK: usize = 5;
/// Addresses, strides and rows of boxes are all multiples of this many bytes.
pub(crate) const GRANULE: u64 = 16;
/// The most bytes in a box, as on an H100.
const MAX_BOX_BYTES: u64 = 228 << 10;

/// A tensor map, as the vm's tensor copies read it. Dimension 0 is the contiguous one.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct TensorMap {
    /// The address of the first element.
    pub address: u64,
    /// Ignored. CUTLASS and Triton clear a bit here, to work around a fault in NVIDIA's driver.
    pub unused: u32,
    /// The number of dimensions, less one.
    pub last_dimension: u8,
    /// The element's type, as `tensormap.replace` numbers it.
    pub element: u8,
    /// 0 for none, 1 for slices of 16 bytes, and 2 for slices of 32.
    pub interleave: u8,
    /// 0 for none, and 1 to 3 for swizzles of 32 to 128 bytes.
    pub swizzle: u8,
    /// Bytes between neighbours in each dimension but the first.
    pub strides: [u64; MAX_RANK],
    /// Elements in each dimension. 0 stands for 2<sup>32</sup>.
    pub sizes: [u32; MAX_RANK],
    /// The box's size in each dimension. For im2col, its channels and then its pixels.
    pub box_sizes: [u32; MAX_RANK],
    /// In each dimension but the first, a copy takes one element of this many.
    pub steps: [u8; MAX_RANK],
    /// 1 if elements outside the tensor load as NaN, and 0 if as zero.
    pub fill: u8,
    /// 1 for an im2col map, and 0 for a tiled one.
    pub im2col: u8,
    /// Ignored.
    pub padding: u8,
    /// For im2col, where the bounding box starts in W, H and D.
    pub lower_corner: [i16; 3],
    /// For im2col, where it ends in W, H and D, counting from the tensor's end.
    pub upper_corner: [i16; 3],
    /// Ignored.
    pub reserved: [u8; 12],
}

const _: () = assert!(size_of::<TensorMap>() == TensorMap::BYTES);

// SAFETY: every field is an integer or an array of them.
unsafe impl Zeroable for TensorMap {}
// SAFETY: as above, and the fields' sizes add up to the struct's, so it has no padding.
unsafe impl Pod for TensorMap {}

/// What a tensor holds, and what a copy does to it on the way.
#[derive(Clone, Copy)]
pub(crate) struct Element {
    pub ty: Type,
    /// Whether reductions flush subnormal numbers.
    pub flushes: bool,
    /// Whether loads round to tf32.
    pub rounds: bool,
}

impl TensorMap {
    /// The size of a map.
    pub const BYTES: usize = 128;
    /// What a map's address must be a multiple of.
    pub const ALIGNMENT: usize = 64;

    /// The map as kernels read it.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        bytemuck::cast(self)
    }

    /// The map that these bytes hold, which may not be a valid one.
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        bytemuck::cast(bytes)
    }

    /// Checks the rules that a GPU's driver holds a new map to.
    ///
    /// # Errors
    ///
    /// The first rule that the map breaks.
    pub fn validate(&self) -> Result<(), &'static str> {
        let rule = |holds: bool, broken| if holds { Ok(()) } else { Err(broken) };
        let rank = self.rank();
        rule(rank <= MAX_RANK, "it has more than 5 dimensions")?;
        let element = self.element().ok_or("its element type does not exist")?;
        rule(
            self.interleave <= 2 && self.swizzle <= 3 && self.fill <= 1 && self.im2col <= 1,
            "its mode, interleave, swizzle or fill does not exist",
        )?;
        rule(
            rank >= 3 || self.interleave | self.im2col == 0,
            "interleaved and im2col maps need at least 3 dimensions",
        )?;
        rule(
            self.fill == 0 || element.ty.is_float(),
            "only floats can be filled with NaN",
        )?;
        let alignment = GRANULE * u64::from(self.interleave.max(1));
        let is_stride = |stride: &u64| stride.is_multiple_of(alignment) && *stride < 1 << 40;
        rule(
            self.address.is_multiple_of(alignment),
            "its tensor is not aligned to 16 bytes",
        )?;
        rule(
            self.strides[..rank - 1].iter().all(is_stride),
            "a stride is not a multiple of 16 bytes below 2^40",
        )?;
        rule(
            self.steps[..rank].iter().all(|step| (1..=8).contains(step)),
            "an element stride is not from 1 to 8",
        )?;
        rule(self.has_valid_box(), "its box is empty or too large")?;
        let row_bytes = u64::from(self.box_sizes[0]) * element.ty.bytes() as u64;
        rule(
            row_bytes * self.rows() <= MAX_BOX_BYTES,
            "its box does not fit in shared memory",
        )?;
        let is_interleaved = self.interleave != 0;
        rule(
            row_bytes.is_multiple_of(GRANULE) || is_interleaved && self.im2col == 0,
            "a row of its box is not a multiple of 16 bytes",
        )?;
        rule(
            self.swizzle == 0 || is_interleaved || row_bytes <= self.swizzle_bytes(),
            "a row of its box is wider than its swizzle",
        )
    }

    fn has_valid_box(&self) -> bool {
        let is_side = |size: &u32| (1..=256).contains(size);
        if self.im2col == 0 {
            return self.box_sizes[..self.rank()].iter().all(is_side);
        }
        let spatial = self.rank() - 2;
        let reach = 1 << (self.spatial_bits() - 1);
        let is_corner = |corner: i16| (-reach..reach).contains(&i32::from(corner));
        is_side(&self.box_sizes[0])
            && (1..=1024).contains(&self.box_sizes[1])
            && (0..spatial).all(|axis| {
                let bounds = self.bounding_box(axis + 1);
                is_corner(self.lower_corner[axis])
                    && is_corner(self.upper_corner[axis])
                    && !bounds.is_empty()
                    && i32::try_from(bounds.end).is_ok()
            })
    }

    /// The bits of each of im2col's corners and offsets, since the spatial dimensions share 16.
    pub(crate) fn spatial_bits(&self) -> usize {
        16 / (self.rank() - 2)
    }

    pub(crate) fn rank(&self) -> usize {
        usize::from(self.last_dimension) + 1
    }

    pub(crate) fn element(&self) -> Option<Element> {
        use Type::*;
        const TYPES: [Type; 13] = [
            U8, U16, U32, S32, U64, S64, F16, F32, F32, F64, Bf16, F32, F32,
        ];
        Some(Element {
            ty: *TYPES.get(usize::from(self.element))?,
            flushes: matches!(self.element, 8 | 12),
            rounds: matches!(self.element, 11 | 12),
        })
    }

    pub(crate) fn size(&self, dimension: usize) -> i64 {
        i64::from(self.sizes[dimension].wrapping_sub(1)) + 1
    }

    /// How many elements a tiled copy takes along a dimension other than the first.
    pub(crate) fn count(&self, dimension: usize) -> u64 {
        u64::from(self.box_sizes[dimension]).div_ceil(self.steps[dimension].into())
    }

    /// How many runs of contiguous elements a box has.
    pub(crate) fn rows(&self) -> u64 {
        match self.im2col {
            0 => (1..self.rank()).map(|axis| self.count(axis)).product(),
            _ => self.box_sizes[1].into(),
        }
    }

    /// The coordinates that an im2col copy walks over in a spatial dimension.
    pub(crate) fn bounding_box(&self, dimension: usize) -> std::ops::Range<i64> {
        let lower = self.lower_corner[dimension - 1].into();
        lower..self.size(dimension) + i64::from(self.upper_corner[dimension - 1])
    }

    /// The width within which granules change places; that of one granule if they do not.
    pub(crate) fn swizzle_bytes(&self) -> u64 {
        GRANULE << self.swizzle
    }
}
