//! Makes the files that give `libanywarp_math.so` the names of NVIDIA's libraries. Both the build
//! script and `cargo xtask dist` use this module.
//!
//! Links would not do. A program asks `libcublas.so.13` for a symbol version of the same name, and
//! rustc's linker script leaves a library room for only one version. So each alias is a shared
//! library with no code, which defines its version and needs the real library. The loader accepts
//! that one's symbols, which have no version, in place of any.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::Command;

pub(crate) const NAMES: [&str; 5] = [
    "libcublas.so.12",
    "libcublas.so.13",
    "libcublasLt.so.12",
    "libcublasLt.so.13",
    "libcurand.so.10",
];

/// Writes each alias of `library` into `folder`, with this C compiler as the linker.
pub(crate) fn link(linker: &OsStr, library: &Path, folder: &Path) -> io::Result<()> {
    for name in NAMES {
        let status = Command::new(linker)
            .args(["-shared", "-nostdlib", "-s", "-fuse-ld=bfd"])
            .arg(format!("-Wl,-soname,{name},--default-symver"))
            .arg("-Wl,-rpath,$ORIGIN,--no-as-needed")
            .arg(library)
            .arg("-o")
            .arg(folder.join(name))
            .status()?;
        if !status.success() {
            return Err(io::Error::other(format!("{name} did not link")));
        }
    }
    Ok(())
}
