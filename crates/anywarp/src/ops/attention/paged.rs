//! Writing to a paged cache, and attending to it.

use super::batch::{BlockTables, PagedBatch, Tables};
use super::decode::{self, HEADS, MAX_SPLITS, MERGED_COLUMNS, MERGING_WARPS, STEP};
use super::partial::record_len;
use super::plain::token_of_block;
use super::plan::{Division, Plan, check_alike, part_of};
use super::problem::Starts;
use super::{Attention, launch_forward};
use crate::AsStream;
use crate::kernel::{Readable, Writable};
use crate::ops::device::multiprocessors;
use crate::ops::error::Check;
use crate::ops::rows::{Rows, read, write};
use crate::ops::{Matrix, MatrixMut, Result};
use crate::prelude::*;

/// A block with more steps would leave most of the GPU idle while the last ones end.
const MOST_STEPS: usize = 32;
/// A split of so few tokens would save less time than a second kernel takes.
const FEW_TOKENS: usize = 512;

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
    let tables = Tables::new(check, batch, rows.sequences as usize)?;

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
/// needs a `workspace` of [`decode_workspace_len`] elements that starts at a multiple of 16 bytes. If the
/// block tables are short, it is one launch, and the workspace may be empty.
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
    batch.check_single_tokens(check, rows)?;
    let plan = Plan::of_pool(check, queries, pool.as_slice(), batch, options)?;
    plan.check_like_queries(out.shape(), ["the output's rows", "the output's columns"])?;
    let split = Split::new(&stream.device(), batch, plan.query_heads())?;
    let mut partials = part_of(check, workspace, split.workspace_len)?;
    check.that(partials.address().is_multiple_of(16), || {
        "the workspace must start at a multiple of 16 bytes".into()
    })?;
    let Some(width) = plan.padded_head(&[out.as_matrix()]) else {
        return launch_forward(stream, &plan, out, None);
    };

    let blocks = check.narrow("the number of blocks", split.blocks * split.count as usize)?;
    let records = split.warps * plan.heads.group.min(HEADS) as usize;
    let shared_bytes = records * record_len(plan.heads.dim) * size_of::<f32>();
    let grid = Grid::new(blocks).shared(shared_bytes as u32);
    let (problem, mut out) = (plan.problem(), write(&mut out));
    let kernel = decode::split::select(width / 64, split.warps);
    // SAFETY: the sizes and the alignment of all the memory have been checked.
    unsafe { kernel.launch_on(stream, grid, problem, &mut partials, split.count, out.arg())? };
    if split.count == 1 {
        return Ok(());
    }
    let heads = check.narrow("the number of heads in all rows", rows * plan.query_heads())?;
    let grid = (heads, plan.column_blocks(MERGED_COLUMNS));
    let kernel = decode::merge::select(MERGING_WARPS);
    // SAFETY: likewise.
    Ok(unsafe { kernel.launch(stream, problem, &partials, split.count, out.arg(), grid) }?)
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

/// How each sequence's keys are split among blocks.
struct Split {
    count: u32,
    /// Those of a block.
    warps: usize,
    /// Those that one split of all sequences takes.
    blocks: usize,
    workspace_len: usize,
}

impl Split {
    fn new(device: &Device, batch: PagedBatch, query_heads: usize) -> Result<Self> {
        let (sequences, key_heads) = (batch.lengths.len(), batch.pages.heads().max(1) as usize);
        let parts = (query_heads / key_heads).div_ceil(HEADS as usize);
        let blocks = sequences.saturating_mul(key_heads * parts);
        let head_dim = batch.pages.head_dim();
        // The registers allow so many blocks on a multiprocessor.
        let (warps, resident) = match head_dim {
            ..=64 => (8, 3),
            65..=128 => (4, 3),
            _ => (4, 2),
        };
        let steps = batch.capacity().div_ceil(warps * STEP as usize);
        let filling = multiprocessors(device)? as usize * resident / blocks.max(1);
        let count = match batch.capacity() <= FEW_TOKENS {
            true => 1,
            false => filling
                .clamp(steps.div_ceil(MOST_STEPS), steps)
                .min(MAX_SPLITS),
        };
        let of_head = if count == 1 {
            0
        } else {
            count * record_len(head_dim)
        };
        Ok(Self {
            count: count as u32,
            warps,
            blocks,
            workspace_len: sequences
                .saturating_mul(query_heads)
                .saturating_mul(of_head),
        })
    }
}
