//! A tiled Cholesky factorisation, written as three nested loops. The flow finds the parallelism.
//!
//! Given a folder, it writes `cholesky.dot` and `cholesky.json` there.

use anywarp::graph::{BoxError, Flow, Options, Report};
use anywarp::prelude::*;

const TILE: usize = 16;
const TILES: usize = 4;

/// Factors a tile in place, with a thread for each row.
#[gpu_kernel(block_size = 16, blocks = 1)]
fn potrf(a: &mut [f32]) {
    let row = thread_idx_x();
    for k in 0..16u32 {
        let pivot = a[k * 16 + k].sqrt();
        bar_sync();
        if row >= k {
            a[row * 16 + k] /= pivot;
        }
        bar_sync();
        for column in k + 1..row + 1 {
            a[row * 16 + column] -= a[row * 16 + k] * a[column * 16 + k];
        }
        bar_sync();
    }
}

/// Solves `x * transpose(l) = a` in place.
#[gpu_kernel(block_size = 16, blocks = 1)]
fn trsm(l: &[f32], a: &mut [f32]) {
    let row = thread_idx_x();
    for column in 0..16u32 {
        let mut x = a[row * 16 + column];
        for k in 0..column {
            x -= a[row * 16 + k] * l[column * 16 + k];
        }
        a[row * 16 + column] = x / l[column * 16 + column];
    }
}

/// `c -= a * transpose(b)`
#[gpu_kernel(block_size = (16, 16))]
fn gemm(a: &[f32], b: &[f32], c: &mut [f32]) {
    let row = thread_idx_y();
    let column = thread_idx_x();
    for k in 0..16u32 {
        c[row * 16 + column] -= a[row * 16 + k] * b[column * 16 + k];
    }
}

/// Symmetric and diagonally dominant, and so positive definite.
fn entry(i: usize, j: usize) -> f32 {
    1.0 / (1 + i.abs_diff(j)) as f32 + if i == j { 10.0 } else { 0.0 }
}

/// Factors the matrix and checks the factor.
pub fn demo(device: &Device, options: Options) -> Result<Report, BoxError> {
    let tile = |i, j| -> [f32; TILE * TILE] {
        std::array::from_fn(|n| entry(i * TILE + n / TILE, j * TILE + n % TILE))
    };
    let row = |i| (0..=i).map(|j| tile(i, j)).collect();
    let mut tiles: Vec<Vec<_>> = (0..TILES).map(row).collect();

    let mut flow = Flow::with_options(device, options)?;
    let mut a = Vec::new();
    for (i, row) in tiles.iter_mut().enumerate() {
        a.push(Vec::new());
        for (j, tile) in row.iter_mut().enumerate() {
            a[i].push(flow.data(tile).named(format!("A{i}{j}")));
        }
    }
    for k in 0..TILES {
        flow.task("potrf")
            .kernels(a[k][k].read_write(), |stream, a| {
                potrf::launch_on(stream, 1, a)
            });
        for i in k + 1..TILES {
            let uses = (a[k][k].read(), a[i][k].read_write());
            flow.task("trsm")
                .kernels(uses, |stream, (l, a)| trsm::launch_on(stream, 1, l, a));
            for j in k + 1..=i {
                let uses = (a[i][k].read(), a[j][k].read(), a[i][j].read_write());
                flow.task("gemm").kernels(uses, |stream, (a, b, c)| {
                    gemm::launch_on(stream, 1, a, b, c)
                });
            }
        }
    }
    let report = flow.finalize()?;

    let l = |i: usize, j: usize| tiles[i / TILE][j / TILE][i % TILE * TILE + j % TILE];
    for (i, j) in (0..TILE * TILES).flat_map(|i| (0..=i).map(move |j| (i, j))) {
        let product: f32 = (0..=j).map(|k| l(i, k) * l(j, k)).sum();
        assert!((product - entry(i, j)).abs() < 1e-4, "wrong at ({i}, {j})");
    }
    Ok(report)
}

fn main() -> Result<(), BoxError> {
    let device = Device::auto()?;
    let folder = std::env::args_os().nth(1);
    let options = Options {
        trace: folder.is_some(),
        ..Options::default()
    };
    let trace = demo(&device, options)?.trace;
    println!("the factor is right on {device}");
    if let Some(folder) = folder.map(std::path::PathBuf::from) {
        std::fs::write(folder.join("cholesky.dot"), trace.dot())?;
        std::fs::write(folder.join("cholesky.json"), trace.perfetto())?;
    }
    Ok(())
}
