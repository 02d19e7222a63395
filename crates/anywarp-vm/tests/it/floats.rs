//! Seeded properties of floating-point instructions.

use fastrand::Rng;
use half::{bf16, f16};

use crate::support;

/// Runs PTX that sets `%r4` from `%r5`, `%r6` and `%r7`, on each triple.
fn evaluate(ptx: &str, inputs: &[[u32; 3]]) -> Vec<u32> {
    let body = format!(
        ".reg .b16 half; mad.wide.u32 in, thread, 12, in; mad.wide.u32 out, thread, 4, out;
        ld.b32 %r5, [in]; ld.b32 %r6, [in+4]; ld.b32 %r7, [in+8]; {ptx}; st.b32 [out], %r4;"
    );
    let launch = support::shape(inputs.len() as u32 / 256, 256);
    let input = bytemuck::cast_slice(inputs);
    support::words(
        &support::run(&support::module("", &body), launch, input, 4 * inputs.len()).unwrap(),
    )
}

/// Floats of every size, often with few bits, so that results are exact, tied or cancelled.
fn triples(seed: u64) -> Vec<[u32; 3]> {
    let mut random = Rng::with_seed(seed);
    let mut float = || {
        let bits = random.u32(..) & u32::MAX << random.u32(..24);
        if random.bool() {
            bits
        } else {
            bits & 0x81ff_ffff | 0x3e00_0000
        }
    };
    (0..1 << 14).map(|_| [float(), float(), float()]).collect()
}

#[test]
fn directed_rounding_brackets_the_exact_result() {
    type Reference = fn([f32; 3]) -> f32;
    let operations: [(&str, &str, Reference); 6] = [
        ("add", "%r5, %r6", |[a, b, _]| a + b),
        ("sub", "%r5, %r6", |[a, b, _]| a - b),
        ("mul", "%r5, %r6", |[a, b, _]| a * b),
        ("fma", "%r5, %r6, %r7", |[a, b, c]| a.mul_add(b, c)),
        ("div", "%r5, %r6", |[a, b, _]| a / b),
        ("sqrt", "%r5", |[a, ..]| a.sqrt()),
    ];
    let inputs = triples(1);
    for (name, operands, reference) in operations {
        let run = |mode| evaluate(&format!("{name}.{mode}.f32 %r4, {operands}"), &inputs);
        let results = ["rn", "rz", "rm", "rp"].map(run);
        for (index, input) in inputs.iter().enumerate() {
            let [nearest, zero, down, up] = results
                .each_ref()
                .map(|results| f32::from_bits(results[index]));
            let expected = reference(input.map(f32::from_bits));
            let holds = nearest == expected
                && (up == down || up == down.next_up())
                && [down, up].contains(&nearest)
                && zero == if down < 0.0 { up } else { down };
            let all_nan = [expected, nearest, zero, down, up]
                .iter()
                .all(|value| value.is_nan());
            assert!(
                holds || all_nan,
                "{name} {input:x?}: {nearest} {zero} {down} {up}"
            );
        }
    }
}

#[test]
fn half_conversions_agree_with_the_half_crate() {
    let every: Vec<_> = (0..1 << 16).map(|bits| [bits, 0, 0]).collect();
    let widened = evaluate("cvt.u16.u32 half, %r5; cvt.f32.f16 %r4, half", &every);
    for (bits, found) in (0..=u16::MAX).map(f16::from_bits).zip(widened) {
        assert!(
            found == bits.to_f32().to_bits() || bits.is_nan() && f32::from_bits(found).is_nan()
        );
    }
    let inputs = triples(3);
    let [halves, brains] = ["f16", "bf16"].map(|ty| {
        evaluate(
            &format!("cvt.rn.{ty}.f32 half, %r5; cvt.u32.u16 %r4, half"),
            &inputs,
        )
    });
    for (index, value) in inputs
        .iter()
        .map(|input| f32::from_bits(input[0]))
        .enumerate()
    {
        let expected = if value.is_nan() {
            [0x7fff; 2]
        } else {
            [
                f16::from_f32(value).to_bits(),
                bf16::from_f32(value).to_bits(),
            ]
        };
        assert_eq!(
            [halves[index], brains[index]],
            expected.map(u32::from),
            "{value}"
        );
    }
}

#[test]
fn approximations_are_within_two_ulp() {
    type Reference = fn(f64) -> f64;
    let functions: [(&str, Reference); 6] = [
        ("ex2", f64::exp2),
        ("lg2", f64::log2),
        ("sin", f64::sin),
        ("cos", f64::cos),
        ("tanh", f64::tanh),
        ("rsqrt", |x| 1.0 / x.sqrt()),
    ];
    let mut random = Rng::with_seed(4);
    let mut inputs = triples(4);
    inputs.extend((0..1 << 14).map(|_| [(300.0 * random.f32() - 160.0).to_bits(), 0, 0]));
    let edges = [
        0.0,
        1.0,
        f32::INFINITY,
        f32::NAN,
        f32::MAX,
        1e-45,
        std::f32::consts::PI,
        9.0,
    ];
    let edges = edges.into_iter().flat_map(|x| [x, -x]).cycle().take(256);
    inputs.extend(edges.map(|x| [x.to_bits(), 0, 0]));
    for (name, reference) in functions {
        for (input, found) in inputs
            .iter()
            .zip(evaluate(&format!("{name}.approx.f32 %r4, %r5"), &inputs))
        {
            let expected = reference(f32::from_bits(input[0]).into()) as f32;
            let magnitude = f32::from_bits(input[0]).abs();
            let is_vast_angle =
                matches!(name, "sin" | "cos") && (1e12..=f32::MAX).contains(&magnitude);
            let is_close = found.abs_diff(expected.to_bits()) <= 2
                || is_vast_angle && f32::from_bits(found).abs() <= 1.0
                || expected.is_nan() && f32::from_bits(found).is_nan();
            assert!(
                is_close,
                "{name} of {:x}: {found:x}, not {:x}",
                input[0],
                expected.to_bits()
            );
        }
    }
}
