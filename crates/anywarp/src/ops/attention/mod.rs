//! Attention over matrices and over paged caches.
//!
//! `plan` checks the arguments, and describes them to the kernels as a `problem`. Three families of
//! kernels take that:
//!
//! | files | for |
//! |---|---|
//! | `forward`, `backward`, made of `schedule`, `ring` and `tiles` | Many queries, on the tensor cores |
//! | `decode`, with `partial` | One query for each sequence, likewise |
//! | `plain` | All other sizes and alignments |

mod backward;
mod batch;
mod decode;
mod forward;
mod paged;
mod partial;
mod plain;
mod plan;
mod problem;
mod ring;
mod schedule;
mod tiles;

use std::any::TypeId;

pub use self::batch::PagedBatch;
pub(super) use self::batch::{BlockTables, Tables};
pub use self::paged::{append, decode_attention, decode_workspace_len, paged_attention};
use self::plan::Plan;
use self::problem::Gradient;
use self::tiles::BLOCK_ROWS;
use super::error::Check;
use super::rows::{read, write};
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
    let tiling = Option::zip(
        instruction_set::<T>(stream)?,
        plan.padded_head(&[out.as_matrix()]),
    );
    let (problem, mut out) = (plan.problem(), write(&mut out));
    let mut log_sums = log_sums.as_mut().map(write);
    let (out, log_sums) = (out.arg(), log_sums.as_mut().map(|it| it.arg()));
    macro_rules! launch {
        ($sm:literal, $width:literal, $keys:literal, $buffers:literal) => {{
            let maps = plan.key_maps::<$keys, $width>($sm)?;
            let schedule = plan.schedule(&stream.device())?;
            let kernel = forward::forward::select($sm, $width / 2, $keys / 2, $buffers);
            // SAFETY: the plan has checked the sizes and the alignment.
            unsafe { kernel.launch(stream, problem, maps, schedule, out, log_sums)? }
        }};
    }
    // The tiles are as large as each GPU's shared memory allows.
    match tiling {
        Some((90, 64)) => launch!(90, 64, 128, 2),
        Some((90, 128)) => launch!(90, 128, 128, 2),
        Some((90, 256)) => launch!(90, 256, 64, 1),
        Some((80, 64)) => launch!(80, 64, 64, 1),
        Some((80, 128)) => launch!(80, 128, 64, 1),
        Some((80, 256)) => launch!(80, 256, 16, 1),
        Some((75, 64)) => launch!(75, 64, 64, 1),
        Some((75, 128)) => launch!(75, 128, 16, 1),
        _ => {
            let grid = (plan.query_blocks(1)?, plan.column_blocks(plain::COLUMNS));
            plain::forward::select(plain::SUMS).launch(stream, problem, out, log_sums, grid)?;
        }
    }
    Ok(())
}

/// The `SM` of the kernels in which this device's tensor cores multiply `T`, if they do.
fn instruction_set<T: Half>(stream: &Stream) -> crate::Result<Option<u32>> {
    Ok(match stream.device().info().compute_capability()?.sm() {
        90 => Some(90),
        80.. => Some(80),
        75.. if TypeId::of::<T>() == TypeId::of::<f16>() => Some(75),
        _ => None,
    })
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
    let others = [result.out, result.gradient, of_queries, of_keys, of_values];
    let tiling = Option::zip(instruction_set::<T>(stream)?, plan.padded_head(&others));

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
    macro_rules! launch {
        ($sm:literal, $width:literal, $keys:literal, $queries:literal) => {{
            let key_maps = plan.key_maps::<$keys, $width>($sm)?;
            let query_maps = plan.query_maps::<$queries, $width>($sm, &of_out)?;
            let columns = usize::min($width, 128);
            let first = backward::of_queries::select($sm, $width / 2, $keys / 2);
            let second = backward::of_keys::select($sm, columns / 2, $queries / 2);
            let grid = plan.query_blocks(BLOCK_ROWS)?;
            // SAFETY: the plan has checked the sizes and the alignment.
            unsafe {
                first.launch(
                    stream,
                    problem,
                    key_maps,
                    given,
                    of_queries,
                    &mut statistics,
                    grid,
                )?
            };
            let grid = (
                plan.key_blocks(BLOCK_ROWS)?,
                plan.column_blocks(columns as u32),
            );
            let to = [of_keys, of_values];
            // SAFETY: likewise.
            unsafe { second.launch(stream, problem, query_maps, given, &statistics, to, grid)? };
        }};
    }
    match tiling {
        Some((90, 64)) => launch!(90, 64, 128, 64),
        Some((90, 128)) => launch!(90, 128, 64, 64),
        Some((90, 256)) => launch!(90, 256, 32, 32),
        Some((80, 64)) => launch!(80, 64, 32, 32),
        Some((80, 128)) => launch!(80, 128, 32, 16),
        Some((75, 64)) => launch!(75, 64, 32, 32),
        _ => {
            let first = plain::of_queries::select(plain::SUMS);
            let second = plain::of_keys::select(plain::SUMS);
            let columns = plan.column_blocks(plain::COLUMNS);
            let grid = (plan.query_blocks(1)?, columns);
            first.launch(stream, problem, given, of_queries, &mut statistics, grid)?;
            let (to, grid) = ([of_keys, of_values], (plan.key_blocks(1)?, columns));
            second.launch(stream, problem, given, &statistics, to, grid)?;
        }
    }
    Ok(())
}
