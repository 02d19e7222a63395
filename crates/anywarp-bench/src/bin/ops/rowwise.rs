//! Norms, softmax, SwiGLU, RoPE and sampling, beside a copy that moves as many bytes.

use std::time::Duration;

use anyhow::Result;
use anywarp::kernel::Listed;
use anywarp::ops::{self, Matrix, MatrixMut, Pairing, Rope, Sampling};
use anywarp::prelude::*;

use crate::{Bench, microseconds, randomise};

/// The size of each large input.
const BYTES: usize = 256 << 20;

pub(crate) fn rowwise(bench: &Bench) -> Result<()> {
    println!(
        "{:<12}{:>6}{:>20}{:>12}{:>12}{:>8}",
        "", "type", "rows by columns", "ours, µs", "copy, µs", "speed"
    );
    Table::<bf16>::new(bench, "bf16")?.print()?;
    Table::<f16>::new(bench, "f16")?.print()?;
    Table::<f32>::new(bench, "f32")?.print()
}

struct Table<'a, T: Float> {
    bench: &'a Bench,
    type_name: &'static str,
    x: Buffer<T>,
    y: Buffer<T>,
}

impl<'a, T: Float> Table<'a, T>
where
    randomise::Instance<T>: Listed,
{
    fn new(bench: &'a Bench, type_name: &'static str) -> Result<Self> {
        let len = if bench.options.small {
            1 << 14
        } else {
            BYTES / size_of::<T>()
        };
        let (x, y) = (bench.random(len)?, bench.random(len)?);
        Ok(Self {
            bench,
            type_name,
            x,
            y,
        })
    }

    fn print(mut self) -> Result<()> {
        let weights = self.bench.random::<T>(1 << 17)?;
        for columns in [64, 128, 576, 1025, 2048, 4096, 5120, 8192, 16_384, 100_003] {
            let weights = weights.slice(..columns);
            self.row("rms_norm", columns, 2.0, |on, x, y| {
                ops::rms_norm(on, x, &weights, y, 1e-5)
            })?;
            self.row("layer_norm", columns, 2.0, |on, x, y| {
                ops::layer_norm(on, x, &weights, &weights, y, 1e-5)
            })?;
        }
        for columns in [
            10, 100, 777, 4096, 16_384, 32_000, 50_257, 128_256, 262_144, 5_000_011,
        ] {
            self.row("softmax", columns, 2.0, |on, x, y| ops::softmax(on, x, y))?;
        }
        for columns in [2 * 1536, 2 * 14_336, 2 * 1001] {
            self.row("swiglu", columns, 1.5, |on, x, y| {
                let (rows, half) = (0..x.shape().rows, columns / 2);
                let (gate, up) = (
                    x.block(rows.clone(), 0..half),
                    x.block(rows.clone(), half..columns),
                );
                ops::swiglu(on, gate, up, y.block(rows, 0..half))
            })?;
        }
        self.rope(64, Pairing::Halves)?;
        self.rope(128, Pairing::Halves)?;
        self.rope(128, Pairing::Neighbours)
    }

    /// It turns 32 heads of queries and 8 of keys, in sequences of 8,192 tokens.
    fn rope(&mut self, dim: usize, pairing: Pairing) -> Result<()> {
        let device = &self.bench.device;
        let rows = self.x.len() / (40 * dim);
        let context = rows.min(8192);
        let embedding = Rope {
            dim,
            base: 500_000.0,
            scaling: None,
        };
        let table = device.alloc_from(&embedding.rotations(context))?;
        let positions: Vec<_> = (0..rows).map(|row| (row % context) as u32).collect();
        let positions = device.alloc_from(&positions)?;
        self.row("rope", 40 * dim, 2.0, |on, _, y| {
            ops::rope(
                on,
                Matrix::new(&table, context, dim)?,
                &positions,
                y,
                dim,
                pairing,
            )
        })
    }

    /// Times an operator that moves `traffic` times the bytes of its input.
    fn row(
        &mut self,
        name: &str,
        columns: usize,
        traffic: f64,
        operator: impl Fn(&Stream, Matrix<T>, MatrixMut<T>) -> ops::Result<()>,
    ) -> Result<()> {
        let Self {
            bench,
            type_name,
            x,
            y,
        } = self;
        let rows = x.len() / columns;
        if rows == 0 {
            return Ok(());
        }
        let ours = bench.time(|stream| {
            let output = MatrixMut::new(&mut *y, rows, columns)?;
            Ok(operator(stream, Matrix::new(&*x, rows, columns)?, output)?)
        })?;
        let len = ((rows * columns) as f64 * traffic / 2.0) as usize;
        let copy = bench.time(|stream| Ok(stream.copy(x.slice(..len), y.slice_mut(..len))?))?;
        let [ours, copy] = [ours, copy].map(microseconds);
        let shape = format!("{rows} by {columns}");
        println!(
            "{name:<12}{type_name:>6}{shape:>20}{ours:>12.1}{copy:>12.1}{:>8.2}",
            copy / ours
        );
        Ok(())
    }
}

/// Llama 3's vocabulary, in bf16.
pub(crate) fn sampling(bench: &Bench) -> Result<()> {
    let (columns, batches) = if bench.options.small {
        (100, [1, 2])
    } else {
        (128_256, [1, 256])
    };
    for rows in batches {
        let logits = bench.random::<bf16>(rows * columns)?;
        let logits = Matrix::new(&logits, rows, columns)?;
        let draws = bench.device.alloc_from(&vec![0.5; rows])?;
        let mut tokens = bench.device.alloc_zeros(rows)?;
        let mut time = |temperature, top_k, top_p| -> Result<Duration> {
            let sampling = Sampling {
                temperature,
                top_k,
                top_p,
            };
            bench.time(|stream| Ok(ops::sample(stream, logits, &draws, &mut tokens, sampling)?))
        };
        for (name, time) in [
            ("argmax", time(0.0, None, 1.0)?),
            ("all tokens", time(0.7, None, 1.0)?),
            ("top-k", time(0.7, Some(50), 1.0)?),
            ("top-p", time(0.7, None, 0.9)?),
            ("top-k and top-p", time(0.7, Some(50), 0.9)?),
        ] {
            println!(
                "{name:<16}{rows:>4} by {columns}{:>10.1} µs",
                microseconds(time)
            );
        }
    }
    Ok(())
}
