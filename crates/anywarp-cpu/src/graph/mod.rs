//! Graphs as the caller builds them. [`Executable`] is what they are instantiated into.
//!
//! Edges may form a cycle, as CUDA allows until instantiation.

mod conditional;
mod editor;
mod executable;
mod launcher;

use std::sync::{Arc, Weak};

use anywarp_sys::{
    ConditionalHandle, Context, Event, Graph, GraphEdgeData, GraphExec, GraphNode, NodeType, Status,
};
pub(crate) use conditional::{Condition, Conditional};
pub(crate) use editor::GraphEditor;
use executable::Executable;
pub(crate) use executable::Plan;
pub(crate) use launcher::{AUTO_FREE_ON_LAUNCH, GraphLauncher};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::mem_op::MemOpBatch;
use crate::registry::Registry;
use crate::transfer::{Transfer, TransferSource};
use crate::user_object::References;
use crate::work::Work;
use crate::{Result, valid};

/// How deep child graphs and the bodies of conditional nodes may nest.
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
    /// The conditional handles that were made for it.
    conditions: Vec<ConditionalHandle>,
    user_objects: References,
}

pub(crate) struct Node {
    pub(crate) graph: Graph,
    pub(crate) operation: Operation,
    pub(crate) dependencies: Vec<GraphNode>,
    pub(crate) dependents: Vec<GraphNode>,
    /// The dependencies whose edges are not ordinary: kernels that this one may overlap.
    pub(crate) programmatic: FxHashMap<GraphNode, GraphEdgeData>,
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
    MemOps(Arc<MemOpBatch>),
    Conditional(Arc<Conditional<Child>>),
}

impl<Child> Operation<Child> {
    pub(crate) fn kind(&self) -> NodeType {
        match self {
            Self::Empty => NodeType::EMPTY,
            Self::Work(Work::Kernel(_) | Work::Routine(_) | Work::Operator(_)) => NodeType::KERNEL,
            Self::Work(Work::Transfer(Transfer {
                src: TransferSource::Pattern { .. },
                ..
            })) => NodeType::MEMSET,
            Self::Work(Work::Transfer(_)) => NodeType::MEMCPY,
            Self::Work(Work::Host(_)) => NodeType::HOST,
            Self::Work(Work::Allocate(_)) => NodeType::MEM_ALLOC,
            Self::Work(Work::Free(_)) => NodeType::MEM_FREE,
            Self::MemOps(_) | Self::Work(Work::MemOp(_)) => NodeType::BATCH_MEM_OP,
            // Only a launch makes the other kinds of work.
            Self::Conditional(_) | Self::Work(_) => NodeType::CONDITIONAL,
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
            (Self::Conditional(old), Self::Conditional(new)) => {
                old.kind == new.kind && old.bodies.len() == new.bodies.len()
            }
            _ => true,
        }
    }

    /// The graphs that it owns.
    fn children(&self) -> &[Child] {
        match self {
            Self::Child(child) => std::slice::from_ref(child),
            Self::Conditional(node) => &node.bodies,
            _ => &[],
        }
    }

    pub(crate) fn manages_memory(&self) -> bool {
        matches!(self, Self::Work(Work::Allocate(_) | Work::Free(_)))
    }
}

/// Every graph, node and executable. A [`GraphEditor`] adds and removes nodes.
pub(crate) struct Graphs {
    states: Registry<Graph, GraphState>,
    nodes: Registry<GraphNode, Node>,
    executables: Registry<GraphExec, Executable>,
    conditions: FxHashMap<ConditionalHandle, Weak<Condition>>,
    /// The conditions that no node has taken yet.
    unused_conditions: FxHashMap<ConditionalHandle, Arc<Condition>>,
}

impl Graphs {
    pub(crate) fn new() -> Self {
        Self {
            states: Registry::new(Graph, Status::INVALID_VALUE),
            nodes: Registry::new(GraphNode, Status::INVALID_VALUE),
            executables: Registry::new(GraphExec, Status::INVALID_VALUE),
            conditions: FxHashMap::default(),
            unused_conditions: FxHashMap::default(),
        }
    }

    /// Whether there is no graph and no executable.
    pub(crate) fn is_empty(&self) -> bool {
        self.states.iter().next().is_none() && self.executables.iter().next().is_none()
    }

    pub(crate) fn get(&self, graph: Graph) -> Result<&GraphState> {
        self.states.get(graph)
    }

    pub(crate) fn node(&self, node: GraphNode) -> Result<&Node> {
        self.nodes.get(node)
    }

    pub(crate) fn node_mut(&mut self, node: GraphNode) -> Result<&mut Node> {
        self.nodes.get_mut(node)
    }

    pub(crate) fn executable(&self, exec: GraphExec) -> Result<&Executable> {
        self.executables.get(exec)
    }

    pub(crate) fn create_graph(&mut self, creator: Context) -> Graph {
        let clones = FxHashMap::default();
        self.states.add(GraphState {
            nodes: Vec::new(),
            creator,
            depth: 0,
            clones,
            conditions: Vec::new(),
            user_objects: References::default(),
        })
    }

    pub(crate) fn user_objects(&mut self, graph: Graph) -> Result<&mut References> {
        Ok(&mut self.states.get_mut(graph)?.user_objects)
    }

    /// The depth of a graph that a node of `parent` would own.
    fn child_depth(&self, parent: Graph) -> Result<u32> {
        let depth = self.states.get(parent)?.depth + 1;
        valid(depth <= MAX_DEPTH).map(|()| depth)
    }

    /// Checks the data of an edge, which will end at a node of the kind `to`.
    pub(crate) fn check_edge(&self, from: GraphNode, to: NodeType, data: GraphEdgeData) -> Result {
        let are_kernels = [self.node(from)?.operation.kind(), to] == [NodeType::KERNEL; 2];
        // The first kernel's port is its end, its trigger, or the start of all its blocks.
        let is_known = matches!(
            data.bytes,
            [0..=2, 0, 1, 0, 0, 0, 0, 0] | [2, 0, 0, 0, 0, 0, 0, 0]
        );
        valid(data == GraphEdgeData::default() || (are_kernels && is_known))
    }

    /// Gives an edge its data, which has been checked.
    pub(crate) fn set_edge_data(
        &mut self,
        from: GraphNode,
        to: GraphNode,
        data: GraphEdgeData,
    ) -> Result {
        if data != GraphEdgeData::default() {
            self.nodes.get_mut(to)?.programmatic.insert(from, data);
        }
        Ok(())
    }

    pub(crate) fn edge_data(&self, from: GraphNode, to: GraphNode) -> GraphEdgeData {
        let data = self.node(to).ok().and_then(|to| to.programmatic.get(&from));
        data.copied().unwrap_or_default()
    }

    /// Checks that `nodes` are distinct nodes of `graph`.
    pub(crate) fn check_members(&self, graph: Graph, nodes: &[GraphNode]) -> Result {
        self.states.get(graph)?;
        for &node in nodes {
            valid(self.nodes.get(node)?.graph == graph)?;
        }
        valid(nodes.len() < 2 || nodes.iter().collect::<FxHashSet<_>>().len() == nodes.len())
    }

    /// Whether a graph has nodes that allocate or free. It then cannot be cloned.
    fn manages_memory(&self, graph: Graph) -> Result<bool> {
        let mut nodes = self.states.get(graph)?.nodes.iter();
        Ok(nodes.any(|&node| {
            self.nodes
                .get(node)
                .is_ok_and(|n| n.operation.manages_memory())
        }))
    }

    /// Adds or removes edges: all of them, or on an error none.
    pub(crate) fn set_edges(
        &mut self,
        graph: Graph,
        edges: &[(GraphNode, GraphNode)],
        present: bool,
    ) -> Result {
        self.states.get(graph)?;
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
                let to = self.nodes.get_mut(to)?;
                to.dependencies.retain(|&node| node != from);
                to.programmatic.remove(&from);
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
