//! Times the CPU device beside PoCL, and its checker beside Oclgrind.
//!
//! Both sides run in one process, in turn, and each figure is the least of its rounds. Outputs are
//! compared before anything is timed. Compilation and copies are not timed.

mod clock;
mod gemm;
mod kv;
mod opencl;
mod ours;
mod stress;
mod workloads;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use anywarp::{CheckLevel, Entry, Module};
use anywarp_meter::{Sampling, Statistic};
use clap::{Parser, ValueEnum};

use crate::clock::Timer;
use crate::opencl::OpenCl;
use crate::stress::STRESS;
use crate::workloads::{Recipe, SUITE, Workload};

const PEERS: &str = "\
The peers come from package registries:
  micromamba create -p target/pocl -c conda-forge pocl-cpu=7.1 ocl-icd
  apt-get install oclgrind";

/// Times the CPU device beside PoCL, and its checker beside Oclgrind
#[derive(Parser)]
#[command(after_help = PEERS)]
struct Args {
    #[arg(default_value = "speed")]
    mode: Mode,

    /// Only the kernels whose names contain one of these words
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,

    /// The kernels that are hard on the checker or the interpreter, in place of the suite
    #[arg(long)]
    stress: bool,

    /// Multiplies each kernel's work [default: 1, or 0.01 for oclgrind]
    #[arg(long)]
    scale: Option<f64>,

    /// How often to time each side
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// Beside a peer, count the CPU time of all threads, which a busy machine disturbs less
    #[arg(long)]
    cpu_time: bool,

    /// The level of checks [default: off for speed, kv and solo, else on]
    #[arg(long)]
    check: Option<CheckLevel>,

    /// PoCL's OpenCL library
    #[arg(
        long,
        env = "POCL_LIBRARY",
        default_value = "target/pocl/lib/libOpenCL.so.1"
    )]
    pocl: PathBuf,

    /// Oclgrind's OpenCL library
    #[arg(long, default_value = "/usr/lib/oclgrind/liboclgrind-rt.so")]
    oclgrind: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// Beside PoCL. Targets: a geometric mean of 2 or more, and no kernel under 0.7
    Speed,
    /// An empty launch, and loading modules. Targets: 20 us, and 100 ms for 1 MB
    Overheads,
    /// Checks on against off. Targets: 8 times the time (2.5 on average), and 4 times the data in memory
    Checks,
    /// Checks on beside `oclgrind --data-races`. Target: 200 times as fast
    Oclgrind,
    /// An f16 GEMM through each matrix instruction. Targets: 40 GFLOP/s, and a third of that with checks
    Gemm,
    /// The KV kernels, in GB/s
    Kv,
    /// No peer, as for a profiler: each kernel's seconds, and the peak bytes of the process
    Solo,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let off = CheckLevel::Off;
    let on = CheckLevel::On;
    let scale = args.scale.unwrap_or(1.0);
    let small_scale = args.scale.unwrap_or(0.01);
    ensure!(args.kernels().next().is_some(), "--only matches no kernel");
    match args.mode {
        Mode::Speed => beside(&args, &args.pocl, scale, args.check.unwrap_or(off)),
        Mode::Overheads => overheads(&args, args.check.unwrap_or(on)),
        Mode::Checks => checks(&args, scale, args.check.unwrap_or(on)),
        Mode::Oclgrind => {
            // SAFETY: no other thread has started. This is what `--data-races` sets.
            unsafe { env::set_var("OCLGRIND_DATA_RACES", "1") };
            beside(&args, &args.oclgrind, small_scale, args.check.unwrap_or(on))
        }
        Mode::Gemm => gemm::run(args.rounds, scale, args.check.unwrap_or(on)),
        Mode::Kv => kv::run(args.rounds, scale, args.check.unwrap_or(off)),
        Mode::Solo => solo(&args, scale, args.check.unwrap_or(off)),
    }
}

impl Args {
    fn kernels(&self) -> impl Iterator<Item = (&'static str, Recipe)> {
        let is_chosen = |name: &str| self.only.iter().any(|word| name.contains(word));
        let chosen = move |(name, _): &(&str, _)| self.only.is_empty() || is_chosen(name);
        let kernels: &[_] = if self.stress { &STRESS } else { &SUITE };
        kernels.iter().copied().filter(chosen)
    }
}

fn beside(args: &Args, library: &Path, scale: f64, check: CheckLevel) -> Result<()> {
    ensure!(
        !args.stress,
        "the peers have no twins of those kernels; use `checks` or `solo`"
    );
    let peer = OpenCl::load(library)?;
    println!("peer: {}\nchecks {check}, scale {scale}\n", peer.version);
    print_row("kernel", &["ours, ms", "peer, ms", "speed-up"]);
    let mut ratios = Vec::new();
    for (name, recipe) in args.kernels() {
        let workload = make(recipe, scale);
        let mut ours = ours::Prepared::new(name, &workload, check)?;
        let mut theirs = peer.prepare(name, &workload)?;
        ours.run()?;
        theirs.run()?;
        let same = workload.output.compare(&ours.output()?, &theirs.output()?);
        same.with_context(|| format!("{name} gives another result than the peer"))?;

        let timer: Timer = if args.cpu_time {
            clock::cpu_time
        } else {
            clock::wall_time
        };
        let [our_time, their_time] = least_times_by(
            timer,
            args.rounds,
            [&mut || ours.run(), &mut || theirs.run()],
        )?;
        let ratio = their_time / our_time;
        print_figures(name, &[our_time * 1e3, their_time * 1e3, ratio]);
        ratios.push(ratio);
    }
    print_summary("speed-up", &ratios);
    Ok(())
}

fn overheads(args: &Args, check: CheckLevel) -> Result<()> {
    const LAUNCHES: u32 = 1000;
    let mut empty = ours::Prepared::new("empty", &workloads::empty(), check)?;
    let mut launch_many = || (0..LAUNCHES).try_for_each(|_| empty.run());
    let [seconds] = least_times(args.rounds, [&mut launch_many])?;
    let micros = seconds * 1e6 / f64::from(LAUNCHES);
    println!("an empty launch and its synchronisation: {micros:.2} us");

    let device = ours::device(check)?;
    for megabytes in [1, 10] {
        let text = module_of(megabytes * 1_000_000)?;
        let mut load = || {
            let module = Module::from_ptx("large", text.as_str());
            Entry::new(&module, "copy0_saxpy").load(&device)?;
            Ok(())
        };
        let [seconds] = least_times(args.rounds, [&mut load])?;
        let millis = seconds * 1e3;
        println!("loading and unloading {megabytes} MB of PTX: {millis:.1} ms");
    }
    Ok(())
}

/// The suite's kernels, repeated under new names to at least this many bytes.
fn module_of(bytes: usize) -> Result<String> {
    let (header, kernels) = ours::PTX
        .split_once(".address_size 64")
        .context("the PTX has no address size")?;
    let mut text = format!("{header}.address_size 64");
    for copy in 0..bytes.div_ceil(kernels.len()) {
        text += &kernels
            .replace("bench_", &format!("copy{copy}_"))
            .replace("__cudart_", &format!("__copy{copy}_"));
    }
    Ok(text)
}

/// Peak memory belongs to a process, so each measurement is one of its own.
fn checks(args: &Args, scale: f64, check: CheckLevel) -> Result<()> {
    let measure = |name: &str, check: CheckLevel| -> Result<(f64, f64)> {
        let options = format!("--scale {scale} --rounds {} --check {check}", args.rounds);
        let child = Command::new(env::current_exe()?)
            .args(["solo", "--only", name])
            .args(options.split(' '))
            .args(args.stress.then_some("--stress"))
            .output()?;
        let complaint = String::from_utf8_lossy(&child.stderr);
        ensure!(child.status.success(), "{name} failed: {complaint}");
        let report = String::from_utf8(child.stdout)?;
        let words: Vec<&str> = report.split_whitespace().collect();
        Ok((words[1].parse()?, words[3].parse()?))
    };

    println!("checks {check} against off, scale {scale}");
    println!("memory is the data plus what checks add to the peak, over the data\n");
    print_row(
        "kernel",
        &[
            "off, ms",
            "on, ms",
            "time",
            "data, MB",
            "added, MB",
            "memory",
        ],
    );
    let mut times = Vec::new();
    let mut memories = Vec::new();
    for (name, recipe) in args.kernels() {
        let data = make(recipe, scale).data_bytes() as f64;
        let (off_time, off_peak) = measure(name, CheckLevel::Off)?;
        let (on_time, on_peak) = measure(name, check)?;
        let added = (on_peak - off_peak).max(0.0);
        let time = on_time / off_time;
        let memory = (data + added) / data;
        let off = off_time * 1e3;
        let on = on_time * 1e3;
        print_figures(name, &[off, on, time, data / 1e6, added / 1e6, memory]);
        times.push(time);
        memories.push(memory);
    }
    print_summary("time", &times);
    print_summary("memory", &memories);
    Ok(())
}

fn solo(args: &Args, scale: f64, check: CheckLevel) -> Result<()> {
    for (name, recipe) in args.kernels() {
        let mut ours = ours::Prepared::new(name, &make(recipe, scale), check)?;
        // Forget the peak so far, which includes the host's copy of the data.
        fs::write("/proc/self/clear_refs", "5").context("cannot reset the peak memory")?;
        let [seconds] = least_times(args.rounds, [&mut || ours.run()])?;
        println!("{name:<10} {seconds:.7} s {:>12} bytes", peak_bytes()?);
    }
    Ok(())
}

fn peak_bytes() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let mut words = status.split_whitespace();
    words.find(|word| *word == "VmHWM:");
    let kibibytes: u64 = words.next().context("no peak memory is given")?.parse()?;
    Ok(kibibytes * 1024)
}

fn make(recipe: Recipe, scale: f64) -> Workload {
    recipe(&mut fastrand::Rng::with_seed(0), scale)
}

/// Runs the contenders in turn, and gives each one's least time in seconds.
fn least_times<const N: usize>(
    rounds: u32,
    contenders: [&mut dyn FnMut() -> Result<()>; N],
) -> Result<[f64; N]> {
    least_times_by(clock::wall_time, rounds, contenders)
}

fn least_times_by<const N: usize>(
    timer: Timer,
    rounds: u32,
    mut contenders: [&mut dyn FnMut() -> Result<()>; N],
) -> Result<[f64; N]> {
    let sampling = Sampling::new(Statistic::Minimum, rounds as usize);
    let least = sampling.compare_by_index(N, |index| timer(&mut contenders[index]))?;
    Ok(std::array::from_fn(|index| least[index].as_secs_f64()))
}

fn print_row(name: &str, cells: &[impl AsRef<str>]) {
    let pad = |cell: &_| format!("{:>11}", AsRef::<str>::as_ref(cell));
    println!("{name:<10}{}", cells.iter().map(pad).collect::<String>());
}

fn print_figures(name: &str, figures: &[f64]) {
    let cells: Vec<_> = figures.iter().map(|value| format!("{value:.2}")).collect();
    print_row(name, &cells);
}

fn print_summary(name: &str, ratios: &[f64]) {
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let least = ratios.iter().copied().fold(f64::INFINITY, f64::min);
    let most = ratios.iter().copied().fold(0.0, f64::max);
    println!("{name}: geometric mean {mean:.2}, from {least:.2} to {most:.2}");
}
