//! The one list of driver entry points.

/// Expands `$expand! { ... }` with every entry point, each in the form
///
/// ```text
/// name(argument: Type, ...) = cuSymbol VERSION + suffix, cuAlias VERSION + suffix;
/// ```
///
/// `VERSION` is the CUDA version from which `cuGetProcAddress` answers with that symbol. `suffix`, if
/// there is one, names the variant whose default stream is the calling thread's. Aliases
/// have the same signature, and a driver may serve them with the same code. Types are named bare:
/// import this crate's, and `c_char`, `c_int` and `c_void`.
#[macro_export]
macro_rules! for_each_driver_call {
    ($expand:ident) => {
        $expand! {
            // Errors, versions and devices
            get_error_name(status: Status, out: *mut *const c_char) = cuGetErrorName 6000;
            get_error_string(status: Status, out: *mut *const c_char) = cuGetErrorString 6000;
            init(flags: u32) = cuInit 2000;
            driver_get_version(out: *mut c_int) = cuDriverGetVersion 2020;
            get_proc_address(
                name: *const c_char, out: *mut *const c_void, version: c_int, flags: u64,
                result: *mut ProcAddressResult
            ) = cuGetProcAddress_v2 12000;
            get_proc_address_v1(
                name: *const c_char, out: *mut *const c_void, version: c_int, flags: u64
            ) = cuGetProcAddress 11030;
            get_export_table(out: *mut *const c_void, id: *const Uuid) = cuGetExportTable 3000;
            device_get(out: *mut Device, ordinal: c_int) = cuDeviceGet 2000;
            device_get_count(out: *mut c_int) = cuDeviceGetCount 2000;
            device_get_name(out: *mut c_char, capacity: c_int, device: Device)
                = cuDeviceGetName 2000;
            device_get_uuid(out: *mut Uuid, device: Device)
                = cuDeviceGetUuid_v2 11040, cuDeviceGetUuid 9020;
            device_get_pci_bus_id(out: *mut c_char, capacity: c_int, device: Device)
                = cuDeviceGetPCIBusId 4010;
            device_get_by_pci_bus_id(out: *mut Device, id: *const c_char)
                = cuDeviceGetByPCIBusId 4010;
            device_total_mem(out: *mut usize, device: Device) = cuDeviceTotalMem_v2 3020;
            device_get_attribute(out: *mut c_int, attribute: DeviceAttribute, device: Device)
                = cuDeviceGetAttribute 2000;
            device_compute_capability(major: *mut c_int, minor: *mut c_int, device: Device)
                = cuDeviceComputeCapability 2000;
            device_can_access_peer(out: *mut c_int, device: Device, peer: Device)
                = cuDeviceCanAccessPeer 4000;
            device_get_p2p_attribute(
                out: *mut c_int, attribute: PeerAttribute, device: Device, peer: Device
            ) = cuDeviceGetP2PAttribute 8000;

            // Contexts
            device_primary_ctx_retain(out: *mut Context, device: Device)
                = cuDevicePrimaryCtxRetain 7000;
            device_primary_ctx_release(device: Device)
                = cuDevicePrimaryCtxRelease_v2 11000, cuDevicePrimaryCtxRelease 7000;
            device_primary_ctx_reset(device: Device)
                = cuDevicePrimaryCtxReset_v2 11000, cuDevicePrimaryCtxReset 7000;
            device_primary_ctx_set_flags(device: Device, flags: u32)
                = cuDevicePrimaryCtxSetFlags_v2 11000, cuDevicePrimaryCtxSetFlags 7000;
            device_primary_ctx_get_state(device: Device, flags: *mut u32, active: *mut c_int)
                = cuDevicePrimaryCtxGetState 7000;
            ctx_create(out: *mut Context, flags: u32, device: Device) = cuCtxCreate_v2 3020;
            ctx_create_v3(
                out: *mut Context, affinities: *const c_void, count: c_int, flags: u32,
                device: Device
            ) = cuCtxCreate_v3 11040;
            ctx_create_v4(out: *mut Context, params: *const c_void, flags: u32, device: Device)
                = cuCtxCreate_v4 12050;
            ctx_destroy(context: Context) = cuCtxDestroy_v2 4000, cuCtxDestroy 2000;
            ctx_attach(out: *mut Context, flags: u32) = cuCtxAttach 2000;
            ctx_detach(context: Context) = cuCtxDetach 2000;
            ctx_push_current(context: Context) = cuCtxPushCurrent_v2 4000, cuCtxPushCurrent 2000;
            ctx_pop_current(out: *mut Context) = cuCtxPopCurrent_v2 4000, cuCtxPopCurrent 2000;
            ctx_set_current(context: Context) = cuCtxSetCurrent 4000;
            ctx_get_current(out: *mut Context) = cuCtxGetCurrent 4000;
            ctx_get_device(out: *mut Device) = cuCtxGetDevice 2000;
            ctx_get_device_v2(out: *mut Device, context: Context) = cuCtxGetDevice_v2 13000;
            ctx_get_id(context: Context, out: *mut u64) = cuCtxGetId 12000;
            ctx_get_flags(out: *mut u32) = cuCtxGetFlags 7000;
            ctx_set_flags(flags: u32) = cuCtxSetFlags 12010;
            ctx_get_api_version(context: Context, out: *mut u32) = cuCtxGetApiVersion 3020;
            ctx_synchronize() = cuCtxSynchronize 2000;
            ctx_synchronize_v2(context: Context) = cuCtxSynchronize_v2 13000;
            ctx_get_limit(out: *mut usize, limit: Limit) = cuCtxGetLimit 3010;
            ctx_set_limit(limit: Limit, value: usize) = cuCtxSetLimit 3010;
            ctx_get_cache_config(out: *mut u32) = cuCtxGetCacheConfig 3020;
            ctx_set_cache_config(config: u32) = cuCtxSetCacheConfig 3020;
            ctx_get_shared_mem_config(out: *mut u32) = cuCtxGetSharedMemConfig 4020;
            ctx_set_shared_mem_config(config: u32) = cuCtxSetSharedMemConfig 4020;
            ctx_get_stream_priority_range(least: *mut c_int, greatest: *mut c_int)
                = cuCtxGetStreamPriorityRange 5050;
            ctx_record_event(context: Context, event: Event) = cuCtxRecordEvent 12050;
            ctx_wait_event(context: Context, event: Event) = cuCtxWaitEvent 12050;
            ctx_reset_persisting_l2_cache() = cuCtxResetPersistingL2Cache 11000;
            profiler_start() = cuProfilerStart 4000;
            profiler_stop() = cuProfilerStop 4000;
            ctx_enable_peer_access(peer: Context, flags: u32) = cuCtxEnablePeerAccess 4000;
            ctx_disable_peer_access(peer: Context) = cuCtxDisablePeerAccess 4000;

            // Green contexts
            device_get_dev_resource(device: Device, out: *mut DevResource, kind: ResourceType)
                = cuDeviceGetDevResource 12040;
            ctx_get_dev_resource(context: Context, out: *mut DevResource, kind: ResourceType)
                = cuCtxGetDevResource 12040;
            green_ctx_get_dev_resource(
                green: GreenContext, out: *mut DevResource, kind: ResourceType
            ) = cuGreenCtxGetDevResource 12040;
            dev_sm_resource_split_by_count(
                groups: *mut DevResource, count: *mut u32, input: *const DevResource,
                remaining: *mut DevResource, flags: u32, min_sms: u32
            ) = cuDevSmResourceSplitByCount 12040;
            dev_resource_generate_desc(
                out: *mut ResourceDesc, resources: *const DevResource, count: u32
            ) = cuDevResourceGenerateDesc 12040;
            green_ctx_create(out: *mut GreenContext, desc: ResourceDesc, device: Device, flags: u32)
                = cuGreenCtxCreate 12040;
            green_ctx_destroy(green: GreenContext) = cuGreenCtxDestroy 12040;
            ctx_from_green_ctx(out: *mut Context, green: GreenContext) = cuCtxFromGreenCtx 12040;
            green_ctx_stream_create(
                out: *mut Stream, green: GreenContext, flags: u32, priority: c_int
            ) = cuGreenCtxStreamCreate 12050;
            stream_get_green_ctx(stream: Stream, out: *mut GreenContext)
                = cuStreamGetGreenCtx 12040;

            // Memory
            mem_get_info(free: *mut usize, total: *mut usize) = cuMemGetInfo_v2 3020;
            mem_alloc(out: *mut DevicePtr, bytes: usize) = cuMemAlloc_v2 3020;
            mem_alloc_pitch(
                out: *mut DevicePtr, pitch: *mut usize, width: usize, height: usize,
                element_size: u32
            ) = cuMemAllocPitch_v2 3020;
            mem_alloc_managed(out: *mut DevicePtr, bytes: usize, flags: u32)
                = cuMemAllocManaged 6000;
            mem_free(address: DevicePtr) = cuMemFree_v2 3020;
            mem_get_address_range(base: *mut DevicePtr, bytes: *mut usize, address: DevicePtr)
                = cuMemGetAddressRange_v2 3020;
            mem_alloc_host(out: *mut *mut c_void, bytes: usize) = cuMemAllocHost_v2 3020;
            mem_host_alloc(out: *mut *mut c_void, bytes: usize, flags: u32) = cuMemHostAlloc 2020;
            mem_free_host(host: *mut c_void) = cuMemFreeHost 2000;
            mem_host_register(host: *mut c_void, bytes: usize, flags: u32)
                = cuMemHostRegister_v2 6050, cuMemHostRegister 4000;
            mem_host_unregister(host: *mut c_void) = cuMemHostUnregister 4000;
            mem_host_get_device_pointer(out: *mut DevicePtr, host: *mut c_void, flags: u32)
                = cuMemHostGetDevicePointer_v2 3020;
            mem_host_get_flags(out: *mut u32, host: *mut c_void) = cuMemHostGetFlags 2030;
            mem_advise(address: DevicePtr, bytes: usize, advice: u32, device: Device)
                = cuMemAdvise 8000;
            mem_advise_v2(address: DevicePtr, bytes: usize, advice: u32, location: MemLocation)
                = cuMemAdvise_v2 12020;
            mem_prefetch_async(address: DevicePtr, bytes: usize, device: Device, stream: Stream)
                = cuMemPrefetchAsync 8000 + ptsz;
            mem_prefetch_async_v2(
                address: DevicePtr, bytes: usize, location: MemLocation, flags: u32, stream: Stream
            ) = cuMemPrefetchAsync_v2 12020 + ptsz;
            mem_range_get_attribute(
                out: *mut c_void, capacity: usize, attribute: RangeAttribute, address: DevicePtr,
                bytes: usize
            ) = cuMemRangeGetAttribute 8000;
            mem_range_get_attributes(
                outs: *const *mut c_void, capacities: *const usize,
                attributes: *const RangeAttribute, count: usize, address: DevicePtr, bytes: usize
            ) = cuMemRangeGetAttributes 8000;
            pointer_get_attribute(out: *mut c_void, attribute: PointerAttribute, address: DevicePtr)
                = cuPointerGetAttribute 4000;
            pointer_get_attributes(
                count: u32, attributes: *const PointerAttribute, outs: *const *mut c_void,
                address: DevicePtr
            ) = cuPointerGetAttributes 7000;
            pointer_set_attribute(
                value: *const c_void, attribute: PointerAttribute, address: DevicePtr
            ) = cuPointerSetAttribute 6000;

            // Stream-ordered memory
            mem_alloc_async(out: *mut DevicePtr, bytes: usize, stream: Stream)
                = cuMemAllocAsync 11020 + ptsz;
            mem_alloc_from_pool_async(
                out: *mut DevicePtr, bytes: usize, pool: MemPool, stream: Stream
            ) = cuMemAllocFromPoolAsync 11020 + ptsz;
            mem_free_async(address: DevicePtr, stream: Stream) = cuMemFreeAsync 11020 + ptsz;
            device_get_default_mem_pool(out: *mut MemPool, device: Device)
                = cuDeviceGetDefaultMemPool 11020;
            device_get_mem_pool(out: *mut MemPool, device: Device) = cuDeviceGetMemPool 11020;
            device_set_mem_pool(device: Device, pool: MemPool) = cuDeviceSetMemPool 11020;
            mem_get_default_mem_pool(
                out: *mut MemPool, location: *const MemLocation, kind: AllocationType
            ) = cuMemGetDefaultMemPool 13000;
            mem_get_mem_pool(out: *mut MemPool, location: *const MemLocation, kind: AllocationType)
                = cuMemGetMemPool 13000;
            mem_set_mem_pool(location: *const MemLocation, kind: AllocationType, pool: MemPool)
                = cuMemSetMemPool 13000;
            mem_pool_create(out: *mut MemPool, props: *const MemPoolProps) = cuMemPoolCreate 11020;
            mem_pool_destroy(pool: MemPool) = cuMemPoolDestroy 11020;
            mem_pool_trim_to(pool: MemPool, keep: usize) = cuMemPoolTrimTo 11020;
            mem_pool_get_attribute(pool: MemPool, attribute: PoolAttribute, out: *mut c_void)
                = cuMemPoolGetAttribute 11020;
            mem_pool_set_attribute(pool: MemPool, attribute: PoolAttribute, value: *const c_void)
                = cuMemPoolSetAttribute 11020;
            mem_pool_get_access(out: *mut AccessFlags, pool: MemPool, location: *const MemLocation)
                = cuMemPoolGetAccess 11020;
            mem_pool_set_access(pool: MemPool, access: *const MemAccessDesc, count: usize)
                = cuMemPoolSetAccess 11020;

            // Virtual memory
            mem_get_allocation_granularity(
                out: *mut usize, props: *const MemAllocationProp, option: u32
            ) = cuMemGetAllocationGranularity 10020;
            mem_address_reserve(
                out: *mut DevicePtr, bytes: usize, alignment: usize, hint: DevicePtr, flags: u64
            ) = cuMemAddressReserve 10020;
            mem_address_free(address: DevicePtr, bytes: usize) = cuMemAddressFree 10020;
            mem_create(
                out: *mut PhysicalMemory, bytes: usize, props: *const MemAllocationProp, flags: u64
            ) = cuMemCreate 10020;
            mem_release(memory: PhysicalMemory) = cuMemRelease 10020;
            mem_map(
                address: DevicePtr, bytes: usize, offset: usize, memory: PhysicalMemory, flags: u64
            ) = cuMemMap 10020;
            mem_unmap(address: DevicePtr, bytes: usize) = cuMemUnmap 10020;
            mem_set_access(
                address: DevicePtr, bytes: usize, access: *const MemAccessDesc, count: usize
            ) = cuMemSetAccess 10020;
            mem_get_access(out: *mut u64, location: *const MemLocation, address: DevicePtr)
                = cuMemGetAccess 10020;
            mem_retain_allocation_handle(out: *mut PhysicalMemory, address: *mut c_void)
                = cuMemRetainAllocationHandle 11000;
            mem_get_allocation_properties_from_handle(
                out: *mut MemAllocationProp, memory: PhysicalMemory
            ) = cuMemGetAllocationPropertiesFromHandle 10020;

            // Copies and fills
            memcpy(dst: DevicePtr, src: DevicePtr, bytes: usize) = cuMemcpy 4000 + ptds;
            memcpy_async(dst: DevicePtr, src: DevicePtr, bytes: usize, stream: Stream)
                = cuMemcpyAsync 4000 + ptsz;
            memcpy_htod(dst: DevicePtr, src: *const c_void, bytes: usize)
                = cuMemcpyHtoD_v2 3020 + ptds;
            memcpy_htod_async(dst: DevicePtr, src: *const c_void, bytes: usize, stream: Stream)
                = cuMemcpyHtoDAsync_v2 3020 + ptsz;
            memcpy_dtoh(dst: *mut c_void, src: DevicePtr, bytes: usize)
                = cuMemcpyDtoH_v2 3020 + ptds;
            memcpy_dtoh_async(dst: *mut c_void, src: DevicePtr, bytes: usize, stream: Stream)
                = cuMemcpyDtoHAsync_v2 3020 + ptsz;
            memcpy_dtod(dst: DevicePtr, src: DevicePtr, bytes: usize) = cuMemcpyDtoD_v2 3020 + ptds;
            memcpy_dtod_async(dst: DevicePtr, src: DevicePtr, bytes: usize, stream: Stream)
                = cuMemcpyDtoDAsync_v2 3020 + ptsz;
            memcpy_peer(
                dst: DevicePtr, dst_context: Context, src: DevicePtr, src_context: Context,
                bytes: usize
            ) = cuMemcpyPeer 4000 + ptds;
            memcpy_peer_async(
                dst: DevicePtr, dst_context: Context, src: DevicePtr, src_context: Context,
                bytes: usize, stream: Stream
            ) = cuMemcpyPeerAsync 4000 + ptsz;
            memcpy_2d(copy: *const Memcpy2d)
                = cuMemcpy2D_v2 3020 + ptds, cuMemcpy2DUnaligned_v2 3020 + ptds;
            memcpy_2d_async(copy: *const Memcpy2d, stream: Stream) = cuMemcpy2DAsync_v2 3020 + ptsz;
            memcpy_3d(copy: *const Memcpy3d)
                = cuMemcpy3D_v2 3020 + ptds, cuMemcpy3DPeer 4000 + ptds;
            memcpy_3d_async(copy: *const Memcpy3d, stream: Stream)
                = cuMemcpy3DAsync_v2 3020 + ptsz, cuMemcpy3DPeerAsync 4000 + ptsz;
            memcpy_batch_async(
                dsts: *const DevicePtr, srcs: *const DevicePtr, sizes: *const usize, count: usize,
                attributes: *const MemcpyAttributes, attribute_starts: *const usize,
                attribute_count: usize, failed: *mut usize, stream: Stream
            ) = cuMemcpyBatchAsync 12080 + ptsz;
            memcpy_batch_async_v2(
                dsts: *const DevicePtr, srcs: *const DevicePtr, sizes: *const usize, count: usize,
                attributes: *const MemcpyAttributes, attribute_starts: *const usize,
                attribute_count: usize, stream: Stream
            ) = cuMemcpyBatchAsync_v2 13000 + ptsz;
            memcpy_3d_batch_async(
                count: usize, copies: *const Memcpy3dBatchOp, failed: *mut usize, flags: u64,
                stream: Stream
            ) = cuMemcpy3DBatchAsync 12080 + ptsz;
            memcpy_3d_batch_async_v2(
                count: usize, copies: *const Memcpy3dBatchOp, flags: u64, stream: Stream
            ) = cuMemcpy3DBatchAsync_v2 13000 + ptsz;
            memset_d8(dst: DevicePtr, value: u8, count: usize) = cuMemsetD8_v2 3020 + ptds;
            memset_d8_async(dst: DevicePtr, value: u8, count: usize, stream: Stream)
                = cuMemsetD8Async 3020 + ptsz;
            memset_d2d8(dst: DevicePtr, pitch: usize, value: u8, width: usize, height: usize)
                = cuMemsetD2D8_v2 3020 + ptds;
            memset_d2d8_async(
                dst: DevicePtr, pitch: usize, value: u8, width: usize, height: usize,
                stream: Stream
            ) = cuMemsetD2D8Async 3020 + ptsz;
            memset_d16(dst: DevicePtr, value: u16, count: usize) = cuMemsetD16_v2 3020 + ptds;
            memset_d16_async(dst: DevicePtr, value: u16, count: usize, stream: Stream)
                = cuMemsetD16Async 3020 + ptsz;
            memset_d2d16(dst: DevicePtr, pitch: usize, value: u16, width: usize, height: usize)
                = cuMemsetD2D16_v2 3020 + ptds;
            memset_d2d16_async(
                dst: DevicePtr, pitch: usize, value: u16, width: usize, height: usize,
                stream: Stream
            ) = cuMemsetD2D16Async 3020 + ptsz;
            memset_d32(dst: DevicePtr, value: u32, count: usize) = cuMemsetD32_v2 3020 + ptds;
            memset_d32_async(dst: DevicePtr, value: u32, count: usize, stream: Stream)
                = cuMemsetD32Async 3020 + ptsz;
            memset_d2d32(dst: DevicePtr, pitch: usize, value: u32, width: usize, height: usize)
                = cuMemsetD2D32_v2 3020 + ptds;
            memset_d2d32_async(
                dst: DevicePtr, pitch: usize, value: u32, width: usize, height: usize,
                stream: Stream
            ) = cuMemsetD2D32Async 3020 + ptsz;

            // Modules, libraries and functions
            module_load(out: *mut Module, path: *const c_char) = cuModuleLoad 2000;
            module_load_data(out: *mut Module, image: *const c_void)
                = cuModuleLoadData 2000, cuModuleLoadFatBinary 2000;
            module_load_data_ex(
                out: *mut Module, image: *const c_void, count: u32, options: *const JitOption,
                values: *mut *mut c_void
            ) = cuModuleLoadDataEx 2010;
            module_unload(module: Module) = cuModuleUnload 2000;
            module_get_loading_mode(out: *mut u32) = cuModuleGetLoadingMode 11070;
            module_get_function(out: *mut Function, module: Module, name: *const c_char)
                = cuModuleGetFunction 2000;
            module_get_function_count(out: *mut u32, module: Module)
                = cuModuleGetFunctionCount 12040;
            module_enumerate_functions(out: *mut Function, capacity: u32, module: Module)
                = cuModuleEnumerateFunctions 12040;
            module_get_global(
                address: *mut DevicePtr, bytes: *mut usize, module: Module, name: *const c_char
            ) = cuModuleGetGlobal_v2 3020;
            link_create(
                count: u32, options: *const JitOption, values: *mut *mut c_void,
                out: *mut LinkState
            ) = cuLinkCreate_v2 6050;
            link_add_data(
                link: LinkState, kind: JitInput, data: *const c_void, bytes: usize,
                name: *const c_char, count: u32, options: *const JitOption,
                values: *mut *mut c_void
            ) = cuLinkAddData_v2 6050;
            link_add_file(
                link: LinkState, kind: JitInput, path: *const c_char, count: u32,
                options: *const JitOption, values: *mut *mut c_void
            ) = cuLinkAddFile_v2 6050;
            link_complete(link: LinkState, image: *mut *mut c_void, bytes: *mut usize)
                = cuLinkComplete 5050;
            link_destroy(link: LinkState) = cuLinkDestroy 5050;
            library_load_data(
                out: *mut Library, image: *const c_void, options: *const JitOption,
                values: *mut *mut c_void, count: u32, library_options: *const u32,
                library_values: *mut *mut c_void, library_count: u32
            ) = cuLibraryLoadData 12000;
            library_load_from_file(
                out: *mut Library, path: *const c_char, options: *const JitOption,
                values: *mut *mut c_void, count: u32, library_options: *const u32,
                library_values: *mut *mut c_void, library_count: u32
            ) = cuLibraryLoadFromFile 12000;
            library_unload(library: Library) = cuLibraryUnload 12000;
            library_get_kernel(out: *mut Kernel, library: Library, name: *const c_char)
                = cuLibraryGetKernel 12000;
            library_get_kernel_count(out: *mut u32, library: Library)
                = cuLibraryGetKernelCount 12040;
            library_enumerate_kernels(out: *mut Kernel, capacity: u32, library: Library)
                = cuLibraryEnumerateKernels 12040;
            library_get_module(out: *mut Module, library: Library) = cuLibraryGetModule 12000;
            library_get_global(
                address: *mut DevicePtr, bytes: *mut usize, library: Library, name: *const c_char
            ) = cuLibraryGetGlobal 12000, cuLibraryGetManaged 12000;
            kernel_get_function(out: *mut Function, kernel: Kernel) = cuKernelGetFunction 12000;
            kernel_get_library(out: *mut Library, kernel: Kernel) = cuKernelGetLibrary 12050;
            kernel_get_name(out: *mut *const c_char, kernel: Kernel) = cuKernelGetName 12030;
            kernel_get_attribute(
                out: *mut c_int, attribute: FunctionAttribute, kernel: Kernel, device: Device
            ) = cuKernelGetAttribute 12000;
            kernel_set_attribute(
                attribute: FunctionAttribute, value: c_int, kernel: Kernel, device: Device
            ) = cuKernelSetAttribute 12000;
            kernel_set_cache_config(kernel: Kernel, config: u32, device: Device)
                = cuKernelSetCacheConfig 12000;
            kernel_get_param_info(
                kernel: Kernel, index: usize, offset: *mut usize, bytes: *mut usize
            ) = cuKernelGetParamInfo 12040;
            func_get_attribute(out: *mut c_int, attribute: FunctionAttribute, function: Function)
                = cuFuncGetAttribute 2020;
            func_set_attribute(function: Function, attribute: FunctionAttribute, value: c_int)
                = cuFuncSetAttribute 9000;
            func_set_cache_config(function: Function, config: u32)
                = cuFuncSetCacheConfig 3000, cuFuncSetSharedMemConfig 4020;
            func_get_module(out: *mut Module, function: Function) = cuFuncGetModule 11000;
            func_get_name(out: *mut *const c_char, function: Function) = cuFuncGetName 12030;
            func_get_param_info(
                function: Function, index: usize, offset: *mut usize, bytes: *mut usize
            ) = cuFuncGetParamInfo 12040;
            func_is_loaded(out: *mut u32, function: Function) = cuFuncIsLoaded 12040;
            func_load(function: Function) = cuFuncLoad 12040;

            // Launches and occupancy
            launch_kernel(
                function: Function, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32,
                block_y: u32, block_z: u32, shared_bytes: u32, stream: Stream,
                params: *mut *mut c_void, extra: *mut *mut c_void
            ) = cuLaunchKernel 4000 + ptsz;
            launch_kernel_ex(
                config: *const LaunchConfig, function: Function, params: *mut *mut c_void,
                extra: *mut *mut c_void
            ) = cuLaunchKernelEx 11060 + ptsz;
            launch_cooperative_kernel(
                function: Function, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32,
                block_y: u32, block_z: u32, shared_bytes: u32, stream: Stream,
                params: *mut *mut c_void
            ) = cuLaunchCooperativeKernel 9000 + ptsz;
            launch_host_func(stream: Stream, function: HostFn, data: *mut c_void)
                = cuLaunchHostFunc 10000 + ptsz;
            occupancy_max_active_blocks_per_multiprocessor(
                out: *mut c_int, function: Function, block_size: c_int, shared_bytes: usize
            ) = cuOccupancyMaxActiveBlocksPerMultiprocessor 6050;
            occupancy_max_active_blocks_per_multiprocessor_with_flags(
                out: *mut c_int, function: Function, block_size: c_int, shared_bytes: usize,
                flags: u32
            ) = cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags 7000;
            occupancy_max_potential_block_size(
                grid_size: *mut c_int, block_size: *mut c_int, function: Function,
                shared_for_block: SharedForBlockFn, shared_bytes: usize, limit: c_int
            ) = cuOccupancyMaxPotentialBlockSize 6050;
            occupancy_max_potential_block_size_with_flags(
                grid_size: *mut c_int, block_size: *mut c_int, function: Function,
                shared_for_block: SharedForBlockFn, shared_bytes: usize, limit: c_int, flags: u32
            ) = cuOccupancyMaxPotentialBlockSizeWithFlags 7000;
            occupancy_available_dynamic_smem_per_block(
                out: *mut usize, function: Function, blocks: c_int, block_size: c_int
            ) = cuOccupancyAvailableDynamicSMemPerBlock 10020;
            occupancy_max_potential_cluster_size(
                out: *mut c_int, function: Function, config: *const LaunchConfig
            ) = cuOccupancyMaxPotentialClusterSize 11070;
            occupancy_max_active_clusters(
                out: *mut c_int, function: Function, config: *const LaunchConfig
            ) = cuOccupancyMaxActiveClusters 11070;

            // Launches whose shape and arguments are set on the function
            func_set_block_shape(function: Function, x: c_int, y: c_int, z: c_int)
                = cuFuncSetBlockShape 2000;
            func_set_shared_size(function: Function, bytes: u32) = cuFuncSetSharedSize 2000;
            param_set_size(function: Function, bytes: u32) = cuParamSetSize 2000;
            param_set_integer(function: Function, offset: c_int, value: u32) = cuParamSeti 2000;
            param_set_float(function: Function, offset: c_int, value: f32) = cuParamSetf 2000;
            param_set_bytes(function: Function, offset: c_int, value: *const c_void, bytes: u32)
                = cuParamSetv 2000;
            launch_one_block(function: Function) = cuLaunch 2000;
            launch_grid(function: Function, width: c_int, height: c_int) = cuLaunchGrid 2000;
            launch_grid_async(function: Function, width: c_int, height: c_int, stream: Stream)
                = cuLaunchGridAsync 2000;

            // Arrays, textures and surfaces
            array_create(out: *mut Array, descriptor: *const ArrayDescriptor)
                = cuArrayCreate_v2 3020;
            array_3d_create(out: *mut Array, descriptor: *const Array3dDescriptor)
                = cuArray3DCreate_v2 3020;
            array_get_descriptor(out: *mut ArrayDescriptor, array: Array)
                = cuArrayGetDescriptor_v2 3020;
            array_3d_get_descriptor(out: *mut Array3dDescriptor, array: Array)
                = cuArray3DGetDescriptor_v2 3020;
            array_destroy(array: Array) = cuArrayDestroy 2000;
            mipmapped_array_create(
                out: *mut MipmappedArray, descriptor: *const Array3dDescriptor, levels: u32
            ) = cuMipmappedArrayCreate 5000;
            mipmapped_array_get_level(out: *mut Array, mipmap: MipmappedArray, level: u32)
                = cuMipmappedArrayGetLevel 5000;
            mipmapped_array_destroy(mipmap: MipmappedArray) = cuMipmappedArrayDestroy 5000;
            memcpy_dtoa(dst: Array, offset: usize, src: DevicePtr, bytes: usize)
                = cuMemcpyDtoA_v2 3020 + ptds;
            memcpy_atod(dst: DevicePtr, src: Array, offset: usize, bytes: usize)
                = cuMemcpyAtoD_v2 3020 + ptds;
            memcpy_atoa(dst: Array, dst_offset: usize, src: Array, src_offset: usize, bytes: usize)
                = cuMemcpyAtoA_v2 3020 + ptds;
            memcpy_htoa(dst: Array, offset: usize, src: *const c_void, bytes: usize)
                = cuMemcpyHtoA_v2 3020 + ptds;
            memcpy_htoa_async(
                dst: Array, offset: usize, src: *const c_void, bytes: usize, stream: Stream
            ) = cuMemcpyHtoAAsync_v2 3020 + ptsz;
            memcpy_atoh(dst: *mut c_void, src: Array, offset: usize, bytes: usize)
                = cuMemcpyAtoH_v2 3020 + ptds;
            memcpy_atoh_async(
                dst: *mut c_void, src: Array, offset: usize, bytes: usize, stream: Stream
            ) = cuMemcpyAtoHAsync_v2 3020 + ptsz;
            tex_object_create(
                out: *mut TextureObject, resource: *const TextureResource,
                sampling: *const TextureDesc, view: *const ResourceViewDesc
            ) = cuTexObjectCreate 5000;
            tex_object_destroy(texture: TextureObject) = cuTexObjectDestroy 5000;
            tex_object_get_resource_desc(out: *mut TextureResource, texture: TextureObject)
                = cuTexObjectGetResourceDesc 5000;
            tex_object_get_texture_desc(out: *mut TextureDesc, texture: TextureObject)
                = cuTexObjectGetTextureDesc 5000;
            tex_object_get_resource_view_desc(out: *mut ResourceViewDesc, texture: TextureObject)
                = cuTexObjectGetResourceViewDesc 5000;
            surf_object_create(out: *mut TextureObject, resource: *const TextureResource)
                = cuSurfObjectCreate 5000;
            surf_object_destroy(surface: TextureObject) = cuSurfObjectDestroy 5000;
            surf_object_get_resource_desc(out: *mut TextureResource, surface: TextureObject)
                = cuSurfObjectGetResourceDesc 5000;
            device_get_texture_1d_linear_max_width(
                out: *mut usize, format: ArrayFormat, channels: u32, device: Device
            ) = cuDeviceGetTexture1DLinearMaxWidth 11010;

            // Tensor maps
            tensor_map_encode_tiled(
                out: *mut TensorMap, data_type: u32, rank: u32, address: *mut c_void,
                sizes: *const u64, strides: *const u64, box_sizes: *const u32, steps: *const u32,
                interleave: u32, swizzle: u32, promotion: u32, fill: u32
            ) = cuTensorMapEncodeTiled 12000;
            tensor_map_encode_im2col(
                out: *mut TensorMap, data_type: u32, rank: u32, address: *mut c_void,
                sizes: *const u64, strides: *const u64, lower_corner: *const c_int,
                upper_corner: *const c_int, channels: u32, pixels: u32, steps: *const u32,
                interleave: u32, swizzle: u32, promotion: u32, fill: u32
            ) = cuTensorMapEncodeIm2col 12000;
            tensor_map_replace_address(map: *mut TensorMap, address: *mut c_void)
                = cuTensorMapReplaceAddress 12000;

            // Streams and events
            stream_create(out: *mut Stream, flags: u32) = cuStreamCreate 2000;
            stream_create_with_priority(out: *mut Stream, flags: u32, priority: c_int)
                = cuStreamCreateWithPriority 5050;
            stream_destroy(stream: Stream) = cuStreamDestroy_v2 4000, cuStreamDestroy 2000;
            stream_get_flags(stream: Stream, out: *mut u32) = cuStreamGetFlags 5050 + ptsz;
            stream_get_priority(stream: Stream, out: *mut c_int) = cuStreamGetPriority 5050 + ptsz;
            stream_get_id(stream: Stream, out: *mut u64) = cuStreamGetId 12000 + ptsz;
            stream_get_device(stream: Stream, out: *mut Device) = cuStreamGetDevice 12080 + ptsz;
            stream_get_ctx(stream: Stream, out: *mut Context) = cuStreamGetCtx 9020 + ptsz;
            stream_get_ctx_v2(stream: Stream, out: *mut Context, green: *mut GreenContext)
                = cuStreamGetCtx_v2 12050 + ptsz;
            stream_get_attribute(
                stream: Stream, id: LaunchAttributeId, out: *mut LaunchAttributeValue
            ) = cuStreamGetAttribute 11000 + ptsz;
            stream_set_attribute(
                stream: Stream, id: LaunchAttributeId, value: *const LaunchAttributeValue
            ) = cuStreamSetAttribute 11000 + ptsz;
            stream_copy_attributes(dst: Stream, src: Stream) = cuStreamCopyAttributes 11000 + ptsz;
            stream_query(stream: Stream) = cuStreamQuery 2000 + ptsz;
            stream_synchronize(stream: Stream) = cuStreamSynchronize 2000 + ptsz;
            stream_wait_event(stream: Stream, event: Event, flags: u32)
                = cuStreamWaitEvent 3020 + ptsz;
            stream_add_callback(
                stream: Stream, callback: StreamCallback, data: *mut c_void, flags: u32
            ) = cuStreamAddCallback 5000 + ptsz;
            stream_attach_mem_async(stream: Stream, address: DevicePtr, bytes: usize, flags: u32)
                = cuStreamAttachMemAsync 6000 + ptsz;
            event_create(out: *mut Event, flags: u32) = cuEventCreate 2000;
            event_destroy(event: Event) = cuEventDestroy_v2 4000, cuEventDestroy 2000;
            event_record(event: Event, stream: Stream) = cuEventRecord 2000 + ptsz;
            event_record_with_flags(event: Event, stream: Stream, flags: u32)
                = cuEventRecordWithFlags 11010 + ptsz;
            event_query(event: Event) = cuEventQuery 2000;
            event_synchronize(event: Event) = cuEventSynchronize 2000;
            event_elapsed_time(milliseconds: *mut f32, start: Event, end: Event)
                = cuEventElapsedTime 2000, cuEventElapsedTime_v2 12080;

            // Stream memory operations
            stream_wait_value_32(stream: Stream, address: DevicePtr, value: u32, flags: u32)
                = cuStreamWaitValue32_v2 11070 + ptsz, cuStreamWaitValue32 8000 + ptsz;
            stream_wait_value_64(stream: Stream, address: DevicePtr, value: u64, flags: u32)
                = cuStreamWaitValue64_v2 11070 + ptsz, cuStreamWaitValue64 9000 + ptsz;
            stream_write_value_32(stream: Stream, address: DevicePtr, value: u32, flags: u32)
                = cuStreamWriteValue32_v2 11070 + ptsz, cuStreamWriteValue32 8000 + ptsz;
            stream_write_value_64(stream: Stream, address: DevicePtr, value: u64, flags: u32)
                = cuStreamWriteValue64_v2 11070 + ptsz, cuStreamWriteValue64 9000 + ptsz;
            stream_batch_mem_op(
                stream: Stream, count: u32, operations: *const MemOpParams, flags: u32
            ) = cuStreamBatchMemOp_v2 11070 + ptsz, cuStreamBatchMemOp 8000 + ptsz;

            // Stream capture
            stream_begin_capture(stream: Stream, mode: CaptureMode)
                = cuStreamBeginCapture_v2 10010 + ptsz;
            stream_begin_capture_to_graph(
                stream: Stream, graph: Graph, after: *const GraphNode, edges: *const GraphEdgeData,
                count: usize, mode: CaptureMode
            ) = cuStreamBeginCaptureToGraph 12030 + ptsz;
            stream_end_capture(stream: Stream, out: *mut Graph) = cuStreamEndCapture 10000 + ptsz;
            stream_is_capturing(stream: Stream, out: *mut CaptureStatus)
                = cuStreamIsCapturing 10000 + ptsz;
            stream_get_capture_info_v1(stream: Stream, status: *mut CaptureStatus, id: *mut u64)
                = cuStreamGetCaptureInfo 10010 + ptsz;
            stream_get_capture_info(
                stream: Stream, status: *mut CaptureStatus, id: *mut u64, graph: *mut Graph,
                after: *mut *const GraphNode, count: *mut usize
            ) = cuStreamGetCaptureInfo_v2 11030 + ptsz;
            stream_get_capture_info_v3(
                stream: Stream, status: *mut CaptureStatus, id: *mut u64, graph: *mut Graph,
                after: *mut *const GraphNode, edges: *mut *const GraphEdgeData, count: *mut usize
            ) = cuStreamGetCaptureInfo_v3 12030 + ptsz;
            stream_update_capture_dependencies(
                stream: Stream, after: *const GraphNode, count: usize, flags: u32
            ) = cuStreamUpdateCaptureDependencies 11030 + ptsz;
            stream_update_capture_dependencies_v2(
                stream: Stream, after: *const GraphNode, edges: *const GraphEdgeData, count: usize,
                flags: u32
            ) = cuStreamUpdateCaptureDependencies_v2 12030 + ptsz;
            thread_exchange_stream_capture_mode(mode: *mut CaptureMode)
                = cuThreadExchangeStreamCaptureMode 10010;

            // Graphs and their edges
            graph_create(out: *mut Graph, flags: u32) = cuGraphCreate 10000;
            graph_clone(out: *mut Graph, graph: Graph) = cuGraphClone 10000;
            graph_destroy(graph: Graph) = cuGraphDestroy 10000;
            graph_destroy_node(node: GraphNode) = cuGraphDestroyNode 10000;
            graph_node_find_in_clone(out: *mut GraphNode, node: GraphNode, clone: Graph)
                = cuGraphNodeFindInClone 10000;
            graph_node_get_type(node: GraphNode, out: *mut NodeType) = cuGraphNodeGetType 10000;
            graph_get_nodes(graph: Graph, out: *mut GraphNode, count: *mut usize)
                = cuGraphGetNodes 10000;
            graph_get_root_nodes(graph: Graph, out: *mut GraphNode, count: *mut usize)
                = cuGraphGetRootNodes 10000;
            graph_get_edges(
                graph: Graph, from: *mut GraphNode, to: *mut GraphNode, count: *mut usize
            ) = cuGraphGetEdges 10000;
            graph_get_edges_v2(
                graph: Graph, from: *mut GraphNode, to: *mut GraphNode, edges: *mut GraphEdgeData,
                count: *mut usize
            ) = cuGraphGetEdges_v2 12030;
            graph_node_get_dependencies(node: GraphNode, out: *mut GraphNode, count: *mut usize)
                = cuGraphNodeGetDependencies 10000;
            graph_node_get_dependencies_v2(
                node: GraphNode, out: *mut GraphNode, edges: *mut GraphEdgeData, count: *mut usize
            ) = cuGraphNodeGetDependencies_v2 12030;
            graph_node_get_dependent_nodes(node: GraphNode, out: *mut GraphNode, count: *mut usize)
                = cuGraphNodeGetDependentNodes 10000;
            graph_node_get_dependent_nodes_v2(
                node: GraphNode, out: *mut GraphNode, edges: *mut GraphEdgeData, count: *mut usize
            ) = cuGraphNodeGetDependentNodes_v2 12030;
            graph_add_dependencies(
                graph: Graph, from: *const GraphNode, to: *const GraphNode, count: usize
            ) = cuGraphAddDependencies 10000;
            graph_add_dependencies_v2(
                graph: Graph, from: *const GraphNode, to: *const GraphNode,
                edges: *const GraphEdgeData, count: usize
            ) = cuGraphAddDependencies_v2 12030;
            graph_remove_dependencies(
                graph: Graph, from: *const GraphNode, to: *const GraphNode, count: usize
            ) = cuGraphRemoveDependencies 10000;
            graph_remove_dependencies_v2(
                graph: Graph, from: *const GraphNode, to: *const GraphNode,
                edges: *const GraphEdgeData, count: usize
            ) = cuGraphRemoveDependencies_v2 12030;
            graph_debug_dot_print(graph: Graph, path: *const c_char, flags: u32)
                = cuGraphDebugDotPrint 11030;

            // Graph nodes
            graph_add_node(
                out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize,
                params: *mut GraphNodeParams
            ) = cuGraphAddNode 12020;
            graph_add_node_v2(
                out: *mut GraphNode, graph: Graph, after: *const GraphNode,
                edges: *const GraphEdgeData, count: usize, params: *mut GraphNodeParams
            ) = cuGraphAddNode_v2 12030;
            graph_add_empty_node(
                out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize
            ) = cuGraphAddEmptyNode 10000;
            graph_add_kernel_node(
                out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize,
                params: *const KernelNodeParams
            ) = cuGraphAddKernelNode_v2 12000;
            graph_add_kernel_node_v1(
                out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize,
                params: *const KernelNodeParamsV1
            ) = cuGraphAddKernelNode 10000;
            graph_add_memcpy_node(
                out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize,
                params: *const Memcpy3d, context: Context
            ) = cuGraphAddMemcpyNode 10000;
            graph_add_memset_node(
                out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize,
                params: *const MemsetNodeParams, context: Context
            ) = cuGraphAddMemsetNode 10000;
            graph_add_host_node(
                out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize,
                params: *const HostNodeParams
            ) = cuGraphAddHostNode 10000;
            graph_add_child_graph_node(
                out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize,
                child: Graph
            ) = cuGraphAddChildGraphNode 10000;
            graph_add_event_record_node(
                out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize,
                event: Event
            ) = cuGraphAddEventRecordNode 11010;
            graph_add_event_wait_node(
                out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize,
                event: Event
            ) = cuGraphAddEventWaitNode 11010;
            graph_add_mem_alloc_node(
                out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize,
                params: *mut MemAllocNodeParams
            ) = cuGraphAddMemAllocNode 11040;
            graph_add_mem_free_node(
                out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize,
                address: DevicePtr
            ) = cuGraphAddMemFreeNode 11040;
            graph_kernel_node_get_params(node: GraphNode, out: *mut KernelNodeParams)
                = cuGraphKernelNodeGetParams_v2 12000;
            graph_kernel_node_get_params_v1(node: GraphNode, out: *mut KernelNodeParamsV1)
                = cuGraphKernelNodeGetParams 10000;
            graph_memcpy_node_get_params(node: GraphNode, out: *mut Memcpy3d)
                = cuGraphMemcpyNodeGetParams 10000;
            graph_memset_node_get_params(node: GraphNode, out: *mut MemsetNodeParams)
                = cuGraphMemsetNodeGetParams 10000;
            graph_host_node_get_params(node: GraphNode, out: *mut HostNodeParams)
                = cuGraphHostNodeGetParams 10000;
            graph_child_graph_node_get_graph(node: GraphNode, out: *mut Graph)
                = cuGraphChildGraphNodeGetGraph 10000;
            graph_event_record_node_get_event(node: GraphNode, out: *mut Event)
                = cuGraphEventRecordNodeGetEvent 11010;
            graph_event_wait_node_get_event(node: GraphNode, out: *mut Event)
                = cuGraphEventWaitNodeGetEvent 11010;
            graph_mem_alloc_node_get_params(node: GraphNode, out: *mut MemAllocNodeParams)
                = cuGraphMemAllocNodeGetParams 11040;
            graph_mem_free_node_get_params(node: GraphNode, out: *mut DevicePtr)
                = cuGraphMemFreeNodeGetParams 11040;
            graph_node_set_params(node: GraphNode, params: *mut GraphNodeParams)
                = cuGraphNodeSetParams 12020;
            graph_kernel_node_get_attribute(
                node: GraphNode, id: LaunchAttributeId, out: *mut LaunchAttributeValue
            ) = cuGraphKernelNodeGetAttribute 11000;
            graph_kernel_node_set_attribute(
                node: GraphNode, id: LaunchAttributeId, value: *const LaunchAttributeValue
            ) = cuGraphKernelNodeSetAttribute 11000;
            graph_kernel_node_copy_attributes(to: GraphNode, from: GraphNode)
                = cuGraphKernelNodeCopyAttributes 11000;
            graph_kernel_node_set_params(node: GraphNode, params: *const KernelNodeParams)
                = cuGraphKernelNodeSetParams_v2 12000;
            graph_kernel_node_set_params_v1(node: GraphNode, params: *const KernelNodeParamsV1)
                = cuGraphKernelNodeSetParams 10000;
            graph_memcpy_node_set_params(node: GraphNode, params: *const Memcpy3d)
                = cuGraphMemcpyNodeSetParams 10000;
            graph_memset_node_set_params(node: GraphNode, params: *const MemsetNodeParams)
                = cuGraphMemsetNodeSetParams 10000;
            graph_host_node_set_params(node: GraphNode, params: *const HostNodeParams)
                = cuGraphHostNodeSetParams 10000;
            graph_event_record_node_set_event(node: GraphNode, event: Event)
                = cuGraphEventRecordNodeSetEvent 11010;
            graph_event_wait_node_set_event(node: GraphNode, event: Event)
                = cuGraphEventWaitNodeSetEvent 11010;
            graph_add_batch_mem_op_node(
                out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize,
                params: *const BatchMemOpNodeParams
            ) = cuGraphAddBatchMemOpNode 11070;
            graph_batch_mem_op_node_get_params(node: GraphNode, out: *mut BatchMemOpNodeParams)
                = cuGraphBatchMemOpNodeGetParams 11070;
            graph_batch_mem_op_node_set_params(node: GraphNode, params: *const BatchMemOpNodeParams)
                = cuGraphBatchMemOpNodeSetParams 11070;
            graph_exec_batch_mem_op_node_set_params(
                exec: GraphExec, node: GraphNode, params: *const BatchMemOpNodeParams
            ) = cuGraphExecBatchMemOpNodeSetParams 11070;
            graph_conditional_handle_create(
                out: *mut ConditionalHandle, graph: Graph, context: Context, default: u32, flags: u32
            ) = cuGraphConditionalHandleCreate 12030;

            // The error log
            logs_register_callback(
                callback: *const c_void, data: *mut c_void, out: *mut LogsCallback
            ) = cuLogsRegisterCallback 12080;
            logs_unregister_callback(callback: LogsCallback) = cuLogsUnregisterCallback 12080;

            // User objects
            user_object_create(
                out: *mut UserObject, data: *mut c_void, destroy: HostFn, count: u32, flags: u32
            ) = cuUserObjectCreate 11030;
            user_object_retain(object: UserObject, count: u32) = cuUserObjectRetain 11030;
            user_object_release(object: UserObject, count: u32) = cuUserObjectRelease 11030;
            graph_retain_user_object(graph: Graph, object: UserObject, count: u32, flags: u32)
                = cuGraphRetainUserObject 11030;
            graph_release_user_object(graph: Graph, object: UserObject, count: u32)
                = cuGraphReleaseUserObject 11030;

            // Executable graphs
            graph_instantiate_with_flags(out: *mut GraphExec, graph: Graph, flags: u64)
                = cuGraphInstantiateWithFlags 11040;
            graph_instantiate_with_params(
                out: *mut GraphExec, graph: Graph, params: *mut GraphInstantiateParams
            ) = cuGraphInstantiateWithParams 12000 + ptsz;
            graph_instantiate_v2(
                out: *mut GraphExec, graph: Graph, error_node: *mut GraphNode, log: *mut c_char,
                capacity: usize
            ) = cuGraphInstantiate_v2 11000, cuGraphInstantiate 10000;
            graph_exec_destroy(exec: GraphExec) = cuGraphExecDestroy 10000;
            graph_exec_get_flags(exec: GraphExec, out: *mut u64) = cuGraphExecGetFlags 12000;
            graph_upload(exec: GraphExec, stream: Stream) = cuGraphUpload 11010 + ptsz;
            graph_launch(exec: GraphExec, stream: Stream) = cuGraphLaunch 10000 + ptsz;
            graph_exec_update(exec: GraphExec, graph: Graph, info: *mut GraphUpdateInfo)
                = cuGraphExecUpdate_v2 12000;
            graph_exec_update_v1(
                exec: GraphExec, graph: Graph, error_node: *mut GraphNode,
                result: *mut UpdateResult
            ) = cuGraphExecUpdate 10020;
            graph_exec_node_set_params(
                exec: GraphExec, node: GraphNode, params: *mut GraphNodeParams
            ) = cuGraphExecNodeSetParams 12020;
            graph_exec_kernel_node_set_params(
                exec: GraphExec, node: GraphNode, params: *const KernelNodeParams
            ) = cuGraphExecKernelNodeSetParams_v2 12000;
            graph_exec_kernel_node_set_params_v1(
                exec: GraphExec, node: GraphNode, params: *const KernelNodeParamsV1
            ) = cuGraphExecKernelNodeSetParams 10010;
            graph_exec_memcpy_node_set_params(
                exec: GraphExec, node: GraphNode, params: *const Memcpy3d, context: Context
            ) = cuGraphExecMemcpyNodeSetParams 10020;
            graph_exec_memset_node_set_params(
                exec: GraphExec, node: GraphNode, params: *const MemsetNodeParams, context: Context
            ) = cuGraphExecMemsetNodeSetParams 10020;
            graph_exec_host_node_set_params(
                exec: GraphExec, node: GraphNode, params: *const HostNodeParams
            ) = cuGraphExecHostNodeSetParams 10020;
            graph_exec_child_graph_node_set_params(exec: GraphExec, node: GraphNode, child: Graph)
                = cuGraphExecChildGraphNodeSetParams 11010;
            graph_exec_event_record_node_set_event(exec: GraphExec, node: GraphNode, event: Event)
                = cuGraphExecEventRecordNodeSetEvent 11010;
            graph_exec_event_wait_node_set_event(exec: GraphExec, node: GraphNode, event: Event)
                = cuGraphExecEventWaitNodeSetEvent 11010;
            graph_node_set_enabled(exec: GraphExec, node: GraphNode, enabled: u32)
                = cuGraphNodeSetEnabled 11060;
            graph_node_get_enabled(exec: GraphExec, node: GraphNode, out: *mut u32)
                = cuGraphNodeGetEnabled 11060;
            device_graph_mem_trim(device: Device) = cuDeviceGraphMemTrim 11040;
        }
    };
}
