//! `anywarp ptx`, with the compilers that it pins.

use anyhow::Result;
use xshell::{Cmd, cmd};

use crate::harness::{Harness, Outcome};

/// A scratch folder, whose cache of compilers is the workspace's.
fn harness() -> Result<Harness> {
    let harness = Harness::new()?;
    let tools = xtask::target_dir(&harness.workspace).join("tools");
    let cache = harness.shell.create_dir("cache")?.join("anywarp");
    std::os::unix::fs::symlink(harness.shell.create_dir(tools)?, cache)?;
    Ok(harness)
}

fn ptx(harness: &Harness) -> Cmd<'_> {
    harness.shell.cmd(harness.anywarp()).arg("ptx")
}

#[test]
#[ignore = "needs the nvcc versions that build the checked-in PTX"]
fn another_folder_gets_the_same_files() -> Result<()> {
    let harness = harness()?;
    let original = harness.source("crates/anywarp/tests/it/cuda_cpp");
    cmd!(harness.shell, "cp -R {original} 'a copy'").succeeds()?;
    harness.shell.remove_path("a copy/kernels")?;
    let update = ptx(&harness).args(["--config", "a copy/kernels.toml"]);
    assert_eq!(
        update.succeeds()?,
        "up to date: 3 PTX files, and 12 declared kernels\n"
    );
    cmd!(harness.shell, "diff -r {original} 'a copy'").succeeds()?;
    Ok(())
}

#[test]
#[ignore = "needs the nvcc versions that build the checked-in PTX"]
fn the_manuals_kernel_gets_the_manuals_signature() -> Result<()> {
    let harness = harness()?;
    let first_block = |language| -> Result<String> {
        Ok(harness
            .code_blocks("docs/own-cuda.md", language)?
            .remove(0)
            .code)
    };
    ptx(&harness).fails_with("there is no kernels.toml")?;
    harness
        .shell
        .write_file("cuda/blas.cu", first_block("cuda")?)?;
    harness
        .shell
        .write_file("kernels.toml", first_block("toml")?)?;
    ptx(&harness)
        .arg("--check")
        .fails_with("sm_80/blas.ptx is missing")?;
    ptx(&harness).succeeds()?;

    harness.shell.change_dir("src");
    ptx(&harness).arg("--check").env("PATH", "").succeeds()?;
    assert!(
        harness
            .shell
            .read_file("kernels/mod.rs")?
            .contains(&first_block("text")?)
    );
    Ok(())
}

#[test]
#[ignore = "needs the nvcc versions that build the checked-in PTX"]
fn every_header_is_followed_and_errors_name_their_cause() -> Result<()> {
    let harness = harness()?;
    let shell = &harness.shell;
    let outside = shell.create_dir("outside")?;
    let headers = [
        "outside/far.h",
        "crate/vendor/system.h",
        "crate/with space.h",
    ];
    for header in headers {
        // A comment in Latin-1.
        shell.write_file(header, b"// caf\xe9\n")?;
    }
    let source = "#include <far.h>\n#include <system.h>\n#include \"with space.h\"\n\
                  template <int N> __global__ void k() {}\n__device__ void helper() {}";
    shell.write_file("crate/k.cu", source)?;
    let configure = |instance: &str| {
        let flags = format!("flags = ['-I{}', '-isystem', 'vendor']", outside.display());
        let rest = format!("[targets]\nsm_80 = '12.8.93'\n[modules.k.instances]\nk = '{instance}'");
        shell.write_file("crate/kernels.toml", format!("{flags}\n{rest}"))
    };
    let run = || ptx(&harness).args(["--config", "crate/kernels.toml"]);

    configure("k<float>")?;
    run().fails_with("k.cu does not compile for sm_80")?;
    configure("helper")?;
    run().fails_with("the instance `k` is not a kernel")?;
    configure("k<1>")?;
    run().succeeds()?;
    for header in headers {
        shell.write_file(header, "")?;
        let name = header.trim_start_matches("crate/");
        run()
            .arg("--check")
            .fails_with(&format!("{name} has changed"))?;
        shell.write_file(header, b"// caf\xe9\n")?;
    }
    Ok(())
}
