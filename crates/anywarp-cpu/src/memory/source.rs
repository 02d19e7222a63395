//! Gives each kind of memory its addresses and its bytes.

use anywarp_vm::{Region, RegionKind};

use super::{DEVICE_ALIGNMENT, PAGE};
use crate::Result;
use crate::host_memory::{Backing, Placement, Storage, Zone};

/// Poisoned memory, at addresses that the host cannot touch if the system has room for those.
pub(super) fn device_region(bytes: usize) -> Result<Region> {
    let kind = RegionKind::Device;
    let Some(placement) = Placement::new(Zone::for_size(bytes), bytes, alignment(bytes)) else {
        return backed_region(bytes, alignment(bytes), kind).map(Region::poisoned);
    };
    let storage = Storage::new(bytes)?;
    let address = placement.address();
    // SAFETY: the storage holds `bytes` at its address for as long as it lives.
    let region = unsafe { Region::foreign(storage.address(), bytes, kind, (storage, placement)) };
    Ok(region.moved_to(address).poisoned())
}

/// Zeroed memory that the host shares with the device.
pub(super) fn host_region(bytes: usize, kind: RegionKind) -> Result<Region> {
    backed_region(bytes, alignment(bytes), kind)
}

fn alignment(bytes: usize) -> usize {
    if bytes < PAGE { DEVICE_ALIGNMENT } else { PAGE }
}

fn backed_region(bytes: usize, align: usize, kind: RegionKind) -> Result<Region> {
    let backing = Backing::new(bytes, align)?;
    // SAFETY: the backing holds `bytes` at this address for as long as it lives.
    Ok(unsafe { Region::foreign(backing.address(), bytes, kind, backing) })
}
