//! Floating-point formats, and correct rounding to each in software.
//!
//! `fast` and `directed` do the common cases with the host's instructions, and are tested against this.

use std::cmp::Ordering;

use super::real::{Finite, Real, Rounding};
use crate::types::Type;

/// A binary floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
}

impl Format {
    /// The odd one out: it has no infinity, and one NaN of each sign.
    pub(crate) const E4M3: Self = Self::new(4, 3);
    pub(crate) const E5M2: Self = Self::new(5, 2);
    pub(crate) const F16: Self = Self::new(5, 10);
    pub(crate) const BF16: Self = Self::new(8, 7);
    /// Kept in the upper 19 bits of a register.
    pub(crate) const TF32: Self = Self::new(8, 10);
    pub(crate) const F32: Self = Self::new(8, 23);
    pub(crate) const F64: Self = Self::new(11, 52);

    const fn new(exponent_bits: u32, fraction_bits: u32) -> Self {
        Self {
            exponent_bits,
            fraction_bits,
        }
    }

    /// The format of a float type, or of each of its parts. A `tf32` is stored as an `f32`.
    pub(crate) fn of(ty: Type) -> Self {
        match ty {
            Type::E4m3x2 => Self::E4M3,
            Type::E5m2x2 => Self::E5M2,
            Type::F16 | Type::F16x2 => Self::F16,
            Type::Bf16 | Type::Bf16x2 => Self::BF16,
            Type::F64 => Self::F64,
            _ => Self::F32,
        }
    }

    pub(crate) const fn bits(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    pub(crate) const fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// The NaN that a GPU produces.
    pub(crate) const fn nan(self) -> u64 {
        if self.bits() == 64 {
            0xfff8 << 48
        } else {
            self.sign() - 1
        }
    }

    /// The quiet NaN with the sign and leading payload of an `f64` NaN.
    pub(crate) fn narrowed_nan(self, double: u64) -> u64 {
        let payload = (double | 1 << 51) << 12 >> (64 - self.fraction_bits);
        ((double >> 63) * self.sign()) | self.limit() | payload
    }

    pub(crate) fn one(self) -> u64 {
        (1 - self.least_exponent() as i64).cast_unsigned() << self.fraction_bits
    }

    /// The first magnitude that is not finite.
    pub(crate) fn limit(self) -> u64 {
        if self == Self::E4M3 {
            self.nan()
        } else {
            self.sign() - (1 << self.fraction_bits)
        }
    }

    /// The exponent of the smallest normal number.
    fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1))
    }

    pub(crate) fn magnitude(self, bits: u64) -> u64 {
        bits & (self.sign() - 1)
    }

    pub(crate) fn is_negative(self, bits: u64) -> bool {
        bits & self.sign() != 0
    }

    pub(crate) fn is_nan(self, bits: u64) -> bool {
        self.magnitude(bits) > self.limit() - u64::from(self == Self::E4M3)
    }

    pub(crate) fn is_finite(self, bits: u64) -> bool {
        self.magnitude(bits) < self.limit()
    }

    pub(crate) fn is_subnormal(self, bits: u64) -> bool {
        (1..1 << self.fraction_bits).contains(&self.magnitude(bits))
    }

    /// `.ftz`: a subnormal becomes a zero of its sign.
    pub(crate) fn flush(self, bits: u64) -> u64 {
        if self.is_subnormal(bits) {
            bits & self.sign()
        } else {
            bits
        }
    }

    /// `.sat`: clamps to [+0, 1], and NaN becomes +0.
    pub(crate) fn saturate(self, bits: u64) -> u64 {
        if self.is_nan(bits) || self.is_negative(bits) {
            0
        } else {
            bits.min(self.one())
        }
    }

    /// `.relu`: anything negative becomes +0.
    pub(crate) fn relu(self, bits: u64) -> u64 {
        if self.is_negative(bits) && !self.is_nan(bits) {
            0
        } else {
            bits
        }
    }

    /// `.satfinite`: an infinity becomes the largest number of its sign.
    pub(crate) fn clamp_finite(self, bits: u64) -> u64 {
        if self.is_finite(bits) || self.is_nan(bits) {
            bits
        } else {
            bits - 1
        }
    }

    /// An integer that orders numbers, with -0 below +0.
    fn rank(self, bits: u64) -> i64 {
        let magnitude = self.magnitude(bits) as i64;
        if self.is_negative(bits) {
            !magnitude
        } else {
            magnitude
        }
    }

    pub(crate) fn compare(self, a: u64, b: u64) -> Option<Ordering> {
        if self.is_nan(a) || self.is_nan(b) {
            return None;
        }
        Some(if self.magnitude(a | b) == 0 {
            Ordering::Equal
        } else {
            self.rank(a).cmp(&self.rank(b))
        })
    }

    /// The lesser number; NaN only if both are.
    pub(crate) fn min(self, a: u64, b: u64) -> u64 {
        let numbers = [a, b].into_iter().filter(|&bits| !self.is_nan(bits));
        numbers
            .min_by_key(|&bits| self.rank(bits))
            .unwrap_or(self.nan())
    }

    /// The greater number; NaN only if both are.
    pub(crate) fn max(self, a: u64, b: u64) -> u64 {
        let numbers = [a, b].into_iter().filter(|&bits| !self.is_nan(bits));
        numbers
            .max_by_key(|&bits| self.rank(bits))
            .unwrap_or(self.nan())
    }

    pub(crate) fn decode(self, bits: u64) -> Real {
        let negative = self.is_negative(bits);
        if !self.is_finite(bits) {
            return if self.is_nan(bits) {
                Real::NaN
            } else {
                Real::Infinite { negative }
            };
        }
        let magnitude = self.magnitude(bits);
        let binade = (magnitude >> self.fraction_bits).saturating_sub(1);
        Real::Finite(Finite {
            negative,
            significand: (magnitude - (binade << self.fraction_bits)).into(),
            exponent: self.least_exponent() + binade as i32 - self.fraction_bits as i32,
        })
    }

    /// Rounds to this format. Without an infinity to overflow to, E4M3 saturates.
    pub(crate) fn encode(self, value: Real, rounding: Rounding) -> u64 {
        let infinity = self.limit() - u64::from(self == Self::E4M3);
        let (negative, magnitude) = match value {
            Real::NaN => return self.nan(),
            Real::Infinite { negative } => (negative, infinity),
            Real::Finite(Finite {
                negative,
                significand: 0,
                ..
            }) => (negative, 0),
            Real::Finite(finite) => {
                let exponent = (finite.exponent + finite.significand.ilog2() as i32)
                    .max(self.least_exponent());
                let units = finite.round_to(exponent - self.fraction_bits as i32, rounding);
                // The hidden bit, and any carry out of the fraction, add themselves to the exponent.
                let bits =
                    (((exponent - self.least_exponent()) as u128) << self.fraction_bits) + units;
                let most = if rounding.truncates(finite.negative) {
                    self.limit() - 1
                } else {
                    infinity
                };
                (finite.negative, bits.min(most.into()) as u64)
            }
        };
        magnitude | if negative { self.sign() } else { 0 }
    }

    /// As `encode`, under `.ftz`. A value that would be subnormal if the exponent had no floor is
    /// flushed, even one that reaches the least normal number when rounded as a subnormal.
    pub(crate) fn encode_flushing(self, value: Real, rounding: Rounding) -> u64 {
        let doubled = self.encode(value.multiply(Real::from_integer(2)), rounding);
        if self.magnitude(doubled) < 2 << self.fraction_bits {
            doubled & self.sign()
        } else {
            self.encode(value, rounding)
        }
    }

    /// The same value as an `f64`, which holds every format exactly.
    pub(crate) fn to_f64(self, bits: u64) -> f64 {
        f64::from_bits(Self::F64.encode(self.decode(bits), Rounding::Nearest))
    }

    pub(crate) fn nearest(self, value: f64) -> u64 {
        self.encode(Self::F64.decode(value.to_bits()), Rounding::Nearest)
    }
}
