//! How a driver or a libcudart tells `anywarp exec` of findings, which a program may well ignore.
//!
//! `exec` names a file in [`VARIABLE`]. Every process under it appends a line of JSON for each
//! finding, in one write, so that lines from several processes do not mix. A line has every field,
//! with null for what is unknown, and so `exec` puts the lines in its report as they are.

use std::fs::File;
use std::io::{self, Write};
use std::{env, process};

/// The environment variable that holds the journal's path.
pub const VARIABLE: &str = "ANYWARP_JOURNAL";

/// One record of the journal.
#[derive(Clone, Copy, Debug, Default)]
pub struct Finding<'a> {
    /// Its class, such as `out-of-bounds`.
    pub kind: &'a str,
    /// What happened, in one line.
    pub message: &'a str,
    /// The kernel's name.
    pub kernel: Option<&'a str>,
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
    /// Further lines of explanation.
    pub notes: &'a [String],
}

impl Finding<'_> {
    /// Appends the finding to the journal. Outside `anywarp exec`, this does nothing.
    pub fn record(&self) -> io::Result<()> {
        let Some(path) = env::var_os(VARIABLE) else {
            return Ok(());
        };
        let line = self.to_json(process::id()) + "\n";
        let mut journal = File::options().append(true).open(path)?;
        journal.write_all(line.as_bytes())
    }

    fn to_json(self, process: u32) -> String {
        let mut json = String::new();
        let mut object = write_json::object(&mut json);
        for (key, text) in [
            ("kind", Some(self.kind)),
            ("message", Some(self.message)),
            ("kernel", self.kernel),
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
        let mut notes = object.array("notes");
        for note in self.notes {
            notes.string(note);
        }
        // Dropping each writer closes its bracket.
        drop(notes);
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
            r#"{"kind":"race","message":"two\n\"lines\"","kernel":null,"file":null,"line":null,"#,
            r#""column":null,"ptx_line":40,"process":7,"block":[1,2,3],"thread":null,"#,
            r#""notes":["a note"]}"#,
        );
        assert_eq!(finding.to_json(7), expected);
    }
}
