//! Integer arithmetic and comparisons.

use super::{with_lane_type, with_unsigned_type};
use crate::exec::compute::{Routine, binary, per_lane, ternary};
use crate::ir::{ElementLayout, Relation};
use crate::num::fast;
use crate::types::Type::{self, *};

/// Applies an operation to both 16-bit halves.
fn on_pairs(ty: Type, operation: impl Fn(i128, i128) -> i128 + Send + Sync + 'static) -> Routine {
    let half = if ty.is_signed() { S16 } else { U16 };
    per_lane(move |[a, b, ..]| {
        let part = |shift| {
            u64::from(operation(half.integer(a >> shift), half.integer(b >> shift)) as u16) << shift
        };
        part(0) | part(16)
    })
}

pub(super) fn add_halves(ty: Type, subtracts: bool) -> Routine {
    on_pairs(ty, move |a, b| if subtracts { a - b } else { a + b })
}

pub(super) fn add_with_carry(ty: Type, subtracts: bool) -> Routine {
    with_unsigned_type!(ty, |T| {
        let complement = if subtracts { T::MAX } else { 0 };
        ternary(move |a: T, b: T, carry| a.carrying_add(b ^ complement, carry).0)
    })
}

pub(super) fn carry_out(ty: Type, subtracts: bool) -> Routine {
    with_unsigned_type!(ty, |T| {
        let complement = if subtracts { T::MAX } else { 0 };
        ternary(move |a: T, b: T, carry| a.carrying_add(b ^ complement, carry).1)
    })
}

pub(super) fn multiply_high(ty: Type) -> Routine {
    match ty {
        U32 => binary(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        S32 => binary(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        U64 => binary(|a: u64, b: u64| a.carrying_mul(b, 0).1),
        S64 => per_lane(|[a, b, ..]| ((S64.integer(a) * S64.integer(b)) >> 64) as u64),
        _ => binary(|a: u32, b: u32| a.wrapping_mul(b) >> 16),
    }
}

pub(super) fn multiply_wide(ty: Type) -> Routine {
    if ty.is_signed() {
        binary(|a: i32, b: i32| i64::from(a) * i64::from(b))
    } else {
        binary(|a: u32, b: u32| u64::from(a) * u64::from(b))
    }
}

pub(super) fn multiply_add(ty: Type) -> Routine {
    with_unsigned_type!(ty, |T| {
        ternary(|a: T, b: T, c: T| a.wrapping_mul(b).wrapping_add(c))
    })
}

pub(super) fn multiply_wide_add(ty: Type) -> Routine {
    if ty.is_signed() {
        ternary(|a: i32, b: i32, c: i64| c.wrapping_add(i64::from(a) * i64::from(b)))
    } else {
        ternary(|a: u32, b: u32, c: u64| c.wrapping_add(u64::from(a) * u64::from(b)))
    }
}

pub(super) fn multiply_24(ty: Type, high: bool, saturates: bool) -> Routine {
    let shift = if high { 16 } else { 0 };
    per_lane(move |[a, b, c, _]| {
        let product = ((ty.integer(a << 8) >> 8) * (ty.integer(b << 8) >> 8)) >> shift;
        let total = ty.integer(product as u64) + ty.integer(c);
        (if saturates { ty.saturate(total) } else { total }) as u64
    })
}

/// PTX leaves a zero divisor to the machine; an H100 gives all ones, for `rem` too.
pub(super) fn divide(ty: Type, remainder: bool) -> Routine {
    // A double holds any 32-bit quotient closely enough to truncate, and its division vectorises.
    let quotient = |a: f64, b: f64| fast::low_bits((a / b).trunc());
    let result = move |a: u32, b: u32, quotient: u32| match b {
        0 => u32::MAX,
        _ if remainder => a.wrapping_sub(quotient.wrapping_mul(b)),
        _ => quotient,
    };
    match (ty.extended(), remainder) {
        (U32, _) => binary(move |a: u32, b: u32| result(a, b, quotient(a.into(), b.into()))),
        (S32, _) => {
            binary(move |a: i32, b: i32| result(a as u32, b as u32, quotient(a.into(), b.into())))
        }
        (_, false) => per_lane(move |[a, b, ..]| {
            if b == 0 {
                u64::MAX
            } else {
                (ty.integer(a) / ty.integer(b)) as u64
            }
        }),
        (_, true) => per_lane(move |[a, b, ..]| {
            if b == 0 {
                u64::MAX
            } else {
                (ty.integer(a) % ty.integer(b)) as u64
            }
        }),
    }
}

pub(super) fn min_max(ty: Type, is_max: bool, relu: bool) -> Routine {
    let floor = if relu { 0 } else { i128::MIN };
    let pick = move |a: i128, b: i128| floor.max(if is_max { a.max(b) } else { a.min(b) });
    match ty {
        U16x2 | S16x2 => on_pairs(ty, pick),
        _ => per_lane(move |[a, b, ..]| pick(ty.integer(a), ty.integer(b)) as u64),
    }
}

pub(super) fn add_absolute_difference(ty: Type) -> Routine {
    per_lane(move |[a, b, c, _]| c.wrapping_add(ty.integer(a).abs_diff(ty.integer(b)) as u64))
}

pub(super) fn dot_product_4(a: Type, b: Type) -> Routine {
    let signed = [a.is_signed(), b.is_signed()];
    ternary(move |a, b, c| dot_product(4, signed, [a, b, c]))
}

pub(super) fn dot_product_2(a: Type, b: Type, high: bool) -> Routine {
    let signed = [a.is_signed(), b.is_signed()];
    let shift = if high { 16 } else { 0 };
    per_lane(move |[a, b, c, _]| {
        dot_product(2, signed, [a as u32, b as u32 >> shift, c as u32]).into()
    })
}

/// Adds to `c` the products of the `terms` fields of `a` with as many low bytes of `b`.
#[inline(always)]
fn dot_product(terms: u32, signed: [bool; 2], [a, b, c]: [u32; 3]) -> u32 {
    // The field of `bits` at `index`, extended by its sign if asked.
    let field = |word: u32, index: u32, bits: u32, signed: bool| {
        let top = word << (32 - bits * (index + 1));
        if signed {
            (top as i32 >> (32 - bits)) as u32
        } else {
            top >> (32 - bits)
        }
    };
    let term =
        |index| field(a, index, 32 / terms, signed[0]).wrapping_mul(field(b, index, 8, signed[1]));
    (0..terms).map(term).fold(c, u32::wrapping_add)
}

pub(super) fn compare(relation: Relation, ty: Type) -> Routine {
    match relation {
        Relation::Equal => with_unsigned_type!(ty, |T| binary(|a: T, b: T| a == b)),
        Relation::NotEqual => with_unsigned_type!(ty, |T| binary(|a: T, b: T| a != b)),
        Relation::Less => with_lane_type!(ty, |T| binary(|a: T, b: T| a < b)),
        Relation::LessOrEqual => with_lane_type!(ty, |T| binary(|a: T, b: T| a <= b)),
    }
}

pub(super) fn select(ty: Type) -> Routine {
    with_unsigned_type!(ty, |T| {
        ternary(|a: T, b: T, first: bool| if first { a } else { b })
    })
}

pub(super) fn element_address(layout: ElementLayout) -> Routine {
    let ElementLayout {
        first,
        next,
        below,
        element_bits: bits,
    } = layout;
    ternary(move |base: u64, stride: u32, lane: u32| {
        let [line, offset] = [0, 1].map(|axis| {
            first[axis]
                + lane % 4 * (next[axis] - first[axis])
                + lane / 4 * (below[axis] - first[axis])
        });
        base.wrapping_add(
            (u64::from(line) * u64::from(stride) + u64::from(offset)) * u64::from(bits) / 8,
        )
    })
}
