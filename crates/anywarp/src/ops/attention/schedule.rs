//! Which tiles of queries a block takes, and how its producer streams their keys.
//!
//! A multiprocessor holds one block, so the tensor cores stand idle while a block starts and ends. A block
//! that takes several tiles avoids that, since its producer runs ahead into the next one. But those tiles
//! are dealt out in advance, so they must be equal work. Under a causal mask they are dealt out in pairs,
//! of one tile from the end of a sequence and one from its start.

use std::ops::Range;

use super::problem::{KeyPlaces, Problem, Sequence};
use super::ring::{HeadMap, Ring};
use super::tiles::{BLOCK_ROWS, Place, own_rows, tiles_of};
use crate::prelude::*;

/// Those of a block.
#[gpu]
const WARPS: u32 = 12;
/// The most tiles that a block takes.
#[gpu]
const MOST_TURNS: u32 = 32;

/// Block `b` takes the items `b`, `b + blocks` and so on. An *item* is a tile, or a pair of them.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub(super) blocks: u32,
    items: u32,
    is_paired: bool,
}

impl Schedule {
    /// The sequences are uniform if the host knows that their lengths are equal.
    pub(super) fn new(
        [tiles, pairs]: [u32; 2],
        multiprocessors: u32,
        is_causal: bool,
        is_uniform: bool,
    ) -> Self {
        // Pairs are coarser, so more multiprocessors may be idle during the last round of them.
        let rounds = u64::from(pairs).next_multiple_of(multiprocessors.into());
        let is_paired = is_causal && 8 * u64::from(pairs) >= 7 * rounds;
        let items = if is_paired { pairs } else { tiles };
        let fewest = items.div_ceil(MOST_TURNS / 2);
        let blocks = match is_uniform && is_paired == is_causal {
            true => items.min(fewest.next_multiple_of(multiprocessors)),
            false => items,
        };
        Self {
            blocks,
            items,
            is_paired,
        }
    }
}

#[gpu]
impl Schedule {
    /// This block's tiles, in shared memory. A `bar_sync` must follow.
    ///
    /// Finding a tile takes several divisions, so the warps share that work before the first tile. Each finds
    /// at least one, since all of them must panic if the sequence is at fault.
    pub(super) fn own_tiles<'t, T>(self, problem: &Problem<T>) -> &'t [Option<QueryTile>] {
        let items = (self.items - 1 - block_idx_x()) / self.blocks + 1;
        let turns = items << u32::from(self.is_paired);
        let tiles = shared_mem![Option<QueryTile>; MOST_TURNS as usize];
        // The shuffle tells the assembler that a warp's lanes cannot panic separately.
        let warp = shfl_sync_idx(warp_idx(), 0, 32);
        #[unroll(1)]
        for turn in (warp..turns.max(WARPS)).step_by(WARPS as usize) {
            let tile = self.tile(problem, turn.min(turns - 1));
            if lane_idx() == 0 {
                tiles[turn] = tile;
            }
        }
        &tiles[..turns]
    }

    fn tile<T>(self, problem: &Problem<T>, turn: u32) -> Option<QueryTile> {
        let shift = u32::from(self.is_paired);
        let item = block_idx_x() + (turn >> shift) * self.blocks;
        let mut tile = QueryTile::of_item(problem, item, BLOCK_ROWS << shift)?;
        if self.is_paired {
            let early = tile.top / 2;
            let late = tile.sequence.band.rows.next_multiple_of(BLOCK_ROWS) - BLOCK_ROWS - early;
            let is_second = turn % 2 == 1;
            tile.top = if is_second { early } else { late };
            if is_second && early == late {
                return None;
            }
        }
        Some(tile)
    }
}

/// The queries that a block has at one time.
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
    /// The items that share keys run together, so that those stay in the L2 cache. Among them, the
    /// later queries go first, since under a causal mask they take longest.
    pub(super) fn of_item<T>(problem: &Problem<T>, item: u32, rows: u32) -> Option<Self> {
        let (slots, group) = (
            problem.query_starts.slots(rows).max(1),
            problem.heads.group.max(1),
        );
        let (key_head, slot) = (item / group / slots, item / group % slots);
        let (sequence, top) = problem.query_starts.tile_in(slots - 1 - slot, rows)?;
        Some(Self {
            sequence: problem.sequence(sequence),
            top,
            head: key_head * group + item % group,
            key_head,
        })
    }

    /// The tiles of `size` keys that any of the queries sees.
    pub(super) fn key_steps(self, size: u32) -> Range<u32> {
        tiles_of(self.sequence.band.columns_of(self.top, BLOCK_ROWS), size)
    }

    /// Makes the whole block panic at a bad block id. If single lanes of the producer did, the others
    /// would go on to copy from the places that those should have found.
    pub(super) fn check_blocks<T>(self, problem: &Problem<T>, size: u32) {
        let KeyPlaces::Paged(tables) = &problem.key_places else {
            return;
        };
        let (steps, block_size) = (self.key_steps(size), tables.pages.block_size());
        let end = (steps.end * size).min(self.sequence.band.columns);
        let blocks = tiles_of(steps.start * size..end, block_size);
        let own = (blocks.start + thread_idx_x()..blocks.end).step_by(32 * WARPS as usize);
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

    /// The producer's work. It has taken `done` steps before, and this says how many it has afterwards.
    ///
    /// # Safety
    ///
    /// As for [`forward`](super::forward::forward).
    pub(super) unsafe fn stream_keys<T: Half, const SM: u32, const R: usize, const D: usize>(
        self,
        problem: &Problem<T>,
        maps: &[Option<HeadMap<T, R, D>>; 2],
        keys: &mut Ring<T, SM, R, D>,
        values: &mut Ring<T, SM, R, D>,
        done: u32,
    ) -> u32 {
        let (length, steps) = (self.sequence.band.columns, self.key_steps(R as u32));
        let count = steps.end - steps.start;
        let steps = (0..count).map(|step| (done + step, (steps.start + step) * R as u32));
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
        done + count
    }
}
