//! Files that list the findings which a user does not want to hear of.
//!
//! ```text
//! # Threads read entries that others rewrite, and either value will do.
//! kind=race kernel=removeCycles
//! kind=race file=third_party/*.cuh line=90-95
//! ```
//!
//! Each line is an entry, and its words are split as a shell splits them. An entry matches a
//! finding if all of its fields do.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use wildmatch::WildMatch;

use super::{Finding, SourceLine};

/// The entries of any number of files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Suppressions(Vec<Suppression>);

/// One entry. A field that it does not give matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Suppression {
    origin: String,
    text: String,
    kind: Option<String>,
    kernel: Option<String>,
    file: Option<String>,
    lines: Option<RangeInclusive<u32>>,
}

/// A file of suppressions cannot be read, or has a line that means nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct SuppressionsError {
    origin: String,
    problem: String,
}

impl Suppressions {
    /// The environment variable that lists the files, as `PATH` lists folders.
    pub const VARIABLE: &str = "ANYWARP_SUPPRESS";

    /// The entries of the files that [`Self::VARIABLE`] lists, if it lists any. They are read once.
    pub fn from_env() -> Result<Option<&'static Self>, &'static SuppressionsError> {
        static LOADED: LazyLock<Option<Result<Suppressions, SuppressionsError>>> =
            LazyLock::new(|| {
                let list = env::var_os(Suppressions::VARIABLE).filter(|list| !list.is_empty())?;
                Some(Suppressions::read(env::split_paths(&list)))
            });
        LOADED.as_ref().map(Result::as_ref).transpose()
    }

    /// Reads the entries of these files.
    pub fn read(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Self, SuppressionsError> {
        let mut entries = Vec::new();
        for path in paths {
            let name = path.as_ref().display().to_string();
            let text = fs::read_to_string(&path).map_err(|error| SuppressionsError {
                origin: name.clone(),
                problem: error.to_string(),
            })?;
            entries.extend(Self::parse(&name, &text)?.0);
        }
        Ok(Self(entries))
    }

    /// Reads the text of a file. Its `name` goes in messages.
    pub fn parse(name: &str, text: &str) -> Result<Self, SuppressionsError> {
        let mut entries = Vec::new();
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            let origin = format!("{name}:{number}");
            match Suppression::parse(line) {
                Ok(entry) => entries.extend(entry.map(|entry| Suppression { origin, ..entry })),
                Err(problem) => return Err(SuppressionsError { origin, problem }),
            }
        }
        Ok(Self(entries))
    }

    /// Every entry, in order.
    pub fn entries(&self) -> &[Suppression] {
        &self.0
    }

    /// The entries that match a finding.
    pub fn matching(&self, finding: &Finding<'_>) -> impl Iterator<Item = &Suppression> {
        self.0.iter().filter(|entry| entry.matches(finding))
    }
}

impl Suppression {
    /// Where it is written, as `file:line`.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The line as it is written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Gives `None` for a line that is blank, or only a comment.
    fn parse(line: &str) -> Result<Option<Self>, String> {
        let words = shlex::split(line).ok_or("a quote is not closed")?;
        let mut entry = Self {
            text: line.trim().to_owned(),
            ..Self::default()
        };
        for word in &words {
            let field = word.split_once('=').filter(|(_, value)| !value.is_empty());
            let is_repeated = match field {
                Some(("kind", value)) => entry.kind.replace(value.to_owned()).is_some(),
                Some(("kernel", value)) => entry.kernel.replace(value.to_owned()).is_some(),
                Some(("file", value)) => entry.file.replace(value.to_owned()).is_some(),
                Some(("line", value)) => entry.lines.replace(parse_lines(value)?).is_some(),
                _ => {
                    return Err(format!(
                        "expected kind=, kernel=, file= or line= and a value, found `{word}`"
                    ));
                }
            };
            if is_repeated {
                return Err(format!(
                    "`{word}` repeats a field; give it a line of its own"
                ));
            }
        }
        if entry.lines.is_some() && entry.file.is_none() {
            return Err("line= needs a file= beside it".to_owned());
        }
        Ok((!words.is_empty()).then_some(entry))
    }

    fn matches(&self, finding: &Finding<'_>) -> bool {
        let is_kind = |pattern| WildMatch::new(pattern).matches(finding.kind);
        let is_kernel = |pattern| {
            let demangled = finding.demangled_kernel;
            let template = demangled.and_then(|name| Some(name.split_once('<')?.0));
            let mut names = [finding.kernel, demangled, template].into_iter().flatten();
            names.any(|name| matches_end(pattern, "::", name))
        };
        let is_place = |pattern| {
            finding.lines().any(|SourceLine { file, line }| {
                file.is_some_and(|file| matches_end(pattern, "/", &file.replace('\\', "/")))
                    && self.lines.as_ref().is_none_or(|it| it.contains(&line))
            })
        };
        self.kind.as_deref().is_none_or(is_kind)
            && self.kernel.as_deref().is_none_or(is_kernel)
            && self.file.as_deref().is_none_or(is_place)
    }
}

/// Whether a pattern matches all of `name`, or all that follows one of its separators.
fn matches_end(pattern: &str, separator: &str, name: &str) -> bool {
    WildMatch::new(pattern).matches(name)
        || WildMatch::new(&format!("*{separator}{pattern}")).matches(name)
}

fn parse_lines(text: &str) -> Result<RangeInclusive<u32>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err(format!(
            "expected a line such as 92 or 90-95, found `{text}`"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RACE: Finding = Finding {
        kind: "race",
        message: "",
        kernel: Some("_ZN2ns4scanIfEEvPT_"),
        demangled_kernel: Some("ns::scan<float>"),
        block: None,
        thread: None,
        file: Some("/my src/lib/scan.cu"),
        line: Some(12),
        column: None,
        ptx_line: Some(400),
        related: &[SourceLine {
            file: Some("util.cuh"),
            line: 70,
        }],
        callers: &[],
        notes: &[],
        report: None,
    };

    fn matches(entry: &str) -> bool {
        let all = Suppressions::parse("known", entry).unwrap();
        all.matching(&RACE).count() == 1
    }

    #[test]
    fn an_entry_matches_if_all_of_its_fields_do() {
        for entry in [
            "kind=race",
            "kernel=scan",
            "kernel=ns::scan",
            "kernel=scan<float>",
            "kernel=_ZN2ns4*",
            "file=lib/scan.cu line=12",
            "file='my src/*' line=10-20 # Either value will do.",
            "kind=race kernel=scan file=util.cuh line=70",
        ] {
            assert!(matches(entry), "{entry}");
        }
        for entry in [
            "kind=stream-race",
            "kernel=can",
            "kernel=scan<int>",
            "file=can.cu",
            "file=scan.cu line=70",
            "kind=barrier kernel=scan",
        ] {
            assert!(!matches(entry), "{entry}");
        }
    }

    #[test]
    fn a_file_from_windows_reads_the_same() {
        let clean = Suppressions::parse("known", "kind=race\n\n# Why.\nkernel=k\n").unwrap();
        let saved = "\u{feff}kind=race\r\n\r\n# Why.\r\nkernel=k\r\n";
        assert_eq!(clean.entries()[1].origin(), "known:4");
        assert_eq!(Suppressions::parse("known", saved), Ok(clean));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (entry, problem) in [
            ("race", "found `race`"),
            ("kernal=k", "found `kernal=k`"),
            ("kind=", "found `kind=`"),
            ("kind=race kind=barrier", "repeats a field"),
            ("line=3", "needs a file="),
            ("file=a line=9-3", "found `9-3`"),
            ("file='a", "quote"),
        ] {
            let error = Suppressions::parse("known", &format!("\n{entry}")).unwrap_err();
            let error = error.to_string();
            assert!(
                error.starts_with("known:2: ") && error.contains(problem),
                "{error}"
            );
        }
    }
}
