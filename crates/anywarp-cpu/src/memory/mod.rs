//! Allocations, in one address space that is also the host's.
//!
//! The driver's list holds every allocation, and is what copies and pointer queries consult. Each
//! context's table holds those that its kernels may reach. [`Allocation::is_visible_to`] is the
//! one rule that connects the two.

mod backing;
mod budget;
mod exclusive;
mod mapping;
pub(crate) mod pages;
mod pool;
mod registered;
#[cfg_attr(not(target_os = "linux"), path = "shared_unsupported.rs")]
mod shared;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use anywarp_sys::{AccessFlags, Context, Device, DevicePtr, Graph, MemPool, Status, flags};
use anywarp_vm::{CheckLevel, Region, RegionKind};
pub(crate) use backing::{Backing, Vacancy, vacancy};
pub(crate) use budget::{Budget, Charge};
pub(crate) use exclusive::Exclusions;
pub(crate) use mapping::{GRANULARITY, Mapping, VirtualMemory};
pub(crate) use pool::Pool;
use smallvec::SmallVec;

use crate::context::ContextState;
use crate::driver::{Driver, Registry, unique_id};
use crate::{Platform, Result, require, valid};

pub(crate) const DEVICE_ALIGNMENT: usize = 512;
pub(crate) const PAGE: usize = 4096;
/// Managed memory is not counted against a device, but is refused past this size.
pub(crate) const MAX_HOST_ALLOCATION: u64 = 1 << 40;

pub(crate) struct Allocation {
    pub(crate) region: Arc<Region>,
    pub(crate) kind: Kind,
    pub(crate) context: Context,
    pub(crate) device: Device,
    pub(crate) id: u64,
    pub(crate) life: Life,
    pub(crate) sync_memops: bool,
    /// Whether a graph's launch has allocated it, and no free has been queued since.
    pub(crate) awaits_free: bool,
    /// The last graph that was given a node to free it.
    pub(crate) freed_in: Option<Graph>,
    pub(crate) hints: crate::api::Hints,
    charge: Option<Charge>,
}

/// Which call made an allocation.
pub(crate) enum Kind {
    Plain,
    Managed,
    Pinned {
        flags: u32,
    },
    Registered {
        flags: u32,
        /// Where kernels reach it, if they cannot at the host's address.
        alias: Option<u64>,
    },
    /// The addresses at which kernels reach the memory that is registered at `host`.
    Alias {
        host: u64,
    },
    /// A module's variable. The vm keeps it in its context's table.
    Variable,
    /// A library's managed variable, which outlives contexts.
    SharedVariable,
    Pooled(MemPool),
    /// Made by a graph's node, whose copies hold the other end of this reference.
    Graph(Weak<GraphAllocation>),
    Mapped(Mapping),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Life {
    Live,
    /// A stream-ordered free is queued.
    Freeing,
    /// A graph's allocation, between the launch that freed it and the next.
    Dormant,
}

/// A graph node's claim on an address.
pub(crate) struct GraphAllocation {
    pub(crate) address: DevicePtr,
    pub(crate) bytes: usize,
    pub(crate) device: Device,
}

impl Allocation {
    pub(crate) fn range(&self) -> Range<u64> {
        self.region.address()..self.region.address() + self.region.len() as u64
    }

    /// The context whose destruction frees it. Pools and mappings belong to the device.
    pub(crate) fn owner(&self) -> Option<Context> {
        match self.kind {
            Kind::SharedVariable | Kind::Pooled(_) | Kind::Graph(_) | Kind::Mapped(_) => None,
            _ => Some(self.context),
        }
    }

    pub(crate) fn is_on_host(&self) -> bool {
        self.region.kind() == RegionKind::Pinned
    }

    pub(crate) fn is_managed(&self) -> bool {
        self.region.kind() == RegionKind::Managed
    }

    /// What a copy may do to it.
    pub(crate) fn access(&self) -> AccessFlags {
        match &self.kind {
            Kind::Mapped(mapping) => mapping.widest_access(),
            Kind::Registered { flags, .. } if flags & flags::MEMHOSTREGISTER_READ_ONLY != 0 => {
                AccessFlags::READ
            }
            _ => AccessFlags::READWRITE,
        }
    }

    fn is_visible_to(
        &self,
        handle: Context,
        context: &ContextState,
        pools: &Registry<MemPool, Pool>,
    ) -> bool {
        let visible = match &self.kind {
            Kind::Plain => self.device == context.device || context.peers.contains(&self.context),
            Kind::Managed | Kind::Pinned { .. } | Kind::Alias { .. } | Kind::Graph(_) => true,
            Kind::Registered { alias, .. } => alias.is_none(),
            Kind::Variable => self.context == handle,
            Kind::SharedVariable => true,
            Kind::Pooled(_) | Kind::Mapped(_) => !self.is_closed_to(context.device, pools),
        };
        visible && self.life != Life::Dormant
    }

    /// Whether it is pooled or mapped memory that `device` has not been granted. Peer access
    /// between contexts opens neither kind.
    pub(crate) fn is_closed_to(&self, device: Device, pools: &Registry<MemPool, Pool>) -> bool {
        let access = match &self.kind {
            Kind::Pooled(pool) => pools
                .get(*pool)
                .map_or(AccessFlags::NONE, |pool| pool.access(device)),
            Kind::Mapped(mapping) => mapping.access(device),
            _ => AccessFlags::READWRITE,
        };
        access == AccessFlags::NONE
    }

    /// Puts it in a context's table, or takes it out, as the rule now says.
    fn sync_with(&self, handle: Context, context: &ContextState, pools: &Registry<MemPool, Pool>) {
        let region = match &self.kind {
            Kind::Variable => return,
            Kind::Mapped(mapping) => mapping.view(context.device).unwrap_or(&self.region),
            _ => &self.region,
        };
        let wanted = self.is_visible_to(handle, context, pools).then_some(region);
        let present = context.memory.find(region.address());
        if wanted.map(Arc::as_ptr) == present.as_ref().map(Arc::as_ptr) {
            return;
        }
        context.memory.remove(region.address());
        if let Some(region) = wanted {
            // It cannot overlap: the driver's list holds every region that we insert.
            let _ = context.memory.insert(Arc::clone(region));
        }
    }
}

/// Every allocation, by address.
#[derive(Default)]
pub(crate) struct Allocations(BTreeMap<u64, Allocation>);

impl Allocations {
    /// The allocation that holds a byte.
    pub(crate) fn holding(&self, address: u64) -> Option<&Allocation> {
        let (_, allocation) = self.0.range(..=address).next_back()?;
        allocation.range().contains(&address).then_some(allocation)
    }

    /// The allocation that begins at an address.
    pub(crate) fn at(&mut self, address: u64) -> Result<&mut Allocation> {
        self.0.get_mut(&address).ok_or(Status::INVALID_VALUE)
    }

    /// An allocation that shares a byte with a range.
    pub(crate) fn overlapping(&self, range: Range<u64>) -> Option<&Allocation> {
        let (_, last) = self.0.range(..range.end).next_back()?;
        (last.range().end > range.start).then_some(last)
    }

    /// The allocations under a range: one, or a run of mappings. `None` if part is outside them.
    pub(crate) fn covering(&self, range: Range<u64>) -> Option<SmallVec<[&Allocation; 1]>> {
        let mut last = self.holding(range.start)?;
        let mut found = SmallVec::from_buf([last]);
        while last.range().end < range.end {
            last = self.0.get(&last.range().end).filter(|next| {
                matches!((&last.kind, &next.kind), (Kind::Mapped(_), Kind::Mapped(_)))
            })?;
            found.push(last);
        }
        Some(found)
    }
}

impl Driver {
    /// Allocates `bytes`, which must not be zero, in a context.
    pub(crate) fn allocate(&mut self, context: Context, bytes: usize, kind: Kind) -> Result<u64> {
        let state = self.contexts.get(context)?;
        let (own_device, check) = (state.device, state.settings.check);
        let (region_kind, device) = match kind {
            Kind::Managed => (RegionKind::Managed, None),
            Kind::Pinned { .. } => (RegionKind::Pinned, None),
            Kind::Pooled(pool) => match self.pools.get(pool)?.device {
                Some(device) => (RegionKind::Device, Some(device)),
                None => (RegionKind::Pinned, None),
            },
            _ => (RegionKind::Device, Some(own_device)),
        };
        let (charge, align) = match device {
            Some(device) => (
                Some(self.device_mut(device)?.memory.charge(bytes)?),
                DEVICE_ALIGNMENT,
            ),
            None if bytes as u64 > MAX_HOST_ALLOCATION => return Err(Status::OUT_OF_MEMORY),
            None => (
                (region_kind == RegionKind::Pinned)
                    .then(|| self.pinned.charge(bytes))
                    .transpose()?,
                if bytes < PAGE { DEVICE_ALIGNMENT } else { PAGE },
            ),
        };
        let backing = Backing::new(bytes, align)?;
        let address = backing.address();
        // SAFETY: the backing holds `bytes` at this address for as long as it lives.
        let region = unsafe { Region::foreign(address, bytes, region_kind, backing) };
        // The host writes to the other kinds unseen.
        let is_tracked = check == CheckLevel::All && region_kind == RegionKind::Device;
        let region = if is_tracked {
            region.uninitialised()
        } else {
            region
        };
        self.adopt(
            context,
            device.unwrap_or(own_device),
            Arc::new(region),
            kind,
        );
        self.allocations.at(address)?.charge = charge;
        Ok(address)
    }

    /// Allocates managed memory that every stream may use.
    pub(crate) fn allocate_managed(&mut self, context: Context, bytes: usize) -> Result<u64> {
        let device = self.contexts.get(context)?.device;
        let state = self.device_mut(device)?;
        if state.settings.platform != Platform::Wsl || cfg!(not(target_os = "linux")) {
            return self.allocate(context, bytes, Kind::Managed);
        }
        require(bytes as u64 <= MAX_HOST_ALLOCATION, Status::OUT_OF_MEMORY)?;
        let region = state.exclusions.allocate(bytes)?;
        let address = region.address();
        self.adopt(context, device, Arc::new(region), Kind::Managed);
        Ok(address)
    }

    /// Lists a region as an allocation.
    pub(crate) fn adopt(
        &mut self,
        context: Context,
        device: Device,
        region: Arc<Region>,
        kind: Kind,
    ) {
        let (address, sync_memops) = (region.address(), region.kind() == RegionKind::Managed);
        let allocation = Allocation {
            region,
            kind,
            context,
            device,
            id: unique_id() as u64,
            life: Life::Live,
            sync_memops,
            awaits_free: false,
            freed_in: None,
            hints: Default::default(),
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
        let address = self.allocate(context, bytes, Kind::Graph(Weak::new()))?;
        let allocation = self.allocations.at(address)?;
        let claim = Arc::new(GraphAllocation {
            address,
            bytes,
            device: allocation.device,
        });
        allocation.kind = Kind::Graph(Arc::downgrade(&claim));
        self.set_life(address, Life::Dormant)?;
        Ok(claim)
    }

    pub(crate) fn set_life(&mut self, address: u64, life: Life) -> Result {
        self.allocations.at(address)?.life = life;
        self.publish(address);
        Ok(())
    }

    /// Stops counting an allocation as used, as soon as its free is queued: the next allocation
    /// on that stream could have its memory.
    pub(crate) fn uncharge(&mut self, address: u64) {
        let Ok(allocation) = self.allocations.at(address) else {
            return;
        };
        if allocation.life != Life::Live || matches!(allocation.kind, Kind::Graph(_)) {
            return;
        }
        allocation.life = Life::Freeing;
        allocation.charge = None;
        if let Kind::Pooled(pool) = allocation.kind
            && let Ok(pool) = self.pools.get_mut(pool)
        {
            pool.used -= allocation.region.len() as u64;
        }
    }

    /// Frees an allocation. Its memory goes when the tasks that are using it finish.
    pub(crate) fn release(&mut self, address: u64) -> Result<Arc<Region>> {
        self.races.forget(address);
        self.uncharge(address);
        self.set_life(address, Life::Dormant)?;
        let allocation = self.allocations.at(address)?;
        let region = Arc::clone(&allocation.region);
        let alias = allocation.alias();
        if !matches!(&allocation.kind, Kind::Graph(claim) if claim.strong_count() > 0) {
            self.forget(address);
        }
        if let Some(alias) = alias {
            // The end of its context may have released the alias first.
            let _ = self.release(alias);
        }
        Ok(region)
    }

    pub(crate) fn release_where(&mut self, test: impl Fn(&Allocation) -> bool) {
        let doomed = self
            .allocations
            .0
            .iter()
            .filter(|(_, allocation)| test(allocation));
        for address in doomed.map(|(&address, _)| address).collect::<Vec<_>>() {
            if self.release(address).is_ok() {
                self.forget(address);
            }
        }
    }

    fn forget(&mut self, address: u64) {
        let forgotten = self.allocations.0.remove(&address);
        if let Some(Allocation {
            kind: Kind::Pooled(pool),
            ..
        }) = forgotten
        {
            self.leave_pool(pool);
        }
    }

    /// Frees the dormant allocations that no graph can bring back.
    pub(crate) fn trim_graph_memory(&mut self) {
        self.release_where(|allocation| match &allocation.kind {
            Kind::Graph(claim) => claim.strong_count() == 0 && allocation.life == Life::Dormant,
            _ => false,
        });
    }

    /// Brings every context's table up to date with one allocation.
    fn publish(&self, address: u64) {
        let Some(allocation) = self.allocations.0.get(&address) else {
            return;
        };
        for (handle, context) in self.contexts.iter() {
            allocation.sync_with(handle, context, &self.pools);
        }
    }

    /// Brings one context's table up to date with every allocation.
    pub(crate) fn refresh_visibility(&self, handle: Context) {
        let Ok(context) = self.contexts.get(handle) else {
            return;
        };
        for allocation in self.allocations.0.values() {
            allocation.sync_with(handle, context, &self.pools);
        }
    }

    /// Whether the current context's kernels, if there is one, can reach an allocation.
    pub(crate) fn is_reachable(&self, allocation: &Allocation) -> bool {
        let handle = self.current_regular();
        let context = self.contexts.get(handle).ok();
        allocation.alias().is_some()
            || context.is_none_or(|context| allocation.is_visible_to(handle, context, &self.pools))
    }
}
