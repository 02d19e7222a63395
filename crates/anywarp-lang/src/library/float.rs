//! Methods that `f32` and `f64` share. All but `powi` and `log` give exactly what the host does.

pub fn sqrt<T>(x: T) -> T {
    ptx!("sqrt.rn.{type}", x)
}

pub fn mul_add<T>(a: T, b: T, c: T) -> T {
    ptx!("fma.rn.{type}", a, b, c)
}

pub fn recip<T>(x: T) -> T {
    1.0 / x
}

pub fn floor<T>(x: T) -> T {
    ptx!("cvt.rmi.{type}.{type}", x)
}

pub fn ceil<T>(x: T) -> T {
    ptx!("cvt.rpi.{type}.{type}", x)
}

pub fn trunc<T>(x: T) -> T {
    ptx!("cvt.rzi.{type}.{type}", x)
}

pub fn round_ties_even<T>(x: T) -> T {
    ptx!("cvt.rni.{type}.{type}", x)
}

/// Adding a half with rounding towards zero never carries a smaller fraction over.
pub fn round<T>(x: T) -> T {
    let half: T = 0.5;
    trunc(ptx!("add.rz.{type}", x, half.copysign(x)))
}

pub fn fract<T>(x: T) -> T {
    x - x.trunc()
}

pub fn is_subnormal<T>(x: T) -> bool {
    (x != 0.0) & (x.abs() < T::MIN_POSITIVE)
}

pub fn to_degrees<T>(x: T) -> T {
    x * 57.295779513082320876798
}

pub fn to_radians<T>(x: T) -> T {
    x * (3.141592653589793238462 / 180.0)
}

pub fn rem_euclid<T>(a: T, b: T) -> T {
    let rest = a % b;
    select(rest < 0.0, rest + b.abs(), rest)
}

pub fn div_euclid<T>(a: T, b: T) -> T {
    let quotient = (a / b).trunc();
    select(a % b < 0.0, quotient - select(b > 0.0, 1.0, -1.0), quotient)
}

/// `a % b`, by long division in digits of 20 bits. Every step is exact.
fn remainder<T>(a: T, b: T) -> T {
    let mut rest = a.abs();
    let least = b.abs();
    if rest < least {
        return a;
    }
    if !(rest.is_finite() & (least > 0.0)) {
        return T::NAN;
    }
    let mut divisor = least;
    while divisor * 1048576.0 < rest {
        divisor *= 1048576.0;
    }
    loop {
        let quotient: T = ptx!("div.rz.{type}", rest, divisor);
        rest = (-quotient.trunc()).mul_add(divisor, rest);
        if divisor == least {
            return rest.copysign(a);
        }
        divisor *= 1.0 / 1048576.0;
    }
}

/// The host's order of multiplications.
pub fn powi<T>(mut base: T, exponent: i32) -> T {
    let mut result: T = 1.0;
    let mut remaining: u32 = exponent.unsigned_abs();
    while remaining > 0 {
        result = select(remaining % 2 == 1, result * base, result);
        base *= base;
        remaining /= 2;
    }
    select(exponent < 0, 1.0 / result, result)
}

pub fn log<T>(x: T, base: T) -> T {
    x.ln() / base.ln()
}

pub fn sin<T>(x: T) -> T {
    let (quadrant, angle) = x.abs().quadrant();
    let magnitude = select(quadrant % 2 == 0, angle.small_sin(), angle.small_cos());
    select(
        (quadrant & 2 == 0) == x.is_sign_positive(),
        magnitude,
        -magnitude,
    )
}

pub fn cos<T>(x: T) -> T {
    let (quadrant, angle) = x.abs().quadrant();
    let magnitude = select(quadrant % 2 == 0, angle.small_cos(), angle.small_sin());
    select((quadrant + 1) & 2 == 0, magnitude, -magnitude)
}

pub fn sin_cos<T>(x: T) -> (T, T) {
    (x.sin(), x.cos())
}

pub fn tan<T>(x: T) -> T {
    let (quadrant, angle) = x.abs().quadrant();
    let sine = angle.small_sin();
    let cosine = angle.small_cos();
    let even = quadrant % 2 == 0;
    let magnitude = select(even, sine, -cosine) / select(even, cosine, sine);
    select(x.is_sign_positive(), magnitude, -magnitude)
}

/// Horner's rule, with the constant term first.
fn polynomial<const N: usize, T>(x: T, coefficients: [T; N]) -> T {
    let mut sum = coefficients[N - 1];
    for &coefficient in coefficients.iter().rev().skip(1) {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// The sum of `x^k / (first + 2k)` for `k` below `N`, which `ln` and `atan` both come to.
fn odd_series<const N: usize, T>(x: T, first: T) -> T {
    let mut coefficients = [first; N];
    for k in 0..N {
        coefficients[k] = 1.0 / (first + (2 * k) as T);
    }
    x.polynomial(coefficients)
}

/// The sum of `x^k / (first + step * k)!` for `k` below `N`.
fn factorial_series<const N: usize, T>(x: T, first: u64, step: u64) -> T {
    let mut coefficients = [x; N];
    let mut factorial = 1u64;
    let mut factor = 0;
    for k in 0..N {
        while factor < first + step * k as u64 {
            factor += 1;
            factorial *= factor;
        }
        coefficients[k] = (1.0 / factorial as f64) as T;
    }
    x.polynomial(coefficients)
}

/// Picks the logarithm of zero, infinity, a negative number or NaN over `ordinary`.
fn special_logarithm<T>(x: T, ordinary: T) -> T {
    let special = select(x == 0.0, T::NEG_INFINITY, select(x > 0.0, x, T::NAN));
    select((x > 0.0) & (x < T::INFINITY), ordinary, special)
}
