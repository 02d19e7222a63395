//! Matrix products.
//!
//! A product takes one of four kernels, which all sum in `f32`:
//!
//! | kernel | takes | runs on |
//! |---|---|---|
//! | `hopper` | Aligned halves, and aligned fp8 whose rows run along `k` | sm_90a |
//! | `skinny` | A few rows of aligned halves, by a `b` whose rows run along `k` | As `mma` does |
//! | `mma` | Aligned halves | sm_75 for `f16`, and sm_80 for `bf16` |
//! | `simt` | Anything, without the tensor cores | Any GPU |
//!
//! Two small kernels in `scratch` widen what those can do. One copies an operand into a form that
//! the fast kernels take. The other adds up the parts of a product that was split along `k`, which
//! is how a product with few tiles fills the GPU. `choice` decides all this.
//!
//! Types and transpositions are run-time values wherever a kernel's inner loop does not depend on
//! them. That keeps the instances, and so the time to build this module, few.

mod choice;
mod epilogue;
mod hopper;
mod mma;
mod problem;
mod raster;
mod scratch;
mod simt;
mod skinny;
#[cfg(all(test, feature = "cpu"))]
mod tests;

use self::choice::Room;
pub use self::epilogue::Activation;
use self::epilogue::{Destination, Epilogue};
use self::hopper::Tiling;
use self::problem::{Layout, Operand, Problem};
use super::error::Check;
use super::{Matrix, MatrixMut, Result};
use crate::kernel::Arg;
use crate::prelude::*;
use crate::{AsStream, Slice};

/// A type that [`gemm`] multiplies: `f32`, `f16`, `bf16`, `f8e4m3` or `f8e5m2`.
pub trait GemmElement: Number + problem::HasFormat {}

impl<T: Number + problem::HasFormat> GemmElement for T {}

/// What [`gemm`] does beyond `c = a * b`. Set some fields, and take the rest from `Default`.
#[derive(Clone, Copy, Debug)]
pub struct Gemm<'a, U: GemmElement> {
    /// `a` is stored as its transpose, `k` by `m`.
    pub transpose_a: bool,
    /// `b` is stored as its transpose, `n` by `k`, as a linear layer's weights are.
    pub transpose_b: bool,
    /// How many products there are. Each of `a`, `b` and `c` holds this many matrices, one below another.
    pub batches: usize,
    /// Multiplies the sums. For fp8, it is the product of the two operands' scales.
    pub scale: f32,
    /// Multiplies what `c` held before, which is added to the scaled sums. If it is 0, `c` is not read.
    pub beta: f32,
    /// A number for each column of `c`, which is added after the scale.
    pub bias: Option<Slice<'a, U>>,
    /// Applies last.
    pub activation: Activation,
    /// Lets Hopper's tensor cores keep the sums of a product of `f8e4m3` to its end. That is faster, but
    /// they keep only about 14 bits of a sum. Otherwise the sums move into `f32` after every 128 terms.
    pub fast_fp8_sums: bool,
}

impl<U: GemmElement> Default for Gemm<'_, U> {
    fn default() -> Self {
        Self {
            transpose_a: false,
            transpose_b: false,
            batches: 1,
            scale: 1.0,
            beta: 0.0,
            bias: None,
            activation: Activation::None,
            fast_fp8_sums: false,
        }
    }
}

/// `c = activation(scale * a * b + beta * c + bias)`, for `a` of `m` by `k`, `b` of `k` by `n`, and `c`
/// of `m` by `n`.
///
/// The sums are in `f32`, and are rounded once to `U`. Any shape and stride works. The same call on the
/// same device always gives the same bits.
///
/// ```
/// use anywarp::ops::{self, Activation, Gemm, Matrix, MatrixMut};
/// use anywarp::prelude::*;
///
/// let device = Device::auto()?;
/// let x = device.alloc_from(&[1.0, 2.0].map(bf16::from_f32))?;
/// let weights = device.alloc_from(&[3.0, 4.0, -5.0, 1.0].map(bf16::from_f32))?;
/// let mut y = device.alloc_zeros::<f32>(2)?;
/// let linear = Gemm { transpose_b: true, activation: Activation::Relu, ..Gemm::default() };
/// let (x, weights) = (Matrix::new(&x, 1, 2)?, Matrix::new(&weights, 2, 2)?);
/// ops::gemm(&device, x, weights, MatrixMut::new(&mut y, 1, 2)?, linear)?;
/// assert_eq!(y.to_host()?, [11.0, 0.0]);
/// # Ok::<(), anywarp::Error>(())
/// ```
pub fn gemm<T: GemmElement, U: GemmElement + Float>(
    on: &(impl AsStream + ?Sized),
    a: Matrix<'_, T>,
    b: Matrix<'_, T>,
    mut c: MatrixMut<'_, U>,
    options: Gemm<'_, U>,
) -> Result<()> {
    let check = Check("gemm");
    let batches = options.batches;
    let layout = |matrix| Layout::of(check, matrix, batches);
    let a = Operand::new(a.data(), layout(a.shape())?, !options.transpose_a);
    let b = Operand::new(b.data(), layout(b.shape())?, options.transpose_b);
    let c_layout = layout(c.shape())?;
    let ([m, k], [n, b_k]) = (a.sizes(), b.sizes());
    check.size("the inner dimension of `b`", b_k as usize, k as usize)?;
    check.size(
        "the rows of each matrix in `c`",
        c_layout.rows as usize,
        m as usize,
    )?;
    check.size("the columns of `c`", c_layout.columns as usize, n as usize)?;
    if let Some(bias) = options.bias {
        check.size("the length of the bias", bias.len(), n as usize)?;
    }
    if c.shape().is_empty() {
        return Ok(());
    }

    let bias = options.bias.map(Slice::cast::<u8>);
    let epilogue = Arg::<Epilogue> {
        scale: options.scale,
        beta: options.beta,
        bias: bias.as_ref().map(|bias| bias as _),
        activation: options.activation,
    };
    let problem = Problem::new(
        [m, n, k],
        problem::size(check, batches)?,
        options.fast_fp8_sums,
    );
    let c = Destination::new(c.data_mut(), c_layout);
    Ok(multiply(on.as_stream(), problem, [a, b], c, epilogue)?)
}

/// The kernel that a product takes, with its tiles.
#[derive(Clone, Copy, Debug)]
enum Kernel {
    Hopper(Tiling),
    Mma,
    Skinny,
    Simt { is_large: bool },
}

impl Kernel {
    fn launch(
        self,
        stream: &Stream,
        problem: Problem,
        operands: [Operand<'_>; 2],
        c: Destination<'_>,
        epilogue: Arg<Epilogue<'_>>,
    ) -> crate::Result<()> {
        match self {
            Self::Hopper(tiling) => hopper::launch(stream, problem, tiling, operands, c, epilogue),
            Self::Skinny => skinny::launch(stream, problem, operands, c, epilogue),
            Self::Mma => mma::launch(stream, problem, operands, c, epilogue),
            Self::Simt { is_large } => {
                simt::launch(stream, problem, is_large, operands, c, epilogue)
            }
        }
    }
}

fn multiply(
    stream: &Stream,
    problem: Problem,
    [a, b]: [Operand<'_>; 2],
    c: Destination<'_>,
    epilogue: Arg<Epilogue<'_>>,
) -> crate::Result<()> {
    let room = Room::of(stream)?;
    let format = choice::format(problem, [a, b], room);
    let copy = |operand: Operand<'_>| {
        let is_wanted = !operand.is_ready_as(format) && choice::copies(problem, room);
        let copy = || scratch::Copy::of(stream, operand, problem.batches, format);
        is_wanted.then(copy).transpose()
    };
    let (a_copy, b_copy) = (copy(a)?, copy(b)?);
    let a = a_copy.as_ref().map_or(a, scratch::Copy::operand);
    let b = b_copy.as_ref().map_or(b, scratch::Copy::operand);

    let (kernel, problem) = choice::kernel(problem, [a, b], format, room);
    let launch = |c: Destination<'_>, epilogue: Arg<Epilogue<'_>>| {
        kernel.launch(stream, problem, [a, b], c, epilogue)
    };
    match problem.parts {
        1 => launch(c, epilogue),
        _ => scratch::in_parts(stream, problem, c, epilogue, launch),
    }
}
