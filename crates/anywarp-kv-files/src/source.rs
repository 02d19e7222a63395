//! Opens a stored cache in any form, and converts it to any other.
//!
//! Everything that the headers can reveal is checked before any file is created.

use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;

use anywarp_runtime::Device;

use crate::cache::Cache;
use crate::input::Input;
use crate::metadata::{self, Format};
use crate::output::Output;
use crate::tensor_file::TensorFile;
use crate::universal::Sharding;
use crate::{Error, Result, layers, original, others, pipeline, universal};

/// A way to store a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// One file with `layers.{i}.key` and `layers.{i}.value`, as transformers holds them.
    Layers,
    /// A folder with one file of blocks for each tensor-parallel rank.
    Universal(Sharding),
    /// One file with the names, shapes and metadata that the cache had before its first conversion,
    /// for the program that saved it.
    Original,
}

/// A stored cache, open for reading.
pub struct Source {
    input: Input,
}

impl Source {
    /// Opens one cache and checks its headers.
    ///
    /// The paths name a file of layers, several files that share its tensors out, a folder of ranks,
    /// or all of the ranks' files.
    pub fn open(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let mut ranks = Vec::new();
        let mut layers = Vec::new();
        for path in paths {
            let path = path.as_ref();
            if path.is_dir() {
                for path in universal::rank_paths(path)? {
                    ranks.push(TensorFile::open(&path)?);
                }
                continue;
            }
            let file = TensorFile::open(path)?;
            match metadata::recorded_format(&file)? {
                Some(Format::Universal) => ranks.push(file),
                Some(Format::Layers) | None => layers.push(file),
            }
        }
        match (ranks.first(), layers.first()) {
            (Some(rank), Some(other)) => Err(Error::Conflict(format!(
                "{rank} is a rank of a universal cache and {other} is not; convert one cache at a time"
            ))),
            (Some(_), None) => universal::open(ranks).map(|input| Self { input }),
            (None, Some(_)) => layers::open(layers).map(|input| Self { input }),
            (None, None) => Err(Error::Incomplete("no input was named".to_owned())),
        }
    }

    /// What the cache holds.
    pub fn cache(&self) -> &Cache {
        &self.input.cache
    }

    /// Writes the cache at `out`, and makes any missing folders above it.
    ///
    /// Only an empty folder, or an earlier output in the `Layers` or `Universal` form, is replaced.
    pub fn convert(&self, device: &Device, form: Form, out: impl AsRef<Path>) -> Result<()> {
        self.convert_with_progress(device, form, out, |_| ControlFlow::Continue(()))
    }

    /// Does as [`Self::convert`], and calls `progress`, on any thread, as the work goes on.
    ///
    /// Each call gives the number of bytes that were just converted, and these add up to
    /// [`Cache::bytes`]. A `Break` ends the conversion with [`Error::Cancelled`] and leaves `out` as
    /// it was.
    pub fn convert_with_progress(
        &self,
        device: &Device,
        form: Form,
        out: impl AsRef<Path>,
        progress: impl Fn(u64) -> ControlFlow<()> + Sync,
    ) -> Result<()> {
        let report = |bytes: usize| match progress(bytes as u64) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Error::Cancelled),
        };
        if let Form::Universal(sharding) = form {
            sharding.check(&self.input.cache)?;
        }

        let output = Output::begin(out.as_ref(), self.input.store.files())?;
        let store = match form {
            Form::Layers => layers::create(&output, &self.input.cache)?,
            Form::Universal(sharding) => universal::create(&output, &self.input.cache, sharding)?,
            Form::Original => original::create(&output, &self.input.cache)?,
        };
        let hash = pipeline::run(device, &self.input, &store, &report)?;
        let hash = hash + others::copy(&self.input, &store, &report)?;
        if self.input.hash.is_some_and(|recorded| recorded != hash) {
            return Err(Error::Damaged(format!(
                "the data in {} and any ranks beside it does not match its recorded hash: a rank was \
                 damaged or edited",
                self.input.store.files()[0]
            )));
        }
        store.finish(hash, output.replaces_data())?;
        // Waiting for the disk may have taken long.
        report(0)?;
        output.commit()
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source")
            .field("cache", &self.input.cache)
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Layers => f.write_str("layers"),
            Self::Universal(sharding) => write!(f, "universal, {sharding}"),
            Self::Original => f.write_str("original"),
        }
    }
}
