//! Streams tiles of quantised weights through a block of threads.
//!
//! The warps take turns with a tile's groups, so each ends with a part of every sum, and [`reduce`]
//! adds those up. One warp is far too slow for the memory, so a launch needs a few thousand.
//!
//! From sm_80 on, a warp copies its next 2 KiB of each tile into shared memory while it multiplies.
//! Registers cannot do that job: the assembler waits for a load as soon as a loop moves its result.

use std::array;

use super::format::{
    Blocks, GROUP, PLANE_WORDS, TILE_ROWS, first_column, offset_of_step, scale_index, word_index,
};
use super::fragment::{Activations, Fragment, add_block};
use crate::ops::cache::evict_first;
use crate::prelude::*;

/// The planes of a tile that a warp's ring holds.
#[gpu]
const RING_PLANES: usize = 2;

/// A tile, from a lane's first word and scale on.
#[gpu]
#[derive(Clone, Copy)]
struct LaneTile<'a> {
    codes: &'a [u32],
    scales: &'a [f32],
}

#[gpu]
impl LaneTile<'_> {
    /// The rest of it, from a group on.
    ///
    /// # Safety
    ///
    /// It must have that group.
    unsafe fn block<const PLANES: usize>(self, group: u32) -> Self {
        let group = group as usize;
        // SAFETY: the caller vouches for the group.
        unsafe {
            Self {
                codes: self.codes.get_unchecked(group * (PLANES * PLANE_WORDS)..),
                scales: self.scales.get_unchecked(group * TILE_ROWS as usize..),
            }
        }
    }
}

/// A plane in shared memory. Each lane reads only what it has copied itself.
#[gpu]
#[repr(C, align(16))]
struct Slot {
    codes: [u32; PLANE_WORDS],
    /// Those of the block, if this is its first plane.
    scales: [f32; 2 * 32],
}

/// One of the `WARPS` warps that read `TILES` tiles.
#[gpu]
pub(crate) struct TileReader<'a, const PLANES: usize, const WARPS: usize, const TILES: usize> {
    tiles: [LaneTile<'a>; TILES],
    groups: u32,
    rings: Option<&'a mut [[Slot; RING_PLANES]; TILES]>,
}

#[gpu]
impl<'a, const PLANES: usize, const WARPS: usize, const TILES: usize>
    TileReader<'a, PLANES, WARPS, TILES>
{
    /// The groups that a ring holds.
    const DEPTH: usize = RING_PLANES / PLANES;

    /// Starts the first copies. It reads only the weights, so it can precede `grid_dependency_wait`.
    pub(crate) fn start(weights: Blocks<'a>, tiles: [u32; TILES]) -> Self {
        let (words, scales) = (PLANES * PLANE_WORDS, TILE_ROWS as usize);
        let tiles = tiles.map(|tile| {
            let first = tile as usize * weights.groups as usize;
            let end = first + weights.groups as usize;
            LaneTile {
                codes: &weights.codes[first * words + word_index(0)..end * words],
                scales: &weights.scales[first * scales + scale_index()..end * scales],
            }
        });
        let mut reader = Self {
            tiles,
            groups: weights.groups,
            rings: None,
        };
        if sm_at_least::<80>() {
            let all = shared_mem![[[Slot; RING_PLANES]; TILES]; WARPS];
            reader.rings = Some(&mut all[warp_idx()]);
        }
        #[unroll]
        for turn in 0..Self::DEPTH as u32 {
            reader.request(turn);
        }
        reader
    }

    /// The group of this warp's turn, and its first slot.
    fn place_of(turn: u32) -> (u32, usize) {
        let group = turn * WARPS as u32 + warp_idx();
        (group, (turn % Self::DEPTH as u32) as usize * PLANES)
    }

    /// Starts to copy a turn's group, if there is one.
    fn request(&mut self, turn: u32) {
        let Some(rings) = &mut self.rings else { return };
        let (group, slot) = Self::place_of(turn);
        if group < self.groups {
            #[unroll]
            for tile in 0..TILES {
                let ring = &mut rings[tile];
                // SAFETY: `start` has seen that the tile has all its groups. A lane's words come in
                // aligned fours, and its scales in aligned pairs.
                unsafe {
                    let from = self.tiles[tile].block::<PLANES>(group);
                    #[unroll]
                    for plane in 0..PLANES {
                        for step in [0, 4] {
                            let to = &mut ring[slot + plane].codes[word_index(step)];
                            copy_once(to, from.codes.get_unchecked(word_at(plane, step)));
                        }
                    }
                    let scales = &mut ring[slot].scales;
                    scales.cp_async_unchecked::<2>(2 * lane_idx(), from.scales, 0);
                }
            }
        }
        cp_async_commit();
    }

    /// Waits for the oldest request, which was for this turn. With no rings, it loads the group now.
    fn receive(&self, turn: u32) -> [Fragment<PLANES>; TILES] {
        let (group, slot) = Self::place_of(turn);
        let Some(rings) = &self.rings else {
            // SAFETY: as in `request`.
            return self.tiles.map(|tile| unsafe {
                let block = tile.block::<PLANES>(group);
                let words = |plane, step| block.codes.load_vector_unchecked(word_at(plane, step));
                Fragment::<PLANES>::new(words, block.scales.load_vector_unchecked(0))
            });
        };
        match Self::DEPTH {
            1 => cp_async_wait::<0>(),
            _ => cp_async_wait::<{ RING_PLANES - 1 }>(),
        }
        array::from_fn(|tile| {
            let ring = &rings[tile];
            let words = |plane: usize, step| ring[slot + plane].codes.load_vector(word_index(step));
            Fragment::<PLANES>::new(words, ring[slot].scales.load_vector(2 * lane_idx()))
        })
    }

    /// This warp's part of the product of each tile with `BATCHES` batches of 8 rows, as the `c` of
    /// `mma_half`.
    ///
    /// `activations(batch, column)` gives 8 columns of row `lane_idx() / 4` of a batch. Beyond the
    /// matrix's columns they may be any finite numbers.
    pub(crate) fn multiply<T: Half, const BATCHES: usize>(
        mut self,
        activations: impl Fn(usize, u32) -> [T; 8],
    ) -> [[[f32; 4]; BATCHES]; TILES] {
        let mut sums = [[[0.0; 4]; BATCHES]; TILES];
        let mut turn = 0;
        while let (group, _) = Self::place_of(turn)
            && group < self.groups
        {
            let rows: [_; BATCHES] = array::from_fn(|batch| {
                let column = |quarter| group * GROUP + first_column(quarter);
                Activations::new([0, 1, 2, 3].map(|it| activations(batch, column(it))))
            });
            let blocks = self.receive(turn);
            self.request(turn + Self::DEPTH as u32);
            #[unroll]
            for tile in 0..TILES {
                add_block::<T, PLANES, BATCHES>(&mut sums[tile], &blocks[tile], &rows);
            }
            turn += 1;
        }
        sums
    }
}

/// The words from a lane's first one in a block to its word for this step of this plane.
#[gpu]
fn word_at(plane: usize, step: usize) -> usize {
    plane * PLANE_WORDS + offset_of_step(step)
}

/// Starts to copy four words that will not be needed again, so that they push nothing else out of
/// the L2 cache.
///
/// # Safety
///
/// Each reference must be to the first of four words that are aligned to 16 bytes.
#[gpu]
unsafe fn copy_once(to: &mut u32, from: &u32) {
    // SAFETY: the caller vouches for both addresses.
    unsafe {
        ptx_asm!(
            "cp.async.cg.shared.global.L2::cache_hint [{}], [{}], 16, {};",
            in(shared) to,
            in(global) from,
            in(reg) evict_first(),
            requires(sm_80, ptx = 7.4),
        );
    }
}

/// Adds up the warps' parts for the first `ROWS` rows of activations. Then it calls
/// `output(row, in_tile, sums)` with the sum for each tile, in thread `16 * row + in_tile`, or in the
/// remainder of that by the number of threads.
#[gpu]
pub(crate) fn reduce<
    const WARPS: usize,
    const TILES: usize,
    const BATCHES: usize,
    const ROWS: usize,
>(
    parts: [[[f32; 4]; BATCHES]; TILES],
    mut output: impl FnMut(u32, u32, [f32; TILES]),
) {
    // The padding spreads a fragment over the banks.
    let all = shared_mem![[[[f32; TILE_ROWS as usize + 4]; ROWS]; TILES]; WARPS];
    #[unroll]
    for (tile, batches) in parts.iter().enumerate() {
        #[unroll]
        for (batch, sums) in batches.iter().enumerate() {
            #[unroll]
            for at in 0..4 {
                let row = 8 * batch as u32 + lane_idx() % 4 * 2 + at % 2;
                if let Some(row) = all[warp_idx()][tile].get_mut(row) {
                    row[lane_idx() / 4 + at / 2 * 8] = sums[at];
                }
            }
        }
    }
    bar_sync();
    #[unroll(1)]
    for index in (thread_idx_x()..ROWS as u32 * TILE_ROWS).step_by(32 * WARPS) {
        let (row, in_tile) = (index / TILE_ROWS, index % TILE_ROWS);
        let sum = |tile: usize| all.iter().map(|it| it[tile][row][in_tile]).sum();
        output(row, in_tile, array::from_fn(sum));
    }
}

/// Calls `visit(column, values)` for this thread's share of a row's vectors, with zeros from the row's
/// end to `len`. A thread's share is the same for all rows of one length and alignment.
///
/// # Safety
///
/// If `is_aligned`, the row must start at a multiple of 16 bytes.
#[gpu]
pub(crate) unsafe fn for_each_vector<T: Half>(
    row: &[T],
    len: usize,
    is_aligned: bool,
    mut visit: impl FnMut(u32, [T; 8]),
) {
    let (first, step) = (8 * thread_idx_x(), 8 * block_dim_x() as usize);
    let whole = if is_aligned { row.len() as u32 & !7 } else { 0 };
    #[unroll(4)]
    for column in (first..whole).step_by(step) {
        // SAFETY: the eight are in bounds, and the caller vouches for their alignment.
        visit(column, unsafe { row.load_vector_unchecked(column) });
    }
    #[unroll(1)]
    for column in (whole + first..len as u32).step_by(step) {
        let at = |it: usize| row.get(column as usize + it).copied().unwrap_or(T::ZERO);
        visit(column, array::from_fn(at));
    }
}
