//! Level 1 of BLAS: sums and searches of vectors, and their elementwise updates.

use anywarp_sys::DevicePtr;
use num_complex::{Complex64, ComplexFloat};

use super::argument::{Argument, data_type, length};
use super::call::{Call, Scalar};
use super::export::export_families;
use super::{Code, Error, Result};
use crate::driver::{Memory, Outcome};
use crate::linear::DataType::{self, *};
use crate::linear::{Matrix, Number, Operand, Scale, with_number};

/// Turns a vector's elements into a call's result.
type Reduction = fn(&[Complex64]) -> f64;

fn sum_of_sizes(x: &[Complex64]) -> f64 {
    x.iter().fold(0.0, |sum, it| sum + it.l1_norm())
}

/// `hypot` overflows only if the result does.
fn norm(x: &[Complex64]) -> f64 {
    x.iter().fold(0.0, |norm, it| norm.hypot(it.abs()))
}

fn place_of_largest(x: &[Complex64]) -> f64 {
    place_of_best(x, |new, best| new > best)
}

fn place_of_smallest(x: &[Complex64]) -> f64 {
    place_of_best(x, |new, best| new < best)
}

/// Counts from one, and gives the first of equals. Any number beats NaN. An empty vector gives zero.
fn place_of_best(x: &[Complex64], is_better: fn(f64, f64) -> bool) -> f64 {
    let sizes = x.iter().map(Complex64::l1_norm).enumerate();
    let beats = |new: f64, best: f64| is_better(new, best) || best.is_nan() && !new.is_nan();
    let best = sizes.reduce(|best, new| if beats(new.1, best.1) { new } else { best });
    best.map_or(0.0, |(index, _)| (index + 1) as f64)
}

/// # Safety
///
/// As for [`Call::reduce`].
unsafe fn reduce(call: &Call, x: Operand, result: (Scalar, DataType), to: Reduction) -> Result {
    let work = move |memory: &mut Memory<'_>| Ok(to(x.updated().load(memory)?.values()).into());
    // SAFETY: the contract is the same.
    unsafe { call.reduce(&[x.pointer], result, work) }
}

/// # Safety
///
/// As for [`Call::reduce`], with the vectors' type.
unsafe fn dot(call: &Call, [x, y]: [Operand; 2], is_conjugated: bool, result: Scalar) -> Result {
    let x = if is_conjugated { x.conjugated() } else { x };
    let work = move |memory: &mut Memory<'_>| {
        // A real product must not pass through complex numbers, where infinity times zero is NaN.
        let widest = if x.data_type.is_complex() { C64F } else { R64F };
        with_number!(widest, T => {
            let (x, y) = (x.load::<T>(memory)?, y.load::<T>(memory)?);
            let products = x.values().iter().zip(y.values()).map(|(x, y)| x * y);
            Ok(products.fold(T::default(), |sum, it| sum + it).widen())
        })
    };
    // SAFETY: the contract is the same.
    unsafe { call.reduce(&[x.pointer, y.pointer], (result, x.data_type), work) }
}

fn axpy(call: &Call, alpha: Scale, [x, y]: [Operand; 2]) -> Result {
    call.launch(
        &[alpha.pointer(), x.pointer, y.pointer],
        1,
        move |memory, _| {
            with_number!(y.data_type, T => {
                let mut sum = y.load::<T>(memory)?;
                alpha.add_term(memory, 0, x, &mut sum)?;
                y.store(memory, sum)
            })
        },
    )
}

fn scal(call: &Call, alpha: Scale, x: Operand) -> Result {
    call.launch(&[alpha.pointer(), x.pointer], 1, move |memory, _| {
        with_number!(x.data_type, T => {
            let alpha = alpha.load::<T>(memory, 0)?.at(0);
            let mut scaled = x.updated().load::<T>(memory)?;
            scaled.update(|_, _, value| alpha * value);
            x.store(memory, scaled)
        })
    })
}

fn copy_or_swap<T: Number>(memory: &mut Memory<'_>, [x, y]: [Operand; 2], swaps: bool) -> Outcome {
    let from_x: Matrix<T> = x.load(memory)?;
    // Pivoting swaps a row with itself, which must not look like two writes of it.
    if swaps && x.pointer != y.pointer {
        let from_y: Matrix<T> = y.load(memory)?;
        x.store(memory, from_y)?;
    }
    y.store(memory, from_x)
}

/// `x` and `y`, which may be the same.
fn vectors(
    n: impl Into<i64>,
    [x, y]: [DevicePtr; 2],
    of: DataType,
    [incx, incy]: [impl Into<i64>; 2],
) -> [Operand; 2] {
    let len = length(n);
    let both = [
        Argument::new(c"x", x, of, incx),
        Argument::new(c"y", y, of, incy),
    ];
    both.map(|it| it.any_vector(len).updated())
}

fn vector(n: impl Into<i64>, x: DevicePtr, of: DataType, incx: impl Into<i64>) -> Operand {
    Argument::new(c"x", x, of, incx).forward_vector(n.into())
}

/// The type of the vectors of a call that ends in `Ex`. They must all have the same one, and
/// `widened` must be the type of arithmetic on it.
fn common_type(vectors: &[Code], widened: &[Code]) -> Result<DataType> {
    let first = data_type(vectors[0])?;
    let arithmetic = with_number!(first, T => T::TYPE);
    let is_served = matches!(first, R16F | R16BF | R32F | R64F | C32F | C64F)
        && vectors.iter().all(|&code| code == first as Code)
        && widened.iter().all(|&code| code == arithmetic as Code);
    let refusal = || Error::Unsupported(format!("the types {vectors:?} and {widened:?}"));
    is_served.then_some(first).ok_or_else(refusal)
}

export_families! {
    cublasSasum_v2((R32F, sum_of_sizes)), cublasDasum_v2((R64F, sum_of_sizes)),
    cublasScasum_v2((C32F, sum_of_sizes)), cublasDzasum_v2((C64F, sum_of_sizes)),
    cublasSnrm2_v2((R32F, norm)), cublasDnrm2_v2((R64F, norm)),
    cublasScnrm2_v2((C32F, norm)), cublasDznrm2_v2((C64F, norm)) + _64:
    fn(call, (of, to): (DataType, Reduction))(n: Int, x: DevicePtr, incx: Int, result: Scalar) {
        // SAFETY: the result is real, and of the vector's precision.
        unsafe { reduce(call, vector(n, x, of, incx), (result, of.real()), to) }
    }

    cublasIsamax_v2((R32F, place_of_largest)), cublasIdamax_v2((R64F, place_of_largest)),
    cublasIcamax_v2((C32F, place_of_largest)), cublasIzamax_v2((C64F, place_of_largest)),
    cublasIsamin_v2((R32F, place_of_smallest)), cublasIdamin_v2((R64F, place_of_smallest)),
    cublasIcamin_v2((C32F, place_of_smallest)), cublasIzamin_v2((C64F, place_of_smallest)) + _64:
    fn(call, (of, to): (DataType, Reduction))(n: Int, x: DevicePtr, incx: Int, result: Scalar) {
        // SAFETY: the result is an `Int`.
        unsafe { reduce(call, vector(n, x, of, incx), (result, Int::TYPE), to) }
    }

    cublasSdot_v2((R32F, false)), cublasDdot_v2((R64F, false)),
    cublasCdotu_v2((C32F, false)), cublasZdotu_v2((C64F, false)),
    cublasCdotc_v2((C32F, true)), cublasZdotc_v2((C64F, true)) + _64:
    fn(call, (of, is_conjugated): (DataType, bool))(
        n: Int, x: DevicePtr, incx: Int, y: DevicePtr, incy: Int, result: Scalar,
    ) {
        // SAFETY: the result has the vectors' type.
        unsafe { dot(call, vectors(n, [x, y], of, [incx, incy]), is_conjugated, result) }
    }

    cublasDotEx(false), cublasDotcEx(true) + _64:
    fn(call, is_conjugated: bool)(
        n: Int, x: DevicePtr, x_type: Code, incx: Int, y: DevicePtr, y_type: Code, incy: Int,
        result: Scalar, result_type: Code, execution_type: Code,
    ) {
        let of = common_type(&[x_type, y_type, result_type], &[execution_type])?;
        // SAFETY: the result has the vectors' type.
        unsafe { dot(call, vectors(n, [x, y], of, [incx, incy]), is_conjugated, result) }
    }

    cublasSaxpy_v2(R32F), cublasDaxpy_v2(R64F), cublasCaxpy_v2(C32F), cublasZaxpy_v2(C64F) + _64:
    fn(call, of: DataType)(
        n: Int, alpha: Scalar, x: DevicePtr, incx: Int, y: DevicePtr, incy: Int,
    ) {
        // SAFETY: the scale has the vectors' type.
        let alpha = unsafe { call.scale(c"alpha", alpha, of) }?;
        axpy(call, alpha, vectors(n, [x, y], of, [incx, incy]))
    }

    cublasAxpyEx(()) + _64:
    fn(call, _: ())(
        n: Int, alpha: Scalar, alpha_type: Code, x: DevicePtr, x_type: Code, incx: Int,
        y: DevicePtr, y_type: Code, incy: Int, execution_type: Code,
    ) {
        let of = common_type(&[x_type, y_type], &[alpha_type, execution_type])?;
        // SAFETY: the caller gives the scale's type.
        let alpha = unsafe { call.scale(c"alpha", alpha, data_type(alpha_type)?) }?;
        axpy(call, alpha, vectors(n, [x, y], of, [incx, incy]))
    }

    cublasSscal_v2([R32F; 2]), cublasDscal_v2([R64F; 2]),
    cublasCscal_v2([C32F; 2]), cublasZscal_v2([C64F; 2]),
    cublasCsscal_v2([C32F, R32F]), cublasZdscal_v2([C64F, R64F]) + _64:
    fn(call, [of, scale_type]: [DataType; 2])(n: Int, alpha: Scalar, x: DevicePtr, incx: Int) {
        if length(n) == 0 {
            return Ok(());
        }
        // SAFETY: the scale has the type that the call's name gives.
        let alpha = unsafe { call.scale(c"alpha", alpha, scale_type) }?;
        scal(call, alpha, vector(n, x, of, incx))
    }

    cublasScalEx(()) + _64:
    fn(call, _: ())(
        n: Int, alpha: Scalar, alpha_type: Code, x: DevicePtr, x_type: Code, incx: Int,
        execution_type: Code,
    ) {
        let of = common_type(&[x_type], &[alpha_type, execution_type])?;
        // SAFETY: the caller gives the scale's type.
        let alpha = unsafe { call.scale(c"alpha", alpha, data_type(alpha_type)?) }?;
        scal(call, alpha, vector(n, x, of, incx))
    }

    cublasScopy_v2((R32F, false)), cublasDcopy_v2((R64F, false)),
    cublasCcopy_v2((C32F, false)), cublasZcopy_v2((C64F, false)),
    cublasSswap_v2((R32F, true)), cublasDswap_v2((R64F, true)),
    cublasCswap_v2((C32F, true)), cublasZswap_v2((C64F, true)) + _64:
    fn(call, (of, swaps): (DataType, bool))(
        n: Int, x: DevicePtr, incx: Int, y: DevicePtr, incy: Int,
    ) {
        let vectors = vectors(n, [x, y], of, [incx, incy]);
        call.launch(&[x, y], 1, move |memory, _| {
            with_number!(of, T => copy_or_swap::<T>(memory, vectors, swaps))
        })
    }
}
