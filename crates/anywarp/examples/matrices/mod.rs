//! What the two matrix products share: fitting any shape to a kernel's tiles, and checking it.

use anywarp::kernel::Listed;
use anywarp::prelude::*;
use anywarp::{DeviceAttribute, Result};

/// How many elements the rows of `B` are padded to, so that each starts aligned for vectors.
const ALIGNMENT: u32 = 8;
/// A product is split along `k` into parts of at least this many steps.
const LEAST_STEPS: u32 = 8;

/// Copies a matrix into one with longer rows, or more of them, and fills the rest with zeros.
#[gpu_kernel(block_size = 256, threads = to.len() / 8, instances = [<f32>, <f16>])]
pub(crate) fn pad<T: Number>(from: &[T], to: &mut [T], columns: u32, stride: u32) {
    let first = 8 * (block_idx_x() * block_dim_x() + thread_idx_x());
    let row = first / stride;
    let column = first % stride;
    if (first as usize) < to.len() {
        let values: [T; 8] = std::array::from_fn(|i| {
            let column = column + i as u32;
            let value = from.get(row * columns + column);
            value
                .filter(|_| column < columns)
                .map_or(T::ZERO, |value| *value)
        });
        to.store_vector(first, values);
    }
}

/// Adds up the parts of a product, and takes the padding off its rows.
#[gpu_kernel(block_size = 128, threads = shape[0] * pitch / 4)]
fn gather(parts: &[f32], c: &mut [f32], shape: [u32; 2], pitch: u32) {
    let [m, n] = shape;
    let first = 4 * (block_idx_x() * block_dim_x() + thread_idx_x());
    let row = first / pitch;
    let column = first % pitch;
    if row < m {
        let mut sums = [0.0; 4];
        for index in (first as usize..parts.len()).step_by((m * pitch) as usize) {
            let terms = parts.load_vector::<4>(index);
            sums = std::array::from_fn(|i| sums[i] + terms[i]);
        }
        for (column, sum) in (column..column + 4).zip(sums).filter(|it| it.0 < n) {
            c[row * n + column] = sum;
        }
    }
}

/// How a kernel finds its way in a product of `m` by `k` and `k` by `n`: `m`; `k`, in whole steps;
/// the lengths of the rows of `B` and of `C`; and the steps in each part along the grid's z. Each
/// part writes a `C` of its own, after the last.
pub(crate) type Plan = [u32; 5];

/// The `launch` of such a kernel.
pub(crate) type Launch<T> =
    fn(&Device, &Buffer<T>, &Buffer<T>, &mut Buffer<f32>, Plan, (u32, u32, u32)) -> Result<()>;

pub(crate) fn multiprocessors(device: &Device) -> Result<u32> {
    let count = device
        .info()
        .attribute(DeviceAttribute::MULTIPROCESSOR_COUNT)?;
    Ok(count.unsigned_abs())
}

/// Multiplies with a kernel whose blocks take `rows` by `columns` of `C`, in steps of `depth`.
///
/// Padding costs a copy, but spares the inner loop all tests of edges and alignment.
pub(crate) fn multiply<T: Number>(
    device: &Device,
    a: &Buffer<T>,
    b: &Buffer<T>,
    c: &mut Buffer<f32>,
    [m, n, k]: [u32; 3],
    [rows, columns, depth]: [u32; 3],
    launch: Launch<T>,
) -> Result<()>
where
    pad::Instance<T>: Listed,
{
    let steps = k.div_ceil(depth);
    let stride = n.next_multiple_of(ALIGNMENT);
    let whole_k = steps * depth;
    let is_small = |(height, width): (u32, u32)| height.checked_mul(width).is_some();
    assert!(
        [(m, whole_k), (whole_k, stride), (m, stride)]
            .into_iter()
            .all(is_small),
        "the kernels index with `u32`"
    );
    let lens = [m * k, k * n, m * n].map(|len| len as usize);
    assert_eq!([a.len(), b.len(), c.len()], lens, "the sizes do not fit");
    if m * n == 0 || k == 0 {
        return device.stream().fill(c, 0);
    }

    let padded = |matrix: &Buffer<T>, shape: [u32; 2], [height, width]: [u32; 2]| {
        if shape == [height, width] {
            return Ok(None);
        }
        let mut copy = device.stream().alloc((height * width) as usize)?;
        pad::launch(device, matrix, &mut copy, shape[1], width).map(|()| Some(copy))
    };
    let padded_a = padded(a, [m, k], [m, whole_k])?;
    let padded_b = padded(b, [k, n], [whole_k, stride])?;

    let a = padded_a.as_ref().unwrap_or(a);
    let b = padded_b.as_ref().unwrap_or(b);

    // Few tiles would leave most of the GPU idle, so then several blocks share each.
    let down = m.div_ceil(rows);
    let across = n.div_ceil(columns);
    let all = multiprocessors(device)?;
    let wanted = if down * across > all * 3 / 4 {
        1
    } else {
        2 * all / (down * across)
    };
    let share = steps.div_ceil(wanted).max(LEAST_STEPS);
    let parts = steps.div_ceil(share);
    let pitch = n.next_multiple_of(4);
    let plan = [m, whole_k, stride, pitch, share];
    let grid = (down, across, parts);
    if parts == 1 && pitch == n {
        return launch(device, a, b, c, plan, grid);
    }
    let mut partial = device.stream().alloc((parts * m * pitch) as usize)?;
    launch(device, a, b, &mut partial, plan, grid)?;
    gather::launch(device, &partial, c, [m, n], pitch)
}

type Multiply<T> = fn(&Device, &Buffer<T>, &Buffer<T>, &mut Buffer<f32>, [u32; 3]) -> Result<()>;

/// Checks a product of this shape.
pub(crate) fn check<T: Number>(
    device: &Device,
    multiply: Multiply<T>,
    shape: [u32; 3],
) -> Result<()> {
    let [m, n, k] = shape.map(|size| size as usize);
    // Small whole numbers multiply and add up exactly in any order.
    let a: Vec<i32> = (-6..=6).cycle().take(m * k).collect();
    let b: Vec<i32> = (-5..=5).cycle().take(k * n).collect();
    let upload =
        |values: &[i32]| device.alloc_from(&values.iter().map(|it| it.cast()).collect::<Vec<T>>());
    let mut c = device.alloc_from(&vec![f32::NAN; m * n])?;
    multiply(device, &upload(&a)?, &upload(&b)?, &mut c, shape)?;

    for (i, value) in c.to_host()?.into_iter().enumerate() {
        let expected: i32 = (0..k).map(|p| a[i / n * k + p] * b[p * n + i % n]).sum();
        assert_eq!(value, expected as f32, "at {i} of {shape:?}");
    }
    println!("the product of {m} by {k} and {k} by {n} is right on {device}");
    Ok(())
}
