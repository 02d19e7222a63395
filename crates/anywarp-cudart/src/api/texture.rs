//! Texture and surface objects.

use super::array::{ChannelFormat, descriptor_of};
use super::prelude::*;

forward! { in_context:
    cudaDestroyTextureObject = tex_object_destroy(texture: TextureObject);
    cudaDestroySurfaceObject = surf_object_destroy(surface: TextureObject);
}

/// `cudaResourceDesc`, with its union laid out as in [`TextureResource`]. CUDA 13 adds reserved
/// fields after these.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Resource {
    kind: TextureSource,
    source: u64,
    format: ChannelFormat,
    width: usize,
    height: usize,
    pitch: usize,
}

impl Resource {
    fn for_driver(self) -> Result<TextureResource> {
        let mut resource = TextureResource {
            kind: self.kind,
            source: self.source,
            ..Default::default()
        };
        if matches!(self.kind, TextureSource::LINEAR | TextureSource::PITCH2D) {
            (resource.format, resource.channels) = self.format.for_driver()?;
            resource.width = self.width;
        }
        if self.kind == TextureSource::PITCH2D {
            resource.height = self.height;
            resource.pitch = self.pitch;
        }
        Ok(resource)
    }

    fn from_driver(resource: TextureResource) -> Result<Self> {
        let format = match resource.kind {
            TextureSource::ARRAY | TextureSource::MIPMAPPED_ARRAY => ChannelFormat::default(),
            _ => ChannelFormat::from_driver(resource.format, resource.channels)?,
        };
        Ok(Self {
            kind: resource.kind,
            source: resource.source,
            format,
            width: resource.width,
            height: resource.height,
            pitch: resource.pitch,
        })
    }
}

/// `cudaTextureDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Sampling {
    address_modes: [u32; 3],
    filter: u32,
    reads_normalised: u32,
    is_srgb: u32,
    border: [f32; 4],
    has_normalised_coordinates: u32,
    max_anisotropy: u32,
    mipmap_filter: u32,
    level_bias: f32,
    min_level: f32,
    max_level: f32,
    disables_trilinear_optimisation: u32,
    is_seamless: u32,
}

impl Sampling {
    /// The driver would ignore a mode that the texels cannot be read in. The runtime refuses it.
    fn check(&self, resource: TextureSource, format: ArrayFormat) -> Result {
        use ArrayFormat as F;
        valid(self.reads_normalised < 2)?;
        let is_wide_integer = matches!(format, F::UNSIGNED_INT32 | F::SIGNED_INT32);
        let is_integer = format.0 < F::HALF.0;
        let is_filtered = self.filter == 1 && resource != TextureSource::LINEAR;
        match self.reads_normalised {
            0 if is_integer && is_filtered => Err(Error::INVALID_FILTER_SETTING),
            1 if is_wide_integer => Err(Error::INVALID_NORM_SETTING),
            _ => Ok(()),
        }
    }

    fn for_driver(self) -> TextureDesc {
        use TextureDesc as D;
        let flag = |setting: u32, flag| if setting != 0 { flag } else { 0 };
        TextureDesc {
            address_modes: self.address_modes,
            filter: self.filter,
            flags: flag(self.reads_normalised ^ 1, D::READ_AS_INTEGER)
                | flag(self.has_normalised_coordinates, D::NORMALIZED_COORDINATES)
                | flag(self.is_srgb, D::SRGB)
                | flag(
                    self.disables_trilinear_optimisation,
                    D::DISABLE_TRILINEAR_OPTIMIZATION,
                )
                | flag(self.is_seamless, D::SEAMLESS_CUBEMAP),
            max_anisotropy: self.max_anisotropy,
            mipmap_filter: self.mipmap_filter,
            level_bias: self.level_bias,
            min_level: self.min_level,
            max_level: self.max_level,
            border: self.border,
            ..Default::default()
        }
    }

    fn from_driver(sampling: TextureDesc) -> Self {
        let has = |flag| u32::from(sampling.flags & flag != 0);
        Self {
            address_modes: sampling.address_modes,
            filter: sampling.filter,
            reads_normalised: has(TextureDesc::READ_AS_INTEGER) ^ 1,
            is_srgb: has(TextureDesc::SRGB),
            border: sampling.border,
            has_normalised_coordinates: has(TextureDesc::NORMALIZED_COORDINATES),
            max_anisotropy: sampling.max_anisotropy,
            mipmap_filter: sampling.mipmap_filter,
            level_bias: sampling.level_bias,
            min_level: sampling.min_level,
            max_level: sampling.max_level,
            disables_trilinear_optimisation: has(TextureDesc::DISABLE_TRILINEAR_OPTIMIZATION),
            is_seamless: has(TextureDesc::SEAMLESS_CUBEMAP),
        }
    }
}

fn format_of(driver: &Table, resource: &TextureResource) -> Result<ArrayFormat> {
    let handle = resource.source as usize;
    let array = match resource.kind {
        TextureSource::ARRAY => Array(handle),
        TextureSource::MIPMAPPED_ARRAY => {
            // SAFETY: `fetch` gives a valid pointer.
            fetch(|out| unsafe {
                driver.mipmapped_array_get_level(out, MipmappedArray(handle), 0)
            })?
        }
        _ => return Ok(resource.format),
    };
    Ok(descriptor_of(driver, array)?.format)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaCreateTextureObject(
    out: *mut TextureObject,
    resource: *const Resource,
    sampling: *const Sampling,
    view: *const ResourceView,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid. The view may be null.
    in_context(|driver| unsafe {
        let resource = given(resource)?.for_driver()?;
        let sampling = given(sampling)?;
        let view = view.as_ref().map(|&view| ResourceViewDesc {
            view,
            ..Default::default()
        });
        let format = match view.and_then(|it| it.view.texel()) {
            Some((format, _)) => format,
            None => format_of(driver, &resource)?,
        };
        sampling.check(resource.kind, format)?;
        let view = view.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        Ok(driver.tex_object_create(out, &resource, &sampling.for_driver(), view)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaCreateSurfaceObject(
    out: *mut TextureObject,
    resource: *const Resource,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        Ok(driver.surf_object_create(out, &given(resource)?.for_driver()?)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetTextureObjectResourceDesc(
    out: *mut Resource,
    texture: TextureObject,
) -> Error {
    // SAFETY: the caller gives a place for the result, and so does `fetch`.
    in_context(|driver| unsafe {
        let found = fetch(|out| driver.tex_object_get_resource_desc(out, texture))?;
        put(out, Resource::from_driver(found)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetSurfaceObjectResourceDesc(
    out: *mut Resource,
    surface: TextureObject,
) -> Error {
    // SAFETY: the caller gives a place for the result, and so does `fetch`.
    in_context(|driver| unsafe {
        let found = fetch(|out| driver.surf_object_get_resource_desc(out, surface))?;
        put(out, Resource::from_driver(found)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetTextureObjectTextureDesc(
    out: *mut Sampling,
    texture: TextureObject,
) -> Error {
    // SAFETY: the caller gives a place for the result, and so does `fetch`.
    in_context(|driver| unsafe {
        let found = fetch(|out| driver.tex_object_get_texture_desc(out, texture))?;
        put(out, Sampling::from_driver(found))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetTextureObjectResourceViewDesc(
    out: *mut ResourceView,
    texture: TextureObject,
) -> Error {
    // SAFETY: the caller gives a place for the result, and so does `fetch`.
    in_context(|driver| unsafe {
        let found = fetch(|out| driver.tex_object_get_resource_view_desc(out, texture))?;
        put(out, found.view)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaDeviceGetTexture1DLinearMaxWidth(
    out: *mut usize,
    format: *const ChannelFormat,
    device: Device,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    crate::initialised(|driver| unsafe {
        let (format, channels) = given(format)?.for_driver()?;
        Ok(driver.device_get_texture_1d_linear_max_width(out, format, channels, device)?)
    })
}
