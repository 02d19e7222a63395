//! A sequential task flow. Write tasks in order, and say what each reads and writes. The flow
//! finds the dependencies, moves the data, and runs independent tasks side by side.
//!
//! ```
//! use anywarp::graph::Flow;
//! use anywarp::prelude::*;
//!
//! #[gpu_kernel(block_size = 32)]
//! fn add(x: &[u32], y: &mut [u32], n: u32) {
//!     let i = thread_idx_x();
//!     if i < n {
//!         y[i] += x[i];
//!     }
//! }
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let input = [1, 2, 3];
//! let mut output = [10, 20, 30];
//! let mut flow = Flow::new(&Device::auto()?)?;
//! let x = flow.input(&input);
//! let y = flow.data(&mut output);
//! flow.task("add").kernels((x.read(), y.read_write()), |stream, (x, y)| {
//!     add::launch_on(stream, 1, x, y, 3)
//! });
//! flow.finalize()?;
//! assert_eq!(output, [11, 22, 33]);
//! # Ok(())
//! # }
//! ```

mod access;
mod dag;
mod data;
mod engine;
mod error;
mod flow;
mod hazards;
mod options;
mod outcome;
mod place;
mod policy;
pub mod raw;
mod recording;
mod report;
mod task;

pub use access::{Dependencies, Order, Read, Write};
pub use data::{Data, Input, Token};
pub use error::{BoxError, Cause, Error};
pub use flow::Flow;
pub use options::{Backend, Options};
pub use place::{Partition, Place};
pub use policy::{BatchPolicy, Chaining, PacePolicy, Probe, Spreading};
pub use recording::Recording;
pub use report::{Report, Stats, Trace};
pub use task::Task;
