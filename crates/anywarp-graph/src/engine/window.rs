//! Kernel tasks that are held back, so that many go to the device in one launch.
//!
//! A task's *level* is one more than that of any held task that it depends on, so the tasks of a
//! level are independent of each other. When the window is flushed, its tasks are sorted by level
//! and cut into batches. A wide level becomes a graph of several parallel chains, and consecutive
//! narrow levels become one chain. All the batches go on one stream, in order, and the whole window
//! has one [`WorkId`].
//!
//! A graph's edges cannot be changed, and a graph for each mixture of ordinary and programmatic edges would
//! seldom be found in the cache. So a chain has edges of one kind, and long runs of kernels that can
//! start early are cut out of it.

use std::time::Instant;

use anywarp_runtime::raw::{DeferredWork, KernelLaunch};

use super::ids::WorkId;
use super::journal::Position;
use crate::hazards::Readers;

/// The most dropped data whose memory may wait for a window to be flushed.
const MAX_DROPPED_BYTES: usize = 16 << 20;
/// A shorter run of kernels that start early gains less than a graph of its own costs.
const MIN_EARLY_RUN: usize = 8;

#[derive(Default)]
pub(super) struct Window {
    /// Set while it holds tasks.
    open: Option<OpenWindow>,
    /// The window before this one, if that was flushed because it was full.
    last_full: Option<WorkId>,
    /// Each task's work, which is one kernel launch.
    work: Vec<DeferredWork>,
    /// Each task's position in the journal.
    positions: Vec<Position>,
    ranks: Vec<Rank>,
    /// The highest level of earlier windows. Levels only grow, so the levels that those windows left
    /// in the data need no clearing.
    base_level: u64,
    top_level: u64,
    /// Data that was dropped while held tasks may still use it.
    dropped: Vec<usize>,
    dropped_bytes: usize,
}

#[derive(Clone, Copy)]
pub(super) struct OpenWindow {
    pub(super) id: WorkId,
    /// When its first task came.
    pub(super) since: Instant,
}

/// A held task's place in the order of launch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    level: u64,
    task: usize,
    starts_early: bool,
}

/// Held tasks that go to the device in one launch.
pub(super) struct Batch<'a> {
    pub(super) tasks: &'a [Rank],
    pub(super) edges: Edges,
}

/// How the kernels of a batch follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Edges {
    /// With `n` chains, kernel `i` starts when kernel `i - n` has ended.
    Chains(usize),
    /// Each starts while the one before it ends.
    Early,
}

impl Edges {
    pub(super) fn chains(self) -> usize {
        match self {
            Self::Chains(chains) => chains,
            Self::Early => 1,
        }
    }
}

impl<'a> Batch<'a> {
    /// Cuts the runs of kernels that start early out of a single chain.
    fn split_early_runs(self) -> impl Iterator<Item = Self> {
        let Self { mut tasks, edges } = self;
        let shortest = match edges {
            Edges::Chains(1) => tasks.len().clamp(2, MIN_EARLY_RUN),
            _ => usize::MAX,
        };
        let mut runs = tasks.chunk_by(|_, next| next.starts_early).peekable();
        std::iter::from_fn(move || {
            let mut len = runs.next()?.len();
            let is_early = len >= shortest;
            while let Some(next) = runs.next_if(|next| !is_early && next.len() < shortest) {
                len += next.len();
            }
            Some(Self {
                tasks: tasks.split_off(..len)?,
                edges: if is_early { Edges::Early } else { edges },
            })
        })
    }
}

/// The highest level among a datum's readers, which stands for them all.
#[derive(Default)]
pub(super) struct HighestLevel([u64; 1]);

impl Readers<u64> for HighestLevel {
    #[inline]
    fn insert(&mut self, level: u64) {
        self.0[0] = self.0[0].max(level);
    }

    #[inline]
    fn clear(&mut self) {
        self.0 = [0];
    }

    #[inline]
    fn as_slice(&self) -> &[u64] {
        &self.0
    }
}

impl Window {
    pub(super) fn open(&mut self, id: WorkId) {
        let since = Instant::now();
        self.open = Some(OpenWindow { id, since });
        self.base_level = self.top_level;
    }

    /// When the oldest held task came, if any task is held.
    #[inline]
    pub(super) fn held_since(&self) -> Option<Instant> {
        self.open.map(|open| open.since)
    }

    /// The id of the held tasks, if there are any and they are for `device`.
    #[inline]
    pub(super) fn id_on(&self, device: usize) -> Option<WorkId> {
        let id = self.open?.id;
        (id.slot.device() == device).then_some(id)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.positions.len()
    }

    /// Whether any level has several tasks.
    #[inline]
    pub(super) fn has_parallelism(&self) -> bool {
        self.len() as u64 > self.top_level - self.base_level
    }

    /// The level of a task whose highest predecessor has the level `highest`.
    #[inline]
    pub(super) fn level_after(&self, highest: u64) -> u64 {
        highest.max(self.base_level) + 1
    }

    /// Takes a task's work, which must be one kernel launch.
    #[inline]
    pub(super) fn hold(&mut self, position: Position, level: u64, work: &mut Vec<DeferredWork>) {
        self.top_level = self.top_level.max(level);
        self.ranks.push(Rank {
            level,
            task: self.len(),
            starts_early: matches!(&work[..], [DeferredWork::Launch(l)] if l.starts_early()),
        });
        self.positions.push(position);
        self.work.append(work);
    }

    /// Keeps a dropped datum until the flush, and gives whether that should come now.
    pub(super) fn defer_free(&mut self, datum: usize, bytes: usize) -> bool {
        self.dropped.push(datum);
        self.dropped_bytes = self.dropped_bytes.saturating_add(bytes);
        self.dropped_bytes > MAX_DROPPED_BYTES
    }

    /// Stops taking tasks. Gives `None` if none are held.
    #[inline]
    pub(super) fn close(&mut self) -> Option<OpenWindow> {
        self.open.take()
    }

    /// Notes whether the window that was just closed was full, and gives the same for the last one.
    pub(super) fn replace_last_full(&mut self, id: Option<WorkId>) -> Option<WorkId> {
        std::mem::replace(&mut self.last_full, id)
    }

    pub(super) fn sort(&mut self) {
        self.ranks.sort_unstable();
    }

    /// Cuts the sorted tasks into batches. Consecutive levels of at most `narrow` tasks are chained.
    pub(super) fn batches(
        &self,
        narrow: usize,
        most_chains: usize,
        most_kernels: usize,
    ) -> impl Iterator<Item = Batch<'_>> {
        let mut levels = self.ranks.chunk_by(|a, b| a.level == b.level).peekable();
        let mut rest = &self.ranks[..];
        let uncut = std::iter::from_fn(move || {
            let mut len = levels.next()?.len();
            let chains = match len <= narrow {
                true => 1,
                false => len.min(most_chains),
            };
            while let Some(next) = levels.next_if(|next| chains == 1 && next.len() <= narrow) {
                len += next.len();
            }
            let tasks = rest.split_off(..len)?;
            let edges = Edges::Chains(chains);
            Some(Batch { tasks, edges })
        });
        let runs = uncut.flat_map(Batch::split_early_runs);
        runs.flat_map(move |Batch { tasks, edges }| {
            let pieces = tasks.chunks(most_kernels);
            pieces.map(move |tasks| Batch { tasks, edges })
        })
    }

    #[inline]
    pub(super) fn launch(&self, rank: &Rank) -> &KernelLaunch {
        match &self.work[rank.task] {
            DeferredWork::Launch(launch) => launch,
            DeferredWork::Captured(_) => unreachable!("only launches are held"),
        }
    }

    pub(super) fn position(&self, rank: &Rank) -> Position {
        self.positions[rank.task]
    }

    /// Forgets the tasks, and gives the dropped data that was waiting for their launch.
    pub(super) fn clear(&mut self) -> impl Iterator<Item = usize> {
        self.positions.clear();
        self.work.clear();
        self.ranks.clear();
        self.dropped_bytes = 0;
        self.dropped.drain(..)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of tasks and of chains in each batch, for levels of these widths.
    fn batches_of(widths: &[usize], narrow: usize) -> Vec<(usize, usize)> {
        let mut window = Window::default();
        for (level, &width) in (1..).zip(widths) {
            for _ in 0..width {
                window.hold(0, level, &mut Vec::new());
            }
        }
        let batches = window.batches(narrow, 8, 64);
        batches.map(|b| (b.tasks.len(), b.edges.chains())).collect()
    }

    #[test]
    fn a_wide_level_is_cut_into_graphs_of_parallel_chains() {
        let expected = [(2, 1), (3, 3), (64, 8), (36, 8), (1, 1)];
        assert_eq!(batches_of(&[1, 1, 3, 100, 1], 1), expected);
    }

    #[test]
    fn only_long_runs_of_early_kernels_are_cut_out_of_a_chain() {
        let cut = |kernels: &str| {
            let rank = |kind| Rank {
                level: 0,
                task: 0,
                starts_early: kind == 'e',
            };
            let tasks = &Vec::from_iter(kernels.chars().map(rank));
            let edges = Edges::Chains(1);
            let batches = Batch { tasks, edges }.split_early_runs();
            Vec::from_iter(batches.map(|b| (b.tasks.len(), b.edges == Edges::Early)))
        };
        assert_eq!(cut(".ee"), [(3, true)]);
        assert_eq!(cut("ee.ee"), [(5, false)]);
        assert_eq!(cut("e..eeeeeee.e."), [(2, false), (8, true), (3, false)]);
    }

    #[test]
    fn consecutive_narrow_levels_become_one_chain() {
        let expected = [(64, 1), (2, 1), (64, 8), (5, 1)];
        assert_eq!(batches_of(&[3, 63, 64, 2, 3], 63), expected);
    }
}
