//! Gathers the faults that do not stop a launch: one report for each pair of source lines.
//!
//! The launch runs on after a finding, and each report keeps its lowest example. So what is
//! reported does not depend on which core got where first.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::checker::{Checker, Line};
use super::race::Conflict;
use super::stamp::{Site, Stamp};
use crate::exec::{Block, Segment, WARP};
use crate::ir::{Op, Order};
use crate::{OtherAccess, Report, ReportKind};

/// The most findings that a launch reports.
const REPORTS: usize = 8;
/// How long a launch runs on after its first finding. A kernel with a race may never end.
const PATIENCE: Duration = Duration::from_secs(2);

/// Whether it is no race, since a race can make memory seem uninitialised; then its lines.
type Key = (bool, [Line; 2]);
/// Orders the examples of one finding: an offset, and the threads.
pub(super) type Rank = (u64, [(u64, usize); 2]);

#[derive(Default)]
pub(super) struct Findings {
    /// Sorted by key.
    found: Mutex<Vec<(Key, Rank, Report)>>,
    since: OnceLock<Instant>,
}

impl Findings {
    #[cold]
    pub(super) fn add(&self, key: Key, rank: Rank, report: impl FnOnce() -> Report) {
        self.since.get_or_init(Instant::now);
        let mut found = self.found.lock();
        match found.binary_search_by_key(&key, |finding| finding.0) {
            Err(REPORTS) => {}
            Err(index) => {
                found.insert(index, (key, rank, report()));
                found.truncate(REPORTS);
            }
            Ok(index) => {
                let (_, best_rank, best) = &mut found[index];
                let is_repeated = best.is_repeated || rank != *best_rank;
                if rank < *best_rank {
                    (*best_rank, *best) = (rank, report());
                }
                best.is_repeated = is_repeated;
            }
        }
    }

    #[inline]
    pub(super) fn are_overdue(&self) -> bool {
        (self.since.get()).is_some_and(|since| since.elapsed() > PATIENCE)
    }

    pub(super) fn take_with(&self, fault: Option<Report>) -> Vec<Report> {
        let found = std::mem::take(&mut *self.found.lock());
        let mut reports: Vec<_> = found.into_iter().map(|finding| finding.2).collect();
        match fault {
            // Threads that miss a barrier run on, and race, before that can be seen.
            Some(fault) if fault.kind == ReportKind::Barrier => reports.insert(0, fault),
            other => reports.extend(other),
        }
        reports
    }
}

impl Checker {
    #[cold]
    pub(super) fn report_race(&self, block: &Block<'_>, segment: &Segment, conflict: Conflict) {
        let (program, layout) = (block.grid.program, self.layout);
        let thread = |stamp: Stamp| (layout.block(stamp), stamp.lane());
        let line = |stamp: Stamp| self.sites.line(program, layout.site(stamp));
        // Which of the two ran first is an accident, so a write leads.
        let mut pair = [conflict.earlier, conflict.later];
        let [first, second] =
            pair.map(|stamp| (!stamp.sort().writes(), line(stamp), thread(stamp)));
        if second < first {
            pair.reverse();
        }
        let offset = conflict.address - segment.start;
        let (key, rank) = ((false, pair.map(line)), (offset, pair.map(thread)));
        self.findings.add(key, rank, || {
            let [own, other] = pair.map(|stamp| self.describe_access(block, stamp));
            let article = match &other.description {
                same if *same == own.description => "another",
                eight if eight.starts_with('8') => "an",
                _ => "a",
            };
            let message = format!(
                "{} at offset {offset} of {} races with {article} {}",
                own.description,
                block.describe(segment),
                other.description
            );
            Report {
                kernel: Some(block.grid.info.name.clone()),
                block: Some(own.block),
                thread: Some(own.thread),
                location: Some(own.location),
                place: Some(segment.place(block.describe(segment), conflict.address)),
                other: Some(other),
                notes: vec![format!("help: {}", self.advise(block, pair))],
                ..Report::new(ReportKind::Race, message)
            }
        });
    }

    fn describe_access(&self, block: &Block<'_>, stamp: Stamp) -> OtherAccess {
        let (program, site) = (block.grid.program, self.layout.site(stamp));
        let description = match &self.sites.instruction(program, site).op {
            Op::Store(access) if self.is_async(block, site) => {
                format!("{}-byte asynchronous copy", access.size)
            }
            Op::Load(access) | Op::Store(access) => {
                let verb = if stamp.sort().writes() {
                    "write"
                } else {
                    "read"
                };
                let atomic = if access.order == Order::Weak {
                    ""
                } else {
                    "atomic "
                };
                format!("{}-byte {atomic}{verb}", access.size)
            }
            Op::Atomic(access, _) => format!("{}-byte atomic update", access.size),
            _ => unreachable!("only accesses are stamped"),
        };
        let (index, thread) = block.grid.locate(self.layout.block(stamp), stamp.lane());
        OtherAccess {
            description,
            block: index,
            thread,
            location: self.sites.location(program, site),
        }
    }

    fn is_async(&self, block: &Block<'_>, site: Site) -> bool {
        let instruction = self.sites.instruction(block.grid.program, site);
        instruction.origin.role.is_async && matches!(instruction.op, Op::Store(_))
    }

    fn advise(&self, block: &Block<'_>, [a, b]: [Stamp; 2]) -> &'static str {
        let is_async = |stamp: Stamp| self.is_async(block, self.layout.site(stamp));
        let locate = |stamp: Stamp| block.grid.locate(self.layout.block(stamp), stamp.lane());
        let warp_of = |stamp: Stamp| {
            let ([x, y, z], [width, height, _]) = (locate(stamp).1, block.grid.launch.block);
            ((z * height + y) * width + x) as usize / WARP
        };
        if is_async(a) || is_async(b) {
            "a copy may write at any time until its thread waits for it; \
             other threads need a barrier after that wait, and before the next copy"
        } else if a.sort().is_strong() && b.sort().is_strong() {
            "an atomic with the scope of a block is not atomic to other blocks"
        } else if locate(a).0 != locate(b).0 {
            "blocks run in any order; make both accesses atomic, or order them through a flag \
             with a device-wide release (a fence before it) and acquire (a fence after it)"
        } else if warp_of(a) == warp_of(b) {
            "the lanes of a warp do not run in lockstep; \
             put a warp barrier (__syncwarp, warp_sync) between the accesses, or make both atomic"
        } else {
            "put a barrier (__syncthreads, bar_sync) between the accesses, or make both atomic"
        }
    }
}
