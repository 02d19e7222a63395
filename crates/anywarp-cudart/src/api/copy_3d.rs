//! Copies of rows and of layers of rows, which all reach the driver as three dimensions.

use std::ptr::with_exposed_provenance_mut as host;

use super::array::{descriptor_of, texel_bytes};
use super::copy::{Direction, LinearCopy};
use super::prelude::*;

per_thread_variants! {
    cudaMemcpy2D + ptds (
        dst: DevicePtr, dst_pitch: usize, src: DevicePtr, src_pitch: usize, width: usize,
        height: usize, direction: Direction
    );
    cudaMemcpy2DAsync + ptsz (
        dst: DevicePtr, dst_pitch: usize, src: DevicePtr, src_pitch: usize, width: usize,
        height: usize, direction: Direction, stream: Stream
    );
    cudaMemcpy3D + ptds (copy: *const Copy3d);
    cudaMemcpy3DAsync + ptsz (copy: *const Copy3d, stream: Stream);
    cudaMemcpy3DPeer + ptds (copy: *const PeerCopy3d);
    cudaMemcpy3DPeerAsync + ptsz (copy: *const PeerCopy3d, stream: Stream);
}

/// `cudaExtent`. The width is in texels where an array is involved, and otherwise in bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) width: usize,
    pub(super) height: usize,
    pub(super) depth: usize,
}

/// `cudaPitchedPtr`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct PitchedPtr {
    pub(super) address: DevicePtr,
    pub(super) pitch: usize,
    pub(super) width: usize,
    pub(super) height: usize,
}

/// One end of a [`Copy3d`].
#[repr(C)]
#[derive(Clone, Copy)]
struct CopyEndpoint {
    array: Array,
    position: [usize; 3],
    memory: PitchedPtr,
}

/// The side of a copy that is memory of the type that its direction names.
pub(super) fn memory_side(
    address: DevicePtr,
    pitch: usize,
    memory_type: MemoryType,
) -> Memcpy3dSide {
    let mut side = Memcpy3dSide {
        memory_type,
        pitch,
        ..Default::default()
    };
    match memory_type {
        MemoryType::HOST => side.host = host(address as usize),
        _ => side.device = address,
    }
    side
}

/// The side of a copy that is an array, which its direction must not call the host's memory.
pub(super) fn array_side(
    array: Array,
    [x_bytes, y, z]: [usize; 3],
    memory_type: MemoryType,
) -> Result<Memcpy3dSide> {
    if memory_type == MemoryType::HOST {
        return Err(Error::INVALID_DIRECTION);
    }
    Ok(Memcpy3dSide {
        x_bytes,
        y,
        z,
        memory_type: MemoryType::ARRAY,
        array: array.as_raw(),
        ..Default::default()
    })
}

/// The unit of columns at an end of a copy: a texel of an array, or else none.
fn texel_of(array: Array) -> Result<Option<usize>> {
    if array.is_null() {
        return Ok(None);
    }
    texel_bytes(&descriptor_of(session::driver()?, array)?).map(Some)
}

impl CopyEndpoint {
    fn for_driver(self, memory_type: MemoryType, extent: Extent) -> Result<Memcpy3dSide> {
        let [x, y, z] = self.position;
        let PitchedPtr {
            address,
            pitch,
            height,
            ..
        } = self.memory;
        if let Some(texel) = texel_of(self.array)? {
            valid(address == 0)?;
            return array_side(self.array, [x.saturating_mul(texel), y, z], memory_type);
        }
        if pitch < extent.width && (extent.height > 1 || extent.depth > 1) {
            return Err(Error::INVALID_PITCH);
        }
        Ok(Memcpy3dSide {
            x_bytes: x,
            y,
            z,
            height,
            ..memory_side(address, pitch, memory_type)
        })
    }

    fn from_driver(side: Memcpy3dSide) -> Self {
        let address = match side.memory_type {
            MemoryType::HOST => side.host.expose_provenance() as DevicePtr,
            _ => side.device,
        };
        let Memcpy3dSide { pitch, height, .. } = side;
        let memory = PitchedPtr {
            address,
            pitch,
            width: 0,
            height,
        };
        Self {
            array: Array::NULL,
            position: [side.x_bytes, side.y, side.z],
            memory,
        }
    }
}

/// `cudaMemcpy3DParms`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Copy3d {
    src: CopyEndpoint,
    dst: CopyEndpoint,
    extent: Extent,
    direction: Direction,
}

impl Copy3d {
    fn rows(
        dst: DevicePtr,
        dst_pitch: usize,
        src: DevicePtr,
        src_pitch: usize,
        width: usize,
        height: usize,
        direction: Direction,
    ) -> Self {
        let side = |address, pitch| CopyEndpoint {
            array: Array::NULL,
            position: [0; 3],
            memory: PitchedPtr {
                address,
                pitch,
                width,
                height,
            },
        };
        let extent = Extent {
            width,
            height,
            depth: 1,
        };
        Self {
            src: side(src, src_pitch),
            dst: side(dst, dst_pitch),
            extent,
            direction,
        }
    }

    pub(super) fn for_driver(self) -> Result<Memcpy3d> {
        let (from, to) = self.direction.ends()?;
        let src_texel = texel_of(self.src.array)?;
        let dst_texel = texel_of(self.dst.array)?;
        valid(src_texel.zip(dst_texel).is_none_or(|(src, dst)| src == dst))?;
        let texel = src_texel.or(dst_texel).unwrap_or(1);
        let extent = Extent {
            width: self.extent.width.saturating_mul(texel),
            ..self.extent
        };
        Ok(Memcpy3d {
            src: self.src.for_driver(from, extent)?,
            dst: self.dst.for_driver(to, extent)?,
            width_bytes: extent.width,
            height: extent.height,
            depth: extent.depth,
        })
    }

    pub(super) fn from_driver(copy: Memcpy3d) -> Self {
        let Memcpy3d {
            src,
            dst,
            width_bytes,
            height,
            depth,
        } = copy;
        Self {
            src: CopyEndpoint::from_driver(src),
            dst: CopyEndpoint::from_driver(dst),
            extent: Extent {
                width: width_bytes,
                height,
                depth,
            },
            direction: Direction::between((src.memory_type, dst.memory_type)),
        }
    }

    /// # Safety
    ///
    /// Host memory at either end must be valid for the copy.
    unsafe fn run(self, driver: &Table, stream: Option<Stream>) -> Result {
        // SAFETY: the contract is the same.
        unsafe { submit(driver, &self.for_driver()?, stream) }
    }
}

/// # Safety
///
/// Host memory at either end must be valid for the copy.
pub(super) unsafe fn submit(driver: &Table, copy: &Memcpy3d, stream: Option<Stream>) -> Result {
    if [copy.width_bytes, copy.height, copy.depth].contains(&0) {
        return Ok(());
    }
    // SAFETY: the contract is the same.
    Ok(unsafe {
        match stream {
            None => driver.memcpy_3d(copy),
            Some(stream) => driver.memcpy_3d_async(copy, stream),
        }
    }?)
}

/// `cudaMemcpy3DPeerParms`.
#[repr(C)]
#[derive(Clone, Copy)]
struct PeerCopy3d {
    src: CopyEndpoint,
    src_device: Device,
    dst: CopyEndpoint,
    dst_device: Device,
    extent: Extent,
}

impl PeerCopy3d {
    /// # Safety
    ///
    /// As for `cudaMemcpy3DPeer`.
    unsafe fn run(self, driver: &Table, stream: Option<Stream>) -> Result {
        let from = session::primary_context(driver, self.src_device)?;
        let to = session::primary_context(driver, self.dst_device)?;
        let plain = Copy3d {
            src: self.src,
            dst: self.dst,
            extent: self.extent,
            direction: Direction::DEVICE_TO_DEVICE,
        };
        let mut copy = plain.for_driver()?;
        copy.src.context = from;
        copy.dst.context = to;
        // SAFETY: the contract is the same.
        unsafe { submit(driver, &copy, stream) }
    }
}

/// One row, which is how graphs hold such a copy.
impl From<LinearCopy> for Copy3d {
    fn from(copy: LinearCopy) -> Self {
        let bytes = copy.bytes;
        Self::rows(copy.dst, bytes, copy.src, bytes, bytes, 1, copy.direction)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemcpy2D(
    dst: DevicePtr,
    dst_pitch: usize,
    src: DevicePtr,
    src_pitch: usize,
    width: usize,
    height: usize,
    direction: Direction,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        Copy3d::rows(dst, dst_pitch, src, src_pitch, width, height, direction).run(driver, None)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemcpy2DAsync(
    dst: DevicePtr,
    dst_pitch: usize,
    src: DevicePtr,
    src_pitch: usize,
    width: usize,
    height: usize,
    direction: Direction,
    stream: Stream,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        Copy3d::rows(dst, dst_pitch, src, src_pitch, width, height, direction)
            .run(driver, Some(stream))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemcpy3D(copy: *const Copy3d) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe { given(copy)?.run(driver, None) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemcpy3DAsync(copy: *const Copy3d, stream: Stream) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe { given(copy)?.run(driver, Some(stream)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemcpy3DPeer(copy: *const PeerCopy3d) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe { given(copy)?.run(driver, None) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemcpy3DPeerAsync(copy: *const PeerCopy3d, stream: Stream) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe { given(copy)?.run(driver, Some(stream)) })
}
