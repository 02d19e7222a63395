//! Ties the host's own use of memory to the rest of the driver. [`crate::races::host`] has the design.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anywarp_vm::{HostContact, RegionKind, Report, ReportKind};

use super::{Driver, check_not_forked};
use crate::host_memory::{HostFault, Vacancy, Verdict, View, pages, vacancy};
use crate::journal::Triage;
use crate::memory::Allocations;
use crate::races::host::{Finding, Use};
use crate::races::{RegionAccess, TaskInfo};
use crate::schedule;
use crate::sync_point::{SyncPoint, TaskId};
use crate::work::{KernelLaunch, Work};

/// A thread that faults inside a call may hold the driver's lock itself.
const MAX_WAIT_FOR_LOCK: Duration = Duration::from_secs(2);
/// The widest plain store that may be a flag.
const MAX_PLAIN_FLAG: u64 = 8;

thread_local! {
    /// The tasks that this thread's current call has queued, and must run before it returns.
    static DUE: RefCell<Vec<SyncPoint>> = const { RefCell::new(Vec::new()) };
}

impl Allocations {
    /// Whether some work is given a pointer into a view. One that cannot be closed counts only as the
    /// source of a copy: running its writers early would hide the host's reads, and find nothing.
    pub(crate) fn is_view_in(&self, work: &Work) -> bool {
        let has_view = |address| self.closable_view_holding(address).is_some();
        View::any_made()
            && match work {
                Work::Kernel(kernel) => kernel.words().any(has_view),
                Work::Routine(routine) => routine.pointers.iter().copied().any(has_view),
                Work::Transfer(transfer) => {
                    let source = transfer.source_side();
                    has_view(transfer.dst.address)
                        || source.is_some_and(|side| self.view_holding(side.address).is_some())
                }
                Work::Conditional(node) => node.any_work(&|work| self.is_view_in(work)),
                _ => false,
            }
    }

    fn closable_view_holding(&self, address: u64) -> Option<&Arc<View>> {
        self.view_holding(address).filter(|view| view.can_close())
    }

    fn view_holding(&self, address: u64) -> Option<&Arc<View>> {
        self.holding(address)?.view.as_ref()
    }
}

/// Has a task run before the current call returns.
pub(crate) fn run_before_return(task: &SyncPoint) {
    // A thread that is ending has lost its list, and uses no more memory.
    let _ = DUE.try_with(|due| due.borrow_mut().push(Arc::clone(task)));
}

/// Ends a call: runs the work that is due, and opens the pages of work that the host has seen finish.
pub(crate) fn before_return() {
    if !View::any_made() {
        return;
    }
    let Ok(mut driver) = Driver::lock() else {
        return;
    };
    for task in DUE.try_with(RefCell::take).unwrap_or_default() {
        schedule::run_ahead(&mut driver, &task);
    }
    driver.release_host_claims();
}

/// Reports a fault of the host's if it is a bug.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) fn judge_host_fault(fault: HostFault) -> Verdict {
    let driver = check_not_forked().ok();
    let Some(mut driver) = driver.and_then(|()| Driver::try_lock_for(MAX_WAIT_FOR_LOCK)) else {
        return match View::open_page(fault.address) {
            true => Verdict::Resume,
            false => Verdict::Crash,
        };
    };
    let page = fault.address - fault.address % pages::size();
    let Some(view) = driver.allocations.closable_view_holding(page).cloned() else {
        Triage::of_process().report_fatal(&explain_crash(&driver.allocations, fault));
        return Verdict::Crash;
    };
    // The host may have seen a flag of a running kernel, and with it the work before that kernel.
    for kernel in schedule::await_signalling_kernels(&mut driver) {
        driver
            .scheduler
            .note_host_saw_clock(&kernel.clock.without(kernel.epoch));
    }
    driver.release_host_claims();
    let mut seen = Default::default();
    let (verdict, finding) = driver.host_races.judge(&view, fault, &mut seen);
    driver.report_host_race(finding);
    driver.scheduler.note_host_saw_clock(&seen);
    driver.release_host_claims();
    verdict
}

/// Closes the pages that were opened for one instruction of the host's.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) fn protect_pages_again() {
    if let Some(mut driver) = Driver::try_lock_for(MAX_WAIT_FOR_LOCK) {
        driver.host_races.protect_again();
    }
}

/// The report on an access that would crash with a GPU too.
fn explain_crash(allocations: &Allocations, fault: HostFault) -> Report {
    let address = fault.address;
    let verb = fault.verb();
    let mut report = match (allocations.holding(address), vacancy(address)) {
        (Some(allocation), _) => {
            let Range { start, end } = allocation.range();
            let message = format!(
                "the host {verb} offset {} of device memory ({} bytes at {start:#x})",
                address - start,
                end - start,
            );
            let mut report = Report::new(ReportKind::OutOfBounds, message);
            let help = "help: only kernels can reach device memory; copy it, or use managed memory";
            report.notes.push(help.into());
            report
        }
        (None, Vacancy::Freed(start)) => {
            let offset = address - start;
            let message =
                format!("the host {verb} offset {offset} of the freed allocation at {start:#x}");
            Report::new(ReportKind::UseAfterFree, message)
        }
        (None, _) => {
            let message = format!(
                "the host {verb} the device address {address:#x}, which is in no allocation"
            );
            Report::new(ReportKind::OutOfBounds, message)
        }
    };
    report.notes.splice(0..0, fault.note());
    report
}

impl Driver {
    /// Opens the pages of the work that the host has seen finish.
    pub(crate) fn release_host_claims(&mut self) {
        self.scheduler.note_host_saw_handoffs();
        self.host_races.release(self.scheduler.host_clock());
        if self.host_races.has_changes() && !self.scheduler.is_using_memory() {
            let findings = self.host_races.take_changes();
            self.report_host_race(findings);
        }
    }

    fn report_host_race(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for (context, report) in findings {
            self.report_and_go_on(context, report);
        }
    }

    /// Starts to watch for the host's polls of a kernel that is about to run.
    pub(super) fn expect_flags(&mut self, task: &SyncPoint, kernel: &KernelLaunch) {
        if !View::any_made() || self.scheduler.is_awaited(task) {
            return;
        }
        for address in kernel.words() {
            if let Some(view) = self.allocations.closable_view_holding(address)
                && kernel.host_contact().has_flags
            {
                self.host_races.expect_flag(view, address, task);
            }
        }
    }

    /// What a copy or a memset that is about to run will overwrite, if that may be a flag.
    pub(super) fn possible_flag_of(&self, work: &Work) -> Option<Vec<u8>> {
        let Work::Transfer(transfer) = work else {
            return None;
        };
        let start = transfer.dst.address;
        let end = start.checked_add(transfer.extent.width as u64)?;
        let is_word = transfer.extent.bytes() == transfer.extent.width
            && end - start <= MAX_PLAIN_FLAG
            && View::any_made();
        let view = is_word.then(|| self.allocations.closable_view_holding(start))??;
        (end <= view.addresses().end).then(|| view.read(&(start..end)))?
    }

    /// Like [`expect_flags`](Self::expect_flags), for a stream that is about to write a value.
    pub(super) fn expect_flag_at(&mut self, task: &SyncPoint, address: u64) {
        if let Some(view) = self.allocations.closable_view_holding(address)
            && !self.scheduler.is_awaited(task)
        {
            self.host_races.expect_flag(view, address, task);
        }
    }

    /// Notes what a task did to memory that the host shares. `first_overlapping` is the first task
    /// that was queued after it started, and `overwritten` is from [`Driver::possible_flag_of`].
    pub(super) fn note_host_memory(
        &mut self,
        task: &Arc<TaskInfo>,
        work: &Work,
        first_overlapping: TaskId,
        accesses: &[RegionAccess],
        mut overwritten: Option<Vec<u8>>,
    ) {
        let is_shared = |access: &&RegionAccess| {
            matches!(
                access.region.kind(),
                RegionKind::Pinned | RegionKind::Managed
            )
        };
        let mut shared = accesses.iter().filter(is_shared).peekable();
        if shared.peek().is_none() && !View::any_made() {
            return;
        }
        let contact = match work {
            Work::Kernel(kernel) if shared.peek().is_some() => kernel.host_contact(),
            Work::MemOp(_) => HostContact::RELEASED_FLAG,
            _ => Default::default(),
        };
        let point = &task.sync_point;
        let mut raised = Vec::new();
        let mut claims = Vec::new();
        for access in shared.filter(|access| access.mode.touches_bytes()) {
            let writes = access.mode.writes();
            let is_flag = |range: &&Range<u64>| match access.mode.is_strong() {
                true => contact.has_flags,
                false => {
                    writes && contact.has_system_fence && range.end - range.start <= MAX_PLAIN_FLAG
                }
            };
            raised.extend(
                access
                    .ranges
                    .iter()
                    .filter(|it| writes && is_flag(it))
                    .cloned(),
            );
            if let Some(view) = self.allocations.view_holding(access.region.address()) {
                if writes {
                    self.host_races.note_written(view, &access.ranges);
                }
                let usage = Use {
                    task: Arc::clone(task),
                    writes,
                    ranges: access
                        .ranges
                        .iter()
                        .filter(|it| !is_flag(it))
                        .cloned()
                        .collect(),
                    location: access.location.clone(),
                    overwritten: overwritten.take_if(|_| writes),
                };
                claims.push((Arc::clone(view), access.region.kind(), usage));
            }
        }
        if matches!(work, Work::Kernel(_) | Work::MemOp(_)) {
            // Without a fence, a flag shows only that the work before its kernel is done.
            let published = match contact.releases {
                true => point.clock.clone(),
                false => point.clock.without(point.epoch),
            };
            if !self.host_races.note_flags(point, &raised, &published) {
                self.scheduler.note_host_saw_clock(&published);
                self.host_races.drop_snapshots(&published);
                let overlapping = first_overlapping..self.scheduler.next_task();
                self.races.note_polled(overlapping, published);
                self.release_host_claims();
            }
        }
        if self.scheduler.is_awaited(point) || self.scheduler.host_clock().includes(point.epoch) {
            return;
        }
        for (view, kind, usage) in claims.into_iter().filter(|it| !it.2.ranges.is_empty()) {
            self.host_races.claim(&view, kind, usage);
        }
    }
}
