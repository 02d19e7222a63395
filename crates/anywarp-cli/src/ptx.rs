//! `anywarp ptx`: keeps a crate's checked-in PTX in step with its CUDA C++.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use anywarp_ptx_build::{Mode, Project};

use crate::cache;

const CONFIG: &str = "kernels.toml";

const HELP: &str = "\
A kernels.toml for blas.cu, in the same folder:
  [targets]
  sm_80 = \"12.8.93\"    # The version of nvcc
  [modules.blas]

The PTX and its Rust declarations go to src/kernels/. Commit them, and add `mod kernels;`.";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// The list of modules and targets [default: kernels.toml, here or in a folder above]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Change nothing, and fail if a generated file is stale or edited; needs no nvcc
    #[arg(long)]
    check: bool,
    /// Compile everything, not only what is stale
    #[arg(long, conflicts_with = "check")]
    force: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mode = match args {
        Args { check: true, .. } => Mode::Check,
        Args { force: true, .. } => Mode::Force,
        _ => Mode::Update,
    };
    let config = args.config.clone().map_or_else(nearest_config, Ok)?;
    let compilers = cache::folder().unwrap_or_else(|_| "target".into());
    let summary = Project::open(&config, "anywarp ptx")?.run(mode, &compilers)?;
    for warning in &summary.warnings {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    let (files, kernels) = (summary.files, summary.declared);
    let plural = |count| if count == 1 { "" } else { "s" };
    writeln!(
        io::stdout(),
        "up to date: {files} PTX file{}, and {kernels} declared kernel{}",
        plural(files),
        plural(kernels)
    )?;
    Ok(())
}

fn nearest_config() -> Result<PathBuf> {
    let here = env::current_dir()?;
    let mut candidates = here.ancestors().map(|folder| folder.join(CONFIG));
    candidates.find(|file| file.is_file()).with_context(|| {
        format!("there is no {CONFIG} here or in a folder above; `anywarp ptx --help` shows one")
    })
}
