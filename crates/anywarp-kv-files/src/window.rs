//! The part of a cache that is converted at once, and the pieces in which memory holds it.

use std::ops::Range;

use crate::cache::Group;

/// Some of one sequence's heads, layers and tokens, within one group.
pub(crate) struct Window<'a> {
    pub(crate) group: &'a Group,
    pub(crate) group_index: usize,
    /// The bytes of one token of one head, in a key or a value.
    pub(crate) row_bytes: usize,
    /// Which of the batch.
    pub(crate) sequence: usize,
    pub(crate) heads: Range<usize>,
    /// Indices into the group's layers.
    pub(crate) layers: Range<usize>,
    /// These start on a block of the output, and end on one or at the last token.
    pub(crate) tokens: Range<usize>,
}

/// Part of a window in memory: `[blocks, heads, the window's layers, parts, block_size, head_dim]`.
pub(crate) struct Piece {
    pub(crate) heads: Range<usize>,
    /// Whole blocks, so these may reach past the window's tokens and past the cache's.
    pub(crate) tokens: Range<usize>,
    pub(crate) block_size: usize,
    /// Its place in the staging buffer.
    pub(crate) bytes: Range<usize>,
}

impl Window<'_> {
    /// The window's keys and values, as indices into `Group::tensors`.
    pub(crate) fn tensors(&self) -> Range<usize> {
        let parts = self.group.parts.len();
        self.layers.start * parts..self.layers.end * parts
    }

    pub(crate) fn bytes(&self) -> usize {
        self.heads.len() * self.tensors().len() * self.tokens.len() * self.row_bytes
    }
}

/// Cuts `0..total` into ranges of `size`, of which the last may be shorter.
pub(crate) fn ranges(total: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    let starts = (0..total).step_by(size);
    starts.map(move |start| start..total.min(start + size))
}
