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

struct Library {
    /// The name by which programs ask for it.
    name: &'static str,
    /// Linkers and some bindings look for this name first, so it too must be ours.
    link: Option<&'static str>,
    /// Empty unless the build script chose to embed it.
    embedded: &'static [u8],
}

/// The library for `LD_AUDIT`, which makes the loader prefer the others to NVIDIA's.
pub(crate) const AUDITOR: &str = "libanywarp_audit.so";

/// One of NVIDIA's names for `libanywarp_math.so`. `build/aliases.rs` says why it is a file.
macro_rules! alias {
    ($name:literal, $link:expr) => {
        Library {
            name: $name,
            link: $link,
            embedded: include_bytes!(concat!(env!("OUT_DIR"), "/", $name)),
        }
    };
}

static LIBRARIES: [Library; 10] = [
    Library {
        name: "libcuda.so.1",
        link: Some("libcuda.so"),
        embedded: include_bytes!(concat!(env!("OUT_DIR"), "/dropin.so")),
    },
    Library {
        name: "libcudart.so.12",
        link: None,
        embedded: include_bytes!(concat!(env!("OUT_DIR"), "/cudart12.so")),
    },
    Library {
        name: "libcudart.so.13",
        link: Some("libcudart.so"),
        embedded: include_bytes!(concat!(env!("OUT_DIR"), "/cudart13.so")),
    },
    Library {
        name: "libanywarp_math.so",
        link: None,
        embedded: include_bytes!(concat!(env!("OUT_DIR"), "/math.so")),
    },
    alias!("libcublas.so.12", None),
    alias!("libcublas.so.13", Some("libcublas.so")),
    alias!("libcublasLt.so.12", None),
    alias!("libcublasLt.so.13", Some("libcublasLt.so")),
    alias!("libcurand.so.10", Some("libcurand.so")),
    Library {
        name: AUDITOR,
        link: None,
        embedded: include_bytes!(concat!(env!("OUT_DIR"), "/audit.so")),
    },
];

/// A folder that holds the libraries under their usual names.
pub(crate) fn folder() -> Result<PathBuf> {
    match option_env!("ANYWARP_EMBEDDED_HASH") {
        Some(hash) => unpack_embedded(hash),
        None => beside_command(),
    }
}

fn beside_command() -> Result<PathBuf> {
    let command = env::current_exe().context("cannot find this command's own file")?;
    let prefix = command.ancestors().nth(2).unwrap_or(&command);
    let folder = prefix.join("lib/anywarp/cpu");
    ensure!(
        folder.join(LIBRARIES[0].name).is_file(),
        "the CPU driver and the CUDA runtime are not in {}, and this build does not hold them. \
         In a clone of anywarp, use `cargo run --release`. If the command came from \
         `cargo xtask dist`, keep that folder's `lib` beside its `bin`",
        folder.display()
    );
    Ok(folder)
}

fn unpack_embedded(hash: &str) -> Result<PathBuf> {
    let folder = crate::cache::folder()?.join(hash);
    for library in &LIBRARIES {
        // The folder's name vouches for the contents, and reading them would double start-up.
        let found = fs::metadata(folder.join(library.name));
        if found.is_ok_and(|file| file.len() == library.embedded.len() as u64) {
            continue;
        }
        library.unpack(&folder).with_context(|| {
            let folder = folder.display();
            format!(
                "cannot unpack the CPU driver into {folder}; set XDG_CACHE_HOME to another folder"
            )
        })?;
    }
    Ok(folder)
}

impl Library {
    /// Writes it into a private folder. Other processes may be doing the same.
    fn unpack(&self, folder: &Path) -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        // The link comes first, so that whoever finds the file finds both.
        match self.link.map(|link| symlink(self.name, folder.join(link))) {
            Some(Err(error)) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(self.embedded)?;
        file.persist(folder.join(self.name))?;
        Ok(())
    }
}
