//! Allocation of every kind, and questions about pointers and symbols.
//!
//! Unlike the driver, the runtime allocates zero bytes as the null pointer, and frees that.

use super::copy_3d::{Extent, PitchedPtr};
use super::prelude::*;
use crate::Abi;

/// The element size that `cuMemAllocPitch` aligns rows for.
const PITCH_ELEMENT: u32 = 4;

forward! {
    in_context:
    cudaMemGetInfo = mem_get_info(free: *mut usize, total: *mut usize);
    cudaHostRegister = mem_host_register(host: *mut c_void, bytes: usize, flags: u32);
    cudaHostUnregister = mem_host_unregister(host: *mut c_void);
    cudaHostGetDevicePointer = mem_host_get_device_pointer(
        out: *mut DevicePtr, host: *mut c_void, flags: u32
    );
    cudaHostGetFlags = mem_host_get_flags(out: *mut u32, host: *mut c_void);
    cudaMemRangeGetAttribute = mem_range_get_attribute(
        out: *mut c_void, capacity: usize, attribute: RangeAttribute, address: DevicePtr,
        bytes: usize
    );
    cudaMemRangeGetAttributes = mem_range_get_attributes(
        outs: *const *mut c_void, capacities: *const usize, attributes: *const RangeAttribute,
        count: usize, address: DevicePtr, bytes: usize
    );
    cudaDeviceGetDefaultMemPool = device_get_default_mem_pool(out: *mut MemPool, device: Device);
    cudaDeviceGetMemPool = device_get_mem_pool(out: *mut MemPool, device: Device);
    cudaDeviceSetMemPool = device_set_mem_pool(device: Device, pool: MemPool);
    cudaMemPoolCreate = mem_pool_create(out: *mut MemPool, props: *const MemPoolProps);
    cudaMemPoolDestroy = mem_pool_destroy(pool: MemPool);
    cudaMemPoolTrimTo = mem_pool_trim_to(pool: MemPool, keep: usize);
    cudaMemPoolGetAttribute = mem_pool_get_attribute(
        pool: MemPool, attribute: PoolAttribute, out: *mut c_void
    );
    cudaMemPoolSetAttribute = mem_pool_set_attribute(
        pool: MemPool, attribute: PoolAttribute, value: *const c_void
    );
    cudaMemPoolGetAccess = mem_pool_get_access(
        out: *mut AccessFlags, pool: MemPool, location: *const MemLocation
    );
    cudaMemPoolSetAccess = mem_pool_set_access(
        pool: MemPool, access: *const MemAccessDesc, count: usize
    );
}

per_thread_variants! {
    cudaMallocAsync + ptsz (out: *mut DevicePtr, bytes: usize, stream: Stream);
    cudaMallocFromPoolAsync + ptsz (
        out: *mut DevicePtr, bytes: usize, pool: MemPool, stream: Stream
    );
    cudaFreeAsync + ptsz (address: DevicePtr, stream: Stream);
}

/// Runs an allocation, unless its size is zero. A failure leaves the null pointer.
///
/// # Safety
///
/// `out` must be null, or valid for the write.
unsafe fn allocate<T: Default>(
    out: *mut T,
    bytes: usize,
    call: impl FnOnce(&Table) -> Result<(), CallError>,
) -> Error {
    in_context(|driver| {
        // SAFETY: the contract is the same.
        unsafe { put(out, T::default()) }?;
        if bytes > 0 {
            call(driver)?;
        }
        Ok(())
    })
}

/// Runs a free, unless the pointer is null. Programs call `cudaFree(0)` to create their context.
fn free(is_null: bool, call: impl FnOnce(&Table) -> Result<(), CallError>) -> Error {
    in_context(|driver| if is_null { Ok(()) } else { Ok(call(driver)?) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMalloc(out: *mut DevicePtr, bytes: usize) -> Error {
    // SAFETY: the caller gives a place for the result.
    unsafe { allocate(out, bytes, |driver| driver.mem_alloc(out, bytes)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMallocManaged(out: *mut DevicePtr, bytes: usize, flags: u32) -> Error {
    // SAFETY: the caller gives a place for the result.
    unsafe {
        allocate(out, bytes, |driver| {
            driver.mem_alloc_managed(out, bytes, flags)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMallocAsync(out: *mut DevicePtr, bytes: usize, stream: Stream) -> Error {
    // SAFETY: the caller gives a place for the result.
    unsafe {
        allocate(out, bytes, |driver| {
            driver.mem_alloc_async(out, bytes, stream)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMallocFromPoolAsync(
    out: *mut DevicePtr,
    bytes: usize,
    pool: MemPool,
    stream: Stream,
) -> Error {
    // SAFETY: the caller gives a place for the result.
    unsafe {
        allocate(out, bytes, |driver| {
            driver.mem_alloc_from_pool_async(out, bytes, pool, stream)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMallocPitch(
    out: *mut DevicePtr,
    pitch: *mut usize,
    width: usize,
    height: usize,
) -> Error {
    // SAFETY: the caller gives places for the results.
    unsafe {
        if let Some(pitch) = pitch.as_mut() {
            *pitch = 0;
        }
        allocate(out, width.min(height), |driver| {
            driver.mem_alloc_pitch(out, pitch, width, height, PITCH_ELEMENT)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMalloc3D(out: *mut PitchedPtr, extent: Extent) -> Error {
    let Extent {
        width,
        height,
        depth,
    } = extent;
    let mut made = PitchedPtr {
        address: 0,
        pitch: 0,
        width,
        height,
    };
    // SAFETY: the caller gives a place for the result, and the other places are ours.
    crate::stateless(|| unsafe {
        valid(!out.is_null())?;
        let rows = height.saturating_mul(depth);
        cudaMallocPitch(&mut made.address, &mut made.pitch, width, rows).into_result()?;
        put(out, made)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaHostAlloc(out: *mut *mut c_void, bytes: usize, flags: u32) -> Error {
    // SAFETY: the caller gives a place for the result.
    unsafe {
        allocate(out, bytes, |driver| {
            driver.mem_host_alloc(out, bytes, flags)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMallocHost(out: *mut *mut c_void, bytes: usize) -> Error {
    // SAFETY: the contract is the same.
    unsafe { cudaHostAlloc(out, bytes, 0) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaFree(address: DevicePtr) -> Error {
    // SAFETY: the caller gives the memory up.
    free(address == 0, |driver| unsafe { driver.mem_free(address) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaFreeAsync(address: DevicePtr, stream: Stream) -> Error {
    // SAFETY: the caller gives the memory up.
    free(address == 0, |driver| unsafe {
        driver.mem_free_async(address, stream)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaFreeHost(host: *mut c_void) -> Error {
    // SAFETY: the caller gives the memory up.
    free(host.is_null(), |driver| unsafe {
        driver.mem_free_host(host)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetSymbolAddress(out: *mut DevicePtr, symbol: Symbol) -> Error {
    // SAFETY: the caller gives a place for the result.
    in_context(|driver| unsafe { put(out, registry::variable(driver, symbol)?.0) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetSymbolSize(out: *mut usize, symbol: Symbol) -> Error {
    // SAFETY: the caller gives a place for the result.
    in_context(|driver| unsafe { put(out, registry::variable(driver, symbol)?.1) })
}

/// `cudaPointerAttributes`. CUDA 13 follows it with reserved words.
#[repr(C)]
#[derive(Default)]
struct PointerAttributes {
    kind: u32,
    device: Device,
    device_pointer: DevicePtr,
    host_pointer: usize,
}

impl PointerAttributes {
    const UNREGISTERED: u32 = 0;
    const MANAGED: u32 = 3;
    const NO_DEVICE: Device = -2;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaPointerGetAttributes(
    out: *mut PointerAttributes,
    address: DevicePtr,
) -> Error {
    in_context(|driver| {
        let mut found = PointerAttributes::default();
        let mut is_managed = 0_u32;
        let (attributes, places): (Vec<_>, Vec<*mut c_void>) = [
            (PointerAttribute::MEMORY_TYPE, (&raw mut found.kind).cast()),
            (
                PointerAttribute::DEVICE_ORDINAL,
                (&raw mut found.device).cast(),
            ),
            (
                PointerAttribute::DEVICE_POINTER,
                (&raw mut found.device_pointer).cast(),
            ),
            (
                PointerAttribute::HOST_POINTER,
                (&raw mut found.host_pointer).cast(),
            ),
            (PointerAttribute::IS_MANAGED, (&raw mut is_managed).cast()),
        ]
        .into_iter()
        .unzip();
        let count = attributes.len() as u32;
        // SAFETY: each place has the type of its attribute.
        unsafe {
            driver.pointer_get_attributes(count, attributes.as_ptr(), places.as_ptr(), address)
        }?;
        if is_managed != 0 {
            found.kind = PointerAttributes::MANAGED;
        } else if found.kind == PointerAttributes::UNREGISTERED {
            found.device = PointerAttributes::NO_DEVICE;
            found.host_pointer = address as usize;
        }
        // SAFETY: the caller gives a place for the structure of its ABI.
        unsafe {
            put(out, found)?;
            if Abi::linked() == Abi::Cuda13 {
                put(out.add(1).cast(), [0_u64; 8])?;
            }
        }
        Ok(())
    })
}
