//! Comparisons and signs of 16-bit floats, which need only integer arithmetic on their bits.
//!
//! Each routine works on both halves of a lane. The reader of a single float ignores the upper one.

use crate::exec::compute::{Routine, binary, unary};
use crate::ir::Outcomes;
use crate::num::Format;
use crate::simd::inlined;

const SIGN: u32 = 0x8000;
const MAGNITUDE: u32 = SIGN - 1;
/// The NaN that a GPU makes, in either format.
const NAN: u32 = MAGNITUDE;

/// One float of a format.
#[derive(Clone, Copy)]
struct Half {
    bits: u32,
    is_nan: bool,
}

impl Half {
    /// The float in the low bits of `lane`.
    #[inline(always)]
    fn new(lane: u32, infinity: u32) -> Self {
        Self {
            bits: lane & (SIGN | MAGNITUDE),
            is_nan: lane & MAGNITUDE > infinity,
        }
    }

    /// An integer that orders numbers as they do themselves, with both zeros equal.
    #[inline(always)]
    fn value_order(self) -> i32 {
        let magnitude = (self.bits & MAGNITUDE).cast_signed();
        if self.bits & SIGN == 0 {
            magnitude
        } else {
            -magnitude
        }
    }

    /// The same, with -0 below +0.
    #[inline(always)]
    fn total_order(self) -> i32 {
        self.value_order() - i32::from(self.bits & SIGN != 0)
    }
}

/// A number beats a NaN, unless `keeps_nan`.
pub(super) fn min_max(format: Format, is_max: bool, keeps_nan: bool) -> Routine {
    let infinity = format.limit() as u32;
    let pick = inlined(
        #[inline(always)]
        move |a: u32, b: u32| {
            let a = Half::new(a, infinity);
            let b = Half::new(b, infinity);
            let is_better = (a.total_order() < b.total_order()) != is_max;
            let chosen = if b.is_nan | (!a.is_nan & is_better) {
                a
            } else {
                b
            };
            let is_nan = chosen.is_nan | (keeps_nan & (a.is_nan | b.is_nan));
            if is_nan { NAN } else { chosen.bits }
        },
    );
    binary(
        #[inline(always)]
        move |a: u32, b: u32| pick(a, b) | pick(a >> 16, b >> 16) << 16,
    )
}

/// `abs` or `neg`.
pub(super) fn sign(format: Format, is_abs: bool) -> Routine {
    let infinity = format.limit() as u32;
    let set_first = if is_abs { SIGN } else { 0 };
    let change = move |a: u32| {
        let a = Half::new(a, infinity);
        if a.is_nan {
            NAN
        } else {
            (a.bits | set_first) ^ SIGN
        }
    };
    unary(move |a: u32| change(a) | change(a >> 16) << 16)
}

/// Compares the lower halves.
pub(super) fn compare(format: Format, outcomes: Outcomes) -> Routine {
    let infinity = format.limit() as u32;
    binary(
        #[inline(always)]
        move |a: u32, b: u32| {
            let a = Half::new(a, infinity);
            let b = Half::new(b, infinity);
            let order = a.value_order().cmp(&b.value_order());
            outcomes.accepts((!a.is_nan & !b.is_nan).then_some(order))
        },
    )
}
