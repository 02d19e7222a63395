//! anywarp's KV kernels as checked-in PTX, so that no build needs nvcc.
//!
//! Each constant holds one module's text for every target, oldest target first. A loader chooses
//! among them by their `.version` and `.target` directives.

#![no_std]

include!("../mod.rs");
