//! Maintainers' commands, run as `cargo xtask COMMAND`. No user's build needs them.

mod bundle;
mod chart;
mod ci;
mod compat;
mod ptx;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use xshell::Shell;
use xtask::dist;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

Commands:
  ci [STAGE]      Run all of CI, or one stage of it; `ci --help` lists the stages
  compat [STACK]  Run other projects' tests on the CPU device; the stacks are in ci/compat
  ptx             Compile what is stale in cuda-src/kernels.toml
  ptx --force     Compile all of it
  ptx --check     Fail if any PTX file is stale or edited; needs no nvcc
  dist            Build the command and the C libraries into target/dist
  bundle          Pack tests, benchmarks and dist for a GPU machine that has no cargo
  bundle --tests  The same without the benchmarks, which need a build of their own
  chart           Draw the first table of docs/performance.md; with --check, fail if that is due";

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();

    let shell = Shell::new()?;
    shell.change_dir(workspace_root()?);
    match arguments[..] {
        ["ptx"] => ptx::run(&shell, ptx::Mode::Update),
        ["ptx", "--force"] => ptx::run(&shell, ptx::Mode::Force),
        ["ptx", "--check"] => ptx::run(&shell, ptx::Mode::Check),
        ["ci", ref arguments @ ..] => ci::run(&shell, arguments),
        ["compat", ref stacks @ ..] => compat::run(&shell, stacks, compat::Extent::Full),
        ["dist"] => dist::build(&shell).map(drop),
        ["bundle"] => bundle::run(&shell, bundle::Contents::TestsAndBenchmarks),
        ["bundle", "--tests"] => bundle::run(&shell, bundle::Contents::Tests),
        ["chart"] => chart::draw(&shell),
        ["chart", "--check"] => chart::check(&shell),
        [] | ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("unknown command `{}`\n\n{USAGE}", arguments.join(" ")),
    }
}

fn workspace_root() -> Result<PathBuf> {
    let package = env::var_os("CARGO_MANIFEST_DIR").context("run this as `cargo xtask`")?;
    Ok(PathBuf::from(package).join("..").canonicalize()?)
}
