//! Hints about managed memory. It never moves here, so they are only checked and remembered.

use std::ops::Range;

use super::pool::device_at;
use super::prelude::*;
use crate::Platform;
use crate::memory::{Hint, Hints, PAGE};

const HOST: Device = -1;
const NOWHERE: Device = -2;

/// Some whole pages of a managed allocation.
struct Pages<'a> {
    hints: &'a mut Hints,
    range: Range<u64>,
}

impl<'a> Pages<'a> {
    fn under(driver: &'a mut Driver, address: DevicePtr, bytes: usize) -> Result<Self> {
        let allocation = driver
            .allocations
            .holding(address)
            .ok_or(Status::INVALID_VALUE)?;
        let Range { start, end } = allocation.range();
        valid(allocation.is_managed() && (1..=end - address).contains(&(bytes as u64)))?;
        let range = address / PAGE as u64..(address + bytes as u64).div_ceil(PAGE as u64);
        Ok(Self {
            hints: &mut driver.allocations.at(start)?.hints,
            range,
        })
    }

    fn set(self, hint: Hint, value: Option<i32>) {
        self.hints.set(hint, self.range, value);
    }

    fn get(&self, hint: Hint) -> Option<i32> {
        self.hints.get(hint, &self.range)
    }

    fn accessors(&self) -> Vec<Device> {
        let mut devices = self.hints.accessors(&self.range);
        devices.sort_unstable_by_key(|&device| (device == HOST, device));
        devices
    }
}

/// Where the older hints' device argument points.
fn location_of(device: Device) -> MemLocation {
    match device {
        HOST => MemLocation {
            kind: LocationType::HOST,
            id: 0,
        },
        _ => MemLocation::device(device),
    }
}

/// The device that a hint names, or [`HOST`].
fn destination(driver: &Driver, location: MemLocation) -> Result<Device> {
    match device_at(driver, location)? {
        Some(device) => require_paging(driver, device).map(|()| device),
        None => Ok(HOST),
    }
}

/// Hints need a device with `CONCURRENT_MANAGED_ACCESS`.
fn require_paging(driver: &Driver, device: Device) -> Result {
    let platform = driver.devices.get(device)?.settings.platform;
    require(platform != Platform::Wsl, Status::INVALID_DEVICE)
}

pub(crate) fn mem_advise(address: DevicePtr, bytes: usize, advice: u32, device: Device) -> Result {
    mem_advise_v2(address, bytes, advice, location_of(device))
}

pub(crate) fn mem_advise_v2(
    address: DevicePtr,
    bytes: usize,
    advice: u32,
    location: MemLocation,
) -> Result {
    let (mut driver, _) = Driver::lock_current()?;
    let device = || destination(&driver, location);
    // `CUmem_advise` has each hint as a pair: set it, unset it.
    let (hint, value) = match advice {
        1 => (Hint::ReadMostly, Some(1)),
        2 => (Hint::ReadMostly, None),
        3 => (Hint::PreferredLocation, Some(device()?)),
        4 => (Hint::PreferredLocation, None),
        5 => (Hint::AccessedBy(device()?), Some(device()?)),
        6 => (Hint::AccessedBy(device()?), None),
        _ => return Err(Status::INVALID_VALUE),
    };
    Pages::under(&mut driver, address, bytes).map(|pages| pages.set(hint, value))
}

pub(crate) fn mem_prefetch_async(
    address: DevicePtr,
    bytes: usize,
    device: Device,
    stream: Stream,
) -> Result {
    mem_prefetch_async_v2(address, bytes, location_of(device), 0, stream)
}

pub(crate) fn mem_prefetch_async_v2(
    address: DevicePtr,
    bytes: usize,
    location: MemLocation,
    flags: u32,
    stream: Stream,
) -> Result {
    let (mut driver, target) = Driver::lock_stream(stream)?;
    valid(flags == 0)?;
    require_paging(&driver, driver.contexts.get(target.context)?.device)?;
    let device = destination(&driver, location)?;
    Pages::under(&mut driver, address, bytes)
        .map(|pages| pages.set(Hint::LastPrefetch, Some(device)))
}

pub(crate) fn stream_attach_mem_async(
    stream: Stream,
    address: DevicePtr,
    bytes: usize,
    flags: u32,
) -> Result {
    let (mut driver, _) = Driver::lock_stream(stream)?;
    valid(matches!(flags, 1 | 2 | 4))?;
    // A length of zero means the whole allocation.
    Pages::under(&mut driver, address, bytes.max(1))?;
    if flags != flags::MEM_ATTACH_GLOBAL {
        for device in driver.devices.values_mut() {
            device.exclusions.exempt(address);
        }
    }
    Ok(())
}

pub(crate) unsafe fn mem_range_get_attribute(
    out: *mut c_void,
    capacity: usize,
    attribute: RangeAttribute,
    address: DevicePtr,
    bytes: usize,
) -> Result {
    let (mut driver, _) = Driver::lock_current()?;
    let pages = Pages::under(&mut driver, address, bytes)?;
    let values = match attribute {
        RangeAttribute::READ_MOSTLY => vec![pages.get(Hint::ReadMostly).unwrap_or(0)],
        RangeAttribute::PREFERRED_LOCATION => Vec::from_iter(pages.get(Hint::PreferredLocation)),
        RangeAttribute::LAST_PREFETCH_LOCATION => Vec::from_iter(pages.get(Hint::LastPrefetch)),
        RangeAttribute::ACCESSED_BY => pages.accessors(),
        _ => return Err(Status::INVALID_VALUE),
    };
    let count = capacity / size_of::<i32>();
    valid(!out.is_null() && count > 0 && capacity.is_multiple_of(size_of::<i32>()))?;
    valid(count == 1 || attribute == RangeAttribute::ACCESSED_BY)?;
    // SAFETY: the caller gives the buffer's capacity.
    unsafe {
        write_array(
            out.cast(),
            count,
            values.into_iter().chain(std::iter::repeat(NOWHERE)),
        )
    };
    Ok(())
}

pub(crate) unsafe fn mem_range_get_attributes(
    outs: *const *mut c_void,
    capacities: *const usize,
    attributes: *const RangeAttribute,
    count: usize,
    address: DevicePtr,
    bytes: usize,
) -> Result {
    // SAFETY: the caller gives the arrays' length, and each buffer's capacity.
    unsafe {
        let buffers = array(outs, count)?.iter().zip(array(capacities, count)?);
        buffers
            .zip(array(attributes, count)?)
            .try_for_each(|((&out, &capacity), &attribute)| {
                mem_range_get_attribute(out, capacity, attribute, address, bytes)
            })
    }
}
