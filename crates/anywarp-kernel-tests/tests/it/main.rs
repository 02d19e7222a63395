//! Tests of `#[gpu_kernel]`.

mod atomics;
mod collectives;
mod differential;
mod examples;
mod launches;
mod refused;
mod vectors;
mod workloads;
