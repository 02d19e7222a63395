//! `#[gpu]` items, used from other modules, files and crates.

mod config;
mod crates;
mod kernels;
mod macros;
mod parameters;
mod paths;
mod random;
mod traits;

use anywarp::Result;
use anywarp::prelude::*;

/// Runs a kernel whose only parameter is its output, of which it fills `N` elements.
fn output<const N: usize>(
    device: &Device,
    launch: impl FnOnce(&mut Buffer<u32>) -> Result<()>,
) -> Result<Vec<u32>> {
    let mut out = device.alloc_zeros(N)?;
    launch(&mut out)?;
    out.to_host()
}
