//! Finds or installs a pinned nvcc, and compiles with it so that the output is the same anywhere.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};
use xtask::tools::Tools;

use super::config::Job;

/// Lists toolkit folders, each with a `bin/nvcc`, in the manner of `PATH`.
const SETTING: &str = "ANYWARP_NVCC";

pub(super) struct Nvcc {
    toolkit: PathBuf,
}

pub(super) struct Compiled {
    pub(super) ptx: String,
    /// The workspace's files that the compiler read.
    pub(super) inputs: Vec<String>,
}

impl Nvcc {
    pub(super) fn find_or_install(shell: &Shell, version: &str) -> Result<Self> {
        let setting = env::var_os(SETTING).unwrap_or_default();
        let found = env::split_paths(&setting)
            .filter_map(|folder| folder.canonicalize().ok())
            .map(|toolkit| Self { toolkit })
            .find(|nvcc| nvcc.is_version(shell, version));
        if let Some(nvcc) = found {
            return Ok(nvcc);
        }

        let (release, _build) = version
            .rsplit_once('.')
            .with_context(|| format!("`{version}` is not an nvcc version such as 12.0.76"))?;
        let packages = [
            format!("cuda-nvcc-impl={version}"),
            format!("cuda-cudart-dev={release}"),
            format!("cuda-version={release}"),
        ];
        let toolkit = Tools::new(shell)?
            .conda(&format!("nvcc-{version}"), &packages.join(" "))
            .with_context(|| {
                format!(
                    "nvcc {version} is needed: install micromamba, or name its folder in {SETTING}"
                )
            })?;
        let nvcc = Self { toolkit };
        ensure!(
            nvcc.is_version(shell, version),
            "the nvcc in {} does not run as version {version}",
            nvcc.toolkit.display()
        );
        Ok(nvcc)
    }

    /// Compiles to PTX, and has ptxas validate the result.
    pub(super) fn compile(&self, shell: &Shell, job: &Job) -> Result<Compiled> {
        let scratch = shell.create_temp_dir()?;
        let [output, rule, cubin] = ["k.ptx", "k.d", "k.cubin"].map(|f| scratch.path().join(f));
        let nvcc = self.program("nvcc");
        let ptxas = self.program("ptxas");
        let arguments = job.arguments();
        let target = &job.target;

        cmd!(shell, "{nvcc} {arguments...} -MD -MF {rule} -o {output}")
            .quiet()
            .run()
            .with_context(|| format!("{} does not compile for {target}", job.source))?;
        let ptx = self.without_local_paths(&shell.read_file(&output)?, &shell.current_dir());
        shell.write_file(&output, &ptx)?;
        cmd!(shell, "{ptxas} -arch={target} {output} -o {cubin}")
            .quiet()
            .run()
            .with_context(|| format!("ptxas refuses {} for {target}", job.source))?;

        // We name our files from the workspace root; the toolkit's and the system's are absolute.
        let rule = shell.read_file(rule)?;
        let inputs: BTreeSet<String> = rule
            .lines()
            .map(|line| line.rsplit(" : ").next().unwrap_or(line))
            .map(|line| line.trim_end_matches('\\').trim().replace("\\ ", " "))
            .filter(|path| !path.is_empty() && Path::new(path).is_relative())
            .collect();
        let inputs = inputs.into_iter().collect();
        Ok(Compiled { ptx, inputs })
    }

    fn is_version(&self, shell: &Shell, version: &str) -> bool {
        let nvcc = self.program("nvcc");
        let banner = cmd!(shell, "{nvcc} --version").read().unwrap_or_default();
        let wanted = format!("V{version}");
        banner.split_whitespace().any(|word| word == wanted)
    }

    fn program(&self, name: &str) -> PathBuf {
        self.toolkit.join("bin").join(name)
    }

    /// Removes what depends on where the workspace and the toolkit lie: the paths of `-lineinfo`,
    /// and the hash of the source's path in names with internal linkage.
    fn without_local_paths(&self, ptx: &str, root: &Path) -> String {
        let mut text = String::new();
        for line in ptx.trim_end().lines() {
            let is_toolkit_file = line.contains(&format!("\"{}/", self.toolkit.display()));
            match (line.split_once('"'), line.rsplit_once("/include/")) {
                (Some((directive, _)), Some((_, header))) if is_toolkit_file => {
                    text += &format!("{directive}\"cuda/include/{header}");
                }
                _ => text += &line.replace(&format!("\"{}/", root.display()), "\""),
            }
            text.push('\n');
        }
        for marker in ["_INTERNAL_", "_GLOBAL__N__"] {
            text = zero_hashes_after(marker, &text);
        }
        text
    }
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
