//! The floats of 8 bits, as the OCP standard defines them and as GPUs convert them.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{
    Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Rem, RemAssign, Sub, SubAssign,
};

use bytemuck::{Pod, Zeroable};

const SIGN: u8 = 0x80;
const NAN: u8 = 0x7f;

/// What tells the two types apart.
struct Format {
    mantissa_bits: u32,
    bias: u32,
    /// The bits of the greatest finite value.
    largest: u8,
    has_infinity: bool,
}

impl Format {
    /// It has no branch, so that a loop over it is vectorised.
    #[inline(always)]
    const fn encode(&self, value: f32) -> u8 {
        let largest = self.decode(self.largest).to_bits();
        let size = value.abs().to_bits();
        let size = if size < largest { size } else { largest };
        // The f32 exponent of the least normal value, whose steps the subnormal ones share.
        let least = 128 - self.bias;
        let binades = (size >> 23).saturating_sub(least);
        // Adding a power of two whose last bit is worth one step rounds to a whole number of steps.
        let anchor = (least + binades + 23 - self.mantissa_bits) << 23;
        let steps = (f32::from_bits(size) + f32::from_bits(anchor)).to_bits() - anchor;
        let sign = value.to_bits() >> 31 << 7;
        let bits = sign | ((binades << self.mantissa_bits) + steps);
        if value.is_nan() { NAN } else { bits as u8 }
    }

    #[inline(always)]
    const fn decode(&self, bits: u8) -> f32 {
        let magnitude = bits & !SIGN;
        let value = if magnitude <= self.largest {
            // With its fields moved into an f32's, the value is short by the difference of the biases.
            let moved = f32::from_bits((magnitude as u32) << (23 - self.mantissa_bits));
            moved * f32::from_bits((254 - self.bias) << 23)
        } else if self.has_infinity && magnitude == self.largest + 1 {
            f32::INFINITY
        } else {
            f32::NAN
        };
        if bits & SIGN == 0 { value } else { -value }
    }
}

macro_rules! operators {
    ($ty:ident: $($trait:ident $method:ident $assign_trait:ident $assign:ident),*) => {$(
        impl $trait for $ty {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::from_f32(self.to_f32().$method(other.to_f32()))
            }
        }

        impl $assign_trait for $ty {
            fn $assign(&mut self, other: Self) {
                *self = self.$method(other);
            }
        }
    )*};
}

macro_rules! float8 {
    ($(#[$doc:meta])* $ty:ident = $format:expr) => {
        $(#[$doc])*
        ///
        /// Arithmetic is done in `f32`, and its result is rounded as by [`Self::from_f32`].
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Default, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $ty(u8);

        impl $ty {
            const FORMAT: Format = $format;

            /// 0.
            pub const ZERO: Self = Self(0);
            /// 1.
            pub const ONE: Self = Self::from_f32(1.0);
            /// The greatest finite value.
            pub const MAX: Self = Self(Self::FORMAT.largest);
            /// The least finite value.
            pub const MIN: Self = Self(Self::FORMAT.largest | SIGN);
            /// Not a number.
            pub const NAN: Self = Self(NAN);

            /// The nearest value, with ties to even. What is out of range, even an infinity, becomes
            /// [`Self::MAX`] or [`Self::MIN`], as it does on a GPU.
            #[inline(always)]
            pub const fn from_f32(value: f32) -> Self {
                Self(Self::FORMAT.encode(value))
            }

            /// The same value, exactly.
            #[inline]
            pub const fn to_f32(self) -> f32 {
                Self::FORMAT.decode(self.0)
            }

            /// The value with these bits.
            #[inline]
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// Its bits.
            #[inline]
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// Whether it is not a number.
            pub const fn is_nan(self) -> bool {
                self.to_f32().is_nan()
            }
        }

        impl From<$ty> for f32 {
            fn from(value: $ty) -> Self {
                value.to_f32()
            }
        }

        impl From<$ty> for f64 {
            fn from(value: $ty) -> Self {
                value.to_f32().into()
            }
        }

        impl PartialEq for $ty {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl PartialOrd for $ty {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.to_f32().partial_cmp(&other.to_f32())
            }
        }

        impl fmt::Debug for $ty {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.to_f32(), f)
            }
        }

        impl fmt::Display for $ty {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.to_f32(), f)
            }
        }

        impl Neg for $ty {
            type Output = Self;

            fn neg(self) -> Self {
                Self(self.0 ^ SIGN)
            }
        }

        operators!($ty:
            Add add AddAssign add_assign,
            Sub sub SubAssign sub_assign,
            Mul mul MulAssign mul_assign,
            Div div DivAssign div_assign,
            Rem rem RemAssign rem_assign
        );
    };
}

float8! {
    /// A float with 4 bits of exponent and 3 of mantissa, which is PyTorch's `float8_e4m3fn`. It
    /// reaches 448, and has no infinities.
    f8e4m3 = Format { mantissa_bits: 3, bias: 7, largest: 0x7e, has_infinity: false }
}

float8! {
    /// A float with 5 bits of exponent and 2 of mantissa, which is PyTorch's `float8_e5m2`. It
    /// reaches 57,344.
    f8e5m2 = Format { mantissa_bits: 2, bias: 15, largest: 0x7b, has_infinity: true }
}
