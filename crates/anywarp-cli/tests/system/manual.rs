//! The manual's `sh` blocks run as they are written, each page's in a copy of the workspace.

use std::env;
use std::path::PathBuf;

use anyhow::{Result, bail};
use xshell::cmd;

use crate::harness::{Harness, Outcome};

/// Commands that the tests of `install` or of `anywarp-llama`, or the stages of CI themselves, run.
const RUN_ELSEWHERE: [&str; 4] = [
    "cargo install ",
    "cargo run --release --example llama ",
    "cargo test",
    "cargo xtask dist",
];

#[test]
#[ignore = "needs bash and a git checkout"]
fn readme() -> Result<()> {
    follow(&Harness::new()?, "README.md", ".")
}

#[test]
#[ignore = "needs bash and a git checkout"]
fn cli() -> Result<()> {
    follow(&Harness::new()?, "docs/cli.md", ".")
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn cuda_programs() -> Result<()> {
    let harness = Harness::new()?;
    let tools = harness.tools()?;
    let toolkit = tools.nvcc12()?;
    harness.shell.set_var("CUDACXX", toolkit.join("bin/nvcc"));
    harness.shell.set_var("CUDA_PATH", toolkit);
    prepend_to_path(&harness, tools.cmake()?)?;
    follow(
        &harness,
        "docs/cuda-programs.md",
        crate::cuda_programs::PROGRAMS,
    )
}

#[test]
#[ignore = "needs the nvcc versions that build the checked-in PTX"]
fn maintaining() -> Result<()> {
    follow(&Harness::new()?, "docs/maintaining.md", ".")
}

/// Runs the page's commands as one script, starting in `folder` of the copy.
fn follow(harness: &Harness, page: &str, folder: &str) -> Result<()> {
    let blocks = harness.code_blocks(page, "sh")?;
    assert!(!blocks.is_empty(), "{page} has no `sh` block");
    let mut script = String::new();
    for line in blocks.iter().flat_map(|block| block.code.lines()) {
        script += &without_rebuilding(harness, line)?;
        script.push('\n');
    }

    let copy = harness.shell.current_dir();
    xtask::copy_sources(&harness.workspace, &copy)?;
    prepend_to_path(harness, harness.prefix.join("bin"))?;
    harness.shell.change_dir(folder);
    cmd!(harness.shell, "bash -euxo pipefail -c {script}")
        .env("COPY", copy)
        .env("CARGO_TARGET_DIR", xtask::target_dir(&harness.workspace))
        .succeeds()?;
    Ok(())
}

/// Cargo would build everything again in the copy. So this turns a line that calls cargo into one
/// that runs the same program from the workspace's own build, and leaves any other line as it is.
fn without_rebuilding(harness: &Harness, line: &str) -> Result<String> {
    let workspace = &harness.workspace;
    if !line.starts_with("cargo ") {
        Ok(line.to_owned())
    } else if RUN_ELSEWHERE.iter().any(|start| line.starts_with(start)) {
        Ok(String::new())
    } else if let Some(arguments) = line.strip_prefix("cargo run --release -- ") {
        Ok(format!("anywarp {arguments}"))
    } else if let Some(rest) = line.strip_prefix("cargo run -p anywarp --example ") {
        let name = rest.split(' ').next().unwrap_or(rest);
        // With the whole workspace's features, this shares the tests' build.
        cmd!(
            workspace,
            "cargo build --locked --workspace --example {name}"
        )
        .succeeds()?;
        Ok(format!(r#""$CARGO_TARGET_DIR"/debug/examples/{rest}"#))
    } else if let Some(arguments) = line.strip_prefix("cargo xtask ") {
        cmd!(workspace, "cargo build --locked -p xtask").succeeds()?;
        Ok(format!(
            r#"CARGO_MANIFEST_DIR="$COPY/xtask" "$CARGO_TARGET_DIR"/debug/xtask {arguments}"#
        ))
    } else {
        bail!("teach {} to run `{line}`", file!())
    }
}

fn prepend_to_path(harness: &Harness, folder: PathBuf) -> Result<()> {
    let path = harness.shell.var_os("PATH").unwrap_or_default();
    let folders = [folder].into_iter().chain(env::split_paths(&path));
    harness.shell.set_var("PATH", env::join_paths(folders)?);
    Ok(())
}
