//! [`ptx_asm!`](crate::ptx_asm), and the functions by which rustc checks its operands.

use super::{Primitive, device_only};

/// Inline PTX, in the manner of Rust's `asm!`. It is `unsafe`, and works only in GPU code.
///
/// ```
/// use anywarp::prelude::*;
///
/// #[gpu_kernel(block_size = 1, blocks = 1)]
/// fn high_product(x: &mut [u32]) {
///     // SAFETY: the instruction only computes its result.
///     unsafe {
///         ptx_asm!("mul.hi.u32 {0}, {0}, {1};", inout(reg) x[0], in(reg) x[1], options(pure));
///     }
/// }
///
/// let device = Device::auto()?;
/// let mut x = device.alloc_from(&[1 << 31, 6])?;
/// high_product::launch(&device, &mut x)?;
/// assert_eq!(x.to_host()?[0], 3);
/// # Ok::<(), anywarp::Error>(())
/// ```
///
/// The template is one or more string literals, each a line. `{}`, `{0}` and `{name}` stand for
/// operands, and `{{` and `}}` for braces. `{name:type}` is the operand's PTX type, such as `bf16` or
/// `s32`. The text has a scope of its own, so it may declare registers and labels.
///
/// | operand | in the PTX |
/// |---|---|
/// | `in(reg) value` | A register with the value, which the PTX must not change |
/// | `out(reg) place` | A register of its own, which is assigned to the place afterwards |
/// | `inout(reg) place` | One register for both |
/// | `const value` | The constant as text, also within a mnemonic |
/// | `in(shared) &place`, `in(global) &place` | A register with the address in that memory, of 32 and 64 bits |
/// | `in(generic) &place` | A register with the 64-bit generic address of any place |
///
/// A `bool` is a predicate, a number of up to 16 bits has a 16-bit register, and an array is a vector
/// in braces. Any operand can be named, as in `sum = out(reg) x`. Only an `out` operand must appear in
/// the template.
///
/// | clause | meaning |
/// |---|---|
/// | none | The PTX may do anything, so it stays in its place |
/// | `options(pure)` | Its outputs depend on its inputs alone, so it may be moved, merged or removed |
/// | `options(readonly)` | It may also read memory, and is removed if its outputs are unused |
/// | `options(whole_warp)` | Like none, but the kernel panics here if a lane of the warp has returned |
/// | `options(until_true)` | Like none, but repeated until its one output, a `bool`, is true. Another thread's panic ends the wait |
/// | `requires(sm_90a)`, `requires(sm_89, ptx = 8.4)` | The oldest GPU and version of PTX that have these instructions. The defaults are sm_70, and the first version with the target, or 7.0 |
///
/// # Safety
///
/// The PTX must do no more than its options say. It must write every `out` operand, access only memory
/// that the kernel could access there, and write only through references that are `&mut`.
#[macro_export]
macro_rules! ptx_asm {
    (@operands) => {};
    (@operands $line:literal $(, $($rest:tt)*)?) => {
        $crate::ptx_asm!(@operands $($($rest)*)?);
    };
    (@operands $name:ident = $($rest:tt)*) => {
        $crate::ptx_asm!(@operands $($rest)*);
    };
    (@operands in(reg) $value:expr $(, $($rest:tt)*)?) => {
        $crate::kernel::inline_ptx::input($value);
        $crate::ptx_asm!(@operands $($($rest)*)?);
    };
    (@operands in($space:ident) $reference:expr $(, $($rest:tt)*)?) => {
        $crate::kernel::inline_ptx::address($reference);
        $crate::ptx_asm!(@operands $($($rest)*)?);
    };
    (@operands const $value:expr $(, $($rest:tt)*)?) => {
        $crate::kernel::inline_ptx::input(const { $value });
        $crate::ptx_asm!(@operands $($($rest)*)?);
    };
    (@operands inout(reg) $place:expr $(, $($rest:tt)*)?) => {
        $crate::kernel::inline_ptx::input_and_output(&mut $place);
        $crate::ptx_asm!(@operands $($($rest)*)?);
    };
    // The other operands come first, because they cannot see this one's new value.
    (@operands out(reg) $place:expr $(, $($rest:tt)*)?) => {
        $crate::ptx_asm!(@operands $($($rest)*)?);
        $place = $crate::kernel::inline_ptx::output();
    };
    (@operands $clause:ident($($settings:tt)*) $(, $($rest:tt)*)?) => {
        $crate::ptx_asm!(@operands $($($rest)*)?);
    };
    // The compiler of kernels explains what is wrong with anything else.
    (@operands $($malformed:tt)*) => {};
    ($($arguments:tt)*) => {{
        $crate::kernel::inline_ptx::ptx_asm();
        $crate::ptx_asm!(@operands $($arguments)*);
    }};
}

/// What registers can hold.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an operand in registers",
    note = "use a number, a `bool` or an array of them, or pass a reference with `in(shared)`, `in(global)` or `in(generic)`"
)]
pub trait InRegisters: Copy {}

#[diagnostic::do_not_recommend]
impl<T: Primitive> InRegisters for T {}
impl InRegisters for bool {}
impl<T: InRegisters, const N: usize> InRegisters for [T; N] {}

/// # Safety
///
/// See [`ptx_asm!`](crate::ptx_asm).
#[track_caller]
pub unsafe fn ptx_asm() {
    device_only("ptx_asm!")
}

pub fn input(_: impl InRegisters) {}

pub fn input_and_output(_: &mut impl InRegisters) {}

pub fn output<T: InRegisters>() -> T {
    device_only("ptx_asm!")
}

pub fn address<T: ?Sized>(_: &T) {}
