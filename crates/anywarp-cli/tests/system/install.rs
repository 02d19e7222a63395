//! Each way to install gives a command that converts a cache, and builds and runs a CUDA program.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Cmd, cmd};

use crate::c_programs;
use crate::cuda_programs::PROGRAMS;
use crate::harness::{Harness, Outcome};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// This installs what is committed at `HEAD`.
#[test]
#[ignore = "needs nvcc, and builds the command again"]
fn from_git() -> Result<()> {
    let harness = Harness::new()?;
    let url = format!("file://{}", harness.workspace.current_dir().display());
    install_and_use(harness, &["--git", &url, "anywarp-cli"])
}

#[test]
#[ignore = "needs nvcc, and builds the command again"]
fn from_a_path() -> Result<()> {
    let harness = Harness::new()?;
    let package = harness.source("crates/anywarp-cli");
    install_and_use(
        harness,
        &["--path", package.to_str().context("the path is not UTF-8")?],
    )
}

#[test]
#[ignore = "needs nvcc, and builds the command again"]
fn from_a_registry() -> Result<()> {
    let harness = Harness::new()?;
    publish(&harness)?;
    install_and_use(harness, &["anywarp-cli"])
}

/// Every package builds, and a new crate runs the README's kernel with cargo's own debug profile.
#[test]
#[ignore = "needs a git checkout, and builds every package again"]
fn a_new_crate_uses_the_packages() -> Result<()> {
    let harness = Harness::new()?;
    let shell = &harness.shell;
    let packages = publish(&harness)?;
    shell.change_dir(shell.create_dir("new")?);
    shell.write_file("Cargo.toml", "[workspace]\nresolver = '3'\n")?;

    let kernel = &harness.code_blocks("README.md", "rust")?[0];
    new_crate(
        &harness,
        "first-kernel",
        &["anywarp".to_owned()],
        &kernel.code,
    )?;
    new_crate(&harness, "everything", &packages, "fn main() {}")?;
    cmd!(
        shell,
        "cargo build --config profile.dev.debug=false --target-dir target"
    )
    .env("CARGO_INCREMENTAL", "0")
    .succeeds()?;
    cmd!(shell, "target/debug/first-kernel").succeeds()?;
    Ok(())
}

#[test]
#[ignore = "needs nvcc and pkg-config"]
fn a_moved_dist() -> Result<()> {
    let mut harness = Harness::new()?;
    let original = harness.prefix.clone();
    cmd!(harness.shell, "cp -R {original} moved").succeeds()?;
    harness.prefix = harness.shell.current_dir().join("moved");
    use_command(&harness, &harness.prefix)?;

    let shell = &harness.shell;
    let pkg_config = harness.tools()?.pkg_config()?;
    shell.set_var("PKG_CONFIG_PATH", "moved/lib/pkgconfig");
    cmd!(shell, "{pkg_config} --exact-version {VERSION} anywarp").succeeds()?;
    for (package, program) in [("anywarp", "flows"), (c_programs::CCCL, "cccl_3_4")] {
        let flags = cmd!(shell, "{pkg_config} --cflags --libs {package}").succeeds()?;
        let flags: Vec<String> = flags.split_whitespace().map(String::from).collect();
        c_programs::build(&harness, &["cc"], program, &flags)?;
        harness.exec("./program").succeeds()?;
    }

    // A command that is parted from its libraries says so.
    shell.remove_path("moved/lib")?;
    harness
        .exec("true")
        .fails_with("keep that folder's `lib` beside its `bin`")
}

/// Runs `cargo install` with these arguments, and tries the command that it installs.
fn install_and_use(mut harness: Harness, source: &[&str]) -> Result<()> {
    let shell = &harness.shell;
    let target = xtask::target_dir(&harness.workspace).join("install");
    let lock = xtask::lock(shell, &target)?;
    cmd!(
        shell,
        "cargo install --locked {source...} --root installed --target-dir {target}"
    )
    // An unoptimised build is several times quicker to make.
    .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
    .env_remove("ANYWARP_EMBED_DRIVER")
    .succeeds()?;
    drop(lock);

    harness.prefix = shell.current_dir().join("installed");
    // The libraries come out of the command itself.
    use_command(&harness, &shell.current_dir().join("cache/anywarp"))
}

/// Uses the command in `harness`, which must find its libraries somewhere under `libraries`.
fn use_command(harness: &Harness, libraries: &Path) -> Result<()> {
    let shell = &harness.shell;
    // A cache that goes to three ranks and back is unchanged.
    convert(
        harness,
        &harness.sample(),
        "--to layers --out direct.safetensors",
    )
    .succeeds()?;
    convert(
        harness,
        &harness.sample(),
        "--to universal --tp 3 --out blocks",
    )
    .succeeds()?;
    convert(
        harness,
        "blocks".as_ref(),
        "--to layers --out restored.safetensors",
    )
    .succeeds()?;
    cmd!(shell, "cmp direct.safetensors restored.safetensors").succeeds()?;

    let source = harness.source(PROGRAMS).join("fir_symbols.cu");
    let toolkit = harness.tools()?.nvcc12()?;
    harness
        .cc(&toolkit)
        .arg(source)
        .args(["-o", "fir"])
        .succeeds()?;
    let printed = harness.exec("./fir").succeeds()?;
    harness.assert_same_text(&printed, &format!("{PROGRAMS}/fir_symbols.expected"))?;

    let anywarp = harness.anywarp();
    let printenv = cmd!(
        harness.shell,
        "{anywarp} exec --allow-no-cuda printenv LD_LIBRARY_PATH"
    );
    let folder = printenv.env_remove("LD_LIBRARY_PATH").succeeds()?;
    let folder = Path::new(folder.trim_end());
    assert!(folder.starts_with(libraries), "{}", folder.display());
    for name in [
        "anywarp_audit.so",
        "anywarp_math.so",
        "cublas.so",
        "cublas.so.12",
        "cublasLt.so",
        "cublasLt.so.12",
        "curand.so",
        "cuda.so",
        "cuda.so.1",
        "cudart.so",
        "cudart.so.12",
        "cudart.so.13",
    ] {
        assert!(folder.join(format!("lib{name}")).is_file(), "lib{name}");
    }
    Ok(())
}

fn convert<'a>(harness: &'a Harness, input: &Path, options: &str) -> Cmd<'a> {
    let anywarp = harness.anywarp();
    cmd!(harness.shell, "{anywarp} kv convert {input}").args(options.split(' '))
}

/// Makes a folder stand in for crates.io in `harness.shell`. It holds what `cargo package` builds,
/// and the other crates that those need. Returns the names of our packages.
fn publish(harness: &Harness) -> Result<Vec<String>> {
    let Harness {
        shell, workspace, ..
    } = harness;
    let scratch = shell.current_dir();
    let registry = scratch.join("registry");
    cmd!(workspace, "cargo vendor --locked {registry}").succeeds()?;
    cmd!(
        workspace,
        "cargo package --locked --workspace --allow-dirty --no-verify"
    )
    // It is not published, and cargo cannot package it, since its dependency is not either.
    .arg("--exclude=anywarp-test-activations")
    .env("CARGO_TARGET_DIR", scratch.join("packaged"))
    .succeeds()?;

    let suffix = format!("-{VERSION}.crate");
    let mut packages = Vec::new();
    for archive in shell.read_dir("packaged/package")? {
        let file = archive.file_name().unwrap_or_default().to_string_lossy();
        let Some(name) = file.strip_suffix(&suffix) else {
            continue;
        };
        let folder = shell.create_dir(registry.join(name))?;
        cmd!(
            shell,
            "tar -xmzf {archive} -C {folder} --strip-components 1"
        )
        .succeeds()?;
        if shell
            .read_file(folder.join("Cargo.toml"))?
            .contains("publish = false")
        {
            shell.remove_path(folder)?;
            continue;
        }
        for file in ["LICENSE-APACHE", "LICENSE-MIT", "README.md"] {
            cmd!(workspace, "cmp {file} {folder}/{file}").succeeds()?;
        }
        let digest = cmd!(shell, "sha256sum {archive}").succeeds()?;
        let checksums = serde_json::json!({ "files": {}, "package": digest.split(' ').next() });
        shell.write_file(folder.join(".cargo-checksum.json"), checksums.to_string())?;
        packages.push(name.to_owned());
    }

    let config = format!(
        "source.crates-io.replace-with = 'folder'\nsource.folder.directory = '{}'\n",
        registry.display()
    );
    shell.write_file("cargo-home/config.toml", config)?;
    shell.set_var("CARGO_HOME", scratch.join("cargo-home"));
    Ok(packages)
}

fn new_crate(harness: &Harness, name: &str, dependencies: &[String], main: &str) -> Result<()> {
    let shell = &harness.shell;
    cmd!(shell, "cargo new --vcs none {name}").succeeds()?;
    let mut manifest = shell.read_file(format!("{name}/Cargo.toml"))?;
    for dependency in dependencies {
        manifest += &format!("{dependency} = '{VERSION}'\n");
    }
    shell.write_file(format!("{name}/Cargo.toml"), manifest)?;
    Ok(shell.write_file(format!("{name}/src/main.rs"), main)?)
}
