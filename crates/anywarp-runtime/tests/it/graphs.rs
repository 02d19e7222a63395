//! Capture and replay.

use anywarp::{Device, Dims, Error, Module};

use crate::Result;
use crate::kernels::{PTX, SAXPY, declare_saxpy, slow_increment, streams};

#[anywarp::test]
fn a_graph_keeps_what_it_uses_and_sees_new_data(device: Device) -> Result {
    let mut input = device.alloc_pinned::<f32>(1)?;
    let mut sum = device.alloc_zeros(1)?;
    let graph = device.capture(|stream| {
        let module = Module::from_ptx("brief", PTX);
        let mut scratch = stream.alloc(1)?;
        stream.copy(&input, &mut scratch)?;
        declare_saxpy(&module).launch(stream, Dims::new(1, 1), (2.0, &scratch, &mut sum, 1))
    })?;
    assert_eq!(sum.to_host()?, [0.0]);
    for (value, stream) in [1.0, 10.0, 100.0].into_iter().zip(streams::<3>(&device)) {
        input.write()?[0] = value;
        graph.launch(&stream)?;
    }
    drop((graph, input));
    assert_eq!(sum.to_host()?, [222.0]);
    Ok(())
}

#[anywarp::test(schedules = 8)]
fn branches_are_ordered_by_their_buffers(device: Device) -> Result {
    let a = device.alloc_from(&[1])?;
    let mut b = device.alloc_zeros(1)?;
    let mut c = device.alloc_zeros(1)?;
    let graph = device.capture(|stream| {
        let left = stream.fork()?;
        let right = stream.fork()?;
        slow_increment(&left, &a, &mut b)?;
        right.copy(&b, &mut c)?;
        stream.fill(&mut b, 0)
    })?;
    graph.launch(&device)?;
    assert_eq!([b.to_host()?, c.to_host()?], [[0], [2]]);
    Ok(())
}

#[anywarp::test]
fn a_graph_does_not_write_under_the_hosts_borrow(device: Device) -> Result {
    let mut pinned = device.alloc_pinned::<u8>(1)?;
    let graph = device.capture(|stream| stream.fill(&mut pinned, 9))?;
    let guard = pinned.read()?;
    assert!(matches!(graph.launch(&device), Err(Error::HostBorrowed)));
    assert_eq!(*guard, [0]);
    drop(guard);
    graph.launch(&device)?;
    assert_eq!(*pinned.read()?, [9]);
    Ok(())
}

#[anywarp::test]
fn what_cannot_be_captured_is_refused(device: Device) -> Result {
    let mut buffer = device.alloc_zeros::<u8>(1)?;
    let outside = device.stream().record()?;
    let mut escaped = None;
    let failed = device.capture(|stream| {
        for refused in [
            stream.synchronize(),
            stream.upload(&[1], &mut buffer),
            stream.wait(&outside),
            stream.record()?.synchronize(),
        ] {
            assert!(matches!(refused, Err(Error::Capture(_))));
        }
        escaped = Some(stream.fork()?);
        stream.fill(&mut buffer, 1)?;
        Err(Error::Pageable)
    });
    assert!(matches!(failed, Err(Error::Pageable)));
    assert!(matches!(
        escaped.unwrap().fill(&mut buffer, 2),
        Err(Error::Capture(_))
    ));
    assert_eq!(buffer.to_host()?, [0]);
    Ok(())
}

#[anywarp::test]
fn other_threads_go_on_during_a_capture(device: Device) -> Result {
    let mut buffer = device.alloc_zeros::<u8>(1)?;
    let bystander = || {
        let module = Module::from_ptx("brief", PTX);
        let x = device.alloc_from(&[1.0])?;
        let mut y = device.alloc_pinned(1)?;
        declare_saxpy(&module).launch(&device, Dims::new(1, 1), (2.0, &x, &mut y, 1))?;
        device.synchronize()?;
        y.to_host()
    };
    let graph = device.capture(|stream| {
        let result = std::thread::scope(|scope| scope.spawn(bystander).join().unwrap());
        assert_eq!(result?, [2.0]);
        stream.fill(&mut buffer, 3)
    })?;
    graph.launch(&device)?;
    assert_eq!(buffer.to_host()?, [3]);
    Ok(())
}

#[anywarp::test]
fn work_on_the_devices_own_stream_is_refused_inside_a_capture(device: Device) -> Result {
    let x = device.alloc_from(&[1.0])?;
    let mut y = device.alloc_zeros(1)?;
    let earlier = device.capture(|stream| stream.fill(&mut y, 0))?;
    let graph = device.capture(|stream| -> Result {
        let one = Dims::new(1, 1);
        for refused in [
            SAXPY.launch(&device, one, (2.0, &x, &mut y, 1)),
            device.stream().copy(&x, &mut y),
            device.stream().fill(&mut y, 1),
            earlier.launch(&device),
        ] {
            let error = refused.unwrap_err().to_string();
            assert!(error.contains("give it the closure's stream"), "{error}");
        }
        assert_eq!(device.alloc_zeros::<u8>(1)?.to_host()?, [0]);
        SAXPY.launch(stream, one, (2.0, &x, &mut y, 1))
    })?;
    graph.launch(&device)?;
    graph.launch(&device)?;
    assert_eq!(y.to_host()?, [4.0]);
    Ok(())
}
