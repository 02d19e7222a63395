//! Embeds the drop-in libraries in a release build, because `cargo install` keeps only the command.
//!
//! Stable cargo cannot hand one package the shared library of another, so this runs a second cargo.
//! That compiles the vm again, which debug builds are spared so that `cargo check` and `cargo test`
//! stay quick. Setting `ANYWARP_EMBED_DRIVER` to 1 or 0 decides for any build.

#[path = "build/aliases.rs"]
mod aliases;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const LIBRARIES: [&str; 5] = ["dropin", "cudart12", "cudart13", "math", "audit"];

fn main() -> io::Result<()> {
    let out = PathBuf::from(variable("OUT_DIR"));
    if !should_embed() {
        for name in LIBRARIES {
            fs::write(out.join(format!("{name}.so")), [])?;
        }
        for name in aliases::NAMES {
            fs::write(out.join(name), [])?;
        }
        return Ok(());
    }

    let built = build(&out.join("nested"))?;
    let mut hasher = DefaultHasher::new();
    for name in LIBRARIES {
        let path = built.join(format!("libanywarp_{name}.so"));
        rerun_if_sources_change(&path)?;
        let library = fs::read(path)?;
        library.hash(&mut hasher);
        fs::write(out.join(format!("{name}.so")), library)?;
    }
    let linker = env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into());
    aliases::link(&linker, &out.join("math.so"), &out)?;
    for name in aliases::NAMES {
        fs::read(out.join(name))?.hash(&mut hasher);
    }
    let hash = hasher.finish();
    println!("cargo::rustc-env=ANYWARP_EMBEDDED_HASH={hash:016x}");
    Ok(())
}

fn should_embed() -> bool {
    println!("cargo::rerun-if-env-changed=ANYWARP_EMBED_DRIVER");
    let has_exec =
        variable("CARGO_FEATURE_CPU") == "1" && variable("CARGO_CFG_TARGET_OS") == "linux";
    let is_wanted = match variable("ANYWARP_EMBED_DRIVER").as_str() {
        "1" => true,
        "0" => false,
        _ => variable("PROFILE") == "release",
    };
    has_exec && is_wanted
}

/// Builds the libraries, and returns the folder that holds them.
///
/// They are dev-dependencies of this package. Cargo therefore takes them from wherever the package
/// itself came from, be that a workspace or a registry, in the versions of its lock file.
fn build(target_dir: &Path) -> io::Result<PathBuf> {
    println!("cargo::rerun-if-changed=Cargo.toml");
    let target = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--release", "--locked", "--target", &target])
        .args(LIBRARIES.map(|name| format!("--package=anywarp-{name}")))
        // They have no examples, but cargo resolves dev-dependencies only if some are asked for.
        .args(["--lib", "--examples"])
        // Both folders, since the cargo that waits for us has locked any that the user chose.
        .env("CARGO_TARGET_DIR", target_dir)
        .env("CARGO_BUILD_BUILD_DIR", target_dir)
        .env("CARGO_PROFILE_RELEASE_STRIP", "true")
        .status()?;
    if !status.success() {
        return Err(io::Error::other("the drop-in libraries did not build"));
    }
    Ok(target_dir.join(target).join("release"))
}

/// Cargo lists a library's sources beside it, as a Makefile rule in which `\ ` is a space in a name.
fn rerun_if_sources_change(library: &Path) -> io::Result<()> {
    let rule = fs::read_to_string(library.with_extension("d"))?.replace("\\ ", "\0");
    for source in rule.split_whitespace().skip(1) {
        println!("cargo::rerun-if-changed={}", source.replace('\0', " "));
    }
    Ok(())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
