//! Runs neighbouring blocks as one.
//!
//! Small blocks spread each instruction's fixed cost over too few threads, and square ones touch
//! memory in short pieces. If a kernel's threads never work together beyond a warp, the same row of
//! several blocks forms a *gang*, which the rest of the interpreter takes for a block. A gang's `x`
//! is `%tid.x` and its `y` counts blocks, so the usual index across a grid is still affine.

use super::mask::WARP;
use super::shape::Shape;
use crate::ir::{Cooperation, Program};
use crate::{Launch, limits};

/// The threads that a gang may have however many registers each of them needs.
const MIN_GANG_THREADS: u32 = 256;
/// The most 32-bit registers that the threads of a larger gang may need together.
const GANG_REGISTER_BUDGET: u32 = 24 << 10;
/// A kernel of fewer instructions than this is limited by memory, which the host reads fastest in
/// runs of 2 KiB. Its gangs therefore have as many threads as such a run has 4-byte elements.
const STREAMING_INSTRUCTIONS: usize = 16;
const STREAMING_THREADS: u32 = 512;
/// Blocks are not ganged into fewer gangs than this, so that every core has work.
const MIN_GANGS: u64 = 64;

/// How a launch divides into gangs. If it has none, each block counts as one.
///
/// They are numbered with a block's rows varying fastest, and then its x, y and z.
#[derive(Clone, Copy)]
pub(crate) struct Gangs {
    grid: [u32; 3],
    block: [u32; 3],
    /// Blocks in each; 1 if they are not ganged. The last across the grid may have fewer.
    size: u32,
    /// The gangs that one block is divided among.
    slices: u32,
}

impl Gangs {
    pub(super) fn new(launch: &Launch<'_>, program: &Program) -> Self {
        let kernel = &program.kernels[launch.kernel];
        let grid = launch.grid;
        let block = launch.block;
        let width = block[0];
        let rows = block[1] * block[2];
        let may_gang = match kernel.cooperation {
            _ if launch.cluster.is_some_and(|size| size != [1; 3]) => false,
            Cooperation::None => true,
            Cooperation::Warp => width.is_multiple_of(WARP as u32),
            Cooperation::Block => false,
        };
        let threads = match program.function(kernel.function).code.len() {
            ..STREAMING_INSTRUCTIONS => STREAMING_THREADS,
            _ => GANG_REGISTER_BUDGET / program.kernel_infos[launch.kernel].registers,
        };
        let fitting = threads.clamp(MIN_GANG_THREADS, limits::BLOCK_THREADS as u32) / width;
        let all_rows = volume(grid).saturating_mul(rows.into());
        let most = (all_rows / MIN_GANGS).min(fitting.into()).max(1) as u32;
        let size = grid[0].div_ceil(grid[0].div_ceil(most));
        let is_gain = size > 1 && size * width >= (rows * width).min(MIN_GANG_THREADS);
        let (size, slices) = if may_gang && is_gain {
            (size, rows)
        } else {
            (1, 1)
        };
        Self {
            grid,
            block,
            size,
            slices,
        }
    }

    /// Whether blocks are ganged at all.
    #[inline]
    pub(super) fn are_used(&self) -> bool {
        self.size > 1
    }

    pub(super) fn count(&self) -> u64 {
        let [width, height, depth] = self.grid;
        volume([width.div_ceil(self.size), height, depth]).saturating_mul(self.slices.into())
    }

    pub(super) fn shape(&self) -> Shape {
        let [width, height, depth] = self.block;
        Shape::new(
            width,
            if self.are_used() {
                self.size
            } else {
                height * depth
            },
        )
    }

    /// `%ctaid` of a gang's first block.
    #[inline]
    pub(super) fn first_block(&self, number: u64) -> [u32; 3] {
        let [width, height, depth] = self.grid;
        if (height, depth, self.slices) == (1, 1, 1) {
            return [number as u32 * self.size, 0, 0];
        }
        let across = u64::from(width.div_ceil(self.size));
        let number = number / u64::from(self.slices);
        let column = (number % across) as u32;
        let row = (number / across) as u32;
        [column * self.size, row % height, row / height]
    }

    /// The threads of the gang that starts with this block, if it is short.
    #[inline]
    pub(super) fn short_threads(&self, first: [u32; 3]) -> Option<usize> {
        let left = self.grid[0] - first[0];
        (left < self.size).then(|| (left * self.block[0]) as usize)
    }

    /// `%ctaid` and `%tid` of the lane at these coordinates in a gang that starts with `block`.
    pub(super) fn locate(
        &self,
        mut block: [u32; 3],
        number: u64,
        x: u32,
        y: u32,
    ) -> ([u32; 3], [u32; 3]) {
        if !self.are_used() {
            return (block, self.thread(x, y));
        }
        block[0] += y;
        (block, self.first_thread(number, x))
    }

    /// `%tid` of a lane of a gang's first block, given that blocks are ganged.
    #[inline]
    pub(super) fn first_thread(&self, number: u64, x: u32) -> [u32; 3] {
        self.thread(x, (number % u64::from(self.slices)) as u32)
    }

    #[inline]
    fn thread(&self, x: u32, row: u32) -> [u32; 3] {
        [x, row % self.block[1], row / self.block[1]]
    }
}

fn volume(extents: [u32; 3]) -> u64 {
    extents.map(u64::from).iter().product()
}
