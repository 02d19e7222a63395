//! A kernel must be refused exactly when host Rust would call a trait that the macro cannot see.
//!
//! The build script writes the cases. `tests/refused/extension_traits.rs` shows the errors.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;

const KERNELS: &str = include_str!(concat!(env!("OUT_DIR"), "/shadowed_kernels.txt"));

thread_local! {
    static IS_SHADOWED: Cell<bool> = const { Cell::new(false) };
}

#[allow(warnings, clippy::all)]
mod on_host {
    include!(concat!(env!("OUT_DIR"), "/shadowed_on_host.rs"));

    fn shadowed() {
        super::IS_SHADOWED.set(true);
    }
}

#[test]
fn a_kernel_is_refused_exactly_when_rust_calls_another_method() {
    let (refused, report) = lines_with_errors(KERNELS);
    let mut wrong = Vec::new();
    for ((number, kernel), on_host) in (1..).zip(KERNELS.lines()).zip(on_host::CASES) {
        on_host();
        match (IS_SHADOWED.take(), refused.contains(&number)) {
            (true, false) => wrong.push(format!("accepted: {kernel}")),
            (false, true) => wrong.push(format!("refused: {kernel}")),
            _ => {}
        }
    }
    assert!(!refused.is_empty(), "{report}");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Checks the source as a crate of its own. Also gives all that cargo printed.
fn lines_with_errors(source: &str) -> (HashSet<usize>, String) {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let project = Path::new(env!("CARGO_TARGET_TMPDIR")).join("shadowing");
    let manifest = format!(
        "[package]\nname = 'shadowing'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]\n\
         [dependencies]\nanywarp = {{ path = {:?}, default-features = false }}\n",
        workspace.join("crates/anywarp")
    );
    fs::create_dir_all(&project).unwrap();
    fs::write(project.join("Cargo.toml"), manifest).unwrap();
    fs::write(project.join("lib.rs"), source).unwrap();
    fs::copy(workspace.join("Cargo.lock"), project.join("Cargo.lock")).unwrap();

    let output = Command::new(env!("CARGO"))
        .args(["rustc", "--profile=check", "--offline", "--color=never"])
        .args([
            "--message-format=short",
            "--target-dir=target",
            "--",
            "-Awarnings",
        ])
        .current_dir(&project)
        .output()
        .unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    let number = |line: &str| {
        line.strip_prefix("lib.rs:")?
            .split(':')
            .next()?
            .parse()
            .ok()
    };
    (report.lines().filter_map(number).collect(), report)
}
