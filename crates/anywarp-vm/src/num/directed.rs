//! Rounding towards zero, down or up, with the host's arithmetic.
//!
//! Rust assumes that the host rounds to nearest. So each operation is done that way, and the sign of
//! its error is then found exactly. That says whether to step to the neighbouring float.

use super::fast::{fused_with_error, two_sum};
use super::{Float, Format, Real, Rounding};

/// A float whose operations can round in a direction.
pub(crate) trait Directed: Float {
    /// `self * factor + addend`.
    fn fused_directed(self, factor: Self, addend: Self, rounding: Rounding) -> Self;
    fn divide_directed(self, divisor: Self, rounding: Rounding) -> Self;
    fn root_directed(self, rounding: Rounding) -> Self;
}

/// What to add to the bits of a result that was rounded to nearest. `error` has the sign of what that
/// left out, or is NaN if the result is exact because an operand is infinite.
#[inline(always)]
fn step(is_negative: bool, error: f64, rounding: Rounding) -> i32 {
    let excess = if is_negative { -error } else { error };
    let truncates = (rounding == Rounding::Zero) | ((rounding == Rounding::Up) == is_negative);
    i32::from(!truncates & (excess > 0.0)) - i32::from(truncates & (excess < 0.0))
}

#[inline(always)]
fn adjust_single(nearest: f32, error: f64, rounding: Rounding) -> f32 {
    let step = step(nearest.is_sign_negative(), error, rounding);
    f32::from_bits(nearest.to_bits().wrapping_add_signed(step)).canonical()
}

#[inline(always)]
fn adjust_double(nearest: f64, error: f64, rounding: Rounding) -> f64 {
    let step = step(nearest.is_sign_negative(), error, rounding);
    f64::from_bits(nearest.to_bits().wrapping_add_signed(step.into())).canonical()
}

/// Rounds a double to an `f32`.
#[inline(always)]
pub(crate) fn narrow(value: f64, rounding: Rounding) -> f32 {
    let nearest = value as f32;
    adjust_single(nearest, value - f64::from(nearest), rounding)
}

/// `a * b + c` rounded down, if the product is from 0 to `c`, and `c` is from 1 to 2^126.
///
/// The nearest result is then within a factor of two of `c`, so their difference is exact, and a
/// second fused multiply-add gives the sign of the error with no need for doubles.
#[inline(always)]
pub(crate) fn fused_down_small_product(a: f32, b: f32, c: f32) -> f32 {
    let nearest = a.mul_add(b, c);
    let error = a.mul_add(b, c - nearest);
    f32::from_bits(nearest.to_bits().wrapping_sub((error < 0.0).into()))
}

/// The sign by which a sum is mirrored, and the rounding that it then needs. Rounding down is the
/// mirror image of rounding up, even in the sign of an exact zero.
#[inline(always)]
fn mirror(rounding: Rounding) -> (f32, Rounding) {
    match rounding {
        Rounding::Down => (-1.0, Rounding::Up),
        other => (1.0, other),
    }
}

/// A double holds the product of two of these exactly, so their errors are easy to find.
impl Directed for f32 {
    #[inline(always)]
    fn fused_directed(self, factor: Self, addend: Self, rounding: Rounding) -> Self {
        let (sign, rounding) = mirror(rounding);
        let (nearest, error) = fused_with_error(sign * self, factor, sign * addend);
        (sign * adjust_single(nearest, error, rounding)).canonical()
    }

    #[inline(always)]
    fn divide_directed(self, divisor: Self, rounding: Rounding) -> Self {
        let nearest = self / divisor;
        let remainder = f64::from(self) - f64::from(nearest) * f64::from(divisor);
        adjust_single(nearest, remainder * f64::from(divisor), rounding)
    }

    #[inline(always)]
    fn root_directed(self, rounding: Rounding) -> Self {
        let nearest = self.root();
        let square = f64::from(nearest) * f64::from(nearest);
        adjust_single(nearest, f64::from(self) - square, rounding)
    }
}

/// A fused multiply-add finds the errors of these, unless something overflows or underflows. Operands
/// that could make it do so are left to software.
impl Directed for f64 {
    #[inline(always)]
    fn fused_directed(self, factor: Self, addend: Self, rounding: Rounding) -> Self {
        if !(is_moderate(self) & is_moderate(factor) & is_moderate(addend)) {
            return in_software([self, factor, addend], rounding, |[a, b, c], rounding| {
                a.multiply(b).add(c, rounding)
            });
        }
        let (sign, rounding) = mirror(rounding);
        let sign = Self::from(sign);
        let multiplier = sign * self;
        let addend = sign * addend;
        // The error of a fused multiply-add, by the method of Boldo and Muller.
        let nearest = multiplier.mul_add(factor, addend);
        let product = multiplier * factor;
        let (low, lowest) = two_sum(addend, multiplier.mul_add(factor, -product));
        let (high, middle) = two_sum(product, low);
        sign * adjust_double(nearest, high - nearest + middle + lowest, rounding)
    }

    #[inline(always)]
    fn divide_directed(self, divisor: Self, rounding: Rounding) -> Self {
        if !(is_moderate(self) & is_moderate(divisor)) {
            return in_software([self, divisor, 0.0], rounding, |[a, b, _], _| a.divide(b));
        }
        let nearest = self / divisor;
        adjust_double(nearest, nearest.mul_add(-divisor, self) * divisor, rounding)
    }

    #[inline(always)]
    fn root_directed(self, rounding: Rounding) -> Self {
        if !is_moderate(self) {
            return in_software([self, 0.0, 0.0], rounding, |[a, ..], _| a.sqrt());
        }
        let nearest = self.root();
        adjust_double(nearest, nearest.mul_add(-nearest, self), rounding)
    }
}

#[inline(always)]
fn is_moderate(value: f64) -> bool {
    (value == 0.0) | (1e-120..1e120).contains(&value.abs())
}

#[cold]
fn in_software(
    operands: [f64; 3],
    rounding: Rounding,
    operation: fn([Real; 3], Rounding) -> Real,
) -> f64 {
    let operands = operands.map(|value| Format::F64.decode(value.to_bits()));
    f64::from_bits(Format::F64.encode(operation(operands, rounding), rounding))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::num::fast;

    /// Floats of every size, often near 1 or with few bits, so that results are exact or cancel.
    fn random_bits(random: &mut Rng, format: Format) -> u64 {
        let bits = random.u64(..) >> (64 - format.bits());
        let bits = bits & !0 << random.u32(..format.bits());
        match random.u8(..4) {
            0 => bits,
            1 => bits & format.sign() | (format.one() + random.u64(..8) - 4),
            _ => bits & format.sign() | format.one() ^ format.magnitude(bits) >> 6,
        }
    }

    fn agrees<T: Directed>(format: Format, from_bits: fn(u64) -> T, to_bits: fn(T) -> u64) {
        let mut random = Rng::with_seed(1);
        for round in 0..200_000 {
            let rounding = [Rounding::Zero, Rounding::Down, Rounding::Up][round % 3];
            let mut bits = [(); 3].map(|()| random_bits(&mut random, format));
            if random.bool() {
                bits[2] = to_bits(from_bits(bits[0]) * from_bits(bits[1])) ^ format.sign();
            }
            let [a, b, c] = bits.map(from_bits);
            let [x, y, z] = bits.map(|bits| format.decode(bits));
            let found = [
                a.fused_directed(b, c, rounding),
                a.divide_directed(b, rounding),
                a.root_directed(rounding),
            ];
            let exact = [x.multiply(y).add(z, rounding), x.divide(y), x.sqrt()];
            let expected = exact.map(|value| format.encode(value, rounding));
            assert_eq!(found.map(to_bits), expected, "{bits:x?} {rounding:?}");
        }
    }

    #[test]
    fn singles_agree_with_software() {
        let from_bits = |bits| f32::from_bits(bits as u32);
        agrees(Format::F32, from_bits, |value| value.to_bits().into());
    }

    #[test]
    fn a_small_product_rounds_down_as_any_other() {
        let mut random = Rng::with_seed(2);
        for _ in 0..200_000 {
            let a = fast::saturate(f32::from_bits(random_bits(&mut random, Format::F32) as u32));
            let c = (1.0 + random.f32()) * 2f32.powi(random.i32(0..40));
            let b = (c * random.f32()).round().min(c);
            assert_eq!(
                fused_down_small_product(a, b, c).to_bits(),
                a.fused_directed(b, c, Rounding::Down).to_bits(),
                "{a} * {b} + {c}"
            );
        }
    }

    #[test]
    fn doubles_agree_with_software() {
        agrees(Format::F64, f64::from_bits, f64::to_bits);
    }
}
