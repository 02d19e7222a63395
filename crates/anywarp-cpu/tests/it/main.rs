//! The driver, through its table. Where it can, one body runs on the CPU and on a GPU.

#![allow(
    unsafe_op_in_unsafe_fn,
    clippy::undocumented_unsafe_blocks,
    reason = "nearly every line is a raw driver call"
)]

mod arguments;
mod capture;
mod clusters;
mod contexts;
mod fresh_memory;
mod graphs;
mod green;
mod memory;
mod modules;
mod overlap;
mod races;
mod refusals;
mod rig;
mod scheduling;
mod streams;
mod waits;
#[cfg(target_os = "linux")]
mod wsl;
