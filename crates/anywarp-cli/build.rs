//! Embeds the drop-in libraries when `cargo install` will keep the command and discard all else.
//!
//! That takes a second, nested build, which any other build is spared. It also takes the
//! workspace, which a git install has and a package lacks.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const LIBRARIES: [&str; 3] = ["dropin", "cudart12", "cudart13"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-env-changed=ANYWARP_EMBED_DRIVER");
    let out = PathBuf::from(variable("OUT_DIR"));
    let is_used =
        variable("CARGO_FEATURE_CPU") == "1" && variable("CARGO_CFG_TARGET_OS") == "linux";

    let mut built = None;
    if let Some(workspace) = workspace().filter(|_| is_used) {
        println!("cargo::rustc-env=ANYWARP_WORKSPACE={}", workspace.display());
        if is_install() || variable("ANYWARP_EMBED_DRIVER") == "1" {
            built = Some(build(&workspace, &out.join("nested"))?);
        }
    }
    let mut hasher = DefaultHasher::new();
    for name in LIBRARIES {
        let library = match &built {
            Some(folder) => fs::read(folder.join(format!("libanywarp_{name}.so")))?,
            None => Vec::new(),
        };
        library.hash(&mut hasher);
        fs::write(out.join(format!("{name}.so")), library)?;
    }
    println!(
        "cargo::rustc-env=ANYWARP_EMBEDDED_HASH={:016x}",
        hasher.finish()
    );
    Ok(())
}

fn workspace() -> Option<PathBuf> {
    let package = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
    let root = package.ancestors().nth(2)?;
    root.join("crates/anywarp-dropin")
        .is_dir()
        .then(|| root.to_owned())
}

/// Cargo does not tell a build script why it runs, so this reads cargo's own command line.
fn is_install() -> bool {
    let cargo = std::os::unix::process::parent_id();
    let line = fs::read(format!("/proc/{cargo}/cmdline")).unwrap_or_default();
    let mut arguments = line
        .split(|&byte| byte == 0)
        .take_while(|&word| word != b"--");
    arguments.any(|word| word == b"install")
}

/// Returns the folder that holds the libraries.
fn build(workspace: &Path, target_dir: &Path) -> io::Result<PathBuf> {
    println!(
        "cargo::rerun-if-changed={}",
        workspace.join("crates").display()
    );
    let target = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .current_dir(workspace)
        .args(["build", "--release", "--locked", "--target", &target])
        .args(LIBRARIES.map(|name| format!("--package=anywarp-{name}")))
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

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
