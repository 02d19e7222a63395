//! Allocations, in one address space that they share with the host's own memory.
//!
//! The driver's list holds every allocation, and is what copies and pointer queries consult. Each
//! context's table holds those that its kernels may reach. [`Allocation::is_visible_to`] is the
//! one rule that connects the two.

mod allocator;
mod hints;
mod mapping;
mod pieces;
mod pool;
mod registered;
mod source;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

pub(crate) use allocator::Allocator;
use anywarp_sys::{AccessFlags, Context, Device, DevicePtr, Graph, MemPool, Status, flags};
use anywarp_vm::{Memory, Region, RegionKind};
pub(crate) use hints::{Hint, Hints};
pub(crate) use mapping::{GRANULARITY, Mapper, Mapping, VirtualMemory};
pub(crate) use pool::{Pool, PoolKind, Pools, Preference};
use smallvec::SmallVec;

use self::pieces::Carving;
use crate::Result;
use crate::context::{ContextState, Contexts};
use crate::host_memory::{Charge, View};

pub(crate) const DEVICE_ALIGNMENT: usize = 512;
pub(crate) const PAGE: usize = 4096;
/// Managed memory is not counted against a device, but is refused past this size.
pub(crate) const MAX_HOST_ALLOCATION: u64 = 1 << 40;

pub(crate) struct Allocation {
    pub(crate) region: Arc<Region>,
    pub(crate) kind: AllocationKind,
    pub(crate) context: Context,
    pub(crate) device: Device,
    pub(crate) id: u64,
    pub(crate) liveness: Liveness,
    pub(crate) sync_memops: bool,
    /// Whether a graph's launch has allocated it, and no free has been queued since.
    pub(crate) awaits_free: bool,
    /// The last graph that was given a node to free it.
    pub(crate) freed_in: Option<Graph>,
    pub(crate) hints: Hints,
    /// `None` unless the host's use of it is checked.
    pub(crate) view: Option<Arc<View>>,
    carving: Carving,
    charge: Option<Charge>,
}

/// Which call made an allocation.
pub(crate) enum AllocationKind {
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
pub(crate) enum Liveness {
    Live,
    /// A stream-ordered free is queued.
    Freeing,
    /// A graph's allocation, between the launch that freed it and the next.
    Dormant,
}

/// The address that a graph's node allocates at each launch. It stays reserved while this lives.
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
            AllocationKind::SharedVariable
            | AllocationKind::Pooled(_)
            | AllocationKind::Graph(_)
            | AllocationKind::Mapped(_) => None,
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
            AllocationKind::Mapped(mapping) => mapping.widest_access(),
            AllocationKind::Registered { flags, .. }
                if flags & flags::MEMHOSTREGISTER_READ_ONLY != 0 =>
            {
                AccessFlags::READ
            }
            _ => AccessFlags::READWRITE,
        }
    }

    /// Whether the current context's kernels, if there is one, can reach it.
    pub(crate) fn is_reachable(&self, contexts: &Contexts, pools: &Pools) -> bool {
        let handle = contexts.current_regular();
        let context = contexts.get(handle).ok();
        self.alias().is_some()
            || context.is_none_or(|context| self.is_visible_to(handle, context, pools))
    }

    fn is_visible_to(&self, handle: Context, context: &ContextState, pools: &Pools) -> bool {
        let visible = match &self.kind {
            AllocationKind::Plain => {
                self.device == context.device || context.peers.contains(&self.context)
            }
            AllocationKind::Managed
            | AllocationKind::Pinned { .. }
            | AllocationKind::Alias { .. }
            | AllocationKind::Graph(_) => true,
            AllocationKind::Registered { alias, .. } => alias.is_none(),
            AllocationKind::Variable => self.context == handle,
            AllocationKind::SharedVariable => true,
            AllocationKind::Pooled(_) | AllocationKind::Mapped(_) => {
                !self.is_closed_to(context.device, pools)
            }
        };
        visible && self.liveness != Liveness::Dormant
    }

    /// Whether it is pooled or mapped memory that `device` has not been granted. Peer access
    /// between contexts opens neither kind.
    pub(crate) fn is_closed_to(&self, device: Device, pools: &Pools) -> bool {
        let access = match &self.kind {
            AllocationKind::Pooled(pool) => pools
                .get(*pool)
                .map_or(AccessFlags::NONE, |pool| pool.access(device)),
            AllocationKind::Mapped(mapping) => mapping.access(device),
            _ => AccessFlags::READWRITE,
        };
        access == AccessFlags::NONE
    }

    /// Adds it to a context's table or removes it, to agree with [`Self::is_visible_to`].
    fn sync_with(&self, handle: Context, context: &ContextState, pools: &Pools) {
        let region = match &self.kind {
            AllocationKind::Variable => return,
            AllocationKind::Mapped(mapping) => mapping.view(context.device).unwrap_or(&self.region),
            _ => &self.region,
        };
        let is_visible = self.is_visible_to(handle, context, pools);
        match &self.carving {
            Carving::Pieces(pieces) => {
                for piece in pieces.values() {
                    sync_region(&context.memory, piece, is_visible);
                }
            }
            _ => sync_region(&context.memory, region, is_visible),
        }
    }
}

fn sync_region(table: &Memory, region: &Arc<Region>, is_wanted: bool) {
    let present = table.find(region.address());
    if is_wanted.then_some(Arc::as_ptr(region)) == present.as_ref().map(Arc::as_ptr) {
        return;
    }
    if present.is_some() {
        table.remove(region.address());
    }
    if is_wanted {
        // It cannot overlap: the driver's list holds every region that we insert.
        let _ = table.insert(Arc::clone(region));
    }
}

/// Every allocation, by address.
#[derive(Default)]
pub(crate) struct Allocations(BTreeMap<u64, Allocation>);

impl Allocations {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Allocation> + Clone {
        self.0.values()
    }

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
                matches!(
                    (&last.kind, &next.kind),
                    (AllocationKind::Mapped(_), AllocationKind::Mapped(_))
                )
            })?;
            found.push(last);
        }
        Some(found)
    }
}
