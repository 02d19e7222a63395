//! `anywarp cc`, on a compiler that prints its arguments. The system tests use real ones.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::sandbox::{Sandbox, stdout_of};

/// `anywarp cc`, with a toolkit of this version whose nvcc is `echo`.
fn cc(sandbox: &Sandbox, version: u32, arguments: &str) -> Command {
    for folder in ["cuda/bin", "cuda/include"] {
        fs::create_dir_all(sandbox.path(folder)).unwrap();
    }
    let header = format!("#define CUDART_VERSION  {version}\n");
    fs::write(sandbox.path("cuda/include/cuda_runtime_api.h"), header).unwrap();
    let nvcc = sandbox.path("cuda/bin/nvcc");
    if !nvcc.exists() {
        symlink("/bin/echo", nvcc).unwrap();
    }
    sandbox.command(&format!("cc {arguments} --cuda-path cuda"))
}

fn error_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn there_is_always_ptx_that_the_device_can_run() {
    let sandbox = Sandbox::on("cpu");
    for (asked, added) in [
        ("-O2", "-arch=sm_80"),
        ("-arch=native", "-arch=sm_80"),
        ("-arch sm_86", "code=compute_86"),
        ("-arch=sm_90a", "code=compute_90a"),
        ("-arch=sm_120", "code=compute_90"),
        (
            "-gencode arch=compute_75,code=sm_75 -gencode=arch=compute_89,code=sm_89",
            "code=compute_75 -gencode=arch=compute_89,code=compute_89",
        ),
    ] {
        let line = stdout_of(&mut cc(&sandbox, 13000, &format!("{asked} -c k.cu")));
        assert!(line.ends_with(&format!("{added} -lineinfo\n")), "{line}");
    }
}

#[test]
fn options_keep_their_order_and_their_values() {
    let sandbox = Sandbox::on("cpu");
    let arguments = "-Iinc -DN=3 -Xcompiler -lm --keep -cudart static -G -c k.cu -o k.o";
    assert_eq!(
        stdout_of(&mut cc(&sandbox, 12080, arguments)),
        "-Iinc -DN=3 -Xcompiler -lm --keep -G -c k.cu -o k.o -arch=sm_80\n"
    );
}

#[test]
fn what_is_missing_comes_with_the_command_that_installs_it() {
    let sandbox = Sandbox::on("cpu");
    let no_compiler = error_of(sandbox.command("cc k.cu --cuda-path .").env("PATH", ""));
    let too_old = error_of(&mut cc(&sandbox, 11080, "k.cu"));
    assert!(no_compiler.contains("no nvcc or clang++"), "{no_compiler}");
    assert!(too_old.contains("has CUDA 11"), "{too_old}");
    for error in [no_compiler, too_old] {
        assert!(error.contains("micromamba create"), "{error}");
    }
    assert!(error_of(&mut sandbox.command("cc k.cu -o")).contains("-o needs a value"));
}
