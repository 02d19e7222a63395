//! Elementary functions of `f64`, within a few ulp everywhere, from Taylor series after reduction.
//!
//! A pair `(high, low)` stands for its exact sum.

/// The binary digits of 2/π, after one word of zeros.
const TWO_OVER_PI: [u64; 21] = [
    0x0000000000000000,
    0xa2f9836e4e441529,
    0xfc2757d1f534ddc0,
    0xdb6295993c439041,
    0xfe5163abdebbc561,
    0xb7246e3a424dd2e0,
    0x06492eea09d1921c,
    0xfe1deb1cb129a73e,
    0xe88235f52ebb4484,
    0xe99c7026b45f7e41,
    0x3991d639835339f4,
    0x9c845f8bbdf9283b,
    0x1ff897ffde05980f,
    0xef2f118b5a0a6d1f,
    0x6d367ecf27cb09b7,
    0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b,
    0x3d0739f78a5292ea,
    0x6bfb5fb11f8d5d08,
    0x56033046fc7b6bab,
    0xf0cfbc209af4361d,
];

/// Short enough that its product with any exponent is exact.
const LN_2_HIGH: f64 = f64::from_bits(f64::consts::LN_2.to_bits() >> 32 << 32);

const LN_2_LOW: f64 = (f64::consts::LN_2 - LN_2_HIGH) + 2.3190468138462996e-17;

pub fn exp(x: f64) -> f64 {
    exp_of_pair(x, 0.0)
}

fn exp_of_pair(high: f64, low: f64) -> f64 {
    let (exponent, fraction) = split_exponential(
        high.clamp(-750.0, 750.0),
        select(high.abs() < 750.0, low, 0.0),
    );
    scale(fraction + 1.0, exponent)
}

/// Gives `n` and `f` such that the exponential is `2^n * (1 + f)`.
fn split_exponential(high: f64, low: f64) -> (i32, f64) {
    let exponent = (high * f64::consts::LOG2_E).round_ties_even();
    let rest = exponent.mul_add(-LN_2_HIGH, high) + exponent.mul_add(-LN_2_LOW, low);
    (exponent as i32, small_exp_m1(rest))
}

fn small_exp_m1(x: f64) -> f64 {
    (x * x).mul_add(x.factorial_series::<12>(2, 1), x)
}

/// `x * 2^exponent`, in two steps so that neither power is out of range.
fn scale(x: f64, exponent: i32) -> f64 {
    x * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1))
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

pub fn exp2(x: f64) -> f64 {
    let x = x.clamp(-1100.0, 1100.0);
    let exponent = x.round_ties_even();
    scale(
        small_exp_m1((x - exponent) * f64::consts::LN_2) + 1.0,
        exponent as i32,
    )
}

pub fn exp_m1(x: f64) -> f64 {
    let (exponent, fraction) = split_exponential(x.clamp(-50.0, 750.0), 0.0);
    let power = power_of_two(exponent);
    let moderate = power.mul_add(fraction, power - 1.0).copysign(x);
    select(x > 50.0, scale(fraction + 1.0, exponent), moderate)
}

/// The sum of two numbers, as a pair.
fn exact_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

fn pair_product((a, a_low): (f64, f64), (b, b_low): (f64, f64)) -> (f64, f64) {
    let product = a * b;
    (
        product,
        a.mul_add(b_low, a_low.mul_add(b, a.mul_add(b, -product))),
    )
}

/// The logarithm of a positive, finite number, to about 64 bits, which `powf` needs.
///
/// For `x = 2^e * m` with `m` near 1, `ln(m)` is `2 * atanh(s)` with `s = (m - 1) / (m + 1)`.
fn ln_as_pair(x: f64) -> (f64, f64) {
    let is_tiny = x < f64::MIN_POSITIVE;
    let bits = select(is_tiny, x * power_of_two(52), x).to_bits() as i64;
    let exponent = (bits - f64::consts::FRAC_1_SQRT_2.to_bits() as i64) >> 52;
    let m = f64::from_bits((bits - (exponent << 52)) as u64);
    let exponent = (exponent - select(is_tiny, 52, 0)) as f64;

    let (divisor, divisor_low) = exact_sum(m, 1.0);
    let inverse = 1.0 / divisor;
    let high = (m - 1.0) * inverse;
    let s = (
        high,
        (-high).mul_add(divisor_low, (-high).mul_add(divisor, m - 1.0)) * inverse,
    );
    let square = pair_product(s, s);
    let (series, series_low) = exact_sum(1.0 / 3.0, square.0 * square.0.odd_series::<11>(5.0));
    let tail = pair_product(
        pair_product(square, s),
        (series, series_low + 1.850371707708594e-17),
    );

    let (atanh, atanh_low) = exact_sum(s.0, tail.0);
    let (sum, sum_low) = exact_sum(exponent * LN_2_HIGH, 2.0 * atanh);
    exact_sum(
        sum,
        exponent.mul_add(LN_2_LOW, 2.0 * (atanh_low + s.1 + tail.1) + sum_low),
    )
}

pub fn ln(x: f64) -> f64 {
    x.special_logarithm(ln_as_pair(x).0)
}

pub fn log2(x: f64) -> f64 {
    let (high, low) = pair_product(ln_as_pair(x), (f64::consts::LOG2_E, 2.0355273740931033e-17));
    x.special_logarithm(high + low)
}

pub fn log10(x: f64) -> f64 {
    let (high, low) = pair_product(ln_as_pair(x), (f64::consts::LOG10_E, 1.098319650216765e-17));
    x.special_logarithm(high + low)
}

pub fn ln_1p(x: f64) -> f64 {
    let (sum, lost) = exact_sum(1.0, x);
    let (high, low) = ln_as_pair(sum);
    sum.special_logarithm(high + (low + lost / sum)).copysign(x)
}

pub fn powf(x: f64, y: f64) -> f64 {
    let (high, low) = ln_as_pair(x.abs());
    let (high, low) = pair_product((x.abs().special_logarithm(high), low), (y, 0.0));
    let magnitude = select((y == 0.0) | (x.abs() == 1.0), 1.0, exp_of_pair(high, low));
    let is_whole = y == y.trunc();
    let is_odd = is_whole & (y * 0.5 != (y * 0.5).trunc());
    let is_complex = (x < 0.0) & x.is_finite() & !is_whole;
    select(
        is_complex,
        f64::NAN,
        select(is_odd, magnitude.copysign(x), magnitude),
    )
}

pub fn cbrt(x: f64) -> f64 {
    let estimate = (x.abs().ln() / 3.0).exp().copysign(x);
    let refined = estimate - (estimate - x / (estimate * estimate)) / 3.0;
    select((x != 0.0) & x.is_finite(), refined, x)
}

pub fn hypot(a: f64, b: f64) -> f64 {
    let larger = a.abs().max(b.abs());
    let exponent = select(larger > 1e150, -600, select(larger < 1e-150, 600, 0));
    let x = a * power_of_two(exponent);
    let y = b * power_of_two(exponent);
    select(
        larger.is_infinite(),
        larger,
        x.mul_add(x, y * y).sqrt() * power_of_two(-exponent),
    )
}

pub fn tanh(x: f64) -> f64 {
    let growth = (2.0 * x.abs().clamp(0.0, 25.0)).exp_m1();
    (growth / (growth + 2.0)).copysign(x)
}

pub fn sinh(x: f64) -> f64 {
    if x.abs() > 700.0 {
        return x.cosh().copysign(x);
    }
    let growth = x.abs().exp_m1();
    (0.5 * (growth + growth / (growth + 1.0))).copysign(x)
}

pub fn cosh(x: f64) -> f64 {
    let (exponent, fraction) = split_exponential(x.abs().clamp(0.0, 750.0), 0.0);
    let half = scale(fraction + 1.0, exponent - 1);
    half + 0.25 / half
}

pub fn asinh(x: f64) -> f64 {
    let magnitude = x.abs();
    if magnitude > 1e9 {
        return (magnitude.ln() + f64::consts::LN_2).copysign(x);
    }
    (magnitude + x * x / (1.0 + x.mul_add(x, 1.0).sqrt()))
        .ln_1p()
        .copysign(x)
}

pub fn acosh(x: f64) -> f64 {
    if x > 1e9 {
        return x.ln() + f64::consts::LN_2;
    }
    select(
        x < 1.0,
        f64::NAN,
        (x - 1.0 + x.mul_add(x, -1.0).sqrt()).ln_1p(),
    )
}

pub fn atanh(x: f64) -> f64 {
    (0.5 * (2.0 * x.abs() / (1.0 - x.abs())).ln_1p()).copysign(x)
}

/// How many right angles a positive angle is nearest to, and what is left.
fn quadrant(x: f64) -> (u32, f64) {
    if (x > 1e12) & x.is_finite() {
        return huge_quadrant(x);
    }
    let turns = (x * f64::consts::FRAC_2_PI).round_ties_even();
    let mut angle = x;
    for part in [
        f64::consts::FRAC_PI_2,
        6.123233995736766e-17,
        -1.4973849048591698e-33,
    ] {
        angle = turns.mul_add(-part, angle);
    }
    (turns as u64 as u32, angle)
}

/// Payne and Hanek's reduction: of 2/π, only 192 digits bear on the product modulo 4.
fn huge_quadrant(x: f64) -> (u32, f64) {
    let significand = x.to_bits() & ((1 << 52) - 1) | 1 << 52;
    let first_digit = (x.to_bits() >> 52) as u32 - 1013;
    let mut digits = [0u64; 3];
    for i in 0..3 {
        let word = minimum(first_digit / 64, 17) as usize + i;
        let shift = first_digit % 64;
        digits[i] = TWO_OVER_PI[word] << shift | TWO_OVER_PI[word + 1] >> 1 >> (63 - shift);
    }
    let (low, carry) =
        (significand * digits[1]).overflowing_add(ptx!("mul.hi.u64", significand, digits[2]));
    let high: u64 = ptx!("mul.hi.u64", significand, digits[1]);
    let high = high + significand * digits[0] + carry as u64;

    // A fraction of a half or more is measured back from the next right angle.
    let rounds_up = high >> 61 & 1 == 1;
    let flip = select(rounds_up, u64::MAX, 0);
    let fraction =
        ((high << 2 | low >> 62) ^ flip) as f64 + ((low << 2) ^ flip) as f64 * power_of_two(-64);
    let angle = fraction * (f64::consts::FRAC_PI_2 * power_of_two(-64));
    (
        (high >> 62) as u32 + rounds_up as u32,
        select(rounds_up, -angle, angle),
    )
}

fn small_sin(x: f64) -> f64 {
    x * (x * -x).factorial_series::<9>(1, 2)
}

fn small_cos(x: f64) -> f64 {
    (x * -x).factorial_series::<9>(0, 2)
}

pub fn atan2(y: f64, x: f64) -> f64 {
    let rise = y.abs();
    let run = x.abs();
    let is_steep = rise > run;
    let ratio = select(is_steep, run, rise) / select(is_steep, rise, run);
    let ratio = select(rise == run, select(rise == 0.0, 0.0, 1.0), ratio);
    // Turning by 45 degrees brings the ratio under 0.42, where the series is quick.
    let is_turned = ratio > f64::consts::SQRT_2 - 1.0;
    let t = select(is_turned, (ratio - 1.0) / (ratio + 1.0), ratio);
    let angle = t.mul_add(
        (t * -t).odd_series::<21>(1.0),
        select(is_turned, f64::consts::FRAC_PI_4, 0.0),
    );
    let angle = select(is_steep, f64::consts::FRAC_PI_2 - angle, angle);
    select(x.is_sign_negative(), f64::consts::PI - angle, angle).copysign(y)
}

pub fn atan(x: f64) -> f64 {
    x.atan2(1.0)
}

pub fn asin(x: f64) -> f64 {
    x.atan2((-x).mul_add(x, 1.0).sqrt())
}

pub fn acos(x: f64) -> f64 {
    (-x).mul_add(x, 1.0).sqrt().atan2(x)
}
