//! Batches of LU factorisations, and the solutions and inverses that come from them.

use std::ffi::c_int;

use anywarp_sys::DevicePtr;
use num_complex::Complex64;

use super::argument::{Argument, Operation, size};
use super::export::export_families;
use super::{Code, Out, Result, Status, put};
use crate::driver::{Fault, Memory, Outcome};
use crate::linear::DataType::{self, *};
use crate::linear::solve::Lu;
use crate::linear::{Matrix, Number, Operand, with_number};

/// A batch of square matrices, with the places for their pivots.
#[derive(Clone, Copy)]
struct Factors {
    matrices: Operand,
    /// They count from one. `None` if rows are never exchanged.
    pivots: Option<Operand>,
}

impl Factors {
    fn new(of: DataType, n: c_int, a: DevicePtr, lda: c_int, pivots: DevicePtr) -> Result<Self> {
        let order = size("n", n)?;
        let lists = Argument::new(c"PivotArray", pivots, R32I, 1).strided(n.into());
        Ok(Self {
            matrices: Argument::new(c"A", a, of, lda)
                .indirect()
                .matrix([order; 2])?,
            pivots: (pivots != 0).then(|| lists.any_vector(order)),
        })
    }

    fn factorise<T: Number>(
        self,
        memory: &mut Memory<'_>,
        index: usize,
        info: DevicePtr,
    ) -> Outcome {
        let matrix = self.matrices.updated().member(memory, index)?;
        let lu = Lu::<T>::new(matrix.load(memory)?, self.pivots.is_some());
        if let Some(pivots) = self.pivots {
            let rows = Matrix::from_fn(lu.pivots.len(), 1, |row, _| (lu.pivots[row] + 1) as f64);
            pivots.member(memory, index)?.store(memory, rows)?;
        }
        store_info(memory, info, index, &lu)?;
        matrix.store(memory, lu.factors)
    }

    fn load<T: Number>(self, memory: &mut Memory<'_>, index: usize) -> Outcome<Lu<T>> {
        let factors = self.matrices.member(memory, index)?.load::<T>(memory)?;
        let Some(pivots) = self.pivots else {
            let pivots = Vec::new();
            return Ok(Lu { factors, pivots });
        };
        let rows = pivots.member(memory, index)?.load::<f64>(memory)?;
        let n = factors.rows();
        if let Some(row) = rows.values().iter().find(|&&it| it < 1.0 || it > n as f64) {
            crate::tell_once(format!(
                "cuBLAS is given the pivot {row} for a matrix of {n} rows"
            ));
            return Err(Fault);
        }
        let pivots = rows.values().iter().map(|&row| row as usize - 1).collect();
        Ok(Lu { factors, pivots })
    }
}

/// Stores zero, or the number from one of the first zero on the diagonal.
fn store_info<T: Number>(
    memory: &mut Memory<'_>,
    info: DevicePtr,
    index: usize,
    lu: &Lu<T>,
) -> Outcome {
    let code = lu.first_zero().map_or(0, |row| row as c_int + 1);
    let codes = Argument::new(c"infoArray", info, R32I, 1).strided(1);
    let place = codes.any_vector(1).member(memory, index)?;
    place.store_bytes(memory, &code.to_ne_bytes())
}

export_families! {
    cublasSgetrfBatched(R32F), cublasDgetrfBatched(R64F),
    cublasCgetrfBatched(C32F), cublasZgetrfBatched(C64F):
    fn(call, of: DataType)(
        n: c_int, a: DevicePtr, lda: c_int, pivots: DevicePtr, info: DevicePtr, count: c_int,
    ) {
        let (factors, count) = (Factors::new(of, n, a, lda, pivots)?, size("batchSize", count)?);
        call.launch(&[a, pivots, info], if n == 0 { 0 } else { count }, move |memory, index| {
            with_number!(of, T => factors.factorise::<T>(memory, index, info))
        })
    }

    cublasSgetriBatched(R32F), cublasDgetriBatched(R64F),
    cublasCgetriBatched(C32F), cublasZgetriBatched(C64F):
    fn(call, of: DataType)(
        n: c_int, a: DevicePtr, lda: c_int, pivots: DevicePtr, c: DevicePtr, ldc: c_int,
        info: DevicePtr, count: c_int,
    ) {
        let (factors, count) = (Factors::new(of, n, a, lda, pivots)?, size("batchSize", count)?);
        let inverses = Argument::new(c"C", c, of, ldc).indirect().matrix(factors.matrices.size())?;
        call.launch(&[a, pivots, c, info], if n == 0 { 0 } else { count }, move |memory, index| {
            with_number!(of, T => {
                let lu = factors.load::<T>(memory, index)?;
                let mut inverse = inverses.zeros::<T>(memory, index)?;
                let one = T::narrow(Complex64::ONE);
                inverse.update(|row, column, zero| if row == column { one } else { zero });
                lu.solve(&mut inverse);
                store_info(memory, info, index, &lu)?;
                inverses.member(memory, index)?.store(memory, inverse)
            })
        })
    }

    cublasSgetrsBatched(R32F), cublasDgetrsBatched(R64F),
    cublasCgetrsBatched(C32F), cublasZgetrsBatched(C64F):
    fn(call, of: DataType)(
        trans: Code, n: c_int, nrhs: c_int, a: DevicePtr, lda: c_int, pivots: DevicePtr,
        b: DevicePtr, ldb: c_int, info: Out<'_, c_int>, count: c_int,
    ) {
        // As in LAPACK, a bad argument's position is given as a negative number.
        let checks = [(1, trans <= 2), (2, n >= 0), (3, nrhs >= 0), (5, lda >= n), (8, ldb >= n)];
        let first_bad = checks.into_iter().find(|&(_, is_good)| !is_good);
        put(info, first_bad.map_or(0, |(position, _)| -position))?;

        let operation = Operation::new(trans)?;
        let mut factors = Factors::new(of, n, a, lda, pivots)?;
        if operation == Operation::ConjugateTranspose {
            factors.matrices = factors.matrices.conjugated();
        }
        let shape = [size("n", n)?, size("nrhs", nrhs)?];
        let sides = Argument::new(c"B", b, of, ldb).indirect().matrix(shape)?.updated();
        let count = if shape.contains(&0) { 0 } else { count };
        let count = size("batchSize", count).map_err(|it| it.failing_as(Status::InternalError))?;
        call.launch(&[a, pivots, b], count, move |memory, index| {
            with_number!(of, T => {
                let lu = factors.load::<T>(memory, index)?;
                let side = sides.member(memory, index)?;
                let mut x = side.load(memory)?;
                match operation {
                    Operation::None => lu.solve(&mut x),
                    _ => lu.solve_transposed(&mut x),
                }
                side.store(memory, x)
            })
        })
    }
}
