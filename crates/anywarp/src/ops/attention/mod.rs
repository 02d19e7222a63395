//! Attention over matrices and over paged caches.
//!
//! `plan` checks the arguments, and describes them to the kernels as a `problem`. Three families of
//! kernels take that:
//!
//! | files | for |
//! |---|---|
//! | `forward`, `backward`, both made of `ring` and `tiles` | Many queries, on the tensor cores of sm_80 and later |
//! | `decode` | One query for each sequence, likewise |
//! | `plain` | All other GPUs, sizes and alignments |

mod backward;
mod decode;
mod forward;
mod paged;
mod plain;
mod plan;
mod problem;
mod ring;
mod tiles;

pub use self::paged::{
    PagedBatch, append, decode_attention, decode_workspace_len, paged_attention,
};
use self::plan::{Plan, read, write};
use self::problem::Gradient;
use self::tiles::BLOCK_ROWS;
use super::error::Check;
use super::{Matrix, MatrixMut, Result};
use crate::kernel::Writable;
use crate::prelude::*;
use crate::{AsStream, Slice};

/// Which keys a query sees. A sequence's queries are its last tokens, so with 10 keys the last of 4
/// queries is at position 9. A query that sees no key gives zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mask {
    /// All of its sequence's.
    Full,
    /// Those up to its own position.
    Causal,
    /// The last this many of those, which include its own.
    Window(usize),
}

/// How attention is computed. The numbers of heads follow from the matrices' columns. If the keys
/// have fewer heads than the queries, adjacent heads of the queries share one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    /// The elements in a head.
    pub head_dim: usize,
    /// Which keys a query sees.
    pub mask: Mask,
    /// The positive factor of each product of a query and a key.
    pub scale: f32,
}

impl Attention {
    /// With the usual scale, one over the root of `head_dim`.
    pub fn new(head_dim: usize, mask: Mask) -> Self {
        let scale = (head_dim as f32).sqrt().recip();
        Self {
            head_dim,
            mask,
            scale,
        }
    }
}

/// How the rows of a matrix are divided among sequences.
#[derive(Clone, Copy, Debug)]
pub enum Sequences<'a> {
    /// This many, of equal length.
    Equal(usize),
    /// The first row of each, and then the end of the last. They are read when the kernel runs. Rows
    /// outside them are ignored, and not written.
    Ragged(Slice<'a, u32>),
}

/// The inputs of attention. Each matrix has a row for each token, which holds its heads side by side.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Qkv<'a, T: Half> {
    pub queries: Matrix<'a, T>,
    pub keys: Matrix<'a, T>,
    pub values: Matrix<'a, T>,
    /// The sequences of the queries.
    pub query_rows: Sequences<'a>,
    /// Those of the keys and the values.
    pub key_rows: Sequences<'a>,
}

impl<'a, T: Half> Qkv<'a, T> {
    /// Sequences that have as many keys as queries.
    pub fn new([queries, keys, values]: [Matrix<'a, T>; 3], sequences: Sequences<'a>) -> Self {
        Self {
            queries,
            keys,
            values,
            query_rows: sequences,
            key_rows: sequences,
        }
    }
}

/// What [`attention`] gave, and the gradient of the loss for that.
#[derive(Clone, Copy, Debug)]
pub struct AttentionResult<'a, T: Half> {
    /// The output.
    pub out: Matrix<'a, T>,
    /// The logarithms of the softmax's denominators.
    pub log_sums: Matrix<'a, f32>,
    /// The gradient for `out`.
    pub gradient: Matrix<'a, T>,
}

/// Flash attention: `out = softmax(scale * queries * transpose(keys)) * values`, for each head of each
/// sequence. `out` has the shape of the queries.
///
/// `log_sums` has a row for each head and a column for each query. It gets the logarithms of the
/// softmax's denominators, which [`attention_backward`] needs.
pub fn attention<T: Half>(
    on: &(impl AsStream + ?Sized),
    inputs: Qkv<T>,
    out: MatrixMut<T>,
    log_sums: Option<MatrixMut<f32>>,
    options: Attention,
) -> Result<()> {
    let plan = Plan::of_matrices(Check("attention"), inputs, options)?;
    launch_forward(on.as_stream(), &plan, out, log_sums)
}

fn launch_forward<T: Half>(
    stream: &Stream,
    plan: &Plan<T>,
    mut out: MatrixMut<T>,
    mut log_sums: Option<MatrixMut<f32>>,
) -> Result<()> {
    plan.check_like_queries(out.shape(), ["the output's rows", "the output's columns"])?;
    if let Some(log_sums) = &log_sums {
        plan.check_log_sums(log_sums.shape())?;
    }
    let tiling = plan.tiling(stream, &[out.as_matrix()])?;
    let (problem, mut out) = (plan.problem(), write(&mut out));
    let mut log_sums = log_sums.as_mut().map(write);
    let (out, log_sums) = (out.arg(), log_sums.as_mut().map(|it| it.arg()));
    let Some((wgmma, width)) = tiling else {
        let grid = (plan.query_blocks(1)?, plan.column_blocks(plain::COLUMNS));
        return Ok(
            plain::forward::select(plain::SUMS).launch(stream, problem, out, log_sums, grid)?
        );
    };
    macro_rules! launch {
        ($width:literal, $keys:literal) => {{
            let (maps, blocks) = (
                plan.key_maps::<$keys, $width>(wgmma)?,
                plan.query_blocks(BLOCK_ROWS)?,
            );
            let kernel = forward::forward::select(wgmma, $width / 2, $keys / 2);
            // SAFETY: the plan has checked the sizes and the alignment.
            unsafe { kernel.launch(stream, problem, maps, out, log_sums, blocks)? }
        }};
    }
    match (wgmma, width) {
        (true, 64) => launch!(64, 128),
        (true, 128) => launch!(128, 128),
        (true, _) => launch!(256, 64),
        (false, 64) => launch!(64, 64),
        (false, 128) => launch!(128, 64),
        (false, _) => launch!(256, 16),
    }
    Ok(())
}

/// The gradients of [`attention`] for the queries, the keys and the values, which have their shapes.
/// They are the same in every run.
///
/// `workspace` needs two elements for each head of each query.
pub fn attention_backward<T: Half>(
    on: &(impl AsStream + ?Sized),
    inputs: Qkv<T>,
    result: AttentionResult<T>,
    mut gradients: [MatrixMut<T>; 3],
    workspace: &mut impl Writable<f32>,
    options: Attention,
) -> Result<()> {
    let (stream, check) = (on.as_stream(), Check("attention_backward"));
    let plan = Plan::of_matrices(check, inputs, options)?;
    let [of_queries, of_keys, of_values] = gradients.each_ref().map(MatrixMut::as_matrix);
    plan.check_like_queries(
        result.out.shape(),
        ["the output's rows", "the output's columns"],
    )?;
    plan.check_log_sums(result.log_sums.shape())?;
    let names = ["a gradient's rows", "a gradient's columns"];
    plan.check_like_queries(result.gradient.shape(), names)?;
    plan.check_like_queries(of_queries.shape(), names)?;
    plan::check_alike(check, of_keys.shape(), inputs.keys.shape(), names)?;
    plan::check_alike(check, of_values.shape(), inputs.keys.shape(), names)?;
    let log_sums = result.log_sums.shape();
    let mut statistics = plan::part_of(check, workspace, 2 * log_sums.rows * log_sums.columns)?;
    let tiling = plan.tiling(
        stream,
        &[result.out, result.gradient, of_queries, of_keys, of_values],
    )?;

    let (out, log_sums, of_out) = (
        read(result.out),
        read(result.log_sums),
        read(result.gradient),
    );
    let given = Arg::<Gradient<T>> {
        out: out.arg(),
        log_sums: log_sums.arg(),
        of_out: of_out.arg(),
    };
    let mut gradients = gradients.each_mut().map(write);
    let [of_queries, of_keys, of_values] = gradients.each_mut().map(|it| it.arg());
    let problem = plan.problem();
    let Some((wgmma, width @ ..=128)) = tiling else {
        let columns = plan.column_blocks(plain::COLUMNS);
        let grids = [plan.query_blocks(1)?, plan.key_blocks(1)?].map(|blocks| (blocks, columns));
        plain::of_queries::select(plain::SUMS).launch(
            stream,
            problem,
            given,
            of_queries,
            &mut statistics,
            grids[0],
        )?;
        plain::of_keys::select(plain::SUMS).launch(
            stream,
            problem,
            given,
            &statistics,
            [of_keys, of_values],
            grids[1],
        )?;
        return Ok(());
    };
    let grids = [plan.query_blocks(BLOCK_ROWS)?, plan.key_blocks(BLOCK_ROWS)?];
    macro_rules! launch {
        ($width:literal, $keys:literal, $queries:literal) => {{
            let key_maps = plan.key_maps::<$keys, $width>(wgmma)?;
            let query_maps = plan.query_maps::<$queries, $width>(wgmma, &of_out)?;
            let first = backward::of_queries::select(wgmma, $width / 2, $keys / 2);
            let second = backward::of_keys::select(wgmma, $width / 2, $queries / 2);
            // SAFETY: the plan has checked the sizes and the alignment.
            unsafe {
                first.launch(
                    stream,
                    problem,
                    key_maps,
                    given,
                    of_queries,
                    &mut statistics,
                    grids[0],
                )?;
                second.launch(
                    stream,
                    problem,
                    query_maps,
                    given,
                    &statistics,
                    [of_keys, of_values],
                    grids[1],
                )?;
            }
        }};
    }
    match (wgmma, width) {
        (true, 64) => launch!(64, 128, 64),
        (true, _) => launch!(128, 64, 64),
        (false, 64) => launch!(64, 32, 32),
        (false, _) => launch!(128, 32, 16),
    }
    Ok(())
}
