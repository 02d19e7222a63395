//! Launches an executable graph. Each node becomes a task, so branches are as unordered as streams.

use std::sync::Arc;

use anywarp_sys::{Context, GraphExec, LaunchAttributeId};
use smallvec::{SmallVec, smallvec};

use super::executable::{Plan, PlanNode};
use super::{Graphs, Operation};
use crate::memory::Allocations;
use crate::stream::{EventRecord, Events, ResolvedStream, Submitter};
use crate::sync_point::{SyncPoint, TaskOrigin};
use crate::work::Work;
use crate::{Result, valid};

pub(crate) const AUTO_FREE_ON_LAUNCH: u64 = 1;

/// Borrows the parts of the driver that a graph's launch changes.
pub(crate) struct GraphLauncher<'a> {
    pub(crate) graphs: &'a mut Graphs,
    pub(crate) allocations: &'a mut Allocations,
    pub(crate) events: &'a mut Events,
    pub(crate) submitter: Submitter<'a>,
}

impl GraphLauncher<'_> {
    pub(crate) fn launch_executable(&mut self, exec: GraphExec, target: ResolvedStream) -> Result {
        self.check_allocations_freed(exec)?;
        let executable = self.graphs.executables.get_mut(exec)?;
        let previous = executable.latest.clone();
        // The plan is moved out for a moment, because submitting borrows all of `self`.
        let plan = std::mem::take(&mut executable.plan);
        let has_conditions = !plan.conditions.is_empty();
        let reset = has_conditions.then(|| Work::ResetConditions(plan.conditions.clone()));
        let resources = plan.all_resources();
        let release = (!resources.is_empty()).then_some(Work::Release(resources));
        let end = self
            .submitter
            .append(target, reset, previous)
            .and_then(|start| self.submit_plan(&plan, target.context, start));
        self.graphs.executables.get_mut(exec)?.plan = plan;
        let end = self.submitter.append(target, release, Some(end?))?;
        self.graphs.executables.get_mut(exec)?.latest = Some(end);
        Ok(())
    }

    /// Checks that what the last launch allocated has been freed, unless the graph has the flag
    /// `AUTO_FREE_ON_LAUNCH`.
    fn check_allocations_freed(&self, exec: GraphExec) -> Result {
        let executable = self.graphs.executables.get(exec)?;
        if !executable.manages_memory || executable.flags & AUTO_FREE_ON_LAUNCH != 0 {
            return Ok(());
        }
        valid(executable.plan.steps.iter().all(|step| {
            match &step.operation {
                Operation::Work(Work::Allocate(reservation)) => self
                    .allocations
                    .holding(reservation.address)
                    .is_some_and(|found| !found.awaits_free),
                _ => true,
            }
        }))
    }

    /// Submits a task for each step, and gives the sync point that follows them all.
    fn submit_plan(
        &mut self,
        plan: &Plan,
        context: Context,
        start: SyncPoint,
    ) -> Result<SyncPoint> {
        let mut sync_points = vec![start.clone(); plan.steps.len()];
        for &index in &plan.order {
            let step = &plan.steps[index];
            let mut after = SmallVec::<[SyncPoint; 2]>::new();
            let starts_early = !step.overlaps.is_empty();
            for dependency in &step.after {
                let sync_point = &sync_points[*dependency];
                after.push(
                    match starts_early && step.overlaps.binary_search(dependency).is_err() {
                        // An early launch overlaps the kernels just before it, but not a join.
                        true => self
                            .submitter
                            .scheduler
                            .submit(context, None, [sync_point])?,
                        false => sync_point.clone(),
                    },
                );
            }
            if after.is_empty() {
                after.push(start.clone());
            }
            sync_points[index] =
                self.submit_node(step, TaskOrigin::GraphNode(index), context, after)?;
        }
        let leaves = plan
            .steps
            .iter()
            .zip(&sync_points)
            .filter(|(step, _)| step.dependents.is_empty());
        self.submitter.scheduler.submit(
            context,
            None,
            leaves.map(|(_, sync_point)| sync_point).chain([&start]),
        )
    }

    fn submit_work(
        &mut self,
        context: Context,
        work: Work,
        origin: TaskOrigin,
        after: &[SyncPoint],
    ) -> Result<SyncPoint> {
        let is_due = self.allocations.is_view_in(&work);
        let scheduler = &mut self.submitter.scheduler;
        let task = scheduler.submit(context, Some((work, origin)), after)?;
        if is_due {
            crate::driver::run_before_return(&task);
        }
        Ok(task)
    }

    fn submit_node(
        &mut self,
        step: &PlanNode,
        origin: TaskOrigin,
        context: Context,
        mut after: SmallVec<[SyncPoint; 2]>,
    ) -> Result<SyncPoint> {
        match &step.operation {
            Operation::Work(work) if step.enabled => {
                let mut context = context;
                let mut work = work.clone();
                match &mut work {
                    Work::Kernel(kernel) => {
                        context = kernel.context;
                        // In a graph it is the edges that let a kernel start early.
                        let starts_early = !step.overlaps.is_empty();
                        if kernel.attributes.starts_early() != starts_early {
                            let id = LaunchAttributeId::PROGRAMMATIC_STREAM_SERIALIZATION;
                            let attributes = &mut Arc::make_mut(kernel).attributes;
                            attributes.set(id, [starts_early.into(); _])?;
                        }
                    }
                    Work::Allocate(reservation) => {
                        self.allocations.at(reservation.address)?.awaits_free = true
                    }
                    Work::Free(address) => self.allocations.at(*address)?.awaits_free = false,
                    _ => {}
                }
                return self.submit_work(context, work, origin, &after);
            }
            Operation::Conditional(node) => {
                let work = Work::Conditional(Arc::clone(node));
                return self.submit_work(node.condition.context, work, origin, &after);
            }
            Operation::MemOps(batch) => {
                for &operation in &batch.operations {
                    let work = Work::MemOp(operation);
                    after = smallvec![self.submit_work(batch.context, work, origin, &after)?];
                }
            }
            &Operation::Wait(event) => {
                if let EventRecord::At(sync_point) = &self.events.get(event)?.recorded {
                    after.push(sync_point.clone());
                }
            }
            _ => {}
        }
        let sync_point = self.submitter.scheduler.submit(context, None, &after)?;
        match &step.operation {
            Operation::Child(plan) => return self.submit_plan(plan, context, sync_point),
            &Operation::Record(event) => {
                self.events.get_mut(event)?.recorded = EventRecord::At(sync_point.clone());
            }
            _ => {}
        }
        Ok(sync_point)
    }
}
