//! The kernel behind a [`Product`] whose weights are `bf16`.
//!
//! A block loads its share of the weights into registers, and only then waits for the kernels before
//! it. Blocks are small, so as each one ends, the GPU starts another in its place, from this kernel or
//! the next. The blocks that are waiting thus form a queue of loads, which keeps the memory busy
//! across the gap between two kernels.
//!
//! Each warp has a few pairs of the weights' rows. Long rows are split among several warps, whose sums
//! meet in shared memory. RMSNorm needs no pass of its own: its gains are applied to the weights
//! before the wait, and its divisor, which is the same for a whole row, to the sums.

use std::array;

use super::Product;
use super::epilogue::{Epilogue, Operands, Pairing};
use super::vector::{Vector, load, load_once};
use crate::kernel::bf16x2;
use crate::ops::error::Check;
use crate::ops::rows::{Rows, read};
use crate::ops::{Matrix, Result};
use crate::prelude::*;

#[gpu]
const WARPS: u32 = 4;
/// The pairs of rows that a warp has.
#[gpu]
const PAIRS: usize = 2;
/// The vectors that a thread holds of each row.
#[gpu]
const DEPTH: usize = 4;
/// The columns that a warp holds at once.
#[gpu]
const WARP_COLUMNS: usize = DEPTH * 32 * 8;

/// The greatest extent of a grid's second axis.
const MAX_GRID_Y: usize = 65_535;

#[gpu]
pub(super) struct Norm<'a> {
    pub(super) gains: &'a [bf16],
    pub(super) epsilon: f32,
}

pub(super) fn launch(
    check: Check,
    stream: &Stream,
    product: &Product,
    weights: Matrix<bf16>,
    pairing: Pairing,
    epilogue: Arg<Epilogue>,
) -> Result<()> {
    let x = product.x;
    let (rows, outputs, columns) = (x.shape().rows, weights.shape().rows, x.shape().columns);
    let splits = columns
        .div_ceil(WARP_COLUMNS)
        .next_power_of_two()
        .min(WARPS as usize);
    let tiles = outputs.div_ceil(2 * PAIRS * WARPS as usize / splits);
    // The blocks that share a tile are neighbours, so that they find it in the L2 cache.
    let grid = (
        check.narrow("the number of rows", rows)?,
        tiles.min(MAX_GRID_Y) as u32,
        tiles.div_ceil(MAX_GRID_Y) as u32,
    );
    let is_aligned = product.has_aligned_inputs() && weights.is_aligned_to(16);
    let (x, weights) = (read(x), read(weights));
    let norm = product.norm();
    let (kernel, log_splits) = (product::select(is_aligned), splits.ilog2());
    // SAFETY: `is_aligned` says what the kernel needs it to.
    Ok(unsafe {
        kernel.launch_on(
            stream,
            grid,
            x.arg(),
            weights.arg(),
            norm,
            log_splits,
            pairing,
            epilogue,
        )
    }?)
}

/// `2^log_splits` warps share each pair of rows.
///
/// # Safety
///
/// If `IS_ALIGNED`, each row of `x`, of the weights and of the gains must start and end at a
/// multiple of 16 bytes.
#[gpu_kernel(block_size = 32 * WARPS, min_blocks = 4, instances = [<true>, <false>])]
unsafe fn product<const IS_ALIGNED: bool>(
    x: Rows<bf16>,
    weights: Rows<bf16>,
    norm: Option<Norm>,
    log_splits: u32,
    pairing: Pairing,
    mut epilogue: Epilogue,
) {
    launch_dependents();
    let (row, tile) = (block_idx_x(), block_idx_z() * grid_dim_y() + block_idx_y());
    let splits = 1 << log_splits;
    let block_pairs = (WARPS >> log_splits) * PAIRS as u32;

    // The first threads each finish a pair. Their registers are needed meanwhile.
    let own_pair = tile * block_pairs + thread_idx_x();
    let finishes = thread_idx_x() < block_pairs && pairing.has(own_pair);
    let operands = shared_mem![Operands; WARPS as usize * PAIRS];
    if finishes {
        operands[thread_idx_x()] = epilogue.before_wait(row, pairing.outputs_of(own_pair));
    }

    let first_pair = tile * block_pairs + (warp_idx() >> log_splits) * PAIRS as u32;
    let weight_rows: [[&[bf16]; 2]; PAIRS] = array::from_fn(|pair| {
        let outputs = pairing.outputs_of(first_pair + pair as u32);
        outputs.map(|output| weights.row(output))
    });
    let own_column = (warp_idx() & (splits - 1)) as usize * WARP_COLUMNS + lane_idx() as usize * 8;
    let column = |start: usize, depth: usize| start + own_column + depth * 32 * 8;
    let load_row = |row: &[bf16], start: usize| -> [Vector; DEPTH] {
        // SAFETY: the caller vouches for the row, and the column is a multiple of 8.
        array::from_fn(|depth| unsafe { load::<IS_ALIGNED>(row, column(start, depth)) })
    };
    let load_weights = |start: usize| {
        let mut held: [[[Vector; 2]; PAIRS]; DEPTH] = array::from_fn(|depth| {
            // SAFETY: likewise.
            let load = |row: &[bf16]| unsafe { load_once::<IS_ALIGNED>(row, column(start, depth)) };
            weight_rows.map(|pair| pair.map(load))
        });
        if let Some(norm) = &norm {
            let gains = load_row(norm.gains, start);
            held = array::from_fn(|depth| {
                let scale =
                    |it: Vector| -> Vector { array::from_fn(|at| it[at] * gains[depth][at]) };
                held[depth].map(|pair| pair.map(scale))
            });
        }
        held
    };
    let mut held = load_weights(0);
    let x = x.row(row);

    grid_dependency_wait();
    let mut sums = [DotProducts::default(); PAIRS];
    let mut squares = DotProducts::default();
    let mut start = 0;
    loop {
        let inputs = load_row(x, start);
        #[unroll]
        for depth in 0..DEPTH {
            squares.add([inputs[depth]; 2], inputs[depth]);
            #[unroll]
            for pair in 0..PAIRS {
                sums[pair].add(held[depth][pair], inputs[depth]);
            }
        }
        start += splits as usize * WARP_COLUMNS;
        if start >= x.len() {
            break;
        }
        held = load_weights(start);
    }

    let outputs = pairing.outputs_of(own_pair);
    let addends = match finishes {
        true => epilogue.addends(row, outputs),
        false => [bf16::ZERO; 2],
    };
    let of_warps = shared_mem![[[f32; 3]; PAIRS]; WARPS as usize];
    let [square_sum, _] = squares.totals();
    let totals = sums.map(|it| it.totals());
    if lane_idx() == 0 {
        of_warps[warp_idx()] = totals.map(|[first, second]| [first, second, square_sum]);
    }
    bar_sync();
    if finishes {
        let (group, pair) = (thread_idx_x() / PAIRS as u32, thread_idx_x() % PAIRS as u32);
        let [first, second, square_sum] = (0..splits).fold([0.0f32; 3], |totals, split| {
            let part = of_warps[group * splits + split][pair];
            array::from_fn(|at| totals[at] + part[at])
        });
        let scale = norm.map_or(1.0, |norm| {
            rsqrt(square_sum / x.len() as f32 + norm.epsilon)
        });
        let sums = [first * scale, second * scale];
        epilogue.finish(row, outputs, sums, operands[thread_idx_x()], addends);
    }
}

/// A warp's running dot products of two rows with one vector.
///
/// The tensor cores need no unpacking, so they take an eighth of the instructions. Each group of four
/// lanes stands for a row of `a` and a column of `b`, so the wanted sums are on the result's diagonals.
#[gpu]
#[derive(Clone, Copy, Default)]
struct DotProducts([f32; 4]);

#[gpu]
impl DotProducts {
    fn add(&mut self, rows: [Vector; 2], input: Vector) {
        if sm_at_least::<80>() {
            #[unroll]
            for at in [0, 2] {
                let a = [rows[0][at], rows[1][at], rows[0][at + 1], rows[1][at + 1]];
                let b = [input[at], input[at + 1]];
                self.0 = mma_bf16(a.map(bf16x2::to_bits), b.map(bf16x2::to_bits), self.0);
            }
        } else {
            #[unroll]
            for row in 0..2 {
                #[unroll]
                for at in 0..4 {
                    let (a, b) = (rows[row][at].to_f32(), input[at].to_f32());
                    self.0[row] = fma(a[1], b[1], fma(a[0], b[0], self.0[row]));
                }
            }
        }
    }

    fn totals(self) -> [f32; 2] {
        let [a, b, c, d] = self.0;
        let own = match (sm_at_least::<80>(), lane_idx() / 4) {
            (false, _) => [a, b],
            (true, group) if group / 2 != lane_idx() % 4 => [0.0; 2],
            (true, group) if group % 2 == 0 => [a, c],
            _ => [b, d],
        };
        own.map(|it| warp_reduce_sum(it))
    }
}
