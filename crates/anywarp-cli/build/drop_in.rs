//! The files that `anywarp exec` puts in place of NVIDIA's libraries. The build script embeds them in
//! the command, and `cargo xtask dist` installs them beside it.
//!
//! NVIDIA's names for `libanywarp_math.so` cannot be links. A program asks `libcublas.so.13` for a
//! symbol version of the same name, and rustc's linker script leaves a library room for only one
//! version. So each is an *alias*: a shared library with no code, which defines its version and
//! needs the real library. The loader accepts that one's symbols, which have no version, in place
//! of any.

use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

const MATH: &str = "libanywarp_math.so";

/// Each package that builds a library, and the name by which programs ask for that library.
pub(crate) const PACKAGES: [(&str, &str); 5] = [
    ("anywarp-dropin", "libcuda.so.1"),
    ("anywarp-cudart12", "libcudart.so.12"),
    ("anywarp-cudart13", "libcudart.so.13"),
    ("anywarp-math", MATH),
    ("anywarp-audit", "libanywarp_audit.so"),
];

const ALIASES: [&str; 5] = [
    "libcublas.so.12",
    "libcublas.so.13",
    "libcublasLt.so.12",
    "libcublasLt.so.13",
    "libcurand.so.10",
];

/// Each link, and the file that it names. Linkers and some bindings look for these names first, and
/// a copy would load as a second library.
const LINKS: [(&str, &str); 5] = [
    ("libcuda.so", "libcuda.so.1"),
    ("libcudart.so", "libcudart.so.13"),
    ("libcublas.so", "libcublas.so.13"),
    ("libcublasLt.so", "libcublasLt.so.13"),
    ("libcurand.so", "libcurand.so.10"),
];

/// Fills an empty folder. `place` gets the name of each file that cargo builds, and the path at which
/// to put it. `linker` is a C compiler.
pub(crate) fn lay_out(
    folder: &Path,
    linker: &OsStr,
    place: impl Fn(&str, &Path) -> io::Result<()>,
) -> io::Result<()> {
    for (package, name) in PACKAGES {
        let built = format!("lib{}.so", package.replace('-', "_"));
        place(&built, &folder.join(name))?;
    }
    for name in ALIASES {
        link_alias(folder, linker, name)?;
    }
    for (link, name) in LINKS {
        symlink(name, folder.join(link))?;
    }
    Ok(())
}

fn link_alias(folder: &Path, linker: &OsStr, name: &str) -> io::Result<()> {
    let status = Command::new(linker)
        .args(["-shared", "-nostdlib", "-s", "-fuse-ld=bfd"])
        .arg(format!("-Wl,-soname,{name},--default-symver"))
        .arg("-Wl,-rpath,$ORIGIN,--no-as-needed")
        .arg(folder.join(MATH))
        .arg("-o")
        .arg(folder.join(name))
        .status()?;
    match status.success() {
        true => Ok(()),
        false => Err(io::Error::other(format!("{name} did not link"))),
    }
}
