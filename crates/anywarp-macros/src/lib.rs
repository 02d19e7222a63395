//! anywarp's attribute macros. Their expansions name the `anywarp` crate, which re-exports them.

use proc_macro::TokenStream;

mod device_test;

/// Compiles a function, or the kernels of an inline module, to PTX.
///
/// A kernel gives the answer that the same Rust gives in a release build, or does not compile.
/// Where Rust would panic, the device's next wait or download returns an error. The `kernel` module
/// lists what its body can use. The function becomes a module of its name, which has:
///
/// - `launch(&on, arguments...)`, on a device or a stream, with `&Buffer<T>` for `&[T]` and
///   `&mut Buffer<T>` for `&mut [T]`. If `block_size` is a tuple, the grid comes last.
/// - `launch_on(&stream, grid, arguments...)`, for another grid than the options give.
/// - `ptx()`.
///
/// | option | meaning |
/// |---|---|
/// | `block_size = 256`, `(16, 16)` or `(8, 8, 4)` | The threads of a block; required |
/// | `threads = n`, `threads = x.len()` | How many threads `launch` starts. The default is the only `u32` parameter, if the kernel keeps its global index below that |
/// | `blocks = rows` | How many blocks it starts instead |
/// | `shared_bytes = 4 * n` | The size of its `dynamic_shared_mem!` |
/// | `min_blocks = 2` | Limits registers so that this many blocks fit a multiprocessor |
/// | `instances = [<f32, 4>, <f16, 8>]` | The generic arguments to compile for |
///
/// A kernel can use any item that has [`macro@gpu`]. On an inline module, `#[gpu_kernel]` lets the
/// kernels in it use the module's other items with no such mark.
#[proc_macro_attribute]
pub fn gpu_kernel(options: TokenStream, item: TokenStream) -> TokenStream {
    anywarp_lang::expand(options.into(), item.into()).into()
}

/// Marks an item that kernels can use, from any module, file or crate, through ordinary paths.
///
/// It goes on a function, a constant, a static, a struct, an enum, a type alias, a trait, an `impl`
/// or a `macro_rules!`. On an inline module, it marks each item in that. On a call of a marked
/// macro, it marks the `impl`s that the call makes. The item stays ordinary Rust, so the host can
/// use it too, unless it calls a builtin that exists only on the GPU.
#[proc_macro_attribute]
pub fn gpu(options: TokenStream, item: TokenStream) -> TokenStream {
    anywarp_lang::expand_mark(options.into(), item.into()).into()
}

/// Goes on with an expansion of either attribute that had to ask other macros for their tokens.
#[doc(hidden)]
#[proc_macro]
pub fn resume(input: TokenStream) -> TokenStream {
    anywarp_lang::resume(input.into()).into()
}

/// Turns a function that takes a `Device` into two tests, `NAME::cpu` and `NAME::gpu`.
///
/// `cpu` runs on the checked CPU device. `gpu` is ignored unless asked for, and fails where there
/// is no GPU. The function returns `()` or a `Result`; `#[should_panic]` and `#[ignore]` apply to
/// both tests.
///
/// `#[anywarp::test(schedules = 20)]` runs the CPU test under 20 orders of blocks, warps and
/// streams, and a failure prints the seed that repeats it.
#[proc_macro_attribute]
pub fn test(options: TokenStream, item: TokenStream) -> TokenStream {
    device_test::expand(options.into(), item.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
