//! Graphs and their edges.

use std::fmt::Write;
use std::ptr::null_mut;

use super::prelude::*;
use crate::graph::{Node, Operation};

pub(crate) fn graph_create(out: Out<Graph>, flags: u32) -> Result {
    let mut driver = Driver::lock()?;
    valid(flags == 0)?;
    let creator = driver.contexts.current_regular();
    out.set(driver.graphs.create_graph(creator))
}

pub(crate) fn graph_clone(out: Out<Graph>, graph: Graph) -> Result {
    out.set(Driver::lock()?.graph_editor().clone_graph(graph, 0)?)
}

fn is_being_captured(driver: &Driver, graph: Graph) -> bool {
    driver
        .captures
        .iter()
        .any(|(_, capture)| capture.graph == graph)
}

pub(crate) fn graph_destroy(graph: Graph) -> Result {
    let mut driver = Driver::lock()?;
    valid(driver.graphs.get(graph)?.depth == 0)?;
    require(!is_being_captured(&driver, graph), Status::ILLEGAL_STATE)?;
    driver.graph_editor().remove_graph(graph);
    Ok(())
}

pub(crate) fn graph_destroy_node(node: GraphNode) -> Result {
    let mut driver = Driver::lock()?;
    let &Node {
        graph,
        ref operation,
        ..
    } = driver.graphs.node(node)?;
    require(!operation.manages_memory(), Status::NOT_SUPPORTED)?;
    require(!is_being_captured(&driver, graph), Status::ILLEGAL_STATE)?;
    driver.graph_editor().remove_nodes(graph, &[node]);
    Ok(())
}

pub(crate) fn graph_conditional_handle_create(
    out: Out<ConditionalHandle>,
    graph: Graph,
    context: Context,
    default: u32,
    flags: u32,
) -> Result {
    const ASSIGN_DEFAULT: u32 = 1;
    let mut driver = Driver::lock()?;
    valid(flags & !ASSIGN_DEFAULT == 0)?;
    let context = driver.contexts.or_current(context)?;
    let default = (flags == ASSIGN_DEFAULT).then_some(default);
    out.set(driver.graphs.create_condition(graph, context, default)?)
}

pub(crate) fn graph_node_find_in_clone(
    out: Out<GraphNode>,
    node: GraphNode,
    clone: Graph,
) -> Result {
    let driver = Driver::lock()?;
    let copy = *driver
        .graphs
        .get(clone)?
        .clones
        .get(&node)
        .ok_or(Status::INVALID_VALUE)?;
    driver.graphs.node(copy)?;
    out.set(copy)
}

/// Answers a query for a list. `count` brings the array's capacity, and takes back the length.
unsafe fn give_list(items: &[GraphNode], out: *mut GraphNode, count: &mut usize) -> Result {
    if out.is_null() {
        *count = items.len();
        return Ok(());
    }
    // SAFETY: the caller gives the array's capacity.
    unsafe { write_array(out, *count, items.iter().copied()) };
    *count = items.len().min(*count);
    Ok(())
}

/// Answers a query for some edges' data. Only a caller who asks for no nodes may leave out data that
/// is not the default.
unsafe fn give_edge_data(
    data: &[GraphEdgeData],
    nodes: *mut GraphNode,
    out: *mut GraphEdgeData,
    capacity: usize,
) -> Result {
    let is_lossy = out.is_null() && !nodes.is_null() && !are_plain(data);
    require(!is_lossy, Status::LOSSY_QUERY)?;
    // SAFETY: the caller gives the array's capacity.
    unsafe { write_array(out, capacity, data.iter().copied()) };
    Ok(())
}

fn are_plain(edges: &[GraphEdgeData]) -> bool {
    edges.iter().all(|&edge| edge == GraphEdgeData::default())
}

/// Views an array of edges' data, which is null if all are ordinary.
pub(super) unsafe fn edge_data<'a>(
    edges: *const GraphEdgeData,
    count: usize,
) -> &'a [GraphEdgeData] {
    // SAFETY: the caller gives the array's length.
    unsafe { array(edges, count) }.unwrap_or_default()
}

/// Refuses programmatic edges. The array may be null.
pub(super) unsafe fn check_plain_edges(edges: *const GraphEdgeData, count: usize) -> Result {
    // SAFETY: the contract is the same.
    let edges = unsafe { edge_data(edges, count) };
    require(are_plain(edges), Status::NOT_SUPPORTED)
}

pub(crate) unsafe fn graph_get_nodes(
    graph: Graph,
    out: *mut GraphNode,
    count: &mut usize,
) -> Result {
    // SAFETY: the contract is the same.
    unsafe { give_list(&Driver::lock()?.graphs.get(graph)?.nodes, out, count) }
}

pub(crate) unsafe fn graph_get_root_nodes(
    graph: Graph,
    out: *mut GraphNode,
    count: &mut usize,
) -> Result {
    let driver = Driver::lock()?;
    let mut roots = driver.graphs.get(graph)?.nodes.clone();
    roots.retain(|&node| {
        driver
            .graphs
            .node(node)
            .is_ok_and(|node| node.dependencies.is_empty())
    });
    // SAFETY: the contract is the same.
    unsafe { give_list(&roots, out, count) }
}

pub(crate) unsafe fn graph_get_edges(
    graph: Graph,
    from: *mut GraphNode,
    to: *mut GraphNode,
    count: &mut usize,
) -> Result {
    // SAFETY: the contract is the same.
    unsafe { graph_get_edges_v2(graph, from, to, null_mut(), count) }
}

pub(crate) unsafe fn graph_get_edges_v2(
    graph: Graph,
    from: *mut GraphNode,
    to: *mut GraphNode,
    edges: *mut GraphEdgeData,
    count: &mut usize,
) -> Result {
    let graphs = &Driver::lock()?.graphs;
    valid(from.is_null() == to.is_null())?;
    let mut starts = Vec::new();
    let mut ends = Vec::new();
    let mut data = Vec::new();
    for &node in &graphs.get(graph)?.nodes {
        for &dependency in &graphs.node(node)?.dependencies {
            starts.push(dependency);
            ends.push(node);
            data.push(graphs.edge_data(dependency, node));
        }
    }
    // SAFETY: the arrays have the capacity that `count` brings.
    unsafe {
        give_edge_data(&data, from, edges, *count)?;
        give_list(&starts, from, &mut count.clone()).and(give_list(&ends, to, count))
    }
}

/// Defines both versions of a query for a node's neighbours.
macro_rules! neighbour_queries {
    ($($name:ident, $name_v2:ident: $list:ident, $edge:expr;)*) => {$(
        pub(crate) unsafe fn $name(node: GraphNode, out: *mut GraphNode, count: &mut usize) -> Result {
            // SAFETY: the contract is the same.
            unsafe { $name_v2(node, out, null_mut(), count) }
        }

        pub(crate) unsafe fn $name_v2(
            node: GraphNode,
            out: *mut GraphNode,
            edges: *mut GraphEdgeData,
            count: &mut usize,
        ) -> Result {
            let graphs = &Driver::lock()?.graphs;
            let neighbours = &graphs.node(node)?.$list;
            let ends = neighbours.iter().map(|&neighbour| $edge(node, neighbour));
            let data: Vec<_> = ends.map(|(from, to)| graphs.edge_data(from, to)).collect();
            // SAFETY: the arrays have the capacity that `count` brings.
            unsafe {
                give_edge_data(&data, out, edges, *count)?;
                give_list(neighbours, out, count)
            }
        }
    )*};
}

neighbour_queries! {
    graph_node_get_dependencies, graph_node_get_dependencies_v2:
        dependencies, |node, dependency| (dependency, node);
    graph_node_get_dependent_nodes, graph_node_get_dependent_nodes_v2:
        dependents, |node, dependent| (node, dependent);
}

/// Defines both versions of a call that makes edges present or absent.
macro_rules! edge_edits {
    ($($name:ident, $name_v2:ident: $present:literal;)*) => {$(
        pub(crate) unsafe fn $name(
            graph: Graph,
            from: *const GraphNode,
            to: *const GraphNode,
            count: usize,
        ) -> Result {
            // SAFETY: the contract is the same.
            unsafe { $name_v2(graph, from, to, std::ptr::null(), count) }
        }

        pub(crate) unsafe fn $name_v2(
            graph: Graph,
            from: *const GraphNode,
            to: *const GraphNode,
            edges: *const GraphEdgeData,
            count: usize,
        ) -> Result {
            // SAFETY: the caller gives the arrays' length.
            unsafe {
                let data = edge_data(edges, count);
                set_edges(graph, array(from, count)?, array(to, count)?, data, $present)
            }
        }
    )*};
}

edge_edits! {
    graph_add_dependencies, graph_add_dependencies_v2: true;
    graph_remove_dependencies, graph_remove_dependencies_v2: false;
}

fn set_edges(
    graph: Graph,
    from: &[GraphNode],
    to: &[GraphNode],
    data: &[GraphEdgeData],
    present: bool,
) -> Result {
    let graphs = &mut Driver::lock()?.graphs;
    let edges: Vec<_> = from.iter().copied().zip(to.iter().copied()).collect();
    for (&(from, to), &data) in edges.iter().zip(data) {
        graphs.check_edge(from, graphs.node(to)?.operation.kind(), data)?;
    }
    graphs.set_edges(graph, &edges, present)?;
    for (&(from, to), &data) in edges.iter().zip(data).filter(|_| present) {
        graphs.set_edge_data(from, to, data)?;
    }
    Ok(())
}

pub(crate) fn graph_debug_dot_print(graph: Graph, path: &CStr, _flags: u32) -> Result {
    let driver = Driver::lock()?;
    let mut dot = String::from("digraph {\n");
    for &handle in &driver.graphs.get(graph)?.nodes {
        let node = driver.graphs.node(handle)?;
        // A kernel's name is a PTX identifier, which needs no escaping.
        let label = match &node.operation {
            Operation::Work(work) => work.kernel_name().unwrap_or(work.noun()),
            Operation::Empty => "empty",
            Operation::Record(_) => "event record",
            Operation::Wait(_) => "event wait",
            Operation::Child(_) => "child graph",
            Operation::MemOps(_) => "memory operations",
            Operation::Conditional(_) => "conditional",
        };
        let _ = writeln!(dot, "    n{} [label=\"{label}\"]", handle.0);
        for dependency in &node.dependencies {
            let _ = writeln!(dot, "    n{} -> n{}", dependency.0, handle.0);
        }
    }
    drop(driver);
    std::fs::write(path_of(path)?, dot + "}\n").map_err(|_| Status::OPERATING_SYSTEM)
}
