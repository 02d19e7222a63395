//! What every attention kernel is given: where the rows of each sequence are, and which keys each
//! query sees.

use std::ops::Range;

use super::batch::BlockTables;
use crate::ops::rows::Rows;
use crate::prelude::*;

/// How the rows of a matrix are divided among sequences.
#[gpu]
pub(super) struct Starts<'a> {
    /// Without one, each sequence has `each` rows.
    pub(super) table: Option<&'a [u32]>,
    pub(super) each: u32,
    pub(super) sequences: u32,
    /// Those of the whole matrix.
    pub(super) rows: u32,
}

#[gpu]
impl Starts<'_> {
    fn start(&self, sequence: u32) -> u32 {
        self.table
            .map_or(sequence * self.each, |table| table[sequence])
    }

    pub(super) fn rows_of(&self, sequence: u32) -> Range<u32> {
        let (start, end) = (self.start(sequence), self.start(sequence + 1));
        assert!(
            start <= end && end <= self.rows,
            "the starts of the sequences must ascend, and lie within the matrix"
        );
        start..end
    }

    pub(super) fn slots(&self, tile: u32) -> u32 {
        slots(self.rows, self.sequences, self.table.is_some(), tile)
    }

    /// The sequence of the tile in a slot, and the tile's first row within that sequence.
    ///
    /// With a table, the tiles of sequence `s` take the slots from `start(s) / tile + s` on. That leaves at
    /// most one slot empty for each sequence, and the host need not know the lengths to count the slots.
    pub(super) fn tile_in(&self, slot: u32, tile: u32) -> Option<(u32, u32)> {
        if self.table.is_none() {
            let tiles = self.each.div_ceil(tile).max(1);
            return Some((slot / tiles, slot % tiles * tile));
        }
        let first_slot = |sequence| self.start(sequence) / tile + sequence;
        let (mut sequence, mut count) = (0, self.sequences);
        while count > 1 {
            if first_slot(sequence + count / 2) <= slot {
                sequence += count / 2;
            }
            count -= count / 2;
        }
        let rows = self.rows_of(sequence);
        let index = slot.checked_sub(rows.start / tile + sequence)?;
        (index < (rows.end - rows.start).div_ceil(tile)).then_some((sequence, index * tile))
    }
}

/// The number of slots that [`Starts::tile_in`] uses.
#[gpu]
pub(super) fn slots(rows: u32, sequences: u32, has_table: bool, tile: u32) -> u32 {
    match has_table {
        true => rows / tile + sequences,
        false => (rows / sequences.max(1)).div_ceil(tile) * sequences,
    }
}

#[gpu]
pub(super) enum KeyPlaces<'a> {
    Rows(Starts<'a>),
    /// The data of the keys and of the values is then the pool.
    Paged(BlockTables<'a>),
}

#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Heads {
    pub(super) of_keys: u32,
    /// The heads of queries that share one of keys.
    pub(super) group: u32,
    pub(super) dim: u32,
}

#[gpu]
pub(super) struct Problem<'a, T> {
    pub(super) queries: Rows<'a, T>,
    pub(super) keys: Rows<'a, T>,
    pub(super) values: Rows<'a, T>,
    pub(super) query_starts: Starts<'a>,
    pub(super) key_places: KeyPlaces<'a>,
    pub(super) heads: Heads,
    /// How many keys before and after its own position a query sees.
    pub(super) reach: [i32; 2],
    pub(super) scale: f32,
}

#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Sequence {
    pub(super) index: u32,
    pub(super) first_query: u32,
    pub(super) first_key: u32,
    /// It has a row for each query, and a column for each key.
    pub(super) band: Band,
}

#[gpu]
impl<T> Problem<'_, T> {
    pub(super) fn sequence(&self, index: u32) -> Sequence {
        let queries = self.query_starts.rows_of(index);
        let keys = match &self.key_places {
            KeyPlaces::Rows(starts) => starts.rows_of(index),
            KeyPlaces::Paged(tables) => 0..tables.length(index),
        };
        let (rows, columns) = (queries.end - queries.start, keys.end - keys.start);
        // The queries are the last tokens.
        let position = columns as i32 - rows as i32;
        Sequence {
            index,
            first_query: queries.start,
            first_key: keys.start,
            band: Band {
                rows,
                columns,
                first: position - self.reach[0],
                last: position + self.reach[1],
            },
        }
    }

    /// Where one head of a token starts in the data of the keys, and in that of the values.
    pub(super) fn locate(&self, sequence: Sequence, head: u32, token: u32) -> [usize; 2] {
        let (row, column) = (sequence.first_key + token, head * self.heads.dim);
        match &self.key_places {
            KeyPlaces::Rows(_) => [
                self.keys.offset(row, column),
                self.values.offset(row, column),
            ],
            KeyPlaces::Paged(tables) => tables.locate(sequence.index, head, token),
        }
    }

    /// Where the backward pass keeps the two numbers of a query's head: the offset of its weights, and
    /// its `delta`.
    pub(super) fn statistics_at(&self, row: u32, head: u32) -> usize {
        2 * (head as usize * self.query_starts.rows as usize + row as usize)
    }

    /// The factor that makes a product of a query and a key a power of two.
    pub(super) fn scale_for_exp2(&self) -> f32 {
        self.scale * std::f32::consts::LOG2_E
    }
}

/// What the backward pass is given beside the problem.
#[gpu]
pub(super) struct Gradient<'a, T> {
    pub(super) out: Rows<'a, T>,
    pub(super) log_sums: Rows<'a, f32>,
    pub(super) of_out: Rows<'a, T>,
}

#[gpu]
impl<T> Gradient<'_, T> {
    /// A weight is two to the power of this plus its scaled score.
    pub(super) fn offset_of(&self, row: u32, head: u32) -> f32 {
        let log_sum = self.log_sums.data[self.log_sums.offset(head, row)];
        -log_sum.max(LOWEST_SCORE) * std::f32::consts::LOG2_E
    }
}

/// The most rows or tokens, and the longest reach. Sums of three such numbers fit an `i32`.
pub(super) const MAX_TOKENS: usize = 1 << 29;

/// The elements of a matrix of scores that count: in row `r`, the columns from `r + first` to
/// `r + last` that exist.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Band {
    pub(super) rows: u32,
    pub(super) columns: u32,
    first: i32,
    last: i32,
}

#[gpu]
impl Band {
    pub(super) fn transposed(self) -> Self {
        Self {
            rows: self.columns,
            columns: self.rows,
            first: -self.last,
            last: -self.first,
        }
    }

    /// The columns that count in any of `count` rows. The range is not inverted.
    pub(super) fn columns_of(self, row: u32, count: u32) -> Range<u32> {
        let within = |column: i32| column.max(0).min(self.columns as i32) as u32;
        within(row as i32 + self.first)..within((row + count) as i32 + self.last)
    }

    /// Whether every element of a tile counts.
    pub(super) fn covers(self, row: u32, rows: u32, column: u32, columns: u32) -> bool {
        (self.columns_of(row + rows - 1, 1).start <= column)
            & (column + columns <= self.columns_of(row, 1).end)
    }
}

/// Stands for the greatest of no scores. Unlike minus infinity, it can be subtracted from itself.
#[gpu]
pub(super) const LOWEST_SCORE: f32 = -1e30;
