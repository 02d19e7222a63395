//! The compiler behind `#[gpu_kernel]`: Rust in, PTX out, with no toolkit and no LLVM.
//!
//! One rule governs it: a kernel gives the answer that the same Rust gives in a release build, or
//! it does not compile. Users reach it through the `anywarp` crate, which the expansion names.
//!
//! A macro sees only its own tokens, and runs before rustc has checked them. So this crate infers
//! types itself, and then hands rustc a copy of the source that compiles only if rustc agrees.
//! It leaves register allocation and most optimisation to the driver's JIT.
//!
//! | module | makes |
//! |---|---|
//! | `sources` | from the crate's files, an index of its modules and `#[gpu]` items |
//! | `program` | the `definition`s in scope: the user's, and those of `library`, which holds every builtin |
//! | `infer` | from each function's syntax, a typed tree (`hir`) |
//! | `lower` | from the trees, one kernel's IR, with calls inlined and checks added |
//! | `launch_size` | from the IR, which parameter is the number of threads, if any |
//! | `ir` | after its passes, PTX text |
//! | `expand` | the launch module, and the copy of the source by which rustc confirms `infer` |
//!
//! `compile` takes one kernel through these stages, once for each list of generic arguments.
//! `bodies` repeats the stages from `lower` on for each GPU that the kernel tells apart.
//!
//! # Example
//!
//! ```
//! let options = quote::quote!(block_size = 64);
//! let kernel = quote::quote! {
//!     fn clear(x: &mut [f32]) {
//!         x[thread_idx_x()] = 0.0;
//!     }
//! };
//! let ir = anywarp_lang::ir(options.clone(), kernel.clone())?.concat();
//! assert!(ir.contains("check v5, v3, v2"));
//! let ptx = anywarp_lang::ptx(options, kernel)?.concat();
//! assert!(ptx.starts_with(".version 7.0\n.target sm_70"));
//! # Ok::<(), syn::Error>(())
//! ```
//!
//! `infer` finds `thread_idx_x` in the library, and gives `0.0` the type `f32`. `lower` passes the
//! slice as an address and a length, inlines the call, and adds the bounds check:
//!
//! ```text
//! v0 = ld.param.u64 param_0
//! v1 = cvta.to.global.u64 v0
//! v2 = ld.param.u64 param_1
//! v3 = mov.u32 %tid.x
//! v4 = cvt.u64.u32 v3
//! v5 = setp.lt.u64 v4, v2
//! check v5, v3, v2  ; message 0 (Index)
//! v6 = mul.wide.u32 v3, 4
//! v7 = add.u64 v1, v6
//! st.global.f32 v7, 0.0
//! ```
//!
//! In the PTX, the check becomes a branch to code that reports the panic to the host. No instruction
//! needs more than the oldest GPU, so the header names that. [`expand()`] then writes a module
//! `clear`, which holds the PTX and the functions that launch it.

mod bodies;
mod compile;
mod definition;
mod error;
mod expand;
mod fragments;
mod hir;
mod infer;
mod inline_ptx;
mod ir;
mod launch_size;
mod library;
mod location;
mod lower;
mod macro_calls;
mod notes;
mod options;
mod parameter;
mod program;
mod scalar;
mod sources;
mod syntax;
mod tokens;
mod ty;

pub use expand::{expand, expand_mark, ir, ptx, resume};
pub use fragments::parse_item;
