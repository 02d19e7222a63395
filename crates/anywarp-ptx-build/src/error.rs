//! What can go wrong.

use std::io;
use std::path::{Path, PathBuf};

/// A `Result` whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a project could not be updated, or did not pass its check.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written, or a program could not be started.
    #[error("cannot use {}", path.display())]
    Io {
        /// The file or program.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },

    /// `kernels.toml` is malformed, or asks for something that does not exist.
    #[error("kernels.toml: {0}")]
    Config(String),

    /// A pinned compiler is not on this machine, and could not be installed.
    #[error(
        "nvcc {version} is needed, and {problem}; if you have it, name its toolkit's folder in \
         ANYWARP_NVCC"
    )]
    NoCompiler {
        /// The version that `kernels.toml` pins.
        version: String,
        /// Why it could not be installed.
        problem: String,
    },

    /// A compiler refused a source. Its own messages have gone to standard error.
    #[error("{} does not compile for {target} with nvcc {nvcc}", file.display())]
    Compile {
        /// The source.
        file: PathBuf,
        /// The target that it was compiled for.
        target: String,
        /// The compiler's version.
        nvcc: String,
    },

    /// The compiler's description of a module's kernels could not be understood.
    #[error("cannot read the signatures of {}: {problem}", file.display())]
    Signatures {
        /// The source.
        file: PathBuf,
        /// What was wrong with the description.
        problem: String,
    },

    /// The place of the generated Rust holds a file that someone wrote.
    #[error("{} was not generated, so it is left alone; set `out` to another folder", .0.display())]
    NotGenerated(PathBuf),

    /// The checked-in files are not what their sources would give.
    #[error("the checked-in PTX is out of date; run `{command}`\n  {}", problems.join("\n  "))]
    Stale {
        /// What updates them.
        command: String,
        /// What is wrong, each naming its file.
        problems: Vec<String>,
    },
}

pub(crate) trait AtPath<T> {
    /// Adds the file that an error is about.
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::Io {
            path: path.as_ref().to_owned(),
            source,
        })
    }
}
