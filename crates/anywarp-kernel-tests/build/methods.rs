//! A case for each type and each family of its operators and methods.
//!
//! In an expression, `a`, `b` and `c` have the type `T`, and `n` is a `u32`.

use crate::{FLOATS, INTEGERS, from_word, to_word};

const OF_INTEGERS: &str =
    "a + b; a - b; a * b; a & b; a | b; a ^ b; !a; a << n; a >> n; a << b; a >> b;
    a.min(b); a.max(b); a.wrapping_neg(); a.wrapping_shl(n); a.wrapping_shr(n); a.pow(n % 70);
    a.saturating_add(b); a.saturating_sub(b); a.saturating_mul(b); a.overflowing_add(b).1;
    a.overflowing_sub(b).1; a.overflowing_mul(b).1; a.abs_diff(b); a.midpoint(b); a.count_ones();
    a.count_zeros(); a.leading_zeros(); a.leading_ones(); a.trailing_zeros(); a.trailing_ones();
    a.rotate_left(n); a.rotate_right(n); a.swap_bytes(); a.reverse_bits(); a.to_be_bytes()[0];
    T::from_be_bytes(a.to_le_bytes()); T::MIN; T::MAX; T::BITS; T::default(); size_of::<T>()";
const OF_SIGNED: &str =
    "-a; a.abs(); a.unsigned_abs(); a.signum(); a.is_positive(); a.is_negative();
    a.cast_unsigned(); a.wrapping_abs()";
const OF_UNSIGNED: &str = "a.is_power_of_two(); a.next_power_of_two(); a.is_multiple_of(b);
    a.cast_signed(); a.wrapping_add_signed(b.cast_signed()); a.div_ceil(b); a.next_multiple_of(b)";
/// Each can panic, and would then hide those after it.
const PARTIAL: &str =
    "a.wrapping_div(b) ^ a.wrapping_rem(b); a / b; a % b; a.div_euclid(b); a.rem_euclid(b);
    (a >> 1 & T::MAX).isqrt(); (a & T::MAX).isqrt(); a.ilog2(); a.clamp(b, c)";
pub(crate) const COMPARISONS: &str = "a == b; a != b; a < b; a <= b; a > b; a >= b";
const FLOAT_TESTS: &str =
    "a.is_nan(); a.is_finite(); a.is_infinite(); a.is_normal(); a.is_sign_negative();
    a.is_sign_positive(); a.to_bits(); (-a).to_bits(); a.copysign(b).to_bits()";
/// Adding zero hides the sign of a zero, which `min` and `max` leave open.
const OF_ALL_FLOATS: &str = "a + b; a - b; a * b; a / b; a % b; a * b + c; a.signum(); (a + T::ZERO).min(b + T::ZERO);
    (a + T::ZERO).max(b + T::ZERO); T::MIN; T::MAX; T::EPSILON; T::MIN_POSITIVE; a.cast::<i16>().cast::<T>()";
const OF_WIDE_FLOATS: &str =
    "a.abs(); a.sqrt(); a.recip(); a.mul_add(b, c); a.floor(); a.ceil(); a.trunc();
    a.round(); a.round_ties_even(); a.fract(); a.to_degrees(); a.to_radians(); a.rem_euclid(b);
    a.div_euclid(b); a.powi(n as i32 % 9); f16::from_f32(a as f32).to_f32() as T;
    bf16::from_f32(a as f32).to_f64() as T; a.clamp(b, c)";
const APPROXIMATE: &str =
    "exp exp2 exp_m1 ln ln_1p log2 log10 cbrt sin cos tan asin acos atan sinh cosh tanh";

pub(crate) fn exact() -> String {
    let casts = |ty: &str| {
        let integers = INTEGERS.map(|to| (to, format!("a as {to}")));
        let floats = FLOATS.map(|to| (to, format!("a as {to}")));
        case(
            &format!("{ty}_casts"),
            ty,
            integers.into_iter().chain(floats),
        )
    };
    let mut cases = case(
        "bool_operators",
        "bool",
        results("bool", &[COMPARISONS, "a & b; a | b; a ^ b; !a; a as i8"]),
    );
    for ty in INTEGERS {
        let by_sign = if ty.starts_with('i') {
            OF_SIGNED
        } else {
            OF_UNSIGNED
        };
        cases += &case(
            &format!("{ty}_methods"),
            ty,
            results(ty, &[OF_INTEGERS, COMPARISONS, by_sign]),
        );
        cases += &case(&format!("{ty}_partial"), ty, results(ty, &[PARTIAL]));
        cases += &casts(ty);
    }
    for ty in ["f16", "bf16", "f32", "f64"] {
        let wide = if FLOATS.contains(&ty) {
            OF_WIDE_FLOATS
        } else {
            "a.clamp(b, c)"
        };
        let all =
            results("bool", &[COMPARISONS, FLOAT_TESTS]).chain(results(ty, &[OF_ALL_FLOATS, wide]));
        cases += &case(&format!("{ty}_methods"), ty, all.collect::<Vec<_>>());
    }
    cases + &FLOATS.map(casts).concat()
}

/// The name starts with the type, and there is one result.
pub(crate) fn approximate() -> String {
    let unary = APPROXIMATE
        .split(' ')
        .map(|name| (name, format!("a.{name}()")));
    let binary = ["powf", "atan2", "hypot"].map(|name| (name, format!("a.{name}(b)")));
    // The host's own are no more than formulas, good only away from the ends of their domains.
    let inverse = [
        ("asinh", "(a % 1e30).asinh()"),
        ("acosh", "(a.abs() % 1e15 + 2.0).acosh()"),
        ("atanh", "(a.abs() % 1.0).atanh()"),
    ];
    let calls: Vec<_> = unary
        .chain(binary)
        .chain(inverse.map(|(name, call)| (name, call.to_owned())))
        .collect();
    let of_type = |ty: &'static str| {
        calls
            .iter()
            .map(move |(name, call)| case(&format!("{ty}_{name}"), ty, [(ty, call.clone())]))
    };
    FLOATS.into_iter().flat_map(of_type).collect()
}

pub(crate) fn results<'a>(
    ty: &'a str,
    lists: &[&'a str],
) -> impl Iterator<Item = (&'a str, String)> + use<'a> {
    let expressions: Vec<_> = lists.iter().flat_map(|list| list.split(';')).collect();
    expressions
        .into_iter()
        .map(move |expression| (ty, expression.trim().to_owned()))
}

pub(crate) fn case<'a>(
    name: &str,
    ty: &str,
    results: impl IntoIterator<Item = (&'a str, String)>,
) -> String {
    let [a, b, c] = ["x[0]", "x[1]", "x[2]"].map(|word| from_word(ty, word));
    let stores = results.into_iter().enumerate();
    let stores: String = stores
        .map(|(at, (ty, value))| format!("    out[{at}] = {};\n", to_word(ty, &value)))
        .collect();
    format!(
        "pub fn {name}(x: &[u64], out: &mut [u64]) {{
    type T = {ty};
let a = {a};
let b = {b};
let c = {c};
let n = x[3] as u32;
{stores}}}\n"
    )
}
