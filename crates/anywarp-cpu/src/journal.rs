//! Decides what becomes of each finding, and passes it to the [journal](anywarp_sys::journal) of
//! `anywarp exec`.
//!
//! | The finding | Under `exec`, on a listed device | Elsewhere |
//! |---|---|---|
//! | is suppressed, and the work can go on | The work goes on | The work goes on |
//! | is one that a GPU would survive | It is reported once, and the work goes on | The context fails |
//! | is any other | It is reported, and the context fails | The context fails |
//!
//! Only `exec` can fail a run afterwards. Without it, a program that went on would pass.

use std::sync::Arc;

use anywarp_sys::journal::{self, Counter, Finding, Recorded, SourceLine, Suppressions, Tally};
use anywarp_vm::{FindingFilter, Location, Report, ReportKind};

use crate::tell;

/// How one context treats its findings.
#[derive(Clone, Copy)]
pub(crate) struct Triage {
    pub(crate) suppressions: Option<&'static Suppressions>,
    /// Whether the device is one that `cuInit` lists. Any other keeps its findings for its owner.
    pub(crate) is_listed: bool,
}

impl Triage {
    /// For a finding that belongs to no context, and so has nobody to keep it for.
    pub(crate) fn of_process() -> Self {
        Self {
            suppressions: Suppressions::from_env().unwrap_or_default(),
            is_listed: true,
        }
    }

    /// Deals with a finding that the work can go on past, and says whether it should.
    pub(crate) fn takes(self, report: &Report) -> bool {
        if self.is_listed && journal::path().is_some() {
            self.report_once(report);
            return true;
        }
        self.suppresses(report)
    }

    /// What a launch offers its findings to.
    pub(crate) fn filter(self) -> FindingFilter {
        Arc::new(move |report| match report.kind {
            // On a GPU these may well end the context.
            ReportKind::OutOfBounds | ReportKind::Misaligned | ReportKind::UseAfterFree => {
                self.suppresses(report)
            }
            _ => self.takes(report),
        })
    }

    /// Prints a finding, unless it is suppressed or has been printed before.
    pub(crate) fn report_once(self, report: &Report) {
        let recorded = self.record(report);
        if recorded.is_new && !recorded.is_suppressed {
            tell(report);
        }
    }

    /// Prints a finding that ends a context, unless it is suppressed. Even a repeat is printed,
    /// since it explains the errors that the program is about to get.
    pub(crate) fn report_fatal(self, report: &Report) {
        if !self.record(report).is_suppressed {
            tell(report);
        }
    }

    fn suppresses(self, report: &Report) -> bool {
        let Some(suppressions) = self.suppressions else {
            return false;
        };
        with_finding(report, |finding| {
            let entry = suppressions.matching(finding).next();
            // `exec` gives its own account.
            if let Some(entry) = entry
                && finding.record(self.suppressions).is_new
                && journal::path().is_none()
            {
                let origin = entry.origin();
                let kind = report.kind;
                tell(format_args!(
                    "anywarp: {origin} suppressed a finding ({kind})"
                ));
            }
            entry.is_some()
        })
    }

    fn record(self, report: &Report) -> Recorded {
        with_finding(report, |finding| finding.record(self.suppressions))
    }
}

fn with_finding<T>(report: &Report, consume: impl FnOnce(&Finding<'_>) -> T) -> T {
    let other = report
        .other
        .iter()
        .map(|other| source_line(&other.location));
    let demangled = report.kernel.as_deref().map(anywarp_vm::readable);
    let callers = report.location.iter().flat_map(|at| &at.callers);
    consume(&Finding {
        callers: &Vec::from_iter(callers.map(ToString::to_string)),
        kind: &report.kind.to_string(),
        message: &report.message,
        kernel: report.kernel.as_deref(),
        demangled_kernel: demangled.as_deref(),
        block: report.block,
        thread: report.thread,
        related: &Vec::from_iter(other),
        notes: &report.notes,
        report: Some(&report.to_string()),
        ..report.location.as_ref().map(finding_at).unwrap_or_default()
    })
}

/// A finding that has only its place so far.
pub(crate) fn finding_at(location: &Location) -> Finding<'_> {
    let source = location.source.as_ref();
    Finding {
        file: source.map(|source| &*source.file),
        line: source.map(|source| source.line),
        column: source.map(|source| source.column),
        ptx_line: Some(location.ptx_line),
        ..Finding::default()
    }
}

fn source_line(location: &Location) -> SourceLine<'_> {
    let source = location.source.as_ref();
    SourceLine {
        file: source.map(|source| &*source.file),
        line: source.map_or(location.ptx_line, |source| source.line),
    }
}

/// The kind of finding for kernels that could not run, and so were not checked.
pub(crate) const UNSUPPORTED: &str = "unsupported";

/// Records that some of the program's kernels could not run at all.
pub(crate) fn unsupported(message: &str) {
    let finding = Finding {
        kind: UNSUPPORTED,
        message,
        ..Finding::default()
    };
    finding.record(Suppressions::from_env().unwrap_or_default());
}

/// Changes one of the counts that `anywarp exec` keeps, if this process is under it.
pub(crate) fn count(counter: Counter, amount: i64) {
    if let Some(tally) = Tally::current() {
        tally.add(counter, amount);
    }
}
