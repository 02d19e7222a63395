//! Pools that lend their blocks: what overlaps, what waits, and what is refused.

use std::future::IntoFuture;
use std::sync::mpsc;
use std::time::Duration;

use anywarp::kv::{self, Dtype, Error, JobQueue, JobStatus, Layout, Mover, Pool, Shape};
use anywarp::place::Pinned;
use anywarp::prelude::*;
use anywarp::{ReportKind, Uses};
use futures_lite::future::block_on;

use crate::Result;

const SHAPE: Shape = Shape {
    layers: 1,
    parts: 1,
    heads: 1,
    block_size: 1,
    head_dim: 128,
    dtype: Dtype::U8,
};
const BLOCKS: usize = 8;

/// Stands for a decode step: it is given the whole pool, and adds to one block.
#[gpu_kernel(block_size = 128, blocks = 1)]
fn decode(pool: &mut [u8], block: u32, amount: u8) {
    pool[block * 128 + thread_idx_x()] += amount;
}

/// A pool in which each block holds its number, a host pool of zeros, and a mover.
fn engine(device: &Device) -> Result<(Pool<u8>, Pool<u8, Pinned>, Mover)> {
    let numbers = Vec::from_iter((0..BLOCKS * 128).map(|index| (index / 128) as u8));
    let mut pool = Pool::new(Layout::MLA, SHAPE, BLOCKS, [device.alloc_from(&numbers)?])?;
    let host = Pool::new(
        Layout::MLA,
        SHAPE,
        BLOCKS,
        [device.alloc_pinned(numbers.len())?],
    )?;
    // Loading a kernel may wait for the whole device, so that is done before any stream is held.
    let mut mover = Mover::with_staging(device, 3 << 10)?;
    decode::launch(device, &mut pool.buffer_mut(0), 0, 0)?;
    mover.copy(
        device,
        pool.lend(&[0])?.source(),
        host.lend_mut(&[0])?.target(),
    )?;
    device.synchronize()?;
    Ok((pool, host, mover))
}

/// A stream that makes no progress until the sender is dropped.
fn held_stream(device: &Device) -> Result<(Stream, mpsc::Sender<()>)> {
    let stream = device.new_stream()?;
    let (open, gate) = mpsc::channel::<()>();
    let wait = move || _ = gate.recv_timeout(Duration::from_secs(20));
    // SAFETY: the closure touches no buffer and makes no CUDA call.
    unsafe { stream.submit_host(&Uses::new(), wait)? };
    Ok((stream, open))
}

/// The first byte of each block.
fn firsts(bytes: Vec<u8>) -> Vec<u8> {
    bytes.into_iter().step_by(128).collect()
}

fn stored(host: Pool<u8, Pinned>) -> Result<Vec<u8>> {
    Ok(firsts(host.into_buffers().unwrap()[0].to_host()?))
}

#[anywarp::test(schedules = 3)]
fn decode_goes_on_beside_an_offload_and_after_an_earlier_one(device: Device) -> Result {
    let (mut pool, host, mut mover) = engine(&device)?;
    decode::launch(&device, &mut pool.buffer_mut(0), 2, 20)?;
    let (first, second) = (pool.lend(&[2])?, pool.lend(&[5, 3])?);
    let (held, gate) = held_stream(&device)?;
    let earlier = mover.copy(&device, first.source(), host.lend_mut(&[0])?.target())?;
    let later = mover.copy(&held, second.source(), host.lend_mut(&[1, 2])?.target())?;

    // With its loan dropped, the earlier offload comes first. The later one is still held up.
    drop(first);
    decode::launch(&device, &mut pool.buffer_mut(0), 2, 1)?;
    device.stream().synchronize()?;
    assert!(earlier.all().is_reached()? && !later.all().is_reached()?);

    drop((gate, second));
    decode::launch(&device, &mut pool.buffer_mut(0), 5, 1)?;
    assert_eq!(firsts(pool.buffer(0).to_host()?), [0, 1, 23, 3, 4, 6, 6, 7]);
    assert_eq!(stored(host)?[..3], [22, 5, 3]);
    Ok(())
}

#[anywarp::test(schedules = 3)]
fn blocks_go_to_the_host_and_back_through_jobs(device: Device) -> Result {
    let (mut pool, host, mover) = engine(&device)?;
    let offloads = JobQueue::new(mover)?;
    let onboards = JobQueue::new(Mover::with_staging(&device, 3 << 10)?)?;
    let (from, mut to) = (pool.lend(&[6, 7])?, host.lend_mut(&[1, 0])?);
    let (held, gate) = held_stream(&device)?;
    let offload = offloads.submit(&held, move |job| {
        job.copy(from.source(), to.target()).map(drop)
    })?;
    // This returns once the closure has run, and has dropped its loans.
    offload.order_before(&held)?;
    decode::launch(&device, &mut pool.buffer_mut(0), 0, 10)?;
    device.stream().synchronize()?;
    assert!(pool.is_lent(6) && !offload.status().is_final());
    drop(gate);
    assert!(block_on(offload.into_future()).is_done());
    assert!(!pool.is_lent(6) && !host.is_lent(0));

    let (from, mut to) = (host.lend(&[0, 1])?, pool.lend_mut(&[1, 2])?);
    let onboard = onboards.submit(&device, move |job| {
        job.copy(from.source(), to.target()).map(drop)
    })?;
    assert!(block_on(onboard.into_future()).is_done());
    decode::launch(&device, &mut pool.buffer_mut(0), 1, 10)?;
    assert_eq!(
        firsts(pool.buffer(0).to_host()?),
        [10, 17, 6, 3, 4, 5, 6, 7]
    );
    Ok(())
}

#[anywarp::test]
fn a_lent_block_can_be_used_once_it_has_arrived(device: Device) -> Result {
    let (mut pool, host, mut mover) = engine(&device)?;
    let mut loan = pool.lend_mut(&[4])?;
    let arrival = mover.copy(&device, host.lend(&[7])?.source(), loan.target())?;
    block_on(async {
        arrival.layer(0).await?;
        decode::launch(&device, &mut pool.buffer_mut(0), 4, 9)?;
        arrival.await
    })?;
    assert_eq!(firsts(pool.buffer(0).to_host()?)[4], 9);
    Ok(())
}

#[anywarp::test]
fn a_cancelled_job_wakes_its_task_and_returns_its_blocks(device: Device) -> Result {
    let (pool, _, mover) = engine(&device)?;
    let queue = JobQueue::new(mover)?;
    let (open, gate) = mpsc::channel::<()>();
    queue.submit(&device, move |_| {
        let _ = gate.recv();
        Ok(())
    })?;
    let loan = pool.lend(&[1])?;
    let job = queue.submit(&device, move |_| {
        drop(loan);
        Ok(())
    })?;
    let cancel = async {
        assert!(job.cancel() && !pool.is_lent(1));
        drop(open);
    };
    let (status, ()) = block_on(futures_lite::future::zip(job.clone().into_future(), cancel));
    assert!(matches!(status, JobStatus::Cancelled));
    Ok(())
}

#[test]
fn a_kernel_that_writes_a_lent_block_is_reported() -> Result {
    let device = Device::cpu()?;
    let (mut pool, host, mut mover) = engine(&device)?;
    let (held, gate) = held_stream(&device)?;
    let loan = pool.lend(&[3])?;
    mover.copy(&held, loan.source(), host.lend_mut(&[0])?.target())?;
    decode::launch(&device, &mut pool.buffer_mut(0), 3, 1)?;
    drop(gate);
    let Err(anywarp::Error::Fault(reports)) = device.synchronize() else {
        panic!("the race was not found");
    };
    assert_eq!(reports[0].kind, ReportKind::StreamRace);
    Ok(())
}

#[anywarp::test]
fn loans_conflict_as_borrows_do(device: Device) -> Result {
    let (pool, ..) = engine(&device)?;
    let readers = [pool.lend(&[1, 2, 1])?, pool.lend(&[2])?];
    let writer = pool.lend_mut(&[3])?;
    assert!(matches!(pool.lend_mut(&[0, 2]), Err(Error::Lent(2))));
    assert!(matches!(pool.lend(&[3]), Err(Error::Lent(3))));
    assert!(matches!(pool.lend(&[8]), Err(Error::OutOfRange { .. })));
    assert_eq!(
        [0, 1, 2, 3].map(|id| pool.is_lent(id)),
        [false, true, true, true]
    );
    let pool = pool.into_buffers().unwrap_err();
    drop((readers, writer));
    pool.lend_mut(&[1, 2, 3])?;
    assert!(pool.into_buffers().is_ok());
    Ok(())
}

#[anywarp::test]
fn a_transfer_stays_within_its_loan(device: Device) -> Result {
    let (pool, host, mut mover) = engine(&device)?;
    let (loan, mut to) = (pool.lend(&[1, 2])?, host.lend_mut(&[0])?);
    let slots = device.alloc_from(&[1i32])?;
    let outside = mover.copy(&device, loan.source().blocks(&[3]), to.target());
    assert!(matches!(outside, Err(Error::NotLent(3))));
    let by_slot = kv::copy(&device, loan.source().slots(&slots), to.target());
    assert!(matches!(by_slot, Err(Error::Buffers(_))));
    let within = kv::copy_within(&device, to.target(), &[0], &[1]);
    assert!(matches!(within, Err(Error::NotLent(1))));

    // The loan keeps the memory alive, and a graph keeps the loan's blocks.
    let graph =
        device.capture(|stream| kv::copy(stream, loan.source().blocks(&[2]), to.target()))?;
    drop((pool, loan, to));
    assert!(host.is_lent(0));
    graph.launch(&device)?;
    drop(graph);
    assert_eq!(stored(host)?[0], 2);
    Ok(())
}
