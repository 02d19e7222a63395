//! Pools that lend their blocks to jobs.

use std::sync::{Arc, mpsc};
use std::task::Wake;

use anywarp::kv::{self, Dtype, Job, JobQueue, JobStatus, Layout, Mover, Pool, Shape};
use anywarp::place::Pinned;

use super::*;

const BLOCK_BYTES: usize = 128;
const SHAPE: Shape = Shape {
    layers: 1,
    parts: 1,
    heads: 1,
    block_size: 1,
    head_dim: BLOCK_BYTES,
    dtype: Dtype::U8,
};

/// Stands for a decode step: it is given the whole pool, and changes one block.
#[gpu_kernel(block_size = 128, blocks = 1)]
fn set_block(pool: &mut [u8], block: u32, byte: u8) {
    pool[block * 128 + thread_idx_x()] = byte;
}

pub(crate) struct Tiers {
    pool: Pool<u8>,
    host: Pool<u8, Pinned>,
    queue: JobQueue,
}

impl Tiers {
    pub(crate) fn new(device: &Device, blocks: usize) -> Outcome<Self> {
        let bytes = blocks * BLOCK_BYTES;
        Ok(Self {
            pool: Pool::new(Layout::MLA, SHAPE, blocks, [device.alloc_zeros(bytes)?])?,
            host: Pool::new(Layout::MLA, SHAPE, blocks, [device.alloc_pinned(bytes)?])?,
            queue: JobQueue::new(Mover::with_staging(device, 3 << 10)?)?,
        })
    }

    pub(crate) fn set(&mut self, device: &Device, block: u32, byte: u8) -> Outcome {
        Ok(set_block::launch(
            device,
            &mut self.pool.buffer_mut(0),
            block,
            byte,
        )?)
    }

    pub(crate) fn offload(&self, device: &Device, block: u32) -> kv::Result<Job> {
        let (from, mut to) = (self.pool.lend(&[block])?, self.host.lend_mut(&[block])?);
        self.queue.submit(device, move |job| {
            job.copy(from.source(), to.target()).map(drop)
        })
    }

    pub(crate) fn onboard(&self, device: &Device, block: u32) -> kv::Result<Job> {
        let (from, mut to) = (self.host.lend(&[block])?, self.pool.lend_mut(&[block])?);
        self.queue.submit(device, move |job| {
            job.copy(from.source(), to.target()).map(drop)
        })
    }

    pub(crate) fn get(&self, block: u32) -> Outcome<u8> {
        let start = block as usize * BLOCK_BYTES;
        Ok(self.pool.buffer(0).slice(start..start + 1).to_host()?[0])
    }

    /// Changes a block while its bytes are on the host, and brings them back. `other` changes all along.
    fn go_round(&mut self, device: &Device, [block, other]: [u32; 2], byte: u8) -> Outcome {
        self.set(device, block, byte)?;
        let offload = self.offload(device, block)?;
        let stepped = self.set(device, other, 1);
        require_done(block_on(offload.into_future())).and(stepped)?;
        self.set(device, block, 0)?;
        let onboard = self.onboard(device, block)?;
        let stepped = self.set(device, other, 2);
        require_done(onboard.wait()).and(stepped)?;
        assert_eq!([self.get(block)?, self.get(other)?], [byte, 2]);
        Ok(())
    }
}

pub(crate) fn require_done(status: JobStatus) -> Outcome {
    match status {
        JobStatus::Done { .. } => Ok(()),
        other => Err(format!("{other:?}").into()),
    }
}

#[anywarp::test]
fn any_refusal_is_survived_by_the_same_pools(device: Device) {
    let calls = refuse_each_call(&device, |device| {
        let mut tiers = Tiers::new(device, 2)?;
        let first = tiers.go_round(device, [0, 1], 7);
        assert!((0..2).all(|block| !tiers.pool.is_lent(block) && !tiers.host.is_lent(block)));
        first.or_else(|_| tiers.go_round(device, [1, 0], 8))
    });
    assert!(calls > 100);
}

#[anywarp::test]
fn loans_take_no_memory(device: Device) {
    stays_flat(&device, 1600, |device, steps| {
        let mut tiers = Tiers::new(device, 8)?;
        let blocks = |step| [step, step + 3].map(|block| block as u32 % 8);
        steps.try_for_each(|step| tiers.go_round(device, blocks(step), step as u8))
    });
}

/// Each thread fills a host block of its own, and all of them compete for the device's two blocks.
#[anywarp::test]
fn many_threads_borrow_from_one_pool(device: Device) -> Outcome {
    let Tiers { pool, .. } = Tiers::new(&device, 2)?;
    let bytes = Vec::from_iter((0..16 * BLOCK_BYTES).map(|at| (at / BLOCK_BYTES) as u8));
    let host = Pool::new(Layout::MLA, SHAPE, 16, [device.pageable(bytes)])?;
    let go_through_the_device = |thread: u32| -> Outcome {
        let mut mover = Mover::with_staging(&device, 3 << 10)?;
        for round in 0..8 {
            let mut middle = loop {
                match pool.lend_mut(&[round % 2]) {
                    Err(kv::Error::Lent(_)) => std::thread::yield_now(),
                    loan => break loan?,
                }
            };
            // Every loan is dropped with its transfers in flight.
            mover.copy(&device, host.lend(&[thread])?.source(), middle.target())?;
            mover.copy(
                &device,
                middle.source(),
                host.lend_mut(&[8 + thread])?.target(),
            )?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || go_through_the_device(thread).unwrap());
        }
    });
    let bytes = host.into_buffers().unwrap()[0].to_host()?;
    let is_right = |(at, &byte): (usize, &u8)| usize::from(byte) == at / BLOCK_BYTES % 8;
    assert!(bytes.iter().enumerate().all(is_right));
    Ok(())
}

#[anywarp::test]
fn handles_drop_in_any_order_under_their_work(device: Device) {
    drop_in_every_order(&device, |device| -> Handles<5> {
        let mut tiers = Tiers::new(device, 4)?;
        tiers.set(device, 0, 7)?;
        let mut loan = tiers.host.lend_mut(&[3])?;
        kv::copy(device, tiers.pool.lend(&[0])?.source(), loan.target())?;
        let jobs = [0, 1, 2].map(|block| tiers.offload(device, block).unwrap());
        Ok([
            Box::new(tiers.pool),
            Box::new(tiers.host),
            Box::new(tiers.queue),
            Box::new(loan),
            Box::new(jobs.map(|job| polled_once(job.into_future()))),
        ])
    });
}

#[anywarp::test(schedules = 4)]
fn a_forgotten_loan_keeps_its_blocks_and_their_memory(device: Device) -> Outcome {
    let Tiers { pool, host, .. } = Tiers::new(&device, 2)?;
    let (from, mut to) = (pool.lend(&[1])?, host.lend_mut(&[0])?);
    kv::copy(&device.new_stream()?, from.source(), to.target())?;
    std::mem::forget((from, to));
    assert!(pool.lend_mut(&[1]).is_err() && host.lend(&[0]).is_err());
    assert!(pool.into_buffers().is_err() && host.into_buffers().is_err());
    Ok(device.synchronize_context()?)
}

#[anywarp::test]
fn a_panic_in_a_job_or_in_a_waker_stops_no_other_job(device: Device) -> Outcome {
    struct Panics;

    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("this panic is expected");
        }
    }

    let mut tiers = Tiers::new(&device, 2)?;
    let (open, gate) = mpsc::channel::<()>();
    let (from, mut to) = (tiers.pool.lend(&[0])?, tiers.host.lend_mut(&[0])?);
    let job = tiers.queue.submit(&device, move |job| {
        let _ = gate.recv();
        job.copy(from.source(), to.target())?;
        panic!("this panic is expected");
    })?;
    let mut future = job.clone().into_future();
    let waker = Waker::from(Arc::new(Panics));
    assert!(
        future
            .as_mut()
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    drop(open);
    assert!(matches!(job.wait(), JobStatus::Failed(_)));
    tiers.go_round(&device, [0, 1], 7)
}
