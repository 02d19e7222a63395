//! The time from starting a process to its first result.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use anywarp::{CpuSettings, Device, DeviceChoice, Dims};
use anywarp_sys::{self as sys, Table};
use clap::ValueEnum;

use crate::saxpy::{PTX, SAXPY, launch_raw};

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Interface {
    Safe,
    Raw,
}

pub(crate) fn run(starts: usize) -> Result<()> {
    println!(
        "{:<44}{:>10}{:>10}",
        "Process start to first result", "safe", "raw"
    );
    // For an empty JIT cache and then a warm one, the least time through each interface.
    let mut least = [[Duration::MAX; 2]; 2];
    for _ in 0..starts {
        for (column, interface) in ["safe", "raw"].into_iter().enumerate() {
            let cache = tempfile::tempdir()?;
            for row in &mut least {
                row[column] = row[column].min(time_start(interface, cache.path())?);
            }
        }
    }
    for (name, times) in ["empty JIT cache", "warm JIT cache"].into_iter().zip(least) {
        crate::calls::print_row(name, times);
    }
    Ok(())
}

fn time_start(interface: &str, cache: &Path) -> Result<Duration> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--first-result", interface]);
    command.env("CUDA_CACHE_PATH", cache).stdout(Stdio::piped());
    let start = Instant::now();
    let mut line = String::new();
    let mut child = command.spawn()?;
    BufReader::new(child.stdout.take().context("no pipe")?).read_line(&mut line)?;
    let time = start.elapsed();
    ensure!(child.wait()?.success() && line == "7\n", "it gave {line:?}");
    Ok(time)
}

pub(crate) fn first_result(interface: Interface) -> Result<()> {
    match interface {
        Interface::Safe => {
            let device = Device::auto()?;
            let x = device.alloc_from(&[3.0])?;
            let mut y = device.alloc_from(&[1.0])?;
            SAXPY.launch(&device, Dims::new(1, 1), (2.0, &x, &mut y))?;
            println!("{}", y.to_host()?[0]);
        }
        Interface::Raw => println!("{}", raw_result()?),
    }
    Ok(())
}

fn raw_result() -> Result<f32> {
    let mut context = sys::Context::NULL;
    let driver: &Table = match DeviceChoice::auto()? {
        DeviceChoice::Cpu => {
            context = anywarp_cpu::create_device(CpuSettings::from_env()?).1;
            anywarp_cpu::table()
        }
        DeviceChoice::Gpu(ordinal) => {
            let driver = anywarp::Driver::nvidia()?.table();
            // SAFETY: `context` is valid for the write.
            unsafe { driver.device_primary_ctx_retain(&mut context, ordinal.try_into()?)? };
            driver
        }
    };
    let mut module = sys::Module::NULL;
    let mut function = sys::Function::NULL;
    let mut data = [3f32, 1.0];
    let mut address = 0;
    // SAFETY: the locals are valid for their writes, and the allocation holds both numbers.
    unsafe {
        driver.ctx_set_current(context)?;
        driver.mem_alloc(&mut address, 8)?;
        driver.memcpy_htod(address, data.as_ptr().cast(), 8)?;
        driver.module_load_data(&mut module, PTX.as_ptr().cast())?;
        driver.module_get_function(&mut function, module, c"saxpy".as_ptr())?;
        launch_raw(driver, function, [address, address + 4], sys::Stream::NULL)?;
        driver.memcpy_dtoh(data.as_mut_ptr().cast(), address, 8)?;
    }
    Ok(data[1])
}
