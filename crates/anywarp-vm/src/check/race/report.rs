//! Turns a pair of conflicting accesses into a report, with advice on how to order them.

use super::Conflict;
use crate::check::findings::{Category, ExampleRank, FindingKey, Findings};
use crate::check::shadow_word::{ShadowLayout, ShadowWord, Site};
use crate::check::sites::Sites;
use crate::exec::{Block, Segment, WARP};
use crate::ir::{MemoryOrder, Op, Scope};
use crate::{OtherAccess, Report, ReportKind};

/// Describes the races that one block has found.
pub(in crate::check) struct RaceReporter<'a> {
    pub block: &'a Block<'a>,
    pub layout: ShadowLayout,
    pub sites: &'a Sites,
    pub findings: &'a Findings,
}

impl RaceReporter<'_> {
    #[cold]
    pub(in crate::check) fn report(&self, segment: &Segment, conflict: Conflict) {
        self.report_with(segment, conflict, None);
    }

    /// Reports a race. `help` replaces the usual advice.
    #[cold]
    pub(in crate::check) fn report_with(
        &self,
        segment: &Segment,
        conflict: Conflict,
        help: Option<&str>,
    ) {
        let program = self.block.grid.program;
        let layout = self.layout;
        let thread = |shadow: ShadowWord| (layout.block(shadow), shadow.lane());
        let line = |shadow: ShadowWord| self.sites.line(program, layout.site(shadow));
        // Which of the two ran first is an accident, so a write leads.
        let mut pair = [conflict.earlier, conflict.later];
        let [first, second] =
            pair.map(|shadow| (!shadow.kind().writes(), line(shadow), thread(shadow)));
        if second < first {
            pair.reverse();
        }
        let offset = conflict.address - segment.start;
        let key = FindingKey {
            category: Category::Race,
            lines: pair.map(line),
        };
        let rank = ExampleRank {
            offset,
            threads: pair.map(thread),
        };
        self.findings.add(key, rank, || {
            let [own, other] = pair.map(|shadow| self.describe_access(shadow));
            let article = match &other.description {
                same if *same == own.description => "another",
                eight if eight.starts_with('8') => "an",
                _ => "a",
            };
            let message = format!(
                "{} at offset {offset} of {} races with {article} {}",
                own.description,
                self.block.describe(segment),
                other.description
            );
            let advice = help.map_or_else(|| self.advise(pair[0], pair[1]), str::to_owned);
            Report {
                kernel: Some(self.block.grid.info.name.clone()),
                block: Some(own.block),
                thread: Some(own.thread),
                location: Some(own.location),
                place: Some(segment.place(self.block.describe(segment), conflict.address)),
                other: Some(other),
                notes: vec![format!("help: {advice}")],
                ..Report::new(ReportKind::Race, message)
            }
        });
    }

    /// Reports a fault of one access to shared memory. `message` is given the words for the access and
    /// for its place.
    #[cold]
    pub(in crate::check) fn report_shared(
        &self,
        kind: ReportKind,
        shadow: ShadowWord,
        address: u64,
        message: impl FnOnce(&str, &str) -> String,
        help: &str,
    ) {
        let segment = self.block.shared_segment(address);
        let segment = segment.expect("the access was in bounds");
        let offset = address - segment.start;
        let line = self
            .sites
            .line(self.block.grid.program, self.layout.site(shadow));
        let key = FindingKey {
            category: match kind {
                ReportKind::Barrier => Category::ByteCount,
                _ => Category::Race,
            },
            lines: [line; 2],
        };
        let threads = [(self.layout.block(shadow), shadow.lane()); 2];
        self.findings.add(key, ExampleRank { offset, threads }, || {
            let access = self.describe_access(shadow);
            let array = self.block.describe(&segment);
            let message = message(
                &access.description,
                &format!("at offset {offset} of {array}"),
            );
            Report {
                kernel: Some(self.block.grid.info.name.clone()),
                block: Some(access.block),
                thread: Some(access.thread),
                location: Some(access.location),
                place: Some(segment.place(array, address)),
                notes: vec![format!("help: {help}")],
                ..Report::new(kind, message)
            }
        });
    }

    fn describe_access(&self, shadow: ShadowWord) -> OtherAccess {
        let program = self.block.grid.program;
        let site = self.layout.site(shadow);
        let description = match &self.sites.instruction(program, site).op {
            Op::Store(access) if self.is_async(site) => {
                format!("{}-byte asynchronous copy", access.size)
            }
            Op::Load(access) | Op::Store(access) => {
                let verb = if shadow.kind().writes() {
                    "write"
                } else {
                    "read"
                };
                let atomic = if access.order == MemoryOrder::Weak {
                    ""
                } else {
                    "atomic "
                };
                format!("{}-byte {atomic}{verb}", access.size)
            }
            Op::Atomic(access, _) => format!("{}-byte atomic update", access.size),
            Op::Warpgroup(_) => "read by `wgmma`".to_owned(),
            Op::Bulk(_) if shadow.kind().writes() => "bulk copy's write".to_owned(),
            Op::Bulk(_) => "bulk copy's read".to_owned(),
            _ => unreachable!("only accesses are stamped"),
        };
        let (index, thread) = self
            .block
            .grid
            .locate(self.layout.block(shadow), shadow.lane());
        OtherAccess {
            description,
            block: index,
            thread,
            location: self.sites.location(program, site),
        }
    }

    fn is_async(&self, site: Site) -> bool {
        let instruction = self.sites.instruction(self.block.grid.program, site);
        instruction.origin.role.is_async && matches!(instruction.op, Op::Store(_))
    }

    fn advise(&self, a: ShadowWord, b: ShadowWord) -> String {
        let is_async = |shadow: ShadowWord| self.is_async(self.layout.site(shadow));
        let locate = |shadow: ShadowWord| {
            self.block
                .grid
                .locate(self.layout.block(shadow), shadow.lane())
        };
        let warp_of = |shadow: ShadowWord| {
            let [x, y, z] = locate(shadow).1;
            let [width, height, _] = self.block.grid.launch.block;
            ((z * height + y) * width + x) as usize / WARP
        };
        let is_product = |shadow: ShadowWord| {
            let instruction = self
                .sites
                .instruction(self.block.grid.program, self.layout.site(shadow));
            matches!(instruction.op, Op::Warpgroup(_))
        };
        let is_bulk = |shadow: ShadowWord| {
            let instruction = self
                .sites
                .instruction(self.block.grid.program, self.layout.site(shadow));
            matches!(instruction.op, Op::Bulk(_))
        };
        let advice = if is_product(a) || is_product(b) {
            "a `wgmma` may read its operands at any time until the `wgmma.wait_group` that covers it; \
             order each write before the `wgmma`, or after that wait, with a barrier"
        } else if (is_bulk(a) || is_bulk(b)) && locate(a).0 == locate(b).0 {
            "the thread that issues a bulk copy must first wait for all who use its bytes; \
             later users must wait for the copy's mbarrier, or follow the wait for its bulk group"
        } else if self.layout.common_scope(a, b) == Scope::Cluster {
            "__syncthreads does not order the blocks of a cluster; use the cluster's barrier \
             (cluster.sync), an mbarrier, or atomics with at least the cluster's scope"
        } else if is_async(a) || is_async(b) {
            "a copy may write at any time until its thread waits for it; \
             other threads need a barrier after that wait, and before the next copy"
        } else if a.kind().is_strong()
            && b.kind().is_strong()
            && self.block.grid.clusters.are_used()
        {
            "an atomic with the scope of a block or a cluster is not atomic to other clusters"
        } else if a.kind().is_strong() && b.kind().is_strong() {
            "an atomic with the scope of a block is not atomic to other blocks"
        } else {
            let language = self.block.grid.program.language();
            return if locate(a).0 != locate(b).0 {
                language.advice_between_blocks()
            } else if warp_of(a) == warp_of(b) {
                language.advice_within_warp()
            } else {
                language.advice_within_block()
            };
        };
        advice.to_owned()
    }
}
