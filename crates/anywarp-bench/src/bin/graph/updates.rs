//! What it costs the host to give a graph, or a recording, new arguments.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use anywarp::graph::{Data, Flow};
use anywarp::{Buffer, Device, Stream};
use anywarp_meter::{Sampling, Statistic};

use crate::patterns::{WORDS, Work, advance};

/// As many as one token of a model with 16 layers takes.
const LAUNCHES: u32 = 275;
const ROWS: [(&str, Option<u32>); 4] = [
    ("made anew", None),
    ("no launch changed", Some(0)),
    ("32 launches changed", Some(32)),
    ("every launch changed", Some(LAUNCHES)),
];

/// Each launch's salt: that of the chain pattern, unless it is among the first `changed`.
fn salts(changed: u32) -> impl Iterator<Item = u32> {
    (0..LAUNCHES).map(move |salt| if salt < changed { !salt } else { salt })
}

pub(crate) fn table(device: &Device, runs: u32) -> Result<()> {
    let title = format!("{LAUNCHES} launches, us in all");
    println!("\n{title:<28}{:>12}{:>12}", "Graph", "Recording");
    let work = Work::new("chain", LAUNCHES as usize, &[1]);
    let expected = work.expected(1);
    let sampling = Sampling::new(Statistic::Median, runs as usize).after_warm_up(1);
    for (name, changed) in ROWS {
        let times = sampling.compare_by_index(2, |index| {
            let mut memory = device.alloc_from(&work.initial)?;
            let time = [graph, recording][index](&mut memory, changed)?;
            ensure!(memory.to_host()? == expected, "the result is wrong");
            Ok(time)
        })?;
        let cell = |time: &Duration| format!("{:>12.1}", time.as_secs_f64() * 1e6);
        println!("{name:<28}{}", times.iter().map(cell).collect::<String>());
    }
    Ok(())
}

fn graph(memory: &mut Buffer<u32>, changed: Option<u32>) -> Result<Duration> {
    let device = memory.device();
    let mut step = |stream: &Stream, changed| {
        let to = &mut memory.slice_mut(..WORDS);
        salts(changed).try_for_each(|salt| advance::launch_on(stream, 1, to, salt, 1))
    };
    let mut start = Instant::now();
    let mut graph = device.capture(|stream| step(stream, changed.unwrap_or(0)))?;
    if changed.is_some() {
        start = Instant::now();
        graph.update(|stream| step(stream, 0))?;
    }
    let elapsed = start.elapsed();
    graph.launch(&device)?;
    Ok(elapsed)
}

fn recording(memory: &mut Buffer<u32>, changed: Option<u32>) -> Result<Duration> {
    let step = |flow: &mut Flow<'_>, data: &Data<u32>, changed| {
        for salt in salts(changed) {
            let task = flow.task("hash");
            task.kernels(data.read_write(), |s, to| {
                advance::launch_on(s, 1, to, salt, 1)
            });
        }
    };
    let mut flow = Flow::new(&memory.device())?;
    let data = flow.buffer(memory.slice_mut(..WORDS));
    let mut start = Instant::now();
    let mut recording = flow.record(|flow| step(flow, &data, changed.unwrap_or(0)));
    if changed.is_some() {
        start = Instant::now();
        flow.update(&mut recording, |flow| step(flow, &data, 0));
    }
    let elapsed = start.elapsed();
    flow.replay(&recording);
    flow.finalize()?;
    Ok(elapsed)
}
