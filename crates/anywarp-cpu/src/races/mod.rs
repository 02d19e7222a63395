//! Finds conflicting accesses by tasks that nothing orders.
//!
//! Each task, once it knows what it touched, is compared with those that ran before it. The verdict
//! comes from their clocks, so it is the same whichever ran first.
//!
//! Tasks of one chain are ordered, so for each byte only a chain's latest access of each mode is
//! kept. History thus grows with the memory touched, not with the number of tasks; and it is
//! dropped once every task, present or future, is sure to be ordered after it.

pub(crate) mod host;
mod kernels;
mod layers;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Weak};

use anywarp_vm::{InstructionId, Region, Report, ReportKind, Stage, readable};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::kernels::{KernelOrder, PassedOverlaps};
use self::layers::LayeredRangeMap;
use crate::sync_point::{SyncPoint, TaskId};
use crate::task_clock::{TaskClock, TaskEpoch};

/// Room for this many regions is kept in the map of histories, so that small programs never resize
/// it.
const SPARE_HISTORIES: usize = 64;

/// The most polls that are kept. Each matters only until the tasks that it names have run.
const MAX_POLLS: usize = 1 << 14;

/// How a task uses some bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AccessMode {
    Read,
    Write,
    /// An atomic, relaxed or volatile read.
    StrongRead,
    StrongWrite,
    /// A stream-ordered allocation, which every use must follow.
    Allocate,
    Free,
}

impl AccessMode {
    fn conflicts_with(self, other: Self) -> bool {
        (self.writes() || other.writes()) && !(self.is_strong() && other.is_strong())
    }

    pub(crate) fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::StrongRead)
    }

    pub(crate) fn touches_bytes(self) -> bool {
        !matches!(self, Self::Allocate | Self::Free)
    }

    pub(crate) fn is_strong(self) -> bool {
        matches!(self, Self::StrongRead | Self::StrongWrite)
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Read => "reads",
            Self::Write => "writes",
            Self::StrongRead => "atomically reads",
            Self::StrongWrite => "atomically writes",
            Self::Allocate => "allocates",
            Self::Free => "frees",
        }
    }
}

/// What one task did to one region, in one mode.
#[derive(Clone)]
pub(crate) struct RegionAccess {
    pub(crate) region: Arc<Region>,
    pub(crate) mode: AccessMode,
    pub(crate) stage: Stage,
    /// Addresses, sorted and disjoint.
    pub(crate) ranges: Vec<Range<u64>>,
    /// One of the instructions that did it.
    pub(crate) location: Option<InstructionId>,
}

/// What is kept about a task that has accessed memory.
pub(crate) struct TaskInfo {
    pub(crate) sync_point: SyncPoint,
    pub(crate) noun: &'static str,
    pub(crate) kernel: Option<String>,
    pub(crate) order: KernelOrder,
}

impl TaskInfo {
    /// For a task that is no kernel.
    pub(crate) fn plain(sync_point: &SyncPoint, noun: &'static str) -> Self {
        Self {
            sync_point: Arc::clone(sync_point),
            noun,
            kernel: None,
            order: KernelOrder::default(),
        }
    }
}

impl fmt::Display for TaskInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kernel {
            Some(name) => write!(f, "kernel `{}` {}", readable(name), self.sync_point.origin),
            None => write!(f, "a {} {}", self.noun, self.sync_point.origin),
        }
    }
}

struct RecordedAccess {
    task: Arc<TaskInfo>,
    mode: AccessMode,
    stage: Stage,
    location: Option<InstructionId>,
}

/// The accesses of one chain, in one mode and stage, to one region.
struct ChainAccesses {
    latest: Arc<RecordedAccess>,
    accesses: LayeredRangeMap<Arc<RecordedAccess>>,
}

impl ChainAccesses {
    /// The accesses that race with `new`, each with some of the bytes that they share.
    fn races_with(
        &self,
        new: &RecordedAccess,
        ranges: &[Range<u64>],
        polls: &[Poll],
    ) -> Vec<(&RecordedAccess, Range<u64>)> {
        let clock = &new.task.sync_point.clock;
        let follows = |old: &RecordedAccess| {
            let epoch = old.task.sync_point.epoch;
            (clock.includes(epoch) && !new.overtakes(old))
                || new.task.order.acquired.includes(epoch)
        };
        if !self.latest.mode.conflicts_with(new.mode) || follows(&self.latest) {
            return Vec::new();
        }
        let shared = ranges.iter().flat_map(|range| self.accesses.within(range));
        let racing = shared.filter(|(_, old)| {
            !follows(old)
                // A kernel may raise a flag, and end after the work that waited for it.
                && !old.task.order.acquired.includes(new.task.sync_point.epoch)
                && !new.may_synchronise_with(old)
                && !polls.iter().any(|poll| poll.orders(&old.task, &new.task))
        });
        // One example for each kernel, or each sort of transfer, is enough.
        let mut seen = FxHashSet::default();
        racing
            .map(|(bytes, old)| (&**old, bytes))
            .filter(|(old, _)| seen.insert((old.task.noun, old.task.kernel.as_deref())))
            .collect()
    }
}

/// A flag that the host may have polled before its kernel ended.
struct Poll {
    /// The tasks that were queued while the kernel ran. Later ones follow it by their clocks.
    tasks: Range<TaskId>,
    published: TaskClock,
}

impl Poll {
    fn orders(&self, a: &TaskInfo, b: &TaskInfo) -> bool {
        [(a, b), (b, a)].into_iter().any(|(first, second)| {
            self.published.includes(first.sync_point.epoch)
                && self.tasks.contains(&second.sync_point.task)
        })
    }
}

struct RegionHistory {
    /// Tells the region from a later one at the same address.
    region: Weak<Region>,
    chains: Vec<ChainAccesses>,
}

#[derive(Default)]
pub(crate) struct RaceDetector {
    /// By the region's address.
    histories: FxHashMap<u64, RegionHistory>,
    /// The number of histories at which those of freed regions are next removed.
    sweep_at: usize,
    /// Oldest first.
    polls: Vec<Poll>,
    pub(crate) overlaps: PassedOverlaps,
}

impl RaceDetector {
    /// Notes what a task touched. Each race that it has is offered to `is_taken`, and the first
    /// that is not taken is returned.
    pub(crate) fn record(
        &mut self,
        is_settled: impl Fn(TaskEpoch) -> bool,
        is_taken: impl Fn(&Report) -> bool,
        task: Arc<TaskInfo>,
        region_accesses: impl IntoIterator<Item = RegionAccess>,
    ) -> Option<Report> {
        for RegionAccess {
            region,
            mode,
            stage,
            ranges,
            location,
        } in region_accesses
        {
            let access = Arc::new(RecordedAccess {
                task: Arc::clone(&task),
                mode,
                stage,
                location,
            });
            self.sweep();
            let chains = chains_of(&mut self.histories, &region);
            chains.retain(|chain| !is_settled(chain.latest.task.sync_point.epoch));
            let untaken = chains
                .iter()
                .flat_map(|chain| chain.races_with(&access, &ranges, &self.polls))
                .map(|(old, bytes)| report(&region, bytes, [old, &access]))
                .find(|race| !is_taken(race));
            if untaken.is_some() {
                return untaken;
            }
            let is_own = |ChainAccesses { latest, .. }: &ChainAccesses| {
                latest.mode == mode
                    && latest.stage == stage
                    && latest.task.sync_point.epoch.chain == task.sync_point.epoch.chain
            };
            let own = chains
                .iter()
                .position(is_own)
                .map(|index| chains.swap_remove(index));
            let mut accesses = own.map_or_else(LayeredRangeMap::new, |chain| chain.accesses);
            accesses.assign(ranges, &access);
            chains.push(ChainAccesses {
                latest: access,
                accesses,
            });
        }
        None
    }

    /// Orders some tasks after those of a clock, since the host may have queued them on seeing a flag.
    pub(crate) fn note_polled(&mut self, tasks: Range<TaskId>, published: TaskClock) {
        if self.polls.len() == MAX_POLLS {
            self.polls.drain(..MAX_POLLS / 2);
        }
        if !tasks.is_empty() {
            self.polls.push(Poll { tasks, published });
        }
    }

    /// The tasks that wrote some bytes last, with all that they follow.
    pub(crate) fn writers_of(&self, region: &Region, bytes: &Range<u64>) -> TaskClock {
        let mut writers = TaskClock::default();
        let history = self.histories.get(&region.address());
        let chains = history.iter().flat_map(|history| &history.chains);
        for chain in chains.filter(|chain| chain.latest.mode.writes()) {
            for (_, access) in chain.accesses.within(bytes) {
                writers.join(&access.task.sync_point.clock);
            }
        }
        writers
    }

    /// Drops the history of a region that has been freed.
    pub(crate) fn forget(&mut self, address: u64) {
        self.histories.remove(&address);
    }

    /// Drops the accesses of settled tasks. Every task that is yet to run is ordered after those.
    pub(crate) fn drop_settled(&mut self, is_settled: impl Fn(TaskEpoch) -> bool) {
        self.histories.retain(|_, RegionHistory { chains, .. }| {
            chains.retain(|chain| !is_settled(chain.latest.task.sync_point.epoch));
            !chains.is_empty()
        });
        self.histories.shrink_to(SPARE_HISTORIES);
        self.polls.clear();
    }

    /// Now and then drops the histories of variables, which the vm frees without telling us.
    fn sweep(&mut self) {
        if self.histories.len() >= self.sweep_at {
            self.histories
                .retain(|_, history| history.region.strong_count() > 0);
            self.sweep_at = 2 * self.histories.len() + SPARE_HISTORIES;
        }
    }
}

fn chains_of<'a>(
    histories: &'a mut FxHashMap<u64, RegionHistory>,
    region: &Arc<Region>,
) -> &'a mut Vec<ChainAccesses> {
    let fresh = || RegionHistory {
        region: Arc::downgrade(region),
        chains: Vec::new(),
    };
    let history = histories.entry(region.address()).or_insert_with(fresh);
    if history.region.strong_count() == 0 {
        *history = fresh();
    }
    &mut history.chains
}

fn report(region: &Region, bytes: Range<u64>, mut accesses: [&RecordedAccess; 2]) -> Report {
    // In the order of the calls, so that the text does not depend on the schedule.
    accesses.sort_by_key(|access| access.task.sync_point.task);
    let [first, second] = accesses;
    let base = region.address();
    let start = bytes.start - base;
    let end = bytes.end - base;
    let message = format!(
        "{} {} bytes {start}..{end} of {region} that {} {}",
        second.task,
        second.mode.verb(),
        first.task,
        first.mode.verb(),
    );
    let is_free = accesses
        .iter()
        .any(|access| access.mode == AccessMode::Free);
    let kind = if is_free {
        ReportKind::UseAfterFree
    } else {
        ReportKind::StreamRace
    };
    let mut report = Report::new(kind, message);
    report.kernel.clone_from(&second.task.kernel);
    report.location = second.location.as_ref().map(InstructionId::location);
    if let Some(location) = first.location.as_ref().map(InstructionId::location) {
        let mut note = format!("{} does so at {location}", first.task);
        note.extend(
            location
                .callers
                .iter()
                .map(|at| format!(", called from {at}")),
        );
        report.notes.push(note);
    }
    report.notes.push(kernels::advice(first, second).into());
    report
}
