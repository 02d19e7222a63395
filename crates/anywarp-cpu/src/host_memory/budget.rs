//! How much of a kind of memory is in use.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anywarp_sys::Status;

use crate::{Result, require};

pub(crate) struct Budget {
    total: u64,
    used: Arc<AtomicU64>,
}

impl Budget {
    pub(crate) fn new(total: u64) -> Self {
        let used = Arc::default();
        Self { total, used }
    }

    pub(crate) fn free(&self) -> u64 {
        self.total - self.used.load(Ordering::Relaxed)
    }

    /// Sets some aside.
    pub(crate) fn charge(&mut self, bytes: usize) -> Result<Charge> {
        let bytes = bytes as u64;
        require(bytes <= self.free(), Status::OUT_OF_MEMORY)?;
        self.used.fetch_add(bytes, Ordering::Relaxed);
        let used = Arc::clone(&self.used);
        Ok(Charge { used, bytes })
    }
}

/// Memory that counts as used until this is dropped.
pub(crate) struct Charge {
    used: Arc<AtomicU64>,
    bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
