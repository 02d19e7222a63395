//! What [`#[gpu_kernel]`](crate::gpu_kernel) code can use. The prelude has all of it.
//!
//! ```
//! use anywarp::prelude::*;
//!
//! #[gpu_kernel(block_size = 256)]
//! fn saxpy(a: f32, x: &[f32], y: &mut [f32], n: u32) {
//!     let i = block_idx_x() * block_dim_x() + thread_idx_x();
//!     if i < n {
//!         y[i] += a * x[i];
//!     }
//! }
//!
//! let device = Device::auto()?;
//! let x = device.alloc_from(&[1.0f32, 2.0])?;
//! let mut y = device.alloc_zeros::<f32>(2)?;
//! saxpy::launch(&device, 3.0, &x, &mut y, 2)?;
//! assert_eq!(y.to_host()?, [3.0, 6.0]);
//! # Ok::<(), anywarp::Error>(())
//! ```
//!
//! The functions here give rustc and editors their signatures, and panic if the host calls them.
//!
//! # Methods
//!
//! | of | methods |
//! |---|---|
//! | every type | `clone` `default` |
//! | `bool` | `then` `then_some` |
//! | all numbers | `min` `max` `clamp` `cmp` `partial_cmp` `from` `into` `to_*_bytes` `from_*_bytes`, and [`Number::cast`] |
//! | integers | `try_from` `try_into`; `wrapping_*` `saturating_*` `overflowing_*` and `checked_*` of `add` `sub` `mul`; `checked_*` of `div` `rem` `shl` `shr` `add_signed`; `saturating_add_signed` `wrapping_*` of `div` `rem` `neg` `abs` `pow` `shl` `shr` `add_signed`; `abs` `unsigned_abs` `abs_diff` `signum` `is_positive` `is_negative` `cast_signed` `cast_unsigned` `midpoint` `pow` `isqrt` `ilog2` `ilog10` `div_ceil` `div_euclid` `rem_euclid` `is_multiple_of` `next_multiple_of` `is_power_of_two` `next_power_of_two` `count_ones` `count_zeros` `leading_*` `trailing_*` `rotate_left` `rotate_right` `swap_bytes` `reverse_bits` |
//! | all floats | `to_bits` `from_bits` `total_cmp` `copysign` `signum` `is_nan` `is_finite` `is_infinite` `is_normal` `is_sign_negative` `is_sign_positive`, and those of [`Float`] |
//! | `f32`, `f64`, exact | `abs` `sqrt` `mul_add` `recip` `floor` `ceil` `trunc` `round` `round_ties_even` `fract` `div_euclid` `rem_euclid` `to_degrees` `to_radians` `is_subnormal` |
//! | `f32`, `f64`, to a few ulp | `exp` `exp2` `exp_m1` `ln` `ln_1p` `log` `log2` `log10` `powf` `powi` `cbrt` `hypot` `sin` `cos` `sin_cos` `tan` `asin` `acos` `atan` `atan2` `sinh` `cosh` `tanh` `asinh` `acosh` `atanh` |
//! | [`f16`](struct@f16), [`bf16`] | `from_f32` `to_f32` `to_f64` |
//! | [`f8e4m3`], [`f8e5m2`], [`Half2`] | all their own |
//! | slices, arrays | `len` `is_empty` `as_slice` `as_mut_slice` `split_at` `split_at_checked` `split_first` `split_last` `first` `last` `get` `get_unchecked` `iter` `into_iter`, with their `mut` forms; `swap` `swap_with_slice` `reverse` `fill` `fill_with` `copy_from_slice` `copy_within` `rotate_left` `rotate_right` `contains` `starts_with` `ends_with` `map` `try_into` (an array), and those of [`KernelSlice`] |
//! | slices, in parts | `chunks` `chunks_exact` `rchunks` `as_chunks` `as_rchunks` `as_flattened` `first_chunk` `last_chunk` `split_first_chunk` `split_last_chunk`, with their `mut` forms; `windows`; of exact chunks, `remainder` `into_remainder` |
//! | slices, in order | `binary_search` `select_nth_unstable` `is_sorted` and, for short ones, `sort` `sort_unstable`, with their `by` and `by_key` forms; `partition_point` |
//! | iterators, adapters | `rev` `step_by` `enumerate` `zip` `take` `skip` `copied` `cloned` `map` `inspect` `filter` `filter_map` `take_while` `skip_while` `map_while` `scan` `chain` `flatten` `flat_map` `fuse` `cycle` `peekable` `by_ref` |
//! | iterators, others | `next` `next_back` `nth` `nth_back` `len` `last` `for_each` `fold` `rfold` `reduce` `sum` `product` `count` `any` `all` `find` `rfind` `find_map` `position` `rposition` `min` `min_by` `min_by_key` `max` `max_by` `max_by_key`; of `Peekable`, `peek` `peek_mut` `next_if` `next_if_eq`; of ranges, `contains` `is_empty` `start` `end` |
//! | `Option` | `is_some` `is_none` `is_some_and` `is_none_or` `unwrap` `expect` `unwrap_or` `unwrap_or_else` `unwrap_or_default` `map` `map_or` `map_or_else` `and` `and_then` `or` `or_else` `zip` `as_ref` `as_mut` `filter` `copied` `cloned` `take` `flatten` `ok_or` `iter` `iter_mut` `into_iter` |
//! | `Result` | `is_ok` `is_err` `is_ok_and` `ok` `err` `unwrap` `expect` `unwrap_err` `unwrap_or` `unwrap_or_else` `unwrap_or_default` `map` `map_err` `map_or` `map_or_else` `and` `and_then` `or` `or_else` `as_ref` `as_mut` |
//! | `Ordering` | `is_lt` and its like, `reverse` `then` `then_with` |

mod atomic;
mod builtins;
mod compiled;
#[doc(hidden)]
pub mod confirm;
mod hopper;
#[doc(hidden)]
pub mod inline_ptx;
mod instructions;
mod launch;
mod marker;
mod matrix;
mod number;
mod pair;
mod parameter;
#[doc(hidden)]
pub mod private;
mod shape;
mod slice;
mod table;
mod target;

pub use anywarp_kv::{f8e4m3, f8e5m2};
pub use half::{bf16, f16};

pub use self::atomic::*;
pub use self::builtins::*;
pub use self::hopper::*;
pub use self::instructions::*;
pub use self::launch::{Grid, Listed};
pub use self::marker::Marker;
pub use self::matrix::*;
pub use self::number::{Float, Integer, Number};
pub use self::pair::{Half, Half2, bf16x2, f16x2};
pub use self::parameter::{Arg, Parameter, Plain};
pub use self::slice::{KernelSlice, Primitive};
pub use self::table::SliceTable;
pub use self::target::*;
pub use anywarp_runtime::{Readable, Writable};

/// The part of [`crate::prelude`] that is for kernels.
pub(crate) mod prelude {
    pub use super::atomic::*;
    pub use super::builtins::*;
    pub use super::hopper::*;
    pub use super::instructions::*;
    pub use super::matrix::*;
    pub use super::target::*;
    pub use super::{Arg, Float, Grid, Integer, KernelSlice, Number, bf16, f16};
    pub use super::{Half, Half2, Primitive, bf16x2, f8e4m3, f8e5m2, f16x2};
    pub use crate::{dynamic_shared_mem, gpu, gpu_kernel, ptx_asm, shared_mem};
}

/// Declares an array that the threads of a block share: `let tile = shared_mem![f32; 256];`.
///
/// It is a `&mut [T; N]`, and holds nothing in particular until it is written. Arrays beyond the
/// 48 KiB that CUDA allows a kernel to declare are placed in dynamic shared memory automatically.
#[macro_export]
macro_rules! shared_mem {
    ($element:ty; $len:expr) => {
        $crate::kernel::private::shared::<[$element; $len]>()
    };
}

/// The launch's dynamic shared memory, as a `&mut [T]`: `let row = dynamic_shared_mem![f32];`.
///
/// Its size comes from the kernel's `shared_bytes` option, or from [`Grid::shared`].
#[macro_export]
macro_rules! dynamic_shared_mem {
    ($element:ty) => {
        $crate::kernel::private::shared::<[$element]>()
    };
}

#[cold]
#[track_caller]
fn device_only(name: &str) -> ! {
    panic!(
        "`{name}` exists only in GPU code, and was called on the host; launch a #[gpu_kernel] instead"
    )
}
