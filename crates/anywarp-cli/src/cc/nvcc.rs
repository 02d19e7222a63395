//! Building with nvcc, which gets the command line with as few changes as will do.

use std::os::unix::fs::symlink;
use std::process::Command;

use anyhow::{Context, Result};

use super::Build;
use super::flags::FlagKind;
use crate::libraries;

pub(super) fn run(build: &Build) -> Result<()> {
    let Build {
        flags,
        toolkit,
        target,
    } = build;
    let mut command = Command::new(&toolkit.program);
    let mut has_arch = false;
    for flag in &flags.0 {
        match (flag.kind, flag.value.as_deref()) {
            (
                FlagKind::Compiler | FlagKind::CudaPath | FlagKind::Runtime | FlagKind::Library,
                _,
            ) => {}
            // That would put NVIDIA's intermediate code in the place of PTX.
            (FlagKind::LinkTimeOptimisation, _) => {}
            // There may be no GPU to ask.
            (FlagKind::Arch, Some("native")) => {}
            (FlagKind::Arch | FlagKind::Code | FlagKind::Gencode, _) => {
                has_arch |= flag.kind != FlagKind::Code;
                command.args(flag.typed.iter().map(|it| it.replace("lto_", "compute_")));
            }
            _ => _ = command.args(&flag.typed),
        }
    }
    if !has_arch {
        command.arg(format!("-arch={target}"));
    } else if !flags.has(FlagKind::Ptx) && !flags.has(FlagKind::OtherPhase) {
        for target in flags.fallback_for(*target).iter().chain([target]) {
            let virtual_arch = target.to_string().replace("sm_", "compute_");
            command.arg(format!("-gencode=arch={virtual_arch},code={virtual_arch}"));
        }
    }
    if !flags.has(FlagKind::DeviceDebug) {
        command.arg("-lineinfo");
    }
    if flags.links() || flags.has(FlagKind::DeviceLink) {
        // That library is for kernels that launch kernels, which the CPU device cannot run.
        command.arg("-cudadevrt=none").args(build.libraries());
    }
    if !flags.links() {
        return build.call(&mut command);
    }

    let scratch = super::scratch()?;
    if flags.may_be_relocatable() {
        // nvcc links device code only if it also links `libcudart.so`, which must be of its version.
        let runtime = libraries::folder()?.join(build.runtime());
        symlink(runtime, scratch.path().join("libcudart.so")).context("cannot link the runtime")?;
        command.args(["-cudart=shared", "-L"]).arg(scratch.path());
    } else {
        command.args(["-cudart=none", "--no-device-link"]);
    }
    build.call(command.args(build.linker_arguments()?))
}
