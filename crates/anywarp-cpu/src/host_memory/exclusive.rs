//! Managed memory on a device without `CONCURRENT_MANAGED_ACCESS`, as on WSL.
//!
//! There the host gets a segmentation fault if it touches managed memory while any kernel runs,
//! whichever memory that kernel uses. To give the same fault, the pages are mapped twice. The
//! program has the addresses of one mapping, which is closed for the length of each kernel.
//! Kernels and copies go through the other.

use std::sync::{Arc, Weak};

use anywarp_vm::{Region, RegionKind};
use parking_lot::Mutex;

use super::pages::{self, Protection};
use super::{Backing, shared};
use crate::Result;

/// A multiple of every system's page size.
const LARGEST_PAGE: usize = 64 << 10;

/// A device's managed allocations that its kernels keep the host from.
#[derive(Default)]
pub(crate) struct Exclusions(Vec<Weak<Exclusive>>);

struct Exclusive {
    /// The program's addresses.
    view: Backing,
    storage: shared::Pages,
    len: usize,
    running_kernels: Mutex<usize>,
}

/// Keeps the host from a device's managed memory until it is dropped.
pub(crate) struct Lockout(Vec<Arc<Exclusive>>);

impl Exclusions {
    pub(crate) fn allocate(&mut self, bytes: usize) -> Result<Region> {
        let len = bytes.next_multiple_of(LARGEST_PAGE);
        let memory = Arc::new(Exclusive {
            view: Backing::mapped(len, LARGEST_PAGE)?,
            storage: shared::Pages::new(len)?,
            len,
            running_kernels: Mutex::new(0),
        });
        let address = memory.view.address();
        let storage = memory.storage.address();
        // SAFETY: the view is new, and as long as the pages.
        unsafe { memory.storage.alias_at(address, len) }?;
        self.0.retain(|earlier| earlier.strong_count() > 0);
        self.0.push(Arc::downgrade(&memory));
        // SAFETY: the storage stays mapped, and open, for as long as `memory` lives.
        let region = unsafe { Region::foreign(storage, bytes, RegionKind::Managed, memory) };
        Ok(region.moved_to(address))
    }

    /// Leaves an allocation open from now on. One that is attached to a stream, or to the host,
    /// may be touched while other streams' kernels run.
    pub(crate) fn exempt(&mut self, address: u64) {
        let is_other = |memory: Arc<Exclusive>| memory.view.address() != address;
        self.0
            .retain(|memory| memory.upgrade().is_some_and(is_other));
    }

    pub(crate) fn lock_out_host(&self) -> Lockout {
        let all: Vec<_> = self.0.iter().filter_map(Weak::upgrade).collect();
        all.iter().for_each(|memory| memory.count_kernels(1));
        Lockout(all)
    }
}

impl Exclusive {
    fn count_kernels(&self, change: isize) {
        let mut running = self.running_kernels.lock();
        *running = running.wrapping_add_signed(change);
        let protection = match *running {
            0 => Protection::Open,
            _ => Protection::Closed,
        };
        let start = self.view.address();
        // SAFETY: the view is ours, and the driver itself never goes through it.
        unsafe { pages::protect(start..start + self.len as u64, protection) };
    }
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        // SAFETY: the view is ours. A freed backing's pages are used again, and must be private.
        let _ = unsafe { shared::replace_with_scratch(self.view.address(), self.len) };
    }
}

impl Drop for Lockout {
    fn drop(&mut self) {
        self.0.iter().for_each(|memory| memory.count_kernels(-1));
    }
}
