//! What each test starts with: an install prefix, a scratch folder, and ways to run commands.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use xshell::{Cmd, Shell, cmd};
use xtask::tools::Tools;

pub(crate) struct Harness {
    /// Runs commands in the scratch folder, on the CPU device.
    pub(crate) shell: Shell,
    /// Runs commands at the root of the workspace.
    pub(crate) workspace: Shell,
    /// The install prefix under test.
    pub(crate) prefix: PathBuf,
    _scratch: TempDir,
    _own_prefix: Option<TempDir>,
}

impl Harness {
    pub(crate) fn new() -> Result<Self> {
        // A nextest archive moves the sources, so they are found at run time.
        let workspace = Shell::new()?;
        let package = PathBuf::from(workspace.var("CARGO_MANIFEST_DIR")?);
        workspace.change_dir(package.join("../..").canonicalize()?);

        let scratch = TempDir::new()?;
        let shell = Shell::new()?;
        shell.change_dir(scratch.path().canonicalize()?);
        shell.set_var("ANYWARP_DEVICE", "cpu");
        shell.set_var("XDG_CACHE_HOME", shell.current_dir().join("cache"));

        let (prefix, own_prefix) = match env::var_os("ANYWARP_DIST") {
            Some(dist) => (workspace.current_dir().join(dist), None),
            None => {
                let folder = prefix_of_this_build(&workspace)?;
                (folder.path().to_owned(), Some(folder))
            }
        };
        Ok(Self {
            shell,
            workspace,
            prefix,
            _scratch: scratch,
            _own_prefix: own_prefix,
        })
    }

    pub(crate) fn tools(&self) -> Result<Tools<'_>> {
        Tools::new(&self.workspace)
    }

    /// A file of the workspace.
    pub(crate) fn source(&self, path: &str) -> PathBuf {
        self.workspace.current_dir().join(path)
    }

    /// The KV cache that the README converts.
    pub(crate) fn sample(&self) -> PathBuf {
        self.source("crates/anywarp-cli/data/smollm2.safetensors")
    }

    pub(crate) fn anywarp(&self) -> PathBuf {
        self.prefix.join("bin/anywarp")
    }

    /// `anywarp exec -- PROGRAM`.
    pub(crate) fn exec(&self, program: impl AsRef<Path>) -> Cmd<'_> {
        let anywarp = self.anywarp();
        let program = program.as_ref();
        cmd!(self.shell, "{anywarp} exec -- {program}")
    }

    /// `anywarp cc`, with the toolkit in this folder.
    pub(crate) fn cc(&self, toolkit: &Path) -> Cmd<'_> {
        let anywarp = self.anywarp();
        cmd!(self.shell, "{anywarp} cc --cuda-path {toolkit}")
    }

    /// Fails, with the lines that differ, unless `printed` is the text of this file of the workspace.
    pub(crate) fn assert_same_text(&self, printed: &str, expected: &str) -> Result<()> {
        cmd!(self.workspace, "diff {expected} -")
            .stdin(printed)
            .succeeds()?;
        Ok(())
    }

    /// The blocks of code in a page of the manual that are in this language.
    pub(crate) fn code_blocks(
        &self,
        page: impl AsRef<Path>,
        language: &str,
    ) -> Result<Vec<CodeBlock>> {
        let text = self.workspace.read_file(page)?;
        let mut lines = text.lines().zip(1..);
        let mut blocks = Vec::new();
        while let Some((line, number)) = lines.next() {
            let Some(label) = line.strip_prefix("```") else {
                continue;
            };
            let inside = lines
                .by_ref()
                .take_while(|(line, _)| !line.starts_with("```"));
            let code = inside.flat_map(|(line, _)| [line, "\n"]).collect();
            if label == language {
                let first_line = number + 1;
                blocks.push(CodeBlock { code, first_line });
            }
        }
        Ok(blocks)
    }
}

pub(crate) struct CodeBlock {
    pub(crate) code: String,
    pub(crate) first_line: usize,
}

/// The libraries are dev-dependencies, so cargo has put them beside this test binary.
fn prefix_of_this_build(workspace: &Shell) -> Result<TempDir> {
    let test_binary = env::current_exe()?;
    // Hard links cost nothing, but must be on the same file system as cargo's output.
    let prefix = TempDir::new_in(workspace.create_dir(env!("CARGO_TARGET_TMPDIR"))?)?;
    xtask::dist::lay_out(workspace, prefix.path(), |built, installed| match built {
        "anywarp" => fs::hard_link(env!("CARGO_BIN_EXE_anywarp"), installed),
        library => fs::hard_link(test_binary.with_file_name(library), installed),
    })?;
    Ok(prefix)
}

/// Runs a command with its output captured, and shows all of that if the outcome is wrong.
pub(crate) trait Outcome {
    /// The command must succeed. Returns its standard output.
    fn succeeds(self) -> Result<String>;
    /// The command must fail, and print `message`.
    fn fails_with(self, message: &str) -> Result<()>;
}

impl Outcome for Cmd<'_> {
    fn succeeds(self) -> Result<String> {
        let command = self.ignore_status();
        let output = command.output()?;
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr);
        let status = output.status;
        ensure!(
            status.success(),
            "`{command}` ended with {status}:\n{stdout}{stderr}"
        );
        Ok(stdout)
    }

    fn fails_with(self, message: &str) -> Result<()> {
        let command = self.ignore_status();
        let output = command.output()?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        let status = output.status;
        ensure!(
            !status.success() && stderr.contains(message),
            "`{command}` should fail with `{message}`, but ended with {status}:\n{stderr}"
        );
        Ok(())
    }
}
