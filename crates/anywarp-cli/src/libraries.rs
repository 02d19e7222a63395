//! Finds the drop-in libraries: the CPU driver, the CUDA runtime for each ABI, cuBLAS and cuRAND.
//!
//! A release build, such as `cargo install` makes, holds them inside the command and unpacks them
//! into the user's cache. A command that was built without them, as `cargo xtask dist` builds it,
//! has them in `lib/anywarp/cpu` beside its `bin`. The build script decides which kind this is.

use std::env;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The library for `LD_AUDIT`, which makes the loader prefer the others to NVIDIA's.
pub(crate) const AUDITOR: &str = "libanywarp_audit.so";

/// The folder that `build/drop_in.rs` describes. It is empty unless the build script chose to embed it.
struct Embedded {
    hash: &'static str,
    /// Each file's name and contents.
    files: &'static [(&'static str, &'static [u8])],
    /// Each link, and the file that it names.
    links: &'static [(&'static str, &'static str)],
}

static EMBEDDED: Embedded = include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

/// A folder that holds the libraries under their usual names.
pub(crate) fn folder() -> Result<PathBuf> {
    if EMBEDDED.files.is_empty() {
        return beside_command();
    }
    let folder = crate::cache::folder()?.join(EMBEDDED.hash);
    EMBEDDED.unpack(&folder).with_context(|| {
        let folder = folder.display();
        format!("cannot unpack the CPU driver into {folder}; set XDG_CACHE_HOME to another folder")
    })?;
    Ok(folder)
}

fn beside_command() -> Result<PathBuf> {
    let command = env::current_exe().context("cannot find this command's own file")?;
    let prefix = command.ancestors().nth(2).unwrap_or(&command);
    let folder = prefix.join("lib/anywarp/cpu");
    ensure!(
        folder.join("libcuda.so.1").is_file(),
        "the CPU driver and the CUDA runtime are not in {}, and this build does not hold them. \
         In a clone of anywarp, use `cargo run --release`. If the command came from \
         `cargo xtask dist`, keep that folder's `lib` beside its `bin`",
        folder.display()
    );
    Ok(folder)
}

impl Embedded {
    /// Writes what a private folder still lacks. Other processes may be doing the same.
    fn unpack(&self, folder: &Path) -> io::Result<()> {
        for &(name, contents) in self.files {
            // The folder's name vouches for the contents, and reading them would double start-up.
            let found = fs::metadata(folder.join(name));
            if !found.is_ok_and(|file| file.len() == contents.len() as u64) {
                self.unpack_file(folder, name, contents)?;
            }
        }
        Ok(())
    }

    fn unpack_file(&self, folder: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        // Its links come first, so that whoever finds the file finds them too.
        for (link, _) in self.links.iter().filter(|(_, file)| *file == name) {
            match symlink(name, folder.join(link)) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.persist(folder.join(name))?;
        Ok(())
    }
}
