//! A pool that lends blocks: what a step waits for, and what a queue of jobs costs the host.

use std::time::Duration;

use anyhow::{Result, ensure};
use anywarp::kv::{JobQueue, Layout, Mover, Pool, Shape};
use anywarp::place::Pinned;
use anywarp::prelude::*;
use anywarp_meter::{Sampling, Statistic, host_time};
use futures_lite::future::block_on;

use crate::clock::{Timer, cpu_time, wall_time};

/// The blocks of one offload. The device's pool has one more, for the step.
const BLOCKS: usize = 512;

/// Stands for a decode step: it is given the whole pool, and writes the last block.
#[gpu_kernel(block_size = 1, blocks = 1)]
fn step(pool: &mut [u8]) {
    pool[pool.len() - 1] += 1;
}

struct Pools {
    device: Device,
    on_device: Pool<u8>,
    on_host: Pool<u8, Pinned>,
    ids: Vec<u32>,
}

pub(crate) fn run(device: &Device, shape: Shape) -> Result<()> {
    let bytes = shape.block_bytes();
    let on_device = [device.alloc_zeros((BLOCKS + 1) * bytes)?];
    let on_host = [device.alloc_pinned(BLOCKS * bytes)?];
    let mut pools = Pools {
        device: device.clone(),
        on_device: Pool::new(Layout::VLLM_LBHNC, shape, BLOCKS + 1, on_device)?,
        on_host: Pool::new(Layout::VLLM_BLHNC, shape, BLOCKS, on_host)?,
        ids: (0..BLOCKS as u32).collect(),
    };
    fastrand::Rng::with_seed(0).shuffle(&mut pools.ids);
    let sampling = Sampling::new(Statistic::Median, 7).after_warm_up(1);

    let mut mover = Mover::new(device)?;
    println!("\nA step just after an offload of {BLOCKS} blocks has been queued");
    for (name, is_held) in [("with the loan held", true), ("with it dropped", false)] {
        let time = sampling.measure(|| pools.step_beside_offload(&mut mover, is_held))?;
        println!("{name:<44} {time:>9.2?}");
    }
    let lend = sampling.measure(|| host_time(|| pools.on_device.lend(&pools.ids).map(drop)))?;
    println!("Making and dropping the loan takes the host {lend:.1?}");

    let queue = JobQueue::new(mover)?;
    println!("\n{:<44}  GB/s  CPU ms", "The same as awaited jobs");
    for blocks in [1, 4, 16, 64] {
        let median = |timer: Timer| {
            sampling.measure(|| timer(&mut || pools.offload_in_jobs(&queue, blocks)))
        };
        let speed = (BLOCKS * bytes) as f64 / median(wall_time)?.as_secs_f64() / 1e9;
        let busy = median(cpu_time)?.as_secs_f64() * 1e3;
        println!(
            "{:<44} {speed:>5.1} {busy:>7.1}",
            format!("of {blocks} blocks")
        );
    }
    Ok(())
}

impl Pools {
    fn step_beside_offload(&mut self, mover: &mut Mover, is_held: bool) -> Result<Duration> {
        let from = self.on_device.lend(&self.ids)?;
        let mut to = self.on_host.lend_mut(&self.ids)?;
        let arrival = mover.copy(&self.device, from.source(), to.target())?;
        let _held = is_held.then_some(from);
        let time = host_time(|| {
            step::launch(&self.device, &mut self.on_device.buffer_mut(0))?;
            self.device.stream().synchronize()
        })?;
        arrival.all().synchronize()?;
        Ok(time)
    }

    fn offload_in_jobs(&self, queue: &JobQueue, blocks: usize) -> Result<()> {
        let mut jobs = Vec::new();
        for ids in self.ids.chunks(blocks) {
            let (from, mut to) = (self.on_device.lend(ids)?, self.on_host.lend_mut(ids)?);
            jobs.push(queue.submit(&self.device, move |job| {
                job.copy(from.source(), to.target()).map(drop)
            })?);
        }
        // They run in order, so only the last is waited for.
        for job in jobs.into_iter().rev() {
            ensure!(block_on(job.into_future()).is_done(), "a job failed");
        }
        Ok(())
    }
}
