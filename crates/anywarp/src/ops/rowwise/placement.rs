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

    /// Whether each row starts with a vector.
    pub(super) fn is_aligned<T>(self) -> bool {
        self.skew == 0 && self.stride.is_multiple_of(vector_len::<T>())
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
    /// How far this element is past the start of a vector.
    pub(super) fn lag<const V: usize>(&self, at: u32) -> u32 {
        self.skew.wrapping_add(at) % V as u32
    }

    /// Tells the compiler, if `IS_ALIGNED`, that the run starts with a vector.
    pub(super) fn known<const IS_ALIGNED: bool>(self) -> Self {
        Self {
            elements: self.elements,
            skew: if IS_ALIGNED { 0 } else { self.skew },
        }
    }

    /// Other elements, which are aligned as these are.
    pub(super) fn with<U>(&self, elements: U) -> Run<U> {
        let skew = self.skew;
        Run { elements, skew }
    }

    /// What whole vectors cover of the first `len` elements.
    pub(super) fn span<const V: usize>(&self, len: u32) -> Span<V> {
        let lag = self.lag::<V>(0);
        let head = if lag == 0 {
            0
        } else {
            min(V as u32 - lag, len)
        };
        let tail = len - (len - head) % V as u32;
        Span { head, tail }
    }
}

#[gpu]
impl<T: Float> Run<&[T]> {
    /// The `V` elements from any element on, as a vector if they are one, and otherwise in pairs.
    ///
    /// # Safety
    ///
    /// They must be within the run, and `lag` must be [that](Self::lag) of the first.
    pub(super) unsafe fn load_unaligned<const V: usize>(self, at: u32, lag: u32) -> [f32; V] {
        // SAFETY: the caller vouches for the bounds, and each branch knows the alignment.
        unsafe {
            let rest = self.elements.get_unchecked(at as usize..);
            let single = |i: usize| rest.get_unchecked(i).cast();
            let pair = |i: usize| widened(rest.load_vector_unchecked::<2>(i));
            let mut values = [0.0; V];
            if lag == 0 {
                values = widened(rest.load_vector_unchecked(0));
            } else if lag.is_multiple_of(2) {
                for i in (0..V).step_by(2) {
                    [values[i], values[i + 1]] = pair(i);
                }
            } else {
                [values[0], values[V - 1]] = [single(0), single(V - 1)];
                for i in (1..V - 1).step_by(2) {
                    [values[i], values[i + 1]] = pair(i);
                }
            }
            values
        }
    }
}

/// The elements of a run from `head` up to `tail`, which are whole vectors.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Span<const V: usize> {
    pub(super) head: u32,
    pub(super) tail: u32,
}

#[gpu]
impl<const V: usize> Span<V> {
    /// The starts of the vectors that fall to one of `threads` threads.
    pub(super) fn vectors(self, thread: u32, threads: u32) -> impl Iterator<Item = u32> {
        (self.head + thread * V as u32..self.tail).step_by(threads.max(1) as usize * V)
    }

    /// The elements outside it that fall to one of `threads` threads, in a run of this length.
    pub(super) fn others(self, len: u32, thread: u32, threads: u32) -> impl Iterator<Item = u32> {
        let covered = self.tail - self.head;
        let others = (thread..len - covered).step_by(threads.max(1) as usize);
        others.map(move |i| if i < self.head { i } else { i + covered })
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
