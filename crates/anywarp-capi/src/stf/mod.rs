//! `stf.h`: CUDASTF's C ABI, on the task graph.
//!
//! Handles are keys, not pointers, so a null, stale or mistaken one finds nothing and does no harm.

mod claims;
mod context;
mod discard;
mod exports;
mod handles;
mod kernels;
mod places;
mod recent;
mod task;
