//! The memory of a composite place.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anywarp_runtime::Device;
use anywarp_sys as sys;

use super::driver::on_device;
use crate::Partition;
use crate::error::{Cause, Result};

/// An address range whose pages belong to several devices.
pub(super) struct CompositeMemory {
    device: Device,
    pub(super) address: u64,
    size: usize,
    mapped: Vec<Range<usize>>,
    users: Vec<Device>,
}

impl CompositeMemory {
    pub(super) fn new(partition: &Partition, bytes: usize, device: Device) -> Result<Self> {
        let mut page = 0;
        // SAFETY: both pointers are valid.
        on_device(&device, |driver| unsafe {
            driver.mem_get_allocation_granularity(&mut page, &properties(&device), 0)
        })?;
        let size = bytes.checked_next_multiple_of(page);
        let size = size.ok_or(Cause::Misuse("the data is larger than the address space"))?;
        let mut address = 0;
        // SAFETY: `address` is valid for the write.
        on_device(&device, |driver| unsafe {
            driver.mem_address_reserve(&mut address, size, 0, 0, 0)
        })?;
        let mut memory = Self {
            device,
            address,
            size,
            mapped: Vec::new(),
            users: Vec::new(),
        };

        // A page goes to the owner of its middle byte.
        let owner = |start: usize| (partition.owner)(start + page.min(bytes - start) / 2, bytes);
        let owners = AssertUnwindSafe(|| (0..size).step_by(page).map(owner).collect::<Vec<_>>());
        let owners = catch_unwind(owners).map_err(Cause::from_panic)?;
        for run in owners.chunk_by(usize::eq) {
            let outside = Cause::Misuse("the partition names a position outside its devices");
            memory.extend(
                partition.devices.get(run[0]).ok_or(outside)?,
                run.len() * page,
            )?;
        }
        Ok(memory)
    }

    fn extend(&mut self, owner: &Device, bytes: usize) -> Result<()> {
        if owner.info().driver() != self.device.info().driver() {
            return Err(Cause::Misuse(super::MIXED_DRIVERS));
        }
        let start = self.mapped.last().map_or(0, |run| run.end);
        let mut memory = sys::PhysicalMemory::NULL;
        // SAFETY: the range is reserved and not yet mapped. The mapping keeps the memory alive.
        on_device(owner, |driver| unsafe {
            driver.mem_create(&mut memory, bytes, &properties(owner), 0)?;
            let mapped = driver.mem_map(self.address + start as u64, bytes, 0, memory, 0);
            driver.mem_release(memory).and(mapped)
        })?;
        self.mapped.push(start..start + bytes);
        Ok(())
    }

    /// Lets `device` read and write all of the range.
    pub(super) fn grant_access(&mut self, device: &Device) -> Result<()> {
        if !self.users.contains(device) {
            let access = sys::MemAccessDesc {
                location: properties(device).location,
                flags: sys::AccessFlags::READWRITE,
            };
            // SAFETY: the whole range is mapped.
            on_device(device, |driver| unsafe {
                driver.mem_set_access(self.address, self.size, &access, 1)
            })?;
            self.users.push(device.clone());
        }
        Ok(())
    }
}

impl Drop for CompositeMemory {
    fn drop(&mut self) {
        // SAFETY: this owns the range and its mappings, and the work on them has finished.
        let _ = on_device(&self.device, |driver| unsafe {
            for run in &self.mapped {
                driver.mem_unmap(self.address + run.start as u64, run.len())?;
            }
            driver.mem_address_free(self.address, self.size)
        });
    }
}

fn properties(device: &Device) -> sys::MemAllocationProp {
    sys::MemAllocationProp {
        alloc_type: sys::AllocationType::PINNED,
        location: sys::MemLocation::device(device.info().ordinal() as sys::Device),
        ..Default::default()
    }
}
