//! Unmodified programs on other people's bindings run on the drop-in driver, with every check on.

use anyhow::Result;
use xshell::cmd;

use crate::harness::{Harness, Outcome};

const CLIENTS: &str = "crates/anywarp-dropin/clients";

#[test]
#[ignore = "needs to download and build cust"]
fn cust() -> Result<()> {
    run_rust_client("on_cust")
}

#[test]
#[ignore = "needs to download and build cudarc"]
fn cudarc() -> Result<()> {
    run_rust_client("on_cudarc")
}

#[test]
#[ignore = "needs Python's cuda-bindings"]
fn cuda_bindings() -> Result<()> {
    let harness = Harness::new()?;
    harness
        .exec(harness.tools()?.python_with_cuda_bindings()?)
        .arg(harness.source(CLIENTS).join("on_cuda_bindings.py"))
        .env("ANYWARP_CHECK", "all")
        .succeeds()?;
    Ok(())
}

fn run_rust_client(name: &str) -> Result<()> {
    let harness = Harness::new()?;
    let workspace = &harness.workspace;
    let target = xtask::target_dir(workspace).join("clients");
    let _lock = xtask::lock(workspace, &target)?;

    // cust's build wants a folder with lib64/libcuda.so, and the drop-in serves for linking too.
    // Cargo remembers that folder, so it cannot be the scratch folder.
    let prefix = &harness.prefix;
    cmd!(workspace, "ln -sfn {prefix}/lib/anywarp/cpu {target}/lib64").succeeds()?;
    cmd!(
        workspace,
        "cargo build --locked --manifest-path {CLIENTS}/Cargo.toml --bin {name}"
    )
    .env("CARGO_TARGET_DIR", &target)
    .env("CUDA_LIBRARY_PATH", &target)
    .succeeds()?;
    harness
        .exec(target.join("debug").join(name))
        .env("ANYWARP_CHECK", "all")
        .succeeds()?;
    Ok(())
}
