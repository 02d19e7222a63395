//! RMSNorm, layer normalisation and the softmax.

use super::placement::Placement;
use super::statistics::{Affine, Scaling};
use super::{check_output, long_rows, short_rows};
use crate::kernel::Readable;
use crate::ops::error::Check;
use crate::ops::{Matrix, MatrixMut, Result};
use crate::prelude::*;
use crate::{AsStream, Slice};

/// Stores `x / sqrt(mean(x * x) + epsilon) * gain` for each row.
pub fn rms_norm<T: Float>(
    on: &(impl AsStream + ?Sized),
    x: Matrix<T>,
    gain: &impl Readable<T>,
    y: MatrixMut<T>,
    epsilon: f32,
) -> Result<()> {
    let check = Check("rms_norm");
    normalise(check, on.as_stream(), x, gain.as_slice(), None, y, epsilon)
}

/// Stores `(x - mean(x)) / sqrt(variance(x) + epsilon) * gain + bias` for each row.
pub fn layer_norm<T: Float>(
    on: &(impl AsStream + ?Sized),
    x: Matrix<T>,
    gain: &impl Readable<T>,
    bias: &impl Readable<T>,
    y: MatrixMut<T>,
    epsilon: f32,
) -> Result<()> {
    let check = Check("layer_norm");
    let bias = bias.as_slice();
    check.size("the number of biases", bias.len(), x.shape().columns)?;
    normalise(
        check,
        on.as_stream(),
        x,
        gain.as_slice(),
        Some(bias),
        y,
        epsilon,
    )
}

/// Stores `exp(x) / sum(exp(x))` for each row.
///
/// An element of negative infinity gives zero, and a row of nothing else gives NaNs.
pub fn softmax<T: Float>(
    on: &(impl AsStream + ?Sized),
    x: Matrix<T>,
    y: MatrixMut<T>,
) -> Result<()> {
    scale_rows(
        Check("softmax"),
        on.as_stream(),
        x,
        y,
        Scaling::Softmax,
        None,
    )
}

/// With a bias, the rows are also centred.
fn normalise<T: Float>(
    check: Check,
    stream: &Stream,
    x: Matrix<T>,
    gain: Slice<T>,
    bias: Option<Slice<T>>,
    y: MatrixMut<T>,
    epsilon: f32,
) -> Result<()> {
    check.size("the number of gains", gain.len(), x.shape().columns)?;
    check.that(epsilon >= 0.0, || {
        format!("epsilon must not be negative, but is {epsilon}")
    })?;
    let scaling = Scaling::Norm {
        epsilon,
        is_centred: bias.is_some(),
    };
    let affine = Arg::<Affine<T>> {
        gain: (&gain, Placement::of_row(gain)),
        bias: (bias.as_ref()).map(|bias| (bias as &dyn Readable<T>, Placement::of_row(*bias))),
    };
    scale_rows(check, stream, x, y, scaling, Some(affine))
}

fn scale_rows<T: Float>(
    check: Check,
    stream: &Stream,
    x: Matrix<T>,
    y: MatrixMut<T>,
    scaling: Scaling,
    affine: Option<Arg<Affine<T>>>,
) -> Result<()> {
    check_output(check, y.shape(), x.shape())?;
    if x.shape().is_empty() {
        return Ok(());
    }
    match short_rows::suits(x, y.as_matrix()) {
        true => short_rows::launch(check, stream, x, y, scaling, affine),
        false => long_rows::launch(check, stream, x, y, scaling, affine),
    }
}
