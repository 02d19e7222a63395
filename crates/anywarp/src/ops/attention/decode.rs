//! Attention from one token of each sequence, which only the memory's bandwidth limits.
//!
//! A sequence's keys are split among warps, each of which serves up to [`HEADS`] heads of queries. A
//! second kernel merges their results. The keys and values go from global memory straight into the
//! tensor cores' fragments, with no shared memory: a product does not mind in which order a head's
//! elements come, so each lane loads whole pieces of 16 bytes.
//!
//! With `g` as `lane_idx() / 4` and `t` as `lane_idx() % 4`, in a step of 16 tokens a lane holds:
//!
//! | of | heads | tokens | elements, in each 64 |
//! |---|---|---|---|
//! | the queries | `g` | | from `8 * t` and from `32 + 8 * t` |
//! | the keys | | `g` and `g + 8` | the same |
//! | the scores | `g` | `2 * t` and `2 * t + 8`, and the next of each | |
//! | the values | | the same | from `8 * g` |
//! | the sums | `2 * t` and the next | | from `8 * g` |

use std::array;
use std::ops::Range;

use super::problem::{LOWEST_SCORE, Problem, RowsMut, Sequence};
use super::tiles::over_row;
use crate::prelude::*;

#[gpu]
pub(super) const HEADS: u32 = 8;
#[gpu]
const STEP: u32 = 16;
/// The fewest tokens that are worth a split.
#[gpu]
pub(super) const LEAST_SHARE: u32 = 32;
#[gpu]
pub(super) const MAX_SPLITS: u32 = 256;
/// The columns that a block of [`merge`] writes.
#[gpu]
pub(super) const MERGED_COLUMNS: u32 = 128;

/// What a split leaves for one head: its sums, then its greatest scaled score and its total weight,
/// padded to 16 bytes.
#[gpu]
pub(super) fn partial_len(head_dim: u32) -> usize {
    head_dim as usize + 4
}

/// The head size is at most `64 * PANELS`.
///
/// # Safety
///
/// The pool must hold all that `problem` describes, with heads that start and end at multiples of 16 bytes.
#[gpu_kernel(block_size = (32, 1), instances = [<f16, 1>, <f16, 2>, <f16, 4>, <bf16, 1>, <bf16, 2>, <bf16, 4>])]
pub(super) unsafe fn split<T: Half, const PANELS: usize>(
    problem: Problem<'_, T>,
    partials: &mut [f32],
    splits: u32,
) {
    launch_dependents();
    let (group, head_dim) = (problem.heads.group, problem.heads.dim);
    let parts = group.div_ceil(HEADS);
    let warps = parts * problem.heads.of_keys;
    let (key_head, first_in_group) = (block_idx_x() % warps / parts, block_idx_x() % parts * HEADS);
    let (row, split) = (
        block_idx_x() / warps / splits,
        block_idx_x() / warps % splits,
    );
    grid_dependency_wait();
    let sequence = problem.sequence(row);
    let (seen, share) = shares(sequence, splits);
    let start = seen.start + split * share;
    let end = seen.end.min(start + share);
    if start >= end {
        return;
    }

    // A lane that is past the end of the heads, the tokens or the elements repeats the last. Such
    // heads are not stored, such tokens have no weight, and such elements of the queries are zero.
    let (g, t) = (lane_idx() / 4, lane_idx() % 4);
    let locate =
        |first: u32| problem.locate(sequence, key_head, (end - 1).min(first + lane_idx() % STEP));
    let load = |from: &[T], start: usize, column: u32| -> [u32; 4] {
        // SAFETY: the caller vouches for each head, and the column is a multiple of 8 within it.
        reinterpret(unsafe {
            from.load_vector_unchecked::<8>(start + column.min(head_dim - 8) as usize)
        })
    };
    let key_column = |panel: usize, half: usize| (64 * panel + 32 * half) as u32 + 8 * t;
    let mut starts = locate(start);
    let query = problem.queries.head(
        row,
        key_head * group + (group - 1).min(first_in_group + g),
        head_dim,
    );
    let query: [[[u32; 4]; 2]; PANELS] = array::from_fn(|panel| {
        array::from_fn(|half| match key_column(panel, half) {
            column if column < head_dim => reinterpret(query.load_vector::<8>(column)),
            _ => [0; 4],
        })
    });

    let scale = problem.scale_for_exp2();
    let tokens = [0, 1, 8, 9].map(|offset| 2 * t + offset);
    let (mut greatest, mut total, mut sums) = (LOWEST_SCORE, 0.0, [[[0.0; 4]; 4]; PANELS]);
    #[unroll(1)]
    for first in (start..end).step_by(STEP as usize) {
        let keys: [[[[u32; 4]; 2]; PANELS]; 2] = [g, g + 8].map(|token| {
            let start = shfl_sync_idx(starts[0], token, 32);
            array::from_fn(|panel| {
                array::from_fn(|half| load(problem.keys.data, start, key_column(panel, half)))
            })
        });
        let values: [[[u32; 4]; PANELS]; 4] = tokens.map(|token| {
            let start = shfl_sync_idx(starts[1], token, 32);
            array::from_fn(|panel| load(problem.values.data, start, 64 * panel as u32 + 8 * g))
        });
        starts = locate(first + STEP);

        let products = keys.map(|key| score::<T, PANELS>(query, key));
        let scores: [f32; 4] = array::from_fn(|i| match first + tokens[i] < end {
            true => products[i / 2][i % 2] * scale,
            false => f32::NEG_INFINITY,
        });
        let before = greatest;
        greatest = over_row(scores.into_iter().fold(before, f32::max), f32::max);
        let (fade, weights) = (
            exp2_approx(before - greatest),
            scores.map(|score| exp2_approx(score - greatest)),
        );
        total = fma(total, fade, weights.iter().sum());
        let fades = [0, 4].map(|next| shfl_sync_idx(fade, 8 * t + next, 32));
        let weights = [0, 2].map(|i| Half2::<T>::from_f32(weights[i], weights[i + 1]).to_bits());
        sums = array::from_fn(|panel| {
            array::from_fn(|word| {
                // Each word of the left side has one element of two tokens.
                let [a, b, c, d] = values.map(|of_token| of_token[panel][word]);
                let left = [
                    prmt(a, b, 0x5410),
                    prmt(a, b, 0x7632),
                    prmt(c, d, 0x5410),
                    prmt(c, d, 0x7632),
                ];
                mma_half::<T>(
                    left,
                    weights,
                    array::from_fn(|i| sums[panel][word][i] * fades[i % 2]),
                )
            })
        });
    }

    let total = over_row(total, |a, b| a + b);
    let start_of =
        |in_group: u32| partial_at(&problem, row, key_head * group + in_group, splits, split);
    if t == 0 && first_in_group + g < group {
        partials.store_vector(
            start_of(first_in_group + g) + head_dim as usize,
            [greatest, total],
        );
    }
    #[unroll]
    for next in 0..2 {
        let in_group = first_in_group + 2 * t + next;
        #[unroll]
        for panel in 0..PANELS {
            let column = 64 * panel as u32 + 8 * g;
            if in_group < group && column < head_dim {
                let own: [f32; 8] =
                    array::from_fn(|i| sums[panel][i / 2][i % 2 * 2 + next as usize]);
                partials.store_vector(start_of(in_group) + column as usize, own);
            }
        }
    }
}

/// The products of the heads with eight tokens. The lower half of the left side is unused.
#[gpu]
fn score<T: Half, const PANELS: usize>(
    query: [[[u32; 4]; 2]; PANELS],
    key: [[[u32; 4]; 2]; PANELS],
) -> [f32; 4] {
    let mut sums = [0.0; 4];
    #[unroll]
    for piece in 0..2 * PANELS {
        let (query, key) = (query[piece / 2][piece % 2], key[piece / 2][piece % 2]);
        sums = mma_half::<T>([query[0], 0, query[1], 0], [key[0], key[1]], sums);
        sums = mma_half::<T>([query[2], 0, query[3], 0], [key[2], key[3]], sums);
    }
    sums
}

/// The keys that a sequence's token sees, and how many of them each split takes.
#[gpu]
fn shares(sequence: Sequence, splits: u32) -> (Range<u32>, u32) {
    let seen = sequence.band.columns_of(0, 1);
    let share = (seen.end - seen.start)
        .div_ceil(splits)
        .next_multiple_of(STEP);
    (seen, share.max(LEAST_SHARE))
}

#[gpu]
fn partial_at<T>(problem: &Problem<T>, row: u32, head: u32, splits: u32, split: u32) -> usize {
    let heads = (problem.heads.of_keys * problem.heads.group) as usize;
    let of_head = row as usize * heads + head as usize;
    (of_head * splits as usize + split as usize) * partial_len(problem.heads.dim)
}

/// A block has one head of one row. It has a thread for each split at first, and then its warps
/// share them.
#[gpu_kernel(block_size = (32 * WARPS, 1), instances = [<f16, 8>, <bf16, 8>])]
pub(super) fn merge<T: Half, const WARPS: usize>(
    problem: Problem<'_, T>,
    partials: &[f32],
    splits: u32,
    mut out: RowsMut<'_, T>,
) {
    launch_dependents();
    let (heads, head_dim) = (
        problem.heads.of_keys * problem.heads.group,
        problem.heads.dim,
    );
    let (row, head) = (block_idx_x() / heads, block_idx_x() % heads);
    grid_dependency_wait();
    let (seen, share) = shares(problem.sequence(row), splits);
    let used = (seen.end - seen.start).div_ceil(share);
    let start_of = |split| partial_at(&problem, row, head, splits, split);

    let [greatest, total] = match thread_idx_x() < used {
        true => partials.load_vector::<2>(start_of(thread_idx_x()) + head_dim as usize),
        false => [LOWEST_SCORE, 0.0],
    };
    let fades = shared_mem![f32; MAX_SPLITS as usize];
    let fade = exp2_approx(greatest - block_reduce_max(greatest));
    fades[thread_idx_x()] = fade;
    let total = block_reduce_sum(total * fade);

    let left = block_idx_y() * MERGED_COLUMNS;
    let column = (left + 4 * lane_idx()).min(head_dim - 4) as usize;
    let mut sums = [0.0; 4];
    #[unroll(8)]
    for split in (warp_idx()..used).step_by(WARPS) {
        let part = partials.load_vector::<4>(start_of(split) + column);
        sums = array::from_fn(|i| fma(fades[split], part[i], sums[i]));
    }
    let of_warps = shared_mem![[f32; MERGED_COLUMNS as usize]; WARPS];
    of_warps[warp_idx()].store_vector(4 * lane_idx(), sums);
    bar_sync();
    if thread_idx_x() < MERGED_COLUMNS && left + thread_idx_x() < head_dim {
        let sum: f32 = of_warps.iter().map(|of_warp| of_warp[thread_idx_x()]).sum();
        let mean = if total == 0.0 { 0.0 } else { sum / total };
        *out.at(row, head * head_dim + left + thread_idx_x()) = mean.cast();
    }
}
