//! Why an operator refuses its arguments, and the checks that say so.

/// A `Result` whose error is an operator's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operator was not queued. It converts into [`crate::Error`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The device refused the work.
    #[error(transparent)]
    Runtime(#[from] crate::Error),

    /// A matrix's rows overlap, or do not fit its memory.
    #[error(
        "a matrix of {} rows and {} columns, with rows {} apart, does not fit {len} elements",
        shape.rows, shape.columns, shape.stride
    )]
    View {
        /// The shape that was asked for.
        shape: super::MatrixShape,
        /// The elements in the memory.
        len: usize,
    },

    /// Two arguments disagree on a size.
    #[error("{operator}: {what} must be {expected}, but is {found}")]
    Shape {
        /// The operator's name.
        operator: &'static str,
        /// Which size it is, as in "the number of weights".
        what: &'static str,
        /// What the other arguments imply.
        expected: usize,
        /// What was given.
        found: usize,
    },

    /// An argument is outside what the operator accepts.
    #[error("{operator}: {reason}")]
    Argument {
        /// The operator's name.
        operator: &'static str,
        /// What it needs, and what it was given.
        reason: String,
    },
}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Runtime(error) => error,
            refusal => Self::Library(Box::new(refusal)),
        }
    }
}

/// Checks the arguments of the operator of this name.
#[derive(Clone, Copy)]
pub(super) struct Check(pub(super) &'static str);

impl Check {
    pub(super) fn size(self, what: &'static str, found: usize, expected: usize) -> Result<()> {
        if found == expected {
            return Ok(());
        }
        Err(Error::Shape {
            operator: self.0,
            what,
            expected,
            found,
        })
    }

    pub(super) fn that(self, holds: bool, reason: impl FnOnce() -> String) -> Result<()> {
        if holds {
            Ok(())
        } else {
            Err(self.refuse(reason()))
        }
    }

    /// A size that a kernel keeps in 32 bits.
    pub(super) fn narrow(self, what: &str, size: usize) -> Result<u32> {
        let too_large = |_| self.refuse(format!("{what} must be under 2^32, but is {size}"));
        size.try_into().map_err(too_large)
    }

    pub(super) fn refuse(self, reason: String) -> Error {
        Error::Argument {
            operator: self.0,
            reason,
        }
    }
}
