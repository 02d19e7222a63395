//! Launches an executable graph. Each node becomes a task, so branches are as unordered as streams.

use anywarp_sys::{Context, GraphExec};
use smallvec::SmallVec;

use super::executable::{Plan, Step};
use super::{Graphs, Operation};
use crate::memory::Allocations;
use crate::stream::{Events, Recorded, Submitter, Target};
use crate::sync_point::{Mark, Origin};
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
    pub(crate) fn launch_executable(&mut self, exec: GraphExec, target: Target) -> Result {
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

    /// What a launch allocated must be freed before the next, unless that is to free it.
    fn check_allocations_freed(&self, exec: GraphExec) -> Result {
        let executable = self.graphs.executables.get(exec)?;
        if executable.exclusive.is_none() || executable.flags & AUTO_FREE_ON_LAUNCH != 0 {
            return Ok(());
        }
        valid(executable.plan.steps.iter().all(|step| {
            match &step.operation {
                Operation::Work(Work::Allocate(claim)) => self
                    .allocations
                    .holding(claim.address)
                    .is_some_and(|found| !found.awaits_free),
                _ => true,
            }
        }))
    }

    /// Submits a task for each step, and gives the mark that follows them all.
    fn submit_plan(&mut self, plan: &Plan, context: Context, start: Mark) -> Result<Mark> {
        let mut marks = vec![start.clone(); plan.steps.len()];
        for &index in &plan.order {
            let step = &plan.steps[index];
            let mut after: SmallVec<[Mark; 2]> = step
                .after
                .iter()
                .map(|&index| marks[index].clone())
                .collect();
            if after.is_empty() {
                after.push(start.clone());
            }
            marks[index] = self.submit_step(step, Origin::GraphNode(index), context, after)?;
        }
        let leaves = plan
            .steps
            .iter()
            .zip(&marks)
            .filter(|(step, _)| step.is_leaf);
        self.submitter
            .scheduler
            .submit(context, None, leaves.map(|(_, mark)| mark).chain([&start]))
    }

    fn submit_step(
        &mut self,
        step: &Step,
        origin: Origin,
        context: Context,
        mut after: SmallVec<[Mark; 2]>,
    ) -> Result<Mark> {
        match &step.operation {
            Operation::Work(work) if step.enabled => {
                let mut context = context;
                match work {
                    Work::Kernel(kernel) => context = kernel.context,
                    Work::Allocate(claim) => self.allocations.at(claim.address)?.awaits_free = true,
                    &Work::Free(address) => self.allocations.at(address)?.awaits_free = false,
                    Work::Transfer(_) | Work::Host(_) => {}
                }
                return self.submitter.scheduler.submit(
                    context,
                    Some((work.clone(), origin)),
                    &after,
                );
            }
            &Operation::Wait(event) => {
                if let Recorded::At(mark) = &self.events.get(event)?.recorded {
                    after.push(mark.clone());
                }
            }
            _ => {}
        }
        let mark = self.submitter.scheduler.submit(context, None, &after)?;
        match &step.operation {
            Operation::Child(plan) => return self.submit_plan(plan, context, mark),
            &Operation::Record(event) => {
                self.events.get_mut(event)?.recorded = Recorded::At(mark.clone());
            }
            _ => {}
        }
        Ok(mark)
    }
}
