//! `xtask ptx --check`, on a scratch copy of the workspace's kernels.

use std::env;
use std::os::unix::fs::symlink;
use std::path::Path;

use xshell::{Shell, cmd};

/// Changes one file of the copy, and returns what the check then says is wrong.
fn complaint_after(path: &str, change: impl FnOnce(String) -> String) -> String {
    let shell = Shell::new().unwrap();
    let root = Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap()).join("..");
    let copy = shell.create_temp_dir().unwrap();
    shell.change_dir(copy.path());
    cmd!(shell, "cp -R {root}/cuda-src {root}/ptx .")
        .run()
        .unwrap();
    symlink(root.join("crates"), copy.path().join("crates")).unwrap();
    shell.set_var("CARGO_MANIFEST_DIR", shell.create_dir("xtask").unwrap());

    let text = shell.read_file(path).unwrap_or_default();
    shell.write_file(path, change(text)).unwrap();
    let xtask = env!("CARGO_BIN_EXE_xtask");
    let check = cmd!(shell, "{xtask} ptx --check").ignore_status();
    let output = check.output().unwrap();
    assert_eq!(output.status.success(), output.stderr.is_empty());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn names_a_changed_file() {
    for (path, verdict) in [
        ("cuda-src/kv_copy.cu", "has changed"),
        ("cuda-src/kv_plan.cuh", "has changed"),
        ("ptx/sm_90/kv_copy.ptx", "was edited"),
        ("ptx/mod.rs", "does not list the current modules"),
    ] {
        let complaint = complaint_after(path, |text| text + "// more\n");
        assert!(
            complaint.contains(&format!("{path} {verdict}")),
            "{complaint}"
        );
    }
}

#[test]
fn names_a_changed_flag_compiler_or_target() {
    for (old, new, verdict) in [
        ("-O3", "-O2", "kernels.toml has changed the flags"),
        ("12.8.93", "12.8.61", "or nvcc of ptx/sm_100/kv_copy.ptx"),
        ("sm_89 =", "sm_87 =", "ptx/sm_87/kv_copy.ptx is missing"),
        (
            "sm_89 =",
            "sm_87 =",
            "sm_89/kv_copy.ptx belongs to no module",
        ),
    ] {
        let complaint = complaint_after("cuda-src/kernels.toml", |text| text.replace(old, new));
        assert!(complaint.contains(verdict), "{complaint}");
    }
}

#[test]
fn accepts_windows_line_ends() {
    for path in ["cuda-src/kv_copy.cu", "ptx/sm_90/kv_copy.ptx"] {
        assert_eq!(complaint_after(path, |text| text.replace('\n', "\r\n")), "");
    }
}
