//! Matrix products, beside cuBLASLt. Each result is compared with the library's.

use anyhow::{Result, ensure};
use anywarp::kernel::Listed;
use anywarp::ops::{self, Gemm, GemmElement, Matrix, MatrixMut};
use anywarp::prelude::*;

use crate::cublas_lt::{CublasLt, DataType};
use crate::{Bench, microseconds, randomise};

/// `m`, `n` and `k`.
type Shape = [usize; 3];

/// Linear layers of real models, for which the choice of tiles was not tuned.
const LAYERS: [(&str, Shape); 30] = [
    ("Llama-3.1-70B qkv", [4096, 10_240, 8192]),
    ("Llama-3.1-70B down", [1024, 8192, 28_672]),
    ("Llama-3.1-70B gate", [48, 28_672, 8192]),
    ("Llama-2-7B gate", [2000, 11_008, 4096]),
    ("Llama-2-7B down", [96, 4096, 11_008]),
    ("Llama-2-13B qkv", [768, 15_360, 5120]),
    ("Llama-2-13B out", [4, 5120, 5120]),
    ("Llama-3.2-3B gate", [3000, 8192, 3072]),
    ("Llama-3.2-3B logits", [24, 128_256, 3072]),
    ("Qwen2.5-7B qkv", [1536, 4608, 3584]),
    ("Qwen2.5-7B down", [320, 3584, 18_944]),
    ("Qwen2.5-7B gate", [1, 18_944, 3584]),
    ("Qwen2.5-0.5B gate", [4096, 4864, 896]),
    ("Qwen2.5-0.5B down", [8, 896, 4864]),
    ("Qwen3-32B out", [200, 5120, 8192]),
    ("Gemma-2-2B gate", [640, 9216, 2304]),
    ("Gemma-2-9B logits", [128, 256_000, 3584]),
    ("Gemma-2-27B down", [8192, 4608, 36_864]),
    ("Phi-3-mini qkv", [384, 9216, 3072]),
    ("DeepSeek-V3 expert", [160, 2048, 7168]),
    ("DeepSeek-V3 q up", [4096, 24_576, 1536]),
    ("DeepSeek-V3 kv down", [2048, 576, 7168]),
    ("GPT-2 qkv", [8192, 2304, 768]),
    ("GPT-2 logits", [1024, 50_257, 768]),
    ("BERT-base out", [512, 768, 768]),
    ("BERT-large up", [12_288, 4096, 1024]),
    ("ViT-L/14 down", [8224, 1024, 4096]),
    ("Whisper-large up", [1500, 5120, 1280]),
    ("SmolLM2-135M gate", [256, 1536, 576]),
    ("T5-11B down", [64, 1024, 65_536]),
];

/// What is multiplied, beyond the types.
#[derive(Clone, Copy)]
struct Product {
    shape: Shape,
    transposes: [bool; 2],
    fast_fp8_sums: bool,
}

/// `x * transpose(weights)`.
fn linear(shape: Shape) -> Product {
    Product {
        shape,
        transposes: [false, true],
        fast_fp8_sums: false,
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
        table.row::<f8e4m3, bf16>(
            "fp8, fast sums",
            Product {
                fast_fp8_sums: true,
                ..product
            },
        )?;
    }
    let plain = Product {
        transposes: [false; 2],
        ..linear([4096; 3])
    };
    table.row::<bf16, bf16>("bf16, a * b", plain)?;
    table.row::<bf16, bf16>(
        "bf16, transpose(a) * b",
        Product {
            transposes: [true, false],
            ..plain
        },
    )?;
    table.row::<bf16, bf16>(
        "bf16, a * b",
        Product {
            shape: [4097; 3],
            ..plain
        },
    )?;
    table.row::<f32, f32>("f32", linear([4096; 3]))?;
    table.row::<f32, f32>("f32, a * b", plain)?;
    Ok(())
}

pub(crate) fn layers(bench: &Bench) -> Result<()> {
    let table = Table::new(bench);
    let rows = LAYERS.map(|(name, shape)| table.row::<bf16, bf16>(name, linear(shape)));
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
            "{:<24}{:<22}{:>10}{:>10}{:>14}{:>8}",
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
        let Product {
            transposes,
            fast_fp8_sums,
            ..
        } = product;
        let bench = self.bench;
        let most = if bench.options.small { 48 } else { usize::MAX };
        let shape @ [m, n, k] = product.shape.map(|size| size.min(most));
        let (a, b) = (bench.random::<T>(m * k)?, bench.random::<T>(n * k + 256)?);
        // The two would otherwise start with the same numbers.
        let b = b.slice(256..);
        let [mut ours, theirs] = [
            bench.device.alloc_zeros::<U>(m * n)?,
            bench.device.alloc_zeros(m * n)?,
        ];
        let options = Gemm {
            transpose_a: transposes[0],
            transpose_b: transposes[1],
            fast_fp8_sums,
            ..Gemm::default()
        };
        let a_matrix = if transposes[0] {
            Matrix::new(&a, k, m)
        } else {
            Matrix::new(&a, m, k)
        }?;
        let b_matrix = if transposes[1] {
            Matrix::new(b, n, k)
        } else {
            Matrix::new(b, k, n)
        }?;
        let time = bench.time(|stream| {
            let c = MatrixMut::new(&mut ours, m, n)?;
            Ok(ops::gemm(stream, a_matrix, b_matrix, c, options)?)
        })?;
        let time = microseconds(time);
        let rate = 2e-6 * (m * n * k) as f64 / time;
        print!(
            "{name:<24}{:<22}{time:>10.1}{rate:>10.1}",
            format!("{m}, {n}, {k}")
        );
        let Some(peer) = &self.peer else {
            println!();
            return Ok(None);
        };

        let plan = peer.plan::<T, U>(bench.device.stream(), shape, transposes, fast_fp8_sums)?;
        let addresses = [a.address(), b.address(), theirs.address()];
        // SAFETY: these are the planned matrices, and the timing waits for the work.
        let peers_time = bench.time(|stream| unsafe { peer.multiply(stream, &plan, addresses) })?;
        let speed = microseconds(peers_time) / time;
        println!("{:>14.1}{speed:>8.3}", microseconds(peers_time));
        compare(&ours, &theirs, k)?;
        Ok(Some(speed))
    }
}

/// Compares the first and the last results, whose typical size is the square root of `k`.
fn compare<U: Float>(ours: &Buffer<U>, theirs: &Buffer<U>, k: usize) -> Result<()> {
    let count = ours.len().min(1 << 14);
    for range in [0..count, ours.len() - count..ours.len()] {
        let ours = ours.slice(range.clone()).to_host()?;
        for (ours, theirs) in ours.into_iter().zip(theirs.slice(range).to_host()?) {
            let error = (ours.cast::<f64>() - theirs.cast::<f64>()).abs();
            ensure!(
                error <= 0.06 * (k as f64).sqrt(),
                "we give {ours}, and cuBLASLt {theirs}"
            );
        }
    }
    Ok(())
}
