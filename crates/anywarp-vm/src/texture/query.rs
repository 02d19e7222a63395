//! The answers to `txq` and `suq`.

use super::{AddressMode, ChannelKind, Texture, TextureShape};
use crate::ir::TextureQuery;

impl Texture {
    pub(crate) fn query(&self, query: TextureQuery, level: u32) -> u32 {
        let sampler = self.sampler.unwrap_or_default();
        let last = self.levels.len() - 1;
        match query {
            TextureQuery::Size(2) if self.shape != TextureShape::Volume => 1,
            TextureQuery::Size(axis) => self.levels[last.min(level as usize)].size[axis as usize],
            TextureQuery::Layers if self.is_layered => self.layers(),
            TextureQuery::Levels => self.levels.len() as u32,
            TextureQuery::Layers | TextureQuery::Zero => 0,
            TextureQuery::ChannelType => self.opencl_channel_type(),
            // `CL_R`, `CL_RG` and `CL_RGBA`.
            TextureQuery::ChannelOrder => match self.format.channels {
                1 => 0x10b0,
                2 => 0x10b2,
                _ => 0x10b5,
            },
            TextureQuery::IsSigned => (self.format.kind == ChannelKind::Signed).into(),
            TextureQuery::IsNormalised => sampler.is_normalised.into(),
            TextureQuery::Filters => sampler.filters_texels.into(),
            TextureQuery::AddressMode(axis) => match sampler.address_modes[axis as usize] {
                AddressMode::Wrap => 0,
                AddressMode::Mirror => 1,
                AddressMode::Clamp => 3,
                AddressMode::Border => 4,
            },
        }
    }

    /// The ISA gives formats OpenCL's numbers, in which the sizes of one kind are consecutive.
    fn opencl_channel_type(&self) -> u32 {
        let of_eight_bits = match self.format.kind {
            ChannelKind::SignedNormalised => 0x10d0,
            ChannelKind::UnsignedNormalised | ChannelKind::Srgb => 0x10d2,
            ChannelKind::Signed => 0x10d7,
            ChannelKind::Unsigned => 0x10da,
            ChannelKind::Float => 0x10dc,
        };
        of_eight_bits + self.format.bits / 16
    }
}
