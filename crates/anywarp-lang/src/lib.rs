//! The compiler behind `#[gpu_kernel]`: Rust in, PTX out, with no toolkit and no LLVM.
//!
//! One rule governs it: a kernel gives the answer that the same Rust gives in a release build, or
//! it does not compile. A kernel goes through these stages:
//!
//! | module | makes |
//! |---|---|
//! | `program` | the `definition`s in scope: the user's, and those of `library`, which holds every builtin |
//! | `infer` | from each function's syntax, a typed tree (`hir`) |
//! | `lower` | from the trees, one kernel's instructions, with calls inlined and checks added |
//! | `ir` | after its passes, PTX text |
//! | `expand` | the launch module, and a copy of the source by which rustc confirms `infer` |
//!
//! Users reach it through the `anywarp` crate, which the expansion names.

mod compile;
mod definition;
mod error;
mod expand;
mod fragments;
mod hir;
mod infer;
mod ir;
mod launch_size;
mod library;
mod lower;
mod macro_calls;
mod notes;
mod options;
mod program;
mod scalar;
mod ty;

pub use expand::{expand, ir, ptx};
pub use fragments::parse_item;
