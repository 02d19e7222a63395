//! The threads that keep the stages full.
//!
//! Starting a copy takes a thread a good part of a step's time. So each of the producer's four warps
//! copies one slab of every stage, and the host chooses only tiles for which that is enough.

use super::{Job, Pool, Ring};
use crate::ops::gemm::tiling::Tiling;
use crate::prelude::*;

/// An operand, as the bytes of its matrices.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) map: TensorMap<'a, u8, 3, 64, 128>,
    pub(super) is_k_major: bool,
}

/// The slab that one warp copies.
#[gpu]
pub(super) struct Producer<'a> {
    source: Source<'a>,
    is_b: bool,
    /// Its index among its operand's slabs in a stage.
    slab: u32,
    /// Whether both blocks need it.
    is_shared: bool,
    /// Whether this warp also tells the barrier how many bytes the whole stage has.
    is_first: bool,
}

#[gpu]
impl<'a> Producer<'a> {
    /// The first warps take the slabs that only this block needs, and the next every other shared one.
    pub(super) fn of_warp(warp: u32, tiling: Tiling, [a, b]: [Source<'a>; 2]) -> Option<Self> {
        let [own, shared] = tiling.own_and_shared_slabs();
        let is_shared = warp >= own;
        let slab = if is_shared {
            2 * (warp - own) + cluster_rank()
        } else {
            warp
        };
        let is_b = is_shared == tiling.shares_b;
        let producer = Self {
            source: if is_b { b } else { a },
            is_b,
            slab,
            is_shared,
            is_first: warp == 0,
        };
        (!is_shared || slab < shared).then_some(producer)
    }

    /// Starts the copy for each step of a tile as soon as its stage is empty.
    pub(super) fn produce(&self, pool: &mut Pool, ring: &mut Ring<'_>, job: Job) {
        let Tiling {
            a_slabs, b_slabs, ..
        } = ring.tiling;
        let (outer, offset) = match self.is_b {
            true => (job.left / 64 + self.slab, a_slabs + self.slab),
            false => (job.top / 64 + self.slab, self.slab),
        };
        for step in job.first_step..job.first_step + job.steps {
            let [down, across] = if self.source.is_k_major {
                [outer, step]
            } else {
                [step, outer]
            };
            let at = [job.batch, 64 * down, 128 * across];
            let slab = pool.part_mut(64 * (ring.first_slab() + offset), 0);
            let full = &ring.full[ring.stage];
            // In round 0 this is phase -1, which counts as complete.
            ring.empty[ring.stage].wait(ring.round.wrapping_sub(1));
            match self.is_shared {
                true => self.source.map.load_multicast(at, slab, full, 0b11),
                false => self.source.map.load(at, slab, full),
            }
            if self.is_first {
                full.arrive_expect((a_slabs + b_slabs) * 64 * 128);
            }
            ring.advance();
        }
    }
}
