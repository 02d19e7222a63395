//! Making and freeing allocations, and keeping each context's table in step with them.

use std::sync::{Arc, Weak};

use anywarp_sys::{Context, Device, MemPool, Status, flags};
use anywarp_vm::{CheckLevel, Region, RegionKind};

use super::{
    Allocation, AllocationKind, Allocations, Carving, GraphAllocation, Hints, Liveness,
    MAX_HOST_ALLOCATION, PAGE, PoolKind, Pools, source,
};
use crate::context::Contexts;
use crate::device::{Devices, is_independent};
use crate::host_memory::{Backing, Budget, View};
use crate::races::RaceDetector;
use crate::registry::unique_id;
use crate::{Platform, Result, require, valid};

/// Borrows the parts of the driver that an allocation or a free changes.
pub(crate) struct Allocator<'a> {
    pub(crate) allocations: &'a mut Allocations,
    pub(crate) pools: &'a mut Pools,
    pub(crate) pinned: &'a mut Budget,
    pub(crate) races: &'a mut RaceDetector,
    pub(crate) devices: &'a mut Devices,
    pub(crate) contexts: &'a Contexts,
}

impl Allocator<'_> {
    /// Allocates `bytes`, which must not be zero, in a context.
    pub(crate) fn allocate(
        &mut self,
        context: Context,
        bytes: usize,
        kind: AllocationKind,
    ) -> Result<u64> {
        let state = self.contexts.get(context)?;
        let own_device = state.device;
        let check = state.settings.check;
        let (region_kind, device) = match kind {
            AllocationKind::Managed => (RegionKind::Managed, None),
            AllocationKind::Pinned { .. } => (RegionKind::Pinned, None),
            AllocationKind::Pooled(pool) => match self.pools.get(pool)?.kind {
                PoolKind::Device(device) => (RegionKind::Device, Some(device)),
                PoolKind::Pinned => (RegionKind::Pinned, None),
                PoolKind::Managed(_) => (RegionKind::Managed, None),
            },
            _ => (RegionKind::Device, Some(own_device)),
        };
        let charge = match device {
            Some(device) => Some(self.devices.get_mut(device)?.memory.charge(bytes)?),
            None if bytes as u64 > MAX_HOST_ALLOCATION => return Err(Status::OUT_OF_MEMORY),
            None if region_kind == RegionKind::Pinned => Some(self.pinned.charge(bytes)?),
            None => None,
        };
        let closable = (device.is_none() && self.watches_host(context))
            .then(|| View::allocate(bytes, region_kind));
        let (closable_region, view) = closable.flatten().unzip();
        let region = match (closable_region, device) {
            (Some(region), _) => region,
            (None, None) => Arc::new(source::host_region(bytes, region_kind)?),
            // The host writes to the other kinds unseen, so only this one is tracked.
            (None, Some(_)) if check == CheckLevel::All => {
                Arc::new(source::device_region(bytes)?.uninitialised())
            }
            (None, Some(_)) => Arc::new(source::device_region(bytes)?),
        };
        let address = region.address();
        self.add_allocation(context, device.unwrap_or(own_device), region, kind);
        let allocation = self.allocations.at(address)?;
        allocation.charge = charge;
        if view.is_some() {
            allocation.view = view;
        }
        Ok(address)
    }

    /// Whether the host's use of a context's memory is checked. The caller of an independent device
    /// is the runtime, whose borrows keep the host away.
    fn watches_host(&self, context: Context) -> bool {
        self.contexts.get(context).is_ok_and(|state| {
            state.settings.check != CheckLevel::Off && !is_independent(state.device)
        })
    }

    /// Allocates managed memory that every stream may use.
    pub(crate) fn allocate_managed(&mut self, context: Context, bytes: usize) -> Result<u64> {
        let device = self.contexts.get(context)?.device;
        let state = self.devices.get_mut(device)?;
        if state.settings.platform != Platform::Wsl || cfg!(not(target_os = "linux")) {
            return self.allocate(context, bytes, AllocationKind::Managed);
        }
        require(bytes as u64 <= MAX_HOST_ALLOCATION, Status::OUT_OF_MEMORY)?;
        let region = state.exclusions.allocate(bytes)?;
        let address = region.address();
        self.add_allocation(context, device, Arc::new(region), AllocationKind::Managed);
        Ok(address)
    }

    pub(crate) fn allocate_from_pool(
        &mut self,
        context: Context,
        handle: MemPool,
        bytes: usize,
    ) -> Result<u64> {
        self.pools.live(handle)?.check_room(bytes)?;
        let address = self.allocate(context, bytes, AllocationKind::Pooled(handle))?;
        self.pools.live(handle)?.note_allocation(bytes);
        Ok(address)
    }

    /// Lists a range that no allocation overlaps.
    ///
    /// # Safety
    ///
    /// The range must stay valid, for the access that `flags` asks for, until its region is unused.
    pub(crate) unsafe fn register(
        &mut self,
        context: Context,
        address: u64,
        bytes: usize,
        flags: u32,
    ) -> Result {
        let state = self.contexts.get(context)?;
        let device = state.device;
        let platform = state.settings.platform;
        let protect = |region: Region| match flags & flags::MEMHOSTREGISTER_READ_ONLY {
            0 => Arc::new(region),
            _ => Arc::new(region.read_only()),
        };
        // SAFETY: the caller vouches for the range.
        let region = protect(unsafe { Region::foreign(address, bytes, RegionKind::Pinned, ()) });
        let mut alias = None;
        if platform == Platform::Wsl {
            // These pages only reserve the alias's addresses, and are never touched.
            let reserved = Backing::mapped(bytes + PAGE, PAGE)?;
            let start = reserved.address() + address % PAGE as u64;
            let held = (reserved, Arc::clone(&region));
            // SAFETY: as above, and the first region is in use for as long as this one lives.
            let view = unsafe { Region::foreign(address, bytes, RegionKind::Pinned, held) };
            let kind = AllocationKind::Alias { host: address };
            self.add_allocation(context, device, protect(view.moved_to(start)), kind);
            alias = Some(start);
        }
        self.add_allocation(
            context,
            device,
            region,
            AllocationKind::Registered { flags, alias },
        );
        Ok(())
    }

    /// Lists a region as an allocation.
    pub(crate) fn add_allocation(
        &mut self,
        context: Context,
        device: Device,
        region: Arc<Region>,
        kind: AllocationKind,
    ) {
        let address = region.address();
        let sync_memops = region.kind() == RegionKind::Managed;
        let is_shared = matches!(region.kind(), RegionKind::Pinned | RegionKind::Managed);
        let view = (is_shared && self.watches_host(context)).then(|| View::of(&region));
        let allocation = Allocation {
            region,
            kind,
            context,
            device,
            id: unique_id() as u64,
            liveness: Liveness::Live,
            sync_memops,
            awaits_free: false,
            freed_in: None,
            hints: Hints::default(),
            view,
            carving: Carving::default(),
            charge: None,
        };
        self.allocations.0.insert(address, allocation);
        self.publish(address);
    }

    /// Reserves the address that a graph's node will allocate at each launch.
    pub(crate) fn allocate_for_graph(
        &mut self,
        context: Context,
        bytes: usize,
    ) -> Result<Arc<GraphAllocation>> {
        valid(bytes > 0)?;
        let address = self.allocate(context, bytes, AllocationKind::Graph(Weak::new()))?;
        let allocation = self.allocations.at(address)?;
        let reservation = Arc::new(GraphAllocation {
            address,
            bytes,
            device: allocation.device,
        });
        allocation.kind = AllocationKind::Graph(Arc::downgrade(&reservation));
        self.set_liveness(address, Liveness::Dormant)?;
        Ok(reservation)
    }

    pub(crate) fn set_liveness(&mut self, address: u64, liveness: Liveness) -> Result {
        self.allocations.at(address)?.liveness = liveness;
        self.publish(address);
        Ok(())
    }

    /// Stops counting an allocation as used, as soon as its free is queued: the next allocation
    /// on that stream could have its memory.
    pub(crate) fn uncharge(&mut self, address: u64) {
        let Ok(allocation) = self.allocations.at(address) else {
            return;
        };
        if allocation.liveness != Liveness::Live
            || matches!(allocation.kind, AllocationKind::Graph(_))
        {
            return;
        }
        allocation.liveness = Liveness::Freeing;
        allocation.charge = None;
        if let AllocationKind::Pooled(pool) = allocation.kind
            && let Ok(pool) = self.pools.get_mut(pool)
        {
            pool.used -= allocation.region.len() as u64;
        }
    }

    /// Frees an allocation. Its memory goes when the tasks that are using it finish.
    pub(crate) fn release(&mut self, address: u64) -> Result<Arc<Region>> {
        self.races.forget(address);
        self.uncharge(address);
        self.set_liveness(address, Liveness::Dormant)?;
        let allocation = self.allocations.at(address)?;
        let region = Arc::clone(&allocation.region);
        let alias = allocation.alias();
        if !matches!(&allocation.kind, AllocationKind::Graph(reservation) if reservation.strong_count() > 0)
        {
            self.forget(address);
        }
        if let Some(alias) = alias {
            // The end of its context may have released the alias first.
            let _ = self.release(alias);
        }
        Ok(region)
    }

    pub(crate) fn release_where(&mut self, test: impl Fn(&Allocation) -> bool) {
        let removed = self
            .allocations
            .0
            .iter()
            .filter(|(_, allocation)| test(allocation));
        for address in removed.map(|(&address, _)| address).collect::<Vec<_>>() {
            if self.release(address).is_ok() {
                self.forget(address);
            }
        }
    }

    fn forget(&mut self, address: u64) {
        let forgotten = self.allocations.0.remove(&address);
        if let Some(Allocation {
            kind: AllocationKind::Pooled(pool),
            ..
        }) = forgotten
        {
            self.pools.note_free(pool);
        }
    }

    /// Frees the dormant allocations that no graph can bring back.
    pub(crate) fn trim_graph_memory(&mut self) {
        self.release_where(|allocation| match &allocation.kind {
            AllocationKind::Graph(reservation) => {
                reservation.strong_count() == 0 && allocation.liveness == Liveness::Dormant
            }
            _ => false,
        });
    }

    /// Brings every context's table up to date with one allocation.
    pub(super) fn publish(&self, address: u64) {
        let Some(allocation) = self.allocations.0.get(&address) else {
            return;
        };
        for (handle, context) in self.contexts.iter() {
            allocation.sync_with(handle, context, self.pools);
        }
    }

    /// Brings one context's table up to date with every allocation.
    pub(crate) fn refresh_visibility(&self, handle: Context) {
        let Ok(context) = self.contexts.get(handle) else {
            return;
        };
        for allocation in self.allocations.0.values() {
            allocation.sync_with(handle, context, self.pools);
        }
    }
}
