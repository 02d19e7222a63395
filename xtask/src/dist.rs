//! `cargo xtask dist`: the command, the C libraries and their headers, laid out as an install prefix.

#[path = "../../crates/anywarp-cli/build/aliases.rs"]
mod aliases;

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// A file that cargo builds, and where it goes.
struct Artifact {
    package: &'static str,
    built: &'static str,
    installed: &'static str,
}

const ARTIFACTS: &[Artifact] = &[
    Artifact {
        package: "anywarp-cli",
        built: "anywarp",
        installed: "bin/anywarp",
    },
    Artifact {
        package: "anywarp-dropin",
        built: "libanywarp_dropin.so",
        installed: "lib/anywarp/cpu/libcuda.so.1",
    },
    Artifact {
        package: "anywarp-cudart12",
        built: "libanywarp_cudart12.so",
        installed: "lib/anywarp/cpu/libcudart.so.12",
    },
    Artifact {
        package: "anywarp-cudart13",
        built: "libanywarp_cudart13.so",
        installed: "lib/anywarp/cpu/libcudart.so.13",
    },
    Artifact {
        package: "anywarp-math",
        built: "libanywarp_math.so",
        installed: "lib/anywarp/cpu/libanywarp_math.so",
    },
    Artifact {
        package: "anywarp-audit",
        built: "libanywarp_audit.so",
        installed: "lib/anywarp/cpu/libanywarp_audit.so",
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

/// Each link, and the file beside it that it names. A copy would load as a second library.
const LINKS: &[(&str, &str)] = &[
    ("lib/anywarp/cpu/libcuda.so", "libcuda.so.1"),
    ("lib/anywarp/cpu/libcudart.so", "libcudart.so.13"),
    ("lib/anywarp/cpu/libcublas.so", "libcublas.so.13"),
    ("lib/anywarp/cpu/libcublasLt.so", "libcublasLt.so.13"),
    ("lib/anywarp/cpu/libcurand.so", "libcurand.so.10"),
];

/// The variable that keeps the command's build script from embedding the libraries, with its
/// value. A prefix has them as files.
pub const NO_EMBEDDING: [(&str, &str); 1] = [("ANYWARP_EMBED_DRIVER", "0")];

/// Makes a release build, fills `target/dist` from it, and returns that path.
pub fn build(shell: &Shell) -> Result<PathBuf> {
    let packages = ARTIFACTS.iter().flat_map(|file| ["-p", file.package]);
    cmd!(shell, "cargo build --release {packages...}")
        .envs(NO_EMBEDDING)
        .run()?;
    assemble(shell)
}

/// Fills `target/dist` from a release build that is already made, and returns that path.
pub fn assemble(shell: &Shell) -> Result<PathBuf> {
    let target = crate::target_dir(shell);
    let dist = target.join("dist");
    shell.remove_path(&dist)?;
    lay_out(shell, &dist, |built, installed| {
        fs::copy(target.join("release").join(built), installed).map(drop)
    })?;
    println!("built {}", dist.display());
    Ok(dist)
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
    let folder = prefix.join("lib/anywarp/cpu");
    aliases::link("cc".as_ref(), &folder.join("libanywarp_math.so"), &folder)?;
    for (source, folder) in SOURCES {
        shell.copy_file(source, shell.create_dir(prefix.join(folder))?)?;
    }
    cmd!(shell, "cp -R {HEADERS...} {prefix}").quiet().run()?;
    for (link, original) in LINKS {
        std::os::unix::fs::symlink(original, prefix.join(link))?;
    }
    Ok(())
}
