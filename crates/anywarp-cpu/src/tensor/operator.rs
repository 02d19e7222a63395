//! Lends device memory to an operator that runs on the host, and shows the checker what it did.

use std::ops::Range;

use anywarp_sys::{Context, Device, Status, Stream};
use anywarp_vm::{CheckLevel, Report, ReportKind, Stage};

use super::operand::Operand;
use super::resolve;
use crate::abi::address_of;
use crate::driver::Driver;
use crate::races::{AccessMode, RegionAccess, TaskInfo};
use crate::transfer::Regions;
use crate::{Result, schedule};

/// Finishes the work on a stream, without ordering anything after it, and gives the address at
/// which the host can reach each operand until its memory is freed.
///
/// # Safety
///
/// Each operand's `dimensions` must hold `rank` items.
pub(super) unsafe fn borrow(
    device: Device,
    stream: Stream,
    operands: &[Operand],
) -> Result<Vec<u64>> {
    let mut driver = Driver::lock()?;
    let target = resolve(&mut driver, device, stream)?;
    if !driver.streams.is_capturing(target) {
        let tail = driver.submitter().append(target, None, None)?;
        schedule::finish_unseen(&mut driver, &tail)?;
    }
    driver.contexts.check_health(target.context)?;
    let mut hosts = Vec::new();
    let mut borrowed = Vec::new();
    for operand in operands {
        // SAFETY: the contract is the same.
        let coverage = unsafe { operand.coverage() }?;
        let regions = regions_under(&mut driver, target.context, &coverage.span)?;
        let offset = operand.address - regions[0].address();
        hosts.push(address_of(regions[0].as_ptr().cast()) + offset);
        let is_overwritten = !operand.is_read && coverage.is_dense();
        borrowed.push((regions, coverage.span, is_overwritten));
    }
    drop(driver);
    for (regions, span, is_overwritten) in borrowed {
        for region in regions {
            match is_overwritten {
                true => region.prepare_to_overwrite(span.clone()),
                false => region.prepare(span.clone()),
            }
        }
    }
    Ok(hosts)
}

/// Puts an operator that has run on a stream, and checks it for races as a kernel called `name`.
///
/// # Safety
///
/// As for [`borrow`].
pub(super) unsafe fn record(
    device: Device,
    stream: Stream,
    name: &str,
    operands: &[Operand],
) -> Result {
    let mut driver = Driver::lock()?;
    let target = resolve(&mut driver, device, stream)?;
    if driver.contexts.get(target.context)?.settings.check == CheckLevel::Off {
        return Ok(());
    }
    // SAFETY: the contract is the same.
    let accesses = unsafe { accesses_of(&mut driver, target.context, operands) }?;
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

/// The accesses that an operator has made. What it wrote counts as initialised from now on.
///
/// # Safety
///
/// As for [`borrow`].
unsafe fn accesses_of(
    driver: &mut Driver,
    context: Context,
    operands: &[Operand],
) -> Result<Vec<RegionAccess>> {
    let mut accesses = Vec::new();
    for operand in operands {
        // SAFETY: the contract is the same.
        let coverage = unsafe { operand.coverage() }?;
        let all = coverage.ranges();
        for region in regions_under(driver, context, &coverage.span)? {
            let Range { start, end } = region.addresses();
            let clipped = all.iter().map(|it| it.start.max(start)..it.end.min(end));
            let ranges: Vec<_> = clipped.filter(|it| !it.is_empty()).collect();
            let mut mode = AccessMode::Read;
            if operand.is_written {
                mode = AccessMode::Write;
                for range in &ranges {
                    region.mark_initialised(range.clone());
                }
            }
            let mut access = RegionAccess {
                region,
                mode,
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

/// The regions that hold a tensor. If there are none, the context fails, as it would for a kernel.
fn regions_under(driver: &mut Driver, context: Context, span: &Range<u64>) -> Result<Regions> {
    if let Some(regions) = driver.allocations.pin(span.clone()) {
        return Ok(regions);
    }
    let message = format!(
        "an operator is given a tensor of {} bytes at {:#x}, which is not inside a live allocation",
        span.end - span.start,
        span.start
    );
    let report = Report::new(ReportKind::OutOfBounds, message);
    driver.contexts.get_mut(context)?.report(vec![report]);
    Err(Status::ILLEGAL_ADDRESS)
}
