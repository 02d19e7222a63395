//! Products on Hopper, with tensor copies and `wgmma`.
//!
//! The kernel is persistent: each block takes one tile after another. The two blocks of a cluster
//! usually take neighbours, which need the same rows of `a` or the same columns of `b`, so each fetches
//! half of those for both. In a block, one warpgroup only starts copies (`producer`), and two multiply
//! (`consumer`) and store (`store`). The copies for the next tile go on while a tile is stored.
//!
//! Everything is moved as *slabs* of 64 rows by 128 bytes, whatever its type. A slab of halves is
//! square, so one kind of tensor map serves an operand and its transpose. Shared memory is a pool of
//! slabs, which the host's [`Tiling`] divides:
//!
//! ```text
//! | a a b b b b | a a b b b b | a a b b b b | a a b b b b | slots for the results |
//!     stage 0       stage 1       stage 2       stage 3
//! ```
//!
//! Each stage has two barriers. The producer waits for `empty` and starts the copies, which complete
//! `full`. The consumers wait for that, multiply, and then arrive at `empty` in each block that
//! fills the stage.
//!
//! A tile whose width is no multiple of 64 copies whole slabs, and multiplies only a part of the last.
//!
//! After a check that some lanes of a warp could fail alone, the assembler no longer keeps the ring's
//! state in uniform registers. So on the consumers' path, such checks are ones that the compiler can
//! prove, and other accesses use `get`.

mod consumer;
mod producer;
mod slot;
mod store;
mod tiling;

use self::consumer::Consumer;
use self::producer::{Producer, Source};
use self::store::{Sink, Storer};
use self::tiling::Shared;
pub(super) use self::tiling::Tiling;
use super::epilogue::{Destination, Epilogue};
use super::problem::{Format, Operand, Problem};
use super::raster::Raster;
use crate::Result;
use crate::kernel::Arg;
use crate::prelude::*;

/// The slabs in the pool. They leave 3 KiB of a block's shared memory for the barriers and the bias.
#[gpu]
const SLABS: usize = 28;

#[gpu]
const MAX_STAGES: usize = 12;

#[gpu]
type Pool = SharedTile<u8, { 64 * SLABS }, 128>;

pub(super) fn launch<'a>(
    stream: &Stream,
    problem: Problem,
    tiling: Tiling,
    [a, b]: [Operand<'a>; 2],
    mut c: Destination<'_>,
    epilogue: Arg<Epilogue<'_>>,
) -> Result<()> {
    let source = |operand: Operand<'a>, is_streamed| -> Result<_> {
        let Operand {
            memory,
            layout,
            format,
            is_k_major,
        } = operand;
        let [shape, strides] = layout.as_bytes(problem.batches, format);
        Ok(Arg::<Source> {
            map: TensorMap::with_strides(memory, shape, strides)?,
            is_k_major,
            is_streamed,
            last: (operand.sizes()[0] - 1) / 64 * 64,
        })
    };
    let formats = [a.format, c.format];
    let (a, b) = (
        source(a, tiling.is_streamed[0])?,
        source(b, tiling.is_streamed[1])?,
    );
    let fills_slots = (tiling.width * c.format.bytes()).is_multiple_of(128);
    let sink = if c.is_aligned() && fills_slots && epilogue.beta == 0.0 {
        let [shape, strides] = c.layout.as_bytes(problem.batches * problem.parts, c.format);
        Arg::<Sink>::Tensor(TensorMapMut::with_strides(c.memory, shape, strides)?)
    } else {
        Arg::<Sink>::Direct(c.as_output())
    };
    let raster = problem.raster(tiling.span());
    let launch = match (tiling.width, tiling.promotes_sums) {
        (..=128, _) => multiply::launch::<64, false>,
        (_, false) => multiply::launch::<128, false>,
        (_, true) => multiply::launch::<128, true>,
    };
    launch(
        stream, problem, tiling, raster, formats, a, b, sink, epilogue,
    )
}

/// One block's tile of the output.
#[gpu]
#[derive(Clone, Copy)]
struct Job {
    /// The block's index, plus the number of blocks for each job that it has done.
    index: u32,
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
    /// Each of its tiles is for the blocks that share slabs.
    raster: Raster,
}

#[gpu]
impl Schedule {
    fn job(self, index: u32) -> Job {
        let [matrix, row, column] = self.raster.position(index >> (self.tiling.sharers() - 1));
        let [row, column] = match self.tiling.shared {
            Shared::A => [row, 2 * column + index % 2],
            Shared::B => [2 * row + index % 2, column],
            Shared::Neither => [row, column],
        };
        let share = self.problem.share(matrix);
        let bytes = self.tiling.element_bytes;
        Job {
            index,
            matrix,
            top: row * 64 * self.tiling.a_slabs,
            left: column * self.tiling.columns,
            batch: share.batch,
            first_step: share.first_term * bytes / 128,
            steps: (share.terms * bytes).div_ceil(128),
        }
    }

    fn is_last(self, job: Job) -> bool {
        job.index + self.tiling.blocks >= self.tiling.sharers() * self.raster.tiles
    }

    /// Calls `work` with the block's first job, and then with each of the others.
    fn run(self, mut job: Job, mut work: impl FnMut(Job)) {
        loop {
            work(job);
            if self.is_last(job) {
                return;
            }
            job = self.job(job.index + self.tiling.blocks);
        }
    }
}

/// The barriers of the stages, and one thread's place in their ring.
#[gpu]
struct Ring<'a> {
    full: &'a [Mbarrier; MAX_STAGES],
    empty: &'a [Mbarrier; MAX_STAGES],
    stages: u32,
    /// Those in each stage.
    slabs: u32,
    stage: u32,
    /// How often the ring has gone round.
    round: u32,
}

/// The limits here change nothing, and prove the checks.
#[gpu]
impl Ring<'_> {
    fn stage(&self) -> u32 {
        self.stage.min(MAX_STAGES as u32 - 1)
    }

    /// The row of the pool at which this many rows start, from a slab of the current stage on.
    fn row_of(&self, slab: u32, rows: u32) -> u32 {
        64 * (self.stage * self.slabs + slab).min(SLABS as u32 - rows.div_ceil(64))
    }

    fn advance(&mut self) {
        let is_last = self.stage + 1 == self.stages;
        self.stage = (self.stage + 1) * u32::from(!is_last);
        self.round += u32::from(is_last);
    }
}

/// A consumer's thread has room for `SUMS` sums. `formats` are those of the operands and of the output.
///
/// The widest tiles whose fp8 sums are promoted have an instance of their own, which `ONLY_PROMOTES`.
/// With their loop beside the others, the assembler runs out of registers.
#[gpu_kernel(
    block_size = 384,
    cluster_size = 2,
    blocks = tiling.blocks.div_ceil(2) * 2,
    instances = [<64, false>, <128, false>, <128, true>],
)]
fn multiply<const SUMS: usize, const ONLY_PROMOTES: bool>(
    problem: Problem,
    tiling: Tiling,
    raster: Raster,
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
    let (group, warp) = (warpgroup_idx(), shfl_sync_idx(warp_idx(), 0, 32));
    // A warp sets up its barriers one after another, so each of the 12 warps takes one stage.
    if elect_one() {
        if warp == 0 {
            a.map.prefetch();
            b.map.prefetch();
            sink.prefetch();
        }
        let stage = warp.min(MAX_STAGES as u32 - 1);
        full[stage].init(1);
        match tiling.consumers * tiling.sharers() {
            1 => empty[stage].init(1),
            2 => empty[stage].init(2),
            _ => empty[stage].init(4),
        }
    }
    cluster_arrive_relaxed();
    let [format, output_format] = formats;
    let schedule = Schedule {
        problem,
        tiling,
        raster,
    };
    let first = schedule.job(block_idx_x());
    let has_work = block_idx_x() < tiling.blocks;
    let mut ring = Ring {
        full,
        empty,
        stages: tiling.stages,
        slabs: tiling.a_slabs + tiling.b_slabs,
        stage: 0,
        round: 0,
    };
    cluster_wait();
    grid_dependency_wait();

    if group == 2 {
        setmaxnreg_dec::<40>();
        let producer = Producer::of_warp(warp % 4, tiling, [a, b]);
        if has_work && producer.has_work() && elect_one() {
            schedule.run(first, |job| producer.produce(pool, &mut ring, job));
        }
        cluster_arrive_relaxed();
    } else {
        setmaxnreg_inc::<232>();
        if has_work && group < tiling.consumers {
            // The second consumer is below the first if the tile has room there, and otherwise beside it.
            let [down, across] = match tiling.a_slabs {
                2 => [group, 0],
                _ => [0, group * (tiling.width / 64)],
            };
            let bias = &mut biases[group];
            let mut storer = Storer::new(
                sink,
                output_format,
                epilogue,
                [group, warp % 4],
                tiling.slots,
                bias,
            );
            let consumer = Consumer {
                width: tiling.width,
                releases: (thread_idx_x() % 128 ^ cluster_rank()) < tiling.sharers(),
                format,
                promotes_sums: tiling.promotes_sums,
                is_k_major: [a.is_k_major, b.is_k_major],
                slabs: [down, tiling.a_slabs + across],
            };
            schedule.run(first, |job| {
                let corner = [job.matrix, job.top + 64 * down, job.left + 64 * across];
                let bias = storer.fetch_bias(corner[2]);
                let sums = consumer.consume::<SUMS, ONLY_PROMOTES>(pool, &mut ring, job.steps);
                if schedule.is_last(job) {
                    cluster_arrive_relaxed();
                }
                let ends = [problem.m, problem.n.min(corner[2] + tiling.width)];
                storer.store(pool, corner, ends, bias, sums);
            });
            bulk_wait_read::<0>();
        } else {
            cluster_arrive_relaxed();
        }
    }
    // Until its threads have arrived, the other block may still use this one's barriers.
    cluster_wait();
}
