//! The gradients of flash attention on tensor cores.
//!
//! With weights `P`, and `dS = P * (dO V' - delta)` where `delta` is each row's product of `O` and `dO`:
//! `dQ = scale dS K`, `dK = scale dS' Q` and `dV = P' dO`. One kernel sums over the keys for `dQ`, and
//! another over the queries for `dK` and `dV`. Each computes `dS` again, but no sum needs atomics, so
//! the results are the same in every run.

use std::array;

use super::problem::{Gradient, KeyPlaces, Problem};
use super::ring::{HeadMap, Ring, STAGES, copy_own, finish_own_copies};
use super::schedule::QueryTile;
use super::tiles::*;
use crate::ops::rows::RowsMut;
use crate::prelude::*;

/// Also writes each row's `statistics`, which [`of_keys`] reads. The constants are those of
/// [`forward`](super::forward::forward).
///
/// # Safety
///
/// As for that kernel, also for `to` and the matrices of `given`.
#[gpu_kernel(block_size = (384, 1), min_blocks = 1, instances = [
    <f16, 90, 64, 32, 128, 64>, <f16, 90, 128, 64, 64, 32>, <f16, 80, 64, 32, 32, 16>, <f16, 80, 128, 64, 32, 16>,
    <bf16, 90, 64, 32, 128, 64>, <bf16, 90, 128, 64, 64, 32>, <bf16, 80, 64, 32, 32, 16>, <bf16, 80, 128, 64, 32, 16>,
    <f16, 90, 256, 128, 32, 16>, <bf16, 90, 256, 128, 32, 16>, <f16, 75, 64, 32, 32, 16>,
])]
pub(super) unsafe fn of_queries<
    T: Half,
    const SM: u32,
    const D: usize,
    const OUT: usize,
    const R: usize,
    const SCORES: usize,
>(
    problem: Problem<'_, T>,
    maps: [Option<HeadMap<'_, T, R, D>>; 2],
    given: Gradient<'_, T>,
    mut to: RowsMut<'_, T>,
    statistics: &mut [f32],
) {
    let Some(tile) = QueryTile::of_item(&problem, block_idx_x(), BLOCK_ROWS) else {
        return;
    };
    let [queries, gradients] = shared_mem![[OwnTile<T, D>; 2]; 2];
    let [mut keys, mut values] = Ring::<T, SM, R, D>::pair(&maps);
    bar_sync();

    let group = warpgroup_idx();
    if group == PRODUCER {
        share_registers::<SM>(true);
        // SAFETY: this kernel's caller vouches for the keys and values.
        let done = unsafe { tile.stream_keys(&problem, &maps, &mut keys, &mut values, 0) };
        keys.close(done);
        return values.close(done);
    }
    share_registers::<SM>(false);
    let (queries, gradients) = (&mut queries[group % 2], &mut gradients[group % 2]);
    let (top, head_dim) = (tile.top + group * ROWS, problem.heads.dim);
    let place = tile.place(top, head_dim);
    // SAFETY: this kernel's caller vouches for both matrices.
    unsafe {
        copy_own::<T, SM, D>(queries, &problem.queries, place);
        copy_own::<T, SM, D>(gradients, &given.of_out, place);
    }
    let rows = tile.matrix_rows(top);
    let own = rows.map(|row| {
        let part = row.map_or(0.0, |row| part_of_delta(&given, row, tile.head, head_dim));
        let delta = over_row(part, |a, b| a + b);
        let Some(row) = row else { return [0.0; 2] };
        let own = [given.offset_of(row, tile.head), delta];
        if lane_idx() % 4 == 0 {
            statistics[problem.statistics_at(row, tile.head)..][..2].copy_from_slice(&own);
        }
        own
    });
    finish_own_copies::<SM>();

    let scale = problem.scale_for_exp2();
    let steps = tile.key_steps(R as u32);
    let mut sums = [0.0; OUT];
    for step in 0..steps.end - steps.start {
        let first = (steps.start + step) * R as u32;
        let keys_left = tile.sequence.band.columns - first;
        let key_tile = keys.acquire(step, keys_left);
        let scoring = Product::<SCORES>::of_tiles::<T, SM, R, D>(queries, key_tile);
        let weighing =
            Product::<SCORES>::of_tiles::<T, SM, R, D>(gradients, values.acquire(step, keys_left));
        let mut scores = scoring.wait();
        mask(&mut scores, tile.sequence.band, top, first);
        let weights: [f32; SCORES] =
            array::from_fn(|i| exp2_approx(fma(scores[i], scale, own[i / 2 % 2][0])));
        let of_weights = weighing.wait();
        values.release(step);
        let of_scores = array::from_fn(|i| weights[i] * (of_weights[i] - own[i / 2 % 2][1]));
        let of_scores = to_weights::<T, SCORES>(of_scores);
        sums = Product::added_to::<T, SM, R, D>(sums, of_scores, key_tile).wait();
        keys.release(step);
    }
    // SAFETY: this kernel's caller vouches for the matrix.
    unsafe { store_rows::<T, SM, D, OUT>(&mut to, place, queries, sums, [problem.scale; 2]) };
}

/// This lane's share of a row's `delta`, which four lanes compute.
#[gpu]
fn part_of_delta<T: Half>(given: &Gradient<T>, row: u32, head: u32, head_dim: u32) -> f32 {
    let (out, of_out) = (
        given.out.head(row, head, head_dim),
        given.of_out.head(row, head, head_dim),
    );
    let mut sum = 0.0;
    for column in (lane_idx() % 4 * 8..head_dim).step_by(32) {
        for (a, b) in out
            .load_vector::<8>(column)
            .into_iter()
            .zip(of_out.load_vector::<8>(column))
        {
            sum = fma(a.cast::<f32>(), b.cast::<f32>(), sum);
        }
    }
    sum
}

/// A block has 128 keys of one head, and streams the queries of each head that shares them. Its scores
/// are transposed, so they have a row for each key. The two sums of a head of 256 would not fit the
/// registers, so two blocks each take half of its columns.
///
/// # Safety
///
/// As for [`of_queries`]. `statistics` has two numbers for each head of each query.
#[gpu_kernel(block_size = (384, 1), min_blocks = 1, instances = [
    <f16, 90, 64, 32, 64, 32>, <f16, 90, 128, 64, 64, 32>, <f16, 80, 64, 32, 32, 16>, <f16, 80, 128, 64, 16, 8>,
    <bf16, 90, 64, 32, 64, 32>, <bf16, 90, 128, 64, 64, 32>, <bf16, 80, 64, 32, 32, 16>, <bf16, 80, 128, 64, 16, 8>,
    <f16, 90, 256, 64, 32, 16>, <bf16, 90, 256, 64, 32, 16>, <f16, 75, 64, 32, 32, 16>,
])]
pub(super) unsafe fn of_keys<
    T: Half,
    const SM: u32,
    const D: usize,
    const OUT: usize,
    const R: usize,
    const SCORES: usize,
>(
    problem: Problem<'_, T>,
    maps: [Option<HeadMap<'_, T, R, D>>; 2],
    given: Gradient<'_, T>,
    statistics: &[f32],
    [mut to_keys, mut to_values]: [RowsMut<'_, T>; 2],
) {
    let KeyPlaces::Rows(starts) = &problem.key_places else {
        return;
    };
    let slots = starts.slots(BLOCK_ROWS);
    let Some((sequence, block_top)) = starts.tile_in(block_idx_x() % slots, BLOCK_ROWS) else {
        return;
    };
    let (sequence, key_head) = (problem.sequence(sequence), block_idx_x() / slots);
    let (band, head_dim) = (sequence.band.transposed(), problem.heads.dim);
    let heads = key_head * problem.heads.group..(key_head + 1) * problem.heads.group;
    let tiles = tiles_of(band.columns_of(block_top, BLOCK_ROWS), R as u32);
    let steps = heads.flat_map(|head| tiles.clone().map(move |tile| (head, tile * R as u32)));

    let [keys, values] = shared_mem![[OwnTile<T, D>; 2]; 2];
    let [mut queries, mut gradients] = Ring::<T, SM, R, D>::pair(&maps);
    // They travel with the queries.
    let staged = shared_mem![[[f32; 2]; R]; STAGES as usize];
    bar_sync();

    let group = warpgroup_idx();
    let mut step = 0;
    if group == PRODUCER {
        share_registers::<SM>(true);
        for (head, first) in steps {
            let (row, size) = (
                sequence.first_query + first,
                [band.columns - first, head_dim],
            );
            let (own, at) = (thread_idx_x() % 128, problem.statistics_at(row, head));
            queries.reserve(step);
            // SAFETY: the sequence's rows are within the matrices, and within the statistics.
            unsafe {
                if own < 2 * R as u32 {
                    let to = staged[step % STAGES].as_flattened_mut();
                    let (from, exists) = (at + own as usize, own / 2 < size[0]);
                    if SM >= 80 {
                        to.cp_async_or_zero_unchecked::<1>(
                            own,
                            statistics,
                            from,
                            u32::from(exists),
                        );
                    } else {
                        to[own] = if exists {
                            *statistics.get_unchecked(from)
                        } else {
                            0.0
                        };
                    }
                }
                queries.fill_from_matrix(step, (&problem.queries, &maps[0]), [head, row], size);
                gradients.reserve(step);
                gradients.fill_from_matrix(step, (&given.of_out, &maps[1]), [head, row], size);
            }
            step += 1;
        }
        queries.close(step);
        return gradients.close(step);
    }
    share_registers::<SM>(false);
    let (keys, values) = (&mut keys[group % 2], &mut values[group % 2]);
    let top = block_top + group * ROWS;
    let place = Place {
        row: sequence.first_key + top,
        rows: band.rows.saturating_sub(top),
        head: key_head,
        head_dim,
    };
    // SAFETY: the sequence's rows are within the matrices.
    unsafe {
        copy_own::<T, SM, D>(keys, &problem.keys, place);
        copy_own::<T, SM, D>(values, &problem.values, place);
    }
    finish_own_copies::<SM>();

    let scale = problem.scale_for_exp2();
    let (mut key_sums, mut value_sums) = ([0.0; OUT], [0.0; OUT]);
    for (_, first) in steps {
        let query_tile = queries.acquire(step, band.columns - first);
        let scoring = Product::<SCORES>::of_tiles::<T, SM, R, D>(keys, query_tile);
        let gradient_tile = gradients.acquire(step, band.columns - first);
        let weighing = Product::<SCORES>::of_tiles::<T, SM, R, D>(values, gradient_tile);
        let of_column = |i: usize| staged[step % STAGES][own_column(i)];
        let mut scores = scoring.wait();
        mask(&mut scores, band, top, first);
        let weights: [f32; SCORES] =
            array::from_fn(|i| exp2_approx(fma(scores[i], scale, of_column(i)[0])));
        let of_weights = weighing.wait();
        let of_scores = array::from_fn(|i| weights[i] * (of_weights[i] - of_column(i)[1]));
        let (weights, of_scores) = (
            to_weights::<T, SCORES>(weights),
            to_weights::<T, SCORES>(of_scores),
        );
        let adding_keys = Product::added_to::<T, SM, R, D>(key_sums, of_scores, query_tile);
        let adding_values = Product::added_to::<T, SM, R, D>(value_sums, weights, gradient_tile);
        key_sums = adding_keys.wait();
        queries.release(step);
        value_sums = adding_values.wait();
        gradients.release(step);
        step += 1;
    }
    // SAFETY: this kernel's caller vouches for both matrices.
    unsafe {
        store_rows::<T, SM, D, OUT>(&mut to_keys, place, keys, key_sums, [problem.scale; 2]);
        store_rows::<T, SM, D, OUT>(&mut to_values, place, values, value_sums, [1.0; 2]);
    }
}
