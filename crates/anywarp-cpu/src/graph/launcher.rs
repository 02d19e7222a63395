//! Launches an executable graph. Each node becomes a task, so branches are as unordered as streams.

use anywarp_sys::{Context, GraphExec};
use smallvec::SmallVec;

use super::executable::{Plan, PlanNode};
use super::{Graphs, Operation};
use crate::memory::Allocations;
use crate::stream::{EventRecord, Events, ResolvedStream, Submitter};
use crate::sync_point::{SyncPoint, TaskOrigin};
use crate::work::Work;
use crate::{Result, valid};

const AUTO_FREE_ON_LAUNCH: u64 = 1;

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
        let end = self
            .submitter
            .append(target, None, previous)
            .and_then(|start| self.submit_plan(&plan, target.context, start));
        self.graphs.executables.get_mut(exec)?.plan = plan;
        let end = self.submitter.append(target, None, Some(end?))?;
        self.graphs.executables.get_mut(exec)?.latest = Some(end);
        Ok(())
    }

    /// Checks that what the last launch allocated has been freed, unless the graph has the flag
    /// `AUTO_FREE_ON_LAUNCH`.
    fn check_allocations_freed(&self, exec: GraphExec) -> Result {
        let executable = self.graphs.executables.get(exec)?;
        if executable.exclusive.is_none() || executable.flags & AUTO_FREE_ON_LAUNCH != 0 {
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
            let mut after: SmallVec<[SyncPoint; 2]> = step
                .after
                .iter()
                .map(|&index| sync_points[index].clone())
                .collect();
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
            .filter(|(step, _)| step.is_leaf);
        self.submitter.scheduler.submit(
            context,
            None,
            leaves.map(|(_, sync_point)| sync_point).chain([&start]),
        )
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
                match work {
                    Work::Kernel(kernel) => context = kernel.context,
                    Work::Allocate(reservation) => {
                        self.allocations.at(reservation.address)?.awaits_free = true
                    }
                    &Work::Free(address) => self.allocations.at(address)?.awaits_free = false,
                    Work::Transfer(_) | Work::Host(_) => {}
                }
                let scheduler = &mut self.submitter.scheduler;
                let task = scheduler.submit(context, Some((work.clone(), origin)), &after)?;
                if self.allocations.is_view_in(work) {
                    crate::driver::run_before_return(&task);
                }
                return Ok(task);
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
