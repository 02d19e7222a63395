//! CUDA driver types and a table of its entry points, filled at run time.
//!
//! Nothing here links CUDA or needs its headers. [`for_each_driver_call!`] states each entry point
//! once. [`Table`] expands that list to call a driver, and a driver of our own expands it to serve
//! one. Names follow `cuda.h`, less their prefixes and in Rust's case.
//!
//! ```no_run
//! let driver = anywarp_sys::Table::load()?;
//! let mut count = 0;
//! // SAFETY: `count` is valid for the write.
//! unsafe {
//!     driver.init(0)?;
//!     driver.device_get_count(&mut count)?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod calls;
pub mod closed;
mod enums;
pub mod fatbin;
mod handles;
#[cfg(feature = "journal")]
pub mod journal;
pub mod pool;
pub mod routine;
mod status;
mod structs;
mod table;
mod texture;
mod visible;

pub use enums::*;
pub use handles::*;
pub use status::Status;
pub use structs::*;
pub use table::{CallError, Entries, LoadError, Table};
pub use texture::*;
pub use visible::VisibleDevice;
