//! CUDASTF's C interface, on the task graph.
//!
//! That interface has two generations, whose functions have the same names. The functions that are
//! the same in both are exported here, and so by every library that links this crate. For each of the
//! others, this module has a Rust function that a library wraps in its own generation's signature.
//! No exported function calls another, since the loader might bind that call to the other library.
//!
//! Handles are keys, not pointers, so a null, stale or mistaken one finds nothing and does no harm.

mod claims;
mod context;
mod data;
mod discard;
mod exports;
mod handles;
mod host;
mod kernels;
mod places;
mod recent;
mod task;

pub use anywarp_graph::Backend;

pub use self::context::{create_context, current_device};
pub use self::data::{empty_data, register_data};
pub use self::exports::{add_dependency, create_task, destroy_task, set_task_name, set_task_place};
pub use self::handles::{Handle, quietly};
pub use self::host::{Destructor, HostCall, HostCallback, set_user_data, submit_host_call};
pub use self::places::{DataPlace, Dim4, ExecPlace, Grid, Mapper, TaskPlace};
pub use self::task::TaskKind;

/// An argument that the program gave, or what is wrong with it.
pub type Argument<T> = Result<T, &'static str>;
