//! A `#[gpu_kernel]` on cudarc's stream and slices. See `docs/cudarc.md` for how to run it.

use anywarp::cudarc::Bridge;
use anywarp::prelude::*;
use cudarc::driver::CudaContext;

#[gpu_kernel(block_size = 256)]
fn saxpy(a: f32, x: &[f32], y: &mut [f32], n: u32) {
    let i = thread_idx_x() + block_idx_x() * block_dim_x();
    if i < n {
        y[i] += a * x[i];
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // What the program already has.
    let stream = CudaContext::new(0)?.default_stream();
    let x = stream.clone_htod(&[1.0f32, 2.0, 3.0])?;
    let mut y = stream.clone_htod(&[10.0f32, 20.0, 30.0])?;

    let bridge = Bridge::new(&stream)?;
    bridge.run((&x, &mut y), |stream, (x, mut y)| {
        saxpy::launch(stream, 2.0, &x, &mut y, 3)
    })?;

    let result = stream.clone_dtoh(&y)?;
    println!("on {}: {result:?}", bridge.stream().device());
    assert_eq!(result, [12.0, 24.0, 36.0]);
    Ok(())
}
