//! Happens-before, as one block's threads know it ("causality order" in the PTX ISA).
//!
//! What a thread knows has four layers, from the cheapest: the block's last barrier, its warp's
//! `__syncwarp`s, a clock that the whole block shares, and a clock of its own. Only fences,
//! releases, acquires and barriers of part of a block ever build a clock.
//!
//! A thread that has exited counts as arriving at whatever would have waited for it.

mod fences;

use std::collections::HashMap;

use self::fences::{Lane, Pool};
use super::clock::{Clock, WarpTimes, raise};
use super::stamp::{Layout, Stamp, Time};
use crate::exec::{Bits, Mask, WARP};

pub(super) use fences::Exchange;

/// What has been released through each address, and not since overwritten.
pub(super) type Released = HashMap<u64, Clock>;

pub(super) struct Order {
    pub layout: Layout,
    blocks: u64,
    threads: usize,
    block: u64,
    now: Time,
    /// Whether an access has the current time, so that the next synchronisation must advance it.
    is_stamped: bool,
    /// Every thread knows the block's accesses before this time.
    floor: Time,
    /// The same within each warp.
    warp_floors: [Time; WARP],
    /// What each lane knows of its warp's others. Empty until part of a warp synchronises.
    neighbours: Vec<WarpTimes>,
    /// What every thread has learnt.
    common: Clock,
    /// Empty until a thread fences, acquires or releases.
    lanes: Vec<Lane>,
    /// The lanes that may have a clock of their own.
    informed: Mask,
    /// The lanes that have fenced or observed something since the block's last barrier.
    unpooled: Mask,
    /// What the lanes had observed, and had fenced, by then.
    pool: Pool,
    /// When all threads last ran one fence together, which is quicker to pool.
    all_fenced: [Time; 2],
    /// What threads of this block have released for one another.
    released: Released,
    /// What warps that arrived at a barrier without waiting brought to it, by barrier and warp.
    arrivals: HashMap<(usize, usize), Clock>,
}

/// What a thread knew at some time, leaving out its own accesses.
struct View {
    time: Time,
    floor: Time,
    neighbours: WarpTimes,
    clocks: [Clock; 2],
}

impl Order {
    pub(super) fn new(layout: Layout, blocks: u64, threads: usize) -> Self {
        Self {
            layout,
            blocks,
            threads,
            block: 0,
            now: 1,
            is_stamped: false,
            floor: 0,
            warp_floors: [0; WARP],
            neighbours: Vec::new(),
            common: Clock::default(),
            lanes: Vec::new(),
            informed: Mask::default(),
            unpooled: Mask::default(),
            pool: Pool::default(),
            all_fenced: [0; 2],
            released: Released::new(),
            arrivals: HashMap::new(),
        }
    }

    pub(super) fn start(&mut self, block: u64) {
        (self.block, self.now, self.is_stamped) = (block, 1, false);
        (self.floor, self.warp_floors) = (0, [0; WARP]);
        if !self.lanes.is_empty() {
            (self.common, self.informed, self.unpooled, self.pool) = Default::default();
            self.lanes.clear();
            self.all_fenced = [0; 2];
        }
        self.neighbours.clear();
        self.released.clear();
        self.arrivals.clear();
    }

    /// The time of an access that is made now; `None` once stamps cannot hold it.
    #[inline(always)]
    pub(super) fn time_for_access(&mut self) -> Option<Time> {
        self.is_stamped = true;
        (self.now <= self.layout.last_time()).then_some(self.now)
    }

    #[inline(always)]
    pub(super) fn floor(&self) -> Time {
        self.floor
    }

    #[inline(always)]
    pub(super) fn warp_floor(&self, warp: usize) -> Time {
        self.warp_floors[warp]
    }

    /// Whether an access happens before whatever `lane` does next.
    #[inline(always)]
    pub(super) fn precedes(&self, stamp: Stamp, lane: usize) -> bool {
        let (block, time) = (self.layout.block(stamp), self.layout.time(stamp));
        let other = stamp.lane();
        if block == self.block {
            if other == lane || time < self.floor {
                return true;
            }
            let met = |times: &WarpTimes| time < times[other % WARP];
            if other / WARP == lane / WARP
                && (time < self.warp_floors[lane / WARP % WARP]
                    || self.neighbours.get(lane).is_some_and(met))
            {
                return true;
            }
        }
        let knows = |clock: &Clock| clock.knows(block, other, time);
        (self.lanes.get(lane)).is_some_and(|own| knows(&self.common) || knows(&own.clock))
    }

    /// Whether everything that a block did at a stamp's time happens before all that this one does next.
    #[inline]
    pub(super) fn all_precede(&self, stamp: Stamp) -> bool {
        let (block, time) = (self.layout.block(stamp), self.layout.time(stamp));
        (block == self.block && time < self.floor)
            || (self.common.block(block)).is_some_and(|leaf| time < leaf.floor)
    }

    /// Whether one access happens before all that this block does next.
    #[inline]
    pub(super) fn precedes_block(&self, stamp: Stamp) -> bool {
        let (block, time) = (self.layout.block(stamp), self.layout.time(stamp));
        (block == self.block && time < self.floor) || self.common.knows(block, stamp.lane(), time)
    }

    /// A time after every access so far, and not after any to come.
    #[inline]
    fn tick(&mut self) -> Time {
        let step = std::mem::take(&mut self.is_stamped);
        self.now = self.now.saturating_add(step.into());
        self.now
    }

    /// A barrier for the whole block.
    #[inline]
    pub(super) fn sync_block(&mut self) {
        self.floor = self.tick();
        if !self.unpooled.is_empty() {
            let lanes = std::mem::take(&mut self.unpooled);
            let mut pool = std::mem::take(&mut self.pool);
            for (fenced, time) in pool.fenced.iter_mut().zip(self.all_fenced) {
                if time > 0 {
                    fenced.join(&self.own_clock(time, 0, [0; WARP]));
                }
            }
            self.pool = self.add_to_pool(pool, &lanes, self.all_fenced);
        }
        if !self.informed.is_empty() {
            let mut last = Clock::default();
            for lane in std::mem::take(&mut self.informed).lanes() {
                let clock = std::mem::take(&mut self.lanes[lane].clock);
                if !clock.is(&last) {
                    self.common.join(&clock);
                    last = clock;
                }
            }
        }
    }

    /// Orders the `party` lanes of a warp with one another.
    pub(super) fn sync_warp(&mut self, warp: usize, party: u32, is_whole: bool) {
        let (time, base) = (self.tick(), warp * WARP);
        if is_whole {
            self.warp_floors[warp] = time;
        } else {
            self.neighbours.resize(self.threads, [0; WARP]);
            let mut times = [0; WARP];
            Bits(party).for_each(|lane| raise(&mut times, &self.neighbours[base + lane]));
            Bits(party).for_each(|lane| times[lane] = time);
            Bits(party).for_each(|lane| self.neighbours[base + lane] = times);
        }
        self.exchange_values(warp, party);
    }

    /// Lanes that exchange values do not order their own accesses. But what one has acquired comes
    /// with its value, as cooperative groups assume, and they can fence for one another.
    #[inline]
    pub(super) fn exchange_values(&mut self, warp: usize, party: u32) {
        if self.unpooled.warp(warp) & party != 0 {
            let lanes = Mask::of_warp(warp, party);
            self.share_pool(&lanes, &lanes);
        }
        if self.informed.warp(warp) & party != 0 {
            let clock = self.clock_of_lanes(warp, party);
            Bits(party).for_each(|lane| self.lanes[warp * WARP + lane].clock.assign(&clock));
            (self.informed).set_warp(warp, self.informed.warp(warp) | party);
        }
    }

    /// Notes lanes of a warp that arrive at a barrier and do not wait.
    pub(super) fn arrive(&mut self, id: usize, warp: usize, party: u32) {
        let clock = self.knowledge_of_lanes(warp, party);
        self.arrivals.entry((id, warp)).or_default().join(&clock);
    }

    /// Opens a barrier for part of the block. `waited` includes the exited lanes of its warps.
    pub(super) fn pass(&mut self, id: usize, arrived: &Mask, waited: &Mask) {
        let mut clock = Clock::default();
        for warp in arrived.warps() {
            clock.join(&self.arrivals.remove(&(id, warp)).unwrap_or_default());
            if waited.warp(warp) != 0 {
                clock.join(&self.knowledge_of_lanes(warp, waited.warp(warp)));
            }
        }
        self.populate();
        for lane in waited.lanes() {
            self.lanes[lane].clock = clock.clone();
        }
        self.informed.add(waited);
        self.share_pool(arrived, waited);
    }

    fn view(&self, lane: usize, time: Time) -> View {
        let mut neighbours = [self.warp_floors[lane / WARP]; WARP];
        if let Some(times) = self.neighbours.get(lane) {
            raise(&mut neighbours, times);
        }
        let own = self.lanes.get(lane).map(|own| own.clock.clone());
        View {
            time,
            floor: self.floor,
            neighbours,
            clocks: [self.common.clone(), own.unwrap_or_default()],
        }
    }

    /// Knowledge of this block only: all up to `floor`, and more of one warp.
    pub(super) fn own_clock(&self, floor: Time, warp: usize, times: WarpTimes) -> Clock {
        Clock::of(self.blocks, self.block, floor, warp, times)
    }

    /// A view, with the accesses that the `party` lanes had made by then.
    fn clock_of_view(&self, view: &View, warp: usize, party: u32) -> Clock {
        let mut times = view.neighbours;
        Bits(party).for_each(|lane| times[lane] = view.time);
        let mut clock = self.own_clock(view.floor, warp, times);
        view.clocks.iter().for_each(|known| clock.join(known));
        clock
    }

    /// All that some lanes of a warp have done and know.
    fn knowledge_of_lanes(&mut self, warp: usize, party: u32) -> Clock {
        let (time, base) = (self.tick(), warp * WARP);
        let mut view = self.view(base + party.trailing_zeros() as usize, time);
        for times in Bits(party).filter_map(|lane| self.neighbours.get(base + lane)) {
            raise(&mut view.neighbours, times);
        }
        view.clocks[1] = self.clock_of_lanes(warp, party);
        self.clock_of_view(&view, warp, party)
    }

    /// The join of some lanes' own clocks.
    fn clock_of_lanes(&self, warp: usize, party: u32) -> Clock {
        let mut clock = Clock::default();
        for lane in Bits(party & self.informed.warp(warp)) {
            clock.join(&self.lanes[warp * WARP + lane].clock);
        }
        clock
    }
}
