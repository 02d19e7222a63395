//! Under `exec` a program gets our libraries, however it asks for NVIDIA's.

use anyhow::Result;
use xshell::cmd;

use crate::harness::{Harness, Outcome};

/// Stands in for NVIDIA's runtime. Its version is none that ours gives.
const THEIRS: &str = "int cudaRuntimeGetVersion(int* out) { *out = 1; return 0; }";

/// Opens each library that it is given, and prints the version of the runtime that comes with it.
const PROGRAM: &str = r#"
    #include <dlfcn.h>
    #include <stdio.h>
    int main(int count, char** paths) {
        for (int i = 1; i < count; i++) {
            void* library = dlopen(paths[i], RTLD_NOW);
            if (!library) return fputs(dlerror(), stderr), 1;
            int (*get_version)(int*) = dlsym(library, "cudaRuntimeGetVersion");
            int version;
            get_version(&version);
            printf("%d ", version);
        }
    }"#;

fn harness_with_program() -> Result<Harness> {
    let harness = Harness::new()?;
    cmd!(harness.shell, "cc -x c - -ldl -o program")
        .stdin(PROGRAM)
        .succeeds()?;
    harness.shell.create_dir("theirs")?;
    Ok(harness)
}

/// Builds `theirs/FILE`, with the symbol version of `libcudart.so.MAJOR`.
fn build_theirs(harness: &Harness, file: &str, major: &str) -> Result<()> {
    let shell = &harness.shell;
    shell.write_file("versions", format!("libcudart.so.{major} {{ *; }};"))?;
    cmd!(shell, "cc -shared -fPIC -x c - -o theirs/{file}")
        .arg(format!("-Wl,-soname,{file},--version-script,versions"))
        .stdin(THEIRS)
        .succeeds()?;
    Ok(())
}

/// Builds a library that finds `theirs/FILE` by its `DT_RPATH`.
fn build_user(harness: &Harness, name: &str, file: &str) -> Result<()> {
    cmd!(harness.shell, "cc -shared -fPIC -x c - -x none -o {name}")
        .arg(format!("theirs/{file}"))
        .arg("-Wl,--disable-new-dtags,-rpath,$ORIGIN/theirs")
        .stdin(
            "int cudaRuntimeGetVersion(int*); int use(void) { return cudaRuntimeGetVersion(0); }",
        )
        .succeeds()?;
    Ok(())
}

/// What the program prints as a grandchild of `exec`, with no `LD_LIBRARY_PATH`.
fn versions(harness: &Harness, libraries: &[&str]) -> Result<String> {
    let anywarp = harness.anywarp();
    cmd!(
        harness.shell,
        "{anywarp} exec --allow-no-cuda -- env -u LD_LIBRARY_PATH ./program {libraries...}"
    )
    .succeeds()
}

#[test]
fn ours_wins_over_a_librarys_rpath() -> Result<()> {
    let harness = harness_with_program()?;
    for (user, file) in [
        ("plain.so", "libcudart.so.13"),
        ("wheel.so", "libcudart-9335f6a2.so.13"),
    ] {
        build_theirs(&harness, file, "13")?;
        build_user(&harness, user, file)?;
    }
    let alone = cmd!(harness.shell, "./program ./plain.so ./wheel.so").succeeds()?;
    assert_eq!(alone, "1 1 ");
    for order in [["./plain.so", "./wheel.so"], ["./wheel.so", "./plain.so"]] {
        assert_eq!(versions(&harness, &order)?, "13000 13000 ");
    }
    Ok(())
}

#[test]
fn ours_wins_over_a_full_path_in_the_same_abi() -> Result<()> {
    let harness = harness_with_program()?;
    build_theirs(&harness, "libcudart.so.12.8.90", "12")?;
    build_theirs(&harness, "libcudart.so.11.0", "11.0")?;
    cmd!(
        harness.shell,
        "ln -s libcudart.so.12.8.90 theirs/libcudart.so"
    )
    .succeeds()?;
    let paths = [
        "theirs/libcudart.so",
        "theirs/libcudart.so.12.8.90",
        "theirs/libcudart.so.11.0",
    ];
    assert_eq!(versions(&harness, &paths)?, "12080 12080 1 ");
    Ok(())
}

/// As ThreadSanitizer's does. The program still runs only once, with its own arguments.
#[test]
fn a_library_may_have_much_thread_local_storage() -> Result<()> {
    const LIBRARY: &str = r#"
        #include <stdio.h>
        __attribute__((tls_model("initial-exec"))) __thread char state[900000] = {7};
        __attribute__((constructor)) void start(void) { printf("%d", state[0]), fflush(stdout); }"#;
    const CALLER: &str = r#"
        #include <stdio.h>
        int main(int count, char** arguments) {
            for (int i = 0; i < count; i++) printf("[%s]", arguments[i]);
        }"#;
    let harness = Harness::new()?;
    let shell = &harness.shell;
    cmd!(shell, "cc -shared -fPIC -x c - -o libstate.so")
        .stdin(LIBRARY)
        .succeeds()?;
    cmd!(shell, "cc -x c - -L. -Wl,--no-as-needed,-rpath,. -lstate")
        .stdin(CALLER)
        .succeeds()?;
    let anywarp = harness.anywarp();
    let printed = cmd!(shell, "{anywarp} exec --allow-no-cuda ./a.out")
        .args(["two words", ""])
        .succeeds()?;
    assert_eq!(printed, "7[./a.out][two words][]");
    Ok(())
}

/// Spare thread-local storage comes out of each thread's stack.
#[test]
fn a_thread_may_have_the_smallest_stack() -> Result<()> {
    const SOURCE: &str = r#"
        #include <limits.h>
        #include <pthread.h>
        void* work(void* nothing) { return nothing; }
        int main(void) {
            pthread_t thread;
            pthread_attr_t attributes;
            pthread_attr_init(&attributes);
            pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
            return pthread_create(&thread, &attributes, work, 0) || pthread_join(thread, 0);
        }"#;
    let harness = Harness::new()?;
    let shell = &harness.shell;
    cmd!(shell, "cc -x c - -pthread").stdin(SOURCE).succeeds()?;
    let anywarp = harness.anywarp();
    cmd!(shell, "{anywarp} exec --allow-no-cuda ./a.out").succeeds()?;
    Ok(())
}

/// A stand-in for NVRTC prints the options of a linked call, and of calls through `dlsym`.
#[test]
fn nvrtc_gets_the_option_that_embeds_ptx() -> Result<()> {
    const LIBRARY: &str = r#"
        #include <stdio.h>
        int nvrtcCompileProgram(void* program, int count, const char** options) {
            for (int i = 0; i < count; i++) printf("%s ", options[i]);
            return puts("|"), 7;
        }"#;
    const CALLER: &str = r#"
        #include <dlfcn.h>
        int nvrtcCompileProgram(void*, int, const char**);
        int main(void) {
            const char* options[] = {"-O3", "-G"};
            void* library = dlopen("libnvrtc.so", RTLD_NOW);
            int (*found)(void*, int, const char**) = dlsym(library, "nvrtcCompileProgram");
            return nvrtcCompileProgram(0, 1, options) + found(0, 0, 0) + found(0, 2, options) - 21;
        }"#;
    let harness = Harness::new()?;
    let shell = &harness.shell;
    cmd!(shell, "cc -shared -fPIC -x c - -o libnvrtc.so")
        .stdin(LIBRARY)
        .succeeds()?;
    cmd!(shell, "cc -x c - -L. -lnvrtc -ldl -Wl,-rpath,. -o program")
        .stdin(CALLER)
        .succeeds()?;
    let anywarp = harness.anywarp();
    let printed = cmd!(shell, "{anywarp} exec --allow-no-cuda ./program").succeeds()?;
    assert_eq!(printed, "-O3 -lineinfo |\n-lineinfo |\n-O3 -G |\n");
    Ok(())
}
