//! `anywarp cc`: builds CUDA C++ so that `exec` can run it, from nvcc's command line.
//!
//! That takes three things that nvcc does not do unasked: PTX that the CPU device can run, the
//! runtime as a shared library, and line information for reports.

mod clang;
mod flags;
mod nvcc;
mod toolkit;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use anywarp::CpuSettings;
use anywarp_ptx_syntax::Target;
use anywarp_sys::closed;

use self::flags::{FlagKind, Flags};
use self::toolkit::{Compiler, Toolkit};
use crate::libraries;

const DETAILS: &str = "\
Options, anywhere among nvcc's:
  --compiler NAME  nvcc, clang, or the path of either [default: nvcc if there is one]
  --cuda-path DIR  Where CUDA is installed [default: $CUDA_PATH, $CUDA_HOME, or found on $PATH]

Examples:
  anywarp cc main.cu kernels.cu -o app && anywarp exec -- ./app
  anywarp cc --compiler clang -O2 -std=c++17 -Iinclude -c kernels.cu
  make NVCC='anywarp cc'";

#[derive(clap::Args)]
#[command(after_help = DETAILS)]
pub(crate) struct Args {
    /// Source files, and nvcc's options
    #[arg(required = true, allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<String>,
}

/// What both compilers work from.
struct Build {
    flags: Flags,
    toolkit: Toolkit,
    /// The target of the PTX that the CPU device will run.
    target: Target,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let flags = Flags::parse(args.arguments)?;
    let toolkit = Toolkit::find(
        flags.last(FlagKind::Compiler),
        flags.last(FlagKind::CudaPath),
    )?;
    let target = flags.target_for(CpuSettings::from_env()?.arch.sm());
    let build = Build {
        flags,
        toolkit,
        target,
    };
    let outcome = match build.toolkit.compiler {
        Compiler::Nvcc => nvcc::run(&build),
        Compiler::Clang => clang::run(&build),
    };

    let libraries = build.flags.list(FlagKind::Library);
    match (libraries.filter_map(closed::objection_to).next(), outcome) {
        (Some(objection), Err(error)) => bail!("{error:#}, and in any case {objection}"),
        // The program is still good for a GPU.
        (Some(objection), Ok(())) => {
            let _ = writeln!(io::stderr(), "warning: {objection}");
            Ok(())
        }
        (None, outcome) => outcome,
    }
}

fn scratch() -> Result<tempfile::TempDir> {
    tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR")
}

impl Build {
    /// The name of the runtime's library.
    fn runtime(&self) -> String {
        format!("libcudart.so.{}", self.toolkit.major)
    }

    /// The linker's arguments for the runtime, and for `-lcuda` if the program wants it.
    ///
    /// Our libraries serve for linking, but are not recorded: outside `exec`, the program finds the
    /// toolkit's runtime, and so a real GPU.
    fn linker_arguments(&self) -> Result<Vec<OsString>> {
        let runtime = self.runtime();
        let ours = libraries::folder()?;
        let mut arguments = vec!["-L".into(), ours.into(), format!("-l:{runtime}").into()];
        let holds_runtime = |folder: &PathBuf| folder.join(&runtime).exists();
        if let Some(theirs) = self.toolkit.library_folders().find(holds_runtime) {
            // Without the new tags, this path would win over the one that `exec` sets.
            for argument in ["--enable-new-dtags".into(), "-rpath".into(), theirs.into()] {
                arguments.extend(["-Xlinker".into(), argument]);
            }
        }
        Ok(arguments)
    }

    /// The `-l` options, less those for the runtime.
    fn libraries(&self) -> impl Iterator<Item = String> {
        let wanted = |name: &&str| !matches!(*name, "cudart" | "cudart_static" | "cudadevrt");
        self.flags
            .list(FlagKind::Library)
            .filter(wanted)
            .map(|name| format!("-l{name}"))
    }

    /// Runs the compiler, which explains its own failures.
    fn call(&self, command: &mut Command) -> Result<()> {
        let program = self.toolkit.program.display();
        if self.flags.has(FlagKind::Verbose) {
            let _ = writeln!(io::stderr(), "{command:?}");
        }
        let status = command
            .status()
            .with_context(|| format!("cannot run {program}"))?;
        ensure!(status.success(), "{program} failed ({status})");
        Ok(())
    }
}
