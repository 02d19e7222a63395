//! Tests of `#[gpu_kernel]`.

mod advice;
mod atomics;
mod clusters;
mod collectives;
mod dependent;
mod differential;
mod examples;
mod fragments;
mod inline_ptx;
mod instructions;
mod iterators;
mod launches;
mod matrices;
mod narrow;
mod parameters;
mod refused;
mod shadowing;
mod sharing;
mod sizes;
mod targets;
mod tensor_maps;
mod vectors;
mod views;
mod wgmma;
mod workloads;
