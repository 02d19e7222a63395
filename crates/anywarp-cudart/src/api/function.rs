//! Libraries of kernels, and what can be asked or set about a kernel.

use super::prelude::*;

forward! {
    in_context:
    cudaLibraryLoadData = library_load_data(
        out: *mut Library, image: *const c_void, options: *const JitOption,
        values: *mut *mut c_void, count: u32, library_options: *const u32,
        library_values: *mut *mut c_void, library_count: u32
    );
    cudaLibraryLoadFromFile = library_load_from_file(
        out: *mut Library, path: *const c_char, options: *const JitOption, values: *mut *mut c_void,
        count: u32, library_options: *const u32, library_values: *mut *mut c_void,
        library_count: u32
    );
    cudaLibraryUnload = library_unload(library: Library);
    cudaLibraryGetKernel = library_get_kernel(
        out: *mut Kernel, library: Library, name: *const c_char
    );
    cudaLibraryGetKernelCount = library_get_kernel_count(out: *mut u32, library: Library);
    cudaLibraryEnumerateKernels = library_enumerate_kernels(
        out: *mut Kernel, capacity: u32, library: Library
    );
    cudaLibraryGetGlobal = library_get_global(
        address: *mut DevicePtr, bytes: *mut usize, library: Library, name: *const c_char
    );
    cudaLibraryGetManaged = library_get_global(
        address: *mut DevicePtr, bytes: *mut usize, library: Library, name: *const c_char
    );
}

/// `cudaFuncAttributes`, whose members are the driver's attributes.
#[repr(C)]
#[derive(Default)]
struct FunctionAttributes {
    sizes: [usize; 3],
    numbers: [c_int; 13],
    reserved: [c_int; 16],
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaFuncGetAttributes(out: *mut FunctionAttributes, symbol: Symbol) -> Error {
    use FunctionAttribute as A;
    const SIZES: [A; 3] = [
        A::SHARED_SIZE_BYTES,
        A::CONST_SIZE_BYTES,
        A::LOCAL_SIZE_BYTES,
    ];
    const NUMBERS: [A; 13] = [
        A::MAX_THREADS_PER_BLOCK,
        A::NUM_REGS,
        A::PTX_VERSION,
        A::BINARY_VERSION,
        A::CACHE_MODE_CA,
        A::MAX_DYNAMIC_SHARED_SIZE_BYTES,
        A::PREFERRED_SHARED_MEMORY_CARVEOUT,
        A::CLUSTER_SIZE_MUST_BE_SET,
        A::REQUIRED_CLUSTER_WIDTH,
        A::REQUIRED_CLUSTER_HEIGHT,
        A::REQUIRED_CLUSTER_DEPTH,
        A::CLUSTER_SCHEDULING_POLICY_PREFERENCE,
        A::NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
    ];
    // SAFETY: the caller gives a place for the result, and `fetch` a valid pointer.
    in_context(|driver| unsafe {
        let function = registry::function(driver, symbol)?;
        let value = |attribute| fetch(|out| driver.func_get_attribute(out, attribute, function));
        let mut found = FunctionAttributes::default();
        for (size, attribute) in found.sizes.iter_mut().zip(SIZES) {
            *size = value(attribute)? as usize;
        }
        for (number, attribute) in found.numbers.iter_mut().zip(NUMBERS) {
            *number = value(attribute)?;
        }
        put(out, found)
    })
}

/// Runs a driver call on the function that a symbol stands for.
fn on_function(
    symbol: Symbol,
    call: impl FnOnce(&Table, Function) -> Result<(), CallError>,
) -> Error {
    in_context(|driver| Ok(call(driver, registry::function(driver, symbol)?)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaFuncSetAttribute(
    symbol: Symbol,
    attribute: FunctionAttribute,
    value: c_int,
) -> Error {
    // SAFETY: the runtime's contract for this call is the driver's.
    on_function(symbol, |driver, function| unsafe {
        driver.func_set_attribute(function, attribute, value)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaFuncSetCacheConfig(symbol: Symbol, config: u32) -> Error {
    // SAFETY: the runtime's contract for this call is the driver's.
    on_function(symbol, |driver, function| unsafe {
        driver.func_set_cache_config(function, config)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaFuncGetName(out: *mut *const c_char, symbol: Symbol) -> Error {
    // SAFETY: the runtime's contract for this call is the driver's.
    on_function(symbol, |driver, function| unsafe {
        driver.func_get_name(out, function)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaFuncGetParamInfo(
    symbol: Symbol,
    index: usize,
    offset: *mut usize,
    bytes: *mut usize,
) -> Error {
    // SAFETY: the runtime's contract for this call is the driver's.
    on_function(symbol, |driver, function| unsafe {
        driver.func_get_param_info(function, index, offset, bytes)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaOccupancyMaxActiveBlocksPerMultiprocessor(
    out: *mut c_int,
    symbol: Symbol,
    threads: c_int,
    shared_bytes: usize,
) -> Error {
    // SAFETY: the runtime's contract for this call is the driver's.
    on_function(symbol, |driver, function| unsafe {
        driver.occupancy_max_active_blocks_per_multiprocessor(out, function, threads, shared_bytes)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    out: *mut c_int,
    symbol: Symbol,
    threads: c_int,
    shared_bytes: usize,
    flags: u32,
) -> Error {
    // SAFETY: the runtime's contract for this call is the driver's.
    on_function(symbol, |driver, function| unsafe {
        driver.occupancy_max_active_blocks_per_multiprocessor_with_flags(
            out,
            function,
            threads,
            shared_bytes,
            flags,
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaOccupancyAvailableDynamicSMemPerBlock(
    out: *mut usize,
    symbol: Symbol,
    blocks: c_int,
    threads: c_int,
) -> Error {
    // SAFETY: the runtime's contract for this call is the driver's.
    on_function(symbol, |driver, function| unsafe {
        driver.occupancy_available_dynamic_smem_per_block(out, function, blocks, threads)
    })
}

/// No supported device can change its bank size, so there is nothing to set.
#[unsafe(no_mangle)]
extern "C" fn cudaFuncSetSharedMemConfig(symbol: Symbol, _: u32) -> Error {
    on_function(symbol, |_, _| Ok(()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetFuncBySymbol(out: *mut Function, symbol: Symbol) -> Error {
    // SAFETY: the caller gives a place for the result.
    in_context(|driver| unsafe {
        registry::check_is_kernel(symbol)?;
        put(out, registry::function(driver, symbol)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetKernel(out: *mut Kernel, symbol: Symbol) -> Error {
    // SAFETY: the caller gives a place for the result.
    in_context(|driver| unsafe {
        registry::check_is_kernel(symbol)?;
        put(out, registry::kernel(driver, symbol)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaKernelSetAttributeForDevice(
    kernel: Kernel,
    attribute: FunctionAttribute,
    value: c_int,
    device: Device,
) -> Error {
    in_context(|driver| {
        // SAFETY: the runtime's contract for this call is the driver's.
        Ok(unsafe { driver.kernel_set_attribute(attribute, value, kernel, device) }?)
    })
}
