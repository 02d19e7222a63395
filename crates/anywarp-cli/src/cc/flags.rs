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
pub(super) enum Key {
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
const WITH_VALUE: &[(&str, Key)] = &[
    ("--compiler", Key::Compiler),
    ("--cuda-path", Key::CudaPath),
    ("-o --output-file", Key::Output),
    ("-x --x", Key::Language),
    ("-arch --gpu-architecture", Key::Arch),
    ("-code --gpu-code", Key::Code),
    ("-gencode --generate-code", Key::Gencode),
    ("-rdc --relocatable-device-code", Key::Relocatable),
    ("-cudart --cudart -cudadevrt --cudadevrt", Key::Runtime),
    ("-l --library", Key::Library),
    ("-L --library-path", Key::LibraryFolder),
    ("-I --include-path", Key::Common("-I")),
    ("-D --define-macro", Key::Common("-D")),
    ("-U --undefine-macro", Key::Common("-U")),
    ("-isystem --system-include", Key::Common("-isystem")),
    ("-include --pre-include", Key::Common("-include")),
    ("-std --std", Key::Common("--std")),
    ("-MF --dependency-output", Key::Dependencies("-MF")),
    ("-MT --dependency-target-name", Key::Dependencies("-MT")),
    ("-O --optimize", Key::Optimise),
    ("-Xcompiler --compiler-options", Key::HostOptions),
    ("-Xlinker --linker-options", Key::LinkerOptions),
    ("-default-stream --default-stream", Key::DefaultStream),
    ("-fmad --fmad", Key::Fmad),
    (
        "-ccbin --compiler-bindir -m --machine -t --threads",
        Key::NvccOnly,
    ),
    (
        "-Xptxas --ptxas-options -Xcudafe -Xnvlink -Xfatbin",
        Key::NvccOnly,
    ),
    (
        "-maxrregcount --maxrregcount -Werror --Werror",
        Key::NvccOnly,
    ),
    (
        "-diag-suppress --diag-suppress -compress-mode --compress-mode",
        Key::NvccOnly,
    ),
    (
        "-odir --output-directory -optf --options-file",
        Key::Unknown,
    ),
];

const SWITCHES: &[(&str, Key)] = &[
    ("-c --compile", Key::Compile),
    ("-dc --device-c", Key::Relocatable),
    (
        "-dlto --dlink-time-opt -lto --lto",
        Key::LinkTimeOptimisation,
    ),
    ("-dlink --device-link", Key::DeviceLink),
    ("-ptx --ptx", Key::Ptx),
    (
        "-E --preprocess -M -MM -V --version -lib --lib",
        Key::OtherPhase,
    ),
    (
        "-cubin --cubin -fatbin --fatbin -cuda --cuda",
        Key::OtherPhase,
    ),
    ("-shared --shared", Key::Shared),
    ("-g --debug", Key::Common("-g")),
    ("-w --disable-warnings", Key::Common("-w")),
    // Some of the system headers that clang sees are temporary files, so they are never listed.
    ("-MD -MMD", Key::Dependencies("-MMD")),
    ("-MP", Key::Dependencies("-MP")),
    ("-G --device-debug", Key::DeviceDebug),
    ("-use_fast_math --use_fast_math", Key::FastMath),
    ("-v --verbose", Key::Verbose),
    (
        "-lineinfo --generate-line-info -link --link -res-usage --resource-usage",
        Key::NvccOnly,
    ),
    (
        "-expt-relaxed-constexpr --expt-relaxed-constexpr",
        Key::NvccOnly,
    ),
    (
        "-extended-lambda --extended-lambda -expt-extended-lambda --expt-extended-lambda",
        Key::NvccOnly,
    ),
    (
        "-Wno-deprecated-gpu-targets --Wno-deprecated-gpu-targets",
        Key::NvccOnly,
    ),
    (
        "-allow-unsupported-compiler --allow-unsupported-compiler",
        Key::NvccOnly,
    ),
    (
        "-forward-unknown-to-host-compiler --forward-unknown-to-host-compiler",
        Key::NvccOnly,
    ),
];

pub(super) struct Flag {
    pub(super) key: Key,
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
            let (key, value) = if !first.starts_with('-') {
                (Key::Input, Some(first))
            } else if let Some(key) = look_up(SWITCHES, &first) {
                (key, None)
            } else if let Some(key) = look_up(WITH_VALUE, &first) {
                let value = arguments
                    .next()
                    .with_context(|| format!("{first} needs a value"))?;
                typed.push(value.clone());
                (key, Some(value))
            } else {
                with_attached_value(&first).unwrap_or((Key::Unknown, None))
            };
            match (key, value.as_deref()) {
                (Key::Relocatable, Some("false")) => continue,
                // `-dc` is `-rdc=true -c`.
                (Key::Relocatable, None) => flags.push(Flag {
                    key: Key::Compile,
                    value: None,
                    typed: Vec::new(),
                }),
                _ => {}
            }
            flags.push(Flag { key, value, typed });
        }
        Ok(Self(flags))
    }

    pub(super) fn has(&self, key: Key) -> bool {
        self.0.iter().any(|flag| flag.key == key)
    }

    pub(super) fn values(&self, key: Key) -> impl Iterator<Item = &str> {
        let flags = self.0.iter().filter(move |flag| flag.key == key);
        flags.filter_map(|flag| flag.value.as_deref())
    }

    pub(super) fn last(&self, key: Key) -> Option<&str> {
        self.values(key).last()
    }

    /// The values of an option that takes several, between commas.
    pub(super) fn list(&self, key: Key) -> impl Iterator<Item = &str> {
        self.values(key).flat_map(|value| value.split(','))
    }

    /// Whether the result is a program or a shared library.
    pub(super) fn links(&self) -> bool {
        let stops = [Key::Compile, Key::Ptx, Key::OtherPhase, Key::DeviceLink];
        !stops.into_iter().any(|key| self.has(key))
    }

    /// Whether some of what is linked may have been compiled with `-rdc`.
    pub(super) fn may_be_relocatable(&self) -> bool {
        self.has(Key::Relocatable)
            || self.has(Key::Library)
            || self.values(Key::Input).any(is_linker_input)
    }

    /// Whether an input is CUDA source.
    pub(super) fn is_cuda(&self, input: &str) -> bool {
        let extension = Path::new(input).extension().unwrap_or_default();
        match self.last(Key::Language) {
            Some(language) => language == "cu" && !is_linker_input(input),
            None => extension == "cu",
        }
    }

    /// The targets that were asked for by name, such as `sm_80`, `compute_90a` or `lto_90`.
    fn targets(&self) -> impl Iterator<Item = Target> {
        let generated = self
            .list(Key::Gencode)
            .filter_map(|part| part.strip_prefix("arch="));
        let names = self.values(Key::Arch).chain(generated);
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
    let (mut values, mut value, mut is_quoted) = (Vec::new(), String::new(), false);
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

fn look_up(table: &[(&str, Key)], name: &str) -> Option<Key> {
    let found = table
        .iter()
        .find(|(names, _)| names.split(' ').any(|known| known == name));
    found.map(|&(_, key)| key)
}

/// Reads `-name=value` or `-Nvalue`.
fn with_attached_value(argument: &str) -> Option<(Key, Option<String>)> {
    let splits = [argument.split_once('='), argument.split_at_checked(2)];
    splits.into_iter().flatten().find_map(|(name, value)| {
        // `-march=native` and `-mavx2` are the host compiler's, and not `-m`.
        let key = look_up(WITH_VALUE, name).filter(|_| name != "-m" || value == "64")?;
        Some((key, Some(value.to_owned())))
    })
}
