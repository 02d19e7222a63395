//! Whole instructions' accesses to a shared array, which are known to race with nothing before them.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::bounds::AddressBounds;
use super::page::{PAGE_BYTES, ShadowPage, pieces};
use super::{CurrentAccess, RaceFreeAccess};
use crate::check::access_pattern::{AccessPattern, LaneAccess, StridedTile};
use crate::check::survey::Reach;

/// The most tiles that are listed.
const MAX_TILES: usize = 1 << 13;
/// The most scattered lanes that are listed.
const MAX_SCATTERED: usize = 1 << 14;
/// The most that stay listed in a pipeline, where the list has to hold every stage, and cells would
/// keep every reader.
const MAX_SCATTERED_IN_PIPELINE: usize = 1 << 16;
/// A pipeline's lists are first shortened at this fraction of the usual limits, because no barrier
/// empties them and many blocks may be waiting at once.
const EARLY_SHORTENING: usize = 32;

/// Each list is oldest first.
#[derive(Default)]
pub(super) struct AccessList {
    bounds: AddressBounds,
    tiles: Vec<(StridedTile, RaceFreeAccess)>,
    scattered: Vec<LaneAccess>,
    /// For each instruction in `scattered`, the number of its lanes there.
    scatters: Vec<(usize, RaceFreeAccess)>,
    /// How many tiles and scattered lanes were left when the lists were last shortened. These outlast
    /// a barrier, since a loop is likely to make as many accesses before the next.
    distinct_tiles: usize,
    distinct_scattered: usize,
}

impl AccessList {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.bounds = AddressBounds::default();
        self.tiles.clear();
        self.scattered.clear();
        self.scatters.clear();
    }

    #[inline]
    pub(super) fn overlaps(&self, bounds: AddressBounds) -> bool {
        self.bounds.overlaps(bounds)
    }

    /// Returns `false` if the list is then too long, and must be flushed.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        pattern: &AccessPattern,
        bounds: AddressBounds,
        race_free: RaceFreeAccess,
        reach: Reach,
    ) -> bool {
        self.bounds.add(bounds);
        self.tiles
            .extend(pattern.tiles.iter().map(|&tile| (tile, race_free)));
        if !pattern.scattered.is_empty() {
            self.scattered.extend_from_slice(&pattern.scattered);
            self.scatters.push((pattern.scattered.len(), race_free));
        }
        let has_room = if reach < Reach::Block {
            self.tiles.len() < MAX_TILES && self.scattered.len() < MAX_SCATTERED
        } else {
            self.tiles.len() < MAX_TILES / EARLY_SHORTENING + 2 * self.distinct_tiles
                && self.scattered.len()
                    < MAX_SCATTERED / EARLY_SHORTENING + 2 * self.distinct_scattered
        };
        has_room || self.shorten(reach)
    }

    /// Drops what a loop has repeated, and returns whether that made enough room.
    #[cold]
    fn shorten(&mut self, reach: Reach) -> bool {
        drop_repeats(&mut self.tiles);
        if reach < Reach::Block {
            return self.tiles.len() <= MAX_TILES / 2 && self.scattered.len() < MAX_SCATTERED;
        }
        let mut scatters = Vec::from_iter(self.scatters());
        drop_repeats(&mut scatters);
        let scattered = Vec::from_iter(scatters.iter().map(|scatter| scatter.0)).concat();
        let counted = |(lanes, race_free): (&[_], _)| (lanes.len(), race_free);
        self.scatters = scatters.into_iter().map(counted).collect();
        self.scattered = scattered;
        self.distinct_tiles = self.tiles.len();
        self.distinct_scattered = self.scattered.len();
        self.tiles.len() <= MAX_TILES / 2 && self.scattered.len() <= MAX_SCATTERED_IN_PIPELINE
    }

    fn scatters(&self) -> impl Iterator<Item = (&[LaneAccess], RaceFreeAccess)> {
        let mut rest = self.scattered.as_slice();
        self.scatters.iter().map(move |&(count, race_free)| {
            let (lanes, others) = rest.split_at(count);
            rest = others;
            (lanes, race_free)
        })
    }

    /// Moves every listed access into the pages, of which the first starts at `origin`.
    pub(super) fn flush(
        &mut self,
        current: &CurrentAccess<'_>,
        pages: &mut [ShadowPage],
        origin: u64,
    ) {
        let page =
            |lane_access: &LaneAccess| ((lane_access.address - origin) / PAGE_BYTES) as usize;
        for (scattered, race_free) in self.scatters() {
            if let [only] = pages {
                only.insert_scattered_unchecked(current, scattered, race_free);
                continue;
            }
            for scattered in scattered.chunk_by(|a, b| page(a) == page(b)) {
                pages[page(&scattered[0])]
                    .insert_scattered_unchecked(current, scattered, race_free);
            }
        }
        for &(tile, race_free) in &self.tiles {
            for (page, run) in tile.runs().flat_map(|run| pieces(origin, run)) {
                pages[page].insert_unchecked(current, run, race_free);
            }
        }
        self.clear();
        self.distinct_tiles = 0;
        self.distinct_scattered = 0;
    }
}

/// Where the same lanes have made the same access several times, keeps only the last. Of stores it
/// keeps two, since the earlier races with a store of the later one's value.
fn drop_repeats<Addresses: Copy + Eq + Hash>(list: &mut Vec<(Addresses, RaceFreeAccess)>) {
    let mut counts = FxHashMap::default();
    list.reverse();
    list.retain(|&(addresses, race_free)| {
        let kind = race_free.shadow.kind();
        let key = (addresses, race_free.size, kind, race_free.replaces);
        let count = counts.entry(key).or_insert(0);
        *count += 1;
        *count <= if kind.writes() { 2 } else { 1 }
    });
    list.reverse();
}
