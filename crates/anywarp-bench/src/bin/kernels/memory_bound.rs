//! The examples that memory bounds, all with their bounds checks, and two operators.

use anyhow::Result;
use anywarp::ops::{self, Matrix, MatrixMut};
use anywarp::{Buffer, Dims};

use crate::examples::{histogram, reduction, saxpy, transpose};
use crate::{Bench, random};

/// Our time over nvcc's, for each example.
pub(crate) fn against_nvcc(bench: &Bench) -> Result<Vec<f64>> {
    let device = &bench.device;
    let n = bench.options.elements;
    let x = device.alloc_from(&random::<f32>(n))?;
    let mut ratios = Vec::new();

    ratios.push(bench.compare_with_twin(
        "saxpy",
        n,
        Dims::covering(n, 256),
        |y| saxpy::saxpy::launch(device, 3.0, &x, y, n),
        |args, y| _ = args.value(3f32).value(x.address()).value(y).value(n),
    )?);
    ratios.push(bench.compare_with_twin(
        "sum",
        1,
        Dims::new((n / 256).min(1024), 256),
        |total| reduction::sum::launch(device, &x, total),
        |args, total| _ = args.value(x.address()).value(total).value(n),
    )?);
    let columns = 16_384u32;
    ratios.push(bench.compare_with_twin(
        "softmax",
        n,
        Dims::new(n / columns, 512),
        |y| on_rows(&x, y, columns, |x, y| ops::softmax(device, x, y)),
        |args, y| _ = args.value(x.address()).value(y).value(columns),
    )?);

    let columns = 4096u32;
    let gain = device.alloc_from(&random::<f32>(columns))?;
    let bias = device.alloc_from(&vec![2f32; columns as usize])?;
    ratios.push(bench.compare_with_twin(
        "layer_norm",
        n,
        Dims::new(n / columns, 256),
        |y| {
            on_rows(&x, y, columns, |x, y| {
                ops::layer_norm(device, x, &gain, &bias, y, 1e-5)
            })
        },
        |args, y| {
            args.value(x.address())
                .value(gain.address())
                .value(bias.address());
            args.value(y).value(columns).value(1e-5f32);
        },
    )?);
    let rows = n / columns;
    let grid = (columns / 32, (n / columns).div_ceil(32));
    ratios.push(bench.compare_with_twin(
        "transpose",
        n,
        Dims::new(grid, (32, 8)),
        |y| transpose::transpose(device, &x, y, [rows, columns]),
        |args, y| _ = args.value(x.address()).value(y).value(rows).value(columns),
    )?);

    let mut bytes = vec![0; 4 * n as usize];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let bytes = device.alloc_from(&bytes)?;
    ratios.push(bench.compare_with_twin(
        "histogram",
        256,
        Dims::new((n / 1024).min(1024), 256),
        |bins| histogram::histogram::launch(device, &bytes, bins),
        |args, bins| _ = args.value(bytes.address()).value(bins).value(4 * n),
    )?);
    Ok(ratios)
}

/// Runs an operator on `x` and `y` as matrices.
fn on_rows(
    x: &Buffer<f32>,
    y: &mut Buffer<f32>,
    columns: u32,
    operator: impl FnOnce(Matrix<f32>, MatrixMut<f32>) -> ops::Result<()>,
) -> anywarp::Result<()> {
    let (rows, columns) = (x.len() / columns as usize, columns as usize);
    Ok(operator(
        Matrix::new(x, rows, columns)?,
        MatrixMut::new(y, rows, columns)?,
    )?)
}
