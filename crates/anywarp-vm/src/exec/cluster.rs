//! Clusters: the blocks that one host thread runs together.
//!
//! A worker holds whole clusters, and without a cluster launch each has one block. So all of a
//! cluster's shared memory belongs to one host thread, and needs no atomic instructions. The blocks
//! start together and take turns, and their memory lasts until the last of them has finished.
//!
//! A block cannot see its neighbours while it runs. For the cluster's barrier it only notes which of
//! its threads have arrived, and the cluster opens the barrier between turns.

use super::block::{Block, ExecResult};
use super::canonical::Canonical;
use super::deadlock;
use super::grid::Grid;
use super::groups::Wait;
use super::interpret::Continuation;
use super::mask::Mask;
use super::observer::{Event, LaunchObserver};
use super::progress::Turn;
use crate::Launch;
use crate::ir::{ClusterBarrier, Program};

/// How a launch divides into clusters. A block's number is its cluster's times `blocks`, plus its
/// rank.
#[derive(Clone, Copy)]
pub(crate) struct Clusters {
    /// Blocks of a cluster in each dimension, and in all.
    pub size: [u32; 3],
    pub blocks: usize,
    /// Whether a block can reach another's shared memory.
    pub share_memory: bool,
    /// Clusters of the grid in each dimension.
    grid: [u32; 3],
}

impl Clusters {
    pub(super) fn new(launch: &Launch<'_>, program: &Program) -> Self {
        let size = launch.cluster.unwrap_or([1; 3]);
        let blocks = size.iter().product::<u32>() as usize;
        Self {
            size,
            blocks,
            share_memory: blocks > 1 && program.has_tags,
            grid: std::array::from_fn(|axis| launch.grid[axis] / size[axis]),
        }
    }

    /// Whether a cluster has more than one block.
    #[inline]
    pub(crate) fn are_used(&self) -> bool {
        self.blocks > 1
    }

    /// `%ctaid` of the block with this number.
    pub(super) fn block_index(&self, number: u64) -> [u32; 3] {
        let coordinates = |number: u64, extents: [u32; 3]| {
            let [width, height, _] = extents.map(u64::from);
            [
                number % width,
                number / width % height,
                number / width / height,
            ]
        };
        let cluster = coordinates(number / self.blocks as u64, self.grid);
        let within = coordinates(number % self.blocks as u64, self.size);
        std::array::from_fn(|axis| cluster[axis] as u32 * self.size[axis] + within[axis] as u32)
    }
}

/// One resident cluster. A worker reuses it for cluster after cluster.
pub(super) struct Cluster<'a> {
    /// By rank.
    pub blocks: Vec<Block<'a>>,
}

impl<'a> Cluster<'a> {
    pub(super) fn new(grid: &'a Grid<'a>, observer: Option<&'a dyn LaunchObserver>) -> Self {
        let observers = observer.map(|observer| observer.block_observers(grid));
        let mut observers =
            observers
                .into_iter()
                .flatten()
                .map(|observer| match grid.program.names_clusters {
                    true => Box::new(Canonical(observer)),
                    false => observer,
                });
        let mut blocks: Vec<_> = (0..grid.clusters.blocks)
            .map(|rank| Block::new(grid, rank, observers.next()))
            .collect();
        if grid.program.has_tags {
            let memories = blocks.iter_mut().map(|block| block.memory.shared_base());
            let memories: Vec<_> = memories.collect();
            for block in &mut blocks {
                block.memory.set_cluster_memories(memories.clone());
            }
        }
        Self { blocks }
    }

    /// The number of its first block.
    pub(super) fn first_block(&self) -> u64 {
        self.blocks[0].number
    }

    /// Makes this the cluster with that number, about to run its first instructions.
    #[inline]
    pub(super) fn start(&mut self, number: u64) -> ExecResult {
        if let [only] = self.blocks.as_mut_slice() {
            return only.start(number);
        }
        let numbers = number * self.blocks.len() as u64..;
        let mut blocks = self.blocks.iter_mut().zip(numbers);
        blocks.try_for_each(|(block, number)| block.start(number))
    }

    /// Runs until every thread has exited or given way, and returns the outcome with most progress.
    #[inline]
    pub(super) fn take_turn(&mut self) -> ExecResult<Turn> {
        if let [only] = self.blocks.as_mut_slice() {
            let turn = only.take_turn()?;
            if turn == Turn::Finished || !only.cluster_arrivals.is_used {
                return Ok(turn);
            }
            return self.go_on(turn);
        }
        self.go_on(Turn::Idle)
    }

    /// Gives each block a turn, and again for as long as the barrier lets all threads go on.
    #[inline(never)]
    fn go_on(&mut self, mut progress: Turn) -> ExecResult<Turn> {
        loop {
            for block in &mut self.blocks {
                if !block.live.is_empty() {
                    progress = progress.max(block.take_turn()?.min(Turn::Working));
                }
            }
            let has_opened = self.open_barrier()?;
            let mut blocks = self.blocks.iter();
            if blocks.any(|block| !block.groups.yielded().is_empty()) {
                return Ok(progress);
            }
            match self.blocks.iter_mut().find(|block| !block.live.is_empty()) {
                None => return Ok(Turn::Finished),
                Some(stuck) if !has_opened => return Err(deadlock::report(stuck)),
                Some(_) => {}
            }
        }
    }

    /// Opens the barrier if every thread has arrived or exited, and says whether it did.
    fn open_barrier(&mut self) -> ExecResult<bool> {
        let has_arrivals = |block: &Block<'_>| !block.cluster_arrivals.arrived.is_empty();
        let is_complete = |block: &Block<'_>| missing_lanes(block).is_empty();
        if !(self.blocks.iter().any(has_arrivals) && self.blocks.iter().all(is_complete)) {
            return Ok(false);
        }
        self.blocks[0].notify(|| Event::ClusterOpen)?;
        for block in &mut self.blocks {
            let arrivals = &mut block.cluster_arrivals;
            arrivals.may_pass = std::mem::take(&mut arrivals.arrived);
            let waiting = std::mem::take(&mut arrivals.waiting);
            pass(block, &waiting)?;
            block.release(Wait::Cluster, &waiting, |_, _| [0; 2]);
        }
        Ok(true)
    }
}

/// Where a block's threads stand with the cluster's barrier.
#[derive(Default)]
pub(super) struct ClusterArrivals {
    /// Whether any has reached either half of it.
    is_used: bool,
    /// Those that have arrived since it last opened.
    arrived: Mask,
    /// Those that arrived before it last opened, and have yet to wait.
    may_pass: Mask,
    waiting: Mask,
}

impl ClusterArrivals {
    #[inline]
    pub(super) fn clear(&mut self) {
        if self.is_used {
            *self = Self::default();
        }
    }

    #[inline]
    pub(super) fn has_waiters(&self) -> bool {
        !self.waiting.is_empty()
    }
}

#[inline(never)]
pub(super) fn barrier(block: &mut Block<'_>, half: ClusterBarrier) -> ExecResult<Continuation> {
    let mut lanes = block.registers.active.clone();
    let arrivals = &mut block.cluster_arrivals;
    arrivals.is_used = true;
    if let ClusterBarrier::Arrive { releases } = half {
        arrivals.may_pass.remove(&lanes);
        arrivals.arrived.add(&lanes);
        block.notify(|| Event::ClusterArrive {
            lanes: &lanes,
            releases,
        })?;
        return Ok(Continuation::Next);
    }
    let passing = lanes.split_off(&arrivals.may_pass);
    arrivals.waiting.add(&lanes);
    pass(block, &passing)?;
    block
        .groups
        .make_ready(block.group_at(block.pc + 1, passing));
    if !lanes.is_empty() {
        block.wait(lanes, Wait::Cluster);
    }
    Ok(Continuation::Dispersed)
}

fn pass(block: &mut Block<'_>, lanes: &Mask) -> ExecResult {
    block.cluster_arrivals.may_pass.remove(lanes);
    block.notify(|| Event::ClusterPass { lanes })
}

/// The threads of a block that the barrier still waits for.
fn missing_lanes(block: &Block<'_>) -> Mask {
    let mut missing = block.live.clone();
    missing.remove(&block.cluster_arrivals.arrived);
    missing
}

/// Says what a block's threads at `barrier.cluster.wait` wait for.
pub(super) fn describe_wait(block: &Block<'_>) -> String {
    match missing_lanes(block).count() {
        0 => "for the cluster's barrier, at which another block has not arrived".to_owned(),
        count => format!(
            "for the cluster's barrier, at which {count} threads of this block have not arrived"
        ),
    }
}
