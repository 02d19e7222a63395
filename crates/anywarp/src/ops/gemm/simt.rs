//! Products without the tensor cores: tiles in shared memory, and a square of sums in each thread.

use std::array;

use super::epilogue::{Destination, Epilogue, Output};
use super::problem::{Format, Input, Operand, Problem};
use super::raster::Raster;
use crate::Result;
use crate::kernel::Arg;
use crate::prelude::*;

/// The side of a block's tile of the output.
pub(super) fn side(is_large: bool) -> u32 {
    if is_large { 128 } else { 64 }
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
    let launch = match (is_plain, is_large) {
        (true, true) => multiply::launch::<8, 2, true>,
        (true, false) => multiply::launch::<4, 1, true>,
        (false, _) => multiply::launch::<4, 1, false>,
    };
    let raster = problem.raster([side(is_large && is_plain); 2]);
    // SAFETY: a `Layout` lies within its memory, and `is_plain` has chosen the instance.
    unsafe { launch(stream, problem, raster, a, b, c, epilogue) }
}

/// The terms in a step.
#[gpu]
const DEPTH: u32 = 16;

/// One step's elements of an operand, as a line for each term.
#[gpu]
type Tile = [f32; DEPTH as usize * (128 + 4) + 8];

/// Where a term's line starts. The gaps keep the stores that transpose in different banks.
#[gpu]
fn line(term: u32) -> u32 {
    term * (128 + 4) + term / 8 * 8
}

/// A thread's part of each step's tile of one operand: four adjacent elements in each of `PASSES` rows.
/// If the input `IS_PLAIN`, it is aligned `f32`.
#[gpu]
struct Fetcher<'a, const PASSES: usize, const IS_PLAIN: bool> {
    input: Input<'a>,
    /// The memory of a plain input.
    singles: &'a [f32],
    /// Where the next step's first element is stored.
    row: u32,
    column: u32,
    index: usize,
}

#[gpu]
impl<'a, const PASSES: usize, const IS_PLAIN: bool> Fetcher<'a, PASSES, IS_PLAIN> {
    const SIDE: u32 = 64 * PASSES as u32;

    /// `outer` and `term` are the tile's first indices along `m` or `n`, and along `k`.
    fn new(input: Input<'a>, batch: u32, outer: u32, term: u32) -> Self {
        let [top, left] = input.place(outer, term);
        let [row, column] = match input.is_k_major {
            true => Self::first_in_tile(DEPTH),
            false => Self::first_in_tile(Self::SIDE),
        };
        let plain_bytes = if IS_PLAIN { input.memory.len() } else { 0 };
        Self {
            input,
            singles: input.memory[..plain_bytes].view(),
            row: top + row,
            column: left + column,
            index: input.layout.index(batch, top + row, left + column),
        }
    }

    /// The thread's first row and column in a tile that is stored with this many columns.
    fn first_in_tile(columns: u32) -> [u32; 2] {
        let threads = columns / 4;
        [thread_idx_x() / threads, thread_idx_x() % threads * 4]
    }

    /// Loads the next step's elements, with zeros for those outside the matrix.
    ///
    /// # Safety
    ///
    /// The matrix must lie within the memory, and be plain if `IS_PLAIN` says so.
    unsafe fn fetch(&mut self) -> [[f32; 4]; PASSES] {
        let Input {
            memory,
            layout,
            format,
            ..
        } = self.input;
        let [rows, _] = self.input.place(Self::SIDE, DEPTH);
        let values = array::from_fn(|pass| {
            let down = pass as u32 * rows / PASSES as u32;
            let index = self.index + down as usize * layout.stride;
            match (self.row + down < layout.rows) & (self.column < layout.columns) {
                // SAFETY: the piece is inside the matrix, for which the caller vouches.
                true if IS_PLAIN => unsafe { self.singles.load_vector_unchecked(index) },
                true => {
                    format.load_any::<4>(memory, index, (layout.columns - self.column) as usize)
                }
                false => [0.0; 4],
            }
        });
        let [down, across] = self.input.place(0, DEPTH);
        self.row += down;
        self.column += across;
        self.index += layout.index(0, down, across);
        values
    }

    fn put(&self, tile: &mut Tile, values: [[f32; 4]; PASSES]) {
        if self.input.is_k_major {
            let [outer, term] = Self::first_in_tile(DEPTH);
            for pass in 0..PASSES as u32 {
                for i in 0..4 {
                    tile[line(term) + line(i) + outer + 64 * pass] = values[pass][i];
                }
            }
        } else {
            let [term, outer] = Self::first_in_tile(Self::SIDE);
            for pass in 0..PASSES as u32 {
                tile.store_vector(line(term + 8 * pass) + outer, values[pass]);
            }
        }
    }
}

/// One term of a thread's rows or columns, which are groups of four, 64 apart.
#[gpu]
fn fragment<const HELD: usize>(tile: &Tile, first: u32) -> [f32; HELD] {
    let mut values = [0.0; HELD];
    for group in 0..HELD as u32 / 4 {
        values.store_vector(4 * group, tile.load_vector::<4>(first + 64 * group));
    }
    values
}

/// Each thread holds `HELD` by `HELD` sums, in `GROUPS` groups each way. While it multiplies one pair of
/// tiles, it fetches the next, and while it multiplies one term, it loads the next from shared memory.
///
/// # Safety
///
/// Each operand must lie within its memory. If `IS_PLAIN`, it must be aligned `f32`.
#[gpu_kernel(
    block_size = 256,
    min_blocks = 2,
    blocks = raster.tiles,
    instances = [<4, 1, false>, <4, 1, true>, <8, 2, true>],
)]
unsafe fn multiply<const HELD: usize, const GROUPS: usize, const IS_PLAIN: bool>(
    problem: Problem,
    raster: Raster,
    a: Input<'_>,
    b: Input<'_>,
    mut c: Output<'_>,
    epilogue: Epilogue<'_>,
) {
    let stages = shared_mem![[Tile; 2]; 2];
    let groups = GROUPS as u32;
    let [matrix, down, across] = raster.position(block_idx_x());
    let (top, left) = (64 * groups * down, 64 * groups * across);
    let share = problem.share(matrix);
    // A warp covers 4 by 8 groups, which lets shared memory broadcast best.
    let down = 4 * (warp_idx() / 2 * 4 + lane_idx() / 8);
    let across = 4 * (warp_idx() % 2 * 8 + lane_idx() % 8);
    let load = |[a, b]: &[Tile; 2], term: u32| {
        let rows = fragment::<HELD>(a, line(term) + down);
        (rows, fragment::<HELD>(b, line(term) + across))
    };

    let mut a = Fetcher::<GROUPS, IS_PLAIN>::new(a, share.batch, top, share.first_term);
    let mut b = Fetcher::<GROUPS, IS_PLAIN>::new(b, share.batch, left, share.first_term);
    // SAFETY: the contract is the kernel's.
    let fetched = unsafe { (a.fetch(), b.fetch()) };
    a.put(&mut stages[0][0], fetched.0);
    b.put(&mut stages[0][1], fetched.1);
    bar_sync();
    let mut next = load(&stages[0], 0);
    let mut sums = [[0.0; HELD]; HELD];
    for step in 0..share.terms.div_ceil(DEPTH) {
        // SAFETY: likewise.
        let fetched = unsafe { (a.fetch(), b.fetch()) };
        #[unroll]
        for term in 1..=DEPTH {
            let stage = &mut stages[(step + term / DEPTH) % 2];
            if term == DEPTH {
                a.put(&mut stage[0], fetched.0);
                b.put(&mut stage[1], fetched.1);
                bar_sync();
            }
            let (rows, columns) = next;
            next = load(stage, term % DEPTH);
            for i in 0..HELD {
                for j in 0..HELD {
                    sums[i][j] = fma(rows[i], columns[j], sums[i][j]);
                }
            }
        }
    }

    // A loop indexes this copy, so that the epilogue's code is there only once.
    let spilled = sums;
    #[unroll(1)]
    for index in 0..HELD as u32 * groups {
        let (i, group) = (index / groups, index % groups);
        let row = top + i / 4 * 64 + down + i % 4;
        let at = [matrix, row, left + 64 * group + across];
        c.store(epilogue, at, spilled[i].load_vector::<4>(4 * group));
    }
}
