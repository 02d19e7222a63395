//! Asks the driver whether kernels can use a list of addresses.

use std::ops::Range;

use anywarp_runtime::Stream;
use anywarp_runtime::raw::PointerInfo;
use anywarp_sys::{self as sys, CallError, MemoryType};

/// How many of the allocations found so far are searched before the driver is asked again.
const RECENT_ALLOCATIONS: usize = 128;

/// Where a whole list of pieces is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    /// In the memory of the stream's device.
    Device,
    /// Where kernels can reach it, and some of it on the host.
    Pinned,
    /// In memory that the driver does not know.
    Pageable,
    /// Some of it there, and some not.
    PartlyPageable,
    /// Anywhere else, or in a mixture of places: a job for the driver's own copies.
    Other,
}

impl Reach {
    /// Where the pieces of `bytes` bytes at `addresses` are, for kernels on `stream`.
    pub(super) fn of(stream: &Stream, addresses: &[u64], bytes: usize) -> Result<Self, CallError> {
        let device = stream.device();
        let info = device.info();
        let context = sys::Context::from_raw(device.raw_context());
        // A query costs more than a small copy, and most lists are pieces of a few pools.
        let mut known: Vec<Range<u64>> = Vec::new();
        let mut all = None;
        for &address in addresses {
            let end = address.saturating_add(bytes as u64);
            if known
                .iter()
                .rev()
                .take(RECENT_ALLOCATIONS)
                .any(|r| r.start <= address && end <= r.end)
            {
                continue;
            }
            let found = PointerInfo::query(&device, address)?;
            let extent = address - found.bytes_from_start..address + found.bytes_to_end;
            let is_ours = found.ordinal as usize == info.ordinal()
                && (found.context.is_null() || found.context == context);
            let reach = match found.kind {
                MemoryType(0) if address != 0 => Self::Pageable,
                _ if found.device_address != address || end > extent.end => Self::Other,
                MemoryType::HOST => Self::Pinned,
                MemoryType::DEVICE if is_ours => Self::Device,
                _ => Self::Other,
            };
            all = Some(all.map_or(reach, |all: Self| all.and(reach)));
            if reach != Self::Pageable {
                known.push(extent);
            }
        }
        Ok(all.unwrap_or(Self::Device))
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Device, Self::Pinned) | (Self::Pinned, Self::Device) => Self::Pinned,
            (Self::Pageable | Self::PartlyPageable, _) | (_, Self::Pageable) => {
                Self::PartlyPageable
            }
            _ => Self::Other,
        }
    }
}
