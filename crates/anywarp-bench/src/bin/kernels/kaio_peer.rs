//! kaio and kaio-ops, called as their users call them, on the first GPU.

use anyhow::Result;
use anywarp::kernel::f16;
use anywarp_meter::{Sampling, Statistic};
use kaio::prelude::*;

use crate::gemm::{Operand, Shape};
use crate::{Bench, launch};

#[gpu_kernel(block_size = 256)]
fn saxpy(a: f32, x: &[f32], y: &mut [f32], n: u32) {
    let i = block_idx_x() * block_dim_x() + thread_idx_x();
    if i < n {
        y[i] = fma(a, x[i], y[i]);
    }
}

pub(crate) fn launch(bench: &Bench) -> Result<f64> {
    let device = KaioDevice::new(0)?;
    let x = device.alloc_zeros::<f32>(256)?;
    let mut y = device.alloc_zeros::<f32>(256)?;
    let sampling = Sampling::new(Statistic::Minimum, bench.options.rounds as usize);
    let best = sampling.measure(|| {
        let time = launch::time_launches(|| saxpy::launch(&device, 3.0, &x, &mut y, 256))?;
        device.stream().synchronize()?;
        anyhow::Ok(time)
    })?;
    Ok(launch::seconds_per_launch(best))
}

impl Operand for f32 {
    fn time_kaio(bench: &Bench, a: &[Self], b: &[Self], shape: Shape) -> Option<f64> {
        let device = KaioDevice::new(0).ok()?;
        let a = device.alloc_from(a).ok()?;
        let b = device.alloc_from(b).ok()?;
        time(bench, &device, shape, |c, [m, n, k]| {
            kaio_ops::matmul(&device, &a, &b, c, m, n, k)
        })
    }
}

impl Operand for f16 {
    fn time_kaio(bench: &Bench, a: &[Self], b: &[Self], shape: Shape) -> Option<f64> {
        let device = KaioDevice::new(0).ok()?;
        let a = device.alloc_from(a).ok()?;
        let b = device.alloc_from(b).ok()?;
        let products = [
            kaio_ops::matmul_tc,
            kaio_ops::matmul_tc_async,
            kaio_ops::matmul_tc_ldmatrix,
        ];
        let times = products.map(|product| {
            time(bench, &device, shape, |c, [m, n, k]| {
                product(&device, &a, &b, c, m, n, k)
            })
        });
        times.into_iter().flatten().reduce(f64::min)
    }
}

/// Times one batch after a call to warm up: they are long, and vary little.
fn time(
    bench: &Bench,
    device: &KaioDevice,
    shape: Shape,
    product: impl Fn(&mut GpuBuffer<f32>, Shape) -> kaio::prelude::Result<()>,
) -> Option<f64> {
    let mut c = device.alloc_zeros((shape[0] * shape[1]) as usize).ok()?;
    product(&mut c, shape).ok()?;
    let wait = || Ok(device.stream().synchronize()?);
    let batch = bench
        .time_batch(|| Ok(product(&mut c, shape)?), wait)
        .ok()?;
    Some(bench.seconds_per_call(batch))
}
