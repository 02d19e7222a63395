//! The stages that build for other features and platforms.
//!
//! Cargo unifies features over the packages that it is given, so `-p` would usually compile the
//! optimised vm once more. Commands that need that vm say `--workspace`, and share the tests' one.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};
use xtask::dist;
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

/// The `cust` feature links with NVIDIA's stub of libcuda, and runs on our drop-in.
pub(super) fn cust(shell: &Shell) -> Result<()> {
    let _stub = shell.push_env("CUDA_LIBRARY_PATH", stub_for_cust(shell)?);
    lint_feature(shell, "cust")?;
    test_on_drop_in(shell, "cust")?;
    example_on_drop_in(shell, "cust")
}

pub(super) fn cudarc(shell: &Shell) -> Result<()> {
    lint_feature(shell, "cudarc")?;
    test_on_drop_in(shell, "cudarc")?;
    example_on_drop_in(shell, "cudarc")
}

/// candle and its dependencies are slow to build, so this builds them once, and runs no lints.
pub(super) fn candle(shell: &Shell) -> Result<()> {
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

    let _settings = [
        shell.push_env("CUDA_ROOT", toolkit),
        shell.push_env("NVCC", shell.current_dir().join("ci/nvcc-for-candle")),
        shell.push_env("CUDA_COMPUTE_CAP", "80"),
        shell.push_env("CUDARC_CUDA_VERSION", "13000"),
        shell.push_env("LIBRARY_PATH", env::join_paths(libraries)?),
    ];
    example_on_drop_in(shell, "candle")
}

fn lint_feature(shell: &Shell, feature: &str) -> Result<()> {
    let package = ["--locked", "-p=anywarp", "--features", feature];
    cmd!(
        shell,
        "cargo clippy {package...} --all-targets -- -D warnings"
    )
    .run()?;
    cmd!(shell, "cargo doc {package...} -p anywarp-runtime --no-deps")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;
    Ok(())
}

/// Runs the test that has a feature's name, under `exec`.
fn test_on_drop_in(shell: &Shell, feature: &str) -> Result<()> {
    let anywarp = dist::build(shell)?.join("bin/anywarp");
    let runner = serde_json::to_string(&[anywarp.as_path(), "exec".as_ref(), "--".as_ref()])?;
    let on_drop_in = format!("target.'cfg(all())'.runner = {runner}");
    cmd!(shell, "cargo --config {on_drop_in} test --test {feature}")
        .args(workspace_with(feature))
        .run()?;
    Ok(())
}

/// Runs the example `with_FEATURE` under `exec`.
fn example_on_drop_in(shell: &Shell, feature: &str) -> Result<()> {
    let anywarp = dist::build(shell)?.join("bin/anywarp");
    cmd!(shell, "cargo build --example with_{feature}")
        .args(workspace_with(feature))
        .run()?;
    let examples = xtask::target_dir(shell).join("debug/examples");
    cmd!(shell, "{anywarp} exec -- {examples}/with_{feature}").run()?;
    Ok(())
}

fn workspace_with(feature: &str) -> [String; 3] {
    let features = format!("--features=anywarp/{feature}");
    ["--locked".into(), "--workspace".into(), features]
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
