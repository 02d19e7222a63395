//! Copies and fills, of one, two or three dimensions.
//!
//! A transfer holds addresses, not allocations. They are checked when it is made, for the error
//! code, and looked up again when it runs, since a free may have come between.

mod resolve;

use std::ops::Range;
use std::sync::Arc;

use anywarp_vm::Region;
pub(crate) use resolve::{
    ClaimedAddress, SideRequest, check_reach, check_side, pin_side, use_after_free,
};
use smallvec::SmallVec;

use crate::abi::{address_of, pointer};
use crate::host_memory::pages;
use crate::ranges::coalesce;

/// From this size, zeroing gives pages back, so that a large buffer of zeros takes no memory.
const DISCARD_FROM: usize = 64 << 20;

#[derive(Clone)]
pub(crate) struct Transfer {
    pub(crate) dst: TransferSide,
    pub(crate) src: TransferSource,
    pub(crate) extent: TransferExtent,
}

#[derive(Clone)]
pub(crate) enum TransferSource {
    Memory(TransferSide),
    /// The rows of pageable memory as they were at the call, packed.
    Staged(Arc<Vec<u8>>),
    /// The low `size` bytes of `value`, repeated.
    Pattern {
        value: u32,
        size: usize,
    },
}

/// A box of bytes. No dimension of a transfer's is zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct TransferExtent {
    pub(crate) width: usize,
    pub(crate) height: usize,
    pub(crate) depth: usize,
}

/// Where a box lies in memory.
#[derive(Clone, Copy)]
pub(crate) struct TransferSide {
    pub(crate) address: u64,
    pub(crate) pitch: usize,
    pub(crate) layer_pitch: usize,
    pub(crate) space: MemorySpace,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MemorySpace {
    Device,
    /// The host's, and known to the driver.
    Pinned,
    Managed,
    /// The caller's own memory, which nothing tracks.
    Pageable,
}

/// The regions under one side, in order. Only adjacent mappings make more than one.
pub(crate) type Regions = SmallVec<[Arc<Region>; 1]>;

impl TransferExtent {
    pub(crate) fn linear(bytes: usize) -> Self {
        Self {
            width: bytes,
            height: 1,
            depth: 1,
        }
    }

    pub(crate) fn is_empty(self) -> bool {
        self.width == 0 || self.height == 0 || self.depth == 0
    }

    pub(crate) fn bytes(self) -> usize {
        self.width * self.height * self.depth
    }
}

impl TransferSide {
    /// From its first byte to its last, or `None` if that overflows.
    fn span(self, extent: TransferExtent) -> Option<Range<u64>> {
        let layers = self.layer_pitch.checked_mul(extent.depth - 1)?;
        let rows = self.pitch.checked_mul(extent.height - 1)?;
        let len = layers.checked_add(rows)?.checked_add(extent.width)?;
        isize::try_from(len).ok()?;
        Some(self.address..self.address.checked_add(len as u64)?)
    }

    /// The addresses that it has inside a region, sorted and merged.
    pub(crate) fn ranges_in(self, region: &Region, extent: TransferExtent) -> Vec<Range<u64>> {
        let first = region.address();
        let end = region.address() + region.len() as u64;
        let clipped = self
            .rows(extent)
            .map(|row| row.start.max(first)..row.end.min(end));
        coalesce(clipped.filter(|row| !row.is_empty()))
    }

    /// The addresses of each row, in rising order.
    pub(crate) fn rows(self, extent: TransferExtent) -> impl Iterator<Item = Range<u64>> {
        let layers = (0..extent.depth).map(move |layer| layer * self.layer_pitch);
        layers
            .flat_map(move |layer| (0..extent.height).map(move |row| layer + row * self.pitch))
            .map(move |offset| self.address + offset as u64)
            .map(move |start| start..start + extent.width as u64)
    }
}

impl Transfer {
    pub(crate) fn source_side(&self) -> Option<TransferSide> {
        match self.src {
            TransferSource::Memory(side) => Some(side),
            _ => None,
        }
    }

    /// Whether it copies the caller's own memory to the device.
    pub(crate) fn is_from_pageable(&self) -> bool {
        let is_pageable = |side: TransferSide| side.space == MemorySpace::Pageable;
        self.dst.space == MemorySpace::Device && self.source_side().is_some_and(is_pageable)
    }

    /// Whether an executable graph can take `new` in its place: only a line can change its size,
    /// and neither side can move to or from the device.
    pub(crate) fn can_become(&self, new: &Self) -> bool {
        let is_line = |it: &Self| it.extent.bytes() == it.extent.width;
        let on_device = |side: TransferSide| side.space == MemorySpace::Device;
        let places = |it: &Self| it.source_side().map(|src| [src, it.dst].map(on_device));
        (self.extent == new.extent || (is_line(self) && is_line(new)))
            && places(self) == places(new)
    }

    /// Reads the source now, so that the caller may reuse it.
    ///
    /// # Safety
    ///
    /// The source must be valid to read.
    pub(crate) unsafe fn stage(&mut self) {
        let Some(src) = self.source_side() else {
            return;
        };
        let mut staged = Vec::with_capacity(self.extent.bytes());
        for row in src.rows(self.extent) {
            // SAFETY: the caller vouches for each row.
            let row = unsafe { std::slice::from_raw_parts(pointer(row.start), self.extent.width) };
            staged.extend_from_slice(row);
        }
        self.src = TransferSource::Staged(Arc::new(staged));
    }

    /// Poisons the fresh bytes that it reads, and those beside the ones that it writes.
    pub(crate) fn prepare(&self, written: &Regions, read: &Regions) {
        if let Some(src) = self.source_side() {
            for region in read {
                src.rows(self.extent).for_each(|row| region.prepare(row));
            }
        }
        for region in written {
            let rows = self.dst.rows(self.extent);
            rows.for_each(|row| region.prepare_to_overwrite(row));
        }
    }

    /// Notes which bytes of the destination now count as written, given the regions of each side.
    pub(crate) fn carry_initialisation(&self, written: &Regions, read: &Regions) {
        // Several regions are mappings, which keep no track: their aliases would disagree.
        let [written] = &written[..] else { return };
        let rows = self.dst.rows(self.extent);
        match (&read[..], self.source_side()) {
            ([read], Some(src)) => {
                for (to, from) in rows.zip(src.rows(self.extent)) {
                    written.copy_initialised(to.start, read, from.start, self.extent.width);
                }
            }
            _ => rows.for_each(|row| written.mark_initialised(row)),
        }
    }

    /// The same transfer, between the addresses at which the regions of each side store their
    /// bytes.
    pub(crate) fn in_storage(&self, written: &Regions, read: &Regions) -> Self {
        let relocate = |side: &mut TransferSide, regions: &Regions| {
            if let Some(first) = regions.first() {
                side.address = address_of(first.as_ptr().cast()) + (side.address - first.address());
            }
        };
        let mut stored = self.clone();
        relocate(&mut stored.dst, written);
        if let TransferSource::Memory(src) = &mut stored.src {
            relocate(src, read);
        }
        stored
    }

    /// Moves the bytes.
    ///
    /// # Safety
    ///
    /// Both sides must be valid until this returns. If `is_private`, the destination must be
    /// private anonymous memory.
    pub(crate) unsafe fn execute(&self, is_private: bool) {
        let width = self.extent.width;
        let rows = self
            .dst
            .rows(self.extent)
            .map(|row| pointer::<u8>(row.start));
        match &self.src {
            TransferSource::Memory(src) => {
                for (dst, src) in rows.zip(src.rows(self.extent)) {
                    // SAFETY: the caller vouches for both rows, and `copy_from` lets them overlap.
                    unsafe { dst.copy_from(pointer(src.start), width) };
                }
            }
            TransferSource::Staged(bytes) => {
                for (dst, src) in rows.zip(bytes.chunks_exact(width)) {
                    // SAFETY: the caller vouches for the row, and the staged bytes are ours.
                    unsafe { dst.copy_from_nonoverlapping(src.as_ptr(), width) };
                }
            }
            TransferSource::Pattern { value: 0, .. } if is_private && width >= DISCARD_FROM => {
                // SAFETY: the caller vouches for each row.
                self.dst
                    .rows(self.extent)
                    .for_each(|row| unsafe { clear(row) });
            }
            &TransferSource::Pattern { value, size } => {
                // SAFETY: the caller vouches for each row.
                rows.for_each(|row| unsafe { fill(row, width, &value.to_le_bytes()[..size]) });
            }
        }
    }
}

/// # Safety
///
/// `row` must be private anonymous memory, at least [`DISCARD_FROM`] long.
unsafe fn clear(row: Range<u64>) {
    const HUGE_PAGE: u64 = 2 << 20;
    let inner = row.start.next_multiple_of(HUGE_PAGE)..row.end - row.end % HUGE_PAGE;
    // SAFETY: the caller vouches for the row, and each part is within it.
    unsafe {
        let rest = match pages::discard(inner.clone()) {
            true => [row.start..inner.start, inner.end..row.end],
            false => [row.start..inner.start, inner.start..row.end],
        };
        for part in rest {
            pointer::<u8>(part.start).write_bytes(0, (part.end - part.start) as usize);
        }
    }
}

/// # Safety
///
/// `row` must be valid for `len` bytes, a multiple of the pattern's length.
unsafe fn fill(row: *mut u8, len: usize, pattern: &[u8]) {
    // Doubling stops here, so that what is copied stays in the cache.
    const MAX_STEP: usize = 16 << 10;
    // SAFETY: every write ends at or before `len`, and reads only what was written before it.
    unsafe {
        if pattern.iter().all(|&byte| byte == pattern[0]) {
            return row.write_bytes(pattern[0], len);
        }
        row.copy_from_nonoverlapping(pattern.as_ptr(), pattern.len());
        let mut filled = pattern.len();
        while filled < len {
            let step = filled.min(MAX_STEP).min(len - filled);
            row.add(filled).copy_from_nonoverlapping(row, step);
            filled += step;
        }
    }
}
