//! All that needs no compiler, on a copy of the project that anywarp's own tests launch.

use std::path::PathBuf;

use anywarp_ptx_build::{Mode, Project, Summary};
use xshell::{Shell, TempDir, cmd};

struct Copy {
    shell: Shell,
    _folder: TempDir,
}

impl Copy {
    fn new() -> Self {
        let shell = Shell::new().unwrap();
        let package = PathBuf::from(shell.var("CARGO_MANIFEST_DIR").unwrap());
        let original = package.join("../anywarp/tests/it/cuda_cpp");
        let folder = shell.create_temp_dir().unwrap();
        shell.change_dir(folder.path());
        cmd!(shell, "cp -R {original}/. .").quiet().run().unwrap();
        Self {
            shell,
            _folder: folder,
        }
    }

    fn replace(&self, path: &str, old: &str, new: &str) -> &Self {
        let text = self.shell.read_file(path).unwrap();
        assert!(text.contains(old), "{path} lacks {old}");
        self.shell.write_file(path, text.replace(old, new)).unwrap();
        self
    }

    fn run(&self, mode: Mode) -> Result<Summary, String> {
        let folder = self.shell.current_dir();
        Project::open(&folder.join("kernels.toml"), "anywarp ptx")
            .and_then(|project| project.run(mode, &folder.join("tools")))
            .map_err(|error| error.to_string())
    }

    fn fails_with(&self, mode: Mode, message: &str) {
        let error = self.run(mode).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn the_project_is_current_and_explains_what_it_leaves_out() {
    let summary = Copy::new().run(Mode::Check).unwrap();
    assert_eq!((summary.files, summary.declared), (3, 12));
    assert_eq!(
        summary.warnings,
        [
            "`overloaded` in blas.cu is not declared, because another kernel has its name; name \
             each under `instances`",
            "`varies` in blas.cu is not declared, because its parameters differ between sm_75 and \
             sm_90",
        ]
    );
}

#[test]
fn the_check_names_what_has_changed() {
    let ptx = "kernels/sm_75/blas.ptx";
    for (path, old, new, message) in [
        ("point.cuh", "float", "int", "point.cuh has changed"),
        (
            "kernels.toml",
            "float, 2",
            "float, 4",
            "instances or nvcc of kernels/sm_75/blas.ptx",
        ),
        (
            "kernels.toml",
            "to = 16",
            "to = 32",
            "kernels/mod.rs does not list",
        ),
        (
            "kernels/mod.rs",
            "f32",
            "u32",
            "kernels/mod.rs does not list",
        ),
        (
            ptx,
            "\"float\":4",
            "\"signed\":4",
            "kernels/sm_75/blas.ptx was edited",
        ),
    ] {
        Copy::new()
            .replace(path, old, new)
            .fails_with(Mode::Check, message);
    }
}

#[test]
fn windows_line_ends_are_current() {
    let copy = Copy::new();
    for path in ["blas.cu", "kernels/mod.rs", "kernels/sm_90/blas.ptx"] {
        copy.replace(path, "\n", "\r\n");
    }
    copy.run(Mode::Check).unwrap();
}

#[test]
fn rules_for_pointers_change_with_no_compiler() {
    let copy = Copy::new();
    copy.replace("kernels.toml", "to = 16", "to = 32");
    copy.run(Mode::Update).unwrap();
    let index = copy.shell.read_file("kernels/mod.rs").unwrap();
    assert!(index.contains("param::Aligned<param::Out<u8>, 32>"));
}

#[test]
fn only_generated_files_are_removed_or_replaced() {
    let copy = Copy::new();
    let own = "kernels/sm_75/by_hand.ptx";
    copy.shell.write_file(own, ".version 8.0").unwrap();
    copy.replace(
        "kernels.toml",
        "[modules.shapes]\ntargets = [\"sm_75\"]",
        "",
    );
    copy.fails_with(Mode::Check, "sm_75/shapes.ptx belongs to no module");
    copy.run(Mode::Update).unwrap();
    assert!(copy.shell.path_exists(own) && !copy.shell.path_exists("kernels/sm_75/shapes.ptx"));

    copy.shell.write_file("kernels/mod.rs", "// Mine.").unwrap();
    copy.fails_with(Mode::Update, "kernels/mod.rs was not generated");
}

#[test]
fn a_mistake_in_the_configuration_is_named() {
    for (old, new, message) in [
        ("nullable", "nulable", "unknown field `nulable`"),
        ("\"*axpy\"", "\"*axp\"", "no kernel that matches `*axp`"),
        ("\"*axpy\"", "\"[axpy\"", "`[axpy` is no pattern"),
        ("[\"bias\"]", "[\"a\"]", "has a pointer named `a`"),
        ("to = 16", "to = 24", "24, which is no power of two"),
        ("sm_90 =", "hopper =", "`hopper` is not a target"),
        ("\"12.8.93\"", "\"12.8\"", "`12.8` is not an nvcc version"),
        ("[\"sm_75\"]", "[\"sm_80\"]", "sm_80, which [targets] lacks"),
        ("[\"sm_75\"]", "[]", "module shapes has no target"),
        (
            "modules.shapes",
            "modules.\"../up\"",
            "must be an identifier",
        ),
        ("modules.shapes", "modules.absent", "cannot use absent.cu"),
        ("-O3", "-O3\\n", "has a line break"),
    ] {
        Copy::new()
            .replace("kernels.toml", old, new)
            .fails_with(Mode::Update, message);
    }
}
