//! Other libraries' contexts, streams and memory. The raw driver API plays the other library.

use std::sync::Arc;

use anywarp::{Buffer, Device, Stream, Uses};
use anywarp_sys as sys;

use crate::Result;
use crate::kernels::slow_increment;

#[anywarp::test]
fn foreign_memory_and_streams_are_used_in_place(device: Device) -> Result {
    let mut address = 0;
    let mut raw = sys::Stream::NULL;
    let driver = device.info().driver().table();
    // SAFETY: the locals are valid for their writes, and the new stream gets the only work.
    unsafe {
        device.stream().submit(&Uses::new(), |_, _| {
            driver.mem_alloc(&mut address, 4)?;
            driver.stream_create(&mut raw, sys::flags::STREAM_NON_BLOCKING)?;
            driver.memset_d32_async(address, 5, 1, raw)
        })?;
    }
    let mut output = device.alloc_zeros(1)?;
    // SAFETY: both outlive their wrappers and the work, which follows the memset on its stream.
    let (stream, input) = unsafe {
        let stream = Stream::borrow_raw(&device, raw.as_raw(), ());
        (stream, Buffer::<u32>::borrow_raw(&device, address, 1))
    };
    slow_increment(&stream, &input, &mut output)?;
    drop((stream, input));
    // SAFETY: its wrapper is gone.
    unsafe {
        device
            .stream()
            .submit(&Uses::new(), |_, _| driver.stream_destroy(raw))?
    };
    assert_eq!(output.to_host()?, [6]);
    // SAFETY: the work that used it has finished.
    unsafe {
        device
            .stream()
            .submit(&Uses::new(), |_, _| driver.mem_free(address))
    }
}

#[anywarp::test]
fn an_owner_is_dropped_after_the_work(device: Device) -> Result {
    let owner = Arc::new(device.alloc_pinned::<u32>(1)?);
    // SAFETY: the owner keeps the memory, and is not read until the wrapper is gone.
    let mut adopted = unsafe {
        anywarp::PinnedBuffer::adopt_raw(&device, owner.address(), 1, Arc::clone(&owner))
    };
    slow_increment(device.stream(), &device.alloc_from(&[1])?, &mut adopted)?;
    drop(adopted);
    assert_eq!(*Arc::into_inner(owner).unwrap().read()?, [2]);
    Ok(())
}

#[anywarp::test]
fn the_current_context_is_left_as_it_was(device: Device) -> Result {
    let driver = device.info().driver().table();
    let mut theirs = sys::Context::NULL;
    // SAFETY: `theirs` is valid for the write.
    unsafe { driver.init(0).and(driver.ctx_create(&mut theirs, 0, 0))? };
    for expected in [theirs, sys::Context::NULL] {
        assert!(device.info().memory()?.free > 0);
        assert!(device.info().driver().device(0)?.memory()?.total > 0);
        assert_eq!(device.alloc_from(&[1])?.to_host()?, [1]);
        let mut current = sys::Context::NULL;
        // SAFETY: `current` is valid for the write, and nothing uses their context.
        unsafe {
            driver.ctx_get_current(&mut current)?;
            if !current.is_null() {
                driver.ctx_destroy(current)?;
            }
        }
        assert_eq!(current, expected);
    }
    Ok(())
}

#[anywarp::test]
fn another_librarys_captures_go_on_during_our_work(device: Device) -> Result {
    let input = device.alloc_from(&[1])?;
    let mut output = device.alloc_zeros(1)?;
    let theirs = device.new_stream()?;
    let mut graph = sys::Graph::NULL;
    let mut exec = sys::GraphExec::NULL;
    // Load the kernel first, as programs do before a capture.
    slow_increment(device.stream(), &input, &mut output)?;
    device.stream().fill(&mut output, 0)?;
    // SAFETY: the stream and the buffers outlive the graph's one run, which is waited for.
    unsafe {
        let stream = Stream::borrow_raw(&device, theirs.raw(), ());
        let raw =
            |call: &mut dyn FnMut(&sys::Table, sys::Stream) -> _| stream.submit(&Uses::new(), call);
        raw(&mut |driver, stream| driver.stream_begin_capture(stream, sys::CaptureMode::GLOBAL))?;
        slow_increment(&stream, &input, &mut output)?;
        assert_eq!(output.to_host()?, [0]);
        raw(&mut |driver, stream| {
            driver.stream_end_capture(stream, &mut graph)?;
            driver.graph_instantiate_with_flags(&mut exec, graph, 0)?;
            driver.graph_launch(exec, stream)?;
            driver.graph_exec_destroy(exec)?;
            driver.graph_destroy(graph)
        })?;
    }
    theirs.synchronize()?;
    assert_eq!(output.to_host()?, [2]);
    Ok(())
}

mod gpu {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn a_borrowed_context_is_shared_or_kept_apart() -> Result {
        let device = Device::gpu(0)?;
        // SAFETY: `device` keeps the context alive.
        let same = unsafe { Device::borrow_context(device.raw_context(), ())? };
        assert_eq!(same, device);
        assert_eq!(Device::gpu(0)?, device);

        let driver = device.info().driver().table();
        let mut theirs = sys::Context::NULL;
        // SAFETY: the context is destroyed only after all that was made from it is dropped.
        unsafe {
            driver.ctx_create(&mut theirs, 0, 0)?;
            let borrowed = Device::borrow_context(theirs.as_raw(), ())?;
            assert_ne!(borrowed, device);
            let mut output = borrowed.alloc_zeros(1)?;
            slow_increment(borrowed.stream(), &borrowed.alloc_from(&[1])?, &mut output)?;
            assert_eq!(output.to_host()?, [2]);
            drop((output, borrowed));
            Ok(driver.ctx_destroy(theirs)?)
        }
    }
}
