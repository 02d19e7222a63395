//! The launch and the data of each kernel in `kernels/cpu_suite.cu`.
//!
//! A scale multiplies the work, not the side of a matrix, and the data is the same on every run.

use anyhow::{Result, ensure};
use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use fastrand::Rng;

pub(crate) const BLOCK: usize = 256;

/// Makes a kernel's workload at a scale.
pub(crate) type Recipe = fn(&mut Rng, f64) -> Workload;

pub(crate) const SUITE: [(&str, Recipe); 34] = [
    ("saxpy", saxpy),
    ("stencil", stencil),
    ("transpose", transpose),
    ("gemm", gemm),
    ("softmax", softmax),
    ("nbody", nbody),
    ("fir", fir),
    ("spmv", spmv),
    ("histogram", histogram),
    ("bitonic", bitonic),
    ("scan", scan),
    ("median", median),
    ("search", search),
    ("collatz", collatz),
    ("options", options),
    ("sobel", sobel),
    ("dot", dot),
    ("rmsnorm", rmsnorm),
    ("mandelbrot", mandelbrot),
    ("kmeans", kmeans),
    ("gelu", gelu),
    ("embedding", embedding),
    ("resize", resize),
    ("montecarlo", montecarlo),
    // The interpreter is not tuned to the kernels from here on, so that they stand for a user's.
    ("conv", conv),
    ("matvec", matvec),
    ("rope", rope),
    ("grey", grey),
    ("pool", pool),
    ("adam", adam),
    ("probe", probe),
    ("argmax", argmax),
    ("life", life),
    ("dequant", dequant),
];

pub(crate) struct Workload {
    pub(crate) grid: [usize; 2],
    pub(crate) block: [usize; 2],
    pub(crate) inputs: Vec<Vec<u8>>,
    /// The output starts as zeros.
    pub(crate) output: Output,
    pub(crate) sizes: Vec<usize>,
}

/// The output's element type and length.
#[derive(Clone, Copy)]
pub(crate) enum Output {
    Integers(usize),
    Floats(usize),
    Doubles(usize),
}

impl Workload {
    /// At least `threads` threads, in a row of blocks.
    pub(crate) fn linear(threads: usize, output: Output, sizes: &[usize]) -> Self {
        Self {
            grid: [threads.div_ceil(BLOCK), 1],
            block: [BLOCK, 1],
            inputs: Vec::new(),
            output,
            sizes: sizes.to_vec(),
        }
    }

    /// A block for each tile of a square matrix of floats.
    fn square(side: usize, tile: usize, block: [usize; 2]) -> Self {
        Self {
            grid: [side.div_ceil(tile); 2],
            block,
            ..Self::linear(0, Output::Floats(side * side), &[side])
        }
    }

    pub(crate) fn input<T: Pod>(mut self, values: Vec<T>) -> Self {
        self.inputs.push(cast_slice(&values).to_vec());
        self
    }

    pub(crate) fn data_bytes(&self) -> usize {
        self.output.bytes() + self.inputs.iter().map(Vec::len).sum::<usize>()
    }
}

impl Output {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Integers(len) | Self::Floats(len) => 4 * len,
            Self::Doubles(len) => 8 * len,
        }
    }

    /// Integers must be equal. Floats may differ as the compilers' fused operations make them.
    pub(crate) fn compare(self, ours: &[u8], theirs: &[u8]) -> Result<()> {
        fn widen<T: Pod + Into<f64>>(bytes: &[u8]) -> Vec<f64> {
            let values = pod_collect_to_vec::<u8, T>(bytes);
            values.into_iter().map(T::into).collect()
        }
        let ([ours, theirs], tolerance) = match self {
            Self::Integers(_) => ([ours, theirs].map(widen::<u32>), 0.0),
            Self::Floats(_) => ([ours, theirs].map(widen::<f32>), 1e-5),
            Self::Doubles(_) => ([ours, theirs].map(widen::<f64>), 1e-11),
        };
        let largest = theirs.iter().map(|value| value.abs()).fold(0.0, f64::max);
        ensure!(largest > 0.0, "the peer wrote only zeros");
        for (index, (our, their)) in ours.iter().zip(&theirs).enumerate() {
            ensure!(
                (our - their).abs() <= tolerance * largest,
                "element {index} is {our}, and the peer has {their}"
            );
        }
        Ok(())
    }
}

fn saxpy(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(4e6, scale);
    Workload::linear(n, Output::Floats(n), &[n])
        .input(floats(random, n))
        .input(floats(random, n))
}

fn stencil(random: &mut Rng, scale: f64) -> Workload {
    let side = scaled(2250.0, scale.sqrt());
    Workload::square(side, 16, [16, 16]).input(floats(random, side * side))
}

fn transpose(random: &mut Rng, scale: f64) -> Workload {
    let side = scaled(2016.0, scale.sqrt()).next_multiple_of(32);
    Workload::square(side, 32, [32, 8]).input(floats(random, side * side))
}

fn gemm(random: &mut Rng, scale: f64) -> Workload {
    let side = scaled(400.0, scale.cbrt()).next_multiple_of(16);
    Workload::square(side, 16, [16, 16])
        .input(floats(random, side * side))
        .input(floats(random, side * side))
}

fn softmax(random: &mut Rng, scale: f64) -> Workload {
    let rows = scaled(1000.0, scale);
    let columns = 1000;
    Workload::linear(rows * BLOCK, Output::Floats(rows * columns), &[columns])
        .input(floats(random, rows * columns))
}

fn nbody(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(2000.0, scale.sqrt());
    let bodies = (0..4 * n).map(|_| random.f64()).collect();
    Workload::linear(n, Output::Doubles(3 * n), &[n]).input(bodies)
}

fn fir(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(1.5e6, scale);
    let taps = 16;
    let narrow = Workload {
        grid: [n.div_ceil(32), 1],
        block: [32, 1],
        ..Workload::linear(n, Output::Floats(n), &[n, taps])
    };
    narrow
        .input(floats(random, n + taps))
        .input(floats(random, taps))
}

fn spmv(random: &mut Rng, scale: f64) -> Workload {
    let rows = scaled(350e3, scale);
    let mut starts = vec![0u32];
    let mut columns = Vec::new();
    for _ in 0..rows {
        let length = random.usize(1..=16);
        columns.extend((0..length).map(|_| random.u32(..rows as u32)));
        starts.push(columns.len() as u32);
    }
    let values = floats(random, columns.len());
    Workload::linear(rows, Output::Floats(rows), &[rows])
        .input(starts)
        .input(columns)
        .input(values)
        .input(floats(random, rows))
}

fn histogram(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(2e6, scale);
    Workload::linear(n.div_ceil(32), Output::Integers(BLOCK), &[n]).input(integers(random, n))
}

fn bitonic(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(130e3, scale).next_multiple_of(BLOCK);
    Workload::linear(n, Output::Integers(n), &[]).input(integers(random, n))
}

fn scan(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(1e6, scale).next_multiple_of(BLOCK);
    Workload::linear(n, Output::Integers(n), &[]).input(integers(random, n))
}

fn median(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(60e3, scale);
    let width = 15;
    Workload::linear(n, Output::Floats(n), &[n, width]).input(floats(random, n + width))
}

fn search(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(150e3, scale);
    let sorted = (0..n as u32).map(|i| 2 * i + random.u32(..2)).collect();
    let queries = (0..n).map(|_| random.u32(..2 * n as u32)).collect();
    Workload::linear(n, Output::Integers(n), &[n])
        .input(sorted)
        .input(queries)
}

fn collatz(_: &mut Rng, scale: f64) -> Workload {
    let n = scaled(100e3, scale);
    Workload::linear(n, Output::Integers(n), &[n])
}

fn options(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(500e3, scale);
    let mut around = |middle: f32| -> Vec<f32> {
        let values = floats(random, n).into_iter();
        values.map(|value| middle * (1.0 + 0.5 * value)).collect()
    };
    Workload::linear(n, Output::Floats(n), &[n])
        .input(around(100.0))
        .input(around(100.0))
        .input(around(2.0))
}

fn sobel(random: &mut Rng, scale: f64) -> Workload {
    let side = scaled(1500.0, scale.sqrt()).next_multiple_of(2);
    let words = side * side / 4;
    let image = Workload {
        output: Output::Integers(words),
        ..Workload::square(side, 16, [16, 16])
    };
    image.input(integers(random, words))
}

fn dot(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(4e6, scale);
    let blocks = n.div_ceil(16 * BLOCK);
    Workload::linear(blocks * BLOCK, Output::Floats(blocks), &[n])
        .input(floats(random, n))
        .input(floats(random, n))
}

fn rmsnorm(random: &mut Rng, scale: f64) -> Workload {
    let rows = scaled(1000.0, scale);
    let columns = 2048;
    Workload::linear(rows * BLOCK, Output::Floats(rows * columns), &[columns])
        .input(floats(random, rows * columns))
        .input(floats(random, columns))
}

fn mandelbrot(_: &mut Rng, scale: f64) -> Workload {
    let side = scaled(512.0, scale.sqrt());
    let limit = 128;
    Workload {
        output: Output::Integers(side * side),
        sizes: vec![side, limit],
        ..Workload::square(side, 16, [16, 16])
    }
}

fn kmeans(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(100e3, scale);
    let centres = 16;
    let dimensions = 8;
    Workload::linear(n, Output::Integers(n), &[n, centres, dimensions])
        .input(floats(random, n * dimensions))
        .input(floats(random, centres * dimensions))
}

fn gelu(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(2e6, scale);
    let columns = 3072;
    Workload::linear(n, Output::Floats(n), &[n, columns])
        .input(floats(random, n))
        .input(floats(random, columns))
}

fn embedding(random: &mut Rng, scale: f64) -> Workload {
    let width = 768;
    let vocabulary = scaled(4000.0, scale);
    let tokens: Vec<_> = (0..scaled(3000.0, scale))
        .map(|_| random.u32(..vocabulary as u32))
        .collect();
    let n = tokens.len() * width;
    Workload::linear(n, Output::Floats(n), &[n, width])
        .input(tokens)
        .input(floats(random, vocabulary * width))
}

fn resize(random: &mut Rng, scale: f64) -> Workload {
    let side = scaled(1500.0, scale.sqrt());
    Workload::square(side, 16, [16, 16]).input(floats(random, side * side))
}

fn montecarlo(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(100e3, scale);
    let samples = 100;
    Workload::linear(n, Output::Integers(n), &[n, samples]).input(integers(random, n))
}

fn conv(random: &mut Rng, scale: f64) -> Workload {
    let side = scaled(500.0, scale.sqrt());
    let channels = 8;
    let image = Workload {
        sizes: vec![side, channels],
        ..Workload::square(side, 16, [16, 16])
    };
    image
        .input(floats(random, channels * (side + 2) * (side + 2)))
        .input(floats(random, channels * 9))
}

fn matvec(random: &mut Rng, scale: f64) -> Workload {
    let rows = scaled(8000.0, scale);
    let columns = 500;
    Workload::linear(rows, Output::Floats(rows), &[rows, columns])
        .input(floats(random, rows * columns))
        .input(floats(random, columns))
}

fn rope(random: &mut Rng, scale: f64) -> Workload {
    let pairs = scaled(500e3, scale);
    let head_pairs = 64;
    let positions = 16;
    let sizes = [pairs, head_pairs, positions];
    Workload::linear(pairs, Output::Floats(2 * pairs), &sizes).input(floats(random, 2 * pairs))
}

fn grey(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(4e6, scale).next_multiple_of(4);
    Workload::linear(n, Output::Integers(n / 4), &[n]).input(integers(random, 3 * n / 4))
}

fn pool(random: &mut Rng, scale: f64) -> Workload {
    let side = scaled(1100.0, scale.sqrt());
    Workload::square(side, 16, [16, 16]).input(floats(random, 4 * side * side))
}

fn adam(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(2e6, scale);
    Workload::linear(n, Output::Floats(n), &[n])
        .input(floats(random, n))
        .input(floats(random, n))
        .input(floats(random, n))
}

fn probe(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(500e3, scale);
    let mask = n.next_power_of_two() - 1;
    let keys: Vec<_> = (0..n).map(|_| random.u32(1..)).collect();
    let mut table = vec![0; mask + 1];
    for &key in keys.iter().step_by(2) {
        let mut slot = (key.wrapping_mul(2_654_435_761) >> 8) as usize & mask;
        while table[slot] != 0 {
            slot = (slot + 1) & mask;
        }
        table[slot] = key;
    }
    Workload::linear(n, Output::Integers(n), &[n, mask])
        .input(table)
        .input(keys)
}

fn argmax(random: &mut Rng, scale: f64) -> Workload {
    let rows = scaled(500.0, scale);
    let columns = 4000;
    Workload::linear(rows * BLOCK, Output::Integers(rows), &[columns])
        .input(floats(random, rows * columns))
}

fn life(random: &mut Rng, scale: f64) -> Workload {
    let side = scaled(1000.0, scale.sqrt());
    let board = Workload {
        output: Output::Integers(side * side),
        ..Workload::square(side, 16, [16, 16])
    };
    board.input((0..side * side).map(|_| random.u32(..2)).collect())
}

fn dequant(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(4e6, scale).next_multiple_of(32);
    Workload::linear(n, Output::Floats(n), &[n])
        .input(integers(random, n / 8))
        .input(floats(random, n / 32))
}

/// A launch of one thread with nothing to do.
pub(crate) fn empty() -> Workload {
    Workload {
        block: [1, 1],
        ..Workload::linear(1, Output::Integers(1), &[])
    }
}

pub(crate) fn scaled(size: f64, factor: f64) -> usize {
    ((size * factor) as usize).max(2)
}

pub(crate) fn floats(random: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| 2.0 * random.f32() - 1.0).collect()
}

pub(crate) fn integers(random: &mut Rng, len: usize) -> Vec<u32> {
    (0..len).map(|_| random.u32(..)).collect()
}
