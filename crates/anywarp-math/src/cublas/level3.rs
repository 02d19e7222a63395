//! The calls on whole matrices other than GEMM: SYRK, TRSM, GEAM and DGMM.

use anywarp_sys::DevicePtr;

use super::argument::{Argument, Operation, Side, diagonal, side, size, triangle};
use super::call::{Call, Scalar};
use super::export::export_families;
use super::gemm::matrices;
use super::{Code, Result, ensure};
use crate::linear::DataType::{self, *};
use crate::linear::solve::{Diagonal, substitute};
use crate::linear::{Matrix, Part, Product, with_number};

/// The arguments of TRSM, which solves `op(A) * X = alpha * B` or `X * op(A) = alpha * B`.
struct Trsm {
    side: Code,
    uplo: Code,
    trans: Code,
    diag: Code,
    /// The rows and columns of `B`, which `X` replaces.
    size: [i64; 2],
    alpha: Scalar,
    a: Argument,
    b: Argument,
}

impl Trsm {
    /// # Safety
    ///
    /// As for [`Call::scale`], with the matrices' type.
    unsafe fn launch(&self, call: &Call, count: usize) -> Result {
        let (side, operation) = (side(self.side)?, Operation::new(self.trans)?);
        let (stored, diagonal) = (triangle(self.uplo)?, diagonal(self.diag)?);
        let (m, n) = (size("m", self.size[0])?, size("n", self.size[1])?);
        let order = if side == Side::Left { m } else { n };
        let a = self.a.matrix([order; 2])?.only(match diagonal {
            Diagonal::Stored => Part::Triangle(stored),
            Diagonal::Unit => Part::StrictTriangle(stored),
        });
        let (a, b) = (operation.apply(a), self.b.matrix([m, n])?);
        // Transposing both sides of `X * A = B` puts the triangle on the left.
        let (a, b) = match side {
            Side::Left => (a, b),
            Side::Right => (a.transposed(), b.transposed()),
        };
        let is_transposed = (operation != Operation::None) != (side == Side::Right);
        let triangle = if is_transposed {
            stored.opposite()
        } else {
            stored
        };
        // SAFETY: the contract is the same.
        let alpha = unsafe { call.scale(c"alpha", self.alpha, b.data_type) }?;
        if m == 0 || n == 0 {
            return Ok(());
        }
        call.launch(
            &[alpha.pointer(), a.pointer, b.pointer],
            count,
            move |memory, index| {
                with_number!(b.data_type, T => {
                    // Unlike its manual, NVIDIA's library reads both matrices even if `alpha` is zero.
                    let alpha = alpha.load::<T>(memory, index)?.at(0);
                    let mut x = b.updated().member(memory, index)?.load::<T>(memory)?;
                    x.update(|_, _, value| alpha * value);
                    substitute(&a.member(memory, index)?.load(memory)?, triangle, diagonal, &mut x);
                    b.member(memory, index)?.store(memory, x)
                })
            },
        )
    }
}

export_families! {
    cublasSsyrk_v2(R32F), cublasDsyrk_v2(R64F), cublasCsyrk_v2(C32F), cublasZsyrk_v2(C64F) + _64:
    fn(call, of: DataType)(
        uplo: Code, trans: Code, n: Int, k: Int, alpha: Scalar, a: DevicePtr, lda: Int,
        beta: Scalar, c: DevicePtr, ldc: Int,
    ) {
        let (n, k, operation) = (size("n", n)?, size("k", k)?, Operation::new(trans)?);
        // NVIDIA's library takes CUBLAS_OP_C for CUBLAS_OP_T, which keeps the result symmetric.
        let operation = if operation == Operation::None { operation } else { Operation::Transpose };
        let a = Argument::new(c"A", a, of, lda).after(operation, [n, k])?;
        let c = Argument::new(c"C", c, of, ldc).matrix([n, n])?;
        let c = c.only(Part::Triangle(triangle(uplo)?));
        // SAFETY: the scales have the matrices' type.
        let (alpha, beta) = unsafe { call.alpha_and_beta([alpha, beta], of) }?;
        call.multiply(Product { alpha, a, b: a.transposed(), beta, c, d: c }, of, 1)
    }

    cublasStrsm_v2(R32F), cublasDtrsm_v2(R64F), cublasCtrsm_v2(C32F), cublasZtrsm_v2(C64F) + _64:
    fn(call, of: DataType)(
        side: Code, uplo: Code, trans: Code, diag: Code, m: Int, n: Int, alpha: Scalar,
        a: DevicePtr, lda: Int, b: DevicePtr, ldb: Int,
    ) {
        let (a, b) = (Argument::new(c"A", a, of, lda), Argument::new(c"B", b, of, ldb));
        let trsm = Trsm { side, uplo, trans, diag, size: [m.into(), n.into()], alpha, a, b };
        // SAFETY: the contract is the same.
        unsafe { trsm.launch(call, 1) }
    }

    cublasStrsmBatched(R32F), cublasDtrsmBatched(R64F),
    cublasCtrsmBatched(C32F), cublasZtrsmBatched(C64F) + _64:
    fn(call, of: DataType)(
        side: Code, uplo: Code, trans: Code, diag: Code, m: Int, n: Int, alpha: Scalar,
        a: DevicePtr, lda: Int, b: DevicePtr, ldb: Int, count: Int,
    ) {
        let a = Argument::new(c"A", a, of, lda).indirect();
        let b = Argument::new(c"B", b, of, ldb).indirect();
        let trsm = Trsm { side, uplo, trans, diag, size: [m.into(), n.into()], alpha, a, b };
        // SAFETY: the contract is the same.
        unsafe { trsm.launch(call, size("batchCount", count)?) }
    }

    cublasSgeam(R32F), cublasDgeam(R64F), cublasCgeam(C32F), cublasZgeam(C64F) + _64:
    fn(call, of: DataType)(
        transa: Code, transb: Code, m: Int, n: Int, alpha: Scalar, a: DevicePtr, lda: Int,
        beta: Scalar, b: DevicePtr, ldb: Int, c: DevicePtr, ldc: Int,
    ) {
        let shape = [size("m", m)?, size("n", n)?];
        let (on_a, on_b) = (Operation::new(transa)?, Operation::new(transb)?);
        for (input, operation, leading) in [(a, on_a, lda), (b, on_b, ldb)] {
            ensure!(
                input != c || (operation == Operation::None && leading.into() == ldc.into()),
                "C is also an input, but is transposed or has another leading dimension"
            );
        }
        let [a, b, c] = matrices([a, b, c], [of; 3], [lda, ldb, ldc]);
        let (a, b, c) = (a.after(on_a, shape)?, b.after(on_b, shape)?, c.matrix(shape)?);
        // SAFETY: the scales have the matrices' type.
        let (alpha, beta) = unsafe { call.alpha_and_beta([alpha, beta], of) }?;
        let pointers = [alpha.pointer(), beta.pointer(), a.pointer, b.pointer, c.pointer];
        call.launch(&pointers, 1, move |memory, _| {
            with_number!(of, T => {
                let mut sum = c.zeros::<T>(memory, 0)?;
                alpha.add_term(memory, 0, a, &mut sum)?;
                beta.add_term(memory, 0, b, &mut sum)?;
                c.store(memory, sum)
            })
        })
    }

    cublasSdgmm(R32F), cublasDdgmm(R64F), cublasCdgmm(C32F), cublasZdgmm(C64F) + _64:
    fn(call, of: DataType)(
        mode: Code, m: Int, n: Int, a: DevicePtr, lda: Int, x: DevicePtr, incx: Int,
        c: DevicePtr, ldc: Int,
    ) {
        let shape = [size("m", m)?, size("n", n)?];
        let a = Argument::new(c"A", a, of, lda).matrix(shape)?.updated();
        let c = Argument::new(c"C", c, of, ldc).matrix(shape)?;
        let (a, c) = match side(mode)? {
            Side::Left => (a, c),
            Side::Right => (a.transposed(), c.transposed()),
        };
        let x = Argument::new(c"x", x, of, incx).any_vector(a.size()[0]);
        if shape.contains(&0) {
            return Ok(());
        }
        call.launch(&[a.pointer, x.pointer, c.pointer], 1, move |memory, _| {
            with_number!(of, T => {
                let (mut scaled, x): (Matrix<T>, Matrix<T>) = (a.load(memory)?, x.load(memory)?);
                scaled.update(|row, _, value| x[(row, 0)] * value);
                c.store(memory, scaled)
            })
        })
    }
}
