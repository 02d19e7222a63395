//! Memsets in one, two and three dimensions. Each takes an `int`, and uses its low byte.

use super::copy_3d::{Extent, PitchedPtr};
use super::prelude::*;

per_thread_variants! {
    cudaMemset + ptds (dst: DevicePtr, value: c_int, bytes: usize);
    cudaMemsetAsync + ptsz (dst: DevicePtr, value: c_int, bytes: usize, stream: Stream);
    cudaMemset2D + ptds (dst: DevicePtr, pitch: usize, value: c_int, width: usize, height: usize);
    cudaMemset2DAsync + ptsz (
        dst: DevicePtr, pitch: usize, value: c_int, width: usize, height: usize, stream: Stream
    );
    cudaMemset3D + ptds (dst: PitchedPtr, value: c_int, extent: Extent);
    cudaMemset3DAsync + ptsz (dst: PitchedPtr, value: c_int, extent: Extent, stream: Stream);
}

/// # Safety
///
/// The memory must be the caller's to overwrite.
unsafe fn set_rows(
    driver: &Table,
    dst: DevicePtr,
    pitch: usize,
    value: c_int,
    width: usize,
    height: usize,
    stream: Option<Stream>,
) -> Result {
    let value = value as u8;
    // SAFETY: the contract is the same.
    Ok(unsafe {
        match (height, stream) {
            _ if width == 0 || height == 0 => Ok(()),
            (1, None) => driver.memset_d8(dst, value, width),
            (1, Some(stream)) => driver.memset_d8_async(dst, value, width, stream),
            (_, None) => driver.memset_d2d8(dst, pitch, value, width, height),
            (_, Some(stream)) => driver.memset_d2d8_async(dst, pitch, value, width, height, stream),
        }
    }?)
}

/// # Safety
///
/// The memory must be the caller's to overwrite.
unsafe fn set_layers(
    driver: &Table,
    dst: PitchedPtr,
    value: c_int,
    extent: Extent,
    stream: Option<Stream>,
) -> Result {
    let Extent {
        width,
        height,
        depth,
    } = extent;
    if [width, height, depth].contains(&0) {
        return Ok(());
    }
    valid(width <= dst.pitch && (depth == 1 || height <= dst.height))?;
    // Whole layers follow one another as rows do.
    let (layers, rows) = if height == dst.height {
        (1, height.saturating_mul(depth))
    } else {
        (depth, height)
    };
    let stride = dst.pitch.saturating_mul(dst.height);
    (0..layers).try_for_each(|layer| {
        let start = dst
            .address
            .saturating_add(layer.saturating_mul(stride) as DevicePtr);
        // SAFETY: the contract is the same.
        unsafe { set_rows(driver, start, dst.pitch, value, width, rows, stream) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemset(dst: DevicePtr, value: c_int, bytes: usize) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe { set_rows(driver, dst, bytes, value, bytes, 1, None) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemsetAsync(
    dst: DevicePtr,
    value: c_int,
    bytes: usize,
    stream: Stream,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe { set_rows(driver, dst, bytes, value, bytes, 1, Some(stream)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemset2D(
    dst: DevicePtr,
    pitch: usize,
    value: c_int,
    width: usize,
    height: usize,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe { set_rows(driver, dst, pitch, value, width, height, None) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemset2DAsync(
    dst: DevicePtr,
    pitch: usize,
    value: c_int,
    width: usize,
    height: usize,
    stream: Stream,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe { set_rows(driver, dst, pitch, value, width, height, Some(stream)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemset3D(dst: PitchedPtr, value: c_int, extent: Extent) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe { set_layers(driver, dst, value, extent, None) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemset3DAsync(
    dst: PitchedPtr,
    value: c_int,
    extent: Extent,
    stream: Stream,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe { set_layers(driver, dst, value, extent, Some(stream)) })
}
