//! Times `anywarp::ops`. `peers/ops.py` prints the same tables for PyTorch, timed in the same way.
//!
//! Each figure is the median of single calls, by the device's clock, with the L2 cache cleared before each.

mod attention;
mod cublas_lt;
mod gemm;
mod layers;
mod quantised;
mod rowwise;

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, ensure};
use anywarp::prelude::*;
use anywarp_meter::{Sampling, Statistic};
use clap::Parser;

type Table = fn(&Bench) -> Result<()>;

const TABLES: &[(&str, Table)] = &[
    // One line for each, in alphabetical order.
    ("attention", attention::forward_and_backward),
    ("copy", copy),
    ("decode_attention", attention::decode),
    ("gemm", gemm::squares),
    ("gemm_fitted_layers", gemm::fitted_layers),
    ("gemm_layers", gemm::held_out_layers),
    ("gemm_others", gemm::others),
    ("quantised", quantised::run),
    ("rowwise", rowwise::rowwise),
    ("sampling", rowwise::sampling),
];

/// Far more than any L2 cache holds. Clearing it also takes long enough for the host to queue the
/// timed call meanwhile, so that the host's own time is not counted.
const CLEARED_BYTES: usize = 1 << 30;

#[derive(Parser)]
struct Options {
    /// The tables to print, if not all.
    tables: Vec<String>,
    /// How many times each call is timed.
    #[arg(long, default_value_t = 15)]
    rounds: usize,
    /// Uses tiny shapes and clears no cache, to try the benchmark on the CPU device.
    #[arg(long)]
    small: bool,
}

struct Bench {
    device: Device,
    options: Options,
    cleared: RefCell<Buffer<u8>>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let names: Vec<_> = TABLES.iter().map(|&(name, _)| name).collect();
    for table in &options.tables {
        ensure!(names.contains(&&**table), "the tables are {names:?}");
    }
    let device = Device::auto()?;
    println!("device  {device}");
    let bench = Bench {
        cleared: device
            .alloc_zeros(if options.small { 1 } else { CLEARED_BYTES })?
            .into(),
        device,
        options,
    };
    let wanted = &bench.options.tables;
    for (name, table) in TABLES {
        if wanted.is_empty() || wanted.iter().any(|it| it == name) {
            println!("\n{name}");
            table(&bench)?;
        }
    }
    Ok(())
}

/// Normal numbers, by the Box-Muller transform of a hash of each index.
#[gpu_kernel(block_size = 256, threads = x.len(), instances = [<f32>, <f16>, <bf16>, <f8e4m3>])]
fn randomise<T: Number>(x: &mut [T]) {
    let i = block_idx_x() as usize * 256 + thread_idx_x() as usize;
    let mut hash = i as u64 + 1;
    for _ in 0..3 {
        hash = (hash ^ hash >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    let uniform = |bits: u64| ((bits & 0xff_ffff) + 1) as f32 / (1 << 24) as f32;
    let radius = (-2.0 * uniform(hash >> 40).ln()).sqrt();
    if let Some(x) = x.get_mut(i) {
        *x = (radius * (std::f32::consts::TAU * uniform(hash >> 16)).cos()).cast();
    }
}

impl Bench {
    /// Numbers as from `torch.randn`. Zeros would draw less power, and so run at a higher clock.
    fn random<T: Number>(&self, len: usize) -> Result<Buffer<T>>
    where
        randomise::Instance<T>: anywarp::kernel::Listed,
    {
        let mut x = self.device.stream().alloc(len)?;
        randomise::launch(&self.device, &mut x)?;
        Ok(x)
    }

    /// The time of what `work` queues on the stream that it is given.
    fn time(&self, mut work: impl FnMut(&Stream) -> Result<()>) -> Result<Duration> {
        let stream = self.device.stream();
        let sampling = Sampling::new(Statistic::Median, self.options.rounds).after_warm_up(1);
        sampling.measure(|| {
            stream.fill(&mut *self.cleared.borrow_mut(), 0)?;
            let start = stream.record_timed()?;
            work(stream)?;
            Ok(stream.record_timed()?.since(&start)?)
        })
    }
}

fn microseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

fn gigabytes_per_second(bytes: usize, time: Duration) -> f64 {
    bytes as f64 / time.as_secs_f64() / 1e9
}

/// The ceiling of the operators that are bound by memory.
fn copy(bench: &Bench) -> Result<()> {
    let len = if bench.options.small {
        1 << 10
    } else {
        1 << 27
    };
    let (from, mut to) = (bench.random::<bf16>(len)?, bench.random(len)?);
    let time = bench.time(|stream| Ok(stream.copy(&from, &mut to)?))?;
    let speed = gigabytes_per_second(2 * len * size_of::<bf16>(), time);
    println!(
        "{len} of bf16  {:.1} µs  {speed:.0} GB/s",
        microseconds(time)
    );
    Ok(())
}
