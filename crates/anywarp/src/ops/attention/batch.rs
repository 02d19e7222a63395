//! The sequences of a step in a paged cache, and where their tokens are.

use super::Sequences;
use super::problem::MAX_TOKENS;
use crate::Slice;
use crate::ops::error::Check;
use crate::ops::rows::{Read, Rows, read};
use crate::ops::{Matrix, Pages, Result};
use crate::prelude::*;

/// The sequences that one step of a model works on, in one layer of a paged cache.
///
/// The tables and the lengths are read when the kernels run, so one captured graph serves every step.
#[derive(Clone, Copy, Debug)]
pub struct PagedBatch<'a> {
    /// Where the layer is in the pool.
    pub pages: Pages,
    /// A row for each sequence, with the ids of its blocks in order. Those past its length are not read.
    /// Those before a window may be, so they must name blocks that hold no NaN or infinity.
    pub block_tables: Matrix<'a, u32>,
    /// The tokens of each sequence, including this step's. A sequence of length 0 is padding.
    pub lengths: Slice<'a, u32>,
    /// Which rows of the step's matrices belong to each sequence. They are its last tokens.
    pub new_rows: Sequences<'a>,
}

impl PagedBatch<'_> {
    /// The most tokens that a sequence can have.
    pub(super) fn capacity(&self) -> usize {
        let blocks = self.block_tables.shape().columns;
        blocks
            .saturating_mul(self.pages.block_size() as usize)
            .min(MAX_TOKENS)
    }

    /// Refuses a batch unless each of these rows is the one new token of a sequence.
    pub(in crate::ops) fn check_single_tokens(&self, check: Check, rows: usize) -> Result<()> {
        check.that(
            matches!(self.new_rows, Sequences::Equal(count) if count == rows),
            || format!("each sequence has one new token, so `new_rows` must be `Equal({rows})`"),
        )
    }
}

/// Where each sequence's tokens are in a paged cache.
#[gpu]
pub(in crate::ops) struct BlockTables<'a> {
    pub(in crate::ops) pages: Pages,
    ids: Rows<'a, u32>,
    lengths: &'a [u32],
    /// The tokens that a table has room for.
    capacity: u32,
}

#[gpu]
impl BlockTables<'_> {
    pub(in crate::ops) fn length(&self, sequence: u32) -> u32 {
        let length = self.lengths[sequence];
        assert!(
            length <= self.capacity,
            "a sequence is longer than its block table"
        );
        length
    }

    pub(in crate::ops) fn block_of(&self, sequence: u32, token: u32) -> u32 {
        self.ids.data[self.ids.offset(sequence, token / self.pages.block_size())]
    }

    /// Where a token's key and its value start in the pool.
    pub(in crate::ops) fn locate(&self, sequence: u32, head: u32, token: u32) -> [usize; 2] {
        self.locate_in(self.block_of(sequence, token), head, token)
    }

    /// The same, given the token's block.
    pub(in crate::ops) fn locate_in(&self, block: u32, head: u32, token: u32) -> [usize; 2] {
        let token = token % self.pages.block_size();
        [
            self.pages.keys_at(block, head, token),
            self.pages.values_at(block, head, token),
        ]
    }
}

/// What [`BlockTables`] borrows.
pub(in crate::ops) struct Tables<'a> {
    pages: Pages,
    ids: Read<'a, u32>,
    lengths: Slice<'a, u32>,
    capacity: u32,
}

impl<'a> Tables<'a> {
    pub(in crate::ops) fn new(
        check: Check,
        batch: PagedBatch<'a>,
        sequences: usize,
    ) -> Result<Self> {
        check.size(
            "the number of block tables",
            batch.block_tables.shape().rows,
            sequences,
        )?;
        check.size("the number of lengths", batch.lengths.len(), sequences)?;
        Ok(Self {
            pages: batch.pages,
            ids: read(batch.block_tables),
            lengths: batch.lengths,
            capacity: batch.capacity() as u32,
        })
    }

    pub(in crate::ops) fn arg(&self) -> Arg<BlockTables<'_>> {
        Arg::<BlockTables> {
            pages: self.pages,
            ids: self.ids.arg(),
            lengths: &self.lengths,
            capacity: self.capacity,
        }
    }
}
