//! The warpgroups that multiply.

use super::{Pool, Ring};
use crate::ops::gemm::problem::Format;
use crate::prelude::*;

/// The sums of 64 rows by `WIDTH` columns over the next `steps` stages. `slabs` are the first of this
/// consumer's in a stage, and `is_k_major` the orientations, of `a` and of `b`.
#[gpu]
pub(super) fn consume<const WIDTH: usize, const SUMS: usize, const PART: usize>(
    pool: &Pool,
    ring: &mut Ring<'_>,
    slabs: [u32; 2],
    steps: u32,
    format: Format,
    is_k_major: [bool; 2],
) -> [f32; SUMS] {
    let mut feed = Feed::<WIDTH> {
        pool,
        ring,
        slabs,
        steps,
    };
    match format {
        _ if PART > 0 => feed.sum_precisely::<SUMS, PART>(),
        Format::F16 => feed.sum_halves::<f16, SUMS>(is_k_major),
        Format::Bf16 => feed.sum_halves::<bf16, SUMS>(is_k_major),
        _ => feed.sum::<f8e4m3, SUMS, 128, true, true>(),
    }
}

/// The stages of one tile, as a consumer sees them.
#[gpu]
struct Feed<'a, 'r, const WIDTH: usize> {
    pool: &'a Pool,
    ring: &'a mut Ring<'r>,
    slabs: [u32; 2],
    steps: u32,
}

#[gpu]
impl<'a, const WIDTH: usize> Feed<'a, '_, WIDTH> {
    /// Waits for the next stage, and gives its number and this consumer's slabs of `a` and of `b`.
    fn take(
        &mut self,
    ) -> (
        u32,
        &'a SharedTile<u8, 64, 128>,
        &'a SharedTile<u8, WIDTH, 128>,
    ) {
        let (stage, first) = (self.ring.stage, self.ring.first_slab());
        let a = self.pool.part(64 * (first + self.slabs[0]), 0);
        let b = self.pool.part(64 * (first + self.slabs[1]), 0);
        self.ring.full[stage].wait(self.ring.round);
        self.ring.advance();
        (stage, a, b)
    }

    /// Tells both blocks' producers that this consumer has finished with a stage.
    fn release(&self, stage: u32) {
        let empty = &self.ring.empty[stage];
        if thread_idx_x() % 128 < 2 {
            empty.arrive_at(thread_idx_x() % 2);
        }
    }

    fn sum_halves<H: Half, const SUMS: usize>(&mut self, is_k_major: [bool; 2]) -> [f32; SUMS] {
        match is_k_major {
            [true, true] => self.sum::<H, SUMS, 64, true, true>(),
            [true, false] => self.sum::<H, SUMS, 64, true, false>(),
            [false, true] => self.sum::<H, SUMS, 64, false, true>(),
            [false, false] => self.sum::<H, SUMS, 64, false, false>(),
        }
    }

    /// A step is `DEPTH` terms. Its products are queued before those of the last step have ended, so
    /// the tensor cores never run dry.
    fn sum<
        T: Number,
        const SUMS: usize,
        const DEPTH: usize,
        const A_IS_K_MAJOR: bool,
        const B_IS_K_MAJOR: bool,
    >(
        &mut self,
    ) -> [f32; SUMS] {
        let mut sums = WgmmaAccumulator::<f32, SUMS>::zeros();
        let mut last = 0;
        for step in 0..self.steps {
            let (stage, a, b) = self.take();
            for slice in 0..4 {
                let a = operand::<T, 64, DEPTH, A_IS_K_MAJOR>(a, slice);
                sums.mma(a, operand::<T, WIDTH, DEPTH, B_IS_K_MAJOR>(b, slice));
            }
            wgmma_commit();
            wgmma_wait::<1>();
            if step > 0 {
                self.release(last);
            }
            last = stage;
        }
        let sums = sums.wait();
        self.release(last);
        sums
    }

    /// Adds each step's fp8 products to the totals in `f32`. There are registers for only a part of the
    /// columns at a time. While one consumer adds, the other has the tensor cores.
    fn sum_precisely<const SUMS: usize, const PART: usize>(&mut self) -> [f32; SUMS] {
        let mut totals = [0.0; SUMS];
        for _ in 0..self.steps {
            let (stage, a, b) = self.take();
            let (a, b) = (a.view::<f8e4m3, 64, 128>(), b.view::<f8e4m3, WIDTH, 128>());
            for first in (0..SUMS).step_by(PART) {
                let mut sums = WgmmaAccumulator::<f32, PART>::zeros();
                for term in (0..128).step_by(32) {
                    sums.mma(a.k_major(0, term), b.k_major(2 * first as u32, term));
                }
                let sums = sums.wait();
                if first + PART == SUMS {
                    self.release(stage);
                }
                for i in 0..PART {
                    totals[first + i] += sums[i];
                }
            }
        }
        totals
    }
}

/// A quarter of a step, of the `OUTER` rows or columns in these slabs.
#[gpu]
fn operand<T: Number, const OUTER: usize, const DEPTH: usize, const IS_K_MAJOR: bool>(
    slabs: &SharedTile<u8, OUTER, 128>,
    slice: u32,
) -> WgmmaOperand<'_, T> {
    let term = slice * DEPTH as u32 / 4;
    match IS_K_MAJOR {
        true => slabs.view::<T, OUTER, DEPTH>().k_major(0, term),
        false => slabs.view::<T, DEPTH, OUTER>().mn_major(term, 0),
    }
}
