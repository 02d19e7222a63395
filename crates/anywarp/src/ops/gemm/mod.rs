//! Matrix products.
//!
//! A product takes one of three kernels, which all sum in `f32`:
//!
//! | kernel | takes | runs on |
//! |---|---|---|
//! | `hopper` | Aligned halves, and aligned fp8 whose rows run along `k` | sm_90a |
//! | `mma` | Aligned halves | sm_75 for `f16`, and sm_80 for `bf16` |
//! | `simt` | Anything, without the tensor cores | Any GPU |
//!
//! Two small kernels in `scratch` widen what those can do. One copies an operand into a form that
//! the tensor cores take. The other adds up the parts of a product that was split along `k`, which
//! is how a product with few tiles fills the GPU.
//!
//! Types and transpositions are run-time values wherever a kernel's inner loop does not depend on
//! them. That keeps the instances, and so the time to build this module, few.

mod epilogue;
mod hopper;
mod mma;
mod problem;
mod scratch;
mod simt;
#[cfg(all(test, feature = "cpu"))]
mod tests;
mod tiling;

use anywarp_runtime::raw::{Mode, StreamExt};

pub use self::epilogue::Activation;
use self::epilogue::{Destination, Epilogue};
use self::problem::{Format, Layout, Operand, Problem};
use self::tiling::Tiling;
use super::error::Check;
use super::{Matrix, MatrixMut, Result};
use crate::kernel::Arg;
use crate::prelude::*;
use crate::{AsStream, DeviceAttribute, Slice};

/// A type that [`gemm`] multiplies: `f32`, `f16`, `bf16` or `f8e4m3`.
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
    /// A number for each column of `c`, which is added after the scale.
    pub bias: Option<Slice<'a, U>>,
    /// Applies last.
    pub activation: Activation,
    /// Lets Hopper's tensor cores keep the sums of an fp8 product to its end. That is faster, but they
    /// keep only about 14 bits of a sum. Otherwise the sums move into `f32` after every 128 terms.
    pub fast_fp8_sums: bool,
}

impl<U: GemmElement> Default for Gemm<'_, U> {
    fn default() -> Self {
        Self {
            transpose_a: false,
            transpose_b: false,
            batches: 1,
            scale: 1.0,
            bias: None,
            activation: Activation::None,
            fast_fp8_sums: false,
        }
    }
}

/// `c = activation(scale * a * b + bias)`, for `a` of `m` by `k`, `b` of `k` by `n`, and `c` of `m` by `n`.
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
    let device = stream.device();
    let sm = device.info().compute_capability()?.sm();
    let multiprocessors = device
        .info()
        .attribute(DeviceAttribute::MULTIPROCESSOR_COUNT)?;
    // Another library's graph would outlive any memory that is allocated here.
    let may_allocate = stream.mode()? != Mode::CapturedElsewhere;

    let format = tensor_core_format(sm, problem, [a, b]);
    let format = format.filter(|&it| may_allocate || (a.is_ready_as(it) && b.is_ready_as(it)));
    let copy = |operand: Operand<'_>| match format {
        Some(format) if !operand.is_ready_as(format) => {
            scratch::Copy::of(stream, operand, problem.batches, format).map(Some)
        }
        _ => Ok(None),
    };
    let (a_copy, b_copy) = (copy(a)?, copy(b)?);
    let a = a_copy.as_ref().map_or(a, scratch::Copy::operand);
    let b = b_copy.as_ref().map_or(b, scratch::Copy::operand);

    let room = tiling::Room {
        multiprocessors: multiprocessors.unsigned_abs(),
        may_split: may_allocate,
    };
    let (kernel, problem) = match format {
        Some(format) if sm == 90 => {
            let (tiling, problem) = tiling::for_hopper(problem, format, room);
            (Kernel::Hopper(tiling), problem)
        }
        Some(_) => (Kernel::Mma, tiling::split(problem, mma::SIDE, room)),
        None => {
            let is_large = simt::prefers_large_tiles(problem, room);
            let problem = tiling::split(problem, simt::side(is_large), room);
            (Kernel::Simt { is_large }, problem)
        }
    };
    let launch = |c: Destination<'_>, epilogue: Arg<Epilogue<'_>>| {
        kernel.launch(stream, problem, [a, b], c, epilogue)
    };
    match problem.parts {
        1 => launch(c, epilogue),
        _ => scratch::in_parts(stream, problem, c, epilogue, launch),
    }
}

/// The type in which this GPU's tensor cores can multiply the operands exactly, if there is one.
fn tensor_core_format(sm: u32, problem: Problem, [a, b]: [Operand<'_>; 2]) -> Option<Format> {
    match a.format {
        _ if problem.k == 0 || sm < 75 => None,
        Format::F32 => None,
        Format::Bf16 if sm < 80 => None,
        Format::E4m3 if sm != 90 || !(a.is_k_major && b.is_k_major) => Some(Format::F16),
        format => Some(format),
    }
}
