//! Tells a user who is waiting on an unoptimised interpreter what to do. Only their workspace can
//! choose how this crate is built.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

/// The time that all threads together spend on kernels before the hint is given.
const HINT_AFTER_NANOSECONDS: u64 = 3_000_000_000;

const HINT: &str = "\
anywarp: the CPU device was built without optimisation, so kernels run about 100 times too slowly.
  help: add this to your workspace's Cargo.toml:
    [profile.dev.package.anywarp-vm]
    opt-level = 3
    debug-assertions = false
    debug = false
";

/// Does some of a kernel's work.
#[inline(always)]
pub(super) fn timed<T>(work: impl FnOnce() -> T) -> T {
    static SPENT: AtomicU64 = AtomicU64::new(0);
    if !cfg!(unoptimised) {
        return work();
    }
    let start = Instant::now();
    let result = work();
    let spent = start.elapsed().as_nanos() as u64;
    let before = SPENT.fetch_add(spent, Ordering::Relaxed);
    if (before..before + spent).contains(&HINT_AFTER_NANOSECONDS) {
        // Not `eprint`, which a test that passes would hide.
        drop(std::io::stderr().write_all(HINT.as_bytes()));
    }
    result
}
