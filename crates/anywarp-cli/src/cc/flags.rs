//! nvcc's command line.
//!
//! An option that is not listed here is kept as it was typed: nvcc gets it in its place, and clang
//! gets it in case it is one of clang's.

use std::path::Path;

use anyhow::{Context, Result};
use anywarp_ptx_syntax::Target;

/// The architecture when none is asked for: old enough for most GPUs, new enough for most code.
const DEFAULT_ARCH: u32 = 80;

/// What an argument is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FlagKind {
    Input,
    Unknown,
    Compiler,
    CudaPath,
    Output,
    Compile,
    Ptx,
    /// Stops before compiling, or builds something that is not linked against the runtime.
    OtherPhase,
    DeviceLink,
    Relocatable,
    LinkTimeOptimisation,
    Shared,
    Language,
    Arch,
    Code,
    Gencode,
    Runtime,
    Library,
    LibraryFolder,
    /// An option that clang also has, under this name.
    Common(&'static str),
    /// The same, for the files that list dependencies.
    Dependencies(&'static str),
    Optimise,
    DeviceDebug,
    HostOptions,
    LinkerOptions,
    DefaultStream,
    FastMath,
    Fmad,
    Verbose,
    /// Tunes only nvcc's own tools, or is always on in clang.
    NvccOnly,
}

/// Options that take a value: the next argument, what follows `=`, or after one letter the rest.
const WITH_VALUE: &[(&str, FlagKind)] = &[
    ("--compiler", FlagKind::Compiler),
    ("--cuda-path", FlagKind::CudaPath),
    ("-o --output-file", FlagKind::Output),
    ("-x --x", FlagKind::Language),
    ("-arch --gpu-architecture", FlagKind::Arch),
    ("-code --gpu-code", FlagKind::Code),
    ("-gencode --generate-code", FlagKind::Gencode),
    ("-rdc --relocatable-device-code", FlagKind::Relocatable),
    ("-cudart --cudart -cudadevrt --cudadevrt", FlagKind::Runtime),
    ("-l --library", FlagKind::Library),
    ("-L --library-path", FlagKind::LibraryFolder),
    ("-I --include-path", FlagKind::Common("-I")),
    ("-D --define-macro", FlagKind::Common("-D")),
    ("-U --undefine-macro", FlagKind::Common("-U")),
    ("-isystem --system-include", FlagKind::Common("-isystem")),
    ("-include --pre-include", FlagKind::Common("-include")),
    ("-std --std", FlagKind::Common("--std")),
    ("-MF --dependency-output", FlagKind::Dependencies("-MF")),
    (
        "-MT --dependency-target-name",
        FlagKind::Dependencies("-MT"),
    ),
    ("-O --optimize", FlagKind::Optimise),
    ("-Xcompiler --compiler-options", FlagKind::HostOptions),
    ("-Xlinker --linker-options", FlagKind::LinkerOptions),
    ("-default-stream --default-stream", FlagKind::DefaultStream),
    ("-fmad --fmad", FlagKind::Fmad),
    (
        "-ccbin --compiler-bindir -m --machine -t --threads",
        FlagKind::NvccOnly,
    ),
    (
        "-Xptxas --ptxas-options -Xcudafe -Xnvlink -Xfatbin",
        FlagKind::NvccOnly,
    ),
    (
        "-maxrregcount --maxrregcount -Werror --Werror",
        FlagKind::NvccOnly,
    ),
    (
        "-diag-suppress --diag-suppress -compress-mode --compress-mode",
        FlagKind::NvccOnly,
    ),
    (
        "-odir --output-directory -optf --options-file",
        FlagKind::Unknown,
    ),
];

const SWITCHES: &[(&str, FlagKind)] = &[
    ("-c --compile", FlagKind::Compile),
    ("-dc --device-c", FlagKind::Relocatable),
    (
        "-dlto --dlink-time-opt -lto --lto",
        FlagKind::LinkTimeOptimisation,
    ),
    ("-dlink --device-link", FlagKind::DeviceLink),
    ("-ptx --ptx", FlagKind::Ptx),
    (
        "-E --preprocess -M -MM -V --version -lib --lib",
        FlagKind::OtherPhase,
    ),
    (
        "-cubin --cubin -fatbin --fatbin -cuda --cuda",
        FlagKind::OtherPhase,
    ),
    ("-shared --shared", FlagKind::Shared),
    ("-g --debug", FlagKind::Common("-g")),
    ("-w --disable-warnings", FlagKind::Common("-w")),
    // Some of the system headers that clang sees are temporary files, so they are never listed.
    ("-MD -MMD", FlagKind::Dependencies("-MMD")),
    ("-MP", FlagKind::Dependencies("-MP")),
    ("-G --device-debug", FlagKind::DeviceDebug),
    ("-use_fast_math --use_fast_math", FlagKind::FastMath),
    ("-v --verbose", FlagKind::Verbose),
    (
        "-lineinfo --generate-line-info -link --link -res-usage --resource-usage",
        FlagKind::NvccOnly,
    ),
    (
        "-expt-relaxed-constexpr --expt-relaxed-constexpr",
        FlagKind::NvccOnly,
    ),
    (
        "-extended-lambda --extended-lambda -expt-extended-lambda --expt-extended-lambda",
        FlagKind::NvccOnly,
    ),
    (
        "-Wno-deprecated-gpu-targets --Wno-deprecated-gpu-targets",
        FlagKind::NvccOnly,
    ),
    (
        "-allow-unsupported-compiler --allow-unsupported-compiler",
        FlagKind::NvccOnly,
    ),
    (
        "-forward-unknown-to-host-compiler --forward-unknown-to-host-compiler",
        FlagKind::NvccOnly,
    ),
];

pub(super) struct Flag {
    pub(super) kind: FlagKind,
    /// An option's value, or an input's path.
    pub(super) value: Option<String>,
    /// The one or two arguments that said this.
    pub(super) typed: Vec<String>,
}

pub(super) struct Flags(pub(super) Vec<Flag>);

impl Flags {
    pub(super) fn parse(arguments: Vec<String>) -> Result<Self> {
        let mut flags = Vec::new();
        let mut arguments = arguments.into_iter();
        while let Some(first) = arguments.next() {
            let mut typed = vec![first.clone()];
            let (kind, value) = if !first.starts_with('-') {
                (FlagKind::Input, Some(first))
            } else if let Some(kind) = look_up(SWITCHES, &first) {
                (kind, None)
            } else if let Some(kind) = look_up(WITH_VALUE, &first) {
                let value = arguments
                    .next()
                    .with_context(|| format!("{first} needs a value"))?;
                typed.push(value.clone());
                (kind, Some(value))
            } else {
                with_attached_value(&first).unwrap_or((FlagKind::Unknown, None))
            };
            match (kind, value.as_deref()) {
                (FlagKind::Relocatable, Some("false")) => continue,
                // `-dc` is `-rdc=true -c`.
                (FlagKind::Relocatable, None) => flags.push(Flag {
                    kind: FlagKind::Compile,
                    value: None,
                    typed: Vec::new(),
                }),
                _ => {}
            }
            flags.push(Flag { kind, value, typed });
        }
        Ok(Self(flags))
    }

    pub(super) fn has(&self, kind: FlagKind) -> bool {
        self.0.iter().any(|flag| flag.kind == kind)
    }

    pub(super) fn values(&self, kind: FlagKind) -> impl Iterator<Item = &str> {
        let flags = self.0.iter().filter(move |flag| flag.kind == kind);
        flags.filter_map(|flag| flag.value.as_deref())
    }

    pub(super) fn last(&self, kind: FlagKind) -> Option<&str> {
        self.values(kind).last()
    }

    /// The values of an option that takes several, between commas.
    pub(super) fn list(&self, kind: FlagKind) -> impl Iterator<Item = &str> {
        self.values(kind).flat_map(|value| value.split(','))
    }

    /// Whether the result is a program or a shared library.
    pub(super) fn links(&self) -> bool {
        let stops = [
            FlagKind::Compile,
            FlagKind::Ptx,
            FlagKind::OtherPhase,
            FlagKind::DeviceLink,
        ];
        !stops.into_iter().any(|kind| self.has(kind))
    }

    /// Whether some of what is linked may have been compiled with `-rdc`.
    pub(super) fn may_be_relocatable(&self) -> bool {
        self.has(FlagKind::Relocatable)
            || self.has(FlagKind::Library)
            || self.values(FlagKind::Input).any(is_linker_input)
    }

    /// Whether an input is CUDA source.
    pub(super) fn is_cuda(&self, input: &str) -> bool {
        let extension = Path::new(input).extension().unwrap_or_default();
        match self.last(FlagKind::Language) {
            Some(language) => language == "cu" && !is_linker_input(input),
            None => extension == "cu",
        }
    }

    /// The targets that were asked for by name, such as `sm_80`, `compute_90a` or `lto_90`.
    fn targets(&self) -> impl Iterator<Item = Target> {
        let generated = self
            .list(FlagKind::Gencode)
            .filter_map(|part| part.strip_prefix("arch="));
        let names = self.values(FlagKind::Arch).chain(generated);
        names.filter_map(|name| name.replace("lto_", "compute_").parse().ok())
    }

    /// The newest of those that a device of architecture `device_sm` can run, or else a default.
    pub(super) fn target_for(&self, device_sm: u32) -> Target {
        let runnable = self.targets().filter(|target| target.runs_on(device_sm));
        match runnable.max() {
            Some(target) => target,
            None if self.targets().next().is_some() => Target::baseline(device_sm),
            None => Target::baseline(DEFAULT_ARCH.min(device_sm)),
        }
    }

    /// The oldest target that was asked for, if it is older than `target`. The CPU device falls
    /// back on its PTX.
    pub(super) fn fallback_for(&self, target: Target) -> Option<Target> {
        self.targets().min().filter(|oldest| oldest.sm < target.sm)
    }
}

/// Whether an input is an object or a library, which need no compiling.
pub(super) fn is_linker_input(input: &str) -> bool {
    let name = Path::new(input)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    [".o", ".obj", ".a", ".so"]
        .iter()
        .any(|end| name.ends_with(end))
        || name.contains(".so.")
}

/// Splits a value at its commas as nvcc does: not within double quotes, nor after a backslash.
pub(super) fn split_list(list: &str) -> Vec<String> {
    let mut values = Vec::new();
    let mut value = String::new();
    let mut is_quoted = false;
    let mut characters = list.chars().peekable();
    while let Some(character) = characters.next() {
        is_quoted ^= character == '"';
        match character {
            ',' if !is_quoted => values.push(std::mem::take(&mut value)),
            '\\' if characters.next_if_eq(&',').is_some() => value.push(','),
            other => value.push(other),
        }
    }
    values.push(value);
    values
}

fn look_up(table: &[(&str, FlagKind)], name: &str) -> Option<FlagKind> {
    let found = table
        .iter()
        .find(|(names, _)| names.split(' ').any(|known| known == name));
    found.map(|&(_, kind)| kind)
}

/// Reads `-name=value` or `-Nvalue`.
fn with_attached_value(argument: &str) -> Option<(FlagKind, Option<String>)> {
    let splits = [argument.split_once('='), argument.split_at_checked(2)];
    splits.into_iter().flatten().find_map(|(name, value)| {
        // `-march=native` and `-mavx2` are the host compiler's, and not `-m`.
        let kind = look_up(WITH_VALUE, name).filter(|_| name != "-m" || value == "64")?;
        Some((kind, Some(value.to_owned())))
    })
}
