//! `kv convert` is killed at each system call that changes the disk, and finds the disk full at each
//! in turn. Its output is always whole, old or new, and the next run leaves nothing else behind.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Output;

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::harness::{Harness, Outcome};

/// The forms of output, as arguments of `--to`.
const ONE_FILE: &str = "layers";
const ONE_RANK: &str = "universal";
const THREE_RANKS: &str = "universal --tp 3";

/// The calls that can find the disk full.
const GROWING_CALLS: [&str; 8] = [
    "mkdir",
    "fallocate",
    "pwrite64",
    "fsync",
    "linkat",
    "chmod",
    "rename",
    "renameat2",
];
const OTHER_CALLS: [&str; 4] = ["flock", "unlink", "unlinkat", "rmdir"];

/// Only this many calls of each kind are tried, since later ones repeat them.
const MAX_CALLS_OF_A_KIND: usize = 8;

macro_rules! replacements {
    ($($name:ident: $old:ident => $new:ident, $renames:ident;)+) => {$(
        mod $name {
            use super::*;

            #[test]
            #[ignore = "needs strace"]
            fn killed() -> Result<()> {
                Replacement::new($old, $new, Renames::$renames)?.try_each_call(Fault::Kill)
            }

            #[test]
            #[ignore = "needs strace"]
            fn disk_full() -> Result<()> {
                Replacement::new($old, $new, Renames::$renames)?.try_each_call(Fault::DiskFull)
            }
        }
    )+};
}

replacements! {
    folder_by_folder: THREE_RANKS => ONE_RANK, CanExchange;
    file_by_file: ONE_FILE => ONE_FILE, CanExchange;
    file_by_folder: ONE_FILE => THREE_RANKS, CanExchange;
    folder_by_file: ONE_RANK => ONE_FILE, CanExchange;
    folder_by_folder_without_exchange: THREE_RANKS => ONE_RANK, CannotExchange;
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    DiskFull,
}

/// Whether the file system can swap two names in one call, which is `renameat2`.
#[derive(PartialEq)]
enum Renames {
    CanExchange,
    CannotExchange,
}

/// A conversion whose output, `disk/out`, exists already. `old` and `new` are the two whole outputs.
struct Replacement {
    harness: Harness,
    strace: PathBuf,
    new_form: &'static str,
    renames: Renames,
}

impl Replacement {
    fn new(old_form: &str, new_form: &'static str, renames: Renames) -> Result<Self> {
        let harness = Harness::new()?;
        let strace = harness.tools()?.strace()?;
        let replacement = Self {
            harness,
            strace,
            new_form,
            renames,
        };
        replacement.convert(old_form, "old")?;
        replacement.convert(new_form, "new")?;
        Ok(replacement)
    }

    fn try_each_call(&self, fault: Fault) -> Result<()> {
        let mut calls = GROWING_CALLS.to_vec();
        if fault == Fault::Kill {
            calls.extend(OTHER_CALLS);
        }
        if self.renames == Renames::CannotExchange {
            calls.retain(|&call| call != "renameat2");
        }

        let mut failed_calls = Vec::new();
        for call in calls {
            for number in 1..=MAX_CALLS_OF_A_KIND {
                let Some(output) = self.convert_with_fault(fault, call, number)? else {
                    break;
                };
                let stderr = String::from_utf8_lossy(&output.stderr);
                self.check_aftermath(fault, call, &output)
                    .with_context(|| {
                        format!("at {call} number {number}, where it said:\n{stderr}")
                    })?;
                failed_calls.push(call);
            }
        }
        // If one of these is missing, the command has moved to calls that are not listed here.
        for kind in ["mkdir", "pwrite64", "fsync", "rename"] {
            let was_met = failed_calls.iter().any(|call| call.starts_with(kind));
            assert!(was_met, "no {kind} is among {failed_calls:?}");
        }
        Ok(())
    }

    /// Returns `None` if the conversion does not make that many such calls.
    fn convert_with_fault(
        &self,
        fault: Fault,
        call: &str,
        number: usize,
    ) -> Result<Option<Output>> {
        let shell = &self.harness.shell;
        shell.remove_path("disk")?;
        shell.create_dir("disk")?;
        cmd!(shell, "cp -R old disk/out").succeeds()?;

        let (injection, mark) = match fault {
            Fault::Kill => ("signal=KILL", "SIGKILL"),
            Fault::DiskFull => ("error=ENOSPC", "ENOSPC"),
        };
        let mut strace = shell.cmd(&self.strace).args(["-f", "-o", "calls"]);
        strace = strace.arg(format!("--inject={call}:{injection}:when={number}"));
        if self.renames == Renames::CannotExchange {
            strace = strace.arg("--inject=renameat2:error=EINVAL");
        }
        let output = strace
            .arg(self.harness.anywarp())
            .args(self.arguments(self.new_form, "disk/out"))
            .ignore_status()
            .output()?;
        Ok(shell.read_file("calls")?.contains(mark).then_some(output))
    }

    fn check_aftermath(&self, fault: Fault, call: &str, output: &Output) -> Result<()> {
        let shell = &self.harness.shell;
        let is_old = self.is_same("old", "disk/out");
        let is_new = self.is_same("new", "disk/out");
        let leftovers = self.leftovers()?;
        // Without an exchange of names, the old output is aside for a moment.
        let is_aside = leftovers
            .iter()
            .any(|folder| self.is_same("old", folder.join("old")));
        ensure!(is_old || is_new || is_aside, "the output is not whole");
        ensure!(is_new || !output.status.success(), "it claimed success");

        if fault == Fault::DiskFull && !output.status.success() {
            ensure!(is_old, "it failed, yet changed the output");
            ensure!(leftovers.is_empty(), "it left {leftovers:?} behind");
            let stderr = String::from_utf8_lossy(&output.stderr);
            ensure!(
                stderr.contains("Free some space"),
                "it did not say what to do"
            );
        } else if call == "pwrite64" && !leftovers.is_empty() {
            let files = cmd!(shell, "find {leftovers...} -type f -size +0").succeeds()?;
            ensure!(files.is_empty(), "its data still takes space: {files}");
        }

        self.convert(self.new_form, "disk/out")
            .context("the next run failed")?;
        ensure!(
            self.is_same("new", "disk/out"),
            "the next run's output is wrong"
        );
        ensure!(
            self.leftovers()?.is_empty(),
            "the next run left files behind"
        );
        Ok(())
    }

    fn convert(&self, form: &str, out: &str) -> Result<String> {
        let anywarp = self.harness.shell.cmd(self.harness.anywarp());
        anywarp.args(self.arguments(form, out)).succeeds()
    }

    fn arguments(&self, form: &str, out: &str) -> Vec<OsString> {
        let words = format!("kv convert --to {form} --out {out}");
        let words = words.split(' ').map(OsString::from);
        words.chain([self.harness.sample().into()]).collect()
    }

    fn is_same(&self, whole: &str, path: impl AsRef<Path>) -> bool {
        let path = path.as_ref();
        cmd!(self.harness.shell, "diff -rq {whole} {path}")
            .succeeds()
            .is_ok()
    }

    /// Everything on the disk but the output.
    fn leftovers(&self) -> Result<Vec<PathBuf>> {
        let mut paths = self.harness.shell.read_dir("disk")?;
        paths.retain(|path| !path.ends_with("out"));
        Ok(paths)
    }
}
