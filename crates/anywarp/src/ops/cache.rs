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
