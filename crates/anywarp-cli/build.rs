//! Embeds the drop-in libraries in a release build, because `cargo install` keeps only the command.
//!
//! Stable cargo cannot hand one package the shared library of another, so this runs a second cargo.
//! That compiles the vm again, which debug builds are spared so that `cargo check` and `cargo test`
//! stay quick. Setting `ANYWARP_EMBED_DRIVER` to 1 or 0 decides for any build.

#[path = "build/drop_in.rs"]
mod drop_in;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let out = PathBuf::from(variable("OUT_DIR"));
    let folder = out.join("libraries");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir(&folder)?;
    if should_embed() {
        let built = build(&out.join("nested"))?;
        let linker = env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into());
        drop_in::lay_out(&folder, &linker, |name, copy| {
            rerun_if_sources_change(&built.join(name))?;
            fs::copy(built.join(name), copy).map(drop)
        })?;
    }
    fs::write(out.join("embedded.rs"), embed(&folder)?)
}

/// The Rust for an `Embedded` of `src/libraries.rs` that holds what is in `folder`.
fn embed(folder: &Path) -> io::Result<String> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let (mut files, mut links) = (String::new(), String::new());
    let mut hasher = DefaultHasher::new();
    for entry in entries {
        let (name, path) = (entry.file_name(), entry.path());
        name.hash(&mut hasher);
        if path.is_symlink() {
            links += &format!("({name:?}, {:?}),", path.read_link()?);
        } else {
            fs::read(&path)?.hash(&mut hasher);
            files += &format!("({name:?}, include_bytes!({path:?})),");
        }
    }
    let hash = hasher.finish();
    Ok(format!(
        r#"Embedded {{ hash: "{hash:016x}", files: &[{files}], links: &[{links}] }}"#
    ))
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
        .args(drop_in::PACKAGES.map(|(name, _)| format!("--package={name}")))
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
