//! What threads learn of one another through fences and flags.
//!
//! A fence need not be in the thread that writes or reads the flag, if a barrier comes between:
//! fences are totally ordered, and that order must agree with the flag's. So threads that
//! synchronise pool what their fences release, and what their next ones will acquire.

use std::rc::Rc;

use super::{Order, Released, View};
use crate::check::clock::Clock;
use crate::check::spread::Spot;
use crate::check::stamp::Time;
use crate::exec::{Bits, Intent, Mask, WARP};
use crate::ir::{Access, Order as Semantics, Scope};

/// One thread's part. Each pair holds the scope of the block, and then that of the grid.
#[derive(Clone, Default)]
pub(super) struct Lane {
    pub clock: Clock,
    /// What its relaxed reads have observed, which its next fence acquires.
    observed: [Clock; 2],
    /// More of the same.
    queue: Option<Rc<Queue>>,
    /// What it knew at its last fence, which its relaxed writes release.
    fenced: [Fenced; 2],
}

/// The join of some lanes' `observed` and `fenced`.
#[derive(Default)]
pub(super) struct Pool {
    observed: [Clock; 2],
    pub fenced: [Clock; 2],
}

/// Most threads that fence never write a flag, so their clocks are built on demand.
#[derive(Clone)]
enum Fenced {
    Lazy(Rc<View>),
    Ready(Clock),
}

impl Default for Fenced {
    fn default() -> Self {
        Self::Ready(Clock::default())
    }
}

impl Fenced {
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Lazy(own), Self::Lazy(other)) => Rc::ptr_eq(own, other),
            (Self::Ready(own), Self::Ready(other)) => own.is(other),
            _ => false,
        }
    }
}

/// The last acquire. Lanes that poll together usually learn the same, which is worked out once.
#[derive(Default)]
struct Learnt {
    before: Clock,
    seen: Clock,
    after: Clock,
}

/// Lanes of a warp that fenced together, and then updated one word in turn, as for a ticket. Each
/// has observed what those before it released, but few fence again, so that is worked out on demand.
struct Queue {
    party: u32,
    /// What had been released through the word before the first.
    before: [Clock; 2],
    fenced: [Fenced; 2],
    pooled: [Clock; 2],
    scopes: usize,
}

impl Order {
    pub(in crate::check) fn fence(&mut self, lanes: &Mask, scope: Scope) {
        self.populate();
        let (time, scopes) = (self.tick(), scope_count(scope));
        let is_everyone = lanes.count() as usize == self.threads;
        for lane in lanes.lanes() {
            if let Some(queue) = self.lanes[lane].queue.take()
                && self.unpooled.contains(lane)
            {
                let seen = self.observed_in(&queue, lane);
                join_pairs(&mut self.lanes[lane].observed, &seen);
            }
        }
        for scope in 0..scopes {
            let (pooled, mut learnt) = (self.pool.observed[scope].clone(), Learnt::default());
            if is_everyone {
                self.all_fenced[scope] = time;
                self.common.join(&pooled);
            } else if !pooled.is_empty() {
                (lanes.lanes()).for_each(|lane| self.acquire(lane, pooled.clone(), &mut learnt));
            }
            for lane in self.unpooled.clone().split_off(lanes).lanes() {
                let own = std::mem::take(&mut self.lanes[lane].observed[scope]);
                self.acquire(lane, own, &mut learnt);
            }
        }
        self.unpooled.add(lanes);
        for warp in lanes.warps() {
            let mut last: Option<Rc<View>> = None;
            for lane in Bits(lanes.warp(warp)).map(|lane| warp * WARP + lane) {
                let fits = |view: &Rc<View>| {
                    self.neighbours.is_empty() && view.clocks[1].is(&self.lanes[lane].clock)
                };
                let view = last.take().filter(fits);
                let view = last.insert(view.unwrap_or_else(|| Rc::new(self.view(lane, time))));
                for fenced in &mut self.lanes[lane].fenced[..scopes] {
                    *fenced = Fenced::Lazy(view.clone());
                }
            }
        }
    }

    /// Follows strong accesses, made in this order. `grid` is `None` where no other block can tell.
    pub(in crate::check) fn communicate(
        &mut self,
        exchange: Exchange<'_>,
        mut spots: &[Spot],
        mut grid: Option<&mut Released>,
    ) {
        let Exchange {
            access,
            intent,
            may_fence,
        } = exchange;
        let acquires = matches!(access.order, Semantics::Acquire | Semantics::AcquireRelease);
        let releases = matches!(access.order, Semantics::Release | Semantics::AcquireRelease);
        let scopes = scope_count(access.scope);
        let mut learnt = <[Learnt; 2]>::default();
        let may_queue = intent == Intent::Update && access.order == Semantics::Relaxed;
        while let Some(&Spot { address, lane }) = spots.first() {
            let count = if may_queue {
                self.queue_length(spots)
            } else {
                1
            };
            let (queue, lane) = (&spots[..count], lane as usize);
            spots = &spots[count..];
            if count > 1 {
                self.take_turns(exchange, queue, grid.as_deref_mut());
                continue;
            }
            let mut tables = [Some(&mut self.released), grid.as_deref_mut()];
            let mut seen = <[Clock; 2]>::default();
            for (table, seen) in tables.iter_mut().flatten().zip(&mut seen) {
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
                self.populate();
                if acquires {
                    self.acquire(lane, seen, &mut learnt[scope]);
                } else {
                    self.lanes[lane].observed[scope].join(&seen);
                    self.unpooled.insert(lane);
                }
            }
            if intent == Intent::Read || (!releases && self.lanes.is_empty()) {
                continue;
            }
            let clocks = if releases {
                let clock = self.knowledge_of_lanes(lane / WARP, 1 << (lane % WARP));
                [clock.clone(), clock]
            } else {
                self.fenced(lane)
            };
            let tables = [Some(&mut self.released), grid.as_deref_mut()];
            for (table, clock) in tables.into_iter().flatten().zip(clocks).take(scopes) {
                if !clock.is_empty() {
                    table.entry(address).or_default().join(&clock);
                }
            }
        }
    }

    /// How many of the first spots form a [`Queue`]; at least one.
    fn queue_length(&self, spots: &[Spot]) -> usize {
        let Some(leader) = self.lanes.get(spots[0].lane as usize) else {
            return 1;
        };
        let joins = |spot: &&Spot| {
            let lane = &self.lanes[spot.lane as usize];
            spot.address == spots[0].address
                && spot.lane as usize / WARP == spots[0].lane as usize / WARP
                && lane.queue.is_none()
                && (0..2).all(|scope| lane.fenced[scope].is(&leader.fenced[scope]))
        };
        spots.iter().take_while(joins).count().max(1)
    }

    /// Follows the relaxed updates of a [`Queue`].
    fn take_turns(&mut self, exchange: Exchange<'_>, spots: &[Spot], grid: Option<&mut Released>) {
        let (address, first) = (spots[0].address, spots[0].lane as usize);
        let party = spots
            .iter()
            .fold(0, |party, spot| party | 1 << (spot.lane as usize % WARP));
        let (fenced, pooled) = (self.lanes[first].fenced.clone(), self.pool.fenced.clone());
        let released = self.released_by(&fenced, &pooled, first / WARP, party);
        let mut queue = Queue {
            party,
            before: Default::default(),
            fenced,
            pooled,
            scopes: 0,
        };
        let tables = [Some(&mut self.released), grid].into_iter().flatten();
        for (scope, table) in tables.take(scope_count(exchange.access.scope)).enumerate() {
            let clock = table.entry(address).or_default();
            (queue.before[scope], queue.scopes) = (clock.clone(), scope + 1);
            clock.join(&released[scope]);
        }
        if exchange.may_fence {
            let queue = Rc::new(queue);
            for lane in spots.iter().map(|spot| spot.lane as usize) {
                self.lanes[lane].queue = Some(queue.clone());
            }
            self.unpooled.add(&Mask::of_warp(first / WARP, party));
        }
    }

    fn observed_in(&self, queue: &Queue, lane: usize) -> [Clock; 2] {
        let (mut seen, ahead) = (queue.before.clone(), queue.party & !(!0 << (lane % WARP)));
        if ahead != 0 {
            let released = self.released_by(&queue.fenced, &queue.pooled, lane / WARP, ahead);
            join_pairs(&mut seen[..queue.scopes], &released);
        }
        seen
    }

    pub(super) fn populate(&mut self) {
        if self.lanes.is_empty() {
            self.lanes.resize(self.threads, Lane::default());
        }
    }

    #[inline]
    fn acquire(&mut self, lane: usize, seen: Clock, last: &mut Learnt) {
        if seen.is_empty() {
            return;
        }
        let own = &mut self.lanes[lane].clock;
        if !(last.before.is(own) && last.seen.is(&seen)) {
            let (before, mut after) = (own.clone(), own.clone());
            after.join(&seen);
            *last = Learnt {
                before,
                seen,
                after,
            };
        }
        *own = last.after.clone();
        self.informed.insert(lane);
    }

    /// What a lane's relaxed writes release at each scope.
    fn fenced(&mut self, lane: usize) -> [Clock; 2] {
        let (own, party) = (&self.lanes[lane].fenced, 1 << (lane % WARP));
        let clocks = self.released_by(own, &self.pool.fenced, lane / WARP, party);
        self.lanes[lane].fenced = clocks.clone().map(Fenced::Ready);
        clocks
    }

    /// The same of some lanes of a warp that fenced together.
    fn released_by(
        &self,
        [near, far]: &[Fenced; 2],
        pooled: &[Clock; 2],
        warp: usize,
        party: u32,
    ) -> [Clock; 2] {
        let build = |fenced| self.clock_of_fence(fenced, warp, party);
        let first = build(near);
        let mut clocks = [first.clone(), if far.is(near) { first } else { build(far) }];
        join_pairs(&mut clocks, pooled);
        clocks
    }

    fn clock_of_fence(&self, fenced: &Fenced, warp: usize, party: u32) -> Clock {
        match fenced {
            Fenced::Lazy(view) => self.clock_of_view(view, warp, party),
            Fenced::Ready(clock) => clock.clone(),
        }
    }

    pub(super) fn share_pool(&mut self, givers: &Mask, takers: &Mask) {
        let givers = self.unpooled.clone().split_off(givers);
        if givers.is_empty() {
            return;
        }
        let pool = self.add_to_pool(Pool::default(), &givers, [0; 2]);
        for lane in takers.lanes() {
            let own = &mut self.lanes[lane];
            own.queue = None;
            for scope in 0..2 {
                own.observed[scope].assign(&pool.observed[scope]);
                match &mut own.fenced[scope] {
                    Fenced::Ready(clock) => clock.assign(&pool.fenced[scope]),
                    lazy => *lazy = Fenced::Ready(pool.fenced[scope].clone()),
                }
            }
        }
        self.unpooled.add(takers);
    }

    /// The pool already has all of the block's accesses before `floors`.
    pub(super) fn add_to_pool(&self, mut pool: Pool, lanes: &Mask, floors: [Time; 2]) -> Pool {
        for warp in lanes.warps() {
            // The last lane of a queue has observed all that the others have.
            let mut rest = lanes.warp(warp);
            while let Some(index) = rest.checked_ilog2() {
                let lane = warp * WARP + index as usize;
                rest &= !(1 << index);
                if let Some(queue) = &self.lanes[lane].queue {
                    join_pairs(&mut pool.observed, &self.observed_in(queue, lane));
                    let is_beside = |&other: &usize| {
                        let other = self.lanes[warp * WARP + other].queue.as_ref();
                        other.is_some_and(|other| Rc::ptr_eq(other, queue))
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
                let party = alike.fold(0, |party, index| party | 1 << index);
                match fenced {
                    Fenced::Lazy(view) if view.time <= floors[scope] => {
                        (view.clocks.iter()).for_each(|clock| pool.fenced[scope].join(clock));
                    }
                    _ => pool.fenced[scope].join(&self.clock_of_fence(fenced, warp, party)),
                }
                rest &= !party;
            }
        }
        pool
    }
}

fn join_pairs(clocks: &mut [Clock], others: &[Clock]) {
    for (clock, other) in clocks.iter_mut().zip(others) {
        clock.join(other);
    }
}

/// A strong access, as far as ordering goes.
#[derive(Clone, Copy)]
pub(in crate::check) struct Exchange<'a> {
    pub access: &'a Access,
    pub intent: Intent,
    /// Whether a later fence may acquire what it reads.
    pub may_fence: bool,
}

/// How many of a [`Lane`]'s pairs a scope includes. A launch runs on one device.
fn scope_count(scope: Scope) -> usize {
    if scope == Scope::Block { 1 } else { 2 }
}
