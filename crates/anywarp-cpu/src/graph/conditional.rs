//! Conditional nodes, and the values that they test.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anywarp_sys::{
    ConditionalHandle, ConditionalNodeParams, ConditionalType, Context, Graph, Status,
};
use anywarp_vm::{Region, RegionKind};

use super::{Graphs, Operation, Plan};
use crate::registry::unique_id;
use crate::work::Work;
use crate::{Result, valid};

/// The most bodies that a switch node may have.
const MAX_BODIES: u32 = 1 << 16;

/// The value behind a conditional handle.
pub(crate) struct Condition {
    pub(crate) handle: ConditionalHandle,
    pub(crate) context: Context,
    /// Stands for the value in the race detector.
    pub(crate) region: Arc<Region>,
    default: Option<u32>,
    value: AtomicU32,
}

impl Condition {
    pub(crate) fn set(&self, value: u32) {
        self.value.store(value, Ordering::Relaxed);
    }

    pub(crate) fn reset(&self) {
        self.default.inspect(|&value| self.set(value));
    }
}

/// What a conditional node does. `Body` is how a body is held.
#[derive(Clone)]
pub(crate) struct Conditional<Body> {
    pub(crate) condition: Arc<Condition>,
    pub(crate) kind: ConditionalType,
    pub(crate) bodies: Vec<Body>,
}

impl<Body> Conditional<Body> {
    /// The body that the condition now selects, if any.
    pub(crate) fn selected(&self) -> Option<&Body> {
        let value = self.condition.value.load(Ordering::Relaxed);
        self.bodies.get(match self.kind {
            ConditionalType::SWITCH => value as usize,
            _ => usize::from(value == 0),
        })
    }
}

impl Conditional<Plan> {
    /// Whether any work in its bodies passes a test.
    pub(crate) fn any_work(&self, test: &dyn Fn(&Work) -> bool) -> bool {
        let mut operations = self.bodies.iter().flat_map(Plan::operations);
        operations.any(|operation| matches!(operation, Operation::Work(work) if test(work)))
    }
}

impl Graphs {
    pub(crate) fn create_condition(
        &mut self,
        graph: Graph,
        context: Context,
        default: Option<u32>,
    ) -> Result<ConditionalHandle> {
        let region = Region::zeroed(size_of::<u32>(), RegionKind::Device);
        let region = region.ok_or(Status::OUT_OF_MEMORY)?;
        let handle = unique_id() as ConditionalHandle;
        let condition = Arc::new(Condition {
            handle,
            context,
            region: Arc::new(region.named("the condition")),
            default,
            value: AtomicU32::new(0),
        });
        self.states.get_mut(graph)?.conditions.push(handle);
        // Removing dead entries only when the map would grow costs a constant for each handle.
        if self.conditions.len() == self.conditions.capacity() {
            self.conditions.retain(|_, it| it.strong_count() > 0);
            self.conditions.reserve(self.conditions.len());
        }
        self.conditions.insert(handle, Arc::downgrade(&condition));
        self.unused_conditions.insert(handle, condition);
        Ok(handle)
    }

    /// A condition that a graph, an executable or a launch still has.
    pub(crate) fn live_condition(&self, handle: ConditionalHandle) -> Option<Arc<Condition>> {
        self.conditions.get(&handle)?.upgrade()
    }

    /// Checks a new node of `graph`, and gives it empty bodies. Each handle serves one node.
    pub(crate) fn create_conditional(
        &mut self,
        graph: Graph,
        params: &ConditionalNodeParams,
    ) -> Result<Conditional<Graph>> {
        let most = match params.kind {
            ConditionalType::IF => 2,
            ConditionalType::WHILE => 1,
            ConditionalType::SWITCH => MAX_BODIES,
            _ => 0,
        };
        valid((1..=most).contains(&params.size))?;
        let depth = self.child_depth(graph)?;
        let creator = self.states.get(graph)?.creator;
        let condition = self.unused_conditions.remove(&params.handle);
        let condition = condition.ok_or(Status::INVALID_VALUE)?;
        let mut bodies = Vec::new();
        for _ in 0..params.size {
            let body = self.create_graph(creator);
            self.states.get_mut(body)?.depth = depth;
            bodies.push(body);
        }
        Ok(Conditional {
            condition,
            kind: params.kind,
            bodies,
        })
    }

    pub(super) fn plan_conditional(&self, node: &Conditional<Graph>) -> Result<Conditional<Plan>> {
        let bodies = node.bodies.iter().map(|&body| self.plan(body));
        let bodies = bodies.collect::<Result<Vec<_>>>()?;
        let is_allowed = |operation: &Operation<Plan>| match operation {
            Operation::Work(Work::Kernel(kernel)) => kernel.context == node.condition.context,
            Operation::Work(work) => matches!(work, Work::Routine(_) | Work::Transfer(_)),
            Operation::Empty | Operation::Child(_) | Operation::Conditional(_) => true,
            Operation::Record(_) | Operation::Wait(_) | Operation::MemOps(_) => false,
        };
        valid(bodies.iter().flat_map(Plan::operations).all(is_allowed))?;
        Ok(Conditional {
            condition: Arc::clone(&node.condition),
            kind: node.kind,
            bodies,
        })
    }
}
