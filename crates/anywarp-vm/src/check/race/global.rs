//! The history of an allocation, which all blocks of a launch share.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;

use super::CurrentAccess;
use super::page::{PAGE_BYTES, ShadowPage, pieces};
use crate::check::access_pattern::AccessPattern;
use crate::check::sparse::SparseArray;
use crate::exec::prefetch;

/// Pages that are allocated together.
const PAGES_PER_GROUP: usize = 16;

pub(in crate::check) struct GlobalHistory {
    /// Starts at a multiple of 64, so that no aligned access crosses a page.
    addresses: Range<u64>,
    groups: SparseArray<Box<[PageSlot]>>,
    has_cells: AtomicBool,
}

/// A page, with hints that let other threads prefetch its state before they lock it.
struct PageSlot {
    page: Mutex<ShadowPage>,
    /// The result of [`ShadowPage::cell_hint`]: the address, with the shift in its low three bits.
    cells: AtomicUsize,
    /// The result of [`ShadowPage::run_hint`].
    next_run: AtomicUsize,
}

impl GlobalHistory {
    pub(in crate::check) fn new(addresses: Range<u64>) -> Self {
        let addresses = addresses.start & !63..addresses.end;
        let groups =
            (addresses.end - addresses.start).div_ceil(PAGE_BYTES * PAGES_PER_GROUP as u64);
        Self {
            addresses,
            groups: SparseArray::new(groups as usize),
            has_cells: AtomicBool::new(false),
        }
    }

    pub(in crate::check) fn record(
        &self,
        current: &mut CurrentAccess<'_>,
        pattern: &AccessPattern,
    ) {
        let origin = self.addresses.start;
        if let [tile] = pattern.tiles.as_slice()
            && tile.rows > 1
        {
            tile.runs()
                .for_each(|run| self.prefetch_row(current, run.bounds(current.size)));
        }
        for run in pattern.tiles.iter().flat_map(|tile| tile.runs()) {
            for (page, run) in pieces(origin, run) {
                let slot = self.slot(page);
                let mut page = slot.page.lock();
                page.record(current, run);
                slot.next_run.store(page.run_hint(), Relaxed);
            }
        }
        if pattern.scattered.len() > 1 && self.has_cells.load(Relaxed) {
            pattern
                .scattered
                .iter()
                .for_each(|lane_access| self.prefetch(current, lane_access.address));
        }
        let mut scattered = pattern.scattered.as_slice();
        while let Some(first) = scattered.first() {
            let slot = self.slot(((first.address - origin) / PAGE_BYTES) as usize);
            let mut page = slot.page.lock();
            scattered = &scattered[page.record_scattered(current, scattered)..];
            if let Some((cells, shift)) = page.cell_hint() {
                slot.cells.store(cells | shift as usize, Relaxed);
                if !self.has_cells.load(Relaxed) {
                    self.has_cells.store(true, Relaxed);
                }
            }
        }
    }

    /// Prefetches an address and its cell. Taking a lock waits for every cache miss before it, so
    /// the misses of a scattered access are all started first.
    #[inline]
    fn prefetch(&self, current: &CurrentAccess<'_>, address: u64) {
        let offset = address - self.addresses.start;
        let hint = self
            .slot((offset / PAGE_BYTES) as usize)
            .cells
            .load(Relaxed);
        let cell = (offset % PAGE_BYTES) as usize >> (hint % 8);
        prefetch(std::ptr::without_provenance(hint - hint % 8 + 8 * cell));
        prefetch(current.memory.wrapping_add(address as usize));
    }

    /// Prefetches one row of a tile, and its page. Each row usually lies in a different page.
    #[inline]
    fn prefetch_row(&self, current: &CurrentAccess<'_>, row: Range<u64>) {
        let slot = self.slot(((row.start - self.addresses.start) / PAGE_BYTES) as usize);
        prefetch(std::ptr::from_ref(&slot.page).cast());
        prefetch(std::ptr::without_provenance(slot.next_run.load(Relaxed)));
        for address in row.step_by(64).take(4) {
            prefetch(current.memory.wrapping_add(address as usize));
        }
    }

    #[inline]
    fn slot(&self, page: usize) -> &PageSlot {
        let slot = |page| PageSlot {
            page: Mutex::new(page),
            cells: AtomicUsize::new(0),
            next_run: AtomicUsize::new(0),
        };
        let group = self.groups.get_or_init(page / PAGES_PER_GROUP, || {
            let pages = ShadowPage::covering(
                self.addresses.clone(),
                page / PAGES_PER_GROUP * PAGES_PER_GROUP,
            );
            pages.take(PAGES_PER_GROUP).map(slot).collect()
        });
        &group[page % PAGES_PER_GROUP]
    }
}
