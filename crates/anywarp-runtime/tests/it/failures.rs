//! A kernel's panic reaches the work that it poisoned, and no other.

use anywarp::prelude::*;
use anywarp::{Error, Graph};
use anywarp_stress::stays_flat;

use crate::Result;
use crate::kernels::streams;

const GOOD: u32 = 2;
const BAD: u32 = 99;

#[gpu_kernel(block_size = 1, blocks = 1)]
fn look_up(token: u32, out: &mut [u32]) {
    out[0] = [10, 11, 12, 13][token];
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn look_up_stored(token: &[u32], out: &mut [u32]) {
    out[0] = [10, 11, 12, 13][token[0]];
}

/// Queues a lookup into a buffer of its own.
fn request(stream: &Stream, token: u32) -> Result<Buffer<u32>> {
    let mut out = stream.alloc_zeros(1)?;
    look_up::launch(stream, token, &mut out)?;
    Ok(out)
}

fn copy_of(stream: &Stream, from: &Buffer<u32>) -> Result<Buffer<u32>> {
    let mut copy = stream.alloc(from.len())?;
    stream.copy(from, &mut copy)?;
    Ok(copy)
}

fn fails<T>(outcome: Result<T>) -> bool {
    match outcome {
        Ok(_) => false,
        Err(Error::Kernel(message)) if message.contains("the index is 99") => true,
        Err(other) => panic!("{other}"),
    }
}

fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

/// Lets a stream's work finish, with no wait that the runtime knows of.
fn let_finish(stream: &Stream) -> Result {
    let driver = stream.device().info().driver().table();
    // SAFETY: the stream is live, and nothing is queued.
    unsafe {
        stream.submit(&anywarp::Uses::new(), |_, raw| {
            driver.stream_synchronize(raw)
        })
    }
}

#[anywarp::test(schedules = 4)]
fn only_the_failed_request_fails(device: Device) -> Result {
    let [other, good] = streams(&device);
    for bad in [&other, device.stream()] {
        let bad_out = request(bad, BAD)?;
        let good_out = request(&good, GOOD)?;
        let_finish(bad)?;
        good.synchronize()?;
        assert_eq!(good_out.to_host()?, [12]);
        assert!(fails(bad.synchronize()));
        // The thread has been told, and may look at what is there.
        bad.synchronize()?;
        assert_eq!(bad_out.to_host()?, [0]);
    }
    Ok(())
}

#[anywarp::test]
fn work_before_the_failure_is_sound(device: Device) -> Result {
    let stream = device.new_stream()?;
    let before = request(&stream, GOOD)?;
    let between = stream.record()?;
    let poisoned = request(&stream, BAD)?;
    let after = request(&stream, GOOD)?;
    let end = stream.record()?;
    let_finish(&stream)?;
    between.synchronize()?;
    assert_eq!(before.to_host()?, [12]);
    assert!(fails(after.to_host()));
    assert!(fails(poisoned.to_host()));
    assert!(fails(end.is_reached()) && fails(end.synchronize()));
    assert!(fails(stream.synchronize()));
    between.synchronize()
}

#[anywarp::test(schedules = 4)]
fn a_failure_follows_data_and_events(device: Device) -> Result {
    let [bad, reader, second_reader, waiter, overwriter] = streams(&device);
    let mut token = device.alloc_from(&[BAD])?;
    let mut out = device.alloc_zeros(1)?;
    let mut pinned = device.alloc_pinned(1)?;
    look_up_stored::launch(&bad, &token, &mut out)?;
    let copy = copy_of(&reader, &out)?;
    second_reader.copy(&copy, &mut pinned)?;
    waiter.wait(&bad.record()?)?;
    // These wait for the failed kernel, and use nothing that it wrote.
    overwriter.fill(&mut token, 0)?;
    overwriter.fill(&mut out, 0)?;

    overwriter.synchronize()?;
    assert_eq!([token.to_host()?, out.to_host()?], [[0], [0]]);
    assert!(fails(pinned.read()));
    assert!(fails(copy.to_host()));
    for stream in [&second_reader, &reader, &waiter, &bad] {
        assert!(fails(stream.synchronize()));
    }
    Ok(())
}

#[anywarp::test]
fn only_the_slice_that_was_written_is_poisoned(device: Device) -> Result {
    let [bad, good] = streams(&device);
    let mut pool = device.alloc_zeros::<u32>(8)?;
    look_up::launch(&bad, BAD, &mut pool.slice_mut(2..6))?;
    look_up::launch(&good, GOOD, &mut pool.slice_mut(6..))?;
    good.fill(pool.slice_mut(3..5), 0)?;
    for sound in [0..2, 3..5, 6..8] {
        pool.slice(sound).to_host()?;
    }
    for poisoned in [2..3, 5..6, 0..8] {
        assert!(on_another_thread(|| fails(pool.slice(poisoned).to_host())));
    }
    assert!(fails(good.download(&pool, &mut [0; 8])));
    good.synchronize()
}

#[anywarp::test]
fn every_thread_that_waits_is_told(device: Device) -> Result {
    let stream = device.new_stream()?;
    let out = on_another_thread(|| request(&stream, BAD))?;
    assert!(on_another_thread(|| fails(device.synchronize())));
    assert!(on_another_thread(|| fails(out.to_host())));
    assert!(on_another_thread(|| fails(stream.synchronize())));
    assert!(fails(out.to_host()));
    assert!(fails(stream.synchronize()));
    device.synchronize()
}

#[anywarp::test]
fn a_stream_goes_on_afresh_on_any_thread(device: Device) -> Result {
    let stream = device.new_stream()?;
    let mut out = request(&stream, BAD)?;
    assert!(on_another_thread(|| fails(stream.synchronize())));
    look_up::launch(&stream, GOOD, &mut out)?;
    assert_eq!(on_another_thread(|| out.to_host())?, [12]);
    stream.synchronize()?;
    look_up::launch(&stream, BAD, &mut out)?;
    assert!(fails(stream.synchronize()));
    Ok(())
}

#[anywarp::test]
fn another_wait_does_not_take_the_error_from_a_request_in_progress(device: Device) -> Result {
    let other = device.new_stream()?;
    for stream in [&other, device.stream()] {
        let first = request(stream, BAD)?;
        assert!(on_another_thread(|| fails(first.to_host())));
        let second = copy_of(stream, &first)?;
        assert!(fails(second.to_host()));
        assert_eq!(request(stream, GOOD)?.to_host()?, [12]);
    }

    let consumer = device.new_stream()?;
    let first = copy_of(&consumer, &request(&other, BAD)?)?;
    assert!(fails(other.synchronize()));
    let second = copy_of(&consumer, &first)?;
    assert!(fails(second.to_host()));
    Ok(())
}

#[anywarp::test]
fn a_stream_that_is_never_waited_for_does_not_fail_for_ever(device: Device) -> Result {
    let [main, side] = streams(&device);
    let step = |token| {
        let out = request(&main, token)?;
        let _copy = copy_of(&side, &out)?;
        main.wait(&side.record()?)?;
        main.synchronize()
    };
    assert_eq!(
        [GOOD, BAD, GOOD, GOOD].map(|token| fails(step(token))),
        [false, true, false, false]
    );
    Ok(())
}

#[anywarp::test]
fn a_wait_for_the_device_lets_the_launching_thread_go_on(device: Device) -> Result {
    let stream = device.new_stream()?;
    let mut out = request(&stream, BAD)?;
    assert!(fails(device.synchronize()));
    device.synchronize()?;
    look_up::launch(&stream, GOOD, &mut out)?;
    assert_eq!(out.to_host()?, [12]);
    stream.synchronize()
}

#[anywarp::test]
fn the_device_reports_the_failure_of_a_stream_that_is_gone(device: Device) -> Result {
    drop(request(&device.new_stream()?, BAD)?);
    for _ in 0..100 {
        assert_eq!(request(&device.new_stream()?, GOOD)?.to_host()?, [12]);
    }
    assert!(fails(device.synchronize()));
    device.synchronize()
}

#[anywarp::test]
fn requests_that_move_between_threads_get_their_own_results(device: Device) -> Result {
    let (queue, requests) = std::sync::mpsc::channel::<(u32, Stream, Buffer<u32>)>();
    let requests = std::sync::Mutex::new(requests);
    let next = || requests.lock().unwrap().recv().ok();
    let finish = || {
        while let Some((number, stream, out)) = next() {
            let failed = match number % 2 {
                0 => fails(stream.synchronize()),
                _ => fails(out.to_host()),
            };
            assert_eq!(failed, number % 5 == 0, "request {number}");
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(finish);
        }
        for number in 0..200 {
            let stream = device.new_stream()?;
            let out = request(&stream, if number % 5 == 0 { BAD } else { GOOD })?;
            queue.send((number, stream, out)).unwrap();
        }
        drop(queue);
        Result::Ok(())
    })?;
    // This thread launched the requests, and so a wait for all of its work hears of them.
    assert!(fails(device.synchronize()));
    Ok(())
}

#[anywarp::test]
fn a_failure_is_placed_after_many_launches_with_no_wait(device: Device) -> Result {
    let stream = device.new_stream()?;
    let early = request(&stream, GOOD)?;
    let mut late = stream.alloc_zeros(1)?;
    for _ in 0..40_000 {
        look_up::launch(&stream, GOOD, &mut late)?;
    }
    let poisoned = request(&stream, BAD)?;
    let_finish(&stream)?;
    assert_eq!([early.to_host()?, late.to_host()?], [[12], [12]]);
    assert!(fails(poisoned.to_host()));
    Ok(())
}

#[anywarp::test]
fn a_borrowed_stream_keeps_its_failure_between_loans(device: Device) -> Result {
    let [first, second] = streams(&device);
    // SAFETY: the streams outlive each loan.
    let borrow = |stream: &Stream| unsafe { Stream::borrow_raw(&device, stream.raw(), ()) };
    drop(request(&borrow(&first), BAD)?);
    let_finish(&first)?;
    borrow(&second).synchronize()?;
    assert!(fails(borrow(&first).synchronize()));
    Ok(())
}

#[anywarp::test]
fn a_manually_ordered_buffer_fails_only_the_host(device: Device) -> Result {
    let [bad, good] = streams(&device);
    let mut pool = device.alloc_pinned::<u32>(1)?;
    // SAFETY: the host waits between the two kernels.
    unsafe { pool.order_manually()? };
    look_up::launch(&bad, BAD, &mut pool)?;
    let_finish(&bad)?;
    look_up::launch(&good, GOOD, &mut pool)?;
    good.synchronize()?;
    assert!(fails(pool.read()));
    Ok(())
}

/// Each step ends a series of launches that the host never hears the end of.
#[anywarp::test]
fn a_stream_that_serves_requests_with_no_wait_takes_no_memory(device: Device) {
    stays_flat(&device, 8000, |device, steps| -> Result {
        let server = device.new_stream()?;
        let mut out = device.alloc_zeros(1)?;
        for step in steps {
            server.forget_failures();
            look_up::launch(&server, GOOD, &mut out)?;
            device.stream().wait(&server.record()?)?;
            if step % 16 == 0 {
                let_finish(device.stream())?;
            }
        }
        assert_eq!(out.to_host()?, [12]);
        Ok(())
    });
}

/// A graph that looks up `token` into `out`.
struct Step {
    graph: Graph,
    token: Buffer<u32>,
    out: Buffer<u32>,
}

impl Step {
    fn new(device: &Device) -> Result<Self> {
        let token = device.alloc_zeros(1)?;
        let mut out = device.alloc_zeros(1)?;
        let graph = device.capture(|stream| look_up_stored::launch(stream, &token, &mut out))?;
        Ok(Self { graph, token, out })
    }

    fn run(&mut self, stream: &Stream, token: u32) -> Result {
        stream.copy(&stream.alloc_from(&[token])?, &mut self.token)?;
        self.graph.launch(stream)
    }
}

#[anywarp::test(schedules = 4)]
fn a_graphs_failure_belongs_to_the_stream_that_launched_it(device: Device) -> Result {
    let mut step = on_another_thread(|| Step::new(&device))?;
    let [good, bad] = streams(&device);
    for _ in 0..3 {
        step.run(&good, GOOD)?;
        step.run(&bad, BAD)?;
        let_finish(&bad)?;
        good.synchronize()?;
        device.stream().synchronize()?;
        assert!(fails(step.out.to_host()));
        assert!(fails(bad.synchronize()));
    }
    step.run(&good, GOOD)?;
    assert_eq!(step.out.to_host()?, [12]);
    Ok(())
}

#[anywarp::test(schedules = 4)]
fn a_graphs_failure_is_placed_among_its_runs_on_one_stream(device: Device) -> Result {
    let mut step = Step::new(&device)?;
    let stream = device.new_stream()?;
    let mut results = Vec::new();
    for token in [GOOD, GOOD, BAD, GOOD] {
        step.run(&stream, token)?;
        step.graph.launch(&stream)?;
        results.push(copy_of(&stream, &step.out)?);
    }
    drop(step);
    let_finish(&stream)?;
    let failed: Vec<_> = results.iter().map(|out| fails(out.to_host())).collect();
    assert_eq!(failed, [false, false, true, true]);
    Ok(())
}

#[anywarp::test]
fn a_failure_in_another_librarys_graph_is_reported(device: Device) -> Result {
    let bystander = device.new_stream()?;
    let mut out = request(device.stream(), GOOD)?;
    device.synchronize()?;
    let theirs = crate::foreign_captures::Library::new(&device)?;
    let graph = theirs.capture(|stream| look_up::launch(stream, BAD, &mut out))?;
    for _ in 0..2 {
        graph.launch()?;
        let_finish(&theirs.stream)?;
        assert_eq!(request(&bystander, GOOD)?.to_host()?, [12]);
        assert!(fails(theirs.stream.synchronize()));
    }
    Ok(())
}
