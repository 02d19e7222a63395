//! Transfers, compared with a plain reference on both devices.

mod drivers;
mod foreign;
mod formats;
mod fp8;
mod int8;
mod jobs;
mod large;
mod layouts;
mod loans;
mod model;
mod mover;
mod native;
mod pairs;
mod ptx;
mod refusals;
mod routes;
mod stress;
mod wire;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
