//! `cargo xtask bundle`: one archive that tests and benchmarks a GPU machine that has no cargo.

use std::fs;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};
use xtask::dist;
use xtask::tools::Tools;

/// A bundle is copied to a rented machine for every run, so it must stay small.
const MAX_BYTES: u64 = 60 << 20;

const BENCHMARKS: &str = "crates/anywarp-bench/src/bin";

/// GPU-tagged tests are all in the integration-test binaries, which are named `it`, `ops` and `system`.
const TESTS: [&str; 6] = [
    "--release",
    "--workspace",
    "--exclude=xtask",
    "--test=it",
    "--test=ops",
    "--test=system",
];

/// Each test binary holds a copy of the vm. From this level on, zstd looks far enough back to
/// store what they have in common only once.
const ZSTD_LEVEL: &str = "20";

/// Builds `target/bundle.tar.gz`.
pub(crate) fn run(shell: &Shell) -> Result<()> {
    let target = xtask::target_dir(shell);
    let folder = target.join("bundle");
    shell.remove_path(&folder)?;
    let bin = shell.create_dir(folder.join("bin"))?;

    // Another set of packages would unify other features, and so compile the vm all over again.
    cmd!(shell, "cargo build {TESTS...} --lib --bins")
        .envs(dist::NO_EMBEDDING)
        .run()?;
    let dist = dist::assemble(shell)?;
    cmd!(shell, "cp -R -P {dist} {folder}").run()?;

    for source in shell.read_dir(BENCHMARKS)? {
        let name = source.file_stem().context("a benchmark has no name")?;
        shell.copy_file(target.join("release").join(name), &bin)?;
    }

    let tests = folder.join("tests.tar.zst");
    let nextest = Tools::new(shell)?.nextest()?;
    cmd!(
        shell,
        "{nextest} nextest archive {TESTS...} --zstd-level {ZSTD_LEVEL}"
    )
    .arg("--archive-file")
    .arg(tests)
    .envs(dist::NO_EMBEDDING)
    .run()?;
    shell.copy_file(nextest, &bin)?;
    shell.copy_file("ci/gpu.sh", folder.join("run.sh"))?;

    // Tests read their data from the sources, and nextest its configuration.
    xtask::copy_sources(shell, &folder.join("source"))?;

    let archive = target.join("bundle.tar.gz");
    cmd!(shell, "tar -czf {archive} -C {target} bundle").run()?;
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
