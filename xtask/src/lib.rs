//! What `cargo xtask` shares with the system tests in `crates/anywarp-cli/tests/system`.
//!
//! Every function here takes a [`Shell`] whose working folder is the root of the workspace.

pub mod dist;
pub mod tools;

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Cargo's output folder, which also holds the tools that we install.
pub fn target_dir(shell: &Shell) -> PathBuf {
    let folder = env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into());
    shell.current_dir().join(folder)
}

/// Copies each file of the workspace that git does not ignore into `folder`.
pub fn copy_sources(shell: &Shell, folder: &Path) -> Result<()> {
    let sources = cmd!(shell, "git ls-files -z -co --exclude-standard").read()?;
    for source in sources.split_terminator('\0') {
        // Git still lists a file whose removal is not staged.
        if shell.path_exists(source) {
            let copy = folder.join(source);
            shell.create_dir(copy.parent().context("a file needs a folder")?)?;
            shell.copy_file(source, copy)?;
        }
    }
    Ok(())
}

/// Waits until no other process or thread holds `folder`, and holds it until the result is dropped.
pub fn lock(shell: &Shell, folder: &Path) -> Result<File> {
    let file = File::create(shell.create_dir(folder)?.join(".lock"))?;
    file.lock()?;
    Ok(file)
}
