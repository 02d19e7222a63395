//! The products that a warp computes on the tensor cores.

// The parameters are named for readers; only the compiler's own bodies use them.
#![allow(unused_variables)]

use super::{Half, Integer, Number, device_only, f8e4m3, f8e5m2};

/// `i8` or `u8`.
pub trait Int8: Integer {}

impl Int8 for i8 {}
impl Int8 for u8 {}

/// [`f8e4m3`] or [`f8e5m2`].
pub trait Fp8: Number {}

impl Fp8 for f8e4m3 {}
impl Fp8 for f8e5m2 {}

/// `a * b + c` on the tensor cores, for a 16×16 `a` and a 16×8 `b` of `f16`. Needs sm_80.
///
/// Each lane of the warp holds a fragment of each matrix, as for PTX's `mma.m16n8k16`. A `u32` packs
/// `n` elements that are neighbours along the inner dimension, with the first lowest. Here `n` is 2.
/// In the table, `g` is `lane_idx() / 4` and `t` is `lane_idx() % 4`.
///
/// | part | row | column |
/// |---|---|---|
/// | `a[0]` | `g` | from `n * t` |
/// | `a[1]` | `g + 8` | from `n * t` |
/// | `a[2]` | `g` | from `n * (t + 4)` |
/// | `a[3]` | `g + 8` | from `n * (t + 4)` |
/// | `b[0]` | from `n * t` | `g` |
/// | `b[1]` | from `n * (t + 4)` | `g` |
/// | `c[0]` and `c[1]`, and the same of the result | `g` | `2 * t` and `2 * t + 1` |
/// | `c[2]` and `c[3]`, and the same of the result | `g + 8` | `2 * t` and `2 * t + 1` |
#[track_caller]
pub fn mma_f16(a: [u32; 4], b: [u32; 2], c: [f32; 4]) -> [f32; 4] {
    device_only("mma_f16")
}

/// Like [`mma_f16`], for `bf16`.
#[track_caller]
pub fn mma_bf16(a: [u32; 4], b: [u32; 2], c: [f32; 4]) -> [f32; 4] {
    device_only("mma_bf16")
}

/// [`mma_f16`] or [`mma_bf16`], for generic code.
#[track_caller]
pub fn mma_half<T: Half>(a: [u32; 4], b: [u32; 2], c: [f32; 4]) -> [f32; 4] {
    device_only("mma_half")
}

/// The first half of [`mma_f16`], with a 16×8 `a` and an 8×8 `b`. It needs only sm_75.
#[track_caller]
pub fn mma_f16_k8(a: [u32; 2], b: [u32; 1], c: [f32; 4]) -> [f32; 4] {
    device_only("mma_f16_k8")
}

/// Like [`mma_f16`], for a 16×8 `a` and an 8×8 `b` that come from [`to_tf32`]. In its table, `n`
/// is 1. Needs sm_80.
#[track_caller]
pub fn mma_tf32(a: [u32; 4], b: [u32; 2], c: [f32; 4]) -> [f32; 4] {
    device_only("mma_tf32")
}

/// The bits of `x` with its mantissa rounded to 10 bits, and ties away from zero. Needs sm_80.
#[track_caller]
pub fn to_tf32(x: f32) -> u32 {
    device_only("to_tf32")
}

/// Like [`mma_f16`], for a 16×32 `a` of `A` and a 32×8 `b` of `B`. In its table, `n` is 4. The sums
/// wrap. Needs sm_80.
#[track_caller]
pub fn mma_int8<A: Int8, B: Int8>(a: [u32; 4], b: [u32; 2], c: [i32; 4]) -> [i32; 4] {
    device_only("mma_int8")
}

/// Like [`mma_f16`], for a 16×32 `a` of `A` and a 32×8 `b` of `B`. In its table, `n` is 4. Needs
/// sm_89, and a driver for CUDA 12.4.
#[track_caller]
pub fn mma_fp8<A: Fp8, B: Fp8>(a: [u32; 4], b: [u32; 2], c: [f32; 4]) -> [f32; 4] {
    device_only("mma_fp8")
}
