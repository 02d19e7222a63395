//! Tests of the product as it is installed: the command and the shared libraries together, used by
//! C, CUDA C++, Rust and Python programs and by the manual's own commands.
//!
//! Each test lays out an install prefix from the files that cargo built for it, or uses the one
//! that `ANYWARP_DIST` names. A test that needs more than Rust and a C compiler is ignored, with
//! the reason, and installs its tools into `target/tools` when it is run. To run one:
//!
//! ```text
//! cargo nextest run --run-ignored all cuda_programs::nvcc13::graphs
//! ```
//!
//! `cargo xtask ci system` runs them all on a release build.

#![cfg(all(feature = "cpu", target_os = "linux"))]

mod c_programs;
mod clients;
mod convert_faults;
mod cuda_builds;
mod cuda_programs;
mod harness;
mod host_memory;
mod install;
mod loader;
mod manual;
mod math_libraries;
mod outcomes;
mod ptx;
mod textures;
