//! What anywarp's C libraries share. Programs do not need it, and any release may change it.
//!
//! `anywarp-capi` builds `libanywarp.so` on it, and `anywarp-stf` builds
//! `libcccl.c.experimental.stf.so`.

pub mod failure;
pub mod stf;
pub mod streams;
