//! The caller's own memory, registered with the driver.
//!
//! On Linux, kernels reach it at the host's address. On WSL they reach it only at a second address,
//! its alias, and two registrations that adjoin on the host have aliases that do not. An alias is
//! listed as an allocation of its own. Copies and the search for races turn it back into the host's
//! address, so that they know each byte by one name.

use std::sync::Arc;

use super::{Allocation, AllocationKind, Allocations};
use crate::races::RegionAccess;

impl Allocation {
    /// Where kernels reach the first byte, if that is not the allocation's own address.
    pub(crate) fn alias(&self) -> Option<u64> {
        match self.kind {
            AllocationKind::Registered { alias, .. } => alias,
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
            AllocationKind::Alias { host } => host + (address - self.region.address()),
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

    /// Restates a kernel's use of an alias as a use of the registered memory, and its use of a piece
    /// as a use of the pool.
    pub(crate) fn resolve_alias(&self, access: &mut RegionAccess) {
        let start = access.region.address();
        let Some(found) = self.holding(start) else {
            return;
        };
        if found.piece_holding(start).is_some() {
            access.region = Arc::clone(&found.region);
        } else if let AllocationKind::Alias { host } = found.kind
            && let Some(registered) = self.holding(host)
        {
            access.region = Arc::clone(&registered.region);
            for range in &mut access.ranges {
                *range = host + (range.start - start)..host + (range.end - start);
            }
        }
    }
}
