//! The happens-before relation as one block's threads know it ("causality order" in the PTX ISA).
//!
//! A vector clock for each thread would be too slow, so what a thread knows is kept in four layers.
//! [`HappensBefore::precedes`] tries them from the cheapest:
//!
//! 1. The *floor* is the epoch of the block's last barrier. Most kernels need nothing else.
//! 2. Each warp has a floor for its last `__syncwarp`. If only part of a warp synchronises, each
//!    lane also gets an epoch for every lane of its warp.
//! 3. One vector clock holds what every thread of the block has acquired.
//! 4. Each thread has a clock for what only it has acquired. A barrier merges these into layer 3.
//!
//! Only fences, releases, acquires and barriers for part of a block ever build a vector clock. A
//! thread that has exited counts as arriving at whatever would have waited for it.

mod cluster;
mod exchanges;
mod fences;
mod warpgroup;

use rustc_hash::FxHashMap;

use self::exchanges::ExchangedLoads;
use self::fences::{PooledClocks, ThreadClocks};
use super::shadow_word::{Epoch, ShadowLayout, ShadowWord};
use super::vector_clock::{VectorClock, WarpEpochs, raise};
use crate::exec::{Bits, Mask, WARP};

pub(super) use fences::StrongAccess;

/// For each address, the clock that has been released through it since it was last overwritten.
pub(super) type ReleaseClocks = FxHashMap<u64, VectorClock>;

/// What the threads of one block know to have happened before their next access.
pub(super) struct HappensBefore {
    pub layout: ShadowLayout,
    blocks: u64,
    threads: usize,
    block: u64,
    now: Epoch,
    /// Whether any access has the current epoch. If so, the next synchronisation starts a new one.
    is_epoch_used: bool,
    /// The block's accesses before this epoch happen before whatever any of its threads does next.
    floor: Epoch,
    /// For each warp, the same bound on its own accesses.
    warp_floors: [Epoch; WARP],
    /// For each lane, the same bound on each lane of its warp. It is empty until part of a warp
    /// synchronises.
    warp_epochs: Vec<WarpEpochs>,
    /// What every thread of the block has acquired.
    common: VectorClock,
    /// The clocks of each thread. It is empty until a thread fences, acquires or releases.
    lanes: Vec<ThreadClocks>,
    /// The lanes that may have a clock of their own.
    with_own_clock: Mask,
    /// The lanes that have fenced or observed something since the block's last barrier.
    unpooled: Mask,
    /// What all lanes had observed, and had fenced, by the block's last barrier.
    pool: PooledClocks,
    /// For each scope, the epoch at which all threads last ran one fence together. One floor then
    /// stands for all of their accesses, which makes pooling cheaper.
    block_fence_epochs: [Epoch; 2],
    /// What threads of this block have released for one another.
    released: ReleaseClocks,
    /// The clocks of warps that arrived at a barrier without waiting, by barrier and warp.
    arrivals: FxHashMap<(usize, usize), VectorClock>,
    exchanged: ExchangedLoads,
}

/// What a thread knew at some epoch, leaving out its own accesses. It is cheaper to take than a
/// vector clock, and can be turned into one later.
struct Snapshot {
    epoch: Epoch,
    floor: Epoch,
    warp_epochs: WarpEpochs,
    /// The block's common clock, and the thread's own.
    clocks: [VectorClock; 2],
}

impl HappensBefore {
    pub(super) fn new(layout: ShadowLayout, blocks: u64, threads: usize) -> Self {
        Self {
            layout,
            blocks,
            threads,
            block: 0,
            now: 1,
            is_epoch_used: false,
            floor: 0,
            warp_floors: [0; WARP],
            warp_epochs: Vec::new(),
            common: VectorClock::default(),
            lanes: Vec::new(),
            with_own_clock: Mask::default(),
            unpooled: Mask::default(),
            pool: PooledClocks::default(),
            block_fence_epochs: [0; 2],
            released: ReleaseClocks::default(),
            arrivals: FxHashMap::default(),
            exchanged: ExchangedLoads::default(),
        }
    }

    /// Resets the state for a new block.
    pub(super) fn start(&mut self, block: u64) {
        self.block = block;
        self.now = 1;
        self.is_epoch_used = false;
        self.floor = 0;
        self.warp_floors = [0; WARP];
        if !self.lanes.is_empty() {
            self.common = VectorClock::default();
            self.with_own_clock = Mask::default();
            self.unpooled = Mask::default();
            self.pool = PooledClocks::default();
            self.lanes.clear();
            self.block_fence_epochs = [0; 2];
        }
        self.warp_epochs.clear();
        self.released.clear();
        self.arrivals.clear();
        self.exchanged.clear();
    }

    /// The epoch of an access that is made now, or `None` once a shadow word cannot hold it.
    #[inline(always)]
    pub(super) fn epoch_for_access(&mut self) -> Option<Epoch> {
        self.is_epoch_used = true;
        (self.now <= self.layout.last_epoch()).then_some(self.now)
    }

    #[inline(always)]
    pub(super) fn floor(&self) -> Epoch {
        self.floor
    }

    #[inline(always)]
    pub(super) fn warp_floor(&self, warp: usize) -> Epoch {
        self.warp_floors[warp]
    }

    /// Whether an access happens before whatever `lane` does next.
    #[inline(always)]
    pub(super) fn precedes(&self, shadow: ShadowWord, lane: usize) -> bool {
        let block = self.layout.block(shadow);
        let epoch = self.layout.epoch(shadow);
        let other = shadow.lane();
        if block == self.block {
            if other == lane || epoch < self.floor {
                return true;
            }
            let met = |epochs: &WarpEpochs| epoch < epochs[other % WARP];
            if other / WARP == lane / WARP
                && (epoch < self.warp_floors[lane / WARP % WARP]
                    || self.warp_epochs.get(lane).is_some_and(met)
                    || (shadow.kind().is_exchanged_read() && self.was_exchanged(shadow, lane)))
            {
                return true;
            }
        }
        let knows = |clock: &VectorClock| clock.knows(block, other, epoch);
        self.lanes
            .get(lane)
            .is_some_and(|own| knows(&self.common) || knows(&own.clock))
    }

    /// Whether every access with this shadow word's block and epoch, by any lane, happens before
    /// whatever any thread of this block does next.
    #[inline]
    pub(super) fn all_precede(&self, shadow: ShadowWord) -> bool {
        let block = self.layout.block(shadow);
        let epoch = self.layout.epoch(shadow);
        (block == self.block && epoch < self.floor) || self.common.knows_block(block, epoch)
    }

    /// Whether all that the `earlier` lanes of this block did up to the end of `epoch` surely
    /// happens before whatever each of the `later` lanes does next.
    pub(super) fn lanes_precede(&self, earlier: &Mask, epoch: Epoch, later: &Mask) -> bool {
        let unknown_to_block = self.common.unknown(self.block, earlier, epoch);
        if epoch < self.floor || unknown_to_block.is_empty() {
            return true;
        }
        let empty = VectorClock::default();
        let mut last = &empty;
        let mut unknown = unknown_to_block.clone();
        later.lanes().all(|lane| {
            let clock = self.lanes.get(lane).map_or(&empty, |own| &own.clock);
            if !clock.is(last) {
                unknown = clock.unknown(self.block, &unknown_to_block, epoch);
                last = clock;
            }
            let warp = lane / WARP;
            unknown.warp_bits() & !(1 << warp) == 0
                && (unknown.warp(warp) & !(1 << (lane % WARP)) == 0
                    || epoch < self.warp_floors[warp])
        })
    }

    /// The relation of the same block, had its threads never synchronised.
    pub(super) fn without_order(&self) -> Self {
        Self {
            block: self.block,
            ..Self::new(self.layout, self.blocks, self.threads)
        }
    }

    /// Whether one access happens before all that this block does next.
    #[inline]
    pub(super) fn precedes_block(&self, shadow: ShadowWord) -> bool {
        let block = self.layout.block(shadow);
        let epoch = self.layout.epoch(shadow);
        (block == self.block && epoch < self.floor)
            || self.common.knows(block, shadow.lane(), epoch)
    }

    /// Returns an epoch that is above that of every access so far, and not above that of any to
    /// come.
    #[inline]
    fn tick(&mut self) -> Epoch {
        let step = std::mem::take(&mut self.is_epoch_used);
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
            for (fenced, epoch) in pool.fenced.iter_mut().zip(self.block_fence_epochs) {
                if epoch > 0 {
                    fenced.join(&self.own_clock(epoch, 0, [0; WARP]));
                }
            }
            self.pool = self.add_to_pool(pool, &lanes, self.block_fence_epochs);
        }
        if !self.with_own_clock.is_empty() {
            let mut last = VectorClock::default();
            for lane in std::mem::take(&mut self.with_own_clock).lanes() {
                let clock = std::mem::take(&mut self.lanes[lane].clock);
                if !clock.is(&last) {
                    self.common.join(&clock);
                    last = clock;
                }
            }
        }
    }

    /// Orders the `members` of a warp with one another. `is_whole` says that they are all of it.
    pub(super) fn sync_warp(&mut self, warp: usize, members: u32, is_whole: bool) {
        let epoch = self.tick();
        let base = warp * WARP;
        if is_whole {
            self.warp_floors[warp] = epoch;
        } else {
            self.warp_epochs.resize(self.threads, [0; WARP]);
            let mut epochs = [0; WARP];
            Bits(members).for_each(|lane| raise(&mut epochs, &self.warp_epochs[base + lane]));
            Bits(members).for_each(|lane| epochs[lane] = epoch);
            Bits(members).for_each(|lane| self.warp_epochs[base + lane] = epochs);
        }
        self.exchange_values(warp, members);
    }

    /// Handles a shuffle or a vote. It does not order the accesses of its lanes. But what one lane
    /// has acquired comes with its value, as cooperative groups assume, and one lane can then fence
    /// for the others.
    #[inline]
    pub(super) fn exchange_values(&mut self, warp: usize, members: u32) {
        if self.unpooled.warp(warp) & members != 0 {
            let lanes = Mask::of_warp(warp, members);
            self.share_pool(&lanes, &lanes);
        }
        if self.with_own_clock.warp(warp) & members != 0 {
            let clock = self.clock_of_lanes(warp, members);
            Bits(members).for_each(|lane| self.lanes[warp * WARP + lane].clock.assign(&clock));
            self.with_own_clock
                .set_warp(warp, self.with_own_clock.warp(warp) | members);
        }
    }

    /// Notes lanes of a warp that arrive at a barrier and do not wait.
    pub(super) fn arrive(&mut self, id: usize, warp: usize, members: u32) {
        let clock = self.release_clock(warp, members);
        self.arrivals.entry((id, warp)).or_default().join(&clock);
    }

    /// Opens a barrier for part of the block. `waited` includes the exited lanes of its warps.
    pub(super) fn pass(&mut self, id: usize, arrived: &Mask, waited: &Mask) {
        let mut clock = VectorClock::default();
        for warp in arrived.warps() {
            clock.join(&self.arrivals.remove(&(id, warp)).unwrap_or_default());
            if waited.warp(warp) != 0 {
                clock.join(&self.release_clock(warp, waited.warp(warp)));
            }
        }
        self.allocate_thread_clocks();
        for lane in waited.lanes() {
            self.lanes[lane].clock.assign(&clock);
        }
        self.with_own_clock.add(waited);
        self.share_pool(arrived, waited);
    }

    fn snapshot(&self, lane: usize, epoch: Epoch) -> Snapshot {
        let mut warp_epochs = [self.warp_floors[lane / WARP]; WARP];
        if let Some(epochs) = self.warp_epochs.get(lane) {
            raise(&mut warp_epochs, epochs);
        }
        let own = self.lanes.get(lane).map(|own| own.clock.clone());
        Snapshot {
            epoch,
            floor: self.floor,
            warp_epochs,
            clocks: [self.common.clone(), own.unwrap_or_default()],
        }
    }

    /// A clock that knows only this block: every lane before `floor`, and each lane of `warp`
    /// before its entry in `epochs`.
    pub(super) fn own_clock(&self, floor: Epoch, warp: usize, epochs: WarpEpochs) -> VectorClock {
        VectorClock::of(self.blocks, self.block, floor, warp, epochs)
    }

    /// Turns a snapshot into a clock, adding the accesses that the `members` had made by then.
    fn clock_of_snapshot(&self, snapshot: &Snapshot, warp: usize, members: u32) -> VectorClock {
        // A thread that has only acquired, as the holder of a lock has, adds one entry to that.
        let [common, acquired] = &snapshot.clocks;
        let lane = warp * WARP + members.trailing_zeros() as usize;
        if members.is_power_of_two()
            && common.is_empty()
            && snapshot.floor == 0
            && snapshot.warp_epochs == [0; WARP]
            && let Some(clock) = acquired.with_lane(self.block, lane, snapshot.epoch)
        {
            return clock;
        }
        let mut epochs = snapshot.warp_epochs;
        Bits(members).for_each(|lane| epochs[lane] = snapshot.epoch);
        let mut clock = self.own_clock(snapshot.floor, warp, epochs);
        snapshot.clocks.iter().for_each(|known| clock.join(known));
        clock
    }

    /// The clock that some lanes of a warp release: all that they have done, and all that they
    /// know.
    fn release_clock(&mut self, warp: usize, members: u32) -> VectorClock {
        let epoch = self.tick();
        let base = warp * WARP;
        let mut snapshot = self.snapshot(base + members.trailing_zeros() as usize, epoch);
        for epochs in Bits(members).filter_map(|lane| self.warp_epochs.get(base + lane)) {
            raise(&mut snapshot.warp_epochs, epochs);
        }
        snapshot.clocks[1] = self.clock_of_lanes(warp, members);
        self.clock_of_snapshot(&snapshot, warp, members)
    }

    /// The join of some lanes' own clocks.
    fn clock_of_lanes(&self, warp: usize, members: u32) -> VectorClock {
        let mut clock = VectorClock::default();
        let mut last = None;
        for lane in Bits(members & self.with_own_clock.warp(warp)) {
            let own = &self.lanes[warp * WARP + lane].clock;
            if !last.replace(own).is_some_and(|last| own.is(last)) {
                clock.join(own);
            }
        }
        clock
    }
}
