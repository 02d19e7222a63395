//! Triangular systems, and LU factorisation as LAPACK lays it out.

use super::{Matrix, Number, Triangle};

/// Whether a triangular matrix's diagonal is stored, or is taken to be all ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Diagonal {
    Stored,
    Unit,
}

/// Replaces `b` with the `x` for which `a * x = b`, using only one triangle of `a`.
pub(crate) fn substitute<T: Number>(
    a: &Matrix<T>,
    triangle: Triangle,
    diagonal: Diagonal,
    b: &mut Matrix<T>,
) {
    let n = a.rows();
    for column in 0..b.columns() {
        for step in 0..n {
            let (row, solved) = match triangle {
                Triangle::Lower => (step, 0..step),
                Triangle::Upper => (n - 1 - step, n - step..n),
            };
            let known: T = solved.map(|k| a[(row, k)] * b[(k, column)]).sum();
            let rest = b[(row, column)] - known;
            b[(row, column)] = match diagonal {
                Diagonal::Stored => rest / a[(row, row)],
                Diagonal::Unit => rest,
            };
        }
    }
}

/// A square matrix as `P * L * U`.
pub(crate) struct Lu<T> {
    /// `L` below the diagonal, whose own diagonal is all ones, and `U` in the rest.
    pub(crate) factors: Matrix<T>,
    /// The row that each row was exchanged with, in turn.
    pub(crate) pivots: Vec<usize>,
}

impl<T: Number> Lu<T> {
    pub(crate) fn new(mut factors: Matrix<T>, is_pivoting: bool) -> Self {
        let n = factors.rows();
        let mut pivots = Vec::with_capacity(n);
        for k in 0..n {
            let size = |row| factors[(row, k)].l1_norm();
            let larger = |best, row| if size(row) > size(best) { row } else { best };
            let pivot = if is_pivoting {
                (k..n).fold(k, larger)
            } else {
                k
            };
            pivots.push(pivot);
            factors.swap_rows(k, pivot);
            let divisor = factors[(k, k)];
            if divisor.is_zero() {
                continue;
            }
            for row in k + 1..n {
                factors[(row, k)] = factors[(row, k)] / divisor;
            }
            for column in k + 1..n {
                for row in k + 1..n {
                    let product = factors[(row, k)] * factors[(k, column)];
                    factors[(row, column)] = factors[(row, column)] - product;
                }
            }
        }
        Self { factors, pivots }
    }

    /// The first zero on the diagonal of `U`, which makes the matrix singular.
    pub(crate) fn first_zero(&self) -> Option<usize> {
        (0..self.factors.rows()).find(|&k| self.factors[(k, k)].is_zero())
    }

    /// Replaces `b` with the `x` for which the matrix times `x` is `b`.
    pub(crate) fn solve(&self, b: &mut Matrix<T>) {
        for (row, &pivot) in self.pivots.iter().enumerate() {
            b.swap_rows(row, pivot);
        }
        substitute(&self.factors, Triangle::Lower, Diagonal::Unit, b);
        substitute(&self.factors, Triangle::Upper, Diagonal::Stored, b);
    }

    /// Like [`solve`](Self::solve), for the matrix's transpose.
    pub(crate) fn solve_transposed(self, b: &mut Matrix<T>) {
        let factors = self.factors.transposed();
        substitute(&factors, Triangle::Lower, Diagonal::Stored, b);
        substitute(&factors, Triangle::Upper, Diagonal::Unit, b);
        for (row, &pivot) in self.pivots.iter().enumerate().rev() {
            b.swap_rows(row, pivot);
        }
    }
}
