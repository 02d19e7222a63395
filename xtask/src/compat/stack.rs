//! The format of the files in `ci/compat`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use xshell::Shell;

use super::{Extent, FOLDER};

/// A framework, with the packages and the tests that go with it.
///
/// In `env` and in a suite's arguments, `{workspace}` stands for the root of this repository,
/// `{prefix}` and `{site}` for the stack's environment and its `site-packages`, and `{sdist}` for
/// the unpacked source package.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Stack {
    /// Its file's name.
    #[serde(skip)]
    pub(super) name: String,
    /// Packages from conda-forge, with a Python. If there are none, the machine's Python is used.
    #[serde(default)]
    pub(super) conda: Vec<String>,
    /// Packages from PyPI.
    #[serde(default)]
    pub(super) pip: Vec<String>,
    /// A source package on PyPI, for tests that the wheel leaves out.
    pub(super) sdist: Option<String>,
    /// A crate on crates.io, as `NAME@VERSION`. Each suite then has arguments for `cargo test`, and
    /// is run whole or not at all.
    #[serde(rename = "crate")]
    pub(super) package: Option<String>,
    #[serde(default)]
    pub(super) env: BTreeMap<String, String>,
    #[serde(rename = "suite")]
    pub(super) suites: Vec<Suite>,
    #[serde(default)]
    pub(super) known: Vec<KnownFailure>,
}

/// One run of a test runner.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Suite {
    pub(super) arguments: Vec<String>,
    /// How many tests to run, if not all. Those that skip themselves are among that number.
    sample: Option<usize>,
    /// How many of those CI runs, if not all.
    quick: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct KnownFailure {
    pub(super) cause: String,
    pub(super) tests: Vec<String>,
    /// Whether they count as failures without being run.
    #[serde(default)]
    pub(super) too_slow: bool,
}

impl Stack {
    pub(super) fn read_all(shell: &Shell) -> Result<Vec<Self>> {
        let files = shell.read_dir(FOLDER)?.into_iter();
        files
            .filter(|file| file.extension().is_some_and(|it| it == "toml"))
            .map(|file| {
                Self::read(shell, &file).with_context(|| format!("cannot read {}", file.display()))
            })
            .collect()
    }

    /// The tests that count as failures without being run.
    pub(super) fn too_slow(&self) -> impl Iterator<Item = &String> {
        let groups = self.known.iter().filter(|known| known.too_slow);
        groups.flat_map(|known| &known.tests)
    }

    fn read(shell: &Shell, file: &Path) -> Result<Self> {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        Ok(Self {
            name: name.into_owned(),
            ..toml::from_str(&shell.read_file(file)?)?
        })
    }
}

impl Suite {
    /// How many tests to run, if not all.
    pub(super) fn size(&self, extent: Extent) -> Option<usize> {
        match extent {
            Extent::Full => self.sample,
            Extent::Quick => self.quick.or(self.sample),
        }
    }
}
