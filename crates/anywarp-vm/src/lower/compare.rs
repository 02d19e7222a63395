//! Comparisons and selections.

use super::bits::LOGIC;
use super::builder::Builder;
use super::float::FLOATS;
use super::operands::Fit;
use crate::error::Result;
use crate::ir::{Alu, Outcomes, Reg, Relation};
use crate::num::Format;
use crate::types::Type::{self, *};

const LESS: Outcomes = Outcomes::LESS;
const EQUAL: Outcomes = Outcomes::EQUAL;
const GREATER: Outcomes = Outcomes::GREATER;
const UNORDERED: Outcomes = Outcomes::UNORDERED;

pub(super) const ORDERED: [(&str, Outcomes); 6] = [
    ("eq", EQUAL),
    ("ne", LESS.or(GREATER)),
    ("lt", LESS),
    ("le", LESS.or(EQUAL)),
    ("gt", GREATER),
    ("ge", GREATER.or(EQUAL)),
];
const UNSIGNED: [(&str, Outcomes); 4] = [
    ("lo", LESS),
    ("ls", LESS.or(EQUAL)),
    ("hi", GREATER),
    ("hs", GREATER.or(EQUAL)),
];
const FLOAT_ONLY: [(&str, Outcomes); 8] = [
    ("equ", UNORDERED.or(EQUAL)),
    ("neu", UNORDERED.or(LESS).or(GREATER)),
    ("ltu", UNORDERED.or(LESS)),
    ("leu", UNORDERED.or(LESS).or(EQUAL)),
    ("gtu", UNORDERED.or(GREATER)),
    ("geu", UNORDERED.or(GREATER).or(EQUAL)),
    ("num", LESS.or(EQUAL).or(GREATER)),
    ("nan", UNORDERED),
];

fn is_comparable(ty: Type) -> bool {
    FLOATS.contains(&ty) || (ty.is_integer() || ty.is_untyped()) && (16..=64).contains(&ty.bits())
}

pub(super) fn setp(builder: &mut Builder<'_, '_>) -> Result<()> {
    let ty = builder.modifiers.type_where(is_comparable)?;
    let destinations = builder.paired_destinations(Pred)?;
    let results = comparisons(builder, ty, destinations.len() == 2)?;
    destinations
        .iter()
        .zip(results)
        .try_for_each(|((part, _), value)| builder.write(part, Pred, Fit::Exact, value))
}

pub(super) fn set(builder: &mut Builder<'_, '_>) -> Result<()> {
    let result = builder
        .modifiers
        .type_among(&[U16, S16, U32, S32, F32, F16, F16x2, Bf16, Bf16x2])?;
    let ty = builder.modifiers.type_where(is_comparable)?;
    let truth = if result.is_float() {
        Format::of(result).one()
    } else {
        u64::MAX
    };
    let choices = [
        builder.code.constant(U32, truth),
        builder.code.constant(U32, 0),
    ];
    let results = comparisons(builder, ty, matches!(ty, F16x2 | Bf16x2))?;
    let parts: Vec<_> = results
        .iter()
        .map(|&holds| {
            builder
                .code
                .compute(Alu::Select(U32), U32, &[choices[0], choices[1], holds])
        })
        .collect();
    let value = builder.code.pack(&parts, B16);
    builder.set_result(result, value)
}

/// The comparison and, if `both`, its opposite or that of the upper halves; each is then combined
/// with the last operand if there is one.
fn comparisons(builder: &mut Builder<'_, '_>, ty: Type, both: bool) -> Result<Vec<Reg>> {
    let others: &[_] = if ty.is_float() {
        &FLOAT_ONLY
    } else {
        &UNSIGNED
    };
    let outcomes = builder
        .modifiers
        .choice(others)
        .map_or_else(|| builder.modifiers.required(&ORDERED), Ok)?;
    let flush = ty.is_float() && builder.modifiers.flag("ftz");
    let logic = builder.modifiers.choice(&LOGIC);
    builder.arity(3 + usize::from(logic.is_some()))?;
    let sources = [builder.source(1, ty)?, builder.source(2, ty)?];
    let mut results = vec![compare(builder, outcomes, ty, flush, sources)];
    if both && matches!(ty, F16x2 | Bf16x2) {
        let upper = sources.map(|pair| builder.code.field(pair, U32, 16));
        results.push(compare(builder, outcomes, ty, flush, upper));
    } else if both {
        results.push(builder.code.negate_predicate(results[0]));
    }
    if let Some(logic) = logic {
        let other = builder.source(3, Pred)?;
        results.iter_mut().for_each(|result| {
            *result = builder.code.compute(logic(Pred), Pred, &[*result, other])
        });
    }
    Ok(results)
}

fn compare(
    builder: &mut Builder<'_, '_>,
    outcomes: Outcomes,
    ty: Type,
    flush: bool,
    sources: [Reg; 2],
) -> Reg {
    if ty.is_float() {
        let sources = sources.map(|value| builder.code.flushed(value, flush && ty == F32));
        return builder
            .code
            .compute(Alu::CompareFloats(outcomes, ty, flush), Pred, &sources);
    }
    let [a, b] = sources.map(|value| builder.code.extend(value, ty));
    let (relation, sources) = match [LESS, EQUAL, GREATER].map(|outcome| outcomes.contains(outcome))
    {
        [false, _, false] => (Relation::Equal, [a, b]),
        [true, _, true] => (Relation::NotEqual, [a, b]),
        [true, false, false] => (Relation::Less, [a, b]),
        [true, true, false] => (Relation::LessOrEqual, [a, b]),
        [false, false, true] => (Relation::Less, [b, a]),
        [false, true, true] => (Relation::LessOrEqual, [b, a]),
    };
    builder
        .code
        .compute(Alu::Compare(relation, ty), Pred, &sources)
}

pub(super) fn selp(builder: &mut Builder<'_, '_>) -> Result<()> {
    let ty = builder.modifiers.type_where(is_comparable)?;
    builder.simple(Alu::Select(ty), ty, &[ty, ty, Pred])
}

pub(super) fn slct(builder: &mut Builder<'_, '_>) -> Result<()> {
    let ty = builder.modifiers.type_where(is_comparable)?;
    let by = builder.modifiers.type_among(&[S32, F32])?;
    let flush = by == F32 && builder.modifiers.flag("ftz");
    let zero = builder.code.constant(by, 0);
    let mut sources = builder.sources(&[ty, ty, by])?;
    sources[2] = compare(builder, GREATER.or(EQUAL), by, flush, [sources[2], zero]);
    builder.finish(Alu::Select(ty), ty, &sources)
}
