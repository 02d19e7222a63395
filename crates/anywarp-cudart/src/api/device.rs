//! Devices, peers, versions and the last error.

use super::prelude::*;
use crate::{initialised, stateless};

/// The one flag that the runtime has on at all times: `cudaDeviceMapHost`.
const MAP_HOST: u32 = 8;
/// `cudaInitDeviceFlagsAreValid`.
const FLAGS_ARE_VALID: u32 = 1;
/// `CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM`.
const PER_THREAD_ENTRY: u64 = 2;

forward! {
    initialised:
    cudaDeviceGetAttribute = device_get_attribute(
        out: *mut c_int, attribute: DeviceAttribute, device: Device
    );
    cudaDeviceGetByPCIBusId = device_get_by_pci_bus_id(out: *mut Device, id: *const c_char);
    cudaDeviceGetPCIBusId = device_get_pci_bus_id(
        out: *mut c_char, capacity: c_int, device: Device
    );
    cudaDeviceCanAccessPeer = device_can_access_peer(out: *mut c_int, device: Device, peer: Device);
    cudaDeviceGetP2PAttribute = device_get_p2p_attribute(
        out: *mut c_int, attribute: PeerAttribute, device: Device, peer: Device
    );
}

forward! {
    in_context:
    cudaDeviceSynchronize = ctx_synchronize();
    cudaDeviceGetLimit = ctx_get_limit(out: *mut usize, limit: Limit);
    cudaDeviceSetLimit = ctx_set_limit(limit: Limit, value: usize);
    cudaDeviceGetCacheConfig = ctx_get_cache_config(out: *mut u32);
    cudaDeviceSetCacheConfig = ctx_set_cache_config(config: u32);
    cudaDeviceGetSharedMemConfig = ctx_get_shared_mem_config(out: *mut u32);
    cudaDeviceSetSharedMemConfig = ctx_set_shared_mem_config(config: u32);
    cudaDeviceGetStreamPriorityRange = ctx_get_stream_priority_range(
        least: *mut c_int, greatest: *mut c_int
    );
    cudaCtxResetPersistingL2Cache = ctx_reset_persisting_l2_cache();
    cudaProfilerStart = profiler_start();
    cudaProfilerStop = profiler_stop();
}

per_thread_variants! {
    cudaGetDriverEntryPoint + ptsz (
        name: *const c_char, out: *mut *const c_void, flags: u64, result: *mut ProcAddressResult
    );
    cudaGetDriverEntryPointByVersion + ptsz (
        name: *const c_char, out: *mut *const c_void, version: c_int, flags: u64,
        result: *mut ProcAddressResult
    );
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetLastError() -> Error {
    let error = cudaPeekAtLastError();
    session::LAST_ERROR.set(Error::SUCCESS);
    error
}

#[unsafe(no_mangle)]
extern "C" fn cudaPeekAtLastError() -> Error {
    let error = session::LAST_ERROR.get();
    if error != Error::SUCCESS {
        crate::refused_launch::forget();
    }
    error
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(error: Error) -> *const c_char {
    error.name().as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(error: Error) -> *const c_char {
    error.description().as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaDriverGetVersion(out: *mut c_int) -> Error {
    // SAFETY: the caller gives a place for the result.
    stateless(|| unsafe {
        match session::loaded() {
            Ok(driver) => Ok(driver.driver_get_version(out)?),
            Err(_) => put(out, 0),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetDeviceCount(out: *mut c_int) -> Error {
    // SAFETY: the caller gives a place for the result.
    stateless(|| unsafe {
        // Programs often read the count and not the error.
        put(out, 0)?;
        Ok(session::driver()?.device_get_count(out)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetDevice(out: *mut Device) -> Error {
    // SAFETY: the caller gives a place for the result.
    initialised(|driver| unsafe { put(out, session::current_device(driver)?) })
}

#[unsafe(no_mangle)]
extern "C" fn cudaSetDevice(device: Device) -> Error {
    initialised(|driver| session::set_device(driver, device))
}

#[unsafe(no_mangle)]
extern "C" fn cudaDeviceReset() -> Error {
    initialised(session::reset_device)
}

#[unsafe(no_mangle)]
extern "C" fn cudaInitDevice(device: Device, device_flags: u32, flags: u32) -> Error {
    initialised(|driver| {
        valid(flags <= FLAGS_ARE_VALID)?;
        if flags == FLAGS_ARE_VALID {
            set_flags(driver, device, device_flags)?;
        }
        session::primary_context(driver, device).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaSetDeviceFlags(flags: u32) -> Error {
    initialised(|driver| set_flags(driver, session::current_device(driver)?, flags))
}

fn set_flags(driver: &Table, device: Device, flags: u32) -> Result {
    // SAFETY: the call takes no pointers.
    Ok(unsafe { driver.device_primary_ctx_set_flags(device, flags & !MAP_HOST) }?)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetDeviceFlags(out: *mut u32) -> Error {
    // SAFETY: the caller gives a place for the result, and the other places are ours.
    initialised(|driver| unsafe {
        let device = session::current_device(driver)?;
        let flags = fetch(|flags| driver.device_primary_ctx_get_state(device, flags, &mut 0))?;
        put(out, flags | MAP_HOST)
    })
}

/// Every device matches equally well, as those of the CPU driver do.
#[unsafe(no_mangle)]
unsafe extern "C" fn cudaChooseDevice(out: *mut Device, wanted: *const c_void) -> Error {
    initialised(|_| {
        valid(!wanted.is_null())?;
        // SAFETY: the caller gives a place for the result.
        unsafe { put(out, 0) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaSetValidDevices(devices: *const Device, count: c_int) -> Error {
    // SAFETY: the caller gives `count` devices, and `fetch` a valid pointer.
    initialised(|driver| unsafe {
        valid(count == 0 || (count > 0 && !devices.is_null()))?;
        for index in 0..count as usize {
            fetch(|out| driver.device_get(out, *devices.add(index)))?;
        }
        session::DEFAULT_DEVICE.set(if count == 0 { 0 } else { *devices });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaDeviceEnablePeerAccess(peer: Device, flags: u32) -> Error {
    in_context(|driver| {
        let peer = session::primary_context(driver, peer)?;
        // SAFETY: the context is retained.
        Ok(unsafe { driver.ctx_enable_peer_access(peer, flags) }?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaDeviceDisablePeerAccess(peer: Device) -> Error {
    in_context(|driver| {
        let peer = session::primary_context(driver, peer)?;
        // SAFETY: the context is retained.
        Ok(unsafe { driver.ctx_disable_peer_access(peer) }?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetDriverEntryPoint(
    name: *const c_char,
    out: *mut *const c_void,
    flags: u64,
    result: *mut ProcAddressResult,
) -> Error {
    // SAFETY: the contract is the same.
    unsafe { cudaGetDriverEntryPointByVersion(name, out, crate::Abi::version(), flags, result) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetDriverEntryPointByVersion(
    name: *const c_char,
    out: *mut *const c_void,
    version: c_int,
    flags: u64,
    result: *mut ProcAddressResult,
) -> Error {
    let flags = if flags == 0 && session::is_per_thread() {
        PER_THREAD_ENTRY
    } else {
        flags
    };
    // SAFETY: the runtime's contract for this call is the driver's.
    initialised(|driver| Ok(unsafe { driver.get_proc_address(name, out, version, flags, result) }?))
}
