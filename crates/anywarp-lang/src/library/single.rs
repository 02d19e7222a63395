//! Elementary functions of `f32`, within a few ulp everywhere. The rarer ones go through `f64`.

/// Adding this leaves a biased exponent in the low bits.
const SHIFT: f32 = 12582912.0 + 127.0;

/// What `LOG2_E` lacks.
const LOG2_E_LOW: f32 = 1.925963e-8;

/// Splits `x * log2(e)` into a power of two and a rest that the hardware's `ex2` does well.
pub fn exp(x: f32) -> f32 {
    let shifted = x
        .mul_add(f32::consts::LOG2_E, SHIFT)
        .max(SHIFT - 126.0)
        .min(SHIFT + 127.0);
    let rest = x.mul_add(LOG2_E_LOW, x.mul_add(f32::consts::LOG2_E, SHIFT - shifted));
    exp2_approx(rest) * f32::from_bits(shifted.to_bits() << 23)
}

pub fn exp2(x: f32) -> f32 {
    ptx!("ex2.approx.f32", x)
}

pub fn ln(x: f32) -> f32 {
    let (exponent, rest) = split_logarithm(x);
    x.special_logarithm(exponent.mul_add(f32::consts::LN_2, rest))
}

pub fn log2(x: f32) -> f32 {
    let (exponent, rest) = split_logarithm(x);
    x.special_logarithm(rest.mul_add(f32::consts::LOG2_E, exponent))
}

/// For `x = 2^e * m` with `m` near 1, gives `e` and `ln(m)`, which is `2 * atanh(s)`.
fn split_logarithm(x: f32) -> (f32, f32) {
    let is_tiny = x < f32::MIN_POSITIVE;
    let bits = select(is_tiny, x * 8388608.0, x).to_bits() as i32;
    let exponent = (bits - f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let f = f32::from_bits((bits - (exponent << 23)) as u32) - 1.0;
    let s = f * recip_approx(f + 2.0);
    // `2s` is `f - s * f`, so the error in `s` counts only in the second order.
    let correction = (2.0 * s * s).mul_add((s * s).odd_series::<4>(3.0), -f);
    (
        (exponent - select(is_tiny, 23, 0)) as f32,
        s.mul_add(correction, f),
    )
}

/// Below 1 the exponential form cancels, and Lambert's continued fraction takes over.
pub fn tanh(x: f32) -> f32 {
    let magnitude = x.abs();
    let square = x * x;
    let growth = exp2_approx(magnitude * (2.0 * f32::consts::LOG2_E));
    let large = recip_approx(growth + 1.0).mul_add(-2.0, 1.0);
    let numerator = square * square.polynomial([-45045.0, -2772.0, -27.0]);
    let denominator = square.polynomial([135135.0, 62370.0, 3150.0, 28.0]);
    let small = magnitude.mul_add(numerator * recip_approx(denominator), magnitude);
    select(magnitude < 1.0, small, large).copysign(x)
}

/// How many right angles a positive angle is nearest to, and what is left.
fn quadrant(x: f32) -> (u32, f32) {
    if x > 65536.0 {
        let (quadrant, angle) = (x as f64).quadrant();
        return (quadrant, angle as f32);
    }
    let turns = (x * f32::consts::FRAC_2_PI).round_ties_even();
    let mut angle = x;
    for part in [f32::consts::FRAC_PI_2, -4.371139e-8, -1.7151245e-15] {
        angle = turns.mul_add(-part, angle);
    }
    (turns as u32, angle)
}

fn small_sin(x: f32) -> f32 {
    x * (x * -x).factorial_series::<5>(1, 2)
}

fn small_cos(x: f32) -> f32 {
    (x * -x).factorial_series::<6>(0, 2)
}

pub fn exp_m1(x: f32) -> f32 {
    (x as f64).exp_m1() as f32
}

pub fn ln_1p(x: f32) -> f32 {
    (x as f64).ln_1p() as f32
}

pub fn log10(x: f32) -> f32 {
    (x as f64).log10() as f32
}

pub fn cbrt(x: f32) -> f32 {
    (x as f64).cbrt() as f32
}

pub fn asin(x: f32) -> f32 {
    (x as f64).asin() as f32
}

pub fn acos(x: f32) -> f32 {
    (x as f64).acos() as f32
}

pub fn atan(x: f32) -> f32 {
    (x as f64).atan() as f32
}

pub fn sinh(x: f32) -> f32 {
    (x as f64).sinh() as f32
}

pub fn cosh(x: f32) -> f32 {
    (x as f64).cosh() as f32
}

pub fn asinh(x: f32) -> f32 {
    (x as f64).asinh() as f32
}

pub fn acosh(x: f32) -> f32 {
    (x as f64).acosh() as f32
}

pub fn atanh(x: f32) -> f32 {
    (x as f64).atanh() as f32
}

pub fn powf(a: f32, b: f32) -> f32 {
    (a as f64).powf(b as f64) as f32
}

pub fn atan2(a: f32, b: f32) -> f32 {
    (a as f64).atan2(b as f64) as f32
}

pub fn hypot(a: f32, b: f32) -> f32 {
    (a as f64).hypot(b as f64) as f32
}
