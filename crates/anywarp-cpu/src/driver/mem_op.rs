//! Runs a stream memory operation.

use std::sync::Arc;

use anywarp_sys::Status;
use anywarp_vm::{CheckLevel, Region, RegionKind, Report, ReportKind, Stage};

use super::execute::RunningTask;
use super::spin::are_all_threads_waiting;
use crate::mem_op::{Action, MemOp};
use crate::memory::{AllocationKind, Liveness};
use crate::races::{AccessMode, KernelOrder, RegionAccess};
use crate::{Result, exit};

impl RunningTask<'_> {
    /// Gives `NOT_READY` for a wait that must be tried again.
    pub(super) fn mem_op(&mut self, operation: MemOp) -> Result<Option<Report>> {
        let address = operation.address;
        let allocation = self.driver.allocations.holding(address);
        let Some(allocation) = allocation.filter(|found| found.liveness != Liveness::Dormant)
        else {
            let message = format!("a {} uses freed memory at {address:#x}", self.work.noun());
            return Ok(Some(Report::new(ReportKind::UseAfterFree, message)));
        };
        let region = Arc::clone(&allocation.region);
        // Registered memory may be shared with another process.
        let is_private = !matches!(allocation.kind, AllocationKind::Registered { .. });
        if operation.action == Action::Write {
            return Ok(self.write_value(operation, region));
        }
        if operation.perform(&region) {
            self.follow_writers(operation, &region);
            return Ok(None);
        }
        if self
            .driver
            .scheduler
            .is_stuck(self.task, exit::is_exiting())
        {
            if exit::is_exiting() {
                return Err(Status::DEINITIALIZED);
            }
            if is_private && are_all_threads_waiting(self.driver) {
                let message = format!(
                    "a wait for a value {} cannot end: no work or thread is left to write to \
                     {address:#x}",
                    self.task.origin
                );
                return Ok(Some(Report::new(ReportKind::Deadlock, message)));
            }
        }
        Err(Status::NOT_READY)
    }

    fn write_value(&mut self, operation: MemOp, region: Arc<Region>) -> Option<Report> {
        if self.check != CheckLevel::Off {
            self.driver.expect_flag_at(self.task, operation.address);
        }
        operation.perform(&region);
        let access = RegionAccess {
            region,
            mode: AccessMode::StrongWrite,
            stage: Stage::Rest,
            ranges: vec![operation.range()],
            location: None,
        };
        self.record([access], KernelOrder::default())
    }

    /// Orders what follows a wait after whatever may have written the value that ended it.
    fn follow_writers(&mut self, wait: MemOp, region: &Region) {
        if self.check == CheckLevel::Off {
            return;
        }
        let mut published = self.driver.races.writers_of(region, &wait.range());
        if matches!(region.kind(), RegionKind::Pinned | RegionKind::Managed) {
            published.join(self.driver.scheduler.host_clock());
        }
        // What a kernel writes is not known until it ends.
        for kernel in self.driver.scheduler.signalling_kernels() {
            published.join(&kernel.clock);
        }
        self.driver.scheduler.note_handoff(self.task, published);
    }
}
