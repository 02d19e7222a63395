//! Gathers the faults that do not stop a launch: one report for each pair of source lines.
//!
//! The launch runs on after a finding, and each report keeps its lowest example. So what is
//! reported does not depend on which core got where first.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::sites::SourceLine;
use crate::{Report, ReportKind};

/// The most findings that a launch reports.
const MAX_REPORTS: usize = 8;
/// How long a launch runs on after its first finding. A kernel with a race may never end.
const MAX_RUN_AFTER_FINDING: Duration = Duration::from_secs(2);

/// Identifies a finding. Reports are sorted by it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FindingKey {
    pub category: Category,
    /// The lines of the two instructions that are involved.
    pub lines: [SourceLine; 2],
}

/// Races kind first, because a race can make memory seem uninitialised.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Category {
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

struct Finding {
    key: FindingKey,
    rank: ExampleRank,
    report: Report,
}

#[derive(Default)]
pub(super) struct Findings {
    /// Sorted by key.
    found: Mutex<Vec<Finding>>,
    since: OnceLock<Instant>,
}

impl Findings {
    #[cold]
    pub(super) fn add(&self, key: FindingKey, rank: ExampleRank, report: impl FnOnce() -> Report) {
        self.since.get_or_init(Instant::now);
        let mut found = self.found.lock();
        match found.binary_search_by_key(&key, |finding| finding.key) {
            Err(MAX_REPORTS) => {}
            Err(index) => {
                found.insert(
                    index,
                    Finding {
                        key,
                        rank,
                        report: report(),
                    },
                );
                found.truncate(MAX_REPORTS);
            }
            Ok(index) => {
                let best = &mut found[index];
                let is_repeated = best.report.is_repeated || rank != best.rank;
                if rank < best.rank {
                    best.rank = rank;
                    best.report = report();
                }
                best.report.is_repeated = is_repeated;
            }
        }
    }

    #[inline]
    pub(super) fn are_overdue(&self) -> bool {
        self.since
            .get()
            .is_some_and(|since| since.elapsed() > MAX_RUN_AFTER_FINDING)
    }

    pub(super) fn take_with(&self, fault: Option<Report>) -> Vec<Report> {
        let found = std::mem::take(&mut *self.found.lock());
        let mut reports: Vec<_> = found.into_iter().map(|finding| finding.report).collect();
        match fault {
            // Threads that miss a barrier run on, and race, before that can be seen.
            Some(fault) if fault.kind == ReportKind::Barrier => reports.insert(0, fault),
            other => reports.extend(other),
        }
        reports
    }
}
