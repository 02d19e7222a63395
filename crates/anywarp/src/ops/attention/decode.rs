//! Attention from one token of each sequence, which only the memory's bandwidth limits.
//!
//! A block serves up to [`HEADS`] heads of queries. Its warps take turns at the keys, and merge their
//! results in shared memory. A long sequence is split among several blocks, whose results a second
//! kernel merges. The keys and values go from global memory straight into the
//! tensor cores' fragments: a product does not mind in which order a head's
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

use super::partial::Partial;
use super::problem::{KeyPlaces, LOWEST_SCORE, Problem, Sequence};
use super::tiles::over_row;
use crate::ops::mma::mma;
use crate::ops::rows::RowsMut;
use crate::prelude::*;

#[gpu]
pub(super) const HEADS: u32 = 8;
/// The tokens that a warp takes at once.
#[gpu]
pub(super) const STEP: u32 = 16;
/// The warps of a block of [`merge`]. Each merges as many splits.
#[gpu]
pub(super) const MERGING_WARPS: usize = 8;
pub(super) const MAX_SPLITS: usize = MERGING_WARPS * MERGING_WARPS;
/// The columns that a block of [`merge`] writes.
#[gpu]
pub(super) const MERGED_COLUMNS: u32 = 128;

/// The head size is at most `64 * PANELS`. With one split this writes `out`, and otherwise `partials`.
///
/// Little of it has bounds checks. For a short sequence they would take a large part of its time.
///
/// # Safety
///
/// The queries, the pool and `out` must hold all that `problem` describes, with heads that start and end at
/// multiples of 16 bytes. The dynamic shared memory must have a record for each head of each warp. With
/// several splits, `partials` must be aligned likewise, and have a record for each of each head of each row.
#[gpu_kernel(block_size = 32 * WARPS, min_blocks = if PANELS == 4 { 2 } else { 3 }, instances = [
    <f16, 1, 8>, <f16, 2, 4>, <f16, 4, 4>, <bf16, 1, 8>, <bf16, 2, 4>, <bf16, 4, 4>,
])]
pub(super) unsafe fn split<T: Half, const PANELS: usize, const WARPS: usize>(
    problem: Problem<'_, T>,
    partials: &mut [f32],
    splits: u32,
    out: RowsMut<'_, T>,
) {
    launch_dependents();
    let KeyPlaces::Paged(tables) = &problem.key_places else {
        return;
    };
    let (group, head_dim) = (problem.heads.group, problem.heads.dim);
    let parts = group.div_ceil(HEADS);
    let blocks = parts * problem.heads.of_keys;
    let (key_head, first_in_group) = (
        block_idx_x() % blocks / parts,
        block_idx_x() % parts * HEADS,
    );
    let (first_head, heads) = (
        key_head * group + first_in_group,
        HEADS.min(group - first_in_group),
    );
    let (row, split) = (
        block_idx_x() / blocks / splits,
        block_idx_x() / blocks % splits,
    );
    let sequence = problem.sequence(row);
    let (seen, share) = shares(sequence, splits);
    let start = seen.start + split * share;
    let end = seen.end.min(start + share);

    // A lane that is past the end of the heads, the tokens or the elements repeats the last. Such
    // heads are not stored, such tokens have no weight, and such elements of the queries are zero.
    // The lower half of the lanes finds the keys of a step, and the upper half its values.
    let locate = |first: u32| match first < end {
        true => {
            let token = (end - 1).min(first + lane_idx() % STEP);
            let block = tables.block_of(row, token);
            // A lane must not panic alone, since the others would go on to use its place.
            assert!(
                vote_all(block < tables.pages.blocks()),
                "a block id is outside the pool"
            );
            let [key, value] = tables.locate_in(block, key_head, token);
            if lane_idx() < STEP { key } else { value }
        }
        false => 0,
    };
    let (g, t) = (lane_idx() / 4, lane_idx() % 4);
    let tokens = [0, 1, 8, 9].map(|offset| 2 * t + offset);
    let (own_start, stride) = (start + warp_idx() * STEP, WARPS as u32 * STEP);
    let mut place = locate(own_start);
    let query_place = (problem.queries).offset(row, (first_head + (heads - 1).min(g)) * head_dim);
    grid_dependency_wait();
    if start >= end && splits > 1 {
        return;
    }

    let pool = problem.keys.data;
    let load = |from: &[T], start: usize, column: u32| -> [u32; 4] {
        // SAFETY: the caller vouches for each head, and the column is a multiple of 8 within it.
        reinterpret(unsafe {
            from.load_vector_unchecked::<8>(start + column.min(head_dim - 8) as usize)
        })
    };
    let key_column = |panel: usize, half: usize| (64 * panel + 32 * half) as u32 + 8 * t;
    let query: Key<PANELS> = array::from_fn(|panel| {
        array::from_fn(|half| match key_column(panel, half) {
            column if column < head_dim => load(problem.queries.data, query_place, column),
            _ => [0; 4],
        })
    });

    let mut running = Running::<PANELS> {
        greatest: LOWEST_SCORE,
        total: 0.0,
        sums: [[[0.0; 4]; 4]; PANELS],
    };
    #[unroll(1)]
    for first in (own_start..end).step_by(stride as usize) {
        let keys: [Key<PANELS>; 2] = [g, g + 8].map(|token| {
            let start = shfl_sync_idx(place, token, 32);
            array::from_fn(|panel| {
                array::from_fn(|half| load(pool, start, key_column(panel, half)))
            })
        });
        let values: [[[u32; 4]; PANELS]; 4] = tokens.map(|token| {
            let start = shfl_sync_idx(place, STEP + token, 32);
            array::from_fn(|panel| load(pool, start, 64 * panel as u32 + 8 * g))
        });
        place = locate(first + stride);

        let products = keys.map(|key| score::<T, PANELS>(query, key));
        let scores = array::from_fn(|i| match first + tokens[i] < end {
            true => products[i / 2][i % 2] * problem.scale_for_exp2(),
            false => f32::NEG_INFINITY,
        });
        running.add::<T>(scores, values);
    }

    let records = dynamic_shared_mem![f32];
    // SAFETY: the caller vouches for the shared memory.
    unsafe { running.store(records, warp_idx() * heads, heads, head_dim) };
    bar_sync();
    let in_head = 16 * PANELS as u32;
    for own in (thread_idx_x()..heads * in_head).step_by(32 * WARPS) {
        let (head, column) = (own / in_head, own % in_head * 4);
        if column >= head_dim {
            continue;
        }
        // SAFETY: the caller vouches for all three, and the column is a multiple of 4 within a head.
        unsafe {
            let merged = Partial::merged::<WARPS>(array::from_fn(|warp| {
                Partial::load(
                    records,
                    (warp as u32 * heads + head) as usize,
                    head_dim,
                    column,
                )
            }));
            if splits == 1 {
                let at = out.offset(row, (first_head + head) * head_dim + column);
                out.data.store_vector_unchecked(at, merged.means::<T>());
            } else {
                let first = first_record(&problem, row, first_head + head, splits);
                merged.store(partials, first + split as usize, head_dim, column);
            }
        }
    }
}

/// A lane's part of a key or a query.
#[gpu]
type Key<const PANELS: usize> = [[[u32; 4]; 2]; PANELS];

/// A warp's softmax over the keys that it has seen.
#[gpu]
struct Running<const PANELS: usize> {
    greatest: f32,
    /// Of this lane's tokens only.
    total: f32,
    sums: [[[f32; 4]; 4]; PANELS],
}

#[gpu]
impl<const PANELS: usize> Running<PANELS> {
    fn add<T: Half>(&mut self, scores: [f32; 4], values: [[[u32; 4]; PANELS]; 4]) {
        let greatest = over_row(scores.into_iter().fold(self.greatest, f32::max), f32::max);
        let fade = exp2_approx(self.greatest - greatest);
        let weights = scores.map(|score| exp2_approx(score - greatest));
        self.greatest = greatest;
        self.total = fma(self.total, fade, weights.iter().sum());
        let fades = for_sums(fade);
        let weights = [0, 2].map(|i| Half2::<T>::from_f32(weights[i], weights[i + 1]).to_bits());
        self.sums = array::from_fn(|panel| {
            array::from_fn(|word| {
                // Each word of the left side has one element of two tokens.
                let [a, b, c, d] = values.map(|of_token| of_token[panel][word]);
                let left = [
                    prmt(a, b, 0x5410),
                    prmt(a, b, 0x7632),
                    prmt(c, d, 0x5410),
                    prmt(c, d, 0x7632),
                ];
                let faded = array::from_fn(|i| self.sums[panel][word][i] * fades[i % 2]);
                mma::<T>(left, weights, faded)
            })
        });
    }

    /// Writes a record for each head, from the record `first` on.
    ///
    /// # Safety
    ///
    /// As for [`Partial::store`], for each of those records.
    unsafe fn store(&self, records: &mut [f32], first: u32, heads: u32, head_dim: u32) {
        let greatest = for_sums(self.greatest);
        let total = for_sums(over_row(self.total, |a, b| a + b));
        #[unroll]
        for next in 0..2 {
            let head = lane_idx() % 4 * 2 + next as u32;
            #[unroll]
            for piece in 0..2 * PANELS {
                let (panel, half) = (piece / 2, piece % 2);
                let column = (64 * panel + 4 * half) as u32 + lane_idx() / 4 * 8;
                let partial = Partial {
                    greatest: greatest[next],
                    total: total[next],
                    sums: array::from_fn(|i| self.sums[panel][2 * half + i / 2][i % 2 * 2 + next]),
                };
                if head < heads && column < head_dim {
                    // SAFETY: the caller vouches for the record.
                    unsafe { partial.store(records, (first + head) as usize, head_dim, column) };
                }
            }
        }
    }
}

/// Takes a number for the head of this lane's scores, and gives those for the two heads of its sums.
#[gpu]
fn for_sums(of_scores: f32) -> [f32; 2] {
    [0, 4].map(|next| shfl_sync_idx(of_scores, lane_idx() % 4 * 8 + next, 32))
}

/// The products of the heads with eight tokens. The lower half of the left side is unused.
#[gpu]
fn score<T: Half, const PANELS: usize>(query: Key<PANELS>, key: Key<PANELS>) -> [f32; 4] {
    let mut sums = [0.0; 4];
    #[unroll]
    for piece in 0..2 * PANELS {
        let (query, key) = (query[piece / 2][piece % 2], key[piece / 2][piece % 2]);
        sums = mma::<T>([query[0], 0, query[1], 0], [key[0], key[1]], sums);
        sums = mma::<T>([query[2], 0, query[3], 0], [key[2], key[3]], sums);
    }
    sums
}

/// The keys that a sequence's token sees, and how many of them each split takes.
#[gpu]
fn shares(sequence: Sequence, splits: u32) -> (Range<u32>, u32) {
    let seen = sequence.band.columns_of(0, 1);
    let share = (seen.end - seen.start).div_ceil(splits);
    (seen, share.max(1).next_multiple_of(4 * STEP))
}

/// Which of the workspace's records is that of a head's first split.
#[gpu]
fn first_record<T>(problem: &Problem<T>, row: u32, head: u32, splits: u32) -> usize {
    let heads = (problem.heads.of_keys * problem.heads.group) as usize;
    (row as usize * heads + head as usize) * splits as usize
}

/// A block has one head of one row, and each of its warps has some of the splits.
///
/// # Safety
///
/// As for [`split`].
#[gpu_kernel(block_size = (32 * WARPS, 1), instances = [<f16, 8>, <bf16, 8>])]
pub(super) unsafe fn merge<T: Half, const WARPS: usize>(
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
    let (seen, share) = shares(problem.sequence(row), splits);
    let used = (seen.end - seen.start).div_ceil(share);
    let first = first_record(&problem, row, head, splits);
    let column = block_idx_y() * MERGED_COLUMNS + 4 * lane_idx();
    grid_dependency_wait();

    let of_warps = shared_mem![[Partial; WARPS]; 32];
    of_warps[lane_idx()][warp_idx()] = Partial::merged::<WARPS>(array::from_fn(|i| {
        let split = (i * WARPS) as u32 + warp_idx();
        match split < used && column < head_dim {
            // SAFETY: the caller vouches for the records.
            true => unsafe { Partial::load(partials, first + split as usize, head_dim, column) },
            false => Partial::empty(),
        }
    }));
    bar_sync();
    if warp_idx() == 0 && column < head_dim {
        let means = Partial::merged(of_warps[lane_idx()]).means::<T>();
        out.head(row, head, head_dim).store_vector(column, means);
    }
}
