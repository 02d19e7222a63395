//! A stored cache in any form: its open files, and where each window of it lies in them.
//!
//! In memory, a window is always a row of [`Piece`]s, each in the universal axis order. A `layers`
//! cache is read as one block that is as long as the window, so every form takes one path from here.

use std::ops::Range;

use crate::hash::ContentHash;
use crate::tensor_file::TensorFile;
use crate::window::{Piece, Window};
use crate::{Error, Result, metadata};

/// Runs up to this size that touch in a file are read or written together, through a scratch
/// buffer, because the extra copy costs less than a system call for each.
const SHORT_RUN_BYTES: usize = 8 << 10;

pub(crate) struct Store {
    files: Vec<TensorFile>,
    /// One for each group of the cache.
    placements: Vec<Placement>,
    /// One for each of the cache's other tensors, in the order of their names.
    others: Vec<FileOffset>,
}

/// Where one group lies.
pub(crate) enum Placement {
    /// A tensor for each layer and part, in the order of `Group::tensors`.
    Layers(Vec<LayerTensor>),
    /// Shards in the order of their heads. All hold equally many.
    Blocks {
        block_size: usize,
        shards: Vec<Shard>,
    },
}

/// A key or a value in a file of layers.
#[derive(Clone, Copy)]
pub(crate) struct LayerTensor {
    pub(crate) start: FileOffset,
    /// The length of its axis of tokens, which may have unused slots after the group's tokens.
    pub(crate) slots: usize,
}

/// Some heads, and the tensor of each rank that holds them.
pub(crate) struct Shard {
    pub(crate) heads: Range<usize>,
    pub(crate) replicas: Vec<FileOffset>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileOffset {
    pub(crate) file: usize,
    pub(crate) offset: usize,
}

/// Bytes that are contiguous both in a file and in the staging buffer.
struct Run {
    start: FileOffset,
    bytes: Range<usize>,
}

impl Store {
    pub(crate) fn new(
        files: Vec<TensorFile>,
        placements: Vec<Placement>,
        others: Vec<FileOffset>,
    ) -> Self {
        Self {
            files,
            placements,
            others,
        }
    }

    pub(crate) fn files(&self) -> &[TensorFile] {
        &self.files
    }

    /// The tokens in a block of this group, or 1 where there are no blocks.
    pub(crate) fn block_size(&self, group: usize) -> usize {
        match self.placements[group] {
            Placement::Layers(_) => 1,
            Placement::Blocks { block_size, .. } => block_size,
        }
    }

    /// Lays a window out in a staging buffer.
    pub(crate) fn pieces(&self, window: &Window) -> Vec<Piece> {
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
    pub(crate) fn read(&self, window: &Window, piece: &Piece, staging: &mut [u8]) -> Result<()> {
        let runs = self.runs(window, piece);
        let first = runs.first().map(|run| run.start.file);
        let is_replicated = matches!(
            self.placements[window.group_index],
            Placement::Blocks { .. }
        );
        let mut scratch = Vec::new();
        for batch in batches(&runs) {
            let FileOffset { file, offset } = batch[0].start;
            let original = first.filter(|&first| is_replicated && first != file);
            let file = &self.files[file];
            if let ([run], None) = (batch, original) {
                file.read(&mut staging[run.bytes.clone()], offset)?;
                continue;
            }
            scratch.resize(batch.iter().map(|run| run.bytes.len()).sum(), 0);
            file.read(&mut scratch, offset)?;
            for run in batch {
                let found = &scratch[run.start.offset - offset..][..run.bytes.len()];
                let place = &mut staging[run.bytes.clone()];
                match original {
                    None => place.copy_from_slice(found),
                    Some(_) if place == found => {}
                    Some(original) => {
                        return Err(Error::Damaged(format!(
                            "{file} and {} should hold the same heads, but differ: one was damaged \
                             or edited",
                            self.files[original]
                        )));
                    }
                }
            }
        }
        Ok(())
    }

    pub(crate) fn write(&self, window: &Window, piece: &Piece, staging: &[u8]) -> Result<()> {
        let mut scratch = Vec::new();
        for batch in batches(&self.runs(window, piece)) {
            let bytes = if let [run] = batch {
                &staging[run.bytes.clone()]
            } else {
                scratch.clear();
                for run in batch {
                    scratch.extend_from_slice(&staging[run.bytes.clone()]);
                }
                &scratch
            };
            let FileOffset { file, offset } = batch[0].start;
            self.files[file].write(bytes, offset)?;
        }
        Ok(())
    }

    /// Reads at `offset` within one of the cache's other tensors.
    pub(crate) fn read_other(&self, index: usize, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let FileOffset { file, offset } = self.others[index].after(offset);
        self.files[file].read(bytes, offset)
    }

    /// Writes at `offset` within one of the cache's other tensors.
    pub(crate) fn write_other(&self, index: usize, offset: usize, bytes: &[u8]) -> Result<()> {
        let FileOffset { file, offset } = self.others[index].after(offset);
        self.files[file].write(bytes, offset)
    }

    /// Writes the headers, now that the hash is known, and names the files. With `durable`, first
    /// waits for the disk.
    pub(crate) fn finish(mut self, hash: ContentHash, durable: bool) -> Result<()> {
        for file in &mut self.files {
            if let Some(placeholder) = file.header.metadata.get_mut(metadata::HASH) {
                *placeholder = hash.to_string();
            }
            file.finish(durable)?;
        }
        self.files.iter().try_for_each(TensorFile::link)
    }

    /// The fewest runs that cover a piece, in each of the ranks that hold it, in the files' order.
    fn runs(&self, window: &Window, piece: &Piece) -> Vec<Run> {
        let tile_bytes = piece.block_size * window.row_bytes;
        let mut runs = RunBuilder::new(piece);
        match &self.placements[window.group_index] {
            Placement::Layers(tensors) => {
                for head in piece.heads.clone() {
                    let plane = window.sequence * window.group.heads + head;
                    for tensor in &tensors[window.tensors()] {
                        let row = plane * tensor.slots + piece.tokens.start;
                        runs.push(tensor.start, row * window.row_bytes, tile_bytes);
                    }
                }
                runs.list.sort_unstable_by_key(|run| run.start);
            }
            Placement::Blocks { block_size, shards } => {
                let shard = &shards[piece.heads.start / shards[0].heads.len()];
                let first = window.sequence * window.group.tokens.div_ceil(*block_size);
                let blocks =
                    first + piece.tokens.start / block_size..first + piece.tokens.end / block_size;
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

impl FileOffset {
    /// Where a tensor starts in one of `files`.
    pub(crate) fn of(files: &[TensorFile], file: usize, name: &str) -> Self {
        let (offset, _) = files[file].header.tensors[name].data_offsets;
        Self { file, offset }
    }

    pub(crate) fn after(self, bytes: usize) -> Self {
        Self {
            offset: self.offset + bytes,
            ..self
        }
    }
}

impl Run {
    /// Where it ends in its file.
    fn end(&self) -> FileOffset {
        self.start.after(self.bytes.len())
    }
}

/// Groups short runs that touch in their file, as the heads of a short sequence do.
fn batches(runs: &[Run]) -> impl Iterator<Item = &[Run]> {
    runs.chunk_by(|run, next| run.bytes.len() <= SHORT_RUN_BYTES && run.end() == next.start)
}

/// Collects runs in the order of the staging buffer, and joins those that touch.
struct RunBuilder {
    list: Vec<Run>,
    next_byte: usize,
}

impl RunBuilder {
    fn new(piece: &Piece) -> Self {
        Self {
            list: Vec::new(),
            next_byte: piece.bytes.start,
        }
    }

    fn push(&mut self, tensor: FileOffset, offset: usize, len: usize) {
        let start = tensor.after(offset);
        let bytes = self.next_byte..self.next_byte + len;
        self.next_byte = bytes.end;
        match self.list.last_mut() {
            Some(last) if last.end() == start => last.bytes.end = bytes.end,
            _ => self.list.push(Run { start, bytes }),
        }
    }
}
