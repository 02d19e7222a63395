//! Times the task graph beside CUDASTF and plain launches, and checks every result.

mod abi;
mod awaiting;
#[path = "../cpu/clock.rs"]
mod clock;
mod early;
mod patterns;
mod rust;
mod updates;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use anywarp::graph::Backend;
use anywarp::{Buffer, Device};
use anywarp_meter::{Sampling, Statistic};
use clap::Parser;

use self::abi::{Kernels, Stf};
use self::patterns::{NAMES, Work};
use self::rust::Style;

/// Times the task graph beside CUDASTF and plain launches, in microseconds a task.
#[derive(Parser)]
struct Options {
    /// Our C library, libanywarp.so
    #[arg(long, env = "ANYWARP_STF_LIBRARY")]
    anywarp: Option<PathBuf>,
    /// The peer, as peers/cudastf.sh builds it
    #[arg(long, env = "ANYWARP_CUDASTF_LIBRARY")]
    cudastf: Option<PathBuf>,
    /// Tasks in each pattern; a tenth as many of long kernels, and ten times as many at scale
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(10..))]
    tasks: u32,
    /// Timed runs, after one to warm up; the median is shown
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Only these tables
    #[arg(long, value_delimiter = ',', value_parser = TABLES)]
    only: Vec<String>,
}

const TABLES: [&str; 8] = [
    "short", "long", "uneven", "scale", "small", "early", "updates", "awaiting",
];

#[derive(Clone, Copy)]
enum Contender {
    Plain,
    /// The longest path of dependent tasks, as plain launches.
    CriticalPath,
    Rust(Style),
    Ours((&'static str, &'static str)),
    Peer((&'static str, &'static str)),
}

const KERNELS: (&str, &str) = ("ctx_create", "cuda_kernel");
const TASKS: (&str, &str) = ("ctx_create", "task");
const GRAPH: (&str, &str) = ("ctx_create_graph", "cuda_kernel");
const CACHED: (&str, &str) = ("ctx_create_cached_graph", "cuda_kernel");
const BATCHED: Contender = Contender::Rust(Style::Kernels(Backend::Streams));
const GRAPHED: Contender = Contender::Rust(Style::Kernels(Backend::Graph));

/// Each of the peer's rows is what the rows below it are compared with.
const SHORT: &[(&str, Contender)] = &[
    ("plain launches", Contender::Plain),
    ("CUDASTF streams, kernels", Contender::Peer(KERNELS)),
    ("  Rust kernels, batched", BATCHED),
    ("  C streams, kernels", Contender::Ours(KERNELS)),
    ("CUDASTF streams, tasks", Contender::Peer(TASKS)),
    ("  Rust closures", Contender::Rust(Style::Closures)),
    ("  C streams, tasks", Contender::Ours(TASKS)),
    ("CUDASTF graph", Contender::Peer(GRAPH)),
    ("  Rust graph", GRAPHED),
    ("  C graph", Contender::Ours(GRAPH)),
    ("CUDASTF cached graph", Contender::Peer(CACHED)),
    ("  Rust replay", Contender::Rust(Style::Replay)),
];
const LONG: &[(&str, Contender)] = &[
    ("plain launches", Contender::Plain),
    ("the critical path alone", Contender::CriticalPath),
    ("CUDASTF streams, kernels", Contender::Peer(KERNELS)),
    ("  Rust kernels, batched", BATCHED),
    ("  Rust closures", Contender::Rust(Style::Closures)),
    ("  C streams, kernels", Contender::Ours(KERNELS)),
    ("  C graph", Contender::Ours(GRAPH)),
];
const SCALE: &[(&str, Contender)] = &[
    ("Rust kernels, batched", BATCHED),
    ("Rust graph", GRAPHED),
    ("C streams, kernels", Contender::Ours(KERNELS)),
    ("C graph", Contender::Ours(GRAPH)),
];
const SMALL: &[(&str, Contender)] = &[
    ("plain launches", Contender::Plain),
    ("CUDASTF streams, kernels", Contender::Peer(KERNELS)),
    ("  Rust kernels, batched", BATCHED),
    ("  Rust closures", Contender::Rust(Style::Closures)),
    ("  C streams, kernels", Contender::Ours(KERNELS)),
];

struct Bench {
    device: Device,
    kernels: Kernels,
    ours: Option<Stf>,
    peer: Option<Stf>,
    runs: u32,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let device = Device::gpu(0)?;
    let context = anywarp_sys::Context::from_raw(device.raw_context());
    // SAFETY: the context lives until the program ends. C programs have theirs current too.
    unsafe { device.info().driver().table().ctx_set_current(context)? };
    println!("{device}");
    let bench = Bench {
        kernels: Kernels::load(&device)?,
        ours: options.anywarp.as_deref().map(Stf::open).transpose()?,
        peer: options.cudastf.as_deref().map(Stf::open).transpose()?,
        runs: options.runs,
        device,
    };
    let tasks = options.tasks as usize;
    let microsecond = bench.rounds_in_a_microsecond()?;
    let lasting = |microseconds: f64| (microseconds * microsecond) as u32;
    let mut uneven = [lasting(5.0); 10];
    uneven[0] = lasting(200.0);
    let tables: [(_, _, &[_], _, &[_]); 5] = [
        ("short kernels", SHORT, &NAMES, tasks, &[1]),
        (
            "22 us kernels",
            LONG,
            &NAMES[1..],
            tasks / 10,
            &[lasting(22.0)],
        ),
        (
            "5 or 200 us kernels",
            LONG,
            &NAMES[1..],
            tasks / 10,
            &uneven,
        ),
        ("short kernels", SCALE, &NAMES[1..2], tasks * 10, &[1]),
        ("short kernels", SMALL, &NAMES, 10, &[1]),
    ];
    let is_wanted = |name| options.only.is_empty() || options.only.iter().any(|it| it == name);
    for (name, (title, rows, patterns, tasks, rounds)) in TABLES.into_iter().zip(tables) {
        if is_wanted(name) {
            bench.table(title, rows, patterns, tasks, rounds)?;
        }
    }
    if is_wanted("early") {
        early::table(&bench.device, bench.runs)?;
    }
    if is_wanted("updates") {
        updates::table(&bench.device, bench.runs)?;
    }
    if is_wanted("awaiting") {
        awaiting::table(&bench.device, microsecond, bench.runs)?;
    }
    Ok(())
}

impl Bench {
    fn table(
        &self,
        title: &str,
        rows: &[(&str, Contender)],
        patterns: &[&str],
        tasks: usize,
        rounds: &[u32],
    ) -> Result<()> {
        let works: Vec<_> = patterns
            .iter()
            .map(|p| Work::new(p, tasks, rounds))
            .collect();
        let heads: String = patterns.iter().map(|name| format!("{name:>12}")).collect();
        println!(
            "\n{:<28}{heads}     speed-up: mean, least",
            format!("{tasks} {title}")
        );
        let rows = rows.iter().filter(|(_, contender)| self.has(*contender));
        let (names, contenders): (Vec<&str>, Vec<Contender>) = rows.copied().unzip();
        let columns = works.iter().map(|work| self.medians(&contenders, work));
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        let mut peer = Vec::new();
        for (row, name) in names.iter().enumerate() {
            let times: Vec<f64> = columns.iter().map(|column| column[row]).collect();
            let cells: String = times.iter().map(|time| format!("{time:>12.2}")).collect();
            print!("{name:<28}{cells}");
            if let Contender::Peer(_) = contenders[row] {
                peer = times;
            } else if !peer.is_empty() {
                let ratios: Vec<f64> = peer.iter().zip(&times).map(|(a, b)| a / b).collect();
                let mean = ratios
                    .iter()
                    .product::<f64>()
                    .powf(1.0 / times.len() as f64);
                let least = ratios.into_iter().fold(f64::MAX, f64::min);
                print!("{mean:>19.2}x{least:>6.2}x");
            }
            println!();
        }
        Ok(())
    }

    /// Whether the contender's library was given.
    fn has(&self, contender: Contender) -> bool {
        match contender {
            Contender::Ours(_) => self.ours.is_some(),
            Contender::Peer(_) => self.peer.is_some(),
            Contender::Plain | Contender::CriticalPath | Contender::Rust(_) => true,
        }
    }

    /// Microseconds a task for each contender.
    fn medians(&self, contenders: &[Contender], work: &Work) -> Result<Vec<f64>> {
        let once = work.expected(1);
        let replayed = work.expected(rust::REPLAY_RUNS);
        let path = work.critical_path().expected(1);
        let sampling = Sampling::new(Statistic::Median, self.runs as usize).after_warm_up(1);
        let medians = sampling.compare_by_index(contenders.len(), |index| {
            let mut memory = self.device.alloc_from(&work.initial)?;
            let time = self.once(contenders[index], work, &mut memory)?;
            let expected = match contenders[index] {
                Contender::Rust(Style::Replay) => &replayed,
                Contender::CriticalPath => &path,
                _ => &once,
            };
            ensure!(memory.to_host()? == *expected, "the result is wrong");
            Ok(time)
        })?;
        let per_task = |time: Duration| time.as_secs_f64() * 1e6 / work.tasks.len() as f64;
        Ok(medians.into_iter().map(per_task).collect())
    }

    fn once(
        &self,
        contender: Contender,
        work: &Work,
        memory: &mut Buffer<u32>,
    ) -> Result<Duration> {
        let (library, calls) = match contender {
            Contender::Plain => return self.kernels.plain(work, memory),
            Contender::CriticalPath => return self.kernels.plain(&work.critical_path(), memory),
            Contender::Rust(style) => return rust::run(style, work, memory),
            Contender::Ours(calls) => (&self.ours, calls),
            Contender::Peer(calls) => (&self.peer, calls),
        };
        let library = library.as_ref().context("the library was not given")?;
        let (create, kind) = calls;
        library.run(create, kind, &self.kernels, work, memory)
    }

    fn rounds_in_a_microsecond(&self) -> Result<f64> {
        const ROUNDS: u32 = 100_000;
        let times = self.medians(&[Contender::Plain], &Work::new("chain", 4, &[ROUNDS]))?;
        Ok(f64::from(ROUNDS) / times[0])
    }
}
