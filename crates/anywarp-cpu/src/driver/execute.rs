//! Does the work of one task, and checks it for races with other tasks.

use std::sync::Arc;
use std::time::Instant;

use anywarp_sys::{Context, DevicePtr, Limit, Status};
use anywarp_vm::{
    CheckLevel, Footprint, Launch, LaunchError, RegionKind, Report, ReportKind, Stage, Touched,
};
use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::conditional::{self, ConditionSetter, PlaceInBody};
use super::misuse::freed_twice;
use super::spin::SpinJudge;
use super::{Driver, Locked};
use crate::Result;
use crate::abi::pointer;
use crate::attributes::MULTIPROCESSORS;
use crate::device::is_independent;
use crate::exit;
use crate::journal::Triage;
use crate::memory::{AllocationKind, Liveness};
use crate::races::{AccessMode, KernelOrder, RegionAccess, TaskInfo};
use crate::schedule::{self, Executor, Scheduler};
use crate::sync_point::{SyncPoint, TaskId};
use crate::transfer::{Regions, Transfer, TransferSide, pin_side, use_after_free};
use crate::work::{HostCall, KernelLaunch, LaunchShape, Work};

impl Executor for Driver {
    fn lock_for_worker() -> Locked {
        Self::lock_uninitialised()
    }

    fn scheduler(&mut self) -> &mut Scheduler {
        &mut self.scheduler
    }

    fn execute(driver: &mut Locked, task: &SyncPoint, work: &Work) -> Result {
        execute(driver, task, work, None)
    }

    fn fail(&mut self, context: Context, status: Status) {
        if let Ok(state) = self.contexts.get_mut(context) {
            state.fail(status);
        }
    }

    fn is_healthy(&self, context: Context) -> bool {
        self.contexts.check_health(context).is_ok()
    }

    fn on_idle(&mut self) {
        self.textures.forget_retired();
        self.races
            .drop_settled(|epoch| self.scheduler.is_settled(epoch));
    }
}

/// Does a task's work, with the driver unlocked for the slow part. An error becomes sticky.
pub(super) fn execute<'a>(
    driver: &'a mut Locked,
    task: &'a SyncPoint,
    work: &'a Work,
    in_body: Option<PlaceInBody<'a>>,
) -> Result {
    let state = driver.contexts.get(task.context)?;
    let fault = state.fault;
    let check = state.settings.check;
    let triage = state.triage();
    let first_overlapping = driver.scheduler.next_task();
    driver.host_races.show_new_values();
    let overwritten = driver.possible_flag_of(work);
    let mut running = RunningTask {
        driver,
        task,
        work,
        check,
        triage,
        first_overlapping,
        overwritten,
        in_body,
    };
    let findings = match work {
        &Work::Host(call) => {
            // It may tell another thread that the work before it is done.
            driver.scheduler.note_host_saw(task);
            driver.release_host_claims();
            MutexGuard::unlocked(driver, || call_host(call, fault));
            return Ok(());
        }
        &Work::Free(address) => running.free(address).into_iter().collect(),
        _ if fault.is_some() => return Ok(()),
        Work::Kernel(kernel) => running.launch(kernel)?,
        Work::Routine(routine) => running.routine(routine)?,
        Work::Operator(operator) => {
            let accesses = operator.run(running.driver, task.context)?;
            Vec::from_iter(running.record(accesses, KernelOrder::default()))
        }
        Work::Transfer(transfer) => running.copy(transfer).into_iter().collect(),
        &Work::MemOp(operation) => running.mem_op(operation)?.into_iter().collect(),
        Work::Conditional(node) => return conditional::run(driver, task, node),
        Work::TestCondition(condition) => running.test_condition(condition).into_iter().collect(),
        Work::ResetConditions(conditions) => {
            conditions.iter().for_each(|condition| condition.reset());
            return Ok(());
        }
        Work::Release(_) => return Ok(()),
        Work::Allocate(reservation) => {
            let allocation = driver.allocations.at(reservation.address)?;
            allocation.region.mark_uninitialised(allocation.range());
            allocation.region.poison_again();
            driver
                .allocator()
                .set_liveness(reservation.address, Liveness::Live)?;
            Vec::from_iter(driver.note_allocation(task, reservation.address)?)
        }
    };
    driver.contexts.get_mut(task.context)?.report(findings);
    Ok(())
}

/// A task whose work is being done. Each method returns what the checker found.
pub(super) struct RunningTask<'a> {
    pub(super) driver: &'a mut Locked,
    pub(super) task: &'a SyncPoint,
    pub(super) work: &'a Work,
    pub(super) check: CheckLevel,
    triage: Triage,
    /// The first task that was queued after this one started.
    first_overlapping: TaskId,
    in_body: Option<PlaceInBody<'a>>,
    /// The word that a copy or a memset replaces, if the host may be polling it.
    overwritten: Option<Vec<u8>>,
}

impl RunningTask<'_> {
    fn launch(&mut self, kernel: &KernelLaunch) -> Result<Vec<Report>> {
        self.driver.expect_flags(self.task, kernel);
        let state = self.driver.contexts.get(self.task.context)?;
        let heap = Arc::clone(&state.heap);
        let cancel = Arc::clone(&state.cancel);
        let LaunchShape {
            block,
            shared_bytes,
            cooperative,
            cluster,
            ..
        } = kernel.shape;
        let grid = kernel.shape.blocks(kernel.info());
        let footprint = (self.check != CheckLevel::Off).then(Footprint::default);
        let spins = SpinJudge::new(self.task);
        let may_be_released = || spins.may_be_released();
        let host_may_write = || spins.host_may_write();
        let conditions = ConditionSetter::default();
        let set_condition = |handle, value| conditions.set(self.task, handle, value);
        let filter = self.triage.filter();
        let launch = Launch {
            dynamic_shared_bytes: shared_bytes as usize,
            cooperative,
            cluster,
            starts_early: !self.task.overlaps.is_empty(),
            seed: state.settings.seed,
            check: self.check,
            stack_bytes: state.limits[Limit::STACK_SIZE.0 as usize],
            footprint: footprint.as_ref(),
            heap: Some(&heap),
            cancel: Some(&cancel),
            may_be_released: Some(&may_be_released),
            host_may_write: Some(&host_may_write),
            set_condition: Some(&set_condition),
            filter: Some(&filter),
            print: (!is_independent(state.device)).then_some(&print_like_c),
            multiprocessors: MULTIPROCESSORS,
            ..Launch::new(kernel.index, grid, block, &kernel.params)
        };
        let lockout = self
            .driver
            .devices
            .get(state.device)?
            .exclusions
            .lock_out_host();
        let started = Instant::now();
        let outcome = MutexGuard::unlocked(self.driver, || kernel.instance.launch(&launch));
        drop(lockout);
        match &outcome {
            Err(LaunchError::Fault(reports))
                if spins.is_abandoned() && reports[0].kind == ReportKind::Deadlock =>
            {
                return Err(Status::DEINITIALIZED);
            }
            Ok(()) | Err(LaunchError::Fault(_)) => exit::count_checked(),
            Err(_) => {}
        }
        match outcome {
            Ok(()) => Ok(footprint
                .and_then(|all| self.record_footprint(all, conditions.accesses(), started))
                .into_iter()
                .collect()),
            Err(LaunchError::Cancelled) => Ok(Vec::new()),
            Err(LaunchError::Fault(reports)) => Ok(self.explain(reports, footprint, started)),
            Err(error) => {
                crate::tell(format_args!("anywarp: {error}"));
                Err(Status::LAUNCH_OUT_OF_RESOURCES)
            }
        }
    }

    /// A kernel that runs before the task that produces its input may fault on stale data. The race
    /// is then the real cause. So this looks for a race first and, if there is none yet, lets
    /// earlier tasks run, since the race shows only when the second of the two has run.
    fn explain(
        &mut self,
        faults: Vec<Report>,
        footprint: Option<Footprint>,
        started: Instant,
    ) -> Vec<Report> {
        let Some(footprint) = footprint else {
            return faults;
        };
        let race = self.record_footprint(footprint, Vec::new(), started);
        if race.is_none() {
            schedule::let_earlier_work_run(self.driver, self.task);
        }
        race.into_iter().chain(faults).collect()
    }

    fn record_footprint(
        &mut self,
        footprint: Footprint,
        conditions: Vec<RegionAccess>,
        started: Instant,
    ) -> Option<Report> {
        let synchronises = footprint.synchronises();
        let launches_dependents = footprint.launches_dependents();
        let passes_on = footprint.launches_dependents_before_wait();
        let access = |touched: Touched| RegionAccess {
            region: touched.region,
            mode: match (touched.is_strong, touched.writes) {
                (false, false) => AccessMode::Read,
                (false, true) => AccessMode::Write,
                (true, false) => AccessMode::StrongRead,
                (true, true) => AccessMode::StrongWrite,
            },
            stage: touched.stage,
            ranges: touched.ranges,
            location: Some(touched.instruction),
        };
        let touched = MutexGuard::unlocked(self.driver, || footprint.into_touched());
        let mut accesses: Vec<_> = touched.into_iter().map(access).collect();
        for access in &mut accesses {
            self.driver.allocations.resolve_alias(access);
        }
        let strong = accesses
            .iter()
            .filter(|access| synchronises && access.mode.is_strong());
        let mut flags: Vec<_> = strong
            .flat_map(|access| access.ranges.iter().cloned())
            .collect();
        flags.sort_unstable_by_key(|flag| flag.start);
        let cannot_wait =
            matches!(self.work, Work::Kernel(kernel) if kernel.instance.module().target().sm < 90);
        let order = KernelOrder {
            flags,
            launches_dependents,
            is_excused_from_waiting: cannot_wait && self.check != CheckLevel::All,
            overlaps: self.driver.races.overlaps.of(self.task, passes_on),
            started: Some(started),
            ..KernelOrder::default()
        };
        self.record(accesses.into_iter().chain(conditions), order)
    }

    fn copy(&mut self, transfer: &Transfer) -> Option<Report> {
        let extent = transfer.extent;
        let dst = Some(transfer.dst);
        let src = transfer.source_side();
        let pin = |side: Option<TransferSide>| {
            side.map_or(Ok(Regions::new()), |side| {
                pin_side(&self.driver.allocations, side, extent).ok_or(side)
            })
        };
        let (written, read) = match (pin(dst), pin(src)) {
            (Ok(written), Ok(read)) => (written, read),
            (Err(freed), _) | (_, Err(freed)) => return Some(use_after_free(freed.address)),
        };
        let target = self.driver.allocations.holding(transfer.dst.address);
        let is_private = target.is_some_and(|to| {
            matches!(to.kind, AllocationKind::Plain | AllocationKind::Pooled(_))
                && to.region.kind() == RegionKind::Device
        });
        MutexGuard::unlocked(self.driver, || {
            transfer.prepare(&written, &read);
            // SAFETY: the regions keep the driver's memory alive. Whoever queued the transfer
            // vouched for any pageable memory, and is waiting for it or has put it in a graph.
            unsafe { transfer.in_storage(&written, &read).execute(is_private) };
            transfer.carry_initialisation(&written, &read);
        });

        let sides = [
            (src, AccessMode::Read, read),
            (dst, AccessMode::Write, written),
        ];
        let accesses = sides.into_iter().flat_map(|(side, mode, regions)| {
            regions.into_iter().filter_map(move |region| {
                let ranges = side?.ranges_in(&region, extent);
                Some(RegionAccess {
                    region,
                    mode,
                    stage: Stage::Rest,
                    ranges,
                    location: None,
                })
            })
        });
        self.record(accesses, KernelOrder::default())
    }

    fn free(&mut self, address: DevicePtr) -> Option<Report> {
        let allocation = self.driver.allocations.at(address).ok();
        let Some(allocation) = allocation.filter(|found| found.liveness != Liveness::Dormant)
        else {
            return Some(freed_twice(address));
        };
        let region = Arc::clone(&allocation.region);
        let ranges = vec![allocation.range()];
        let access = RegionAccess {
            region,
            mode: AccessMode::Free,
            stage: Stage::Rest,
            ranges,
            location: None,
        };
        let finding = self.record([access], KernelOrder::default());
        let region = self.driver.allocator().release(address);
        // Giving pages back can be slow.
        MutexGuard::unlocked(self.driver, || drop(region));
        finding
    }

    /// Looks for a race with other tasks.
    pub(super) fn record(
        &mut self,
        accesses: impl IntoIterator<Item = RegionAccess>,
        mut order: KernelOrder,
    ) -> Option<Report> {
        if self.check == CheckLevel::Off {
            return None;
        }
        let kernel = self.work.kernel_name().map(str::to_owned);
        let accesses = SmallVec::<[_; 2]>::from_iter(accesses);
        let is_taken = |report: &Report| self.triage.takes(report);
        if let Some(place) = &mut self.in_body {
            let step = Arc::new(TaskInfo {
                sync_point: Arc::clone(&place.sync_point),
                noun: self.work.noun(),
                kernel: kernel.clone(),
                order: order.clone(),
            });
            let race = place
                .races
                .record(|_| false, is_taken, step, accesses.clone());
            if race.is_some() {
                return race;
            }
        }
        order.acquired = self.driver.scheduler.acquired_by(&self.task.clock);
        let task = TaskInfo {
            sync_point: Arc::clone(self.task),
            noun: self.work.noun(),
            kernel,
            order,
        };
        let task = Arc::new(task);
        self.driver.note_host_memory(
            &task,
            self.work,
            self.first_overlapping,
            &accesses,
            self.overwritten.take(),
        );
        let Driver {
            races, scheduler, ..
        } = &mut **self.driver;
        races.record(
            |epoch| scheduler.is_settled(epoch),
            is_taken,
            task,
            accesses,
        )
    }
}

/// Writes to C's standard output, as NVIDIA's driver does, so as not to overtake its buffer.
fn print_like_c(text: &[u8]) {
    #[cfg(target_os = "linux")]
    {
        unsafe extern "C" {
            static mut stdout: *mut libc::FILE;
        }
        // SAFETY: the text is valid for its length, and C's streams lock themselves.
        unsafe {
            libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
            libc::fflush(stdout);
        }
    }
    #[cfg(not(target_os = "linux"))]
    let _ = std::io::Write::write_all(&mut std::io::stdout(), text);
}

fn call_host(call: HostCall, fault: Option<Status>) {
    // SAFETY: whoever queued the function vouched for calling it with this argument.
    unsafe {
        match call {
            HostCall::Function(_, _) if fault.is_some() => {}
            HostCall::Function(function, data) => function(pointer(data)),
            HostCall::Callback(callback, stream, data) => {
                callback(stream, fault.unwrap_or(Status::SUCCESS), pointer(data));
            }
        }
    }
}
