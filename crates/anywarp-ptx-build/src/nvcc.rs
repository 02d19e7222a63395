//! Finds or installs a pinned nvcc.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use crate::error::AtPath;
use crate::{Error, Result};

pub(crate) struct Nvcc {
    /// The folder that holds `bin/nvcc`.
    pub(crate) toolkit: PathBuf,
}

impl Nvcc {
    /// The first toolkit that has exactly this version, or else a new one under `tools`.
    pub(crate) fn find_or_install(version: &str, tools: &Path) -> Result<Self> {
        let folders =
            |setting| Vec::from_iter(env::var_os(setting).iter().flat_map(env::split_paths));
        let on_path = folders("PATH").into_iter().map(|bin| bin.join(".."));
        let mut toolkits = ["ANYWARP_NVCC", "CUDA_HOME", "CUDA_PATH"]
            .into_iter()
            .flat_map(folders)
            .chain(on_path);
        if let Some(nvcc) = toolkits.find_map(|toolkit| Self::at(&toolkit, version)) {
            return Ok(nvcc);
        }

        // Another process may be half-way through installing it.
        fs::create_dir_all(tools).at(tools)?;
        let lock = File::create(tools.join(".lock")).at(tools)?;
        lock.lock().at(tools)?;
        let toolkit = std::path::absolute(tools.join(format!("nvcc-{version}"))).at(tools)?;
        if let Some(nvcc) = Self::at(&toolkit, version) {
            return Ok(nvcc);
        }
        let does_not_run = || format!("the one in {} does not run", toolkit.display());
        install(version, &toolkit)
            .and_then(|()| Self::at(&toolkit, version).ok_or_else(does_not_run))
            .map_err(|problem| Error::NoCompiler {
                version: version.to_owned(),
                problem,
            })
    }

    /// The toolkit in a folder, if it has this version.
    fn at(toolkit: &Path, version: &str) -> Option<Self> {
        let toolkit = toolkit.canonicalize().ok()?;
        let nvcc = Self { toolkit };
        let banner = nvcc.command("nvcc").arg("--version").output().ok()?.stdout;
        let wanted = format!("V{version}");
        let mut words = banner.split(u8::is_ascii_whitespace);
        words.any(|word| word == wanted.as_bytes()).then_some(nvcc)
    }

    /// One of the toolkit's programs, without the flags that the environment would add.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.toolkit.join("bin").join(program));
        command.env_remove("NVCC_PREPEND_FLAGS");
        command.env_remove("NVCC_APPEND_FLAGS");
        command
    }
}

/// Installs a compiler from conda-forge, or says why that failed.
fn install(version: &str, toolkit: &Path) -> Result<(), String> {
    eprintln!("installing nvcc {version} in {}", toolkit.display());
    if toolkit.exists() {
        fs::remove_dir_all(toolkit)
            .map_err(|error| format!("its folder is in the way: {error}"))?;
    }
    let (release, _build) = version.rsplit_once('.').expect("a version has three parts");
    let installed = Command::new("micromamba")
        .args(["create", "-qy", "-c", "conda-forge", "-p"])
        .arg(toolkit)
        .arg(format!("cuda-nvcc-impl={version}"))
        .arg(format!("cuda-cudart-dev={release}"))
        .arg(format!("cuda-version={release}"))
        .status();
    match installed {
        Ok(status) if status.success() => Ok(()),
        Ok(_) => Err("micromamba could not install it from conda-forge".to_owned()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err("micromamba, which would install it, is not on PATH".to_owned())
        }
        Err(error) => Err(format!("micromamba does not start: {error}")),
    }
}
