//! Tests of `#[gpu_kernel]`.

mod atomics;
mod collectives;
mod differential;
mod examples;
mod fragments;
mod inline_ptx;
mod launches;
mod refused;
mod shadowing;
mod sizes;
mod vectors;
mod workloads;
