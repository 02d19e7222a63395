//! Loads a warp whose lanes point close together, as one run of bytes and a permutation.
//!
//! Many addresses are neither affine nor random: an index that is scaled, clamped, divided or
//! swizzled keeps a warp within a few cache lines. The host loads such a run with a few vector
//! instructions, where it would otherwise need a load and a store for each lane.

use bytemuck::Pod;

use super::mask::WARP;
use crate::simd::Simd;

/// The bytes that one permutation chooses from.
const RUN_BYTES: u32 = size_of::<[u32; WARP]>() as u32;

/// The value at each offset, if `T` has at most 4 bytes and all of them lie within one run.
///
/// # Safety
///
/// `memory` must be valid for reads of `len` bytes. The offsets must be equal modulo the size of `T`.
#[inline(always)]
pub(super) unsafe fn nearby<T: Pod>(
    simd: Simd,
    memory: *const u8,
    len: u64,
    offsets: &[u32; WARP],
) -> Option<[T; WARP]> {
    // The ends alone rule out most warps that are spread out.
    if size_of::<T>() > 4 || offsets[0].abs_diff(offsets[WARP - 1]) >= RUN_BYTES {
        return None;
    }
    let start = offsets.iter().copied().fold(u32::MAX, u32::min);
    let mut word_indices = [0; WARP];
    let mut excess = [0; WARP];
    for lane in 0..WARP {
        word_indices[lane] = (offsets[lane] - start) / 4;
        excess[lane] = (offsets[lane] - start) / RUN_BYTES;
    }
    if simd.pack(&excess) != 0 || u64::from(start) + u64::from(RUN_BYTES) > len {
        return None;
    }
    let run = memory.wrapping_add(start as usize).cast::<[u32; WARP]>();
    // SAFETY: the run ends within `len` bytes.
    let words = simd.permute(&unsafe { run.read_unaligned() }, &word_indices);

    let mut values = [T::zeroed(); WARP];
    for lane in 0..WARP {
        let byte_in_word = if size_of::<T>() < 4 {
            (offsets[lane] - start) % 4
        } else {
            0
        };
        let bytes = (words[lane] >> (8 * byte_in_word)).to_le_bytes();
        values[lane] = bytemuck::pod_read_unaligned(&bytes[..size_of::<T>().min(4)]);
    }
    Some(values)
}
