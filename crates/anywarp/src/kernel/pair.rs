//! Two floats of 16 bits in one register, on which one instruction does the work of two.

use std::fmt;
use std::ops::{Add, AddAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use super::parameter::Stored;
use super::private::Arguments;
use super::shape::Shape;
use super::{Atomic, Float, Parameter};

/// [`f16`](struct@f16) or [`bf16`].
pub trait Half: Float + Atomic + sealed::Sealed {}

impl Half for f16 {}
impl Half for bf16 {}

mod sealed {
    pub trait Sealed {
        /// What the compiler calls two of them.
        const PAIR_NAME: &str;
    }

    impl Sealed for half::f16 {
        const PAIR_NAME: &str = "f16x2";
    }

    impl Sealed for half::bf16 {
        const PAIR_NAME: &str = "bf16x2";
    }
}

/// Two halves, like CUDA's `__half2`. Each operation works on both, and rounds each result once.
///
/// It also works on the host, with the same results apart from a NaN's bits.
///
/// ```
/// use anywarp::prelude::*;
///
/// let x = bf16x2::from_f32(1.0, 2.0);
/// assert_eq!(x.mul_add(x, bf16x2::ONE).to_f32(), [2.0, 5.0]);
/// ```
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C, align(4))]
pub struct Half2<T: Half>([T; 2]);

/// Two [`f16`](struct@f16).
#[allow(non_camel_case_types)]
pub type f16x2 = Half2<f16>;

/// Two [`bf16`]. GPUs before sm_80 compute each of them in `f32`.
#[allow(non_camel_case_types)]
pub type bf16x2 = Half2<bf16>;

// SAFETY: `T` is `Pod`.
unsafe impl<T: Half> Zeroable for Half2<T> {}
// SAFETY: `T` is `Pod` and has two bytes, so two of them fill the struct with no padding.
unsafe impl<T: Half> Pod for Half2<T> {}

// SAFETY: it adds the one scalar that its shape names.
unsafe impl<T: Half> Parameter for Half2<T> {
    type HostArg = Self;
    const PARAMETER_SHAPE: Shape = Shape::scalar(T::PAIR_NAME);

    #[inline]
    fn push_argument(arg: Option<&mut Self>, args: &mut Arguments<'_>) {
        args.value(arg.copied().unwrap_or_default());
    }
}

// SAFETY: it is that scalar.
unsafe impl<T: Half> Stored for Half2<T> {
    const HOST_LAYOUT: Shape = Self::PARAMETER_SHAPE;
}

impl<T: Half> Half2<T> {
    /// Two zeros.
    pub const ZERO: Self = Self::splat(T::ZERO);
    /// Two ones.
    pub const ONE: Self = Self::splat(T::ONE);

    /// `low` comes first in memory, and is the low half of the bits.
    pub const fn new(low: T, high: T) -> Self {
        Self([low, high])
    }

    /// The same value twice.
    pub const fn splat(value: T) -> Self {
        Self([value; 2])
    }

    /// Rounds each value to the nearest.
    pub fn from_f32(low: f32, high: f32) -> Self {
        Self([low, high].map(super::Number::cast))
    }

    /// The pair with these bits, such as a register of a tensor core's fragment.
    pub fn from_bits(bits: u32) -> Self {
        bytemuck::cast(bits)
    }

    /// The low and the high half.
    pub const fn to_array(self) -> [T; 2] {
        self.0
    }

    /// The low and the high half, widened.
    pub fn to_f32(self) -> [f32; 2] {
        self.0.map(T::cast)
    }

    /// Its bits.
    pub fn to_bits(self) -> u32 {
        bytemuck::cast(self)
    }

    /// The magnitudes.
    pub fn abs(self) -> Self {
        Self::from_bits(self.to_bits() & !SIGNS)
    }

    /// `self * a + b`, with no rounding of the product.
    pub fn mul_add(self, a: Self, b: Self) -> Self {
        let [low, high] = [0, 1].map(|at| {
            let [x, a, b] = [self, a, b].map(|pair| pair.0[at].cast::<f64>());
            sum_rounded_to_odd(x * a, b)
        });
        Self::from_f32(low, high)
    }

    /// The lesser of each two. Of a number and a NaN it is the number, and -0 is less than 0.
    pub fn min(self, other: Self) -> Self {
        -(-self).max(-other)
    }

    /// The greater of each two. Of a number and a NaN it is the number, and 0 is greater than -0.
    pub fn max(self, other: Self) -> Self {
        self.each(other, |a, b| {
            let [x, y] = [a, b].map(T::cast::<f32>);
            let is_b = x.is_nan() || (!y.is_nan() && x.total_cmp(&y).is_lt());
            if is_b { b } else { a }
        })
    }

    fn each(self, other: Self, apply: impl Fn(T, T) -> T) -> Self {
        Self([0, 1].map(|at| apply(self.0[at], other.0[at])))
    }
}

const SIGNS: u32 = 0x8000_8000;

/// An inexact sum becomes its neighbour with an odd last bit. Rounding that to a half then gives
/// what rounding the exact sum would.
fn sum_rounded_to_odd(a: f64, b: f64) -> f32 {
    // Knuth's two-sum.
    let sum = a + b;
    let part_of_b = sum - a;
    let error = (a - (sum - part_of_b)) + (b - part_of_b);

    let nearest = sum as f32;
    let rest = (sum - f64::from(nearest)) + error;
    match nearest.to_bits() % 2 {
        0 if rest > 0.0 => nearest.next_up(),
        0 if rest < 0.0 => nearest.next_down(),
        _ => nearest,
    }
}

impl<T: Half> Neg for Half2<T> {
    type Output = Self;

    fn neg(self) -> Self {
        Self::from_bits(self.to_bits() ^ SIGNS)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $assign_trait:ident $assign:ident),*) => {$(
        impl<T: Half> $trait for Half2<T> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.each(other, T::$method)
            }
        }

        impl<T: Half> $assign_trait for Half2<T> {
            fn $assign(&mut self, other: Self) {
                *self = self.$method(other);
            }
        }
    )*};
}

operators!(
    Add add AddAssign add_assign,
    Sub sub SubAssign sub_assign,
    Mul mul MulAssign mul_assign
);

impl<T: Half> fmt::Debug for Half2<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
