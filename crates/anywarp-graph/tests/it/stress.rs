//! Long runs, many threads, refusals, and handles dropped under their work.

use std::any::Any;

use anywarp::graph::{Partition, Place};
use anywarp_stress::{DriverProxy, ObjectKind, drop_in_every_order, refuse_each_call, stays_flat};

use super::*;

/// Has every kind of task and of place.
fn use_everything(device: &Device) -> Outcome {
    let mut words = [0; N];
    let mut buffer = device.alloc_zeros::<u32>(N)?;
    let mut flow = Flow::with_options(device, backends()[1])?;
    let x = flow.data(&mut words);
    let y = flow.buffer(&mut buffer);
    (0..3).for_each(|_| bump_task(&mut flow, &y));
    let spread = Place::Composite(Partition::blocked(std::slice::from_ref(device)));
    for place in [Place::Host, Place::Managed, spread] {
        flow.task("bump").stream(x.read_write().at(place), |s, to| {
            Ok(bump::launch_on(s, 1, to)?)
        });
    }
    let scratch = flow.empty::<u32>(N);
    flow.task("copy")
        .kernels((y.read(), scratch.write()), |s, (from, to)| {
            s.copy(from, to)
        });
    flow.evict(&scratch);
    let recording = flow.record(|flow| {
        flow.task("mix")
            .kernels((x.read_write(), scratch.read()), |s, (to, from)| {
                mix::launch_on(s, 1, to, from, 0)
            });
    });
    flow.replay(&recording);
    flow.task("look").host(x.read(), |words| {
        assert_eq!(words, [12; N]);
        Ok(())
    });
    drop((recording, scratch));
    // A panic in a task comes back as an error, and a refusal must not pass for its cause.
    flow.finalize()
        .inspect_err(|error| assert!(!error.to_string().contains("panicked")))?;
    assert_eq!((words[0], buffer.to_host()?[0]), (12, 3));
    Ok(())
}

#[anywarp::test]
fn any_refusal_is_survived_with_no_leak(device: Device) {
    assert!(refuse_each_call(&device, use_everything) > 100);
}

#[anywarp::test]
fn flows_go_on_after_any_resource_has_run_out(device: Device) -> Outcome {
    let proxy = DriverProxy::new(&device);
    for kind in [
        ObjectKind::DeviceMemory,
        ObjectKind::PinnedMemory,
        ObjectKind::Stream,
    ] {
        let twin = proxy.open(&device)?;
        proxy.refuse_to_create(&[kind]);
        assert!(use_everything(&twin).is_err());
        proxy.refuse_to_create(&[]);
        use_everything(&twin)?;
        drop(twin);
        proxy.assert_released(&format!("for want of a {kind:?}"));
    }
    Ok(())
}

#[anywarp::test]
fn one_flow_runs_for_long_in_flat_memory(device: Device) {
    stays_flat(&device, 20_000, |device, steps| -> Outcome {
        let mut words = [[0; N]; 8];
        let mut flow = Flow::new(device)?;
        let data = words.each_mut().map(|words| flow.data(words));
        let mut count = 0;
        for step in steps {
            let to = &data[step % 8];
            let scratch = flow.empty::<u32>(N);
            match step % 64 {
                0..4 => flow
                    .task("bump")
                    .stream(to.read_write(), |s, to| Ok(bump::launch_on(s, 1, to)?)),
                4..8 => flow
                    .task("both")
                    .kernels((to.read_write(), scratch.write()), |s, (to, _)| {
                        bump::launch_on(s, 1, to)
                    }),
                _ => bump_task(&mut flow, to),
            }
            count += 1;
        }
        flow.finalize()?;
        assert_eq!(words.iter().map(|words| words[0]).sum::<u32>(), count);
        Ok(())
    });
}

#[anywarp::test]
fn many_flows_run_in_flat_memory(device: Device) {
    stays_flat(&device, 20_000, |device, steps| -> Outcome {
        for _ in steps.filter(|step| step % 20 == 0) {
            let mut words = [0; N];
            let mut flow = Flow::new(device)?;
            let data = flow.data(&mut words);
            (0..3).for_each(|_| bump_task(&mut flow, &data));
            flow.finalize()?;
            assert_eq!(words, [3; N]);
        }
        Ok(())
    });
}

#[anywarp::test]
fn sixteen_threads_have_flows_on_one_device(device: Device) {
    let run = || (0..5).try_for_each(|_| use_everything(&device));
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..16).map(|_| scope.spawn(run)).collect();
        for thread in threads {
            thread.join().unwrap().unwrap();
        }
    });
}

#[anywarp::test]
fn handles_drop_in_any_order_under_their_work(device: Device) {
    drop_in_every_order(&device, |device| -> Result<[Box<dyn Any>; 5], BoxError> {
        let mut flow = Flow::new(device)?;
        let data = flow.empty::<u32>(N);
        flow.task("clear")
            .kernels(data.write(), |s, to| s.fill(to, 0));
        let recording = flow.record(|flow| bump_task(flow, &data));
        flow.replay(&recording);
        let fence = flow.fence();
        (0..20).for_each(|_| bump_task(&mut flow, &data));
        Ok([
            Box::new(flow),
            Box::new(data),
            Box::new(recording),
            Box::new(fence),
            Box::new(device.clone()),
        ])
    });
}
