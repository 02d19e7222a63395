//! What a flow promises besides its results.

use std::time::{Duration, Instant};

use anywarp::graph::Place;
use anywarp::param::Out;
use anywarp::{Dims, Kernel, Module};

use super::*;

#[anywarp::test]
fn the_examples_are_right(device: Device) -> Outcome {
    for options in backends() {
        cholesky::demo(&device, options)?;
    }
    stencil::demo(&several(&device))
}

#[anywarp::test]
fn valid_copies_are_not_made_again(device: Device) -> Outcome {
    let input = [1; N];
    let mut output = [0; N];
    let mut flow = Flow::new(&device)?;
    let x = flow.input(&input);
    let y = flow.data(&mut output);
    flow.task("clear")
        .stream(y.write(), |s, y| Ok(s.fill(y, 0)?));
    for _ in 0..3 {
        flow.task("mix")
            .kernels((y.read_write(), x.read()), |s, (y, x)| {
                mix::launch_on(s, 1, y, x, 0)
            });
    }
    drop((x, y));
    assert_eq!(flow.finalize()?.stats.copies, 2);
    assert_eq!(output, [13; N]);
    Ok(())
}

#[anywarp::test(schedules = 4)]
fn buffers_and_tokens_order_tasks(device: Device) -> Outcome {
    let mut buffer = device.alloc_zeros::<u32>(N)?;
    bump::launch(&device, &mut buffer)?;
    let mut flow = Flow::new(&device)?;
    let data = flow.buffer(&mut buffer);
    let token = flow.token();
    flow.task("bump")
        .kernels((data.read_write(), token.write()), |s, (to, ())| {
            bump::launch_on(s, 1, to)
        });
    flow.task("check")
        .host((token.read(), vec![data.read()]), |((), all)| {
            assert_eq!(all, [[2; N]]);
            Ok(())
        });
    bump_task(&mut flow, &data);
    flow.finalize()?;
    assert_eq!(buffer.to_host()?, [3; N]);
    Ok(())
}

#[anywarp::test]
fn a_kernel_from_ptx_is_a_task(device: Device) -> Outcome {
    static MODULE: Module = Module::new("add", &[include_str!("add.ptx")]);
    // SAFETY: it adds its second parameter to the first word.
    static ADD: Kernel<(Out<u32>, u32)> =
        unsafe { Kernel::declare(&MODULE, "add", |_, (len, _)| len > 0) };

    for options in backends() {
        let mut words = [0];
        let mut flow = Flow::with_options(&device, options)?;
        let data = flow.data(&mut words);
        for n in 1..=100 {
            flow.task("add").kernels(data.read_write(), |stream, to| {
                ADD.launch(stream, Dims::new(1, 1), (to, n))
            });
        }
        flow.finalize()?;
        assert_eq!(words, [5050]);
    }
    Ok(())
}

#[anywarp::test]
fn held_tasks_start_with_no_further_call(device: Device) -> Outcome {
    let mut words = [0; N];
    let mut flow = Flow::new(&device)?;
    let data = flow.data(&mut words);
    let mut address = 0;
    for _ in 0..50 {
        flow.task("bump")
            .kernels(data.read_write().at(Place::Host), |s, to| {
                address = to.address();
                bump::launch_on(s, 1, to)
            });
    }
    let start = Instant::now();
    // SAFETY: this is pinned memory, which lives as long as `data`.
    while unsafe { (address as *const u32).read_volatile() } != 50 {
        assert!(start.elapsed() < Duration::from_secs(20));
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(flow.finalize().map(drop)?)
}

#[test]
fn a_repeated_shape_reuses_its_graphs() -> Outcome {
    let device = Device::cpu()?;
    for expected in [2, 0] {
        let mut words = [0; N];
        let mut flow = Flow::with_options(&device, backends()[1])?;
        let data = flow.data(&mut words);
        let ten = |flow: &mut Flow<'_>| (0..10).for_each(|_| bump_task(flow, &data));
        ten(&mut flow);
        let recording = flow.record(ten);
        (0..3).for_each(|_| flow.replay(&recording));
        drop(recording);
        let stats = flow.finalize()?.stats;
        assert_eq!((stats.graphs_made, stats.graph_launches), (expected, 4));
        assert_eq!(words, [40; N]);
    }
    Ok(())
}

#[anywarp::test]
fn traces_prune_edges_and_keep_names_as_text(device: Device) -> Outcome {
    const NAME: &str = "a \"b\" \\N &lt;";
    let mut x = [0; N];
    let mut y = [0; N];
    let mut flow = Flow::with_options(
        &device,
        Options {
            trace: true,
            ..Options::default()
        },
    )?;
    let x = flow.data(&mut x).named("x");
    let y = flow.data(&mut y).named(NAME);
    bump_task(&mut flow, &x);
    flow.task(NAME)
        .kernels((y.read_write(), x.read()), |s, (y, x)| {
            mix::launch_on(s, 1, y, x, 0)
        });
    flow.task("look").host((x.read(), y.read()), |_| Ok(()));
    let trace = flow.finalize()?.trace;

    let dot = trace.dot();
    let edges: Vec<_> = dot.lines().filter(|line| line.contains("->")).collect();
    assert_eq!(edges, ["  t0 -> t1;", "  t1 -> t2;"]);
    assert!(
        dot.contains(r#"updates a \"b\" \\N &amp;lt;\nreads x"#),
        "{dot}"
    );
    let json: serde_json::Value = serde_json::from_str(&trace.perfetto())?;
    let events = json["traceEvents"].as_array().unwrap();
    let start = |name| events.iter().find(|e| e["name"] == name).unwrap()["ts"].as_f64();
    assert!(start("copy x") <= start("bump") && start("bump") <= start(NAME));
    Ok(())
}

#[anywarp::test(schedules = 3)]
fn a_recording_has_what_other_code_queues_on_the_raw_stream(device: Device) -> Outcome {
    let mut words = [0; N];
    let driver = device.info().driver().table();
    let mut flow = Flow::new(&device)?;
    let data = flow.data(&mut words);
    let token = flow.token();
    let recording = flow.record(|flow| {
        flow.task("nothing").stream(token.write(), |_, ()| Ok(()));
        flow.task("library")
            .stream((data.read_write(), token.read()), |stream, (to, ())| {
                bump::launch_on(stream, 1, to)?;
                let raw = anywarp_sys::Stream::from_raw(stream.raw());
                // SAFETY: the word is the task's, and so is the stream.
                unsafe { driver.memset_d32_async(to.address(), 10, 1, raw)? };
                Ok(bump::launch_on(stream, 1, to)?)
            });
    });
    (0..3).for_each(|_| flow.replay(&recording));
    drop(recording);
    flow.finalize()?;
    assert_eq!(words[..2], [11, 6]);
    Ok(())
}
