//! Instantiating, updating and launching graphs.

use super::prelude::*;
use crate::graph::AUTO_FREE_ON_LAUNCH;

const INSTANTIATE_FLAGS: u64 = 0xf;
const UPLOAD: u64 = 0x2;
const DEVICE_LAUNCH: u64 = 0x4;
/// The flags that an executable reports having.
const KEPT_FLAGS: u64 = AUTO_FREE_ON_LAUNCH | DEVICE_LAUNCH;

/// The host can launch a graph that is for the device. A kernel that would is refused, since that
/// takes the device runtime.
fn instantiate(out: Out<GraphExec>, graph: Graph, flags: u64) -> Result {
    let mut driver = Driver::lock()?;
    driver.contexts.current()?;
    valid(flags & !INSTANTIATE_FLAGS == 0)?;
    if flags & DEVICE_LAUNCH != 0 {
        valid(flags & AUTO_FREE_ON_LAUNCH == 0 && !driver.graphs.get(graph)?.nodes.is_empty())?;
    }
    out.set(driver.graphs.instantiate(graph, flags & KEPT_FLAGS)?)
}

pub(crate) fn graph_instantiate_with_flags(
    out: Out<GraphExec>,
    graph: Graph,
    flags: u64,
) -> Result {
    // An upload needs a stream, which only the call with parameters has.
    valid(flags & UPLOAD == 0)?;
    instantiate(out, graph, flags)
}

pub(crate) fn graph_instantiate_with_params(
    out: Out<GraphExec>,
    graph: Graph,
    params: &mut GraphInstantiateParams,
) -> Result {
    let outcome = instantiate(out, graph, params.flags);
    params.error_node = GraphNode::NULL;
    params.result = outcome.is_err().into();
    outcome
}

pub(crate) unsafe fn graph_instantiate_v2(
    out: Out<GraphExec>,
    graph: Graph,
    error_node: Option<Out<GraphNode>>,
    log: *mut c_char,
    capacity: usize,
) -> Result {
    error_node.set(GraphNode::NULL)?;
    // SAFETY: the caller gives the buffer's capacity.
    unsafe { write_text(log, capacity, "") };
    graph_instantiate_with_flags(out, graph, 0)
}

pub(crate) fn graph_exec_destroy(exec: GraphExec) -> Result {
    Driver::lock()?.graph_editor().destroy_executable(exec)
}

pub(crate) fn graph_exec_get_flags(exec: GraphExec, out: Out<u64>) -> Result {
    out.set(Driver::lock()?.graphs.executable(exec)?.flags)
}

pub(crate) fn graph_upload(exec: GraphExec, stream: Stream) -> Result {
    Driver::lock_stream(stream)?
        .0
        .graphs
        .executable(exec)
        .map(drop)
}

pub(crate) fn graph_launch(exec: GraphExec, stream: Stream) -> Result {
    let (mut driver, target) = Driver::lock_to_enqueue(stream)?;
    driver.recorder().forbid_if_capturing(target)?;
    driver.graph_launcher().launch_executable(exec, target)
}

pub(crate) fn graph_exec_update(
    exec: GraphExec,
    graph: Graph,
    out: Out<GraphUpdateInfo>,
) -> Result {
    let info = Driver::lock()?.graphs.update_executable(exec, graph)?;
    out.set(info)?;
    require(
        info.result == UpdateResult::SUCCESS,
        Status::GRAPH_EXEC_UPDATE_FAILURE,
    )
}

pub(crate) fn graph_exec_update_v1(
    exec: GraphExec,
    graph: Graph,
    error_node: Option<Out<GraphNode>>,
    result: Option<Out<UpdateResult>>,
) -> Result {
    let info = Driver::lock()?.graphs.update_executable(exec, graph)?;
    error_node.set(info.error_node)?;
    result.set(info.result)?;
    require(
        info.result == UpdateResult::SUCCESS,
        Status::GRAPH_EXEC_UPDATE_FAILURE,
    )
}

pub(crate) fn graph_node_set_enabled(exec: GraphExec, node: GraphNode, enabled: u32) -> Result {
    *Driver::lock()?.graphs.node_enabled_flag(exec, node)? = enabled != 0;
    Ok(())
}

pub(crate) fn graph_node_get_enabled(exec: GraphExec, node: GraphNode, out: Out<u32>) -> Result {
    out.set((*Driver::lock()?.graphs.node_enabled_flag(exec, node)?).into())
}

pub(crate) fn device_graph_mem_trim(device: Device) -> Result {
    let mut driver = Driver::lock()?;
    driver.devices.get(device)?;
    driver.allocator().trim_graph_memory();
    Ok(())
}
