//! Runs a conditional node.
//!
//! What its bodies do is not known at the graph's launch, when every task gets its clock. So the node
//! is one task, which does the bodies' work itself, and all other tasks see that work as the node's.
//! To find races between the branches of a body, each piece of work also has a sync point that is
//! private to the node, and is recorded a second time in a detector of the node's own.

use std::sync::Arc;

use anywarp_sys::{ConditionalHandle, ConditionalType};
use anywarp_vm::{Report, Stage};
use parking_lot::MutexGuard;

use super::execute::{RunningTask, execute};
use super::{Driver, Locked};
use crate::Result;
use crate::graph::{Condition, Conditional, Operation, Plan};
use crate::races::{AccessMode, KernelOrder, RaceDetector, RegionAccess};
use crate::sync_point::{SyncPoint, SyncPointState, TaskId, TaskOrigin};
use crate::task_clock::{Chains, TaskClock};
use crate::work::Work;

/// Where some work stands inside a conditional node.
pub(super) struct PlaceInBody<'a> {
    pub(super) sync_point: SyncPoint,
    pub(super) races: &'a mut RaceDetector,
}

pub(super) fn run(driver: &mut Locked, task: &SyncPoint, node: &Conditional<Plan>) -> Result {
    let seed = driver.contexts.get(task.context)?.settings.seed;
    let mut runner = BodyRunner {
        driver,
        task,
        races: RaceDetector::default(),
        chains: Chains::default(),
        next_step: 0,
        random: seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
    };
    runner.conditional(node, task.origin, &mut TaskClock::default())
}

/// Each method takes the private clock of what comes before some work, and adds that work to it.
struct BodyRunner<'a> {
    driver: &'a mut Locked,
    task: &'a SyncPoint,
    races: RaceDetector,
    chains: Chains,
    next_step: TaskId,
    random: fastrand::Rng,
}

impl BodyRunner<'_> {
    fn conditional(
        &mut self,
        node: &Conditional<Plan>,
        origin: TaskOrigin,
        clock: &mut TaskClock,
    ) -> Result {
        let test = Work::TestCondition(Arc::clone(&node.condition));
        loop {
            self.work(&test, origin, clock)?;
            self.driver.contexts.check_health(self.task.context)?;
            let Some(body) = node.selected() else {
                return Ok(());
            };
            self.plan(body, clock)?;
            if node.kind != ConditionalType::WHILE {
                return Ok(());
            }
            // A body with no work never releases the lock.
            MutexGuard::bump(self.driver);
        }
    }

    /// Runs the nodes in a random order among those that the edges allow.
    fn plan(&mut self, plan: &Plan, clock: &mut TaskClock) -> Result {
        let mut clocks = vec![clock.clone(); plan.steps.len()];
        let order = plan.order_by(|ready| self.random.usize(..ready));
        for index in order {
            let step = &plan.steps[index];
            let mut own = std::mem::take(&mut clocks[index]);
            for &dependency in &step.after {
                own.join(&clocks[dependency]);
            }
            let origin = TaskOrigin::GraphNode(index);
            match &step.operation {
                Operation::Work(work) if step.enabled => self.work(work, origin, &mut own)?,
                Operation::Child(child) => self.plan(child, &mut own)?,
                Operation::Conditional(node) => self.conditional(node, origin, &mut own)?,
                _ => {}
            }
            clock.join(&own);
            clocks[index] = own;
        }
        Ok(())
    }

    fn work(&mut self, work: &Work, origin: TaskOrigin, clock: &mut TaskClock) -> Result {
        let epoch = self.chains.place(clock);
        self.next_step += 1;
        let sync_point = SyncPointState::new(
            self.next_step,
            self.task.context,
            origin,
            epoch,
            clock.clone(),
            Vec::new(),
        );
        let place = PlaceInBody {
            sync_point,
            races: &mut self.races,
        };
        let id = self.task.task;
        self.driver.scheduler.set_running_kernel(id, Some(work));
        let outcome = execute(self.driver, self.task, work, Some(place));
        self.driver.scheduler.set_running_kernel(id, None);
        outcome
    }
}

/// Serves a kernel's calls of `cudaGraphSetConditional`.
#[derive(Default)]
pub(super) struct ConditionSetter {
    changed: parking_lot::Mutex<Vec<Arc<Condition>>>,
}

impl ConditionSetter {
    /// Returns whether the handle is one of a graph that launched `kernel`.
    pub(super) fn set(&self, kernel: &SyncPoint, handle: ConditionalHandle, value: u32) -> bool {
        let mut changed = self.changed.lock();
        if let Some(known) = changed.iter().find(|known| known.handle == handle) {
            known.set(value);
            return true;
        }
        let found = Driver::lock_uninitialised().graphs.live_condition(handle);
        let is_in_graph = matches!(kernel.origin, TaskOrigin::GraphNode(_));
        let Some(condition) = found.filter(|it| is_in_graph && it.context == kernel.context) else {
            return false;
        };
        condition.set(value);
        changed.push(condition);
        true
    }

    /// The kernel's writes, for the race detector.
    pub(super) fn accesses(&self) -> Vec<RegionAccess> {
        let changed = self.changed.lock();
        let write = |condition: &Arc<Condition>| access_to(condition, AccessMode::StrongWrite);
        changed.iter().map(write).collect()
    }
}

impl RunningTask<'_> {
    /// Looks for a kernel that sets a condition, and has no edge to or from the node that tests it.
    pub(super) fn test_condition(&mut self, condition: &Condition) -> Option<Report> {
        let read = access_to(condition, AccessMode::Read);
        self.record([read], KernelOrder::default())
    }
}

fn access_to(condition: &Condition, mode: AccessMode) -> RegionAccess {
    RegionAccess {
        region: Arc::clone(&condition.region),
        mode,
        stage: Stage::Rest,
        ranges: vec![condition.region.addresses()],
        location: None,
    }
}
