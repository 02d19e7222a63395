//! Pinned or managed memory in which the host's accesses are watched.
//!
//! Where the driver allocates such memory, its pages are mapped twice. The program has the addresses
//! of one mapping, which can be closed to it. Kernels and copies go through the other, which is
//! always open. Other memory, such as the program's own when it is registered, can only be read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anywarp_vm::{Region, RegionKind};
use parking_lot::Mutex;

use super::address_space::{Placement, Zone};
use super::pages::{self, Protection};
use super::shared;

/// A view has whole gigabytes of addresses to itself, since only then does the system free its page
/// tables with it.
const SLOT: usize = 1 << 30;
/// Each takes three of the 65,530 mappings that Linux allows a process.
const MAX_VIEWS: usize = 2048;

/// How many accesses to one view are stepped. Each takes some tens of microseconds.
const MAX_STEPS: u32 = 256;

/// The end of each double mapping, by its start.
static LIVE: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
static ANY_MADE: AtomicBool = AtomicBool::new(false);

pub(crate) struct View {
    addresses: Range<u64>,
    region: Weak<Region>,
    /// `None` if its pages cannot be closed.
    mapping: Option<Arc<DoubleMapping>>,
    steps: AtomicU32,
}

struct DoubleMapping {
    placement: Placement,
    storage: shared::Pages,
    len: usize,
}

impl View {
    /// Zeroed memory that can be closed. `None` if there is too much of it, or the system refuses.
    pub(crate) fn allocate(len: usize, kind: RegionKind) -> Option<(Arc<Region>, Arc<Self>)> {
        if LIVE.lock().len() >= MAX_VIEWS {
            return None;
        }
        let mapped = len.next_multiple_of(pages::size() as usize);
        let mapping = Arc::new(DoubleMapping {
            placement: Placement::new(Zone::Views, len.next_multiple_of(SLOT), SLOT)?,
            storage: shared::Pages::new(mapped).ok()?,
            len,
        });
        let start = mapping.placement.address();
        let stored = mapping.storage.address();
        LIVE.lock().insert(start, start + len as u64);
        // SAFETY: the placement is new, and longer than the pages.
        unsafe { mapping.storage.alias_at(start, mapped) }.ok()?;
        // SAFETY: the storage stays mapped, and open, for as long as the mapping lives.
        let region = unsafe { Region::foreign(stored, len, kind, Arc::clone(&mapping)) };
        let region = Arc::new(region.moved_to(start));
        let view = Self::new(&region, Some(mapping));
        Some((region, view))
    }

    /// A view of memory that cannot be closed.
    pub(crate) fn of(region: &Arc<Region>) -> Arc<Self> {
        Self::new(region, None)
    }

    fn new(region: &Arc<Region>, mapping: Option<Arc<DoubleMapping>>) -> Arc<Self> {
        ANY_MADE.store(true, Ordering::Relaxed);
        Arc::new(Self {
            addresses: region.addresses(),
            region: Arc::downgrade(region),
            mapping,
            steps: AtomicU32::new(0),
        })
    }

    /// Whether the process has ever had one.
    pub(crate) fn any_made() -> bool {
        ANY_MADE.load(Ordering::Relaxed)
    }

    pub(crate) fn addresses(&self) -> Range<u64> {
        self.addresses.clone()
    }

    pub(crate) fn can_close(&self) -> bool {
        self.mapping.is_some()
    }

    /// Counts one more stepped access, unless there have been too many.
    pub(crate) fn take_step(&self) -> bool {
        let next = |steps| (steps < MAX_STEPS).then_some(steps + 1);
        self.steps
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, next)
            .is_ok()
    }

    /// Sets what the host may do to some whole pages.
    pub(crate) fn protect(&self, addresses: Range<u64>, protection: Protection) {
        let own = self.addresses();
        assert!(self.can_close());
        assert!(
            own.start <= addresses.start
                && addresses.end <= own.end.next_multiple_of(pages::size())
        );
        // SAFETY: the pages are the view's, which the driver itself never goes through.
        unsafe { pages::protect(addresses, protection) };
    }

    /// Opens the page of an address, for a caller that cannot reach the driver's state. Returns
    /// whether a view has that page.
    pub(crate) fn open_page(address: u64) -> bool {
        let start = address - address % pages::size();
        // After a fork, a thread that is gone may hold the lock.
        let Some(live) = LIVE.try_lock_for(Duration::from_secs(1)) else {
            return false;
        };
        let is_viewed = live
            .range(..=start)
            .next_back()
            .is_some_and(|(_, &end)| start < end);
        if is_viewed {
            // SAFETY: the page is a view's, which cannot be dropped while the lock is held.
            unsafe { pages::protect(start..start + pages::size(), Protection::Open) };
        }
        is_viewed
    }

    /// A copy of some bytes, which other threads may be writing. `None` once they have been freed.
    pub(crate) fn read(&self, addresses: &Range<u64>) -> Option<Vec<u8>> {
        let region = self.region.upgrade()?;
        let own = self.addresses();
        assert!(own.start <= addresses.start && addresses.end <= own.end);
        let len = (addresses.end - addresses.start) as usize;
        let mut bytes = vec![0; len];
        let first = region
            .as_ptr()
            .wrapping_add((addresses.start - own.start) as usize);
        // SAFETY: the bytes are inside the region, which is alive.
        unsafe { first.copy_to_nonoverlapping(bytes.as_mut_ptr(), len) };
        Some(bytes)
    }

    /// Overwrites some bytes, whatever their pages' protection, unless they have been freed.
    pub(crate) fn write(&self, address: u64, bytes: &[u8]) {
        let Some(region) = self.region.upgrade() else {
            return;
        };
        let own = self.addresses();
        assert!(own.start <= address && address + bytes.len() as u64 <= own.end);
        let first = region.as_ptr().wrapping_add((address - own.start) as usize);
        // SAFETY: the bytes are inside the region, which is alive.
        unsafe { first.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
}

impl Drop for DoubleMapping {
    fn drop(&mut self) {
        let start = self.placement.address();
        LIVE.lock().remove(&start);
        // SAFETY: the placement is ours until it is dropped, just after this.
        unsafe { pages::reserve_again(start..start + self.len.next_multiple_of(SLOT) as u64) };
    }
}
