//! Matrices as kernels take them.

use super::{Matrix, MatrixMut, MatrixShape};
use crate::kernel::Plain;
use crate::prelude::*;
use crate::{Slice, SliceMut};

/// A matrix that a kernel reads.
#[gpu]
pub(super) struct Rows<'a, T> {
    pub(super) data: &'a [T],
    pub(super) columns: u32,
    stride: usize,
}

/// A matrix that a kernel writes.
#[gpu]
pub(super) struct RowsMut<'a, T> {
    pub(super) data: &'a mut [T],
    pub(super) columns: u32,
    stride: usize,
}

#[gpu]
impl<'a, T> Rows<'a, T> {
    /// Where an element is in the data.
    pub(super) fn offset(&self, row: u32, column: u32) -> usize {
        row as usize * self.stride + column as usize
    }

    pub(super) fn row(&self, row: u32) -> &'a [T] {
        &self.data[self.offset(row, 0)..][..self.columns as usize]
    }

    /// One head of a row.
    pub(super) fn head(&self, row: u32, head: u32, head_dim: u32) -> &'a [T] {
        &self.data[self.offset(row, head * head_dim)..][..head_dim as usize]
    }
}

#[gpu]
impl<T> RowsMut<'_, T> {
    pub(super) fn offset(&self, row: u32, column: u32) -> usize {
        row as usize * self.stride + column as usize
    }

    pub(super) fn head(&mut self, row: u32, head: u32, head_dim: u32) -> &mut [T] {
        let start = self.offset(row, head * head_dim);
        &mut self.data[start..][..head_dim as usize]
    }

    pub(super) fn at(&mut self, row: u32, column: u32) -> &mut T {
        let offset = self.offset(row, column);
        &mut self.data[offset]
    }
}

/// What [`Rows`] borrows.
pub(super) struct Read<'a, T: Plain> {
    pub(super) data: Slice<'a, T>,
    columns: u32,
    pub(super) stride: usize,
}

/// The caller has checked that the columns fit 32 bits.
pub(super) fn read<T: Plain>(matrix: Matrix<'_, T>) -> Read<'_, T> {
    Read {
        data: matrix.data(),
        columns: matrix.shape().columns as u32,
        stride: matrix.shape().stride,
    }
}

impl<'a, T: Plain> Read<'a, T> {
    /// Memory that has no rows, and in which the kernel finds its own way.
    pub(super) fn flat(data: Slice<'a, T>) -> Self {
        Self {
            data,
            columns: 0,
            stride: 0,
        }
    }

    pub(super) fn arg(&self) -> Arg<Rows<'_, T>> {
        Arg::<Rows<T>> {
            data: &self.data,
            columns: self.columns,
            stride: self.stride,
        }
    }
}

/// What [`RowsMut`] borrows.
pub(super) struct Write<'a, T: Plain> {
    data: SliceMut<'a, T>,
    shape: MatrixShape,
}

/// As [`read`].
pub(super) fn write<'a, T: Plain>(matrix: &'a mut MatrixMut<T>) -> Write<'a, T> {
    Write {
        shape: matrix.shape(),
        data: matrix.data_mut(),
    }
}

impl<T: Plain> Write<'_, T> {
    pub(super) fn arg(&mut self) -> Arg<RowsMut<'_, T>> {
        Arg::<RowsMut<T>> {
            data: &mut self.data,
            columns: self.shape.columns as u32,
            stride: self.shape.stride,
        }
    }
}
