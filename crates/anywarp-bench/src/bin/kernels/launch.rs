//! The host's time for one launch of saxpy, while the queue has room.

use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

use anyhow::Result;
use anywarp::{Entry, Uses};
use anywarp_meter::{Sampling, Statistic, host_time};

use crate::examples::saxpy::saxpy;
use crate::{Bench, TWINS};

const LAUNCHES: u32 = 200;

pub(crate) fn run(bench: &Bench) -> Result<()> {
    let device = &bench.device;
    let x = device.alloc_zeros::<f32>(256)?;
    let mut y = device.alloc_zeros::<f32>(256)?;
    let twin = Entry::new(&TWINS, "saxpy").load(device)?;
    let function = anywarp_sys::Function::from_raw(twin.raw());
    let values = (3f32, x.address(), y.address(), 256u32);
    let mut params: [*mut c_void; 4] = [
        pointer(&values.0),
        pointer(&values.1),
        pointer(&values.2),
        pointer(&values.3),
    ];

    let mut time_ours = || {
        let time = time_launches(|| saxpy::launch(device, 3.0, &x, &mut y, 256))?;
        device.synchronize().map(|()| time)
    };
    let mut time_raw = || {
        let mut time = Duration::ZERO;
        // SAFETY: the parameters are saxpy's, and its buffers live until the wait below.
        unsafe {
            device.stream().submit(&Uses::new(), |driver, stream| {
                let params = params.as_mut_ptr();
                let extra = ptr::null_mut();
                time = time_launches(|| {
                    driver.launch_kernel(function, 1, 1, 1, 256, 1, 1, 0, stream, params, extra)
                })?;
                Ok(())
            })?;
        }
        device.synchronize().map(|()| time)
    };
    let sampling = Sampling::new(Statistic::Minimum, 10 * bench.options.rounds as usize);
    let least = sampling.compare([&mut time_ours, &mut time_raw])?;
    let [ours, raw] = least.map(seconds_per_launch);

    let row = |name: &str, seconds: f64| {
        println!("{name:<24}{:>12.2}{:>20.3}", seconds * 1e6, seconds / raw)
    };
    println!("\n{:<24}{:>12}{:>20}", "launch", "host, µs", "ratio");
    row("cuLaunchKernel", raw);
    row("ours", ours);
    #[cfg(feature = "kaio")]
    row("kaio", crate::kaio_peer::launch(bench)?);
    Ok(())
}

/// The host's time for one run of launches.
pub(crate) fn time_launches<E>(mut launch: impl FnMut() -> Result<(), E>) -> Result<Duration, E> {
    host_time(|| (0..LAUNCHES).try_for_each(|_| launch()))
}

pub(crate) fn seconds_per_launch(run: Duration) -> f64 {
    run.as_secs_f64() / f64::from(LAUNCHES)
}

fn pointer<T>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}
