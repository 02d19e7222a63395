//! A warp's product of 16 by 16 and 16 by 8 halves, on any GPU. The fragments are those of `mma_half`.

use std::array;

use crate::prelude::*;

#[gpu]
pub(super) fn mma<T: Half>(a: [u32; 4], b: [u32; 2], c: [f32; 4]) -> [f32; 4] {
    let is_f16 = T::MAX.cast::<f32>() < 65_536.0;
    if sm_at_least::<80>() {
        mma_half::<T>(a, b, c)
    } else if is_f16 {
        mma_f16_in_halves(a, b, c)
    } else {
        mma_by_shuffles::<T>(a, b, c)
    }
}

/// The tensor cores of sm_75 multiply only `f16`, and only half as deep.
#[gpu]
pub(super) fn mma_f16_in_halves(a: [u32; 4], b: [u32; 2], c: [f32; 4]) -> [f32; 4] {
    mma_f16_k8([a[2], a[3]], [b[1]], mma_f16_k8([a[0], a[1]], [b[0]], c))
}

/// Each lane gathers its two rows and two columns from the four lanes that hold each.
#[gpu]
fn mma_by_shuffles<T: Half>(a: [u32; 4], b: [u32; 2], mut c: [f32; 4]) -> [f32; 4] {
    let widened = |word: u32| Half2::<T>::from_bits(word).to_f32();
    #[unroll(1)]
    for holder in 0..4 {
        let rows = shfl_sync_idx(a, holder, 4).map(widened);
        let columns = [0, 4]
            .map(|next| shfl_sync_idx(b, lane_idx() % 4 * 8 + next + holder, 32).map(widened));
        for half in 0..2 {
            c = array::from_fn(|i| {
                let (row, column) = (rows[2 * half + i / 2], columns[i % 2][half]);
                fma(row[1], column[1], fma(row[0], column[0], c[i]))
            });
        }
    }
    c
}
