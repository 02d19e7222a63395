//! `anywarp exec`, as a launcher. The system tests run real CUDA programs under it.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::sandbox::{Sandbox, binary, stdout_of};

/// `anywarp exec`, for a program with no CUDA in it, from an install prefix whose driver is an empty file.
fn exec(sandbox: &Sandbox) -> Command {
    let command = sandbox.path("bin/anywarp");
    if !command.exists() {
        for folder in ["bin", "lib/anywarp/cpu"] {
            fs::create_dir_all(sandbox.path(folder)).unwrap();
        }
        fs::write(sandbox.path("lib/anywarp/cpu/libcuda.so.1"), "").unwrap();
        // In a process of its own: a file that another test's fork holds open cannot be run.
        stdout_of(Command::new("cp").arg(binary()).arg(&command));
    }
    let mut command = sandbox.program(command);
    command.args(["exec", "--allow-no-cuda", "--"]);
    command
}

#[test]
fn the_driver_comes_first_on_the_search_path() {
    let sandbox = Sandbox::on("cpu");
    let mut command = exec(&sandbox);
    command
        .args(["printenv", "LD_LIBRARY_PATH"])
        .env("LD_LIBRARY_PATH", "/theirs");
    let folder = sandbox.path("lib/anywarp/cpu").canonicalize().unwrap();
    assert_eq!(
        stdout_of(&mut command),
        format!("{}:/theirs\n", folder.display())
    );
}

#[test]
fn a_frameworks_cache_moves_unless_the_user_has_chosen_it() {
    let sandbox = Sandbox::on("cpu");
    let mut command = exec(&sandbox);
    command
        .args(["printenv", "PYCUDA_CACHE_DIR", "CUPY_CACHE_DIR"])
        .env("XDG_CACHE_HOME", sandbox.path("cache"))
        .env_remove("PYCUDA_CACHE_DIR")
        .env("CUPY_CACHE_DIR", "/theirs");
    let ours = sandbox.path("cache/anywarp/kernels/pycuda");
    assert_eq!(
        stdout_of(&mut command),
        format!("{}\n/theirs\n", ours.display())
    );
    assert!(ours.is_dir());
}

#[test]
fn arguments_pass_through_untouched() {
    let sandbox = Sandbox::on("cpu");
    let arguments = ["printf", "[%s]", "two words", "--help", "--", "$HOME", ""];
    assert_eq!(
        stdout_of(exec(&sandbox).args(arguments)),
        "[two words][--help][--][$HOME][]"
    );
}

#[test]
fn the_status_is_the_programs_own() {
    let sandbox = Sandbox::on("cpu");
    let status = |arguments: &[&str]| exec(&sandbox).args(arguments).output().unwrap().status;
    assert_eq!(status(&["sh", "-c", "exit 42"]).code(), Some(42));
    assert_eq!(status(&["sh", "-c", "kill -TERM $$"]).signal(), Some(15));
    assert_eq!(status(&["sh", "-c", "kill -PIPE $$"]).signal(), Some(13));
    assert_eq!(status(&["./absent"]).code(), Some(127));
}

#[test]
fn a_bad_setting_is_named_before_the_program_starts() {
    let sandbox = Sandbox::on("cpu");
    for (name, value) in [
        ("ANYWARP_CHECK", "maybe"),
        ("ANYWARP_SEED", "-1"),
        ("ANYWARP_CPU_DEVICES", "65"),
        ("ANYWARP_CPU_ARCH", "sm_91"),
        ("ANYWARP_CPU_MEMORY", "lots"),
        ("ANYWARP_CPU_DRIVER", "99.0"),
        ("ANYWARP_SUPPRESS", "absent"),
    ] {
        let output = exec(&sandbox)
            .args(["echo", "started"])
            .env(name, value)
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            stderr.contains(&format!("{name} is \"{value}\", but must be")),
            "{stderr}"
        );
        assert!(!output.status.success() && output.stdout.is_empty());
    }
}

/// A program that reports a finding as the driver does, and then exits with `status`.
fn with_finding(sandbox: &Sandbox, options: &[&str], status: u8) -> Option<i32> {
    let script = format!(r#"echo '{{"kind":"race"}}' >> "$ANYWARP_JOURNAL"; exit {status}"#);
    let mut command = sandbox.program(exec(sandbox).get_program());
    command
        .args(["exec", "--allow-no-cuda"])
        .args(options)
        .args(["sh", "-c", &script]);
    command.output().unwrap().status.code()
}

#[test]
fn a_finding_fails_a_program_that_ignored_it() {
    let sandbox = Sandbox::on("cpu");
    assert_eq!(
        with_finding(&sandbox, &["--json", "found.json"], 0),
        Some(1)
    );
    assert_eq!(with_finding(&sandbox, &[], 42), Some(42));
    assert_eq!(
        with_finding(&sandbox, &["--error-exitcode", "0"], 0),
        Some(0)
    );
    let json = fs::read(sandbox.path("found.json")).unwrap();
    let json: serde_json::Value = serde_json::from_slice(&json).unwrap();
    assert_eq!(json["findings"][0]["kind"], "race");
}

#[test]
fn a_run_that_checked_nothing_fails_whatever_the_exit_code_for_findings() {
    let sandbox = Sandbox::on("cpu");
    let mut command = sandbox.program(exec(&sandbox).get_program());
    command.args(["exec", "--error-exitcode", "0", "true"]);
    sandbox.fails(&mut command, "never reached the CPU device");
}

#[test]
fn a_bad_suppression_is_named_before_the_program_starts() {
    let sandbox = Sandbox::on("cpu");
    fs::write(sandbox.path("known"), "kind=race\nkernal=scan\n").unwrap();
    let mut command = sandbox.program(exec(&sandbox).get_program());
    command.args(["exec", "--suppress", "known", "touch", "started"]);
    sandbox.fails(&mut command, "known:2: expected kind=");
}

#[test]
fn a_bad_default_file_is_named_before_the_program_starts() {
    let sandbox = Sandbox::on("cpu");
    for (text, problem) in [
        ("[[suppress]]\nkernal = 'scan'", "unknown field `kernal`"),
        (
            "\u{feff}# Known.\r\n\r\n[[suppress]]\r\nline = 3\r\n",
            "anywarp.toml:3: line= needs a file=",
        ),
    ] {
        fs::write(sandbox.path("anywarp.toml"), text).unwrap();
        sandbox.fails(exec(&sandbox).args(["touch", "started"]), problem);
    }
}

#[test]
fn the_report_never_replaces_the_program() {
    let sandbox = Sandbox::on("cpu");
    fs::write(sandbox.path("app"), "#!/bin/sh\n").unwrap();
    let mut command = sandbox.program(exec(&sandbox).get_program());
    command.args(["exec", "--json", "./app", "its-argument"]);
    sandbox.fails(&mut command, "./app exists and is not JSON");
}

#[test]
fn a_signal_to_the_command_reaches_the_program() {
    let sandbox = Sandbox::on("cpu");
    let script = "trap 'exit 7' TERM; kill -TERM $PPID; for i in $(seq 100); do sleep 0.1; done";
    let output = exec(&sandbox).args(["sh", "-c", script]).output().unwrap();
    assert_eq!(output.status.code(), Some(7));
}
