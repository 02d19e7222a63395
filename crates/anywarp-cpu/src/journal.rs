//! Passes the driver's findings to the [journal](anywarp_sys::journal) of `anywarp exec`.

use anywarp_sys::journal::Finding;
use anywarp_vm::Report;

/// Records what the checker found.
pub(crate) fn finding(report: &Report) {
    let location = report.location.as_ref();
    let source = location.and_then(|location| location.source.as_ref());
    record(Finding {
        kind: &report.kind.to_string(),
        message: &report.message,
        kernel: report.kernel.as_deref(),
        block: report.block,
        thread: report.thread,
        file: source.map(|source| &*source.file),
        line: source.map(|source| source.line),
        column: source.map(|source| source.column),
        ptx_line: location.map(|location| location.ptx_line),
        notes: &report.notes,
    });
}

/// Records that the program's kernels could not run at all, and so were not checked.
pub(crate) fn unsupported(message: &str) {
    record(Finding {
        kind: "unsupported",
        message,
        ..Finding::default()
    });
}

fn record(finding: Finding) {
    if let Err(error) = finding.record() {
        crate::tell(format_args!(
            "anywarp: cannot pass this finding to `anywarp exec`: {error}"
        ));
    }
}
