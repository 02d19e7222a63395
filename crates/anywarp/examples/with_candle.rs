//! A `#[gpu_kernel]` and an operator as candle operations. See `docs/cudarc.md` for how to run it.

use anywarp::candle::{Bridge, elements};
use anywarp::ops::{self, Matrix, MatrixMut};
use anywarp::prelude::*;
use candle_core::{Result, Tensor};

#[gpu_kernel(block_size = 256)]
fn relu_squared(x: &[f32], y: &mut [f32], n: u32) {
    let i = thread_idx_x() + block_idx_x() * block_dim_x();
    if i < n {
        y[i] = x[i].max(0.0) * x[i];
    }
}

fn activation(bridge: &Bridge, x: &Tensor) -> Result<Tensor> {
    bridge.tensor(x.shape(), &elements::<f32>(x)?, |stream, x, mut y| {
        relu_squared::launch(stream, &x, &mut y, x.len() as u32)
    })
}

fn rms_norm(bridge: &Bridge, x: &Tensor, gain: &Tensor) -> Result<Tensor> {
    let (rows, columns) = x.dims2()?;
    let inputs = (&elements::<f32>(x)?, &elements::<f32>(gain)?);
    bridge.tensor(x.shape(), inputs, |stream, (x, gain), y| {
        let x = Matrix::new(x, rows, columns)?;
        let y = MatrixMut::new(y, rows, columns)?;
        Ok(ops::rms_norm(stream, x, &gain, y, 1e-6)?)
    })
}

fn main() -> Result<()> {
    // The first is on each thread's own stream, and the second has one stream for all.
    for device in [
        candle_core::Device::new_cuda(0)?,
        candle_core::Device::new_cuda_with_stream(0)?,
    ] {
        let bridge = Bridge::new(&device)?;
        let x = Tensor::new(&[[9.0f32, 9.0], [-2.0, 1.0], [2.0, 3.0]], &device)?;

        // candle's own kernels run before ours and after it, and nothing waits in between.
        let rows = (&x + 1.0)?.narrow(0, 1, 2)?;
        let y = (activation(&bridge, &rows)? * 2.0)?.to_vec2::<f32>()?;
        println!("{y:?}");
        assert_eq!(y, [[0.0, 8.0], [18.0, 32.0]]);

        let gain = Tensor::new(&[1.0f32, 5.0], &device)?;
        let normalised = rms_norm(&bridge, &x, &gain)?.to_vec2::<f32>()?;
        println!("{normalised:?}");
        assert!((normalised[0][1] - 5.0).abs() < 1e-5);

        // A tensor may be empty.
        let none = activation(&bridge, &x.narrow(0, 3, 0)?)?;
        assert_eq!(none.dims(), [0, 2]);

        // One that is not contiguous, or holds another type, is refused.
        assert!(activation(&bridge, &x.t()?).is_err());
        assert!(activation(&bridge, &Tensor::new(&[1u32], &device)?).is_err());
    }
    Ok(())
}
