//! Attention without tensor cores, for whatever the other kernels do not take: heads of any size and
//! alignment, on any GPU.
//!
//! A block is one warp. It has one head of one token, and writes up to [`COLUMNS`] of its elements.

use std::array;

use super::problem::{Gradient, KeyPlaces, LOWEST_SCORE, Problem, Sequence, Starts};
use crate::ops::rows::RowsMut;
use crate::prelude::*;

/// The `N` of the kernels: how many elements each lane writes.
pub(super) const SUMS: usize = 8;
pub(super) const COLUMNS: u32 = 32 * SUMS as u32;

#[gpu_kernel(block_size = (32, 1), instances = [<f16, 8>, <bf16, 8>])]
pub(super) fn forward<T: Half, const N: usize>(
    problem: Problem<'_, T>,
    mut out: RowsMut<'_, T>,
    log_sums: Option<RowsMut<'_, f32>>,
) {
    let Some((sequence, token, head)) = query_of_block(&problem) else {
        return;
    };
    let row = sequence.first_query + token;
    let query = problem.queries.head(row, head, problem.heads.dim);
    let (mut greatest, mut total, mut sums) = (LOWEST_SCORE, 0.0, [0.0; N]);
    for other in sequence.band.columns_of(token, 1) {
        let [key, value] = key_and_value(&problem, sequence, head / problem.heads.group, other);
        let score = dot(query, key) * problem.scale_for_exp2();
        let before = greatest;
        greatest = before.max(score);
        let (fade, weight) = (
            exp2_approx(before - greatest),
            exp2_approx(score - greatest),
        );
        total = fma(total, fade, weight);
        sums = added(sums.map(|sum| sum * fade), weight, value);
    }
    store(
        out.head(row, head, problem.heads.dim),
        sums,
        if total == 0.0 { 0.0 } else { 1.0 / total },
    );
    if let Some(mut log_sums) = log_sums.filter(|_| is_first_thread()) {
        *log_sums.at(head, row) = greatest * std::f32::consts::LN_2 + total.ln();
    }
}

/// See [`super::backward`].
#[gpu_kernel(block_size = (32, 1), instances = [<f16, 8>, <bf16, 8>])]
pub(super) fn of_queries<T: Half, const N: usize>(
    problem: Problem<'_, T>,
    given: Gradient<'_, T>,
    mut to: RowsMut<'_, T>,
    statistics: &mut [f32],
) {
    let Some((sequence, token, head)) = query_of_block(&problem) else {
        return;
    };
    let (row, head_dim) = (sequence.first_query + token, problem.heads.dim);
    let (query, of_out) = (
        problem.queries.head(row, head, head_dim),
        given.of_out.head(row, head, head_dim),
    );
    let own = [
        given.offset_of(row, head),
        dot(given.out.head(row, head, head_dim), of_out),
    ];
    if is_first_thread() {
        statistics[problem.statistics_at(row, head)..][..2].copy_from_slice(&own);
    }
    let mut sums = [0.0; N];
    for other in sequence.band.columns_of(token, 1) {
        let [key, value] = key_and_value(&problem, sequence, head / problem.heads.group, other);
        let (_, of_score) = weight_and_gradient(&problem, [query, of_out], [key, value], own);
        sums = added(sums, of_score, key);
    }
    store(to.head(row, head, head_dim), sums, problem.scale);
}

#[gpu_kernel(block_size = (32, 1), instances = [<f16, 8>, <bf16, 8>])]
pub(super) fn of_keys<T: Half, const N: usize>(
    problem: Problem<'_, T>,
    given: Gradient<'_, T>,
    statistics: &[f32],
    [mut to_keys, mut to_values]: [RowsMut<'_, T>; 2],
) {
    let KeyPlaces::Rows(starts) = &problem.key_places else {
        return;
    };
    let Some((sequence, token, key_head)) = token_of_block(starts, problem.heads.of_keys) else {
        return;
    };
    let (sequence, head_dim) = (problem.sequence(sequence), problem.heads.dim);
    let own = key_and_value(&problem, sequence, key_head, token);
    let (mut key_sums, mut value_sums) = ([0.0; N], [0.0; N]);
    for head in key_head * problem.heads.group..(key_head + 1) * problem.heads.group {
        for other in sequence.band.transposed().columns_of(token, 1) {
            let row = sequence.first_query + other;
            let (query, of_out) = (
                problem.queries.head(row, head, head_dim),
                given.of_out.head(row, head, head_dim),
            );
            let at = problem.statistics_at(row, head);
            let (weight, of_score) = weight_and_gradient(
                &problem,
                [query, of_out],
                own,
                [statistics[at], statistics[at + 1]],
            );
            key_sums = added(key_sums, of_score, query);
            value_sums = added(value_sums, weight, of_out);
        }
    }
    let row = sequence.first_key + token;
    store(
        to_keys.head(row, key_head, head_dim),
        key_sums,
        problem.scale,
    );
    store(to_values.head(row, key_head, head_dim), value_sums, 1.0);
}

/// The block's sequence, its token within that, and its head.
#[gpu]
pub(super) fn token_of_block(starts: &Starts, heads: u32) -> Option<(u32, u32, u32)> {
    let (sequence, token) = starts.tile_in(block_idx_x() / heads, 1)?;
    Some((sequence, token, block_idx_x() % heads))
}

#[gpu]
fn query_of_block<T>(problem: &Problem<T>) -> Option<(Sequence, u32, u32)> {
    let heads = problem.heads.of_keys * problem.heads.group;
    let (sequence, token, head) = token_of_block(&problem.query_starts, heads)?;
    Some((problem.sequence(sequence), token, head))
}

/// Whether this thread writes what a head has only one of.
#[gpu]
fn is_first_thread() -> bool {
    lane_idx() == 0 && block_idx_y() == 0
}

#[gpu]
fn key_and_value<'a, T>(
    problem: &Problem<'a, T>,
    sequence: Sequence,
    head: u32,
    token: u32,
) -> [&'a [T]; 2] {
    let [key, value] = problem.locate(sequence, head, token);
    let head_dim = problem.heads.dim as usize;
    [
        &problem.keys.data[key..][..head_dim],
        &problem.values.data[value..][..head_dim],
    ]
}

/// A key's weight for a query, and the gradient of its score.
#[gpu]
fn weight_and_gradient<T: Half>(
    problem: &Problem<T>,
    [query, of_out]: [&[T]; 2],
    [key, value]: [&[T]; 2],
    [offset, delta]: [f32; 2],
) -> (f32, f32) {
    let weight = exp2_approx(fma(dot(query, key), problem.scale_for_exp2(), offset));
    (weight, weight * (dot(of_out, value) - delta))
}

#[gpu]
fn dot<T: Half>(a: &[T], b: &[T]) -> f32 {
    let own = a.iter().zip(b).skip(lane_idx() as usize).step_by(32);
    warp_reduce_sum(own.fold(0.0, |sum, (a, b)| {
        fma(a.cast::<f32>(), b.cast::<f32>(), sum)
    }))
}

#[gpu]
fn column_of<const N: usize>(sum: usize) -> u32 {
    (block_idx_y() * N as u32 + sum as u32) * 32 + lane_idx()
}

#[gpu]
fn added<T: Half, const N: usize>(sums: [f32; N], factor: f32, head: &[T]) -> [f32; N] {
    array::from_fn(|i| {
        head.get(column_of::<N>(i))
            .map_or(0.0, |it| fma(factor, it.cast::<f32>(), sums[i]))
    })
}

#[gpu]
fn store<T: Half, const N: usize>(head: &mut [T], sums: [f32; N], factor: f32) {
    for (i, sum) in sums.into_iter().enumerate() {
        if let Some(element) = head.get_mut(column_of::<N>(i)) {
            *element = (sum * factor).cast();
        }
    }
}
