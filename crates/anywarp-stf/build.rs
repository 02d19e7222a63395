//! Gives the library the name of the one that it replaces.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcccl.c.experimental.stf.so");
    }
}
