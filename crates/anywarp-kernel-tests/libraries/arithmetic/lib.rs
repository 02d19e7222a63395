//! Device code that the tests reach only through another library.

use anywarp::prelude::*;

/// The value depends on a feature that only this crate knows.
#[cfg(feature = "doubled")]
#[gpu]
pub const SCALE: u32 = 2;

/// The value depends on a feature that only this crate knows.
#[cfg(not(feature = "doubled"))]
#[gpu]
pub const SCALE: u32 = 1;

/// Panics if `divisor` is 0.
#[gpu]
pub fn scaled_quotient(x: u32, divisor: u32) -> u32 {
    x * SCALE / divisor
}
