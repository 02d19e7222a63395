//! The threads that keep the stages full.
//!
//! Starting a copy takes a thread a good part of a step's time. So the producer's four warps take
//! turns with the slabs of a stage.

use super::{Job, Pool, Ring, Shared, Tiling};
use crate::prelude::*;

/// An operand, as the bytes of its matrices.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) map: TensorMap<'a, u8, 3, 64, 128>,
    pub(super) is_k_major: bool,
    /// Whether its slabs should be the first to leave the L2 cache.
    pub(super) is_streamed: bool,
    /// Where its last slab starts, along `m` or `n`.
    pub(super) last: u32,
}

/// One of the slabs that a block copies in each step.
#[gpu]
#[derive(Clone, Copy)]
struct Slab<'a> {
    source: Source<'a>,
    is_b: bool,
    /// Its index among its operand's slabs, and among all of a stage's.
    in_operand: u32,
    in_stage: u32,
    /// Whether both blocks need it.
    is_shared: bool,
    exists: bool,
}

#[gpu]
impl<'a> Slab<'a> {
    /// The copies of `b` come first. Of a shared operand, each block copies every other slab.
    fn of_copy(copy: u32, tiling: Tiling, [a, b]: [Source<'a>; 2]) -> Self {
        let copies_of_b = match tiling.shared {
            Shared::B => tiling.b_slabs.div_ceil(2),
            _ => tiling.b_slabs,
        };
        let is_b = copy < copies_of_b;
        let (index, slabs, operand) = match is_b {
            true => (copy, tiling.b_slabs, Shared::B),
            false => (copy - copies_of_b, tiling.a_slabs, Shared::A),
        };
        let is_shared = tiling.shared == operand;
        let in_operand = if is_shared {
            2 * index + cluster_rank()
        } else {
            index
        };
        Self {
            source: if is_b { b } else { a },
            is_b,
            in_operand,
            in_stage: in_operand + if is_b { tiling.a_slabs } else { 0 },
            is_shared,
            exists: in_operand < slabs,
        }
    }

    /// Its row in a job's first step, and its byte in units of 64.
    fn start(self, job: Job) -> [u32; 2] {
        let outer = 64 * self.in_operand + if self.is_b { job.left } else { job.top };
        // A slab that is wholly past the edge would be zeros, which are slower to fetch than any other.
        let outer = if outer < self.source.last + 64 {
            outer
        } else {
            self.source.last
        };
        match self.source.is_k_major {
            true => [outer, 2 * job.first_step],
            false => [64 * job.first_step, outer / 32],
        }
    }

    /// Starts its copy, if it exists, and moves its coordinates on to the next step.
    fn load(self, pool: &mut Pool, ring: &Ring<'_>, batch: u32, [down, across]: &mut [u32; 2]) {
        if !self.exists {
            return;
        }
        let at = [batch, *down, 64 * *across];
        *down += 64 * u32::from(!self.source.is_k_major);
        *across += 2 * u32::from(self.source.is_k_major);
        let slab = pool.part_mut(ring.row_of(self.in_stage, 64), 0);
        let (map, full) = (self.source.map, &ring.full[ring.stage()]);
        match (self.is_shared, self.source.is_streamed) {
            (false, false) => map.load(at, slab, full),
            (false, true) => map.load_once(at, slab, full),
            (true, false) => map.load_multicast(at, slab, full, 0b11),
            (true, true) => map.load_multicast_once(at, slab, full, 0b11),
        }
    }
}

/// One warp's work.
#[gpu]
pub(super) struct Producer<'a> {
    slabs: [Slab<'a>; 2],
    /// Whether this warp also tells the barrier how many bytes the whole stage has.
    announces: bool,
}

#[gpu]
impl<'a> Producer<'a> {
    pub(super) fn of_warp(warp: u32, tiling: Tiling, sources: [Source<'a>; 2]) -> Self {
        Self {
            slabs: [warp, warp + 4].map(|copy| Slab::of_copy(copy, tiling, sources)),
            announces: warp == 3,
        }
    }

    pub(super) fn has_work(&self) -> bool {
        self.slabs[0].exists | self.slabs[1].exists | self.announces
    }

    /// Starts the copies for each step of a tile as soon as its stage is empty.
    pub(super) fn produce(&self, pool: &mut Pool, ring: &mut Ring<'_>, job: Job) {
        let [first, second] = self.slabs;
        let (mut first_place, mut second_place) = (first.start(job), second.start(job));
        #[unroll(1)]
        for _ in 0..job.steps {
            // In round 0 this is phase -1, which counts as complete.
            ring.empty[ring.stage()].wait(ring.round.wrapping_sub(1));
            first.load(pool, ring, job.batch, &mut first_place);
            second.load(pool, ring, job.batch, &mut second_place);
            if self.announces {
                // The remainder changes nothing, and proves the check.
                ring.full[ring.stage()].arrive_expect(ring.slabs % 8 * 64 * 128);
            }
            ring.advance();
        }
    }
}
