//! Installs a Python stack, and runs pytest in it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};
use xtask::tools::Tools;

use super::FOLDER;
use super::stack::{Stack, Suite};
use super::verdict::TestResult;

/// With pytest-xdist, a test that ends its process fails alone.
const RUNNER: &str = "pytest==9.2.0 pytest-timeout==2.4.0 pytest-xdist==3.9.0";

/// The part of the Python package that `exec` uses. It is pure Python, so it needs no build.
const PACKAGE: &str = "crates/anywarp-python/python";

pub(super) struct Environment<'a> {
    shell: &'a Shell,
    pub(super) stack: &'a Stack,
    prefix: PathBuf,
    site: PathBuf,
    sdist: PathBuf,
}

impl<'a> Environment<'a> {
    pub(super) fn install(shell: &'a Shell, stack: &'a Stack) -> Result<Self> {
        let tools = Tools::new(shell)?;
        let name = format!("compat-{}", stack.name);
        let pip = format!("{RUNNER} {}", stack.pip.join(" "));
        // conda offers a CUDA build only to a machine that has a driver, or says that it has.
        let _driver = shell.push_env("CONDA_OVERRIDE_CUDA", "13.5");
        let prefix = match stack.conda[..] {
            [] => tools.virtual_environment(&name, pip.trim())?,
            _ => tools.conda_with_pip(&name, &stack.conda.join(" "), pip.trim())?,
        };
        let site = tools.site_packages(&prefix)?;

        // A string in JSON is one in Python too.
        let package = serde_json::to_string(&shell.current_dir().join(PACKAGE))?;
        let link = format!("import site; site.addsitedir({package})\n");
        shell.write_file(site.join("anywarp_checkout.pth"), link)?;
        let mut environment = Self {
            shell,
            stack,
            prefix,
            site,
            sdist: PathBuf::new(),
        };
        if let Some(sdist) = &stack.sdist {
            let variables = environment.variables().into_iter();
            let _pushed = Vec::from_iter(variables.map(|(name, it)| shell.push_env(name, it)));
            environment.sdist = tools.sdist(&environment.prefix, sdist)?;
        }
        Ok(environment)
    }

    /// Runs `size` tests of a suite, or all of them, with `scratch` as their working folder.
    pub(super) fn run(
        &self,
        anywarp: &Path,
        suite: &Suite,
        size: Option<usize>,
        scratch: &Path,
    ) -> Result<Vec<TestResult>> {
        let Self { shell, prefix, .. } = self;
        let workspace = shell.current_dir();
        let arguments = Vec::from_iter(suite.arguments.iter().map(|it| self.expand(it)));
        let variables = self.variables();
        let too_slow = self.stack.too_slow();
        let bytecode = xtask::target_dir(shell).join("pycache");

        let _folder = shell.push_dir(scratch);
        // The plug-in makes each finding a test's failure, so `exec` need not.
        let output = cmd!(shell, "{anywarp} exec --error-exitcode 0 --")
            .arg(prefix.join("bin/python"))
            .args(["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"])
            .args(["-n", "1", "--max-worker-restart", "100"])
            .args(["--timeout", "300", "--timeout-method", "thread"])
            .args(["-p", "compat_plugin", "--outcomes", "outcomes.json"])
            .args(size.map(|size| format!("--sample={size}")))
            .args(too_slow.map(|test| format!("--too-slow={test}")))
            .args(arguments)
            .env("PATH", self.path(anywarp)?)
            .env("PYTEST_PLUGINS", "anywarp_exec.pytest_plugin")
            .env("PYTHONPATH", workspace.join(FOLDER))
            .env("PYTHONPYCACHEPREFIX", bytecode)
            .env_remove("PYTHONDONTWRITEBYTECODE")
            .env("XDG_CACHE_HOME", scratch.join("cache"))
            .envs(variables)
            .ignore_status()
            .output()?;
        let log = scratch.join("log");
        shell.write_file(&log, [output.stdout, output.stderr].concat())?;

        // pytest exits with 1 if it ran the tests and some failed.
        let status = output.status;
        ensure!(
            matches!(status.code(), Some(0 | 1)),
            "pytest ended with {status}:\n{}",
            shell.read_file(&log)?
        );
        let outcomes = shell.read_file("outcomes.json");
        let outcomes = outcomes.with_context(|| format!("see {}", log.display()))?;
        Ok(serde_json::from_str(&outcomes)?)
    }

    /// The search path of a user who has activated the environment, and installed anywarp.
    fn path(&self, anywarp: &Path) -> Result<OsString> {
        let ours = [self.prefix.join("bin"), anywarp.with_file_name("")];
        let path = env::var_os("PATH").unwrap_or_default();
        Ok(env::join_paths(
            ours.into_iter().chain(env::split_paths(&path)),
        )?)
    }

    pub(super) fn variables(&self) -> Vec<(&'a str, String)> {
        let variables = self.stack.env.iter();
        Vec::from_iter(variables.map(|(name, value)| (name.as_str(), self.expand(value))))
    }

    fn expand(&self, text: &str) -> String {
        let places = [
            ("{workspace}", &self.shell.current_dir()),
            ("{prefix}", &self.prefix),
            ("{site}", &self.site),
            ("{sdist}", &self.sdist),
        ];
        places.iter().fold(text.to_owned(), |text, (name, place)| {
            text.replace(name, &place.to_string_lossy())
        })
    }
}
