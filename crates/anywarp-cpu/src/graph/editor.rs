//! Adding, changing and removing the nodes of graphs.

use anywarp_sys::{Context, Graph, GraphExec, GraphNode, NodeType, Status};
use rustc_hash::FxHashMap;

use super::{Graphs, Node, Operation};
use crate::memory::Allocator;
use crate::work::Work;
use crate::{Result, require, valid};

/// Borrows the parts of the driver that editing a graph changes. A node may own an allocation.
pub(crate) struct GraphEditor<'a> {
    pub(crate) graphs: &'a mut Graphs,
    pub(crate) allocator: Allocator<'a>,
}

impl GraphEditor<'_> {
    /// Adds a node. A child graph is cloned.
    pub(crate) fn add_node(
        &mut self,
        graph: Graph,
        after: &[GraphNode],
        operation: Operation,
    ) -> Result<GraphNode> {
        self.graphs.check_members(graph, after)?;
        if let Operation::Work(Work::Free(address)) = operation {
            valid(
                self.allocator
                    .allocations
                    .at(address)?
                    .freed_in
                    .replace(graph)
                    != Some(graph),
            )?;
        }
        let node = Node {
            graph,
            operation: self.embed(graph, operation)?,
            dependencies: after.to_vec(),
            dependents: Vec::new(),
            programmatic: FxHashMap::default(),
            argument_addresses: Vec::new(),
        };
        let node = self.graphs.nodes.add(node);
        for &dependency in after {
            self.graphs.nodes.get_mut(dependency)?.dependents.push(node);
        }
        self.graphs.states.get_mut(graph)?.nodes.push(node);
        Ok(node)
    }

    /// Changes what a node does, to something of the same kind.
    pub(crate) fn set_operation(&mut self, node: GraphNode, operation: Operation) -> Result {
        let old = self.graphs.nodes.get(node)?;
        valid(old.operation.kind() == operation.kind() && !operation.manages_memory())?;
        let operation = self.embed(old.graph, operation)?;
        let old = std::mem::replace(&mut self.graphs.nodes.get_mut(node)?.operation, operation);
        self.discard(old);
        Ok(())
    }

    /// Prepares an operation to be put in `graph`. A child graph is cloned, since its node owns it.
    fn embed(&mut self, graph: Graph, operation: Operation) -> Result<Operation> {
        let Operation::Child(child) = operation else {
            return Ok(operation);
        };
        let depth = self.graphs.child_depth(graph)?;
        valid(child != graph)?;
        self.clone_graph(child, depth).map(Operation::Child)
    }

    fn discard(&mut self, operation: Operation) {
        for &child in operation.children() {
            self.remove_graph(child);
        }
    }

    pub(crate) fn clone_graph(&mut self, original: Graph, depth: u32) -> Result<Graph> {
        require(
            !self.graphs.manages_memory(original)?,
            Status::NOT_SUPPORTED,
        )?;
        let clone = self
            .graphs
            .create_graph(self.graphs.states.get(original)?.creator);
        self.graphs.states.get_mut(clone)?.depth = depth;
        self.copy_nodes(original, clone)
            .inspect_err(|_| self.remove_graph(clone))?;
        Ok(clone)
    }

    fn copy_nodes(&mut self, original: Graph, clone: Graph) -> Result {
        let mut clones = FxHashMap::default();
        for node in self.graphs.states.get(original)?.nodes.clone() {
            let operation = self.graphs.nodes.get(node)?.operation.clone();
            require(
                operation.kind() != NodeType::CONDITIONAL,
                Status::NOT_SUPPORTED,
            )?;
            clones.insert(node, self.add_node(clone, &[], operation)?);
        }
        for (&node, &copy) in &clones {
            let node = self.graphs.nodes.get(node)?;
            let translate = |nodes: &[GraphNode]| nodes.iter().map(|node| clones[node]).collect();
            let dependencies = translate(&node.dependencies);
            let dependents = translate(&node.dependents);
            let programmatic = node.programmatic.iter();
            let programmatic = programmatic
                .map(|(from, &data)| (clones[from], data))
                .collect();
            let copy = self.graphs.nodes.get_mut(copy)?;
            copy.programmatic = programmatic;
            copy.dependencies = dependencies;
            copy.dependents = dependents;
        }
        let user_objects = self.graphs.states.get(original)?.user_objects.clone();
        let state = self.graphs.states.get_mut(clone)?;
        state.clones = clones;
        state.user_objects = user_objects;
        Ok(())
    }

    pub(crate) fn remove_graph(&mut self, graph: Graph) {
        let had_memory = self.graphs.manages_memory(graph) == Ok(true);
        let Ok(state) = self.graphs.states.remove(graph) else {
            return;
        };
        for handle in &state.conditions {
            self.graphs.unused_conditions.remove(handle);
        }
        for node in state.nodes {
            if let Ok(node) = self.graphs.nodes.remove(node) {
                self.discard(node.operation);
            }
        }
        if had_memory {
            self.allocator.trim_graph_memory();
        }
    }

    /// Takes some nodes, and their edges, out of a graph.
    pub(crate) fn remove_nodes(&mut self, graph: Graph, removed: &[GraphNode]) {
        for &handle in removed {
            let Ok(node) = self.graphs.nodes.remove(handle) else {
                continue;
            };
            for &neighbour in node.dependencies.iter().chain(&node.dependents) {
                if let Ok(neighbour) = self.graphs.nodes.get_mut(neighbour) {
                    neighbour.dependencies.retain(|&other| other != handle);
                    neighbour.programmatic.remove(&handle);
                    neighbour.dependents.retain(|&other| other != handle);
                }
            }
            self.discard(node.operation);
        }
        if let Ok(graph) = self.graphs.states.get_mut(graph) {
            graph
                .nodes
                .retain(|&node| self.graphs.nodes.get(node).is_ok());
        }
    }

    pub(crate) fn destroy_executable(&mut self, exec: GraphExec) -> Result {
        let had_memory = self.graphs.executables.remove(exec)?.manages_memory;
        if had_memory {
            self.allocator.trim_graph_memory();
        }
        Ok(())
    }

    /// Removes the graphs and executables that were made while a context was current.
    pub(crate) fn remove_created_in(&mut self, context: Context) {
        for graph in self.graphs.states.select(|graph| graph.creator == context) {
            self.remove_graph(graph);
        }
        self.graphs
            .executables
            .retain(|executable| executable.creator != context);
    }
}
