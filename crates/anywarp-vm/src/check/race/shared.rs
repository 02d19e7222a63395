//! The history of one shared array since the block's last barrier.
//!
//! Between two barriers an array is typically only read, or only written, with each thread in its
//! own place. Such accesses are merely listed, and the barrier drops the lists. Three kinds of
//! bounds can each show that an access races with nothing, and so may be listed: those of the whole
//! block, those of each warp, and [`Intervals`].

use std::ops::Range;

use super::access_list::AccessList;
use super::bounds::{AddressBounds, ReadWriteBounds};
use super::flags::{Flag, Flags};
use super::intervals::{Interval, Intervals};
use super::page::{PAGE_BYTES, ShadowPage, pieces};
use super::warps::WarpBounds;
use super::{CurrentAccess, RaceFreeAccess};
use crate::check::access_pattern::{AccessPattern, LaneAccess};
use crate::check::survey::Reach;
use crate::exec::Mask;

pub(in crate::check) struct SharedHistory {
    /// Starts at a multiple of 64, so that no aligned access crosses a page.
    addresses: Range<u64>,
    /// Accesses that conflict with none before them, and are not in the pages.
    reads: AccessList,
    stores: AccessList,
    touched: ReadWriteBounds,
    /// Kept only if the kernel can synchronise a warp.
    warps: WarpBounds,
    /// These two are kept only if it can synchronise any part of a block. No interval overlaps a
    /// flag, and a flag's accesses are in no bounds.
    intervals: Intervals,
    flags: Flags,
    /// Bounds on the flags that have moved to the pages, because other accesses came to them.
    paged_flags: Vec<AddressBounds>,
    pages: Vec<ShadowPage>,
    /// Whether any page has been used since the last barrier.
    has_paged: bool,
}

/// Where an access lies, and what the bounds on earlier ones cannot rule out.
#[derive(Clone, Copy)]
struct Hazards {
    bounds: AddressBounds,
    /// Whether it may race with an earlier one.
    may_conflict: bool,
    /// Whether it may touch what an earlier store wrote.
    meets_store: bool,
}

impl SharedHistory {
    pub(in crate::check) fn new(addresses: Range<u64>) -> Self {
        Self {
            addresses: addresses.start & !63..addresses.end,
            reads: AccessList::default(),
            stores: AccessList::default(),
            touched: ReadWriteBounds::default(),
            warps: WarpBounds::default(),
            intervals: Intervals::default(),
            flags: Flags::default(),
            paged_flags: Vec::new(),
            pages: Vec::new(),
            has_paged: false,
        }
    }

    #[inline]
    pub(in crate::check) fn clear(&mut self) {
        self.reads.clear();
        self.stores.clear();
        self.touched = ReadWriteBounds::default();
        self.warps.clear();
        self.intervals.clear();
        self.flags.clear();
        if std::mem::take(&mut self.has_paged) {
            self.paged_flags.clear();
            self.pages.iter_mut().for_each(ShadowPage::clear);
        }
    }

    #[inline]
    pub(in crate::check) fn record(
        &mut self,
        current: &mut CurrentAccess<'_>,
        pattern: &AccessPattern,
    ) {
        let kind = current.shadow.kind();
        let size = current.size;
        if kind.is_strong() && current.reach >= Reach::Block && self.list_flag(current, pattern) {
            return;
        }
        let hazards = self.bound(current, pattern);
        let has_no_clash = || match (&*pattern.tiles, &*pattern.scattered) {
            ([tile], []) => tile.is_one_to_one(size),
            // A bulk copy, whose stores are all by one lane.
            ([], [first, .., last]) if first.lane == last.lane => kind.is_marked(),
            // The list does not keep the order between tiles and scattered lanes.
            ([], _) if hazards.meets_store => false,
            _ => pattern.ascends(size),
        };
        // A strong access that may observe a store has to mark it.
        let may_observe = kind.is_strong() && hazards.meets_store;
        if hazards.may_conflict || may_observe || (kind.writes() && !has_no_clash()) {
            return self.record_in_pages(current, pattern, hazards);
        }
        let overwrites = kind.writes() && hazards.meets_store;
        let repeats = |lane_access: LaneAccess| {
            current.is_unchanged(lane_access.address, lane_access.lane, 0, size.into())
        };
        if overwrites && !current.data.is_empty() && pattern.lane_accesses().any(repeats) {
            return self.record_in_pages(current, pattern, hazards);
        }
        self.list(current, pattern, hazards.bounds, overwrites);
    }

    /// Adds stores that are known to race with nothing so far.
    pub(in crate::check) fn insert_unchecked(
        &mut self,
        current: &CurrentAccess<'_>,
        pattern: &AccessPattern,
    ) {
        let bounds = self.bound(current, pattern).bounds;
        self.list(current, pattern, bounds, false);
    }

    /// Lists a strong access if its lanes share a word that no other access has come to.
    #[inline(never)]
    fn list_flag(&mut self, current: &CurrentAccess<'_>, pattern: &AccessPattern) -> bool {
        pattern.only_address().is_some_and(|address| {
            let bounds = (address..address + u64::from(current.size)).into();
            !self.intervals.overlap(bounds) && self.flags.add(current, address, pattern.lanes())
        })
    }

    /// Widens the bounds to include an access.
    #[inline(always)]
    fn bound(&mut self, current: &CurrentAccess<'_>, pattern: &AccessPattern) -> Hazards {
        if current.reach >= Reach::Warp {
            return self.bound_by_warp(current, pattern);
        }
        let mut bounds = AddressBounds::default();
        for tile in &pattern.tiles {
            bounds.add(tile.bounds(current.size).into());
        }
        if !pattern.scattered.is_empty() {
            bounds.add(self.addresses.clone().into());
        }
        self.bound_block(current, bounds)
    }

    /// The same, in a kernel that can synchronise part of a block.
    #[inline(never)]
    fn bound_by_warp(&mut self, current: &CurrentAccess<'_>, pattern: &AccessPattern) -> Hazards {
        let (bounds, lanes) = self.warps.measure(pattern, current.size);
        let mut hazards = self.bound_block(current, bounds);
        hazards.may_conflict = self
            .warps
            .add(current, lanes.warp_bits(), hazards.may_conflict);
        if current.reach >= Reach::Block {
            hazards.may_conflict = self.add_interval(current, lanes, bounds, hazards.may_conflict);
        }
        hazards
    }

    #[inline(always)]
    fn bound_block(&mut self, current: &CurrentAccess<'_>, bounds: AddressBounds) -> Hazards {
        let writes = current.shadow.kind().writes();
        let hazards = Hazards {
            bounds,
            may_conflict: self.touched.conflicts_with(bounds, writes),
            meets_store: bounds.overlaps(self.touched.written),
        };
        self.touched.add(bounds, writes);
        hazards
    }

    /// Adds an access to the intervals, and returns whether it may conflict with an earlier one.
    /// `may_conflict` is the answer from the other bounds, which know nothing of flags.
    #[inline(never)]
    fn add_interval(
        &mut self,
        current: &CurrentAccess<'_>,
        lanes: Mask,
        bounds: AddressBounds,
        may_conflict: bool,
    ) -> bool {
        let happens_before = current.happens_before;
        let writes = current.shadow.kind().writes();
        let epoch = happens_before.layout.epoch(current.shadow);
        let new = Interval::new(bounds, writes, epoch, lanes);
        let may_conflict = may_conflict && !self.intervals.precede(&new, happens_before);
        self.intervals.add(new);
        while let Some(flag) = self.flags.take_within(bounds) {
            self.page_flag(current, &flag);
        }
        may_conflict || self.paged_flags.iter().any(|flag| flag.overlaps(bounds))
    }

    /// Moves a flag's accesses to the pages.
    #[cold]
    fn page_flag(&mut self, current: &CurrentAccess<'_>, flag: &Flag) {
        self.use_pages();
        self.paged_flags.push(flag.bounds());
        // The lanes may not have known then what they know now.
        let happens_before = &current.happens_before.without_order();
        let page = (flag.address - self.addresses.start) / PAGE_BYTES;
        for access in &flag.accesses {
            let mut earlier = CurrentAccess {
                shadow: access.shadow,
                size: flag.size,
                observes: access.observes,
                data: &[],
                happens_before,
                conflicts: &mut Vec::new(),
                ..*current
            };
            for lane in access.lanes.lanes() {
                let lane_access = LaneAccess {
                    address: flag.address,
                    lane: lane as u32,
                };
                self.pages[page as usize].record(&mut earlier, lane_access.run());
            }
        }
    }

    #[inline(always)]
    fn list(
        &mut self,
        current: &CurrentAccess<'_>,
        pattern: &AccessPattern,
        bounds: AddressBounds,
        replaces: bool,
    ) {
        let race_free = RaceFreeAccess {
            shadow: current.shadow,
            size: current.size,
            replaces,
        };
        let list = match current.shadow.kind().writes() {
            true => &mut self.stores,
            false => &mut self.reads,
        };
        if !list.add(pattern, bounds, race_free, current.reach) {
            self.flush(current);
        }
    }

    /// Checks an access in the pages. The listed ones that matter to it move there first.
    #[inline(never)]
    fn record_in_pages(
        &mut self,
        current: &mut CurrentAccess<'_>,
        pattern: &AccessPattern,
        hazards: Hazards,
    ) {
        let origin = self.addresses.start;
        let kind = current.shadow.kind();
        self.use_pages();
        if self.stores.overlaps(hazards.bounds) {
            self.stores.flush(current, &mut self.pages, origin);
        }
        if hazards.may_conflict && kind.writes() && self.reads.overlaps(hazards.bounds) {
            self.reads.flush(current, &mut self.pages, origin);
        }
        for run in pattern.tiles.iter().flat_map(|tile| tile.runs()) {
            for (page, run) in pieces(origin, run) {
                self.pages[page].record(current, run);
            }
        }
        // Lanes that count in their own bins change page too often to gain from a page's own loop.
        let goes_by_lane = self.pages.len() > 1 && !kind.is_strong();
        let mut scattered = pattern.scattered.as_slice();
        while let Some(&first) = scattered.first() {
            let page = &mut self.pages[((first.address - origin) / PAGE_BYTES) as usize];
            let done = match goes_by_lane && page.record_private(current, first) {
                true => 1,
                false => page.record_scattered(current, scattered),
            };
            scattered = &scattered[done..];
        }
    }

    fn use_pages(&mut self) {
        self.has_paged = true;
        if self.pages.is_empty() {
            self.pages
                .extend(ShadowPage::covering(self.addresses.clone(), 0));
        }
    }

    /// Moves every listed access into the pages.
    #[inline(never)]
    fn flush(&mut self, current: &CurrentAccess<'_>) {
        self.use_pages();
        let origin = self.addresses.start;
        self.stores.flush(current, &mut self.pages, origin);
        self.reads.flush(current, &mut self.pages, origin);
    }
}
