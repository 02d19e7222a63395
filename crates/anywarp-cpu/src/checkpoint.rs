//! The call by which a test runner keeps one test's work, and its faults, from reaching the next.

use anywarp_sys::Context;

use crate::abi::{Out, Set};
use crate::driver::{Driver, Locked};
use crate::{Result, is_independent, schedule};

/// Runs the work that is queued on the listed devices, so that its findings are made now, and then
/// lets each context that has failed go on.
///
/// Only with `synchronize` is later work ordered after this work. Without it, a race between the
/// two is still found. Work that is waiting for the host stays queued.
pub(crate) fn checkpoint(synchronize: bool, recovered: Out<bool>) -> Result {
    schedule::check_not_in_host_function()?;
    let mut driver = Driver::lock()?;
    let contexts = driver.contexts.iter();
    let listed = contexts.filter(|(_, state)| !is_independent(state.device));
    let mut had_failed = false;
    for context in Vec::from_iter(listed.map(|(context, _)| context)) {
        had_failed |= finish_and_recover(&mut driver, context, synchronize)?;
    }
    had_failed |= driver.devices.forget_faults();
    recovered.set(had_failed)
}

fn finish_and_recover(driver: &mut Locked, context: Context, synchronize: bool) -> Result<bool> {
    if !driver.scheduler.is_idle(context) {
        let all = driver.scheduler.join_all(context)?;
        if !schedule::run_ahead(driver, &all) {
            return Ok(false);
        }
    }
    // Another thread may have destroyed it meanwhile.
    let Ok(state) = driver.contexts.get(context) else {
        return Ok(false);
    };
    // What a fault has cut short must not race with the work that follows.
    if synchronize || state.fault.is_some() {
        schedule::wait_for_context(driver, context)?;
        driver.release_host_claims();
    }
    let state = driver.contexts.get_mut(context);
    Ok(state.is_ok_and(|state| state.recover()))
}
