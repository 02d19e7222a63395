//! Checks the arguments of attention, and turns them into the kernels' parameters.

use super::paged::PagedBatch;
use super::problem::{
    BlockTables, Heads, KeyPlaces, MAX_TOKENS, Problem, Rows, RowsMut, Starts, slots,
};
use super::ring::HeadMap;
use super::{Attention, Mask, Qkv, Sequences};
use crate::kernel::{Plain, Writable};
use crate::ops::error::Check;
use crate::ops::{Matrix, MatrixMut, MatrixShape, Pages, Result};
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
            keys: Read {
                data: pool,
                stride: 0,
            },
            values: Read {
                data: pool,
                stride: 0,
            },
            key_places: Places::Paged(Tables::new(check, batch, &query_starts)?),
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

    /// If the tensor cores can be used with these other matrices: whether by `wgmma`, and the size to
    /// which a head is padded.
    pub(super) fn tiling(
        &self,
        stream: &Stream,
        others: &[Matrix<T>],
    ) -> Result<Option<(bool, usize)>> {
        let sm = stream
            .device()
            .info()
            .compute_capability()
            .map_err(crate::Error::from)?
            .sm();
        let head_dim = self.heads.dim as usize;
        let is_aligned = self.is_aligned
            && head_dim.is_multiple_of(8)
            && others.iter().all(|it| it.is_aligned_to(16));
        let width = [64, 128, 256].into_iter().find(|&width| head_dim <= width);
        Ok(width
            .filter(|_| sm >= 80 && is_aligned)
            .map(|width| (sm == 90, width)))
    }

    /// Maps of the keys and the values, where they are matrices.
    pub(super) fn key_maps<const R: usize, const D: usize>(
        &self,
        wgmma: bool,
    ) -> Result<[Option<HeadMap<'a, T, R, D>>; 2]> {
        let Places::Rows(starts) = &self.key_places else {
            return Ok([None, None]);
        };
        self.maps(
            [&self.keys, &self.values],
            wgmma,
            self.heads.of_keys as usize,
            starts.rows,
        )
    }

    /// Maps of the queries, and of another matrix of their shape.
    pub(super) fn query_maps<const R: usize, const D: usize>(
        &self,
        wgmma: bool,
        other: &Read<'a, T>,
    ) -> Result<[Option<HeadMap<'a, T, R, D>>; 2]> {
        self.maps(
            [&self.queries, other],
            wgmma,
            self.query_heads(),
            self.query_starts.rows,
        )
    }

    fn maps<const R: usize, const D: usize>(
        &self,
        [first, second]: [&Read<'a, T>; 2],
        wgmma: bool,
        heads: usize,
        rows: u32,
    ) -> Result<[Option<HeadMap<'a, T, R, D>>; 2]> {
        let (rows, dim) = (rows as usize, self.heads.dim as usize);
        let map = |it: &Read<'a, T>| {
            let make = || HeadMap::with_strides(it.data, [heads, rows, dim], [dim, it.stride, 1]);
            (wgmma && rows >= R).then(make).transpose()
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
    sequences: u32,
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
        let is_empty = self.sequences == 0 || self.rows == 0;
        let slots = if is_empty {
            0
        } else {
            slots(self.rows, self.sequences, tile)
        };
        check.narrow("the number of blocks", slots as usize * heads)
    }
}

/// What [`BlockTables`] borrows.
pub(super) struct Tables<'a> {
    pages: Pages,
    ids: Read<'a, u32>,
    lengths: Slice<'a, u32>,
    capacity: u32,
}

impl<'a> Tables<'a> {
    pub(super) fn new(check: Check, batch: PagedBatch<'a>, rows: &Division) -> Result<Self> {
        let sequences = rows.sequences as usize;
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

    pub(super) fn arg(&self) -> Arg<BlockTables<'_>> {
        Arg::<BlockTables> {
            pages: self.pages,
            ids: self.ids.arg(),
            lengths: &self.lengths,
            capacity: self.capacity,
        }
    }
}

/// What [`Rows`] borrows.
pub(super) struct Read<'a, T: Plain> {
    data: Slice<'a, T>,
    stride: usize,
}

pub(super) fn read<T: Plain>(matrix: Matrix<'_, T>) -> Read<'_, T> {
    Read {
        data: matrix.data(),
        stride: matrix.shape().stride,
    }
}

impl<T: Plain> Read<'_, T> {
    pub(super) fn arg(&self) -> Arg<Rows<'_, T>> {
        Arg::<Rows<T>> {
            data: &self.data,
            stride: self.stride,
        }
    }
}

/// What [`RowsMut`] borrows.
pub(super) struct Write<'a, T: Plain> {
    data: SliceMut<'a, T>,
    stride: usize,
}

pub(super) fn write<'a, T: Plain>(matrix: &'a mut MatrixMut<T>) -> Write<'a, T> {
    Write {
        stride: matrix.shape().stride,
        data: matrix.data_mut(),
    }
}

impl<T: Plain> Write<'_, T> {
    pub(super) fn arg(&mut self) -> Arg<RowsMut<'_, T>> {
        Arg::<RowsMut<T>> {
            data: &mut self.data,
            stride: self.stride,
        }
    }
}
