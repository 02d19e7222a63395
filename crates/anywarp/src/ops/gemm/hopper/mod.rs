//! Products on Hopper, with tensor copies and `wgmma`.
//!
//! The kernel is persistent: each cluster of two blocks takes one pair of neighbouring tiles after
//! another. The two tiles need the same rows of `a` or the same columns of `b`, so each block fetches
//! half of those for both. In a block, one warpgroup only starts copies (`producer`), and two multiply
//! (`consumer`) and store (`store`). The copies for the next tile go on while a tile is stored.
//!
//! Everything is moved as *slabs* of 64 rows by 128 bytes, whatever its type. A slab of halves is
//! square, so one kind of tensor map serves an operand and its transpose. Shared memory is a pool of
//! slabs, which the host's [`Tiling`] divides:
//!
//! ```text
//! | a a b b b b | a a b b b b | a a b b b b | a a b b b b | output of consumer 0 | of consumer 1 |
//!     stage 0       stage 1       stage 2       stage 3
//! ```
//!
//! Each stage has two barriers. The producer waits for `empty` and starts the copies, which complete
//! `full`. The consumers wait for that, multiply, and then arrive at `empty` in both blocks.
//!
//! After a check that some lanes of a warp could fail alone, the assembler no longer keeps the ring's
//! state in uniform registers. So on the consumers' path, such checks are ones that the compiler can
//! prove, and other accesses use `get`.

mod consumer;
mod producer;
mod store;

use self::consumer::consume;
use self::producer::{Producer, Source};
use self::store::{Sink, Storer};
use super::epilogue::{Destination, Epilogue};
use super::problem::{Format, Operand, Problem, tile_position};
use super::tiling::Tiling;
use crate::Result;
use crate::kernel::Arg;
use crate::prelude::*;

/// The slabs in the pool. They leave 3 KiB of a block's shared memory for the barriers and the bias.
#[gpu]
const SLABS: usize = 28;

/// Those for the stages. Each consumer has two more for its output.
#[gpu]
pub(super) const STAGE_SLABS: u32 = 24;

#[gpu]
pub(super) const MAX_STAGES: usize = 12;

#[gpu]
type Pool = SharedTile<u8, { 64 * SLABS }, 128>;

pub(super) fn launch(
    stream: &Stream,
    problem: Problem,
    tiling: Tiling,
    operands: [Operand<'_>; 2],
    mut c: Destination<'_>,
    epilogue: Arg<Epilogue<'_>>,
) -> Result<()> {
    let [a, b] = operands.map(|operand| -> Result<_> {
        let [shape, strides] = operand.layout.as_bytes(problem.batches, operand.format);
        Ok(Arg::<Source> {
            map: TensorMap::with_strides(operand.memory, shape, strides)?,
            is_k_major: operand.is_k_major,
        })
    });
    let formats = [operands[0].format, c.format];
    let sink = if c.is_aligned() {
        let [shape, strides] = c.layout.as_bytes(problem.batches * problem.parts, c.format);
        Arg::<Sink>::Tensor(TensorMapMut::with_strides(c.memory, shape, strides)?)
    } else {
        Arg::<Sink>::Misaligned(&mut c.memory, c.layout)
    };
    let launch = match (tiling.width, problem.promotes_sums(formats[0])) {
        (64, false) => multiply::launch::<64, 32, 0>,
        (128, false) => multiply::launch::<128, 64, 0>,
        (192, false) => multiply::launch::<192, 96, 0>,
        (_, false) => multiply::launch::<256, 128, 0>,
        (64, true) => multiply::launch::<64, 32, 32>,
        (128, true) => multiply::launch::<128, 64, 64>,
        (_, true) => multiply::launch::<256, 128, 64>,
    };
    launch(stream, problem, tiling, formats, a?, b?, sink, epilogue)
}

/// One block's tile of the output.
#[gpu]
#[derive(Clone, Copy)]
struct Job {
    /// The index of its pair among all the product's.
    pair: u32,
    matrix: u32,
    top: u32,
    left: u32,
    batch: u32,
    /// A step is 128 bytes along `k`.
    first_step: u32,
    steps: u32,
}

/// The tiles that this block takes.
#[gpu]
#[derive(Clone, Copy)]
struct Schedule {
    problem: Problem,
    tiling: Tiling,
    element_bytes: u32,
}

#[gpu]
impl Schedule {
    fn job(self, pair: u32) -> Job {
        let [down, across] = self.tiling.pairs;
        let matrix = pair / (down * across);
        let [row, column] = tile_position(pair - matrix * down * across, down, across);
        let [row, column] = match self.tiling.shares_b {
            true => [2 * row + cluster_rank(), column],
            false => [row, 2 * column + cluster_rank()],
        };
        let share = self.problem.share(matrix);
        Job {
            pair,
            matrix,
            top: row * 64 * self.tiling.a_slabs,
            left: column * 64 * self.tiling.b_slabs,
            batch: share.batch,
            first_step: share.first_term * self.element_bytes / 128,
            steps: (share.terms * self.element_bytes).div_ceil(128),
        }
    }

    /// Calls `work` with the block's first job, and then with each of the others.
    fn run(self, mut job: Job, mut work: impl FnMut(Job)) {
        let [down, across] = self.tiling.pairs;
        loop {
            work(job);
            let next = job.pair + self.tiling.clusters;
            if next >= down * across * self.problem.batches * self.problem.parts {
                return;
            }
            job = self.job(next);
        }
    }
}

/// The barriers of the stages, and one thread's place in their ring.
#[gpu]
struct Ring<'a> {
    full: &'a [Mbarrier; MAX_STAGES],
    empty: &'a [Mbarrier; MAX_STAGES],
    tiling: Tiling,
    stage: u32,
    /// How often the ring has gone round.
    round: u32,
}

#[gpu]
impl Ring<'_> {
    fn first_slab(&self) -> u32 {
        self.stage * (self.tiling.a_slabs + self.tiling.b_slabs)
    }

    fn advance(&mut self) {
        let is_last = self.stage + 1 == self.tiling.stages;
        self.stage = if is_last { 0 } else { self.stage + 1 };
        self.round += u32::from(is_last);
    }
}

/// Each consumer makes 64 rows of `WIDTH` columns, so a thread has `SUMS` of them. `formats` are those
/// of the operands and of the output.
///
/// Unless `PART` is 0, the operands are fp8, and that many sums at a time are promoted to `f32`. With
/// both ways in one instance, the assembler runs out of registers.
#[gpu_kernel(
    block_size = 384,
    cluster_size = 2,
    blocks = 2 * tiling.clusters,
    instances = [
        <64, 32, 0>, <128, 64, 0>, <192, 96, 0>, <256, 128, 0>,
        <64, 32, 32>, <128, 64, 64>, <256, 128, 64>,
    ],
)]
fn multiply<const WIDTH: usize, const SUMS: usize, const PART: usize>(
    problem: Problem,
    tiling: Tiling,
    formats: [Format; 2],
    a: Source<'_>,
    b: Source<'_>,
    sink: Sink<'_>,
    epilogue: Epilogue<'_>,
) {
    launch_dependents();
    let [pool] = shared_mem![Pool; 1];
    let [full, empty] = shared_mem![[Mbarrier; MAX_STAGES]; 2];
    let biases = shared_mem![[f32; 256]; 2];
    if thread_idx_x() < MAX_STAGES as u32 {
        full[thread_idx_x()].init(1);
        match tiling.consumers {
            1 => empty[thread_idx_x()].init(2),
            _ => empty[thread_idx_x()].init(4),
        }
    }
    if thread_idx_x() == 32 {
        a.map.prefetch();
        b.map.prefetch();
        sink.prefetch();
    }
    cluster_arrive_relaxed();
    let [format, output_format] = formats;
    let schedule = Schedule {
        problem,
        tiling,
        element_bytes: format.bytes(),
    };
    let first = schedule.job(block_idx_x() / 2);
    let mut ring = Ring {
        full,
        empty,
        tiling,
        stage: 0,
        round: 0,
    };
    let (group, warp) = (warpgroup_idx(), shfl_sync_idx(warp_idx(), 0, 32) % 4);
    cluster_wait();
    grid_dependency_wait();

    if group == 2 {
        setmaxnreg_dec::<40>();
        if let Some(producer) = Producer::of_warp(warp, tiling, [a, b])
            && elect_one()
        {
            schedule.run(first, |job| producer.produce(pool, &mut ring, job));
        }
    } else {
        setmaxnreg_inc::<232>();
        if group < tiling.consumers {
            // The second consumer is below the first if the tile has room there, and otherwise beside it.
            let [down, across] = match tiling.a_slabs {
                2 => [group, 0],
                _ => [0, group * (WIDTH as u32 / 64)],
            };
            let bias = &mut biases[group];
            let mut storer = Storer::new(sink, output_format, epilogue, [group, warp], bias);
            let slabs = [down, tiling.a_slabs + across];
            let majors = [a.is_k_major, b.is_k_major];
            schedule.run(first, |job| {
                let corner = [job.matrix, job.top + 64 * down, job.left + 64 * across];
                let bias = storer.fetch_bias(corner[2]);
                let sums =
                    consume::<WIDTH, SUMS, PART>(pool, &mut ring, slabs, job.steps, format, majors);
                storer.store(pool, problem, corner, bias, sums);
            });
            bulk_wait::<0>();
        }
    }
    // Until here, the other block may still arrive at this one's barriers.
    cluster_arrive_relaxed();
    cluster_wait();
}
