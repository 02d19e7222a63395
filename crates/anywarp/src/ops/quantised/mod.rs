//! Weights of 4 or 8 bits, and their products with activations of 16.

mod convert;
pub(super) mod format;
mod fragment;
mod product;
pub(super) mod reader;

use self::format::{Blocks, GROUP, PLANE_WORDS, TILE_ROWS};
use super::error::Check;
use super::{Matrix, MatrixMut, Result};
use crate::AsStream;
use crate::kernel::Readable;
use crate::prelude::*;

/// With fewer rows of weights than this, blocks of four warps leave much of a large GPU idle.
pub(super) const FEW_OUTPUTS: usize = 8192;

/// The size of each quantised weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bits {
    /// 16 even steps, which span each group's weights and include 0.
    Four,
    /// int8: 127 even steps on either side of 0, up to each group's largest magnitude.
    Eight,
}

/// The weights of a linear layer in a device's memory, with a row for each of its outputs.
///
/// Each 128 neighbours in a row are a group with a scale of its own, which adds a quarter of a bit to
/// each weight. Rows are padded to whole groups, and their number to a multiple of 16.
#[derive(Debug)]
pub struct QuantisedMatrix {
    codes: Buffer<u32>,
    scales: Buffer<f32>,
    rows: u32,
    columns: u32,
    bits: Bits,
}

impl QuantisedMatrix {
    /// Rounds each weight to the nearest step of its group. A group with a weight that is not finite
    /// becomes all NaN. The weights are `f32`, `f16` or `bf16`.
    ///
    /// This allocates, so unlike an operator it belongs outside a capture.
    pub fn quantise<T: Float>(
        on: &(impl AsStream + ?Sized),
        weights: Matrix<T>,
        bits: Bits,
    ) -> Result<Self> {
        let check = Check("QuantisedMatrix::quantise");
        let shape = weights.shape();
        let largest = shape.rows.max(shape.columns);
        check.that(!shape.is_empty() && largest < 1 << 31, || {
            let (rows, columns) = (shape.rows, shape.columns);
            format!("each side must be from 1 to 2^31, but the weights are {rows} by {columns}")
        })?;
        let (rows, columns) = (shape.rows as u32, shape.columns as u32);
        let blocks = rows.div_ceil(TILE_ROWS) as usize * columns.div_ceil(GROUP) as usize;
        check.narrow("the number of blocks of weights", blocks)?;
        let stream = on.as_stream();
        let mut matrix = Self {
            codes: stream.alloc(blocks * bits.planes() * PLANE_WORDS)?,
            scales: stream.alloc(blocks * TILE_ROWS as usize)?,
            rows,
            columns,
            bits,
        };
        convert::encode(stream, weights, &mut matrix)?;
        Ok(matrix)
    }

    /// Writes out the weights that products use, as `f32`, `f16` or `bf16`.
    pub fn dequantise<T: Float>(
        &self,
        on: &(impl AsStream + ?Sized),
        out: MatrixMut<T>,
    ) -> Result<()> {
        let check = Check("QuantisedMatrix::dequantise");
        let shape = out.shape();
        check.size("the number of the output's rows", shape.rows, self.rows())?;
        check.size("the number of its columns", shape.columns, self.columns())?;
        convert::decode(on.as_stream(), self, out)
    }

    /// The number of the layer's outputs.
    pub fn rows(&self) -> usize {
        self.rows as usize
    }

    /// The number of the layer's inputs.
    pub fn columns(&self) -> usize {
        self.columns as usize
    }

    /// The size of each weight.
    pub fn bits(&self) -> Bits {
        self.bits
    }

    /// The device memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of::<u32>() * self.codes.len() + size_of::<f32>() * self.scales.len()
    }

    /// The shared memory for one row of activations, padded to whole groups.
    pub(super) fn staged_bytes(&self) -> u32 {
        self.columns.next_multiple_of(GROUP).saturating_mul(2)
    }

    pub(super) fn blocks(&self) -> Arg<Blocks<'_>> {
        Arg::<Blocks> {
            codes: &self.codes,
            scales: &self.scales,
            groups: self.columns.div_ceil(GROUP),
        }
    }
}

impl Bits {
    pub(super) fn planes(self) -> usize {
        match self {
            Self::Four => 1,
            Self::Eight => 2,
        }
    }
}

/// `out = x * weightsᵀ + bias`, as PyTorch's `Linear` has it. Sums are kept in `f32`.
///
/// Up to 16 rows of `x` take about as long as reading the weights once. It is fastest if the rows
/// start at multiples of 16 bytes, and their length is one too.
pub fn quantised_linear<T: Half>(
    on: &(impl AsStream + ?Sized),
    x: Matrix<T>,
    weights: &QuantisedMatrix,
    bias: Option<&dyn Readable<T>>,
    out: MatrixMut<T>,
) -> Result<()> {
    let check = Check("quantised_linear");
    let (input, output) = (x.shape(), out.shape());
    check.size(
        "the number of x's columns",
        input.columns,
        weights.columns(),
    )?;
    check.size("the number of the output's rows", output.rows, input.rows)?;
    check.size(
        "the number of the output's columns",
        output.columns,
        weights.rows(),
    )?;
    if let Some(bias) = bias {
        check.size(
            "the number of biases",
            bias.as_slice().len(),
            weights.rows(),
        )?;
    }
    product::launch(check, on.as_stream(), x, weights, bias, out)
}
