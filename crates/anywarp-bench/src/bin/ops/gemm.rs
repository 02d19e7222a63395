//! Matrix products, beside cuBLASLt. Each result is compared with the library's.

use anyhow::{Result, ensure};
use anywarp::kernel::Listed;
use anywarp::ops::{self, Gemm, GemmElement, Matrix, MatrixMut};
use anywarp::prelude::*;

use crate::cublas_lt::{CublasLt, DataType, Product};
use crate::layers::{FITTED, HELD_OUT, Shape};
use crate::{Bench, microseconds, randomise};

/// `x * transpose(weights)`.
fn linear(shape: Shape) -> Product {
    Product {
        shape,
        transposes: [false, true],
        batches: 1,
        beta: 0.0,
        fast_fp8_sums: false,
    }
}

/// `a * b`.
fn plain(shape: Shape) -> Product {
    Product {
        transposes: [false; 2],
        ..linear(shape)
    }
}

/// `transpose(a) * b`, as for the gradient of a linear layer's weights.
fn gradient(shape: Shape) -> Product {
    Product {
        transposes: [true, false],
        ..linear(shape)
    }
}

struct Table<'b> {
    bench: &'b Bench,
    peer: Option<CublasLt>,
}

/// Large squares, in each type and orientation.
pub(crate) fn squares(bench: &Bench) -> Result<()> {
    let table = Table::new(bench);
    for side in [4096, 8192] {
        let product = linear([side; 3]);
        table.row::<bf16, bf16>("bf16", product)?;
        table.row::<f16, f16>("f16", product)?;
        table.row::<f8e4m3, bf16>("fp8", product)?;
        let fast = Product {
            fast_fp8_sums: true,
            ..product
        };
        table.row::<f8e4m3, bf16>("fp8, fast sums", fast)?;
    }
    table.row::<bf16, bf16>("bf16, a * b", plain([4096; 3]))?;
    table.row::<bf16, bf16>("bf16, transpose(a) * b", gradient([4096; 3]))?;
    for side in [1024, 4096] {
        table.row::<f32, f32>("f32", linear([side; 3]))?;
        table.row::<f32, f32>("f32, a * b", plain([side; 3]))?;
    }
    Ok(())
}

/// Products that are tiny, odd, transposed, batched or added to the output.
pub(crate) fn others(bench: &Bench) -> Result<()> {
    let table = Table::new(bench);
    let batch = |batches, product| Product { batches, ..product };
    let adding = |product| Product {
        beta: 1.0,
        ..product
    };
    let products = [
        ("tiny", plain([16; 3])),
        ("tiny", plain([128; 3])),
        ("tiny, odd", plain([33, 65, 17])),
        ("odd", plain([255, 257, 511])),
        ("odd", plain([1023, 1025, 1027])),
        ("odd", plain([4097; 3])),
        ("odd m", linear([1001, 2048, 2048])),
        ("vector * b", plain([1, 4096, 4096])),
        ("a * vector", linear([4096, 1, 4096])),
        ("narrow", linear([65_536, 16, 256])),
        ("shallow", linear([4096, 4096, 16])),
        ("gradient of x", plain([2048, 4096, 11_008])),
        ("gradient of weights", gradient([768, 3072, 8192])),
        ("gradient of LoRA", gradient([16, 4096, 8192])),
        ("96 heads' scores", batch(96, linear([512, 512, 64]))),
        ("96 heads' values", batch(96, plain([512, 64, 512]))),
        ("8 experts", batch(8, linear([128, 4096, 2048]))),
        ("4096 batches", batch(4096, plain([32; 3]))),
        ("beta", adding(linear([4096; 3]))),
        ("beta", adding(linear([2048, 2048, 512]))),
    ];
    for (name, product) in products {
        table.row::<bf16, bf16>(&format!("bf16, {name}"), product)?;
    }
    for (name, product) in [0, 1, 2, 4, 7, 8, 14, 17].map(|index| products[index]) {
        table.row::<f32, f32>(&format!("f32, {name}"), product)?;
    }
    Ok(())
}

pub(crate) fn fitted_layers(bench: &Bench) -> Result<()> {
    layers(bench, FITTED)
}

pub(crate) fn held_out_layers(bench: &Bench) -> Result<()> {
    layers(bench, HELD_OUT)
}

fn layers(bench: &Bench, shapes: [(&str, Shape); 30]) -> Result<()> {
    let table = Table::new(bench);
    let rows = shapes.map(|(name, shape)| table.row::<bf16, bf16>(name, linear(shape)));
    let speeds = rows.into_iter().collect::<Result<Option<Vec<_>>>>()?;
    if let Some(speeds) = speeds {
        let mean = speeds.iter().map(|it| it.ln()).sum::<f64>() / speeds.len() as f64;
        let least = speeds.into_iter().fold(f64::INFINITY, f64::min);
        println!("geometric mean {:.3}, least {least:.3}", mean.exp());
    }
    Ok(())
}

impl<'b> Table<'b> {
    fn new(bench: &'b Bench) -> Self {
        let peer = CublasLt::open(&bench.device);
        let peer = peer.inspect_err(|error| println!("cuBLASLt is not measured: {error}"));
        println!(
            "{:<28}{:<22}{:>10}{:>10}{:>14}{:>8}",
            "", "m, n, k", "ours, µs", "TFLOP/s", "cuBLASLt, µs", "speed"
        );
        Self {
            bench,
            peer: peer.ok(),
        }
    }

    /// Prints one product, and gives our speed as a multiple of the peer's.
    fn row<T, U>(&self, name: &str, product: Product) -> Result<Option<f64>>
    where
        T: GemmElement + DataType,
        U: GemmElement + DataType + Float,
        randomise::Instance<T>: Listed,
    {
        let bench = self.bench;
        let most = if bench.options.small { 48 } else { usize::MAX };
        let product = Product {
            shape: product.shape.map(|size| size.min(most)),
            batches: product.batches.min(most),
            ..product
        };
        let ([m, n, k], batches) = (product.shape, product.batches);
        let a = bench.random::<T>(batches * m * k)?;
        let b = bench.random::<T>(batches * n * k + 256)?;
        // The two would otherwise start with the same numbers.
        let b = b.slice(256..);
        let output = || bench.device.alloc_zeros::<U>(batches * m * n);
        let (mut ours, theirs) = (output()?, output()?);
        let [transpose_a, transpose_b] = product.transposes;
        let options = Gemm {
            transpose_a,
            transpose_b,
            batches,
            beta: product.beta,
            fast_fp8_sums: product.fast_fp8_sums,
            ..Gemm::default()
        };
        let stored = |memory, [rows, columns]: [usize; 2], is_transposed| match is_transposed {
            true => Matrix::new(memory, batches * columns, rows),
            false => Matrix::new(memory, batches * rows, columns),
        };
        let a_matrix = stored(a.slice(..), [m, k], transpose_a)?;
        let b_matrix = stored(b, [k, n], transpose_b)?;
        let time = bench.time(|stream| {
            let c = MatrixMut::new(&mut ours, batches * m, n)?;
            Ok(ops::gemm(stream, a_matrix, b_matrix, c, options)?)
        })?;
        let time = microseconds(time);
        let rate = 2e-6 * (batches * m * n * k) as f64 / time;
        print!(
            "{name:<28}{:<22}{time:>10.1}{rate:>10.1}",
            format!("{m}, {n}, {k}")
        );
        let Some(peer) = &self.peer else {
            println!();
            return Ok(None);
        };

        let plan = peer.plan::<T, U>(bench.device.stream(), product)?;
        let addresses = [a.address(), b.address(), theirs.address()];
        // SAFETY: these are the planned matrices, and the timing waits for the work.
        let peers_time = bench.time(|stream| unsafe { peer.multiply(stream, &plan, addresses) })?;
        let speed = microseconds(peers_time) / time;
        println!("{:>14.1}{speed:>8.3}", microseconds(peers_time));
        // With a `beta` of 1, each call has added the product once more.
        let calls = 1.0 + f64::from(product.beta) * bench.options.rounds as f64;
        compare(&ours, &theirs, calls * (k as f64).sqrt())?;
        Ok(Some(speed))
    }
}

/// Compares the first and the last results, which are typically of this size.
fn compare<U: Float>(ours: &Buffer<U>, theirs: &Buffer<U>, size: f64) -> Result<()> {
    let count = ours.len().min(1 << 14);
    for range in [0..count, ours.len() - count..ours.len()] {
        let ours = ours.slice(range.clone()).to_host()?;
        for (ours, theirs) in ours.into_iter().zip(theirs.slice(range).to_host()?) {
            let error = (ours.cast::<f64>() - theirs.cast::<f64>()).abs();
            ensure!(
                error <= 0.06 * size + theirs.cast::<f64>().abs() / 64.0,
                "we give {ours}, and cuBLASLt {theirs}"
            );
        }
    }
    Ok(())
}
