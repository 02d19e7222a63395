//! The runtime, on both devices.

mod borrowing;
mod drivers;
mod failures;
mod foreign_captures;
mod futures;
mod graph_updates;
mod graphs;
mod green;
mod kernels;
mod launches;
mod marks;
mod memory;
mod ordering;
mod peers;
mod registered;
mod stress;

type Result<T = ()> = anywarp::Result<T>;
