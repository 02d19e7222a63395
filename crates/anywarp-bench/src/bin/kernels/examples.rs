//! The examples of the `anywarp` crate, exactly as users read them.

#![allow(dead_code, unreachable_pub)]

#[path = "../../../../anywarp/examples/histogram.rs"]
pub mod histogram;

#[path = "../../../../anywarp/examples/reduction.rs"]
pub mod reduction;

#[path = "../../../../anywarp/examples/saxpy.rs"]
pub mod saxpy;

#[path = "../../../../anywarp/examples/transpose.rs"]
pub mod transpose;

#[path = "../../../../anywarp/examples/wgmma.rs"]
pub mod wgmma;
