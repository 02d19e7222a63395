//! The GEMM family: `C = alpha * op(A) * op(B) + beta * C`.

use anywarp_sys::DevicePtr;

use super::argument::{Argument, Operation, size};
use super::call::{Call, Scalar};
use super::export::export_families;
use super::precision::Compute;
use super::{Code, Error, Result, ensure};
use crate::linear::DataType::{self, *};
use crate::linear::{Product, Scale};

/// The arguments that every member of the family has.
pub(super) struct Gemm {
    pub(super) operations: [Code; 2],
    /// `m`, `n` and `k`.
    pub(super) sizes: [i64; 3],
    pub(super) scales: [Scalar; 2],
    pub(super) matrices: [Argument; 3],
}

impl Gemm {
    fn new(
        operations: [Code; 2],
        sizes: [impl Into<i64>; 3],
        scales: [Scalar; 2],
        matrices: [Argument; 3],
    ) -> Self {
        Self {
            operations,
            sizes: sizes.map(Into::into),
            scales,
            matrices,
        }
    }

    /// # Safety
    ///
    /// As for [`Call::scale`], of both scales.
    pub(super) unsafe fn check(&self, call: &Call, scale_type: DataType) -> Result<Product> {
        let [m, n, k] = self.sizes;
        let (m, n, k) = (size("m", m)?, size("n", n)?, size("k", k)?);
        let [a, b, c] = self.matrices;
        let a = a.after(Operation::new(self.operations[0])?, [m, k])?;
        let b = b.after(Operation::new(self.operations[1])?, [k, n])?;
        let c = c.matrix([m, n])?;
        let (alpha, beta) = match m == 0 || n == 0 {
            true => (Scale::ZERO, Scale::ZERO),
            // SAFETY: the contract is the same.
            false => unsafe { call.alpha_and_beta(self.scales, scale_type) }?,
        };
        Ok(Product {
            alpha,
            a,
            b,
            beta,
            c,
            d: c,
        })
    }

    /// # Safety
    ///
    /// As for [`Self::check`].
    unsafe fn launch(&self, call: &Call, scale_type: DataType, count: impl Into<i64>) -> Result {
        // SAFETY: the contract is the same.
        let product = unsafe { self.check(call, scale_type) }?;
        let count = size("batchCount", count)?;
        if count > 0 {
            require_pointers(&product)?;
        }
        call.multiply(product, scale_type, count)
    }

    /// Launches a call whose types are among its arguments.
    ///
    /// # Safety
    ///
    /// As for [`Self::check`], with the scale type that the other types imply.
    unsafe fn launch_ex(&self, call: &Call, compute: Code, algo: i32, count: i64) -> Result {
        ensure!(
            matches!(algo, -1..=23 | 99..=115 | 999),
            "{algo} is no cublasGemmAlgo_t"
        );
        let scale_type = Compute::new(compute)?.scale_type(self.matrices)?;
        // SAFETY: the contract is the same.
        unsafe { self.launch(call, scale_type, count) }
    }
}

/// Refuses a null pointer to a matrix that the product is known to use.
pub(super) fn require_pointers(product: &Product) -> Result {
    let Product {
        alpha,
        a,
        b,
        beta,
        c,
        d,
    } = product;
    let is_empty = d.size().contains(&0);
    let multiplies = !alpha.is_known_zero() && a.size()[1] != 0;
    let uses = [
        ("A", a, multiplies),
        ("B", b, multiplies),
        ("C", c, !beta.is_known_zero()),
        ("the result", d, true),
    ];
    for (name, matrix, is_used) in uses {
        ensure!(
            is_empty || !is_used || matrix.pointer != 0,
            "{name} is null"
        );
    }
    Ok(())
}

/// `A`, `B` and `C`, from their pointers, types and leading dimensions.
pub(super) fn matrices(
    [a, b, c]: [DevicePtr; 3],
    types: [DataType; 3],
    leading: [impl Into<i64>; 3],
) -> [Argument; 3] {
    let [lda, ldb, ldc] = leading;
    [
        Argument::new(c"A", a, types[0], lda),
        Argument::new(c"B", b, types[1], ldb),
        Argument::new(c"C", c, types[2], ldc),
    ]
}

pub(super) fn data_types([a, b, c]: [Code; 3]) -> Result<[DataType; 3]> {
    let known = |code| {
        let unknown = || Error::Invalid(format!("{code} is no cudaDataType that it takes"));
        DataType::from_code(code).ok_or_else(unknown)
    };
    Ok([known(a)?, known(b)?, known(c)?])
}

pub(super) fn strided(arguments: [Argument; 3], strides: [i64; 3]) -> [Argument; 3] {
    std::array::from_fn(|index| arguments[index].strided(strides[index]))
}

export_families! {
    cublasSgemm_v2(R32F), cublasDgemm_v2(R64F), cublasCgemm_v2(C32F), cublasZgemm_v2(C64F),
    cublasHgemm(R16F), cublasCgemm3m(C32F), cublasZgemm3m(C64F) + _64:
    fn(call, of: DataType)(
        transa: Code, transb: Code, m: Int, n: Int, k: Int, alpha: Scalar,
        a: DevicePtr, lda: Int, b: DevicePtr, ldb: Int, beta: Scalar, c: DevicePtr, ldc: Int,
    ) {
        let matrices = matrices([a, b, c], [of; 3], [lda, ldb, ldc]);
        let gemm = Gemm::new([transa, transb], [m, n, k], [alpha, beta], matrices);
        // SAFETY: the scales have the matrices' type.
        unsafe { gemm.launch(call, of, 1) }
    }

    cublasSgemmBatched(R32F), cublasDgemmBatched(R64F), cublasCgemmBatched(C32F),
    cublasZgemmBatched(C64F), cublasHgemmBatched(R16F), cublasCgemm3mBatched(C32F) + _64:
    fn(call, of: DataType)(
        transa: Code, transb: Code, m: Int, n: Int, k: Int, alpha: Scalar,
        a: DevicePtr, lda: Int, b: DevicePtr, ldb: Int, beta: Scalar, c: DevicePtr, ldc: Int,
        count: Int,
    ) {
        let matrices = matrices([a, b, c], [of; 3], [lda, ldb, ldc]).map(Argument::indirect);
        let gemm = Gemm::new([transa, transb], [m, n, k], [alpha, beta], matrices);
        // SAFETY: the scales have the matrices' type.
        unsafe { gemm.launch(call, of, count) }
    }

    cublasSgemmStridedBatched(R32F), cublasDgemmStridedBatched(R64F),
    cublasCgemmStridedBatched(C32F), cublasZgemmStridedBatched(C64F),
    cublasHgemmStridedBatched(R16F), cublasCgemm3mStridedBatched(C32F) + _64:
    fn(call, of: DataType)(
        transa: Code, transb: Code, m: Int, n: Int, k: Int, alpha: Scalar,
        a: DevicePtr, lda: Int, stride_a: i64, b: DevicePtr, ldb: Int, stride_b: i64,
        beta: Scalar, c: DevicePtr, ldc: Int, stride_c: i64, count: Int,
    ) {
        let matrices = matrices([a, b, c], [of; 3], [lda, ldb, ldc]);
        let matrices = strided(matrices, [stride_a, stride_b, stride_c]);
        let gemm = Gemm::new([transa, transb], [m, n, k], [alpha, beta], matrices);
        // SAFETY: the scales have the matrices' type.
        unsafe { gemm.launch(call, of, count) }
    }

    cublasSgemmEx(R32F), cublasCgemmEx(C32F), cublasCgemm3mEx(C32F) + _64:
    fn(call, scale_type: DataType)(
        transa: Code, transb: Code, m: Int, n: Int, k: Int, alpha: Scalar,
        a: DevicePtr, a_type: Code, lda: Int, b: DevicePtr, b_type: Code, ldb: Int,
        beta: Scalar, c: DevicePtr, c_type: Code, ldc: Int,
    ) {
        let types = data_types([a_type, b_type, c_type])?;
        let matrices = matrices([a, b, c], types, [lda, ldb, ldc]);
        if Compute::F32.scale_type(matrices)? != scale_type {
            return Err(Error::Unsupported(format!("the types {types:?}")));
        }
        let gemm = Gemm::new([transa, transb], [m, n, k], [alpha, beta], matrices);
        // SAFETY: the scales have the type that the call's name gives.
        unsafe { gemm.launch(call, scale_type, 1) }
    }

    cublasGemmEx(()) + _64:
    fn(call, _: ())(
        transa: Code, transb: Code, m: Int, n: Int, k: Int, alpha: Scalar,
        a: DevicePtr, a_type: Code, lda: Int, b: DevicePtr, b_type: Code, ldb: Int,
        beta: Scalar, c: DevicePtr, c_type: Code, ldc: Int, compute: Code, algo: i32,
    ) {
        let types = data_types([a_type, b_type, c_type])?;
        let matrices = matrices([a, b, c], types, [lda, ldb, ldc]);
        let gemm = Gemm::new([transa, transb], [m, n, k], [alpha, beta], matrices);
        // SAFETY: the contract is the same.
        unsafe { gemm.launch_ex(call, compute, algo, 1) }
    }

    cublasGemmBatchedEx(()) + _64:
    fn(call, _: ())(
        transa: Code, transb: Code, m: Int, n: Int, k: Int, alpha: Scalar,
        a: DevicePtr, a_type: Code, lda: Int, b: DevicePtr, b_type: Code, ldb: Int,
        beta: Scalar, c: DevicePtr, c_type: Code, ldc: Int, count: Int, compute: Code, algo: i32,
    ) {
        let types = data_types([a_type, b_type, c_type])?;
        let matrices = matrices([a, b, c], types, [lda, ldb, ldc]).map(Argument::indirect);
        let gemm = Gemm::new([transa, transb], [m, n, k], [alpha, beta], matrices);
        // SAFETY: the contract is the same.
        unsafe { gemm.launch_ex(call, compute, algo, count.into()) }
    }

    cublasGemmStridedBatchedEx(()) + _64:
    fn(call, _: ())(
        transa: Code, transb: Code, m: Int, n: Int, k: Int, alpha: Scalar,
        a: DevicePtr, a_type: Code, lda: Int, stride_a: i64,
        b: DevicePtr, b_type: Code, ldb: Int, stride_b: i64,
        beta: Scalar, c: DevicePtr, c_type: Code, ldc: Int, stride_c: i64,
        count: Int, compute: Code, algo: i32,
    ) {
        let types = data_types([a_type, b_type, c_type])?;
        let matrices = matrices([a, b, c], types, [lda, ldb, ldc]);
        let matrices = strided(matrices, [stride_a, stride_b, stride_c]);
        let gemm = Gemm::new([transa, transb], [m, n, k], [alpha, beta], matrices);
        // SAFETY: the contract is the same.
        unsafe { gemm.launch_ex(call, compute, algo, count.into()) }
    }
}
