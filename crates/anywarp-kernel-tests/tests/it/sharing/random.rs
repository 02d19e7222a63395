//! Random trees of modules, which the build script writes.

use anywarp::Result;
use anywarp::prelude::*;

use super::output;

type Case = (
    u64,
    fn(u32) -> [u32; 8],
    fn(&Device, u32, &mut Buffer<u32>) -> Result<()>,
);

#[allow(warnings, arithmetic_overflow, clippy::all)]
mod generated {
    use super::Case;
    include!(concat!(env!("OUT_DIR"), "/modules.rs"));
}

#[anywarp::test]
fn paths_mean_the_same_on_the_host(device: Device) -> Result<()> {
    for (seed, on_host, launch) in generated::CASES {
        for x in [0, 7, u32::MAX] {
            let out = output::<8>(&device, |out| launch(&device, x, out))?;
            assert_eq!(out, on_host(x), "seed {seed}");
        }
    }
    Ok(())
}
