//! What the vm says about a fault.

mod language;
mod location;

use std::fmt;

pub use anywarp_ptx_syntax::readable;
pub use location::{Location, SourceLocation};

/// One fault in a kernel or a copy. Its text starts `anywarp: KIND:`.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The class of fault.
    pub kind: ReportKind,
    /// What happened, in one line.
    pub message: String,
    /// The kernel's name.
    pub kernel: Option<String>,
    /// The block's index in the grid.
    pub block: Option<[u32; 3]>,
    /// The thread's index in the block.
    pub thread: Option<[u32; 3]>,
    /// The instruction.
    pub location: Option<Location>,
    /// The memory that the fault is in or beside.
    pub place: Option<Place>,
    /// The other side of a race or of a split barrier, or the read of an uninitialised value.
    pub other: Option<OtherAccess>,
    /// Whether other threads or addresses have the same fault at the same lines.
    pub is_repeated: bool,
    /// Further lines of explanation.
    pub notes: Vec<String>,
}

/// A byte of an allocation, a shared array or a local variable.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// What the allocation is, in words.
    pub description: String,
    /// Its first byte's generic address.
    pub start: u64,
    /// Its size in bytes.
    pub len: u64,
    /// The byte's offset, which may lie outside it.
    pub offset: i64,
}

/// A second instruction that a [`Report`] is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OtherAccess {
    /// What it does, such as `4-byte read`.
    pub description: String,
    /// The index of the block that ran it.
    pub block: [u32; 3],
    /// The index of the thread that ran it.
    pub thread: [u32; 3],
    /// The instruction.
    pub location: Location,
}

impl Report {
    /// A report that names no kernel.
    pub fn new(kind: ReportKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            kernel: None,
            block: None,
            thread: None,
            location: None,
            place: None,
            other: None,
            is_repeated: false,
            notes: Vec::new(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "anywarp: {}: {}", self.kind, self.message)?;
        if let Some(kernel) = &self.kernel {
            write!(f, "\n  in kernel `{}`", readable(kernel))?;
        }
        for (name, index) in [("block", self.block), ("thread", self.thread)] {
            if let Some([x, y, z]) = index {
                write!(f, ", {name} ({x}, {y}, {z})")?;
            }
        }
        if let Some(location) = &self.location {
            location.quote(f)?;
        }
        if let Some(other) = &self.other {
            let [block, thread] =
                [other.block, other.thread].map(|[x, y, z]| format!("({x}, {y}, {z})"));
            let what = if self.kind == ReportKind::Race {
                "other access"
            } else {
                &other.description
            };
            write!(f, "\n  the {what} is in block {block}, thread {thread}")?;
            other.location.quote(f)?;
        }
        if self.is_repeated {
            f.write_str("\n  the same happens in other threads or at other addresses")?;
        }
        self.notes
            .iter()
            .try_for_each(|note| write!(f, "\n  {note}"))
    }
}

/// The same text on lines of its own, since this is what `unwrap` and a failing test print.
impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}\n")
    }
}

impl std::error::Error for Report {}

/// The class of a [`Report`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReportKind {
    /// An access outside its allocation, shared array or local frame.
    OutOfBounds,
    /// An address that is not a multiple of the access's size.
    Misaligned,
    /// An access to freed memory.
    UseAfterFree,
    /// Conflicting accesses by two threads that nothing orders.
    Race,
    /// Conflicting accesses from two streams that nothing orders.
    StreamRace,
    /// A divergent barrier, or a warp mask that disagrees with the threads that arrive.
    Barrier,
    /// No thread can make progress.
    Deadlock,
    /// A use of memory that was never written.
    Uninitialised,
    /// The kernel ran `trap` or `brkpt`.
    Trap,
    /// An `assert` failed.
    Assert,
    /// Calls or `alloca` outgrew the thread's stack.
    StackOverflow,
    /// An indirect call or jump has no valid target, or an operand is out of range.
    IllegalInstruction,
}

impl fmt::Display for ReportKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfBounds => "out-of-bounds",
            Self::Misaligned => "misaligned",
            Self::UseAfterFree => "use-after-free",
            Self::Race => "race",
            Self::StreamRace => "stream-race",
            Self::Barrier => "barrier",
            Self::Deadlock => "deadlock",
            Self::Uninitialised => "uninitialised",
            Self::Trap => "trap",
            Self::Assert => "assert",
            Self::StackOverflow => "stack-overflow",
            Self::IllegalInstruction => "illegal-instruction",
        })
    }
}
