//! The float types that the host's own arithmetic stands in for.

use crate::exec::compute::Scalar;
use crate::num::{Float, fast};

/// How lanes enter and leave the host's arithmetic.
pub(super) trait Host: Scalar {
    type Value: Float;

    fn get(self) -> Self::Value;
    fn new(value: Self::Value) -> Self;

    /// The result of an operation that may underflow, which takes a factor to scale it by.
    #[inline(always)]
    fn rounded(operation: impl Fn(Self::Value) -> Self::Value) -> Self {
        Self::new(operation(1.0.into()))
    }
}

impl<T: Float + Scalar> Host for T {
    type Value = T;

    #[inline(always)]
    fn get(self) -> T {
        self
    }

    #[inline(always)]
    fn new(value: T) -> T {
        value.canonical()
    }
}

/// An `f32` under `.ftz`.
#[derive(Clone, Copy)]
pub(super) struct Flushed(f32);

impl Scalar for Flushed {
    type Lane = u32;

    #[inline(always)]
    fn from_lane(lane: u32) -> Self {
        Self(f32::from_bits(lane))
    }

    #[inline(always)]
    fn to_lane(self) -> u32 {
        self.0.to_bits()
    }
}

impl Host for Flushed {
    type Value = f32;

    #[inline(always)]
    fn get(self) -> f32 {
        fast::flush(self.0)
    }

    #[inline(always)]
    fn new(value: f32) -> Self {
        Self(fast::flush(value.canonical()))
    }

    /// See [`Format::encode_flushing`].
    #[inline(always)]
    fn rounded(operation: impl Fn(f32) -> f32) -> Self {
        let result = operation(1.0);
        let doubled = operation(2.0);
        Self::new(if doubled.abs() < 2.0 * f32::MIN_POSITIVE {
            0f32.copysign(result)
        } else {
            result
        })
    }
}
