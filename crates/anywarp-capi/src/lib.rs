//! `libanywarp.so`: anywarp's C ABIs. The headers in `include/anywarp` are their documentation.
//!
//! These functions only convert arguments and errors. They use the `libcuda.so.1` that the loader
//! finds, return an error where there is none, and let no panic out.

mod gpu;
mod kvbm;
mod stf;
