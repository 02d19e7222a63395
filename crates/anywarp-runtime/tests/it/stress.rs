//! Long runs, many threads, refusals, and handles dropped under their work.

use std::any::Any;

use anywarp::param::{Alarm, Out};
use anywarp::{Buffer, Device, Dims, Error, Kernel, Module, Stream, Uses};
use anywarp_runtime::raw::SchedulerStream;
use anywarp_stress::{DriverProxy, ObjectKind, drop_in_every_order, refuse_each_call, stays_flat};
use anywarp_sys as sys;

use crate::Result;
use crate::kernels::{COMPLAIN, PTX, SAXPY, declare_saxpy, slow_increment, streams};

/// Uses every kind of thing that the runtime owns.
fn use_everything(device: &Device) -> Result {
    let module = Module::from_ptx("saxpy", PTX);
    let saxpy = declare_saxpy(&module);
    let dims = Dims::new(1, 1);
    let side = device.new_stream()?;
    let x = side.alloc_from(&[1.0])?;
    let mut y = device.alloc_pinned(1)?;
    COMPLAIN.launch(&side, Dims::new(0, 1), (0, &["never"][..]))?;
    saxpy.launch(&side, dims, (2.0, &x, &mut y, 1))?;
    drop(side);
    let graph =
        device.capture(|stream| saxpy.launch(&stream.fork()?, dims, (3.0, &x, &mut y, 1)))?;
    graph.launch(device)?;
    let mut z = device.alloc_from(&[0.0])?;
    let mut pageable = device.pageable(vec![0.0]);
    device.stream().copy(&y, &mut z)?;
    device.stream().fork()?.copy(&z, &mut pageable)?;
    assert_eq!((z.to_host()?[0], pageable.read()?[0]), (5.0, 5.0));
    Ok(())
}

#[anywarp::test]
fn any_refusal_is_survived_with_no_leak(device: Device) {
    assert!(refuse_each_call(&device, use_everything) > 50);
}

#[anywarp::test]
fn work_goes_on_after_any_resource_has_run_out(device: Device) -> Result {
    let proxy = DriverProxy::new(&device);
    for kind in [
        ObjectKind::DeviceMemory,
        ObjectKind::PinnedMemory,
        ObjectKind::Stream,
        ObjectKind::Event,
        ObjectKind::Module,
        ObjectKind::GraphExec,
    ] {
        let twin = proxy.open(&device)?;
        let held = twin.alloc_zeros::<u8>(1)?;
        slow_increment(
            twin.stream(),
            &twin.alloc_zeros(1)?,
            &mut twin.alloc_zeros(1)?,
        )?;
        proxy.refuse_to_create(&[kind]);
        let error = use_everything(&twin).unwrap_err();
        if matches!(kind, ObjectKind::DeviceMemory | ObjectKind::PinnedMemory) {
            assert!(matches!(error, Error::OutOfMemory { .. }), "{error}");
        }
        proxy.refuse_to_create(&[]);
        use_everything(&twin)?;
        drop((twin, held));
        proxy.assert_released(&format!("for want of a {kind:?}"));
    }
    Ok(())
}

/// Buffers of a tenth of the device's memory, until no more fit. They are never touched.
fn exhaust(device: &Device) -> Result<Vec<Buffer<u8>>> {
    let tenth = device.info().total_memory()? / 10;
    let mut held = Vec::new();
    loop {
        match device.stream().alloc(tenth) {
            Ok(buffer) => held.push(buffer),
            Err(Error::OutOfMemory { kind: "device", .. }) => return Ok(held),
            Err(error) => return Err(error),
        }
    }
}

#[test]
fn a_full_device_takes_as_much_again_once_its_buffers_are_dropped() -> Result {
    refills(&Device::cpu()?)
}

/// It would starve the tests that share the GPU, so it is not tagged as they are.
#[test]
#[ignore = "needs a GPU to itself"]
fn a_full_card_takes_as_much_again_once_its_buffers_are_dropped() -> Result {
    refills(&Device::gpu(0)?)
}

fn refills(device: &Device) -> Result {
    let side = device.new_stream()?;
    let mut counts = Vec::new();
    for _ in 0..3 {
        let mut held = exhaust(device)?;
        // Their frees are queued behind work on a stream that the next allocation does not follow.
        for buffer in &mut held {
            let (from, to) = buffer.slice_mut(..8).cast::<u32>().split_at_mut(1);
            slow_increment(&side, &from, to)?;
        }
        counts.push(held.len());
    }
    assert!(counts[0] >= 8 && counts == [counts[0]; 3], "{counts:?}");
    use_everything(device)
}

#[anywarp::test]
fn launches_take_no_memory(device: Device) {
    stays_flat(&device, 20_000, |device, steps| -> Result {
        let x = device.alloc_from(&[1.0])?;
        let mut y = device.alloc_zeros(1)?;
        let mut count = 0.0;
        for _ in steps {
            SAXPY.launch(device, Dims::new(1, 1), (1.0, &x, &mut y, 1))?;
            count += 1.0;
        }
        assert_eq!(y.to_host()?, [count]);
        Ok(())
    });
}

/// Nothing here waits, and one buffer is read by every stream that comes and goes.
#[anywarp::test]
fn short_lived_streams_buffers_and_events_take_no_memory(device: Device) {
    stays_flat(&device, 4000, |device, steps| -> Result {
        let x = device.alloc_from(&[1.0])?;
        let mut last = device.alloc_zeros(1)?;
        for _ in steps {
            let stream = device.new_stream()?;
            let mut y = stream.alloc_from(&[2.0])?;
            SAXPY.launch(&stream, Dims::new(1, 1), (1.0, &x, &mut y, 1))?;
            device.stream().wait(&stream.record()?)?;
            device.stream().copy(&y, &mut last)?;
        }
        assert_eq!(last.to_host()?, [3.0]);
        Ok(())
    });
}

#[anywarp::test]
fn graphs_and_modules_take_no_memory(device: Device) {
    stays_flat(&device, 1000, |device, steps| -> Result {
        let x = device.alloc_from(&[1.0])?;
        let mut y = device.alloc_zeros(1)?;
        for _ in steps {
            let module = Module::from_ptx("saxpy", PTX);
            let saxpy = declare_saxpy(&module);
            let dims = Dims::new(1, 1);
            let graph = device.capture(|on| saxpy.launch(on, dims, (1.0, &x, &mut y, 1)))?;
            graph.launch(device)?;
        }
        Ok(())
    });
}

#[anywarp::test]
fn sixteen_threads_share_a_device(device: Device) -> Result {
    let proxy = DriverProxy::new(&device);
    let twin = proxy.open(&device)?;
    let ones = twin.alloc_from(&[1.0; 64])?;
    let shared = streams::<3>(&twin);
    let work = |seed: u64| -> Result {
        let mut random = fastrand::Rng::with_seed(seed);
        let dims = Dims::new(2, 32);
        let mut sum = twin.alloc_zeros(64)?;
        let mut expected = 0.0;
        for _ in 0..60 {
            let stream = shared.get(random.usize(..4)).cloned();
            let stream = stream.map_or_else(|| twin.new_stream(), Ok)?;
            SAXPY.launch(&stream, dims, (1.0, &ones, &mut sum, 64))?;
            expected += 1.0;
            match random.u8(..12) {
                0 => use_everything(&twin)?,
                1 => twin.synchronize()?,
                2 => stream.record()?.synchronize()?,
                3 => assert_eq!(sum.to_host()?, [expected; 64]),
                4..8 => {
                    let mut moved = stream.alloc_from(&[-1.0; 64])?;
                    shared[0].copy(&sum, &mut moved)?;
                    sum = moved;
                }
                _ => {}
            }
        }
        assert_eq!(sum.to_host()?, [expected; 64]);
        Ok(())
    };
    std::thread::scope(|scope| {
        for seed in 0..16 {
            scope.spawn(move || work(seed).unwrap());
        }
    });
    drop((twin, ones, shared));
    proxy.assert_released("by the threads");
    Ok(())
}

#[anywarp::test]
fn handles_can_be_dropped_in_any_order_under_their_work(device: Device) {
    drop_in_every_order(&device, |device| -> Result<[Box<dyn Any>; 6]> {
        let module = Module::from_ptx("saxpy", PTX);
        let stream = device.new_stream()?;
        let saxpy = declare_saxpy(&module);
        let dims = Dims::new(1, 1);
        let x = device.alloc_from(&[1.0])?;
        let mut y = device.alloc_pinned(1)?;
        let graph = device.capture(|on| saxpy.launch(on, dims, (1.0, &x, &mut y, 1)))?;
        graph.launch(device)?;
        saxpy.launch(&stream, dims, (1.0, &x, &mut y, 1))?;
        let event = stream.record()?;
        Ok([
            Box::new(module),
            Box::new(stream),
            Box::new(x),
            Box::new(y),
            Box::new(graph),
            Box::new(event),
        ])
    });
}

/// The context itself is freed only with its last buffer, so one that leaked would keep it all.
#[test]
fn a_device_that_has_faulted_is_still_freed() -> Result {
    const TRAPS: &str = ".version 8.0\n.target sm_75\n.address_size 64\n\
        .entry traps(.param .u64 p, .param .u64 word, .param .u64 table) { trap; }";
    let module = Module::from_ptx("traps", TRAPS);
    // SAFETY: it touches nothing.
    let traps: Kernel<(Out<u32>, Alarm)> =
        unsafe { Kernel::declare(&module, "traps", |_, _| true) };
    let device = Device::cpu()?;
    let driver = device.info().driver();
    let context = device.raw_context();
    let stream = device.new_stream()?;
    let mut pinned = device.alloc_pinned(1)?;
    let staged = stream.alloc_from(&[1])?;
    traps.launch(&stream, Dims::new(1, 1), (&mut pinned, &["never"][..]))?;
    assert!(matches!(
        staged.to_host().and(stream.synchronize()),
        Err(Error::Fault(_))
    ));
    drop((stream, pinned, staged, device));
    // SAFETY: the CPU driver checks handles, and the place is valid for the write.
    let asked = unsafe {
        driver
            .table()
            .ctx_get_id(sys::Context::from_raw(context), &mut 0)
    };
    assert_eq!(asked.unwrap_err().status, sys::Status::INVALID_CONTEXT);
    Ok(())
}

/// Such a stream can be given no last event.
#[anywarp::test]
fn streams_given_back_during_a_capture_take_no_memory(device: Device) {
    stays_flat(&device, 12_000, |device, steps| -> Result {
        let theirs = device.new_stream()?;
        // SAFETY: `theirs` outlives each wrapper, and the captures are empty.
        let lose_track_of = |buffer: &mut Buffer<u8>| unsafe {
            let (stream, mut graph) = (
                Stream::borrow_raw(device, theirs.raw(), ()),
                sys::Graph::NULL,
            );
            stream.fill(buffer, 1)?;
            theirs.submit(&Uses::new(), move |driver, raw| {
                driver.stream_begin_capture(raw, sys::CaptureMode::RELAXED)?;
                drop(stream);
                driver.stream_end_capture(raw, &mut graph)?;
                driver.graph_destroy(graph)
            })
        };
        let mut buffer = theirs.alloc_zeros(1)?;
        for _ in steps {
            // SAFETY: `buffer` outlives the work, which is all on one stream.
            lose_track_of(&mut unsafe { Buffer::borrow_raw(device, buffer.address(), 1) })?;
        }
        lose_track_of(&mut buffer)?;
        assert!(buffer.to_host().is_err());
        device.synchronize_context()?;
        assert_eq!(buffer.to_host()?, [1]);
        Ok(())
    });
}

#[anywarp::test]
fn a_wait_leaves_a_deferred_step_alone(device: Device) -> Result {
    let lease = SchedulerStream::deferring(&device)?;
    let mut steps = Vec::new();
    let wait = |_: &sys::Table, _| {
        device.synchronize().unwrap();
        Ok(())
    };
    // SAFETY: nothing is queued.
    unsafe { lease.stream().submit(&Uses::new(), wait)? };
    lease.take_steps(&mut steps)?;
    assert_eq!(steps.len(), 1);
    Ok(())
}
