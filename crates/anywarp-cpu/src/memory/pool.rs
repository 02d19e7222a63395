//! Memory pools. They keep accounts and grant access, but never hand freed memory out again,
//! which would hide its use after a free.

use anywarp_sys::{AccessFlags, Device, MemPool, Status};
use rustc_hash::FxHashMap;

use crate::device::Devices;
use crate::registry::Registry;
use crate::{Result, require, valid};

/// Pools report that they grow in steps of this size.
const GROWTH: u64 = 32 << 20;

pub(crate) struct Pool {
    /// `None` for a pool of host memory.
    pub(crate) device: Option<Device>,
    pub(crate) reuse_policies: [i32; 3],
    pub(crate) release_threshold: u64,
    pub(crate) used: u64,
    pub(crate) used_high: u64,
    pub(crate) reserved_high: u64,
    pub(crate) grants: FxHashMap<Device, AccessFlags>,
    reserved: u64,
    /// The most that may be in use, or zero for no limit.
    limit: u64,
    allocations: usize,
    /// A destroyed pool lingers until its allocations are freed.
    destroyed: bool,
}

impl Pool {
    pub(crate) fn new(device: Option<Device>, limit: u64) -> Self {
        Self {
            device,
            reuse_policies: [1; 3],
            release_threshold: 0,
            used: 0,
            used_high: 0,
            reserved_high: 0,
            grants: FxHashMap::default(),
            reserved: 0,
            limit,
            allocations: 0,
            destroyed: false,
        }
    }

    /// Checks that the pool's limit leaves room for `bytes` more.
    pub(super) fn check_room(&self, bytes: usize) -> Result {
        let used = self.used.saturating_add(bytes as u64);
        let fits = self.limit == 0 || used.div_ceil(GROWTH) <= self.limit.div_ceil(GROWTH);
        require(fits, Status::OUT_OF_MEMORY)
    }

    pub(super) fn note_allocation(&mut self, bytes: usize) {
        self.allocations += 1;
        self.used += bytes as u64;
        self.used_high = self.used_high.max(self.used);
        self.reserved = self.reserved.max(self.used.next_multiple_of(GROWTH));
        self.reserved_high = self.reserved_high.max(self.reserved);
    }

    pub(crate) fn access(&self, device: Device) -> AccessFlags {
        if self.device == Some(device) {
            return AccessFlags::READWRITE;
        }
        self.grants
            .get(&device)
            .copied()
            .unwrap_or(AccessFlags::NONE)
    }

    /// What a real pool would be holding after a synchronisation.
    pub(crate) fn reserved(&mut self) -> u64 {
        self.trim_to(self.release_threshold);
        self.reserved
    }

    pub(crate) fn trim_to(&mut self, keep: u64) {
        let floor = self
            .used
            .max(keep.min(self.reserved))
            .next_multiple_of(GROWTH);
        self.reserved = self.reserved.min(floor);
    }
}

/// Every pool, by handle.
pub(crate) struct Pools(Registry<MemPool, Pool>);

impl Pools {
    pub(crate) fn new() -> Self {
        Self(Registry::new(MemPool, Status::INVALID_VALUE))
    }

    pub(crate) fn add(&mut self, pool: Pool) -> MemPool {
        self.0.add(pool)
    }

    /// A pool, even one that has been destroyed and still has allocations.
    pub(super) fn get(&self, pool: MemPool) -> Result<&Pool> {
        self.0.get(pool)
    }

    pub(super) fn get_mut(&mut self, pool: MemPool) -> Result<&mut Pool> {
        self.0.get_mut(pool)
    }

    pub(crate) fn forget_device(&mut self, device: Device) {
        self.0.retain(|pool| pool.device != Some(device));
    }

    /// A pool that has not been destroyed.
    pub(crate) fn live(&mut self, pool: MemPool) -> Result<&mut Pool> {
        let pool = self.0.get_mut(pool)?;
        valid(!pool.destroyed)?;
        Ok(pool)
    }

    pub(crate) fn destroy(&mut self, devices: &mut Devices, handle: MemPool) -> Result {
        if let Some(device) = self.live(handle)?.device {
            let device = devices.get_mut(device)?;
            valid(device.default_pool != handle)?;
            if device.current_pool == handle {
                device.current_pool = device.default_pool;
            }
        }
        let pool = self.live(handle)?;
        pool.destroyed = true;
        if pool.allocations == 0 {
            self.0.remove(handle)?;
        }
        Ok(())
    }

    /// Notes that one of a pool's allocations is gone.
    pub(super) fn note_free(&mut self, handle: MemPool) {
        let Ok(pool) = self.0.get_mut(handle) else {
            return;
        };
        pool.allocations -= 1;
        if pool.destroyed && pool.allocations == 0 {
            let _ = self.0.remove(handle);
        }
    }
}
