//! Files that get their name only once they are finished, so that a killed run takes no space.
//!
//! That needs Linux, and a file system with `O_TMPFILE`. Elsewhere [`create`] gives `None`.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, linkat};

/// Creates a file that [`link`] can later put at `path`.
#[cfg(target_os = "linux")]
pub(crate) fn create(path: &Path) -> Option<File> {
    use std::os::unix::fs::OpenOptionsExt;

    let mut options = File::options();
    options.write(true).custom_flags(libc::O_TMPFILE);
    let file = options.open(path.parent()?).ok()?;
    handle(&file).exists().then_some(file)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn create(_: &Path) -> Option<File> {
    None
}

pub(crate) fn link(file: &File, path: &Path) -> io::Result<()> {
    Ok(linkat(
        CWD,
        handle(file),
        CWD,
        path,
        AtFlags::SYMLINK_FOLLOW,
    )?)
}

fn handle(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
