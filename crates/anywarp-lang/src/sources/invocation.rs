//! How rustc was asked to build a crate: its root file, its `cfg`s and its dependencies.
//!
//! The crate that is being built has these on rustc's command line, since a macro runs inside
//! rustc. A crate with marked items leaves them for its dependents in its dep-info file (`.d`).
//! rustc lists there each environment variable that the crate has read, so the crate reads one
//! variable for each argument, with the argument in the variable's name.

use std::path::{self, Path, PathBuf};
use std::{env, fs};

use proc_macro2::TokenStream;
use quote::quote;

const RECORD_PREFIX: &str = "ANYWARP_GPU_CRATE:";

/// A variable's name cannot hold `=`, so the record has this in its place.
const RECORDED_EQUALS: &str = "≔";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Invocation {
    pub(super) name: String,
    pub(super) root: PathBuf,
    /// As `--cfg` takes them, such as `test` and `feature="fast"`.
    pub(super) cfgs: Vec<String>,
    /// The name and the compiled library of each dependency.
    pub(super) externs: Vec<(String, PathBuf)>,
    /// The arguments that decide rustc's own `cfg`s, such as `--target`.
    pub(super) target_arguments: Vec<String>,
}

impl Invocation {
    /// `None` if this is no compiler that reads a crate from files.
    pub(super) fn current() -> Option<Self> {
        let arguments = env::args_os().map(|argument| argument.to_string_lossy().into_owned());
        let arguments = arguments.flat_map(|argument| match argument.strip_prefix('@') {
            Some(file) => lines_of(Path::new(file)),
            None => vec![argument],
        });
        let mut invocation = Self::parse(arguments)?;
        match env::current_exe().ok()?.file_stem()?.to_str() {
            Some("rustdoc") => invocation.cfgs.push("doc".into()),
            Some("clippy-driver") => invocation.cfgs.push("clippy".into()),
            _ => {}
        }
        Some(invocation)
    }

    /// `None` if the library has no marked items.
    pub(super) fn recorded_for(library: &Path) -> Option<Self> {
        let stem = library.file_stem()?.to_str()?.strip_prefix("lib")?;
        let dep_info = lines_of(&library.with_file_name(format!("{stem}.d")));
        let recorded = dep_info.iter().filter_map(|line| {
            let argument = line
                .strip_prefix("# env-dep:")?
                .strip_prefix(RECORD_PREFIX)?;
            Some(argument.replace(RECORDED_EQUALS, "=").replace(r"\\", r"\"))
        });
        Self::parse(recorded)
    }

    /// An item that leaves this invocation where [`Self::recorded_for`] finds it.
    pub(super) fn record(&self) -> TokenStream {
        let cfgs = self.cfgs.iter().map(|cfg| format!("--cfg={cfg}"));
        let externs = self.externs.iter();
        let externs = externs.map(|(name, file)| format!("--extern={name}={}", file.display()));
        let own = [
            format!("--crate-name={}", self.name),
            self.root.display().to_string(),
        ];
        let variables =
            own.into_iter().chain(cfgs).chain(externs).map(|argument| {
                format!("{RECORD_PREFIX}{}", argument.replace('=', RECORDED_EQUALS))
            });
        quote!(const _: () = { #(let _ = ::core::option_env!(#variables);)* };)
    }

    fn parse(mut arguments: impl Iterator<Item = String>) -> Option<Self> {
        let mut invocation = Self::default();
        let mut root = None;
        while let Some(argument) = arguments.next() {
            let (flag, attached) = split_flag(&argument);
            let mut value = || attached.map(str::to_owned).or_else(|| arguments.next());
            match flag {
                "--crate-name" => invocation.name = value()?,
                "--cfg" => invocation.cfgs.push(value()?.replace(" = ", "=")),
                "--test" => invocation.cfgs.push("test".into()),
                "--extern" => {
                    if let Some((name, file)) = value()?.split_once('=') {
                        let file = path::absolute(file).ok()?;
                        invocation.externs.push((name.into(), file));
                    }
                }
                "--target" | "-C" => invocation.target_arguments.extend([flag.into(), value()?]),
                "-O" => invocation.target_arguments.push(flag.into()),
                _ if !flag.starts_with('-') && flag.ends_with(".rs") => {
                    root = path::absolute(flag).ok();
                }
                _ => {}
            }
        }
        invocation.root = root?;
        Some(invocation)
    }
}

/// Splits `--name=value` and `-Cvalue`.
fn split_flag(argument: &str) -> (&str, Option<&str>) {
    match (argument.split_once('='), argument.strip_prefix("-C")) {
        (Some((flag, value)), _) if flag.starts_with("--") => (flag, Some(value)),
        (_, Some(value)) if !value.is_empty() => ("-C", Some(value)),
        _ => (argument, None),
    }
}

fn lines_of(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_may_follow_its_flag_or_be_joined_to_it() {
        let parse = |line: &str| Invocation::parse(line.split(' ').map(str::to_owned)).unwrap();
        let apart = parse("rustc --crate-name a /a.rs --cfg b --extern c=/c.rlib -C opt-level=3");
        let joined = parse("rustc --crate-name=a --cfg=b --extern=c=/c.rlib -Copt-level=3 /a.rs");
        assert_eq!(apart, joined);
        assert_eq!(
            apart.externs,
            [("c".into(), path::absolute("/c.rlib").unwrap())]
        );
    }
}
