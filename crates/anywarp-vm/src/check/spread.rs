//! Where a batch's lanes point, in as few pieces as possible.

use std::ops::Range;

use crate::exec::{Batch, Block, Mask, Pattern, Simd, WARP};

/// Fewer adjoining lanes than this are cheaper to treat one by one.
const SHORTEST_RUN: u32 = 8;

/// The addresses of one batch. Each lane is in exactly one sweep or spot.
#[derive(Clone, Default)]
pub(super) struct Spread {
    pub sweeps: Vec<Sweep>,
    pub spots: Vec<Spot>,
}

/// One lane's access.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    pub address: u64,
    pub lane: u32,
}

/// Consecutive lanes at evenly spaced addresses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Run {
    pub address: u64,
    pub step: i64,
    pub lane: u32,
    pub count: u32,
}

/// Evenly spaced runs of consecutive lanes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sweep {
    pub first: Run,
    pub pitch: i64,
    pub rows: u32,
}

impl Spread {
    #[inline]
    pub(super) fn describe(&mut self, block: &Block<'_>, batch: &Batch, size: u8) {
        self.sweeps.clear();
        self.spots.clear();
        let (area, start) = (block.registers.bounds, batch.segment.start);
        let (first, dx, dy) = match batch.pattern {
            Pattern::Strided { first, dx, dy } => (first, dx, dy),
            Pattern::Scattered { origin } => return self.coalesce(block, start + origin, size),
        };
        let is_one_row = area.height == 1 || dy == dx * i64::from(area.width);
        let rows = if is_one_row { 1 } else { area.height };
        let first = Run {
            address: start + first,
            step: dx,
            lane: area.y * block.grid.shape.width + area.x,
            count: area.width * if is_one_row { area.height } else { 1 },
        };
        match (area.solid, is_one_row) {
            (true, _) => self.sweeps.push(Sweep {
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
    fn select(&mut self, run: Run, lanes: &Mask) {
        let origin = (run.address).wrapping_add_signed(-run.step * i64::from(run.lane));
        for warp in lanes.warps() {
            let first = origin.wrapping_add_signed(run.step * (warp * WARP) as i64);
            let address = |lane: usize| first.wrapping_add_signed(run.step * lane as i64);
            self.add_warp(warp, [lanes.warp(warp), u32::MAX], address, run.step);
        }
    }

    /// Adds the lanes of a strided batch that fill only some of its rectangle.
    #[inline(never)]
    fn select_from_rows(&mut self, block: &Block<'_>, batch: &Batch, step: i64) {
        let (lanes, simd) = (&block.registers.active, block.registers.simd);
        for warp in lanes.warps() {
            let links = links(simd, &block.grid.shape.x[warp], 1);
            let address =
                |lane| batch.segment.start + block.batch_offset(batch, warp * WARP + lane);
            self.add_warp(warp, [lanes.warp(warp), links], address, step);
        }
    }

    /// Finds the runs in a scattered batch.
    #[inline(never)]
    fn coalesce(&mut self, block: &Block<'_>, start: u64, size: u8) {
        let scatter = &block.scatter;
        block.registers.simd.run(
            self,
            #[inline(always)]
            |simd, spread| {
                for warp in scatter.lanes.warps() {
                    let (lanes, offsets) = (scatter.lanes.warp(warp), &scatter.offsets[warp]);
                    let links = if scatter.dense & 1 << warp != 0 {
                        u32::MAX
                    } else if starts_of_runs(lanes & lanes >> 1) == 0 {
                        0
                    } else {
                        links(simd, offsets, size.into())
                    };
                    let address = |lane: usize| start + u64::from(offsets[lane % WARP]);
                    spread.add_warp(warp, [lanes, links], address, size.into());
                }
            },
        );
    }

    /// `links` has a bit for each lane that is `step` below the next. Only active lanes have an address.
    #[inline(always)]
    fn add_warp(
        &mut self,
        warp: usize,
        [active, links]: [u32; 2],
        address: impl Fn(usize) -> u64,
        step: i64,
    ) {
        let base = (warp * WARP) as u32;
        let links = links & active & active >> 1;
        let (mut starts, mut loose) = (starts_of_runs(links), active);
        while starts != 0 {
            let lane = starts.trailing_zeros();
            let count = (links >> lane).trailing_ones() + 1;
            self.add_run(Run {
                address: address(lane as usize),
                step,
                lane: base + lane,
                count,
            });
            let members = u32::MAX >> (WARP as u32 - count) << lane;
            (starts, loose) = (starts & !members, loose & !members);
        }
        if loose == 0 {
            return;
        }
        let spot = |lane: usize| Spot {
            address: address(lane),
            lane: base + lane as u32,
        };
        // A range has an exact length, which spares a check of the capacity for each lane.
        if loose == u32::MAX {
            self.spots.extend((0..WARP).map(spot));
        } else {
            let count = 0..loose.count_ones();
            self.spots.extend(count.map(|_| {
                let lane = loose.trailing_zeros();
                loose &= loose - 1;
                spot(lane as usize)
            }));
        }
    }

    #[inline(always)]
    fn add_run(&mut self, run: Run) {
        if let Some(Sweep { first: last, .. }) = self.sweeps.last_mut()
            && (last.lane + last.count, last.spot(last.count).address) == (run.lane, run.address)
        {
            last.count += run.count;
            return;
        }
        self.sweeps.push(run.into());
    }

    /// Every lane, in no particular order.
    pub(super) fn each_spot(&self) -> impl Iterator<Item = Spot> {
        let swept = self
            .sweeps
            .iter()
            .flat_map(Sweep::runs)
            .flat_map(Run::spots);
        swept.chain(self.spots.iter().copied())
    }

    /// Every lane from the lowest, which is the order in which atomics take effect.
    pub(super) fn spots_by_lane(&mut self) -> &[Spot] {
        for run in self.sweeps.iter().flat_map(Sweep::runs) {
            self.spots.extend(run.spots());
        }
        self.sweeps.clear();
        self.spots.sort_unstable_by_key(|spot| spot.lane);
        &self.spots
    }

    pub(super) fn lanes(&self) -> Mask {
        let mut lanes = Mask::default();
        (self.each_spot()).for_each(|spot| lanes.insert(spot.lane as usize));
        lanes
    }

    /// Visits every byte: in ranges where they adjoin, and otherwise one access at a time.
    #[inline(always)]
    pub(super) fn for_each_piece(
        &self,
        size: u8,
        mut range: impl FnMut(Range<u64>),
        mut one: impl FnMut(u64),
    ) {
        for sweep in &self.sweeps {
            for run in sweep.compacted(size).runs() {
                if run.is_solid(size) {
                    range(run.hull(size));
                } else {
                    run.spots().for_each(|spot| one(spot.address));
                }
            }
        }
        self.spots.iter().for_each(|spot| one(spot.address));
    }
}

/// A bit for each lane from which enough are linked to be worth a run.
#[inline(always)]
fn starts_of_runs(links: u32) -> u32 {
    (0..SHORTEST_RUN - 1).fold(!0, |starts, shift| starts & links >> shift)
}

/// A bit for each lane whose value is `step` below the next lane's.
#[inline(always)]
fn links(simd: Simd, values: &[u32; WARP], step: u32) -> u32 {
    let mut adjoins = [0; WARP];
    for lane in 0..WARP - 1 {
        let (own, next) = (values[lane], values[lane + 1]);
        adjoins[lane] = u32::from(next > own) & u32::from(next.wrapping_sub(own) == step);
    }
    simd.pack(&adjoins)
}

impl Spot {
    #[inline(always)]
    pub(super) fn run(self) -> Run {
        Run {
            address: self.address,
            step: 0,
            lane: self.lane,
            count: 1,
        }
    }
}

impl Run {
    #[inline(always)]
    pub(super) fn spot(&self, index: u32) -> Spot {
        let distance = self.step * i64::from(index);
        Spot {
            address: self.address.wrapping_add_signed(distance),
            lane: self.lane + index,
        }
    }

    #[inline(always)]
    pub(super) fn spots(self) -> impl Iterator<Item = Spot> + Clone {
        (0..self.count).map(move |index| self.spot(index))
    }

    /// From the lowest byte to past the highest.
    #[inline(always)]
    pub(super) fn hull(&self, size: u8) -> Range<u64> {
        let last = self.spot(self.count - 1).address;
        self.address.min(last)..self.address.max(last) + u64::from(size)
    }

    /// Whether the lanes touch every byte of their hull.
    #[inline(always)]
    pub(super) fn is_solid(&self, size: u8) -> bool {
        self.step.unsigned_abs() <= size.into()
    }
}

impl From<Run> for Sweep {
    fn from(first: Run) -> Self {
        Self {
            first,
            pitch: 0,
            rows: 1,
        }
    }
}

impl Sweep {
    #[inline(always)]
    fn run(&self, row: u32) -> Run {
        let (first, distance) = (self.first, self.pitch * i64::from(row));
        Run {
            address: first.address.wrapping_add_signed(distance),
            lane: first.lane + row * first.count,
            ..first
        }
    }

    #[inline(always)]
    pub(super) fn runs(&self) -> impl Iterator<Item = Run> {
        (0..self.rows).map(|row| self.run(row))
    }

    #[inline(always)]
    pub(super) fn hull(&self, size: u8) -> Range<u64> {
        let (first, last) = (self.first.hull(size), self.run(self.rows - 1).hull(size));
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

    /// A sweep over the same bytes, with lanes that mean nothing, whose runs are the longest.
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
