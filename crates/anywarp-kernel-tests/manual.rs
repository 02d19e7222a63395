//! Runs the manual's Rust as documentation tests. Each page has an item, so that errors name it.

#![cfg(doctest)]

#[doc = include_str!("../../docs/kernels.md")]
pub struct Kernels;

#[doc = include_str!("../../docs/kernel-parameters.md")]
pub struct KernelParameters;

#[doc = include_str!("../../docs/kernel-traits.md")]
pub struct KernelTraits;

#[doc = include_str!("../../docs/builtins.md")]
pub struct Builtins;

#[doc = include_str!("../../docs/kernel-iterators.md")]
pub struct KernelIterators;

#[doc = include_str!("../../docs/kernel-crates.md")]
pub struct KernelCrates;

#[doc = include_str!("../../docs/hopper.md")]
pub struct Hopper;

#[doc = include_str!("../../docs/from-kaio.md")]
pub struct FromKaio;

#[doc = include_str!("../../docs/runtime.md")]
pub struct Runtime;

#[doc = include_str!("../../docs/own-cuda.md")]
pub struct OwnCuda;

#[doc = include_str!("../../docs/cpu-device.md")]
pub struct CpuDevice;

#[doc = include_str!("../../docs/kv.md")]
pub struct Kv;

#[doc = include_str!("../../docs/task-graph.md")]
pub struct TaskGraph;

#[doc = include_str!("../../docs/testing.md")]
pub struct Testing;

#[doc = include_str!("../../README.md")]
pub struct Readme;
