//! Which arrays can be made, and where their texels are.

use anywarp_sys::{Array3dDescriptor as Descriptor, Context, DevicePtr, Status};
use anywarp_vm::{TexelFormat, TextureLevel, TextureShape};

use super::{limits, texel_format};
use crate::transfer::{ClaimedAddress, SideRequest, TransferExtent};
use crate::{Result, require, valid};

/// Rows start at a multiple of the widest access to a surface.
const ROW_ALIGNMENT: usize = 16;
const KNOWN_FLAGS: u32 = 0x1ff;
const SUPPORTED_FLAGS: u32 = Descriptor::LAYERED
    | Descriptor::SURFACE_LDST
    | Descriptor::CUBEMAP
    | Descriptor::TEXTURE_GATHER;

/// A valid descriptor, and what follows from it.
#[derive(Clone, Copy)]
pub(crate) struct ArrayLayout {
    pub(crate) descriptor: Descriptor,
    pub(crate) format: TexelFormat,
    pub(super) shape: TextureShape,
}

impl ArrayLayout {
    pub(crate) fn new(descriptor: Descriptor, is_mipmapped: bool) -> Result<Self> {
        let Descriptor {
            width,
            height,
            depth,
            flags,
            ..
        } = descriptor;
        let has = |flag| flags & flag != 0;
        valid(width > 0 && flags & !KNOWN_FLAGS == 0)?;
        require(flags & !SUPPORTED_FLAGS == 0, Status::NOT_SUPPORTED)?;
        let extent = [width, height, depth];
        let is_layered = has(Descriptor::LAYERED);
        let (shape, limit) = match (height, depth) {
            _ if has(Descriptor::CUBEMAP) => {
                valid(width == height && depth > 0 && depth.is_multiple_of(6))?;
                match is_layered {
                    true => (TextureShape::Cubemap, limits::LAYERED_CUBEMAP),
                    false => (TextureShape::Cubemap, limits::CUBEMAP),
                }
            }
            (_, 0) if is_layered => return Err(Status::INVALID_VALUE),
            (0, _) if is_layered => (TextureShape::Line, limits::LAYERED_LINE),
            _ if is_layered => (TextureShape::Plane, limits::LAYERED_PLANE),
            // An H100 samples a 1-D array as a 2-D one of one row, so the mode for y matters.
            (0, _) if is_mipmapped => (TextureShape::Plane, limits::MIPMAPPED_LINE),
            (0, _) if has(Descriptor::SURFACE_LDST) => (TextureShape::Plane, limits::SURFACE_LINE),
            (0, _) => (TextureShape::Plane, limits::LINE),
            (_, 0) if is_mipmapped => (TextureShape::Plane, limits::MIPMAPPED_PLANE),
            (_, 0) => (TextureShape::Plane, limits::PLANE),
            _ if limits::VOLUME.allows(extent) => (TextureShape::Volume, limits::VOLUME),
            _ => (TextureShape::Volume, limits::DEEP_VOLUME),
        };
        valid(limit.allows(extent))?;
        valid(!has(Descriptor::TEXTURE_GATHER) || height > 0 && limits::GATHER.allows(extent))?;
        Ok(Self {
            descriptor,
            format: texel_format(descriptor.format, descriptor.channels)?,
            shape,
        })
    }

    /// The mipmap levels of an array of this size, down to one texel.
    pub(crate) fn mipmap_levels(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |level| {
            let halve = |size: usize| (size / 2).max(size.min(1));
            let mut next = *level;
            next.descriptor.width = halve(level.descriptor.width);
            next.descriptor.height = halve(level.descriptor.height);
            if level.shape == TextureShape::Volume {
                next.descriptor.depth = halve(level.descriptor.depth);
            }
            (next.descriptor != level.descriptor).then_some(next)
        })
    }

    pub(super) fn has(&self, flag: u32) -> bool {
        self.descriptor.flags & flag != 0
    }

    fn row_bytes(&self) -> usize {
        self.descriptor.width * self.format.bytes() as usize
    }

    fn pitch(&self) -> usize {
        self.row_bytes().next_multiple_of(ROW_ALIGNMENT)
    }

    fn rows(&self) -> usize {
        self.descriptor.height.max(1)
    }

    fn planes(&self) -> usize {
        self.descriptor.depth.max(1)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.pitch() * self.rows() * self.planes()
    }
}

pub(crate) struct ArrayState {
    pub(crate) context: Context,
    pub(crate) address: DevicePtr,
    pub(crate) layout: ArrayLayout,
    /// Whether it is a level of a mipmapped array, which frees it.
    pub(crate) is_level: bool,
}

impl ArrayState {
    /// The side of a copy that starts at a byte, a row and a plane of this array.
    pub(crate) fn side(&self, origin: [usize; 3], extent: TransferExtent) -> Result<SideRequest> {
        let layout = &self.layout;
        let [byte, row, plane] = origin;
        let fits = |start: usize, count, most| start.saturating_add(count) <= most;
        let texel = layout.format.bytes() as usize;
        valid(byte.is_multiple_of(texel) && extent.width.is_multiple_of(texel))?;
        valid(fits(byte, extent.width, layout.row_bytes()))?;
        valid(fits(row, extent.height, layout.rows()))?;
        valid(fits(plane, extent.depth, layout.planes()))?;
        let pitch = layout.pitch();
        let layer_pitch = pitch * layout.rows();
        let offset = plane * layer_pitch + row * pitch + byte;
        Ok(SideRequest {
            claim: ClaimedAddress::Device(self.address + offset as u64),
            pitch,
            layer_pitch,
        })
    }

    pub(super) fn as_level(&self) -> TextureLevel {
        let layout = &self.layout;
        let size = [layout.descriptor.width, layout.rows(), layout.planes()];
        TextureLevel {
            address: self.address,
            size: size.map(|count| count as u32),
            pitch: layout.pitch() as u64,
        }
    }
}
