//! Stream-ordered allocation, and its pools.

use super::prelude::*;
use crate::memory::{AllocationKind, Liveness, Pool};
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
    let pool = pool.unwrap_or(driver.devices.get(device)?.current_pool);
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
    out.set(Driver::lock()?.devices.get(device)?.default_pool)
}

pub(crate) fn device_get_mem_pool(out: Out<MemPool>, device: Device) -> Result {
    out.set(Driver::lock()?.devices.get(device)?.current_pool)
}

pub(crate) fn device_set_mem_pool(device: Device, pool: MemPool) -> Result {
    let mut driver = Driver::lock()?;
    driver.devices.get(device)?;
    valid(driver.pools.live(pool)?.device == Some(device))?;
    driver.devices.get_mut(device)?.current_pool = pool;
    Ok(())
}

/// The device whose pools a location and a type of memory name.
fn pooled_device(location: MemLocation, kind: AllocationType) -> Result<Device> {
    require(kind == AllocationType::PINNED, Status::NOT_SUPPORTED)?;
    device_at(&*Driver::lock()?, location)?.ok_or(Status::NOT_SUPPORTED)
}

pub(crate) fn mem_get_default_mem_pool(
    out: Out<MemPool>,
    location: &MemLocation,
    kind: AllocationType,
) -> Result {
    device_get_default_mem_pool(out, pooled_device(*location, kind)?)
}

pub(crate) fn mem_get_mem_pool(
    out: Out<MemPool>,
    location: &MemLocation,
    kind: AllocationType,
) -> Result {
    device_get_mem_pool(out, pooled_device(*location, kind)?)
}

pub(crate) fn mem_set_mem_pool(
    location: &MemLocation,
    kind: AllocationType,
    pool: MemPool,
) -> Result {
    device_set_mem_pool(pooled_device(*location, kind)?, pool)
}

pub(crate) fn mem_pool_create(out: Out<MemPool>, props: &MemPoolProps) -> Result {
    let mut driver = Driver::lock()?;
    valid(props.alloc_type == AllocationType::PINNED)?;
    require(props.handle_types == 0, Status::NOT_SUPPORTED)?;
    let device = device_at(&driver, props.location).or(Err(Status::INVALID_VALUE))?;
    out.set(driver.pools.add(Pool::new(device, props.max_size as u64)))
}

pub(crate) fn mem_pool_destroy(pool: MemPool) -> Result {
    let driver = &mut *Driver::lock()?;
    driver.pools.destroy(&mut driver.devices, pool)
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
    let device = device_at(&driver, *location)?.ok_or(Status::INVALID_VALUE)?;
    out.set(driver.pools.live(pool)?.access(device))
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
    let locks_out_owner = pool
        .device
        .is_some_and(|own| grants.contains(&(own, AccessFlags::NONE)));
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
