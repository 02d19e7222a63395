//! Checks the arguments of attention, and turns them into the kernels' parameters.

use super::batch::{PagedBatch, Tables};
use super::problem::{Heads, KeyPlaces, MAX_TOKENS, Problem, Starts, slots};
use super::ring::HeadMap;
use super::schedule::Schedule;
use super::tiles::BLOCK_ROWS;
use super::{Attention, Mask, Qkv, Sequences};
use crate::kernel::Writable;
use crate::ops::device::multiprocessors;
use crate::ops::error::Check;
use crate::ops::rows::{Read, read};
use crate::ops::{Matrix, MatrixShape, Result};
use crate::prelude::*;
use crate::{Slice, SliceMut};

/// The most columns of a matrix, which keeps every column and every grid's height in range.
const MAX_COLUMNS: usize = 1 << 23;

/// Arguments that agree with each other.
pub(super) struct Plan<'a, T: Half> {
    check: Check,
    queries: Read<'a, T>,
    keys: Read<'a, T>,
    values: Read<'a, T>,
    query_starts: Division<'a>,
    key_places: Places<'a>,
    pub(super) heads: Heads,
    reach: [i32; 2],
    scale: f32,
    /// Whether each head of the inputs starts and ends at a multiple of 16 bytes.
    is_aligned: bool,
}

enum Places<'a> {
    Rows(Division<'a>),
    Paged(Tables<'a>),
}

impl<'a, T: Half> Plan<'a, T> {
    pub(super) fn of_matrices(
        check: Check,
        inputs: Qkv<'a, T>,
        options: Attention,
    ) -> Result<Self> {
        let Qkv {
            queries,
            keys,
            values,
            ..
        } = inputs;
        check_alike(
            check,
            values.shape(),
            keys.shape(),
            ["the values' rows", "the values' columns"],
        )?;
        let query_starts = Division::new(check, inputs.query_rows, queries.shape().rows)?;
        let key_starts = Division::new(check, inputs.key_rows, keys.shape().rows)?;
        let sequences = [&key_starts, &query_starts].map(|it| it.sequences as usize);
        check.size(
            "the number of the keys' sequences",
            sequences[0],
            sequences[1],
        )?;
        Ok(Self {
            check,
            heads: heads(
                check,
                queries.shape().columns,
                keys.shape().columns,
                options.head_dim,
            )?,
            reach: reach(check, options.mask)?,
            scale: scale(check, options.scale)?,
            is_aligned: [queries, keys, values]
                .iter()
                .all(|it| it.is_aligned_to(16)),
            queries: read(queries),
            keys: read(keys),
            values: read(values),
            query_starts,
            key_places: Places::Rows(key_starts),
        })
    }

    pub(super) fn of_pool(
        check: Check,
        queries: Matrix<'a, T>,
        pool: Slice<'a, T>,
        batch: PagedBatch<'a>,
        options: Attention,
    ) -> Result<Self> {
        let pages = batch.pages;
        pages.check_pool(check, pool)?;
        check.size("the head size", options.head_dim, pages.head_dim() as usize)?;
        let query_starts = Division::new(check, batch.new_rows, queries.shape().rows)?;
        let key_columns = pages.heads() as usize * options.head_dim;
        Ok(Self {
            check,
            heads: heads(
                check,
                queries.shape().columns,
                key_columns,
                options.head_dim,
            )?,
            reach: reach(check, options.mask)?,
            scale: scale(check, options.scale)?,
            is_aligned: queries.is_aligned_to(16) && pages.is_aligned(pool),
            queries: read(queries),
            keys: Read::flat(pool),
            values: Read::flat(pool),
            key_places: Places::Paged(Tables::new(check, batch, query_starts.sequences as usize)?),
            query_starts,
        })
    }

    pub(super) fn problem(&self) -> Arg<Problem<'_, T>> {
        Arg::<Problem<T>> {
            queries: self.queries.arg(),
            keys: self.keys.arg(),
            values: self.values.arg(),
            query_starts: self.query_starts.arg(),
            key_places: match &self.key_places {
                Places::Rows(starts) => Arg::<KeyPlaces>::Rows(starts.arg()),
                Places::Paged(tables) => Arg::<KeyPlaces>::Paged(tables.arg()),
            },
            heads: self.heads,
            reach: self.reach,
            scale: self.scale,
        }
    }

    pub(super) fn query_heads(&self) -> usize {
        (self.heads.of_keys * self.heads.group) as usize
    }

    pub(super) fn check_like_queries(
        &self,
        shape: MatrixShape,
        names: [&'static str; 2],
    ) -> Result<()> {
        self.check
            .size(names[0], shape.rows, self.query_starts.rows as usize)?;
        self.check.size(
            names[1],
            shape.columns,
            self.query_heads() * self.heads.dim as usize,
        )
    }

    pub(super) fn check_log_sums(&self, shape: MatrixShape) -> Result<()> {
        self.check
            .size("the rows of `log_sums`", shape.rows, self.query_heads())?;
        self.check.size(
            "the columns of `log_sums`",
            shape.columns,
            self.query_starts.rows as usize,
        )
    }

    /// The size to which the tensor cores' kernels pad a head, if they take the inputs and these others.
    pub(super) fn padded_head(&self, others: &[Matrix<T>]) -> Option<usize> {
        let head_dim = self.heads.dim as usize;
        let is_aligned = self.is_aligned
            && head_dim.is_multiple_of(8)
            && others.iter().all(|it| it.is_aligned_to(16));
        let mut widths = [64, 128, 256].into_iter();
        widths.find(|&width| is_aligned && head_dim <= width)
    }

    /// How the forward pass shares its tiles among blocks.
    pub(super) fn schedule(&self, device: &Device) -> Result<Schedule> {
        let is_uniform = self.query_starts.table.is_none()
            && matches!(&self.key_places, Places::Rows(starts) if starts.table.is_none());
        let is_causal = self.reach == reach(self.check, Mask::Causal)?;
        let [tiles, pairs] = [1, 2].map(|tiles| self.query_blocks(tiles * BLOCK_ROWS));
        Ok(Schedule::new(
            [tiles?, pairs?],
            multiprocessors(device)?,
            is_causal,
            is_uniform,
        ))
    }

    /// Maps of the keys and the values, where they are matrices.
    pub(super) fn key_maps<const R: usize, const D: usize>(
        &self,
        sm: u32,
    ) -> Result<[Option<HeadMap<'a, T, R, D>>; 2]> {
        let Places::Rows(starts) = &self.key_places else {
            return Ok([None, None]);
        };
        self.maps(
            [&self.keys, &self.values],
            sm,
            self.heads.of_keys as usize,
            starts.rows,
        )
    }

    /// Maps of the queries, and of another matrix of their shape.
    pub(super) fn query_maps<const R: usize, const D: usize>(
        &self,
        sm: u32,
        other: &Read<'a, T>,
    ) -> Result<[Option<HeadMap<'a, T, R, D>>; 2]> {
        self.maps(
            [&self.queries, other],
            sm,
            self.query_heads(),
            self.query_starts.rows,
        )
    }

    fn maps<const R: usize, const D: usize>(
        &self,
        [first, second]: [&Read<'a, T>; 2],
        sm: u32,
        heads: usize,
        rows: u32,
    ) -> Result<[Option<HeadMap<'a, T, R, D>>; 2]> {
        let (rows, dim) = (rows as usize, self.heads.dim as usize);
        let map = |it: &Read<'a, T>| {
            let make = || HeadMap::with_strides(it.data, [heads, rows, dim], [dim, it.stride, 1]);
            (sm == 90 && rows >= R).then(make).transpose()
        };
        Ok([map(first)?, map(second)?])
    }

    /// The blocks of a kernel that gives each a tile of queries of one head.
    pub(super) fn query_blocks(&self, tile: u32) -> Result<u32> {
        self.query_starts
            .blocks(self.check, tile, self.query_heads())
    }

    pub(super) fn key_blocks(&self, tile: u32) -> Result<u32> {
        match &self.key_places {
            Places::Rows(starts) => starts.blocks(self.check, tile, self.heads.of_keys as usize),
            Places::Paged(_) => Ok(0),
        }
    }

    /// How many blocks share a head, if each writes this many of its elements.
    pub(super) fn column_blocks(&self, columns: u32) -> u32 {
        self.heads.dim.div_ceil(columns)
    }
}

fn heads(check: Check, query_columns: usize, key_columns: usize, head_dim: usize) -> Result<Heads> {
    let divides = |part: usize, whole: usize| whole != 0 && whole.is_multiple_of(part);
    check.that(divides(head_dim, key_columns) && divides(key_columns, query_columns), || {
        format!(
            "the keys' {key_columns} columns must be whole heads of {head_dim}, and the queries' {query_columns} a multiple of those"
        )
    })?;
    check.that(query_columns <= MAX_COLUMNS, || {
        format!("the queries must have at most 2^23 columns, but have {query_columns}")
    })?;
    Ok(Heads {
        of_keys: (key_columns / head_dim) as u32,
        group: (query_columns / key_columns) as u32,
        dim: head_dim as u32,
    })
}

fn reach(check: Check, mask: Mask) -> Result<[i32; 2]> {
    let reach = match mask {
        Mask::Full => [MAX_TOKENS; 2],
        Mask::Causal => [MAX_TOKENS, 0],
        Mask::Window(0) => return Err(check.refuse("a window must have at least one token".into())),
        Mask::Window(size) => [MAX_TOKENS.min(size - 1), 0],
    };
    Ok(reach.map(|tokens| tokens as i32))
}

fn scale(check: Check, scale: f32) -> Result<f32> {
    check.that((1e-8..=1e8).contains(&scale), || {
        format!("the scale must be from 1e-8 to 1e8, but is {scale}")
    })?;
    Ok(scale)
}

pub(super) fn check_alike(
    check: Check,
    found: MatrixShape,
    expected: MatrixShape,
    names: [&'static str; 2],
) -> Result<()> {
    check.size(names[0], found.rows, expected.rows)?;
    check.size(names[1], found.columns, expected.columns)
}

/// The first `len` elements of a workspace.
pub(super) fn part_of(
    check: Check,
    workspace: &mut impl Writable<f32>,
    len: usize,
) -> Result<SliceMut<'_, f32>> {
    let workspace = workspace.as_slice_mut();
    check.that(len <= workspace.len(), || {
        format!(
            "the workspace must have {len} elements, but has {}",
            workspace.len()
        )
    })?;
    Ok(workspace.into_slice(..len))
}

/// What [`Starts`] borrows.
pub(super) struct Division<'a> {
    table: Option<Slice<'a, u32>>,
    pub(super) sequences: u32,
    rows: u32,
}

impl<'a> Division<'a> {
    pub(super) fn new(check: Check, sequences: Sequences<'a>, rows: usize) -> Result<Self> {
        let (table, sequences) = match sequences {
            Sequences::Equal(count) => {
                check.that(rows.is_multiple_of(count), || {
                    format!("{rows} rows are not {count} equal sequences")
                })?;
                (None, count)
            }
            Sequences::Ragged(starts) => {
                check.that(!starts.is_empty(), || {
                    "the starts must end with the end of the last sequence".into()
                })?;
                (Some(starts), starts.len() - 1)
            }
        };
        check.that(rows.max(sequences) <= MAX_TOKENS, || {
            format!("there may be 2^29 rows and sequences, but there are {rows} and {sequences}")
        })?;
        Ok(Self {
            table,
            sequences: sequences as u32,
            rows: rows as u32,
        })
    }

    pub(super) fn arg(&self) -> Arg<Starts<'_>> {
        Arg::<Starts> {
            table: self.table.as_ref().map(|table| table as _),
            each: self.rows.checked_div(self.sequences).unwrap_or(0),
            sequences: self.sequences,
            rows: self.rows,
        }
    }

    /// One block for each head of each slot.
    pub(super) fn blocks(&self, check: Check, tile: u32, heads: usize) -> Result<u32> {
        let slots = match self.sequences == 0 || self.rows == 0 {
            true => 0,
            false => slots(self.rows, self.sequences, self.table.is_some(), tile),
        };
        check.narrow("the number of blocks", slots as usize * heads)
    }
}
