//! A launch through the bridge to cudarc, beside cudarc's own launch of the same kernel.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use anywarp::Dims;
use anywarp::cudarc::Bridge;
use anywarp_meter::{Sampling, Statistic, host_time};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, LaunchConfig, PushKernelArg};

use crate::saxpy::{PTX, SAXPY};

const LAUNCHES: u32 = 500;

const SAMPLING: Sampling = Sampling::new(Statistic::Median, 21).after_warm_up(1);

pub(crate) fn run() -> Result<()> {
    println!(
        "\n{:<44}{:>10}{:>10}",
        "Each launch on cudarc's stream, µs", "bridge", "cudarc"
    );
    row("default", &CudaContext::new(0)?.default_stream())?;
    row("new", &CudaContext::new(0)?.new_stream()?)?;
    row("per-thread", &CudaContext::new(0)?.per_thread_stream())
}

fn row(name: &str, stream: &Arc<CudaStream>) -> Result<()> {
    let bridge = Bridge::new(stream)?;
    let module = stream
        .context()
        .load_module(PTX.trim_end_matches('\0').into())?;
    let function = module.load_function("saxpy")?;
    let x = stream.alloc_zeros::<f32>(1)?;

    let mut ours = || {
        time(stream, |y| {
            Ok(bridge.run((&x, y), |stream, (x, mut y)| {
                SAXPY.launch(stream, Dims::new(1, 1), (2.0, &x, &mut y))
            })?)
        })
    };
    let mut theirs = || {
        time(stream, |y| {
            let mut launch = stream.launch_builder(&function);
            launch.arg(&2f32).arg(&x).arg(y);
            let config = LaunchConfig {
                grid_dim: (1, 1, 1),
                block_dim: (1, 1, 1),
                shared_mem_bytes: 0,
            };
            // SAFETY: these are the kernel's arguments, and it touches the one element of each.
            Ok(unsafe { launch.launch(config) }.map(drop)?)
        })
    };
    let times = SAMPLING.compare([&mut ours, &mut theirs])?;
    let [ours, theirs] = times.map(|time| time.as_secs_f64() * 1e6);
    println!("{name:<44}{ours:>10.1}{theirs:>10.1}");
    Ok(())
}

/// The time of each of many launches that write one slice, until the last has finished.
fn time(
    stream: &Arc<CudaStream>,
    launch: impl Fn(&mut CudaSlice<f32>) -> Result<()>,
) -> Result<Duration> {
    let mut y = stream.alloc_zeros(1)?;
    let all = host_time(|| {
        (0..LAUNCHES).try_for_each(|_| launch(&mut y))?;
        anyhow::Ok(stream.synchronize()?)
    })?;
    Ok(all / LAUNCHES)
}
