//! Builtins for bytes and bits, and the hardware's fast approximations.

// The parameters are named for readers; only the compiler's own bodies use them.
#![allow(unused_variables)]

use bytemuck::Pod;

use super::{Integer, device_only};

/// Four bytes in a word: signed ones in an `i32`, or unsigned ones in a `u32`.
pub trait PackedBytes: Integer {}

impl PackedBytes for i32 {}
impl PackedBytes for u32 {}

/// `c` plus the dot product of the four bytes of `a` with those of `b`. The sum wraps.
#[track_caller]
pub fn dp4a<A: PackedBytes, B: PackedBytes>(a: A, b: B, c: i32) -> i32 {
    device_only("dp4a")
}

/// Picks four of the eight bytes of `low` and `high`, which are numbered from 0 to 7.
///
/// The selector's lowest hexadecimal digit gives the result's lowest byte, and so on, so `0x3210`
/// gives `low`. Add 8 to a digit to fill the byte with the sign of the one that it picks.
#[track_caller]
pub fn prmt(low: u32, high: u32, selector: u32) -> u32 {
    device_only("prmt")
}

/// Any bitwise function of three words, in one instruction.
///
/// `TABLE` is the function's value for `0xf0`, `0xcc` and `0xaa`. So `(a & b) | c` is
/// `lop3::<{ (0xf0 & 0xcc) | 0xaa }>(a, b, c)`.
#[track_caller]
pub fn lop3<const TABLE: u8>(a: u32, b: u32, c: u32) -> u32 {
    device_only("lop3")
}

/// The same bytes as another type, as in `reinterpret::<[bf16; 8]>(words)`. They stay in registers.
///
/// Both types are numbers, pairs of halves, or arrays of them. A kernel does not compile unless they
/// have the same size.
pub fn reinterpret<U: Pod>(value: impl Pod) -> U {
    bytemuck::cast(value)
}

/// `x.exp2()` to within 2 ulp, in one instruction. A subnormal result becomes 0.
#[track_caller]
pub fn exp2_approx(x: f32) -> f32 {
    device_only("exp2_approx")
}

/// `x.log2()` in one instruction, to within 2<sup>-22</sup> from 0.5 to 2, and to within that
/// relative error elsewhere. A subnormal `x` counts as 0.
#[track_caller]
pub fn log2_approx(x: f32) -> f32 {
    device_only("log2_approx")
}

/// `1.0 / x` to within 1 ulp, in one instruction. Subnormal inputs and results count as 0.
#[track_caller]
pub fn recip_approx(x: f32) -> f32 {
    device_only("recip_approx")
}

/// `x.tanh()` in one instruction, with a relative error of at most 2<sup>-11</sup>. Needs sm_75.
#[track_caller]
pub fn tanh_approx(x: f32) -> f32 {
    device_only("tanh_approx")
}

/// The error function, to within 2 ulp.
#[track_caller]
pub fn erf(x: f32) -> f32 {
    device_only("erf")
}
