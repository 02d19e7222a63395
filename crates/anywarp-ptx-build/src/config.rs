//! `kernels.toml`, and the compilations that it asks for.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use crate::{Error, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    /// Where the other paths start, from the file's own folder.
    #[serde(default)]
    pub(crate) root: PathBuf,
    /// The folder of the sources and their headers.
    sources: Option<String>,
    #[serde(default = "default_out")]
    pub(crate) out: PathBuf,
    /// Whether `mod.rs` declares each kernel, or only lists the texts.
    #[serde(default = "default_declarations")]
    pub(crate) declarations: bool,
    #[serde(default)]
    flags: Vec<String>,
    /// The nvcc version of each target.
    targets: BTreeMap<String, String>,
    pub(crate) modules: BTreeMap<String, Module>,
}

fn default_out() -> PathBuf {
    "src/kernels".into()
}

fn default_declarations() -> bool {
    true
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Module {
    source: Option<String>,
    #[serde(default)]
    flags: Vec<String>,
    targets: Option<Vec<String>>,
    out: Option<PathBuf>,
    /// Kernels by their names in Rust, each with the C++ that names it.
    #[serde(default)]
    instances: BTreeMap<String, String>,
    /// Each key is a pattern of kernels' names.
    #[serde(default)]
    pub(crate) kernels: BTreeMap<String, PointerRules>,
}

/// What C++ does not say about some kernels' pointers, which are given by name.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PointerRules {
    #[serde(default)]
    pub(crate) nullable: Vec<String>,
    #[serde(default)]
    pub(crate) read_only: Vec<String>,
    #[serde(default)]
    pub(crate) align: BTreeMap<String, u64>,
}

/// One module for one target. Paths start at the project's root.
pub(crate) struct Job {
    pub(crate) module: String,
    pub(crate) source: String,
    pub(crate) target: String,
    pub(crate) nvcc: String,
    pub(crate) out: PathBuf,
    pub(crate) instances: BTreeMap<String, String>,
    pub(crate) needs_signatures: bool,
    flags: Vec<String>,
}

/// Fails with a message about `kernels.toml` unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(Error::Config(format!($($message)+)));
        }
    };
}

pub(crate) use require;

impl Config {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let config: Self =
            toml::from_str(text).map_err(|error| Error::Config(error.to_string()))?;
        for (target, version) in &config.targets {
            require!(
                is_target(target),
                "`{target}` is not a target such as sm_80"
            );
            let numbers = version.split('.').map(|part| part.parse::<u32>().is_ok());
            require!(
                numbers.eq([true; 3]),
                "`{version}` is not an nvcc version such as 12.8.93"
            );
        }
        for (name, module) in &config.modules {
            module.validate(name)?;
        }
        Ok(config)
    }

    /// The generated Rust.
    pub(crate) fn index(&self) -> PathBuf {
        self.out.join("mod.rs")
    }

    /// Every compilation, by module and then from the oldest target to the newest.
    pub(crate) fn jobs(&self) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for (name, module) in &self.modules {
            let is_portable = |target: &&String| target.ends_with(char::is_numeric);
            let mut targets: Vec<&String> = match &module.targets {
                Some(targets) => targets.iter().collect(),
                None => self.targets.keys().filter(is_portable).collect(),
            };
            targets.sort_by_key(|target| (target.trim_end_matches(['a', 'f']).len(), *target));
            targets.dedup();
            require!(
                !targets.is_empty(),
                "module {name} has no target; one with a suffix, such as sm_90a, must be listed in \
                 the module's own `targets` too"
            );
            for target in targets {
                jobs.push(self.job(name, module, target)?);
            }
        }
        Ok(jobs)
    }

    fn job(&self, name: &str, module: &Module, target: &str) -> Result<Job> {
        require!(
            self.targets.contains_key(target),
            "module {name} asks for {target}, which [targets] lacks"
        );
        let source = match (&module.source, &self.sources) {
            (Some(source), _) => source.clone(),
            (None, Some(folder)) => format!("{folder}/{name}.cu"),
            (None, None) => format!("{name}.cu"),
        };
        let mut flags = [self.flags.as_slice(), &module.flags].concat();
        flags.extend(self.sources.iter().map(|folder| format!("-I{folder}")));
        let out = module.out.as_ref().unwrap_or(&self.out);
        let job = Job {
            module: name.to_owned(),
            source,
            target: target.to_owned(),
            nvcc: self.targets[target].clone(),
            out: out.clone(),
            instances: module.instances.clone(),
            needs_signatures: self.declarations && *out == self.out,
            flags,
        };
        require!(
            !job.command().contains(char::is_control),
            "module {name} has a line break in a flag, a path or an instance"
        );
        require!(
            job.needs_signatures || module.kernels.is_empty(),
            "module {name} has no declarations, so its `kernels` would have no effect"
        );
        Ok(job)
    }
}

impl Module {
    fn validate(&self, name: &str) -> Result<()> {
        for name in self.instances.keys().map(String::as_str).chain([name]) {
            require!(
                is_identifier(name),
                "`{name}` names an item in Rust, so it must be an identifier"
            );
        }
        for (pointer, bytes) in self.kernels.values().flat_map(|rules| &rules.align) {
            require!(
                bytes.is_power_of_two(),
                "module {name} aligns `{pointer}` to {bytes}, which is no power of two"
            );
        }
        Ok(())
    }
}

impl Job {
    pub(crate) fn output(&self) -> PathBuf {
        self.out
            .join(format!("{}/{}.ptx", self.target, self.module))
    }

    /// The arguments to nvcc that decide what it emits, but for the source.
    pub(crate) fn arguments(&self) -> Vec<String> {
        let mut arguments = vec!["-ptx".to_owned(), format!("-arch={}", self.target)];
        arguments.extend_from_slice(&self.flags);
        arguments
    }

    /// One line that has all that the output depends on, other than the contents of files.
    pub(crate) fn command(&self) -> String {
        let arguments = self.arguments().join(" ");
        let mut line = format!("nvcc-{} {arguments} {}", self.nvcc, self.source);
        for (name, instance) in &self.instances {
            line += &format!("; {name} = {instance}");
        }
        if self.needs_signatures {
            line += "; with signatures";
        }
        line
    }
}

pub(crate) fn is_target(name: &str) -> bool {
    let number = name.strip_suffix(['a', 'f']).unwrap_or(name);
    let digits = number.strip_prefix("sm_").unwrap_or_default();
    !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit())
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || it == '_')
}
