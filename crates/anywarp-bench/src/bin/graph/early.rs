//! What a chain of kernels gains by calling `grid_dependency_wait`, in each way of launching it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use anywarp::graph::{Data, Flow, Input};
use anywarp::prelude::*;
use anywarp::{Slice, SliceMut};
use anywarp_meter::{Sampling, Statistic};

const LAYERS: usize = 1000;
/// The layers take turns with this many sets of weights, which together overflow the L2 cache.
const WEIGHT_SETS: usize = 8;
const THREADS: usize = 1 << 16;

#[derive(Clone, Copy)]
enum Way {
    Stream,
    Capture,
    KernelTasks,
    StreamTasks,
    Recording,
}

const WAYS: [(&str, Way); 5] = [
    ("stream", Way::Stream),
    ("capture", Way::Capture),
    (".kernels", Way::KernelTasks),
    (".stream", Way::StreamTasks),
    ("recording", Way::Recording),
];

type Layer = fn(&Stream, &Slice<'_, u32>, &mut SliceMut<'_, u32>) -> anywarp::Result<()>;

#[gpu]
fn column_sum(weights: &[u32], column: usize) -> u32 {
    let mut sum = 0u32;
    for row in 0..weights.len() / (1 << 16) {
        sum = sum.wrapping_add(weights[(row << 16) + column]);
    }
    sum
}

#[gpu_kernel(block_size = 256, threads = x.len())]
fn ordinary(weights: &[u32], x: &mut [u32]) {
    let i = (block_idx_x() * 256 + thread_idx_x()) as usize;
    let sum = column_sum(weights, i);
    x[i] = x[i].wrapping_mul(3).wrapping_add(sum);
}

#[gpu_kernel(block_size = 256, threads = x.len())]
fn early(weights: &[u32], x: &mut [u32]) {
    launch_dependents();
    let i = (block_idx_x() * 256 + thread_idx_x()) as usize;
    let sum = column_sum(weights, i);
    grid_dependency_wait();
    x[i] = x[i].wrapping_mul(3).wrapping_add(sum);
}

pub(crate) fn table(device: &Device, runs: u32) -> Result<()> {
    let heads: String = WAYS.iter().map(|(name, _)| format!("{name:>12}")).collect();
    println!("\n{:<28}{heads}", format!("a chain of {LAYERS} kernels"));
    let layers: [(&str, Layer); 2] = [
        ("ordinary", |s, weights, x| ordinary::launch(s, weights, x)),
        ("early", |s, weights, x| early::launch(s, weights, x)),
    ];
    let sampling = Sampling::new(Statistic::Median, runs as usize).after_warm_up(1);
    for rows in [1, 64] {
        let set = |_| device.alloc_from(&vec![1; rows * THREADS]);
        let weights: Vec<_> = (0..WEIGHT_SETS).map(set).collect::<Result<_, _>>()?;
        let next = |x: u32, _| x.wrapping_mul(3).wrapping_add(rows as u32);
        let expected = vec![(0..2 * LAYERS).fold(0, next); THREADS];
        for (name, layer) in layers {
            let times = sampling.compare_by_index(WAYS.len(), |index| {
                let mut x = device.alloc_zeros(THREADS)?;
                device.synchronize()?;
                let time = run(WAYS[index].1, layer, &weights, &mut x)?;
                ensure!(x.to_host()? == expected, "the result is wrong");
                Ok(time)
            })?;
            let cell = |t: &Duration| format!("{:>12.2}", t.as_secs_f64() * 1e6 / LAYERS as f64);
            let name = format!("{} KiB each, {name}", rows * THREADS / 256);
            println!("{name:<28}{}", times.iter().map(cell).collect::<String>());
        }
    }
    Ok(())
}

/// Runs the chain twice, and gives the time of the second run.
fn run(way: Way, layer: Layer, weights: &[Buffer<u32>], x: &mut Buffer<u32>) -> Result<Duration> {
    let device = x.device();
    let mut chain = |stream: &Stream| {
        let mut all = weights.iter().cycle().take(LAYERS);
        all.try_for_each(|set| layer(stream, &set.slice(..), &mut x.slice_mut(..)))
    };
    match way {
        Way::Stream => second_run(|| chain(device.stream()).and_then(|()| device.synchronize())),
        Way::Capture => {
            let graph = device.capture(chain)?;
            second_run(|| graph.launch(&device).and_then(|()| device.synchronize()))
        }
        Way::KernelTasks | Way::StreamTasks | Way::Recording => {
            let mut flow = Flow::new(&device)?;
            let weights: Vec<_> = weights.iter().map(|set| flow.input_buffer(set)).collect();
            let x = flow.buffer(x);
            let chain = |flow: &mut Flow<'_>| submit(flow, way, layer, &weights, &x);
            let recording = matches!(way, Way::Recording).then(|| flow.record(chain));
            second_run(|| {
                match &recording {
                    Some(recording) => flow.replay(recording),
                    None => chain(&mut flow),
                }
                flow.wait(x.read())
            })
        }
    }
}

fn submit(flow: &mut Flow<'_>, way: Way, layer: Layer, weights: &[Input<u32>], x: &Data<u32>) {
    for set in weights.iter().cycle().take(LAYERS) {
        let (task, uses) = (flow.task("layer"), (set.read(), x.read_write()));
        match way {
            Way::StreamTasks => task.stream(uses, |s, (set, x)| Ok(layer(s, set, x)?)),
            _ => task.kernels(uses, |s, (set, x)| layer(s, set, x)),
        }
    }
}

fn second_run<E>(mut run: impl FnMut() -> Result<(), E>) -> Result<Duration>
where
    anyhow::Error: From<E>,
{
    run()?;
    let start = Instant::now();
    run()?;
    Ok(start.elapsed())
}
