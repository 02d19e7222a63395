//! Stream-ordered allocation, and its pools.

use std::sync::Once;

use super::prelude::*;
use crate::Platform;
use crate::memory::{AllocationKind, Liveness, Pool, PoolKind, Preference};
use crate::unserved::refuse;
use crate::work::Work;

/// The device at a location, or `None` for the host.
pub(super) fn device_at(driver: &Driver, location: MemLocation) -> Result<Option<Device>> {
    match location.kind {
        LocationType::DEVICE => driver.devices.get(location.id).map(|_| Some(location.id)),
        LocationType::HOST | LocationType::HOST_NUMA | LocationType::HOST_NUMA_CURRENT => Ok(None),
        _ => Err(Status::INVALID_VALUE),
    }
}

/// The devices that some access descriptors name, each with its access.
pub(super) unsafe fn grants(
    driver: &Driver,
    access: *const MemAccessDesc,
    count: usize,
) -> Result<Vec<(Device, AccessFlags)>> {
    let mut grants = Vec::new();
    // SAFETY: the caller gives the array's length.
    for &MemAccessDesc { location, flags } in unsafe { array(access, count) }? {
        valid(matches!(
            flags,
            AccessFlags::NONE | AccessFlags::READ | AccessFlags::READWRITE
        ))?;
        grants.extend(device_at(driver, location)?.map(|device| (device, flags)));
    }
    Ok(grants)
}

pub(crate) fn mem_alloc_async(out: Out<DevicePtr>, bytes: usize, stream: Stream) -> Result {
    allocate(out, bytes, None, stream)
}

pub(crate) fn mem_alloc_from_pool_async(
    out: Out<DevicePtr>,
    bytes: usize,
    pool: MemPool,
    stream: Stream,
) -> Result {
    allocate(out, bytes, Some(pool), stream)
}

fn allocate(out: Out<DevicePtr>, bytes: usize, pool: Option<MemPool>, stream: Stream) -> Result {
    let (mut driver, target) = Driver::lock_to_enqueue(stream)?;
    let device = driver.contexts.get(target.context)?.device;
    let pool = pool.unwrap_or_else(|| driver.pools.current_of(PoolKind::Device(device)));
    driver.pools.live(pool)?;
    if bytes == 0 {
        return out.set(0);
    }
    if !driver.streams.is_capturing(target) {
        driver.recorder().forbid_unsafe_call(target.context)?;
        let address = driver
            .allocator()
            .allocate_from_pool(target.context, pool, bytes)?;
        let point = driver.submitter().mark(target)?;
        // Nothing has touched the memory yet, so there is no race to report.
        driver.note_allocation(&point, address)?;
        return out.set(address);
    }
    driver.recorder().capture_point(target)?;
    let reservation = driver
        .allocator()
        .allocate_for_graph(target.context, bytes)?;
    out.set(reservation.address)?;
    driver
        .enqueue(target, Work::Allocate(reservation))
        .map(drop)
}

pub(crate) fn mem_free_async(address: DevicePtr, stream: Stream) -> Result {
    let (mut driver, target) = Driver::lock_to_enqueue(stream)?;
    if address == 0 {
        return Ok(());
    }
    let capturing = driver.streams.is_capturing(target);
    if !capturing {
        driver.recorder().forbid_unsafe_call(target.context)?;
        driver.check_not_freed(address)?;
    }
    let allocation = driver.allocations.at(address)?;
    // A graph's allocation may be live by the time that this runs, even if it is not yet.
    let of_graph = matches!(allocation.kind, AllocationKind::Graph(_))
        && (capturing || allocation.awaits_free);
    require(
        !matches!(allocation.kind, AllocationKind::Managed),
        Status::NOT_SUPPORTED,
    )?;
    let is_freeable = matches!(
        allocation.kind,
        AllocationKind::Plain | AllocationKind::Pooled(_)
    );
    valid(of_graph || (is_freeable && allocation.liveness == Liveness::Live && !capturing))?;
    if !capturing {
        allocation.awaits_free = false;
    }
    driver.enqueue(target, Work::Free(address))?;
    driver.allocator().uncharge(address);
    Ok(())
}

pub(crate) fn device_get_default_mem_pool(out: Out<MemPool>, device: Device) -> Result {
    mem_get_default_mem_pool(out, &MemLocation::device(device), AllocationType::PINNED)
}

pub(crate) fn device_get_mem_pool(out: Out<MemPool>, device: Device) -> Result {
    mem_get_mem_pool(out, &MemLocation::device(device), AllocationType::PINNED)
}

/// NVIDIA's driver also takes a managed pool here, if that prefers this device.
pub(crate) fn device_set_mem_pool(device: Device, pool: MemPool) -> Result {
    let kind = match Driver::lock()?.pools.live(pool)?.kind {
        PoolKind::Managed(_) => AllocationType::MANAGED,
        PoolKind::Device(_) | PoolKind::Pinned => AllocationType::PINNED,
    };
    mem_set_mem_pool(&MemLocation::device(device), kind, pool)
}

/// The kind of pool that a location and a type of memory name.
fn pool_kind(driver: &Driver, location: MemLocation, kind: AllocationType) -> Result<PoolKind> {
    if kind == AllocationType::PINNED {
        return Ok(device_at(driver, location)?.map_or(PoolKind::Pinned, PoolKind::Device));
    }
    valid(kind == AllocationType::MANAGED)?;
    // Managed pools need concurrent access to managed memory.
    let current = driver.contexts.get(driver.contexts.current_regular());
    let is_wsl = current.is_ok_and(|state| state.settings.platform == Platform::Wsl);
    require(!is_wsl, Status::NOT_SUPPORTED)?;
    Ok(PoolKind::Managed(match location.kind {
        LocationType::NONE => Preference::Anywhere,
        _ => device_at(driver, location)?.map_or(Preference::Host, Preference::Device),
    }))
}

pub(crate) fn mem_get_default_mem_pool(
    out: Out<MemPool>,
    location: &MemLocation,
    kind: AllocationType,
) -> Result {
    let mut driver = Driver::lock()?;
    let kind = pool_kind(&driver, *location, kind)?;
    out.set(driver.pools.default_of(kind))
}

pub(crate) fn mem_get_mem_pool(
    out: Out<MemPool>,
    location: &MemLocation,
    kind: AllocationType,
) -> Result {
    let mut driver = Driver::lock()?;
    let kind = pool_kind(&driver, *location, kind)?;
    out.set(driver.pools.current_of(kind))
}

pub(crate) fn mem_set_mem_pool(
    location: &MemLocation,
    kind: AllocationType,
    pool: MemPool,
) -> Result {
    let mut driver = Driver::lock()?;
    let kind = pool_kind(&driver, *location, kind)?;
    driver.pools.make_current(kind, pool)
}

pub(crate) fn mem_pool_create(out: Out<MemPool>, props: &MemPoolProps) -> Result {
    let mut driver = Driver::lock()?;
    let kind = match pool_kind(&driver, props.location, props.alloc_type) {
        Err(Status::INVALID_DEVICE) => Err(Status::INVALID_VALUE),
        other => other,
    }?;
    if props.handle_types != 0 {
        static TOLD: Once = Once::new();
        return Err(refuse("pools that other processes can share", &TOLD));
    }
    out.set(driver.pools.add(Pool::new(kind, props.max_size as u64)))
}

pub(crate) fn mem_pool_destroy(pool: MemPool) -> Result {
    Driver::lock()?.pools.destroy(pool)
}

pub(crate) fn mem_pool_trim_to(pool: MemPool, keep: usize) -> Result {
    Driver::lock()?.pools.live(pool)?.trim_to(keep as u64);
    Ok(())
}

pub(crate) unsafe fn mem_pool_get_attribute(
    pool: MemPool,
    attribute: PoolAttribute,
    out: *mut c_void,
) -> Result {
    let mut driver = Driver::lock()?;
    let pool = driver.pools.live(pool)?;
    let value = match attribute {
        PoolAttribute(policy @ 1..=3) => Scalar::Int(pool.reuse_policies[policy as usize - 1]),
        PoolAttribute::RELEASE_THRESHOLD => Scalar::Wide(pool.release_threshold),
        PoolAttribute::RESERVED_MEM_CURRENT => Scalar::Wide(pool.reserved()),
        PoolAttribute::RESERVED_MEM_HIGH => Scalar::Wide(pool.reserved_high),
        PoolAttribute::USED_MEM_CURRENT => Scalar::Wide(pool.used),
        PoolAttribute::USED_MEM_HIGH => Scalar::Wide(pool.used_high),
        _ => return Err(Status::INVALID_VALUE),
    };
    // SAFETY: the caller gives room for this attribute's type.
    unsafe { value.write_to(out) }
}

pub(crate) unsafe fn mem_pool_set_attribute(
    pool: MemPool,
    attribute: PoolAttribute,
    value: *const c_void,
) -> Result {
    let mut driver = Driver::lock()?;
    let pool = driver.pools.live(pool)?;
    // SAFETY: the reuse policies are `int`.
    let int = || unsafe { read_as::<i32>(value) };
    // SAFETY: the other attributes are 64 bits wide.
    let wide = || unsafe { read_as::<u64>(value) };
    match attribute {
        PoolAttribute(policy @ 1..=3) => pool.reuse_policies[policy as usize - 1] = int()?,
        PoolAttribute::RELEASE_THRESHOLD => pool.release_threshold = wide()?,
        PoolAttribute::RESERVED_MEM_HIGH if wide()? == 0 => pool.reserved_high = pool.reserved(),
        PoolAttribute::USED_MEM_HIGH if wide()? == 0 => pool.used_high = pool.used,
        _ => return Err(Status::INVALID_VALUE),
    }
    Ok(())
}

pub(crate) fn mem_pool_get_access(
    out: Out<AccessFlags>,
    pool: MemPool,
    location: &MemLocation,
) -> Result {
    let mut driver = Driver::lock()?;
    let device = device_at(&driver, *location)?;
    let pool = driver.pools.live(pool)?;
    out.set(match (device, pool.kind) {
        (Some(device), _) => pool.access(device),
        (None, PoolKind::Device(_)) => return Err(Status::INVALID_VALUE),
        (None, _) => AccessFlags::READWRITE,
    })
}

pub(crate) unsafe fn mem_pool_set_access(
    pool: MemPool,
    access: *const MemAccessDesc,
    count: usize,
) -> Result {
    let mut driver = Driver::lock()?;
    // SAFETY: the contract is the same.
    let grants = unsafe { grants(&driver, access, count) }?;
    require(
        grants.iter().all(|&(_, flags)| flags != AccessFlags::READ),
        Status::NOT_SUPPORTED,
    )?;
    let pool = driver.pools.live(pool)?;
    let locks_out_owner =
        matches!(pool.kind, PoolKind::Device(own) if grants.contains(&(own, AccessFlags::NONE)));
    require(!locks_out_owner, Status::INVALID_DEVICE)?;
    pool.grants.extend(grants.iter().copied());
    let affected = |device| grants.iter().any(|&(granted, _)| granted == device);
    let contexts = driver
        .contexts
        .iter()
        .filter(|(_, state)| affected(state.device));
    for context in contexts.map(|(context, _)| context).collect::<Vec<_>>() {
        driver.allocator().refresh_visibility(context);
    }
    Ok(())
}
