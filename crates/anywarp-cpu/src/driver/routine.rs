//! Runs a library's routine.

use anywarp_sys::Status;
use anywarp_vm::Report;
use parking_lot::MutexGuard;

use super::execute::RunningTask;
use crate::races::KernelOrder;
use crate::routine::{Accessor, Routine};
use crate::{Result, require, schedule};

impl RunningTask<'_> {
    pub(super) fn routine(&mut self, routine: &Routine) -> Result<Vec<Report>> {
        let state = self.driver.contexts.get(self.task.context)?;
        let filter = state.triage().filter();
        let mut accessor = Accessor::new(&routine.name, state.memory.clone(), self.check, filter);
        let device = self.driver.devices.get(state.device)?;
        let lockout = device.exclusions.lock_out_host();
        let has_finished = MutexGuard::unlocked(self.driver, || routine.run(&mut accessor));
        drop(lockout);
        require(has_finished || accessor.has_refused, Status::LAUNCH_FAILED)?;
        crate::exit::count_checked();

        let (mut accesses, findings) = MutexGuard::unlocked(self.driver, || accessor.finish());
        for access in &mut accesses {
            self.driver.allocations.resolve_alias(access);
        }
        let race = self.record(accesses, KernelOrder::default());
        // As for a kernel, the cause of a fault may be a race with work that has yet to run.
        if race.is_none() && !findings.is_empty() {
            schedule::let_earlier_work_run(self.driver, self.task);
        }
        Ok(race.into_iter().chain(findings).collect())
    }
}
