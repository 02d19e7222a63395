//! The keys that anywarp keeps in a file's metadata, beside the user's own.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::cache::{Cache, Originals};
use crate::tensor_file::{Metadata, TensorFile};
use crate::version::VERSION;
use crate::{Error, Result};

const FORMAT: &str = "anywarp.format";
const FORMAT_VERSION: &str = "anywarp.version";
pub(crate) const RANK: &str = "anywarp.rank";
pub(crate) const RANKS: &str = "anywarp.ranks";
pub(crate) const GROUPS: &str = "anywarp.groups";
pub(crate) const HASH: &str = "anywarp.hash";
pub(crate) const ORIGINAL: &str = "anywarp.original";
const RESERVED: [&str; 7] = [FORMAT, FORMAT_VERSION, RANK, RANKS, GROUPS, HASH, ORIGINAL];

/// The forms that mark their files as ours.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Layers,
    Universal,
}

impl Format {
    fn name(self) -> &'static str {
        match self {
            Self::Layers => "layers",
            Self::Universal => "universal",
        }
    }
}

/// The user's metadata, with the keys that mark a file as ours.
pub(crate) fn new(format: Format, cache: &Cache) -> Metadata {
    let mut metadata = cache.user_metadata.clone();
    metadata.insert(FORMAT.to_owned(), format.name().to_owned());
    metadata.insert(FORMAT_VERSION.to_owned(), VERSION.to_string());
    metadata
}

/// The format that we wrote this file in, or `None` if it is someone else's.
pub(crate) fn recorded_format(file: &TensorFile) -> Result<Option<Format>> {
    if !file.header.metadata.contains_key(FORMAT) {
        return Ok(None);
    }
    let version: u32 = field(file, FORMAT_VERSION, str::parse)?;
    if version > VERSION {
        let path = file.path().to_owned();
        return Err(Error::NewerVersion { path, version });
    }
    let parse = |text: &str| {
        let mut formats = [Format::Layers, Format::Universal].into_iter();
        let format = formats.find(|format| format.name() == text);
        format.ok_or("expected `layers` or `universal`")
    };
    field(file, FORMAT, parse).map(Some)
}

/// Parses one value of a file's metadata.
pub(crate) fn field<'a, T, E: Display>(
    file: &'a TensorFile,
    key: &str,
    parse: impl FnOnce(&'a str) -> Result<T, E>,
) -> Result<T> {
    let text = file.header.metadata.get(key);
    let text = text.ok_or_else(|| file.fault(format!("has no `{key}` in its metadata")))?;
    parse(text).map_err(|error| file.fault(format!("has a bad `{key}` in its metadata: {error}")))
}

/// The metadata of all the files that is not ours. Files that share a key must agree on its value.
pub(crate) fn of_user(files: &[TensorFile]) -> Result<Metadata> {
    let mut entries = BTreeMap::new();
    for file in files {
        for (key, value) in &file.header.metadata {
            if RESERVED.contains(&key.as_str()) {
                continue;
            }
            let (first_value, first_file) = *entries.entry(key).or_insert((value, file));
            if value != first_value {
                return Err(Error::Conflict(format!(
                    "{first_file} and {file} give different values to `{}` in their metadata, and \
                     the output can keep only one; rename or remove the key in one of them",
                    key.escape_debug()
                )));
            }
        }
    }
    let entries = entries.into_iter();
    Ok(entries
        .map(|(key, (value, _))| (key.clone(), value.clone()))
        .collect())
}

/// What [`record_originals`] wrote in these files.
pub(crate) fn read_originals(files: &[TensorFile]) -> Result<Originals> {
    let mut originals = Originals::new();
    for file in files {
        if file.header.metadata.contains_key(ORIGINAL) {
            originals.append(&mut field(file, ORIGINAL, serde_json::from_str)?);
        }
    }
    Ok(originals)
}

/// Records the names and shapes that the tensors had before their first conversion.
pub(crate) fn record_originals(cache: &Cache, metadata: &mut Metadata) {
    if !cache.originals.is_empty() {
        let json = serde_json::to_string(&cache.originals).expect("the keys are strings");
        metadata.insert(ORIGINAL.to_owned(), json);
    }
}
