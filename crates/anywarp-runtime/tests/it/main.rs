//! The runtime, on both devices.

mod borrowing;
mod graphs;
mod kernels;
mod launches;
mod memory;
mod ordering;
mod stress;

type Result<T = ()> = anywarp::Result<T>;
