//! Dense matrices in the host's memory.

use std::ops::{Index, IndexMut};

use super::Number;
use super::number::Strided;

/// A matrix, indexed by row and column. A vector is one column.
#[derive(Clone)]
pub(crate) struct Matrix<T> {
    values: Vec<T>,
    rows: usize,
    columns: usize,
    /// This makes a transposition free.
    is_row_major: bool,
}

impl<T: Number> Matrix<T> {
    /// Takes the values a column at a time.
    pub(crate) fn new(rows: usize, columns: usize, values: Vec<T>) -> Self {
        assert_eq!(rows.checked_mul(columns), Some(values.len()));
        Self {
            values,
            rows,
            columns,
            is_row_major: false,
        }
    }

    pub(crate) fn zeros(rows: usize, columns: usize) -> Self {
        Self::new(rows, columns, bytemuck::zeroed_vec(rows * columns))
    }

    pub(crate) fn from_fn(rows: usize, columns: usize, value: impl Fn(usize, usize) -> T) -> Self {
        let mut matrix = Self::zeros(rows, columns);
        matrix.update(|row, column, _| value(row, column));
        matrix
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    pub(crate) fn columns(&self) -> usize {
        self.columns
    }

    /// The elements of a vector in order, or of a matrix in no particular order.
    pub(crate) fn values(&self) -> &[T] {
        &self.values
    }

    /// The row and column of each element.
    pub(crate) fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.columns).flat_map(|column| (0..self.rows).map(move |row| (row, column)))
    }

    /// The values a column at a time.
    pub(crate) fn into_columns(self) -> Vec<T> {
        match self.is_row_major {
            true => Self::from_fn(self.rows, self.columns, |i, j| self[(i, j)]).values,
            false => self.values,
        }
    }

    pub(crate) fn transposed(self) -> Self {
        Self {
            values: self.values,
            rows: self.columns,
            columns: self.rows,
            is_row_major: !self.is_row_major,
        }
    }

    /// Replaces each element with a function of its row, its column and its value.
    pub(crate) fn update(&mut self, mut new: impl FnMut(usize, usize, T) -> T) {
        let length = if self.is_row_major {
            self.columns
        } else {
            self.rows
        };
        for (major, line) in self.values.chunks_mut(length.max(1)).enumerate() {
            for (minor, value) in line.iter_mut().enumerate() {
                *value = match self.is_row_major {
                    true => new(major, minor, *value),
                    false => new(minor, major, *value),
                };
            }
        }
    }

    pub(crate) fn swap_rows(&mut self, first: usize, second: usize) {
        for column in 0..self.columns {
            let (a, b) = (self.offset(first, column), self.offset(second, column));
            self.values.swap(a, b);
        }
    }

    /// The sum of each row, as a vector.
    pub(crate) fn row_sums(&self) -> Self {
        let sum = |row, _| (0..self.columns).map(|column| self[(row, column)]).sum();
        Self::from_fn(self.rows, 1, sum)
    }

    pub(crate) fn times(&self, other: &Self) -> Self {
        assert_eq!(self.columns, other.rows);
        let mut product = Self::zeros(self.rows, other.columns);
        let sizes = [self.rows, self.columns, other.columns];
        let out = product.values.as_mut_ptr();
        // SAFETY: each matrix has all the values of its size, and the product is a new one.
        unsafe { T::multiply(sizes, self.strided(), other.strided(), out) };
        product
    }

    fn strided(&self) -> Strided<T> {
        let first = self.values.as_ptr();
        (
            first,
            self.offset(1, 0) as isize,
            self.offset(0, 1) as isize,
        )
    }

    fn offset(&self, row: usize, column: usize) -> usize {
        match self.is_row_major {
            true => row * self.columns + column,
            false => column * self.rows + row,
        }
    }
}

impl<T: Number> Index<(usize, usize)> for Matrix<T> {
    type Output = T;

    fn index(&self, (row, column): (usize, usize)) -> &T {
        &self.values[self.offset(row, column)]
    }
}

impl<T: Number> IndexMut<(usize, usize)> for Matrix<T> {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
        let offset = self.offset(row, column);
        &mut self.values[offset]
    }
}
