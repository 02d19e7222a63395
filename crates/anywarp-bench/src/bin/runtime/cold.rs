//! The time from starting a process to its first result.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use anywarp::{CpuSettings, Device, DeviceChoice, Dims};
use anywarp_meter::{Sampling, Statistic};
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
    // Each interface starts with an empty JIT cache, and then again with the one that it filled.
    let mut cache = tempfile::tempdir()?;
    let contenders = [
        ("safe", true),
        ("safe", false),
        ("raw", true),
        ("raw", false),
    ];
    let sampling = Sampling::new(Statistic::Minimum, starts);
    let least = sampling.compare_by_index(contenders.len(), |index| {
        let (interface, is_cache_empty) = contenders[index];
        if is_cache_empty {
            cache = tempfile::tempdir()?;
        }
        time_start(interface, cache.path())
    })?;
    crate::calls::print_row("empty JIT cache", [least[0], least[2]]);
    crate::calls::print_row("warm JIT cache", [least[1], least[3]]);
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
