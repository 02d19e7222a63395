//! Attention from single tokens, for sequences so short that its latency is what counts.
//!
//! A block has one head of one row. Its threads form groups, each of which holds a head and
//! keeps a running softmax over its share of the positions. The groups' results are merged at the end.

use std::array;

use super::rows::{self, Places, Rows, RowsMut, Vector, load};
use super::{Tokens, check_heads};
use crate::AsStream;
use crate::kernel::{Readable, exp2_approx};
use crate::ops::error::Check;
use crate::ops::{Matrix, MatrixMut, Pages, Result};
use crate::prelude::*;

#[gpu]
const WARPS: u32 = 16;
/// The positions that a group loads at once.
#[gpu]
const DEPTH: usize = 4;

/// Attends from each row's queries to its sequence, up to and including its own position.
///
/// The queries may have several heads for each of the cache's. The scores are divided by the root of
/// the head size, which is at most 256.
pub fn attend(
    on: &(impl AsStream + ?Sized),
    queries: Matrix<bf16>,
    tokens: Tokens,
    pages: Pages,
    pool: &impl Readable<bf16>,
    mut out: MatrixMut<bf16>,
) -> Result<()> {
    let check = Check("decode::attend");
    let (shape, head_dim) = (queries.shape(), pages.head_dim());
    check_heads(check, shape, tokens, pages, pool.as_slice())?;
    check.size(
        "the number of the output's rows",
        out.shape().rows,
        shape.rows,
    )?;
    check.size(
        "the number of the output's columns",
        out.shape().columns,
        shape.columns,
    )?;
    check.that(head_dim <= 256, || {
        format!("the head size must be at most 256, but is {head_dim}")
    })?;
    let heads = shape.columns / head_dim as usize;
    let blocks = check.narrow("the number of heads in all rows", shape.rows * heads)?;

    let is_aligned = queries.is_aligned_to(16) && pages.is_aligned(pool.as_slice());
    let padded = match is_aligned {
        true => (head_dim as usize).next_power_of_two().max(64),
        false => 256,
    };
    let (query_data, table_data, out_shape) =
        (queries.data(), tokens.block_tables.data(), out.shape());
    let out_data = &mut out.data_mut();
    let (queries, out) = (
        rows::read(&query_data, shape),
        rows::write(out_data, out_shape),
    );
    let places = rows::places(&tokens, &table_data, pages);
    let kernel = attention::select(padded, is_aligned);
    // SAFETY: `is_aligned` says what the kernel needs it to.
    Ok(unsafe { kernel.launch_on(on.as_stream(), blocks, queries, places, pool, out) }?)
}

/// A head has at most `PADDED` elements.
///
/// # Safety
///
/// If `IS_ALIGNED`, each head of the queries and of the pool must start and end at a multiple of 16 bytes.
#[gpu_kernel(block_size = 32 * WARPS, instances = [<64, true>, <128, true>, <256, true>, <256, false>])]
unsafe fn attention<const PADDED: usize, const IS_ALIGNED: bool>(
    queries: Rows<bf16>,
    places: Places,
    pool: &[bf16],
    mut out: RowsMut<bf16>,
) {
    launch_dependents();
    let head_dim = places.pages.head_dim();
    let heads = queries.columns / head_dim;
    let (row, head) = (block_idx_x() / heads, block_idx_x() % heads);
    let cached_head = head / (heads / places.pages.heads());
    let lanes = PADDED as u32 / 8;
    let groups = 32 * WARPS / lanes;
    let (group, column) = (thread_idx_x() / lanes, thread_idx_x() % lanes * 8);
    let last = places.positions[row];
    let locate = |start: u32| -> [[usize; 2]; DEPTH] {
        array::from_fn(|depth| {
            places.of(
                row,
                cached_head,
                last.min(start + depth as u32 * groups + group),
            )
        })
    };
    let in_pool = |at: usize| &pool[at..][..head_dim as usize];
    let mut located = locate(0);

    grid_dependency_wait();
    // SAFETY: the caller vouches for the heads, and the column is a multiple of 8.
    let load_head = |head: &[bf16]| unsafe { load::<IS_ALIGNED>(head, column as usize) };
    let query = load_head(&queries.row(row)[head * head_dim..][..head_dim]);
    let scale = std::f32::consts::LOG2_E * rsqrt(head_dim as f32);
    let (mut greatest, mut total, mut sums) = (f32::MIN, 0.0, [0.0; 8]);
    let mut start = 0;
    while start <= last {
        let loaded = located
            .map(|pair| pair.map(in_pool))
            .map(|pair| pair.map(load_head));
        let next = start + DEPTH as u32 * groups;
        if next <= last {
            located = locate(next);
        }
        let scores: [f32; DEPTH] = array::from_fn(|depth| {
            let (query, key) = (widened(query), widened(loaded[depth][0]));
            let score = (0..8).fold(0.0, |sum, at| fma(query[at], key[at], sum));
            let score = scale * sum_over_lanes(score, 1, lanes);
            let is_present = start + depth as u32 * groups + group <= last;
            if is_present { score } else { f32::NEG_INFINITY }
        });
        let before = greatest;
        greatest = scores.into_iter().fold(before, f32::max);
        let fade = exp2_approx(before - greatest);
        total *= fade;
        sums = sums.map(|sum| sum * fade);
        #[unroll]
        for depth in 0..DEPTH {
            let (weight, value) = (
                exp2_approx(scores[depth] - greatest),
                widened(loaded[depth][1]),
            );
            total += weight;
            sums = array::from_fn(|at| fma(weight, value[at], sums[at]));
        }
        start = next;
    }

    let of_warp = warp_reduce_max(greatest);
    let fade = exp2_approx(greatest - of_warp);
    let total = sum_over_lanes(total * fade, lanes, 32);
    let sums = sums.map(|sum| sum_over_lanes(sum * fade, lanes, 32));
    let partial = shared_mem![[f32; PADDED]; WARPS as usize];
    let scales = shared_mem![[f32; 2]; WARPS as usize];
    if lane_idx() < lanes {
        partial[warp_idx()].store_vector(column, sums);
    }
    if lane_idx() == 0 {
        scales[warp_idx()] = [of_warp, total];
    }
    bar_sync();
    let element = thread_idx_x();
    if element < head_dim {
        let greatest = (0..WARPS)
            .map(|warp| scales[warp][0])
            .fold(f32::MIN, f32::max);
        let (mut total, mut sum) = (0.0, 0.0);
        #[unroll]
        for warp in 0..WARPS {
            let fade = exp2_approx(scales[warp][0] - greatest);
            total = fma(fade, scales[warp][1], total);
            sum = fma(fade, partial[warp][element], sum);
        }
        *out.at(row, head * head_dim + element) = bf16::from_f32(sum / total);
    }
}

#[gpu]
fn widened(vector: Vector) -> [f32; 8] {
    array::from_fn(|at| vector[at / 2].to_f32()[at % 2])
}

/// Sums over the lanes whose indices differ in the bits from `first` up to `end`, both powers of two.
#[gpu]
fn sum_over_lanes(mut value: f32, first: u32, end: u32) -> f32 {
    #[unroll]
    for bit in [1, 2, 4, 8, 16] {
        if first <= bit && bit < end {
            value += shfl_sync_bfly(value, bit, 32);
        }
    }
    value
}
