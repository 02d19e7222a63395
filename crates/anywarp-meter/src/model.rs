//! A stand-in for a model's decode step, to see how much a transfer disturbs it.

use std::time::Duration;

use anywarp_kv::{Error, copy_ranges};
use anywarp_runtime::{Device, Graph, Stream};

use crate::streams::ROUNDS;
use crate::{Sampling, Statistic};

/// The kernels in one step.
const KERNELS: usize = 128;
/// How many steps are queued beside a transfer.
const STEPS: usize = 8;

/// A graph of small kernels, one after another, each bound by memory bandwidth.
#[derive(Debug)]
pub struct Decode {
    stream: Stream,
    step: Graph,
}

impl Decode {
    /// A step whose kernels each copy a 32nd of `bytes`, in memory of its own of twice that size.
    pub fn new(device: &Device, bytes: usize) -> Result<Self, Error> {
        let weights = device.alloc_zeros::<u8>(bytes)?;
        let mut results = device.alloc_zeros(bytes)?;
        let piece = bytes / 32;
        let step = device.capture(|stream| {
            let mut starts = (0..32).cycle().take(KERNELS).map(|n| n * piece);
            starts
                .try_for_each(|at| copy_ranges(stream, &weights, &mut results, piece, &[(at, at)]))
        })?;
        Ok(Self {
            stream: device.new_stream()?,
            step,
        })
    }

    /// How many times longer a step takes while a transfer runs. `transfer` queues it, and leaves
    /// `stream` waiting for its end. Only the steps that start before that end count, and the
    /// figure is that of the median round.
    pub fn slowdown<E: From<anywarp_runtime::Error>>(
        &self,
        stream: &Stream,
        mut transfer: impl FnMut() -> Result<(), E>,
    ) -> Result<f64, E> {
        let alone = crate::time(&self.stream, |_| self.step.launch(&self.stream))?;
        let beside = Sampling::new(Statistic::Median, ROUNDS).measure(|| {
            transfer()?;
            let end = stream.record_timed()?;
            let mut marks = vec![self.stream.record_timed()?];
            for _ in 0..STEPS {
                self.step.launch(&self.stream)?;
                marks.push(self.stream.record_timed()?);
            }
            let mut steps = 1;
            while steps < STEPS && end.since(&marks[steps])? > Duration::ZERO {
                steps += 1;
            }
            self.stream.synchronize()?;
            Ok::<_, E>(marks[steps].since(&marks[0])? / steps as u32)
        })?;
        Ok(beside.div_duration_f64(alone))
    }
}
