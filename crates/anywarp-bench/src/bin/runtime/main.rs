//! The runtime's calls, each beside the driver calls that a careful C program would make.
//!
//! It uses the device that `Device::auto` picks. To time the drop-in driver, run it under
//! `anywarp exec`, with `ANYWARP_DEVICE=gpu`.

#[cfg(feature = "cudarc")]
mod bridge;
mod calls;
mod cold;
mod saxpy;

use anyhow::Result;
use anywarp::Device;
use clap::Parser;

#[derive(Parser)]
struct Options {
    /// The size of the largest buffers, in MiB.
    #[arg(long, default_value_t = 256)]
    large: usize,
    /// How many processes to start for each figure of the cold start.
    #[arg(long, default_value_t = 3)]
    starts: usize,
    /// Computes one result through this interface, and exits.
    #[arg(long, hide = true)]
    first_result: Option<cold::Interface>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(interface) = options.first_result {
        return cold::first_result(interface);
    }
    // First, because a process that holds a GPU open makes it quicker for others to open.
    cold::run(options.starts)?;
    let device = Device::auto()?;
    println!("\n{device}");
    calls::run(&device, options.large << 20)?;
    #[cfg(feature = "cudarc")]
    bridge::run()?;
    Ok(())
}
