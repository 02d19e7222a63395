//! Graphs. Only nodes that name a kernel, a copy or a context differ from the driver's.

use super::copy_3d::Copy3d;
use super::prelude::*;

forward! {
    in_context:
    cudaGraphCreate = graph_create(out: *mut Graph, flags: u32);
    cudaGraphClone = graph_clone(out: *mut Graph, graph: Graph);
    cudaGraphDestroy = graph_destroy(graph: Graph);
    cudaGraphDestroyNode = graph_destroy_node(node: GraphNode);
    cudaGraphNodeFindInClone = graph_node_find_in_clone(
        out: *mut GraphNode, node: GraphNode, clone: Graph
    );
    cudaGraphNodeGetType = graph_node_get_type(node: GraphNode, out: *mut NodeType);
    cudaGraphGetNodes = graph_get_nodes(graph: Graph, out: *mut GraphNode, count: *mut usize);
    cudaGraphGetRootNodes = graph_get_root_nodes(
        graph: Graph, out: *mut GraphNode, count: *mut usize
    );
    cudaGraphDebugDotPrint = graph_debug_dot_print(graph: Graph, path: *const c_char, flags: u32);
    cudaGraphAddEmptyNode = graph_add_empty_node(
        out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize
    );
    cudaGraphAddHostNode = graph_add_host_node(
        out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize,
        params: *const HostNodeParams
    );
    cudaGraphAddChildGraphNode = graph_add_child_graph_node(
        out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize, child: Graph
    );
    cudaGraphAddEventRecordNode = graph_add_event_record_node(
        out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize, event: Event
    );
    cudaGraphAddEventWaitNode = graph_add_event_wait_node(
        out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize, event: Event
    );
    cudaGraphAddMemAllocNode = graph_add_mem_alloc_node(
        out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize,
        params: *mut MemAllocNodeParams
    );
    cudaGraphAddMemFreeNode = graph_add_mem_free_node(
        out: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize, address: DevicePtr
    );
    cudaGraphKernelNodeGetAttribute = graph_kernel_node_get_attribute(
        node: GraphNode, id: LaunchAttributeId, out: *mut LaunchAttributeValue
    );
    cudaGraphKernelNodeSetAttribute = graph_kernel_node_set_attribute(
        node: GraphNode, id: LaunchAttributeId, value: *const LaunchAttributeValue
    );
    cudaGraphKernelNodeCopyAttributes = graph_kernel_node_copy_attributes(
        to: GraphNode, from: GraphNode
    );
    cudaGraphMemsetNodeGetParams = graph_memset_node_get_params(
        node: GraphNode, out: *mut MemsetNodeParams
    );
    cudaGraphHostNodeGetParams = graph_host_node_get_params(
        node: GraphNode, out: *mut HostNodeParams
    );
    cudaGraphChildGraphNodeGetGraph = graph_child_graph_node_get_graph(
        node: GraphNode, out: *mut Graph
    );
    cudaGraphEventRecordNodeGetEvent = graph_event_record_node_get_event(
        node: GraphNode, out: *mut Event
    );
    cudaGraphEventWaitNodeGetEvent = graph_event_wait_node_get_event(
        node: GraphNode, out: *mut Event
    );
    cudaGraphMemAllocNodeGetParams = graph_mem_alloc_node_get_params(
        node: GraphNode, out: *mut MemAllocNodeParams
    );
    cudaGraphMemFreeNodeGetParams = graph_mem_free_node_get_params(
        node: GraphNode, out: *mut DevicePtr
    );
    cudaGraphMemsetNodeSetParams = graph_memset_node_set_params(
        node: GraphNode, params: *const MemsetNodeParams
    );
    cudaGraphHostNodeSetParams = graph_host_node_set_params(
        node: GraphNode, params: *const HostNodeParams
    );
    cudaGraphEventRecordNodeSetEvent = graph_event_record_node_set_event(
        node: GraphNode, event: Event
    );
    cudaGraphEventWaitNodeSetEvent = graph_event_wait_node_set_event(node: GraphNode, event: Event);
    cudaGraphInstantiate = graph_instantiate_with_flags(
        out: *mut GraphExec, graph: Graph, flags: u64
    );
    cudaGraphInstantiateWithFlags = graph_instantiate_with_flags(
        out: *mut GraphExec, graph: Graph, flags: u64
    );
    cudaGraphInstantiateWithParams + ptsz = graph_instantiate_with_params(
        out: *mut GraphExec, graph: Graph, params: *mut GraphInstantiateParams
    );
    cudaGraphExecDestroy = graph_exec_destroy(exec: GraphExec);
    cudaGraphExecGetFlags = graph_exec_get_flags(exec: GraphExec, out: *mut u64);
    cudaGraphUpload + ptsz = graph_upload(exec: GraphExec, stream: Stream);
    cudaGraphLaunch + ptsz = graph_launch(exec: GraphExec, stream: Stream);
    cudaGraphExecUpdate = graph_exec_update(
        exec: GraphExec, graph: Graph, info: *mut GraphUpdateInfo
    );
    cudaGraphExecHostNodeSetParams = graph_exec_host_node_set_params(
        exec: GraphExec, node: GraphNode, params: *const HostNodeParams
    );
    cudaGraphExecChildGraphNodeSetParams = graph_exec_child_graph_node_set_params(
        exec: GraphExec, node: GraphNode, child: Graph
    );
    cudaGraphExecEventRecordNodeSetEvent = graph_exec_event_record_node_set_event(
        exec: GraphExec, node: GraphNode, event: Event
    );
    cudaGraphExecEventWaitNodeSetEvent = graph_exec_event_wait_node_set_event(
        exec: GraphExec, node: GraphNode, event: Event
    );
    cudaGraphNodeSetEnabled = graph_node_set_enabled(
        exec: GraphExec, node: GraphNode, enabled: u32
    );
    cudaGraphNodeGetEnabled = graph_node_get_enabled(
        exec: GraphExec, node: GraphNode, out: *mut u32
    );
    cudaDeviceGraphMemTrim = device_graph_mem_trim(device: Device);
    cudaUserObjectCreate = user_object_create(
        out: *mut UserObject, data: *mut c_void, destroy: HostFn, count: u32, flags: u32
    );
    cudaUserObjectRetain = user_object_retain(object: UserObject, count: u32);
    cudaUserObjectRelease = user_object_release(object: UserObject, count: u32);
    cudaGraphRetainUserObject = graph_retain_user_object(
        graph: Graph, object: UserObject, count: u32, flags: u32
    );
    cudaGraphReleaseUserObject = graph_release_user_object(
        graph: Graph, object: UserObject, count: u32
    );
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphConditionalHandleCreate(
    out: *mut ConditionalHandle,
    graph: Graph,
    default: u32,
    flags: u32,
) -> Error {
    // SAFETY: the API's contract makes the caller's pointer valid.
    in_context(|driver| unsafe {
        let context = session::current_context(driver)?;
        Ok(driver.graph_conditional_handle_create(out, graph, context, default, flags)?)
    })
}

/// `cudaKernelNodeParams`: the driver's first version, with a symbol for its function.
type KernelParams = KernelNodeParamsV1;

fn kernel_for_driver(driver: &Table, params: KernelParams) -> Result<KernelNodeParams> {
    let function = registry::function(driver, params.function.0)?;
    let launch = KernelParams { function, ..params };
    Ok(KernelNodeParams {
        launch,
        ..Default::default()
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphAddKernelNode(
    out: *mut GraphNode,
    graph: Graph,
    after: *const GraphNode,
    count: usize,
    params: *const KernelParams,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let params = kernel_for_driver(driver, given(params)?)?;
        Ok(driver.graph_add_kernel_node(out, graph, after, count, &params)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphKernelNodeGetParams(
    node: GraphNode,
    out: *mut KernelParams,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let launch = fetch(|out| driver.graph_kernel_node_get_params(node, out))?.launch;
        let function = Function(registry::symbol_of(driver, launch.function));
        put(out, KernelParams { function, ..launch })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphKernelNodeSetParams(
    node: GraphNode,
    params: *const KernelParams,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let params = kernel_for_driver(driver, given(params)?)?;
        Ok(driver.graph_kernel_node_set_params(node, &params)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphExecKernelNodeSetParams(
    exec: GraphExec,
    node: GraphNode,
    params: *const KernelParams,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let params = kernel_for_driver(driver, given(params)?)?;
        Ok(driver.graph_exec_kernel_node_set_params(exec, node, &params)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphAddMemsetNode(
    out: *mut GraphNode,
    graph: Graph,
    after: *const GraphNode,
    count: usize,
    params: *const MemsetNodeParams,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let context = session::current_context(driver)?;
        Ok(driver.graph_add_memset_node(out, graph, after, count, params, context)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphExecMemsetNodeSetParams(
    exec: GraphExec,
    node: GraphNode,
    params: *const MemsetNodeParams,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let context = session::current_context(driver)?;
        Ok(driver.graph_exec_memset_node_set_params(exec, node, params, context)?)
    })
}

/// `cudaMemcpyNodeParams`, or with the driver's kind of copy, `CUDA_MEMCPY_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
struct CopyNode<T> {
    flags: [c_int; 2],
    /// Reserved in the runtime's.
    context: Context,
    copy: T,
}

/// `CUDA_MEMSET_NODE_PARAMS_v2`.
#[repr(C)]
struct MemsetNode(MemsetNodeParams, Context);

/// Runs a driver call on the parameters of a node of any kind.
///
/// # Safety
///
/// `params` must be null, or a `cudaGraphNodeParams`.
unsafe fn with_node_params(
    params: *mut GraphNodeParams,
    call: impl FnOnce(&Table, *mut GraphNodeParams) -> Result<(), CallError>,
) -> Error {
    // SAFETY: the kind says which member of the union is in use, and each of ours fits in it.
    in_context(|driver| unsafe {
        let theirs = given(params)?;
        let mut ours = GraphNodeParams {
            kind: theirs.kind,
            ..Default::default()
        };
        let from = theirs.params.as_ptr();
        let to = ours.params.as_mut_ptr();
        let context = session::current_context(driver)?;
        match theirs.kind {
            NodeType::KERNEL => put(to.cast(), kernel_for_driver(driver, *from.cast())?)?,
            NodeType::MEMSET => put(to.cast(), MemsetNode(*from.cast(), context))?,
            NodeType::MEMCPY => {
                let CopyNode::<Copy3d> { flags, copy, .. } = *from.cast();
                let copy = copy.for_driver()?;
                put(
                    to.cast(),
                    CopyNode {
                        flags,
                        context,
                        copy,
                    },
                )?;
            }
            // The runtime's lacks the context, and takes back the bodies.
            NodeType::CONDITIONAL => {
                let conditional = ConditionalNodeParams {
                    context,
                    ..*from.cast()
                };
                put(to.cast(), conditional)?;
                call(driver, &mut ours)?;
                let bodies = (*ours.params.as_ptr().cast::<ConditionalNodeParams>()).bodies;
                let result = (*params)
                    .params
                    .as_mut_ptr()
                    .cast::<ConditionalNodeParams>();
                return put(&raw mut (*result).bodies, bodies);
            }
            // The rest have the driver's layout, and some take results.
            _ => return Ok(call(driver, params)?),
        }
        Ok(call(driver, &mut ours)?)
    })
}

/// `cudaGraphAddNode`, with every argument that either ABI gives it.
///
/// # Safety
///
/// The arguments must be as the CUDA runtime API requires.
pub unsafe fn add_node(
    out: *mut GraphNode,
    graph: Graph,
    after: *const GraphNode,
    edges: *const GraphEdgeData,
    count: usize,
    params: *mut GraphNodeParams,
) -> Error {
    // SAFETY: the contract is the same.
    unsafe {
        with_node_params(params, |driver, params| {
            driver.graph_add_node_v2(out, graph, after, edges, count, params)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphNodeSetParams(
    node: GraphNode,
    params: *mut GraphNodeParams,
) -> Error {
    // SAFETY: the contract is the same.
    unsafe {
        with_node_params(params, |driver, params| {
            driver.graph_node_set_params(node, params)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphExecNodeSetParams(
    exec: GraphExec,
    node: GraphNode,
    params: *mut GraphNodeParams,
) -> Error {
    // SAFETY: the contract is the same.
    unsafe {
        with_node_params(params, |driver, params| {
            driver.graph_exec_node_set_params(exec, node, params)
        })
    }
}
