//! `cargo xtask bundle`: one archive that tests and benchmarks a GPU machine that has no cargo.
//!
//! The tests are the debug build's, so after `cargo test` they need no build. Every program holds
//! a copy of the vm and the runtime. So nothing inside the archive is compressed by itself, and the
//! whole is compressed with a window that is wide enough to store those copies once.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};
use xtask::dist;
use xtask::tools::Tools;

/// A bundle is copied to a rented machine for every run, so it must stay small.
const MAX_BYTES: u64 = 48 << 20;

const BENCHMARKS: &str = "crates/anywarp-bench/src/bin";

const XZ_OPTIONS: &str = "-T1 --lzma2=preset=3,dict=256MiB";

/// What a bundle has, besides the sources and an install prefix.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Contents {
    Tests,
    TestsAndBenchmarks,
}

/// Builds `target/bundle.tar.xz`.
pub(crate) fn run(shell: &Shell, contents: Contents) -> Result<()> {
    let target = xtask::target_dir(shell);
    let folder = target.join("bundle");
    shell.remove_path(&folder)?;
    let bin = shell.create_dir(folder.join("bin"))?;

    let prefix = dist::under_test(shell)?;
    cmd!(shell, "cp -R -P {prefix} {folder}/dist").run()?;
    if contents == Contents::TestsAndBenchmarks {
        add_benchmarks(shell, &bin)?;
    }
    let nextest = Tools::new(shell)?.nextest()?;
    add_tests(shell, &nextest, &folder)?;
    shell.copy_file(nextest, &bin)?;
    cmd!(shell, "find {folder} -type f -perm -u+x -size +1M")
        .args(["-exec", "strip", "{}", "+"])
        .run()?;

    // Tests read their data from the sources, and nextest its configuration.
    xtask::copy_sources(shell, &folder.join("source"))?;
    shell.copy_file("ci/gpu.sh", folder.join("run.sh"))?;

    let archive = target.join("bundle.tar.xz");
    cmd!(shell, "tar --sort=name -cJf {archive} -C {target} bundle")
        .env("XZ_OPT", XZ_OPTIONS)
        .run()?;
    let bytes = fs::metadata(&archive)?.len();
    let summary = format!(
        "{} ({:.1} MiB)",
        archive.display(),
        bytes as f64 / 1048576.0
    );
    ensure!(
        bytes <= MAX_BYTES,
        "{summary} is over {} MiB",
        MAX_BYTES >> 20
    );
    println!("built {summary}");
    Ok(())
}

fn add_benchmarks(shell: &Shell, bin: &Path) -> Result<()> {
    cmd!(shell, "cargo build --release -p anywarp-bench --bins").run()?;
    let built = xtask::target_dir(shell).join("release");
    for source in shell.read_dir(BENCHMARKS)? {
        let name = source.file_stem().context("a benchmark has no name")?;
        shell.copy_file(built.join(name), bin)?;
    }
    Ok(())
}

/// Fills `folder/target` with the programs that have GPU-tagged tests, and with nextest's list of them.
fn add_tests(shell: &Shell, nextest: &Path, folder: &Path) -> Result<()> {
    let programs = programs_with_gpu_tests(shell, nextest)?;
    let filters = programs.iter().map(|id| format!("-E=binary_id(={id})"));
    let scratch = shell.create_temp_dir()?;
    let archive = scratch.path().join("tests.tar.zst");
    cmd!(shell, "{nextest} nextest archive --workspace {filters...}")
        .args(["--zstd-level=1", "--archive-file"])
        .arg(&archive)
        .run()?;
    // Listing the archive is nextest's way to unpack it.
    cmd!(shell, "{nextest} nextest list --list-type binaries-only")
        .args(["--archive-file".as_ref(), archive.as_path()])
        .args(["--extract-to".as_ref(), folder])
        .ignore_stdout()
        .run()?;

    // The tests use the install prefix's command and libraries, so the debug build's can go.
    let debug = folder.join("target/debug");
    cmd!(shell, "find {debug}/deps -name '*.so' -delete").run()?;
    cmd!(shell, "ln -sf ../../dist/bin/anywarp {debug}").run()?;
    Ok(())
}

/// The ids of the test programs in which nextest's profile `gpu` finds a test.
fn programs_with_gpu_tests(shell: &Shell, nextest: &Path) -> Result<Vec<String>> {
    let listing = cmd!(shell, "{nextest} nextest list --workspace --profile gpu")
        .args(["--run-ignored=all", "--message-format=json"])
        .read()?;
    let listing: Value = serde_json::from_str(&listing)?;
    let suites = listing["rust-suites"].as_object();
    let has_match = |suite: &Value| {
        let mut tests = suite["testcases"].as_object().into_iter().flatten();
        tests.any(|(_, test)| test["filter-match"]["status"] == "matches")
    };
    let suites = suites.context("nextest has listed no programs")?.iter();
    Ok(suites
        .filter(|(_, suite)| has_match(suite))
        .map(|(id, _)| id.clone())
        .collect())
}
