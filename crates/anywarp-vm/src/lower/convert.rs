//! `cvt`, between any two numeric types.

use super::builder::Builder;
use super::operands::{Fit, Part};
use crate::error::Result;
use crate::exec::{Compute, Rule, per_lane, unary};
use crate::ir::Reg;
use crate::num::fast::Small;
use crate::num::{Float, Format, Real, Rounding, fast};
use crate::types::Type::{self, *};

const TO_WHOLE: [(&str, Rounding); 4] = [
    ("rni", Rounding::Nearest),
    ("rzi", Rounding::Zero),
    ("rmi", Rounding::Down),
    ("rpi", Rounding::Up),
];

/// A conversion of one number, in which a packed type stands for one of its parts.
#[derive(Clone, Copy)]
struct Conversion {
    to: Type,
    from: Type,
    rounding: Rounding,
    /// Whether a float is rounded to a whole number.
    whole: bool,
    flush: bool,
    saturate: bool,
    relu: bool,
    finite: bool,
}

/// What a modifier does to a result's bits.
type Adjustment = fn(Format, u64) -> u64;

fn small(ty: Type) -> Option<Small> {
    match ty {
        F16 | F16x2 => Some(Small::F16),
        E5m2x2 => Some(Small::E5M2),
        E4m3x2 => Some(Small::E4M3),
        _ => None,
    }
}

fn is_pair(ty: Type) -> bool {
    matches!(ty, F16x2 | Bf16x2 | E4m3x2 | E5m2x2)
}

impl Builder<'_, '_> {
    pub(super) fn cvt(&mut self) -> Result<()> {
        if self.flag("pack") {
            return self.cvt_pack();
        }
        let to = self.type_where(|ty| ty.is_integer() || ty.is_float())?;
        let from = self.type_where(|ty| ty.is_integer() || ty.is_float())?;
        let result = if to.is_integer() && from.is_integer() {
            self.convert_integer(to, from)?
        } else {
            self.convert_float(to, from)?
        };
        self.write(
            &Part::Operand(self.operand(0)?.clone()),
            to,
            Fit::OrWider,
            result,
        )
    }

    fn convert_integer(&mut self, to: Type, from: Type) -> Result<Reg> {
        self.arity(2)?;
        let mut value = self.read_operand(self.operand(1)?, from, Fit::OrWider)?;
        if self.flag("sat") {
            return Ok(self.compute(
                per_lane(move |[a, ..]| to.saturate(from.integer(a)) as u64),
                to,
                &[value],
            ));
        }
        if to.bits() > from.bits() {
            value = self.extend(value, from);
        }
        value = self.resize(value, to.is_wide(), from.is_signed());
        let destination =
            self.destination(&Part::Operand(self.operand(0)?.clone()), to, Fit::OrWider)?;
        let has_spare_bits = destination.is_some_and(|place| place.ty.bits() > to.bits());
        Ok(if has_spare_bits {
            self.extend(value, to)
        } else {
            value
        })
    }

    fn convert_float(&mut self, to: Type, from: Type) -> Result<Reg> {
        let whole = if from.is_float() {
            self.choice(&TO_WHOLE)
        } else {
            None
        };
        let rounding = match whole {
            None if to.is_integer() => {
                return Err(self.error("needs one of .rni, .rzi, .rmi, .rpi"));
            }
            None if to == Tf32 && self.flag("rna") => Some(Rounding::NearestAway),
            None => self.rounding(),
            whole => whole,
        };
        let conversion = Conversion {
            to,
            from,
            rounding: rounding.unwrap_or(Rounding::Nearest),
            whole: whole.is_some(),
            flush: self.flag("ftz"),
            saturate: self.flag("sat"),
            relu: to.is_float() && self.flag("relu"),
            finite: to.is_float() && self.flag("satfinite"),
        };
        let takes_two = is_pair(to) && from == F32;
        self.arity(2 + usize::from(takes_two))?;
        let first = self.read_operand(self.operand(1)?, from, Fit::OrWider)?;
        let parts = match (is_pair(to), is_pair(from)) {
            (false, false) => return Ok(self.convert_one(conversion, first)),
            (true, true) => [first, self.field(first, U32, from.bits() / 2)],
            _ if takes_two => [self.source(2, from)?, first],
            _ => return Err(self.error(format!("cannot convert {from} to {to}"))),
        };
        let parts = parts.map(|part| self.convert_one(conversion, part));
        let packed = self.pack(&parts, if to.bits() == 16 { B8 } else { B16 });
        Ok(self.extend(packed, to))
    }

    fn convert_one(&mut self, conversion: Conversion, value: Reg) -> Reg {
        let Conversion {
            to, from, flush, ..
        } = conversion;
        if small(from).is_some() && small(to).is_some() && !conversion.whole {
            // An `f32` holds any small format exactly.
            let single = Conversion {
                to: F32,
                flush: false,
                saturate: false,
                relu: false,
                finite: false,
                ..conversion
            };
            let value = self.convert_one(single, value);
            return self.convert_one(
                Conversion {
                    from: F32,
                    ..conversion
                },
                value,
            );
        }
        let Some(compute) = conversion.on_host() else {
            return self.compute(
                per_lane(move |[a, ..]| conversion.in_software(a)),
                to,
                &[value],
            );
        };
        let value = if from.is_integer() {
            self.extend(value, from)
        } else {
            self.flushed(value, flush && from == F32)
        };
        let result = self.compute(compute, to, &[value]);
        let result = self.flushed(result, flush && to == F32 && from != F32);
        if conversion.saturate && to == F32 {
            self.saturated(result)
        } else {
            result
        }
    }

    /// Saturates two integers and packs them below what is left of a third.
    fn cvt_pack(&mut self) -> Result<()> {
        self.required(&[("sat", ())])?;
        let widths = [
            ("u16", (16, 0)),
            ("s16", (16, 1)),
            ("u8", (8, 0)),
            ("s8", (8, 1)),
            ("u4", (4, 0)),
            ("s4", (4, 1)),
            ("u2", (2, 0)),
            ("s2", (2, 1)),
        ];
        let (bits, signed): (u32, u32) = self.required(&widths)?;
        self.type_among(&[S32])?;
        if bits < 16 {
            self.type_among(&[B32])?;
        }
        let (least, mask) = (-i128::from(signed << (bits - 1)), (1 << bits) - 1);
        let field = move |lane: u64| (S32.integer(lane).clamp(least, least + mask) & mask) as u64;
        let compute = per_lane(move |[a, b, c, _]| (c << bits | field(a)) << bits | field(b));
        self.simple(compute, U32, &[S32; 3][..2 + usize::from(bits < 16)])
    }
}

impl Conversion {
    /// A vector loop for the usual conversions, before `.ftz` and `.sat`.
    fn on_host(self) -> Option<Compute> {
        let Self {
            to,
            from,
            rounding,
            whole,
            ..
        } = self;
        if self.relu
            || self.finite && small(to).is_none()
            || self.saturate && to.is_float() && to != F32
        {
            return None;
        }
        let rule = Rule::None;
        let (least, most) = (to.saturate(i128::MIN) as f64, to.saturate(i128::MAX) as f64);
        let is_narrow_integer = |ty: Type| ty.is_integer() && !ty.is_wide();
        Some(match (to, from, rounding, whole) {
            (F32, F32, Rounding::Nearest, true) => {
                unary(rule, |a: f32| a.round_ties_even().canonical())
            }
            (F32, F32, Rounding::Zero, true) => unary(rule, |a: f32| a.trunc().canonical()),
            (F32, F32, Rounding::Down, true) => unary(rule, |a: f32| a.floor().canonical()),
            (F32, F32, Rounding::Up, true) => unary(rule, |a: f32| a.ceil().canonical()),
            (_, F32, Rounding::Zero, _) if is_narrow_integer(to) => unary(rule, move |a: f32| {
                fast::clamp_to(a.trunc().into(), least, most)
            }),
            (_, F32, Rounding::Nearest, _) if is_narrow_integer(to) => {
                unary(rule, move |a: f32| fast::clamp_to(a.into(), least, most))
            }
            (.., true) => return None,
            (F32, F32, ..) if self.flush => unary(rule, f32::canonical),
            (F32, F32, ..) => unary(rule, |bits: u32| bits),
            (F64, F32, ..) => unary(rule, |a: f32| f64::from(a).canonical()),
            (F32, ..) if let Some(format) = small(from) => unary(
                rule,
                #[inline(always)]
                move |bits| format.widen(bits),
            ),
            (F32, Bf16, ..) if self.flush => return None,
            (F32, Bf16, ..) => unary(rule, fast::bf16_to_f32),
            (F64, S32, ..) => unary(rule, |a: i32| f64::from(a)),
            (F64, U32, ..) => unary(rule, |a: u32| f64::from(a)),
            _ if rounding != Rounding::Nearest => return None,
            (F32, F64, ..) => unary(rule, |a: f64| (a as f32).canonical()),
            (F32, U32, ..) => unary(rule, |a: u32| a as f32),
            (F32, ..) if is_narrow_integer(from) => unary(rule, |a: i32| a as f32),
            (_, F32, ..) if let Some(format) = small(to) => unary(
                rule,
                #[inline(always)]
                move |value| format.narrow(value, self.finite),
            ),
            (Bf16 | Bf16x2, F32, ..) => unary(rule, fast::f32_to_bf16),
            _ => return None,
        })
    }

    fn in_software(self, lane: u64) -> u64 {
        let Self {
            to, from, rounding, ..
        } = self;
        let value = if from.is_integer() {
            Real::from_integer(from.integer(lane))
        } else {
            let format = Format::of(from);
            let bits = lane & u64::MAX >> (64 - format.bits());
            // An H100 does not flush on the way to a half.
            format.decode(if self.flush && from == F32 && to != F16 {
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
            if self.whole {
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
            (self.flush && to == F32, Format::flush),
            (self.finite, Format::clamp_finite),
            (self.relu, Format::relu),
            (self.saturate, Format::saturate),
        ];
        for (_, step) in steps.iter().filter(|step| step.0) {
            bits = step(format, bits);
        }
        if to == Tf32 { bits << 13 } else { bits }
    }
}
