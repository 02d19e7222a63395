//! The softmax of each row.

use super::placement::Placement;
use super::segment::{Partition, Segment};
use super::share::{Epilogue, Share};
use super::{check_output, fast_exp, vector_len};
use crate::AsStream;
use crate::ops::error::Check;
use crate::ops::{Matrix, MatrixMut, Result};
use crate::prelude::*;

/// Stores `exp(x) / sum(exp(x))` for each row.
///
/// An element of negative infinity gives zero, and a row of nothing else gives NaNs.
pub fn softmax<T: Float>(
    on: &(impl AsStream + ?Sized),
    x: Matrix<T>,
    mut y: MatrixMut<T>,
) -> Result<()> {
    let check = Check("softmax");
    check_output(check, y.shape(), x.shape())?;
    let stream = on.as_stream();
    let placements = [Placement::of(x), Placement::of_output(&y)];
    Partition::launch::<T>(
        check,
        stream,
        x.shape(),
        |partition, [block_size, blocks], board| {
            let kernel = softmax_rows::select(vector_len::<T>(), block_size);
            kernel.launch_on(
                stream,
                blocks,
                &x.data(),
                &mut y.data_mut(),
                board,
                placements,
                partition,
            )
        },
    )
}

#[gpu]
struct Exponential {
    peak: f32,
    scale: f32,
}

#[gpu]
impl Epilogue for Exponential {
    unsafe fn apply<const N: usize>(&self, values: [f32; N], _: u32) -> [f32; N] {
        values.map(|value| fast_exp(value - self.peak) * self.scale)
    }
}

#[gpu_kernel(
    block_size = BLOCK,
    min_blocks = 1024 / BLOCK,
    instances = [<f32, 4, 256>, <f16, 8, 256>, <bf16, 8, 256>, <f32, 4, 512>, <f16, 8, 512>, <bf16, 8, 512>],
)]
fn softmax_rows<T: Float, const V: usize, const BLOCK: u32>(
    x: &[T],
    y: &mut [T],
    board: Option<&mut [u64]>,
    [of_x, of_y]: [Placement; 2],
    partition: Partition,
) {
    launch_dependents();
    let segment = Segment::of_this_thread(partition);
    grid_dependency_wait();
    let share = Share::<T, V>::load(segment, segment.within(x, of_x));
    // The peak is never negative infinity, so a segment that is all masked out has a sum of zero.
    let mut peak = share.reduce(f32::MIN, f32::max, f32::max);
    let mut sum = share.sum(|sum, value| sum + fast_exp(value - peak));

    if let Some(board) = board {
        if !segment.post(board, [sum, peak]) {
            return;
        }
        let under = |highest: f32, [sum, peak]: [f32; 2]| sum * fast_exp(peak - highest);
        let some = segment
            .posted(board)
            .fold([0.0, f32::MIN], |so_far, (_, more)| {
                let highest = so_far[1].max(more[1]);
                [under(highest, so_far) + under(highest, more), highest]
            });
        peak = warp_reduce_max(some[1]);
        sum = warp_reduce_sum(under(peak, some));
    }
    let scale = 1.0 / sum;
    share.store(segment.within_mut(y, of_y), Exponential { peak, scale });
}
