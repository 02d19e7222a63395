//! Items of a dependency, and of its own dependency.

use activations::{Clipped, sum_of_squares};
use anywarp::Result;
use anywarp::prelude::*;

use super::output;

#[gpu_kernel(block_size = 1, blocks = 1)]
fn layered(divisor: u32, out: &mut [u32]) {
    out[0] = Clipped::new(250).get();
    out[1] = sum_of_squares!(3, 2 + 2);
    out[2] = activations::quotient(21, divisor);
}

#[anywarp::test]
fn items_come_from_other_crates(device: Device) -> Result<()> {
    let out = output::<3>(&device, |out| layered::launch(&device, 7, out))?;
    assert_eq!(out, [100, 25, 6]);
    Ok(())
}

#[anywarp::test]
fn a_panic_names_the_other_crates_file(device: Device) {
    let error = output::<3>(&device, |out| layered::launch(&device, 0, out)).unwrap_err();
    let message = error.to_string().replace('\\', "/");
    assert!(message.contains("arithmetic/lib.rs:"), "{message}");
}
