//! Safe code sees the order of its calls, whichever streams it uses.

use anywarp::{Buffer, Device, Dims};

use crate::Result;
use crate::kernels::{SAXPY, slow_increment, streams};

#[anywarp::test(schedules = 8)]
fn reads_and_writes_on_other_streams_wait(device: Device) -> Result {
    let [first, second, third] = streams(&device);
    let mut a = device.alloc_from(&[1])?;
    let mut b = device.alloc_zeros(1)?;
    let mut c = device.alloc_zeros(1)?;
    slow_increment(&first, &a, &mut b)?;
    second.fill(&mut a, 0)?;
    third.copy(&b, &mut c)?;
    second.fill(&mut b, 0)?;
    drop([first, second, third]);
    assert_eq!([a.to_host()?, b.to_host()?, c.to_host()?], [[0], [0], [2]]);
    Ok(())
}

#[anywarp::test(schedules = 8)]
fn the_host_waits_for_pinned_memory(device: Device) -> Result {
    let mut input = device.alloc_pinned(1)?;
    let mut output = device.alloc_pinned(1)?;
    input.write()?[0] = 41;
    slow_increment(&device.new_stream()?, &input, &mut output)?;
    input.write()?[0] = 0;
    slow_increment(device.stream(), &output, &mut input)?;
    drop(output);
    assert_eq!(*input.read()?, [43]);
    Ok(())
}

/// The host makes these copies itself, whatever stream they are given.
#[anywarp::test(schedules = 4)]
fn copies_within_the_host_wait_for_other_streams(device: Device) -> Result {
    let [first, second] = streams(&device);
    let one = device.alloc_from(&[1])?;
    let mut pageable = device.pageable(vec![0]);
    let mut a = device.alloc_pinned(1)?;
    let mut b = device.alloc_pinned(1)?;
    slow_increment(&first, &one, &mut a)?;
    assert_eq!(a.to_host()?, [2]);
    slow_increment(&first, &a, &mut b)?;
    second.copy(&b, &mut pageable)?;
    slow_increment(&first, &b, &mut a)?;
    second.copy(&a, &mut b)?;
    slow_increment(&first, &b, &mut a)?;
    second.upload(&[0], &mut b)?;
    assert_eq!((pageable.read()?[0], a.read()?[0]), (3, 5));
    Ok(())
}

#[anywarp::test(schedules = 8)]
fn memory_is_not_reused_under_queued_work(device: Device) -> Result {
    let [side] = streams(&device);
    let mut output = device.alloc_zeros(1)?;
    slow_increment(&side, &device.alloc_from(&[6])?, &mut output)?;
    let _reusers: Vec<Buffer<u32>> = (0..8)
        .map(|_| device.alloc_zeros(1))
        .collect::<Result<_>>()?;
    assert_eq!(output.to_host()?, [7]);
    Ok(())
}

/// A stream held up by the host must not hold up work on other parts of the buffer.
#[anywarp::test]
fn separate_slices_do_not_wait_for_each_other(device: Device) -> Result {
    let [held, free] = streams(&device);
    let mut buffer = device.alloc_zeros::<u8>(2)?;
    free.fill(&mut buffer, 0)?;
    device.synchronize()?;
    let (open, gate) = std::sync::mpsc::channel::<()>();
    let timeout = std::time::Duration::from_secs(20);
    // SAFETY: the closure touches no buffer and makes no CUDA call.
    unsafe {
        held.submit_host(&anywarp::Uses::new(), move || {
            _ = gate.recv_timeout(timeout)
        })?
    };
    held.fill(buffer.slice_mut(..1), 1)?;
    let held_up = held.record()?;
    free.fill(buffer.slice_mut(1..), 2)?;
    free.synchronize()?;
    assert!(!held_up.is_reached()?);
    drop(open);
    assert_eq!(buffer.to_host()?, [1, 2]);
    Ok(())
}

/// Enough small uses, on enough short-lived streams, that the record of them must be merged.
#[anywarp::test(schedules = 4)]
fn random_copies_match_their_sequential_result(device: Device) -> Result {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut streams = streams::<4>(&device);
    let mut want: [Vec<u32>; 2] = [(0..2000).collect(), (2000..4000).collect()];
    let mut buffers = [device.alloc_from(&want[0])?, device.alloc_from(&want[1])?];
    for _ in 0..3000 {
        let stream = rng.usize(..4);
        let other = rng.usize(..4);
        match rng.u8(..40) {
            0 => streams[stream] = device.new_stream()?,
            1 => streams[stream].wait(&streams[other].record()?)?,
            2..10 => _ = (want.reverse(), buffers.reverse()),
            _ => {}
        }
        let len = rng.usize(1..8);
        let from = rng.usize(..1990);
        let to = rng.usize(..1990);
        let [src, dst] = &mut buffers;
        let [want_src, want_dst] = &mut want;
        streams[stream].copy(src.slice(from..from + len), dst.slice_mut(to..to + len))?;
        want_dst[to..to + len].copy_from_slice(&want_src[from..from + len]);
    }
    assert!([buffers[0].to_host()?, buffers[1].to_host()?] == want);
    Ok(())
}

#[anywarp::test]
fn threads_share_a_device(device: Device) -> Result {
    let ones = device.alloc_from(&[1.0; 100])?;
    let work = |own_stream: bool| -> Result<Vec<f32>> {
        let stream = if own_stream {
            device.new_stream()?
        } else {
            device.stream().clone()
        };
        let mut sum = stream.alloc_zeros(100)?;
        for _ in 0..50 {
            SAXPY.launch(
                &stream,
                Dims::covering(100, 32),
                (1.0, &ones, &mut sum, 100),
            )?;
        }
        sum.to_host()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..16)
            .map(|n| scope.spawn(move || work(n % 2 == 0)))
            .collect();
        for thread in threads {
            assert_eq!(thread.join().unwrap()?, [50.0; 100]);
        }
        Ok(())
    })
}

#[anywarp::test]
fn events_measure_time(device: Device) -> Result {
    let stream = device.stream();
    let mut output = device.alloc_zeros(1)?;
    let start = stream.record_timed()?;
    slow_increment(stream, &device.alloc_zeros(1)?, &mut output)?;
    let end = stream.record_timed()?;
    assert!(!end.since(&start)?.is_zero() && start.since(&end)?.is_zero());
    assert!(end.is_reached()?);
    Ok(())
}

#[anywarp::test]
fn the_device_waits_for_streams_that_were_dropped(device: Device) -> Result {
    let input = device.alloc_zeros(1)?;
    let mut output = device.alloc_zeros(1)?;
    let [stream] = streams(&device);
    slow_increment(&stream, &input, &mut output)?;
    let done = stream.record()?;
    drop((stream, streams::<30>(&device)));
    device.synchronize()?;
    assert!(done.is_reached()?);
    Ok(())
}

/// A graph borrows nothing, so Rust lets one thread launch it while another uses its buffers.
#[anywarp::test]
fn a_graph_takes_turns_with_another_threads_work(device: Device) -> Result {
    let [first, second] = streams(&device);
    let one = device.alloc_from(&[1.0])?;
    let mut sum = device.alloc_zeros(1)?;
    let mut add = |on: &_| SAXPY.launch(on, Dims::new(1, 1), (1.0, &one, &mut sum, 1));
    let graph = device.capture(&mut add)?;
    std::thread::scope(|scope| {
        scope.spawn(|| (0..2000).try_for_each(|_| graph.launch(&first)).unwrap());
        (0..2000).try_for_each(|_| add(&second))
    })?;
    assert_eq!(sum.to_host()?, [4000.0]);
    Ok(())
}
