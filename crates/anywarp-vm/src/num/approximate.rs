//! The functions that a GPU only approximates, as branch-free series.
//!
//! They compile to vector instructions, and unlike the host's library give the same bits everywhere.

use std::f64::consts::{FRAC_1_PI, FRAC_1_SQRT_2, FRAC_PI_2, LOG2_E, PI};

use super::Float;
use super::fast::low_bits;

/// Adding this to a small `f32` leaves it rounded to an integer, in the low bits.
const F32_ROUNDER: f32 = (3 << 22) as f32;

/// Two to the power of `x`, within 2 ulp.
#[inline(always)]
pub(crate) fn exp2(x: f32) -> f32 {
    /// `ln(2)^k / k!` for k from 7 down to 0.
    const SERIES: [f32; 8] = [
        1.525_273_4e-5,
        1.540_353e-4,
        1.333_355_8e-3,
        9.618_129e-3,
        5.550_411e-2,
        0.240_226_5,
        std::f32::consts::LN_2,
        1.0,
    ];
    let clamped = x.clamp(-160.0, 130.0);
    let shifted = clamped + F32_ROUNDER;
    let fraction = clamped - (shifted - F32_ROUNDER);
    let mut power = SERIES[0];
    for &term in &SERIES[1..] {
        power = power.mul_add(fraction, term);
    }
    // Two factors, so that each is a normal number even if the result is not.
    let whole = shifted.to_bits().wrapping_sub(F32_ROUNDER.to_bits()) as i32;
    let scale = |exponent: i32| f32::from_bits((exponent.wrapping_add(127) as u32) << 23);
    (power * scale(whole >> 1) * scale(whole.wrapping_sub(whole >> 1))).canonical()
}

/// The logarithm to base two, within 1 ulp.
#[inline(always)]
pub(crate) fn log2(x: f32) -> f32 {
    /// That of `atanh(s) / s`, in `s^2`.
    const SERIES: [f64; 6] = [1.0 / 11.0, 1.0 / 9.0, 1.0 / 7.0, 1.0 / 5.0, 1.0 / 3.0, 1.0];
    // A double has no subnormal here. The mantissa is centred on 1, between two square roots.
    let bits = f64::from(x).to_bits();
    let exponent = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i64 >> 52;
    let mantissa = f64::from_bits(bits.wrapping_sub((exponent << 52) as u64));
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let fraction = 2.0 * LOG2_E * ratio * polynomial(SERIES, ratio * ratio);
    let finite = (f64::from(exponent as i32) + fraction) as f32;
    let positive = if x < f32::INFINITY { finite } else { x };
    let other = if x == 0.0 {
        f32::NEG_INFINITY
    } else {
        f32::NAN
    };
    if x > 0.0 { positive } else { other }.canonical()
}

/// The sine or the cosine, within 1 ulp for angles up to 2^40. A GPU is close only up to 100 pi.
#[inline(always)]
pub(crate) fn sine(x: f32, is_cosine: bool) -> f32 {
    /// What `PI` lacks.
    const PI_REST: f64 = 1.224_646_799_147_353_2e-16;
    /// That of `sin(r) / r`, in `r^2`.
    const SERIES: [f64; 7] = [
        1.0 / 6_227_020_800.0,
        -1.0 / 39_916_800.0,
        1.0 / 362_880.0,
        -1.0 / 5040.0,
        1.0 / 120.0,
        -1.0 / 6.0,
        1.0,
    ];
    let angle = f64::from(x.abs());
    let phase = if is_cosine { 0.5 } else { 0.0 };
    let half_turns = (angle * FRAC_1_PI + phase).round_ties_even();
    let back = phase - half_turns;
    let rest = back.mul_add(PI_REST, back.mul_add(PI, angle));
    let rest = rest.clamp(-FRAC_PI_2, FRAC_PI_2);
    let value = (rest * polynomial(SERIES, rest * rest)) as f32;
    let flips = low_bits(half_turns) ^ u32::from(!is_cosine & x.is_sign_negative());
    f32::from_bits(value.to_bits() ^ flips << 31).canonical()
}

/// The hyperbolic tangent, within 1 ulp, by Lambert's continued fraction.
#[inline(always)]
pub(crate) fn tanh(x: f32) -> f32 {
    const DEPTH: u8 = 16;
    // Past this the result rounds to 1.
    let x = f64::from(x.clamp(-10.0, 10.0));
    let mut above = f64::from(2 * DEPTH + 1);
    let mut below = 1.0;
    for level in (0..DEPTH).rev() {
        (above, below) = (f64::from(2 * level + 1) * above + x * x * below, above);
    }
    ((x * below / above) as f32).canonical()
}

/// The coefficients start from the highest power.
#[inline(always)]
fn polynomial<const N: usize>(coefficients: [f64; N], x: f64) -> f64 {
    let mut sum = coefficients[0];
    for coefficient in &coefficients[1..] {
        sum = sum * x + coefficient;
    }
    sum
}
