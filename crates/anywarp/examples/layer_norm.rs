//! Layer normalisation, generic over the type of the elements.

use anywarp::Slice;
use anywarp::kernel::Listed;
use anywarp::prelude::*;

use self::kernels::layer_norm::{Instance, launch};

/// The kernel, with its helpers.
#[gpu_kernel]
pub mod kernels {
    use anywarp::prelude::*;

    /// How many columns a thread keeps in registers. Any more are read again.
    pub const KEPT: u32 = 16;

    /// How many threads share a row: some lanes of a warp, or the block.
    pub fn team(columns: usize, block: u32) -> u32 {
        let wanted = columns.div_ceil(KEPT as usize).next_power_of_two();
        if block > 64 || wanted > 32 {
            block
        } else {
            wanted as u32
        }
    }

    fn team_sum(value: f32, threads: u32) -> f32 {
        if threads > 32 {
            return block_reduce_sum(value);
        }
        (0..threads.ilog2()).fold(value, |sum, step| sum + shfl_sync_bfly(sum, 1 << step, 32))
    }

    /// Normalises each row of `x`, which is as long as `gain`. It computes in `f32`.
    #[gpu_kernel(
        block_size = BLOCK,
        threads = x.len() / gain.len() * team(gain.len(), BLOCK) as usize,
        instances = [
            <f32, 64>, <f32, 256>, <f32, 1024>, <f16, 64>, <f16, 256>, <f16, 1024>,
            <bf16, 64>, <bf16, 256>, <bf16, 1024>,
        ],
    )]
    pub fn layer_norm<T: Float, const BLOCK: u32>(
        x: &[T],
        gain: &[T],
        bias: &[T],
        y: &mut [T],
        epsilon: f32,
    ) {
        let columns = gain.len();
        let threads = team(gain.len(), BLOCK);
        let row =
            (block_idx_x() as usize * BLOCK as usize + thread_idx_x() as usize) >> threads.ilog2();
        // Threads past the last row get an empty one, and still join in the sums.
        let start = min(row * columns, x.len());
        let len = u32::try_from(min(columns, x.len() - start)).expect("a row is too long");
        let x = &x[start..][..len];
        let y = &mut y[start..][..len];
        let gain = &gain[..len];
        let bias = &bias[..len];

        let column = |k| (thread_idx_x() & (threads - 1)) + k * threads;
        let read = |column| x.get(column).map_or(0.0, |it| it.cast::<f32>());
        let kept: [f32; KEPT as usize] = std::array::from_fn(|k| read(column(k as u32)));
        let own = (0..KEPT)
            .zip(kept)
            .map(|(k, it)| (column(k), it))
            .filter(|&(column, _)| column < len);
        let rest = (column(KEPT)..len)
            .step_by(threads as usize)
            .map(|it| (it, x[it].cast::<f32>()));

        let sum = rest
            .clone()
            .fold(kept.iter().sum(), |sum: f32, (_, it)| sum + it);
        let mean = team_sum(sum, threads) / columns as f32;
        let add_square = |sum, (_, it): (u32, f32)| fma(it - mean, it - mean, sum);
        let squares = rest
            .clone()
            .fold(own.clone().fold(0.0, add_square), add_square);
        let scale = rsqrt(team_sum(squares, threads) / columns as f32 + epsilon);

        let mut write = |(column, it): (u32, f32)| {
            y[column] = fma(
                (it - mean) * scale,
                gain[column].cast(),
                bias[column].cast(),
            )
            .cast();
        };
        own.for_each(&mut write);
        rest.for_each(write);
    }
}

/// Launches the instance that suits the rows' length.
pub fn layer_norm<T: Float>(
    device: &Device,
    x: &Buffer<T>,
    [gain, bias]: [Slice<T>; 2],
    y: &mut Buffer<T>,
    epsilon: f32,
) -> anywarp::Result<()>
where
    Instance<T, 64>: Listed,
    Instance<T, 256>: Listed,
    Instance<T, 1024>: Listed,
{
    match gain.len() {
        0 => Ok(()),
        1..2048 => launch::<T, 64>(device, x, &gain, &bias, y, epsilon),
        2048..=8192 => launch::<T, 256>(device, x, &gain, &bias, y, epsilon),
        _ => launch::<T, 1024>(device, x, &gain, &bias, y, epsilon),
    }
}

/// Runs the kernel and checks its answer.
pub fn demo(device: Device) -> anywarp::Result<()> {
    for columns in [3, 70, 768, 1500, 3000, 5000, 17_000] {
        check::<f32>(&device, layer_norm, columns, 1e-5)?;
        check::<f16>(&device, layer_norm, columns, 1e-2)?;
    }
    println!("layer norm in f32 and f16 is right on {device}");
    Ok(())
}

fn check<T: Float>(
    device: &Device,
    normalise: impl Fn(&Device, &Buffer<T>, [Slice<T>; 2], &mut Buffer<T>, f32) -> anywarp::Result<()>,
    columns: usize,
    tolerance: f64,
) -> anywarp::Result<()> {
    let upload =
        |values: &[f64]| device.alloc_from(&values.iter().map(|it| it.cast()).collect::<Vec<T>>());
    let x: Vec<f64> = (0..11 * columns).map(|i| (i % 23) as f64).collect();
    let gain = upload(&vec![2.0; columns])?;
    let bias = upload(&vec![1.0; columns])?;
    let mut y = device.alloc_zeros(x.len())?;
    let weights = [gain.slice(..), bias.slice(..)];
    normalise(device, &upload(&x)?, weights, &mut y, 0.0)?;

    for (x, y) in x.chunks(columns).zip(y.to_host()?.chunks(columns)) {
        let mean = x.iter().sum::<f64>() / columns as f64;
        let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / columns as f64;
        for (x, y) in x.iter().zip(y) {
            let expected = (x - mean) / variance.sqrt() * 2.0 + 1.0;
            assert!((y.cast::<f64>() - expected).abs() < tolerance);
        }
    }
    Ok(())
}

fn main() -> anywarp::Result<()> {
    demo(Device::auto()?)
}
