//! The bytes of one view that a finished task keeps from the host.

use std::ops::Range;
use std::sync::Arc;

use anywarp_vm::{InstructionId, RegionKind, Report, ReportKind};

use super::poll::PossibleFlag;
use super::{Finding, touches};
use crate::host_memory::pages::{self, Protection};
use crate::host_memory::{HostFault, View};
use crate::races::TaskInfo;

/// The most runs of pages, and the most snapshots, that a claim has. A strided kernel's first ranges
/// stand for the rest.
const MAX_PARTS: usize = 64;

/// What a task did to a view.
pub(crate) struct Use {
    pub(crate) task: Arc<TaskInfo>,
    pub(crate) writes: bool,
    /// Addresses, sorted and disjoint.
    pub(crate) ranges: Vec<Range<u64>>,
    pub(crate) location: Option<InstructionId>,
    /// What was there before, if this is a copy or a memset of one word.
    pub(crate) overwritten: Option<Vec<u8>>,
}

pub(super) struct Claim {
    pub(super) usage: Use,
    kind: RegionKind,
    /// The pages that it wants protected, sorted.
    pub(super) pages: Vec<Range<u64>>,
    /// Its bytes in the pages that it shares with others.
    pub(super) snapshots: Vec<Snapshot>,
    pub(super) possible_flag: Option<PossibleFlag>,
}

pub(super) struct Snapshot {
    pub(super) bytes: Range<u64>,
    contents: Vec<u8>,
}

pub(super) fn page_of(address: u64) -> Range<u64> {
    let start = address - address % pages::size();
    start..start + pages::size()
}

impl Claim {
    pub(super) fn new(view: &View, kind: RegionKind, mut usage: Use) -> Self {
        let page = pages::size();
        let mut pages = Vec::<Range<u64>>::new();
        let mut snapshots = Vec::new();
        for range in &usage.ranges {
            let whole = range.start.next_multiple_of(page)..range.end - range.end % page;
            let (protected, edges) = if !view.can_close() {
                // A page's worth at each end stands for the rest.
                let head = range.start..range.end.min(range.start + page);
                let tail = head.end.max(range.end.saturating_sub(page))..range.end;
                (0..0, [head, tail])
            } else if !whole.is_empty() {
                // The rest of the view's last page is nobody's.
                let is_last = range.end == view.addresses().end;
                let end = if is_last {
                    range.end.next_multiple_of(page)
                } else {
                    whole.end
                };
                (whole.start..end, [range.start..whole.start, end..range.end])
            } else if usage.writes {
                (whole_pages_around(range), [range.clone(), 0..0])
            } else {
                (0..0, [range.clone(), 0..0])
            };
            let has_room = pages.len() < MAX_PARTS;
            match pages.last_mut() {
                _ if protected.is_empty() => {}
                Some(last) if last.end >= protected.start => last.end = protected.end,
                _ if has_room => pages.push(protected),
                _ => {}
            }
            let edges = edges.into_iter().filter(|edge| !edge.is_empty());
            let room = MAX_PARTS - snapshots.len();
            snapshots.extend(edges.take(room).filter_map(|bytes| {
                let contents = view.read(&bytes)?;
                Some(Snapshot { bytes, contents })
            }));
        }
        let possible_flag = usage
            .overwritten
            .take()
            .and_then(|old| PossibleFlag::new(view, usage.ranges.first()?.clone(), old));
        Self {
            possible_flag,
            usage,
            kind,
            pages,
            snapshots,
        }
    }

    pub(super) fn protection(&self) -> Protection {
        match self.usage.writes {
            true => Protection::Closed,
            false => Protection::ReadOnly,
        }
    }

    /// Whether it claims the same as `earlier`, and for at least as long.
    pub(super) fn repeats(&self, earlier: &Self) -> bool {
        let clock = &self.usage.task.sync_point.clock;
        self.usage.writes == earlier.usage.writes
            && self.usage.ranges == earlier.usage.ranges
            && clock.includes(earlier.usage.task.sync_point.epoch)
    }

    pub(super) fn conflicts_with(&self, fault: HostFault) -> bool {
        (self.usage.writes || fault.is_write == Some(true))
            && touches(&self.usage.ranges, &(fault.address..fault.address + 1))
    }

    /// Gives up the protection of a page.
    pub(super) fn leave_open(&mut self, page: &Range<u64>) {
        if let Some(index) = self.pages.iter().position(|it| it.contains(&page.start)) {
            let Range { start, end } = self.pages[index];
            let rest = [start..page.start, page.end..end];
            let rest = rest.into_iter().filter(|pages| !pages.is_empty());
            self.pages.splice(index..=index, rest);
        }
    }

    /// Ends the claim with a report on an early read, or on the first byte that differs from its
    /// snapshot. The range is of the bytes that a running task, and not the host, may have changed.
    pub(super) fn end(&mut self, view: &View) -> Option<(Range<u64>, Finding)> {
        if let Some(flag) = &mut self.possible_flag {
            flag.show_new(view);
            if let Some(finding) = flag.early_read.take() {
                return Some((0..0, finding));
            }
        }
        let address = self.snapshots.iter().find_map(|snapshot| {
            let now = view.read(&snapshot.bytes)?;
            let mut pairs = now.iter().zip(&snapshot.contents);
            let offset = (now != snapshot.contents).then(|| pairs.position(|(a, b)| a != b))??;
            Some(snapshot.bytes.start + offset as u64)
        })?;
        Some((address..address + 1, self.report(view, "writes", address)))
    }

    pub(super) fn report_fault(&self, view: &View, fault: HostFault) -> Finding {
        let (context, mut report) = self.report(view, fault.verb(), fault.address);
        report.notes.splice(0..0, fault.note());
        (context, report)
    }

    fn report(&self, view: &View, verb: &str, address: u64) -> Finding {
        let Use { task, location, .. } = &self.usage;
        let Range { start, end } = view.addresses();
        let message = format!(
            "the host {verb} byte {} of {} memory ({} bytes at {start:#x}) that {task} {}",
            address - start,
            if self.kind == RegionKind::Managed {
                "managed"
            } else {
                "pinned"
            },
            end - start,
            if self.usage.writes { "writes" } else { "reads" },
        );
        let mut report = Report::new(ReportKind::StreamRace, message);
        report.kernel.clone_from(&task.kernel);
        report.location = location.as_ref().map(InstructionId::location);
        report.notes.push(
            "the host has not waited for that work: synchronise its stream, or an event recorded \
             after it, first"
                .into(),
        );
        (task.sync_point.context, report)
    }
}

fn whole_pages_around(range: &Range<u64>) -> Range<u64> {
    page_of(range.start).start..page_of(range.end - 1).end
}
