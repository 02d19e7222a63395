//! Runs the `anywarp` binary as a user would.

mod bench;
#[cfg(all(feature = "cpu", target_os = "linux"))]
mod cc;
mod convert;
mod convert_errors;
mod convert_names;
mod convert_output;
mod convert_state;
mod convert_transformers;
mod devices;
#[cfg(all(feature = "cpu", target_os = "linux"))]
mod exec;
mod reference;
mod sandbox;
