//! How a run under `anywarp exec` goes on after a finding, and how it ends.
//!
//! The cases are those of one program, so that it is compiled only once.

use anyhow::Result;
use serde_json::{Value, json};
use xshell::cmd;

use crate::cuda_programs::PROGRAMS;
use crate::harness::{Harness, Outcome};

struct Run {
    succeeded: bool,
    stdout: String,
    stderr: String,
    report: Value,
}

impl Run {
    /// Runs a line of shell under `exec`.
    fn of(harness: &Harness, options: &[&str], script: &str) -> Result<Self> {
        let anywarp = harness.anywarp();
        let command = cmd!(
            harness.shell,
            "{anywarp} exec --json found.json {options...} -- sh -c {script}"
        );
        let output = command.ignore_status().output()?;
        Ok(Self {
            succeeded: output.status.success(),
            stdout: String::from_utf8(output.stdout)?,
            stderr: String::from_utf8(output.stderr)?,
            report: serde_json::from_str(&harness.shell.read_file("found.json")?)?,
        })
    }

    #[track_caller]
    fn assert_finds(&self, kinds: &[&str]) {
        let findings = self.report["findings"].as_array().unwrap();
        let found: Vec<_> = findings
            .iter()
            .map(|it| it["kind"].as_str().unwrap())
            .collect();
        assert_eq!(found, kinds, "{}", self.stderr);
        assert_eq!(self.succeeded, kinds.is_empty(), "{}", self.stderr);
    }

    #[track_caller]
    fn assert_says(&self, words: &str) {
        assert_eq!(self.stderr.matches(words).count(), 1, "{}", self.stderr);
    }
}

#[test]
#[ignore = "needs a CUDA compiler"]
fn every_run_ends_and_says_how() -> Result<()> {
    let harness = Harness::new()?;
    harness
        .cc(&harness.tools()?.nvcc12()?)
        .arg(harness.source(PROGRAMS).join("faults/outcomes.cu"))
        .args(["-std=c++17", "-arch=compute_90", "-o", "program"])
        .succeeds()?;
    races_are_reported_once_and_the_program_goes_on(&harness)?;
    suppressed_findings_are_counted(&harness)?;
    a_program_may_exit_beside_a_kernel(&harness)?;
    endless_spins_are_deadlocks(&harness)?;
    what_is_unsupported_is_named(&harness)?;
    a_program_that_misses_the_device_fails(&harness)
}

fn races_are_reported_once_and_the_program_goes_on(harness: &Harness) -> Result<()> {
    let run = Run::of(harness, &[], "./program races; ./program races")?;
    assert_eq!(run.stdout, "error 0, value 2\n".repeat(2));
    assert_eq!(run.report["checked_launches"], 18);
    run.assert_finds(&["race", "stream-race"]);
    run.assert_says("anywarp: race:");
    run.assert_says("anywarp checked 18 kernel launches: 2 findings");
    Ok(())
}

fn suppressed_findings_are_counted(harness: &Harness) -> Result<()> {
    let entries = "kind=race file=outcomes.cu line=10\nkernel=fill\nkernel=absent\n";
    harness.shell.write_file("known", entries)?;
    let script = "./program overrun; cd /; \"$OLDPWD/program\" races";
    let run = Run::of(harness, &["--suppress", "known"], script)?;
    assert_eq!(run.stdout, "error 0, value 7\nerror 0, value 2\n");
    run.assert_finds(&[]);
    run.assert_says("known:2 suppressed 2 findings");
    run.assert_says("known:3 matched nothing: kernel=absent");
    assert!(!run.stderr.contains("anywarp: "), "{}", run.stderr);

    let tables = "[[suppress]]\nkind = 'race'\nfile = 'out*.cu'\nline = 10\n\n\
                  [[suppress]]\nkernel = 'fill'\n";
    harness.shell.write_file("anywarp.toml", tables)?;
    let run = Run::of(harness, &[], script)?;
    harness.shell.remove_path("anywarp.toml")?;
    run.assert_finds(&[]);
    run.assert_says("anywarp.toml:6 suppressed 2 findings");

    let run = Run::of(harness, &[], "./program overrun")?;
    assert_eq!(run.stdout, "error 700, value -1\n");
    run.assert_finds(&["out-of-bounds"]);
    Ok(())
}

fn a_program_may_exit_beside_a_kernel(harness: &Harness) -> Result<()> {
    let run = Run::of(harness, &[], "./program exit_beside_a_kernel")?;
    run.assert_finds(&[]);
    assert_eq!(run.report["stopped_launches"], 1);
    Run::of(harness, &[], "./program abrupt_exit")?.assert_finds(&["unchecked"]);
    Ok(())
}

fn endless_spins_are_deadlocks(harness: &Harness) -> Result<()> {
    let script = "./program flag_set_too_late & ./program back_off; wait";
    Run::of(harness, &[], script)?.assert_finds(&["deadlock", "deadlock"]);
    Ok(())
}

fn what_is_unsupported_is_named(harness: &Harness) -> Result<()> {
    let run = Run::of(harness, &[], "./program unsupported")?;
    assert_eq!(run.stdout, "error 0, value 7\n");
    assert_eq!(
        run.report["unsupported_calls"],
        json!(["cudaIpcGetMemHandle"])
    );
    assert_eq!(run.report["findings"][0]["line"], 22);
    run.assert_finds(&["unsupported"]);
    run.assert_says("kernel `multicast` cannot run");
    run.assert_says("ANYWARP_CPU_ARCH=sm_80");

    let run = Run::of(harness, &[], "ANYWARP_CPU_DRIVER=12.4 ./program races")?;
    run.assert_finds(&["unsupported"]);
    run.assert_says("cannot load the module: the module is PTX 8.7, but driver 12.4");
    Ok(())
}

fn a_program_that_misses_the_device_fails(harness: &Harness) -> Result<()> {
    for wrapper in ["CUDA_VISIBLE_DEVICES=", "env -u ANYWARP_JOURNAL"] {
        let run = Run::of(harness, &[], &format!("{wrapper} ./program overrun"))?;
        assert!(!run.succeeded);
        run.assert_says("never reached the CPU device");
    }
    Ok(())
}
