//! Contexts.

use std::sync::Arc;

use anywarp_vm::Heap;

use super::prelude::*;
use crate::context::{CURRENT, ContextState};
use crate::device::is_independent;
use crate::driver::{Locked, close_context, synchronize_context};
use crate::schedule;
use crate::stream::GREATEST_PRIORITY;

/// The flag that says that host memory can be mapped, which it always can.
const MAP_HOST: u32 = 0x8;
const STACK_STEP: usize = 16;
const MAX_L2_FETCH: usize = 128;
const MAX_STACK: usize = 512 << 10;

/// Flags make no difference on the CPU, but at most one may choose how a thread waits.
fn are_valid(flags: u32) -> bool {
    flags <= 0xff && (flags & 0x7).count_ones() <= 1
}

pub(crate) fn device_primary_ctx_retain(out: Out<Context>, device: Device) -> Result {
    out.set(Driver::lock()?.retain_primary(device)?)
}

pub(crate) fn device_primary_ctx_release(device: Device) -> Result {
    let mut driver = Driver::lock()?;
    // A wait lets other threads in, and one may retain the context. So the count falls after it.
    while let primary = &driver.devices.get(device)?.primary
        && let (1, context) = (primary.retains, primary.handle)
        && !driver.scheduler.is_idle(context)
    {
        schedule::wait_for_context(&mut driver, context)?;
    }
    let primary = &mut driver.devices.get_mut(device)?.primary;
    primary.retains = primary
        .retains
        .checked_sub(1)
        .ok_or(Status::INVALID_CONTEXT)?;
    if primary.retains > 0 {
        Ok(())
    } else {
        deactivate(driver, device)
    }
}

pub(crate) fn device_primary_ctx_reset(device: Device) -> Result {
    deactivate(Driver::lock()?, device)
}

fn deactivate(driver: Locked, device: Device) -> Result {
    let context = driver.devices.get(device)?.primary.handle;
    if driver.contexts.get(context).is_err() {
        return Ok(());
    }
    close_context(driver, context)
}

pub(crate) fn device_primary_ctx_set_flags(device: Device, flags: u32) -> Result {
    let mut driver = Driver::lock()?;
    let primary = &mut driver.devices.get_mut(device)?.primary;
    valid(are_valid(flags))?;
    primary.flags = flags;
    let context = primary.handle;
    if let Ok(active) = driver.contexts.get_mut(context) {
        active.flags = flags;
    }
    Ok(())
}

pub(crate) fn device_primary_ctx_get_state(
    device: Device,
    flags: Out<u32>,
    active: Out<c_int>,
) -> Result {
    let driver = Driver::lock()?;
    let primary = &driver.devices.get(device)?.primary;
    flags.set(primary.flags)?;
    active.set(driver.contexts.get(primary.handle).is_ok().into())
}

pub(crate) fn ctx_create(out: Out<Context>, flags: u32, device: Device) -> Result {
    let mut driver = Driver::lock()?;
    let state = driver.devices.get(device)?;
    state.primary.fault.map_or(Ok(()), Err)?;
    let settings = state.settings;
    valid(are_valid(flags))?;
    let context = driver.contexts.reserve();
    driver.open_context(context, device, settings, flags);
    driver.contexts.push(context);
    out.set(context)
}

pub(crate) fn ctx_create_v3(
    out: Out<Context>,
    affinities: *const c_void,
    count: c_int,
    flags: u32,
    device: Device,
) -> Result {
    require(
        affinities.is_null() || count == 0,
        Status::UNSUPPORTED_EXEC_AFFINITY,
    )?;
    ctx_create(out, flags, device)
}

pub(crate) unsafe fn ctx_create_v4(
    out: Out<Context>,
    params: *const c_void,
    flags: u32,
    device: Device,
) -> Result {
    #[repr(C)]
    struct Params(*const c_void, c_int);
    // SAFETY: a `CUctxCreateParams` starts with the affinities and their count.
    let Params(affinities, count) = unsafe { read_as(params) }.unwrap_or(Params(params, 0));
    ctx_create_v3(out, affinities, count, flags, device)
}

pub(crate) fn ctx_destroy(context: Context) -> Result {
    let mut driver = Driver::lock()?;
    valid(!context.is_null())?;
    let device = driver.contexts.get(context)?.device;
    let is_primary = driver
        .devices
        .get(device)
        .is_ok_and(|state| state.primary.handle == context);
    require(
        !is_primary || is_independent(device),
        Status::INVALID_CONTEXT,
    )?;
    if CURRENT.get() == context {
        driver.contexts.pop();
    }
    close_context(driver, context)
}

pub(crate) fn ctx_push_current(context: Context) -> Result {
    let mut driver = Driver::lock()?;
    valid(!context.is_null())?;
    driver.contexts.get(driver.contexts.regular(context))?;
    driver.contexts.push(context);
    Ok(())
}

pub(crate) fn ctx_pop_current(out: Option<Out<Context>>) -> Result {
    let popped = Driver::lock()?.contexts.pop();
    require(!popped.is_null(), Status::INVALID_CONTEXT)?;
    out.set(popped)
}

pub(crate) fn ctx_set_current(context: Context) -> Result {
    let mut driver = Driver::lock()?;
    if context.is_null() {
        driver.contexts.pop();
        return Ok(());
    }
    // A primary context can be current while it is inactive.
    let is_primary = || driver.devices.with_primary(context).is_some();
    require(
        driver
            .contexts
            .get(driver.contexts.regular(context))
            .is_ok()
            || is_primary(),
        Status::INVALID_CONTEXT,
    )?;
    CURRENT.set(context);
    Ok(())
}

pub(crate) fn ctx_get_current(out: Out<Context>) -> Result {
    drop(Driver::lock()?);
    out.set(CURRENT.get())
}

/// Acts on a context, or on the current one if that is null.
fn with_context(context: Context, act: impl FnOnce(&mut ContextState) -> Result) -> Result {
    let mut driver = Driver::lock()?;
    let context = driver.contexts.or_current(context)?;
    act(driver.contexts.get_mut(context)?)
}

/// Changes a setting of the current context, if the new value is in range.
fn configure(in_range: bool, change: impl FnOnce(&mut ContextState)) -> Result {
    with_context(Context::NULL, |state| {
        valid(in_range).map(|()| change(state))
    })
}

pub(crate) fn ctx_get_device(out: Out<Device>) -> Result {
    ctx_get_device_v2(out, Context::NULL)
}

pub(crate) fn ctx_get_device_v2(out: Out<Device>, context: Context) -> Result {
    let driver = Driver::lock()?;
    let context = if context.is_null() {
        driver.contexts.current_regular()
    } else {
        driver.contexts.regular(context)
    };
    let active = driver.contexts.get(context).map(|state| state.device);
    out.set(active.or_else(|error| driver.devices.with_primary(context).ok_or(error))?)
}

pub(crate) fn ctx_get_id(context: Context, out: Out<u64>) -> Result {
    let named = if context.is_null() {
        CURRENT.get()
    } else {
        context
    };
    if let Some(green) = Driver::lock()?.contexts.green_behind(named) {
        return out.set(green.0 as u64);
    }
    // Unlike the handle, the legacy stream is new with each activation of a primary context.
    with_context(context, |state| out.set(state.legacy_stream.0 as u64))
}

pub(crate) fn ctx_get_api_version(context: Context, out: Out<u32>) -> Result {
    with_context(context, |_| out.set(3020))
}

pub(crate) fn ctx_get_flags(out: Out<u32>) -> Result {
    with_context(Context::NULL, |state| out.set(state.flags | MAP_HOST))
}

pub(crate) fn ctx_set_flags(flags: u32) -> Result {
    configure(are_valid(flags), |state| state.flags = flags)
}

pub(crate) fn ctx_get_cache_config(out: Out<u32>) -> Result {
    with_context(Context::NULL, |state| out.set(state.cache_config))
}

pub(crate) fn ctx_set_cache_config(config: u32) -> Result {
    configure(config <= 3, |state| state.cache_config = config)
}

pub(crate) fn ctx_get_shared_mem_config(out: Out<u32>) -> Result {
    with_context(Context::NULL, |state| out.set(state.shared_config))
}

pub(crate) fn ctx_set_shared_mem_config(config: u32) -> Result {
    configure(config <= 2, |state| state.shared_config = config)
}

pub(crate) fn ctx_get_limit(out: Out<usize>, limit: Limit) -> Result {
    let (mut driver, context) = Driver::lock_current()?;
    out.set(*limit_of(driver.contexts.get_mut(context)?, limit)?)
}

fn limit_of(context: &mut ContextState, limit: Limit) -> Result<&mut usize> {
    let is_withdrawn = limit == Limit::DEV_RUNTIME_SYNC_DEPTH && context.settings.arch.sm() >= 90;
    require(!is_withdrawn, Status::UNSUPPORTED_LIMIT)?;
    context
        .limits
        .get_mut(limit.0 as usize)
        .ok_or(Status::INVALID_VALUE)
}

pub(crate) fn ctx_set_limit(limit: Limit, value: usize) -> Result {
    let (mut driver, context) = Driver::lock_current()?;
    // Kernels that are already queued run under the old limit.
    if matches!(limit, Limit::STACK_SIZE | Limit::MALLOC_HEAP_SIZE) {
        synchronize_context(&mut driver, context)?;
    }
    let state = driver.contexts.get_mut(context)?;
    let value = match limit {
        Limit::STACK_SIZE => {
            valid(value <= MAX_STACK).map(|()| value.next_multiple_of(STACK_STEP))?
        }
        Limit::MAX_L2_FETCH_GRANULARITY => valid(value <= MAX_L2_FETCH).map(|()| value)?,
        Limit::MALLOC_HEAP_SIZE => {
            valid(!state.heap.was_used())?;
            require(value as u64 <= state.settings.memory, Status::OUT_OF_MEMORY)?;
            state.heap = Arc::new(Heap::new(value));
            value
        }
        _ => value,
    };
    *limit_of(state, limit)? = value;
    Ok(())
}

pub(crate) fn ctx_get_stream_priority_range(
    least: Option<Out<c_int>>,
    greatest: Option<Out<c_int>>,
) -> Result {
    with_context(Context::NULL, |_| {
        least.set(0).and(greatest.set(GREATEST_PRIORITY))
    })
}

// There is no such cache, and no profiler is attached: a GPU would do nothing either.
pub(crate) use {
    needs_only_a_context as ctx_reset_persisting_l2_cache, needs_only_a_context as profiler_start,
    needs_only_a_context as profiler_stop,
};

pub(crate) fn needs_only_a_context() -> Result {
    Driver::lock_current().map(drop)
}

pub(crate) fn ctx_synchronize() -> Result {
    ctx_synchronize_v2(Context::NULL)
}

pub(crate) fn ctx_synchronize_v2(context: Context) -> Result {
    let mut driver = Driver::lock()?;
    let context = driver.contexts.or_current(context)?;
    driver.recorder().forbid_during_any_capture(context)?;
    synchronize_context(&mut driver, context)
}

pub(crate) fn ctx_enable_peer_access(peer: Context, flags: u32) -> Result {
    let (mut driver, context) = Driver::lock_current()?;
    let peer = driver.contexts.regular(peer);
    let peer_device = driver.contexts.get(peer)?.device;
    valid(flags == 0)?;
    let state = driver.contexts.get_mut(context)?;
    require(state.device != peer_device, Status::PEER_ACCESS_UNSUPPORTED)?;
    require(
        state.peers.insert(peer),
        Status::PEER_ACCESS_ALREADY_ENABLED,
    )?;
    driver.allocator().refresh_visibility(context);
    Ok(())
}

pub(crate) fn ctx_disable_peer_access(peer: Context) -> Result {
    let (mut driver, context) = Driver::lock_current()?;
    let peer = driver.contexts.regular(peer);
    driver.contexts.get(peer)?;
    synchronize_context(&mut driver, context)?;
    let was_enabled = driver.contexts.get_mut(context)?.peers.remove(&peer);
    require(was_enabled, Status::PEER_ACCESS_NOT_ENABLED)?;
    driver.allocator().refresh_visibility(context);
    Ok(())
}
