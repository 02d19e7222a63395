//! Each way of launching tasks can be forced, is counted, and gives the same result.

use std::cell::RefCell;
use std::time::Duration;

use anywarp::graph::{Chaining, PacePolicy, Probe, Spreading, Stats};

use super::*;

/// Runs four levels of three independent tasks, and checks the result.
fn run(device: &Device, backend: Backend, batch_policy: BatchPolicy) -> Result<Stats, BoxError> {
    let options = Options {
        backend,
        batch_policy,
        ..Options::default()
    };
    let mut buffers = Vec::new();
    for _ in 0..3 {
        buffers.push(device.alloc_zeros::<u32>(N)?);
    }
    let mut flow = Flow::with_options(device, options)?;
    let data: Vec<_> = buffers.iter_mut().map(|b| flow.buffer(b)).collect();
    for _ in 0..4 {
        data.iter().for_each(|datum| bump_task(&mut flow, datum));
    }
    let stats = flow.finalize()?.stats;
    for buffer in &buffers {
        assert_eq!(buffer.to_host()?, [4; N]);
    }
    Ok(stats)
}

fn with_chaining(chaining: Chaining) -> BatchPolicy {
    BatchPolicy {
        chaining,
        ..always_batching()
    }
}

#[anywarp::test]
fn with_no_delay_each_task_is_launched_at_once(device: Device) -> Outcome {
    let policy = BatchPolicy {
        max_batch_delay: Duration::ZERO,
        ..BatchPolicy::default()
    };
    let stats = run(&device, Backend::Streams, policy)?;
    assert_eq!(stats.immediate_tasks, 12);
    assert_eq!(stats.held_tasks, 0);
    assert_eq!(stats.graph_launches, 0);
    Ok(())
}

#[anywarp::test]
fn independent_chains_get_a_stream_each_only_if_tasks_are_spread(device: Device) -> Outcome {
    let run_with = |spreading| {
        let policy = BatchPolicy {
            max_batch_delay: Duration::ZERO,
            pace: PacePolicy {
                spreading,
                ..PacePolicy::default()
            },
            ..BatchPolicy::default()
        };
        run(&device, Backend::Streams, policy)
    };
    let spread = run_with(Spreading::Always)?;
    assert!(spread.stream_rotations >= 3, "{spread:?}");
    let on_one_stream = run_with(Spreading::Never)?;
    assert_eq!(on_one_stream.stream_rotations, 0);
    assert!(on_one_stream.events < spread.events);
    Ok(())
}

#[anywarp::test]
fn each_level_is_one_graph_unless_levels_are_chained(device: Device) -> Outcome {
    let wide = run(&device, Backend::Graph, with_chaining(Chaining::Never))?;
    assert_eq!(wide.held_tasks, 12);
    assert_eq!(wide.graph_launches, 4);
    assert_eq!(wide.chained_flushes, 0);
    let chained = run(&device, Backend::Graph, with_chaining(Chaining::Always))?;
    assert_eq!(chained.graph_launches, 1);
    assert_eq!(chained.chained_flushes, 1);
    Ok(())
}

#[anywarp::test]
fn the_window_and_its_graphs_keep_to_their_sizes(device: Device) -> Outcome {
    let policy = BatchPolicy {
        max_held_for_graphs: 6,
        max_graph_kernels: 2,
        ..with_chaining(Chaining::Always)
    };
    let stats = run(&device, Backend::Graph, policy)?;
    assert_eq!(stats.chained_flushes, 2);
    assert_eq!(stats.graph_launches, 6);
    Ok(())
}

/// Runs 200 independent tasks behind one that does not end until they have all been submitted.
fn behind_a_stalled_task(device: &Device, batch_policy: BatchPolicy) -> Result<Stats, BoxError> {
    let options = Options {
        backend: Backend::Graph,
        batch_policy,
        ..Options::default()
    };
    let mut words = device.alloc_zeros::<u32>(200 * N)?;
    // Loading a kernel may wait for the device.
    bump::launch(device, &mut words)?;
    let mut flow = Flow::with_options(device, options)?;
    let chunks = words.slice_mut(..).chunks_mut(N);
    let data: Vec<_> = chunks.map(|chunk| flow.buffer(chunk)).collect();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let gate = flow.token();
    flow.task("stall").stream(gate.write(), |stream, ()| {
        let stall = move || released.recv().unwrap_or_default();
        // SAFETY: the closure makes no CUDA call, and touches no buffer.
        unsafe { stream.submit_host(&anywarp::Uses::new(), stall)? };
        Ok(())
    });
    for datum in &data {
        let uses = (datum.read_write(), gate.read());
        flow.task("bump")
            .kernels(uses, |s, (to, ())| bump::launch_on(s, 1, to));
    }
    drop(release);
    let stats = flow.finalize()?.stats;
    assert_eq!(words.to_host()?[N..], [1; 199 * N]);
    Ok(stats)
}

#[test]
fn batches_end_after_a_missed_deadline_and_the_device_remembers() -> Outcome {
    let device = Device::cpu()?;
    for (policy, held) in [
        (BatchPolicy::default(), 32),
        (BatchPolicy::default(), 0),
        (always_batching(), 200),
    ] {
        let stats = behind_a_stalled_task(&device, policy)?;
        assert_eq!(
            (stats.held_tasks, stats.immediate_tasks),
            (held, 200 - held)
        );
    }
    Ok(())
}

#[test]
fn a_long_run_of_independent_tasks_is_grouped_even_after_a_missed_deadline() -> Outcome {
    let device = Device::cpu()?;
    behind_a_stalled_task(&device, BatchPolicy::default())?;
    let options = Options {
        backend: Backend::Graph,
        ..Options::default()
    };
    let mut words = device.alloc_zeros::<u32>(100 * N)?;
    let mut flow = Flow::with_options(&device, options)?;
    let chunks = words.slice_mut(..).chunks_mut(N);
    let data: Vec<_> = chunks.map(|chunk| flow.buffer(chunk)).collect();
    data.iter().for_each(|datum| bump_task(&mut flow, datum));
    // This one depends on a group that is still held.
    bump_task(&mut flow, &data[99]);
    let stats = flow.finalize()?.stats;
    // From the 33rd on, each task that goes by itself is a graph of one node.
    assert_eq!(
        (
            stats.immediate_tasks,
            stats.held_tasks,
            stats.graph_launches
        ),
        (65, 36, 33 + 5)
    );
    let counts: Vec<_> = words.to_host()?.into_iter().step_by(N).collect();
    assert_eq!((&counts[..99], counts[99]), (&[1; 99][..], 2));
    Ok(())
}

#[anywarp::test]
fn batches_go_on_while_they_meet_their_deadlines(device: Device) -> Outcome {
    let batch_policy = BatchPolicy {
        max_time_per_task: Some(Duration::from_secs(1)),
        max_held_for_graphs: 4,
        ..BatchPolicy::default()
    };
    let proxy = anywarp_stress::DriverProxy::new(&device);
    // A device of its own has no verdict from other tests.
    let stats = run(&proxy.open(&device)?, Backend::Graph, batch_policy)?;
    assert_eq!(stats.held_tasks, 12);
    Ok(())
}

#[test]
fn a_second_flow_takes_the_graph_that_the_first_made() -> Outcome {
    let device = Device::cpu()?;
    for expected in [(1, 0), (0, 1)] {
        let stats = run(&device, Backend::Graph, always_batching())?;
        assert_eq!((stats.graphs_made, stats.graphs_reused), expected);
    }
    Ok(())
}

#[test]
fn a_policy_that_cannot_work_is_refused_by_the_name_of_its_field() -> Outcome {
    let device = Device::cpu()?;
    let refuses = |field: &str, change: fn(&mut BatchPolicy)| {
        let mut policy = BatchPolicy::default();
        change(&mut policy);
        let error = run(&device, Backend::Graph, policy).unwrap_err();
        assert!(error.to_string().contains(field), "{error}");
    };
    refuses("max_batch_delay", |p| p.max_batch_delay = Duration::MAX);
    refuses("max_time_per_task", |p| {
        p.max_time_per_task = Some(Duration::MAX)
    });
    refuses("max_graph_kernels", |p| p.max_graph_kernels = 0);
    refuses("max_graph_chains", |p| p.max_graph_chains = 0);
    refuses("max_recording_roots", |p| p.max_recording_roots = 0);
    refuses("lag", |p| {
        p.pace = PacePolicy {
            on_trial: Probe { period: 0, lag: 0 },
            ..PacePolicy::default()
        }
    });
    Ok(())
}

/// Keeps the flows' events by thread, so that other tests do not add to them.
struct Logger;

thread_local!(static EVENTS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("anywarp_graph")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            EVENTS.with_borrow_mut(|events| events.push(record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

#[test]
fn the_choices_are_logged_once_and_not_for_each_task() -> Outcome {
    log::set_logger(&Logger).expect("no other test sets a logger");
    log::set_max_level(log::LevelFilter::Debug);
    run(
        &Device::cpu()?,
        Backend::Graph,
        with_chaining(Chaining::Always),
    )?;
    let expected = [
        "kernel tasks are now held, to be launched in batches",
        "launching 12 held tasks; narrow levels are chained: true",
        "making a graph of Shape { kernels: 12, edges: Chains(1), copy: None }",
    ];
    assert_eq!(EVENTS.take(), expected);
    Ok(())
}
