//! Branch-free forms of common operations, which compile to vector instructions.

use crate::types::Type;

/// Adding this to a small `f64` leaves it rounded to an integer, in the low bits.
const F64_ROUNDER: f64 = (3u64 << 51) as f64;

/// `.ftz` on an `f32`.
#[inline(always)]
pub(crate) fn flush(value: f32) -> f32 {
    let bits = value.to_bits();
    f32::from_bits(if bits & 0x7f80_0000 == 0 {
        bits & 0x8000_0000
    } else {
        bits
    })
}

/// `.sat` on an `f32`.
#[inline(always)]
pub(crate) fn saturate(value: f32) -> f32 {
    if value > 0.0 { value.min(1.0) } else { 0.0 }
}

/// The low 32 bits of a whole number below 2^51.
#[inline(always)]
pub(crate) fn low_bits(whole: f64) -> u32 {
    (whole + F64_ROUNDER).to_bits() as u32
}

/// A whole number clamped to a 32-bit range, with NaN as 0.
#[inline(always)]
pub(crate) fn clamp_to(whole: f64, least: f64, most: f64) -> u32 {
    if whole.is_nan() {
        0
    } else {
        low_bits(whole.clamp(least, most))
    }
}

/// The same as `value as i32`, which compiles to a scalar instruction for each lane.
#[inline(always)]
pub(crate) fn truncate_to_i32(value: f32) -> i32 {
    const LIMIT: f32 = (1u32 << 31) as f32;
    let in_range = if value.abs() < LIMIT { value } else { 0.0 };
    // SAFETY: `in_range` is a number whose whole part fits.
    let whole = unsafe { in_range.to_int_unchecked() };
    let whole = if value >= LIMIT { i32::MAX } else { whole };
    if value <= -LIMIT { i32::MIN } else { whole }
}

/// `a + b` rounded to nearest, and exactly what that leaves out, by Knuth's method.
#[inline(always)]
pub(super) fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let part = sum - a;
    (sum, (a - (sum - part)) + (b - part))
}

/// `a * b + c` rounded to nearest, and a number with the sign of what that leaves out.
#[inline(always)]
pub(super) fn fused_with_error(a: f32, b: f32, c: f32) -> (f32, f64) {
    // The product is exact in a double.
    let (sum, lost) = two_sum(f64::from(a) * f64::from(b), c.into());
    let nearest = sum as f32;
    (nearest, (sum - f64::from(nearest)) + lost)
}

/// `a * b + c`, with its last bit set if it is inexact, so that it rounds correctly to a narrower format.
#[inline(always)]
pub(crate) fn fused_to_odd(a: f32, b: f32, c: f32) -> f32 {
    let (nearest, error) = fused_with_error(a, b, c);
    to_odd(nearest, error)
}

/// A double as an `f32`, with its last bit set in the same way.
#[inline(always)]
pub(crate) fn narrow_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    to_odd(nearest, value - f64::from(nearest))
}

#[inline(always)]
fn to_odd(nearest: f32, error: f64) -> f32 {
    let shrinks = if nearest.is_sign_negative() {
        error > 0.0
    } else {
        error < 0.0
    };
    f32::from_bits(nearest.to_bits().wrapping_sub(shrinks.into()) | u32::from(error.abs() > 0.0))
}

/// A format with a smaller range than `f32`: `f16`, or one of 8 bits.
#[derive(Clone, Copy)]
pub(crate) struct Small {
    /// The fraction bits that an `f32` has and this lacks.
    dropped: u32,
    /// The difference of the exponents' biases, in an `f32`'s exponent field.
    rebias: u32,
    sign_shift: u32,
    /// The greatest magnitude that is finite, and the greatest that is a number.
    finite: u32,
    number: u32,
}

impl Small {
    pub(crate) const F16: Self = Self::new(5, 10, 0x7bff, 0x7c00);
    pub(crate) const E5M2: Self = Self::new(5, 2, 0x7b, 0x7c);
    pub(crate) const E4M3: Self = Self::new(4, 3, 0x7e, 0x7e);

    /// The format of each part of a type, if it is a small one.
    pub(crate) fn of(ty: Type) -> Option<Self> {
        match ty {
            Type::F16 | Type::F16x2 => Some(Self::F16),
            Type::E5m2x2 => Some(Self::E5M2),
            Type::E4m3x2 => Some(Self::E4M3),
            _ => None,
        }
    }

    const fn new(exponent_bits: u32, fraction_bits: u32, finite: u32, number: u32) -> Self {
        let rebias = (128 - (1 << (exponent_bits - 1))) << 23;
        Self {
            dropped: 23 - fraction_bits,
            rebias,
            sign_shift: 31 - exponent_bits - fraction_bits,
            finite,
            number,
        }
    }

    /// The power of two whose last place is the unit of this format's subnormals.
    #[inline(always)]
    fn anchor(self) -> f32 {
        f32::from_bits(self.rebias + ((self.dropped + 1) << 23))
    }

    #[inline(always)]
    fn nan(self) -> u32 {
        0x7fff_ffff >> self.sign_shift
    }

    /// Widens the low bits.
    #[inline(always)]
    pub(crate) fn widen(self, bits: u32) -> f32 {
        let sign = bits << self.sign_shift & 1 << 31;
        let magnitude = bits & self.nan();
        let subnormal = f32::from_bits(self.anchor().to_bits() + magnitude) - self.anchor();
        let shifted = magnitude << self.dropped;
        let widened = if shifted < 1 << 23 {
            subnormal.to_bits()
        } else {
            shifted + self.rebias
        };
        let widened = if magnitude > self.finite {
            f32::INFINITY.to_bits()
        } else {
            widened
        };
        f32::from_bits(if magnitude > self.number {
            0x7fff_ffff
        } else {
            sign | widened
        })
    }

    /// Rounds to nearest; with `finite`, never to an infinity.
    #[inline(always)]
    pub(crate) fn narrow(self, value: f32, finite: bool) -> u32 {
        let sign = (value.to_bits() & 1 << 31) >> self.sign_shift;
        let magnitude = value.abs().to_bits();
        let subnormal = (value.abs() + self.anchor())
            .to_bits()
            .wrapping_sub(self.anchor().to_bits());
        let bias = (1 << (self.dropped - 1)) - 1 + (magnitude >> self.dropped & 1);
        let normal = (magnitude + bias).wrapping_sub(self.rebias) >> self.dropped;
        let normal = normal.min(if finite { self.finite } else { self.number });
        let narrowed = if magnitude < self.rebias + (1 << 23) {
            subnormal
        } else {
            normal
        };
        if value.is_nan() {
            self.nan()
        } else {
            sign | narrowed
        }
    }
}

/// Rounds to `tf32`, with ties away from zero.
#[inline(always)]
pub(crate) fn f32_to_tf32(value: f32) -> u32 {
    let bits = if value.is_nan() {
        u32::MAX >> 1
    } else {
        value.to_bits() + 0x1000
    };
    bits & !0x1fff
}

/// Widens the low 16 bits.
#[inline(always)]
pub(crate) fn bf16_to_f32(bits: u32) -> f32 {
    f32::from_bits(bits << 16)
}

/// Rounds to nearest.
#[inline(always)]
pub(crate) fn f32_to_bf16(value: f32) -> u32 {
    let bits = value.to_bits();
    if value.is_nan() {
        0x7fff
    } else {
        bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16
    }
}
