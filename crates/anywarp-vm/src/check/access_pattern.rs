//! The addresses of one instruction's lanes, in as few pieces as possible.
//!
//! The checks cost time for each piece, and not for each lane. `a[tid]` is one [`StridedRun`],
//! `a[y * pitch + x]` is one [`StridedTile`], and only a true gather needs a [`LaneAccess`] for
//! each lane.

use std::ops::Range;

use crate::exec::{Batch, Block, Mask, Pattern, Simd, WARP};

/// Fewer adjoining lanes than this are cheaper to treat one by one.
const SHORTEST_RUN: u32 = 8;

/// The addresses of one batch. Each lane is either in exactly one tile, or in `scattered`.
#[derive(Clone, Default)]
pub(super) struct AccessPattern {
    pub tiles: Vec<StridedTile>,
    pub scattered: Vec<LaneAccess>,
}

/// One lane's access.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LaneAccess {
    pub address: u64,
    pub lane: u32,
}

/// Consecutive lanes at evenly spaced addresses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct StridedRun {
    pub address: u64,
    pub step: i64,
    pub lane: u32,
    pub count: u32,
}

/// Evenly spaced runs of consecutive lanes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct StridedTile {
    pub first: StridedRun,
    pub pitch: i64,
    pub rows: u32,
}

impl AccessPattern {
    /// Replaces the contents with the addresses of `batch`, whose lanes each access `size` bytes.
    #[inline]
    pub(super) fn describe(&mut self, block: &Block<'_>, batch: &Batch, size: u8) {
        self.tiles.clear();
        self.scattered.clear();
        let area = block.registers.bounds;
        let start = batch.segment.start;
        let (first, dx, dy) = match batch.pattern {
            Pattern::Strided { first, dx, dy } => (first, dx, dy),
            Pattern::Scattered { origin } => return self.coalesce(block, start + origin, size),
        };
        let is_one_row = area.height == 1 || dy == dx * i64::from(area.width);
        let rows = if is_one_row { 1 } else { area.height };
        let first = StridedRun {
            address: start + first,
            step: dx,
            lane: area.y * block.grid.shape.width + area.x,
            count: area.width * if is_one_row { area.height } else { 1 },
        };
        match (area.solid, is_one_row) {
            (true, _) => self.tiles.push(StridedTile {
                first,
                pitch: dy,
                rows,
            }),
            (false, true) => self.select(first, &block.registers.active),
            (false, false) => self.select_from_rows(block, batch, dx),
        }
    }

    /// Adds some of a run's lanes.
    #[inline(never)]
    fn select(&mut self, run: StridedRun, lanes: &Mask) {
        let origin = run
            .address
            .wrapping_add_signed(-run.step * i64::from(run.lane));
        for warp in lanes.warps() {
            let first = origin.wrapping_add_signed(run.step * (warp * WARP) as i64);
            let address = |lane: usize| first.wrapping_add_signed(run.step * lane as i64);
            self.add_warp(warp, lanes.warp(warp), u32::MAX, address, run.step);
        }
    }

    /// Adds the lanes of a strided batch that fill only some of its rectangle.
    #[inline(never)]
    fn select_from_rows(&mut self, block: &Block<'_>, batch: &Batch, step: i64) {
        let lanes = &block.registers.active;
        let simd = block.registers.simd;
        for warp in lanes.warps() {
            let links = links(simd, &block.grid.shape.x[warp], 1);
            let address =
                |lane| batch.segment.start + block.batch_offset(batch, warp * WARP + lane);
            self.add_warp(warp, lanes.warp(warp), links, address, step);
        }
    }

    /// Finds the runs in a scattered batch.
    #[inline(never)]
    fn coalesce(&mut self, block: &Block<'_>, start: u64, size: u8) {
        let scatter = &block.scatter;
        block.registers.simd.run(
            self,
            #[inline(always)]
            |simd, pattern| {
                for warp in scatter.lanes.warps() {
                    let lanes = scatter.lanes.warp(warp);
                    let offsets = &scatter.offsets[warp];
                    let address = |lane: usize| start + u64::from(offsets[lane % WARP]);
                    let is_dense = scatter.dense & 1 << warp != 0;
                    let is_broadcast = || offsets.iter().all(|&offset| offset == offsets[0]);
                    if !is_dense && lanes == u32::MAX && is_broadcast() {
                        pattern.add_warp(warp, lanes, u32::MAX, address, 0);
                        continue;
                    }
                    let links = if is_dense {
                        u32::MAX
                    } else if starts_of_runs(lanes & lanes >> 1) == 0 {
                        0
                    } else {
                        links(simd, offsets, size.into())
                    };
                    pattern.add_warp(warp, lanes, links, address, size.into());
                }
            },
        );
    }

    /// Adds the `active` lanes of a warp. `links` has a bit for each lane whose address is `step`
    /// below the next lane's. `address` may be called only for active lanes.
    #[inline(always)]
    fn add_warp(
        &mut self,
        warp: usize,
        active: u32,
        links: u32,
        address: impl Fn(usize) -> u64,
        step: i64,
    ) {
        let base = (warp * WARP) as u32;
        let links = links & active & active >> 1;
        let mut starts = starts_of_runs(links);
        let mut loose = active;
        while starts != 0 {
            let lane = starts.trailing_zeros();
            let count = (links >> lane).trailing_ones() + 1;
            self.add_run(StridedRun {
                address: address(lane as usize),
                step,
                lane: base + lane,
                count,
            });
            let members = u32::MAX >> (WARP as u32 - count) << lane;
            starts &= !members;
            loose &= !members;
        }
        if loose == 0 {
            return;
        }
        let lane_access = |lane: usize| LaneAccess {
            address: address(lane),
            lane: base + lane as u32,
        };
        // A range has an exact length, which spares a check of the capacity for each lane.
        if loose == u32::MAX {
            self.scattered.extend((0..WARP).map(lane_access));
        } else {
            let count = 0..loose.count_ones();
            self.scattered.extend(count.map(|_| {
                let lane = loose.trailing_zeros();
                loose &= loose - 1;
                lane_access(lane as usize)
            }));
        }
    }

    #[inline(always)]
    fn add_run(&mut self, run: StridedRun) {
        if let Some(StridedTile { first: last, .. }) = self.tiles.last_mut()
            && last.step == run.step
            && last.lane + last.count == run.lane
            && last.lane_access(last.count).address == run.address
        {
            last.count += run.count;
            return;
        }
        self.tiles.push(run.into());
    }

    /// Drops the accesses of all other lanes.
    pub(super) fn retain(&mut self, lanes: &Mask) {
        self.scattered
            .retain(|lane_access| lanes.contains(lane_access.lane as usize));
        for tile in std::mem::take(&mut self.tiles) {
            for run in tile.runs() {
                let mut members = Mask::first_lanes((run.lane + run.count) as usize);
                members.remove(&Mask::first_lanes(run.lane as usize));
                self.select(run, &members.split_off(lanes));
            }
        }
    }

    /// Every lane, in no particular order.
    pub(super) fn lane_accesses(&self) -> impl Iterator<Item = LaneAccess> {
        let swept = self
            .tiles
            .iter()
            .flat_map(StridedTile::runs)
            .flat_map(StridedRun::lane_accesses);
        swept.chain(self.scattered.iter().copied())
    }

    /// Every lane from the lowest, which is the order in which atomics take effect.
    pub(super) fn sorted_by_lane(&mut self) -> &[LaneAccess] {
        for run in self.tiles.iter().flat_map(StridedTile::runs) {
            self.scattered.extend(run.lane_accesses());
        }
        self.tiles.clear();
        self.scattered
            .sort_unstable_by_key(|lane_access| lane_access.lane);
        &self.scattered
    }

    pub(super) fn lanes(&self) -> Mask {
        let mut lanes = Mask::default();
        let end = |tile: &StridedTile| tile.first.lane + tile.rows * tile.first.count;
        for tiles in self.tiles.chunk_by(|a, b| end(a) == b.first.lane) {
            let last = &tiles[tiles.len() - 1];
            lanes.insert_range(tiles[0].first.lane as usize..end(last) as usize);
        }
        let warp_of = |lane_access: &LaneAccess| lane_access.lane as usize / WARP;
        for scattered in self.scattered.chunk_by(|a, b| warp_of(a) == warp_of(b)) {
            let warp = warp_of(&scattered[0]);
            let bit = |lane_access: &LaneAccess| 1 << (lane_access.lane as usize % WARP);
            let members = scattered.iter().map(bit).fold(0, |all, bit| all | bit);
            lanes.set_warp(warp, lanes.warp(warp) | members);
        }
        lanes
    }

    /// Whether the lanes are only tiles, or only scattered, and each of those lies above the one
    /// before. No two lanes then touch one byte.
    pub(super) fn ascends(&self, size: u8) -> bool {
        let below = |a: &StridedTile, b: &StridedTile| a.bounds(size).end <= b.bounds(size).start;
        (self.tiles.is_empty() || self.scattered.is_empty())
            && self.tiles.iter().all(|tile| tile.is_one_to_one(size))
            && self.tiles.is_sorted_by(below)
            && self.scattered.is_sorted_by(|a, b| a.address < b.address)
    }

    /// The address, if all lanes have the same.
    pub(super) fn only_address(&self) -> Option<u64> {
        let address = self.lane_accesses().next()?.address;
        let is_there = |tile: &StridedTile| tile.bounds(1) == (address..address + 1);
        let mut scattered = self.scattered.iter();
        let is_only = self.tiles.iter().all(is_there)
            && scattered.all(|lane_access| lane_access.address == address);
        is_only.then_some(address)
    }

    /// Visits every byte: in ranges where they adjoin, and otherwise one access at a time.
    #[inline(always)]
    pub(super) fn for_each_piece(
        &self,
        size: u8,
        mut range: impl FnMut(Range<u64>),
        mut one: impl FnMut(u64),
    ) {
        for tile in &self.tiles {
            for run in tile.compacted(size).runs() {
                if run.is_solid(size) {
                    range(run.bounds(size));
                } else {
                    run.lane_accesses()
                        .for_each(|lane_access| one(lane_access.address));
                }
            }
        }
        self.scattered
            .iter()
            .for_each(|lane_access| one(lane_access.address));
    }
}

/// A bit for each lane that starts `SHORTEST_RUN` linked lanes.
#[inline(always)]
fn starts_of_runs(links: u32) -> u32 {
    (0..SHORTEST_RUN - 1).fold(!0, |starts, shift| starts & links >> shift)
}

/// A bit for each lane whose value is `step` below the next lane's.
#[inline(always)]
fn links(simd: Simd, values: &[u32; WARP], step: u32) -> u32 {
    let mut adjoins = [0; WARP];
    for lane in 0..WARP - 1 {
        let own = values[lane];
        let next = values[lane + 1];
        adjoins[lane] = u32::from(next > own) & u32::from(next.wrapping_sub(own) == step);
    }
    simd.pack(&adjoins)
}

impl LaneAccess {
    #[inline(always)]
    pub(super) fn run(self) -> StridedRun {
        StridedRun {
            address: self.address,
            step: 0,
            lane: self.lane,
            count: 1,
        }
    }
}

impl StridedRun {
    #[inline(always)]
    pub(super) fn lane_access(&self, index: u32) -> LaneAccess {
        let distance = self.step * i64::from(index);
        LaneAccess {
            address: self.address.wrapping_add_signed(distance),
            lane: self.lane + index,
        }
    }

    #[inline(always)]
    pub(super) fn lane_accesses(self) -> impl Iterator<Item = LaneAccess> + Clone {
        (0..self.count).map(move |index| self.lane_access(index))
    }

    /// From the lowest byte to past the highest.
    #[inline(always)]
    pub(super) fn bounds(&self, size: u8) -> Range<u64> {
        let last = self.lane_access(self.count - 1).address;
        self.address.min(last)..self.address.max(last) + u64::from(size)
    }

    /// Whether the lanes touch every byte within their bounds.
    #[inline(always)]
    pub(super) fn is_solid(&self, size: u8) -> bool {
        self.step.unsigned_abs() <= size.into()
    }
}

impl From<StridedRun> for StridedTile {
    fn from(first: StridedRun) -> Self {
        Self {
            first,
            pitch: 0,
            rows: 1,
        }
    }
}

impl StridedTile {
    #[inline(always)]
    fn run(&self, row: u32) -> StridedRun {
        let first = self.first;
        let distance = self.pitch * i64::from(row);
        StridedRun {
            address: first.address.wrapping_add_signed(distance),
            lane: first.lane + row * first.count,
            ..first
        }
    }

    #[inline(always)]
    pub(super) fn runs(&self) -> impl Iterator<Item = StridedRun> {
        (0..self.rows).map(|row| self.run(row))
    }

    #[inline(always)]
    pub(super) fn bounds(&self, size: u8) -> Range<u64> {
        let first = self.first.bounds(size);
        let last = self.run(self.rows - 1).bounds(size);
        first.start.min(last.start)..first.end.max(last.end)
    }

    /// Whether the lanes surely touch no byte twice.
    #[inline(always)]
    pub(super) fn is_one_to_one(&self, size: u8) -> bool {
        let across = (self.first.step.unsigned_abs(), u64::from(self.first.count));
        let down = (self.pitch.unsigned_abs(), u64::from(self.rows));
        let nests = |(step, count): (u64, u64), (outer, times): (u64, u64)| {
            (count == 1 || step > 0)
                && (times == 1 || outer >= step * (count - 1) + u64::from(size))
        };
        nests(across, down) || nests(down, across)
    }

    /// A tile over the same bytes, with runs that are as long as possible. Its lane numbers mean
    /// nothing.
    #[inline(always)]
    pub(super) fn compacted(mut self, size: u8) -> Self {
        if self.pitch.unsigned_abs() == size.into() && self.first.step.unsigned_abs() != size.into()
        {
            std::mem::swap(&mut self.pitch, &mut self.first.step);
            std::mem::swap(&mut self.rows, &mut self.first.count);
        }
        if self.pitch == 0 {
            self.rows = 1;
        }
        self
    }
}
