//! The place of an instruction, in the PTX and in the source that it was compiled from.

use std::fmt;
use std::path::Path;

use crate::ir::{Function, Origin, Pc, Program};
use crate::syntax::{Loc, SourcePoint};

/// Larger files are not read for a line to quote.
const FILE_BYTES: u64 = 16 << 20;
/// The most characters of a line that are quoted.
const QUOTED: usize = 160;
/// The most inlined calls that are looked through.
const INLINED_CALLS: usize = 32;

/// The place of an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// Its line in the PTX.
    pub ptx_line: u32,
    /// The text of that line.
    pub ptx_text: String,
    /// What it was compiled from, if the PTX has line information.
    pub source: Option<SourceLocation>,
    /// The calls that it was inlined through, from the innermost. A toolkit's own are left out.
    pub callers: Vec<SourceLocation>,
}

/// A place in a source file, from `.loc` and `.file`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceLocation {
    /// The path as the compiler recorded it.
    pub file: String,
    /// The line, from 1.
    pub line: u32,
    /// The column, from 1; 0 if unknown.
    pub column: u32,
    /// The text of that line, if the file could be read.
    pub text: Option<String>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Some(source) => source.fmt(f),
            None => write!(f, "PTX line {}", self.ptx_line),
        }
    }
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

impl Location {
    /// Writes the place and its line of source, or else of PTX, and then its callers.
    pub(super) fn quote(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(source) = &self.source else {
            return write!(f, "\n  at {self}\n    | {}", self.ptx_text);
        };
        match &source.text {
            Some(text) => write!(f, "\n  at {self}\n    | {text}")?,
            None => write!(
                f,
                "\n  at {self}, PTX line {}\n    | {}",
                self.ptx_line, self.ptx_text
            )?,
        }
        for caller in &self.callers {
            write!(f, "\n    called from {caller}")?;
            if let Some(text) = &caller.text {
                write!(f, "\n    | {text}")?;
            }
        }
        Ok(())
    }
}

impl Program {
    #[cold]
    pub(crate) fn location(&self, function: &Function, pc: Pc) -> Location {
        let origin = function.code[pc as usize].origin;
        let point = self.source_point(function, origin);
        let source = point.and_then(|point| self.source_location(point));
        let users = inlined_points(function, origin).filter(|&point| self.is_users(point));
        let callers = users.skip(1).filter_map(|at| self.source_location(at));
        Location {
            ptx_line: origin.line,
            ptx_text: line_of(&self.text, origin.line).unwrap_or_default(),
            source,
            callers: callers.collect(),
        }
    }

    /// Where an instruction came from: the innermost place, or the call of a toolkit's function.
    pub(crate) fn source_point(&self, function: &Function, origin: Origin) -> Option<SourcePoint> {
        let mut points = inlined_points(function, origin).peekable();
        let innermost = *points.peek()?;
        points.find(|&at| self.is_users(at)).or(Some(innermost))
    }

    fn is_users(&self, point: SourcePoint) -> bool {
        let file = self.files.get(&point.file);
        file.is_some_and(|file| !is_toolkit_header(file))
    }

    fn source_location(&self, point: SourcePoint) -> Option<SourceLocation> {
        let file = self.files.get(&point.file)?;
        Some(SourceLocation {
            file: file.clone(),
            line: point.line,
            column: point.column,
            text: read_source(Path::new(file)).and_then(|text| line_of(&text, point.line)),
        })
    }
}

/// The place of an instruction, and then each call that it was inlined through, outwards.
fn inlined_points(function: &Function, origin: Origin) -> impl Iterator<Item = SourcePoint> {
    let mut earlier = function.locs.get(..=origin.loc as usize).unwrap_or(&[]);
    let innermost = earlier.split_off_last().copied();
    let chain = std::iter::successors(innermost, move |loc| {
        let at = loc.inlined_at?;
        // A call's own place comes earlier, and says where it was inlined in turn.
        let index = earlier.iter().rposition(|loc| loc.at == at);
        let inlined_at = index.and_then(|index| earlier[index].inlined_at);
        earlier = &earlier[..index.unwrap_or(0)];
        Some(Loc { at, inlined_at })
    });
    chain.map(|loc| loc.at).take(INLINED_CALLS)
}

fn is_toolkit_header(file: &str) -> bool {
    let starts = [
        "cccl/",
        "cooperative_groups",
        "crt/",
        "cub/",
        "cuda",
        "device_",
        "sm_",
        "thrust/",
    ];
    let name = file.rsplit_once("include/").map(|parts| parts.1);
    name.is_some_and(|name| starts.iter().any(|start| name.starts_with(start)))
        || file.contains("/triton/language/")
}

/// Tests run in their crate's folder, but a relative path starts at the workspace's, further up.
fn read_source(path: &Path) -> Option<String> {
    let here = std::env::current_dir().ok()?;
    let mut paths = here.ancestors().map(|folder| folder.join(path));
    let is_small_file = |data: std::fs::Metadata| data.is_file() && data.len() <= FILE_BYTES;
    let path = paths.find(|path| path.metadata().is_ok_and(is_small_file))?;
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
}

/// One line, fit to print: short, and with no runs of spaces or control characters.
fn line_of(text: &str, line: u32) -> Option<String> {
    let line = text.lines().nth(line.checked_sub(1)? as usize)?;
    let words = line.split(|c: char| c.is_whitespace() || c.is_control());
    let words = words.filter(|word| !word.is_empty());
    let characters = words.flat_map(|word| std::iter::once(' ').chain(word.chars()));
    Some(characters.skip(1).take(QUOTED).collect())
}
