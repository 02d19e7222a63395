//! What streams and events promise.

use std::ffi::c_void;
use std::time::{Duration, Instant};

use anywarp_sys::*;

use crate::rig::*;

on_both!(
    a_held_stream_holds_only_its_waiters,
    the_legacy_stream_is_ordered_with_blocking_streams,
    host_functions_run_in_order_on_another_thread,
    only_recorded_and_timed_events_have_times,
    one_event_can_order_a_whole_context,
    work_runs_with_no_further_call,
    a_kernel_can_wait_for_the_host,
);

unsafe fn a_held_stream_holds_only_its_waiters(cu: &Rig) -> Outcome {
    let held = cu.stream();
    let waiter = cu.stream();
    let free = cu.stream();
    let word = cu.upload(&[0]);
    // A first launch may load its kernel, which waits for the whole GPU.
    cu.add(word, 1, free)?;
    let gate = cu.hold(held);
    cu.order(held, waiter);
    cu.add(word, 1, free)?;
    cu.stream_synchronize(free)?;
    assert_fails!(cu.stream_query(held), NOT_READY);
    assert_fails!(cu.event_query(cu.record(waiter)), NOT_READY);
    gate.open();
    cu.stream_synchronize(waiter)?;
    cu.stream_query(held)
}

unsafe fn the_legacy_stream_is_ordered_with_blocking_streams(cu: &Rig) -> Outcome {
    let list = cu.upload(&[0; 5]);
    let blocking = || get(|out| cu.stream_create(out, 0));
    let first = blocking()?;
    let second = blocking()?;
    cu.launch(c"append", 1, &[list, 1], first)?;
    cu.stream_destroy(first)?;
    for (number, stream) in [(2, Stream::NULL), (3, second), (4, Stream::LEGACY)] {
        cu.launch(c"append", 1, &[list, number], stream)?;
    }
    assert_eq!(cu.read(list), [4, 1, 2, 3, 4]);
    Ok(())
}

unsafe fn host_functions_run_in_order_on_another_thread(cu: &Rig) -> Outcome {
    struct Notes(*mut u32, Vec<(u32, std::thread::ThreadId)>);
    unsafe extern "C" fn note(notes: *mut c_void) {
        let Notes(counter, seen) = &mut *notes.cast();
        seen.push((**counter, std::thread::current().id()));
    }
    let stream = cu.stream();
    let counter = cu.pinned(1);
    let mut notes = Notes(counter, Vec::new());
    let data = (&raw mut notes).cast();
    for _ in 0..3 {
        cu.add(counter as u64, 10, stream)?;
        cu.launch_host_func(stream, Some(note), data)?;
    }
    cu.stream_synchronize(stream)?;
    let (counts, threads): (Vec<_>, Vec<_>) = notes.1.into_iter().unzip();
    assert_eq!(counts, [10, 20, 30]);
    assert!(!threads.contains(&std::thread::current().id()));
    Ok(())
}

unsafe fn only_recorded_and_timed_events_have_times(cu: &Rig) -> Outcome {
    let elapsed = |start, end| get(|out| cu.event_elapsed_time(out, start, end));
    let stream = cu.stream();
    let start = cu.record(stream);
    cu.event_synchronize(start)?;
    let gate = cu.hold(stream);
    let end = cu.record(stream);
    assert_fails!(elapsed(start, end), NOT_READY);
    std::thread::sleep(Duration::from_millis(5));
    gate.open();
    cu.event_synchronize(end)?;
    assert!(elapsed(start, end)? >= 4.0 && elapsed(end, start)? <= -4.0);

    let never = get(|out| cu.event_create(out, 0))?;
    cu.event_synchronize(never)?;
    assert_fails!(elapsed(start, never), INVALID_HANDLE);
    Ok(())
}

unsafe fn one_event_can_order_a_whole_context(cu: &Rig) -> Outcome {
    let from = cu.upload(&[0]);
    let to = cu.upload(&[0]);
    let event = get(|out| cu.event_create(out, 0))?;
    cu.memset_d32_async(from, 5, 1, cu.stream())?;
    cu.ctx_record_event(cu.context, event)?;
    cu.ctx_wait_event(cu.context, event)?;
    cu.memcpy_async(to, from, 4, cu.stream())?;
    assert_eq!(cu.read(to), [5]);
    Ok(())
}

unsafe fn work_runs_with_no_further_call(cu: &Rig) -> Outcome {
    let flag = cu.pinned(2);
    let start = Instant::now();
    cu.launch(c"publish", 1, &[flag as u64], cu.stream())?;
    while flag.read_volatile() == 0 {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "the kernel never ran"
        );
        std::thread::yield_now();
    }
    Ok(())
}

unsafe fn a_kernel_can_wait_for_the_host(cu: &Rig) -> Outcome {
    let shared = cu.pinned(3);
    let spinning = cu.stream();
    let other = cu.stream();
    cu.launch(c"empty", 1, &[], other)?;
    cu.launch(c"consume", 1, &[shared as u64], spinning)?;
    for _ in 0..4 {
        cu.launch(c"empty", 1, &[], other)?;
        cu.stream_synchronize(other)?;
    }
    shared.add(1).write_volatile(9);
    shared.write_volatile(1);
    assert_eq!(cu.read(shared as u64), [1, 9, 10]);
    Ok(())
}
