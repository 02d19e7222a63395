//! Products on the tensor cores of any GPU, with `cp_async`, `ldmatrix` and `mma`.

use super::epilogue::{Destination, Epilogue, Output};
use super::problem::{Format, Input, Operand, Problem};
use super::raster::Raster;
use crate::Result;
use crate::kernel::Arg;
use crate::ops::mma::mma;
use crate::prelude::*;

/// The side of a block's tile of the output. Each of its four warps takes a quarter.
#[gpu]
pub(super) const SIDE: u32 = 128;

/// How far along `k` one step goes. It is multiplied in slices of 16.
#[gpu]
const DEPTH: u32 = 64;

pub(super) fn launch(
    stream: &Stream,
    problem: Problem,
    [a, b]: [Operand<'_>; 2],
    mut c: Destination<'_>,
    epilogue: Arg<Epilogue<'_>>,
) -> Result<()> {
    let launch = match a.format {
        Format::Bf16 => multiply::launch::<bf16>,
        _ => multiply::launch::<f16>,
    };
    launch(
        stream,
        problem,
        problem.raster([SIDE; 2]),
        a.as_input(),
        b.as_input(),
        c.as_output(),
        epilogue,
    )
}

/// 64 rows or columns of the output by one step. It is square, so it suits either orientation.
#[gpu]
type Tile<H> = SharedTile<H, 64, 64>;

/// A warp's sums: four fragments down, and eight across.
#[gpu]
type Sums = [[[f32; 4]; 8]; 4];

/// Starts to copy the tile whose corner is at these indices along `m` or `n`, and along `k`.
#[gpu]
fn fetch<H: Half>(tile: &mut Tile<H>, input: Input<'_>, batch: u32, [outer, term]: [u32; 2]) {
    let [top, left] = input.place(outer, term);
    let (row, column) = (thread_idx_x() / 8, thread_idx_x() % 8 * 8);
    let first = input.layout.index(batch, top + row, left + column);
    let source = input.memory.view::<H>();
    for pass in (0..64).step_by(16) {
        let is_inside =
            (top + row + pass < input.layout.rows) & (left + column < input.layout.columns);
        let from = first + pass as usize * input.layout.stride;
        let (from, count) = if is_inside { (from, 8) } else { (0, 0u32) };
        if sm_at_least::<80>() {
            let to = tile.vector_mut::<8>(row + pass, column);
            to.cp_async_or_zero::<8>(0, source, from, count);
        } else {
            let words = source.view::<u32>().load_vector::<4>(from / 2);
            let words = words.map(|word| if is_inside { word } else { 0 });
            tile.store::<8>(row + pass, column, reinterpret(words));
        }
    }
}

/// Four fragments of 16 by 16, each as the `a` of `mma`: one slice of all 64 rows or columns.
#[gpu]
fn load<H: Half>(tile: &Tile<H>, is_k_major: bool, slice: u32) -> [[u32; 4]; 4] {
    let lane = lane_idx();
    match is_k_major {
        true => std::array::from_fn(|i| {
            tile.ldmatrix(16 * i as u32 + lane % 16, 16 * slice + lane / 16 * 8)
        }),
        false => std::array::from_fn(|i| {
            tile.ldmatrix_trans(
                16 * slice + lane / 16 * 8 + lane % 8,
                16 * i as u32 + (lane & 8),
            )
        }),
    }
}

/// While one stage is multiplied, the others are on their way.
#[gpu]
fn sum<H: Half, const STAGES: usize>(
    problem: Problem,
    [a, b]: [Input<'_>; 2],
    [matrix, top, left]: [u32; 3],
) -> Sums {
    let stages = shared_mem![[Tile<H>; 4]; STAGES];
    let ahead = STAGES as u32 - 1;
    let share = problem.share(matrix);
    let steps = share.terms.div_ceil(DEPTH);
    let mut sums = Sums::default();
    // The first rounds only fetch.
    for round in 0..steps + ahead {
        if sm_at_least::<80>() {
            cp_async_wait::<1>();
        }
        bar_sync();
        if round < steps {
            let term = share.first_term + round * DEPTH;
            let [a_top, a_bottom, b_left, b_right] = &mut stages[round % STAGES as u32];
            fetch(a_top, a, share.batch, [top, term]);
            fetch(a_bottom, a, share.batch, [top + 64, term]);
            fetch(b_left, b, share.batch, [left, term]);
            fetch(b_right, b, share.batch, [left + 64, term]);
        }
        if sm_at_least::<80>() {
            cp_async_commit();
        }
        if round >= ahead {
            let tiles = &stages[(round - ahead) % STAGES as u32];
            for slice in 0..DEPTH / 16 {
                let rows = load(&tiles[warp_idx() % 2], a.is_k_major, slice);
                let columns = load(&tiles[2 + warp_idx() / 2], b.is_k_major, slice);
                for (j, [b0, b1, b2, b3]) in columns.into_iter().enumerate() {
                    for i in 0..4 {
                        sums[i][2 * j] = mma::<H>(rows[i], [b0, b2], sums[i][2 * j]);
                        sums[i][2 * j + 1] = mma::<H>(rows[i], [b1, b3], sums[i][2 * j + 1]);
                    }
                }
            }
        }
    }
    sums
}

#[gpu_kernel(
    block_size = 128,
    min_blocks = 2,
    blocks = raster.tiles,
    instances = [<f16>, <bf16>],
)]
fn multiply<H: Half>(
    problem: Problem,
    raster: Raster,
    a: Input<'_>,
    b: Input<'_>,
    mut c: Output<'_>,
    epilogue: Epilogue<'_>,
) {
    let [matrix, down, across] = raster.position(block_idx_x());
    let corner @ [_, top, left] = [matrix, SIDE * down, SIDE * across];
    // A loop indexes these sums, so that the epilogue's code is there only once. A block on sm_75 has
    // room for only two stages.
    let sums = match sm_at_least::<80>() {
        true => sum::<H, 3>(problem, [a, b], corner),
        false => sum::<H, 2>(problem, [a, b], corner),
    };
    #[unroll(1)]
    for index in 0..64u32 {
        let (i, half, j) = (index / 16, index / 8 % 2, index % 8);
        let row = top + warp_idx() % 2 * 64 + 16 * i + 8 * half + lane_idx() / 4;
        let column = left + warp_idx() / 2 * 64 + 8 * j + lane_idx() % 4 * 2;
        c.store(
            epilogue,
            [matrix, row, column],
            sums[i][j].load_vector::<2>(2 * half),
        );
    }
}
