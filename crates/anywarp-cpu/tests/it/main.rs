//! The driver, through its table. Where it can, one body runs on the CPU and on a GPU.

#![allow(
    unsafe_op_in_unsafe_fn,
    clippy::undocumented_unsafe_blocks,
    reason = "nearly every line is a raw driver call"
)]

mod arguments;
mod capture;
mod clusters;
mod conditionals;
mod contexts;
#[cfg(feature = "cubins")]
mod cubins;
mod fresh_memory;
mod graphs;
mod green;
mod legacy;
mod mem_ops;
mod memory;
mod modules;
mod overlap;
mod pools;
mod races;
mod refusals;
mod rig;
mod scheduling;
mod streams;
mod user_objects;
mod waits;
#[cfg(target_os = "linux")]
mod wsl;
