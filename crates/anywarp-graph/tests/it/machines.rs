//! Flows on WSL, and on other libraries' memory across devices.

use anywarp::graph::{Place, raw};
use anywarp::{CpuSettings, Platform};
use anywarp_runtime::raw::PointerInfo;
use anywarp_stress::foreign::{self, Allocator};

use super::*;

fn wsl() -> anywarp::Result<Device> {
    Device::cpu_with(CpuSettings {
        platform: Platform::Wsl,
        ..CpuSettings::default()
    })
}

/// Whether a host task that asks for managed memory, as only C's can, is given that.
fn host_task_gets_managed_memory(device: &Device) -> Result<bool, BoxError> {
    let context = raw::Context::new(device, Options::default())?;
    let datum = context.empty(N);
    let dependency = raw::Dependency {
        datum: &datum,
        mode: raw::AccessMode {
            reads: false,
            writes: true,
        },
        place: &Place::Managed,
    };
    let mut task = raw::Task::default();
    assert!(context.prepare(&mut task, None, [dependency].into_iter()));
    let found = PointerInfo::query(device, task.addresses()[0])?;
    context.finalize()?;
    Ok(found.device_address != 0)
}

#[test]
fn a_host_task_gets_managed_memory_only_where_kernels_do_not_lock_it_out() -> Outcome {
    assert!(host_task_gets_managed_memory(&Device::cpu()?)?);
    assert!(!host_task_gets_managed_memory(&wsl()?)?);
    Ok(())
}

#[test]
fn on_wsl_managed_data_passes_between_kernels_and_the_host() -> Outcome {
    let mut words = [1; N];
    let mut flow = Flow::new(&wsl()?)?;
    let data = flow.data(&mut words);
    let managed = || data.read_write().at(Place::Managed);
    for _ in 0..2 {
        flow.task("bump")
            .kernels(managed(), |s, to| bump::launch_on(s, 1, to));
        flow.task("double").host(managed(), |words| {
            words[0] *= 2;
            Ok(())
        });
    }
    flow.finalize()?;
    assert_eq!(words[..2], [10, 3]);
    Ok(())
}

#[test]
fn a_pool_that_is_registered_in_pieces_serves_every_kind_of_task() -> Outcome {
    for device in [Device::cpu()?, wsl()?] {
        let mut pool = foreign::registered::<u32>(&device, foreign::PAGE_BYTES, 1)?;
        let mut flow = Flow::new(&device)?;
        let data = flow.buffer(&mut pool);
        flow.task("over the bus")
            .kernels(data.read_write().at(Place::Host), |s, to| {
                bump::launch_on(s, 1, to)
            });
        flow.task("double").host(data.read_write(), |words| {
            words[0] *= 2;
            Ok(())
        });
        bump_task(&mut flow, &data);
        flow.finalize()?;
        assert_eq!(pool.read()?[..2], [3, 2]);
    }
    Ok(())
}

#[test]
fn another_librarys_memory_moves_to_a_task_on_another_device() -> Outcome {
    for allocator in Allocator::all() {
        let here = Device::cpu()?;
        let there = Device::cpu()?;
        let mut buffer = foreign::on_device(&there, allocator, N)?;
        there.stream().upload(&[7; N], &mut buffer)?;
        let mut flow = Flow::new(&here)?;
        let data = flow.buffer(&mut buffer);
        bump_task(&mut flow, &data);
        flow.finalize()?;
        assert_eq!(buffer.to_host()?, [8; N], "{allocator:?}");
    }
    Ok(())
}
