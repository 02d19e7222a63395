//! How a driver or a libcudart tells `anywarp exec` of findings, which a program may well ignore.
//!
//! `exec` names a file in [`VARIABLE`]. Every process under it appends a line of JSON for each
//! finding. A line has every field, with null for what is unknown, and so `exec` puts the lines in
//! its report as they are.
//!
//! A bug in a kernel recurs at every launch, and in every process of a test suite. So each line
//! has an `id`, which leaves out the threads and the addresses. A process locks the file, and
//! appends a line only if no other has that id.
//!
//! Beside the journal lies the [`Tally`], which counts the work that was checked, and a file for
//! each test runner that watches for its own tests' findings.

mod suppressions;
mod tally;
mod watch;

use std::collections::BTreeSet;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, process};

pub use suppressions::{Suppression, Suppressions, SuppressionsError};
pub use tally::{Counter, Tally};

/// The environment variable that holds the journal's path.
pub const VARIABLE: &str = "ANYWARP_JOURNAL";

/// The kind of a record that is no finding, since the program may cope: it made a call that is not
/// served. The message is the call's name.
pub const UNSUPPORTED_CALL: &str = "unsupported-call";

/// The journal's path, if this process runs under `anywarp exec`.
pub fn path() -> Option<&'static Path> {
    static PATH: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        // A finding may come on any thread, while the program is changing its environment.
        LazyLock::force(&watch::INHERITED);
        env::var_os(VARIABLE).map(PathBuf::from)
    });
    PATH.as_deref()
}

/// Records that the program made a call that is not served.
pub fn note_unsupported_call(name: &str) {
    let record = Finding {
        kind: UNSUPPORTED_CALL,
        message: name,
        ..Finding::default()
    };
    record.record(None);
}

/// One record of the journal.
#[derive(Clone, Copy, Debug, Default)]
pub struct Finding<'a> {
    /// Its class, such as `out-of-bounds`.
    pub kind: &'a str,
    /// What happened, in one line.
    pub message: &'a str,
    /// The kernel's name, as it is in the PTX.
    pub kernel: Option<&'a str>,
    /// That name as its author wrote it.
    pub demangled_kernel: Option<&'a str>,
    /// The block's index in the grid.
    pub block: Option<[u32; 3]>,
    /// The thread's index in the block.
    pub thread: Option<[u32; 3]>,
    /// The source file.
    pub file: Option<&'a str>,
    /// The line in that file.
    pub line: Option<u32>,
    /// The column in that line.
    pub column: Option<u32>,
    /// The line in the PTX.
    pub ptx_line: Option<u32>,
    /// The calls that the line was inlined through, from the innermost, as `file:line:column`.
    pub callers: &'a [String],
    /// The other lines that it involves, such as the other side of a race.
    pub related: &'a [SourceLine<'a>],
    /// Further lines of explanation.
    pub notes: &'a [String],
    /// All of it as it is printed, if that is more than its kind and its message.
    pub report: Option<&'a str>,
}

/// A line of a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceLine<'a> {
    /// The source file, or `None` for the PTX itself.
    pub file: Option<&'a str>,
    /// The line, from 1.
    pub line: u32,
}

/// What became of a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recorded {
    /// Whether no process under the same `exec` had recorded it before.
    pub is_new: bool,
    /// Whether the user has asked not to hear of it.
    pub is_suppressed: bool,
}

impl<'a> Finding<'a> {
    /// Notes the finding and, under `anywarp exec`, appends it to the journal unless it is there.
    pub fn record(&self, suppressions: Option<&Suppressions>) -> Recorded {
        static SEEN: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

        let suppressed_by = self.suppressed_by(suppressions);
        let id = self.id(&suppressed_by);
        let is_new_to = |path: &Path| {
            self.append(path, id, &suppressed_by)
                .unwrap_or_else(|error| {
                    let line =
                        format!("anywarp: cannot pass a finding to `anywarp exec`: {error}\n");
                    let _ = io::stderr().write_all(line.as_bytes());
                    true
                })
        };
        let mut seen = SEEN.lock().unwrap_or_else(PoisonError::into_inner);
        let is_new = seen.insert(id) && path().is_none_or(is_new_to);
        if suppressed_by.is_empty()
            && self.kind != UNSUPPORTED_CALL
            && let Some(path) = watch::path()
        {
            is_new_to(&path);
        }
        Recorded {
            is_new,
            is_suppressed: !suppressed_by.is_empty(),
        }
    }

    /// The line that [`record`](Self::record) would append.
    pub fn to_json(&self, suppressions: Option<&Suppressions>) -> String {
        let suppressed_by = self.suppressed_by(suppressions);
        self.json(self.id(&suppressed_by), &suppressed_by, process::id())
    }

    /// The origins of the entries that match the finding.
    fn suppressed_by<'s>(&self, suppressions: Option<&'s Suppressions>) -> Vec<&'s str> {
        let matches = suppressions.into_iter().flat_map(|all| all.matching(self));
        matches.map(Suppression::origin).collect()
    }

    /// Every line that the finding involves.
    fn lines(&self) -> impl Iterator<Item = SourceLine<'a>> {
        let file = self.file;
        let own = self.line.or(self.ptx_line);
        let own = own.map(|line| SourceLine { file, line });
        own.into_iter().chain(self.related.iter().copied())
    }

    /// A hash of what stays the same when a bug recurs.
    fn id(&self, suppressed_by: &[&str]) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.kind.hash(&mut hasher);
        self.kernel.hash(&mut hasher);
        suppressed_by.hash(&mut hasher);
        BTreeSet::from_iter(self.lines()).hash(&mut hasher);
        // Where no thread is at fault, only the words say which calls or kernels are.
        if self.thread.is_none() {
            let words = self
                .message
                .split(|c: char| !c.is_alphanumeric() && c != '_');
            let is_number = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
            Vec::from_iter(words.filter(|word| !is_number(word))).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// Returns whether the file lacked the finding.
    fn append(&self, path: &Path, id: u64, suppressed_by: &[&str]) -> io::Result<bool> {
        let mut journal = File::options().read(true).append(true).open(path)?;
        journal.lock()?;
        let mut text = String::new();
        journal.read_to_string(&mut text)?;
        let is_new = !text.contains(&format!("{id:016x}"));
        if is_new {
            let line = self.json(id, suppressed_by, process::id()) + "\n";
            journal.write_all(line.as_bytes())?;
        }
        // Closing would not be enough, if another thread has forked since the file was opened.
        journal.unlock()?;
        Ok(is_new)
    }

    fn json(&self, id: u64, suppressed_by: &[&str], process: u32) -> String {
        let headline = format!("anywarp: {}: {}", self.kind, self.message);
        let mut json = String::new();
        let mut object = write_json::object(&mut json);
        for (key, text) in [
            ("id", Some(&*format!("{id:016x}"))),
            ("kind", Some(self.kind)),
            ("message", Some(self.message)),
            ("report", Some(self.report.unwrap_or(&headline))),
            ("kernel", self.kernel),
            ("demangled_kernel", self.demangled_kernel),
            ("file", self.file),
        ] {
            match text {
                Some(text) => object.string(key, text),
                None => object.null(key),
            };
        }
        for (key, number) in [
            ("line", self.line),
            ("column", self.column),
            ("ptx_line", self.ptx_line),
            ("process", Some(process)),
        ] {
            match number {
                Some(number) => object.number(key, number.into()),
                None => object.null(key),
            };
        }
        for (key, index) in [("block", self.block), ("thread", self.thread)] {
            if let Some([x, y, z]) = index.map(|index| index.map(f64::from)) {
                object.array(key).number(x).number(y).number(z);
            } else {
                object.null(key);
            }
        }
        let notes: Vec<_> = self.notes.iter().map(String::as_str).collect();
        let callers: Vec<_> = self.callers.iter().map(String::as_str).collect();
        for (key, texts) in [
            ("callers", &*callers),
            ("notes", &*notes),
            ("suppressed_by", suppressed_by),
        ] {
            let mut array = object.array(key);
            for text in texts {
                array.string(text);
            }
        }
        // Dropping a writer closes its bracket.
        drop(object);
        json
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_one_line_with_every_field() {
        let finding = Finding {
            kind: "race",
            message: "two\n\"lines\"",
            block: Some([1, 2, 3]),
            ptx_line: Some(40),
            notes: &["a note".to_owned()],
            ..Finding::default()
        };
        let expected = concat!(
            r#"{"id":"00000000000000ab","kind":"race","message":"two\n\"lines\"","#,
            r#""report":"anywarp: race: two\n\"lines\"","kernel":null,"#,
            r#""demangled_kernel":null,"file":null,"line":null,"column":null,"ptx_line":40,"#,
            r#""process":7,"block":[1,2,3],"thread":null,"callers":[],"notes":["a note"],"#,
            r#""suppressed_by":["known:3"]}"#,
        );
        assert_eq!(finding.json(0xab, &["known:3"], 7), expected);
    }

    #[test]
    fn threads_and_addresses_do_not_make_a_finding_distinct() {
        let race = |message, thread, line, other| {
            let finding = Finding {
                kind: "race",
                message,
                thread,
                ptx_line: Some(line),
                related: &[SourceLine {
                    file: None,
                    line: other,
                }],
                ..Finding::default()
            };
            finding.id(&[])
        };
        let first = race("at `a`", Some([0; 3]), 5, 9);
        assert_eq!(first, race("at `b`", Some([1; 3]), 9, 5));
        assert_ne!(first, race("at `a`", Some([0; 3]), 5, 10));

        let first = race("`k1` writes 0..4 at 0xa0", None, 5, 9);
        assert_eq!(first, race("`k1` writes 8..64 at 0xff", None, 5, 9));
        assert_ne!(first, race("`k2` writes 0..4 at 0xa0", None, 5, 9));
    }
}
