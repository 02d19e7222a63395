//! `cargo xtask dist`: the command, the C libraries and their headers, laid out as an install prefix.

#[path = "../../crates/anywarp-cli/build/drop_in.rs"]
mod drop_in;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// A file that cargo builds, and where it goes.
struct Artifact {
    package: &'static str,
    built: &'static str,
    installed: &'static str,
}

/// All but the drop-in libraries.
const ARTIFACTS: &[Artifact] = &[
    Artifact {
        package: "anywarp-cli",
        built: "anywarp",
        installed: "bin/anywarp",
    },
    Artifact {
        package: "anywarp-capi",
        built: "libanywarp_capi.so",
        installed: "lib/libanywarp.so",
    },
    // A whole copy, so that this one file can replace the original.
    Artifact {
        package: "anywarp-capi",
        built: "libanywarp_capi.so",
        installed: "lib/libkvbm_kernels.so",
    },
    Artifact {
        package: "anywarp-stf",
        built: "libanywarp_stf.so",
        installed: "lib/libcccl.c.experimental.stf.so",
    },
];

/// Files that are installed as they are, each with the folder that it goes in.
const SOURCES: &[(&str, &str)] = &[
    ("crates/anywarp-capi/anywarp.pc", "lib/pkgconfig"),
    (
        "crates/anywarp-stf/cccl.c.experimental.stf.pc",
        "lib/pkgconfig",
    ),
    ("LICENSE-APACHE", "share/doc/anywarp"),
    ("LICENSE-MIT", "share/doc/anywarp"),
];

/// The folders whose contents make up `include`.
const HEADERS: [&str; 2] = ["crates/anywarp-capi/include", "crates/anywarp-stf/include"];

/// The variable that keeps the command's build script from embedding the libraries, with its
/// value. A prefix has them as files.
pub const NO_EMBEDDING: [(&str, &str); 1] = [("ANYWARP_EMBED_DRIVER", "0")];

/// Makes a release build, fills `target/dist` from it, and returns that path.
pub fn build(shell: &Shell) -> Result<PathBuf> {
    let others = ARTIFACTS.iter().map(|file| file.package);
    let packages = others.chain(drop_in::PACKAGES.map(|(package, _)| package));
    let packages = packages.flat_map(|package| ["-p", package]);
    cmd!(shell, "cargo build --release {packages...}")
        .envs(NO_EMBEDDING)
        .run()?;
    let target = crate::target_dir(shell);
    let dist = target.join("dist");
    shell.remove_path(&dist)?;
    lay_out(shell, &dist, |built, installed| {
        fs::copy(target.join("release").join(built), installed).map(drop)
    })?;
    println!("built {}", dist.display());
    Ok(dist)
}

/// The install prefix to test: the one that `ANYWARP_DIST` names, or else a new build.
pub fn under_test(shell: &Shell) -> Result<PathBuf> {
    match env::var_os("ANYWARP_DIST") {
        Some(prefix) => Ok(shell.current_dir().join(prefix)),
        None => build(shell),
    }
}

/// Lays out an install prefix. `place` gets the name of each file that cargo builds, and the path
/// at which to put it.
pub fn lay_out(
    shell: &Shell,
    prefix: &Path,
    place: impl Fn(&str, &Path) -> io::Result<()>,
) -> Result<()> {
    for artifact in ARTIFACTS {
        let installed = prefix.join(artifact.installed);
        shell.create_dir(installed.parent().context("a file needs a folder")?)?;
        place(artifact.built, &installed)
            .with_context(|| format!("cannot install {}", artifact.built))?;
    }
    let folder = shell.create_dir(prefix.join("lib/anywarp/cpu"))?;
    drop_in::lay_out(&folder, "cc".as_ref(), place)
        .context("cannot install the drop-in libraries")?;
    for (source, folder) in SOURCES {
        shell.copy_file(source, shell.create_dir(prefix.join(folder))?)?;
    }
    cmd!(shell, "cp -R {HEADERS...} {prefix}").quiet().run()?;
    Ok(())
}
