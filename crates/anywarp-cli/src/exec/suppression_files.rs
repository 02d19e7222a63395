//! Finds a run's files of suppressions, and turns those in TOML into the lines that the driver reads.
//!
//! The driver is part of every Rust user's build, so it has no parser for TOML.

use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use anywarp_sys::journal::Suppressions;
use serde::Deserialize;
use toml::Spanned;

const DEFAULT_FILE: &str = "anywarp.toml";

pub(super) struct SuppressionFiles {
    /// What the driver reads, by paths that hold wherever the program goes.
    pub(super) paths: Vec<PathBuf>,
    pub(super) suppressions: Suppressions,
    /// For each of `paths`, the user's file. An entry is on the same line in both.
    written: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default)]
    suppress: Vec<Spanned<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    kind: Option<String>,
    kernel: Option<String>,
    file: Option<String>,
    line: Option<Lines>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a line such as 92 or \"90-95\"")]
enum Lines {
    One(u32),
    Range(String),
}

impl SuppressionFiles {
    /// Reads the `given` files, or else the environment's, or else the default one if it exists.
    /// Converted files go in `scratch`.
    pub(super) fn read(given: &[PathBuf], scratch: &Path) -> Result<Self> {
        let listed = env::var_os(Suppressions::VARIABLE).filter(|list| !list.is_empty());
        let chosen = match (given, listed) {
            ([], Some(list)) => env::split_paths(&list).collect(),
            ([], None) if Path::new(DEFAULT_FILE).exists() => vec![DEFAULT_FILE.into()],
            _ => given.to_vec(),
        };
        let written: Vec<_> = chosen
            .iter()
            .map(path::absolute)
            .collect::<Result<_, _>>()?;
        let mut paths = written.clone();
        for (position, path) in paths.iter_mut().enumerate() {
            if path.extension().is_some_and(|it| it == "toml") {
                let lines = read_toml(path)?;
                *path = path::absolute(scratch.join(format!("suppressions-{position}")))?;
                fs::write(&path, lines).context("cannot make a temporary file; set TMPDIR")?;
            }
        }
        Ok(Self {
            suppressions: Suppressions::read(&paths)?,
            paths,
            written,
        })
    }

    /// Where the user wrote the entry that has this origin.
    pub(super) fn written_at(&self, origin: &str) -> String {
        let mut pairs = self.paths.iter().zip(&self.written);
        let renamed = pairs.find_map(|(path, written)| {
            let line = origin.strip_prefix(&format!("{}:", path.display()))?;
            Some(format!("{}:{line}", written.display()))
        });
        renamed.unwrap_or_else(|| origin.to_owned())
    }
}

/// The entries of a file in TOML, each on the line where its table starts.
fn read_toml(path: &Path) -> Result<String> {
    let name = path.display().to_string();
    let text = fs::read_to_string(path).with_context(|| name.clone())?;
    let document: Document = toml::from_str(&text).with_context(|| name.clone())?;
    let mut lines = Vec::new();
    let (mut counted, mut lines_before) = (0, 0);
    for entry in document.suppress {
        let start = entry.span().start;
        lines_before += text[counted..start].matches('\n').count();
        counted = start;
        lines.resize(lines.len().max(lines_before), String::new());
        lines.push(entry.into_inner().into_line()?);
    }
    let lines = lines.join("\n");
    Suppressions::parse(&name, &lines)?;
    Ok(lines)
}

impl Entry {
    fn into_line(self) -> Result<String> {
        let line = self.line.map(|lines| match lines {
            Lines::One(number) => number.to_string(),
            Lines::Range(range) => range,
        });
        let fields = [
            ("kind", self.kind),
            ("kernel", self.kernel),
            ("file", self.file),
            ("line", line),
        ];
        let mut words = Vec::new();
        for (name, value) in fields {
            if let Some(value) = value {
                words.push(format!("{name}={}", shlex::try_quote(&value)?));
            }
        }
        Ok(words.join(" "))
    }
}
