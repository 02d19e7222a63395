//! Graphs and their edges.

use std::fmt::Write;

use super::prelude::*;
use crate::graph::{Node, Operation};
use crate::work::Work;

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

/// Answers a query for edges' data, which is the default for all of ours.
unsafe fn give_plain_edges(out: *mut GraphEdgeData, capacity: usize) {
    // SAFETY: the caller gives the array's capacity.
    unsafe { write_array(out, capacity, []) };
}

/// Refuses programmatic edges. The array may be null.
pub(super) unsafe fn check_plain_edges(edges: *const GraphEdgeData, count: usize) -> Result {
    // SAFETY: the caller gives the array's length.
    let edges = unsafe { array(edges, count) }.unwrap_or_default();
    require(
        edges.iter().all(|&edge| edge == GraphEdgeData::default()),
        Status::NOT_SUPPORTED,
    )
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
    let driver = Driver::lock()?;
    valid(from.is_null() == to.is_null())?;
    let mut starts = Vec::new();
    let mut ends = Vec::new();
    for &node in &driver.graphs.get(graph)?.nodes {
        starts.extend(&driver.graphs.node(node)?.dependencies);
        ends.resize(starts.len(), node);
    }
    // SAFETY: both arrays have the capacity that `count` brings.
    unsafe { give_list(&starts, from, &mut count.clone()).and(give_list(&ends, to, count)) }
}

pub(crate) unsafe fn graph_get_edges_v2(
    graph: Graph,
    from: *mut GraphNode,
    to: *mut GraphNode,
    edges: *mut GraphEdgeData,
    count: &mut usize,
) -> Result {
    // SAFETY: the arrays have the capacity that `count` brings.
    unsafe {
        give_plain_edges(edges, *count);
        graph_get_edges(graph, from, to, count)
    }
}

/// Defines both versions of a query for a node's neighbours.
macro_rules! neighbour_queries {
    ($($name:ident, $name_v2:ident: $list:ident;)*) => {$(
        pub(crate) unsafe fn $name(node: GraphNode, out: *mut GraphNode, count: &mut usize) -> Result {
            // SAFETY: the contract is the same.
            unsafe { give_list(&Driver::lock()?.graphs.node(node)?.$list, out, count) }
        }

        pub(crate) unsafe fn $name_v2(
            node: GraphNode,
            out: *mut GraphNode,
            edges: *mut GraphEdgeData,
            count: &mut usize,
        ) -> Result {
            // SAFETY: the arrays have the capacity that `count` brings.
            unsafe {
                give_plain_edges(edges, *count);
                $name(node, out, count)
            }
        }
    )*};
}

neighbour_queries! {
    graph_node_get_dependencies, graph_node_get_dependencies_v2: dependencies;
    graph_node_get_dependent_nodes, graph_node_get_dependent_nodes_v2: dependents;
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
            // SAFETY: the caller gives the arrays' length.
            let from = unsafe { array(from, count) }?;
            // SAFETY: as above.
            let to = unsafe { array(to, count) }?;
            let edges: Vec<_> = from.iter().copied().zip(to.iter().copied()).collect();
            Driver::lock()?.graphs.set_edges(graph, &edges, $present)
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
                check_plain_edges(edges, count)?;
                $name(graph, from, to, count)
            }
        }
    )*};
}

edge_edits! {
    graph_add_dependencies, graph_add_dependencies_v2: true;
    graph_remove_dependencies, graph_remove_dependencies_v2: false;
}

pub(crate) fn graph_debug_dot_print(graph: Graph, path: &CStr, _flags: u32) -> Result {
    let driver = Driver::lock()?;
    let mut dot = String::from("digraph {\n");
    for &handle in &driver.graphs.get(graph)?.nodes {
        let node = driver.graphs.node(handle)?;
        // A kernel's name is a PTX identifier, which needs no escaping.
        let label = match &node.operation {
            Operation::Work(Work::Kernel(kernel)) => kernel.name(),
            Operation::Work(work) => work.noun(),
            Operation::Empty => "empty",
            Operation::Record(_) => "event record",
            Operation::Wait(_) => "event wait",
            Operation::Child(_) => "child graph",
        };
        let _ = writeln!(dot, "    n{} [label=\"{label}\"]", handle.0);
        for dependency in &node.dependencies {
            let _ = writeln!(dot, "    n{} -> n{}", dependency.0, handle.0);
        }
    }
    drop(driver);
    std::fs::write(path_of(path)?, dot + "}\n").map_err(|_| Status::OPERATING_SYSTEM)
}
