//! Memory pools. They keep accounts and grant access, but never hand freed memory out again,
//! which would hide its use after a free.

use anywarp_sys::{AccessFlags, Device, MemPool, Status};
use rustc_hash::FxHashMap;

use crate::registry::Registry;
use crate::{Result, require, valid};

/// Pools report that they grow in steps of this size.
const GROWTH: u64 = 32 << 20;

/// What memory a pool gives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum PoolKind {
    Device(Device),
    Pinned,
    Managed(Preference),
}

/// Where a managed pool prefers its memory to be.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Preference {
    Anywhere,
    Host,
    Device(Device),
}

impl PoolKind {
    fn device(self) -> Option<Device> {
        match self {
            Self::Device(device) | Self::Managed(Preference::Device(device)) => Some(device),
            Self::Pinned | Self::Managed(_) => None,
        }
    }
}

pub(crate) struct Pool {
    pub(crate) kind: PoolKind,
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
    pub(crate) fn new(kind: PoolKind, limit: u64) -> Self {
        Self {
            kind,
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
        if self.kind == PoolKind::Device(device) || matches!(self.kind, PoolKind::Managed(_)) {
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
pub(crate) struct Pools {
    all: Registry<MemPool, Pool>,
    /// Each is made when it is first asked for.
    defaults: FxHashMap<PoolKind, MemPool>,
    /// The pools that the caller has put in place of the defaults.
    chosen: FxHashMap<PoolKind, MemPool>,
}

impl Pools {
    pub(crate) fn new() -> Self {
        Self {
            all: Registry::new(MemPool, Status::INVALID_VALUE),
            defaults: FxHashMap::default(),
            chosen: FxHashMap::default(),
        }
    }

    pub(crate) fn default_of(&mut self, kind: PoolKind) -> MemPool {
        let entry = self.defaults.entry(kind);
        *entry.or_insert_with(|| self.all.add(Pool::new(kind, 0)))
    }

    pub(crate) fn current_of(&mut self, kind: PoolKind) -> MemPool {
        let chosen = self.chosen.get(&kind).copied();
        chosen.unwrap_or_else(|| self.default_of(kind))
    }

    pub(crate) fn make_current(&mut self, kind: PoolKind, pool: MemPool) -> Result {
        valid(self.live(pool)?.kind == kind)?;
        self.chosen.insert(kind, pool);
        Ok(())
    }

    pub(crate) fn add(&mut self, pool: Pool) -> MemPool {
        self.all.add(pool)
    }

    /// A pool, even one that has been destroyed and still has allocations.
    pub(super) fn get(&self, pool: MemPool) -> Result<&Pool> {
        self.all.get(pool)
    }

    pub(super) fn get_mut(&mut self, pool: MemPool) -> Result<&mut Pool> {
        self.all.get_mut(pool)
    }

    pub(crate) fn forget_device(&mut self, device: Device) {
        let stays = |kind: &PoolKind| kind.device() != Some(device);
        self.all.retain(|pool| stays(&pool.kind));
        self.defaults.retain(|kind, _| stays(kind));
        self.chosen.retain(|kind, _| stays(kind));
    }

    /// A pool that has not been destroyed.
    pub(crate) fn live(&mut self, pool: MemPool) -> Result<&mut Pool> {
        let pool = self.all.get_mut(pool)?;
        valid(!pool.destroyed)?;
        Ok(pool)
    }

    pub(crate) fn destroy(&mut self, handle: MemPool) -> Result {
        let kind = self.live(handle)?.kind;
        valid(self.defaults.get(&kind) != Some(&handle))?;
        self.chosen.retain(|_, chosen| *chosen != handle);
        let pool = self.live(handle)?;
        pool.destroyed = true;
        if pool.allocations == 0 {
            self.all.remove(handle)?;
        }
        Ok(())
    }

    /// Notes that one of a pool's allocations is gone.
    pub(super) fn note_free(&mut self, handle: MemPool) {
        let Ok(pool) = self.all.get_mut(handle) else {
            return;
        };
        pool.allocations -= 1;
        if pool.destroyed && pool.allocations == 0 {
            let _ = self.all.remove(handle);
        }
    }
}
