//! CUDA arrays, and the formats of their texels.

use super::copy_3d::Extent;
use super::prelude::*;

forward! { in_context:
    cudaGetMipmappedArrayLevel
        = mipmapped_array_get_level(out: *mut Array, mipmap: MipmappedArray, level: u32);
}

/// `cudaChannelFormatDesc`.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct ChannelFormat {
    bits: [c_int; 4],
    kind: c_int,
}

impl ChannelFormat {
    const SIGNED: c_int = 0;
    const UNSIGNED: c_int = 1;
    const FLOAT: c_int = 2;
    /// The normalised kinds, which are in the order of the driver's formats.
    const NORMALISED: std::ops::RangeInclusive<c_int> = 5..=16;
    const PLAIN: [(c_int, ArrayFormat); 8] = [
        (Self::SIGNED, ArrayFormat::SIGNED_INT8),
        (Self::SIGNED, ArrayFormat::SIGNED_INT16),
        (Self::SIGNED, ArrayFormat::SIGNED_INT32),
        (Self::UNSIGNED, ArrayFormat::UNSIGNED_INT8),
        (Self::UNSIGNED, ArrayFormat::UNSIGNED_INT16),
        (Self::UNSIGNED, ArrayFormat::UNSIGNED_INT32),
        (Self::FLOAT, ArrayFormat::HALF),
        (Self::FLOAT, ArrayFormat::FLOAT),
    ];

    /// Each kind that is served, with each of the driver's formats that it stands for.
    fn kinds() -> impl Iterator<Item = (c_int, ArrayFormat)> {
        let formats = (ArrayFormat::UNORM_INT8X1.0..).map(ArrayFormat);
        Self::PLAIN.into_iter().chain(Self::NORMALISED.zip(formats))
    }

    /// The driver's format, and the number of channels.
    pub(super) fn for_driver(self) -> Result<(ArrayFormat, u32)> {
        const NV12: c_int = 4;
        if self.kind == NV12 || self.kind > *Self::NORMALISED.end() {
            static TOLD: std::sync::Once = std::sync::Once::new();
            let what = "block-compressed, planar and packed texels";
            return Err(crate::refuse(what, &TOLD));
        }
        Self::kinds()
            .flat_map(|(_, format)| [1, 2, 4].map(|channels| (format, channels)))
            .find(|&(format, channels)| Self::from_driver(format, channels) == Ok(self))
            .ok_or(Error::INVALID_CHANNEL_DESCRIPTOR)
    }

    pub(super) fn from_driver(format: ArrayFormat, channels: u32) -> Result<Self> {
        let kind = Self::kinds().find(|&(_, known)| known == format);
        let ((kind, _), bytes) = kind
            .zip(format.channel_bytes())
            .ok_or(Error::INVALID_CHANNEL_DESCRIPTOR)?;
        let mut bits = [0; 4];
        for channel in bits.iter_mut().take(channels as usize) {
            *channel = 8 * bytes as c_int;
        }
        Ok(Self { bits, kind })
    }
}

pub(super) fn descriptor_of(driver: &Table, array: Array) -> Result<Array3dDescriptor> {
    // SAFETY: `fetch` gives a valid pointer.
    fetch(|out| unsafe { driver.array_3d_get_descriptor(out, array) })
}

pub(super) fn texel_bytes(descriptor: &Array3dDescriptor) -> Result<usize> {
    let channel = descriptor.format.channel_bytes();
    Ok(channel.ok_or(Error::INVALID_CHANNEL_DESCRIPTOR)? * descriptor.channels as usize)
}

/// The runtime's flags for an array are the driver's.
fn describe(format: ChannelFormat, extent: Extent, flags: u32) -> Result<Array3dDescriptor> {
    let (format, channels) = format.for_driver()?;
    Ok(Array3dDescriptor {
        width: extent.width,
        height: extent.height,
        depth: extent.depth,
        format,
        channels,
        flags,
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaCreateChannelDesc(
    x: c_int,
    y: c_int,
    z: c_int,
    w: c_int,
    kind: c_int,
) -> ChannelFormat {
    ChannelFormat {
        bits: [x, y, z, w],
        kind,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMallocArray(
    out: *mut Array,
    format: *const ChannelFormat,
    width: usize,
    height: usize,
    flags: u32,
) -> Error {
    let extent = Extent {
        width,
        height,
        depth: 0,
    };
    // SAFETY: the contract is the same.
    unsafe { cudaMalloc3DArray(out, format, extent, flags) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMalloc3DArray(
    out: *mut Array,
    format: *const ChannelFormat,
    extent: Extent,
    flags: u32,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        Ok(driver.array_3d_create(out, &describe(given(format)?, extent, flags)?)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMallocMipmappedArray(
    out: *mut MipmappedArray,
    format: *const ChannelFormat,
    extent: Extent,
    levels: u32,
    flags: u32,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let descriptor = describe(given(format)?, extent, flags)?;
        Ok(driver.mipmapped_array_create(out, &descriptor, levels)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaFreeArray(array: Array) -> Error {
    in_context(|driver| match array {
        Array::NULL => Ok(()),
        // SAFETY: the caller gives up the array.
        _ => Ok(unsafe { driver.array_destroy(array) }?),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaFreeMipmappedArray(mipmap: MipmappedArray) -> Error {
    in_context(|driver| match mipmap {
        MipmappedArray::NULL => Ok(()),
        // SAFETY: the caller gives up the array.
        _ => Ok(unsafe { driver.mipmapped_array_destroy(mipmap) }?),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaArrayGetInfo(
    format: *mut ChannelFormat,
    extent: *mut Extent,
    flags: *mut u32,
    array: Array,
) -> Error {
    in_context(|driver| {
        let found = descriptor_of(driver, array)?;
        let found_format = ChannelFormat::from_driver(found.format, found.channels)?;
        let found_extent = Extent {
            width: found.width,
            height: found.height,
            depth: found.depth,
        };
        // SAFETY: each pointer is valid, or null for a result that the caller does not want.
        unsafe {
            let _ = put(format, found_format);
            let _ = put(extent, found_extent);
            let _ = put(flags, found.flags);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetChannelDesc(out: *mut ChannelFormat, array: Array) -> Error {
    // SAFETY: the caller gives a place for the result.
    in_context(|driver| unsafe {
        let found = descriptor_of(driver, array)?;
        put(
            out,
            ChannelFormat::from_driver(found.format, found.channels)?,
        )
    })
}
