//! Tells `anywarp exec` of findings, which a program may well ignore.
//!
//! `exec` names a file in the environment. Every process under it appends a line of JSON for each
//! finding, in one write, so that lines from several processes do not mix.

use std::fs::OpenOptions;
use std::io::Write;
use std::{env, process};

use anywarp_vm::Report;
use write_json::Object;

/// Records a finding. What it lacks is left out.
pub(crate) fn finding(report: &Report) {
    append(&report.kind.to_string(), &report.message, |entry| {
        if let Some(kernel) = &report.kernel {
            entry.string("kernel", kernel);
        }
        for (key, index) in [("block", report.block), ("thread", report.thread)] {
            if let Some([x, y, z]) = index.map(|index| index.map(f64::from)) {
                entry.array(key).number(x).number(y).number(z);
            }
        }
        if let Some(location) = &report.location {
            entry.number("ptx_line", location.ptx_line.into());
            if let Some(source) = &location.source {
                entry.string("file", &source.file);
                entry.number("line", source.line.into());
                entry.number("column", source.column.into());
            }
        }
        let mut notes = entry.array("notes");
        for note in &report.notes {
            notes.string(note);
        }
    });
}

/// Records that the program's kernels could not run at all, and so were not checked.
pub(crate) fn unsupported(message: &str) {
    append("unsupported", message, |_| {});
}

fn append(kind: &str, message: &str, add_details: impl FnOnce(&mut Object)) {
    let Some(path) = env::var_os("ANYWARP_JOURNAL") else {
        return;
    };
    let mut entry = String::new();
    add_details(
        write_json::object(&mut entry)
            .string("kind", kind)
            .string("message", message)
            .number("process", process::id().into()),
    );
    let file = OpenOptions::new().append(true).open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(format!("{entry}\n").as_bytes())) {
        crate::tell(format_args!(
            "anywarp: cannot pass this finding to `anywarp exec`: {error}"
        ));
    }
}
