//! Releases, acquires and fences.
//!
//! A release files its thread's clock under the address that it writes, and an acquire joins the
//! clock that is filed there. A fence splits each of these into two steps. A relaxed write releases
//! what its thread knew at its last fence (`fenced`). A relaxed read only sets the filed clock
//! aside (`observed`), and the thread's next fence acquires it.
//!
//! The fence need not be in the thread that writes or reads the flag, if a barrier comes between
//! them: fences are totally ordered, and that order must agree with the flag's. So threads that
//! synchronise *pool* their `fenced` and `observed` clocks.
//!
//! Each array of two clocks is indexed by scope: first the block, and then the grid.

use std::rc::Rc;

use super::{HappensBefore, ReleaseClocks, Snapshot};
use crate::check::access_pattern::LaneAccess;
use crate::check::shadow_word::Epoch;
use crate::check::vector_clock::VectorClock;
use crate::exec::{Bits, Intent, Mask, WARP};
use crate::ir::{Access, MemoryOrder, Scope};

/// The clocks of one thread.
#[derive(Clone, Default)]
pub(super) struct ThreadClocks {
    /// What it has acquired, beyond the block's common clock.
    pub clock: VectorClock,
    /// What its relaxed reads have observed, which its next fence acquires.
    observed: [VectorClock; 2],
    /// A chain of updates that it took part in. What it observed there is not yet in `observed`.
    chain: Option<Rc<UpdateChain>>,
    /// What it knew at its last fence, which its relaxed writes release.
    fenced: [FenceClock; 2],
}

/// The join of some lanes' `observed` and `fenced`.
#[derive(Default)]
pub(super) struct PooledClocks {
    observed: [VectorClock; 2],
    pub fenced: [VectorClock; 2],
}

/// What a thread knew at its last fence. Most threads that fence never write a flag, so the clock
/// is built only when it is needed.
#[derive(Clone)]
enum FenceClock {
    Lazy(Rc<Snapshot>),
    Ready(VectorClock),
}

impl Default for FenceClock {
    fn default() -> Self {
        Self::Ready(VectorClock::default())
    }
}

impl FenceClock {
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Lazy(own), Self::Lazy(other)) => Rc::ptr_eq(own, other),
            (Self::Ready(own), Self::Ready(other)) => own.is(other),
            _ => false,
        }
    }
}

/// The inputs and the result of the last acquire. Lanes that poll together usually have the same
/// inputs, so the join is computed once.
#[derive(Default)]
pub(super) struct AcquireCache {
    before: VectorClock,
    seen: VectorClock,
    after: VectorClock,
}

/// Lanes of a warp that fenced together, and then updated one address in turn, as when each takes a
/// ticket. Each lane has observed what the lanes before it released. Few lanes fence again, so
/// those clocks are built only when they are needed.
struct UpdateChain {
    members: u32,
    /// What had been released through the address before the first lane's update.
    before: [VectorClock; 2],
    fenced: [FenceClock; 2],
    pooled: [VectorClock; 2],
    scopes: usize,
}

impl HappensBefore {
    pub(in crate::check) fn fence(&mut self, lanes: &Mask, scope: Scope) {
        self.allocate_thread_clocks();
        let epoch = self.tick();
        let scopes = scope_count(scope);
        let is_everyone = lanes.count() as usize == self.threads;
        for lane in lanes.lanes() {
            if let Some(chain) = self.lanes[lane].chain.take()
                && self.unpooled.contains(lane)
            {
                let seen = self.observed_in(&chain, lane);
                join_pairs(&mut self.lanes[lane].observed, &seen);
            }
        }
        for scope in 0..scopes {
            let pooled = self.pool.observed[scope].clone();
            let mut cache = AcquireCache::default();
            if is_everyone {
                self.block_fence_epochs[scope] = epoch;
                self.common.join(&pooled);
            } else if !pooled.is_empty() {
                for warp in lanes.warps() {
                    self.acquire(warp, lanes.warp(warp), &pooled, &mut cache);
                }
            }
            for lane in self.unpooled.clone().split_off(lanes).lanes() {
                let own = std::mem::take(&mut self.lanes[lane].observed[scope]);
                if self.lanes[lane].clock.is_empty() && !own.is_empty() {
                    self.lanes[lane].clock = own;
                    self.with_own_clock.insert(lane);
                } else {
                    self.acquire(lane / WARP, 1 << (lane % WARP), &own, &mut cache);
                }
            }
        }
        self.unpooled.add(lanes);
        for warp in lanes.warps() {
            let mut last: Option<Rc<Snapshot>> = None;
            for lane in Bits(lanes.warp(warp)).map(|lane| warp * WARP + lane) {
                let fits = |snapshot: &Rc<Snapshot>| {
                    self.warp_epochs.is_empty() && snapshot.clocks[1].is(&self.lanes[lane].clock)
                };
                let snapshot = last.take().filter(fits);
                let snapshot =
                    last.insert(snapshot.unwrap_or_else(|| Rc::new(self.snapshot(lane, epoch))));
                for fenced in &mut self.lanes[lane].fenced[..scopes] {
                    *fenced = FenceClock::Lazy(snapshot.clone());
                }
            }
        }
    }

    /// Applies the releases and acquires of strong accesses, in the order given. `grid` holds the
    /// clocks that other blocks can see, and is `None` if none can synchronise with these accesses.
    pub(in crate::check) fn release_and_acquire(
        &mut self,
        strong: StrongAccess<'_>,
        mut scattered: &[LaneAccess],
        mut grid: Option<&mut ReleaseClocks>,
    ) {
        let StrongAccess {
            access,
            intent,
            may_fence,
            is_only_for_grid,
        } = strong;
        let acquires = matches!(
            access.order,
            MemoryOrder::Acquire | MemoryOrder::AcquireRelease
        );
        let releases = matches!(
            access.order,
            MemoryOrder::Release | MemoryOrder::AcquireRelease
        );
        let scopes = scope_count(access.scope);
        let mut cache = <[AcquireCache; 2]>::default();
        let may_chain = intent == Intent::Update && access.order == MemoryOrder::Relaxed;
        // Lanes that learn nothing from one another, as at an `mbarrier`, can be taken in one step.
        let are_independent = match intent {
            Intent::Read => true,
            Intent::Update => releases && !acquires && !may_fence,
            Intent::Write => false,
        };
        while let Some(&LaneAccess { address, lane }) = scattered.first() {
            let count = if may_chain {
                self.chain_length(scattered)
            } else if are_independent {
                neighbours(scattered).count()
            } else {
                1
            };
            let (group, rest) = scattered.split_at(count);
            scattered = rest;
            if may_chain && count > 1 {
                self.record_chain(strong, group, grid.as_deref_mut());
                continue;
            }
            let lane = lane as usize;
            let warp = lane / WARP;
            let members = members_of(group);
            let near = (!is_only_for_grid).then_some(&mut self.released);
            let tables = [near, grid.as_deref_mut()];
            let mut seen = <[VectorClock; 2]>::default();
            for (table, seen) in tables.into_iter().zip(&mut seen) {
                let Some(table) = table else { continue };
                if intent == Intent::Write {
                    table.remove(&address);
                } else if acquires || may_fence {
                    *seen = table.get(&address).cloned().unwrap_or_default();
                }
            }
            for (scope, seen) in seen.into_iter().enumerate().take(scopes) {
                if seen.is_empty() {
                    continue;
                }
                self.allocate_thread_clocks();
                if acquires {
                    self.acquire(warp, members, &seen, &mut cache[scope]);
                    continue;
                }
                let copies = std::iter::repeat_n(seen, members.count_ones() as usize);
                for (lane, seen) in Bits(members).map(|lane| warp * WARP + lane).zip(copies) {
                    self.lanes[lane].observed[scope].absorb(seen);
                    self.unpooled.insert(lane);
                }
            }
            if intent == Intent::Read || (!releases && self.lanes.is_empty()) {
                continue;
            }
            let clocks = if releases {
                let clock = self.release_clock(warp, members);
                [clock.clone(), clock]
            } else {
                self.fenced(lane)
            };
            let near = (!is_only_for_grid).then_some(&mut self.released);
            let tables = [near, grid.as_deref_mut()];
            for (table, clock) in tables.into_iter().zip(clocks).take(scopes) {
                if let Some(table) = table.filter(|_| !clock.is_empty()) {
                    table.entry(address).or_default().absorb(clock);
                }
            }
        }
    }

    /// How many of the first accesses form an [`UpdateChain`]. It is at least one.
    fn chain_length(&self, scattered: &[LaneAccess]) -> usize {
        let Some(leader) = self.lanes.get(scattered[0].lane as usize) else {
            return 1;
        };
        let joins = |lane_access: &&LaneAccess| {
            let lane = &self.lanes[lane_access.lane as usize];
            lane.chain.is_none() && (0..2).all(|scope| lane.fenced[scope].is(&leader.fenced[scope]))
        };
        neighbours(scattered).take_while(joins).count().max(1)
    }

    /// Applies the relaxed updates of an [`UpdateChain`] in one step.
    fn record_chain(
        &mut self,
        strong: StrongAccess<'_>,
        scattered: &[LaneAccess],
        grid: Option<&mut ReleaseClocks>,
    ) {
        let address = scattered[0].address;
        let first = scattered[0].lane as usize;
        let members = members_of(scattered);
        let fenced = self.lanes[first].fenced.clone();
        let pooled = self.pool.fenced.clone();
        let released = self.released_by(&fenced, &pooled, first / WARP, members);
        let mut chain = UpdateChain {
            members,
            before: Default::default(),
            fenced,
            pooled,
            scopes: 0,
        };
        let near = (!strong.is_only_for_grid).then_some(&mut self.released);
        let tables = [near, grid].into_iter();
        for (scope, table) in tables.take(scope_count(strong.access.scope)).enumerate() {
            let Some(table) = table else { continue };
            let clock = table.entry(address).or_default();
            chain.before[scope] = clock.clone();
            chain.scopes = scope + 1;
            clock.join(&released[scope]);
        }
        if strong.may_fence {
            let chain = Rc::new(chain);
            for lane in scattered
                .iter()
                .map(|lane_access| lane_access.lane as usize)
            {
                self.lanes[lane].chain = Some(chain.clone());
            }
            self.unpooled.add(&Mask::of_warp(first / WARP, members));
        }
    }

    /// What a lane observed at its place in a chain.
    fn observed_in(&self, chain: &UpdateChain, lane: usize) -> [VectorClock; 2] {
        let mut seen = chain.before.clone();
        let ahead = chain.members & !(!0 << (lane % WARP));
        if ahead != 0 {
            let released = self.released_by(&chain.fenced, &chain.pooled, lane / WARP, ahead);
            join_pairs(&mut seen[..chain.scopes], &released);
        }
        seen
    }

    /// Frees the clocks of threads that have exited, and that nothing will count as arriving.
    pub(in crate::check) fn forget(&mut self, lanes: &Mask) {
        if !self.lanes.is_empty() {
            for lane in lanes.lanes() {
                self.lanes[lane] = ThreadClocks::default();
            }
        }
    }

    pub(super) fn allocate_thread_clocks(&mut self) {
        if self.lanes.is_empty() {
            self.lanes.resize(self.threads, ThreadClocks::default());
        }
    }

    /// Lets the `members` of a warp acquire a clock.
    #[inline]
    pub(super) fn acquire(
        &mut self,
        warp: usize,
        members: u32,
        seen: &VectorClock,
        last: &mut AcquireCache,
    ) {
        if seen.is_empty() {
            return;
        }
        for lane in Bits(members) {
            let own = &mut self.lanes[warp * WARP + lane].clock;
            if !(last.before.is(own) && last.seen.is(seen)) {
                last.before.assign(own);
                last.seen.assign(seen);
                last.after.assign(own);
                last.after.join(seen);
            }
            own.assign(&last.after);
        }
        self.with_own_clock
            .set_warp(warp, self.with_own_clock.warp(warp) | members);
    }

    /// What a lane's relaxed writes release at each scope.
    fn fenced(&mut self, lane: usize) -> [VectorClock; 2] {
        let own = &self.lanes[lane].fenced;
        let members = 1 << (lane % WARP);
        let clocks = self.released_by(own, &self.pool.fenced, lane / WARP, members);
        // Most relaxed writes by a thread that has not fenced release nothing.
        if !clocks.iter().all(VectorClock::is_empty) {
            self.lanes[lane].fenced = clocks.clone().map(FenceClock::Ready);
        }
        clocks
    }

    /// What the relaxed writes of some lanes of a warp release, if those lanes fenced together.
    fn released_by(
        &self,
        fenced: &[FenceClock; 2],
        pooled: &[VectorClock; 2],
        warp: usize,
        members: u32,
    ) -> [VectorClock; 2] {
        let [near, far] = fenced;
        let build = |fenced| self.clock_of_fence(fenced, warp, members);
        let first = build(near);
        let mut clocks = [first.clone(), if far.is(near) { first } else { build(far) }];
        join_pairs(&mut clocks, pooled);
        clocks
    }

    fn clock_of_fence(&self, fenced: &FenceClock, warp: usize, members: u32) -> VectorClock {
        match fenced {
            FenceClock::Lazy(snapshot) => self.clock_of_snapshot(snapshot, warp, members),
            FenceClock::Ready(clock) => clock.clone(),
        }
    }

    /// Gives each of `targets` the join of what `sources` have observed and fenced.
    pub(super) fn share_pool(&mut self, sources: &Mask, targets: &Mask) {
        let sources = self.unpooled.clone().split_off(sources);
        if sources.is_empty() {
            return;
        }
        let pool = self.add_to_pool(PooledClocks::default(), &sources, [0; 2]);
        for lane in targets.lanes() {
            let own = &mut self.lanes[lane];
            own.chain = None;
            for scope in 0..2 {
                own.observed[scope].assign(&pool.observed[scope]);
                match &mut own.fenced[scope] {
                    FenceClock::Ready(clock) => clock.assign(&pool.fenced[scope]),
                    lazy => *lazy = FenceClock::Ready(pool.fenced[scope].clone()),
                }
            }
        }
        self.unpooled.add(targets);
    }

    /// Adds what `lanes` have observed and fenced to a pool. The pool must already cover all of the
    /// block's accesses before `floors`.
    pub(super) fn add_to_pool(
        &self,
        mut pool: PooledClocks,
        lanes: &Mask,
        floors: [Epoch; 2],
    ) -> PooledClocks {
        for warp in lanes.warps() {
            // The last lane of a chain has observed all that the others have.
            let mut rest = lanes.warp(warp);
            while let Some(index) = rest.checked_ilog2() {
                let lane = warp * WARP + index as usize;
                rest &= !(1 << index);
                if let Some(chain) = &self.lanes[lane].chain {
                    join_pairs(&mut pool.observed, &self.observed_in(chain, lane));
                    let is_beside = |&other: &usize| {
                        let other = self.lanes[warp * WARP + other].chain.as_ref();
                        other.is_some_and(|other| Rc::ptr_eq(other, chain))
                    };
                    Bits(rest)
                        .filter(is_beside)
                        .for_each(|other| rest &= !(1 << other));
                }
            }
        }
        for (warp, scope) in lanes.warps().flat_map(|warp| [(warp, 0), (warp, 1)]) {
            let lane = |index: usize| &self.lanes[warp * WARP + index];
            let mut rest = lanes.warp(warp);
            Bits(rest).for_each(|index| pool.observed[scope].join(&lane(index).observed[scope]));
            while let Some(first) = Bits(rest).next() {
                let fenced = &lane(first).fenced[scope];
                let alike = Bits(rest).filter(|&index| lane(index).fenced[scope].is(fenced));
                let members = alike.fold(0, |members, index| members | 1 << index);
                match fenced {
                    FenceClock::Lazy(snapshot) if snapshot.epoch <= floors[scope] => {
                        snapshot
                            .clocks
                            .iter()
                            .for_each(|clock| pool.fenced[scope].join(clock));
                    }
                    _ => pool.fenced[scope].join(&self.clock_of_fence(fenced, warp, members)),
                }
                rest &= !members;
            }
        }
        pool
    }
}

/// The first accesses, for as long as they are by one warp to one address.
fn neighbours(scattered: &[LaneAccess]) -> impl Iterator<Item = &LaneAccess> {
    let first = scattered[0];
    scattered.iter().take_while(move |other| {
        other.address == first.address && other.lane as usize / WARP == first.lane as usize / WARP
    })
}

/// The lanes of accesses that are all by one warp.
fn members_of(scattered: &[LaneAccess]) -> u32 {
    scattered.iter().fold(0, |members, lane_access| {
        members | 1 << (lane_access.lane as usize % WARP)
    })
}

fn join_pairs(clocks: &mut [VectorClock], others: &[VectorClock]) {
    for (clock, other) in clocks.iter_mut().zip(others) {
        clock.join(other);
    }
}

/// A strong access, as far as ordering goes.
#[derive(Clone, Copy)]
pub(in crate::check) struct StrongAccess<'a> {
    pub access: &'a Access,
    pub intent: Intent,
    /// Whether a later fence may acquire what it reads.
    pub may_fence: bool,
    /// Whether the grid's clocks make the block's own for this address needless.
    pub is_only_for_grid: bool,
}

/// How many of the two scopes, block and grid, a PTX scope includes. A launch runs on one device.
fn scope_count(scope: Scope) -> usize {
    if scope == Scope::Block { 1 } else { 2 }
}
