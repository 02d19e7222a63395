//! `cuda-src/kernels.toml`, and the compilations that it asks for.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;
use xshell::Shell;

pub(super) const CONFIG: &str = "cuda-src/kernels.toml";

/// The output folder of the modules that ship in `anywarp-kv-kernels`.
pub(super) const SHIPPED: &str = "ptx";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Config {
    flags: Vec<String>,
    /// The nvcc version of each target.
    targets: BTreeMap<String, String>,
    modules: BTreeMap<String, Module>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Module {
    source: Option<String>,
    #[serde(default)]
    flags: Vec<String>,
    targets: Option<Vec<String>>,
    out: Option<String>,
}

/// One module for one target. Paths start at the workspace root.
pub(super) struct Job {
    pub(super) module: String,
    pub(super) source: String,
    pub(super) target: String,
    pub(super) nvcc: String,
    pub(super) out: String,
    flags: Vec<String>,
}

impl Config {
    pub(super) fn read(shell: &Shell) -> Result<Self> {
        toml::from_str(&shell.read_file(CONFIG)?).with_context(|| format!("cannot read {CONFIG}"))
    }

    /// Every compilation, by module and then from the oldest target to the newest.
    pub(super) fn jobs(&self) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for (name, module) in &self.modules {
            let mut targets: Vec<&String> = match &module.targets {
                Some(targets) => targets.iter().collect(),
                None => self
                    .targets
                    .keys()
                    .filter(|target| target.ends_with(char::is_numeric))
                    .collect(),
            };
            targets.sort_by_key(|target| (target.len(), *target));
            for target in targets {
                let nvcc = self.targets.get(target).with_context(|| {
                    format!("{CONFIG}: module {name} asks for {target}, which [targets] lacks")
                })?;
                let default_source = || format!("cuda-src/{name}.cu");
                jobs.push(Job {
                    module: name.clone(),
                    source: module.source.clone().unwrap_or_else(default_source),
                    target: target.clone(),
                    nvcc: nvcc.clone(),
                    out: module.out.as_deref().unwrap_or(SHIPPED).to_owned(),
                    flags: [self.flags.as_slice(), &module.flags].concat(),
                });
            }
        }
        Ok(jobs)
    }
}

impl Job {
    pub(super) fn output(&self) -> PathBuf {
        format!("{}/{}/{}.ptx", self.out, self.target, self.module).into()
    }

    /// The arguments to nvcc that decide what it emits.
    pub(super) fn arguments(&self) -> Vec<String> {
        let mut arguments = vec!["-ptx".to_owned(), format!("-arch={}", self.target)];
        arguments.extend_from_slice(&self.flags);
        arguments.extend(["-Icuda-src".to_owned(), self.source.clone()]);
        arguments
    }
}
