//! Tests of `#[gpu_kernel]`.

mod atomics;
mod collectives;
mod dependent;
mod differential;
mod examples;
mod fragments;
mod inline_ptx;
mod launches;
mod parameters;
mod refused;
mod shadowing;
mod sharing;
mod sizes;
mod targets;
mod vectors;
mod workloads;
