//! Divides rows among threads, so that each row can stay in registers between a reduction and its use.
//!
//! A *team* of threads holds a *segment* of a row. A row that fits one block is a single segment, and
//! its team is just large enough, so that a block may have several rows. A longer row is cut into
//! segments of a block each. Those blocks post what they have found on a *board* in global memory, and
//! wait for one another. Like CUB's scans, this relies on blocks starting in order.
//!
//! If a row has more segments than can be sure to run at once, each segment has two blocks. The first
//! only posts. The second starts one row later, and reads the segment again, usually from the L2 cache.

use super::placement::{Placement, Run};
use super::statistics::Statistics;
use super::vector_len;
use crate::ops::device::multiprocessors;
use crate::ops::error::Check;
use crate::ops::{MatrixShape, Result};
use crate::prelude::*;

#[gpu]
pub(super) const BLOCK: u32 = 256;

/// The vectors that a thread holds.
#[gpu]
pub(super) const HELD: usize = 8;

/// With fewer threads than this in a launch, larger teams finish sooner.
pub(super) const ENOUGH_THREADS: usize = 1 << 16;

/// How the rows of one launch are divided among teams.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Partition {
    pub(super) blocks: u32,
    /// Those of all rows, which is also the length of a board.
    pub(super) teams: u32,
    columns: u32,
    /// The threads in a team, which are a power of two.
    team: u32,
    /// The segments in a row.
    pub(super) segments: u32,
    /// The columns in each segment but the last.
    width: u32,
    reads_twice: bool,
}

impl Partition {
    /// Divides a matrix of `T` that is not empty.
    pub(super) fn new<T>(check: Check, device: &Device, shape: MatrixShape) -> Result<Self> {
        let columns = check.narrow("the number of columns", shape.columns)?;
        let vector = vector_len::<T>() as u32;
        let vectors = columns.div_ceil(vector);
        let vectors = vectors.div_ceil(vectors.div_ceil(BLOCK * HELD as u32));
        let segments = columns.div_ceil(vectors * vector);
        // A larger team makes better use of each line of the cache, but has less in flight for each thread.
        let least = match vectors {
            ..=2 => 1,
            3..=8 => 2,
            9..=20 => 4,
            _ => vectors.div_ceil(HELD as u32).max(8),
        };
        let wanted = (ENOUGH_THREADS / shape.rows).min(vectors.min(BLOCK) as usize);
        let team = match segments {
            1 => least.max(wanted as u32).next_power_of_two(),
            _ => BLOCK,
        };
        let reads_twice = segments > multiprocessors(device)?;
        let teams = shape.rows * segments as usize;
        let blocks = match reads_twice {
            true => 2 * (teams + segments as usize),
            false => teams.div_ceil((BLOCK / team) as usize),
        };
        Ok(Self {
            blocks: check.narrow("the number of blocks", blocks)?,
            teams: check.narrow("the number of segments", teams)?,
            columns,
            team,
            segments,
            width: vectors * vector,
            reads_twice,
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

/// The neighbouring threads that hold one segment.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Team {
    /// A power of two.
    pub(super) size: u32,
    /// This thread's position in it.
    pub(super) member: u32,
}

#[gpu]
impl Team {
    pub(super) fn of_size(size: u32) -> Self {
        let member = thread_idx_x() & (size - 1);
        Self { size, member }
    }

    /// Combines one value from each thread of the team, and gives all of them the result.
    pub(super) fn reduce(self, value: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
        let value = reduce_lanes(value, self.size, &combine);
        let warps = self.size / 32;
        if warps <= 1 {
            return value;
        }
        let of_warps = shared_mem![f32; 32];
        if lane_idx() == 0 {
            of_warps[warp_idx()] = value;
        }
        bar_sync();
        let other = (warp_idx() & !(warps - 1)) + (lane_idx() & (warps - 1));
        reduce_lanes(of_warps[other % 32], warps, &combine)
    }
}

/// Combines the values of each group of so many neighbouring lanes, which is a power of two.
#[gpu]
pub(super) fn reduce_lanes(mut value: f32, lanes: u32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    for distance in [1, 2, 4, 8, 16] {
        if distance >= lanes {
            break;
        }
        value = combine(value, shfl_sync_bfly(value, distance, 32));
    }
    value
}

/// The segment of this thread's team.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Segment {
    partition: Partition,
    pub(super) team: Team,
    row: u32,
    /// Its position among the segments of its row.
    position: u32,
    /// It is zero for a team past the last row, which still joins in the reductions.
    pub(super) len: u32,
    /// Whether the team finds the segment's statistics, and whether it stores the results.
    pub(super) measures: bool,
    pub(super) stores: bool,
}

#[gpu]
impl Segment {
    pub(super) fn of_this_thread(partition: Partition) -> Self {
        let (block, shift) = (block_idx_x(), partition.team.trailing_zeros());
        let is_second = partition.reads_twice & (block % 2 == 1);
        let index = match partition.reads_twice {
            true => (block / 2).wrapping_sub(if is_second { partition.segments } else { 0 }),
            false => block * (BLOCK >> shift) + (thread_idx_x() >> shift),
        };
        let exists = index < partition.teams;
        let (row, position) = match partition.segments {
            _ if !exists => (0, 0),
            1 => (index, 0),
            segments => (index / segments, index % segments),
        };
        Self {
            partition,
            team: Team::of_size(partition.team),
            row,
            position,
            len: u32::from(exists) * partition.len_of(position),
            measures: !partition.reads_twice | (exists & !is_second),
            stores: !partition.reads_twice | (exists & is_second),
        }
    }

    /// Those of the whole row.
    pub(super) fn columns(self) -> u32 {
        self.partition.columns
    }

    pub(super) fn within<T>(self, (data, placement): (&[T], Placement)) -> Run<&[T]> {
        placement.run(data, self.row, self.first_column(), self.len)
    }

    pub(super) fn within_mut<T>(self, data: &mut [T], placement: Placement) -> Run<&mut [T]> {
        placement.run_mut(data, self.row, self.first_column(), self.len)
    }

    fn first_column(self) -> u32 {
        self.position * self.partition.width
    }

    pub(super) fn post(self, board: &mut [u64], statistics: Statistics) {
        if self.team.member == 0 {
            // The lowest bit tells a posted word from an empty one.
            let word = reinterpret::<u64>([statistics.total, statistics.centre]) | 1;
            atomic_swap(
                &mut board[self.row * self.partition.segments + self.position],
                word,
            );
        }
    }

    /// Waits for what the row's segments post, and gives it with their lengths. The team's threads
    /// share the segments between them.
    pub(super) fn posted(self, board: &[u64]) -> impl Iterator<Item = (f32, Statistics)> {
        let positions = self.team.member..self.partition.segments;
        (positions.step_by(self.team.size.max(1) as usize)).map(move |position| {
            let mut word = 0;
            while word == 0 {
                word = atomic_load(&board[self.row * self.partition.segments + position]);
            }
            let [total, centre]: [f32; 2] = reinterpret(word & !1);
            let len = self.partition.len_of(position) as f32;
            (len, Statistics { centre, total })
        })
    }
}
