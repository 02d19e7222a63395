//! The stage that builds without the CPU device, and for other platforms.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};
use xtask::tools::Tools;

const OTHER_PLATFORMS: [&str; 3] = [
    "--target=aarch64-unknown-linux-gnu",
    "--target=aarch64-apple-darwin",
    "--target=x86_64-pc-windows-msvc",
];

/// The product builds without the CPU device, and the vm builds for other platforms.
pub(super) fn portable(shell: &Shell) -> Result<()> {
    let production = [
        "--locked",
        "-p=anywarp",
        "-p=anywarp-cli",
        "--no-default-features",
    ];
    cmd!(shell, "cargo build {production...}").run()?;
    let packages = cmd!(
        shell,
        "cargo tree {production...} --edges normal --prefix none"
    )
    .read()?;
    ensure!(
        !packages.lines().any(|line| line.starts_with("anywarp-vm ")),
        "the vm is built even without the cpu feature"
    );

    // conda-forge lacks the standard library for some of these, so cargo checks it from its source.
    let target = xtask::target_dir(shell).join("portable");
    let rust = Tools::new(shell)?.rust_with_source()?;
    cmd!(
        shell,
        "{rust}/cargo check --locked -p anywarp-vm -Z build-std=std {OTHER_PLATFORMS...}"
    )
    .envs(unstable_rust(&rust)?)
    .env("CARGO_TARGET_DIR", target)
    .env("RUSTFLAGS", "-D warnings")
    .run()?;
    Ok(())
}

/// The variables with which cargo uses the Rust in the folder `bin`, and allows unstable options.
pub(super) fn unstable_rust(bin: &Path) -> Result<[(&'static str, OsString); 4]> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = [bin.to_owned()].into_iter().chain(env::split_paths(&path));
    Ok([
        ("PATH", env::join_paths(folders)?),
        // `cargo xtask` sets this to the usual Rust's libraries, which have the same names.
        ("LD_LIBRARY_PATH", bin.with_file_name("lib").into()),
        ("CARGO", bin.join("cargo").into()),
        ("RUSTC_BOOTSTRAP", "1".into()),
    ])
}
