//! The stages that read the sources and run nothing.

use anyhow::Result;
use xshell::{Shell, cmd};
use xtask::tools::Tools;

use crate::{chart, ptx};

/// clippy and rustdoc take the same features, so that they check each dependency only once. The
/// Python package is empty without its feature.
const WORKSPACE: [&str; 3] = [
    "--locked",
    "--workspace",
    "--features=anywarp-python/extension",
];

/// Packages that are kept out of the workspace, so that its builds never need their dependencies.
const OTHER_MANIFESTS: [&str; 2] = [
    "crates/anywarp-dropin/clients/Cargo.toml",
    "crates/anywarp-vm/fuzz/Cargo.toml",
];

pub(super) fn rust(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    ptx::run(shell, ptx::Mode::Check)?;
    chart::check(shell)?;
    cmd!(shell, "cargo clippy {WORKSPACE...} --all-targets")
        .args(["--", "-D", "warnings"])
        .run()?;
    cmd!(shell, "cargo doc {WORKSPACE...} --no-deps")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;

    let _stub = shell.push_env("CUDA_LIBRARY_PATH", super::bridges::stub_for_cust(shell)?);
    let _target = shell.push_env("CARGO_TARGET_DIR", xtask::target_dir(shell));
    for manifest in OTHER_MANIFESTS {
        cmd!(shell, "cargo fmt --check --manifest-path {manifest}").run()?;
        cmd!(
            shell,
            "cargo clippy --manifest-path {manifest} -- -D warnings"
        )
        .run()?;
    }
    Ok(())
}

pub(super) fn python(shell: &Shell) -> Result<()> {
    let python = Tools::new(shell)?.python_with_linters()?;
    let files = cmd!(shell, "git ls-files -z '*.py' '*.pyi'").read()?;
    let files: &[&str] = &Vec::from_iter(files.split_terminator('\0'));
    cmd!(shell, "{python} -m ruff check {files...}").run()?;
    cmd!(shell, "{python} -m ruff format --check {files...}").run()?;
    cmd!(shell, "{python} -m mypy {files...}").run()?;
    Ok(())
}
