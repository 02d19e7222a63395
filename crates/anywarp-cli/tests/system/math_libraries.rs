//! Programs that are linked with NVIDIA's cuBLAS and cuRAND run under `anywarp exec` on ours.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use xshell::cmd;

use crate::harness::{Harness, Outcome};

const PROGRAMS: &str = "crates/anywarp-math/programs";

/// Each case of `mistakes.cpp`, with what its report says.
const MISTAKES: &[(&str, &str)] = &[
    (
        "leading_dimension",
        "out-of-bounds: cublasSgemm_v2 reads `A` at offset 64 of an allocation (64 bytes",
    ),
    ("batch_count", "StridedBatched writes `C` at offset 64"),
    ("absurd_size", "out-of-bounds: cublasSsyrk_v2 writes `C`"),
    ("host_matrix", "which is in no allocation"),
    ("host_pointers", "cublasSgemmBatched reads `Aarray` at 0x"),
    ("host_alpha", "cublasSscal_v2 reads `alpha` at 0x"),
    ("misaligned", "misaligned: cublasSscal_v2 reads `x`"),
    ("freed", "use-after-free: cublasSgemm_v2 writes `C`"),
    ("in_place", "race: cublasSgemm_v2 reads `A` and also writes"),
    ("overlapping_outputs", "also writes `C` in bytes 12..16"),
    ("uninitialised", "uninitialised: cublasSgemm_v2 reads `C`"),
    ("stream_race", "that kernel `cublasSgemm_v2` on stream 1"),
    ("other_triangle", "writes bytes 16..20 of an allocation"),
    ("managed_result", "the host reads byte 12 of managed memory"),
    ("piece_of_a_pool", "at offset 60 of an allocation (60 bytes"),
    ("read_only_mapping", "which is read-only"),
    ("random_numbers", "curandGenerateUniform writes `output`"),
];

/// The toolkit and the folder of headers and stubs for one major version of CUDA.
fn tools_for(harness: &Harness, cuda: u32) -> Result<(PathBuf, PathBuf)> {
    let tools = harness.tools()?;
    match cuda {
        12 => Ok((tools.nvcc12()?, tools.math_stubs12()?)),
        _ => Ok((tools.nvcc13()?, tools.math_stubs13()?)),
    }
}

fn build(name: &str, cuda: u32, libraries: &[&str]) -> Result<Harness> {
    let harness = Harness::new()?;
    let (toolkit, math) = tools_for(&harness, cuda)?;
    let folders = [
        ("-I", math.join("include")),
        ("-I", harness.prefix.join("include")),
        ("-L", math.join("lib/stubs")),
        ("-L", harness.tools()?.driver_stub()?),
    ];
    harness
        .cc(&toolkit)
        .arg(harness.source(PROGRAMS).join(format!("{name}.cpp")))
        .args(["-std=c++17", "-o", "program"])
        .args(folders.map(|(flag, folder)| format!("{flag}{}", folder.display())))
        .args(libraries)
        .succeeds()?;
    Ok(harness)
}

/// Runs a program that checks its own results, with every check of the device's on too.
fn passes(name: &str, cuda: u32, libraries: &[&str]) -> Result<()> {
    let harness = build(name, cuda, libraries)?;
    let run = harness.exec("./program").env("ANYWARP_CHECK", "all");
    let output = run.ignore_status().output()?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{stdout}{stderr}");
    // The loader only warns of a library that lacks its symbol version.
    assert!(!stderr.contains("version information"), "{stderr}");
    Ok(())
}

#[test]
#[ignore = "needs a CUDA compiler"]
fn products_agree_with_sums_of_doubles() -> Result<()> {
    passes("products", 13, &["-lcublas"])
}

#[test]
#[ignore = "needs a CUDA compiler"]
fn the_other_calls_of_cublas_agree() -> Result<()> {
    passes("other_blas", 12, &["-lcublas"])
}

#[test]
#[ignore = "needs a CUDA compiler"]
fn cublaslt_agrees_in_both_abis() -> Result<()> {
    passes("epilogues", 12, &["-lcublas", "-lcublasLt"])?;
    passes("epilogues", 13, &["-lcublas", "-lcublasLt"])
}

#[test]
#[ignore = "needs a CUDA compiler"]
fn unusual_arguments_give_what_they_gave_on_an_h100() -> Result<()> {
    let harness = build("statuses", 13, &["-lcublas", "-lcublasLt", "-lcurand"])?;
    let printed = harness.exec("./program").succeeds()?;
    harness.assert_same_text(&printed, &format!("{PROGRAMS}/statuses.expected"))
}

#[test]
#[ignore = "needs a CUDA compiler"]
fn curand_gives_the_numbers_of_nvidias_host_generators() -> Result<()> {
    let harness = build("sequences", 13, &["-lcurand"])?;
    let tools = harness.tools()?;
    let folders = [tools.curand()?.join("lib"), tools.nvcc13()?.join("lib")];
    let expected = cmd!(harness.shell, "./program host")
        .env("LD_LIBRARY_PATH", std::env::join_paths(folders)?)
        .succeeds()?;
    let anywarp = harness.anywarp();
    for place in ["host", "device"] {
        let ours = cmd!(
            harness.shell,
            "{anywarp} exec --allow-no-cuda -- ./program {place}"
        );
        assert_eq!(ours.succeeds()?, expected, "on the {place}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA compiler"]
fn each_mistake_fails_and_its_twin_succeeds() -> Result<()> {
    let harness = build("mistakes", 12, &["-lcublas", "-lcurand", "-lcuda"])?;
    for &(name, report) in MISTAKES {
        let level = if name == "uninitialised" { "all" } else { "on" };
        let run = || {
            harness
                .exec("./program")
                .arg(name)
                .env("ANYWARP_CHECK", level)
        };
        run().fails_with(report)?;
        run().arg("fixed").succeeds()?;
    }

    let anywarp = harness.anywarp();
    let unsupported = cmd!(
        harness.shell,
        "{anywarp} exec --json found.json -- ./program unsupported"
    );
    let said = String::from_utf8(unsupported.output()?.stderr)?;
    let count = said.matches("does not support cublasStrmv_v2").count();
    assert_eq!(count, 1, "{said}");
    let report: Value = serde_json::from_str(&harness.shell.read_file("found.json")?)?;
    assert_eq!(report["unsupported_calls"], json!(["cublasStrmv_v2"]));
    Ok(())
}

#[test]
#[ignore = "needs NVIDIA's stubs"]
fn every_export_of_nvidias_exists() -> Result<()> {
    let harness = Harness::new()?;
    let functions = |library: &Path| -> Result<BTreeSet<String>> {
        let listing = cmd!(harness.shell, "nm --dynamic --defined-only {library}").succeeds()?;
        let symbols = listing.lines().filter_map(|line| line.split_once(" T "));
        let names = symbols.filter_map(|(_, symbol)| symbol.split('@').next());
        Ok(names.map(String::from).collect())
    };
    let ours = functions(&harness.prefix.join("lib/anywarp/cpu/libanywarp_math.so"))?;
    let tools = harness.tools()?;
    for folder in [tools.math_stubs12()?, tools.math_stubs13()?] {
        for name in ["libcublas.so", "libcublasLt.so", "libcurand.so"] {
            let theirs = functions(&folder.join("lib/stubs").join(name))?;
            let missing = Vec::from_iter(theirs.difference(&ours));
            assert!(!theirs.is_empty() && missing.is_empty(), "{missing:?}");
        }
    }
    Ok(())
}
