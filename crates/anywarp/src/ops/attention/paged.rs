//! Writing to a paged cache, and attending to it.

use super::decode::{self, HEADS, LEAST_SHARE, MAX_SPLITS, MERGED_COLUMNS, partial_len};
use super::plain::token_of_block;
use super::plan::{Division, Plan, Tables, check_alike, part_of, read, write};
use super::problem::{BlockTables, MAX_TOKENS, Rows, Starts};
use super::{Attention, Sequences, launch_forward};
use crate::kernel::{Readable, Writable};
use crate::ops::error::Check;
use crate::ops::{Matrix, MatrixMut, Pages, Result};
use crate::prelude::*;
use crate::{AsStream, DeviceAttribute, Slice};

/// The warps of [`decode::split`] that a multiprocessor holds at once.
const RESIDENT_WARPS: usize = 12;
/// A longer share of keys would leave most of the GPU idle while the last warps end.
const LONGEST_SHARE: usize = 512;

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
}

/// Writes the keys and the values of a step's tokens into their places in the pool.
pub fn append<T: Half>(
    on: &(impl AsStream + ?Sized),
    keys: Matrix<T>,
    values: Matrix<T>,
    batch: PagedBatch,
    pool: &mut impl Writable<T>,
) -> Result<()> {
    let (check, pages) = (Check("append"), batch.pages);
    let heads = pages.heads() as usize;
    pages.check_pool(check, pool.as_slice())?;
    check.size(
        "the keys' columns",
        keys.shape().columns,
        heads * pages.head_dim() as usize,
    )?;
    check.narrow("the keys' columns", keys.shape().columns)?;
    check_alike(
        check,
        values.shape(),
        keys.shape(),
        ["the values' rows", "the values' columns"],
    )?;
    let rows = Division::new(check, batch.new_rows, keys.shape().rows)?;
    let tables = Tables::new(check, batch, &rows)?;

    let is_aligned =
        pages.is_aligned(pool.as_slice()) && keys.is_aligned_to(16) && values.is_aligned_to(16);
    let (keys, values) = (read(keys), read(values));
    let kernel = write_heads::select(if is_aligned { 8 } else { 1 });
    let blocks = rows.blocks(check, 1, heads)?;
    Ok(kernel.launch(
        on,
        [keys.arg(), values.arg()],
        rows.arg(),
        tables.arg(),
        pool,
        blocks,
    )?)
}

/// A block has one head of one token. Half of its lanes copy the key, `N` elements at a time.
#[gpu_kernel(block_size = (32, 1), instances = [<f16, 8>, <f16, 1>, <bf16, 8>, <bf16, 1>])]
fn write_heads<T: Half, const N: usize>(
    parts: [Rows<'_, T>; 2],
    starts: Starts<'_>,
    tables: BlockTables<'_>,
    pool: &mut [T],
) {
    launch_dependents();
    grid_dependency_wait();
    let Some((sequence, token, head)) = token_of_block(&starts, tables.pages.heads()) else {
        return;
    };
    let (rows, length) = (starts.rows_of(sequence), tables.length(sequence));
    if length == 0 {
        return;
    }
    assert!(
        rows.end - rows.start <= length,
        "a sequence's length must include its new tokens"
    );
    let (row, part, head_dim) = (rows.start + token, lane_idx() / 16, tables.pages.head_dim());
    let from = parts.map(|rows| rows.head(row, head, head_dim))[part];
    let [key, value] = tables.locate(sequence, head, length - (rows.end - row));
    let to = &mut pool[if part == 0 { key } else { value }..];
    for column in (lane_idx() % 16 * N as u32..head_dim).step_by(16 * N) {
        to.store_vector(column, from.load_vector::<N>(column));
    }
}

/// [`attention`](super::attention) from a step's queries to all that their sequences have in the pool,
/// which [`append`] has brought up to date. For one query in each sequence, use [`decode_attention`].
pub fn paged_attention<T: Half>(
    on: &(impl AsStream + ?Sized),
    queries: Matrix<T>,
    pool: &impl Readable<T>,
    batch: PagedBatch,
    out: MatrixMut<T>,
    options: Attention,
) -> Result<()> {
    let plan = Plan::of_pool(
        Check("paged_attention"),
        queries,
        pool.as_slice(),
        batch,
        options,
    )?;
    launch_forward(on.as_stream(), &plan, out, None)
}

/// [`paged_attention`] for one query in each sequence. It splits long sequences over the whole GPU, and
/// needs a `workspace` of [`decode_workspace_len`] elements that starts at a multiple of 16 bytes.
pub fn decode_attention<T: Half>(
    on: &(impl AsStream + ?Sized),
    queries: Matrix<T>,
    pool: &impl Readable<T>,
    batch: PagedBatch,
    mut out: MatrixMut<T>,
    workspace: &mut impl Writable<f32>,
    options: Attention,
) -> Result<()> {
    let (stream, check) = (on.as_stream(), Check("decode_attention"));
    let rows = queries.shape().rows;
    check.that(
        matches!(batch.new_rows, Sequences::Equal(count) if count == rows),
        || format!("each sequence has one query, so `new_rows` must be `Equal({rows})`"),
    )?;
    let plan = Plan::of_pool(check, queries, pool.as_slice(), batch, options)?;
    plan.check_like_queries(out.shape(), ["the output's rows", "the output's columns"])?;
    let split = Split::new(&stream.device(), batch, plan.query_heads())?;
    let mut partials = part_of(check, workspace, split.workspace_len)?;
    check.that(partials.address().is_multiple_of(16), || {
        "the workspace must start at a multiple of 16 bytes".into()
    })?;
    let Some((_, width)) = plan.tiling(stream, &[])? else {
        return launch_forward(stream, &plan, out, None);
    };

    let blocks = check.narrow("the number of blocks", split.warps * split.count as usize)?;
    let heads = check.narrow("the number of heads in all rows", rows * plan.query_heads())?;
    // SAFETY: the plan has checked the pool's size and alignment.
    unsafe {
        decode::split::select(width / 64).launch(
            stream,
            plan.problem(),
            &mut partials,
            split.count,
            blocks,
        )?
    };
    let grid = (heads, plan.column_blocks(MERGED_COLUMNS));
    Ok(decode::merge::select(MAX_SPLITS as usize / 32).launch(
        stream,
        plan.problem(),
        &partials,
        split.count,
        write(&mut out).arg(),
        grid,
    )?)
}

/// The elements of the workspace of [`decode_attention`], for queries with this many heads. It depends
/// on the batch's shapes, and not on what its tables and lengths hold.
pub fn decode_workspace_len(
    device: &Device,
    batch: PagedBatch,
    query_heads: usize,
) -> Result<usize> {
    Ok(Split::new(device, batch, query_heads)?.workspace_len)
}

/// How each sequence's keys are split.
struct Split {
    count: u32,
    /// Those that one split of all sequences takes.
    warps: usize,
    workspace_len: usize,
}

impl Split {
    fn new(device: &Device, batch: PagedBatch, query_heads: usize) -> Result<Self> {
        let multiprocessors = device
            .info()
            .attribute(DeviceAttribute::MULTIPROCESSOR_COUNT)
            .map_err(crate::Error::from)? as usize;
        let (sequences, key_heads) = (batch.lengths.len(), batch.pages.heads().max(1) as usize);
        let parts = (query_heads / key_heads).div_ceil(HEADS as usize);
        let warps = sequences.saturating_mul(key_heads * parts);
        let filling = multiprocessors * RESIDENT_WARPS / warps.max(1);
        let count = filling.max(batch.capacity().div_ceil(LONGEST_SHARE));
        let count = count
            .min(batch.capacity() / LEAST_SHARE as usize)
            .clamp(1, MAX_SPLITS as usize);
        let of_head = count * partial_len(batch.pages.head_dim());
        Ok(Self {
            count: count as u32,
            warps,
            workspace_len: sequences
                .saturating_mul(query_heads)
                .saturating_mul(of_head),
        })
    }
}
