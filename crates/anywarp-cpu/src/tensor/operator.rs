//! Lends device memory to an operator that runs on the host, and shows the checker what it did.

use std::ops::Range;
use std::sync::Arc;

use anywarp_sys::{Context, Device, Status, Stream};
use anywarp_vm::{CheckLevel, Report, ReportKind, Stage};
use parking_lot::MutexGuard;

use super::operand::Footprint;
use super::resolve;
use crate::abi::address_of;
use crate::driver::{Driver, Locked};
use crate::host_memory::{Vacancy, vacancy};
use crate::races::{AccessMode, RegionAccess, TaskInfo};
use crate::transfer::Regions;
use crate::work::Work;
use crate::{Result, require, schedule};

/// An operator in a graph. The framework runs it again at each launch.
pub(crate) struct CapturedOperator {
    pub(crate) name: String,
    pub(super) operands: Vec<Footprint>,
    pub(super) replay: Replay,
    pub(super) id: u64,
}

/// Runs the captured operator that has an id, and says whether it succeeded.
pub type Replay = extern "C" fn(id: u64) -> bool;

/// Finishes the work on a stream, without ordering anything after it, and gives the address at
/// which the host can reach each operand until its memory is freed.
pub(super) fn borrow(device: Device, stream: Stream, operands: &[Footprint]) -> Result<Vec<u64>> {
    let mut driver = Driver::lock()?;
    let target = resolve(&mut driver, device, stream)?;
    if !driver.streams.is_capturing(target) {
        let tail = driver.submitter().append(target, None, None)?;
        schedule::finish_unseen(&mut driver, &tail)?;
    }
    driver.contexts.check_health(target.context)?;
    let memory = pin(&mut driver, target.context, operands)?;
    drop(driver);
    let lend = |(operand, regions): (&Footprint, Regions)| {
        let span = &operand.span;
        for region in &regions {
            match operand.is_overwritten() {
                true => region.prepare_to_overwrite(span.clone()),
                false => region.prepare(span.clone()),
            }
        }
        address_of(regions[0].as_ptr().cast()) + (span.start - regions[0].address())
    };
    Ok(operands.iter().zip(memory).map(lend).collect())
}

/// Puts an operator that has run on a stream, and checks it for races as a kernel called `name`.
pub(super) fn record(device: Device, stream: Stream, name: &str, operands: &[Footprint]) -> Result {
    let mut driver = Driver::lock()?;
    let target = resolve(&mut driver, device, stream)?;
    let memory = pin(&mut driver, target.context, operands)?;
    let accesses = note_accesses(&driver, target.context, operands, memory)?;
    let point = driver.submitter().mark(target)?;
    let task = TaskInfo {
        kernel: Some(name.to_owned()),
        ..TaskInfo::plain(&point, "kernel")
    };
    let race = driver.record_finished(task, accesses)?;
    let state = driver.contexts.get_mut(target.context)?;
    state.report(Vec::from_iter(race));
    driver.contexts.check_health(target.context)
}

/// Adds an operator to a stream's capture. Its operands must have been borrowed.
pub(super) fn capture(device: Device, stream: Stream, operator: CapturedOperator) -> Result {
    let mut driver = Driver::lock()?;
    let target = resolve(&mut driver, device, stream)?;
    require(driver.streams.is_capturing(target), Status::ILLEGAL_STATE)?;
    let work = Work::Operator(Arc::new(operator));
    driver.enqueue(target, work).map(drop)
}

impl CapturedOperator {
    /// Runs it, with the driver unlocked, and gives its accesses.
    pub(crate) fn run(&self, driver: &mut Locked, context: Context) -> Result<Vec<RegionAccess>> {
        let memory = pin(driver, context, &self.operands)?;
        let has_succeeded = MutexGuard::unlocked(driver, || (self.replay)(self.id));
        // A GPU's kernel would fail an assertion on such input, as on an index out of range.
        require(has_succeeded, Status::ASSERT)?;
        note_accesses(driver, context, &self.operands, memory)
    }
}

/// The regions under each operand. If one has none, the context fails, as it would for a kernel.
fn pin(driver: &mut Driver, context: Context, operands: &[Footprint]) -> Result<Vec<Regions>> {
    let found = operands.iter().map(|Footprint { span, .. }| {
        let regions = driver.allocations.pin(span.clone());
        regions.ok_or(span)
    });
    found.collect::<Result<_, _>>().or_else(|span| {
        let (kind, problem) = match vacancy(span.start) {
            Vacancy::Freed(_) => (ReportKind::UseAfterFree, "has been freed"),
            _ => (ReportKind::OutOfBounds, "is not inside an allocation"),
        };
        let message = format!(
            "an operator is given a tensor ({} bytes at {:#x}) that {problem}",
            span.end - span.start,
            span.start
        );
        let state = driver.contexts.get_mut(context)?;
        state.report(vec![Report::new(kind, message)]);
        Err(Status::ILLEGAL_ADDRESS)
    })
}

/// The accesses that an operator has made. What it wrote counts as initialised from now on.
fn note_accesses(
    driver: &Driver,
    context: Context,
    operands: &[Footprint],
    memory: Vec<Regions>,
) -> Result<Vec<RegionAccess>> {
    let mut accesses = Vec::new();
    if driver.contexts.get(context)?.settings.check == CheckLevel::Off {
        return Ok(accesses);
    }
    for (operand, regions) in operands.iter().zip(memory) {
        let all = operand.ranges();
        for region in regions {
            let Range { start, end } = region.addresses();
            let clipped = all.iter().map(|it| it.start.max(start)..it.end.min(end));
            let ranges: Vec<_> = clipped.filter(|it| !it.is_empty()).collect();
            if operand.mode == AccessMode::Write {
                for range in &ranges {
                    region.mark_initialised(range.clone());
                }
            }
            let mut access = RegionAccess {
                region,
                mode: operand.mode,
                stage: Stage::Rest,
                ranges,
                location: None,
            };
            driver.allocations.resolve_alias(&mut access);
            accesses.push(access);
        }
    }
    Ok(accesses)
}
