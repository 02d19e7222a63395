//! KV-cache layouts and transfers.
//!
//! A [`Cache`] is some buffers, a [`Shape`] and a [`Layout`], with a choice of blocks, tokens,
//! layers and heads. [`copy`] moves one choice into another in a single pass, whatever the two
//! layouts, block sizes and head counts. Every layout is a set of [`Strides`] to one engine.

mod cache;

mod engine;
mod error;
mod float8;
mod host_copy;
mod layout;
mod mover;
mod native;
mod overlap;
mod pacing;
mod pairs;
mod passes;
mod pool;
mod profile;
pub mod raw;
mod rows;
mod shape;
mod transfer;
mod wire;

pub use cache::{Cache, Exclusive, Memory, Shared, Slots};
pub use error::{Error, Result};
pub use float8::{f8e4m3, f8e5m2};
pub use layout::{Axis, Groups, Layout, PageFormat, Stride, Strides};
pub use mover::{
    Arrival, CopyCall, Job, JobContext, JobQueue, JobStatus, Mover, PassReport, Route,
};
pub use pairs::{copy_pairs, copy_ranges};
pub use pool::{Loan, Pool};
pub use profile::{BusProfile, DirectionProfile};
pub use shape::{Dtype, Shape, rank_heads};
pub use transfer::{Transfer, copy, copy_within};
pub use wire::{Segment, Wire};
