//! Virtual memory management: address ranges, physical memory, and mappings of one onto the other.
//!
//! Physical memory is an anonymous file, so that two mappings of it really are aliases. A
//! reservation has storage apart from its addresses, so that adjacent mappings are adjacent there
//! too. That storage always stays readable and writable: access is enforced by the contexts' tables,
//! and a task that outlives a mapping touches only scratch pages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anywarp_sys::{AccessFlags, Device, PhysicalMemory, Status};
use anywarp_vm::{Region, RegionKind};
use rustc_hash::FxHashMap;

use super::{AllocationKind, Allocator};
use crate::host_memory::{Backing, Charge, Placement, Zone, shared};
use crate::registry::Registry;
use crate::{Result, require, valid};

/// Every size, address and offset is a multiple of this.
pub(crate) const GRANULARITY: usize = 2 << 20;

pub(crate) struct VirtualMemory {
    reservations: BTreeMap<u64, Arc<Reservation>>,
    /// Each with the number of references that the caller holds.
    handles: Registry<PhysicalMemory, (Arc<Physical>, usize)>,
}

struct Reservation {
    len: usize,
    storage: Backing,
    /// `None` if the program is given the storage's own addresses.
    placement: Option<Placement>,
}

impl Reservation {
    fn address(&self) -> u64 {
        let placement = self.placement.as_ref();
        placement.map_or(self.storage.address(), Placement::address)
    }

    fn stored_at(&self, address: u64) -> u64 {
        self.storage.address() + (address - self.address())
    }
}

struct Physical {
    pages: Arc<shared::Pages>,
    /// The pages, for their mappings to share one poison.
    contents: Arc<Region>,
    len: usize,
    device: Device,
    _charge: Charge,
}

pub(crate) struct Mapping {
    handle: PhysicalMemory,
    physical: Arc<Physical>,
    grants: FxHashMap<Device, AccessFlags>,
    read_only: Arc<Region>,
}

impl Mapping {
    pub(crate) fn access(&self, device: Device) -> AccessFlags {
        self.grants
            .get(&device)
            .copied()
            .unwrap_or(AccessFlags::NONE)
    }

    /// The most that any device may do, which is what a copy may.
    pub(super) fn widest_access(&self) -> AccessFlags {
        let widest = self.grants.values().max_by_key(|access| access.0);
        widest.copied().unwrap_or(AccessFlags::NONE)
    }

    /// The region that a device sees, if that is not the allocation's own.
    pub(super) fn view(&self, device: Device) -> Option<&Arc<Region>> {
        (self.access(device) == AccessFlags::READ).then_some(&self.read_only)
    }
}

impl VirtualMemory {
    pub(crate) fn new() -> Self {
        let handles = Registry::new(PhysicalMemory, Status::INVALID_VALUE);
        Self {
            reservations: BTreeMap::new(),
            handles,
        }
    }

    pub(crate) fn reserve(&mut self, bytes: usize, alignment: usize) -> Result<u64> {
        valid(is_whole(bytes) && (alignment == 0 || alignment.is_power_of_two()))?;
        let alignment = alignment.max(GRANULARITY);
        let reservation = Reservation {
            len: bytes,
            storage: Backing::mapped(bytes, alignment)?,
            placement: Placement::new(Zone::for_size(bytes), bytes, alignment),
        };
        let address = reservation.address();
        self.reservations.insert(address, Arc::new(reservation));
        Ok(address)
    }

    /// The last reservation that starts at or before an address.
    fn reservation_at(&self, address: u64) -> Result<&Arc<Reservation>> {
        let below = self.reservations.range(..=address).next_back();
        Ok(below.ok_or(Status::INVALID_VALUE)?.1)
    }

    pub(crate) fn device_of(&self, handle: PhysicalMemory) -> Result<Device> {
        Ok(self.handles.get(handle)?.0.device)
    }

    pub(crate) fn release(&mut self, handle: PhysicalMemory) -> Result {
        let (_, references) = self.handles.get_mut(handle)?;
        *references -= 1;
        if *references == 0 {
            self.handles.remove(handle)?;
        }
        Ok(())
    }

    pub(crate) fn forget_device(&mut self, device: Device) {
        self.handles
            .retain(|(physical, _)| physical.device != device);
    }
}

/// Borrows the parts of the driver that mapping and unmapping change.
pub(crate) struct Mapper<'a> {
    pub(crate) virtual_memory: &'a mut VirtualMemory,
    pub(crate) allocator: Allocator<'a>,
}

impl Mapper<'_> {
    pub(crate) fn free_reservation(&mut self, address: u64, bytes: usize) -> Result {
        let reservations = &mut self.virtual_memory.reservations;
        valid(
            reservations
                .get(&address)
                .is_some_and(|reservation| reservation.len == bytes),
        )?;
        valid(
            self.allocator
                .allocations
                .overlapping(address..address + bytes as u64)
                .is_none(),
        )?;
        reservations.remove(&address);
        Ok(())
    }

    pub(crate) fn create_physical(&mut self, device: Device, len: usize) -> Result<PhysicalMemory> {
        valid(is_whole(len))?;
        let charge = self.allocator.devices.get_mut(device)?.memory.charge(len)?;
        let pages = Arc::new(shared::Pages::new(len)?);
        // SAFETY: the pages stay mapped at this address for as long as they live.
        let contents = unsafe {
            Region::foreign(pages.address(), len, RegionKind::Device, Arc::clone(&pages))
        };
        let physical = Physical {
            pages,
            contents: Arc::new(contents.poisoned()),
            len,
            device,
            _charge: charge,
        };
        Ok(self.virtual_memory.handles.add((Arc::new(physical), 1)))
    }

    /// Another reference to the physical memory under an address.
    pub(crate) fn retain_physical(&mut self, address: u64) -> Result<PhysicalMemory> {
        let kind = self
            .allocator
            .allocations
            .holding(address)
            .map(|allocation| &allocation.kind);
        let Some(AllocationKind::Mapped(mapping)) = kind else {
            return Err(Status::INVALID_VALUE);
        };
        let handles = &mut self.virtual_memory.handles;
        let references = handles
            .get(mapping.handle)
            .map_or(0, |&(_, references)| references);
        handles.insert(
            mapping.handle,
            (Arc::clone(&mapping.physical), references + 1),
        );
        Ok(mapping.handle)
    }

    pub(crate) fn map(&mut self, address: u64, bytes: usize, handle: PhysicalMemory) -> Result {
        let range = whole_range(address, bytes)?;
        let physical = Arc::clone(&self.virtual_memory.handles.get(handle)?.0);
        let reservation = self.virtual_memory.reservation_at(address)?;
        require(bytes == physical.len, Status::NOT_SUPPORTED)?;
        valid(range.end <= reservation.address() + reservation.len as u64)?;
        valid(self.allocator.allocations.overlapping(range).is_none())?;
        let stored = reservation.stored_at(address);
        // SAFETY: the range is inside our reservation, and no longer than the pages.
        unsafe { physical.pages.alias_at(stored, bytes) }?;

        let region = || {
            // SAFETY: the reservation keeps this range mapped, to the pages or to scratch memory.
            let region = unsafe {
                Region::foreign(stored, bytes, RegionKind::Device, Arc::clone(reservation))
            };
            region.moved_to(address).aliasing(&physical.contents)
        };
        let writable = Arc::new(region());
        let read_only = Arc::new(region().read_only());
        let device = physical.device;
        let mapping = Mapping {
            handle,
            physical,
            grants: FxHashMap::default(),
            read_only,
        };
        self.allocator.add_allocation(
            self.allocator.contexts.current_regular(),
            device,
            writable,
            AllocationKind::Mapped(mapping),
        );
        Ok(())
    }

    pub(crate) fn unmap(&mut self, address: u64, bytes: usize) -> Result {
        // The range may have holes, but must not cut a mapping.
        let whole = whole_range(address, bytes)?;
        let mut found = Vec::new();
        let mut rest = whole.clone();
        while let Some(last) = self.allocator.allocations.overlapping(rest.clone()) {
            let range = last.range();
            valid(whole.start <= range.start && range.end <= whole.end)?;
            valid(matches!(last.kind, AllocationKind::Mapped(_)))?;
            rest.end = range.start;
            found.push(range);
        }
        found.into_iter().try_for_each(|range| {
            self.allocator.release(range.start)?;
            let stored = self
                .virtual_memory
                .reservation_at(range.start)?
                .stored_at(range.start);
            // SAFETY: the range was a mapping of ours, inside a reservation.
            unsafe { shared::replace_with_scratch(stored, (range.end - range.start) as usize) }
        })
    }

    pub(crate) fn grant_mapped(
        &mut self,
        address: u64,
        bytes: usize,
        grants: &[(Device, AccessFlags)],
    ) -> Result {
        for start in self.mappings_in(address, bytes)? {
            if let AllocationKind::Mapped(mapping) = &mut self.allocator.allocations.at(start)?.kind
            {
                mapping.grants.extend(grants.iter().copied());
            }
            self.allocator.publish(start);
        }
        Ok(())
    }

    /// The addresses of the mappings that exactly fill a range.
    fn mappings_in(&self, address: u64, bytes: usize) -> Result<Vec<u64>> {
        let range = whole_range(address, bytes)?;
        let mappings = self
            .allocator
            .allocations
            .covering(range.clone())
            .ok_or(Status::INVALID_VALUE)?;
        valid(mappings.iter().all(|mapping| {
            let inside = range.start <= mapping.range().start && mapping.range().end <= range.end;
            inside && matches!(mapping.kind, AllocationKind::Mapped(_))
        }))?;
        Ok(mappings
            .iter()
            .map(|mapping| mapping.range().start)
            .collect())
    }
}

fn is_whole(bytes: usize) -> bool {
    bytes > 0 && bytes.is_multiple_of(GRANULARITY)
}

fn whole_range(address: u64, bytes: usize) -> Result<Range<u64>> {
    valid(is_whole(bytes) && address.is_multiple_of(GRANULARITY as u64))?;
    Ok(address
        ..address
            .checked_add(bytes as u64)
            .ok_or(Status::INVALID_VALUE)?)
}
