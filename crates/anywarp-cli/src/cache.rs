//! Where the command keeps what it has unpacked or installed.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// anywarp's folder in the user's cache.
pub(crate) fn folder() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let cache = chosen.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache
        .context("there is no folder for a cache; set XDG_CACHE_HOME")?
        .join("anywarp"))
}
