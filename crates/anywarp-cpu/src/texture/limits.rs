//! The largest textures and surfaces of each kind, which are an H100's.

use anywarp_sys::DeviceAttribute;

/// The greatest width, height and depth, and the device attributes that report them. An extent that
/// the kind does not have, or that equals its width, has the attribute 0.
pub(crate) struct Limit {
    attributes: [u32; 3],
    pub(crate) most: [usize; 3],
}

impl Limit {
    pub(super) fn allows(&self, extent: [usize; 3]) -> bool {
        (0..3).all(|axis| extent[axis] <= self.most[axis])
    }
}

const fn limit(attributes: [u32; 3], most: [usize; 3]) -> Limit {
    Limit { attributes, most }
}

const K: usize = 1024;

pub(super) const LINE: Limit = limit([21, 0, 0], [128 * K, 0, 0]);
pub(super) const PLANE: Limit = limit([22, 23, 0], [128 * K, 64 * K, 0]);
pub(super) const VOLUME: Limit = limit([24, 25, 26], [16 * K; 3]);
pub(super) const DEEP_VOLUME: Limit = limit([47, 48, 49], [8 * K, 8 * K, 32 * K]);
pub(super) const LAYERED_LINE: Limit = limit([42, 0, 43], [32 * K, 0, 2 * K]);
pub(super) const LAYERED_PLANE: Limit = limit([27, 28, 29], [32 * K, 32 * K, 2 * K]);
pub(super) const CUBEMAP: Limit = limit([52, 0, 0], [32 * K, 32 * K, 6]);
pub(super) const LAYERED_CUBEMAP: Limit = limit([53, 0, 54], [32 * K, 32 * K, 2046]);
pub(super) const GATHER: Limit = limit([45, 46, 0], [32 * K, 32 * K, 0]);
pub(super) const MIPMAPPED_LINE: Limit = limit([77, 0, 0], [32 * K, 0, 0]);
pub(super) const MIPMAPPED_PLANE: Limit = limit([73, 74, 0], [32 * K, 32 * K, 0]);
pub(super) const SURFACE_LINE: Limit = limit([55, 0, 0], [32 * K, 0, 0]);
pub(crate) const LINEAR: Limit = limit([69, 0, 0], [1 << 28, 0, 0]);
/// The third is the pitch.
pub(super) const PITCHED: Limit = limit([70, 71, 72], [128 * K, 65_000, 2_097_120]);

/// Linear and pitched memory must start at a multiple of this.
pub(crate) const ALIGNMENT: u32 = 512;
pub(crate) const PITCH_ALIGNMENT: u32 = 32;

const ALL: [Limit; 20] = [
    LINE,
    PLANE,
    VOLUME,
    DEEP_VOLUME,
    LAYERED_LINE,
    LAYERED_PLANE,
    CUBEMAP,
    LAYERED_CUBEMAP,
    GATHER,
    MIPMAPPED_LINE,
    MIPMAPPED_PLANE,
    SURFACE_LINE,
    LINEAR,
    PITCHED,
    // The other surfaces may be as large as textures.
    limit([56, 57, 0], PLANE.most),
    limit([58, 59, 60], VOLUME.most),
    limit([61, 0, 62], LAYERED_LINE.most),
    limit([63, 64, 65], LAYERED_PLANE.most),
    limit([66, 0, 0], CUBEMAP.most),
    limit([67, 0, 68], LAYERED_CUBEMAP.most),
];

/// The value of an attribute that is one of these limits.
pub(crate) fn attribute(attribute: DeviceAttribute) -> Option<u32> {
    ALL.iter().find_map(|limit| {
        let axis = limit.attributes.iter().position(|&id| id == attribute.0)?;
        Some(limit.most[axis] as u32)
    })
}
