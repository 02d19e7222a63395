//! `--out` is written atomically, and replaces only an earlier output or an empty folder.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use libc::{SIGHUP, SIGTERM};
use safetensors::Dtype;

use crate::reference::File;
use crate::sandbox::{Sandbox, binary};

/// A sandbox with a cache in `in`, converted to four ranks in `out`.
fn converted() -> Sandbox {
    let sandbox = Sandbox::on("cpu");
    File::uniform(Dtype::F16, 3, [4, 50, 64]).save(&sandbox.path("in"));
    sandbox.convert("in --to universal --tp 4 --out out");
    sandbox
}

#[test]
fn replaces_an_earlier_output_of_either_form() {
    let sandbox = converted();
    let out = sandbox.path("out");
    fs::set_permissions(&out, fs::Permissions::from_mode(0o700)).unwrap();
    sandbox.convert("in --to universal --out out");
    assert_eq!(sandbox.list("out"), ["rank0.safetensors"]);
    assert_eq!(out.metadata().unwrap().permissions().mode() & 0o777, 0o700);

    for _ in 0..2 {
        sandbox.convert("in --to layers --out out");
        assert!(out.is_file());
    }
    sandbox.convert("in --to universal --out out/");
    assert!(out.is_dir());
    assert_eq!(sandbox.list(""), ["in", "out"]);
}

#[test]
fn fills_empty_folders_makes_parents_and_follows_links() {
    let sandbox = converted();
    fs::create_dir(sandbox.path("empty")).unwrap();
    symlink("out", sandbox.path("link")).unwrap();
    for (out, written) in [("empty", "empty"), ("a/b/c", "a/b/c"), ("link", "out")] {
        sandbox.convert(&format!("in --to universal --out {out}"));
        assert_eq!(sandbox.list(written), ["rank0.safetensors"]);
    }
    assert!(sandbox.path("link").is_symlink());

    let long = "n".repeat(250);
    sandbox.convert(&format!("in --to layers --out {long}"));
    assert!(sandbox.path(&long).is_file());
}

#[test]
fn never_replaces_an_input() {
    let sandbox = converted();
    sandbox.convert("in --to layers --out ours");
    symlink("out", sandbox.path("link")).unwrap();
    for arguments in [
        "in --to layers --out in",
        "ours --to layers --out ./ours",
        "out --to universal --tp 2 --out out/",
        "out --to universal --out link",
        "out --to layers --out out/rank0.safetensors",
    ] {
        sandbox.refuses(arguments, "would overwrite the input");
    }
    sandbox.refuses("ours --to layers --out missing/../ours", "No such file");
}

#[test]
fn never_replaces_other_files() {
    let sandbox = converted();
    fs::copy(sandbox.path("in"), sandbox.path("theirs")).unwrap();
    for out in ["theirs", "out/rank1.safetensors"] {
        let arguments = format!("in --to layers --out {out}");
        sandbox.refuses(&arguments, "is not an earlier output");
    }
    for stranger in ["notes.txt", "rank9.safetensors"] {
        let path = sandbox.path("out").join(stranger);
        fs::copy(sandbox.path("in"), &path).unwrap();
        sandbox.refuses("in --to universal --out out", stranger);
        fs::remove_file(path).unwrap();
    }

    fs::create_dir(sandbox.path("empty")).unwrap();
    let mut command = sandbox.command("kv convert ../in --to universal --out .");
    sandbox.fails(command.current_dir(sandbox.path("empty")), "current folder");
}

/// A limit on file size fails in the same calls as a full disk. The system tests try each.
#[test]
fn no_room_keeps_the_old_output() {
    let sandbox = converted();
    let script = r#"ulimit -f 16; "$0" kv convert in --to universal --out out"#;
    let mut command = sandbox.program("sh");
    command.args(["-c", script]).arg(binary());
    sandbox.fails(&mut command, "cannot write out: File too large");
}

#[test]
fn a_full_stdout_says_that_the_output_is_whole() {
    let sandbox = converted();
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let mut command = sandbox.command("kv convert out --to layers --out back");
    let stderr = command.stdout(full).output().unwrap().stderr;
    let stderr = String::from_utf8(stderr).unwrap();
    assert!(stderr.contains("back was written and is whole"), "{stderr}");
    let back = File::load(&sandbox.path("back"));
    assert!(back.tensors == File::load(&sandbox.path("in")).tensors);
}

#[test]
fn a_killed_run_keeps_the_old_output_and_the_next_clears_up() {
    let sandbox = converted();
    let rank = sandbox.path("out/rank3.safetensors");
    let old = fs::read(&rank).unwrap();

    let mut child = start_long_conversion(&sandbox, "");
    let second = sandbox
        .command("kv convert in --to layers --out out")
        .output();
    child.kill().unwrap();
    child.wait().unwrap();
    let complaint = String::from_utf8(second.unwrap().stderr).unwrap();
    assert!(complaint.contains("another `anywarp kv convert`"));
    assert!(fs::read(&rank).unwrap() == old);

    sandbox.convert("in --to universal --out out");
    assert_eq!(sandbox.list(""), ["huge", "in", "out"]);
}

#[test]
fn an_interrupted_run_clears_up_and_dies_of_the_signal() {
    let sandbox = converted();
    for signal in [SIGTERM, SIGHUP] {
        let mut child = start_long_conversion(&sandbox, "");
        send(signal, &child);
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert_eq!(sandbox.list(""), ["huge", "in", "out"]);
        assert_eq!(sandbox.list("out").len(), 4);
    }
}

#[test]
fn a_run_under_nohup_ignores_a_hang_up() {
    let sandbox = converted();
    let mut child = start_long_conversion(&sandbox, "trap '' HUP");
    send(SIGHUP, &child);
    send(SIGTERM, &child);
    // As a second signal, this one would have left no time to clear up.
    assert_eq!(child.wait().unwrap().signal(), Some(SIGTERM));
    assert_eq!(sandbox.list(""), ["huge", "in", "out"]);
}

/// Where a file system cannot exchange two names, a run may die with the old output moved aside.
#[test]
fn an_old_output_that_was_moved_aside_comes_back() {
    let sandbox = converted();
    let work = sandbox.path(".out.anywarp-partial");
    fs::create_dir(&work).unwrap();
    fs::rename(sandbox.path("out"), work.join("old")).unwrap();

    let mut child = start_long_conversion(&sandbox, "");
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(sandbox.list("out").len(), 4);
}

fn send(signal: i32, child: &Child) {
    let mut kill = Command::new("sh");
    kill.args(["-c", &format!("kill -{signal} {}", child.id())]);
    assert!(kill.status().unwrap().success());
}

/// Runs a line of shell, then starts to convert a sparse 2 GiB cache to `out`, and returns once it
/// is writing.
fn start_long_conversion(sandbox: &Sandbox, setup: &str) -> Child {
    const BYTES: u64 = 2 << 30;
    let tensor = serde_json::json!({
        "dtype": "F8_E4M3", "shape": [1, BYTES / 8, 8], "data_offsets": [0, BYTES]
    });
    let header = serde_json::json!({ "key_cache.0": tensor }).to_string();
    let start = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    let path = sandbox.path("huge");
    fs::write(&path, &start).unwrap();
    let file = fs::File::options().write(true).open(path).unwrap();
    file.set_len(start.len() as u64 + BYTES).unwrap();

    let script = format!("{setup}\nexec \"$0\" kv convert huge --to universal --out out");
    let mut command = sandbox.program("sh");
    command.args(["-c", &script]).arg(binary());
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    while !sandbox.path(".out.anywarp-partial/new").exists() {
        assert_eq!(child.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(2));
    }
    child
}
