//! Runs the tests of a crate from crates.io, each in a process of its own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::pytest::Environment;
use super::stack::Suite;
use super::verdict::{Outcome, TestResult};

/// Builds and runs a suite of the crate `NAME@VERSION`, whose source is copied into `scratch`.
pub(super) fn run(
    shell: &Shell,
    environment: &Environment<'_>,
    package: &str,
    suite: &Suite,
    anywarp: &Path,
    scratch: &Path,
) -> Result<Vec<TestResult>> {
    let target = xtask::target_dir(shell).join("compat-crates");
    let variables = environment.variables();
    let _folder = shell.push_dir(copy_source(shell, package, scratch)?);
    let messages = cmd!(shell, "cargo test --no-run --locked")
        .args(["--message-format=json-render-diagnostics"])
        .args(&suite.arguments)
        .env("CARGO_TARGET_DIR", target)
        .read()?;

    let mut results = Vec::new();
    for message in messages.lines() {
        let message: Value = serde_json::from_str(message)?;
        let Some(program) = message["executable"].as_str() else {
            continue;
        };
        let listing = cmd!(shell, "{anywarp} exec --allow-no-cuda -- {program} --list")
            .envs(variables.clone())
            .ignore_stderr()
            .read()?;
        for test in listing.lines().filter_map(|it| it.strip_suffix(": test")) {
            let mut result = TestResult {
                test: test.to_owned(),
                outcome: Outcome::Failed,
                report: String::new(),
            };
            if environment.stack.too_slow().all(|slow| slow != test) {
                let output = cmd!(shell, "timeout 300 {anywarp} exec --allow-no-cuda --")
                    .args([program, "--exact", test])
                    .envs(variables.clone())
                    .ignore_status()
                    .output()?;
                let printed = [output.stdout, output.stderr].concat();
                result.report = String::from_utf8_lossy(&printed).into_owned();
                result.outcome = match output.status.success() {
                    true if result.report.contains(" 1 ignored;") => Outcome::Skipped,
                    true => Outcome::Passed,
                    false => Outcome::Failed,
                };
            }
            results.push(result);
        }
    }
    Ok(results)
}

/// Has cargo download the crate, for a package that depends on it, and returns a copy of it.
fn copy_source(shell: &Shell, package: &str, scratch: &Path) -> Result<PathBuf> {
    let (name, version) = package.split_once('@').context("a crate needs a version")?;
    let _folder = shell.push_dir(scratch);
    // A `workspace` table keeps a package out of this repository's workspace.
    let manifest = format!(
        "package.name = 'user'\nlib.path = 'none'\ndependencies.{name} = '={version}'\n[workspace]\n"
    );
    shell.write_file("Cargo.toml", manifest)?;
    let metadata = cmd!(shell, "cargo metadata --quiet --format-version 1").read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let found = packages.find(|it| it["name"] == name && it["version"] == version);
    let manifest = found.and_then(|it| it["manifest_path"].as_str());
    let original = Path::new(manifest.context("cargo did not list the crate")?).with_file_name("");

    let copy = scratch.join(name);
    cmd!(shell, "cp -R {original} {copy}").quiet().run()?;
    let manifest = shell.read_file(copy.join("Cargo.toml"))?;
    shell.write_file(copy.join("Cargo.toml"), manifest + "\n[workspace]\n")?;
    Ok(copy)
}
