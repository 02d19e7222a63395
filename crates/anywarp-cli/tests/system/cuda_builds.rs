//! Other ways to build CUDA C++ for `anywarp exec`, and what happens to programs that are at fault
//! or cannot run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::cmd;

use crate::cuda_programs::PROGRAMS;
use crate::harness::{Harness, Outcome};

/// Makes the test `NAME::TOOLKIT` from `fn NAME(&Harness, &Path)` for each of these toolkits.
macro_rules! with_toolkits {
    ($name:ident: $($toolkit:ident),+) => {
        mod $name {
            use super::*;

            $(#[test]
            #[ignore = "needs a CUDA compiler"]
            fn $toolkit() -> Result<()> {
                let harness = Harness::new()?;
                $name(&harness, &harness.tools()?.$toolkit()?)
            })+
        }
    };
}

fn program(harness: &Harness, path: &str) -> PathBuf {
    harness.source(PROGRAMS).join(path)
}

with_toolkits!(a_makefile_builds_a_project: nvcc12, clang);
fn a_makefile_builds_a_project(harness: &Harness, toolkit: &Path) -> Result<()> {
    let makefile = program(harness, "project/Makefile");
    let compiler = format!("NVCC={} cc", harness.anywarp().display());
    cmd!(harness.shell, "make -f {makefile} {compiler}")
        .env("CUDA_PATH", toolkit)
        .succeeds()?;
    // The program checks its own result.
    harness.exec("./app").succeeds()?;
    Ok(())
}

// This uses our task graph, our runtime and our driver at once.
with_toolkits!(a_cudastf_program_runs: nvcc12);
fn a_cudastf_program_runs(harness: &Harness, toolkit: &Path) -> Result<()> {
    let prefix = harness.prefix.display();
    harness
        .cc(toolkit)
        .args([format!("-I{prefix}/include"), format!("-L{prefix}/lib")])
        .arg(harness.source("crates/anywarp-capi/tests/stf_program.cu"))
        .args(["-lanywarp", "-o", "program"])
        .succeeds()?;
    let libraries = harness.prefix.join("lib");
    harness
        .exec("./program")
        .env("LD_LIBRARY_PATH", libraries)
        .succeeds()?;
    Ok(())
}

with_toolkits!(we_export_all_that_nvidias_runtime_does: nvcc12, newest_nvcc);
fn we_export_all_that_nvidias_runtime_does(harness: &Harness, toolkit: &Path) -> Result<()> {
    let mut names = ["libcudart.so.12", "libcudart.so.13"].into_iter();
    let name = names.find(|name| toolkit.join("lib").join(name).exists());
    let name = name.expect("a toolkit has a runtime");
    let theirs = exports(harness, &toolkit.join("lib").join(name))?;
    let ours = exports(harness, &harness.prefix.join("lib/anywarp/cpu").join(name))?;
    assert!(!theirs.is_empty());
    let missing: Vec<_> = theirs.difference(&ours).collect();
    assert!(missing.is_empty(), "our {name} lacks {missing:?}");
    Ok(())
}

/// The functions that a library exports, each with its symbol version.
fn exports(harness: &Harness, library: &Path) -> Result<BTreeSet<String>> {
    let symbols = cmd!(harness.shell, "nm -D --defined-only {library}").succeeds()?;
    let functions = symbols.lines().filter_map(|line| line.split_once(" T "));
    Ok(functions.map(|(_address, name)| name.to_owned()).collect())
}

// The program waits for nothing, and reads no error code.
with_toolkits!(a_fault_fails_the_run: nvcc12, nvcc13, newest_nvcc, clang);
fn a_fault_fails_the_run(harness: &Harness, toolkit: &Path) -> Result<()> {
    let source = program(harness, "faults/overrun.cu");
    harness
        .cc(toolkit)
        .arg("-c")
        .arg(source)
        .args(["-o", "overrun.o"])
        .succeeds()?;
    harness
        .cc(toolkit)
        .args(["overrun.o", "-lcudart", "-o", "program"])
        .succeeds()?;
    let anywarp = harness.anywarp();
    cmd!(
        harness.shell,
        "{anywarp} exec --json found.json -- ./program"
    )
    .fails_with("overrun.cu:4")?;
    let found: serde_json::Value = serde_json::from_str(&harness.shell.read_file("found.json")?)?;
    assert_eq!(found["findings"][0]["kind"], "out-of-bounds");
    Ok(())
}

// The program also insists on NVIDIA's runtime, by its DT_RPATH.
with_toolkits!(a_refused_launch_fails_the_run: nvcc12);
fn a_refused_launch_fails_the_run(harness: &Harness, toolkit: &Path) -> Result<()> {
    let source = program(harness, "faults/too_many_threads.cu");
    cmd!(
        harness.shell,
        "{toolkit}/bin/nvcc -cudart shared -arch=sm_80 {source} -o program"
    )
    .arg("-Xlinker")
    .arg(format!(
        "--disable-new-dtags,-rpath,{}/lib",
        toolkit.display()
    ))
    .succeeds()?;
    harness.exec("./program").fails_with("refused-launch")
}

with_toolkits!(a_static_runtime_is_refused: nvcc12);
fn a_static_runtime_is_refused(harness: &Harness, toolkit: &Path) -> Result<()> {
    let source = program(harness, "faults/overrun.cu");
    cmd!(
        harness.shell,
        "{toolkit}/bin/nvcc -arch=sm_80 {source} -o program"
    )
    .succeeds()?;
    harness.exec("./program").fails_with("-cudart shared")
}

with_toolkits!(machine_code_without_ptx_is_refused: nvcc12);
fn machine_code_without_ptx_is_refused(harness: &Harness, toolkit: &Path) -> Result<()> {
    let source = program(harness, "faults/overrun.cu");
    cmd!(
        harness.shell,
        "{toolkit}/bin/nvcc -cudart shared {source} -o program"
    )
    .args(["-gencode", "arch=compute_80,code=sm_80"])
    .succeeds()?;
    harness.exec("./program").fails_with("no PTX")
}

with_toolkits!(what_only_nvcc_can_build_is_refused: clang);
fn what_only_nvcc_can_build_is_refused(harness: &Harness, toolkit: &Path) -> Result<()> {
    let source = program(harness, "interop.cu");
    harness
        .cc(toolkit)
        .arg(source)
        .args(["-o", "program"])
        .fails_with("use nvcc")
}

// The library is a stand-in with a static runtime, as NVIDIA's have.
with_toolkits!(a_closed_library_is_refused_once_it_is_called: nvcc12);
fn a_closed_library_is_refused_once_it_is_called(harness: &Harness, toolkit: &Path) -> Result<()> {
    let shell = &harness.shell;
    let library = "#include <cuda_runtime.h>\nint cufftCreate(void) { return cudaFree(0); }";
    let program = "int cufftCreate(void), cudaFree(void*);
        int main(int count, char** arguments) { return count > 1 ? cufftCreate() : cudaFree(0); }";
    shell.write_file("library.c", library)?;
    shell.write_file("program.c", program)?;
    cmd!(
        shell,
        "{toolkit}/bin/nvcc -shared -Xcompiler -fPIC library.c -o libcufft.so"
    )
    .succeeds()?;
    cmd!(
        shell,
        "{toolkit}/bin/nvcc -cudart shared program.c -L. -lcufft -Xlinker -rpath=. -o program"
    )
    .succeeds()?;
    harness.exec("./program").succeeds()?;
    harness
        .exec("./program")
        .arg("call")
        .fails_with("the program called libcufft.so")
}
