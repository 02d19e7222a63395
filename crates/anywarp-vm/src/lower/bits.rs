//! Logic, shifts and bit fields.

use super::builder::Builder;
use super::integer::{lane_type, with_lane_type, with_unsigned_type};
use super::operands::Fit;
use crate::error::Result;
use crate::exec::{Compute, Rule, binary, per_lane, ternary, unary};
use crate::ir::Reg;
use crate::types::Type::{self, *};

#[derive(Clone, Copy)]
pub(super) enum Logic {
    And,
    Or,
    Xor,
}

impl Logic {
    pub(super) const NAMES: [(&'static str, Self); 3] =
        [("and", Self::And), ("or", Self::Or), ("xor", Self::Xor)];

    pub(super) fn on(self, ty: Type) -> Compute {
        let lanes = if ty.is_wide() { U64 } else { U32 };
        with_unsigned_type!(ty, |T| match self {
            Self::And => binary(Rule::And(lanes), |a: T, b: T| a & b),
            Self::Or => binary(Rule::Or(lanes), |a: T, b: T| a | b),
            Self::Xor => binary(Rule::None, |a: T, b: T| a ^ b),
        })
    }
}

/// Amounts past the width shift everything out.
pub(super) fn shift_right(ty: Type) -> Compute {
    with_lane_type!(ty, |T| binary(
        Rule::ShiftRight(lane_type(ty)),
        T::unbounded_shr
    ))
}

/// The low `count` bits.
fn ones(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

impl Builder<'_, '_> {
    pub(super) fn negate_predicate(&mut self, predicate: Reg) -> Reg {
        let one = self.constant(Pred, 1);
        self.compute(Logic::Xor.on(Pred), Pred, &[predicate, one])
    }

    pub(super) fn logic(&mut self, opcode: &str) -> Result<()> {
        let ty = self.type_among(&[Pred, B16, B32, B64])?;
        if let Some((_, logic)) = Logic::NAMES.iter().find(|entry| entry.0 == opcode) {
            return self.simple(logic.on(ty), ty, &[ty; 2]);
        }
        let source = self.sources(&[ty])?;
        let result = match (opcode, ty) {
            (_, Pred) => self.negate_predicate(source[0]),
            ("cnot", _) => self.compute(
                per_lane(move |[a, ..]| (ty.integer(a) == 0).into()),
                ty,
                &source,
            ),
            _ => self.compute(
                with_unsigned_type!(ty, |T| unary(Rule::Not, |a: T| !a)),
                ty,
                &source,
            ),
        };
        self.set_result(ty, result)
    }

    pub(super) fn lop3(&mut self) -> Result<()> {
        let logic = self.choice(&Logic::NAMES[..2]);
        self.type_among(&[B32])?;
        self.arity(5 + usize::from(logic.is_some()))?;
        let table = self.immediate(4)?;
        let rows: [u32; 8] =
            std::array::from_fn(|row| if table >> row & 1 == 1 { u32::MAX } else { 0 });
        let compute = ternary(
            Rule::None,
            #[inline(always)]
            move |a: u32, b: u32, c: u32| {
                let choose = |by: u32, set: u32, clear: u32| by & set | !by & clear;
                let by_c = |row: usize| choose(c, rows[row + 1], rows[row]);
                choose(a, choose(b, by_c(6), by_c(4)), choose(b, by_c(2), by_c(0)))
            },
        );
        let sources = self.extended_sources(B32, 3)?;
        let Some(logic) = logic else {
            return self.finish(compute, B32, &sources);
        };
        let (value, other) = (self.compute(compute, B32, &sources), self.source(5, Pred)?);
        let is_set = self.compute(per_lane(|[value, ..]| (value != 0).into()), Pred, &[value]);
        let predicate = self.compute(logic.on(Pred), Pred, &[is_set, other]);
        let destinations = self.paired_destinations(B32)?;
        destinations
            .iter()
            .zip([value, predicate])
            .try_for_each(|((part, ty), value)| self.write(part, *ty, Fit::Exact, value))
    }

    pub(super) fn shift(&mut self, is_left: bool) -> Result<()> {
        let ty = self.type_where(|ty| {
            (16..=64).contains(&ty.bits()) && (ty.is_untyped() || ty.is_integer() && !is_left)
        })?;
        let mut sources = self.sources(&[ty, U32])?;
        if is_left {
            let compute = with_unsigned_type!(ty, |T| binary(
                Rule::ShiftLeft(lane_type(ty)),
                T::unbounded_shl
            ));
            return self.finish(compute, ty, &sources);
        }
        sources[0] = self.extend(sources[0], ty);
        self.finish(shift_right(ty), ty, &sources)
    }

    pub(super) fn funnel_shift(&mut self) -> Result<()> {
        let is_left = self.required(&[("l", true), ("r", false)])?;
        let mask = self.required(&[("wrap", 31), ("clamp", u32::MAX)])?;
        self.type_among(&[B32])?;
        let compute = ternary(Rule::None, move |low: u32, high: u32, amount: u32| {
            let amount = (amount & mask).min(32);
            let right = if is_left { 32 - amount } else { amount };
            low.unbounded_shr(right) | high.unbounded_shl(32 - right)
        });
        self.simple(compute, B32, &[B32; 3])
    }

    pub(super) fn permute(&mut self) -> Result<()> {
        // Each mode is four selectors of the ordinary kind, chosen by two bits.
        let modes: [(&str, [u64; 4]); 6] = [
            ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
            ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
            ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
            ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
            ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
            ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
        ];
        self.type_among(&[B32])?;
        let mut sources = self.sources(&[B32; 3])?;
        if let Some(selectors) = self.choice(&modes) {
            sources[2] = self.compute(
                per_lane(move |[mode, ..]| selectors[mode as usize & 3]),
                B32,
                &sources[2..],
            );
        }
        let compute = ternary(
            Rule::None,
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
        );
        self.finish(compute, B32, &sources)
    }

    pub(super) fn count_bits(&mut self, opcode: &str) -> Result<()> {
        let ty = self.type_among(&[B32, B64])?;
        let (compute, result) = match (opcode, ty) {
            ("popc", B32) => (unary(Rule::None, u32::count_ones), U32),
            ("clz", B32) => (unary(Rule::None, u32::leading_zeros), U32),
            ("popc", _) => (per_lane(|[a, ..]| a.count_ones().into()), U32),
            ("clz", _) => (per_lane(|[a, ..]| a.leading_zeros().into()), U32),
            _ => (
                per_lane(move |[a, ..]| a.reverse_bits() >> (64 - ty.bits())),
                ty,
            ),
        };
        self.simple(compute, result, &[ty])
    }

    pub(super) fn bfind(&mut self) -> Result<()> {
        let (as_shift, ty) = (
            self.flag("shiftamt"),
            self.type_among(&[U32, S32, U64, S64])?,
        );
        let compute = per_lane(move |[a, ..]| {
            let value = ty.integer(a);
            match value.max(!value).checked_ilog2() {
                Some(position) if as_shift => (ty.bits() - 1 - position).into(),
                Some(position) => position.into(),
                None => u64::MAX,
            }
        });
        self.simple(compute, U32, &[ty])
    }

    /// The n-th set bit from a base, upwards or downwards.
    pub(super) fn fns(&mut self) -> Result<()> {
        self.type_among(&[B32])?;
        let compute = per_lane(|[mask, base, offset, _]| {
            let (base, offset) = (base & 31, offset as i32);
            let is_set = |position: &u64| mask >> position & 1 == 1;
            let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
            let found = match offset {
                0 => Some(base).filter(is_set),
                1.. => (base..32).filter(is_set).nth(skipped),
                _ => (0..=base).rev().filter(is_set).nth(skipped),
            };
            found.unwrap_or(u64::MAX)
        });
        self.simple(compute, B32, &[B32; 3])
    }

    pub(super) fn bfe(&mut self) -> Result<()> {
        let ty = self.type_among(&[U32, S32, U64, S64])?;
        let compute = match ty {
            U32 => ternary(Rule::None, |a: u32, start: u32, len: u32| {
                a.unbounded_shr(start & 0xff) & !u32::MAX.unbounded_shl(len & 0xff)
            }),
            _ => per_lane(move |[a, start, len, _]| {
                let (field, len) = (ty.integer(a) >> (start & 0xff).min(127), len & 0xff);
                let is_negative = ty.is_signed() && len > 0 && field >> (len - 1).min(127) & 1 == 1;
                if is_negative {
                    field as u64 | !ones(len)
                } else {
                    field as u64 & ones(len)
                }
            }),
        };
        self.simple(compute, ty, &[ty, U32, U32])
    }

    pub(super) fn bfi(&mut self) -> Result<()> {
        let ty = self.type_among(&[B32, B64])?;
        let compute = per_lane(|[field, base, start, len]| {
            let start = start as u32 & 0xff;
            let mask = ones(len & 0xff).unbounded_shl(start);
            base & !mask | field.unbounded_shl(start) & mask
        });
        self.simple(compute, ty, &[ty, ty, U32, U32])
    }

    /// `.clamp` or `.wrap`, as a function on a position or a width.
    fn clamp_or_wrap(&mut self) -> Result<fn(u64) -> u64> {
        self.required::<fn(u64) -> u64>(&[
            ("clamp", |count| count.min(32)),
            ("wrap", |count| count & 31),
        ])
    }

    pub(super) fn szext(&mut self) -> Result<()> {
        let (limit, ty) = (self.clamp_or_wrap()?, self.type_among(&[U32, S32])?);
        let compute = per_lane(move |[a, bits, ..]| match limit(bits) {
            0 => 0,
            bits => (ty.integer(a << (32 - bits)) >> (32 - bits)) as u64,
        });
        self.simple(compute, ty, &[ty, U32])
    }

    pub(super) fn bmsk(&mut self) -> Result<()> {
        let limit = self.clamp_or_wrap()?;
        self.type_among(&[B32])?;
        self.simple(
            per_lane(move |[start, len, ..]| ones(limit(len)) << limit(start)),
            B32,
            &[B32; 2],
        )
    }
}
