//! A stored cache in either form: its open files, and where each window of it lies in them.
//!
//! In memory, a window is always a row of [`Piece`]s, each in the universal axis order. A `layers`
//! cache is read as one block that is as long as the window, so both forms take one path from here.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;

use super::Form;
use super::cache::Cache;
use super::hash::Hash;
use super::tensor_file::{Header, TensorFile};
use super::window::Window;

/// The newest version of the stored formats, and the one that we write.
const VERSION: u32 = 1;

/// Copying this much once more costs less than a system call.
const SHORT_RUN_BYTES: usize = 8 << 10;

const KEY_PREFIX: &str = "anywarp.";
const FORM_KEY: &str = "anywarp.format";
const VERSION_KEY: &str = "anywarp.version";
pub(super) const HASH_KEY: &str = "anywarp.hash";

/// A cache to read.
pub(super) struct Source {
    pub(super) cache: Cache,
    pub(super) store: Store,
    /// What the contents should hash to, if the form records it.
    pub(super) hash: Option<Hash>,
}

/// A cache being written.
pub(super) struct Sink {
    pub(super) store: Store,
}

pub(super) struct Store {
    files: Vec<TensorFile>,
    /// One for each group of the cache.
    placements: Vec<Placement>,
}

/// Where one group lies.
pub(super) enum Placement {
    /// A tensor for each layer and part, in the order of `Group::tensors`.
    Layers(Vec<Location>),
    /// Shards in the order of their heads. All hold equally many.
    Blocks {
        block_size: usize,
        shards: Vec<Shard>,
    },
}

/// Some heads, and the tensor of each rank that holds them.
pub(super) struct Shard {
    pub(super) heads: Range<usize>,
    pub(super) replicas: Vec<Location>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Location {
    pub(super) file: usize,
    pub(super) offset: usize,
}

/// Part of a window in memory: `[blocks, heads, the window's layers, parts, block_size, head_dim]`.
pub(super) struct Piece {
    pub(super) heads: Range<usize>,
    /// Whole blocks, so these may reach past the window's tokens and past the cache's.
    pub(super) tokens: Range<usize>,
    pub(super) block_size: usize,
    /// Its place in the staging buffer.
    pub(super) bytes: Range<usize>,
}

/// Bytes that are contiguous both in a file and in the staging buffer.
struct Run {
    start: Location,
    bytes: Range<usize>,
}

impl Store {
    pub(super) fn new(files: Vec<TensorFile>, placements: Vec<Placement>) -> Self {
        Self { files, placements }
    }

    pub(super) fn files(&self) -> &[TensorFile] {
        &self.files
    }

    /// The tokens in a block of this group, or 1 where there are no blocks.
    pub(super) fn block_size(&self, group: usize) -> usize {
        match self.placements[group] {
            Placement::Layers(_) => 1,
            Placement::Blocks { block_size, .. } => block_size,
        }
    }

    /// Lays a window out in a staging buffer.
    pub(super) fn pieces(&self, window: &Window) -> Vec<Piece> {
        let (tokens, block_size, shard_heads) = match &self.placements[window.group_index] {
            Placement::Layers(_) => (
                window.tokens.clone(),
                window.tokens.len(),
                window.group.heads,
            ),
            Placement::Blocks { block_size, shards } => {
                let start = window.tokens.start / block_size * block_size;
                let end = window.tokens.end.next_multiple_of(*block_size);
                (start..end, *block_size, shards[0].heads.len())
            }
        };
        let head_bytes = window.tensors().len() * tokens.len() * window.row_bytes;

        let mut pieces = Vec::new();
        let mut head = window.heads.start;
        while head < window.heads.end {
            let end = window.heads.end.min((head / shard_heads + 1) * shard_heads);
            let offset = |head: usize| (head - window.heads.start) * head_bytes;
            pieces.push(Piece {
                heads: head..end,
                tokens: tokens.clone(),
                block_size,
                bytes: offset(head)..offset(end),
            });
            head = end;
        }
        pieces
    }

    /// Reads a piece from the first rank that holds it, and checks that any others agree.
    pub(super) fn read(&self, window: &Window, piece: &Piece, staging: &mut [u8]) -> Result<()> {
        let runs = self.runs(window, piece);
        let first = runs.first().map(|run| run.start.file);
        let is_replicated = matches!(
            self.placements[window.group_index],
            Placement::Blocks { .. }
        );
        let mut aside = Vec::new();
        for batch in batches(&runs) {
            let Location { file, offset } = batch[0].start;
            let original = first.filter(|&first| is_replicated && first != file);
            let file = &self.files[file];
            if let ([run], None) = (batch, original) {
                file.read(&mut staging[run.bytes.clone()], offset)?;
                continue;
            }
            aside.resize(batch.iter().map(|run| run.bytes.len()).sum(), 0);
            file.read(&mut aside, offset)?;
            for run in batch {
                let found = &aside[run.start.offset - offset..][..run.bytes.len()];
                let place = &mut staging[run.bytes.clone()];
                match original {
                    None => place.copy_from_slice(found),
                    Some(original) => ensure!(
                        place == found,
                        "{file} and {} should hold the same heads, but differ: one was damaged or \
                         edited",
                        self.files[original]
                    ),
                }
            }
        }
        Ok(())
    }

    pub(super) fn write(&self, window: &Window, piece: &Piece, staging: &[u8]) -> Result<()> {
        let mut aside = Vec::new();
        for batch in batches(&self.runs(window, piece)) {
            let bytes = if let [run] = batch {
                &staging[run.bytes.clone()]
            } else {
                aside.clear();
                for run in batch {
                    aside.extend_from_slice(&staging[run.bytes.clone()]);
                }
                &aside
            };
            let Location { file, offset } = batch[0].start;
            self.files[file].write(bytes, offset)?;
        }
        Ok(())
    }

    /// The fewest runs that cover a piece, in each of the ranks that hold it, in the files' order.
    fn runs(&self, window: &Window, piece: &Piece) -> Vec<Run> {
        let tile_bytes = piece.block_size * window.row_bytes;
        let mut runs = Runs::new(piece);
        match &self.placements[window.group_index] {
            Placement::Layers(tensors) => {
                for head in piece.heads.clone() {
                    let row = head * window.group.tokens + piece.tokens.start;
                    for tensor in &tensors[window.tensors()] {
                        runs.push(*tensor, row * window.row_bytes, tile_bytes);
                    }
                }
                runs.list.sort_unstable_by_key(|run| run.start);
            }
            Placement::Blocks { block_size, shards } => {
                let shard = &shards[piece.heads.start / shards[0].heads.len()];
                let blocks = piece.tokens.start / block_size..piece.tokens.end / block_size;
                let all_tensors = window.group.layers.len() * window.group.parts.len();
                let tensors = window.tensors();
                for tensor in &shard.replicas {
                    runs.next_byte = piece.bytes.start;
                    for block in blocks.clone() {
                        for head in piece.heads.clone() {
                            let plane = block * shard.heads.len() + head - shard.heads.start;
                            let tile = plane * all_tensors + tensors.start;
                            runs.push(*tensor, tile * tile_bytes, tensors.len() * tile_bytes);
                        }
                    }
                }
            }
        }
        runs.list
    }
}

impl Run {
    /// Where it ends in its file.
    fn end(&self) -> Location {
        Location {
            offset: self.start.offset + self.bytes.len(),
            ..self.start
        }
    }
}

/// Groups short runs that touch in their file, as the heads of a short sequence do.
fn batches(runs: &[Run]) -> impl Iterator<Item = &[Run]> {
    runs.chunk_by(|run, next| run.bytes.len() <= SHORT_RUN_BYTES && run.end() == next.start)
}

/// Collects runs in the order of the staging buffer, and joins those that touch.
struct Runs {
    list: Vec<Run>,
    next_byte: usize,
}

impl Runs {
    fn new(piece: &Piece) -> Self {
        Self {
            list: Vec::new(),
            next_byte: piece.bytes.start,
        }
    }

    fn push(&mut self, tensor: Location, offset: usize, len: usize) {
        let start = Location {
            offset: tensor.offset + offset,
            ..tensor
        };
        let bytes = self.next_byte..self.next_byte + len;
        self.next_byte = bytes.end;
        match self.list.last_mut() {
            Some(last) if last.end() == start => last.bytes.end = bytes.end,
            _ => self.list.push(Run { start, bytes }),
        }
    }
}

impl Sink {
    /// Writes the headers, now that the hash is known, and names the files. With `durable`, first
    /// waits for the disk.
    pub(super) fn finish(mut self, hash: Hash, durable: bool) -> Result<()> {
        for file in &mut self.store.files {
            if let Some(placeholder) = file.header.metadata.get_mut(HASH_KEY) {
                *placeholder = hash.to_string();
            }
            file.finish(durable)?;
        }
        self.store.files.iter().try_for_each(TensorFile::link)
    }
}

/// A header with the metadata that both forms carry.
pub(super) fn new_header(form: Form, cache: &Cache) -> Header {
    let form = form.to_possible_value().expect("no form is hidden");
    let mut header = Header::default();
    header.metadata = cache.user_metadata.clone();
    header.metadata.extend([
        (FORM_KEY.to_owned(), form.get_name().to_owned()),
        (VERSION_KEY.to_owned(), VERSION.to_string()),
    ]);
    header
}

/// The form that we wrote this file in, or `None` if it is someone else's.
pub(super) fn recorded_form(file: &TensorFile) -> Result<Option<Form>> {
    if !file.header.metadata.contains_key(FORM_KEY) {
        return Ok(None);
    }
    let version: u32 = field(file, VERSION_KEY, |text| Ok(text.parse()?))?;
    ensure!(
        version <= VERSION,
        "{file} has format version {version}, and this anywarp reads up to version {VERSION}; \
         install a newer one"
    );
    let parse_form = |text: &str| Form::from_str(text, false).map_err(|error| anyhow!(error));
    field(file, FORM_KEY, parse_form).map(Some)
}

/// Parses one value of a file's metadata.
pub(super) fn field<T>(file: &TensorFile, key: &str, parse: fn(&str) -> Result<T>) -> Result<T> {
    let text = file.header.metadata.get(key);
    let text = text.with_context(|| format!("{file} has no `{key}` in its metadata"))?;
    parse(text).with_context(|| format!("{file} has a bad `{key}` in its metadata"))
}

pub(super) fn user_metadata(file: &TensorFile) -> BTreeMap<String, String> {
    let mut metadata = file.header.metadata.clone();
    metadata.retain(|key, _| !key.starts_with(KEY_PREFIX));
    metadata
}
