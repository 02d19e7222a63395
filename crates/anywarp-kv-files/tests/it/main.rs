//! The library as a program uses it. The `anywarp` command's tests cover the formats in detail.

mod api;
mod version1;

use std::env;
use std::path::{Path, PathBuf};

fn fixture(name: &str) -> PathBuf {
    let package = env::var_os("CARGO_MANIFEST_DIR").unwrap();
    Path::new(&package).join("tests/data/version1").join(name)
}
