//! Rows at any alignment, and the vectors in them.

use super::vector_len;
use crate::ops::{Matrix, MatrixMut};
use crate::prelude::*;
use crate::{Element, Slice};

/// Where the rows of a matrix are in its slice.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Placement {
    stride: usize,
    /// How many elements the slice starts after a vector's boundary.
    skew: u32,
}

impl Placement {
    pub(super) fn of<T: Element>(matrix: Matrix<T>) -> Self {
        Self {
            stride: matrix.shape().stride,
            ..Self::of_row(matrix.data())
        }
    }

    pub(super) fn of_output<T: Element>(matrix: &MatrixMut<T>) -> Self {
        Self::of(matrix.as_matrix())
    }

    /// That of one row which stands for every row.
    pub(super) fn of_row<T: Element>(row: Slice<T>) -> Self {
        let element = row.address() / size_of::<T>() as u64;
        Self {
            stride: 0,
            skew: (element % vector_len::<T>() as u64) as u32,
        }
    }
}

#[gpu]
impl Placement {
    /// The `len` elements of a row from `column` on.
    pub(super) fn run<T>(self, data: &[T], row: u32, column: u32, len: u32) -> Run<&[T]> {
        let start = row as usize * self.stride + column as usize;
        Run {
            elements: &data[start..][..len],
            skew: self.skew.wrapping_add(start as u32),
        }
    }

    pub(super) fn run_mut<T>(
        self,
        data: &mut [T],
        row: u32,
        column: u32,
        len: u32,
    ) -> Run<&mut [T]> {
        let start = row as usize * self.stride + column as usize;
        Run {
            elements: &mut data[start..][..len],
            skew: self.skew.wrapping_add(start as u32),
        }
    }
}

/// Neighbouring elements of one row.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Run<S> {
    pub(super) elements: S,
    /// A vector can start at the elements where this and their index add up to a multiple of its length.
    skew: u32,
}

#[gpu]
impl<S> Run<S> {
    /// Whether a vector of `N` elements can start at this one.
    pub(super) fn is_aligned<const N: usize>(&self, at: u32) -> bool {
        self.skew.wrapping_add(at).is_multiple_of(N as u32)
    }
}

#[gpu]
impl<T: Float> Run<&[T]> {
    /// Whole vectors cover the elements from the first of these indices up to the second.
    pub(super) fn vector_span<const V: usize>(self) -> (u32, u32) {
        let len = self.elements.len() as u32;
        let head = min(self.skew.wrapping_neg() % V as u32, len);
        (head, len - (len - head) % V as u32)
    }
}

#[gpu]
pub(super) fn widened<T: Float, const N: usize>(values: [T; N]) -> [f32; N] {
    values.map(|value| value.cast())
}

#[gpu]
pub(super) fn narrowed<T: Float, const N: usize>(values: [f32; N]) -> [T; N] {
    values.map(|value| value.cast())
}
