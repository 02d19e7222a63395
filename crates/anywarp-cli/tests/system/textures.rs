//! Textures and surfaces: the mistakes that the checker finds.

use anyhow::Result;
use xshell::cmd;

use crate::cuda_programs::PROGRAMS;
use crate::harness::{Harness, Outcome};

/// Each case of `faults/texture.cu`, and the kind of its finding.
const FAULTS: [(&str, &str); 10] = [
    ("oversized", "out-of-bounds"),
    ("in_place", "race"),
    ("uninitialised", "uninitialised"),
    ("streams", "stream-race"),
    ("destroyed", "illegal-instruction"),
    ("freed", "use-after-free"),
    ("surface_race", "race"),
    ("surface_overrun", "out-of-bounds"),
    ("surface_misaligned", "misaligned"),
    ("surface_streams", "stream-race"),
];

#[test]
#[ignore = "needs a CUDA compiler"]
fn each_mistake_is_found_and_its_twin_is_clean() -> Result<()> {
    let harness = Harness::new()?;
    harness
        .cc(&harness.tools()?.nvcc12()?)
        .arg(harness.source(PROGRAMS).join("faults/texture.cu"))
        .args(["-std=c++17", "-arch=compute_80", "-o", "program"])
        .succeeds()?;
    let anywarp = harness.anywarp();
    for (case, kind) in FAULTS {
        let level = if kind == "uninitialised" { "all" } else { "on" };
        let run = || {
            cmd!(harness.shell, "{anywarp} exec -- ./program {case}").env("ANYWARP_CHECK", level)
        };
        run().fails_with(&format!("anywarp: {kind}:"))?;
        run().arg("correct").succeeds()?;
    }
    Ok(())
}
