//! What every reader and writer of PTX must agree on: its tokens, its header, and which devices
//! can run a target.
//!
//! ```
//! use anywarp_ptx_syntax::{Header, Target};
//!
//! let header = Header::parse("// From nvcc.\n.version 8.8\n.target sm_100f, debug").unwrap();
//! assert!(header.target.runs_on(103));
//! assert!(!header.target.runs_on(120));
//!
//! assert_eq!(Header::oldest_for(Target::baseline(80)).to_string(), ".version 7.0\n.target sm_80\n");
//! ```
//!
//! The kernel compiler and the vm both wait for this crate to build, so it has no dependencies.

mod header;
mod lexer;
#[cfg(feature = "demangle")]
mod names;
mod parameters;
mod release;
mod target;

pub use header::{Expected, Header, PtxVersion};
pub use lexer::{Lexer, Token, TokenKind, trim_padding};
#[cfg(feature = "demangle")]
pub use names::readable;
pub use parameters::parameter_sizes;
pub use release::CudaVersion;
pub use target::{FeatureSet, Target};
