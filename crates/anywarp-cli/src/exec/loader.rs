//! The variables that make the dynamic loader take our libraries in place of NVIDIA's.

use std::env;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};

use crate::libraries;

/// With an auditor, a program's libraries must fit in the spare thread-local storage. The usual ones
/// fit in this much, and the auditor restarts a process that needs more.
const SPARE_STATIC_TLS: &str = "glibc.rtld.optional_static_tls=4096";

/// Makes `command`, and every process that it starts, use the libraries in `folder`.
pub(super) fn redirect(command: &mut Command, folder: &Path) -> Result<()> {
    let name = folder.to_string_lossy();
    if let Some(character) = name.chars().find(|&it| ":;$".contains(it)) {
        bail!("LD_LIBRARY_PATH cannot hold {name}, because its name has a `{character}`; move it");
    }
    // The auditor does not make this needless: some programs search the path themselves.
    prepend(command, "LD_LIBRARY_PATH", folder);
    prepend(command, "LD_AUDIT", folder.join(libraries::AUDITOR));
    // The last setting of a tunable counts, so the user's own still wins.
    prepend(command, "GLIBC_TUNABLES", SPARE_STATIC_TLS);
    Ok(())
}

/// Puts `entry` at the front of one of the loader's lists, unless an outer `exec` has done so.
fn prepend(command: &mut Command, variable: &str, entry: impl AsRef<OsStr>) {
    let entry = entry.as_ref();
    let rest = env::var_os(variable).unwrap_or_default();
    if rest.is_empty() {
        // An empty entry would mean the working folder.
        command.env(variable, entry);
    } else if env::split_paths(&rest)
        .next()
        .is_none_or(|first| first != entry)
    {
        command.env(variable, [entry, &rest].join(OsStr::new(":")));
    }
}
