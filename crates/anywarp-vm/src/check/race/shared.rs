//! The history of one shared array since the block's last barrier.
//!
//! Between two barriers an array is typically only read, or only written, with each thread in its
//! own place. Such accesses are merely listed, and the barrier drops the list.

use std::cmp::Reverse;
use std::ops::Range;

use super::bounds::{AddressBounds, ReadWriteBounds};
use super::page::{PAGE_BYTES, ShadowPage, pieces};
use super::warps::WarpBounds;
use super::{CurrentAccess, RaceFreeAccess};
use crate::check::access_pattern::{AccessPattern, LaneAccess, StridedRun, StridedTile};
use crate::check::survey::Reach;

/// The most tiles that are listed.
const MAX_LISTED_TILES: usize = 1 << 13;
/// The most scattered lanes that are listed.
const MAX_LISTED_SCATTERED: usize = 1 << 14;

pub(in crate::check) struct SharedHistory {
    /// Starts at a multiple of 64, so that no aligned access crosses a page.
    addresses: Range<u64>,
    /// Accesses that conflict with none before them, and are not in the pages. Oldest first.
    tiles: Vec<(StridedTile, RaceFreeAccess)>,
    /// The lanes of scattered reads that are listed in the same way.
    scattered: Vec<LaneAccess>,
    /// For each instruction in `scattered`, the number of its lanes there.
    scatters: Vec<(usize, RaceFreeAccess)>,
    touched: ReadWriteBounds,
    /// Kept only if the kernel can synchronise a warp.
    warps: WarpBounds,
    pages: Vec<ShadowPage>,
    /// Whether any page has been used since the last barrier.
    has_paged: bool,
}

impl SharedHistory {
    pub(in crate::check) fn new(addresses: Range<u64>) -> Self {
        Self {
            addresses: addresses.start & !63..addresses.end,
            tiles: Vec::new(),
            scattered: Vec::new(),
            scatters: Vec::new(),
            touched: ReadWriteBounds::default(),
            warps: WarpBounds::default(),
            pages: Vec::new(),
            has_paged: false,
        }
    }

    #[inline]
    pub(in crate::check) fn clear(&mut self) {
        self.tiles.clear();
        self.scattered.clear();
        self.scatters.clear();
        self.touched = ReadWriteBounds::default();
        self.warps.clear();
        if std::mem::take(&mut self.has_paged) {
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
        let (may_conflict, overwrites) = self.bound(current, pattern);
        let is_plain = !kind.writes()
            || matches!((&*pattern.tiles, &*pattern.scattered), ([tile], []) if tile.is_one_to_one(size));
        if may_conflict || !is_plain || kind.is_strong() {
            return self.record_in_pages(current, pattern, may_conflict || overwrites);
        }
        if overwrites {
            let repeats = |lane_access: LaneAccess| {
                current.is_unchanged(lane_access.address, lane_access.lane, 0, size.into())
            };
            let runs = pattern.tiles[0].runs();
            if runs.flat_map(StridedRun::lane_accesses).any(repeats) {
                return self.record_in_pages(current, pattern, true);
            }
        }
        self.list(current, pattern, overwrites);
    }

    /// Adds stores that are known to race with nothing so far.
    pub(in crate::check) fn insert_unchecked(
        &mut self,
        current: &CurrentAccess<'_>,
        pattern: &AccessPattern,
    ) {
        self.bound(current, pattern);
        self.list(current, pattern, false);
    }

    /// Widens the bounds to include an access. Returns whether it may conflict with an earlier one,
    /// and whether it may overwrite an earlier store.
    #[inline(always)]
    fn bound(&mut self, current: &CurrentAccess<'_>, pattern: &AccessPattern) -> (bool, bool) {
        let writes = current.shadow.kind().writes();
        let mut bounds = AddressBounds::default();
        for tile in &pattern.tiles {
            bounds.add(tile.bounds(current.size).into());
        }
        if !pattern.scattered.is_empty() {
            bounds.add(self.addresses.clone().into());
        }
        let mut may_conflict = self.touched.conflicts_with(bounds, writes);
        let overwrites = writes && bounds.overlaps(self.touched.written);
        self.touched.add(bounds, writes);
        if current.reach >= Reach::Warp {
            may_conflict = self.warps.add(current, pattern, may_conflict);
        }
        (may_conflict, overwrites)
    }

    #[inline(always)]
    fn list(&mut self, current: &CurrentAccess<'_>, pattern: &AccessPattern, replaces: bool) {
        let race_free = RaceFreeAccess {
            shadow: current.shadow,
            size: current.size,
            replaces,
        };
        self.tiles
            .extend(pattern.tiles.iter().map(|&tile| (tile, race_free)));
        if !pattern.scattered.is_empty() {
            self.scattered.extend_from_slice(&pattern.scattered);
            self.scatters.push((pattern.scattered.len(), race_free));
        }
        if self.tiles.len() >= MAX_LISTED_TILES || self.scattered.len() >= MAX_LISTED_SCATTERED {
            self.shorten(current);
        }
    }

    /// Checks an access in the pages. If it `needs_all` earlier accesses, the listed ones move
    /// there first.
    #[inline(never)]
    fn record_in_pages(
        &mut self,
        current: &mut CurrentAccess<'_>,
        pattern: &AccessPattern,
        needs_all: bool,
    ) {
        self.use_pages();
        if needs_all {
            self.flush(current);
        }
        let origin = self.addresses.start;
        for run in pattern.tiles.iter().flat_map(|tile| tile.runs()) {
            for (page, run) in pieces(origin, run) {
                self.pages[page].record(current, run);
            }
        }
        let mut scattered = pattern.scattered.as_slice();
        while let Some(first) = scattered.first() {
            let page = &mut self.pages[((first.address - origin) / PAGE_BYTES) as usize];
            scattered = &scattered[page.record_scattered(current, scattered)..];
        }
    }

    /// Drops all but the last of the tiles that a loop repeats, or else empties the lists.
    #[cold]
    fn shorten(&mut self, current: &CurrentAccess<'_>) {
        let key = |(tile, race_free): &(StridedTile, RaceFreeAccess)| {
            (
                *tile,
                race_free.size,
                race_free.shadow.kind().writes(),
                race_free.replaces,
            )
        };
        self.tiles
            .sort_unstable_by_key(|listed| (key(listed), Reverse(listed.1.shadow)));
        self.tiles.dedup_by_key(|listed| key(listed));
        self.tiles.sort_by_key(|listed| listed.1.shadow);
        if self.tiles.len() > MAX_LISTED_TILES / 2 || self.scattered.len() >= MAX_LISTED_SCATTERED {
            self.use_pages();
            self.flush(current);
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
    fn flush(&mut self, current: &CurrentAccess<'_>) {
        let origin = self.addresses.start;
        let mut scattered = self.scattered.as_slice();
        for (count, race_free) in self.scatters.drain(..) {
            if let [only] = self.pages.as_mut_slice() {
                only.insert_scattered_unchecked(current, &scattered[..count], race_free);
            } else {
                let page = |lane_access: &LaneAccess| {
                    ((lane_access.address - origin) / PAGE_BYTES) as usize
                };
                for scattered in scattered[..count].chunk_by(|a, b| page(a) == page(b)) {
                    self.pages[page(&scattered[0])]
                        .insert_scattered_unchecked(current, scattered, race_free);
                }
            }
            scattered = &scattered[count..];
        }
        self.scattered.clear();
        for (tile, race_free) in self.tiles.drain(..) {
            for (page, run) in tile.runs().flat_map(|run| pieces(origin, run)) {
                self.pages[page].insert_unchecked(current, run, race_free);
            }
        }
    }
}
