//! Runs the manual's kernels as documentation tests.

#[doc = include_str!("../../docs/kernels.md")]
#[doc = include_str!("../../docs/from-kaio.md")]
#[doc = include_str!("../../docs/runtime.md")]
#[doc = include_str!("../../docs/cpu-device.md")]
#[doc = include_str!("../../docs/kv.md")]
#[doc = include_str!("../../docs/task-graph.md")]
#[doc = include_str!("../../docs/testing.md")]
#[doc = include_str!("../../README.md")]
#[cfg(doctest)]
pub struct Manual;
