//! Finds where a pinned buffer passes from one registration to the next.
//!
//! Engines register large host pools in pieces: LMCache's are of 64 MiB. The driver refuses a copy
//! that lies in two of them, although their addresses adjoin.

use std::collections::BTreeMap;

use anywarp_runtime::Slice;
use anywarp_runtime::raw::PointerInfo;

use crate::Result;

/// The registrations that one transfer has met. The driver is asked once about each, so a pool of
/// one registration costs one query.
#[derive(Default)]
pub(super) struct Registrations {
    /// From each one's first address to its end.
    ends: BTreeMap<u64, u64>,
}

impl Registrations {
    /// The bytes from `offset` in `buffer` to the end of that registration, which is never zero.
    /// Memory that the driver does not know has no such end.
    pub(super) fn bytes_to_end(&mut self, buffer: Slice<'_, u8>, offset: usize) -> Result<usize> {
        let address = buffer.address() + offset as u64;
        if let Some((_, &end)) = self.ends.range(..=address).next_back()
            && address < end
        {
            return Ok((end - address) as usize);
        }
        let found = PointerInfo::query(&buffer.device(), address);
        let found = found.map_err(anywarp_runtime::Error::Driver)?;
        if found.bytes_to_end == 0 {
            return Ok(usize::MAX);
        }
        let start = address - found.bytes_from_start;
        self.ends.insert(start, address + found.bytes_to_end);
        Ok(found.bytes_to_end as usize)
    }
}
