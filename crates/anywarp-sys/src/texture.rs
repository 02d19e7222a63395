//! The types of CUDA arrays, textures and surfaces. Each structure's `Default` is all zero.

use crate::enums::{ArrayFormat, TextureSource};

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ArrayDescriptor {
    /// Texels in a row.
    pub width: usize,
    /// Rows, or 0 for a 1-D array.
    pub height: usize,
    /// The type of each channel.
    pub format: ArrayFormat,
    /// Channels in a texel: 1, 2 or 4.
    pub channels: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Array3dDescriptor {
    /// Texels in a row.
    pub width: usize,
    /// Rows, or 0 for a 1-D array.
    pub height: usize,
    /// Planes, layers or faces, or 0 for an array that has none.
    pub depth: usize,
    /// The type of each channel.
    pub format: ArrayFormat,
    /// Channels in a texel: 1, 2 or 4.
    pub channels: u32,
    /// Any of this type's constants.
    pub flags: u32,
}

impl Array3dDescriptor {
    /// The depth counts layers.
    pub const LAYERED: u32 = 1;
    /// Surfaces may be made of the array.
    pub const SURFACE_LDST: u32 = 2;
    /// The depth counts the faces of cubes.
    pub const CUBEMAP: u32 = 4;
    /// Kernels may gather from the array.
    pub const TEXTURE_GATHER: u32 = 8;
}

impl ArrayFormat {
    /// The size of a channel, if this crate names the format.
    pub fn channel_bytes(self) -> Option<usize> {
        match self {
            Self::UNSIGNED_INT8 | Self::SIGNED_INT8 => Some(1),
            Self::UNSIGNED_INT16 | Self::SIGNED_INT16 | Self::HALF => Some(2),
            Self::UNSIGNED_INT32 | Self::SIGNED_INT32 | Self::FLOAT => Some(4),
            Self::UNORM_INT8X1 | Self::UNORM_INT8X2 | Self::UNORM_INT8X4 => Some(1),
            Self::SNORM_INT8X1 | Self::SNORM_INT8X2 | Self::SNORM_INT8X4 => Some(1),
            Self::UNORM_INT16X1 | Self::UNORM_INT16X2 | Self::UNORM_INT16X4 => Some(2),
            Self::SNORM_INT16X1 | Self::SNORM_INT16X2 | Self::SNORM_INT16X4 => Some(2),
            _ => None,
        }
    }
}

/// `CUDA_RESOURCE_DESC`, with its union laid out as the member that uses most of it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TextureResource {
    /// What holds the texels. An array uses no other field than `source`.
    pub kind: TextureSource,
    /// The handle of an array or of a mipmapped array, or else a device address.
    pub source: u64,
    /// The type of each channel.
    pub format: ArrayFormat,
    /// Channels in a texel.
    pub channels: u32,
    /// Bytes of linear memory, or texels in a row of pitched memory.
    pub width: usize,
    /// Rows of pitched memory.
    pub height: usize,
    /// Bytes from one row to the next.
    pub pitch: usize,
    /// The rest of the union.
    pub reserved: [u32; 22],
    /// Must be zero.
    pub flags: u32,
}

/// `CUDA_TEXTURE_DESC`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TextureDesc {
    /// For each axis: 0 wraps, 1 clamps, 2 mirrors, and 3 gives the border colour.
    pub address_modes: [u32; 3],
    /// 1 interpolates between texels, and 0 takes the nearest.
    pub filter: u32,
    /// Any of this type's constants.
    pub flags: u32,
    /// The greatest ratio of an anisotropic filter.
    pub max_anisotropy: u32,
    /// As `filter`, between mipmap levels.
    pub mipmap_filter: u32,
    /// Added to each level of detail.
    pub level_bias: f32,
    /// The least level of detail.
    pub min_level: f32,
    /// The greatest.
    pub max_level: f32,
    /// The border colour.
    pub border: [f32; 4],
    /// Must be zero.
    pub reserved: [u32; 12],
}

impl TextureDesc {
    /// Integers of 8 and 16 bits are not read as fractions.
    pub const READ_AS_INTEGER: u32 = 1;
    /// Coordinates run from 0 to 1.
    pub const NORMALIZED_COORDINATES: u32 = 2;
    /// Texels are converted from sRGB.
    pub const SRGB: u32 = 0x10;
    /// Filters between mipmap levels take no short cuts.
    pub const DISABLE_TRILINEAR_OPTIMIZATION: u32 = 0x20;
    /// Filters cross the edges of a cubemap's faces.
    pub const SEAMLESS_CUBEMAP: u32 = 0x40;
}

/// `CUDA_RESOURCE_VIEW_DESC`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResourceViewDesc {
    /// All but the reserved fields.
    pub view: ResourceView,
    /// Must be zero.
    pub reserved: [u32; 16],
}

/// The part of an array that a texture sees. This is also the runtime's `cudaResourceViewDesc`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResourceView {
    /// A `CUresourceViewFormat`.
    pub format: u32,
    /// The array's width, height and depth.
    pub extent: [usize; 3],
    /// The first and the last mipmap level.
    pub levels: [u32; 2],
    /// The first and the last layer.
    pub layers: [u32; 2],
}

impl ResourceView {
    /// The view's format and number of channels, unless it has none or is block-compressed.
    pub fn texel(&self) -> Option<(ArrayFormat, u32)> {
        const FORMATS: [ArrayFormat; 8] = [
            ArrayFormat::UNSIGNED_INT8,
            ArrayFormat::SIGNED_INT8,
            ArrayFormat::UNSIGNED_INT16,
            ArrayFormat::SIGNED_INT16,
            ArrayFormat::UNSIGNED_INT32,
            ArrayFormat::SIGNED_INT32,
            ArrayFormat::HALF,
            ArrayFormat::FLOAT,
        ];
        let index = self.format.checked_sub(1)?;
        Some((*FORMATS.get(index as usize / 3)?, 1 << (index % 3)))
    }
}

const _: () = assert!(size_of::<TextureResource>() == 144 && size_of::<TextureDesc>() == 104);
