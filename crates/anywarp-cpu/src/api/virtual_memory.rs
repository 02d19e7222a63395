//! Virtual memory management.

use super::pool::{device_at, grants};
use super::prelude::*;
use crate::memory::{AllocationKind, GRANULARITY};
use crate::schedule;

fn device_for(driver: &Driver, props: &MemAllocationProp) -> Result<Device> {
    valid(props.alloc_type == AllocationType::PINNED)?;
    device_at(driver, props.location)?.ok_or(Status::NOT_SUPPORTED)
}

pub(crate) fn mem_get_allocation_granularity(
    out: Out<usize>,
    props: &MemAllocationProp,
    option: u32,
) -> Result {
    device_for(&*Driver::lock()?, props)?;
    valid(option <= 1)?;
    out.set(GRANULARITY)
}

pub(crate) fn mem_address_reserve(
    out: Out<DevicePtr>,
    bytes: usize,
    alignment: usize,
    _hint: DevicePtr,
    flags: u64,
) -> Result {
    let mut driver = Driver::lock()?;
    valid(flags == 0)?;
    out.set(driver.virtual_memory.reserve(bytes, alignment)?)
}

pub(crate) fn mem_address_free(address: DevicePtr, bytes: usize) -> Result {
    Driver::lock()?.mapper().free_reservation(address, bytes)
}

pub(crate) fn mem_create(
    out: Out<PhysicalMemory>,
    bytes: usize,
    props: &MemAllocationProp,
    flags: u64,
) -> Result {
    let mut driver = Driver::lock()?;
    valid(flags == 0)?;
    let device = device_for(&driver, props)?;
    out.set(driver.mapper().create_physical(device, bytes)?)
}

pub(crate) fn mem_release(memory: PhysicalMemory) -> Result {
    Driver::lock()?.virtual_memory.release(memory)
}

pub(crate) fn mem_retain_allocation_handle(
    out: Out<PhysicalMemory>,
    address: *mut c_void,
) -> Result {
    out.set(
        Driver::lock()?
            .mapper()
            .retain_physical(address_of(address))?,
    )
}

pub(crate) fn mem_get_allocation_properties_from_handle(
    out: Out<MemAllocationProp>,
    memory: PhysicalMemory,
) -> Result {
    let location = MemLocation::device(Driver::lock()?.virtual_memory.device_of(memory)?);
    out.set(MemAllocationProp {
        alloc_type: AllocationType::PINNED,
        location,
        ..Default::default()
    })
}

pub(crate) fn mem_map(
    address: DevicePtr,
    bytes: usize,
    offset: usize,
    memory: PhysicalMemory,
    flags: u64,
) -> Result {
    let mut driver = Driver::lock()?;
    valid(flags == 0)?;
    require(offset == 0, Status::NOT_SUPPORTED)?;
    driver.mapper().map(address, bytes, memory)
}

pub(crate) fn mem_unmap(address: DevicePtr, bytes: usize) -> Result {
    let mut driver = Driver::lock()?;
    if let Ok(context) = driver.contexts.current() {
        schedule::wait_for_context(&mut driver, context)?;
    }
    driver.mapper().unmap(address, bytes)
}

pub(crate) unsafe fn mem_set_access(
    address: DevicePtr,
    bytes: usize,
    access: *const MemAccessDesc,
    count: usize,
) -> Result {
    let mut driver = Driver::lock()?;
    valid(count > 0)?;
    // SAFETY: the contract is the same.
    let grants = unsafe { grants(&driver, access, count) }?;
    driver.mapper().grant_mapped(address, bytes, &grants)
}

pub(crate) fn mem_get_access(out: Out<u64>, location: &MemLocation, address: DevicePtr) -> Result {
    let driver = Driver::lock()?;
    let device = device_at(&driver, *location)?.ok_or(Status::INVALID_VALUE)?;
    match driver
        .allocations
        .holding(address)
        .map(|allocation| &allocation.kind)
    {
        Some(AllocationKind::Mapped(mapping)) => out.set(mapping.access(device).0.into()),
        _ => Err(Status::INVALID_VALUE),
    }
}
