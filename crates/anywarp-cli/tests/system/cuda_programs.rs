//! Whole CUDA C++ programs, built by `anywarp cc`, print under `anywarp exec` what an H100 printed.
//!
//! A program is `NAME.cu` with any `NAME.*.cu`. Its output is in `NAME.expected`, or in
//! `NAME.TOOLKIT.expected` where one toolkit's differs.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::harness::{Harness, Outcome};

pub(crate) const PROGRAMS: &str = "crates/anywarp-cudart/programs";
/// `-arch` would also build for plain sm_90, which lacks some of Hopper's instructions.
const HOPPER: &str = "-gencode=arch=compute_90a,code=compute_90a";

/// Makes the test `TOOLKIT::NAME` for each program, which is built with any options in brackets.
/// Each toolkit is a method of `Tools`.
macro_rules! programs {
    ($($toolkit:ident: $($name:ident $([$($option:expr),+])?),+;)+) => {
        const NAMES: &[&str] = &[$($(stringify!($name)),+),+];

        $(mod $toolkit {
            use super::*;

            $(#[test]
            #[ignore = "needs a CUDA compiler"]
            fn $name() -> Result<()> {
                let harness = Harness::new()?;
                let program = Program {
                    name: stringify!($name),
                    options: &[$($($option),+)?],
                    toolkit_name: stringify!($toolkit),
                    toolkit: harness.tools()?.$toolkit()?,
                };
                program.check(&harness)
            })+
        })+
    };
}

programs! {
    nvcc13: lane_hash, fir_symbols, stream_graph, errors, memory_kinds, graphs, threads_devices,
        interop, groups, sort_scan_groups, thrust_algorithms, cub_algorithms, lifetimes,
        driver_reset, device_cpp, tuning, libcudacxx, separate["-rdc=true"],
        bulk_copy[HOPPER], tensor_copy[HOPPER], im2col[HOPPER], changed_maps[HOPPER],
        cubemaps[HOPPER], rare_textures,
        clusters[HOPPER], textures[HOPPER], stream_control[HOPPER], specialised_gemm[HOPPER];
    nvcc12: lane_hash, fir_symbols, stream_graph, errors, memory_kinds, graphs, threads_devices,
        interop, separate["-rdc=true", "-G"];
    newest_nvcc: fir_symbols, graphs;
    clang: lane_hash, stream_graph, graphs, threads_devices, device_cpp;
}

#[test]
fn every_program_has_a_test() -> Result<()> {
    for file in Harness::new()?.workspace.read_dir(PROGRAMS)? {
        if let Some(name) = program_of(&file) {
            assert!(
                NAMES.contains(&name),
                "add {name} to `programs!` in {}",
                file!()
            );
        }
    }
    Ok(())
}

struct Program {
    name: &'static str,
    options: &'static [&'static str],
    toolkit_name: &'static str,
    toolkit: PathBuf,
}

impl Program {
    fn check(&self, harness: &Harness) -> Result<()> {
        let Self {
            name, toolkit_name, ..
        } = *self;
        let workspace = &harness.workspace;
        let mut sources = workspace.read_dir(PROGRAMS)?;
        sources.retain(|file| program_of(file) == Some(name));
        harness
            .cc(&self.toolkit)
            .args(["-std=c++17", "-o", "program"])
            .args((!self.options.contains(&HOPPER)).then_some("-arch=compute_80"))
            .args(self.options)
            .args(sources)
            .succeeds()?;

        let mut run = harness.exec("./program");
        if name == "errors" {
            // It overruns buffers on purpose, to print the codes that it gets.
            harness.shell.write_file("expected", "kind=out-of-bounds")?;
            run = run.env("ANYWARP_SUPPRESS", "expected");
        }
        let printed = run.env("ANYWARP_CPU_DEVICES", "3").succeeds()?;
        let mut expected = format!("{PROGRAMS}/{name}.{toolkit_name}.expected");
        if !workspace.path_exists(&expected) {
            expected = format!("{PROGRAMS}/{name}.expected");
        }
        harness.assert_same_text(&printed, &expected)
    }
}

/// The name of the program that this file is a source of.
fn program_of(file: &Path) -> Option<&str> {
    file.file_name()?
        .to_str()?
        .strip_suffix(".cu")?
        .split('.')
        .next()
}
