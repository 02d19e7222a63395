//! Comparisons and selections.

use std::cmp::Ordering;

use super::bits::Logic;
use super::builder::Builder;
use super::float::FLOATS;
use super::integer::{lane_type, with_lane_type, with_unsigned_type};
use super::operands::Fit;
use crate::error::Result;
use crate::exec::{Compute, Relation, Rule, Scalar, binary, per_lane, ternary};
use crate::ir::Reg;
use crate::num::{Float, Format};
use crate::types::Type::{self, *};

/// A comparison is the set of outcomes for which it holds.
type Outcomes = u32;
const LESS: Outcomes = 1;
const EQUAL: Outcomes = 2;
const GREATER: Outcomes = 4;
const UNORDERED: Outcomes = 8;

const ORDERED: [(&str, Outcomes); 6] = [
    ("eq", EQUAL),
    ("ne", LESS | GREATER),
    ("lt", LESS),
    ("le", LESS | EQUAL),
    ("gt", GREATER),
    ("ge", GREATER | EQUAL),
];
const UNSIGNED: [(&str, Outcomes); 4] = [
    ("lo", LESS),
    ("ls", LESS | EQUAL),
    ("hi", GREATER),
    ("hs", GREATER | EQUAL),
];
const FLOAT_ONLY: [(&str, Outcomes); 8] = [
    ("equ", UNORDERED | EQUAL),
    ("neu", UNORDERED | LESS | GREATER),
    ("ltu", UNORDERED | LESS),
    ("leu", UNORDERED | LESS | EQUAL),
    ("gtu", UNORDERED | GREATER),
    ("geu", UNORDERED | GREATER | EQUAL),
    ("num", LESS | EQUAL | GREATER),
    ("nan", UNORDERED),
];

fn is_comparable(ty: Type) -> bool {
    FLOATS.contains(&ty) || (ty.is_integer() || ty.is_untyped()) && (16..=64).contains(&ty.bits())
}

pub(super) fn select(ty: Type) -> Compute {
    with_unsigned_type!(ty, |T| ternary(Rule::Select, |a: T, b: T, first: bool| {
        if first { a } else { b }
    }))
}

pub(super) fn compare_integers(relation: Relation, ty: Type) -> Compute {
    let rule = Rule::Compare(relation, lane_type(ty));
    match relation {
        Relation::Equal => with_unsigned_type!(ty, |T| binary(rule, |a: T, b: T| a == b)),
        Relation::NotEqual => with_unsigned_type!(ty, |T| binary(rule, |a: T, b: T| a != b)),
        Relation::Less => with_lane_type!(ty, |T| binary(rule, |a: T, b: T| a < b)),
        Relation::LessOrEqual => with_lane_type!(ty, |T| binary(rule, |a: T, b: T| a <= b)),
    }
}

fn compare_floats<T: Float + Scalar>(outcomes: Outcomes) -> Compute {
    let [less, equal, greater, unordered] =
        [LESS, EQUAL, GREATER, UNORDERED].map(|outcome| u32::from(outcomes & outcome != 0));
    binary(Rule::None, move |a: T, b: T| {
        let result = if a < b { less } else { unordered };
        let result = if a == b { equal } else { result };
        if a > b { greater } else { result }
    })
}

impl Builder<'_, '_> {
    pub(super) fn setp(&mut self) -> Result<()> {
        let ty = self.type_where(is_comparable)?;
        let destinations = self.paired_destinations(Pred)?;
        let results = self.comparisons(ty, destinations.len() == 2)?;
        destinations
            .iter()
            .zip(results)
            .try_for_each(|((part, _), value)| self.write(part, Pred, Fit::Exact, value))
    }

    pub(super) fn set(&mut self) -> Result<()> {
        let result = self.type_among(&[U16, S16, U32, S32, F32, F16, F16x2, Bf16, Bf16x2])?;
        let ty = self.type_where(is_comparable)?;
        let truth = if result.is_float() {
            Format::of(result).one()
        } else {
            u64::MAX
        };
        let choices = [self.constant(U32, truth), self.constant(U32, 0)];
        let results = self.comparisons(ty, matches!(ty, F16x2 | Bf16x2))?;
        let parts: Vec<_> = results
            .iter()
            .map(|&holds| self.compute(select(U32), U32, &[choices[0], choices[1], holds]))
            .collect();
        let value = self.pack(&parts, B16);
        self.set_result(result, value)
    }

    /// The comparison and, if `both`, its opposite or that of the upper halves; each is then combined
    /// with the last operand if there is one.
    fn comparisons(&mut self, ty: Type, both: bool) -> Result<Vec<Reg>> {
        let others: &[_] = if ty.is_float() {
            &FLOAT_ONLY
        } else {
            &UNSIGNED
        };
        let outcomes = self
            .choice(others)
            .map_or_else(|| self.required(&ORDERED), Ok)?;
        let (flush, logic) = (
            ty.is_float() && self.flag("ftz"),
            self.choice(&Logic::NAMES),
        );
        self.arity(3 + usize::from(logic.is_some()))?;
        let sources = [self.source(1, ty)?, self.source(2, ty)?];
        let mut results = vec![self.compare(outcomes, ty, flush, sources)];
        if both && matches!(ty, F16x2 | Bf16x2) {
            let upper = sources.map(|pair| self.field(pair, U32, 16));
            results.push(self.compare(outcomes, ty, flush, upper));
        } else if both {
            results.push(self.negate_predicate(results[0]));
        }
        if let Some(logic) = logic {
            let other = self.source(3, Pred)?;
            results
                .iter_mut()
                .for_each(|result| *result = self.compute(logic.on(Pred), Pred, &[*result, other]));
        }
        Ok(results)
    }

    fn compare(&mut self, outcomes: Outcomes, ty: Type, flush: bool, sources: [Reg; 2]) -> Reg {
        let (compute, sources) = match ty {
            F32 => (
                compare_floats::<f32>(outcomes),
                sources.map(|value| self.flushed(value, flush)),
            ),
            F64 => (compare_floats::<f64>(outcomes), sources),
            _ if ty.is_float() => (compare_halves(outcomes, Format::of(ty), flush), sources),
            _ => {
                let [a, b] = sources.map(|value| self.extend(value, ty));
                let relation = match (outcomes & EQUAL != 0, outcomes.count_ones()) {
                    (true, 1) => Relation::Equal,
                    (true, _) => Relation::LessOrEqual,
                    (false, 1) => Relation::Less,
                    (false, _) => Relation::NotEqual,
                };
                (
                    compare_integers(relation, ty),
                    if outcomes & (LESS | GREATER) == GREATER {
                        [b, a]
                    } else {
                        [a, b]
                    },
                )
            }
        };
        self.compute(compute, Pred, &sources)
    }

    pub(super) fn selp(&mut self) -> Result<()> {
        let ty = self.type_where(is_comparable)?;
        self.simple(select(ty), ty, &[ty, ty, Pred])
    }

    pub(super) fn slct(&mut self) -> Result<()> {
        let (ty, by) = (
            self.type_where(is_comparable)?,
            self.type_among(&[S32, F32])?,
        );
        let (flush, zero) = (by == F32 && self.flag("ftz"), self.constant(by, 0));
        let mut sources = self.sources(&[ty, ty, by])?;
        sources[2] = self.compare(GREATER | EQUAL, by, flush, [sources[2], zero]);
        self.finish(select(ty), ty, &sources)
    }
}

/// Compares the low 16 bits.
fn compare_halves(outcomes: Outcomes, format: Format, flush: bool) -> Compute {
    per_lane(move |[a, b, ..]| {
        let [a, b] = [a, b].map(|lane| {
            if flush {
                format.flush(lane & 0xffff)
            } else {
                lane & 0xffff
            }
        });
        let outcome = match format.compare(a, b) {
            Some(Ordering::Less) => LESS,
            Some(Ordering::Equal) => EQUAL,
            Some(Ordering::Greater) => GREATER,
            None => UNORDERED,
        };
        (outcomes & outcome != 0).into()
    })
}
