//! Awaiting events and downloads, and dropping their futures.

use std::future::{Future, IntoFuture};
use std::pin::{Pin, pin};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use anywarp::prelude::*;
use anywarp::{Error, Uses};
use anywarp_stress::stays_flat;
use futures_lite::future::block_on;

use crate::Result;
use crate::kernels::{slow_increment, streams};

/// Far longer than any wait here, so that a lost wake fails its test and does not hang it.
const PATIENCE: Duration = Duration::from_secs(30);

#[gpu_kernel(block_size = 1, blocks = 1)]
fn look_up(token: u32, out: &mut [u32]) {
    out[0] = [10, 11, 12, 13][token];
}

/// Holds a stream up until the result is dropped.
fn hold(stream: &Stream) -> Result<mpsc::Sender<()>> {
    let (open, gate) = mpsc::channel::<()>();
    // SAFETY: the closure touches no buffer and makes no CUDA call.
    unsafe { stream.submit_host(&Uses::new(), move || _ = gate.recv_timeout(PATIENCE))? };
    Ok(open)
}

/// A task that reports each wake, and owns something.
struct Task<T>(mpsc::Sender<()>, T);

impl<T: Send + Sync + 'static> Wake for Task<T> {
    fn wake(self: Arc<Self>) {
        let Self(wakes, _owned) = &*self;
        let _ = wakes.send(());
    }
}

/// Polls a future that must be pending, from a task that owns `owned`, and gives that task's wakes.
fn poll_pending(
    future: Pin<&mut impl Future>,
    owned: impl Send + Sync + 'static,
) -> mpsc::Receiver<()> {
    let (sender, wakes) = mpsc::channel();
    let waker = Waker::from(Arc::new(Task(sender, owned)));
    assert!(future.poll(&mut Context::from_waker(&waker)).is_pending());
    wakes
}

fn poll_ready<T>(future: Pin<&mut impl Future<Output = T>>) -> T {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("the future was woken, and is still pending"),
    }
}

#[anywarp::test]
fn only_the_latest_task_is_woken_and_only_once(device: Device) -> Result {
    let [stream] = streams(&device);
    // The waking thread drops the task, and so frees this.
    let owned = device.alloc_pinned::<u8>(1)?;
    let gate = hold(&stream)?;
    let mut future = pin!(stream.record()?.into_future());
    let earlier = poll_pending(future.as_mut(), ());
    let latest = poll_pending(future.as_mut(), owned);
    assert_eq!(latest.try_recv(), Err(mpsc::TryRecvError::Empty));
    drop(gate);
    latest.recv_timeout(PATIENCE).unwrap();
    poll_ready(future)?;
    assert!(latest.recv().is_err() && earlier.recv().is_err());
    Ok(())
}

/// On a GPU, one thread of the driver's runs both a gate and the callbacks.
#[test]
fn an_event_is_not_held_up_by_later_ones_or_by_other_streams() -> Result {
    let device = Device::cpu()?;
    let [stream, other] = streams(&device);
    let (first_gate, first) = (hold(&stream)?, stream.record()?);
    let (_second_gate, second) = (hold(&stream)?, stream.record()?);
    let (_other_gate, elsewhere) = (hold(&other)?, other.record()?);
    let mut futures = [elsewhere, second, first].map(Event::into_future);
    let wakes = futures.each_mut().map(|it| poll_pending(Pin::new(it), ()));
    drop(first_gate);
    wakes[2].recv_timeout(PATIENCE / 2).unwrap();
    assert!(wakes[0].try_recv().is_err() && wakes[1].try_recv().is_err());
    Ok(())
}

#[anywarp::test(schedules = 3)]
fn a_download_follows_other_streams_work(device: Device) -> Result {
    let [writer, reader] = streams(&device);
    let from = device.alloc_from(&[41u32])?;
    let mut to = device.alloc_zeros::<u32>(3)?;
    slow_increment(&writer, &from, to.slice_mut(1..))?;
    let downloads = [0..3, 1..2, 0..0].map(|range| reader.download_async(to.slice(range)));
    let elements = std::thread::scope(|scope| {
        let on_threads = downloads.map(|download| scope.spawn(|| block_on(download)));
        on_threads.map(|thread| thread.join().unwrap().unwrap())
    });
    assert_eq!(elements, [vec![0, 42, 0], vec![42], vec![]]);
    Ok(())
}

#[anywarp::test]
fn each_request_gets_its_own_outcome(device: Device) -> Result {
    let request = async |token| {
        let stream = device.new_stream()?;
        let mut out = stream.alloc_zeros(1)?;
        look_up::launch(&stream, token, &mut out)?;
        let event = stream.record()?;
        let download = stream.download_async(&out);
        Result::Ok(((&event).await, download.await))
    };
    std::thread::scope(|scope| {
        for token in (0..16).map(|index| index % 8) {
            scope.spawn(move || match block_on(request(token)).unwrap() {
                (Ok(()), Ok(found)) => assert_eq!(found, [10 + token]),
                (Err(Error::Kernel(message)), _) => {
                    assert!(
                        message.contains(&format!("the index is {token}")),
                        "{message}"
                    );
                }
                other => panic!("{token}: {other:?}"),
            });
        }
    });
    let mut out = device.alloc_zeros(1)?;
    look_up::launch(&device, 9, &mut out)?;
    let download = block_on(device.stream().download_async(&out));
    assert!(matches!(download, Err(Error::Kernel(_))), "{download:?}");
    Ok(())
}

#[anywarp::test]
fn a_dropped_download_neither_waits_nor_spoils_the_next(device: Device) -> Result {
    let [held, free] = streams(&device);
    let [ones, twos] = [1u8, 2].map(|byte| device.alloc_from(&[byte; 64]).unwrap());
    let gate = hold(&held)?;
    let mut dropped = Box::pin(held.download_async(&ones));
    let wakes = poll_pending(dropped.as_mut(), ());
    drop(dropped);
    assert_eq!(wakes.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    drop(ones);

    let next = free.download_async(&twos);
    assert!(!held.record()?.is_reached()?);
    drop(gate);
    held.synchronize()?;
    assert_eq!(block_on(next)?, [2; 64]);
    Ok(())
}

#[test]
fn a_fault_wakes_the_task() -> Result {
    let device = Device::cpu()?;
    let [stream] = streams(&device);
    let gate = hold(&stream)?;
    let freed = device.alloc_zeros::<u32>(1)?.address();
    // SAFETY: the CPU device checks the access, and makes none.
    let mut dangling = unsafe { Buffer::<u32>::borrow_raw(&device, freed + (1 << 30), 1) };
    look_up::launch(&stream, 0, &mut dangling)?;
    let mut future = pin!(stream.record()?.into_future());
    let wakes = poll_pending(future.as_mut(), ());
    drop(gate);
    wakes.recv_timeout(PATIENCE).unwrap();
    assert!(matches!(poll_ready(future), Err(Error::Fault(_))));
    Ok(())
}

#[anywarp::test]
fn a_capture_cannot_be_awaited(device: Device) -> Result {
    let buffer = device.alloc_zeros::<u32>(1)?;
    device.capture(|stream| {
        let event = block_on(stream.record()?.into_future());
        let download = block_on(stream.download_async(&buffer));
        assert!(matches!(
            (event, download),
            (Err(Error::Capture(_)), Err(Error::Capture(_)))
        ));
        Result::Ok(())
    })?;
    Ok(())
}

#[anywarp::test]
fn futures_that_finish_or_are_dropped_leak_nothing(device: Device) {
    stays_flat(&device, 2000, |device, steps| {
        let mut buffer = device.alloc_zeros::<u8>(8)?;
        for step in steps {
            let [stream] = streams(device);
            stream.fill(&mut buffer, step as u8)?;
            let mut download = pin!(stream.download_async(&buffer));
            match step % 3 {
                0 => assert_eq!(block_on(download)?, [step as u8; 8]),
                1 => drop(
                    download
                        .as_mut()
                        .poll(&mut Context::from_waker(Waker::noop())),
                ),
                _ => {}
            }
        }
        Result::Ok(())
    });
}
