//! Floating-point arithmetic and comparisons.
//!
//! The usual cases use the host's instructions, in vector loops. Every other goes through `num`'s
//! software arithmetic.

use super::halves;
use super::host::{Flushed, Host};
use crate::exec::compute::{Routine, Scalar, binary, per_lane, ternary, unary};
use crate::ir::{Approximation, Arithmetic, FloatClass, FloatMode, MinMaxMode, Outcomes};
use crate::num::directed::Directed;
use crate::num::fast::Small;
use crate::num::{Float, Format, Real, Rounding, approximate, each_part, fast};
use crate::types::Type::{self, F32, F64};

pub(super) fn arithmetic(operation: Arithmetic, ty: Type, flush: bool) -> Routine {
    match ty {
        F32 if flush => on_host::<Flushed>(operation),
        F32 => on_host::<f32>(operation),
        _ => on_host::<f64>(operation),
    }
}

fn on_host<H: Host>(operation: Arithmetic) -> Routine {
    match operation {
        Arithmetic::Add => binary(|a: H, b: H| H::new(a.get() + b.get())),
        Arithmetic::Subtract => binary(|a: H, b: H| H::new(a.get() - b.get())),
        Arithmetic::Multiply => binary(|a: H, b: H| H::rounded(|scale| scale * a.get() * b.get())),
        Arithmetic::Fused => ternary(|a: H, b: H, c: H| {
            H::rounded(|scale| (scale * a.get()).fused(b.get(), scale * c.get()))
        }),
        Arithmetic::Divide => binary(|a: H, b: H| H::rounded(|scale| scale * a.get() / b.get())),
        Arithmetic::Reciprocal => unary(|a: H| H::new(H::Value::from(1.0) / a.get())),
        Arithmetic::Root => unary(|a: H| H::new(a.get().root())),
    }
}

fn in_software(
    operation: Arithmetic,
    format: Format,
    [a, b, c]: [u64; 3],
    rounding: Rounding,
) -> Real {
    let x = format.decode(a);
    let y = format.decode(b);
    match operation {
        Arithmetic::Add => x.add(y, rounding),
        Arithmetic::Subtract => x.add(format.decode(b ^ format.sign()), rounding),
        Arithmetic::Multiply => x.multiply(y),
        Arithmetic::Fused => x.multiply(y).add(format.decode(c), rounding),
        Arithmetic::Divide => x.divide(y),
        Arithmetic::Reciprocal => Real::from_integer(1).divide(x),
        Arithmetic::Root => x.sqrt(),
    }
}

pub(super) fn soft_arithmetic(operation: Arithmetic, mode: FloatMode) -> Routine {
    let FloatMode {
        ty,
        rounding,
        flush,
        saturate,
        relu,
    } = mode;
    on_parts(ty, flush, move |format, values| {
        let encode = if flush {
            Format::encode_flushing
        } else {
            Format::encode
        };
        match encode(
            format,
            in_software(operation, format, values, rounding),
            rounding,
        ) {
            result if saturate => format.saturate(result),
            result if relu => format.relu(result),
            result => result,
        }
    })
}

/// An operation on the bits of each part of a float, with `.ftz` applied before and after.
fn on_parts(
    ty: Type,
    flush: bool,
    operation: impl Fn(Format, [u64; 3]) -> u64 + Send + Sync + 'static,
) -> Routine {
    per_lane(move |[a, b, c, _]| {
        each_part(ty, [a, b, c], |format, values| {
            let flushed = |bits| if flush { format.flush(bits) } else { bits };
            flushed(operation(format, values.map(flushed)))
        })
    })
}

pub(super) fn directed(
    operation: Arithmetic,
    ty: Type,
    rounding: Rounding,
    flush: bool,
) -> Routine {
    match ty {
        F32 if flush => directed_on_host::<Flushed>(operation, rounding),
        F32 => directed_on_host::<f32>(operation, rounding),
        _ => directed_on_host::<f64>(operation, rounding),
    }
}

fn directed_on_host<H: Host<Value: Directed>>(
    operation: Arithmetic,
    rounding: Rounding,
) -> Routine {
    match operation {
        Arithmetic::Fused => ternary(
            #[inline(always)]
            move |a: H, b: H, c: H| {
                H::rounded(
                    #[inline(always)]
                    |scale| (scale * a.get()).fused_directed(b.get(), scale * c.get(), rounding),
                )
            },
        ),
        Arithmetic::Divide => binary(
            #[inline(always)]
            move |a: H, b: H| {
                H::rounded(
                    #[inline(always)]
                    |scale| (scale * a.get()).divide_directed(b.get(), rounding),
                )
            },
        ),
        Arithmetic::Root => unary(
            #[inline(always)]
            move |a: H| H::new(a.get().root_directed(rounding)),
        ),
        _ => unreachable!("lowering turns the others into these"),
    }
}

/// A fused multiply-add of the 16-bit floats at `shift`.
pub(super) fn fused_halves(ty: Type, shift: u32) -> Routine {
    #[inline(always)]
    fn fused(lanes: [u32; 3], shift: u32, widen: impl Fn(u32) -> f32) -> f32 {
        fast::fused_to_odd(
            widen(lanes[0] >> shift),
            widen(lanes[1] >> shift),
            widen(lanes[2] >> shift),
        )
    }
    if Format::of(ty) == Format::F16 {
        ternary(
            #[inline(always)]
            move |a, b, c| {
                Small::F16.narrow(
                    fused([a, b, c], shift, |bits| Small::F16.widen(bits)),
                    false,
                )
            },
        )
    } else {
        ternary(
            #[inline(always)]
            move |a, b, c| fast::f32_to_bf16(fused([a, b, c], shift, fast::bf16_to_f32)),
        )
    }
}

/// Past 2^126 the reciprocal of `div.approx`'s divisor counts as zero.
#[inline(always)]
pub(super) fn overflow_divisor(divisor: f32) -> f32 {
    if divisor.abs() > f32::from_bits(253 << 23) {
        divisor * f32::INFINITY
    } else {
        divisor
    }
}

pub(super) fn min_max(mode: MinMaxMode) -> Routine {
    let MinMaxMode {
        ty,
        is_max,
        flush,
        keeps_nan,
        xor_sign,
        absolute,
        count,
    } = mode;
    let general = move |format: Format, values: [u64; 3]| {
        let sign = if xor_sign {
            (values[0] ^ values[1]) & format.sign()
        } else {
            0
        };
        let values = &values.map(|bits| {
            if absolute {
                format.magnitude(bits)
            } else {
                bits
            }
        })[..count];
        let pick = |a, &b| {
            if is_max {
                format.max(a, b)
            } else {
                format.min(a, b)
            }
        };
        let result = values.iter().fold(format.nan(), pick);
        let is_nan =
            format.is_nan(result) || keeps_nan && values.iter().any(|&bits| format.is_nan(bits));
        if is_nan { format.nan() } else { result | sign }
    };
    match ty {
        _ if absolute || xor_sign || count == 3 => on_parts(ty, flush, general),
        F32 if flush => host_min_max::<Flushed>(is_max, keeps_nan),
        F32 => host_min_max::<f32>(is_max, keeps_nan),
        F64 => host_min_max::<f64>(is_max, keeps_nan),
        _ if flush => on_parts(ty, flush, general),
        _ => halves::min_max(Format::of(ty), is_max, keeps_nan),
    }
}

/// A number beats a NaN unless `keeps_nan`, and -0 is below +0.
fn host_min_max<H: Host>(is_max: bool, keeps_nan: bool) -> Routine {
    binary(move |a: H, b: H| {
        let a = a.get();
        let b = b.get();
        let is_less = (a < b) | ((a == b) & a.is_negative());
        let is_number = |value: H::Value| value.partial_cmp(&value).is_some();
        let takes_first = if is_number(a) & is_number(b) {
            is_less != is_max
        } else {
            is_number(a) != keeps_nan
        };
        H::new(if takes_first { a } else { b })
    })
}

pub(super) fn sign(ty: Type, is_abs: bool, flush: bool) -> Routine {
    // The sign bit is cleared for `abs`, and flipped for `neg`.
    let change = move |bits: u64, sign: u64| (bits | if is_abs { sign } else { 0 }) ^ sign;
    let set_first = u32::from(is_abs) << 31;
    let single = move |a: f32| f32::from_bits((a.to_bits() | set_first) ^ 1 << 31).canonical();
    match (ty, flush) {
        (F32, false) => unary(single),
        (F32, true) => unary(move |a| fast::flush(single(a))),
        (F64, _) => unary(move |bits| change(bits, 1 << 63)),
        (_, false) => halves::sign(Format::of(ty), is_abs),
        (_, true) => on_parts(ty, flush, move |format, [a, ..]| {
            if format.is_nan(a) {
                format.nan()
            } else {
                change(a, format.sign())
            }
        }),
    }
}

pub(super) fn test(class: FloatClass, ty: Type) -> Routine {
    let format = Format::of(ty);
    per_lane(move |[bits, ..]| {
        u64::from(match class {
            FloatClass::Finite => format.is_finite(bits),
            FloatClass::Infinite => !format.is_finite(bits) && !format.is_nan(bits),
            FloatClass::Number => !format.is_nan(bits),
            FloatClass::NotANumber => format.is_nan(bits),
            // The ISA counts zeros as normal.
            FloatClass::Normal => format.is_finite(bits) && !format.is_subnormal(bits),
            FloatClass::Subnormal => format.is_subnormal(bits),
        })
    })
}

pub(super) fn compare(outcomes: Outcomes, ty: Type, flush: bool) -> Routine {
    match ty {
        F32 => compare_on_host::<f32>(outcomes),
        F64 => compare_on_host::<f64>(outcomes),
        _ if flush => compare_flushed_halves(outcomes, Format::of(ty)),
        _ => halves::compare(Format::of(ty), outcomes),
    }
}

fn compare_on_host<T: Float + Scalar>(outcomes: Outcomes) -> Routine {
    let result_for = |outcome| u32::from(outcomes.contains(outcome));
    let less = result_for(Outcomes::LESS);
    let equal = result_for(Outcomes::EQUAL);
    let greater = result_for(Outcomes::GREATER);
    let unordered = result_for(Outcomes::UNORDERED);
    binary(move |a: T, b: T| {
        let result = if a < b { less } else { unordered };
        let result = if a == b { equal } else { result };
        if a > b { greater } else { result }
    })
}

/// Compares the low 16 bits.
fn compare_flushed_halves(outcomes: Outcomes, format: Format) -> Routine {
    per_lane(move |[a, b, ..]| {
        let [a, b] = [a, b].map(|lane| format.flush(lane & 0xffff));
        outcomes.accepts(format.compare(a, b)).into()
    })
}

/// Our approximations are at least as close as a GPU's.
pub(super) fn approximation(function: Approximation, ty: Type, flush: bool) -> Routine {
    use Approximation::{Cosine, Exp2, Log2, ReciprocalRoot, Sine, Tanh};
    match (function, ty, flush) {
        (ReciprocalRoot, F32, false) => reciprocal_root::<f32>(),
        (ReciprocalRoot, F32, true) => reciprocal_root::<Flushed>(),
        (ReciprocalRoot, _, false) => reciprocal_root::<f64>(),
        (ReciprocalRoot, ..) => through_double(ty, flush, |x| 1.0 / x.sqrt()),
        (Exp2, F32, false) => unary(approximate::exp2),
        (Exp2, F32, true) => unary(
            #[inline(always)]
            |x| fast::flush(approximate::exp2(x)),
        ),
        (Exp2, ..) => through_double(ty, flush, |x| approximate::exp2(x as f32).into()),
        (Tanh, F32, _) => unary(approximate::tanh),
        (Tanh, ..) => through_double(ty, flush, |x| approximate::tanh(x as f32).into()),
        (Log2, ..) => unary(approximate::log2),
        (Sine | Cosine, ..) => {
            let is_cosine = function == Cosine;
            unary(
                #[inline(always)]
                move |x| approximate::sine(x, is_cosine),
            )
        }
    }
}

fn reciprocal_root<H: Host>() -> Routine {
    unary(|a: H| H::new(H::Value::from(1.0) / a.get().root()))
}

fn through_double(ty: Type, flush: bool, function: fn(f64) -> f64) -> Routine {
    on_parts(ty, flush, move |format, [a, ..]| {
        format.nearest(function(format.to_f64(a)))
    })
}
