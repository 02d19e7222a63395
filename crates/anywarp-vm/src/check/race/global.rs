//! The history of an allocation, which all blocks of a launch share.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::{Mutex, MutexGuard};

use super::CurrentAccess;
use super::first_stores::{Claimants, FirstStores};
use super::page::{PAGE_BYTES, ShadowPage, pieces};
use crate::check::access_pattern::{AccessPattern, LaneAccess};
use crate::check::sparse::SparseArray;
use crate::exec::prefetch;

/// Pages that are allocated together.
const PAGES_PER_GROUP: usize = 16;
/// A store with fewer scattered lanes does not use [`FirstStores`].
const MIN_LANES_TO_CLAIM: usize = 4;

pub(in crate::check) struct GlobalHistory {
    /// Starts at a multiple of 64, so that no aligned access crosses a page.
    addresses: Range<u64>,
    groups: SparseArray<Box<[PageSlot]>>,
    has_cells: AtomicBool,
    has_first_stores: AtomicBool,
    claimants: Claimants,
}

/// A page, with hints that let other threads prefetch its state before they lock it.
struct PageSlot {
    page: Mutex<ShadowPage>,
    /// The result of [`ShadowPage::cell_hint`]: the address, with the shift in its low three bits.
    cells: AtomicUsize,
    /// The result of [`ShadowPage::run_hint`].
    next_run: AtomicUsize,
    /// Stores that are not yet in `page`. It is set, and closed, only under the page's lock.
    first_stores: OnceLock<FirstStores>,
    are_first_stores_closed: AtomicBool,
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
            has_first_stores: AtomicBool::new(false),
            claimants: Claimants::default(),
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
                let mut page = self.lock(current, slot);
                page.record(current, run);
                slot.next_run.store(page.run_hint(), Relaxed);
            }
        }
        if !pattern.scattered.is_empty() {
            self.record_scattered(current, &pattern.scattered);
        }
    }

    fn record_scattered(&self, current: &mut CurrentAccess<'_>, scattered: &[LaneAccess]) {
        let may_claim =
            current.shadow.kind().is_repeatable() && scattered.len() >= MIN_LANES_TO_CLAIM;
        let unclaimed;
        let mut scattered = scattered;
        if may_claim && self.has_first_stores.load(Relaxed) {
            unclaimed = self.claim(current, scattered);
            scattered = &unclaimed;
        }
        if scattered.len() > 1 && self.has_cells.load(Relaxed) {
            for lane_access in scattered {
                self.prefetch(current, lane_access.address);
            }
        }
        while let Some(first) = scattered.first() {
            let slot = self.slot(((first.address - self.addresses.start) / PAGE_BYTES) as usize);
            let mut page = slot.page.lock();
            if may_claim && let Some(touched) = page.single_stores(current.size) {
                let new = || FirstStores::new(current.size, touched);
                slot.first_stores.get_or_init(new);
                set(&self.has_first_stores);
            }
            // The table may be newer than the first try.
            if may_claim
                && slot.open_first_stores().is_some()
                && self.claim(current, &scattered[..1]).is_empty()
            {
                scattered = &scattered[1..];
                continue;
            }
            self.close_first_stores(current, slot, &mut page);
            scattered = &scattered[page.record_scattered(current, scattered)..];
            if let Some((cells, shift)) = page.cell_hint() {
                slot.cells.store(cells | shift as usize, Relaxed);
                set(&self.has_cells);
            }
        }
    }

    /// Records the stores that can claim their elements, and returns the others.
    fn claim(&self, current: &CurrentAccess<'_>, scattered: &[LaneAccess]) -> Vec<LaneAccess> {
        self.claimants.claim(current, scattered, |address| {
            let offset = address - self.addresses.start;
            let slot = self.slot((offset / PAGE_BYTES) as usize);
            let stores = slot.open_first_stores()?;
            (stores.size() == current.size).then(|| stores.element(offset % PAGE_BYTES))
        })
    }

    /// Locks a page, with all of its history in it.
    #[inline]
    fn lock<'s>(
        &self,
        current: &CurrentAccess<'_>,
        slot: &'s PageSlot,
    ) -> MutexGuard<'s, ShadowPage> {
        let mut page = slot.page.lock();
        self.close_first_stores(current, slot, &mut page);
        page
    }

    #[inline]
    fn close_first_stores(
        &self,
        current: &CurrentAccess<'_>,
        slot: &PageSlot,
        page: &mut ShadowPage,
    ) {
        if let Some(stores) = slot.open_first_stores() {
            slot.are_first_stores_closed.store(true, Relaxed);
            for (offset, shadow) in stores.close(&self.claimants) {
                page.insert_first_store(current, offset, shadow, stores.size());
            }
        }
    }

    /// Prefetches an address and its cell. Taking a lock waits for every cache miss before it, so
    /// the misses of a scattered access are all started first.
    #[inline]
    fn prefetch(&self, current: &CurrentAccess<'_>, address: u64) {
        let offset = address - self.addresses.start;
        let slot = self.slot((offset / PAGE_BYTES) as usize);
        let hint = slot.cells.load(Relaxed);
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

    #[inline(always)]
    fn slot(&self, page: usize) -> &PageSlot {
        let slot = |page| PageSlot {
            page: Mutex::new(page),
            cells: AtomicUsize::new(0),
            next_run: AtomicUsize::new(0),
            first_stores: OnceLock::new(),
            are_first_stores_closed: AtomicBool::new(false),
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

impl PageSlot {
    #[inline(always)]
    fn open_first_stores(&self) -> Option<&FirstStores> {
        let is_open = !self.are_first_stores_closed.load(Relaxed);
        self.first_stores.get().filter(|_| is_open)
    }
}

/// Stores only a change, so that cores can share the flag's line.
#[inline]
fn set(flag: &AtomicBool) {
    if !flag.load(Relaxed) {
        flag.store(true, Relaxed);
    }
}
