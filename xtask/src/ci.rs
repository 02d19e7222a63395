//! `cargo xtask ci`: the stages of CI. Each runs alone, and installs the tools that it needs.
//!
//! A stage lints, or builds the workspace in some other way than `cargo test` does. Whatever checks
//! the behaviour of the product is a named test instead, which the stage `test` or `system` runs.

mod bridges;
mod builds;
mod kernels;
mod lints;
mod suites;
mod wheel;

use std::time::Instant;

use anyhow::{Context, Result, bail};
use xshell::Shell;

struct Stage {
    name: &'static str,
    about: &'static str,
    action: Action,
}

enum Action {
    Plain(fn(&Shell) -> Result<()>),
    /// Runs tests, which any further arguments choose among.
    Tests(fn(&Shell, &[&str]) -> Result<()>),
}

/// What CI runs for every change, with the quickest first.
const STAGES: &[Stage] = &[
    Stage {
        name: "python",
        about: "ruff and mypy",
        action: Action::Plain(lints::python),
    },
    Stage {
        name: "lint",
        about: "rustfmt, clippy and rustdoc, and that the PTX and the chart are current",
        action: Action::Plain(lints::rust),
    },
    Stage {
        name: "portable",
        about: "A build without the CPU device, and the vm for other platforms",
        action: Action::Plain(builds::portable),
    },
    Stage {
        name: "kernels",
        about: "The oldest ptxas on the PTX of every #[gpu_kernel]",
        action: Action::Plain(kernels::assemble),
    },
    Stage {
        name: "test",
        about: "cargo test",
        action: Action::Plain(suites::test),
    },
    Stage {
        name: "system",
        about: "The tests that need other tools, on a release build; arguments go to nextest",
        action: Action::Tests(suites::system),
    },
    Stage {
        name: "wheel",
        about: "The Python package, as pip builds it; arguments go to pytest",
        action: Action::Tests(wheel::test),
    },
    Stage {
        name: "engines",
        about: "The Python package with vLLM, LMCache and NIXL; arguments go to pytest",
        action: Action::Tests(wheel::test_with_engines),
    },
    Stage {
        name: "compat",
        about: "A few minutes of `cargo xtask compat`; arguments name stacks",
        action: Action::Tests(suites::compat),
    },
    Stage {
        name: "bridges",
        about: "The cust, cudarc and candle features, on the drop-in",
        action: Action::Plain(bridges::test),
    },
];

/// What is too slow for every change, and runs only when it is named.
const EXTRA_STAGES: &[Stage] = &[Stage {
    name: "sanitize",
    about: "Tests under AddressSanitizer, only when named; arguments go to nextest",
    action: Action::Tests(suites::sanitize),
}];

pub(crate) fn run(shell: &Shell, arguments: &[&str]) -> Result<()> {
    match *arguments {
        [] => STAGES.iter().try_for_each(|stage| stage.run(shell, &[])),
        ["--help" | "-h"] => {
            println!("{}", usage());
            Ok(())
        }
        ["--except", ref skipped @ ..] => {
            for name in skipped {
                Stage::named(name)?;
            }
            let mut others = STAGES.iter().filter(|stage| !skipped.contains(&stage.name));
            others.try_for_each(|stage| stage.run(shell, &[]))
        }
        [name, ref rest @ ..] => Stage::named(name)?.run(shell, rest),
    }
}

fn usage() -> String {
    let mut text =
        String::from("Usage: cargo xtask ci [STAGE [ARG...] | --except STAGE...]\n\nStages:");
    for stage in STAGES.iter().chain(EXTRA_STAGES) {
        text += &format!("\n  {:<10}{}", stage.name, stage.about);
    }
    text
}

impl Stage {
    fn named(name: &str) -> Result<&'static Self> {
        let mut stages = STAGES.iter().chain(EXTRA_STAGES);
        stages
            .find(|stage| stage.name == name)
            .with_context(|| format!("there is no stage `{name}`\n\n{}", usage()))
    }

    fn run(&self, shell: &Shell, arguments: &[&str]) -> Result<()> {
        let name = self.name;
        eprintln!("== {name}: {}", self.about);
        let start = Instant::now();
        let outcome = match self.action {
            Action::Tests(action) => action(shell, arguments),
            Action::Plain(action) if arguments.is_empty() => action(shell),
            Action::Plain(_) => bail!("the stage `{name}` takes no arguments"),
        };
        outcome.with_context(|| format!("`cargo xtask ci {name}` failed"))?;
        eprintln!("== {name} passed in {} s", start.elapsed().as_secs());
        Ok(())
    }
}
