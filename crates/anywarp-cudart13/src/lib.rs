//! `libcudart.so.13`: the calls that CUDA 13 added or changed. `anywarp-cudart` exports the rest.

#![allow(non_snake_case, reason = "the exports have CUDA's names")]

use std::ffi::c_int;

use anywarp_cudart::{
    Abi, Error, add_node, forward, get_properties, initialised, put, stateless, unserved,
};
use anywarp_sys::*;

forward! {
    in_context:
    cudaMemAdvise = mem_advise_v2(
        address: DevicePtr, bytes: usize, advice: u32, location: MemLocation
    );
    cudaMemPrefetchAsync + ptsz = mem_prefetch_async_v2(
        address: DevicePtr, bytes: usize, location: MemLocation, flags: u32, stream: Stream
    );
    cudaMemcpyBatchAsync + ptsz = memcpy_batch_async_v2(
        dsts: *const DevicePtr, srcs: *const DevicePtr, sizes: *const usize, count: usize,
        attributes: *const MemcpyAttributes, attribute_starts: *const usize, attribute_count: usize,
        stream: Stream
    );
    cudaMemcpy3DBatchAsync + ptsz = memcpy_3d_batch_async_v2(
        count: usize, copies: *const Memcpy3dBatchOp, flags: u64, stream: Stream
    );
    cudaMemGetDefaultMemPool = mem_get_default_mem_pool(
        out: *mut MemPool, location: *const MemLocation, kind: AllocationType
    );
    cudaMemGetMemPool = mem_get_mem_pool(
        out: *mut MemPool, location: *const MemLocation, kind: AllocationType
    );
    cudaMemSetMemPool = mem_set_mem_pool(
        location: *const MemLocation, kind: AllocationType, pool: MemPool
    );
    cudaStreamGetCaptureInfo + ptsz = stream_get_capture_info_v3(
        stream: Stream, status: *mut CaptureStatus, id: *mut u64, graph: *mut Graph,
        after: *mut *const GraphNode, edges: *mut *const GraphEdgeData, count: *mut usize
    );
    cudaStreamUpdateCaptureDependencies + ptsz = stream_update_capture_dependencies_v2(
        stream: Stream, after: *const GraphNode, edges: *const GraphEdgeData, count: usize,
        flags: u32
    );
    cudaGraphGetEdges = graph_get_edges_v2(
        graph: Graph, from: *mut GraphNode, to: *mut GraphNode, edges: *mut GraphEdgeData,
        count: *mut usize
    );
    cudaGraphNodeGetDependencies = graph_node_get_dependencies_v2(
        node: GraphNode, out: *mut GraphNode, edges: *mut GraphEdgeData, count: *mut usize
    );
    cudaGraphNodeGetDependentNodes = graph_node_get_dependent_nodes_v2(
        node: GraphNode, out: *mut GraphNode, edges: *mut GraphEdgeData, count: *mut usize
    );
    cudaGraphAddDependencies = graph_add_dependencies_v2(
        graph: Graph, from: *const GraphNode, to: *const GraphNode, edges: *const GraphEdgeData,
        count: usize
    );
    cudaGraphRemoveDependencies = graph_remove_dependencies_v2(
        graph: Graph, from: *const GraphNode, to: *const GraphNode, edges: *const GraphEdgeData,
        count: usize
    );
}

unserved! {
    __cudaGetProcAddress cudaDeviceGetHostAtomicCapabilities cudaDeviceGetP2PAtomicCapabilities
    cudaLogsCurrent cudaLogsDumpToFile cudaLogsDumpToMemory cudaLogsRegisterCallback
    cudaLogsUnregisterCallback cudaMemDiscardAndPrefetchBatchAsync
    cudaMemDiscardAndPrefetchBatchAsync_ptsz cudaMemDiscardBatchAsync cudaMemDiscardBatchAsync_ptsz
    cudaMemPrefetchBatchAsync cudaMemPrefetchBatchAsync_ptsz
}

// Added after 13.0, up to 13.5.
unserved! {
    cudaDevResourceGenerateDesc cudaDevSmResourceSplit cudaDevSmResourceSplitByCount
    cudaDeviceGetDevResource cudaDeviceGetExecutionCtx cudaExecutionCtxDestroy
    cudaExecutionCtxGetDevResource cudaExecutionCtxGetDevice cudaExecutionCtxGetId
    cudaExecutionCtxRecordEvent cudaExecutionCtxStreamCreate cudaExecutionCtxSynchronize
    cudaExecutionCtxWaitEvent cudaFuncGetParamCount cudaGraphConditionalHandleCreate_v2
    cudaGraphExecGetId cudaGraphGetId cudaGraphNodeGetContainingGraph cudaGraphNodeGetLocalId
    cudaGraphNodeGetParams cudaGraphNodeGetToolsId cudaGreenCtxCreate cudaLaunchHostFunc_v2
    cudaLaunchHostFunc_v2_ptsz cudaMemGetLocationInfo cudaMemcpy3DWithAttributesAsync
    cudaMemcpy3DWithAttributesAsync_ptsz cudaMemcpyWithAttributesAsync
    cudaMemcpyWithAttributesAsync_ptsz cudaStreamBeginRecaptureToGraph
    cudaStreamBeginRecaptureToGraph_ptsz cudaStreamGetDevResource cudaStreamGetDevResource_ptsz
    cudaSubgridCreate cudaSubgridWorkerGridCreate cudaSubgridWorksetCreate
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaRuntimeGetVersion(out: *mut c_int) -> Error {
    // SAFETY: the caller gives a place for the result.
    stateless(|| unsafe { put(out, 13000) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetDeviceProperties(out: *mut u8, device: Device) -> Error {
    // SAFETY: the caller gives a place for this ABI's structure.
    initialised(|driver| unsafe {
        get_properties(driver, out, Abi::Cuda13.properties_size(), device)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphAddNode(
    out: *mut GraphNode,
    graph: Graph,
    after: *const GraphNode,
    edges: *const GraphEdgeData,
    count: usize,
    params: *mut GraphNodeParams,
) -> Error {
    // SAFETY: the contract is the same.
    unsafe { add_node(out, graph, after, edges, count, params) }
}
