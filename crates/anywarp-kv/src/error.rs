//! Why a transfer was refused. A refused transfer writes nothing.

use std::ops::Range;

use crate::Dtype;

/// A `Result` whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A cache or a transfer that makes no sense, or a failure of the device.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The device or its driver failed.
    #[error(transparent)]
    Runtime(#[from] anywarp_runtime::Error),

    /// The shape is impossible, or the layout cannot hold it.
    #[error("bad layout: {0}")]
    Layout(String),

    /// The buffers are not those that the layout and shape call for.
    #[error("wrong buffers: {0}")]
    Buffers(String),

    /// A choice reaches outside its cache.
    #[error("{what} {range:?} are not within the {count} that there are")]
    OutOfRange {
        /// `"blocks"`, `"tokens"`, `"layers"`, `"heads"`, `"elements"` or `"ranks"`.
        what: &'static str,
        /// What was chosen.
        range: Range<usize>,
        /// How many there are to choose from.
        count: usize,
    },

    /// The two sides differ in something that a transfer cannot change.
    #[error("the source has {src} {what}, but the destination has {dst}")]
    Mismatch {
        /// What was counted.
        what: &'static str,
        /// The count in the source's choice.
        src: usize,
        /// The count in the destination's.
        dst: usize,
    },

    /// Some bytes would be written twice, or both read and written.
    #[error("overlapping destinations: {0}")]
    Overlap(String),

    /// A [`Pool`](crate::Pool) cannot lend a block, because one of two loans would write it.
    #[error(
        "block {0} is in another loan, and one of the two would write it; drop that loan first"
    )]
    Lent(u32),

    /// A transfer chose a block that is not in its [`Loan`](crate::Loan).
    #[error("block {0} is not in the loan")]
    NotLent(u32),

    /// There is no conversion between the two element types.
    #[error("cannot convert {src} to {dst}; only f16 and bf16 convert, to fp8 or int8 and back")]
    Conversion {
        /// The source's type.
        src: Dtype,
        /// The destination's.
        dst: Dtype,
    },

    /// A conversion's scales are missing, or of the wrong number.
    #[error("bad scales: {0}")]
    Scales(String),

    /// The number of ranks does not fit the number of heads.
    #[error("{heads} heads cannot be shared among {tp} ranks: one number must divide the other")]
    Ranks {
        /// The model's KV heads.
        heads: usize,
        /// The tensor-parallel size.
        tp: usize,
    },

    /// A [`JobQueue`](crate::JobQueue) could not run a job.
    #[error("the job could not run: {0}")]
    Job(String),

    /// Something is past a limit of the engine.
    #[error("too large: {0}")]
    TooLarge(&'static str),
}

impl From<Error> for anywarp_runtime::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Runtime(error) => error,
            refusal => Self::Library(Box::new(refusal)),
        }
    }
}
