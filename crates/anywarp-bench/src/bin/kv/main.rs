//! KV transfers on a GPU, through Rust and through the C ABI, beside kvbm-kernels, PyTorch and the
//! driver's plain copy of as many bytes.

mod abi;
#[path = "../cpu/clock.rs"]
mod clock;
mod cold;
mod int8;
mod launch;
mod layouts;
mod loans;
mod native;
mod pairs;
mod permutes;
mod report;
mod serving;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use anywarp::Device;
use anywarp_meter::Meter;
use clap::{Parser, ValueEnum};

use crate::abi::Library;

const MIB: usize = 1 << 20;

/// Times KV transfers beside their peers, and shows each against its target
#[derive(Parser)]
struct Args {
    /// What to time; everything by default
    suites: Vec<Suite>,
    /// anywarp's C library, from `cargo xtask dist`
    #[arg(long, env = "ANYWARP_KVBM_LIBRARY")]
    ours: Option<PathBuf>,
    /// The library that kvbm-kernels builds
    #[arg(long, env = "KVBM_LIBRARY")]
    peer: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    Cold,
    Permute,
    Pairs,
    Launch,
    Batch,
    Offload,
    Serving,
    Loans,
    Presets,
    Tokens,
    Int8,
    Native,
    Torch,
}

/// The two C libraries: ours, and the peer.
type Libraries = [Option<Library>; 2];

fn main() -> Result<()> {
    let args = Args::parse();
    if args.suites == [Suite::Native] {
        return native::run(&Device::auto()?);
    }
    let device = Device::gpu(0)?;
    println!("{device}, CUDA {}", device.info().driver().version());
    let [ours, peer] = [args.ours, args.peer].map(|path| path.map(Library::open).transpose());
    let libraries = [ours?, peer?];
    let meter = &mut Meter::new(&device, 2048 * MIB)?;
    for &suite in Suite::value_variants() {
        if args.suites.is_empty() || args.suites.contains(&suite) {
            match suite {
                Suite::Cold => cold::run(meter, &libraries)?,
                Suite::Permute => permutes::on_device(meter, &libraries)?,
                Suite::Pairs => pairs::from_device_tables(meter, &libraries)?,
                Suite::Torch => torch()?,
                Suite::Launch => {
                    launch::run(&device)?;
                    launch::one_block(meter)?;
                }
                Suite::Batch => pairs::from_host_tables(meter, &libraries)?,
                Suite::Offload => {
                    permutes::over_the_bus(meter, &libraries)?;
                    layouts::host_pools(meter)?;
                }
                Suite::Serving => serving::run(meter)?,
                Suite::Loans => loans::run(&device, permutes::LLAMA_8B)?,
                Suite::Presets => layouts::presets(meter)?,
                Suite::Tokens => layouts::tokens(meter)?,
                Suite::Int8 => int8::run(meter)?,
                Suite::Native => native::run(&device)?,
            }
        }
    }
    Ok(())
}

/// PyTorch times itself, against a plain copy of its own.
fn torch() -> Result<()> {
    let status = Command::new("python3")
        .args(["-c", include_str!("torch_peer.py")])
        .status()?;
    ensure!(
        status.success(),
        "the PyTorch peer needs python3 with torch"
    );
    Ok(())
}
