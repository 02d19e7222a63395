//! `cargo xtask compat`: other projects' tests, under `anywarp exec`.
//!
//! Each file in `ci/compat` describes a [`Stack`]: what to install, which tests to run, and which of
//! them are known to fail. A run fails if any other test fails, or if one of those passes.

mod cargo;
mod pytest;
mod stack;
mod verdict;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::Shell;
use xtask::dist;

use self::stack::Stack;
use self::verdict::Verdict;

const FOLDER: &str = "ci/compat";

/// How many of each suite's tests to run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    /// The sample that the manual's figures are from.
    Full,
    /// The start of that sample, for every change.
    Quick,
}

/// Runs the stacks with these names, or all if there are none.
pub(crate) fn run(shell: &Shell, names: &[&str], extent: Extent) -> Result<()> {
    let mut stacks = Stack::read_all(shell)?;
    let all = Vec::from_iter(stacks.iter().map(|stack| stack.name.as_str())).join(", ");
    for name in names {
        let exists = stacks.iter().any(|stack| stack.name == *name);
        ensure!(exists, "there is no stack `{name}`; there are {all}");
    }
    stacks.retain(|stack| match names {
        [] => stack.suites.iter().any(|it| it.size(extent) != Some(0)),
        _ => names.contains(&stack.name.as_str()),
    });

    let anywarp = dist::under_test(shell)?.join("bin/anywarp");
    let mut failed = Vec::new();
    for stack in &stacks {
        let name = stack.name.as_str();
        let start = Instant::now();
        let verdict = run_stack(shell, stack, &anywarp, extent)
            .with_context(|| format!("cannot run the tests of {name}"))?;
        println!("{name}, in {} s: {verdict}", start.elapsed().as_secs());
        if !verdict.is_as_expected() {
            failed.push(name);
        }
    }
    let failed = failed.join(", ");
    ensure!(
        failed.is_empty(),
        "the results of {failed} differ from the known failures in {FOLDER}"
    );
    Ok(())
}

fn run_stack(shell: &Shell, stack: &Stack, anywarp: &Path, extent: Extent) -> Result<Verdict> {
    let folder = xtask::target_dir(shell).join("compat").join(&stack.name);
    // Without a cache of kernels, each run also tests their compilation.
    shell.remove_path(&folder)?;
    let environment = pytest::Environment::install(shell, stack)?;
    let mut results = Vec::new();
    for (index, suite) in stack.suites.iter().enumerate() {
        let size = suite.size(extent);
        if size != Some(0) {
            let scratch = shell.create_dir(folder.join(index.to_string()))?;
            results.extend(match &stack.package {
                Some(package) => cargo::run(shell, &environment, package, suite, anywarp, &scratch),
                None => environment.run(anywarp, suite, size, &scratch),
            }?);
        }
    }
    Ok(Verdict::new(results, &stack.known, extent))
}
