//! `anywarp exec`: runs a CUDA program with the CPU device as its driver.

mod child;
mod compilers;
mod loader;
mod summary;
mod suppression_files;

use std::env;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use anyhow::{Context, Result, anyhow, ensure};
use anywarp::CpuSettings;
use anywarp_sys::journal::{self, Suppressions, Tally};

use self::summary::Summary;
use self::suppression_files::SuppressionFiles;
use crate::libraries;

const EXAMPLES: &str = "\
Environment:
  ANYWARP_CHECK         on (default), all (adds uninitialised memory and harmless races) or off
  ANYWARP_SEED          a number that shuffles blocks, warps and streams reproducibly
  ANYWARP_AUTOTUNE      first (default) or all: which of Triton's configurations run
  ANYWARP_CPU_DEVICES   how many devices there are (1); CUDA_VISIBLE_DEVICES picks among them
  ANYWARP_CPU_ARCH      their compute capability (sm_90)
  ANYWARP_CPU_DRIVER    the version of their driver, which refuses newer PTX (13.5)
  ANYWARP_CPU_MEMORY    the memory of each (16GiB)
  ANYWARP_CPU_PLATFORM  linux (default) or wsl

Examples:
  anywarp exec -- ./my-cuda-program --its-option
  anywarp exec --json findings.json -- cargo test
  anywarp exec --suppress known.supp -- ctest
  ANYWARP_CHECK=all ANYWARP_SEED=7 anywarp exec -- python3 kernels.py";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Write the findings to this file, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The exit status if there are findings and the program itself succeeds
    #[arg(long, value_name = "STATUS", default_value_t = 1)]
    error_exitcode: u8,
    /// Leave out the findings that this file lists, one to a line: `kind=race kernel=scan
    /// file=scan.cu line=92`. A .toml file has a `[[suppress]]` table for each
    /// [default: $ANYWARP_SUPPRESS, or else anywarp.toml]
    #[arg(long, value_name = "FILE")]
    suppress: Vec<PathBuf>,
    /// Succeed even if the program never reaches the CPU device
    #[arg(long)]
    allow_no_cuda: bool,
    /// A program that uses CUDA, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Runs the program, and ends as it did unless that would hide a finding, or that nothing was
/// checked.
pub(crate) fn run(args: &Args) -> Result<()> {
    // The driver would refuse a bad setting too, but could only give the program an error code.
    let settings = CpuSettings::from_env()?;
    let scratch = tempfile::TempDir::with_prefix("anywarp-")
        .context("cannot make a temporary folder for the findings; set TMPDIR")?;
    let files = SuppressionFiles::read(&args.suppress, scratch.path())?;
    let program = &args.command[0];
    let arguments = &args.command[1..];
    let folder = libraries::folder()?;
    // Now, so that a bad path costs no run, and an earlier run's file cannot pass for this one's.
    let json = args.json.as_deref().map(create_report).transpose()?;
    let journal = scratch.path().join("journal");
    let tally = fs::write(&journal, "")
        .and_then(|()| Tally::create(&journal))
        .context("cannot make a temporary file for the findings; set TMPDIR")?;

    let mut command = Command::new(program);
    command
        .args(arguments)
        .env(journal::VARIABLE, &journal)
        .env(Suppressions::VARIABLE, env::join_paths(&files.paths)?);
    loader::redirect(&mut command, &folder)?;
    compilers::configure(&mut command);
    let status = match child::run(&mut command) {
        Ok(status) => status,
        Err(error) => {
            drop(scratch);
            let _ = writeln!(
                io::stderr(),
                "error: cannot run {}: {error}",
                program.display()
            );
            // As a shell would.
            process::exit(if error.kind() == io::ErrorKind::NotFound {
                127
            } else {
                126
            })
        }
    };

    let summary = Summary::read(&journal, &tally, &files)?;
    drop(scratch);
    if let Some(mut file) = json {
        // Made text, so that a closed pipe does not pass for success.
        file.write_all(format!("{:#}\n", summary.to_json()).as_bytes())
            .map_err(|error| anyhow!("cannot write the findings: {error}"))?;
    }
    let _ = summary.write(&mut io::stderr().lock(), settings.check);
    if status.success()
        && let Some((code, complaint)) = complaint(args, &summary)
    {
        let program = program.display();
        let _ = writeln!(
            io::stderr(),
            "error: {program} exited with 0, but {complaint}"
        );
        process::exit(code.into());
    }
    child::exit_as(status)
}

/// The status and the reason for failing a run whose program succeeded, if it should fail.
fn complaint(args: &Args, summary: &Summary<'_>) -> Option<(u8, String)> {
    let findings = summary.finding_count();
    if findings > 0 && args.error_exitcode != 0 {
        let complaint = format!("had {}", summary::count(findings, "finding", "findings"));
        return Some((args.error_exitcode, complaint));
    }
    let complaint = "never reached the CPU device, so nothing was checked. It may not use CUDA \
        here, or CUDA_VISIBLE_DEVICES may hide the device, or something may have cleared the \
        environment. If that is fine, give --allow-no-cuda";
    let is_silent = !summary.reached_device && !args.allow_no_cuda;
    is_silent.then(|| (args.error_exitcode.max(1), complaint.to_owned()))
}

/// Creates the file for `--json`. A user who forgets its name gives the program's path instead, so
/// an existing file is replaced only if it looks like JSON.
fn create_report(path: &Path) -> Result<fs::File> {
    let name = path.display();
    let mut first = [b'{'];
    if path.is_file() {
        // An empty or unreadable file leaves the byte as it is.
        let _ = fs::File::open(path).and_then(|mut file| file.read(&mut first));
    }
    ensure!(
        first == *b"{",
        "--json takes the name of a file to write, and {name} exists and is not JSON; remove it or \
         choose another"
    );
    fs::File::create(path).with_context(|| format!("cannot write {name}"))
}
