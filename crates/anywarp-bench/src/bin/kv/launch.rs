//! The host's time for a safe launch, beside a raw `cuLaunchKernel` of the same kernel, and for
//! a copy of one block.

use std::ffi::c_void;

use anyhow::Result;
use anywarp::kv::{self, Layout};
use anywarp::param::{In, Out};
use anywarp::{Device, Dims, Kernel, Module, Uses};
use anywarp_meter::{Meter, Pool, Sampling, Statistic, host_time};

use crate::permutes::LLAMA_8B;

const PTX: &str = ".version 8.0\n.target sm_75\n.address_size 64\n\
    .visible .entry idle(.param .f32 a, .param .u64 x, .param .u64 y, .param .u32 n) { ret; }";

static MODULE: Module = Module::new("idle", &[PTX]);

// SAFETY: the kernel touches nothing.
static IDLE: Kernel<(f32, In<f32>, Out<f32>, u32)> =
    unsafe { Kernel::declare(&MODULE, "idle", |_, (_, x, y, n)| n as usize <= x.min(y)) };

/// Few enough that the driver's queue never fills, so that only the host is timed.
const LAUNCHES: u32 = 200;
const SAMPLING: Sampling = Sampling::new(Statistic::Median, 101);

pub(crate) fn run(device: &Device) -> Result<()> {
    let x = device.alloc_zeros::<f32>(32)?;
    let mut y = device.alloc_zeros::<f32>(32)?;
    let stream = device.stream();
    let function = IDLE.entry().load(device)?;
    let mut a = 2.0f32;
    let mut pointers = [x.address(), y.address()];
    let mut n = 32u32;
    let [px, py] = pointers
        .each_mut()
        .map(|pointer| std::ptr::from_mut(pointer).cast());
    let mut params: [*mut c_void; 4] = [(&raw mut a).cast(), px, py, (&raw mut n).cast()];
    let function = anywarp_sys::Function::from_raw(function.raw());
    let null = std::ptr::null_mut();

    let mut time_safe = || {
        let launch = |_| IDLE.launch(stream, Dims::new(1, 32), (2.0, &x, &mut y, 32));
        let time = host_time(|| (0..LAUNCHES).try_for_each(launch))?;
        stream.synchronize().map(|()| time / LAUNCHES)
    };
    let mut time_raw = || {
        // SAFETY: the kernel touches nothing, and takes these four parameters.
        let time = host_time(|| unsafe {
            stream.submit(&Uses::new(), |driver, stream| {
                let params = params.as_mut_ptr();
                (0..LAUNCHES).try_for_each(|_| {
                    driver.launch_kernel(function, 1, 1, 1, 32, 1, 1, 0, stream, params, null)
                })
            })
        })?;
        stream.synchronize().map(|()| time / LAUNCHES)
    };
    let [safe, raw] = SAMPLING.compare([&mut time_safe, &mut time_raw])?;
    let ratio = safe.div_duration_f64(raw);
    let verdict = if ratio > 1.1 { " MISSED" } else { "" };
    println!(
        "\nA launch's host time: safe {safe:?}, raw {raw:?}: {ratio:.3}x, target 1.1x{verdict}"
    );
    Ok(())
}

/// Each call builds, checks and plans both caches, as an engine's would.
pub(crate) fn one_block(meter: &mut Meter) -> Result<()> {
    let [engine, universal] = [Layout::VLLM_LBHNC, Layout::UNIVERSAL].map(|layout| Pool {
        layout,
        shape: LLAMA_8B,
    });
    let mut time_copies = || {
        let copy = |block| {
            let ids = [block];
            let src = engine.source(meter.source.slice(..))?.blocks(&ids);
            let dst = universal.target(meter.target.slice_mut(..))?.blocks(&ids);
            kv::copy(&meter.stream, src, dst)
        };
        let time = host_time(|| (0..LAUNCHES).try_for_each(copy))?;
        meter.stream.synchronize()?;
        anyhow::Ok(time / LAUNCHES)
    };
    let [time] = SAMPLING.compare([&mut time_copies])?;
    println!("The host's time for a copy of one block: {time:?}");
    Ok(())
}
