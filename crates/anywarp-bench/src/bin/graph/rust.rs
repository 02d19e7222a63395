//! The patterns through the Rust API.

use std::time::{Duration, Instant};

use anyhow::Result;
use anywarp::graph::{Backend, Data, Flow, Options};
use anywarp::{Buffer, Slice, SliceMut, Stream};

use crate::patterns::{WORDS, Work, advance, mix};

/// How many runs of the work a timing of replays leaves in the data: one is not timed.
pub(crate) const REPLAY_RUNS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    Kernels(Backend),
    Closures,
    Replay,
}

pub(crate) fn run(style: Style, work: &Work, memory: &mut Buffer<u32>) -> Result<Duration> {
    let mut options = Options::default();
    if let Style::Kernels(backend) = style {
        options.backend = backend;
    }
    let mut flow = Flow::with_options(&memory.device(), options)?;
    let chunks = SliceMut::from(memory).chunks_mut(WORDS);
    let data: Vec<_> = chunks.map(|chunk| flow.buffer(chunk)).collect();
    let recording =
        (style == Style::Replay).then(|| flow.record(|f| submit(f, style, work, &data)));
    if let Some(recording) = &recording {
        flow.replay(recording);
        flow.fence().synchronize()?;
    }
    let start = Instant::now();
    match &recording {
        Some(recording) => flow.replay(recording),
        None => submit(&mut flow, style, work, &data),
    }
    flow.finalize()?;
    Ok(start.elapsed())
}

fn submit(flow: &mut Flow<'_>, style: Style, work: &Work, data: &[Data<u32>]) {
    for (salt, task) in (0..).zip(&work.tasks) {
        let to = match task.keep {
            0 => data[task.to].write(),
            _ => data[task.to].read_write(),
        };
        let builder = flow.task("hash");
        let read = |n| task.source(n).map(|n| data[task.reads[n]].read());
        if let (Some(a), Some(b), Some(c)) = (read(0), read(1), read(2)) {
            let launch =
                |s: &Stream, (to, a, b, c): (&mut SliceMut<_>, &Slice<_>, &Slice<_>, &Slice<_>)| {
                    mix::launch_on(s, 1, to, a, b, c, task.keep, salt, task.rounds)
                };
            match style {
                Style::Closures => builder.stream((to, a, b, c), |s, all| Ok(launch(s, all)?)),
                _ => builder.kernels((to, a, b, c), |s, all| launch(s, all)),
            }
        } else {
            let launch =
                |s: &Stream, to: &mut SliceMut<_>| advance::launch_on(s, 1, to, salt, task.rounds);
            match style {
                Style::Closures => builder.stream(to, |s, to| Ok(launch(s, to)?)),
                _ => builder.kernels(to, |s, to| launch(s, to)),
            }
        }
    }
}
