//! Puts `.loc` and `.file` back into the PTX that a cubin embeds.
//!
//! One line table gives each machine instruction's line of PTX, and another gives its line of
//! source. Joined on the address, they say where some lines of the PTX came from. Many have no
//! machine code of their own. But each `.loc` has left a blank line, so all the statements between
//! two blank lines came from one place:
//!
//! ```text
//! PTX                            address   source       PTX as restored
//! 28                                                    .loc 1 4 0
//! 29 mov.u32 %r1, %tid.x;        0x10      fill.cu:4    mov.u32 %r1, %tid.x;
//! 30 mul.wide.u32 %rd2, %r1, 4;                         mul.wide.u32 %rd2, %r1, 4;
//! 31                                                    .loc 0 0 0
//! 32 cvt.u64.u32 %rd3, %r1;                             cvt.u64.u32 %rd3, %r1;
//! ```
//!
//! Statements with no machine code at all get file 0, which does not exist, so a finding there
//! names the line of PTX and never a wrong line of source. No line moves. The tables have no columns.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use anywarp_ptx_syntax::{Lexer, Token};
use rustc_hash::FxHashMap;

use super::line_table::LineTable;
use super::{Elf, PTX_SECTION};

/// The most inlined calls that are written out for one place.
const INLINED_CALLS: usize = 32;

#[derive(Default)]
pub(super) struct SourceLines {
    source: LineTable,
    /// For each section of PTX, and each of its lines, the source's row for each machine instruction.
    rows: FxHashMap<String, BTreeMap<u32, Vec<usize>>>,
}

impl SourceLines {
    pub(super) fn read(elf: &Elf<'_>) -> Option<Self> {
        let source = LineTable::read(elf, ".debug_line")?;
        let ptx = LineTable::read(elf, ".nv_debug_line_sass")?;
        // Of the rows at one address, the last is the innermost inlined function's.
        let indices = source.rows.iter().enumerate();
        let by_address = BTreeMap::from_iter(indices.map(|(index, row)| (row.address, index)));

        let mut rows = FxHashMap::<_, BTreeMap<_, Vec<_>>>::default();
        for row in ptx.rows.iter().filter(|row| row.has_code()) {
            if let Some((_, &index)) = by_address.range(..=row.address).next_back()
                && source.rows[index].has_code()
            {
                let section = match ptx.files[row.file].as_str() {
                    "" => PTX_SECTION,
                    name => name,
                };
                let lines = rows.entry(section.to_owned()).or_default();
                lines.entry(row.line).or_default().push(index);
            }
        }
        Some(Self { source, rows })
    }

    /// The text of one section of PTX, with its directives.
    pub(super) fn restore(&self, section: &str, text: &str) -> String {
        let Some(rows) = self.rows.get(section) else {
            return text.to_owned();
        };
        let starts = statements_after_blank_lines(text);
        let ends = starts.iter().skip(1).map(|next| next.line);
        let mut restored = String::new();
        let mut copied = 0;
        for (start, end) in starts.iter().zip(ends.chain([u32::MAX])) {
            let end_of_blank = text[..start.offset].rfind('\n').unwrap_or(copied);
            restored += &text[copied..end_of_blank];
            copied = end_of_blank;
            match self.commonest_place(rows, start.line..end) {
                Some(row) => self.write_loc(row, &mut restored),
                None => restored += ".loc 0 0 0",
            }
        }
        restored += &text[copied..];
        for (path, number) in self.source.files.iter().zip(1..) {
            let path = path.replace('\\', r"\\").replace('"', r#"\""#);
            let _ = writeln!(
                restored,
                ".file {number} \"{}\"",
                path.replace('\n', r"\012")
            );
        }
        restored
    }

    /// The row for some lines of PTX. ptxas moves instructions about, so a few may disagree.
    fn commonest_place(
        &self,
        rows: &BTreeMap<u32, Vec<usize>>,
        lines: Range<u32>,
    ) -> Option<usize> {
        let mut votes = FxHashMap::default();
        for &index in rows.range(lines).flat_map(|(_, indices)| indices) {
            let row = &self.source.rows[index];
            let (count, _) = votes
                .entry((row.file, row.line))
                .or_insert((0, Reverse(index)));
            *count += 1;
        }
        votes.into_values().max().map(|(_, Reverse(index))| index)
    }

    /// Writes a `.loc` for each call that a row was inlined through, from the outermost, and then its own.
    fn write_loc(&self, row: usize, out: &mut String) {
        let rows = &self.source.rows;
        let outwards = std::iter::successors(Some(&rows[row]), |row| Some(&rows[row.call?]));
        let mut caller = None;
        for row in Vec::from_iter(outwards.take(INLINED_CALLS))
            .into_iter()
            .rev()
        {
            let place = format!("{} {} 0", row.file + 1, row.line);
            let _ = match &caller {
                Some(caller) => write!(out, " .loc {place}, inlined_at {caller}"),
                None => write!(out, ".loc {place}"),
            };
            caller = Some(place);
        }
    }
}

/// The first token of each statement of a function that has a blank line just before it.
fn statements_after_blank_lines(text: &str) -> Vec<Token<'_>> {
    let mut starts = Vec::new();
    let mut depth = 0_usize;
    let mut lexer = Lexer::new(text);
    while let Some(token) = lexer.next() {
        match token.text {
            "{" => depth += 1,
            "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        let next = lexer.peek();
        // A brace may also close a vector or an initialiser.
        let is_start =
            matches!(token.text, ";" | ":" | "}") && !matches!(next.text, "," | ";" | "}");
        let before = text[token.offset..next.offset].trim_end_matches([' ', '\t']);
        if depth > 0 && is_start && before.ends_with("\n\n") {
            starts.push(next);
        }
    }
    starts
}
