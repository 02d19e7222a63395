//! Finds what an address points into, and explains the addresses that point at nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::access::Intent;
use super::block::{Block, Step};
use super::frame::FrameId;
use super::mask::WARP;
use crate::ir::{Access, Extent, Pc};
use crate::report::readable;
use crate::types::Space;
use crate::{Memory, Place, Region, RegionKind, Report, ReportKind};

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
    /// For [`Block::region`], or an index into the grid's shared extents, or a frame.
    pub index: u32,
}

impl Segment {
    const NONE: Self = Self {
        start: 0,
        len: 0,
        host: std::ptr::null_mut(),
        space: Space::Global,
        writable: false,
        index: 0,
    };

    #[inline(always)]
    pub(super) fn holds(&self, address: u64, bytes: u64) -> bool {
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
    fn allows(&self, space: Space, intent: Intent) -> bool {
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

const SITES: usize = 64;

/// A block's cache of the segments that it has touched.
pub(super) struct Segments {
    /// What the instructions whose `pc` ends in each index touched last. Never local.
    recent: [Segment; SITES],
    /// Where their last strided batch began.
    last: [u64; SITES],
    known: BTreeMap<u64, Segment>,
    /// Keeps alive what `recent` and `known` point at.
    regions: Vec<Arc<Region>>,
    removals: u64,
}

impl Default for Segments {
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

impl Segments {
    /// Forgets everything if any region has been freed.
    pub(super) fn refresh(&mut self, memory: &Memory) {
        let removals = memory.removals();
        if std::mem::replace(&mut self.removals, removals) != removals && !self.regions.is_empty() {
            *self = Self {
                removals,
                ..Self::default()
            };
        }
    }

    /// Notes an instruction's address, and guesses that it will move as far again.
    #[inline(always)]
    pub(super) fn predict(&mut self, pc: Pc, address: u64) -> isize {
        address.wrapping_sub(std::mem::replace(
            &mut self.last[pc as usize % SITES],
            address,
        )) as isize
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
            index: self.regions.len() as u32,
        };
        self.regions.push(region);
        self.known.insert(segment.start, segment);
        Some(segment)
    }
}

impl Block<'_> {
    /// The region behind a global or constant segment.
    pub(crate) fn region(&self, segment: &Segment) -> &Arc<Region> {
        &self.segments.regions[segment.index as usize]
    }

    /// The segment that holds `bytes` at a generic address, if the access may use it.
    #[inline(always)]
    pub(super) fn find_segment(
        &mut self,
        address: u64,
        bytes: u64,
        space: Space,
        intent: Intent,
    ) -> Option<Segment> {
        let slot = self.pc as usize % SITES;
        let mut segment = self.segments.recent[slot];
        if !segment.holds(address, bytes) {
            segment = self
                .look_up(address)
                .filter(|segment| segment.holds(address, bytes))?;
            if segment.space != Space::Local {
                self.segments.recent[slot] = segment;
            }
        }
        segment.allows(space, intent).then_some(segment)
    }

    /// The segment for one lane's access, or the fault that it commits.
    #[inline]
    pub(super) fn demand_segment(
        &mut self,
        address: u64,
        access: &Access,
        intent: Intent,
        lane: usize,
    ) -> Step<Segment> {
        let size = u64::from(access.size);
        match self.find_segment(address, size, access.space, intent) {
            Some(segment) if address & (size - 1) == 0 => Ok(segment),
            _ => Err(self.explain(address, access, intent, lane)),
        }
    }

    /// The segment that holds an address or, in a window, the nearest.
    #[inline(never)]
    fn look_up(&mut self, address: u64) -> Option<Segment> {
        let space = Space::of(address);
        let (start, len, host, index) = match space {
            Space::Shared => {
                let index = Extent::nearest(&self.grid.shared, address as u32)?;
                let extent = &self.grid.shared[index];
                let host = self.shared.as_mut_ptr().cast::<u8>();
                let host = host.wrapping_add(extent.storage as usize);
                (extent.address, extent.len, host, index)
            }
            Space::Local => {
                let (frame, extent) = self.nearest_local(address as u32)?;
                let row = extent.storage as usize / 4 * self.grid.shape.warps;
                let function = self.function_of(frame);
                let is_alloca = function.allocates && extent.storage == function.frame_bytes;
                let len = if is_alloca {
                    self.frames[frame].allocated
                } else {
                    extent.len
                };
                let start = self.frames[frame].address + extent.address;
                let host = self.frames.storage_mut(frame).as_mut_ptr().cast::<u8>();
                (start, len, host.wrapping_add(row * WARP * 4), frame)
            }
            Space::Param => (
                0,
                self.grid.info.param_bytes as u32,
                self.grid.launch.params.as_ptr().cast_mut(),
                0,
            ),
            _ => return self.segments.global(self.grid.instance.memory(), address),
        };
        Some(Segment {
            start: space.window() + u64::from(start),
            len: len.into(),
            host,
            space,
            writable: space != Space::Param,
            index: index as u32,
        })
    }

    /// The variable nearest to a local address, among the calls in progress.
    fn nearest_local(&self, address: u32) -> Option<(FrameId, &Extent)> {
        let mut calls = std::iter::successors(Some(self.frames.current), |&frame| {
            self.frames[frame].caller
        });
        let frame = calls
            .find(|&frame| self.frames[frame].address <= address)
            .unwrap_or(0);
        let extents = &self.function_of(frame).frame;
        let index = Extent::nearest(extents, address.saturating_sub(self.frames[frame].address))?;
        Some((frame, &extents[index]))
    }

    /// Names a segment for a report.
    pub(crate) fn describe(&self, segment: &Segment) -> String {
        let len = segment.len;
        match segment.space {
            Space::Shared => format!(
                "shared `{}` ({len} bytes)",
                readable(&self.grid.shared[segment.index as usize].name)
            ),
            Space::Local => {
                let name = self
                    .nearest_local(segment.start as u32)
                    .map_or("", |(_, extent)| &extent.name);
                format!("local `{name}` ({len} bytes)")
            }
            Space::Param => format!("the kernel's parameters ({len} bytes)"),
            _ => describe_region(self.region(segment)),
        }
    }

    /// Says what a spinning lane waits for.
    pub(super) fn describe_poll(&mut self, lane: usize) -> String {
        let address = self.progress.addresses.get(lane).copied().unwrap_or(0);
        match self.look_up(address) {
            Some(segment) => {
                let (offset, name) = (address - segment.start, self.describe(&segment));
                format!("for a change at offset {offset} of {name}")
            }
            None => "for memory to change".to_owned(),
        }
    }

    #[cold]
    fn explain(
        &mut self,
        address: u64,
        access: &Access,
        intent: Intent,
        lane: usize,
    ) -> Box<Report> {
        let memory = self.grid.instance.memory();
        let size = u64::from(access.size);
        let segment = self.look_up(address).or_else(|| {
            let nearest = memory
                .nearest(address)
                .filter(|_| Space::of(address) == Space::Global)?;
            let is_close =
                address.abs_diff(nearest.address()) < nearest.len() as u64 * 2 + (1 << 20);
            self.look_up(nearest.address()).filter(|_| is_close)
        });
        let place = segment.map(|segment| {
            format!(
                "offset {} of {}",
                address.wrapping_sub(segment.start) as i64,
                self.describe(&segment)
            )
        });
        let (kind, problem) = match (segment, place, memory.was_freed(address)) {
            (.., Some(freed)) => {
                let (offset, len) = (address - freed.start, freed.end - freed.start);
                (
                    ReportKind::UseAfterFree,
                    format!(
                        "offset {offset} of a freed allocation ({len} bytes at {:#x})",
                        freed.start
                    ),
                )
            }
            (Some(segment), Some(place), _)
                if segment.holds(address, 1) && address & (size - 1) != 0 =>
            {
                (
                    ReportKind::Misaligned,
                    format!("{place}, which is not aligned to {size}"),
                )
            }
            (Some(segment), Some(place), _) if segment.holds(address, size) => {
                let reason = if segment.allows(access.space, Intent::Read) {
                    "is read-only".to_owned()
                } else {
                    format!("is not {} memory", access.space)
                };
                (ReportKind::OutOfBounds, format!("{place}, which {reason}"))
            }
            (_, Some(place), _) => (ReportKind::OutOfBounds, place),
            _ => {
                let (space, address) = (Space::of(address), address - Space::of(address).window());
                (
                    ReportKind::OutOfBounds,
                    format!("{space} address {address:#x}, which is in no allocation"),
                )
            }
        };
        let mut report = self.fault(kind, lane, format!("{size}-byte {intent} at {problem}"));
        let segment = segment.filter(|_| kind != ReportKind::UseAfterFree);
        report.place = segment.map(|segment| segment.place(self.describe(&segment), address));
        report
    }
}

fn describe_region(region: &Region) -> String {
    let what = match (region.name(), region.kind()) {
        (Some(name), _) => &format!("`{}`", readable(name)),
        (None, RegionKind::Pinned) => "pinned memory",
        (None, RegionKind::Managed) => "managed memory",
        (None, RegionKind::Heap) => "a heap allocation",
        (None, _) => "an allocation",
    };
    format!("{what} ({} bytes at {:#x})", region.len(), region.address())
}
