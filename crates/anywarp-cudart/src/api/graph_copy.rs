//! The nodes of graphs that copy memory.
//!
//! A copy may be 3D, linear, to a symbol or from one. Each is turned into a [`Copy3d`], which a
//! [`CopyNodeUpdate`] then puts into a new node, an existing node or an executable graph.

use super::copy::{Direction, LinearCopy};
use super::copy_3d::Copy3d;
use super::prelude::*;

/// What to do with a copy's description.
enum CopyNodeUpdate {
    /// Add a node: where to put its handle, its graph, and the nodes that it follows.
    New(*mut GraphNode, Graph, *const GraphNode, usize),
    /// Change a node of a graph.
    Node(GraphNode),
    /// Change a node of an executable graph.
    Exec(GraphExec, GraphNode),
}

impl CopyNodeUpdate {
    /// # Safety
    ///
    /// The update's pointers must be valid, and so must the copy's whenever the graph runs.
    unsafe fn set(self, driver: &Table, copy: Copy3d) -> Result {
        let copy = copy.for_driver()?;
        let context = session::current_context(driver)?;
        // SAFETY: the contract is the same.
        Ok(unsafe {
            match self {
                Self::New(out, graph, after, count) => {
                    driver.graph_add_memcpy_node(out, graph, after, count, &copy, context)
                }
                Self::Node(node) => driver.graph_memcpy_node_set_params(node, &copy),
                Self::Exec(exec, node) => {
                    driver.graph_exec_memcpy_node_set_params(exec, node, &copy, context)
                }
            }
        }?)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphMemcpyNodeGetParams(node: GraphNode, out: *mut Copy3d) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let copy = fetch(|out| driver.graph_memcpy_node_get_params(node, out))?;
        put(out, Copy3d::from_driver(copy))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphAddMemcpyNode(
    out: *mut GraphNode,
    graph: Graph,
    after: *const GraphNode,
    count: usize,
    copy: *const Copy3d,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        CopyNodeUpdate::New(out, graph, after, count).set(driver, given(copy)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphAddMemcpyNode1D(
    out: *mut GraphNode,
    graph: Graph,
    after: *const GraphNode,
    count: usize,
    dst: DevicePtr,
    src: DevicePtr,
    bytes: usize,
    direction: Direction,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let copy = LinearCopy::new(dst, src, bytes, direction);
        CopyNodeUpdate::New(out, graph, after, count).set(driver, copy.into())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphAddMemcpyNodeToSymbol(
    out: *mut GraphNode,
    graph: Graph,
    after: *const GraphNode,
    count: usize,
    symbol: Symbol,
    src: DevicePtr,
    bytes: usize,
    offset: usize,
    direction: Direction,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let copy = LinearCopy::to_symbol(driver, symbol, src, bytes, offset, direction)?;
        CopyNodeUpdate::New(out, graph, after, count).set(driver, copy.into())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphAddMemcpyNodeFromSymbol(
    out: *mut GraphNode,
    graph: Graph,
    after: *const GraphNode,
    count: usize,
    dst: DevicePtr,
    symbol: Symbol,
    bytes: usize,
    offset: usize,
    direction: Direction,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let copy = LinearCopy::from_symbol(driver, dst, symbol, bytes, offset, direction)?;
        CopyNodeUpdate::New(out, graph, after, count).set(driver, copy.into())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphMemcpyNodeSetParams(node: GraphNode, copy: *const Copy3d) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe { CopyNodeUpdate::Node(node).set(driver, given(copy)?) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphMemcpyNodeSetParams1D(
    node: GraphNode,
    dst: DevicePtr,
    src: DevicePtr,
    bytes: usize,
    direction: Direction,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let copy = LinearCopy::new(dst, src, bytes, direction);
        CopyNodeUpdate::Node(node).set(driver, copy.into())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphMemcpyNodeSetParamsToSymbol(
    node: GraphNode,
    symbol: Symbol,
    src: DevicePtr,
    bytes: usize,
    offset: usize,
    direction: Direction,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let copy = LinearCopy::to_symbol(driver, symbol, src, bytes, offset, direction)?;
        CopyNodeUpdate::Node(node).set(driver, copy.into())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphMemcpyNodeSetParamsFromSymbol(
    node: GraphNode,
    dst: DevicePtr,
    symbol: Symbol,
    bytes: usize,
    offset: usize,
    direction: Direction,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let copy = LinearCopy::from_symbol(driver, dst, symbol, bytes, offset, direction)?;
        CopyNodeUpdate::Node(node).set(driver, copy.into())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphExecMemcpyNodeSetParams(
    exec: GraphExec,
    node: GraphNode,
    copy: *const Copy3d,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe { CopyNodeUpdate::Exec(exec, node).set(driver, given(copy)?) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphExecMemcpyNodeSetParams1D(
    exec: GraphExec,
    node: GraphNode,
    dst: DevicePtr,
    src: DevicePtr,
    bytes: usize,
    direction: Direction,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let copy = LinearCopy::new(dst, src, bytes, direction);
        CopyNodeUpdate::Exec(exec, node).set(driver, copy.into())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphExecMemcpyNodeSetParamsToSymbol(
    exec: GraphExec,
    node: GraphNode,
    symbol: Symbol,
    src: DevicePtr,
    bytes: usize,
    offset: usize,
    direction: Direction,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let copy = LinearCopy::to_symbol(driver, symbol, src, bytes, offset, direction)?;
        CopyNodeUpdate::Exec(exec, node).set(driver, copy.into())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGraphExecMemcpyNodeSetParamsFromSymbol(
    exec: GraphExec,
    node: GraphNode,
    dst: DevicePtr,
    symbol: Symbol,
    bytes: usize,
    offset: usize,
    direction: Direction,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        let copy = LinearCopy::from_symbol(driver, dst, symbol, bytes, offset, direction)?;
        CopyNodeUpdate::Exec(exec, node).set(driver, copy.into())
    })
}
