//! The stage for the features that join anywarp to cust, cudarc and candle. Those libraries need a
//! `libcuda.so.1`, so their programs run under `anywarp exec`.
//!
//! Cargo unifies features over the packages that it is given, and compiles the optimised vm once
//! more if that changes any of the vm's dependencies. cust and cudarc change none, so they are built
//! with `--workspace`, and share the tests' vm. candle changes some, so it is built with no vm.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};
use xtask::dist;
use xtask::tools::Tools;

const WITHOUT_CANDLE: [&str; 3] = [
    "--locked",
    "--workspace",
    "--features=anywarp/cust,anywarp/cudarc",
];

const WITH_CANDLE: [&str; 3] = ["--locked", "-p=anywarp", "--no-default-features"];

pub(super) fn test(shell: &Shell) -> Result<()> {
    let anywarp = dist::under_test(shell)?.join("bin/anywarp");
    let _stub = shell.push_env("CUDA_LIBRARY_PATH", stub_for_cust(shell)?);
    cust_and_cudarc(shell, &anywarp)?;
    candle(shell, &anywarp)
}

/// There is no toolkit here, so cudarc loads the driver at run time.
fn cust_and_cudarc(shell: &Shell, anywarp: &Path) -> Result<()> {
    let runner = serde_json::to_string(&[anywarp, "exec".as_ref(), "--".as_ref()])?;
    let on_drop_in = format!("target.'cfg(all())'.runner = {runner}");
    cmd!(
        shell,
        "cargo --config {on_drop_in} test {WITHOUT_CANDLE...}"
    )
    .args(["--test=cust", "--test=cudarc"])
    .run()?;
    run_example(shell, anywarp, "with_cust", &WITHOUT_CANDLE)?;
    run_example(shell, anywarp, "with_cudarc", &WITHOUT_CANDLE)
}

/// This lints all three features, since candle's dependencies include most of the others'.
fn candle(shell: &Shell, anywarp: &Path) -> Result<()> {
    let _settings = candle_settings(shell)?.map(|(name, value)| shell.push_env(name, value));
    let options: &[&str] = &[&WITH_CANDLE[..], &["--features=candle,cust,ops"]].concat();
    let targets = ["--lib", "--examples", "--test=cust", "--test=cudarc"];
    cmd!(
        shell,
        "cargo clippy {options...} {targets...} -- -D warnings"
    )
    .run()?;
    cmd!(shell, "cargo doc {WITH_CANDLE...} -p anywarp-runtime")
        .args(["--features=anywarp/candle,anywarp/cust", "--no-deps"])
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;
    run_example(shell, anywarp, "with_candle", options)
}

fn run_example(shell: &Shell, anywarp: &Path, name: &str, options: &[&str]) -> Result<()> {
    cmd!(shell, "cargo build {options...} --example {name}").run()?;
    let examples = xtask::target_dir(shell).join("debug/examples");
    Ok(cmd!(shell, "{anywarp} exec -- {examples}/{name}").run()?)
}

/// The variables with which candle builds on a machine that has no GPU.
fn candle_settings(shell: &Shell) -> Result<[(&'static str, OsString); 5]> {
    let tools = Tools::new(shell)?;
    let toolkit = tools.nvcc13()?;
    // The linker wants a file for each library that cudarc names, though the example has no use for NVRTC.
    let links = shell.create_dir(xtask::target_dir(shell).join("links-for-candle"))?;
    shell.write_file(
        links.join("libnvrtc.so"),
        "/* A linker script with no inputs. */",
    )?;
    cmd!(
        shell,
        "ln -sf {toolkit}/lib/libcudart.so.13 {links}/libcudart.so"
    )
    .quiet()
    .run()?;
    let libraries = [
        links,
        tools.driver_stub()?,
        tools.math_stubs13()?.join("lib/stubs"),
    ];
    let nvcc = shell.current_dir().join("ci/nvcc-for-candle");
    Ok([
        ("CUDA_ROOT", toolkit.into()),
        ("NVCC", nvcc.into()),
        ("CUDA_COMPUTE_CAP", "80".into()),
        ("CUDARC_CUDA_VERSION", "13000".into()),
        ("LIBRARY_PATH", env::join_paths(libraries)?),
    ])
}

/// A folder with `lib64/libcuda.so`, which cust's build script wants in `CUDA_LIBRARY_PATH`.
pub(super) fn stub_for_cust(shell: &Shell) -> Result<PathBuf> {
    let stubs = Tools::new(shell)?.driver_stub()?;
    let folder = shell.create_dir(xtask::target_dir(shell).join("stub-for-cust"))?;
    cmd!(shell, "ln -sfn {stubs} {folder}/lib64")
        .quiet()
        .run()?;
    Ok(folder)
}
