//! Products without the tensor cores: tiles in shared memory, and a square of sums in each thread.

use super::epilogue::{Destination, Epilogue, Output};
use super::problem::{Format, Input, Operand, Problem};
use super::tiling::Room;
use crate::Result;
use crate::kernel::Arg;
use crate::prelude::*;

/// The side of a block's tile of the output.
pub(super) fn side(is_large: bool) -> u32 {
    if is_large { 128 } else { 64 }
}

/// Large tiles are faster, where there are enough of them and they are not mostly empty.
pub(super) fn prefers_large_tiles(problem: Problem, room: Room) -> bool {
    problem.m.min(problem.n) > 64 && problem.tiles(128, 128) >= u64::from(room.multiprocessors) / 4
}

pub(super) fn launch(
    stream: &Stream,
    problem: Problem,
    is_large: bool,
    [a, b]: [Operand<'_>; 2],
    mut c: Destination<'_>,
    epilogue: Arg<Epilogue<'_>>,
) -> Result<()> {
    let is_plain = a.is_ready_as(Format::F32) && b.is_ready_as(Format::F32);
    let (a, b, c) = (a.as_input(), b.as_input(), c.as_output());
    let held = side(is_large) as usize / 16;
    multiply::select(held, is_plain).launch(stream, problem, a, b, c, epilogue)
}

/// One step's elements of an operand, with `k` as the outer index. Each line has four elements more,
/// which keep the stores that transpose in different banks.
#[gpu]
type Tile = [f32; 16 * (64 + 4)];

/// A thread's four elements in each step's tile of one operand. They are adjacent in memory.
#[gpu]
struct Fetcher<'a> {
    input: Input<'a>,
    batch: u32,
    /// The first one's index along `m` or `n`, and along `k`.
    outer: u32,
    term: u32,
    /// Where the terms end, or 0 if `outer` is past the edge.
    end: u32,
    /// Its index in memory, and how that grows with each step, in units of four elements.
    index: usize,
    advance: usize,
    /// Its index in the tile, and the distance to each next one.
    at: u32,
    apart: u32,
}

#[gpu]
impl<'a> Fetcher<'a> {
    /// `corner` is the tile's first index along `m` or `n`, and along `k`.
    fn new(input: Input<'a>, batch: u32, corner: [u32; 2], [side, depth]: [u32; 2]) -> Self {
        let first = 4 * thread_idx_x();
        let (outer, term, apart) = match input.is_k_major {
            true => (first / depth, first % depth, side + 4),
            false => (first % side, first / side, 1),
        };
        let at = term * (side + 4) + outer;
        let (outer, term) = (corner[0] + outer, corner[1] + term);
        let [outers, terms] = input.place(input.layout.rows, input.layout.columns);
        let ([row, column], [down, across]) = (input.place(outer, term), input.place(0, depth));
        Self {
            input,
            batch,
            outer,
            term,
            end: if outer < outers { terms } else { 0 },
            index: input.layout.index(batch, row, column) / 4,
            advance: input.layout.index(0, down, across) / 4,
            at,
            apart,
        }
    }

    /// Loads the next step's elements. If the input `IS_PLAIN`, it is aligned `f32`.
    fn fetch<const IS_PLAIN: bool>(&mut self, depth: u32) -> [f32; 4] {
        let (input, term, index) = (self.input, self.term, self.index);
        self.term += depth;
        self.index += self.advance;
        if !IS_PLAIN {
            let [row, column] = input.place(self.outer, term);
            return std::array::from_fn(|i| input.get(self.batch, row, column + i as u32));
        }
        match term < self.end {
            true => input.memory.view::<f32>().load_vector(4 * index),
            false => [0.0; 4],
        }
    }

    fn put(&self, tile: &mut Tile, values: [f32; 4]) {
        if self.apart == 1 {
            return tile.store_vector(self.at, values);
        }
        for i in 0..4 {
            tile[self.at + i * self.apart] = values[i];
        }
    }
}

/// A thread's rows or columns are groups of four, 64 apart.
#[gpu]
fn fragment<const HELD: usize>(tile: &Tile, first: u32) -> [f32; HELD] {
    let mut values = [0.0; HELD];
    for group in 0..HELD as u32 / 4 {
        values.store_vector(4 * group, tile.load_vector::<4>(first + 64 * group));
    }
    values
}

/// Each thread holds `HELD` by `HELD` sums. While it multiplies one pair of tiles, it fetches the next.
#[gpu_kernel(
    block_size = 256,
    min_blocks = 2,
    blocks = problem.tiles(16 * HELD as u32, 16 * HELD as u32),
    instances = [<4, false>, <4, true>, <8, false>, <8, true>],
)]
fn multiply<const HELD: usize, const IS_PLAIN: bool>(
    problem: Problem,
    a: Input<'_>,
    b: Input<'_>,
    mut c: Output<'_>,
    epilogue: Epilogue<'_>,
) {
    let a_tiles = shared_mem![Tile; 2];
    let b_tiles = shared_mem![Tile; 2];
    let (side, depth) = (16 * HELD as u32, 64 / HELD as u32);
    let [matrix, top, left] = problem.tile_of_block(side);
    let share = problem.share(matrix);
    // A warp covers 4 by 8 groups, which lets shared memory broadcast best.
    let down = 4 * (warp_idx() / 2 * 4 + lane_idx() / 8);
    let across = 4 * (warp_idx() % 2 * 8 + lane_idx() % 8);

    let mut a = Fetcher::new(a, share.batch, [top, share.first_term], [side, depth]);
    let mut b = Fetcher::new(b, share.batch, [left, share.first_term], [side, depth]);
    let mut next = (a.fetch::<IS_PLAIN>(depth), b.fetch::<IS_PLAIN>(depth));
    let mut sums = [[0.0; HELD]; HELD];
    for step in 0..share.terms.div_ceil(depth) {
        let (a_tile, b_tile) = (&mut a_tiles[step % 2], &mut b_tiles[step % 2]);
        a.put(a_tile, next.0);
        b.put(b_tile, next.1);
        bar_sync();
        next = (a.fetch::<IS_PLAIN>(depth), b.fetch::<IS_PLAIN>(depth));
        for term in 0..depth {
            let a = fragment::<HELD>(a_tile, term * (side + 4) + down);
            let b = fragment::<HELD>(b_tile, term * (side + 4) + across);
            for i in 0..HELD {
                for j in 0..HELD {
                    sums[i][j] = fma(a[i], b[j], sums[i][j]);
                }
            }
        }
    }

    // A loop indexes this copy, so that the epilogue's code is there only once.
    let spilled = sums;
    let groups = HELD as u32 / 4;
    #[unroll(1)]
    for index in 0..HELD as u32 * groups {
        let (i, group) = (index / groups, index % groups);
        let at = [
            matrix,
            top + i / 4 * 64 + down + i % 4,
            left + 64 * group + across,
        ];
        c.store(epilogue, at, spilled[i].load_vector::<4>(4 * group));
    }
}
