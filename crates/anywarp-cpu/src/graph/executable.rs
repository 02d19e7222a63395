//! Instantiated graphs, and the updates that they accept.

use anywarp_sys::{
    Context, Graph, GraphExec, GraphNode, GraphUpdateInfo, NodeType, Status, UpdateResult,
};
use rustc_hash::FxHashMap;

use super::{Graphs, Operation};
use crate::sync_point::SyncPoint;
use crate::{Result, require, valid};

pub(crate) struct Executable {
    pub(crate) creator: Context,
    pub(crate) flags: u64,
    /// The graph that it came from, if that allocates or frees: it can have only one executable.
    pub(super) exclusive: Option<Graph>,
    pub(super) plan: Plan,
    /// The end of the latest launch. Launches of one executable never overlap.
    pub(super) latest: Option<SyncPoint>,
}

/// A snapshot of a graph.
#[derive(Default)]
pub(super) struct Plan {
    /// In the order of the graph's nodes.
    pub(super) steps: Vec<PlanNode>,
    /// Indices of `steps`, each after its dependencies.
    pub(super) order: Vec<usize>,
    /// The index of each node of the graph that was instantiated.
    indices: FxHashMap<GraphNode, usize>,
}

pub(super) struct PlanNode {
    node: GraphNode,
    pub(super) operation: Operation<Plan>,
    pub(super) after: Vec<usize>,
    pub(super) is_leaf: bool,
    pub(super) enabled: bool,
}

impl Plan {
    /// Whether `new` has the same shape. Nodes are paired in the order of their creation.
    fn compare(&self, new: &Self) -> Result<(), GraphUpdateInfo> {
        let mismatch = |result, error_node| {
            Err(GraphUpdateInfo {
                result,
                error_node,
                error_from_node: GraphNode::NULL,
            })
        };
        if self.steps.len() != new.steps.len() {
            return mismatch(UpdateResult::ERROR_TOPOLOGY_CHANGED, GraphNode::NULL);
        }
        for (old, new) in self.steps.iter().zip(&new.steps) {
            if old.after != new.after {
                return mismatch(UpdateResult::ERROR_TOPOLOGY_CHANGED, new.node);
            }
            if old.operation.kind() != new.operation.kind() {
                return mismatch(UpdateResult::ERROR_NODE_TYPE_CHANGED, new.node);
            }
            if !old.operation.can_become(&new.operation) {
                return mismatch(UpdateResult::ERROR_PARAMETERS_CHANGED, new.node);
            }
            if let (Operation::Child(old), Operation::Child(new)) = (&old.operation, &new.operation)
            {
                old.compare(new)?;
            }
        }
        Ok(())
    }

    fn step(&mut self, node: GraphNode) -> Option<&mut PlanNode> {
        if let Some(&index) = self.indices.get(&node) {
            return Some(&mut self.steps[index]);
        }
        self.steps
            .iter_mut()
            .find_map(|step| match &mut step.operation {
                Operation::Child(plan) => plan.step(node),
                _ => None,
            })
    }

    /// Takes the operations of a plan of the same shape. Nodes keep their handles and their
    /// `enabled` flags.
    fn update(&mut self, new: Self) {
        for (step, new) in self.steps.iter_mut().zip(new.steps) {
            step.update(new.operation);
        }
    }
}

impl PlanNode {
    fn update(&mut self, new: Operation<Plan>) {
        match (&mut self.operation, new) {
            (Operation::Child(old), Operation::Child(new)) => old.update(new),
            (old, new) => *old = new,
        }
    }
}

impl Graphs {
    pub(crate) fn instantiate(&mut self, graph: Graph, flags: u64) -> Result<GraphExec> {
        let exclusive = self.manages_memory(graph)?.then_some(graph);
        if exclusive.is_some() {
            let taken = self
                .executables
                .iter()
                .any(|(_, other)| other.exclusive == exclusive);
            require(!taken, Status::NOT_SUPPORTED)?;
        }
        let creator = self.states.get(graph)?.creator;
        let plan = self.plan(graph)?;
        Ok(self.executables.add(Executable {
            creator,
            flags,
            exclusive,
            plan,
            latest: None,
        }))
    }

    fn plan(&self, graph: Graph) -> Result<Plan> {
        let nodes = &self.states.get(graph)?.nodes;
        let indices: FxHashMap<_, _> = nodes.iter().copied().zip(0..).collect();
        let mut steps = Vec::with_capacity(nodes.len());
        for &handle in nodes {
            let node = self.nodes.get(handle)?;
            let mut after: Vec<_> = node.dependencies.iter().map(|node| indices[node]).collect();
            after.sort_unstable();
            let operation = self.snapshot(&node.operation)?;
            let is_leaf = node.dependents.is_empty();
            steps.push(PlanNode {
                node: handle,
                operation,
                after,
                is_leaf,
                enabled: true,
            });
        }

        // Kahn's algorithm, with `order` as its queue.
        let mut blockers: Vec<_> = steps.iter().map(|step| step.after.len()).collect();
        let mut order: Vec<_> = (0..steps.len())
            .filter(|&index| blockers[index] == 0)
            .collect();
        let mut visited = 0;
        while let Some(&index) = order.get(visited) {
            visited += 1;
            for dependent in &self.nodes.get(nodes[index])?.dependents {
                let dependent = indices[dependent];
                blockers[dependent] -= 1;
                if blockers[dependent] == 0 {
                    order.push(dependent);
                }
            }
        }
        valid(order.len() == steps.len())?;
        Ok(Plan {
            steps,
            order,
            indices,
        })
    }

    fn snapshot(&self, operation: &Operation) -> Result<Operation<Plan>> {
        Ok(match *operation {
            Operation::Empty => Operation::Empty,
            Operation::Work(ref work) => Operation::Work(work.clone()),
            Operation::Record(event) => Operation::Record(event),
            Operation::Wait(event) => Operation::Wait(event),
            Operation::Child(child) => Operation::Child(self.plan(child)?),
        })
    }

    /// Gives an executable the parameters of a graph of the same shape, or leaves it as it was.
    pub(crate) fn update_executable(
        &mut self,
        exec: GraphExec,
        graph: Graph,
    ) -> Result<GraphUpdateInfo> {
        let new = self.plan(graph)?;
        let plan = &mut self.executables.get_mut(exec)?.plan;
        let outcome = plan.compare(&new).map(|()| plan.update(new));
        Ok(outcome.err().unwrap_or_default())
    }

    fn plan_node(&mut self, exec: GraphExec, node: GraphNode) -> Result<&mut PlanNode> {
        let plan = &mut self.executables.get_mut(exec)?.plan;
        plan.step(node).ok_or(Status::INVALID_VALUE)
    }

    /// Changes what one node does in later launches.
    pub(crate) fn set_executable_node(
        &mut self,
        exec: GraphExec,
        node: GraphNode,
        operation: Operation,
    ) -> Result {
        let new = self.snapshot(&operation)?;
        let step = self.plan_node(exec, node)?;
        valid(step.operation.kind() == new.kind() && !new.manages_memory())?;
        valid(step.operation.can_become(&new))?;
        if let (Operation::Child(old), Operation::Child(new)) = (&step.operation, &new) {
            valid(old.compare(new).is_ok())?;
        }
        step.update(new);
        Ok(())
    }

    /// The flag that enables a kernel, copy or memset node. A disabled node acts as an empty one.
    pub(crate) fn node_enabled_flag(
        &mut self,
        exec: GraphExec,
        node: GraphNode,
    ) -> Result<&mut bool> {
        let step = self.plan_node(exec, node)?;
        let kind = step.operation.kind();
        valid(matches!(
            kind,
            NodeType::KERNEL | NodeType::MEMCPY | NodeType::MEMSET
        ))?;
        Ok(&mut step.enabled)
    }
}
