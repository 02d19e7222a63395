//! Pinned or managed memory whose pages can be closed to the host, while tasks go on using them.
//!
//! The pages are mapped twice. The program has the addresses of one mapping, the *view*. Kernels and
//! copies go through the other, which is always open.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anywarp_vm::{Region, RegionKind};
use parking_lot::Mutex;

use super::address_space::{Placement, Zone};
use super::pages::{self, Protection};
use super::shared;
use crate::abi::pointer;

/// A view has whole gigabytes of addresses to itself, since only then does the system free its page
/// tables with it.
const SLOT: usize = 1 << 30;
/// Each takes three of the 65,530 mappings that Linux allows a process.
const MAX_VIEWS: usize = 2048;

/// The end of each view, by its start.
static LIVE: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
static ANY_MADE: AtomicBool = AtomicBool::new(false);

pub(crate) struct View {
    placement: Placement,
    storage: shared::Pages,
    len: usize,
}

impl View {
    /// Zeroed memory. `None` if there are too many views, or the system cannot make one.
    pub(crate) fn new(len: usize) -> Option<Arc<Self>> {
        if LIVE.lock().len() >= MAX_VIEWS {
            return None;
        }
        let mapped = len.next_multiple_of(pages::size() as usize);
        let view = Self {
            placement: Placement::new(Zone::Views, len.next_multiple_of(SLOT), SLOT)?,
            storage: shared::Pages::new(mapped).ok()?,
            len,
        };
        let Range { start, end } = view.addresses();
        LIVE.lock().insert(start, end);
        ANY_MADE.store(true, Ordering::Relaxed);
        // SAFETY: the placement is new, and longer than the pages.
        unsafe { view.storage.alias_at(start, mapped) }.ok()?;
        Some(Arc::new(view))
    }

    /// Whether the process has ever had one.
    pub(crate) fn any_made() -> bool {
        ANY_MADE.load(Ordering::Relaxed)
    }

    pub(crate) fn addresses(&self) -> Range<u64> {
        self.placement.address()..self.placement.address() + self.len as u64
    }

    pub(crate) fn region(self: &Arc<Self>, kind: RegionKind) -> Region {
        // SAFETY: the storage stays mapped, and open, for as long as the view lives.
        let region =
            unsafe { Region::foreign(self.storage.address(), self.len, kind, Arc::clone(self)) };
        region.moved_to(self.placement.address())
    }

    /// Sets what the host may do to some whole pages.
    pub(crate) fn protect(&self, addresses: Range<u64>, protection: Protection) {
        let own = self.addresses();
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

    /// A copy of some bytes, which other threads may be writing.
    pub(crate) fn read(&self, addresses: &Range<u64>) -> Vec<u8> {
        let own = self.addresses();
        assert!(own.start <= addresses.start && addresses.end <= own.end);
        let len = (addresses.end - addresses.start) as usize;
        let mut bytes = vec![0; len];
        let first = pointer::<u8>(self.storage.address() + (addresses.start - own.start));
        // SAFETY: the bytes are inside the storage.
        unsafe { first.copy_to_nonoverlapping(bytes.as_mut_ptr(), len) };
        bytes
    }
}

impl Drop for View {
    fn drop(&mut self) {
        let start = self.placement.address();
        LIVE.lock().remove(&start);
        // SAFETY: the placement is ours until it is dropped, just after this.
        unsafe { pages::reserve_again(start..start + self.len.next_multiple_of(SLOT) as u64) };
    }
}
