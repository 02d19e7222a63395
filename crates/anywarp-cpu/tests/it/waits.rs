//! Which calls wait for queued work, and which are refused while it runs or is captured.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::Duration;

use anywarp_sys::*;

use crate::rig::*;

on_both!(
    a_copy_within_pinned_memory_waits,
    memory_can_ask_for_synchronous_calls,
    unloading_and_resizing_wait,
    freeing_pooled_memory_does_not_wait,
    a_host_function_cannot_allocate_or_queue,
    a_strict_capture_forbids_frees_and_unloads,
);

/// Whether the work ahead in `stream` has finished by the time that `call` returns.
unsafe fn waits(cu: &Rig, stream: Stream, call: impl FnOnce() -> Outcome) -> bool {
    extern "C" fn nap(_: *mut c_void) {
        std::thread::sleep(Duration::from_millis(50));
    }
    cu.launch_host_func(stream, Some(nap), null_mut()).unwrap();
    let woken = cu.record(stream);
    call().unwrap();
    cu.event_query(woken).is_ok()
}

unsafe fn a_copy_within_pinned_memory_waits(cu: &Rig) -> Outcome {
    let from = cu.pinned(1);
    let to = cu.pinned(1);
    let stream = cu.stream();
    *from = 5;
    assert!(waits(cu, stream, || cu.memcpy_async(
        to as u64,
        from as u64,
        4,
        stream
    )));
    assert_eq!(*to, 5);
    Ok(())
}

unsafe fn memory_can_ask_for_synchronous_calls(cu: &Rig) -> Outcome {
    let word = cu.upload(&[0, 0]);
    let on = 1;
    cu.pointer_set_attribute((&raw const on).cast(), PointerAttribute::SYNC_MEMOPS, word)?;
    assert!(waits(cu, Stream::NULL, || cu.memset_d8(word, 1, 4)));
    assert!(waits(cu, Stream::NULL, || cu.memcpy_dtod(
        word + 4,
        word,
        4
    )));
    Ok(())
}

unsafe fn unloading_and_resizing_wait(cu: &Rig) -> Outcome {
    assert!(waits(cu, cu.stream(), || cu
        .ctx_set_limit(Limit::STACK_SIZE, 4096)));
    assert!(waits(cu, cu.stream(), || cu.module_unload(cu.module)));
    Ok(())
}

unsafe fn freeing_pooled_memory_does_not_wait(cu: &Rig) -> Outcome {
    let stream = cu.stream();
    let held = cu.stream();
    let address = get(|out| cu.mem_alloc_async(out, 64, stream))?;
    let gate = cu.hold(held);
    cu.ctx_pop_current(&mut Context::default())?;
    cu.mem_free(address)?;
    assert_fails!(cu.stream_query(held), NOT_READY);
    gate.open();
    cu.ctx_push_current(cu.context)
}

unsafe fn a_host_function_cannot_allocate_or_queue(cu: &Rig) -> Outcome {
    type Trial<'a> = (&'a Rig, Function, Stream, Vec<Outcome>);
    unsafe extern "C" fn try_calls(trial: *mut c_void) {
        let (cu, empty, other, outcomes) = &mut *trial.cast::<Trial>();
        outcomes.push(cu.mem_alloc(&mut 0, 4));
        outcomes.push(cu.launch_kernel(
            *empty,
            1,
            1,
            1,
            1,
            1,
            1,
            0,
            *other,
            null_mut(),
            null_mut(),
        ));
    }
    let mut trial: Trial = (cu, cu.function(c"empty"), cu.stream(), Vec::new());
    cu.launch_host_func(cu.stream(), Some(try_calls), (&raw mut trial).cast())?;
    cu.ctx_synchronize()?;
    assert_fails!(trial.3[0], NOT_PERMITTED);
    assert_fails!(trial.3[1], NOT_PERMITTED);
    Ok(())
}

unsafe fn a_strict_capture_forbids_frees_and_unloads(cu: &Rig) -> Outcome {
    let captured = cu.stream();
    let other = cu.stream();
    let address = get(|out| cu.mem_alloc_async(out, 64, other))?;
    let calls: [&dyn Fn() -> Outcome; 2] = [&|| cu.mem_free_async(address, other), &|| {
        cu.module_unload(cu.module)
    }];
    for call in calls {
        cu.stream_begin_capture(captured, CaptureMode::THREAD_LOCAL)?;
        assert_fails!(call(), STREAM_CAPTURE_UNSUPPORTED);
        assert_fails!(
            get(|out| cu.stream_end_capture(captured, out)),
            STREAM_CAPTURE_INVALIDATED
        );
    }
    cu.mem_free_async(address, other)
}
