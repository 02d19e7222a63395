//! Times `#[gpu_kernel]`'s examples beside nvcc's build of the same algorithms, beside kaio (with
//! the `kaio` feature), and beside the ceilings: a raw launch, a plain copy and cuBLAS.
//!
//! Contenders take turns, and each is given its best batch, by the host's clock. A first
//! launch includes the JIT only if the driver has not cached it: set `CUDA_CACHE_DISABLE=1`.

mod builtins;
mod cublas;
mod examples;
mod gemm;
mod hopper;
mod iterators;
#[cfg(feature = "kaio")]
mod kaio_peer;
mod launch;
mod memory_bound;
mod parameters;
mod shapes;
mod traits;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use anywarp::prelude::*;
use anywarp::{Args, Dims, Entry, Module};
use anywarp_meter::{Sampling, Statistic, host_time};
use clap::Parser;

static TWINS: Module = Module::new(
    "twins",
    &[include_str!("../../../ptx/sm_90/kernel_twins.ptx")],
);

const TABLES: [&str; 13] = [
    "nvcc",
    "builtins",
    "iterators",
    "parameters",
    "traits",
    "hopper",
    "launch",
    "saxpy",
    "sum",
    "histogram",
    "transpose",
    "sgemm",
    "hgemm",
];

#[derive(Parser)]
struct Options {
    /// The tables to print, if not all.
    #[arg(value_parser = TABLES)]
    tables: Vec<String>,
    /// Elements in each array; a multiple of 65,536.
    #[arg(long, default_value_t = 1 << 26)]
    elements: u32,
    /// The side of the matrices; a multiple of 256.
    #[arg(long, default_value_t = 4096)]
    side: u32,
    /// How many batches each contender runs.
    #[arg(long, default_value_t = 7)]
    rounds: u32,
    /// The calls in a batch.
    #[arg(long, default_value_t = 10)]
    batch: u32,
    /// The cuBLAS library, if the loader cannot find it.
    #[arg(long, env = "CUBLAS")]
    cublas: Option<PathBuf>,
}

struct Bench {
    device: Device,
    options: Options,
}

type Contender<'a> = &'a mut dyn FnMut() -> anywarp::Result<()>;

fn main() -> Result<()> {
    let bench = Bench {
        options: Options::parse(),
        device: Device::auto()?,
    };
    ensure!(
        bench.options.elements.is_multiple_of(65_536),
        "--elements must be a multiple of 65,536"
    );
    ensure!(
        bench.options.side.is_multiple_of(256),
        "--side must be a multiple of 256"
    );
    println!("device  {}", bench.device);

    if bench.wants("nvcc") {
        against_nvcc("example", || memory_bound::against_nvcc(&bench))?;
    }
    let is_hopper = bench.device.info().compute_capability()?.sm() == 90;
    if bench.wants("builtins") && is_hopper {
        against_nvcc("loop of builtins", || builtins::against_nvcc(&bench))?;
    }
    if bench.wants("iterators") {
        against_nvcc("loop over iterators", || iterators::against_nvcc(&bench))?;
    }
    if bench.wants("parameters") {
        against_nvcc("kernel that takes structs", || {
            parameters::against_nvcc(&bench)
        })?;
    }
    if bench.wants("traits") {
        against_nvcc("kernel with traits", || traits::against_nvcc(&bench))?;
    }
    if bench.wants("hopper") && is_hopper {
        against_nvcc("example for Hopper", || hopper::against_nvcc(&bench))?;
    }
    if bench.wants("launch") {
        launch::run(&bench)?;
    }
    shapes::against_copy(&bench)?;
    gemm::against_peers(&bench)
}

fn against_nvcc(title: &str, ratios: impl FnOnce() -> Result<Vec<f64>>) -> Result<()> {
    println!(
        "\n{:<24}{:>12}{:>12}{:>8}{:>20}",
        title, "ours, µs", "nvcc, µs", "ratio", "first launch, ms"
    );
    let ratios = ratios()?;
    let mean = ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64;
    println!("{:<48}{:>8.3}", "geometric mean", mean.exp());
    Ok(())
}

impl Bench {
    fn wants(&self, table: &str) -> bool {
        self.options.tables.is_empty() || self.options.tables.iter().any(|it| it == table)
    }

    /// The seconds that one call of each contender takes.
    fn time_each<const N: usize>(&self, mut contenders: [Contender; N]) -> Result<[f64; N]> {
        let sampling = Sampling::new(Statistic::Minimum, self.options.rounds as usize);
        let best = sampling.compare_by_index(N, |index| {
            let contender = &mut contenders[index];
            self.time_batch(|| Ok(contender()?), || Ok(self.device.synchronize()?))
        })?;
        Ok(std::array::from_fn(|index| {
            self.seconds_per_call(best[index])
        }))
    }

    fn seconds_per_call(&self, batch: Duration) -> f64 {
        batch.as_secs_f64() / f64::from(self.options.batch)
    }

    /// The time from the first call of a batch until its work has finished.
    fn time_batch(
        &self,
        mut call: impl FnMut() -> Result<()>,
        wait: impl Fn() -> Result<()>,
    ) -> Result<Duration> {
        wait()?;
        host_time(|| {
            (0..self.options.batch).try_for_each(|_| call())?;
            wait()
        })
    }

    /// Times an example beside its twin, each into `len` zeros, and gives the ratio of their times.
    /// `twin` adds the arguments of the CUDA kernel of this name, given the output's address.
    fn compare_with_twin<T: Number>(
        &self,
        name: &str,
        len: u32,
        dims: Dims,
        ours: impl FnMut(&mut Buffer<T>) -> anywarp::Result<()>,
        twin: impl Fn(&mut Args, u64),
    ) -> Result<f64> {
        self.compare_with_twin_in(&TWINS, name, len, dims, ours, twin)
    }

    fn compare_with_twin_in<T: Number>(
        &self,
        twins: &Module,
        name: &str,
        len: u32,
        dims: Dims,
        mut ours: impl FnMut(&mut Buffer<T>) -> anywarp::Result<()>,
        twin: impl Fn(&mut Args, u64),
    ) -> Result<f64> {
        let device = &self.device;
        let mut our_output = device.alloc_zeros(len as usize)?;
        let their_output = device.alloc_zeros::<T>(len as usize)?;
        let function = Entry::new(twins, name).load(device)?;
        let mut args = Args::new();
        twin(&mut args, their_output.address());
        // SAFETY: the callers follow the signatures of the twins, with buffers that fit the grid and
        // outlive the timing. Everything runs on one stream.
        let mut theirs = || unsafe { function.launch(device, dims, &args) };

        let first_launch = host_time(|| ours(&mut our_output))?.as_secs_f64();
        theirs()?;
        for (a, b) in our_output
            .to_host()?
            .into_iter()
            .zip(their_output.to_host()?)
        {
            let a: f64 = a.cast();
            let b: f64 = b.cast();
            ensure!(
                (a - b).abs() <= 1e-4 * b.abs() + 1e-6,
                "{name}: we give {a}, and nvcc {b}"
            );
        }
        let [ours, theirs] = self.time_each([&mut || ours(&mut our_output), &mut theirs])?;
        println!(
            "{name:<24}{:>12.1}{:>12.1}{:>8.3}{:>20.1}",
            ours * 1e6,
            theirs * 1e6,
            ours / theirs,
            first_launch * 1e3
        );
        Ok(ours / theirs)
    }
}

/// Numbers from 0 to 1 with few digits, so that every type holds them exactly.
fn random<T: Number>(len: u32) -> Vec<T> {
    let mut rng = fastrand::Rng::with_seed(len.into());
    (0..len)
        .map(|_| (f32::from(rng.u8(..)) / 256.0).cast())
        .collect()
}
