//! The bounds of generic GPU code. These also work on the host, with the same results.

use std::any::Any;
use std::fmt::{Debug, Display};
use std::ops::{
    Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Rem, RemAssign, Sub, SubAssign,
};
use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, BitXor, BitXorAssign, Not, Shl, Shr};

use half::{bf16, f16};

use self::sealed::Convert;
use super::{Plain, f8e4m3, f8e5m2};
use crate::Pod;

/// An integer of up to 64 bits, or a float.
pub trait Number:
    Plain
    + Pod
    + Convert
    + Debug
    + Display
    + Default
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
    + DivAssign
    + RemAssign
{
    /// 0.
    const ZERO: Self;
    /// 1.
    const ONE: Self;
    /// The least finite value.
    const MIN: Self;
    /// The greatest finite value.
    const MAX: Self;

    /// `self as U`, which generic code cannot write. The floats under 32 bits convert through `f32`.
    fn cast<U: Number>(self) -> U;

    /// A kernel calls this to confirm that its methods come from this trait.
    #[doc(hidden)]
    fn is_anywarp_number(&self) {}
}

/// An integer of up to 64 bits. Any of them can be an index.
pub trait Integer:
    Number
    + Ord
    + Not<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
    + BitAndAssign
    + BitOrAssign
    + BitXorAssign
{
}

/// `f16`, `bf16`, `f32` or `f64`. The first two compute in `f32`.
pub trait Float: Number + Neg<Output = Self> {
    /// Positive infinity.
    const INFINITY: Self;
    /// Negative infinity.
    const NEG_INFINITY: Self;

    /// The square root.
    fn sqrt(self) -> Self;
    /// `e` to this power.
    fn exp(self) -> Self;
    /// The natural logarithm.
    fn ln(self) -> Self;
    /// The hyperbolic tangent.
    fn tanh(self) -> Self;
    /// `self * a + b`, with no rounding of the product.
    fn mul_add(self, a: Self, b: Self) -> Self;

    /// A kernel calls this to confirm that its methods come from this trait.
    #[doc(hidden)]
    fn is_anywarp_float(&self) {}
}

/// The compiler knows every implementation, so there can be no others.
pub(super) mod sealed {
    pub trait Convert {
        fn from_integer(value: i128) -> Self;
        fn from_double(value: f64) -> Self;
    }
}

macro_rules! number {
    ($ty:ty, [$zero:expr, $one:expr], $from:path => $primitive:ty, |$this:ident, $to:ident| $cast:expr) => {
        impl Convert for $ty {
            fn from_integer(value: i128) -> Self {
                $from(value as $primitive)
            }

            fn from_double(value: f64) -> Self {
                $from(value as $primitive)
            }
        }

        impl Number for $ty {
            const ZERO: Self = $zero;
            const ONE: Self = $one;
            const MIN: Self = <$ty>::MIN;
            const MAX: Self = <$ty>::MAX;

            fn cast<$to: Number>(self) -> $to {
                let $this = self;
                $cast
            }
        }
    };
}

macro_rules! integers {
    ($($ty:ty)*) => {$(
        number!($ty, [0, 1], Self::from => $ty, |value, U| U::from_integer(value as i128));
        impl Integer for $ty {}
    )*};
}

macro_rules! fp8 {
    ($($ty:ty)*) => {$(
        number!($ty, [Self::ZERO, Self::ONE], Self::from_f32 => f32, |value, U| {
            // A cast to the same type must not saturate an infinity.
            let same = (&value as &dyn Any).downcast_ref().copied();
            same.unwrap_or_else(|| U::from_double(value.into()))
        });
    )*};
}

macro_rules! float {
    ($ty:ty, $constants:tt, $from:path => $primitive:ty) => {
        number!($ty, $constants, $from => $primitive, |value, U| U::from_double(value.into()));

        impl Float for $ty {
            const INFINITY: Self = <$ty>::INFINITY;
            const NEG_INFINITY: Self = <$ty>::NEG_INFINITY;

            fn sqrt(self) -> Self {
                $from(<$primitive>::sqrt(self.into()))
            }

            fn exp(self) -> Self {
                $from(<$primitive>::exp(self.into()))
            }

            fn ln(self) -> Self {
                $from(<$primitive>::ln(self.into()))
            }

            fn tanh(self) -> Self {
                $from(<$primitive>::tanh(self.into()))
            }

            fn mul_add(self, a: Self, b: Self) -> Self {
                $from(<$primitive>::mul_add(self.into(), a.into(), b.into()))
            }
        }
    };
}

integers!(u8 i8 u16 i16 u32 i32 u64 i64 usize isize);
fp8!(f8e4m3 f8e5m2);
float!(f16, [f16::ZERO, f16::ONE], f16::from_f32 => f32);
float!(bf16, [bf16::ZERO, bf16::ONE], bf16::from_f32 => f32);
float!(f32, [0.0, 1.0], Self::from => f32);
float!(f64, [0.0, 1.0], Self::from => f64);
