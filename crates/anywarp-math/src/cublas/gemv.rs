//! Level 2 of BLAS: the GEMV family, GER and SBMV.

use anywarp_sys::DevicePtr;
use num_complex::Complex64;

use super::argument::{Argument, Operation, length, size, triangle};
use super::call::{Call, Scalar};
use super::export::export_families;
use super::gemm::strided;
use super::{Code, Result, Status};
use crate::driver::{Memory, Outcome};
use crate::linear::DataType::{self, *};
use crate::linear::{Number, Part, Product, Scale, Triangle, with_number};

/// The type of `A` and `x`, and the type of `y`.
type Types = [DataType; 2];

/// `A`, `x` and `y`, from their pointers and steps.
fn arguments(
    [a, x, y]: [DevicePtr; 3],
    [input, output]: Types,
    steps: [impl Into<i64>; 3],
) -> [Argument; 3] {
    let [lda, incx, incy] = steps;
    [
        Argument::new(c"A", a, input, lda),
        Argument::new(c"x", x, input, incx),
        Argument::new(c"y", y, output, incy),
    ]
}

/// `y = alpha * op(A) * x + beta * y`, where `A` is `m` by `n`.
///
/// # Safety
///
/// As for [`Call::scale`], of both scales. They have the type of `y`, but at least 32 bits.
unsafe fn gemv(
    call: &Call,
    operation: Code,
    [m, n]: [impl Into<i64>; 2],
    scales: [Scalar; 2],
    [a, x, y]: [Argument; 3],
    count: impl Into<i64>,
) -> Result {
    let scale_type = match y.data_type {
        R16F | R16BF => R32F,
        wide => wide,
    };
    // Unlike its manual, NVIDIA's library takes a negative size for zero, and any increment.
    let stored = [length(m), length(n)];
    if stored.contains(&0) {
        return Ok(());
    }
    let a = Operation::new(operation)?.apply(a.matrix(stored)?);
    let [rows, columns] = a.size();
    let (x, y) = (x.any_vector(columns), y.any_vector(rows));
    let count = size("batchCount", count).map_err(|it| it.failing_as(Status::ExecutionFailed))?;
    // SAFETY: the contract is the same.
    let (alpha, beta) = unsafe { call.alpha_and_beta(scales, scale_type) }?;
    let product = Product {
        alpha,
        a,
        b: x,
        beta,
        c: y,
        d: y,
    };
    call.multiply(product, scale_type, count)
}

/// Computes a product whose `a` is one half of a symmetric banded matrix.
fn multiply_banded<T: Number>(
    memory: &mut Memory<'_>,
    product: Product,
    half: Triangle,
) -> Outcome {
    let Product { a, b: x, d: y, .. } = product;
    let [diagonals, n] = a.size();
    let mut sums = y.zeros::<T>(memory, 0)?;
    let alpha = product.alpha.load::<T>(memory, 0)?;
    if !alpha.are_zero() {
        let (band, x) = (a.load::<T>(memory)?, x.load::<T>(memory)?);
        let element = |i: usize, j: usize| match half {
            Triangle::Lower => band[(i.abs_diff(j), i.min(j))],
            Triangle::Upper => band[(diagonals - 1 - i.abs_diff(j), i.max(j))],
        };
        sums.update(|i, _, _| {
            let near = (i + 1).saturating_sub(diagonals)..n.min(i + diagonals);
            alpha.at(i) * near.map(|j| element(i, j) * x[(j, 0)]).sum::<T>()
        });
    }
    product.beta.add_term(memory, 0, y, &mut sums)?;
    y.store(memory, sums)
}

export_families! {
    cublasSgemv_v2(R32F), cublasDgemv_v2(R64F), cublasCgemv_v2(C32F), cublasZgemv_v2(C64F) + _64:
    fn(call, of: DataType)(
        trans: Code, m: Int, n: Int, alpha: Scalar, a: DevicePtr, lda: Int,
        x: DevicePtr, incx: Int, beta: Scalar, y: DevicePtr, incy: Int,
    ) {
        let arguments = arguments([a, x, y], [of; 2], [lda, incx, incy]);
        // SAFETY: the contract is the same.
        unsafe { gemv(call, trans, [m, n], [alpha, beta], arguments, 1) }
    }

    cublasSgemvBatched([R32F; 2]), cublasDgemvBatched([R64F; 2]),
    cublasCgemvBatched([C32F; 2]), cublasZgemvBatched([C64F; 2]),
    cublasHSHgemvBatched([R16F; 2]), cublasHSSgemvBatched([R16F, R32F]),
    cublasTSTgemvBatched([R16BF; 2]), cublasTSSgemvBatched([R16BF, R32F]) + _64:
    fn(call, types: Types)(
        trans: Code, m: Int, n: Int, alpha: Scalar, a: DevicePtr, lda: Int,
        x: DevicePtr, incx: Int, beta: Scalar, y: DevicePtr, incy: Int, count: Int,
    ) {
        let arguments = arguments([a, x, y], types, [lda, incx, incy]).map(Argument::indirect);
        // SAFETY: the contract is the same.
        unsafe { gemv(call, trans, [m, n], [alpha, beta], arguments, count) }
    }

    cublasSgemvStridedBatched([R32F; 2]), cublasDgemvStridedBatched([R64F; 2]),
    cublasCgemvStridedBatched([C32F; 2]), cublasZgemvStridedBatched([C64F; 2]),
    cublasHSHgemvStridedBatched([R16F; 2]), cublasHSSgemvStridedBatched([R16F, R32F]),
    cublasTSTgemvStridedBatched([R16BF; 2]), cublasTSSgemvStridedBatched([R16BF, R32F]) + _64:
    fn(call, types: Types)(
        trans: Code, m: Int, n: Int, alpha: Scalar, a: DevicePtr, lda: Int, stride_a: i64,
        x: DevicePtr, incx: Int, stride_x: i64,
        beta: Scalar, y: DevicePtr, incy: Int, stride_y: i64, count: Int,
    ) {
        let arguments = arguments([a, x, y], types, [lda, incx, incy]);
        let arguments = strided(arguments, [stride_a, stride_x, stride_y]);
        // SAFETY: the contract is the same.
        unsafe { gemv(call, trans, [m, n], [alpha, beta], arguments, count) }
    }

    cublasSger_v2((R32F, Operation::Transpose)), cublasDger_v2((R64F, Operation::Transpose)),
    cublasCgeru_v2((C32F, Operation::Transpose)), cublasZgeru_v2((C64F, Operation::Transpose)),
    cublasCgerc_v2((C32F, Operation::ConjugateTranspose)),
    cublasZgerc_v2((C64F, Operation::ConjugateTranspose)) + _64:
    fn(call, (of, on_y): (DataType, Operation))(
        m: Int, n: Int, alpha: Scalar, x: DevicePtr, incx: Int, y: DevicePtr, incy: Int,
        a: DevicePtr, lda: Int,
    ) {
        let (m, n) = (size("m", m)?, size("n", n)?);
        let [a, x, y] = arguments([a, x, y], [of; 2], [lda, incx, incy]);
        let a = a.matrix([m, n])?;
        let product = Product {
            // SAFETY: the scale has the matrix's type.
            alpha: unsafe { call.scale(c"alpha", alpha, of) }?,
            a: x.vector(m)?,
            b: on_y.apply(y.vector(n)?),
            beta: Scale::Value(Complex64::ONE),
            c: a,
            d: a,
        };
        call.multiply(product, of, 1)
    }

    cublasSsbmv_v2(R32F), cublasDsbmv_v2(R64F) + _64:
    fn(call, of: DataType)(
        uplo: Code, n: Int, k: Int, alpha: Scalar, a: DevicePtr, lda: Int,
        x: DevicePtr, incx: Int, beta: Scalar, y: DevicePtr, incy: Int,
    ) {
        let (half, n, k) = (triangle(uplo)?, size("n", n)?, size("k", k)?);
        let [a, x, y] = arguments([a, x, y], [of; 2], [lda, incx, incy]);
        let a = a.matrix([k + 1, n])?.only(Part::Band(half));
        let (x, y) = (x.vector(n)?, y.vector(n)?);
        // SAFETY: the scales have the matrix's type.
        let (alpha, beta) = unsafe { call.alpha_and_beta([alpha, beta], of) }?;
        let product = Product { alpha, a, b: x, beta, c: y, d: y };
        call.launch(&product.pointers(), 1, move |memory, _| {
            with_number!(of, T => multiply_banded::<T>(memory, product, half))
        })
    }
}
