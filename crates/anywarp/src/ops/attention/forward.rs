//! Flash attention on tensor cores. A block takes 128 queries of one head at a time, and streams their keys
//! and values.

use std::array;

use super::problem::{KeyPlaces, LOWEST_SCORE, Problem};
use super::ring::{HeadMap, Ring, copy_own, finish_own_copies};
use super::schedule::{QueryTile, Schedule};
use super::tiles::*;
use crate::ops::rows::RowsMut;
use crate::prelude::*;

/// `D` is the head size rounded up, and a step takes `R` keys. `OUT` is `D / 2`, and `SCORES` is `R / 2`.
/// Each consumer has `BUFFERS` tiles for queries. With two, it loads the next while it works on the other.
///
/// # Safety
///
/// The matrices and the pool must hold all that `problem` describes, with heads that start and end at
/// multiples of 16 bytes. So must `out`, and `log_sums` must have each head of each query.
#[gpu_kernel(block_size = 384, min_blocks = 1, blocks = schedule.blocks, instances = [
    <f16, 90, 64, 32, 128, 64, 2>, <f16, 90, 128, 64, 128, 64, 2>, <f16, 90, 256, 128, 64, 32, 1>,
    <bf16, 90, 64, 32, 128, 64, 2>, <bf16, 90, 128, 64, 128, 64, 2>, <bf16, 90, 256, 128, 64, 32, 1>,
    <f16, 80, 64, 32, 64, 32, 1>, <f16, 80, 128, 64, 64, 32, 1>, <f16, 80, 256, 128, 16, 8, 1>,
    <bf16, 80, 64, 32, 64, 32, 1>, <bf16, 80, 128, 64, 64, 32, 1>, <bf16, 80, 256, 128, 16, 8, 1>,
    <f16, 75, 64, 32, 64, 32, 1>, <f16, 75, 128, 64, 16, 8, 1>,
])]
pub(super) unsafe fn forward<
    T: Half,
    const SM: u32,
    const D: usize,
    const OUT: usize,
    const R: usize,
    const SCORES: usize,
    const BUFFERS: usize,
>(
    problem: Problem<'_, T>,
    maps: [Option<HeadMap<'_, T, R, D>>; 2],
    schedule: Schedule,
    mut out: RowsMut<'_, T>,
    mut log_sums: Option<RowsMut<'_, f32>>,
) {
    let tiles = schedule.own_tiles(&problem);
    let [mut keys, mut values] = Ring::<T, SM, R, D>::pair(&maps);
    bar_sync();
    if let KeyPlaces::Paged(_) = problem.key_places {
        for tile in tiles.iter().filter_map(|it| *it) {
            tile.check_blocks(&problem, R as u32);
        }
    }

    let (group, mut done) = (warpgroup_idx(), 0);
    if group == PRODUCER {
        share_registers::<SM>(true);
        for tile in tiles.iter().filter_map(|it| *it) {
            // SAFETY: this kernel's caller vouches for the keys and values.
            done = unsafe { tile.stream_keys(&problem, &maps, &mut keys, &mut values, done) };
        }
        keys.close(done);
        return values.close(done);
    }
    share_registers::<SM>(false);
    let buffers = &mut shared_mem![[OwnTile<T, D>; BUFFERS]; 2][group % 2];
    let place_of = |tile: QueryTile| tile.place(tile.top + group * ROWS, problem.heads.dim);
    // With two buffers, each round loads the queries of the turn after the one that it computes.
    let lead = BUFFERS as u32 - 1;
    let tile_of = |turn: u32| tiles.get(turn).and_then(|it| *it);
    for round in 0..tiles.len() as u32 + lead {
        if let Some(tile) = tile_of(round) {
            let queries = &mut buffers[round % BUFFERS as u32];
            // SAFETY: this kernel's caller vouches for the queries.
            unsafe { copy_own::<T, SM, D>(queries, &problem.queries, place_of(tile)) };
        }
        let current = tile_of(round.wrapping_sub(lead));
        if BUFFERS == 1 || current.is_none() {
            finish_own_copies::<SM>();
        }
        let Some(tile) = current else {
            continue;
        };
        let queries = &mut buffers[(round + lead) % BUFFERS as u32];
        let mut softmax = Softmax::new(problem.scale_for_exp2());
        let rings = (&keys, &values);
        let sums =
            attend::<T, SM, D, OUT, R, SCORES>(tile, queries, rings, &mut done, &mut softmax);
        if BUFFERS == 2 {
            // After the stores, its fence would have to wait for them too.
            finish_own_copies::<SM>();
        }

        let totals = softmax.totals.map(|total| over_row(total, |a, b| a + b));
        let factors = totals.map(|total| {
            if total == 0.0 {
                0.0
            } else {
                recip_approx(total)
            }
        });
        // SAFETY: this kernel's caller vouches for the output.
        unsafe { store_rows::<T, SM, D, OUT>(&mut out, place_of(tile), queries, sums, factors) };
        if let Some(log_sums) = &mut log_sums {
            let rows = tile.matrix_rows(tile.top + group * ROWS);
            for half in 0..2 {
                if let Some(row) = rows[half].filter(|_| lane_idx() % 4 == 0) {
                    let log_sum = softmax.greatest[half] * problem.scale
                        + log2_approx(totals[half]) * std::f32::consts::LN_2;
                    let at = log_sums.offset(tile.head, row);
                    // SAFETY: likewise.
                    unsafe { *log_sums.data.get_unchecked_mut(at) = log_sum };
                }
            }
        }
    }
}

/// A consumer's weighted sums of the values, for one tile. `done` counts the rings' steps.
#[gpu]
fn attend<
    T: Half,
    const SM: u32,
    const D: usize,
    const OUT: usize,
    const R: usize,
    const SCORES: usize,
>(
    tile: QueryTile,
    queries: &OwnTile<T, D>,
    (keys, values): (&Ring<T, SM, R, D>, &Ring<T, SM, R, D>),
    done: &mut u32,
    softmax: &mut Softmax,
) -> [f32; OUT] {
    let (band, steps) = (tile.sequence.band, tile.key_steps(R as u32));
    let mut sums = [0.0; OUT];
    if steps.is_empty() {
        return sums;
    }
    let (top, start) = (tile.top + warpgroup_idx() * ROWS, *done);
    *done += steps.end - steps.start;
    let first_key = |step: u32| (step - start + steps.start) * R as u32;
    let keys_left = |step| band.columns - first_key(step);

    let key_tile = keys.acquire(start, keys_left(start));
    let mut scores = Product::<SCORES>::of_tiles::<T, SM, R, D>(queries, key_tile).wait();
    keys.release(start);
    mask(&mut scores, band, top, first_key(start));
    softmax.add(&mut scores);
    let mut weights = to_weights::<T, SCORES>(scores);
    let mut value_tile = values.acquire(start, keys_left(start));
    // The tensor cores work on the last step's values while this step's scores become weights.
    for step in start + 1..*done {
        let key_tile = keys.acquire(step, keys_left(step));
        let scoring = Product::<SCORES>::of_tiles::<T, SM, R, D>(queries, key_tile);
        let summing = Product::added_to::<T, SM, R, D>(sums, weights, value_tile);
        let mut scores = scoring.wait();
        keys.release(step);
        mask(&mut scores, band, top, first_key(step));
        let fades = softmax.add(&mut scores);
        // This wait is a loop, above which the assembler cannot move the next one.
        value_tile = values.acquire(step, keys_left(step));
        let summed = summing.wait();
        values.release(step - 1);
        sums = array::from_fn(|i| summed[i] * fades[i / 2 % 2]);
        weights = to_weights::<T, SCORES>(scores);
    }
    let sums = Product::added_to::<T, SM, R, D>(sums, weights, value_tile).wait();
    values.release(*done - 1);
    sums
}

/// The running softmax of a thread's two rows.
#[gpu]
struct Softmax {
    scale: f32,
    greatest: [f32; 2],
    /// Of this thread's columns only.
    totals: [f32; 2],
}

#[gpu]
impl Softmax {
    fn new(scale: f32) -> Self {
        Self {
            scale,
            greatest: [LOWEST_SCORE; 2],
            totals: [0.0; 2],
        }
    }

    /// Turns more scores into weights, and gives the factors by which the earlier weights shrink.
    fn add<const N: usize>(&mut self, scores: &mut [f32; N]) -> [f32; 2] {
        array::from_fn(|half| {
            let of_row = (0..N / 2).map(move |i| i / 2 * 4 + 2 * half + i % 2);
            let before = self.greatest[half];
            let greatest = of_row.clone().map(|i| scores[i]).fold(before, f32::max);
            let greatest = over_row(greatest, f32::max);
            let fade = exp2_approx((before - greatest) * self.scale);
            let offset = -greatest * self.scale;
            self.greatest[half] = greatest;
            self.totals[half] *= fade;
            #[unroll]
            for i in of_row {
                scores[i] = exp2_approx(fma(scores[i], self.scale, offset));
                self.totals[half] += scores[i];
            }
            fade
        })
    }
}
