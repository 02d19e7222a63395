//! Launches, waits, allocations and copies, on a device that is warm.

use std::time::Duration;

use anyhow::Result;
use anywarp::{Device, Dims, Uses};
use anywarp_meter::{Sampling, Statistic, host_time};
use anywarp_sys::{self as sys, CallError, Table, flags};

use crate::saxpy::{SAXPY, launch_raw};

const SAMPLING: Sampling =
    Sampling::new(Statistic::Minimum, 3).for_at_least(Duration::from_millis(100));

pub(crate) fn run(device: &Device, large: usize) -> Result<()> {
    println!(
        "{:<44}{:>10}{:>10}",
        "Each call, with its work", "safe", "raw"
    );
    launches(device)?;
    for bytes in [4, (1 << 20) + 3, large] {
        allocations(device, bytes)?;
        copies(device, bytes)?;
    }
    Ok(())
}

fn launches(device: &Device) -> Result<()> {
    let stream = device.stream();
    let dims = Dims::new(1, 1);
    let x = device.alloc_zeros(1)?;
    let mut y = device.alloc_zeros(1)?;
    let function = sys::Function::from_raw(SAXPY.entry().load(device)?.raw());
    let addresses = [x.address(), y.address()];
    // SAFETY: the buffers outlive the rows, each of which waits for its work.
    let raw = |driver: &Table, stream| unsafe { launch_raw(driver, function, addresses, stream) };
    let mut launch = || SAXPY.launch(stream, dims, (2.0, &x, &mut y));
    row(device, "launch", 200, &mut launch, raw)?;
    row(
        device,
        "launch and wait for the stream",
        20,
        || launch().and_then(|()| stream.synchronize()),
        // SAFETY: the stream is live.
        |driver, on| raw(driver, on).and_then(|()| unsafe { driver.stream_synchronize(on) }),
    )?;
    row(
        device,
        "launch and wait for the device",
        20,
        || launch().and_then(|()| device.synchronize()),
        // SAFETY: the call takes no arguments.
        |driver, on| raw(driver, on).and_then(|()| unsafe { driver.ctx_synchronize() }),
    )
}

fn allocations(device: &Device, bytes: usize) -> Result<()> {
    let stream = device.stream();
    let data = vec![1u8; bytes];
    let name = |what| format!("{what}, {bytes} bytes");
    let batch = batch_of(bytes);
    let with_new_memory = |driver: &Table, stream, work: &dyn Fn(u64) -> Result<(), CallError>| {
        let mut address = 0;
        // SAFETY: `address` is valid for the write, and the work is queued before the free.
        unsafe {
            driver.mem_alloc_async(&mut address, bytes, stream)?;
            work(address).and(driver.mem_free_async(address, stream))
        }
    };
    row(
        device,
        &name("alloc_zeros and drop"),
        batch,
        || stream.alloc_zeros::<u8>(bytes).map(drop),
        |driver, on| {
            // SAFETY: the memory is that long.
            with_new_memory(driver, on, &|to| unsafe {
                driver.memset_d8_async(to, 0, bytes, on)
            })
        },
    )?;
    row(
        device,
        &name("alloc_from and drop"),
        batch,
        || device.alloc_from(&data).map(drop),
        |driver, on| {
            // SAFETY: both sides are that long.
            with_new_memory(driver, on, &|to| unsafe {
                copy_and_wait(driver, to, data.as_ptr() as u64, bytes, on)
            })
        },
    )?;
    row(
        device,
        &name("alloc_pinned and drop"),
        1,
        || device.alloc_pinned::<u8>(bytes).map(drop),
        // SAFETY: `host` is valid for the write, and then has that many bytes.
        |driver, _| unsafe {
            let mut host = std::ptr::null_mut();
            driver.mem_host_alloc(&mut host, bytes, flags::MEMHOSTALLOC_PORTABLE)?;
            host.write_bytes(0, bytes);
            driver.mem_free_host(host)
        },
    )
}

fn copies(device: &Device, bytes: usize) -> Result<()> {
    let stream = device.stream();
    let batch = batch_of(bytes);
    let name = |what| format!("{what}, {bytes} bytes");
    let data = vec![1u8; bytes];
    let pinned = device.alloc_pinned::<u8>(bytes)?;
    let mut buffer = device.alloc_zeros::<u8>(bytes)?;
    let address = buffer.address();
    row(
        device,
        &name("copy from pinned memory"),
        batch,
        || stream.copy(&pinned, &mut buffer),
        // SAFETY: both sides are that long, and outlive the row.
        |driver, on| unsafe { driver.memcpy_async(address, pinned.address(), bytes, on) },
    )?;
    row(
        device,
        &name("upload"),
        batch,
        || stream.upload(&data, &mut buffer),
        // SAFETY: both sides are that long.
        |driver, on| unsafe { copy_and_wait(driver, address, data.as_ptr() as u64, bytes, on) },
    )?;
    row(
        device,
        &name("to_host"),
        batch,
        || buffer.to_host().map(drop),
        // SAFETY: both sides are that long.
        |driver, on| unsafe {
            let mut host = Vec::<u8>::with_capacity(bytes);
            copy_and_wait(driver, host.as_mut_ptr() as u64, address, bytes, on)
        },
    )
}

/// # Safety
///
/// Both sides must have `bytes`.
unsafe fn copy_and_wait(
    driver: &Table,
    to: u64,
    from: u64,
    bytes: usize,
    stream: sys::Stream,
) -> Result<(), CallError> {
    // SAFETY: the caller vouches for both sides.
    unsafe {
        driver
            .memcpy_async(to, from, bytes, stream)
            .and(driver.stream_synchronize(stream))
    }
}

/// How many calls share one wait.
fn batch_of(bytes: usize) -> u32 {
    ((8 << 20) / bytes).clamp(1, 100) as u32
}

/// Times batches of each in turn, until their work has finished, and prints the least for a call.
fn row(
    device: &Device,
    name: &str,
    batch: u32,
    mut safe: impl FnMut() -> anywarp::Result<()>,
    raw: impl Fn(&Table, sys::Stream) -> Result<(), CallError>,
) -> Result<()> {
    let raw_batch = |driver: &Table, stream| (0..batch).try_for_each(|_| raw(driver, stream));
    let time = |work: &mut dyn FnMut() -> anywarp::Result<()>| {
        let finish = || {
            work()?;
            device.synchronize_context()
        };
        host_time(finish).map(|time| time / batch)
    };
    let mut time_safe = || time(&mut || (0..batch).try_for_each(|_| safe()));
    // SAFETY: no other work is queued, and this has finished before any is.
    let mut time_raw = || time(&mut || unsafe { device.stream().submit(&Uses::new(), raw_batch) });
    let least = SAMPLING.compare([&mut time_safe, &mut time_raw])?;
    print_row(name, least);
    Ok(())
}

pub(crate) fn print_row(name: &str, times: [Duration; 2]) {
    let [safe, raw] = times;
    let ratio = safe.div_duration_f64(raw);
    println!("{name:<44}{safe:>10.1?}{raw:>10.1?}{ratio:>7.2}x");
}
