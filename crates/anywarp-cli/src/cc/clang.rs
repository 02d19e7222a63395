//! Building with clang, which needs CUDA's headers and none of NVIDIA's programs.
//!
//! clang would call `ptxas` and `fatbinary`. So each file is compiled in two steps: its device code
//! to PTX, and then its host code, with that PTX embedded in a fat binary of our making.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use anywarp_ptx_syntax::Header;
use anywarp_sys::fatbin;

use super::Build;
use super::flags::{FlagKind, is_linker_input, split_list};

/// clang's prelude includes these, but they are in no minimal installation, and few programs use
/// what they declare.
const OPTIONAL_HEADERS: [&str; 2] = ["curand_mtgp32_kernel.h", "texture_fetch_functions.h"];

/// clang would only warn, and leave host and device each with a variable of its own.
const NO_MANAGED: &str = r#"#undef __managed__
#define __managed__ _Pragma("GCC error \"clang has no __managed__ variables; use nvcc\"")
"#;

struct Clang<'a> {
    build: &'a Build,
    /// Holds intermediate files, and a view of the toolkit laid out as clang expects.
    scratch: &'a Path,
}

pub(super) fn run(build: &Build) -> Result<()> {
    match run_phases(build) {
        Err(error) if build.flags.has(FlagKind::Relocatable) => bail!(
            "{error:#}\nnote: with clang, -rdc and -dc are ignored. If a __device__ function or \
             variable is defined in another file, use nvcc"
        ),
        outcome => outcome,
    }
}

fn run_phases(build: &Build) -> Result<()> {
    let flags = &build.flags;
    if let Some(flag) = flags
        .0
        .iter()
        .find(|flag| flag.kind == FlagKind::OtherPhase)
    {
        if matches!(flag.typed[0].as_str(), "-V" | "--version") {
            return build.call(Command::new(&build.toolkit.program).arg("--version"));
        }
        bail!("{} needs nvcc, and this build uses clang", flag.typed[0]);
    }
    let scratch = super::scratch()?;
    let clang = Clang {
        build,
        scratch: scratch.path(),
    };
    clang
        .lay_out_toolkit()
        .context("cannot lay the toolkit out for clang")?;

    let inputs: Vec<_> = flags.values(FlagKind::Input).collect();
    let output = flags.last(FlagKind::Output);
    ensure!(!inputs.is_empty(), "there are no input files");
    if flags.has(FlagKind::DeviceLink) {
        // There is no device code to link, but the Makefile will ask for the object.
        let output = output.unwrap_or("a_dlink.o");
        return build.call(
            clang
                .command()
                .args(["-x", "c++", "-c", "/dev/null", "-o", output]),
        );
    }
    if flags.links() {
        return clang.link(&inputs, output.unwrap_or("a.out"));
    }
    ensure!(
        output.is_none() || inputs.len() == 1,
        "-o takes only one input, unless it is linking"
    );
    for input in inputs {
        let named = |extension| {
            let name = Path::new(input).file_name().unwrap_or_default();
            output.map_or(Path::new(name).with_extension(extension), PathBuf::from)
        };
        if flags.has(FlagKind::Ptx) {
            clang.compile_device(input, &named("ptx"))?;
        } else {
            clang.compile(input, &named("o"))?;
        }
    }
    Ok(())
}

impl Clang<'_> {
    fn lay_out_toolkit(&self) -> Result<()> {
        let toolkit = &self.build.toolkit;
        for folder in ["bin", "lib", "missing"] {
            fs::create_dir(self.scratch.join(folder))?;
        }
        symlink(&toolkit.include, self.scratch.join("include"))?;
        symlink(toolkit.root.join("nvvm"), self.scratch.join("nvvm"))?;
        for header in OPTIONAL_HEADERS {
            fs::write(self.scratch.join("missing").join(header), "")?;
        }
        Ok(fs::write(
            self.scratch.join("missing/anywarp_prelude.h"),
            NO_MANAGED,
        )?)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.build.toolkit.program);
        command.args(["--driver-mode=g++", "-Qunused-arguments"]);
        command
    }

    /// A command with the options that apply to host and device code alike.
    fn compiler(&self, input: &str) -> Command {
        let Build {
            flags,
            toolkit,
            target,
        } = self.build;
        let mut command = self.command();
        let is_c = input.ends_with(".c") && !flags.is_cuda(input);
        for flag in &flags.0 {
            match (flag.kind, flag.value.as_deref()) {
                (FlagKind::Common("--std"), _) if is_c => {}
                (FlagKind::Common(name), Some(values)) => {
                    for value in split_list(values) {
                        command.arg(name).arg(value);
                    }
                }
                (FlagKind::Common(name), None) => _ = command.arg(name),
                (FlagKind::Unknown, _) => _ = command.args(&flag.typed),
                _ => {}
            }
        }
        for folder in [toolkit.include.join("cccl"), toolkit.include.clone()] {
            command.arg("-isystem").arg(folder);
        }
        if flags.last(FlagKind::DefaultStream) == Some("per-thread") {
            command.args([
                "-fgpu-default-stream=per-thread",
                "-DCUDA_API_PER_THREAD_DEFAULT_STREAM",
            ]);
        }
        if is_c {
            command.args(["-x", "c"]);
        } else if flags.is_cuda(input) {
            let mut path = OsString::from("--cuda-path=");
            path.push(self.scratch);
            command
                .args(["-x", "cuda", "-Wno-unknown-cuda-version"])
                .arg(path);
            command.arg(format!("--cuda-gpu-arch={target}"));
            command.arg("-idirafter").arg(self.scratch.join("missing"));
            command.args(["-include", "anywarp_prelude.h"]);
            if !toolkit.root.join("nvvm/libdevice").is_dir() {
                command.arg("-nocudalib");
            }
        }
        command.arg(input);
        command
    }

    fn host_options(&self) -> impl Iterator<Item = &str> {
        self.build
            .flags
            .list(FlagKind::HostOptions)
            .flat_map(str::split_whitespace)
    }

    fn compile_device(&self, input: &str, ptx: &Path) -> Result<()> {
        let flags = &self.build.flags;
        let mut command = self.compiler(input);
        // nvcc's `-O` is for host code alone.
        let level = if flags.has(FlagKind::DeviceDebug) {
            "-O1"
        } else {
            "-O3"
        };
        command.args(["--cuda-device-only", "-S", level, "-gline-directives-only"]);
        // Macros given to the host compiler reach device code too, through its preprocessor.
        command.args(
            self.host_options()
                .filter(|option| ["-D", "-U", "-I"].iter().any(|it| option.starts_with(it))),
        );
        if flags.has(FlagKind::FastMath) {
            command.args([
                "-fgpu-approx-transcendentals",
                "-fgpu-flush-denormals-to-zero",
            ]);
        }
        if flags.last(FlagKind::Fmad) == Some("false") {
            command.arg("-ffp-contract=off");
        }
        self.build.call(command.arg("-o").arg(ptx))
    }

    fn compile(&self, input: &str, object: &Path) -> Result<()> {
        let flags = &self.build.flags;
        let mut command = self.compiler(input);
        if flags.is_cuda(input) {
            let ptx_file = self.scratch.join("ptx");
            self.compile_device(input, &ptx_file)?;
            let ptx = fs::read_to_string(ptx_file)?;
            let header = Header::parse(&ptx).context("cannot read the PTX that clang wrote")?;
            let binary = self.scratch.join("fatbin");
            fs::write(&binary, fatbin::wrap_ptx(&ptx, header))?;
            command
                .args([
                    "--cuda-host-only",
                    "-Xclang",
                    "-fcuda-include-gpubinary",
                    "-Xclang",
                ])
                .arg(binary);
        }
        for flag in &flags.0 {
            if let FlagKind::Dependencies(name) = flag.kind {
                command.arg(name).args(&flag.value);
            }
        }
        command.args(
            flags
                .last(FlagKind::Optimise)
                .map(|level| format!("-O{level}")),
        );
        command
            .args(self.host_options())
            .args(["-c", "-o"])
            .arg(object);
        self.build.call(&mut command)
    }

    fn link(&self, inputs: &[&str], output: &str) -> Result<()> {
        let flags = &self.build.flags;
        let mut command = self.command();
        for (index, input) in inputs.iter().enumerate() {
            if is_linker_input(input) {
                command.arg(input);
            } else {
                let object = self.scratch.join(format!("{index}.o"));
                self.compile(input, &object)?;
                command.arg(object);
            }
        }
        let unknown = flags.0.iter().filter(|flag| flag.kind == FlagKind::Unknown);
        command
            .args(unknown.flat_map(|flag| &flag.typed))
            .args(self.host_options());
        command.args(flags.has(FlagKind::Shared).then_some("-shared"));
        command.args(
            flags
                .list(FlagKind::LinkerOptions)
                .flat_map(|option| ["-Xlinker", option]),
        );
        command.args(
            flags
                .list(FlagKind::LibraryFolder)
                .flat_map(|folder| ["-L", folder]),
        );
        command
            .args(self.build.libraries())
            .args(self.build.linker_arguments()?);
        self.build.call(command.args(["-pthread", "-o", output]))
    }
}
