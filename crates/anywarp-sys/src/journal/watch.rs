//! How a test runner learns which test caused a finding.
//!
//! The journal has each finding once, and mixes those of every process. So a runner makes a file of
//! its own, `JOURNAL.watch-PID`, and names its process id in [`VARIABLE`] for the processes that it
//! starts. They all append their findings to that file too, in the journal's form. The runner locks,
//! reads and empties it after each test, and so hears again of a finding that recurs.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, process};

const VARIABLE: &str = "ANYWARP_WATCHER";

/// The process that watched this one's parent.
pub(super) static INHERITED: LazyLock<Option<u32>> =
    LazyLock::new(|| env::var(VARIABLE).ok()?.parse().ok());

/// The file of the runner that watches this process, if one does.
pub(super) fn path() -> Option<PathBuf> {
    let journal = super::path()?;
    let watchers = [Some(process::id()), *INHERITED].into_iter().flatten();
    watchers
        .map(|watcher| journal.with_added_extension(format!("watch-{watcher}")))
        .find(|path| path.exists())
}
