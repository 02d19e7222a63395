//! The stages that build the Python package as a user would, and test what that installs.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};
use xtask::tools::Tools;

const PACKAGE: &str = "./crates/anywarp-python";

pub(super) fn test(shell: &Shell, arguments: &[&str]) -> Result<()> {
    pytest(shell, PACKAGE, None, arguments)
}

/// These tests have a process of their own, because importing an engine changes PyTorch.
pub(super) fn test_with_engines(shell: &Shell, arguments: &[&str]) -> Result<()> {
    let engines = Tools::new(shell)?.engines()?;
    let tests = format!("{PACKAGE}/tests/engines");
    pytest(shell, &tests, Some(&engines), arguments)
}

fn pytest(shell: &Shell, tests: &str, packages: Option<&Path>, arguments: &[&str]) -> Result<()> {
    let tools = Tools::new(shell)?;
    let python = tools.python_with_transformers()?;
    let site = install(shell, &python)?;
    let python_path = env::join_paths([site.as_path()].into_iter().chain(packages))?;

    let path = env::var_os("PATH").unwrap_or_default();
    let folders = [site.join("bin")]
        .into_iter()
        .chain(env::split_paths(&path));
    let bytecode = xtask::target_dir(shell).join("pycache");
    cmd!(shell, "{python} -m pytest {tests} {arguments...}")
        .env("PATH", env::join_paths(folders)?)
        .env("PYTHONPATH", python_path)
        .env("PYTHONPYCACHEPREFIX", bytecode)
        .env_remove("PYTHONDONTWRITEBYTECODE")
        .env("CUDA_PATH", tools.nvcc12()?)
        .env("ANYWARP_DEVICE", "cpu")
        .run()?;
    Ok(())
}

/// Installs the package in a folder of its own, so that the tools stay as they are.
fn install(shell: &Shell, python: &Path) -> Result<PathBuf> {
    let target = xtask::target_dir(shell);
    let site = target.join("wheel");
    shell.remove_path(&site)?;
    cmd!(
        shell,
        "{python} -m pip install --quiet --target {site} {PACKAGE}"
    )
    // An unoptimised build is several times quicker to make. The `install` tests make one too.
    .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
    .env("CARGO_TARGET_DIR", target.join("install"))
    .env_remove("ANYWARP_EMBED_DRIVER")
    .env("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    .env("PIP_ROOT_USER_ACTION", "ignore")
    .run()?;
    Ok(site)
}
