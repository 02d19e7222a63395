//! Flash attention on tensor cores. A block has 128 queries of one head, and streams their keys and values.

use std::array;
use std::ops::Range;

use super::problem::{KeyPlaces, LOWEST_SCORE, Problem, RowsMut, Sequence, Starts, slots};
use super::ring::{HeadMap, Ring, copy_own, finish_own_copies, finish_streaming};
use super::tiles::*;
use crate::prelude::*;

/// `D` is the head size rounded up, and a step takes `R` keys. `OUT` is `D / 2`, and `SCORES` is `R / 2`.
///
/// # Safety
///
/// The matrices and the pool must hold all that `problem` describes, with heads that start and end at
/// multiples of 16 bytes.
#[gpu_kernel(block_size = (384, 1), min_blocks = 1, instances = [
    <f16, true, 64, 32, 128, 64>, <f16, true, 128, 64, 128, 64>, <f16, true, 256, 128, 64, 32>,
    <bf16, true, 64, 32, 128, 64>, <bf16, true, 128, 64, 128, 64>, <bf16, true, 256, 128, 64, 32>,
    <f16, false, 64, 32, 64, 32>, <f16, false, 128, 64, 64, 32>, <f16, false, 256, 128, 16, 8>,
    <bf16, false, 64, 32, 64, 32>, <bf16, false, 128, 64, 64, 32>, <bf16, false, 256, 128, 16, 8>,
])]
pub(super) unsafe fn forward<
    T: Half,
    const WGMMA: bool,
    const D: usize,
    const OUT: usize,
    const R: usize,
    const SCORES: usize,
>(
    problem: Problem<'_, T>,
    maps: [Option<HeadMap<'_, T, R, D>>; 2],
    mut out: RowsMut<'_, T>,
    log_sums: Option<RowsMut<'_, f32>>,
) {
    let Some(tile) = QueryTile::of_block(&problem) else {
        return;
    };
    let steps = tile.key_steps(R as u32);
    tile.check_blocks(&problem, steps.clone(), R as u32);
    let queries = shared_mem![OwnTile<T, D>; 2];
    let group = warpgroup_idx();
    let top = tile.top + group * ROWS;
    if let Some(queries) = queries.get_mut(group) {
        // SAFETY: this kernel's caller vouches for the queries.
        unsafe {
            copy_own(
                queries,
                &problem.queries,
                tile.place(top, problem.heads.dim),
            )
        };
    }
    let [mut keys, mut values] = Ring::<T, WGMMA, R, D>::pair(&maps);
    bar_sync();

    if group == PRODUCER {
        share_registers::<WGMMA>(true);
        // SAFETY: this kernel's caller vouches for the keys and values.
        return unsafe { tile.stream_keys(&problem, &maps, &mut keys, &mut values) };
    }
    share_registers::<WGMMA>(false);
    let queries = &mut queries[group % 2];
    finish_own_copies::<WGMMA>();

    let band = tile.sequence.band;
    let mut softmax = Softmax::new(problem.scale_for_exp2());
    let mut sums = [0.0; OUT];
    if !steps.is_empty() {
        let count = steps.end - steps.start;
        let first_key = |step| (steps.start + step) * R as u32;
        let keys_left = |step| band.columns - first_key(step);
        let mut scores =
            Product::<SCORES>::of_tiles::<T, WGMMA, R, D>(queries, keys.acquire(0, keys_left(0)))
                .wait();
        keys.release(0);
        mask(&mut scores, band, top, first_key(0));
        softmax.add(&mut scores);
        let mut weights = to_weights::<T, SCORES>(scores);
        let mut value_tile = values.acquire(0, keys_left(0));
        // The tensor cores work on the last step's values while this step's scores become weights.
        for step in 1..count {
            let key_tile = keys.acquire(step, keys_left(step));
            let scoring = Product::<SCORES>::of_tiles::<T, WGMMA, R, D>(queries, key_tile);
            let summing = Product::added_to::<T, WGMMA, R, D>(sums, weights, value_tile);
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
        sums = Product::added_to::<T, WGMMA, R, D>(sums, weights, value_tile).wait();
    }

    let totals = softmax.totals.map(|total| over_row(total, |a, b| a + b));
    let rows = tile.matrix_rows(top);
    let factors = totals.map(|total| if total == 0.0 { 0.0 } else { 1.0 / total });
    store_rows(
        &mut out,
        tile.place(top, problem.heads.dim),
        queries,
        sums,
        factors,
    );
    if let Some(mut log_sums) = log_sums {
        for half in 0..2 {
            if let Some(row) = rows[half].filter(|_| lane_idx() % 4 == 0) {
                let greatest = softmax.greatest[half] * problem.scale;
                *log_sums.at(tile.head, row) = greatest + totals[half].ln();
            }
        }
    }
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

/// The queries of one block.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct QueryTile {
    pub(super) sequence: Sequence,
    /// The first, within its sequence.
    pub(super) top: u32,
    pub(super) head: u32,
    key_head: u32,
}

#[gpu]
impl QueryTile {
    /// The blocks that share keys run together, so that those stay in the L2 cache. Among them, the
    /// later queries go first, since under a causal mask they take longest.
    pub(super) fn of_block<T>(problem: &Problem<T>) -> Option<Self> {
        let starts: &Starts = &problem.query_starts;
        let slots = slots(starts.rows, starts.sequences, BLOCK_ROWS);
        let group = problem.heads.group;
        let (key_head, slot) = (block_idx_x() / group / slots, block_idx_x() / group % slots);
        let (sequence, top) = starts.tile_in(slots - 1 - slot, BLOCK_ROWS)?;
        Some(Self {
            sequence: problem.sequence(sequence),
            top,
            head: key_head * group + block_idx_x() % group,
            key_head,
        })
    }

    /// The tiles of `size` keys that any of the queries sees.
    pub(super) fn key_steps(self, size: u32) -> Range<u32> {
        tiles_of(self.sequence.band.columns_of(self.top, BLOCK_ROWS), size)
    }

    /// Makes the whole block panic at a bad block id. If only the producer did, the consumers would
    /// wait for ever.
    fn check_blocks<T>(self, problem: &Problem<T>, steps: Range<u32>, size: u32) {
        let KeyPlaces::Paged(tables) = &problem.key_places else {
            return;
        };
        let block_size = tables.pages.block_size();
        let end = (steps.end * size).min(self.sequence.band.columns);
        let blocks = tiles_of(steps.start * size..end, block_size);
        let own = (blocks.start + thread_idx_x()..blocks.end).step_by(384);
        let ids = own.map(|block| tables.block_of(self.sequence.index, block * block_size));
        let strays = ids.filter(|&id| id >= tables.pages.blocks()).count() as u32;
        assert!(
            block_reduce_sum(strays) == 0,
            "a block id is outside the pool"
        );
    }

    /// The matrix's rows for this thread's sums, unless they are past the sequence's end.
    pub(super) fn matrix_rows(self, top: u32) -> [Option<u32>; 2] {
        let Sequence {
            first_query, band, ..
        } = self.sequence;
        own_rows(top).map(|row| (row < band.rows).then_some(first_query + row))
    }

    /// Where a consumer's rows are in a matrix that has a row for each query.
    pub(super) fn place(self, top: u32, head_dim: u32) -> Place {
        Place {
            row: self.sequence.first_query + top,
            rows: self.sequence.band.rows.saturating_sub(top),
            head: self.head,
            head_dim,
        }
    }

    /// The producer's work.
    ///
    /// # Safety
    ///
    /// As for [`forward`].
    pub(super) unsafe fn stream_keys<T: Half, const WGMMA: bool, const R: usize, const D: usize>(
        self,
        problem: &Problem<T>,
        maps: &[Option<HeadMap<T, R, D>>; 2],
        keys: &mut Ring<T, WGMMA, R, D>,
        values: &mut Ring<T, WGMMA, R, D>,
    ) {
        let (length, steps) = (self.sequence.band.columns, self.key_steps(R as u32));
        let steps = steps
            .enumerate()
            .map(|(step, tile)| (step as u32, tile * R as u32));
        if let KeyPlaces::Paged(tables) = &problem.key_places {
            // Each lane looks up one of the rows that its warp copies.
            let rows = R as u32 / 4;
            let own_row = warp_idx() % 4 * rows + lane_idx() % rows;
            for (step, first) in steps {
                let token = (first + own_row).min(length - 1);
                let [key, value] = tables.locate(self.sequence.index, self.key_head, token);
                let (pool, size) = (problem.keys.data, [length - first, problem.heads.dim]);
                // SAFETY: the sequence's blocks are within the pool.
                unsafe {
                    keys.reserve(step);
                    keys.fill(step, pool, size, |row| shfl_sync_idx(key, row % rows, 32));
                    values.reserve(step);
                    values.fill(step, pool, size, |row| shfl_sync_idx(value, row % rows, 32));
                }
            }
        } else {
            for (step, first) in steps {
                let place = [self.key_head, self.sequence.first_key + first];
                let size = [length - first, problem.heads.dim];
                // SAFETY: the sequence's rows are within the matrices.
                unsafe {
                    keys.reserve(step);
                    keys.fill_from_matrix(step, (&problem.keys, &maps[0]), place, size);
                    values.reserve(step);
                    values.fill_from_matrix(step, (&problem.values, &maps[1]), place, size);
                }
            }
        }
        finish_streaming();
    }
}
