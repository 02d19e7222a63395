//! The build script of each ABI's library, which links it as NVIDIA's is linked.

use std::env;

fn main() {
    if env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        return;
    }
    let major = env!("CARGO_PKG_NAME").trim_start_matches("anywarp-cudart");
    for argument in [
        &format!("-Wl,-soname,libcudart.so.{major}"),
        // Programs ask for each symbol in a version named after the library. rustc's own version
        // script leaves no room for a second, and only GNU ld has an option that needs none.
        "-fuse-ld=bfd",
        "-Wl,--default-symver",
        // One process can hold both ABIs, and each must call its own functions.
        "-Wl,-Bsymbolic",
        // Programs unregister their code at exit, perhaps after a `dlclose`.
        "-Wl,-z,nodelete",
    ] {
        println!("cargo::rustc-link-arg-cdylib={argument}");
    }
}
