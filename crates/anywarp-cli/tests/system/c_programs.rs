//! The programs in `crates/anywarp-capi/tests`, which test the C libraries and check their own
//! results. Most are built both as C and as C++, and run on both devices.

use anyhow::Result;
use xshell::cmd;

use crate::harness::{Harness, Outcome};

const C: &[&str] = &["cc", "-std=c11"];
const CPP: &[&str] = &["c++", "-std=c++17", "-x", "c++"];
/// The name of the library for CCCL 3.4, and of its pkg-config file.
pub(crate) const CCCL: &str = "cccl.c.experimental.stf";
const WARNINGS: [&str; 3] = ["-Wall", "-Wextra", "-Werror"];

/// Makes a module of tests for each program, which has the module's name.
macro_rules! programs {
    ($($name:ident: $($test:ident)+;)+) => {$(
        mod $name {
            use super::*;
            $(programs!(@$test stringify!($name));)+
        }
    )+};
    (@c $name:expr) => {
        #[test]
        fn cpu() -> Result<()> {
            on_cpu(C, $name, &[])
        }

        #[test]
        #[ignore = "needs a GPU"]
        fn gpu() -> Result<()> {
            on_gpu(C, $name)
        }
    };
    (@cpp $name:expr) => {
        mod as_cpp {
            use super::*;

            #[test]
            #[ignore = "needs a C++ compiler"]
            fn cpu() -> Result<()> {
                on_cpu(CPP, $name, &[])
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() -> Result<()> {
                on_gpu(CPP, $name)
            }
        }
    };
    (@three_devices $name:expr) => {
        #[test]
        fn on_three_devices() -> Result<()> {
            on_cpu(C, $name, &[("ANYWARP_CPU_DEVICES", "3")])
        }

        #[test]
        #[ignore = "needs a C++ compiler"]
        fn as_cpp_on_three_devices() -> Result<()> {
            on_cpu(CPP, $name, &[("ANYWARP_CPU_DEVICES", "3")])
        }
    };
    (@wsl $name:expr) => {
        #[test]
        fn on_wsl() -> Result<()> {
            on_cpu(C, $name, &[("ANYWARP_CPU_PLATFORM", "wsl")])
        }
    };
}

programs! {
    queries: c cpp;
    copies: c cpp wsl;
    flows: c cpp wsl three_devices;
    cccl_3_4: c cpp wsl three_devices;
    stress: c;
    cccl_stress: c;
}

#[test]
fn no_driver() -> Result<()> {
    let harness = Harness::new()?;
    build(&harness, C, "no_driver", &flags(&harness, "anywarp"))?;
    // An empty file stands in front of any driver that this machine has.
    harness.shell.write_file("libcuda.so.1", "")?;
    cmd!(harness.shell, "./program")
        .env("LD_LIBRARY_PATH", harness.shell.current_dir())
        .succeeds()?;
    Ok(())
}

#[test]
fn the_manuals_cudastf_program_runs() -> Result<()> {
    let harness = Harness::new()?;
    let block = &harness.code_blocks("docs/cudastf.md", "c")?[0];
    harness.shell.write_file("flow.c", &block.code)?;
    let flags = flags(&harness, CCCL);
    cmd!(harness.shell, "cc flow.c {flags...} -o flow").succeeds()?;
    let libraries = harness.prefix.join("lib");
    harness.shell.set_var("LD_LIBRARY_PATH", libraries);
    harness.exec("./flow").succeeds()?;
    Ok(())
}

/// A function of the other generation would link, and then be called with the wrong arguments. One
/// more function of each is inline.
#[test]
fn each_library_exports_what_its_header_declares() -> Result<()> {
    let harness = Harness::new()?;
    for (library, count) in [("anywarp", 34), (CCCL, 63)] {
        let [include, ..] = flags(&harness, library);
        let header = cmd!(harness.shell, "cc -E {include} -")
            .stdin("#include <cccl/c/experimental/stf/stf.h>")
            .succeeds()?;
        let file = harness.prefix.join(format!("lib/lib{library}.so"));
        let symbols = cmd!(harness.shell, "nm -D --defined-only {file}").succeeds()?;
        let names = symbols.split_whitespace().filter(|s| s.starts_with("stf_"));
        let is_declared = |name: &&str| header.contains(&format!("{name}("));
        let (declared, others): (Vec<_>, Vec<_>) = names.partition(is_declared);
        assert_eq!((declared.len(), others), (count, Vec::new()), "{library}");
    }
    Ok(())
}

/// Each block of C in the manual is a whole translation unit.
#[test]
fn the_manuals_blocks_compile() -> Result<()> {
    let harness = Harness::new()?;
    let mut pages = harness.workspace.read_dir("docs")?;
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    pages.push(harness.source("README.md"));

    let prefix = &harness.prefix;
    let mut count = 0;
    for page in pages {
        for block in harness.code_blocks(&page, "c")? {
            let code = format!("#line {} {page:?}\n{}", block.first_line, block.code);
            harness.shell.write_file("block.c", code)?;
            cmd!(
                harness.shell,
                "cc -std=c11 {WARNINGS...} -fsyntax-only -I {prefix}/include/cccl-3.4 -I {prefix}/include block.c"
            )
            .succeeds()?;
            count += 1;
        }
    }
    assert!(count > 0, "the manual has no block of C");
    Ok(())
}

fn on_cpu(compiler: &[&str], name: &str, settings: &[(&str, &str)]) -> Result<()> {
    let harness = built(compiler, name)?;
    harness
        .exec("./program")
        .envs(settings.iter().copied())
        .succeeds()?;
    Ok(())
}

fn on_gpu(compiler: &[&str], name: &str) -> Result<()> {
    let harness = built(compiler, name)?;
    cmd!(harness.shell, "./program")
        .env("ANYWARP_DEVICE", "gpu")
        .succeeds()?;
    Ok(())
}

fn built(compiler: &[&str], name: &str) -> Result<Harness> {
    let harness = Harness::new()?;
    let library = match name {
        "copies" => "kvbm_kernels",
        "cccl_3_4" | "cccl_stress" => CCCL,
        _ => "anywarp",
    };
    build(&harness, compiler, name, &flags(&harness, library))?;
    Ok(harness)
}

fn flags(harness: &Harness, library: &str) -> [String; 3] {
    let prefix = harness.prefix.display();
    let folder = match library {
        CCCL => "include/cccl-3.4",
        _ => "include",
    };
    [
        format!("-I{prefix}/{folder}"),
        format!("-L{prefix}/lib"),
        format!("-l{library}"),
    ]
}

/// Builds one of the programs into `./program`.
pub(crate) fn build(
    harness: &Harness,
    compiler: &[&str],
    name: &str,
    flags: &[String],
) -> Result<()> {
    let source = harness.source(&format!("crates/anywarp-capi/tests/{name}.c"));
    let prefix = &harness.prefix;
    let (program, options) = compiler.split_first().expect("a compiler has a name");
    cmd!(
        harness.shell,
        "{program} {options...} {WARNINGS...} {source} -o program {flags...}"
    )
    .arg(format!("-Wl,-rpath,{}/lib", prefix.display()))
    .args(["-ldl", "-pthread"])
    .succeeds()?;
    Ok(())
}
