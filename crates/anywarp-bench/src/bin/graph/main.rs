//! Times the task graph beside CUDASTF and plain launches, and checks every result.

mod abi;
mod patterns;
mod rust;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use anywarp::graph::Backend;
use anywarp::{Buffer, Device};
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
}

#[derive(Clone, Copy)]
enum Way {
    Plain,
    Rust(Style),
    Ours((&'static str, &'static str)),
    Peer((&'static str, &'static str)),
}

const KERNELS: (&str, &str) = ("ctx_create", "cuda_kernel");
const TASKS: (&str, &str) = ("ctx_create", "task");
const GRAPH: (&str, &str) = ("ctx_create_graph", "cuda_kernel");
const CACHED: (&str, &str) = ("ctx_create_cached_graph", "cuda_kernel");
const BATCHED: Way = Way::Rust(Style::Kernels(Backend::Streams));
const GRAPHED: Way = Way::Rust(Style::Kernels(Backend::Graph));

/// Each of the peer's rows is what the rows below it are compared with.
const SHORT: &[(&str, Way)] = &[
    ("plain launches", Way::Plain),
    ("CUDASTF streams, kernels", Way::Peer(KERNELS)),
    ("  Rust kernels, batched", BATCHED),
    ("  C streams, kernels", Way::Ours(KERNELS)),
    ("CUDASTF streams, tasks", Way::Peer(TASKS)),
    ("  Rust closures", Way::Rust(Style::Closures)),
    ("  C streams, tasks", Way::Ours(TASKS)),
    ("CUDASTF graph", Way::Peer(GRAPH)),
    ("  Rust graph", GRAPHED),
    ("  C graph", Way::Ours(GRAPH)),
    ("CUDASTF cached graph", Way::Peer(CACHED)),
    ("  Rust replay", Way::Rust(Style::Replay)),
];
const LONG: &[(&str, Way)] = &[
    ("plain launches", Way::Plain),
    ("CUDASTF streams, kernels", Way::Peer(KERNELS)),
    ("  Rust kernels, batched", BATCHED),
    ("  Rust closures", Way::Rust(Style::Closures)),
    ("  C streams, kernels", Way::Ours(KERNELS)),
    ("  C graph", Way::Ours(GRAPH)),
];
const SCALE: &[(&str, Way)] = &[
    ("Rust kernels, batched", BATCHED),
    ("Rust graph", GRAPHED),
    ("C streams, kernels", Way::Ours(KERNELS)),
    ("C graph", Way::Ours(GRAPH)),
];
const SMALL: &[(&str, Way)] = &[
    ("plain launches", Way::Plain),
    ("CUDASTF streams, kernels", Way::Peer(KERNELS)),
    ("  Rust kernels, batched", BATCHED),
    ("  Rust closures", Way::Rust(Style::Closures)),
    ("  C streams, kernels", Way::Ours(KERNELS)),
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
    for (title, rows, patterns, tasks, rounds) in tables {
        bench.table(title, rows, patterns, tasks, rounds)?;
    }
    Ok(())
}

impl Bench {
    fn table(
        &self,
        title: &str,
        rows: &[(&str, Way)],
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
        let rows = rows.iter().filter(|(_, way)| self.has(*way));
        let (names, ways): (Vec<&str>, Vec<Way>) = rows.copied().unzip();
        let columns = works.iter().map(|work| self.medians(&ways, work));
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        let mut peer = Vec::new();
        for (row, name) in names.iter().enumerate() {
            let times: Vec<f64> = columns.iter().map(|column| column[row]).collect();
            let cells: String = times.iter().map(|time| format!("{time:>12.2}")).collect();
            print!("{name:<28}{cells}");
            if let Way::Peer(_) = ways[row] {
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

    /// Whether the way's library was given.
    fn has(&self, way: Way) -> bool {
        match way {
            Way::Ours(_) => self.ours.is_some(),
            Way::Peer(_) => self.peer.is_some(),
            Way::Plain | Way::Rust(_) => true,
        }
    }

    /// Microseconds a task for each way. They take turns, so that a slow spell falls on all alike.
    fn medians(&self, ways: &[Way], work: &Work) -> Result<Vec<f64>> {
        let once = work.expected(1);
        let replayed = work.expected(rust::REPLAY_RUNS);
        let mut times = vec![Vec::new(); ways.len()];
        for _ in 0..=self.runs {
            for (&way, times) in ways.iter().zip(&mut times) {
                let mut memory = self.device.alloc_from(&work.initial)?;
                let time = self.once(way, work, &mut memory)?;
                let expected = match way {
                    Way::Rust(Style::Replay) => &replayed,
                    _ => &once,
                };
                ensure!(memory.to_host()? == *expected, "the result is wrong");
                times.push(time.as_secs_f64() * 1e6 / work.tasks.len() as f64);
            }
        }
        let median = |mut times: Vec<f64>| {
            let timed = &mut times[1..];
            timed.sort_by(f64::total_cmp);
            timed[timed.len() / 2]
        };
        Ok(times.into_iter().map(median).collect())
    }

    fn once(&self, way: Way, work: &Work, memory: &mut Buffer<u32>) -> Result<Duration> {
        let (library, calls) = match way {
            Way::Plain => return self.kernels.plain(work, memory),
            Way::Rust(style) => return rust::run(style, work, memory),
            Way::Ours(calls) => (&self.ours, calls),
            Way::Peer(calls) => (&self.peer, calls),
        };
        let library = library.as_ref().context("the library was not given")?;
        library.run(calls, &self.kernels, work, memory)
    }

    fn rounds_in_a_microsecond(&self) -> Result<f64> {
        const ROUNDS: u32 = 100_000;
        let times = self.medians(&[Way::Plain], &Work::new("chain", 4, &[ROUNDS]))?;
        Ok(f64::from(ROUNDS) / times[0])
    }
}
