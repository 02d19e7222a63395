//! The manual's recipe for the caches of Hugging Face transformers, on real models.

use anyhow::Result;
use xshell::cmd;

use crate::harness::{Harness, Outcome};

/// Tiny models of ten families continue with identical logits once their caches have been through
/// the recipe and `kv convert`, and `kv bench` reads their shapes from their configurations.
#[test]
#[ignore = "needs PyTorch and transformers"]
fn caches_survive_a_round_trip() -> Result<()> {
    let harness = Harness::new()?;
    let python = harness.tools()?.python_with_transformers()?;
    let package = harness.source("crates/anywarp-cli");
    let anywarp = harness.anywarp();
    cmd!(
        harness.shell,
        "{python} {package}/tests/transformers_models.py --anywarp {anywarp}"
    )
    .env("PYTHONPATH", package.join("examples"))
    .env(
        "PYTHONPYCACHEPREFIX",
        xtask::target_dir(&harness.workspace).join("pycache"),
    )
    .succeeds()?;
    Ok(())
}
