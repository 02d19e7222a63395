//! Stand-ins for a model's steps, to see how much a transfer disturbs them.
//!
//! As in a serving engine, each step copies a little from the host, runs a graph of kernels, and
//! copies a little back, and the host keeps a few steps queued. The transfer is queued by the same
//! thread, between two steps.

use std::time::Duration;

use anywarp::prelude::*;
use anywarp_kv::{Error, copy_ranges};
use anywarp_runtime::{Buffer, Device, Event, Graph, PinnedBuffer, Stream};
use anywarp_sys::DeviceAttribute;

use crate::Statistic;

const DECODE_KERNELS: usize = 128;
const PREFILL_KERNELS: usize = 4;
/// About the time of the largest matrix product in a prefill of 8,192 tokens of an 8B model.
const PREFILL_KERNEL_TIME: Duration = Duration::from_millis(1);
/// What a step copies in, and what it copies out.
const STEP_COPY_BYTES: usize = 4 << 10;
/// How many steps the host keeps queued.
const STEPS_AHEAD: usize = 2;
/// The steps before each transfer, whose median is the time of an undisturbed one.
const QUIET_STEPS: usize = 5;

/// A model's step, which can be run again and again beside a transfer.
#[derive(Debug)]
pub struct ModelLoop {
    stream: Stream,
    kernels: Graph,
    on_host: PinnedBuffer<u8>,
    on_device: Buffer<u8>,
    rounds: usize,
}

/// What a transfer did to a [`ModelLoop`]. Each figure is the median of several transfers.
#[derive(Clone, Copy, Debug)]
pub struct Disturbance {
    /// How many times as long the average step took during the transfer.
    pub slowdown: f64,
    /// The same for the slowest step.
    pub worst_step: f64,
    /// How much longer all those steps took together.
    pub lost: Duration,
    /// The transfer's own time meanwhile.
    pub transfer: Duration,
}

impl Disturbance {
    /// The milliseconds lost for each GiB, if the transfer had `bytes` bytes.
    pub fn lost_ms_per_gib(&self, bytes: usize) -> f64 {
        self.lost.as_secs_f64() * 1e3 * f64::from(1 << 30) / bytes as f64
    }
}

/// Keeps each thread's arithmetic busy for so many rounds.
#[gpu_kernel(block_size = 256, threads = values.len())]
fn compute(values: &mut [f32], rounds: u32) {
    let i = (block_idx_x() * block_dim_x() + thread_idx_x()) as usize;
    if i < values.len() {
        let mut value = values[i];
        for _ in 0..rounds {
            value = value * 0.5 + 1.0;
        }
        values[i] = value;
    }
}

impl ModelLoop {
    /// A decode step: small kernels that memory bandwidth limits. Each copies a 32nd of `bytes`, in
    /// memory of its own of twice that size.
    pub fn decode(device: &Device, bytes: usize) -> Result<Self, Error> {
        let weights = device.alloc_zeros::<u8>(bytes)?;
        let mut results = device.alloc_zeros(bytes)?;
        let piece = bytes / 32;
        let kernels = device.capture(|stream| {
            let mut starts = (0..32).cycle().take(DECODE_KERNELS).map(|n| n * piece);
            starts
                .try_for_each(|at| copy_ranges(stream, &weights, &mut results, piece, &[(at, at)]))
        })?;
        Self::new(device, kernels)
    }

    /// A prefill step: long kernels that each hold every thread of every SM from start to end, as
    /// persistent matrix products do.
    pub fn prefill(device: &Device) -> Result<Self, Error> {
        const TRIAL_ROUNDS: u32 = 1 << 12;
        let info = device.info();
        let attribute = |which| info.attribute(which).map_err(anywarp_runtime::Error::from);
        let threads = attribute(DeviceAttribute::MULTIPROCESSOR_COUNT)?
            * attribute(DeviceAttribute::MAX_THREADS_PER_MULTIPROCESSOR)?;
        let mut values = device.alloc_zeros::<f32>(threads as usize)?;
        let rounds = if info.is_cpu() {
            1
        } else {
            let stream = device.stream();
            let trial = crate::time(stream, |_| {
                compute::launch(stream, &mut values, TRIAL_ROUNDS)
            })?;
            (f64::from(TRIAL_ROUNDS) * PREFILL_KERNEL_TIME.div_duration_f64(trial)) as u32
        };
        let kernels = device.capture(|stream| {
            (0..PREFILL_KERNELS).try_for_each(|_| compute::launch(stream, &mut values, rounds))
        })?;
        Self::new(device, kernels)
    }

    fn new(device: &Device, kernels: Graph) -> Result<Self, Error> {
        Ok(Self {
            stream: device.new_stream()?,
            kernels,
            on_host: device.alloc_pinned(STEP_COPY_BYTES)?,
            on_device: device.alloc_zeros(STEP_COPY_BYTES)?,
            rounds: if device.info().is_cpu() { 1 } else { 7 },
        })
    }

    /// Runs the steps beside a transfer. `transfer` queues that, and leaves `stream` waiting for
    /// its end.
    pub fn beside<E: From<anywarp_runtime::Error>>(
        &mut self,
        stream: &Stream,
        mut transfer: impl FnMut() -> Result<(), E>,
    ) -> Result<Disturbance, E> {
        // The first transfer may compile its kernels.
        transfer()?;
        stream.synchronize()?;
        let rounds = (0..self.rounds).map(|_| self.round(stream, &mut transfer));
        let rounds: Vec<Round> = rounds.collect::<Result<_, E>>()?;
        let median =
            |of: fn(&Round) -> Duration| Statistic::Median.of(rounds.iter().map(of).collect());
        let quiet = median(|round| round.quiet);
        Ok(Disturbance {
            slowdown: median(Round::mean_step).div_duration_f64(quiet),
            worst_step: median(Round::worst_step).div_duration_f64(quiet),
            lost: median(Round::lost),
            transfer: median(|round| round.transfer),
        })
    }

    fn round<E: From<anywarp_runtime::Error>>(
        &mut self,
        stream: &Stream,
        transfer: impl FnOnce() -> Result<(), E>,
    ) -> Result<Round, E> {
        let mut ends = Vec::new();
        for _ in 0..=QUIET_STEPS + STEPS_AHEAD {
            self.step(&mut ends)?;
        }
        ends[QUIET_STEPS].synchronize()?;
        let start = stream.record_timed()?;
        transfer()?;
        let end = stream.record_timed()?;
        while !end.is_reached()? {
            self.step(&mut ends)?;
        }

        let steps = ends.windows(2).map(|pair| pair[1].since(&pair[0]));
        let mut quiet: Vec<Duration> = steps.collect::<Result<_, _>>()?;
        let mut steps = quiet.split_off(QUIET_STEPS);
        let mut during = 1;
        while during < steps.len() && end.since(&ends[QUIET_STEPS + during])? > Duration::ZERO {
            during += 1;
        }
        steps.truncate(during);
        Ok(Round {
            quiet: Statistic::Median.of(quiet),
            steps,
            transfer: end.since(&start)?,
        })
    }

    /// Queues a step and adds its end to `ends`, once few enough are queued.
    fn step(&mut self, ends: &mut Vec<Event>) -> anywarp_runtime::Result<()> {
        if let Some(earlier) = ends.iter().nth_back(STEPS_AHEAD) {
            earlier.synchronize()?;
        }
        self.stream.copy(&self.on_host, &mut self.on_device)?;
        self.kernels.launch(&self.stream)?;
        self.stream.copy(&self.on_device, &mut self.on_host)?;
        ends.push(self.stream.record_timed()?);
        Ok(())
    }
}

/// The times around one transfer.
struct Round {
    /// An undisturbed step.
    quiet: Duration,
    /// Each step that overlapped the transfer. There is at least one.
    steps: Vec<Duration>,
    transfer: Duration,
}

impl Round {
    fn mean_step(&self) -> Duration {
        self.steps.iter().sum::<Duration>() / self.steps.len() as u32
    }

    fn worst_step(&self) -> Duration {
        self.steps.iter().copied().max().unwrap_or_default()
    }

    fn lost(&self) -> Duration {
        self.mean_step().saturating_sub(self.quiet) * self.steps.len() as u32
    }
}
