//! CUDA arrays, mipmapped arrays, and the copies that name one row of an array.

use super::memory::lock_outside_capture;
use super::prelude::*;
use crate::memory::AllocationKind;
use crate::texture::{ArrayLayout, ArrayState, Mipmap};

/// Makes an array of each layout, or none of them.
fn allocate(
    driver: &mut Driver,
    context: Context,
    layouts: &[ArrayLayout],
    is_level: bool,
) -> Result<Vec<Array>> {
    let mut states = Vec::<ArrayState>::new();
    for &layout in layouts {
        let mut allocator = driver.allocator();
        match allocator.allocate(context, layout.bytes(), AllocationKind::Plain) {
            Ok(address) => states.push(ArrayState {
                context,
                address,
                layout,
                is_level,
            }),
            Err(status) => {
                for state in states {
                    allocator.release(state.address)?;
                }
                return Err(status);
            }
        }
    }
    let arrays = &mut driver.textures.arrays;
    Ok(states.into_iter().map(|state| arrays.add(state)).collect())
}

/// Frees an array, once its context's queued work is done.
fn free(array: Array) -> Result {
    let address = Driver::lock()?.textures.arrays.get(array)?.address;
    super::mem_free(address)?;
    Driver::lock()?.textures.arrays.remove(array).map(drop)
}

pub(crate) fn array_create(out: Out<Array>, descriptor: &ArrayDescriptor) -> Result {
    let descriptor = Array3dDescriptor {
        width: descriptor.width,
        height: descriptor.height,
        format: descriptor.format,
        channels: descriptor.channels,
        ..Default::default()
    };
    array_3d_create(out, &descriptor)
}

pub(crate) fn array_3d_create(out: Out<Array>, descriptor: &Array3dDescriptor) -> Result {
    let (mut driver, context) = lock_outside_capture()?;
    let layout = ArrayLayout::new(*descriptor, false)?;
    out.set(allocate(&mut driver, context, &[layout], false)?[0])
}

pub(crate) fn array_get_descriptor(out: Out<ArrayDescriptor>, array: Array) -> Result {
    let descriptor = layout_of(array)?.descriptor;
    valid(descriptor.depth == 0)?;
    out.set(ArrayDescriptor {
        width: descriptor.width,
        height: descriptor.height,
        format: descriptor.format,
        channels: descriptor.channels,
    })
}

pub(crate) fn array_3d_get_descriptor(out: Out<Array3dDescriptor>, array: Array) -> Result {
    out.set(layout_of(array)?.descriptor)
}

pub(super) fn layout_of(array: Array) -> Result<ArrayLayout> {
    Ok(Driver::lock()?.textures.arrays.get(array)?.layout)
}

pub(crate) fn array_destroy(array: Array) -> Result {
    if Driver::lock()?.textures.arrays.get(array)?.is_level {
        return Ok(());
    }
    free(array)
}

pub(crate) fn mipmapped_array_create(
    out: Out<MipmappedArray>,
    descriptor: &Array3dDescriptor,
    levels: u32,
) -> Result {
    let (mut driver, context) = lock_outside_capture()?;
    let layouts = ArrayLayout::new(*descriptor, true)?.mipmap_levels();
    let layouts: Vec<_> = layouts.take(levels.max(1) as usize).collect();
    let levels = allocate(&mut driver, context, &layouts, true)?;
    out.set(driver.textures.mipmaps.add(Mipmap { context, levels }))
}

pub(crate) fn mipmapped_array_get_level(
    out: Out<Array>,
    mipmap: MipmappedArray,
    level: u32,
) -> Result {
    let driver = Driver::lock()?;
    let levels = &driver.textures.mipmaps.get(mipmap)?.levels;
    out.set(*levels.get(level as usize).ok_or(Status::INVALID_VALUE)?)
}

pub(crate) fn mipmapped_array_destroy(mipmap: MipmappedArray) -> Result {
    let levels = Driver::lock()?.textures.mipmaps.get(mipmap)?.levels.clone();
    levels.into_iter().try_for_each(free)?;
    Driver::lock()?.textures.mipmaps.remove(mipmap).map(drop)
}

fn in_array(array: Array, x_bytes: usize) -> Memcpy3dSide {
    Memcpy3dSide {
        memory_type: MemoryType::ARRAY,
        array: array.as_raw(),
        x_bytes,
        ..Default::default()
    }
}

fn on_device(device: DevicePtr) -> Memcpy3dSide {
    Memcpy3dSide {
        memory_type: MemoryType::DEVICE,
        device,
        ..Default::default()
    }
}

fn on_host(host: *const c_void) -> Memcpy3dSide {
    Memcpy3dSide {
        memory_type: MemoryType::HOST,
        host: host.cast_mut(),
        ..Default::default()
    }
}

fn row(dst: Memcpy3dSide, src: Memcpy3dSide, width_bytes: usize) -> Memcpy3d {
    Memcpy3d {
        src,
        dst,
        width_bytes,
        height: 1,
        depth: 1,
    }
}

pub(crate) fn memcpy_dtoa(dst: Array, offset: usize, src: DevicePtr, bytes: usize) -> Result {
    // SAFETY: neither side can be the caller's own memory.
    unsafe { super::memcpy_3d(&row(in_array(dst, offset), on_device(src), bytes)) }
}

pub(crate) fn memcpy_atod(dst: DevicePtr, src: Array, offset: usize, bytes: usize) -> Result {
    // SAFETY: neither side can be the caller's own memory.
    unsafe { super::memcpy_3d(&row(on_device(dst), in_array(src, offset), bytes)) }
}

pub(crate) fn memcpy_atoa(
    dst: Array,
    dst_offset: usize,
    src: Array,
    src_offset: usize,
    bytes: usize,
) -> Result {
    let copy = row(in_array(dst, dst_offset), in_array(src, src_offset), bytes);
    // SAFETY: neither side can be the caller's own memory.
    unsafe { super::memcpy_3d(&copy) }
}

pub(crate) unsafe fn memcpy_htoa(
    dst: Array,
    offset: usize,
    src: *const c_void,
    bytes: usize,
) -> Result {
    // SAFETY: the caller vouches for host memory.
    unsafe { super::memcpy_3d(&row(in_array(dst, offset), on_host(src), bytes)) }
}

pub(crate) unsafe fn memcpy_htoa_async(
    dst: Array,
    offset: usize,
    src: *const c_void,
    bytes: usize,
    stream: Stream,
) -> Result {
    // SAFETY: the caller vouches for host memory.
    unsafe { super::memcpy_3d_async(&row(in_array(dst, offset), on_host(src), bytes), stream) }
}

pub(crate) unsafe fn memcpy_atoh(
    dst: *mut c_void,
    src: Array,
    offset: usize,
    bytes: usize,
) -> Result {
    // SAFETY: the caller vouches for host memory.
    unsafe { super::memcpy_3d(&row(on_host(dst), in_array(src, offset), bytes)) }
}

pub(crate) unsafe fn memcpy_atoh_async(
    dst: *mut c_void,
    src: Array,
    offset: usize,
    bytes: usize,
    stream: Stream,
) -> Result {
    // SAFETY: the caller vouches for host memory.
    unsafe { super::memcpy_3d_async(&row(on_host(dst), in_array(src, offset), bytes), stream) }
}
