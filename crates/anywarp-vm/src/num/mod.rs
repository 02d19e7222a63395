//! Floating-point arithmetic as a GPU does it, the same on every host.

pub(crate) mod approximate;
pub(crate) mod directed;
pub(crate) mod fast;
mod format;
pub(crate) mod matrix;
mod real;

pub(crate) use format::Format;
pub(crate) use real::{Real, Rounding};

use std::ops::{Add, Div, Mul, Sub};

use crate::types::Type;

/// Applies `operation` to each part of packed values of type `ty`, or once if it is not packed.
pub(crate) fn each_part(
    ty: Type,
    values: [u64; 3],
    operation: impl Fn(Format, [u64; 3]) -> u64,
) -> u64 {
    let format = Format::of(ty);
    let bits = format.bits();
    let mask = u64::MAX >> (64 - format.bits());
    let part =
        |shift| (operation(format, values.map(|value| value >> shift & mask)) & mask) << shift;
    if ty.bits() == bits {
        part(0)
    } else {
        part(0) | part(bits)
    }
}

/// A float that the host computes with.
pub(crate) trait Float:
    Copy
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + From<f32>
{
    /// Replaces a NaN, whose bits differ between hosts, with the one that a GPU makes.
    fn canonical(self) -> Self;
    fn fused(self, factor: Self, addend: Self) -> Self;
    fn root(self) -> Self;
    fn is_negative(self) -> bool;
}

macro_rules! float {
    ($($ty:ty: $format:expr),*) => {$(
        impl Float for $ty {
            #[inline(always)]
            fn canonical(self) -> Self {
                Self::from_bits(if self.is_nan() { $format.nan() as _ } else { self.to_bits() })
            }

            #[inline(always)]
            fn fused(self, factor: Self, addend: Self) -> Self {
                self.mul_add(factor, addend)
            }

            #[inline(always)]
            fn root(self) -> Self {
                // LLVM drops a choice between a NaN and the root of a negative number, which would
                // undo `canonical`. So no such root is taken.
                if self < 0.0 { Self::NAN } else { self.abs().sqrt().copysign(self) }
            }

            #[inline(always)]
            fn is_negative(self) -> bool {
                self.is_sign_negative()
            }
        }
    )*};
}

float!(f32: Format::F32, f64: Format::F64);
