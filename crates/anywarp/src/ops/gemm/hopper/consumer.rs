//! The warpgroups that multiply.

use super::{MAX_STAGES, Pool, Ring};
use crate::ops::gemm::problem::Format;
use crate::prelude::*;

/// What a consumer multiplies.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Consumer {
    /// The columns that it makes.
    pub(super) width: u32,
    /// Whether this thread releases stages. It does so in the block whose rank has its own parity.
    pub(super) releases: bool,
    pub(super) format: Format,
    pub(super) promotes_sums: bool,
    /// The orientations of `a` and of `b`.
    pub(super) is_k_major: [bool; 2],
    /// The first of its slabs of each in a stage.
    pub(super) slabs: [u32; 2],
}

#[gpu]
impl Consumer {
    /// The sums of 64 rows over the next `steps` stages, and then zeros. `wgmma` takes its types and its
    /// width as constants, so this chooses among copies of the loop.
    pub(super) fn consume<const SUMS: usize, const ONLY_PROMOTES: bool>(
        self,
        pool: &Pool,
        ring: &mut Ring<'_>,
        steps: u32,
    ) -> [f32; SUMS] {
        let mut feed = Feed {
            consumer: self,
            pool,
            ring,
            steps,
        };
        if ONLY_PROMOTES {
            padded(feed.sum_precisely::<256, 128, 64>())
        } else if SUMS == 64 {
            match (self.width, self.promotes_sums) {
                (64, true) => padded(feed.sum_precisely::<64, 32, 32>()),
                (_, true) => padded(feed.sum_precisely::<128, 64, 64>()),
                (64, _) => padded(feed.sum_any::<64, 32>()),
                _ => padded(feed.sum_any::<128, 64>()),
            }
        } else {
            match self.width {
                256 => padded(feed.sum_any::<256, 128>()),
                224 => padded(feed.sum_linear::<224, 112>()),
                192 => padded(feed.sum_any::<192, 96>()),
                _ => padded(feed.sum_linear::<160, 80>()),
            }
        }
    }
}

/// Adding zero makes a copy that the assembler cannot remove. Without it, accumulators of two sizes
/// would have to share their registers, and it would make each product wait for the last.
#[gpu]
fn padded<const N: usize, const SUMS: usize>(sums: [f32; N]) -> [f32; SUMS] {
    std::array::from_fn(|i| match i {
        _ if N == SUMS => sums[i],
        _ if i < N => sums[i] + 0.0,
        _ => 0.0,
    })
}

/// The stages of one tile, as a consumer sees them. A thread has `SUMS` of the sums of `WIDTH` columns.
#[gpu]
struct Feed<'a, 'r> {
    consumer: Consumer,
    pool: &'a Pool,
    ring: &'a mut Ring<'r>,
    steps: u32,
}

#[gpu]
impl<'a> Feed<'a, '_> {
    /// Waits for the next stage, and gives its number and this consumer's slabs of `a` and of `b`.
    fn take<const WIDTH: usize>(
        &mut self,
    ) -> (
        u32,
        &'a SharedTile<u8, 64, 128>,
        &'a SharedTile<u8, WIDTH, 128>,
    ) {
        let (stage, [a, b]) = (self.ring.stage(), self.consumer.slabs);
        let a = self.pool.part(self.ring.row_of(a, 64), 0);
        let b = self.pool.part(self.ring.row_of(b, WIDTH as u32), 0);
        self.ring.full[stage].wait(self.ring.round);
        self.ring.advance();
        (stage, a, b)
    }

    /// Tells the sharers' producers that this consumer has finished with a stage.
    fn release(&self, stage: u32) {
        let empty = &self.ring.empty[stage.min(MAX_STAGES as u32 - 1)];
        if self.consumer.releases {
            empty.arrive_at(thread_idx_x() % 2);
        }
    }

    fn sum_any<const WIDTH: usize, const SUMS: usize>(&mut self) -> [f32; SUMS] {
        match self.consumer.format {
            Format::Bf16 => self.sum_halves::<bf16, WIDTH, SUMS>(),
            Format::F16 => self.sum_halves::<f16, WIDTH, SUMS>(),
            _ => self.sum::<f8e4m3, WIDTH, SUMS, 128, true, true>(),
        }
    }

    fn sum_halves<H: Half, const WIDTH: usize, const SUMS: usize>(&mut self) -> [f32; SUMS] {
        match self.consumer.is_k_major {
            [true, true] => self.sum::<H, WIDTH, SUMS, 64, true, true>(),
            [true, false] => self.sum::<H, WIDTH, SUMS, 64, true, false>(),
            [false, true] => self.sum::<H, WIDTH, SUMS, 64, false, true>(),
            [false, false] => self.sum::<H, WIDTH, SUMS, 64, false, false>(),
        }
    }

    /// For halves whose rows run along `k`.
    fn sum_linear<const WIDTH: usize, const SUMS: usize>(&mut self) -> [f32; SUMS] {
        match self.consumer.format {
            Format::Bf16 => self.sum::<bf16, WIDTH, SUMS, 64, true, true>(),
            _ => self.sum::<f16, WIDTH, SUMS, 64, true, true>(),
        }
    }

    /// A step is `DEPTH` terms. Its products are queued before those of the last step have ended, so
    /// the tensor cores never run dry.
    fn sum<
        T: Number,
        const WIDTH: usize,
        const SUMS: usize,
        const DEPTH: usize,
        const A_IS_K_MAJOR: bool,
        const B_IS_K_MAJOR: bool,
    >(
        &mut self,
    ) -> [f32; SUMS] {
        let multiply = |sums: &mut WgmmaAccumulator<f32, SUMS>, a, b| {
            for slice in 0..4 {
                let a = operand::<T, 64, DEPTH, A_IS_K_MAJOR>(a, slice);
                sums.mma(a, operand::<T, WIDTH, DEPTH, B_IS_K_MAJOR>(b, slice));
            }
            wgmma_commit();
        };
        // The first step is apart, so that its first product overwrites the sums. If a path led from
        // zeros to the wait with no product between, CUDA 12.0 would make each product wait for the last.
        let (mut last, a, b) = self.take::<WIDTH>();
        let mut sums = WgmmaAccumulator::<f32, SUMS>::zeros();
        multiply(&mut sums, a, b);
        #[unroll(1)]
        for _ in 1..self.steps {
            let (stage, a, b) = self.take::<WIDTH>();
            multiply(&mut sums, a, b);
            wgmma_wait::<1>();
            self.release(last);
            last = stage;
        }
        let sums = sums.wait();
        self.release(last);
        sums
    }

    /// Adds each step's fp8 products to the totals in `f32`. There are registers for only a part of the
    /// columns at a time. While one consumer adds, the other has the tensor cores.
    fn sum_precisely<const WIDTH: usize, const SUMS: usize, const PART: usize>(
        &mut self,
    ) -> [f32; SUMS] {
        let mut totals = [0.0; SUMS];
        for _ in 0..self.steps {
            let (stage, a, b) = self.take::<WIDTH>();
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
