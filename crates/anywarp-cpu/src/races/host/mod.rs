//! Finds the host's own accesses that race with queued work.
//!
//! # Design
//!
//! The host may use pinned or managed memory again once it has *seen* the work on it finish, through
//! a wait, a query or a host function. Whether the work happened to finish sooner must not matter.
//! So when a task has run, it leaves a [`Claim`] on the bytes that it touched, which stands until the
//! host's clock includes the task. The host must not write a claimed byte, nor read one that the
//! task wrote.
//!
//! What a kernel touches is known only afterwards. So that the host cannot get in before the claim,
//! work that is given a pointer into a [`View`] is run before its call returns.
//!
//! A claim is enforced by closing pages of the view, so that the host's access faults. A system call
//! on a closed page fails instead, which must not happen to a correct program. So where a claim has
//! only part of a page, the page stays open, and a copy of the claimed bytes is compared with them
//! later. That finds writes and not reads, so a small result closes its page all the same. A fault on
//! a byte that nothing claims opens the page: for one instruction where that is possible, and else for
//! good. In a view that cannot be closed, the comparison is all that there is.
//!
//! # Flags
//!
//! The host can also see work finish by polling a flag that a kernel raises. Before a kernel that
//! has flags starts, the pages that its parameters point at are closed. If it raises its flags in
//! those, they stay closed, and the host's next fault there counts as a poll: the host has then seen
//! all that the flag publishes. A flag that cannot be watched in this way counts as seen at once.
//! A flag that a copy sets is told from a result by [`poll`].
//!
//! # Example
//!
//! ```text
//! cuMemcpyHtoDAsync(d, h, 1 MiB, s)   The copy runs. Its claim makes the pages of `h` read-only.
//! h[0] = 1                            A fault, on a claimed byte: a race.
//! cuStreamSynchronize(s)              The host's clock includes the copy, and the pages open.
//! ```

mod claim;
mod poll;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use anywarp_sys::Context;
use anywarp_vm::{RegionKind, Report};
use rangemap::RangeMap;

pub(crate) use self::claim::Use;
use self::claim::{Claim, page_of};
use crate::host_memory::pages::Protection;
use crate::host_memory::{HostFault, Verdict, View, fault};
use crate::sync_point::SyncPoint;
use crate::task_clock::TaskClock;

/// Past this many claims on one view, the oldest is dropped. That can hide a race, but never invents
/// one.
const MAX_CLAIMS: usize = 1024;
/// How many of the latest claims are searched for one that a new claim repeats.
const RECENT_CLAIMS: usize = 16;
/// Past this many runs of protected pages in one view, no more are added. Each takes a mapping.
const MAX_PAGE_RUNS: usize = 256;

/// A report, with the context of the task that it is about.
pub(crate) type Finding = (Context, Report);

#[derive(Default)]
pub(crate) struct HostRaceDetector {
    /// The views that have claims or flags, by their addresses.
    views: BTreeMap<u64, WatchedView>,
    /// Claimed bytes that have changed. The host did that, unless a running task turns out to have.
    changed: Vec<(Range<u64>, Finding)>,
    /// The host's clock when claims were last released.
    released_at: TaskClock,
    shows_old_value: bool,
}

struct WatchedView {
    view: Arc<View>,
    /// Oldest first.
    claims: VecDeque<Claim>,
    flags: Vec<FlagPage>,
    /// The pages that are not open.
    protected: RangeMap<u64, Protection>,
}

/// A closed page in which a kernel has raised a flag, or may.
struct FlagPage {
    page: Range<u64>,
    task: SyncPoint,
    /// What the flag publishes, once the kernel has ended.
    published: Option<TaskClock>,
}

impl HostRaceDetector {
    fn watch(&mut self, view: &Arc<View>) -> &mut WatchedView {
        let fresh = || WatchedView {
            view: Arc::clone(view),
            claims: VecDeque::new(),
            flags: Vec::new(),
            protected: RangeMap::new(),
        };
        let watched = self
            .views
            .entry(view.addresses().start)
            .or_insert_with(fresh);
        // The program may have registered the same address again.
        if !Arc::ptr_eq(&watched.view, view) {
            *watched = fresh();
        }
        watched
    }

    /// Notes that a task has written some bytes, so that their change is not blamed on the host.
    pub(crate) fn note_written(&mut self, view: &View, ranges: &[Range<u64>]) {
        self.changed.retain(|(bytes, _)| !touches(ranges, bytes));
        if let Some(watched) = self.views.get_mut(&view.addresses().start) {
            for claim in &mut watched.claims {
                claim.snapshots.retain(|it| !touches(ranges, &it.bytes));
            }
        }
    }

    /// Keeps the host from the bytes of a use, until it has seen the task finish.
    pub(crate) fn claim(&mut self, view: &Arc<View>, kind: RegionKind, usage: Use) {
        let claim = Claim::new(view, kind, usage);
        let watched = self.watch(view);
        watched.enforce(&claim);
        let claims = &mut watched.claims;
        let mut recent = (0..claims.len()).rev().take(RECENT_CLAIMS);
        let repeated = recent.find(|&index| claim.repeats(&claims[index]));
        let dropped = repeated.or((claims.len() == MAX_CLAIMS).then_some(0));
        let dropped = dropped.and_then(|index| claims.remove(index));
        claims.push_back(claim);
        self.changed.extend(dropped.and_then(|mut it| it.end(view)));
    }

    /// Closes the page of an address at which a kernel that is about to start may raise a flag.
    pub(crate) fn expect_flag(&mut self, view: &Arc<View>, address: u64, task: &SyncPoint) {
        let page = page_of(address);
        let watched = self.watch(view);
        if watched.raise(&page, Protection::Closed) {
            watched.flags.push(FlagPage {
                page,
                task: Arc::clone(task),
                published: None,
            });
        }
    }

    /// Notes the flags that a kernel has raised, and returns whether a poll of any will be noticed.
    pub(crate) fn note_flags(
        &mut self,
        task: &SyncPoint,
        raised: &[Range<u64>],
        published: &TaskClock,
    ) -> bool {
        let mut closed = Vec::new();
        for watched in self.views.values_mut() {
            let before = watched.flags.len();
            watched.flags.retain_mut(|flag| {
                if !Arc::ptr_eq(&flag.task, task) {
                    // A poll of this page now shows all that the older flag published.
                    let is_replaced =
                        flag.published.is_some() && published.includes(flag.task.epoch);
                    return !(is_replaced && raised.iter().any(|it| flag.page.contains(&it.start)));
                }
                flag.published = Some(published.clone());
                closed.push(flag.page.clone());
                raised.iter().any(|it| flag.page.contains(&it.start))
            });
            if watched.flags.len() != before {
                watched.relax();
            }
        }
        let is_closed = |flag: &Range<u64>| {
            closed
                .iter()
                .any(|page| page.start <= flag.start && flag.end <= page.end)
        };
        raised.iter().all(is_closed)
    }

    /// Drops the claims and flags of the tasks that the host has seen finish.
    pub(crate) fn release(&mut self, host: &TaskClock) {
        if self.views.is_empty() || self.released_at == *host {
            return;
        }
        self.released_at.clone_from(host);
        self.views.retain(|_, watched| {
            watched.flags.retain(|flag| !host.includes(flag.task.epoch));
            watched.claims.retain_mut(|claim| {
                let is_seen = host.includes(claim.usage.task.sync_point.epoch);
                if is_seen {
                    self.changed.extend(claim.end(&watched.view));
                }
                !is_seen
            });
            watched.relax();
            !(watched.claims.is_empty() && watched.flags.is_empty())
        });
    }

    /// Forgets what the tasks of a clock found in memory. The host may have seen them finish a while ago.
    pub(crate) fn drop_snapshots(&mut self, seen: &TaskClock) {
        let claims = self.views.values_mut().flat_map(|it| &mut it.claims);
        for claim in claims.filter(|it| seen.includes(it.usage.task.sync_point.epoch)) {
            claim.snapshots.clear();
        }
    }

    /// Restores any word that shows its old value to a step.
    pub(crate) fn show_new_values(&mut self) {
        if !std::mem::take(&mut self.shows_old_value) {
            return;
        }
        for WatchedView { view, claims, .. } in self.views.values_mut() {
            let flags = claims.iter_mut().flat_map(|it| &mut it.possible_flag);
            flags.for_each(|flag| flag.show_new(view));
        }
    }

    /// Closes the pages that were opened for a step.
    pub(crate) fn protect_again(&mut self) {
        self.show_new_values();
        for watched in self.views.values_mut() {
            let claims = std::mem::take(&mut watched.claims);
            claims.iter().for_each(|claim| watched.enforce(claim));
            watched.claims = claims;
        }
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The host's writes that comparison has found. No kernel or copy may be running.
    pub(crate) fn take_changes(&mut self) -> Vec<Finding> {
        self.changed.drain(..).map(|(_, finding)| finding).collect()
    }

    /// Judges a fault in a view, and opens its page. What a flag there publishes is added to `seen`.
    pub(crate) fn judge(
        &mut self,
        view: &Arc<View>,
        fault: HostFault,
        seen: &mut TaskClock,
    ) -> (Verdict, Option<Finding>) {
        self.show_new_values();
        let page = page_of(fault.address);
        let watched = self.watch(view);
        let is_read_only = watched.protected.get(&fault.address) == Some(&Protection::ReadOnly);
        let fault = HostFault {
            is_write: fault.is_write.or(is_read_only.then_some(true)),
            ..fault
        };
        let mut latest_first = watched.claims.iter_mut().rev();
        let mut finding = None;
        if let Some(claim) = latest_first.find(|claim| claim.conflicts_with(fault)) {
            let report = claim.report_fault(view, fault);
            let may_be_poll = fault.is_write == Some(false) && fault::can_step();
            match claim.possible_flag.as_mut().filter(|_| may_be_poll) {
                Some(flag) if flag.was_read_by(fault.instruction) => {
                    seen.join(&claim.usage.task.sync_point.clock);
                }
                Some(flag) => {
                    flag.show_old(view, fault.instruction, report);
                    watched.open(page);
                    self.shows_old_value = true;
                    return (Verdict::Step, None);
                }
                None => finding = Some(report),
            }
        }
        watched.claims.retain(|claim| !claim.conflicts_with(fault));
        for flag in watched.flags.extract_if(.., |flag| flag.page == page) {
            flag.published.inspect(|published| seen.join(published));
        }
        let mut wanted = watched.claims.iter().flat_map(|claim| &claim.pages);
        let is_wanted = wanted.any(|pages| pages.contains(&page.start));
        let verdict = if is_wanted && fault::can_step() && view.take_step() {
            Verdict::Step
        } else {
            watched
                .claims
                .iter_mut()
                .for_each(|claim| claim.leave_open(&page));
            Verdict::Resume
        };
        watched.relax();
        watched.open(page);
        (verdict, finding)
    }
}

impl WatchedView {
    fn open(&mut self, page: Range<u64>) {
        self.protected.remove(page.clone());
        self.view.protect(page, Protection::Open);
    }

    fn enforce(&mut self, claim: &Claim) {
        for pages in &claim.pages {
            self.raise(pages, claim.protection());
        }
    }

    /// Protects some pages at least this much, and returns whether it could.
    fn raise(&mut self, pages: &Range<u64>, protection: Protection) -> bool {
        let enough = self
            .protected
            .overlapping(pages)
            .filter(|(_, it)| **it >= protection);
        let enough: rangemap::RangeSet<u64> = enough.map(|(pages, _)| pages.clone()).collect();
        for gap in enough.gaps(pages) {
            if self.protected.len() >= MAX_PAGE_RUNS || !fault::is_handled() {
                return false;
            }
            self.view.protect(gap.clone(), protection);
            self.protected.insert(gap, protection);
        }
        true
    }

    /// Takes away the protection that no claim or flag needs any more.
    fn relax(&mut self) {
        if self.protected.is_empty() {
            return;
        }
        let mut needed = RangeMap::new();
        for level in [Protection::ReadOnly, Protection::Closed] {
            let claims = self
                .claims
                .iter()
                .filter(|claim| claim.protection() == level);
            needed.extend(
                claims
                    .flat_map(|claim| &claim.pages)
                    .map(|pages| (pages.clone(), level)),
            );
        }
        needed.extend(
            self.flags
                .iter()
                .map(|flag| (flag.page.clone(), Protection::Closed)),
        );
        for (pages, current) in self.protected.clone() {
            for gap in needed.gaps(&pages) {
                self.view.protect(gap.clone(), Protection::Open);
                self.protected.remove(gap);
            }
            for (wanted, &level) in needed.overlapping(&pages).filter(|(_, it)| **it < current) {
                let part = wanted.start.max(pages.start)..wanted.end.min(pages.end);
                self.view.protect(part.clone(), level);
                self.protected.insert(part, level);
            }
        }
    }
}

/// Whether any of some sorted, disjoint ranges shares a byte with `bytes`.
fn touches(ranges: &[Range<u64>], bytes: &Range<u64>) -> bool {
    let next = ranges.partition_point(|range| range.end <= bytes.start);
    ranges
        .get(next)
        .is_some_and(|range| range.start < bytes.end)
}
