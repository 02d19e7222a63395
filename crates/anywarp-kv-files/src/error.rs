//! Why a cache could not be opened or converted.

use std::io;
use std::path::{Path, PathBuf};

/// The result of opening or converting a cache.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a cache could not be opened or converted. Each message names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or folder could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    Read {
        /// The file or folder.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },

    /// The output could not be written. An earlier output is unchanged.
    #[error("cannot write {}: {cause}", path.display())]
    Write {
        /// The output, as the caller named it.
        path: PathBuf,
        /// The kind is [`io::ErrorKind::ResourceBusy`] if another conversion is writing the path.
        cause: io::Error,
    },

    /// An input is truncated, is not safetensors, or holds no KV cache.
    #[error("{} {reason}", path.display())]
    BadFile {
        /// The input.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },

    /// A later release wrote an input.
    #[error(
        "{} has format version {version}, and this anywarp reads up to version {}; install a newer one",
        path.display(),
        crate::version::VERSION
    )]
    NewerVersion {
        /// The input.
        path: PathBuf,
        /// The version of its format.
        version: u32,
    },

    /// A layer, a key, a value or a rank is not among the inputs.
    #[error("{0}")]
    Incomplete(String),

    /// The inputs contradict each other: two tensors have one name, or ranks are of different caches.
    #[error("{0}")]
    Conflict(String),

    /// The cache has a dtype or a shape that cannot be converted, or it passes a limit.
    #[error("{0}")]
    Unsupported(String),

    /// The data of a `universal` cache does not match its hash or its replicas.
    #[error("{0}")]
    Damaged(String),

    /// The cache cannot be shared out among this many ranks.
    #[error("a tensor-parallel size of {ranks} {reason}")]
    Ranks {
        /// The number that was asked for.
        ranks: usize,
        /// Why not, with some numbers that fit.
        reason: String,
    },

    /// The output's path holds something that a conversion must not replace.
    #[error("the output {} {reason}", path.display())]
    OutputRefused {
        /// The output, as the caller named it.
        path: PathBuf,
        /// What is there.
        reason: String,
    },

    /// The caller's progress function asked to stop.
    #[error("the conversion was cancelled")]
    Cancelled,

    /// The device failed.
    #[error(transparent)]
    Device(#[from] anywarp_runtime::Error),
}

impl Error {
    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Read {
            path: path.to_owned(),
            cause,
        }
    }

    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Write {
            path: path.to_owned(),
            cause,
        }
    }

    pub(crate) fn bad_file(path: &Path, reason: impl Into<String>) -> Self {
        Self::BadFile {
            path: path.to_owned(),
            reason: reason.into(),
        }
    }
}

impl From<anywarp_kv::Error> for Error {
    fn from(error: anywarp_kv::Error) -> Self {
        Self::Device(error.into())
    }
}

impl From<Error> for anywarp_runtime::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Device(error) => error,
            other => Self::Library(Box::new(other)),
        }
    }
}
