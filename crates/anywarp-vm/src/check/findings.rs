//! Gathers the faults that do not stop a launch: one report for each pair of source lines.
//!
//! The launch runs on after a finding, and each report keeps its lowest example. So what is
//! reported does not depend on which core got where first.
//!
//! The findings are offered to the launch's [filter](FindingFilter) when the launch ends, or when
//! the oldest has waited for a while. Any that the filter does not take ends the launch then.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::sites::SourceLine;
use crate::exec::Abandoned;
use crate::{FindingFilter, Report, ReportKind};

/// The most findings that a launch returns.
const MAX_REPORTS: usize = 8;
/// The most findings that wait for a filter. With this many they are offered at once, so that
/// those which it takes never crowd out one that it would not.
const MAX_PENDING: usize = 256;
/// How long a launch runs on after its first finding. A kernel with a race may never end.
const MAX_RUN_AFTER_FINDING: Duration = Duration::from_secs(2);

/// Identifies a finding. Reports are sorted by it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FindingKey {
    pub category: Category,
    /// The lines of the two instructions that are involved.
    pub lines: [SourceLine; 2],
}

/// Causes come first: a wrong byte count leads to races, and a race can make memory seem
/// uninitialised.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Category {
    ByteCount,
    Race,
    Uninitialised,
}

/// Orders the examples of one finding. The lowest is reported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ExampleRank {
    /// Where the access is, within its allocation or shared array.
    pub offset: u64,
    /// The block and the lane of each of the two threads.
    pub threads: [(u64, usize); 2],
}

struct Example {
    rank: ExampleRank,
    report: Report,
}

pub(super) struct Findings {
    filter: Option<FindingFilter>,
    abandoned: Abandoned,
    state: Mutex<State>,
    /// Whether [`State::since`] is set. Workers ask often, and must not contend for the lock.
    has_pending: AtomicBool,
}

#[derive(Default)]
struct State {
    pending: BTreeMap<FindingKey, Example>,
    /// When the oldest pending finding was made.
    since: Option<Instant>,
    /// The findings that the filter has taken.
    taken: BTreeSet<FindingKey>,
}

impl Findings {
    pub(super) fn new(filter: Option<FindingFilter>, abandoned: Abandoned) -> Self {
        Self {
            filter,
            abandoned,
            state: Mutex::default(),
            has_pending: AtomicBool::new(false),
        }
    }

    #[cold]
    pub(super) fn add(&self, key: FindingKey, rank: ExampleRank, report: impl FnOnce() -> Report) {
        let mut state = self.state.lock();
        let is_past_last =
            state.pending.len() == MAX_PENDING && state.pending.keys().next_back() < Some(&key);
        if is_past_last || state.taken.contains(&key) || self.abandoned.is_set() {
            return;
        }
        state.since.get_or_insert_with(Instant::now);
        self.has_pending.store(true, Relaxed);
        match state.pending.entry(key) {
            Entry::Vacant(entry) => {
                let report = report();
                entry.insert(Example { rank, report });
                if state.pending.len() >= MAX_PENDING {
                    self.offer(&mut state);
                }
                if state.pending.len() > MAX_PENDING {
                    state.pending.pop_last();
                }
            }
            Entry::Occupied(entry) => {
                let best = entry.into_mut();
                let is_repeated = best.report.is_repeated || rank != best.rank;
                if rank < best.rank {
                    best.rank = rank;
                    best.report = report();
                }
                best.report.is_repeated = is_repeated;
            }
        }
    }

    /// Whether the launch should stop, because it has long had a finding that no filter takes.
    #[inline]
    pub(super) fn are_overdue(&self) -> bool {
        self.has_pending.load(Relaxed) && self.offer_if_overdue()
    }

    #[cold]
    fn offer_if_overdue(&self) -> bool {
        let mut state = self.state.lock();
        let is_overdue = |since: Instant| since.elapsed() > MAX_RUN_AFTER_FINDING;
        if state.since.is_some_and(is_overdue) {
            self.offer(&mut state);
        }
        state.since.is_some_and(is_overdue)
    }

    fn offer(&self, state: &mut State) {
        let Some(takes) = &self.filter else {
            return;
        };
        let taken = state.pending.extract_if(.., |_, it| takes(&it.report));
        state.taken.extend(taken.map(|(key, _)| key));
        if state.pending.is_empty() {
            state.since = None;
            self.has_pending.store(false, Relaxed);
        }
    }

    /// The findings that no filter takes, and the fault that stopped the launch.
    pub(super) fn take_with(&self, fault: Option<Report>) -> Vec<Report> {
        let mut state = self.state.lock();
        // Threads that miss a barrier run on, and race, before that can be seen.
        let (cause, effect) = match fault {
            Some(fault) if fault.kind == ReportKind::Barrier => (Some(fault), None),
            other => (None, other),
        };
        if cause.is_none() {
            self.offer(&mut state);
        }
        let found = std::mem::take(&mut state.pending).into_values();
        let found = found.take(MAX_REPORTS).map(|example| example.report);
        cause.into_iter().chain(found).chain(effect).collect()
    }
}
