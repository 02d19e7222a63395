//! `malloc` and `free` in kernels.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::{Memory, Region, RegionKind};

/// The budget of `malloc` in kernels.
#[derive(Debug)]
pub struct Heap {
    available: AtomicUsize,
    was_used: AtomicBool,
    /// The last few freed regions, held so that their addresses are not reused at once.
    quarantine: Mutex<VecDeque<Arc<Region>>>,
}

impl Heap {
    const GRANULE: usize = 16;
    const QUARANTINED_REGIONS: usize = 1024;
    const QUARANTINED_BYTES: usize = 64 << 10;

    /// A heap from which kernels may hold `limit_bytes` at a time.
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            available: AtomicUsize::new(limit_bytes),
            was_used: AtomicBool::new(false),
            quarantine: Mutex::default(),
        }
    }

    /// Whether any kernel has called `malloc`, even in vain.
    pub fn was_used(&self) -> bool {
        self.was_used.load(Ordering::Relaxed)
    }

    pub(crate) fn allocate(&self, memory: &Memory, len: usize) -> Option<Arc<Region>> {
        self.was_used.store(true, Ordering::Relaxed);
        let charge = len.max(1).checked_next_multiple_of(Self::GRANULE)?;
        let take = |available: usize| available.checked_sub(charge);
        self.available
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
            .ok()?;
        let region = Region::zeroed(len.max(1), RegionKind::Heap).map(Region::poisoned);
        let region = region.and_then(|region| memory.insert(region).ok());
        if region.is_none() {
            self.available.fetch_add(charge, Ordering::Relaxed);
        }
        region
    }

    /// Frees what `allocate` returned; `None` for any other address.
    pub(crate) fn free(&self, memory: &Memory, address: u64) -> Option<()> {
        memory
            .find(address)
            .filter(|region| region.kind() == RegionKind::Heap)?;
        let region = memory.remove(address)?;
        self.available.fetch_add(
            region.len().next_multiple_of(Self::GRANULE),
            Ordering::Relaxed,
        );
        if region.len() <= Self::QUARANTINED_BYTES {
            let mut quarantine = self.quarantine.lock();
            quarantine.truncate(Self::QUARANTINED_REGIONS);
            quarantine.push_front(region);
        }
        Some(())
    }
}
