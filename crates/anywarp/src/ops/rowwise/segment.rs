//! Divides rows among threads, so that each row can stay in registers between a reduction and its use.
//!
//! A *team* of threads holds a *segment* of a row. A row that fits one block is a single segment, and
//! its team is just large enough, so that a block may have several rows. A longer row is cut into
//! segments of a block each. Those blocks post what they have found on a *board* in global memory, and
//! wait for one another. Like CUB's scans, this relies on blocks starting in order.

use super::placement::{Placement, Run};
use super::vector_len;
use crate::DeviceAttribute;
use crate::kernel::Writable;
use crate::ops::error::Check;
use crate::ops::{MatrixShape, Result};
use crate::prelude::*;

/// The vectors that a thread holds.
#[gpu]
pub(super) const HELD: usize = 8;

/// With fewer threads than this in a launch, larger teams finish sooner.
const ENOUGH_THREADS: usize = 1 << 16;

/// How the rows of one launch are divided among teams.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Partition {
    rows: u32,
    pub(super) columns: u32,
    /// The threads in a team, which are a power of two.
    team: u32,
    /// The segments in a row.
    segments: u32,
    /// The columns in each segment but the last.
    width: u32,
    /// The launch only fills the board, since not all of a row's blocks can run at once.
    only_posts: bool,
}

impl Partition {
    /// Divides a matrix of `T` among blocks, and has `launch` queue the kernel with their size, their
    /// number and a board.
    pub(super) fn launch<T>(
        check: Check,
        stream: &Stream,
        shape: MatrixShape,
        mut launch: impl FnMut(Self, [u32; 2], Option<&mut dyn Writable<u64>>) -> crate::Result<()>,
    ) -> Result<()> {
        if shape.is_empty() {
            return Ok(());
        }
        let columns = check.narrow("the number of columns", shape.columns)?;
        let vector = vector_len::<T>() as u32;
        let vectors = columns.div_ceil(vector);
        // The larger block spares these rows a board, whose allocation would delay a small launch.
        let block_size = match vectors.div_ceil(HELD as u32) {
            257..=512 => 512,
            _ => 256,
        };
        let vectors = vectors.div_ceil(vectors.div_ceil(block_size * HELD as u32));
        let segments = columns.div_ceil(vectors * vector);
        // Four lanes read 64 bytes together, and fewer would waste the cache's bandwidth.
        let least = vectors
            .div_ceil(HELD as u32)
            .max(vectors.div_ceil(2).min(4));
        let wanted = (ENOUGH_THREADS / shape.rows).min(vectors.min(block_size) as usize);
        let partition = Self {
            rows: check.narrow("the number of rows", shape.rows)?,
            columns,
            team: match segments {
                1 => least.max(wanted as u32).next_power_of_two(),
                _ => block_size,
            },
            segments,
            width: vectors * vector,
            only_posts: false,
        };
        let teams = check.narrow("the number of segments", shape.rows * segments as usize)?;
        let blocks = [block_size, teams.div_ceil(block_size / partition.team)];
        if segments == 1 {
            return Ok(launch(partition, blocks, None)?);
        }
        let mut board = stream.alloc(teams as usize)?;
        stream.fill(&mut board, 0)?;
        let device = stream.device();
        let multiprocessors = device
            .info()
            .attribute(DeviceAttribute::MULTIPROCESSOR_COUNT);
        if segments > multiprocessors.map_err(crate::Error::from)? as u32 {
            let posting = Self {
                only_posts: true,
                ..partition
            };
            launch(posting, blocks, Some(&mut board))?;
        }
        Ok(launch(partition, blocks, Some(&mut board))?)
    }
}

/// The segment of this thread's team.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Segment {
    partition: Partition,
    row: u32,
    /// Its position among the segments of its row.
    position: u32,
    /// It is zero for a team past the last row, which still joins in the reductions.
    pub(super) len: u32,
    /// This thread's position in the team.
    pub(super) member: u32,
}

#[gpu]
impl Segment {
    pub(super) fn of_this_thread(partition: Partition) -> Self {
        let shift = partition.team.trailing_zeros();
        let team = block_idx_x() * (block_dim_x() >> shift) + (thread_idx_x() >> shift);
        let (row, position) = match partition.segments {
            1 => (team, 0),
            segments => (team / segments, team % segments),
        };
        let exists = row < partition.rows;
        Self {
            partition,
            row: if exists { row } else { 0 },
            position,
            len: if exists {
                partition.len_of(position)
            } else {
                0
            },
            member: thread_idx_x() & (partition.team - 1),
        }
    }

    pub(super) fn team(self) -> u32 {
        self.partition.team
    }

    pub(super) fn within<T>(self, data: &[T], placement: Placement) -> Run<&[T]> {
        placement.run(
            data,
            self.row,
            self.position * self.partition.width,
            self.len,
        )
    }

    pub(super) fn within_mut<T>(self, data: &mut [T], placement: Placement) -> Run<&mut [T]> {
        placement.run_mut(
            data,
            self.row,
            self.position * self.partition.width,
            self.len,
        )
    }

    /// Combines one value from each thread of the team, and gives all of them the result.
    pub(super) fn reduce(self, value: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
        let among_lanes = |mut value, lanes: u32| {
            for distance in [1, 2, 4, 8, 16] {
                if distance < lanes {
                    value = combine(value, shfl_sync_bfly(value, distance, 32));
                }
            }
            value
        };
        let value = among_lanes(value, self.partition.team);
        let warps = self.partition.team / 32;
        if warps <= 1 {
            return value;
        }
        let of_warps = shared_mem![f32; 32];
        if lane_idx() == 0 {
            of_warps[warp_idx()] = value;
        }
        bar_sync();
        let other = (warp_idx() & !(warps - 1)) + (lane_idx() & (warps - 1));
        among_lanes(of_warps[other], warps)
    }

    /// Posts two numbers about this segment. Returns whether the kernel is to go on.
    pub(super) fn post(self, board: &mut [u64], numbers: [f32; 2]) -> bool {
        if self.member == 0 {
            // The lowest bit tells a posted word from an empty one.
            let word = reinterpret::<u64>(numbers) | 1;
            atomic_swap(
                &mut board[self.row * self.partition.segments + self.position],
                word,
            );
        }
        !self.partition.only_posts
    }

    /// Waits for what the row's segments post, and gives it with their lengths. The lanes of a warp
    /// share the segments between them.
    pub(super) fn posted(self, board: &[u64]) -> impl Iterator<Item = (f32, [f32; 2])> {
        let positions = (lane_idx()..self.partition.segments).step_by(32);
        positions.map(move |position| {
            let mut word = 0;
            while word == 0 {
                word = atomic_load(&board[self.row * self.partition.segments + position]);
            }
            (
                self.partition.len_of(position) as f32,
                reinterpret(word & !1),
            )
        })
    }
}

#[gpu]
impl Partition {
    fn len_of(self, position: u32) -> u32 {
        min(
            self.width,
            self.columns.saturating_sub(position * self.width),
        )
    }
}
