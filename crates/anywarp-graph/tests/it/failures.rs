//! A failure comes back with its task's name, stops what depends on it, and spares the rest.

use anywarp::SliceMut;
use anywarp::kernel::Grid;

use super::*;

/// Runs `fail` on some data in the middle of a flow, and checks the error and the other data.
fn fails(device: &Device, reason: &str, fail: impl Fn(&mut Flow<'_>, &Data<u32>)) {
    for options in backends() {
        let [mut poisoned, mut dependent, mut apart] = [[0; N]; 3];
        let mut flow = Flow::with_options(device, options).unwrap();
        let [x, y, z] = [&mut poisoned, &mut dependent, &mut apart].map(|words| flow.data(words));
        [&x, &y, &z]
            .into_iter()
            .for_each(|data| bump_task(&mut flow, data));
        fail(&mut flow, &x);
        flow.task("next")
            .kernels((y.read_write(), x.read()), |s, (y, x)| {
                mix::launch_on(s, 1, y, x, 1)
            });
        bump_task(&mut flow, &z);
        flow.task("last").host(y.read(), |_| std::process::abort());
        let error = flow.finalize().unwrap_err();
        assert_eq!(error.task.as_deref(), Some("bad"), "{error}");
        assert!(error.to_string().contains(reason), "{error}");
        assert_eq!([dependent, apart], [[0; N], [2; N]], "{error}");
    }
}

#[anywarp::test]
fn closures_that_fail(device: Device) {
    fails(&device, "no luck", |flow, x| {
        flow.task("bad")
            .stream(x.write(), |_, _| Err("no luck".into()));
    });
    fails(&device, "panicked: 7", |flow, x| {
        flow.task("bad")
            .kernels(x.write(), |_, x| panic!("{}", x.len() - 25));
    });
    fails(&device, "panicked: host", |flow, x| {
        flow.task("bad").host(x.write(), |_| panic!("host"));
    });
}

#[anywarp::test]
fn work_that_the_device_refuses(device: Device) {
    fails(&device, "out of device memory", |flow, x| {
        let huge = flow.empty::<u32>(1 << 44);
        flow.task("bad")
            .kernels((x.write(), huge.write()), |_, _| Ok(()));
    });
    fails(&device, "cuLaunchKernel", |flow, x| {
        flow.task("bad").kernels(x.write(), |s, x| {
            bump::launch_on(s, Grid::new((1, 1 << 20)), x)
        });
    });
}

#[anywarp::test]
fn misuse(device: Device) {
    fails(
        &device,
        "reads \"scratch\", which nothing has written",
        |flow, x| {
            let empty = flow.empty::<u32>(N).named("scratch");
            flow.task("bad")
                .kernels((x.write(), empty.read()), |s, (to, from)| s.copy(from, to));
        },
    );
    fails(&device, "names data twice", |flow, x| {
        flow.task("bad").host((x.write(), x.read()), |_| Ok(()));
    });
    fails(&device, "only on the stream", |flow, x| {
        flow.task("bad")
            .stream(x.write(), |_, x| Ok(device.stream().fill(x, 0)?));
    });
    let other = device.alloc_zeros::<u32>(N).unwrap();
    fails(&device, "only the data that it declares", |flow, x| {
        flow.task("bad")
            .kernels(x.write(), |s, x| mix::launch_on(s, 1, x, &other, 0));
    });
    fails(&device, "cannot use events", |flow, x| {
        flow.task("bad")
            .kernels(x.write(), |s, _| s.record().map(drop));
    });
    let foreign = Flow::new(&device).unwrap().token();
    fails(&device, "another flow's data", |flow, x| {
        flow.task("bad")
            .kernels((x.write(), foreign.read()), |_, _| Ok(()));
    });
}

/// `bump` on half of its data: the other threads' indices are out of bounds.
pub(super) fn overrun(stream: &Stream, to: &mut SliceMut<'_, u32>) -> anywarp::Result<()> {
    bump::launch_on(stream, 1, &mut to.slice_mut(..N / 2))
}

fn assert_panicked(flow: Flow<'_>, task: &str) {
    let error = flow.finalize().unwrap_err();
    assert_eq!(error.task.as_deref(), Some(task), "{error}");
    assert!(error.to_string().contains("kernel `bump` panicked"));
}

#[anywarp::test(schedules = 3)]
fn a_kernel_that_panics_names_its_task_and_stops_what_depends_on_it(device: Device) -> Outcome {
    let ways: [fn(&mut Flow<'_>, &Data<u32>); 3] = [
        |flow, x| flow.task("bad").kernels(x.read_write(), overrun),
        |flow, x| {
            flow.task("bad")
                .stream(x.read_write(), |s, x| Ok(overrun(s, x)?))
        },
        |flow, x| {
            let recording = flow.record(|flow| {
                bump_task(flow, x);
                flow.task("bad").kernels(x.read_write(), overrun);
            });
            flow.replay(&recording);
        },
    ];
    for (options, fail) in backends().into_iter().flat_map(|o| ways.map(|w| (o, w))) {
        let [mut poisoned, mut dependent, mut apart] = [[0; N]; 3];
        let mut flow = Flow::with_options(&device, options)?;
        let [x, y, z] = [&mut poisoned, &mut dependent, &mut apart].map(|words| flow.data(words));
        (0..5).for_each(|_| bump_task(&mut flow, &y));
        fail(&mut flow, &x);
        flow.task("next")
            .kernels((y.read_write(), x.read()), |s, (y, x)| {
                mix::launch_on(s, 1, y, x, 1)
            });
        flow.task("look").host(y.read(), |_| std::process::abort());
        flow.task("last")
            .stream(x.read(), |_, _| std::process::abort());
        bump_task(&mut flow, &z);
        assert_panicked(flow, "bad");
        assert_eq!([poisoned, dependent, apart], [[0; N], [0; N], [1; N]]);
        device.synchronize()?;
    }
    Ok(())
}

#[anywarp::test]
fn a_wait_for_a_fence_hears_a_panic_too(device: Device) -> Outcome {
    let mut words = [0; N];
    let mut flow = Flow::new(&device)?;
    let data = flow.data(&mut words);
    flow.task("bad").kernels(data.read_write(), overrun);
    let heard = flow.fence().synchronize();
    assert!(matches!(heard, Err(anywarp::Error::Kernel(_))));
    assert_panicked(flow, "bad");
    Ok(())
}

#[anywarp::test]
fn a_recorded_name_outlasts_many_others(device: Device) -> Outcome {
    let mut words = [0; N];
    let mut flow = Flow::new(&device)?;
    let data = flow.data(&mut words);
    let recording = flow.record(|flow| flow.task("bad").kernels(data.read_write(), overrun));
    for step in 0..70_000 {
        flow.task(format!("step {step}")).stream((), |_, ()| Ok(()));
    }
    flow.replay(&recording);
    assert_panicked(flow, "bad");
    Ok(())
}

fn stepwise() -> Options {
    Options {
        stepwise: true,
        ..Options::default()
    }
}

#[anywarp::test]
fn stepwise_no_kernel_follows_a_panic(device: Device) -> Outcome {
    let mut buffer = device.alloc_zeros::<u32>(N)?;
    let mut flow = Flow::with_options(&device, stepwise())?;
    let data = flow.buffer(&mut buffer);
    flow.task("bad").kernels(data.read_write(), overrun);
    bump_task(&mut flow, &data);
    assert_panicked(flow, "bad");
    assert_eq!(buffer.to_host()?[N - 1], 0);
    Ok(())
}

#[gpu_kernel(block_size = 32, blocks = 1)]
fn race(to: &mut [u32]) {
    to[0] = thread_idx_x();
}

#[test]
fn a_fault_names_its_own_task_or_none() -> Outcome {
    for (options, task) in [(stepwise(), Some("bad")), (Options::default(), None)] {
        let mut words = [0; N];
        let mut flow = Flow::with_options(&Device::cpu()?, options)?;
        let data = flow.data(&mut words);
        flow.task("bad")
            .kernels(data.read_write(), |s, to| race::launch_on(s, 1, to));
        flow.task("innocent")
            .host(data.read(), |_| std::process::abort());
        let error = flow.finalize().unwrap_err();
        assert_eq!(error.task.as_deref(), task, "{error}");
        assert!(error.to_string().contains("race"), "{error}");
    }
    Ok(())
}

#[anywarp::test(schedules = 4)]
fn a_panic_that_is_seen_late_still_comes_first_and_spares_a_pinned_buffer(
    device: Device,
) -> Outcome {
    let mut pinned = device.alloc_pinned::<u32>(N)?;
    let mut flow = Flow::new(&device)?;
    let data = flow.buffer(&mut pinned);
    flow.task("bad").kernels(data.read_write(), overrun);
    flow.task("mild").stream((), |_, ()| Err("no luck".into()));
    assert_panicked(flow, "bad");
    assert_eq!(*pinned.read()?, [0; N]);
    Ok(())
}

#[anywarp::test]
fn a_flow_leaves_the_panics_of_other_kernels_to_their_owners(device: Device) -> Outcome {
    let mut buffer = device.alloc_zeros::<u32>(N)?;
    overrun(device.stream(), &mut buffer.slice_mut(..))?;
    let mut words = [0; N];
    let mut flow = Flow::new(&device)?;
    let data = flow.data(&mut words);
    bump_task(&mut flow, &data);
    flow.finalize()?;
    assert!(matches!(buffer.to_host(), Err(anywarp::Error::Kernel(_))));
    Ok(())
}

#[anywarp::test]
fn a_flow_fails_on_a_buffer_that_an_earlier_kernel_poisoned(device: Device) -> Outcome {
    let mut buffer = device.alloc_zeros::<u32>(N)?;
    overrun(&device.new_stream()?, &mut buffer.slice_mut(..))?;
    let mut flow = Flow::new(&device)?;
    let data = flow.input_buffer(&buffer);
    flow.task("look")
        .host(data.read(), |_| std::process::abort());
    let error = flow.finalize().unwrap_err();
    assert_eq!(error.task, None, "{error}");
    assert!(error.to_string().contains("kernel `bump` panicked"));
    Ok(())
}

#[anywarp::test]
fn a_dropped_flow_leaves_its_panic_with_what_it_wrote(device: Device) -> Outcome {
    let mut written = device.alloc_zeros::<u32>(N)?;
    let read = device.alloc_zeros::<u32>(N)?;
    let mut flow = Flow::new(&device)?;
    let _input = flow.input_buffer(&read);
    let data = flow.buffer(&mut written);
    flow.task("bad").kernels(data.read_write(), overrun);
    drop(flow);
    assert_eq!(read.to_host()?, [0; N]);
    assert!(matches!(written.to_host(), Err(anywarp::Error::Kernel(_))));
    Ok(())
}

#[anywarp::test]
fn recordings_do_not_nest(device: Device) -> Outcome {
    let mut flow = Flow::new(&device)?;
    let _outer = flow.record(|flow| drop(flow.record(|_| std::process::abort())));
    assert!(flow.finalize().unwrap_err().to_string().contains("within"));
    Ok(())
}
