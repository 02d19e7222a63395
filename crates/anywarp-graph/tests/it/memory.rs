//! Where data is kept, and when its memory is given back.

use anywarp::{CpuSettings, Error};

use super::*;

/// A mebibyte, whose copies go on streams of their own.
const LARGE: usize = 1 << 18;

fn small_device() -> anywarp::Result<Device> {
    Device::cpu_with(CpuSettings {
        memory: 8 << 20,
        ..CpuSettings::default()
    })
}

#[test]
fn dropped_temporaries_give_their_memory_back() -> Outcome {
    let device = small_device()?;
    for options in backends() {
        let mut flow = Flow::with_options(&device, options)?;
        for _ in 0..100 {
            let scratch = flow.empty::<u32>(LARGE);
            flow.task("touch")
                .kernels(scratch.write(), |s, to| bump::launch_on(s, 1, to));
        }
        flow.finalize()?;
    }
    Ok(())
}

#[test]
fn dropped_data_is_written_back_to_make_room() -> Outcome {
    let mut all = vec![0; 12 * LARGE];
    let mut flow = Flow::new(&small_device()?)?;
    for part in all.chunks_mut(LARGE) {
        let data = flow.data(part);
        bump_task(&mut flow, &data);
    }
    flow.finalize()?;
    assert!(all.chunks(LARGE).all(|part| part[0] == 1));
    Ok(())
}

/// Keeps twelve mebibytes alive, and evicts each after its use.
fn evict_each(device: &Device) -> Outcome {
    let mut flow = Flow::new(device)?;
    let all: Vec<_> = (0..12).map(|_| flow.empty::<u32>(LARGE)).collect();
    for (byte, data) in (0..).zip(&all) {
        flow.task("fill")
            .kernels(data.write(), |s, to| s.fill(to, byte));
        flow.evict(data);
    }
    for data in &all {
        bump_task(&mut flow, data);
        flow.evict(data);
    }
    for (byte, data) in (0..).zip(all) {
        flow.task("check").host(data.read(), |words| {
            let filled = u32::from_ne_bytes([byte; 4]);
            assert_eq!((words[0], words[LARGE - 1]), (filled + 1, filled));
            Ok(())
        });
    }
    Ok(flow.finalize().map(drop)?)
}

#[anywarp::test(schedules = 3)]
fn evicted_data_comes_back(device: Device) -> Outcome {
    evict_each(&device)
}

#[test]
fn evicted_data_may_exceed_the_device() -> Outcome {
    evict_each(&small_device()?)
}

#[anywarp::test]
fn recorded_data_cannot_be_evicted(device: Device) -> Outcome {
    let mut words = [0; N];
    let mut flow = Flow::new(&device)?;
    let data = flow.data(&mut words);
    let recording = flow.record(|flow| bump_task(flow, &data));
    flow.evict(&data);
    flow.replay(&recording);
    drop(recording);
    assert!(flow.finalize().unwrap_err().to_string().contains("evicted"));
    assert_eq!(words, [1; N]);
    Ok(())
}

#[anywarp::test(schedules = 3)]
fn a_pinned_buffer_is_the_hosts_copy(device: Device) -> Outcome {
    let mut pinned = device.alloc_pinned::<u32>(LARGE)?;
    bump::launch(&device, &mut pinned)?;
    let mut flow = Flow::new(&device)?;
    let data = flow.buffer(&mut pinned);
    bump_task(&mut flow, &data);
    flow.evict(&data);
    flow.task("double").host(data.read_write(), |words| {
        words[0] *= 2;
        Ok(())
    });
    bump_task(&mut flow, &data);
    assert_eq!(flow.finalize()?.stats.copies, 4);
    assert_eq!(pinned.read()?[..2], [5, 3]);
    Ok(())
}

#[test]
fn a_leaked_flow_keeps_its_pinned_buffer_from_the_host() -> Outcome {
    let device = Device::cpu()?;
    let mut pinned = device.alloc_pinned::<u32>(N)?;
    let mut flow = Flow::new(&device)?;
    let data = flow.buffer(&mut pinned);
    bump_task(&mut flow, &data);
    std::mem::forget((flow, data));
    assert!(matches!(pinned.read(), Err(Error::Leased)));
    let mut second = Flow::new(&device)?;
    let data = second.input_buffer(pinned.slice(1..2));
    second
        .task("look")
        .host(data.read(), |_| std::process::abort());
    assert!(second.finalize().is_err());
    Ok(())
}

/// The second buffer's last use has no event yet when a temporary is allocated within a batch.
#[anywarp::test(schedules = 8)]
fn freeing_within_a_batch_does_not_pass_for_its_end(device: Device) -> Outcome {
    let inputs = [device.alloc_zeros::<u32>(N)?, device.alloc_zeros(N)?];
    let mut words = [0; N];
    let mut flow = Flow::with_options(&device, backends()[1])?;
    let x = flow.data(&mut words);
    for input in &inputs {
        let input = flow.input_buffer(input);
        flow.task("mix")
            .kernels((x.read_write(), input.read()), |s, (to, from)| {
                mix::launch_on(s, 1, to, from, 1)
            });
        drop(input);
        flow.task("flush").stream((), |_, ()| Ok(()));
    }
    device.synchronize_context()?;
    bump_task(&mut flow, &x);
    let scratch = flow.empty::<u32>(N);
    flow.task("touch")
        .kernels(scratch.write(), |s, to| bump::launch_on(s, 1, to));
    flow.finalize()?;
    assert_eq!(words, [5; N]);
    Ok(())
}

#[anywarp::test]
fn a_graph_cannot_run_on_a_lent_buffer(device: Device) -> Outcome {
    let mut buffer = device.alloc_zeros::<u32>(N)?;
    let graph = device.capture(|stream| bump::launch_on(stream, 1, &mut buffer))?;
    let mut flow = Flow::new(&device)?;
    let _data = flow.buffer(&mut buffer);
    assert!(matches!(graph.launch(&device), Err(Error::Leased)));
    flow.finalize()?;
    Ok(graph.launch(&device)?)
}

/// Adds the data to itself by way of a buffer that is dropped before any of the work is queued.
fn quadruple_task(flow: &mut Flow<'_>, data: &Data<u32>) {
    flow.task("quadruple")
        .kernels(data.read_write(), |stream, to| {
            let mut copy = stream.alloc_zeros(N)?;
            mix::launch_on(stream, 1, &mut copy, &*to, 0)?;
            mix::launch_on(stream, 1, to, &copy, 0)?;
            stream.fill(&mut copy, 0)
        });
}

fn quadruple_four_times(device: &Device) -> Outcome {
    let mut words = [1; N];
    let mut flow = Flow::new(device)?;
    let data = flow.data(&mut words);
    quadruple_task(&mut flow, &data);
    let mut recording = flow.record(|flow| quadruple_task(flow, &data));
    (0..2).for_each(|_| flow.replay(&recording));
    flow.update(&mut recording, |flow| quadruple_task(flow, &data));
    flow.replay(&recording);
    drop(recording);
    flow.finalize()?;
    assert_eq!(words, [256; N]);
    Ok(())
}

#[anywarp::test(schedules = 4)]
fn a_kernel_task_can_allocate_temporary_buffers(device: Device) -> Outcome {
    quadruple_four_times(&device)
}

#[anywarp::test]
fn temporary_buffers_survive_any_refusal(device: Device) {
    assert!(anywarp_stress::refuse_each_call(&device, quadruple_four_times) > 100);
}
