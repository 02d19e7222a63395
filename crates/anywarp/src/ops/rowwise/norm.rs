//! RMSNorm and layer normalisation.

use super::placement::{Placement, Run, widened};
use super::segment::{Partition, Segment};
use super::share::{Epilogue, Share};
use super::{check_output, vector_len};
use crate::kernel::Readable;
use crate::ops::error::Check;
use crate::ops::{Matrix, MatrixMut, Result};
use crate::prelude::*;
use crate::{AsStream, Slice};

/// Stores `x / sqrt(mean(x * x) + epsilon) * gain` for each row.
pub fn rms_norm<T: Float>(
    on: &(impl AsStream + ?Sized),
    x: Matrix<T>,
    gain: &impl Readable<T>,
    y: MatrixMut<T>,
    epsilon: f32,
) -> Result<()> {
    let check = Check("rms_norm");
    normalise(check, on.as_stream(), x, gain.as_slice(), None, y, epsilon)
}

/// Stores `(x - mean(x)) / sqrt(variance(x) + epsilon) * gain + bias` for each row.
pub fn layer_norm<T: Float>(
    on: &(impl AsStream + ?Sized),
    x: Matrix<T>,
    gain: &impl Readable<T>,
    bias: &impl Readable<T>,
    y: MatrixMut<T>,
    epsilon: f32,
) -> Result<()> {
    let check = Check("layer_norm");
    let bias = bias.as_slice();
    check.size("the number of biases", bias.len(), x.shape().columns)?;
    normalise(
        check,
        on.as_stream(),
        x,
        gain.as_slice(),
        Some(bias),
        y,
        epsilon,
    )
}

/// With a bias, the rows are also centred.
fn normalise<T: Float>(
    check: Check,
    stream: &Stream,
    x: Matrix<T>,
    gain: Slice<T>,
    bias: Option<Slice<T>>,
    mut y: MatrixMut<T>,
    epsilon: f32,
) -> Result<()> {
    check.size("the number of gains", gain.len(), x.shape().columns)?;
    check_output(check, y.shape(), x.shape())?;
    check.that(epsilon >= 0.0, || {
        format!("epsilon must not be negative, but is {epsilon}")
    })?;
    let (of_x, of_y) = (Placement::of(x), Placement::of_output(&y));
    Partition::launch::<T>(
        check,
        stream,
        x.shape(),
        |partition, [block_size, blocks], board| {
            normalise_rows::select(vector_len::<T>(), block_size).launch_on(
                stream,
                blocks,
                (&x.data(), of_x),
                (&gain, Placement::of_row(gain)),
                bias.as_ref()
                    .map(|bias| (bias as &dyn Readable<T>, Placement::of_row(*bias))),
                (&mut y.data_mut(), of_y),
                board,
                partition,
                epsilon,
            )
        },
    )
}

#[gpu]
struct Affine<'a, T> {
    mean: f32,
    scale: f32,
    gain: Run<&'a [T]>,
    bias: Option<Run<&'a [T]>>,
}

#[gpu]
impl<T: Float> Epilogue for Affine<'_, T> {
    fn is_aligned<const N: usize>(&self, at: u32) -> bool {
        self.gain.is_aligned::<N>(at) && self.bias.is_none_or(|bias| bias.is_aligned::<N>(at))
    }

    unsafe fn apply<const N: usize>(&self, values: [f32; N], at: u32) -> [f32; N] {
        // SAFETY: both runs are as long as the segment, and the caller vouches for the rest.
        let load = |run: Run<&[T]>| unsafe { run.elements.load_vector_unchecked::<N>(at) };
        let (mean, scale) = (self.mean, self.scale);
        match self.bias {
            Some(bias) => {
                let [gain, bias] = [load(self.gain), load(bias)].map(widened);
                std::array::from_fn(|i| fma((values[i] - mean) * scale, gain[i], bias[i]))
            }
            None => {
                let gain = widened(load(self.gain));
                std::array::from_fn(|i| values[i] * scale * gain[i])
            }
        }
    }
}

#[gpu_kernel(
    block_size = BLOCK,
    min_blocks = 1024 / BLOCK,
    instances = [<f32, 4, 256>, <f16, 8, 256>, <bf16, 8, 256>, <f32, 4, 512>, <f16, 8, 512>, <bf16, 8, 512>],
)]
fn normalise_rows<T: Float, const V: usize, const BLOCK: u32>(
    (x, of_x): (&[T], Placement),
    (gain, of_gain): (&[T], Placement),
    bias: Option<(&[T], Placement)>,
    (y, of_y): (&mut [T], Placement),
    board: Option<&mut [u64]>,
    partition: Partition,
    epsilon: f32,
) {
    launch_dependents();
    let segment = Segment::of_this_thread(partition);
    grid_dependency_wait();
    let share = Share::<T, V>::load(segment, segment.within(x, of_x));
    let mut mean = match bias {
        Some(_) => share.sum(|sum, value| sum + value) / segment.len as f32,
        None => 0.0,
    };
    let mut squares = share.sum(|sum, value| fma(value - mean, value - mean, sum));

    let columns = partition.columns as f32;
    if let Some(board) = board {
        if !segment.post(board, [squares, mean]) {
            return;
        }
        // Both sums are taken about this segment's mean, which is near enough to the row's.
        let (mut offsets, mut about_own) = (0.0, 0.0);
        for (len, [squares, other]) in segment.posted(board) {
            offsets += len * (other - mean);
            about_own += squares + len * (other - mean) * (other - mean);
        }
        let offset = warp_reduce_sum(offsets) / columns;
        squares = warp_reduce_sum(about_own) - columns * offset * offset;
        mean += offset;
    }
    let affine = Affine {
        mean,
        scale: rsqrt(squares / columns + epsilon),
        gain: segment.within(gain, of_gain),
        bias: bias.map(|(bias, of_bias)| segment.within(bias, of_bias)),
    };
    share.store(segment.within_mut(y, of_y), affine);
}
