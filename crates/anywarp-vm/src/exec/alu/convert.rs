//! Conversions between numeric types.

use crate::exec::compute::{Routine, per_lane, unary};
use crate::ir::Conversion;
use crate::num::fast::Small;
use crate::num::{Float, Format, Real, Rounding, directed, fast};
use crate::types::Type::{self, *};

/// What a modifier does to a result's bits.
type Adjustment = fn(Format, u64) -> u64;

/// Rounds to a whole number.
#[inline(always)]
fn whole(value: f64, rounding: Rounding) -> f64 {
    match rounding {
        Rounding::Zero => value.trunc(),
        Rounding::Down => value.floor(),
        Rounding::Up => value.ceil(),
        _ => value.round_ties_even(),
    }
}

pub(super) fn round_single(rounding: Rounding) -> Routine {
    match rounding {
        Rounding::Nearest => unary(|a: f32| a.round_ties_even().canonical()),
        Rounding::NearestAway => unreachable!("no conversion to a whole number rounds ties away"),
        Rounding::Zero => unary(|a: f32| a.trunc().canonical()),
        Rounding::Down => unary(|a: f32| a.floor().canonical()),
        Rounding::Up => unary(|a: f32| a.ceil().canonical()),
    }
}

pub(super) fn round_double(rounding: Rounding) -> Routine {
    unary(move |a| whole(a, rounding).canonical())
}

pub(super) fn single_to_integer(to: Type, rounding: Rounding) -> Routine {
    let least = to.saturate(i128::MIN) as f64;
    let most = to.saturate(i128::MAX) as f64;
    match (to, rounding) {
        (S32, Rounding::Zero) => unary(fast::truncate_to_i32),
        (S32, Rounding::Nearest) => unary(|a: f32| fast::truncate_to_i32(a.round_ties_even())),
        (_, Rounding::Zero) => unary(move |a: f32| fast::clamp_to(a.trunc().into(), least, most)),
        _ => unary(move |a: f32| fast::clamp_to(whole(a.into(), rounding), least, most)),
    }
}

/// To an integer of up to 32 bits. A NaN gives its top bit.
pub(super) fn double_to_integer(to: Type, rounding: Rounding) -> Routine {
    let least = to.saturate(i128::MIN) as f64;
    let most = to.saturate(i128::MAX) as f64;
    let nan = to.integer(1 << (to.bits() - 1)) as u32;
    unary(move |a: f64| {
        if a.is_nan() {
            nan
        } else {
            fast::clamp_to(whole(a, rounding), least, most)
        }
    })
}

/// From a double, or from an integer that has been extended to 32 bits.
pub(super) fn directed_to_single(from: Type, rounding: Rounding) -> Routine {
    match from {
        F64 => unary(move |a| directed::narrow(a, rounding)),
        U32 => unary(move |a: u32| directed::narrow(a.into(), rounding)),
        _ => unary(move |a: i32| directed::narrow(a.into(), rounding)),
    }
}

pub(super) fn widen_float(from: Type) -> Routine {
    match Small::of(from) {
        Some(format) => unary(
            #[inline(always)]
            move |bits| format.widen(bits),
        ),
        None => unary(fast::bf16_to_f32),
    }
}

pub(super) fn narrow_float(to: Type, finite: bool) -> Routine {
    match Small::of(to) {
        Some(format) => unary(
            #[inline(always)]
            move |value| format.narrow(value, finite),
        ),
        None => unary(fast::f32_to_bf16),
    }
}

pub(super) fn pack_saturated(bits: u32, signed: bool) -> Routine {
    let least = -(i128::from(signed) << (bits - 1));
    let mask = (1 << bits) - 1;
    let field = move |lane: u64| (S32.integer(lane).clamp(least, least + mask) & mask) as u64;
    per_lane(move |[a, b, c, _]| (c << bits | field(a)) << bits | field(b))
}

pub(super) fn in_software(conversion: Conversion, lane: u64) -> u64 {
    let Conversion {
        to, from, rounding, ..
    } = conversion;
    let value = if from.is_integer() {
        Real::from_integer(from.integer(lane))
    } else {
        let format = Format::of(from);
        let bits = lane & u64::MAX >> (64 - format.bits());
        // An H100 does not flush on the way to a half.
        format.decode(if conversion.flush && from == F32 && to != F16 {
            format.flush(bits)
        } else {
            bits
        })
    };
    if to.is_integer() {
        // NaN converts to zero, except that a 64-bit source or result gives the top bit.
        let nan = if to.is_wide() || from == F64 {
            to.integer(1 << (to.bits() - 1))
        } else {
            0
        };
        return value
            .to_integer(rounding)
            .map_or(nan, |number| to.saturate(number)) as u64;
    }
    let format = if to == Tf32 {
        Format::TF32
    } else {
        Format::of(to)
    };
    let mut bits = format.encode(
        if conversion.whole {
            value.whole(rounding)
        } else {
            value
        },
        rounding,
    );
    if from == F64 && to.bits() == 16 && format.is_nan(bits) {
        bits = format.narrowed_nan(lane);
    }
    let steps: [(bool, Adjustment); 4] = [
        (conversion.flush && to == F32, Format::flush),
        (conversion.finite, Format::clamp_finite),
        (conversion.relu, Format::relu),
        (conversion.saturate, Format::saturate),
    ];
    for (_, step) in steps.iter().filter(|step| step.0) {
        bits = step(format, bits);
    }
    if to == Tf32 { bits << 13 } else { bits }
}
