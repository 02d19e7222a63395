//! Asks the driver whether kernels can use a list of addresses.

use std::ops::Range;

use anywarp_runtime::Stream;
use anywarp_sys::{self as sys, CallError, MemoryType, PointerAttribute, Table};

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
        let (info, context) = (device.info(), sys::Context::from_raw(device.raw_context()));
        // A query costs more than a small copy, and most lists are pieces of a few pools.
        let mut known: Vec<Range<u64>> = Vec::new();
        let mut all = None;
        for &address in addresses {
            let end = address.saturating_add(bytes as u64);
            if known
                .iter()
                .rev()
                .take(128)
                .any(|r| r.start <= address && end <= r.end)
            {
                continue;
            }
            let found = Pointer::query(info.driver().table(), address)?;
            let extent = found.start..found.start + found.size;
            let is_ours = found.ordinal as usize == info.ordinal()
                && (found.context.is_null() || found.context == context);
            let reach = match found.kind {
                MemoryType(0) if address != 0 => Self::Pageable,
                _ if found.for_kernels != address || end > extent.end => Self::Other,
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

#[derive(Default)]
struct Pointer {
    kind: MemoryType,
    ordinal: i32,
    context: sys::Context,
    for_kernels: u64,
    start: u64,
    size: u64,
}

impl Pointer {
    /// Unlike the query of a single attribute, this one succeeds on pageable memory.
    fn query(driver: &Table, address: u64) -> Result<Self, CallError> {
        let mut found = Self::default();
        let asked = [
            (PointerAttribute::MEMORY_TYPE, (&raw mut found.kind).cast()),
            (
                PointerAttribute::DEVICE_ORDINAL,
                (&raw mut found.ordinal).cast(),
            ),
            (PointerAttribute::CONTEXT, (&raw mut found.context).cast()),
            (
                PointerAttribute::DEVICE_POINTER,
                (&raw mut found.for_kernels).cast(),
            ),
            (
                PointerAttribute::RANGE_START_ADDR,
                (&raw mut found.start).cast(),
            ),
            (PointerAttribute::RANGE_SIZE, (&raw mut found.size).cast()),
        ];
        let (attributes, places) = (asked.map(|pair| pair.0), asked.map(|pair| pair.1));
        let count = attributes.len() as u32;
        // SAFETY: each place has its attribute's type, and the address is only looked up.
        unsafe {
            driver.pointer_get_attributes(count, attributes.as_ptr(), places.as_ptr(), address)?
        };
        Ok(found)
    }
}
