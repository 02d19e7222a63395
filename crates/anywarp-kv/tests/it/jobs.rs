//! Job queues: polling, cancelling, failing, and not waiting for each other.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anywarp::kv::{self, Cache, Dtype, Job, JobContext, JobQueue, JobStatus, Layout, Mover, Shape};
use anywarp::place::Place;
use anywarp::{Buffer, Device, PinnedBuffer, Stream, Uses};
use anywarp_stress::stays_flat;

use crate::Result;

const SHAPE: Shape = Shape {
    layers: 1,
    parts: 1,
    heads: 1,
    block_size: 1,
    head_dim: 128,
    dtype: Dtype::U8,
};
/// So many that a list of them all is uploaded.
const BLOCKS: usize = 300;
const BLOCK_BYTES: usize = 128;

/// A pool that is full of sevens, and a host pool of zeros.
struct Pools {
    device: Buffer<u8>,
    host: PinnedBuffer<u8>,
}

#[derive(Clone)]
struct Engine(Arc<Mutex<Pools>>);

impl Engine {
    fn new(device: &Device) -> kv::Result<Self> {
        let mut pools = Pools {
            device: device.alloc_from(&[7; BLOCKS * BLOCK_BYTES])?,
            host: device.alloc_pinned(BLOCKS * BLOCK_BYTES)?,
        };
        device.synchronize()?;
        // SAFETY: no test has two queues move the same block at once.
        unsafe {
            pools.device.order_manually()?;
            pools.host.order_manually()?;
        }
        Ok(Self(Arc::new(Mutex::new(pools))))
    }

    fn store(&self, queue: &JobQueue, after: &Stream, ids: Vec<u32>) -> kv::Result<Job> {
        let engine = self.clone();
        queue.submit(after, move |job| engine.store_now(job, &ids))
    }

    fn store_now(&self, job: &mut JobContext<'_>, ids: &[u32]) -> kv::Result<()> {
        let Pools { device, host } = &mut *self.0.lock().unwrap();
        copy(job, device, host, ids)
    }

    fn load(&self, queue: &JobQueue, after: &Stream, ids: Vec<u32>) -> kv::Result<Job> {
        let pools = Arc::clone(&self.0);
        queue.submit(after, move |job| {
            let Pools { device, host } = &mut *pools.lock().unwrap();
            copy(job, host, device, &ids)
        })
    }

    /// The first byte of each of the host's first blocks.
    fn stored<const N: usize>(&self) -> kv::Result<[u8; N]> {
        let host = self.0.lock().unwrap().host.to_host()?;
        Ok(std::array::from_fn(|block| host[block * BLOCK_BYTES]))
    }
}

fn copy(
    job: &mut JobContext<'_>,
    from: &Buffer<u8, impl Place>,
    to: &mut Buffer<u8, impl Place>,
    ids: &[u32],
) -> kv::Result<()> {
    let src = Cache::new(Layout::MLA, SHAPE, BLOCKS, [from])?.blocks(ids);
    let dst = Cache::new(Layout::MLA, SHAPE, BLOCKS, [to])?.blocks(ids);
    job.copy(src, dst).map(drop)
}

fn new_queue(device: &Device) -> kv::Result<JobQueue> {
    JobQueue::new(Mover::with_staging(device, 3 << 10)?)
}

/// A stream that makes no progress until the sender is dropped.
fn held_stream(device: &Device) -> kv::Result<(Stream, mpsc::Sender<()>)> {
    // Loading the kernel may wait for the whole device, so do that before holding it up.
    let queue = new_queue(device)?;
    let all = Vec::from_iter(0..BLOCKS as u32);
    let first = Engine::new(device)?.store(&queue, device.stream(), all)?;
    assert!(first.wait().is_done());

    let stream = device.new_stream()?;
    let (open, gate) = mpsc::channel::<()>();
    let wait = move || _ = gate.recv_timeout(Duration::from_secs(20));
    // SAFETY: the closure touches no buffer and makes no CUDA call.
    unsafe { stream.submit_host(&Uses::new(), wait)? };
    Ok((stream, open))
}

fn error_of(job: &Job) -> String {
    match job.wait() {
        JobStatus::Failed(error) => error.to_string(),
        status => panic!("the job is {status:?}"),
    }
}

#[anywarp::test]
fn a_waiting_job_is_polled_and_cancelled_and_writes_nothing(device: Device) -> Result {
    let engine = Engine::new(&device)?;
    let queue = new_queue(&device)?;
    let (held, open) = held_stream(&device)?;
    let jobs = [0, 1, 2, 3].map(|id| engine.store(&queue, &held, vec![id]).unwrap());
    jobs[1].order_before(&device.new_stream()?)?;
    assert!(matches!(jobs[0].status(), JobStatus::Running));
    assert!(matches!(jobs[2].status(), JobStatus::Queued));
    assert!(!jobs[0].cancel());
    assert!(jobs[2].cancel());

    drop(open);
    assert!(matches!(jobs[2].wait(), JobStatus::Cancelled));
    assert_eq!(jobs.map(|j| j.wait().is_done()), [true, true, false, true]);
    assert_eq!(engine.stored()?, [7, 7, 0, 7]);
    Ok(())
}

#[anywarp::test]
fn an_expedited_load_passes_queued_stores(device: Device) -> Result {
    let engine = Engine::new(&device)?;
    let stores = new_queue(&device)?;
    let expedited = new_queue(&device)?;
    let (held, open) = held_stream(&device)?;
    let many = Vec::from_iter(0..140);
    let stored = [(); 20].map(|()| engine.store(&stores, &held, many.clone()).unwrap());
    // More lists are uploaded than the runtime has scratch memory for.
    for _ in 0..20 {
        let load = engine.load(&expedited, device.stream(), Vec::from_iter(150..300))?;
        assert!(load.wait().is_done());
    }
    assert!(stored.iter().all(|job| !job.status().is_final()));

    drop(open);
    assert!(stored.iter().all(|job| job.wait().is_done()));
    let pool = engine.0.lock().unwrap().device.to_host()?;
    assert_eq!(pool[150 * BLOCK_BYTES - 1..][..2], [7, 0]);
    Ok(())
}

#[anywarp::test]
fn a_job_fails_only_once_its_memory_is_free_and_spoils_no_other(device: Device) -> Result {
    let engine = Engine::new(&device)?;
    let queue = new_queue(&device)?;
    let (held, open) = held_stream(&device)?;
    let clone = engine.clone();
    let refused = queue.submit(&held, move |job| {
        clone.store_now(job, &[0])?;
        clone.store_now(job, &[1000])
    })?;
    refused.order_before(&device.new_stream()?)?;
    assert!(!refused.status().is_final());
    drop(open);

    let panicked = queue.submit(&device, |_| panic!("on purpose"))?;
    let sound = engine.store(&queue, device.stream(), vec![2])?;
    assert!(error_of(&refused).contains("blocks 1000..1001"));
    assert!(error_of(&panicked).contains("panicked"));
    assert!(sound.wait().is_done());
    assert_eq!(engine.stored()?, [7, 0, 7]);
    Ok(())
}

#[anywarp::test(schedules = 4)]
fn a_kernels_failure_fails_its_job_each_time_that_it_is_asked(device: Device) -> Result {
    let engine = Engine::new(&device)?;
    let queue = new_queue(&device)?;
    let slots = device.alloc_from(&[1000])?;
    let mut host = device.alloc_pinned::<u8>(BLOCK_BYTES)?;
    let clone = engine.clone();
    let failed = queue.submit(&device, move |job| {
        {
            let pools = clone.0.lock().unwrap();
            let src = Cache::new(Layout::MLA, SHAPE, BLOCKS, [&pools.device])?.slots(&slots);
            job.copy(src, Cache::new(Layout::MLA, SHAPE, 1, [&mut host])?)?;
        }
        clone.store_now(job, &[0])
    })?;
    let sound = engine.store(&queue, device.stream(), vec![1])?;
    assert!(sound.wait().is_done());
    for _ in 0..2 {
        assert!(error_of(&failed).contains("slot past the end"));
    }
    Ok(())
}

#[anywarp::test]
fn dropping_a_queue_leaves_every_job_done_or_cancelled(device: Device) -> Result {
    let engine = Engine::new(&device)?;
    let queue = new_queue(&device)?;
    let jobs: [Job; 50] = std::array::from_fn(|id| {
        let stored = engine.store(&queue, device.stream(), vec![id as u32]);
        stored.unwrap()
    });
    drop(queue);
    let expected = jobs.map(|job| match job.wait() {
        JobStatus::Done { .. } => 7,
        JobStatus::Cancelled => 0,
        status => panic!("a job is {status:?}"),
    });
    assert_eq!(engine.stored()?, expected);
    Ok(())
}

/// `ANYWARP_STRESS_STEPS=1000000` runs a million.
#[anywarp::test]
fn jobs_take_no_memory_as_they_go(device: Device) {
    stays_flat(&device, 4000, |device, steps| {
        let engine = Engine::new(device)?;
        let stores = new_queue(device)?;
        let loads = new_queue(device)?;
        for step in steps {
            let ids = vec![(step / 2 % BLOCKS) as u32];
            let job = match step % 2 {
                0 => engine.store(&stores, device.stream(), ids)?,
                _ => engine.load(&loads, device.stream(), ids)?,
            };
            let is_cancelled = step % 7 == 0 && job.cancel();
            assert_eq!(job.wait().is_done(), !is_cancelled);
        }
        Ok::<_, kv::Error>(())
    });
}
