//! Instantiated graphs, and the updates that they accept.

use std::sync::Arc;

use anywarp_sys::{
    Context, Graph, GraphExec, GraphNode, GraphUpdateInfo, NodeType, Status, UpdateResult,
};
use rustc_hash::FxHashMap;

use super::{Condition, Graphs, Operation};
use crate::sync_point::SyncPoint;
use crate::user_object::Resource;
use crate::{Result, require, valid};

pub(crate) struct Executable {
    pub(crate) creator: Context,
    pub(crate) flags: u64,
    /// The graph that it came from, if that can have only one executable: it allocates, frees, or
    /// has conditional nodes.
    exclusive: Option<Graph>,
    pub(super) manages_memory: bool,
    pub(super) plan: Plan,
    /// The end of the latest launch. Launches of one executable never overlap.
    pub(super) latest: Option<SyncPoint>,
}

/// A snapshot of a graph.
#[derive(Clone, Default)]
pub(crate) struct Plan {
    /// In the order of the graph's nodes.
    pub(crate) steps: Vec<PlanNode>,
    /// Indices of `steps`, each after its dependencies.
    pub(super) order: Vec<usize>,
    /// The index of each node of the graph that was instantiated.
    indices: FxHashMap<GraphNode, usize>,
    /// Those of its conditional nodes, at any depth.
    pub(super) conditions: Vec<Arc<Condition>>,
    /// The graph's own user objects.
    resources: Vec<Arc<Resource>>,
}

#[derive(Clone)]
pub(crate) struct PlanNode {
    node: GraphNode,
    pub(crate) operation: Operation<Plan>,
    pub(crate) after: Vec<usize>,
    /// Those of `after` that it has a programmatic edge from.
    pub(super) overlaps: Vec<usize>,
    pub(super) dependents: Vec<usize>,
    pub(crate) enabled: bool,
}

impl Plan {
    /// Indices of the steps, each after its dependencies. Those on a cycle are left out. `pick`
    /// chooses among so many steps that could come next.
    pub(crate) fn order_by(&self, mut pick: impl FnMut(usize) -> usize) -> Vec<usize> {
        // Kahn's algorithm, with the end of `order` as its queue.
        let mut blockers: Vec<_> = self.steps.iter().map(|step| step.after.len()).collect();
        let mut order: Vec<_> = (0..blockers.len())
            .filter(|&index| blockers[index] == 0)
            .collect();
        let mut visited = 0;
        while visited < order.len() {
            let next = visited + pick(order.len() - visited);
            order.swap(visited, next);
            for &dependent in &self.steps[order[visited]].dependents {
                blockers[dependent] -= 1;
                if blockers[dependent] == 0 {
                    order.push(dependent);
                }
            }
            visited += 1;
        }
        order
    }

    fn sorted_indices<'a>(&self, nodes: impl IntoIterator<Item = &'a GraphNode>) -> Vec<usize> {
        let mut indices: Vec<_> = nodes.into_iter().map(|node| self.indices[node]).collect();
        indices.sort_unstable();
        indices
    }

    /// Its user objects, and those of the graphs inside it.
    pub(super) fn all_resources(&self) -> Vec<Arc<Resource>> {
        let children = self.steps.iter().flat_map(|step| step.operation.children());
        let inner = children.flat_map(Self::all_resources);
        inner.chain(self.resources.iter().cloned()).collect()
    }

    /// Its operations, and those of the graphs inside it.
    pub(super) fn operations(&self) -> Vec<&Operation<Self>> {
        let mut operations = Vec::new();
        for step in &self.steps {
            operations.push(&step.operation);
            operations.extend(step.operation.children().iter().flat_map(Self::operations));
        }
        operations
    }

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
            if old.after != new.after || old.overlaps != new.overlaps {
                return mismatch(UpdateResult::ERROR_TOPOLOGY_CHANGED, new.node);
            }
            if old.operation.kind() != new.operation.kind() {
                return mismatch(UpdateResult::ERROR_NODE_TYPE_CHANGED, new.node);
            }
            if !old.operation.can_become(&new.operation) {
                return mismatch(UpdateResult::ERROR_PARAMETERS_CHANGED, new.node);
            }
            for (old, new) in old
                .operation
                .children()
                .iter()
                .zip(new.operation.children())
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
                Operation::Conditional(conditional) => {
                    // A launch in flight keeps the bodies as they were.
                    let mut bodies = Arc::make_mut(conditional).bodies.iter_mut();
                    bodies.find_map(|body| body.step(node))
                }
                _ => None,
            })
    }

    /// Takes the operations of a plan of the same shape. Nodes keep their handles and their
    /// `enabled` flags.
    fn update(&mut self, new: Self) {
        self.conditions = new.conditions;
        self.resources = new.resources;
        for (step, new) in self.steps.iter_mut().zip(new.steps) {
            step.update(new.operation);
        }
    }
}

impl PlanNode {
    fn update(&mut self, new: Operation<Plan>) {
        match (&mut self.operation, new) {
            (Operation::Child(old), Operation::Child(new)) => old.update(new),
            (Operation::Conditional(old), Operation::Conditional(new)) => {
                let old = Arc::make_mut(old);
                let new = Arc::unwrap_or_clone(new);
                old.condition = new.condition;
                for (old, new) in old.bodies.iter_mut().zip(new.bodies) {
                    old.update(new);
                }
            }
            (old, new) => *old = new,
        }
    }
}

impl Graphs {
    pub(crate) fn instantiate(&mut self, graph: Graph, flags: u64) -> Result<GraphExec> {
        let plan = self.plan(graph)?;
        let manages_memory = self.manages_memory(graph)?;
        let exclusive = (manages_memory || !plan.conditions.is_empty()).then_some(graph);
        if exclusive.is_some() {
            let taken = self
                .executables
                .iter()
                .any(|(_, other)| other.exclusive == exclusive);
            require(!taken, Status::NOT_SUPPORTED)?;
        }
        let creator = self.states.get(graph)?.creator;
        Ok(self.executables.add(Executable {
            creator,
            flags,
            exclusive,
            manages_memory,
            plan,
            latest: None,
        }))
    }

    pub(super) fn plan(&self, graph: Graph) -> Result<Plan> {
        let state = self.states.get(graph)?;
        let mut handles = state.conditions.iter();
        valid(!handles.any(|handle| self.unused_conditions.contains_key(handle)))?;
        let mut plan = Plan {
            indices: state.nodes.iter().copied().zip(0..).collect(),
            resources: state.user_objects.resources().collect(),
            ..Plan::default()
        };
        for &handle in &state.nodes {
            let node = self.nodes.get(handle)?;
            let operation = self.snapshot(&node.operation)?;
            if let Operation::Conditional(conditional) = &operation {
                plan.conditions.push(Arc::clone(&conditional.condition));
            }
            for child in operation.children() {
                plan.conditions.extend_from_slice(&child.conditions);
            }
            plan.steps.push(PlanNode {
                node: handle,
                operation,
                after: plan.sorted_indices(&node.dependencies),
                overlaps: plan.sorted_indices(node.programmatic.keys()),
                dependents: plan.sorted_indices(&node.dependents),
                enabled: true,
            });
        }
        plan.order = plan.order_by(|_| 0);
        valid(plan.order.len() == plan.steps.len())?;
        Ok(plan)
    }

    fn snapshot(&self, operation: &Operation) -> Result<Operation<Plan>> {
        Ok(match *operation {
            Operation::Empty => Operation::Empty,
            Operation::Work(ref work) => Operation::Work(work.clone()),
            Operation::Record(event) => Operation::Record(event),
            Operation::Wait(event) => Operation::Wait(event),
            Operation::Child(child) => Operation::Child(self.plan(child)?),
            Operation::MemOps(ref batch) => Operation::MemOps(Arc::clone(batch)),
            Operation::Conditional(ref node) => {
                Operation::Conditional(Arc::new(self.plan_conditional(node)?))
            }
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
