//! Loads of 16 bytes from a row.

use std::array;

use crate::ops::cache::evict_first;
use crate::prelude::*;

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
