//! Finds the drop-in libraries: the CPU driver, and the CUDA runtime for each ABI.
//!
//! `cargo xtask dist` puts them beside the command. `cargo install` copies only the command, so the
//! build script embeds them then. A command built in the workspace builds them when it needs them.
//! One built from a package has neither their sources nor a copy, and says how to get them.

use std::env;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

struct Library {
    package: &'static str,
    /// The name by which programs ask for it.
    name: &'static str,
    /// Linkers and some bindings look for this name first, so it too must be ours.
    link: Option<&'static str>,
    /// Empty unless the build script chose to embed it.
    embedded: &'static [u8],
}

static LIBRARIES: [Library; 3] = [
    Library {
        package: "anywarp-dropin",
        name: "libcuda.so.1",
        link: Some("libcuda.so"),
        embedded: include_bytes!(concat!(env!("OUT_DIR"), "/dropin.so")),
    },
    Library {
        package: "anywarp-cudart12",
        name: "libcudart.so.12",
        link: None,
        embedded: include_bytes!(concat!(env!("OUT_DIR"), "/cudart12.so")),
    },
    Library {
        package: "anywarp-cudart13",
        name: "libcudart.so.13",
        link: Some("libcudart.so"),
        embedded: include_bytes!(concat!(env!("OUT_DIR"), "/cudart13.so")),
    },
];

/// Libraries of NVIDIA's that hold only machine code, or need undocumented parts of its driver.
const CLOSED: [&str; 18] = [
    "cublas",
    "cublasLt",
    "cudnn",
    "cudss",
    "cufft",
    "cufftw",
    "cufile",
    "cupti",
    "curand",
    "cusolver",
    "cusolverMg",
    "cusparse",
    "cusparseLt",
    "cutensor",
    "nccl",
    "nppc",
    "nvinfer",
    "nvjpeg",
];

/// Why the CPU device cannot use the library that `-l` would call `name`, if it cannot.
pub(crate) fn objection_to(name: &str) -> Option<String> {
    CLOSED.contains(&name.trim_end_matches("_static")).then(|| {
        format!(
            "lib{name} works only on NVIDIA's own driver, not on the CPU device; build without \
             it, using your own kernels or a header library (CUB, Thrust, CUTLASS), or use a GPU"
        )
    })
}

/// Whether a file of this name is among the libraries.
pub(crate) fn is_ours(name: &str) -> bool {
    LIBRARIES.iter().any(|library| library.name == name)
}

/// A folder that holds the libraries under their usual names.
pub(crate) fn folder() -> Result<PathBuf> {
    let driver = &LIBRARIES[0];
    // These come first: any beside the command may be left from another version.
    if !driver.embedded.is_empty() {
        return unpack_embedded();
    }
    let command = env::current_exe().context("cannot find this command's own file")?;
    let prefix = command.ancestors().nth(2).unwrap_or(&command);
    let installed = prefix.join("lib/anywarp/cpu");
    if installed.join(driver.name).is_file() {
        return Ok(installed);
    }
    let advice = || {
        format!(
            "the CPU driver and the CUDA runtime are not in {}. To get them, run this in a clone \
             of anywarp:\n    cargo install --locked --git \"file://$PWD\" anywarp-cli\n\
             or run `cargo xtask dist` there, and copy target/dist/lib into {}",
            installed.display(),
            prefix.display()
        )
    };
    match option_env!("ANYWARP_WORKSPACE").map(Path::new) {
        Some(workspace) if workspace.is_dir() => build(workspace).with_context(advice),
        _ => bail!(advice()),
    }
}

fn unpack_embedded() -> Result<PathBuf> {
    let folder = cache()?.join(env!("ANYWARP_EMBEDDED_HASH"));
    for library in &LIBRARIES {
        // The folder's name vouches for the contents, and reading them would double start-up.
        let found = fs::metadata(folder.join(library.name));
        if found.is_ok_and(|file| file.len() == library.embedded.len() as u64) {
            continue;
        }
        library.unpack(library.embedded, &folder).with_context(|| {
            let folder = folder.display();
            format!(
                "cannot unpack the CPU driver into {folder}; set XDG_CACHE_HOME to another folder"
            )
        })?;
    }
    Ok(folder)
}

fn cache() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let cache = chosen.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache
        .context("there is nowhere to unpack the CPU driver; set XDG_CACHE_HOME")?
        .join("anywarp"))
}

impl Library {
    /// Writes it into a private folder, unless it is there. Other processes may be doing so.
    fn unpack(&self, bytes: &[u8], folder: &Path) -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        // The link comes first, so that whoever finds the file finds both.
        match self.link.map(|link| symlink(self.name, folder.join(link))) {
            Some(Err(error)) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let path = folder.join(self.name);
        if fs::read(&path).ok().as_deref() != Some(bytes) {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(bytes)?;
            file.persist(path)?;
        }
        Ok(())
    }
}

/// Builds the libraries from the sources that this command was built from, into their `target`.
fn build(workspace: &Path) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo
        .current_dir(workspace)
        .args([
            "build",
            "--quiet",
            "--locked",
            "--message-format=json-render-diagnostics",
        ])
        .args(LIBRARIES.iter().flat_map(|library| ["-p", library.package]))
        .args((!cfg!(debug_assertions)).then_some("--release"))
        .stderr(Stdio::inherit());
    let output = explaining_delay(|| cargo.output()).context("cannot run cargo to build them")?;
    ensure!(output.status.success(), "cargo could not build them");

    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let any_built = messages
        .flatten()
        .filter(|message: &serde_json::Value| message["target"]["kind"][0] == "cdylib")
        .find_map(|message| message["filenames"][0].as_str().map(PathBuf::from))
        .context("cargo did not say where it put them")?;
    // Never in cargo's output folder itself, where they would stand in for the real ones.
    let profile = any_built.parent().context("the library has no folder")?;
    let folder = profile
        .with_file_name("exec")
        .join(profile.file_name().unwrap_or_default());
    for library in &LIBRARIES {
        let built = profile.join(format!("lib{}.so", library.package.replace('-', "_")));
        library
            .unpack(&fs::read(built)?, &folder)
            .with_context(|| format!("cannot write {}", folder.display()))?;
    }
    Ok(folder)
}

/// Runs a quiet build, which is usually over at once, and otherwise says what the wait is for.
fn explaining_delay<T>(build: impl FnOnce() -> T) -> T {
    let (building, done) = mpsc::channel::<()>();
    let watcher = thread::spawn(move || {
        if done.recv_timeout(Duration::from_secs(2)) == Err(RecvTimeoutError::Timeout) {
            let _ = writeln!(
                io::stderr(),
                "note: building the CPU driver and the CUDA runtime"
            );
        }
    });
    let outcome = build();
    // `exec` must be the only thread by the time that it takes signals.
    drop(building);
    let _ = watcher.join();
    outcome
}
