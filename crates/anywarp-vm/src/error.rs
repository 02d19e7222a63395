//! Why a module was refused.

/// A module that cannot be loaded, with the place and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct ParseError {
    /// The class of failure, which a driver maps to its status code.
    pub kind: ParseErrorKind,
    /// The line, from 1.
    pub line: u32,
    /// The column in bytes, from 1.
    pub column: u32,
    /// What is wrong.
    pub message: String,
}

/// The class of a [`ParseError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseErrorKind {
    /// The text does not start with `.version`.
    NotPtx,
    /// The `.version` is newer than the vm supports.
    VersionTooNew,
    /// The PTX uses a feature of GPUs that the vm lacks.
    Unsupported,
    /// The PTX is malformed or past a limit, or the vm knows nothing of what it uses.
    Invalid,
}

impl ParseError {
    /// The same error, as one that a GPU would not have given.
    pub(crate) fn unsupported(self) -> Self {
        Self {
            kind: ParseErrorKind::Unsupported,
            ..self
        }
    }
}

pub(crate) type Result<T> = std::result::Result<T, ParseError>;

/// A place in the text.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    pub line: u32,
    pub column: u32,
}

impl Position {
    #[cold]
    pub(crate) fn error(self, message: impl Into<String>) -> ParseError {
        ParseError {
            kind: ParseErrorKind::Invalid,
            line: self.line,
            column: self.column,
            message: message.into(),
        }
    }
}
