//! What a run came to: read from its [journal](anywarp_sys::journal), and written for people and as
//! JSON.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result};
use anywarp::CheckLevel;
use anywarp_sys::journal::{Counter, Finding, Suppression, Suppressions, Tally, UNSUPPORTED_CALL};
use serde_json::{Value, json};

use super::suppression_files::SuppressionFiles;

pub(super) struct Summary<'a> {
    pub(super) reached_device: bool,
    checked_launches: usize,
    stopped_launches: usize,
    /// The journal's records already have the form of the report.
    findings: Vec<Value>,
    suppressed: Vec<Value>,
    unsupported_calls: Vec<String>,
    files: &'a SuppressionFiles,
}

impl<'a> Summary<'a> {
    pub(super) fn read(journal: &Path, tally: &Tally, files: &'a SuppressionFiles) -> Result<Self> {
        let total = |counter| usize::try_from(tally.get(counter)).unwrap_or(0);
        let mut summary = Self {
            reached_device: total(Counter::Devices) > 0,
            checked_launches: total(Counter::Checked),
            stopped_launches: total(Counter::Stopped),
            findings: Vec::new(),
            suppressed: Vec::new(),
            unsupported_calls: Vec::new(),
            files,
        };
        for record in read_records(journal).context("cannot read the findings")? {
            summary.add(record);
        }
        if let unfinished @ 1.. = total(Counter::Unfinished) {
            summary.add(unchecked_finding(unfinished, &files.suppressions)?);
        }
        Ok(summary)
    }

    fn add(&mut self, mut record: Value) {
        if record["kind"] == UNSUPPORTED_CALL {
            let name = record["message"].as_str().unwrap_or_default();
            self.unsupported_calls.push(name.to_owned());
        } else if suppressed_by(&record).is_empty() {
            self.findings.push(record);
        } else {
            let origins = suppressed_by(&record).iter().filter_map(Value::as_str);
            record["suppressed_by"] = origins.map(|it| self.files.written_at(it)).collect();
            self.suppressed.push(record);
        }
    }

    /// How many distinct findings are not suppressed.
    pub(super) fn finding_count(&self) -> usize {
        self.findings.len()
    }

    /// Each entry of the suppressions, and how many distinct findings it matched.
    fn matches(&self) -> impl Iterator<Item = (&Suppression, usize)> {
        self.files.suppressions.entries().iter().map(|entry| {
            let origin = Value::from(self.files.written_at(entry.origin()));
            let is_match = |record: &&Value| suppressed_by(record).contains(&origin);
            (entry, self.suppressed.iter().filter(is_match).count())
        })
    }

    pub(super) fn to_json(&self) -> Value {
        let suppressions = self.matches().map(|(entry, matched)| {
            json!({ "origin": self.files.written_at(entry.origin()), "text": entry.text(), "matched": matched })
        });
        json!({
            "findings": self.findings,
            "suppressed": self.suppressed,
            "suppressions": Vec::from_iter(suppressions),
            "unsupported_calls": self.unsupported_calls,
            "reached_device": self.reached_device,
            "checked_launches": self.checked_launches,
            "stopped_launches": self.stopped_launches,
        })
    }

    /// Writes the last lines of a run. They list the findings, since a test runner may have hidden
    /// the reports.
    pub(super) fn write(&self, out: &mut impl Write, check: CheckLevel) -> io::Result<()> {
        let launches = |number| count(number, "kernel launch", "kernel launches");
        let findings = |number| count(number, "finding", "findings");
        write!(out, "anywarp checked {}", launches(self.checked_launches))?;
        if check == CheckLevel::Off {
            write!(out, " (ANYWARP_CHECK=off)")?;
        }
        write!(out, ": {}", findings(self.findings.len()))?;
        if !self.files.suppressions.entries().is_empty() {
            write!(out, ", {} suppressed", self.suppressed.len())?;
        }
        writeln!(out)?;

        for finding in &self.findings {
            writeln!(out, "  {}", headline(finding))?;
        }
        for (entry, matched) in self.matches() {
            let origin = self.files.written_at(entry.origin());
            match matched {
                0 => writeln!(out, "  {origin} matched nothing: {}", entry.text())?,
                _ => writeln!(out, "  {origin} suppressed {}", findings(matched))?,
            }
        }
        if self.stopped_launches > 0 {
            let stopped = launches(self.stopped_launches);
            writeln!(out, "  the program's exit stopped {stopped}")?;
        }
        if !self.unsupported_calls.is_empty() {
            let calls = self.unsupported_calls.join(", ");
            writeln!(out, "  calls that are not supported: {calls}")?;
        }
        Ok(())
    }
}

fn read_records(journal: &Path) -> Result<Vec<Value>> {
    let file = File::open(journal)?;
    // A process that has outlived the program may be in the middle of a line.
    file.lock_shared()?;
    let records = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter();
    Ok(records.collect::<serde_json::Result<_>>()?)
}

/// The finding for launches that their process left behind, which only we can see.
fn unchecked_finding(launches: usize, suppressions: &Suppressions) -> Result<Value> {
    let message = format!(
        "{} never finished: a process was killed, or called _exit, before it had waited",
        count(launches, "kernel launch", "kernel launches")
    );
    let finding = Finding {
        kind: "unchecked",
        message: &message,
        ..Finding::default()
    };
    Ok(serde_json::from_str(&finding.to_json(Some(suppressions)))?)
}

fn suppressed_by(record: &Value) -> &[Value] {
    record["suppressed_by"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}

/// A finding in one line: where it is, or else what it says.
fn headline(finding: &Value) -> String {
    let text = |field: &str| finding[field].as_str();
    let kind = text("kind").unwrap_or_default();
    match (text("demangled_kernel"), text("file")) {
        (Some(kernel), Some(file)) => {
            format!("{kind} in `{kernel}`, at {file}:{}", finding["line"])
        }
        (Some(kernel), None) => {
            format!("{kind} in `{kernel}`, at PTX line {}", finding["ptx_line"])
        }
        (None, _) => format!("{kind}: {}", text("message").unwrap_or_default()),
    }
}

/// A number and its noun.
pub(super) fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}
