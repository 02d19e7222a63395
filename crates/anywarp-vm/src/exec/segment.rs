//! Finds what an address points into.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::batch::Intent;
use super::block::Block;
use super::frame::{FrameId, Frames};
use super::grid::Grid;
use super::mask::WARP;
use crate::ir::cluster::{TAG_BITS, rank_of};
use crate::ir::{Extent, Pc};
use crate::poison::WIDE_POISON;
use crate::report::readable;
use crate::types::Space;
use crate::{Memory, Place, Region, RegionKind};

/// A whole allocation, shared array or local variable.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    /// The generic address of the first byte.
    pub start: u64,
    pub len: u64,
    /// The first byte; of lane 0 if the space is local. Valid while the block runs, but for local
    /// memory only during the instruction.
    pub host: *mut u8,
    /// Never generic.
    pub space: Space,
    pub writable: bool,
    /// Whether bytes must be [prepared](Region::prepare) before an access. [`AddressSpace::find`]
    /// prepares those that it is asked for, and no others.
    pub needs_preparing: bool,
    /// For [`AddressSpace::region`], or an index into the grid's shared extents, or a frame.
    pub index: u32,
}

impl Segment {
    const NONE: Self = Self {
        start: 0,
        len: 0,
        host: std::ptr::null_mut(),
        space: Space::Global,
        writable: false,
        needs_preparing: false,
        index: 0,
    };

    #[inline(always)]
    pub(crate) fn holds(&self, address: u64, bytes: u64) -> bool {
        let offset = address.wrapping_sub(self.start);
        offset < self.len && bytes <= self.len - offset
    }

    pub(crate) fn place(&self, description: String, address: u64) -> Place {
        Place {
            description,
            start: self.start,
            len: self.len,
            offset: address.wrapping_sub(self.start) as i64,
        }
    }

    #[inline(always)]
    pub(super) fn allows(&self, space: Space, intent: Intent) -> bool {
        // Constants and a kernel's parameters lie in global memory, so `ld.global` may read them.
        let is_reachable = space == self.space
            || space == Space::Generic
            || matches!(
                (space, self.space),
                (Space::Global, Space::Const | Space::Param)
            );
        is_reachable && (self.writable || intent == Intent::Read)
    }
}

/// The entries of the cache that is indexed by the low bits of `pc`.
const SITES: usize = 64;

/// A block's cache of the segments that it has touched.
struct SegmentCache {
    /// What the instructions whose `pc` ends in each index touched last. Never local.
    recent: [Segment; SITES],
    /// Where their last strided batch began.
    last: [u64; SITES],
    known: BTreeMap<u64, Segment>,
    /// Keeps alive what `recent` and `known` point at.
    regions: Vec<Arc<Region>>,
    removals: u64,
}

impl Default for SegmentCache {
    fn default() -> Self {
        Self {
            recent: [Segment::NONE; SITES],
            last: [0; SITES],
            known: BTreeMap::new(),
            regions: Vec::new(),
            removals: 0,
        }
    }
}

impl SegmentCache {
    /// Forgets everything if any region has been freed.
    fn refresh(&mut self, memory: &Memory) {
        let removals = memory.removals();
        if std::mem::replace(&mut self.removals, removals) != removals && !self.regions.is_empty() {
            *self = Self {
                removals,
                ..Self::default()
            };
        }
    }

    fn global(&mut self, memory: &Memory, address: u64) -> Option<Segment> {
        if let Some((_, segment)) = self.known.range(..=address).next_back()
            && segment.holds(address, 1)
        {
            return Some(*segment);
        }
        let region = memory.find(address)?;
        let segment = Segment {
            start: region.address(),
            len: region.len() as u64,
            host: region.as_ptr(),
            space: if region.kind() == RegionKind::Constant {
                Space::Const
            } else {
                Space::Global
            },
            writable: region.is_writable(),
            needs_preparing: region.pending_poison().is_some(),
            index: self.regions.len() as u32,
        };
        self.regions.push(region);
        self.known.insert(segment.start, segment);
        Some(segment)
    }
}

/// The memory that a block can reach. Local memory belongs to the frames, so methods take those.
pub(super) struct AddressSpace<'a> {
    grid: &'a Grid<'a>,
    /// Aligned for any atomic. Unlike a box, a vector gives pointers that leave earlier ones valid.
    shared: Vec<u128>,
    /// The shared memory of each block of the cluster, by rank, if addresses can name a block.
    cluster_memories: Vec<*mut u8>,
    cache: SegmentCache,
}

impl<'a> AddressSpace<'a> {
    /// The block's shared memory.
    pub(super) fn shared_words(&self) -> &[u128] {
        &self.shared
    }

    pub(super) fn new(grid: &'a Grid<'a>) -> Self {
        Self {
            grid,
            shared: vec![WIDE_POISON; grid.shared_bytes.div_ceil(16)],
            cluster_memories: Vec::new(),
            cache: SegmentCache::default(),
        }
    }

    pub(super) fn shared_base(&mut self) -> *mut u8 {
        self.shared.as_mut_ptr().cast()
    }

    /// Lets the block reach its cluster's memories, which must last for as long as it does.
    pub(super) fn set_cluster_memories(&mut self, memories: Vec<*mut u8>) {
        self.cluster_memories = memories;
    }

    /// Forgets the segments found so far, if any region has been freed since.
    #[inline]
    pub(super) fn refresh(&mut self) {
        self.cache.refresh(self.grid.instance.memory());
    }

    /// Notes an instruction's address, and guesses that it will move as far again.
    #[inline(always)]
    pub(super) fn predict(&mut self, pc: Pc, address: u64) -> isize {
        let last = std::mem::replace(&mut self.cache.last[pc as usize % SITES], address);
        address.wrapping_sub(last) as isize
    }

    /// The region behind a global or constant segment.
    pub(super) fn region(&self, segment: &Segment) -> &Arc<Region> {
        &self.cache.regions[segment.index as usize]
    }

    /// The segment that holds `bytes` at a generic address, if the access may use it.
    #[inline(always)]
    pub(super) fn find(
        &mut self,
        frames: &mut Frames,
        pc: Pc,
        address: u64,
        bytes: u64,
        space: Space,
        intent: Intent,
    ) -> Option<Segment> {
        let slot = pc as usize % SITES;
        let mut segment = self.cache.recent[slot];
        if !segment.holds(address, bytes) {
            segment = self
                .look_up(frames, address)
                .filter(|segment| segment.holds(address, bytes))?;
            if segment.space != Space::Local {
                self.cache.recent[slot] = segment;
            }
        }
        if segment.needs_preparing {
            self.prepare(slot, address, bytes);
        }
        segment.allows(space, intent).then_some(segment)
    }

    /// Prepares some bytes of a recent segment, and notes when none of it needs that any more.
    #[inline(never)]
    fn prepare(&mut self, slot: usize, address: u64, bytes: u64) {
        let segment = &mut self.cache.recent[slot];
        let region = &self.cache.regions[segment.index as usize];
        region.prepare(address..address + bytes);
        segment.needs_preparing = region.pending_poison().is_some();
    }

    /// Whether finding `bytes` at a generic address would write poison.
    #[inline(never)]
    pub(super) fn would_poison(&mut self, address: u64, bytes: u64) -> bool {
        let memory = self.grid.instance.memory();
        self.cache.global(memory, address).is_some_and(|segment| {
            let addresses = address..address.saturating_add(bytes);
            self.region(&segment).needs_preparing(addresses)
        })
    }

    /// The segment that holds an address or, in a window, the nearest.
    #[inline(never)]
    pub(super) fn look_up(&mut self, frames: &mut Frames, address: u64) -> Option<Segment> {
        let space = Space::of(address);
        let (start, len, host, index) = match space {
            Space::Shared => {
                let (host, tag) = match rank_of(address).filter(|_| self.grid.program.has_tags) {
                    Some(rank) => (
                        *self.cluster_memories.get(rank)?,
                        (address & TAG_BITS) as u32,
                    ),
                    None => (self.shared_base(), 0),
                };
                let index = Extent::nearest(&self.grid.shared, address as u32 - tag)?;
                let extent = &self.grid.shared[index];
                let host = host.wrapping_add(extent.storage as usize);
                (tag + extent.address, extent.len, host, index)
            }
            Space::Local => {
                let (frame, extent) = self.nearest_local(frames, address as u32)?;
                let row = extent.storage as usize / 4 * self.grid.shape.warps;
                let function = self.grid.program.function(frames[frame].function);
                let is_alloca = function.allocates && extent.storage == function.frame_bytes;
                let len = if is_alloca {
                    frames[frame].allocated
                } else {
                    extent.len
                };
                let start = frames[frame].address + extent.address;
                let host = frames.storage_mut(frame).as_mut_ptr().cast::<u8>();
                (start, len, host.wrapping_add(row * WARP * 4), frame)
            }
            Space::Param => (
                0,
                self.grid.info.param_bytes as u32,
                self.grid.launch.params.as_ptr().cast_mut(),
                0,
            ),
            _ => return self.cache.global(self.grid.instance.memory(), address),
        };
        Some(Segment {
            start: space.window() + u64::from(start),
            len: len.into(),
            host,
            space,
            writable: space != Space::Param,
            needs_preparing: false,
            index: index as u32,
        })
    }

    /// The variable nearest to a local address, among the calls in progress.
    fn nearest_local(&self, frames: &Frames, address: u32) -> Option<(FrameId, &'a Extent)> {
        let mut calls =
            std::iter::successors(Some(frames.current()), |&frame| frames[frame].caller);
        let frame = calls
            .find(|&frame| frames[frame].address <= address)
            .unwrap_or(0);
        let extents = &self.grid.program.function(frames[frame].function).frame;
        let index = Extent::nearest(extents, address.saturating_sub(frames[frame].address))?;
        Some((frame, &extents[index]))
    }

    /// Names a segment for a report.
    pub(super) fn describe(&self, frames: &Frames, segment: &Segment) -> String {
        let len = segment.len;
        match segment.space {
            Space::Shared => {
                let name = readable(&self.grid.shared[segment.index as usize].name);
                match rank_of(segment.start).filter(|_| self.grid.clusters.share_memory) {
                    Some(rank) => {
                        format!("shared `{name}` ({len} bytes, in the block of rank {rank})")
                    }
                    None => format!("shared `{name}` ({len} bytes)"),
                }
            }
            Space::Local => {
                let name = self
                    .nearest_local(frames, segment.start as u32)
                    .map_or("", |(_, extent)| &extent.name);
                format!("local `{name}` ({len} bytes)")
            }
            Space::Param => format!("the kernel's parameters ({len} bytes)"),
            _ => self.region(segment).to_string(),
        }
    }
}

impl Block<'_> {
    /// The shared array at a canonical address, for a report. It cannot be accessed.
    pub(crate) fn shared_segment(&self, address: u64) -> Option<Segment> {
        let has_tags = self.grid.program.has_tags;
        let tag = if has_tags { address & TAG_BITS } else { 0 };
        let index = Extent::nearest(&self.grid.shared, (address - tag) as u32)?;
        let extent = &self.grid.shared[index];
        Some(Segment {
            start: extent.addresses(Space::Shared).start + tag,
            len: extent.len.into(),
            space: Space::Shared,
            index: index as u32,
            ..Segment::NONE
        })
    }
}
