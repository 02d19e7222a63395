//! The operators that treat each row by itself, and that memory bandwidth limits.
//!
//! All compute in `f32`, and move 16 bytes at a time wherever the rows' alignment allows. A kernel's
//! const generic `V` is the number of elements in those 16 bytes.
//!
//! The norms and the softmax each scale a row by some `statistics` of it, so they share two kernels:
//! `long_rows` keeps a row in registers as vectors, and `short_rows` takes rows that are too short for that.

mod long_rows;
mod norm;
mod placement;
mod rope;
mod sampling;
mod segment;
mod short_rows;
mod statistics;
mod swiglu;

pub use self::norm::{layer_norm, rms_norm, softmax};
pub use self::rope::{Llama3Scaling, Pairing, Rope, rope};
pub use self::sampling::{Sampling, argmax, sample};
pub use self::swiglu::swiglu;
use super::error::Check;
use super::{MatrixShape, Result};
use crate::prelude::*;

/// The elements in a vector.
fn vector_len<T>() -> usize {
    16 / size_of::<T>()
}

/// Checks that an output has the shape of the input.
fn check_output(check: Check, output: MatrixShape, input: MatrixShape) -> Result<()> {
    check.size("the number of the output's rows", output.rows, input.rows)?;
    check.size(
        "the number of the output's columns",
        output.columns,
        input.columns,
    )
}

/// `e` to this power. The relative error is about 2^-22, plus 2^-24 for each unit of the power.
#[gpu]
fn fast_exp(x: f32) -> f32 {
    exp2_approx(x * std::f32::consts::LOG2_E)
}
