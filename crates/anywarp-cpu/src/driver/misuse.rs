//! Findings about the calls that allocate, copy and free.

use std::sync::Arc;

use anywarp_sys::{Context, DevicePtr, Status};
use anywarp_vm::{CheckLevel, FreedRanges, Report, ReportKind, Stage};

use super::Driver;
use crate::Result;
use crate::device::is_independent;
use crate::host_memory::{Vacancy, vacancy};
use crate::journal::Triage;
use crate::memory::Liveness;
use crate::races::{AccessMode, RegionAccess, TaskInfo};
use crate::sync_point::SyncPoint;

/// The addresses of allocations that ended with their contexts. Destructors often free them after a
/// device's reset, which fails but is no double free.
#[derive(Default)]
pub(super) struct LostAllocations(FreedRanges);

impl Driver {
    /// Notes the allocations of a context that is about to be destroyed.
    pub(super) fn note_lost_allocations(&mut self, context: Context) {
        let owned = self
            .allocations
            .iter()
            .filter(|it| it.owner() == Some(context));
        owned.for_each(|allocation| self.lost.0.push(allocation.range()));
    }

    /// Reports a call that fails for misusing memory, since programs often ignore the error code. The
    /// context goes on. The caller of an independent device gets only the code.
    pub(crate) fn report_refused_call(&self, context: Context, report: Report) {
        if let Ok(state) = self.contexts.get(context)
            && state.settings.check != CheckLevel::Off
            && !is_independent(state.device)
        {
            state.triage().report_once(&report);
        }
    }

    /// Reports a bug that a GPU would survive.
    pub(crate) fn report_and_go_on(&mut self, context: Context, report: Report) {
        match self.contexts.get_mut(context) {
            Ok(state) if state.triage().takes(&report) => {}
            Ok(state) => state.report(vec![report]),
            Err(_) => Triage::of_process().report_once(&report),
        }
    }

    /// Refuses and reports a second free of an allocation.
    pub(crate) fn check_not_freed(&self, address: DevicePtr) -> Result {
        let is_freed = match self.allocations.holding(address) {
            Some(found) => found.range().start == address && found.liveness == Liveness::Freeing,
            None => matches!(vacancy(address), Vacancy::Freed(start) if start == address),
        };
        let is_lost = || {
            self.lost
                .0
                .holding(address)
                .is_some_and(|it| it.start == address)
        };
        if !is_freed || is_lost() {
            return Ok(());
        }
        let context = self.contexts.current_regular();
        self.report_refused_call(context, freed_twice(address));
        Err(Status::INVALID_VALUE)
    }

    /// Notes that memory from a pool or a graph exists only for the work that follows a point. Gives
    /// a report if other work has used it already.
    pub(crate) fn note_allocation(
        &mut self,
        point: &SyncPoint,
        address: DevicePtr,
    ) -> Result<Option<Report>> {
        if self.contexts.get(point.context)?.settings.check == CheckLevel::Off {
            return Ok(None);
        }
        let allocation = self.allocations.at(address)?;
        let access = RegionAccess {
            stage: Stage::Rest,
            region: Arc::clone(&allocation.region),
            mode: AccessMode::Allocate,
            ranges: vec![allocation.range()],
            location: None,
        };
        let task = TaskInfo::plain(point, "stream-ordered allocation");
        self.record_finished(task, [access])
    }

    /// Looks for a race with a task that has no work of its own, because its call did all of it.
    pub(crate) fn record_finished(
        &mut self,
        mut task: TaskInfo,
        accesses: impl IntoIterator<Item = RegionAccess>,
    ) -> Result<Option<Report>> {
        let triage = self.contexts.get(task.sync_point.context)?.triage();
        task.order.acquired = self.scheduler.acquired_by(&task.sync_point.clock);
        let is_settled = |epoch| self.scheduler.is_settled(epoch);
        Ok(self.races.record(
            is_settled,
            |race| triage.takes(race),
            Arc::new(task),
            accesses,
        ))
    }
}

pub(super) fn freed_twice(address: DevicePtr) -> Report {
    let message = format!("the allocation at {address:#x} is freed a second time");
    Report::new(ReportKind::UseAfterFree, message)
}
