//! The calls by which a program's own allocator marks the pieces of its pools.

use std::ops::Range;

use anywarp_sys::{DevicePtr, Status};
use anywarp_vm::{CheckLevel, Report, ReportKind};

use crate::driver::{Driver, Locked};
use crate::memory::{Allocation, AllocationKind};
use crate::{Result, schedule, tell, valid};

/// Says that `bytes` at `address` have been handed out from a larger allocation, the *pool*.
///
/// From a pool's first mark on, kernels may reach only its marked pieces. A piece replaces any that
/// it overlaps. Work that is already queued still sees the pool as it was.
///
/// # Errors
///
/// `NOT_FOUND` if no allocation of a CPU device holds the address, and `INVALID_VALUE` if the piece
/// runs past the end of its pool.
pub fn mark_allocated(address: DevicePtr, bytes: usize) -> Result {
    let mut driver = Driver::lock()?;
    let Some(pool) = pool_holding(&driver, address)? else {
        return Ok(());
    };
    let whole = pool.range();
    valid(bytes as u64 <= whole.end - address)?;
    let piece = address..address + bytes as u64;
    if bytes == 0 || (pool.exposes(&piece) && !finish_queued_work(&mut driver, &whole)?) {
        return Ok(());
    }
    // The pool may have been freed during the wait.
    valid(driver.allocations.at(whole.start)?.range() == whole)?;
    driver.allocator().add_piece(whole.start, piece)
}

/// Says that the piece at `address` has been given back. Work that is already queued may still use it.
///
/// # Errors
///
/// `NOT_FOUND` if no allocation of a CPU device holds the address, and `INVALID_VALUE` if no piece
/// starts there.
pub fn mark_freed(address: DevicePtr) -> Result {
    let mut driver = Driver::lock()?;
    let Some(pool) = pool_holding(&driver, address)? else {
        return Ok(());
    };
    let whole = pool.range();
    if pool
        .piece_holding(address)
        .is_none_or(|piece| piece.start != address)
    {
        let offset = address - whole.start;
        let message = format!(
            "offset {offset} of the pool at {:#x} is marked as freed, but no piece starts there",
            whole.start
        );
        let context = pool.context;
        driver.report_refused_call(context, Report::new(ReportKind::UseAfterFree, message));
        return Err(Status::INVALID_VALUE);
    }
    if finish_queued_work(&mut driver, &whole)? {
        driver.allocator().remove_piece(whole.start, address)?;
    }
    Ok(())
}

/// The allocation that holds an address, or `None` if its marks are ignored.
fn pool_holding(driver: &Driver, address: DevicePtr) -> Result<Option<&Allocation>> {
    let pool = driver.allocations.holding(address);
    let pool = pool.ok_or(Status::NOT_FOUND)?;
    let check = driver.devices.get(pool.device)?.settings.check;
    // A piece of mapped memory can span mappings, and the others are not a program's to carve.
    let is_carvable = matches!(
        pool.kind,
        AllocationKind::Plain
            | AllocationKind::Managed
            | AllocationKind::Pinned { .. }
            | AllocationKind::Pooled(_)
    );
    Ok((is_carvable && pool.takes_marks() && check != CheckLevel::Off).then_some(pool))
}

/// Runs the work that must not see a mark, without ordering later work after it. If some of it is
/// waiting for the host, the pool loses its pieces instead, and this returns `false`.
fn finish_queued_work(driver: &mut Locked, pool: &Range<u64>) -> Result<bool> {
    let device = driver.allocations.at(pool.start)?.device;
    let own = driver.contexts.iter().filter(|(_, state)| {
        // Independent devices know nothing of each other's memory.
        state.device == device || !crate::is_independent(state.device)
    });
    for context in own.map(|(context, _)| context).collect::<Vec<_>>() {
        if driver.scheduler.is_idle(context) {
            continue;
        }
        schedule::check_not_in_host_function()?;
        let all = driver.scheduler.join_all(context)?;
        if !schedule::run_ahead(driver, &all) {
            tell(format_args!(
                "anywarp: the pieces of the pool at {:#x} are no longer checked, because it was \
                 marked while queued work was waiting for the host",
                pool.start
            ));
            return driver
                .allocator()
                .abandon_pieces(pool.start)
                .map(|()| false);
        }
    }
    Ok(true)
}
