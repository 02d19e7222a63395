//! Fused operators for a step of decoding, in which each weight is used for only a few tokens.
//!
//! Such a step is bound by the memory's speed, so time is lost wherever the memory stands idle between
//! two kernels. A layer of a Llama takes four of these operators, and
//! [`decode_attention`](super::decode_attention). From sm_90 on, each starts while
//! those before it end, and loads its weights before it waits for them.
//!
//! Activations have a row for each token. All is `bf16` but for quantised weights, and sums are kept in `f32`. Each row reads the
//! weights again, from the L2 cache, so a general matrix product is faster for more than a few.

mod epilogue;
mod product;
mod quantised;
mod vector;

use self::epilogue::{Epilogue, Heads, Pairing};
use self::product::Norm;
use super::attention::Tables;
use super::error::Check;
use super::rows::{read, write};
use super::{Matrix, MatrixMut, MatrixShape, PagedBatch, QuantisedMatrix, Result};
use crate::kernel::{Readable, Writable};
use crate::prelude::*;
use crate::{AsStream, Slice};

/// The product of some activations and the transpose of some weights, as PyTorch's `Linear` has it.
/// It does nothing until one of its methods says where the result goes.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Product<'a> {
    x: Matrix<'a, bf16>,
    weights: Weights<'a>,
    norm: Option<(Slice<'a, bf16>, f32)>,
}

/// The weights of a [`Product`].
#[derive(Clone, Copy, Debug)]
pub enum Weights<'a> {
    /// Weights of 16 bits.
    Dense(Matrix<'a, bf16>),
    /// Weights of 4 or 8 bits. With these, `swiglu` needs a multiple of 16 outputs, and
    /// `rotate_and_append` needs a head size that is a multiple of 32.
    Quantised(&'a QuantisedMatrix),
}

impl<'a> From<Matrix<'a, bf16>> for Weights<'a> {
    fn from(weights: Matrix<'a, bf16>) -> Self {
        Self::Dense(weights)
    }
}

impl<'a> From<&'a QuantisedMatrix> for Weights<'a> {
    fn from(weights: &'a QuantisedMatrix) -> Self {
        Self::Quantised(weights)
    }
}

impl Weights<'_> {
    fn rows(self) -> usize {
        match self {
            Self::Dense(weights) => weights.shape().rows,
            Self::Quantised(weights) => weights.rows(),
        }
    }

    fn columns(self) -> usize {
        match self {
            Self::Dense(weights) => weights.shape().columns,
            Self::Quantised(weights) => weights.columns(),
        }
    }
}

impl<'a> Product<'a> {
    /// `weights` has a row for each column of the result.
    pub fn new(x: Matrix<'a, bf16>, weights: impl Into<Weights<'a>>) -> Self {
        let (weights, norm) = (weights.into(), None);
        Self { x, weights, norm }
    }

    /// Applies RMSNorm to each row of the activations first.
    pub fn after_rms_norm(self, gains: &'a impl Readable<bf16>, epsilon: f32) -> Self {
        let norm = Some((gains.as_slice(), epsilon));
        Self { norm, ..self }
    }

    /// Stores the result in `f32`, as logits are.
    pub fn store(self, on: &(impl AsStream + ?Sized), mut out: MatrixMut<f32>) -> Result<()> {
        let check = Check("Product::store");
        self.check_output(check, out.shape(), self.weights.rows())?;
        let mut out = write(&mut out);
        let epilogue = Arg::<Epilogue>::Store(out.arg());
        self.queue(check, on.as_stream(), 1, epilogue)
    }

    /// Adds the result to `sum`, as a residual connection does.
    pub fn add_to(self, on: &(impl AsStream + ?Sized), mut sum: MatrixMut<bf16>) -> Result<()> {
        let check = Check("Product::add_to");
        self.check_output(check, sum.shape(), self.weights.rows())?;
        let mut sum = write(&mut sum);
        let epilogue = Arg::<Epilogue>::Add(sum.arg());
        self.queue(check, on.as_stream(), 1, epilogue)
    }

    /// Stores `silu(gate) * up`. The first half of the weights' rows gives `gate`, and the second `up`.
    pub fn swiglu(self, on: &(impl AsStream + ?Sized), mut out: MatrixMut<bf16>) -> Result<()> {
        let check = Check("Product::swiglu");
        let (shape, rows) = (out.shape(), self.weights.rows());
        check.size(
            "the number of the weights' rows",
            rows,
            shape.columns.saturating_mul(2),
        )?;
        self.check_output(check, shape, rows / 2)?;
        let mut out = write(&mut out);
        let epilogue = Arg::<Epilogue>::Swiglu(out.arg());
        self.queue(check, on.as_stream(), shape.columns, epilogue)
    }

    /// Takes the result as queries, keys and values, in the order of the weights' rows. It rotates the
    /// queries and keys, stores the queries, and appends the keys and values to the cache. Each row is
    /// the last token of one of the batch's sequences. A row that is padding gives queries of zero.
    ///
    /// `rotations` has a row for each position, with the cosine of each frequency and then the sine of
    /// each. As in transformers, element `i` of a head turns with element `i + head_dim / 2`.
    pub fn rotate_and_append(
        self,
        on: &(impl AsStream + ?Sized),
        rotations: Matrix<f32>,
        batch: PagedBatch,
        pool: &mut impl Writable<bf16>,
        mut queries: MatrixMut<bf16>,
    ) -> Result<()> {
        let check = Check("Product::rotate_and_append");
        let (shape, head_dim) = (queries.shape(), batch.pages.head_dim() as usize);
        batch.pages.check_pool(check, pool.as_slice())?;
        batch.check_single_tokens(check, shape.rows)?;
        let tables = Tables::new(check, batch, shape.rows)?;
        let (columns, keys) = (shape.columns, batch.pages.heads() as usize * head_dim);
        check.that(keys > 0 && columns.is_multiple_of(keys), || {
            format!("a token's queries must be a multiple of its {keys} keys' elements, but are {columns}")
        })?;
        check.that(head_dim.is_multiple_of(2), || {
            format!("the head size must be even, but is {head_dim}")
        })?;
        check.size(
            "the length of a row of rotations",
            rotations.shape().columns,
            head_dim,
        )?;
        let rows = columns + 2 * keys;
        check.size("the number of the weights' rows", self.weights.rows(), rows)?;
        self.check_output(check, shape, shape.columns)?;

        let (rotations, mut queries) = (read(rotations), write(&mut queries));
        let heads = Arg::<Heads> {
            rotations: rotations.arg(),
            tables: tables.arg(),
            pool,
            queries: queries.arg(),
        };
        let epilogue = Arg::<Epilogue>::Heads(heads);
        self.queue(check, on.as_stream(), head_dim / 2, epilogue)
    }

    /// `distance` is that of [`Pairing`].
    fn queue(
        &self,
        check: Check,
        stream: &Stream,
        distance: usize,
        epilogue: Arg<Epilogue>,
    ) -> Result<()> {
        let (outputs, columns) = (self.weights.rows(), self.x.shape().columns);
        check.size(
            "the number of the weights' columns",
            self.weights.columns(),
            columns,
        )?;
        if let Some((gains, _)) = self.norm {
            check.size("the number of gains", gains.len(), columns)?;
        }
        check.that(columns > 0, || "the activations have no columns".into())?;
        check.narrow("the number of the weights' columns", columns)?;
        // The last block's pairs may lie past the end, and must still be counted in 32 bits.
        check.narrow(
            "twice the number of the weights' rows",
            outputs.saturating_mul(2),
        )?;
        let pairing = Pairing {
            outputs: outputs as u32,
            distance: distance as u32,
        };
        match self.weights {
            Weights::Dense(it) => product::launch(check, stream, self, it, pairing, epilogue),
            Weights::Quantised(it) => quantised::launch(check, stream, self, it, pairing, epilogue),
        }
    }

    /// Whether the gains and each row of the activations start and end at multiples of 16 bytes.
    fn has_aligned_inputs(&self) -> bool {
        self.x.shape().columns.is_multiple_of(8)
            && self.x.is_aligned_to(16)
            && (self.norm).is_none_or(|(gains, _)| gains.address().is_multiple_of(16))
    }

    fn norm(&self) -> Option<Arg<Norm<'_>>> {
        let (gains, epsilon) = self.norm.as_ref()?;
        let epsilon = *epsilon;
        Some(Arg::<Norm> { gains, epsilon })
    }

    fn check_output(&self, check: Check, out: MatrixShape, columns: usize) -> Result<()> {
        check.size(
            "the number of the output's rows",
            out.rows,
            self.x.shape().rows,
        )?;
        check.size("the number of the output's columns", out.columns, columns)
    }
}
