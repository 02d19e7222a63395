//! Cases for the floats of 8 bits, for pairs of halves, and for bytes that change their type.

use std::fmt::Write;
use std::ops::Range;

use fastrand::Rng;

use crate::methods::{COMPARISONS, case, results};

const OF_FP8: &str = "a + b; a - b; a * b; a / b; -a; T::MIN; T::MAX; T::ONE; T::NAN;
    T::from_f32(f32::from_bits(n)); n.cast::<T>(); T::from_f32(0.3); T::from_f32(-1e9);
    a.cast::<f16>().cast::<T>(); a.cast::<bf16>().cast::<T>(); a.cast::<i8>().cast::<T>();
    a.cast::<f8e4m3>().cast::<T>(); a.cast::<f8e5m2>().cast::<T>(); f8e4m3::MAX.cast::<T>()";
/// Adding zero quiets a signalling NaN.
const OF_PAIRS: &str =
    "a + b; a - b; a * b; a * b + c; a.mul_add(b, c); a.mul_add(b, -(a * b)); -a;
    a.abs(); (a * T::ONE).min(b * T::ONE); (a * T::ONE).max(b * T::ONE); T::ZERO.min(-T::ZERO);
    T::splat(a.to_array()[1]); T::new(b.to_array()[1], a.to_array()[0]); T::ONE + T::ONE;
    T::from_f32(f32::from_bits(n), a.to_f32()[0] * 1.1); T::from_f32(0.1, -2.0); T::default()";

/// The element types of the arrays of 8 bytes, with their lengths.
const SHAPES: [(&str, usize); 14] = [
    ("u64", 1),
    ("i64", 1),
    ("u32", 2),
    ("i32", 2),
    ("f16x2", 2),
    ("bf16x2", 2),
    ("u16", 4),
    ("i16", 4),
    ("f16", 4),
    ("bf16", 4),
    ("u8", 8),
    ("i8", 8),
    ("f8e4m3", 8),
    ("f8e5m2", 8),
];
const STEPS: usize = 12;

pub(crate) fn cases(seeds: Range<u64>) -> String {
    let mut cases = String::new();
    for ty in ["f8e4m3", "f8e5m2"] {
        let tests = results("bool", &[COMPARISONS, "a.is_nan(); a.to_bits()"]);
        let all = tests.chain(results(ty, &[OF_FP8]));
        cases += &case(&format!("{ty}_methods"), ty, all);
    }
    for ty in ["f16x2", "bf16x2"] {
        let tests = results("bool", &["a == b; a != b; a == a; a.to_bits()"]);
        let all = tests.chain(results(ty, &[OF_PAIRS]));
        cases += &case(&format!("{ty}_methods"), ty, all);
    }
    cases + &seeds.step_by(3).map(reinterpretations).collect::<String>()
}

/// Takes 8 bytes through random types, and changes and reads elements on the way.
fn reinterpretations(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let mut body = String::new();
    for step in 0..STEPS {
        let (ty, len) = SHAPES[rng.usize(..SHAPES.len())];
        let value = match rng.u32(..8) {
            0 => format!("[reinterpret::<u64>(v)].view::<[{ty}; {len}]>()[0]"),
            1 => format!("reinterpret({}u64)", rng.u64(..)),
            _ => "reinterpret(v)".into(),
        };
        let [a, b] = [rng.usize(..len), rng.usize(..len)];
        let change = match rng.u32(..4) {
            0 => format!("v.swap({a}, {b});"),
            1 | 2 => String::from_iter((a.min(b)..len).map(|at| rounded_into(ty, at))),
            _ => String::new(),
        };
        let read = crate::to_word(ty, &format!("v[{b}]"));
        let (first, second) = (2 * step, 2 * step + 1);
        writeln!(
            body,
            "let mut v: [{ty}; {len}] = {value}; out[{first}] = {read};
            {change} out[{second}] = reinterpret(v);"
        )
        .unwrap();
    }
    format!(
        "pub fn reinterpreted_{seed}(x: &[u64], out: &mut [u64]) {{
    let single = f32::from_bits(x[1] as u32);
    let single = if single.is_nan() {{ 1.0 }} else {{ single }};
    let v = x[0];
{body}}}\n"
    )
}

fn rounded_into(ty: &str, at: usize) -> String {
    let value = format!("(single * {}.5f32)", at + 1);
    match ty.ends_with("x2") {
        true => format!("v[{at}] = {ty}::from_f32({value}, -single);"),
        false => format!("v[{at}] = {value}.cast::<{ty}>();"),
    }
}
