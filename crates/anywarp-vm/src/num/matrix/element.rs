//! The types of a matrix's elements, and their conversions to and from doubles.

use super::WarpRegister;
use crate::num::fast::{self, Small};
use crate::num::{Float, Format};
use crate::simd::{Simd, WARP};

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    Float(Format),
    Integer { bits: u32, signed: bool },
}

impl Element {
    pub(crate) const F16: Self = Self::Float(Format::F16);
    pub(crate) const BF16: Self = Self::Float(Format::BF16);
    pub(crate) const F32: Self = Self::Float(Format::F32);
    pub(crate) const F64: Self = Self::Float(Format::F64);

    pub(crate) fn named(name: &str) -> Option<Self> {
        let integer = |bits| Self::Integer {
            bits,
            signed: name.starts_with('s'),
        };
        Some(match name {
            "f16" => Self::F16,
            "bf16" => Self::BF16,
            "tf32" => Self::Float(Format::TF32),
            "f32" => Self::F32,
            "f64" => Self::F64,
            "e4m3" => Self::Float(Format::E4M3),
            "e5m2" => Self::Float(Format::E5M2),
            "b1" => integer(1),
            "u4" | "s4" => integer(4),
            "u8" | "s8" => integer(8),
            "s32" => integer(32),
            _ => return None,
        })
    }

    #[inline(always)]
    pub(crate) fn bits(self) -> u32 {
        match self {
            Self::Float(format) => format.bits().next_power_of_two(),
            Self::Integer { bits, .. } => bits,
        }
    }

    pub(crate) fn is_integer(self) -> bool {
        matches!(self, Self::Integer { .. })
    }

    /// How many share a register.
    #[inline(always)]
    pub(crate) fn per_register(self) -> usize {
        (32 >> self.bits().ilog2()).max(1)
    }

    /// The element at bit `shift` of each lane. It must not be a double.
    #[inline(always)]
    pub(super) fn decode(self, simd: Simd, lanes: &WarpRegister, shift: u32) -> [f64; WARP] {
        let lanes = each(lanes, |bits| bits >> shift);
        let singles = match self {
            Self::F16 => simd
                .widen_halves(&lanes)
                .unwrap_or_else(|| each(&lanes, |bits| Small::F16.widen(bits))),
            Self::F32 => each(&lanes, f32::from_bits),
            Self::BF16 => each(&lanes, fast::bf16_to_f32),
            Self::Float(Format::TF32) => each(&lanes, |bits| f32::from_bits(bits & !0x1fff)),
            Self::Float(Format::E4M3) => each(&lanes, |bits| Small::E4M3.widen(bits)),
            Self::Float(_) => each(&lanes, |bits| Small::E5M2.widen(bits)),
            Self::Integer { bits, signed } => {
                let unused = 32 - bits;
                let mask = if signed { -1 } else { (1 << bits) - 1 };
                let extend = |lane: u32| (lane << unused).cast_signed() >> unused & mask;
                return each(&lanes, |lane| extend(lane).into());
            }
        };
        each(&singles, f64::from)
    }

    /// Rounds sums to this type, which is `f16`, `f32` or `s32`, and adds them to `lanes` as the
    /// element with the index `part`.
    #[inline(always)]
    pub(super) fn encode(
        self,
        sums: &[f64; WARP],
        saturate: bool,
        part: u32,
        lanes: &mut WarpRegister,
    ) {
        let encoded = match self {
            Self::F16 => each(sums, |sum| {
                Small::F16.narrow(fast::narrow_to_odd(sum), false)
            }),
            Self::Float(_) => each(sums, |sum| (sum as f32).canonical().to_bits()),
            Self::Integer { .. } if saturate => each(sums, |sum| {
                fast::clamp_to(sum, i32::MIN.into(), i32::MAX.into())
            }),
            Self::Integer { .. } => each(sums, fast::low_bits),
        };
        for lane in 0..WARP {
            lanes[lane] |= encoded[lane] << (part * self.bits());
        }
    }
}

/// Unlike `map`, this is always inlined, and so becomes a loop of the caller's vector instructions.
#[inline(always)]
fn each<A: Copy, R: Copy + Default>(lanes: &[A; WARP], function: impl Fn(A) -> R) -> [R; WARP] {
    let mut results = [R::default(); WARP];
    for lane in 0..WARP {
        results[lane] = function(lanes[lane]);
    }
    results
}
