//! Logic, shifts and bit fields.

use crate::exec::compute::{Routine, binary, per_lane, ternary, unary};
use crate::types::Type::{self, S32, U32};

/// The low `count` bits.
fn ones(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

/// A position or a width, as `.wrap` or else `.clamp` reads it.
fn limit(count: u64, wrap: bool) -> u64 {
    if wrap { count & 31 } else { count.min(32) }
}

pub(super) fn sign_extend(from: Type) -> Routine {
    let unused = 32 - from.bits();
    unary(move |value: i32| value << unused >> unused)
}

pub(super) fn pack(bits: u32) -> Routine {
    if bits == 32 {
        binary(|low: u32, high: u32| u64::from(high) << 32 | u64::from(low))
    } else {
        binary(move |low: u32, high: u32| high << bits | low & !(!0 << bits))
    }
}

pub(super) fn look_up(table: u32) -> Routine {
    let rows: [u32; 8] =
        std::array::from_fn(|row| if table >> row & 1 == 1 { u32::MAX } else { 0 });
    ternary(
        #[inline(always)]
        move |a: u32, b: u32, c: u32| {
            let choose = |by: u32, set: u32, clear: u32| by & set | !by & clear;
            let by_c = |row: usize| choose(c, rows[row + 1], rows[row]);
            choose(a, choose(b, by_c(6), by_c(4)), choose(b, by_c(2), by_c(0)))
        },
    )
}

pub(super) fn funnel_shift(is_left: bool, wrap: bool) -> Routine {
    let mask = if wrap { 31 } else { u32::MAX };
    ternary(move |low: u32, high: u32, amount: u32| {
        let amount = (amount & mask).min(32);
        let right = if is_left { 32 - amount } else { amount };
        low.unbounded_shr(right) | high.unbounded_shl(32 - right)
    })
}

pub(super) fn permute() -> Routine {
    ternary(
        #[inline(always)]
        |a: u32, b: u32, selectors: u32| {
            let byte = |index: u32| {
                let selector = selectors >> (4 * index);
                let top = (if selector & 4 == 0 { a } else { b }) << (8 * (!selector & 3));
                let spread = if selector & 8 == 0 {
                    top
                } else {
                    (top as i32 >> 31) as u32
                };
                spread >> 24 << (8 * index)
            };
            byte(0) | byte(1) | byte(2) | byte(3)
        },
    )
}

pub(super) fn find_highest_bit(ty: Type, as_shift: bool) -> Routine {
    per_lane(move |[a, ..]| {
        let value = ty.integer(a);
        match value.max(!value).checked_ilog2() {
            Some(position) if as_shift => (ty.bits() - 1 - position).into(),
            Some(position) => position.into(),
            None => u64::MAX,
        }
    })
}

/// The n-th set bit from a base, upwards or downwards.
pub(super) fn find_nth_bit() -> Routine {
    per_lane(|[mask, base, offset, _]| {
        let base = base & 31;
        let offset = offset as i32;
        let is_set = |position: &u64| mask >> position & 1 == 1;
        let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
        let found = match offset {
            0 => Some(base).filter(is_set),
            1.. => (base..32).filter(is_set).nth(skipped),
            _ => (0..=base).rev().filter(is_set).nth(skipped),
        };
        found.unwrap_or(u64::MAX)
    })
}

pub(super) fn extract_field(ty: Type) -> Routine {
    match ty {
        U32 => ternary(|a: u32, start: u32, len: u32| {
            a.unbounded_shr(start & 0xff) & !u32::MAX.unbounded_shl(len & 0xff)
        }),
        S32 => ternary(|a: i32, start: u32, len: u32| {
            let unused = 32u32.saturating_sub(len & 0xff);
            let field = a.unbounded_shr(start & 0xff);
            field.unbounded_shl(unused).unbounded_shr(unused)
        }),
        _ => per_lane(move |[a, start, len, _]| {
            let field = ty.integer(a) >> (start & 0xff).min(127);
            let len = len & 0xff;
            let is_negative = ty.is_signed() && len > 0 && field >> (len - 1).min(127) & 1 == 1;
            if is_negative {
                field as u64 | !ones(len)
            } else {
                field as u64 & ones(len)
            }
        }),
    }
}

pub(super) fn insert_field() -> Routine {
    per_lane(|[field, base, start, len]| {
        let start = start as u32 & 0xff;
        let mask = ones(len & 0xff).unbounded_shl(start);
        base & !mask | field.unbounded_shl(start) & mask
    })
}

pub(super) fn extend_field(ty: Type, wrap: bool) -> Routine {
    per_lane(move |[a, bits, ..]| match limit(bits, wrap) {
        0 => 0,
        bits => (ty.integer(a << (32 - bits)) >> (32 - bits)) as u64,
    })
}

pub(super) fn field_mask(wrap: bool) -> Routine {
    per_lane(move |[start, len, ..]| ones(limit(len, wrap)) << limit(start, wrap))
}

pub(super) fn lane_mask(pattern: u32, inverted: bool) -> Routine {
    let flip = if inverted { u32::MAX } else { 0 };
    unary(move |lane: u32| pattern.wrapping_shl(lane) ^ flip)
}
