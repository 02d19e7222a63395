//! Matrices and block tables as the kernels take them, and loads of 16 bytes from their rows.

use std::array;

use super::Tokens;
use crate::kernel::{Plain, bf16x2, reinterpret};
use crate::ops::cache::evict_first;
use crate::ops::{MatrixShape, Pages};
use crate::prelude::*;
use crate::{Slice, SliceMut};

#[gpu]
pub(super) struct Rows<'a, T> {
    data: &'a [T],
    pub(super) columns: u32,
    stride: usize,
}

#[gpu]
pub(super) struct RowsMut<'a, T> {
    data: &'a mut [T],
    pub(super) columns: u32,
    stride: usize,
}

#[gpu]
impl<'a, T> Rows<'a, T> {
    pub(super) fn row(&self, row: u32) -> &'a [T] {
        &self.data[row as usize * self.stride..][..self.columns as usize]
    }
}

#[gpu]
impl<T> RowsMut<'_, T> {
    pub(super) fn at(&mut self, row: u32, column: u32) -> &mut T {
        &mut self.data[row as usize * self.stride + column as usize]
    }
}

/// The caller has checked that the columns fit 32 bits.
pub(super) fn read<'a, T: Plain>(data: &'a Slice<T>, shape: MatrixShape) -> Arg<Rows<'a, T>> {
    Arg::<Rows<T>> {
        data,
        columns: shape.columns as u32,
        stride: shape.stride,
    }
}

pub(super) fn write<'a, T: Plain>(
    data: &'a mut SliceMut<T>,
    shape: MatrixShape,
) -> Arg<RowsMut<'a, T>> {
    Arg::<RowsMut<T>> {
        data,
        columns: shape.columns as u32,
        stride: shape.stride,
    }
}

/// Where each row's sequence is in the pool.
#[gpu]
pub(super) struct Places<'a> {
    pub(super) positions: &'a [u32],
    tables: Rows<'a, u32>,
    pub(super) pages: Pages,
}

#[gpu]
impl Places<'_> {
    /// Where the key and the value of one head start, at any position of a row's sequence.
    pub(super) fn of(&self, row: u32, head: u32, position: u32) -> [usize; 2] {
        let size = self.pages.block_size();
        let (block, token) = (self.tables.row(row)[position / size], position % size);
        [
            self.pages.keys_at(block, head, token),
            self.pages.values_at(block, head, token),
        ]
    }
}

pub(super) fn places<'a>(
    tokens: &'a Tokens,
    table_data: &'a Slice<u32>,
    pages: Pages,
) -> Arg<Places<'a>> {
    let mut shape = tokens.block_tables.shape();
    if shape.rows == 1 {
        shape.stride = 0;
    }
    Arg::<Places> {
        positions: &tokens.positions,
        tables: read(table_data, shape),
        pages,
    }
}

/// Eight numbers, which one instruction loads.
#[gpu]
pub(super) type Vector = [bf16x2; 4];

/// The eight elements from `column` on, with zeros for those past the end.
///
/// # Safety
///
/// If `IS_ALIGNED`, the row's start, its length and `column` must be multiples of 16 bytes.
#[gpu]
pub(super) unsafe fn load<const IS_ALIGNED: bool>(row: &[bf16], column: usize) -> Vector {
    if !IS_ALIGNED {
        let at = |offset: usize| row.get(column + offset).copied().unwrap_or(bf16::ZERO);
        return array::from_fn(|pair| bf16x2::new(at(2 * pair), at(2 * pair + 1)));
    }
    match column < row.len() {
        // SAFETY: the first element is in bounds, so by the caller's promise all eight are.
        true => reinterpret::<Vector>(unsafe { row.load_vector_unchecked::<8>(column) }),
        false => [bf16x2::ZERO; 4],
    }
}

/// Like [`load`], for memory that will not be needed again soon. It stays out of the L1 cache, and is
/// the first to leave the L2 cache, so that the activations, the keys and the values remain there.
#[gpu]
pub(super) unsafe fn load_once<const IS_ALIGNED: bool>(row: &[bf16], column: usize) -> Vector {
    if !(IS_ALIGNED && sm_at_least::<80>()) {
        // SAFETY: the contract is the same.
        return unsafe { load::<IS_ALIGNED>(row, column) };
    }
    let policy = evict_first();
    let mut words = [0u32; 4];
    if let Some(first) = row.get(column) {
        // SAFETY: the first element is in bounds, so by the caller's promise all eight are.
        unsafe {
            ptx_asm!(
                "ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {}, [{}], {};",
                out(reg) words, in(global) first, in(reg) policy, requires(sm_80, ptx = 7.4),
            );
        }
    }
    words.map(bf16x2::from_bits)
}
