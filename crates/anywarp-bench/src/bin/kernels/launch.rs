//! The host's time for one launch, while the queue has room.

use std::ffi::c_void;
use std::ptr;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use anywarp::prelude::*;
use anywarp::{Entry, Function, Module, Uses};
use anywarp_meter::{Sampling, Statistic, host_time};

use crate::examples::saxpy::saxpy;
use crate::{Bench, TWINS};

const LAUNCHES: u32 = 200;

#[gpu]
struct Config {
    sizes: [u32; 4],
    epsilon: f32,
    theta: f32,
}

#[gpu]
struct Matrix<'a> {
    data: &'a [f32],
    columns: u32,
}

/// It has 16 parameters in PTX.
#[gpu_kernel(block_size = 256, blocks = 1)]
fn structured(config: Config, matrix: Matrix, bias: Option<&[f32]>, y: &mut [f32]) {
    let i = thread_idx_x() * config.sizes[0] * matrix.columns;
    y[thread_idx_x()] = matrix.data[i] * config.theta + bias.map_or(config.epsilon, |it| it[i]);
}

static STRUCTURED_PTX: LazyLock<[&str; 1]> = LazyLock::new(|| [structured::ptx()]);
static STRUCTURED: LazyLock<Module> = LazyLock::new(|| Module::new("structured", &*STRUCTURED_PTX));

pub(crate) fn run(bench: &Bench) -> Result<()> {
    let device = &bench.device;
    let x = device.alloc_zeros::<f32>(256)?;
    let mut y = device.alloc_zeros::<f32>(256)?;
    let (at_x, at_y) = (x.address(), y.address());

    let twin = Entry::new(&TWINS, "saxpy").load(device)?;
    let values = [3f32.to_bits().into(), at_x, at_y, 256];
    // SAFETY: the values are saxpy's, and its buffers live until this function returns.
    let [ours, raw] = unsafe {
        compare(bench, &twin, &values, || {
            saxpy::launch(device, 3.0, &x, &mut y, 256)
        })?
    };

    let function = Entry::new(&STRUCTURED, "structured_kernel").load(device)?;
    let values = [
        1, 1, 1, 1, 0, 0, at_x, 256, 1, 1, at_x, 256, at_y, 256, 0, 0,
    ];
    let launch = || {
        let config = Config {
            sizes: [1; 4],
            epsilon: 0.0,
            theta: 0.0,
        };
        let matrix = Arg::<Matrix> {
            data: &x,
            columns: 1,
        };
        structured::launch(device, config, matrix, Some(&x), &mut y)
    };
    // SAFETY: the values are those of `launch`. The kernel cannot panic, so its last two are unused.
    let [ours_structured, raw_structured] = unsafe { compare(bench, &function, &values, launch)? };

    let row = |name: &str, seconds: f64, raw: f64| {
        println!("{name:<24}{:>12.2}{:>20.3}", seconds * 1e6, seconds / raw)
    };
    println!("\n{:<24}{:>12}{:>20}", "launch", "host, µs", "ratio");
    row("cuLaunchKernel", raw, raw);
    row("ours", ours, raw);
    #[cfg(feature = "kaio")]
    row("kaio", crate::kaio_peer::launch(bench)?, raw);
    row("cuLaunchKernel, structs", raw_structured, raw_structured);
    row("ours, structs", ours_structured, raw_structured);
    Ok(())
}

/// The seconds of one call of `launch`, and of the driver's launch of one block of `function`.
///
/// # Safety
///
/// Each of the function's parameters must be the low bytes of one of the values, which must be valid.
unsafe fn compare(
    bench: &Bench,
    function: &Function,
    values: &[u64],
    mut launch: impl FnMut() -> anywarp::Result<()>,
) -> Result<[f64; 2]> {
    let device = &bench.device;
    let function = anywarp_sys::Function::from_raw(function.raw());
    let mut params: Vec<_> = values.iter().map(pointer).collect();
    let mut time_ours = || {
        let time = time_launches(&mut launch)?;
        device.synchronize().map(|()| time)
    };
    let mut time_raw = || {
        let mut time = Duration::ZERO;
        // SAFETY: the caller vouches for the parameters, and the work ends with the wait below.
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
    Ok(least.map(seconds_per_launch))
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
