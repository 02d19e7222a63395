//! Graphs as the caller builds them. [`Executable`] is what they are instantiated into.
//!
//! Edges may form a cycle, as CUDA allows until instantiation.

mod executable;

use anywarp_sys::{Context, Event, Graph, GraphNode, NodeType, Status};
pub(crate) use executable::Executable;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::driver::Driver;
use crate::transfer::{Source, Transfer};
use crate::work::Work;
use crate::{Result, require, valid};

/// How deep child graphs may nest.
const MAX_DEPTH: u32 = 64;

pub(crate) struct GraphState {
    /// In the order of their creation.
    pub(crate) nodes: Vec<GraphNode>,
    /// The context that was current when it was made.
    pub(crate) creator: Context,
    /// How many graphs it lies inside. A child graph belongs to its node.
    pub(crate) depth: u32,
    /// For a clone, each of its nodes by the original's.
    pub(crate) clones: FxHashMap<GraphNode, GraphNode>,
}

pub(crate) struct Node {
    pub(crate) graph: Graph,
    pub(crate) operation: Operation,
    pub(crate) dependencies: Vec<GraphNode>,
    pub(crate) dependents: Vec<GraphNode>,
    /// Pointers to a kernel's arguments, for the caller who asks for its parameters.
    pub(crate) argument_addresses: Vec<usize>,
}

/// What a node does. `Child` is how a child graph is held.
#[derive(Clone)]
pub(crate) enum Operation<Child = Graph> {
    Empty,
    Work(Work),
    Record(Event),
    Wait(Event),
    Child(Child),
}

impl<Child> Operation<Child> {
    pub(crate) fn kind(&self) -> NodeType {
        match self {
            Self::Empty => NodeType::EMPTY,
            Self::Work(Work::Kernel(_)) => NodeType::KERNEL,
            Self::Work(Work::Transfer(Transfer {
                src: Source::Pattern { .. },
                ..
            })) => NodeType::MEMSET,
            Self::Work(Work::Transfer(_)) => NodeType::MEMCPY,
            Self::Work(Work::Host(_)) => NodeType::HOST,
            Self::Work(Work::Allocate(_)) => NodeType::MEM_ALLOC,
            Self::Work(Work::Free(_)) => NodeType::MEM_FREE,
            Self::Record(_) => NodeType::EVENT_RECORD,
            Self::Wait(_) => NodeType::WAIT_EVENT,
            Self::Child(_) => NodeType::GRAPH,
        }
    }

    /// Whether an executable can take `new`, which is of the same kind, in its place.
    fn can_become(&self, new: &Self) -> bool {
        match (self, new) {
            (Self::Work(Work::Transfer(old)), Self::Work(Work::Transfer(new))) => {
                old.can_become(new)
            }
            _ => true,
        }
    }

    pub(crate) fn manages_memory(&self) -> bool {
        matches!(self, Self::Work(Work::Allocate(_) | Work::Free(_)))
    }
}

impl Driver {
    pub(crate) fn create_graph(&mut self, creator: Context) -> Graph {
        let clones = FxHashMap::default();
        self.graphs.add(GraphState {
            nodes: Vec::new(),
            creator,
            depth: 0,
            clones,
        })
    }

    /// Checks that `nodes` are distinct nodes of `graph`.
    pub(crate) fn check_members(&self, graph: Graph, nodes: &[GraphNode]) -> Result {
        self.graphs.get(graph)?;
        for &node in nodes {
            valid(self.nodes.get(node)?.graph == graph)?;
        }
        valid(nodes.len() < 2 || nodes.iter().collect::<FxHashSet<_>>().len() == nodes.len())
    }

    /// Adds a node. A child graph is cloned.
    pub(crate) fn add_node(
        &mut self,
        graph: Graph,
        after: &[GraphNode],
        operation: Operation,
    ) -> Result<GraphNode> {
        self.check_members(graph, after)?;
        if let Operation::Work(Work::Free(address)) = operation {
            valid(self.allocations.at(address)?.freed_in.replace(graph) != Some(graph))?;
        }
        let node = Node {
            graph,
            operation: self.embed(graph, operation)?,
            dependencies: after.to_vec(),
            dependents: Vec::new(),
            argument_addresses: Vec::new(),
        };
        let node = self.nodes.add(node);
        for &dependency in after {
            self.nodes.get_mut(dependency)?.dependents.push(node);
        }
        self.graphs.get_mut(graph)?.nodes.push(node);
        Ok(node)
    }

    /// Changes what a node does, to something of the same kind.
    pub(crate) fn set_operation(&mut self, node: GraphNode, operation: Operation) -> Result {
        let old = self.nodes.get(node)?;
        valid(old.operation.kind() == operation.kind() && !operation.manages_memory())?;
        let operation = self.embed(old.graph, operation)?;
        let old = std::mem::replace(&mut self.nodes.get_mut(node)?.operation, operation);
        self.discard(old);
        Ok(())
    }

    /// Makes an operation `graph`'s own.
    fn embed(&mut self, graph: Graph, operation: Operation) -> Result<Operation> {
        let Operation::Child(child) = operation else {
            return Ok(operation);
        };
        let depth = self.graphs.get(graph)?.depth + 1;
        valid(child != graph && depth <= MAX_DEPTH)?;
        self.clone_graph(child, depth).map(Operation::Child)
    }

    fn discard(&mut self, operation: Operation) {
        if let Operation::Child(child) = operation {
            self.remove_graph(child);
        }
    }

    pub(crate) fn clone_graph(&mut self, original: Graph, depth: u32) -> Result<Graph> {
        require(!self.manages_memory(original)?, Status::NOT_SUPPORTED)?;
        let clone = self.create_graph(self.graphs.get(original)?.creator);
        self.graphs.get_mut(clone)?.depth = depth;
        self.copy_nodes(original, clone)
            .inspect_err(|_| self.remove_graph(clone))?;
        Ok(clone)
    }

    fn copy_nodes(&mut self, original: Graph, clone: Graph) -> Result {
        let mut clones = FxHashMap::default();
        for node in self.graphs.get(original)?.nodes.clone() {
            let operation = self.nodes.get(node)?.operation.clone();
            clones.insert(node, self.add_node(clone, &[], operation)?);
        }
        for (&node, &copy) in &clones {
            let node = self.nodes.get(node)?;
            let translate = |nodes: &[GraphNode]| nodes.iter().map(|node| clones[node]).collect();
            let edges = (translate(&node.dependencies), translate(&node.dependents));
            let copy = self.nodes.get_mut(copy)?;
            (copy.dependencies, copy.dependents) = edges;
        }
        self.graphs.get_mut(clone)?.clones = clones;
        Ok(())
    }

    /// Whether a graph has nodes that allocate or free. It then cannot be cloned.
    fn manages_memory(&self, graph: Graph) -> Result<bool> {
        let mut nodes = self.graphs.get(graph)?.nodes.iter();
        Ok(nodes.any(|&node| {
            self.nodes
                .get(node)
                .is_ok_and(|n| n.operation.manages_memory())
        }))
    }

    pub(crate) fn remove_graph(&mut self, graph: Graph) {
        let had_memory = self.manages_memory(graph) == Ok(true);
        let Ok(state) = self.graphs.remove(graph) else {
            return;
        };
        for node in state.nodes {
            if let Ok(node) = self.nodes.remove(node) {
                self.discard(node.operation);
            }
        }
        if had_memory {
            self.trim_graph_memory();
        }
    }

    /// Takes some nodes, and their edges, out of a graph.
    pub(crate) fn remove_nodes(&mut self, graph: Graph, doomed: &[GraphNode]) {
        for &handle in doomed {
            let Ok(node) = self.nodes.remove(handle) else {
                continue;
            };
            for &neighbour in node.dependencies.iter().chain(&node.dependents) {
                if let Ok(neighbour) = self.nodes.get_mut(neighbour) {
                    neighbour.dependencies.retain(|&other| other != handle);
                    neighbour.dependents.retain(|&other| other != handle);
                }
            }
            self.discard(node.operation);
        }
        if let Ok(graph) = self.graphs.get_mut(graph) {
            graph.nodes.retain(|&node| self.nodes.get(node).is_ok());
        }
    }

    /// Adds or removes edges: all of them, or on an error none.
    pub(crate) fn set_edges(
        &mut self,
        graph: Graph,
        edges: &[(GraphNode, GraphNode)],
        present: bool,
    ) -> Result {
        self.graphs.get(graph)?;
        valid(edges.iter().collect::<FxHashSet<_>>().len() == edges.len())?;
        for &(from, to) in edges {
            self.check_members(graph, &[from, to])?;
            valid(self.has_edge(from, to)? != present)?;
        }
        for &(from, to) in edges {
            if present {
                self.nodes.get_mut(from)?.dependents.push(to);
                self.nodes.get_mut(to)?.dependencies.push(from);
            } else {
                self.nodes
                    .get_mut(from)?
                    .dependents
                    .retain(|&node| node != to);
                self.nodes
                    .get_mut(to)?
                    .dependencies
                    .retain(|&node| node != from);
            }
        }
        Ok(())
    }

    fn has_edge(&self, from: GraphNode, to: GraphNode) -> Result<bool> {
        let outgoing = &self.nodes.get(from)?.dependents;
        let incoming = &self.nodes.get(to)?.dependencies;
        // The shorter list, so that a wide fork or join is not quadratic to build.
        let shorter_is_outgoing = outgoing.len() < incoming.len();
        Ok(if shorter_is_outgoing {
            outgoing.contains(&to)
        } else {
            incoming.contains(&from)
        })
    }

    /// `nodes`, and every node that they depend on.
    pub(crate) fn ancestors(&self, nodes: &[GraphNode]) -> FxHashSet<GraphNode> {
        let mut found = FxHashSet::default();
        let mut frontier = nodes.to_vec();
        while let Some(node) = frontier.pop() {
            if found.insert(node)
                && let Ok(node) = self.nodes.get(node)
            {
                frontier.extend(&node.dependencies);
            }
        }
        found
    }
}
