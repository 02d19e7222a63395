//! A scratch folder in which to run the binary.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

pub(crate) struct Sandbox {
    folder: TempDir,
    pub(crate) device: &'static str,
}

/// Makes `NAME::cpu` and the GPU-tagged `NAME::gpu` from each `fn NAME(&Sandbox)`.
macro_rules! on_both_devices {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn cpu() {
                super::$name(&crate::sandbox::Sandbox::on("cpu"));
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                super::$name(&crate::sandbox::Sandbox::on("gpu"));
            }
        }
    )+};
}
pub(crate) use on_both_devices;

/// The binary under test. A nextest archive moves it, so the path known at build time comes last.
pub(crate) fn binary() -> PathBuf {
    let moved = env::var_os("NEXTEST_BIN_EXE_anywarp");
    moved.map_or(env!("CARGO_BIN_EXE_anywarp").into(), PathBuf::from)
}

pub(crate) fn sample() -> PathBuf {
    in_package("data/smollm2.safetensors")
}

/// A file of this package. A nextest archive moves the sources, so they are found at run time.
pub(crate) fn in_package(path: &str) -> PathBuf {
    let package = env::var_os("CARGO_MANIFEST_DIR").unwrap();
    Path::new(&package).join(path)
}

impl Sandbox {
    pub(crate) fn on(device: &'static str) -> Self {
        let folder = TempDir::new().unwrap();
        Self { folder, device }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Any program, set up to run in this folder and on this device.
    pub(crate) fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.folder);
        command.env("ANYWARP_DEVICE", self.device);
        command
    }

    /// `anywarp` with these arguments, split at spaces.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(binary());
        command.args(arguments.split(' '));
        command
    }

    /// Runs `kv convert`, which must succeed.
    #[track_caller]
    pub(crate) fn convert(&self, arguments: &str) -> String {
        stdout_of(&mut self.command(&format!("kv convert {arguments}")))
    }

    /// Runs `kv convert`, which must fail with `message` and change nothing.
    #[track_caller]
    pub(crate) fn refuses(&self, arguments: &str, message: &str) {
        self.fails(
            &mut self.command(&format!("kv convert {arguments}")),
            message,
        );
    }

    #[track_caller]
    pub(crate) fn fails(&self, command: &mut Command, message: &str) {
        let before = self.contents();
        let output = command.output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
        assert!(stderr.contains(message), "`{message}` is not in: {stderr}");
        assert!(before == self.contents(), "{command:?} changed the folder");
    }

    /// Every file with its bytes, and every folder.
    pub(crate) fn contents(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let mut contents = BTreeMap::new();
        let mut folders = vec![self.path("")];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).unwrap() {
                let path = entry.unwrap().path();
                if path.is_dir() {
                    folders.push(path.clone());
                }
                let bytes = fs::read(&path).ok();
                contents.insert(path, bytes);
            }
        }
        contents
    }

    /// The names in a folder, sorted.
    pub(crate) fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<String> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }
}

/// Runs a command that must succeed.
#[track_caller]
pub(crate) fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {stderr}");
    String::from_utf8(output.stdout).unwrap()
}
