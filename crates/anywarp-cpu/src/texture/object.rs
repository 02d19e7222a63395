//! Turns the descriptors of a texture or surface object into what the vm samples.

use anywarp_sys::{
    Array, Array3dDescriptor, MipmappedArray, ResourceView, Status, TextureDesc, TextureResource,
    TextureSource,
};
use anywarp_vm::{AddressMode, ChannelKind, Sampler, Texture, TextureLevel, TextureShape};

use super::{Textures, limits, texel_format};
use crate::{Result, valid};

const SAMPLING_FLAGS: u32 = TextureDesc::READ_AS_INTEGER
    | TextureDesc::NORMALIZED_COORDINATES
    | TextureDesc::SRGB
    | TextureDesc::DISABLE_TRILINEAR_OPTIMIZATION
    | TextureDesc::SEAMLESS_CUBEMAP;

impl Textures {
    /// Since compute capability 3.0, this does not need the array's flag for surfaces.
    pub(crate) fn surface(&self, resource: &TextureResource) -> Result<Texture> {
        valid(resource.kind == TextureSource::ARRAY)?;
        let mut surface = self.texels(resource)?;
        // Only sampling takes a 1-D array for a plane.
        if self
            .arrays
            .get(Array(resource.source as usize))?
            .layout
            .descriptor
            .height
            == 0
        {
            surface.shape = TextureShape::Line;
        }
        Ok(surface)
    }

    pub(crate) fn texture(
        &self,
        resource: &TextureResource,
        sampling: &TextureDesc,
        view: Option<&ResourceView>,
    ) -> Result<Texture> {
        let mut texture = self.texels(resource)?;
        if let Some(view) = view {
            let kind = resource.kind;
            valid(kind == TextureSource::ARRAY || kind == TextureSource::MIPMAPPED_ARRAY)?;
            narrow(&mut texture, view)?;
        }
        let has = |flag| sampling.flags & flag != 0;
        let format = &mut texture.format;
        let promotes = !has(TextureDesc::READ_AS_INTEGER) && format.bits < 32;
        format.kind = match format.kind {
            ChannelKind::Unsigned if promotes => ChannelKind::UnsignedNormalised,
            ChannelKind::Signed if promotes => ChannelKind::SignedNormalised,
            kind => kind,
        };
        if has(TextureDesc::SRGB)
            && format.kind == ChannelKind::UnsignedNormalised
            && format.bits == 8
        {
            format.kind = ChannelKind::Srgb;
        }
        texture.sampler = Some(sampler(sampling, resource.kind)?);
        Ok(texture)
    }

    /// A texture that has no sampler yet.
    fn texels(&self, resource: &TextureResource) -> Result<Texture> {
        valid(resource.flags == 0)?;
        let handle = resource.source as usize;
        match resource.kind {
            TextureSource::ARRAY => self.of_arrays(&[Array(handle)]),
            TextureSource::MIPMAPPED_ARRAY => {
                self.of_arrays(&self.mipmaps.get(MipmappedArray(handle))?.levels)
            }
            TextureSource::LINEAR | TextureSource::PITCH2D => of_memory(resource),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    fn of_arrays(&self, levels: &[Array]) -> Result<Texture> {
        let layout = self.arrays.get(levels[0])?.layout;
        let level = |&array| Ok(self.arrays.get(array)?.as_level());
        Ok(Texture {
            format: layout.format,
            shape: layout.shape,
            is_layered: layout.has(Array3dDescriptor::LAYERED),
            levels: levels.iter().map(level).collect::<Result<_>>()?,
            sampler: None,
        })
    }
}

/// A texture of linear or pitched memory. It may reach past its allocation, as on a GPU: a kernel
/// that reads there is reported.
fn of_memory(resource: &TextureResource) -> Result<Texture> {
    let &TextureResource {
        source: address,
        width,
        height,
        pitch,
        ..
    } = resource;
    let format = texel_format(resource.format, resource.channels)?;
    let texel = format.bytes() as usize;
    valid(address != 0 && address.is_multiple_of(limits::ALIGNMENT.into()))?;
    let (shape, size) = if resource.kind == TextureSource::LINEAR {
        valid(limits::LINEAR.allows([width / texel, 0, 0]))?;
        (TextureShape::Line, [width / texel, 1, 1])
    } else {
        valid(limits::PITCHED.allows([width, height, pitch]))?;
        valid(pitch >= width * texel && pitch.is_multiple_of(limits::PITCH_ALIGNMENT as usize))?;
        (TextureShape::Plane, [width, height, 1])
    };
    valid(!size.contains(&0))?;
    let level = TextureLevel {
        address,
        size: size.map(|count| count as u32),
        pitch: pitch as u64,
    };
    Ok(Texture {
        format,
        shape,
        is_layered: false,
        levels: vec![level],
        sampler: None,
    })
}

/// Keeps only a view's levels and layers, in its format. Each face of a cubemap counts as a layer.
fn narrow(texture: &mut Texture, view: &ResourceView) -> Result {
    let size = texture.levels[0].size.map(|count| count as usize);
    valid(view.format != 0 && view.extent[0] != 0 && view.extent.map(|it| it.max(1)) == size)?;
    let (format, channels) = view.texel().ok_or(Status::NOT_SUPPORTED)?;
    let format = texel_format(format, channels)?;
    valid(format.bytes() == texture.format.bytes())?;
    texture.format = format;

    let [first, last] = view.levels.map(|level| level as usize);
    let last = last.min(texture.levels.len() - 1);
    valid(first <= last)?;
    texture.levels = texture.levels[first..=last].to_vec();

    let [first, last] = view.layers.map(u64::from);
    if !texture.is_layered {
        return valid(view.layers == [0, 0]);
    }
    for level in &mut texture.levels {
        let [_, rows, planes] = level.size.map(u64::from);
        valid(first <= last && last < planes)?;
        level.address += first * rows * level.pitch;
        level.size[2] = (last + 1 - first) as u32;
    }
    Ok(())
}

fn sampler(sampling: &TextureDesc, resource: TextureSource) -> Result<Sampler> {
    const MODES: [AddressMode; 4] = [
        AddressMode::Wrap,
        AddressMode::Clamp,
        AddressMode::Mirror,
        AddressMode::Border,
    ];
    valid(sampling.flags & !SAMPLING_FLAGS == 0)?;
    if resource == TextureSource::LINEAR {
        // Linear memory has no modes or filters, and reads as zero outside.
        return Ok(Sampler {
            address_modes: [AddressMode::Border; 3],
            ..Sampler::default()
        });
    }
    valid(sampling.address_modes.iter().all(|&mode| mode < 4))?;
    valid(sampling.filter < 2 && sampling.mipmap_filter < 2)?;
    let has = |flag| sampling.flags & flag != 0;
    Ok(Sampler {
        address_modes: sampling.address_modes.map(|mode| MODES[mode as usize]),
        is_normalised: has(TextureDesc::NORMALIZED_COORDINATES)
            || resource == TextureSource::MIPMAPPED_ARRAY,
        filters_texels: sampling.filter == 1,
        filters_levels: sampling.mipmap_filter == 1,
        is_seamless: has(TextureDesc::SEAMLESS_CUBEMAP),
        level_bias: sampling.level_bias,
        min_level: sampling.min_level,
        max_level: sampling.max_level,
        border: sampling.border.map(f32::to_bits),
    })
}
