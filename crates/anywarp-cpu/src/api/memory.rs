//! Device, managed, pinned and registered memory, and what can be asked of a pointer.

use std::sync::Arc;

use anywarp_vm::Region;

use super::prelude::*;
use crate::driver::Locked;
use crate::driver::synchronize_context;
use crate::host_memory::{Vacancy, pages, vacancy};
use crate::memory::{Allocation, AllocationKind, DEVICE_ALIGNMENT, Liveness};
use crate::schedule;

const HOST_ALLOC_FLAGS: u32 = 0x7;
const HOST_REGISTER_FLAGS: u32 = 0xf;

/// Locks the driver for a call that a capture could not record.
pub(super) fn lock_outside_capture() -> Result<(Locked, Context)> {
    schedule::check_not_in_host_function()?;
    let (mut driver, context) = Driver::lock_current()?;
    driver.recorder().forbid_unsafe_call(context)?;
    Ok((driver, context))
}

pub(crate) fn mem_get_info(free: Option<Out<usize>>, total: Option<Out<usize>>) -> Result {
    let (driver, context) = Driver::lock_current()?;
    let device = driver.devices.get(driver.contexts.get(context)?.device)?;
    free.set(device.memory.free() as usize)?;
    total.set(device.settings.memory as usize)
}

pub(crate) fn mem_alloc(out: Out<DevicePtr>, bytes: usize) -> Result {
    let (mut driver, context) = lock_outside_capture()?;
    valid(bytes > 0)?;
    out.set(
        driver
            .allocator()
            .allocate(context, bytes, AllocationKind::Plain)?,
    )
}

pub(crate) fn mem_alloc_pitch(
    out: Out<DevicePtr>,
    pitch: Out<usize>,
    width: usize,
    height: usize,
    element_size: u32,
) -> Result {
    valid(matches!(element_size, 4 | 8 | 16))?;
    let row = width
        .checked_next_multiple_of(DEVICE_ALIGNMENT)
        .ok_or(Status::OUT_OF_MEMORY)?;
    mem_alloc(out, row.saturating_mul(height))?;
    pitch.set(row)
}

pub(crate) fn mem_alloc_managed(out: Out<DevicePtr>, bytes: usize, flags: u32) -> Result {
    let (mut driver, context) = lock_outside_capture()?;
    valid(bytes > 0 && matches!(flags, flags::MEM_ATTACH_GLOBAL | flags::MEM_ATTACH_HOST))?;
    out.set(match flags {
        flags::MEM_ATTACH_GLOBAL => driver.allocator().allocate_managed(context, bytes)?,
        _ => driver
            .allocator()
            .allocate(context, bytes, AllocationKind::Managed)?,
    })
}

pub(crate) fn mem_alloc_host(out: Out<*mut c_void>, bytes: usize) -> Result {
    mem_host_alloc(out, bytes, 0)
}

pub(crate) fn mem_host_alloc(out: Out<*mut c_void>, bytes: usize, flags: u32) -> Result {
    let (mut driver, context) = lock_outside_capture()?;
    valid(flags & !HOST_ALLOC_FLAGS == 0)?;
    let kind = AllocationKind::Pinned { flags };
    out.set(pointer(if bytes == 0 {
        0
    } else {
        driver.allocator().allocate(context, bytes, kind)?
    }))
}

pub(crate) fn mem_free(address: DevicePtr) -> Result {
    free(address, |kind| {
        matches!(
            kind,
            AllocationKind::Plain
                | AllocationKind::Managed
                | AllocationKind::Pooled(_)
                | AllocationKind::Graph(_)
        )
    })
}

pub(crate) fn mem_free_host(host: *mut c_void) -> Result {
    free(address_of(host), |kind| {
        matches!(kind, AllocationKind::Pinned { .. })
    })
}

/// Frees an allocation of the right kind, once its context's queued work is done. For pooled
/// memory, seeing to that is left to the caller.
fn free(address: u64, is_right_kind: fn(&AllocationKind) -> bool) -> Result {
    let mut driver = Driver::lock()?;
    if address == 0 {
        return driver.contexts.current_fault();
    }
    driver.check_not_freed(address)?;
    let region = withdraw(&mut driver, address, is_right_kind)?;
    // Giving pages back can be slow.
    drop(driver);
    drop(region);
    Ok(())
}

fn withdraw(
    driver: &mut Locked,
    address: u64,
    is_right_kind: fn(&AllocationKind) -> bool,
) -> Result<Arc<Region>> {
    let allocation = driver.allocations.at(address)?;
    valid(is_right_kind(&allocation.kind))?;
    let id = allocation.id;
    let context = allocation.context;
    let is_pooled = matches!(allocation.kind, AllocationKind::Pooled(_));
    driver.recorder().forbid_unsafe_call(context)?;
    // Memory from a pool or a graph outlives the context that asked for it.
    if !is_pooled && driver.contexts.get(context).is_ok() {
        synchronize_context(driver, context)?;
    } else {
        driver.contexts.current_fault()?;
    }
    // The host's writes to memory in use must be looked for before that memory goes.
    driver.release_host_claims();
    let allocation = driver.allocations.at(address)?;
    valid(allocation.id == id && allocation.liveness == Liveness::Live)?;
    allocation.awaits_free = false;
    driver.allocator().release(address)
}

pub(crate) unsafe fn mem_host_register(host: *mut c_void, bytes: usize, flags: u32) -> Result {
    let (mut driver, context) = lock_outside_capture()?;
    let address = address_of(host);
    let end = address
        .checked_add(bytes as u64)
        .ok_or(Status::INVALID_VALUE)?;
    valid(address != 0 && bytes > 0 && flags & !HOST_REGISTER_FLAGS == 0)?;
    match driver
        .allocations
        .overlapping(address..end)
        .map(|other| &other.kind)
    {
        Some(AllocationKind::Registered { .. }) => {
            return Err(Status::HOST_MEMORY_ALREADY_REGISTERED);
        }
        Some(_) => return Err(Status::INVALID_VALUE),
        None => valid(matches!(vacancy(address), Vacancy::Foreign))?,
    }
    let read_only = flags & flags::MEMHOSTREGISTER_READ_ONLY != 0;
    valid(pages::can_pin(address, !read_only) && pages::can_pin(end - 1, !read_only))?;
    // SAFETY: the caller keeps the memory valid until it is unregistered, which waits for its
    // users.
    unsafe { driver.allocator().register(context, address, bytes, flags) }
}

pub(crate) fn mem_host_unregister(host: *mut c_void) -> Result {
    let mut driver = Driver::lock()?;
    let address = address_of(host);
    valid(address != 0)?;
    require(
        driver.allocations.holding(address).is_some(),
        Status::HOST_MEMORY_NOT_REGISTERED,
    )?;
    let region = withdraw(&mut driver, address, |kind| {
        matches!(kind, AllocationKind::Registered { .. })
    })?;
    // The caller may free the memory next, and another context may be using it.
    schedule::wait_until_unused(&mut driver, region);
    Ok(())
}

pub(crate) fn mem_host_get_flags(out: Out<u32>, host: *mut c_void) -> Result {
    let (driver, _) = Driver::lock_current()?;
    let allocation = driver
        .allocations
        .holding(address_of(host))
        .ok_or(Status::INVALID_VALUE)?;
    match allocation.kind {
        // With unified addressing, all pinned memory is mapped.
        AllocationKind::Pinned { flags } | AllocationKind::Registered { flags, .. } => {
            out.set(flags | flags::MEMHOSTALLOC_DEVICEMAP)
        }
        AllocationKind::Managed => out.set(flags::MEMHOSTALLOC_DEVICEMAP),
        _ => Err(Status::INVALID_VALUE),
    }
}

pub(crate) fn mem_host_get_device_pointer(
    out: Out<DevicePtr>,
    host: *mut c_void,
    flags: u32,
) -> Result {
    let (driver, _) = Driver::lock_current()?;
    let address = address_of(host);
    let allocation = driver
        .allocations
        .holding(address)
        .ok_or(Status::INVALID_VALUE)?;
    valid(flags == 0 && allocation.is_on_host())?;
    out.set(allocation.device_address(address))
}

pub(crate) fn mem_get_address_range(
    base: Option<Out<DevicePtr>>,
    bytes: Option<Out<usize>>,
    address: DevicePtr,
) -> Result {
    let (driver, _) = Driver::lock_current()?;
    let region = &driver
        .allocations
        .holding(address)
        .ok_or(Status::NOT_FOUND)?
        .region;
    base.set(region.address())?;
    bytes.set(region.len())
}

pub(crate) unsafe fn pointer_get_attribute(
    out: *mut c_void,
    attribute: PointerAttribute,
    address: DevicePtr,
) -> Result {
    let driver = Driver::lock()?;
    let allocation = driver
        .allocations
        .holding(address)
        .ok_or(Status::INVALID_VALUE)?;
    let value = attribute_of(&driver, Some(allocation), attribute, address)?;
    let is_address = matches!(
        attribute,
        PointerAttribute::HOST_POINTER | PointerAttribute::DEVICE_POINTER
    );
    valid(!(is_address && matches!(value, Scalar::Wide(0))))?;
    // SAFETY: the caller gives room for this attribute's type.
    unsafe { value.write_to(out) }
}

pub(crate) unsafe fn pointer_get_attributes(
    count: u32,
    attributes: *const PointerAttribute,
    outs: *const *mut c_void,
    address: DevicePtr,
) -> Result {
    let driver = Driver::lock()?;
    let allocation = driver.allocations.holding(address);
    // SAFETY: both arrays have `count` items, and each place has room for its attribute's type.
    unsafe {
        let outs = array(outs, count as usize)?;
        for (&attribute, &out) in array(attributes, count as usize)?.iter().zip(outs) {
            attribute_of(&driver, allocation, attribute, address)?.write_to(out)?;
        }
    }
    Ok(())
}

/// An attribute of an address, which is zero where there is none to give.
fn attribute_of(
    driver: &Driver,
    allocation: Option<&Allocation>,
    attribute: PointerAttribute,
    address: DevicePtr,
) -> Result<Scalar> {
    use PointerAttribute as A;
    let wide = |get: &dyn Fn(&Allocation) -> u64| Scalar::Wide(allocation.map_or(0, get));
    let int = |get: &dyn Fn(&Allocation) -> u32| Scalar::Int(allocation.map_or(0, get) as i32);
    Ok(match attribute {
        A::CONTEXT => wide(&|found| found.owner().unwrap_or_default().0 as u64),
        A::DEVICE_POINTER => wide(&|found| match found.is_reachable(&driver.contexts, &driver.pools) {
            true => found.device_address(address),
            false => 0,
        }),
        A::HOST_POINTER => wide(&|found| match found.is_on_host() || found.is_managed() {
            true => found.host_address(address),
            false => 0,
        }),
        A::BUFFER_ID | A::MEMORY_BLOCK_ID => wide(&|found| found.id),
        A::RANGE_START_ADDR | A::MAPPING_BASE_ADDR => wide(&|found| found.region.address()),
        A::RANGE_SIZE | A::MAPPING_SIZE => wide(&|found| found.region.len() as u64),
        A::MEMPOOL_HANDLE => wide(&|found| match found.kind {
            AllocationKind::Pooled(pool) => pool.0 as u64,
            _ => 0,
        }),
        A::MEMORY_TYPE => {
            int(&|found| if found.is_on_host() { MemoryType::HOST } else { MemoryType::DEVICE }.0)
        }
        A::SYNC_MEMOPS => int(&|found| found.sync_memops.into()),
        A::IS_MANAGED => int(&|found| found.is_managed().into()),
        A::MAPPED => int(&|found| (found.liveness != Liveness::Dormant).into()),
        A::ACCESS_FLAGS => {
            int(&|found| if found.is_reachable(&driver.contexts, &driver.pools) { found.access().0 } else { 0 })
        }
        A::DEVICE_ORDINAL => Scalar::Int(allocation.map_or(-2, |found| found.device)),
        A::ALLOWED_HANDLE_TYPES => Scalar::Wide(0),
        A::IS_LEGACY_CUDA_IPC_CAPABLE
        | A::IS_GPU_DIRECT_RDMA_CAPABLE
        | A::IS_HW_DECOMPRESS_CAPABLE => Scalar::Int(0),
        _ => return Err(Status::INVALID_VALUE),
    })
}

pub(crate) unsafe fn pointer_set_attribute(
    value: *const c_void,
    attribute: PointerAttribute,
    address: DevicePtr,
) -> Result {
    let mut driver = Driver::lock()?;
    valid(attribute == PointerAttribute::SYNC_MEMOPS)?;
    let start = driver
        .allocations
        .holding(address)
        .ok_or(Status::INVALID_VALUE)?
        .range()
        .start;
    // SAFETY: this attribute is a flag, of at least one byte.
    driver.allocations.at(start)?.sync_memops = unsafe { read_as::<u8>(value) }? != 0;
    Ok(())
}
