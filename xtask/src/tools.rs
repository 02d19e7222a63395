//! The tools that CI needs beyond Rust, each pinned here and installed on first use.
//!
//! Each has a folder of its own in `target/tools`, with a record of the packages in it, so it is
//! installed again only when its list changes. Tests may ask for tools in parallel.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Installs tools. Each method returns the program, or the folder of a tool that has several.
pub struct Tools<'a> {
    shell: &'a Shell,
    root: PathBuf,
}

impl<'a> Tools<'a> {
    /// The tools of the workspace that `shell` is in.
    pub fn new(shell: &'a Shell) -> Result<Self> {
        let root = shell.create_dir(crate::target_dir(shell).join("tools"))?;
        let root = root.canonicalize()?;
        Ok(Self { shell, root })
    }

    /// The CUDA 12.8 toolkit.
    pub fn nvcc12(&self) -> Result<PathBuf> {
        self.conda("nvcc12", "cuda-version=12.8 cuda-nvcc-impl cuda-cudart-dev")
    }

    /// The CUDA 13.0 toolkit.
    pub fn nvcc13(&self) -> Result<PathBuf> {
        let packages = "nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-nvvm==13.0.88 \
                        nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85";
        self.toolkit_from_pypi("nvcc13", packages)
    }

    /// The newest CUDA toolkit that anywarp is known to work with.
    pub fn newest_nvcc(&self) -> Result<PathBuf> {
        let packages = "nvidia-cuda-nvcc==13.5.79.post1 nvidia-cuda-crt==13.5.79 \
                        nvidia-nvvm==13.5.79 nvidia-cuda-runtime==13.5.76 \
                        nvidia-cuda-cccl==13.3.5.0.6";
        self.toolkit_from_pypi("newest-nvcc", packages)
    }

    /// A toolkit that has clang and CUDA's headers, but no nvcc.
    pub fn clang(&self) -> Result<PathBuf> {
        let packages =
            "cuda-version=12.8 clangxx=20 cuda-cudart-dev cuda-crt-dev_linux-64 cuda-nvvm-tools";
        self.conda("clang", packages)
    }

    /// The oldest ptxas that anywarp supports.
    pub fn oldest_ptxas(&self) -> Result<PathBuf> {
        let folder = self.conda("ptxas", "--no-deps cuda-nvcc-tools=12.0.76")?;
        Ok(folder.join("bin/ptxas"))
    }

    /// The folder of NVIDIA's stub of `libcuda.so`, which serves only for linking.
    pub fn driver_stub(&self) -> Result<PathBuf> {
        let folder = self.conda("cuda-stub", "cuda-driver-dev=12.8")?;
        Ok(folder.join("lib/stubs"))
    }

    /// The headers of CUDA 12's cuBLAS and cuRAND, with stubs in `lib/stubs` that serve only for
    /// linking.
    pub fn math_stubs12(&self) -> Result<PathBuf> {
        self.stubs("math12", "libcublas-dev=12.8.4 libcurand-dev=10.3.9")
    }

    /// The same for CUDA 13.
    pub fn math_stubs13(&self) -> Result<PathBuf> {
        self.stubs("math13", "libcublas-dev=13.1.0 libcurand-dev=10.4.0")
    }

    /// NVIDIA's cuRAND, whose generators on the host need no GPU.
    pub fn curand(&self) -> Result<PathBuf> {
        self.toolkit_from_pypi("curand", "nvidia-curand==10.4.0.35")
    }

    /// The `bin` folder of the Rust version in use, with the source of its standard library.
    pub fn rust_with_source(&self) -> Result<PathBuf> {
        let banner = cmd!(self.shell, "rustc --version").read()?;
        let version = banner.split(' ').nth(1).context("rustc has no version")?;
        let host = cmd!(self.shell, "rustc --print host-tuple").read()?;
        let packages =
            format!("--no-deps rust={version} rust-src={version} rust-std-{host}={version}");
        Ok(self.conda("rust", &packages)?.join("bin"))
    }

    /// strace, which can make a system call fail.
    pub fn strace(&self) -> Result<PathBuf> {
        Ok(self.conda("strace", "strace")?.join("bin/strace"))
    }

    /// The machine's own cargo-nextest, if it has one.
    pub fn nextest(&self) -> Result<PathBuf> {
        self.on_path_or_conda("cargo-nextest")
    }

    /// The machine's own pkg-config, if it has one.
    pub fn pkg_config(&self) -> Result<PathBuf> {
        self.on_path_or_conda("pkg-config")
    }

    /// The `bin` folder of CMake and CTest.
    pub fn cmake(&self) -> Result<PathBuf> {
        Ok(self
            .virtual_environment("cmake", "cmake==4.5.2")?
            .join("bin"))
    }

    /// A Python with ruff, mypy, and the packages whose types our Python files use.
    pub fn python_with_linters(&self) -> Result<PathBuf> {
        let packages = "ruff==0.17.8 mypy==2.5.0 numpy==2.4.6 pytest==9.2.0 safetensors==0.8.0";
        Ok(self
            .virtual_environment("linters", packages)?
            .join("bin/python"))
    }

    /// A Python with NVIDIA's bindings to the driver.
    pub fn python_with_cuda_bindings(&self) -> Result<PathBuf> {
        let folder = self.virtual_environment("cuda-bindings", "cuda-bindings==13.5.0")?;
        Ok(folder.join("bin/python"))
    }

    /// A Python with what the Python package's tests use: PyTorch, transformers and JAX.
    pub fn python_with_transformers(&self) -> Result<PathBuf> {
        // conda-forge's CPU build is a fraction of the size of PyPI's, which brings CUDA with it.
        let conda = "python=3.13 pip pytorch-cpu=2.14.1";
        let packages = "transformers==5.27.1 safetensors==0.8.0 jax==0.10.2 pytest==9.2.0 \
                        mypy==2.5.0";
        Ok(self
            .conda_with_pip("torch", conda, packages)?
            .join("bin/python"))
    }

    /// A folder with vLLM, LMCache and NIXL, for the `PYTHONPATH` of [`Self::python_with_transformers`].
    pub fn engines(&self) -> Result<PathBuf> {
        let python = self.python_with_transformers()?;
        let folder = self.root.join("engines");
        let list = "crates/anywarp-python/tests/engines/requirements.txt";
        let packages = self.shell.read_file(list)?;
        self.once(&folder.join(".installed"), packages.trim(), || {
            self.shell.remove_path(&folder)?;
            cmd!(self.shell, "{python} -m pip install --quiet --no-compile")
                .args(["--no-deps", "--requirement", list, "--target"])
                .arg(&folder)
                .env("PIP_DISABLE_PIP_VERSION_CHECK", "1")
                .env("PIP_ROOT_USER_ACTION", "ignore")
                .run()
        })?;
        Ok(folder)
    }

    /// Installs packages from conda-forge, which are separated by spaces, into the folder `name`.
    pub fn conda(&self, name: &str, packages: &str) -> Result<PathBuf> {
        let folder = self.root.join(name);
        self.once(&folder.join(".installed"), packages, || {
            self.shell.remove_path(&folder)?;
            cmd!(
                self.shell,
                "micromamba create -qy -p {folder} -c conda-forge"
            )
            .args(packages.split(' '))
            .run()
        })?;
        Ok(folder)
    }

    /// Installs packages for developers without the large libraries that they depend on.
    fn stubs(&self, name: &str, packages: &str) -> Result<PathBuf> {
        let folder = self.conda(name, &format!("--no-deps {packages}"))?;
        let platform = match env::consts::ARCH {
            "aarch64" => "sbsa",
            other => other,
        };
        Ok(folder.join(format!("targets/{platform}-linux")))
    }

    /// As [`Self::conda`], and then installs more packages there from PyPI.
    pub fn conda_with_pip(&self, name: &str, conda: &str, pip: &str) -> Result<PathBuf> {
        let folder = self.conda(name, conda)?;
        self.once(&folder.join(".added"), pip, || self.pip(&folder, pip))?;
        Ok(folder)
    }

    /// Installs packages from PyPI, which are separated by spaces, into the folder `name`.
    pub fn virtual_environment(&self, name: &str, packages: &str) -> Result<PathBuf> {
        let folder = self.root.join(name);
        self.once(&folder.join(".installed"), packages, || {
            cmd!(self.shell, "python3 -m venv --clear {folder}").run()?;
            self.pip(&folder, packages)
        })?;
        Ok(folder)
    }

    /// Unpacks the source package `NAME==VERSION` from PyPI, with the pip of an environment.
    pub fn sdist(&self, environment: &Path, package: &str) -> Result<PathBuf> {
        let (name, _) = package
            .split_once("==")
            .context("an sdist needs a version")?;
        let folder = self.root.join(format!("sdist-{name}"));
        self.once(&folder.join(".installed"), package, || {
            let download = self.shell.create_temp_dir()?;
            cmd!(
                self.shell,
                "{environment}/bin/python -m pip download --quiet"
            )
            .args(["--no-deps", "--no-binary", name, package, "--dest"])
            .arg(download.path())
            .env("PIP_DISABLE_PIP_VERSION_CHECK", "1")
            .run()?;
            self.shell.remove_path(&folder)?;
            self.shell.create_dir(&folder)?;
            cmd!(self.shell, "tar -C {folder} --strip-components 1 -xf")
                .args(self.shell.read_dir(download.path())?)
                .run()
        })?;
        Ok(folder)
    }

    /// The folder that holds the packages of a Python environment.
    pub fn site_packages(&self, environment: &Path) -> Result<PathBuf> {
        let query = "import sysconfig; print(sysconfig.get_path('platlib'))";
        Ok(cmd!(self.shell, "{environment}/bin/python -c {query}")
            .read()?
            .into())
    }

    fn on_path_or_conda(&self, program: &str) -> Result<PathBuf> {
        let folders = env::var_os("PATH").unwrap_or_default();
        let mut candidates = env::split_paths(&folders).map(|folder| folder.join(program));
        match candidates.find(|path| path.is_file()) {
            Some(path) => Ok(path),
            None => Ok(self.conda(program, program)?.join("bin").join(program)),
        }
    }

    fn toolkit_from_pypi(&self, name: &str, packages: &str) -> Result<PathBuf> {
        let environment = self.virtual_environment(name, packages)?;
        Ok(self.site_packages(&environment)?.join("nvidia/cu13"))
    }

    fn pip(&self, environment: &Path, packages: &str) -> xshell::Result<()> {
        cmd!(
            self.shell,
            "{environment}/bin/python -m pip install --quiet --no-compile"
        )
        .args(packages.split(' '))
        .env("PIP_DISABLE_PIP_VERSION_CHECK", "1")
        .env("PIP_ROOT_USER_ACTION", "ignore")
        .run()
    }

    /// Calls `install` and then writes `packages` into `record`, unless that already names them.
    fn once(
        &self,
        record: &Path,
        packages: &str,
        install: impl FnOnce() -> xshell::Result<()>,
    ) -> Result<()> {
        let is_done = || {
            self.shell
                .read_file(record)
                .is_ok_and(|text| text.trim() == packages)
        };
        if is_done() {
            return Ok(());
        }
        let _lock = crate::lock(self.shell, &self.root)?;
        if !is_done() {
            install().with_context(|| format!("cannot install {packages}"))?;
            self.shell.write_file(record, packages)?;
        }
        Ok(())
    }
}
