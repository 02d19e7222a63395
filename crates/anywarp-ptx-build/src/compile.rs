//! Compiles one module for one target, so that the output is the same on any machine.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::config::Job;
use crate::error::AtPath;
use crate::nvcc::Nvcc;
use crate::signature::{self, INSTANCE_PREFIX, Kernel};
use crate::{Error, Result};

/// nvcc leaves a parameter with this attribute out of its debug information.
const WITHOUT_GRID_CONSTANT: &str = "#undef __grid_constant__\n#define __grid_constant__\n";

pub(crate) struct Compiled {
    pub(crate) ptx: String,
    /// The files that the compiler read, other than its own and the system's.
    pub(crate) inputs: BTreeSet<String>,
    pub(crate) kernels: Vec<Kernel>,
}

struct Compilation<'a> {
    nvcc: &'a Nvcc,
    root: &'a Path,
    job: &'a Job,
    scratch: PathBuf,
}

/// Compiles to PTX, and has ptxas validate the result.
pub(crate) fn compile(nvcc: &Nvcc, root: &Path, job: &Job) -> Result<Compiled> {
    let folder = tempfile::tempdir().at(std::env::temp_dir())?;
    let compilation = Compilation {
        nvcc,
        root,
        job,
        scratch: folder.path().canonicalize().at(folder.path())?,
    };
    let ptx = compilation.ptx()?;
    let kernels = match job.needs_signatures {
        true => compilation.signatures(&ptx)?,
        false => Vec::new(),
    };
    Ok(Compiled {
        ptx,
        inputs: compilation.inputs()?,
        kernels,
    })
}

impl Compilation<'_> {
    fn ptx(&self) -> Result<String> {
        let ptx = self.without_local_paths(&self.run_nvcc(&[], "")?);
        let mut ptxas = self.nvcc.command("ptxas");
        ptxas.arg(format!("-arch={}", self.job.target));
        ptxas.arg(self.write("checked.ptx", &ptx)?);
        self.run(ptxas.arg("-o").arg(self.scratch.join("checked.cubin")))?;
        Ok(ptx)
    }

    /// The signatures of the kernels in `ptx`, from a second compilation with debug information.
    fn signatures(&self, ptx: &str) -> Result<Vec<Kernel>> {
        let prelude = self.write("prelude.h", WITHOUT_GRID_CONSTANT)?;
        let flags = ["-G", "-w", "-include", &prelude.to_string_lossy()];
        let debug = self.without_local_paths(&self.run_nvcc(&flags, "__device__")?);
        let instances = self.job.instances.keys().map(String::as_str);
        signature::read(ptx, &debug, instances).map_err(|problem| Error::Signatures {
            file: self.job.source.clone().into(),
            problem,
        })
    }

    fn inputs(&self) -> Result<BTreeSet<String>> {
        // `-MM` leaves out the system's headers, but also the project's own under `-isystem`.
        let mut inputs = self.prerequisites("-M")?;
        inputs.retain(|path| Path::new(path).is_relative());
        inputs.extend(self.prerequisites("-MM")?);
        Ok(inputs)
    }

    /// The files in the Makefile rule that this option asks for, from the root where they are in it.
    fn prerequisites(&self, option: &str) -> Result<BTreeSet<String>> {
        let rule = self.scratch.join("rule.d");
        let mut nvcc = self.nvcc.command("nvcc");
        // The first argument is `-ptx`, which this option replaces.
        nvcc.args([option, "-w"]).args(&self.job.arguments()[1..]);
        self.run(nvcc.arg(&self.job.source).arg("-o").arg(&rule))?;
        let is_tracked = |path: &PathBuf| {
            let found = self.root.join(path).canonicalize();
            found.is_ok_and(|path| path.is_file() && !path.starts_with(&self.nvcc.toolkit))
        };
        let from_root = |path: PathBuf| {
            let path = path.strip_prefix(self.root).unwrap_or(&path);
            path.to_string_lossy().into_owned()
        };
        let rule = fs::read_to_string(&rule).at(&rule)?;
        let paths = rule
            .lines()
            .map(|line| line.rsplit(" : ").next().unwrap_or(line))
            .map(|line| line.trim_end_matches('\\').trim().replace("\\ ", " "));
        Ok(paths
            .map(PathBuf::from)
            .filter(is_tracked)
            .map(from_root)
            .collect())
    }

    /// Compiles the source and its instances to PTX.
    ///
    /// A template is instantiated by a variable that holds its address. With `__device__` as the
    /// `space`, those variables are in the PTX too, where they give each instance's symbol.
    fn run_nvcc(&self, flags: &[&str], space: &str) -> Result<String> {
        let job = self.job;
        let mut nvcc = self.nvcc.command("nvcc");
        let mut arguments = job.arguments();
        if flags.contains(&"-G") {
            // nvcc warns that `-G` overrides this option, even with `-w`.
            arguments.retain(|it| !matches!(it.as_str(), "-lineinfo" | "--generate-line-info"));
        }
        nvcc.args(arguments).args(flags);
        if job.instances.is_empty() {
            nvcc.arg(&job.source);
        } else {
            let mut text = "#line 1 \"kernels.toml\"\n".to_owned();
            for (name, instance) in &job.instances {
                text += &format!(
                    "extern \"C\" {{ {space} void* {INSTANCE_PREFIX}{name} = (void*)&{instance}; }}\n"
                );
            }
            nvcc.args(["-include", &job.source]);
            nvcc.arg(self.write("instances.cu", &text)?);
        }
        let output = self.scratch.join("output.ptx");
        self.run(nvcc.arg("-o").arg(&output))?;
        fs::read_to_string(&output).at(&output)
    }

    fn run(&self, command: &mut Command) -> Result<()> {
        let status = command.current_dir(self.root).status();
        match status.at(command.get_program())?.success() {
            true => Ok(()),
            false => Err(Error::Compile {
                file: self.job.source.clone().into(),
                target: self.job.target.clone(),
                nvcc: self.job.nvcc.clone(),
            }),
        }
    }

    fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.scratch.join(name);
        fs::write(&path, text).at(&path)?;
        Ok(path)
    }

    /// Removes what depends on where the project and the toolkit lie: the paths of `-lineinfo`,
    /// and the hash of the source's path in names with internal linkage.
    fn without_local_paths(&self, ptx: &str) -> String {
        let [toolkit, root, scratch] = [&self.nvcc.toolkit, self.root, &self.scratch]
            .map(|folder: &Path| format!("\"{}/", folder.display()));
        let mut text = String::new();
        for line in ptx.trim_end().lines() {
            match (line.split_once('"'), line.rsplit_once("/include/")) {
                (Some((directive, _)), Some((_, header))) if line.contains(&toolkit) => {
                    text += &format!("{directive}\"cuda/include/{header}");
                }
                (Some(_), _) => text += &line.replace(&scratch, "\"").replace(&root, "\""),
                (None, _) => text += line,
            }
            text.push('\n');
        }
        without_hashes(&text)
    }
}

/// Zeroes the hash of the source's path, which each name with internal linkage has.
pub(crate) fn without_hashes(text: &str) -> String {
    zero_hashes_after("_GLOBAL__N__", &zero_hashes_after("_INTERNAL_", text))
}

fn zero_hashes_after(marker: &str, text: &str) -> String {
    const ZEROS: &str = "00000000";
    let mut pieces = text.split(marker);
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        result += marker;
        match piece.split_at_checked(ZEROS.len()) {
            Some((hash, rest)) if hash.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
                result += ZEROS;
                result += rest;
            }
            _ => result += piece,
        }
    }
    result
}
