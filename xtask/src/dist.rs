//! `cargo xtask dist`: the command, the C libraries and their headers, laid out as an install prefix.

use std::path::PathBuf;

use anyhow::Result;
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
];

/// Files that are installed as they are, each with the folder that it goes in.
const SOURCES: &[(&str, &str)] = &[
    ("crates/anywarp-capi/anywarp.pc", "lib/pkgconfig"),
    ("LICENSE-APACHE", "share/doc/anywarp"),
    ("LICENSE-MIT", "share/doc/anywarp"),
];

const HEADERS: &str = "crates/anywarp-capi/include";

/// Each link, and the file beside it that it names. A copy would load as a second library.
const LINKS: &[(&str, &str)] = &[
    ("lib/anywarp/cpu/libcuda.so", "libcuda.so.1"),
    ("lib/anywarp/cpu/libcudart.so", "libcudart.so.13"),
];

pub(crate) fn run(shell: &Shell) -> Result<()> {
    let packages = ARTIFACTS.iter().flat_map(|file| ["-p", file.package]);
    cmd!(shell, "cargo build --release {packages...}").run()?;
    assemble(shell).map(drop)
}

/// Fills `target/dist` from a release build, and returns its path.
pub(crate) fn assemble(shell: &Shell) -> Result<PathBuf> {
    let target = crate::target_dir(shell);
    let dist = target.join("dist");
    shell.remove_path(&dist)?;
    for artifact in ARTIFACTS {
        let built = target.join("release").join(artifact.built);
        crate::install(shell, built, dist.join(artifact.installed))?;
    }
    for (source, folder) in SOURCES {
        shell.copy_file(source, shell.create_dir(dist.join(folder))?)?;
    }
    cmd!(shell, "cp -R {HEADERS} {dist}").quiet().run()?;
    for (link, original) in LINKS {
        std::os::unix::fs::symlink(original, dist.join(link))?;
    }
    println!("built {}", dist.display());
    Ok(dist)
}
