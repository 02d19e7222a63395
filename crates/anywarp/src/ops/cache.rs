//! Hints for the L2 cache.

use crate::prelude::*;

/// The policy for a load of weights, whose lines should be the first to leave the cache. Needs sm_80.
#[gpu]
pub(super) fn evict_first() -> u64 {
    let policy: u64;
    // SAFETY: it only computes its result.
    unsafe {
        ptx_asm!(
            "createpolicy.fractional.L2::evict_first.b64 {}, 1.0;",
            out(reg) policy,
            options(pure),
            requires(sm_80, ptx = 7.4),
        );
    }
    policy
}

/// Loads 16 bytes that will not be needed again soon. They stay out of the L1 cache, and are the first
/// to leave the L2 cache. Needs sm_80.
///
/// # Safety
///
/// `first` must be the start of 16 aligned bytes of a parameter.
#[gpu]
pub(super) unsafe fn load_once<T: Number>(first: &T) -> [u32; 4] {
    let words: [u32; 4];
    // SAFETY: the caller vouches for the address.
    unsafe {
        ptx_asm!(
            "ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {}, [{}], {};",
            out(reg) words,
            in(global) first,
            in(reg) evict_first(),
            requires(sm_80, ptx = 7.4),
        );
    }
    words
}
