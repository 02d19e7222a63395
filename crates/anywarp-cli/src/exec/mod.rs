//! `anywarp exec`: runs a CUDA program with the CPU device as its driver.

mod child;
mod dependencies;

use std::env;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use anyhow::{Context, Result, anyhow, bail, ensure};
use anywarp::CpuSettings;
use serde_json::{Value, json};

use self::dependencies::Dependencies;
use crate::libraries;

const EXAMPLES: &str = "\
Environment:
  ANYWARP_CHECK         on (default), all (adds uninitialised memory) or off
  ANYWARP_SEED          a number that shuffles blocks, warps and streams reproducibly
  ANYWARP_CPU_DEVICES   how many devices there are (1); CUDA_VISIBLE_DEVICES picks among them
  ANYWARP_CPU_ARCH      their compute capability (sm_90)
  ANYWARP_CPU_MEMORY    the memory of each (16GiB)
  ANYWARP_CPU_PLATFORM  linux (default) or wsl

Examples:
  anywarp exec -- ./my-cuda-program --its-option
  anywarp exec --json findings.json -- cargo test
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
    /// A program that uses CUDA, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Runs the program, and ends as it did unless that would hide a finding.
pub(crate) fn run(args: &Args) -> Result<()> {
    // The driver would refuse a bad setting too, but could only give the program an error code.
    CpuSettings::from_env()?;
    let program = &args.command[0];
    let arguments = &args.command[1..];
    let dependencies = Dependencies::of(program);
    dependencies.check(program)?;
    let folder = libraries::folder()?;
    // Now, so that a bad path costs no run, and an earlier run's file cannot pass for this one's.
    let json = args.json.as_deref().map(create_report).transpose()?;
    let journal = tempfile::NamedTempFile::with_prefix("anywarp-")
        .context("cannot make a temporary file for the findings; set TMPDIR")?;

    let mut command = Command::new(program);
    command
        .args(arguments)
        .env(anywarp_sys::journal::VARIABLE, journal.path());
    prepend(&mut command, "LD_LIBRARY_PATH", [folder.clone()], ":;$")?;
    let preloaded = dependencies
        .to_preload()
        .map(|library| folder.join(library));
    prepend(&mut command, "LD_PRELOAD", preloaded, ": $")?;
    let status = match child::run(&mut command) {
        Ok(status) => status,
        Err(error) => {
            drop(journal);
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

    let findings = read_findings(journal)?;
    if let Some(mut file) = json {
        let report = json!({ "findings": findings });
        // Made text, so that a closed pipe does not pass for success.
        file.write_all(format!("{report:#}\n").as_bytes())
            .map_err(|error| anyhow!("cannot write the findings: {error}"))?;
    }
    if status.success() && !findings.is_empty() && args.error_exitcode != 0 {
        let program = program.display();
        let count = findings.len();
        let plural = if count == 1 { "" } else { "s" };
        let _ = writeln!(
            io::stderr(),
            "error: {program} exited with 0, but had {count} finding{plural}"
        );
        process::exit(args.error_exitcode.into());
    }
    child::exit_as(status)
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

/// Reads the records of the [journal](anywarp_sys::journal), which have the form of the report.
fn read_findings(journal: tempfile::NamedTempFile) -> Result<Vec<Value>> {
    let records = serde_json::Deserializer::from_reader(io::BufReader::new(journal)).into_iter();
    let findings: serde_json::Result<_> = records.collect();
    findings.context("cannot read the findings")
}

/// Puts `paths` at the front of one of the loader's lists, in which it gives meaning to `special`.
fn prepend(
    command: &mut Command,
    variable: &str,
    paths: impl IntoIterator<Item = PathBuf>,
    special: &str,
) -> Result<()> {
    let mut entries = Vec::new();
    for path in paths {
        let name = path.to_string_lossy();
        if let Some(character) = name.chars().find(|&it| special.contains(it)) {
            bail!("{variable} cannot hold {name}, because its name has a `{character}`; move it");
        }
        entries.push(path.into_os_string());
    }
    if !entries.is_empty() {
        // An empty entry would mean the working folder.
        entries.extend(env::var_os(variable).filter(|rest| !rest.is_empty()));
        command.env(variable, entries.join(":".as_ref()));
    }
    Ok(())
}
