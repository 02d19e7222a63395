//! The `anywarp` command. Each subcommand is a module with its arguments and a `run`.
//!
//! It is a library so that the Python package can hold it too.

mod cache;
#[cfg(all(feature = "cpu", target_os = "linux"))]
mod cc;
mod devices;
#[cfg(all(feature = "cpu", target_os = "linux"))]
mod exec;
mod kv;
#[cfg(all(feature = "cpu", target_os = "linux"))]
mod libraries;
mod ptx;

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::Result;
use clap::{Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  anywarp devices
  anywarp cc main.cu -o app && anywarp exec -- ./app
  anywarp kv convert cache.safetensors --to universal --tp 3 --out blocks/
  ANYWARP_DEVICE=cpu anywarp kv convert blocks/ --to layers --out restored.safetensors";

/// GPU kernels that run on an NVIDIA GPU where there is one, and on the CPU where there is none
#[derive(Parser)]
#[command(name = "anywarp", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List this machine's devices
    Devices(devices::Args),
    /// Build a CUDA C++ program that `exec` can run
    #[cfg(all(feature = "cpu", target_os = "linux"))]
    Cc(cc::Args),
    /// Run a CUDA program on the CPU device
    #[cfg(all(feature = "cpu", target_os = "linux"))]
    Exec(exec::Args),
    /// Compile a crate's CUDA C++ to checked-in PTX, with typed Rust declarations
    Ptx(ptx::Args),
    /// Work with KV caches
    #[command(subcommand)]
    Kv(kv::Command),
}

/// Runs a command line, whose first word is the command's name, and returns the exit status.
///
/// This acts as the whole process: it may handle signals, and may exit without returning.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    env_logger::init();
    match run(Cli::parse_from(arguments).command) {
        Ok(()) => 0,
        Err(error) if is_closed_pipe(&error) => 0,
        Err(error) => {
            // If stderr is gone too, the exit status is all that we can give.
            let _ = writeln!(io::stderr(), "error: {error:#}");
            1
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Devices(args) => devices::run(&args),
        #[cfg(all(feature = "cpu", target_os = "linux"))]
        Command::Exec(args) => exec::run(&args),
        #[cfg(all(feature = "cpu", target_os = "linux"))]
        Command::Cc(args) => cc::run(args),
        Command::Ptx(args) => ptx::run(&args),
        Command::Kv(command) => kv::run(command),
    }
}

/// Whether the reader of our output has stopped, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
