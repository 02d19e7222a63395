//! The caller's own memory, registered with the driver.
//!
//! On Linux, kernels reach it at the host's address. On WSL they reach it only at a second address,
//! its alias, and two registrations that adjoin on the host have aliases that do not. An alias is
//! listed as an allocation of its own. Copies and the search for races turn it back into the host's
//! address, so that they know each byte by one name.

use std::sync::Arc;

use anywarp_sys::{Context, flags};
use anywarp_vm::{Region, RegionKind};

use super::{Allocation, Allocations, Backing, Kind, PAGE};
use crate::driver::Driver;
use crate::races::Touch;
use crate::{Platform, Result};

impl Driver {
    /// Lists a range that no allocation overlaps.
    ///
    /// # Safety
    ///
    /// The range must stay valid, for the access that `flags` asks for, until its region is unused.
    pub(crate) unsafe fn register(
        &mut self,
        context: Context,
        address: u64,
        bytes: usize,
        flags: u32,
    ) -> Result {
        let state = self.contexts.get(context)?;
        let (device, platform) = (state.device, state.settings.platform);
        let protect = |region: Region| match flags & flags::MEMHOSTREGISTER_READ_ONLY {
            0 => Arc::new(region),
            _ => Arc::new(region.read_only()),
        };
        // SAFETY: the caller vouches for the range.
        let region = protect(unsafe { Region::foreign(address, bytes, RegionKind::Pinned, ()) });
        let mut alias = None;
        if platform == Platform::Wsl {
            // These pages only reserve the alias's addresses, and are never touched.
            let reserved = Backing::mapped(bytes + PAGE, PAGE)?;
            let start = reserved.address() + address % PAGE as u64;
            let held = (reserved, Arc::clone(&region));
            // SAFETY: as above, and the first region is in use for as long as this one lives.
            let view = unsafe { Region::foreign(address, bytes, RegionKind::Pinned, held) };
            let kind = Kind::Alias { host: address };
            self.adopt(context, device, protect(view.moved_to(start)), kind);
            alias = Some(start);
        }
        self.adopt(context, device, region, Kind::Registered { flags, alias });
        Ok(())
    }
}

impl Allocation {
    /// Where kernels reach the first byte, if that is not the allocation's own address.
    pub(crate) fn alias(&self) -> Option<u64> {
        match self.kind {
            Kind::Registered { alias, .. } => alias,
            _ => None,
        }
    }

    /// Where kernels reach one of its bytes.
    pub(crate) fn device_address(&self, address: u64) -> u64 {
        let offset = address - self.region.address();
        self.alias().map_or(address, |alias| alias + offset)
    }

    /// Where the host reaches one of its bytes.
    pub(crate) fn host_address(&self, address: u64) -> u64 {
        match self.kind {
            Kind::Alias { host } => host + (address - self.region.address()),
            _ => address,
        }
    }
}

impl Allocations {
    /// The host's address for a byte of an alias. Any other address is left as it is.
    pub(crate) fn without_alias(&self, address: u64) -> u64 {
        self.holding(address)
            .map_or(address, |found| found.host_address(address))
    }

    /// Restates a kernel's use of an alias as a use of the registered memory.
    pub(crate) fn resolve_alias(&self, touch: &mut Touch) {
        let start = touch.region.address();
        if let Some(&Kind::Alias { host }) = self.holding(start).map(|found| &found.kind)
            && let Some(registered) = self.holding(host)
        {
            touch.region = Arc::clone(&registered.region);
            for range in &mut touch.ranges {
                *range = host + (range.start - start)..host + (range.end - start);
            }
        }
    }
}
