//! The stages that run tests.

use anyhow::Result;
use xshell::{Shell, cmd};
use xtask::dist;
use xtask::tools::Tools;

use crate::compat::{self, Extent};

/// The packages whose `unsafe` code the sanitizers watch.
const SANITIZED: [&str; 3] = ["anywarp-runtime", "anywarp-cpu", "anywarp-vm"];

/// Every test that needs only Rust, by the README's command.
pub(super) fn test(shell: &Shell) -> Result<()> {
    Ok(cmd!(shell, "cargo test --locked").run()?)
}

/// The system tests that need no GPU, on the files that a release would ship.
pub(super) fn system(shell: &Shell, arguments: &[&str]) -> Result<()> {
    let nextest = Tools::new(shell)?.nextest()?;
    let dist = dist::build(shell)?;
    cmd!(
        shell,
        "{nextest} nextest run --locked --workspace --test system --profile system"
    )
    .args(["--run-ignored", "all"])
    .args(arguments)
    .env("ANYWARP_DIST", dist)
    .run()?;
    Ok(())
}

/// The Python frameworks' tests, and ours that need those frameworks.
pub(super) fn compat(shell: &Shell, stacks: &[&str]) -> Result<()> {
    compat::run(shell, stacks, Extent::Quick)
}

/// Integration tests under AddressSanitizer and LeakSanitizer. This needs a build of its own, the
/// standard library included.
pub(super) fn sanitize(shell: &Shell, arguments: &[&str]) -> Result<()> {
    let tools = Tools::new(shell)?;
    let nextest = tools.nextest()?;
    let host = cmd!(shell, "rustc --print host-tuple").read()?;
    let target = xtask::target_dir(shell).join("sanitize/address");
    cmd!(
        shell,
        "{nextest} nextest run --locked --no-fail-fast --test it"
    )
    .args(SANITIZED.map(|package| format!("--package={package}")))
    .args(["-Z", "build-std", "--target", &host, "--target-dir"])
    .arg(target)
    .arg("--config=profile.dev.opt-level=1")
    .arg("--config=profile.dev.package.anywarp-vm.opt-level=1")
    // Debug assertions check the preconditions of the vm's unchecked operations too.
    .arg("--config=profile.dev.package.anywarp-vm.debug-assertions=true")
    .args(arguments)
    .envs(super::builds::unstable_rust(&tools.rust_with_source()?)?)
    .env(
        "RUSTFLAGS",
        "-Z sanitizer=address -C force-frame-pointers=yes",
    )
    // Some tests ask for more memory than there is, and expect to be refused.
    .env("ASAN_OPTIONS", "allocator_may_return_null=1")
    .run()?;
    Ok(())
}
