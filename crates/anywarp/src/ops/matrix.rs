//! Row-major views of device memory.

use std::ops::Range;

use super::{Error, Result};
use crate::{Element, Slice, SliceMut};

/// Where a matrix's elements are: that of `row` and `column` is at `row * stride + column`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixShape {
    /// The number of rows.
    pub rows: usize,
    /// The elements in each row.
    pub columns: usize,
    /// The elements from the start of one row to that of the next.
    pub stride: usize,
}

impl MatrixShape {
    /// Whether it has no elements.
    pub fn is_empty(self) -> bool {
        self.rows == 0 || self.columns == 0
    }

    /// A shape and the elements that it spans, if its rows are apart and within `len` elements.
    fn fit(rows: usize, columns: usize, stride: usize, len: usize) -> Result<(Self, Range<usize>)> {
        let shape = Self {
            rows,
            columns,
            stride,
        };
        match shape.span() {
            Some(span) if span <= len && columns <= stride => Ok((shape, 0..span)),
            _ => Err(Error::View { shape, len }),
        }
    }

    /// The elements from the first to the last, unless that number overflows.
    fn span(self) -> Option<usize> {
        if self.is_empty() {
            return Some(0);
        }
        let last_row = (self.rows - 1).checked_mul(self.stride)?;
        last_row.checked_add(self.columns)
    }

    /// The shape of a block of it, and the elements that the block spans.
    #[track_caller]
    fn block(self, rows: Range<usize>, columns: Range<usize>) -> (Self, Range<usize>) {
        let is_within = |range: &Range<usize>, len| range.start <= range.end && range.end <= len;
        assert!(
            is_within(&rows, self.rows) && is_within(&columns, self.columns),
            "rows {rows:?} and columns {columns:?} are not within {self:?}"
        );
        let shape = Self {
            rows: rows.len(),
            columns: columns.len(),
            ..self
        };
        if shape.is_empty() {
            return (shape, 0..0);
        }
        let start = rows.start * self.stride + columns.start;
        (shape, start..(rows.end - 1) * self.stride + columns.end)
    }
}

/// A matrix that an operator reads.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a, T: Element> {
    /// It ends with the last element.
    data: Slice<'a, T>,
    shape: MatrixShape,
}

/// A matrix that an operator writes. The elements between its rows are left as they are.
#[derive(Debug)]
pub struct MatrixMut<'a, T: Element> {
    data: SliceMut<'a, T>,
    shape: MatrixShape,
}

impl<'a, T: Element> Matrix<'a, T> {
    /// Rows that follow one another from the start of `data`, which may be longer than they are.
    pub fn new(data: impl Into<Slice<'a, T>>, rows: usize, columns: usize) -> Result<Self> {
        Self::with_stride(data, rows, columns, columns)
    }

    /// Rows that start `stride` elements apart.
    pub fn with_stride(
        data: impl Into<Slice<'a, T>>,
        rows: usize,
        columns: usize,
        stride: usize,
    ) -> Result<Self> {
        let data = data.into();
        let (shape, span) = MatrixShape::fit(rows, columns, stride, data.len())?;
        let data = data.slice(span);
        Ok(Self { data, shape })
    }

    /// Its rows, columns and stride.
    pub fn shape(&self) -> MatrixShape {
        self.shape
    }

    /// The memory from its first element to its last.
    pub fn data(&self) -> Slice<'a, T> {
        self.data
    }

    /// Some rows and columns, such as the keys of a joint projection. Panics if they are out of bounds.
    #[track_caller]
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let (shape, span) = self.shape.block(rows, columns);
        let data = self.data.slice(span);
        Self { data, shape }
    }

    /// Whether every row starts at a multiple of this many bytes, as vector accesses need.
    pub fn is_aligned_to(&self, bytes: usize) -> bool {
        let MatrixShape { rows, stride, .. } = self.shape;
        self.data.address().is_multiple_of(bytes as u64)
            && (rows <= 1 || (stride * size_of::<T>()).is_multiple_of(bytes))
    }
}

impl<'a, T: Element> MatrixMut<'a, T> {
    /// As [`Matrix::new`].
    pub fn new(data: impl Into<SliceMut<'a, T>>, rows: usize, columns: usize) -> Result<Self> {
        Self::with_stride(data, rows, columns, columns)
    }

    /// As [`Matrix::with_stride`].
    pub fn with_stride(
        data: impl Into<SliceMut<'a, T>>,
        rows: usize,
        columns: usize,
        stride: usize,
    ) -> Result<Self> {
        let data = data.into();
        let (shape, span) = MatrixShape::fit(rows, columns, stride, data.len())?;
        let data = data.into_slice(span);
        Ok(Self { data, shape })
    }

    /// Its rows, columns and stride.
    pub fn shape(&self) -> MatrixShape {
        self.shape
    }

    /// The memory from its first element to its last.
    pub fn data_mut(&mut self) -> SliceMut<'_, T> {
        self.data.slice_mut(..)
    }

    /// The same matrix, for reading.
    pub fn as_matrix(&self) -> Matrix<'_, T> {
        Matrix {
            data: self.data.slice(..),
            shape: self.shape,
        }
    }

    /// The same matrix for one call, after which this one can be used again.
    pub fn reborrow(&mut self) -> MatrixMut<'_, T> {
        MatrixMut {
            shape: self.shape,
            data: self.data_mut(),
        }
    }

    /// As [`Matrix::block`].
    #[track_caller]
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let (shape, span) = self.shape.block(rows, columns);
        let data = self.data.into_slice(span);
        Self { data, shape }
    }
}
