//! Norms, softmax, SwiGLU, RoPE and sampling, beside a copy that moves as many bytes.

use anyhow::Result;
use anywarp::kernel::Listed;
use anywarp::ops::{self, Matrix, MatrixMut, Pairing, Rope, Sampling};
use anywarp::prelude::*;

use crate::{Bench, microseconds, randomise};

/// The size of each large input.
const BYTES: usize = 256 << 20;

const WIDTHS: [usize; 24] = [
    3, 10, 16, 33, 64, 100, 128, 129, 255, 300, 511, 576, 777, 1025, 2048, 4096, 4099, 5120,
    16_384, 50_257, 100_003, 128_256, 1_000_003, 5_000_011,
];

pub(crate) fn rowwise(bench: &Bench) -> Result<()> {
    Table::<bf16>::new(bench)?.print("bf16")?;
    Table::<f32>::new(bench)?.print("f32")
}

/// The rows of an input and an output.
#[derive(Clone, Copy)]
struct Layout {
    columns: usize,
    /// The elements between two rows of the input. The output has none.
    gap: usize,
}

struct Table<'a, T: Float> {
    bench: &'a Bench,
    x: Buffer<T>,
    y: Buffer<T>,
}

impl<'a, T: Float> Table<'a, T>
where
    randomise::Instance<T>: Listed,
{
    fn new(bench: &'a Bench) -> Result<Self> {
        let len = match bench.options.small {
            true => 1 << 14,
            false => BYTES / size_of::<T>(),
        };
        let (x, y) = (bench.random(len)?, bench.random(len)?);
        Ok(Self { bench, x, y })
    }

    fn print(mut self, type_name: &str) -> Result<()> {
        println!("{type_name}, as a fraction of a copy's speed");
        println!("  columns  gap  rms_norm  layer_norm  softmax  swiglu");
        let dense = WIDTHS.map(|columns| Layout { columns, gap: 0 });
        let apart = [100, 1025, 4096, 50_257].map(|columns| Layout { columns, gap: 1 });
        for layout in dense.into_iter().chain(apart) {
            if 2 * (layout.columns + layout.gap) <= self.x.len() {
                self.print_scalings(layout)?;
            }
        }
        println!("head size  gap  rope, halves  neighbours");
        for (head_dim, gap) in [(64, 0), (128, 0), (100, 0), (128, 1)] {
            let halves = self.rope(head_dim, gap, Pairing::Halves)?;
            let neighbours = self.rope(head_dim, gap, Pairing::Neighbours)?;
            println!("{head_dim:9}{gap:5}{halves:14.2}{neighbours:12.2}");
        }
        Ok(())
    }

    fn print_scalings(&mut self, layout: Layout) -> Result<()> {
        let Layout { columns, gap } = layout;
        let (gain, bias) = (self.bench.random(columns)?, self.bench.random(columns)?);
        let rms_norm = self.speed(layout, 2.0, |on, x, y| ops::rms_norm(on, x, &gain, y, 1e-5))?;
        let layer_norm = self.speed(layout, 2.0, |on, x, y| {
            ops::layer_norm(on, x, &gain, &bias, y, 1e-5)
        })?;
        let softmax = self.speed(layout, 2.0, |on, x, y| ops::softmax(on, x, y))?;
        // The gate and `up` are the halves of one projection.
        let joint = Layout {
            columns: 2 * columns,
            gap,
        };
        let swiglu = self.speed(joint, 1.5, |on, x, mut y| {
            let rows = x.shape().rows;
            let [gate, up] = [0, columns].map(|left| x.block(0..rows, left..left + columns));
            ops::swiglu(on, gate, up, MatrixMut::new(y.data_mut(), rows, columns)?)
        })?;
        println!("{columns:9}{gap:5}{rms_norm:10.2}{layer_norm:12.2}{softmax:9.2}{swiglu:8.2}");
        Ok(())
    }

    /// It turns 32 heads of queries and 8 of keys, in sequences of 8,192 tokens.
    fn rope(&mut self, head_dim: usize, gap: usize, pairing: Pairing) -> Result<f64> {
        let (device, columns) = (&self.bench.device, 40 * head_dim);
        let rows = self.x.len() / (columns + gap);
        let context = rows.min(8192);
        let embedding = Rope {
            dim: head_dim,
            base: 500_000.0,
            scaling: None,
        };
        let table = device.alloc_from(&embedding.rotations(context))?;
        let positions: Vec<_> = (0..rows).map(|row| (row % context) as u32).collect();
        let positions = device.alloc_from(&positions)?;
        let time = self.bench.time(|stream| {
            let x = MatrixMut::with_stride(&mut self.y, rows, columns, columns + gap)?;
            let rotations = Matrix::new(&table, context, head_dim)?;
            Ok(ops::rope(
                stream, rotations, &positions, x, head_dim, pairing,
            )?)
        })?;
        Ok(self.copy(rows * columns)? / microseconds(time))
    }

    /// That of an operator which moves `traffic` times the bytes of its input.
    fn speed(
        &mut self,
        Layout { columns, gap }: Layout,
        traffic: f64,
        operator: impl Fn(&Stream, Matrix<T>, MatrixMut<T>) -> ops::Result<()>,
    ) -> Result<f64> {
        let rows = self.x.len() / (columns + gap);
        let time = self.bench.time(|stream| {
            let input = Matrix::with_stride(&self.x, rows, columns, columns + gap)?;
            let output = MatrixMut::new(&mut self.y, rows, columns)?;
            Ok(operator(stream, input, output)?)
        })?;
        let len = ((rows * columns) as f64 * traffic / 2.0) as usize;
        Ok(self.copy(len)? / microseconds(time))
    }

    /// The microseconds that a copy of so many elements takes.
    fn copy(&mut self, len: usize) -> Result<f64> {
        let Self { bench, x, y } = self;
        let time = bench.time(|stream| Ok(stream.copy(x.slice(..len), y.slice_mut(..len))?))?;
        Ok(microseconds(time))
    }
}

/// The vocabularies of Llama 2, GPT-2, Llama 3 and Gemma 3, in bf16.
pub(crate) fn sampling(bench: &Bench) -> Result<()> {
    let (vocabularies, batches): (&[usize], _) = match bench.options.small {
        true => (&[100], [1, 2]),
        false => (&[32_000, 50_257, 128_256, 262_144], [1, 256]),
    };
    println!("rows   logits  argmax, µs  all tokens     top-k     top-p      both");
    for rows in batches {
        for &columns in vocabularies {
            let logits = bench.random::<bf16>(rows * columns)?;
            let logits = Matrix::new(&logits, rows, columns)?;
            let draws = bench.device.alloc_from(&vec![0.5; rows])?;
            let mut tokens = bench.device.alloc_zeros(rows)?;
            let mut time = |temperature, top_k, top_p| {
                let sampling = Sampling {
                    temperature,
                    top_k,
                    top_p,
                };
                let sample =
                    |on: &Stream| Ok(ops::sample(on, logits, &draws, &mut tokens, sampling)?);
                bench.time(sample).map(microseconds)
            };
            println!(
                "{rows:4}{columns:9}{:12.1}{:12.1}{:10.1}{:10.1}{:10.1}",
                time(0.0, None, 1.0)?,
                time(0.7, None, 1.0)?,
                time(0.7, Some(50), 1.0)?,
                time(0.7, None, 0.9)?,
                time(0.7, Some(50), 0.9)?,
            );
        }
    }
    Ok(())
}
