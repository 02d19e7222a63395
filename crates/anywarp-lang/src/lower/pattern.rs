//! Patterns, and the comparison of whole values.
//!
//! Tests of numbers are combined without branches. An enum's variant and a slice's length guard
//! what is behind them, so those leave by an edge where they fail.

use super::LowerResult;
use super::context::Lowerer;
use super::data::require_derived;
use super::emitter::Emitter;
use super::expr::{as_scalar, dereferenced, lower_bounds, lower_expr, range_contains};
use super::flow::{Edge, branch, require_condition};
use super::place::{
    declare_local, element_at, elements_between, len_of, part_of, peek_place, read_place,
};
use super::value::Value;
use crate::hir::{Pattern, PatternId};
use crate::ir::Operand;
use crate::scalar::Arithmetic::{And, Or, Sub};
use crate::scalar::Comparison;
use crate::ty::Type;

/// rustc has checked that the pattern cannot fail.
pub(super) fn bind_pattern(
    lowerer: &mut Lowerer,
    pattern: PatternId,
    value: Value,
) -> LowerResult<()> {
    match_pattern(lowerer, pattern, value, &mut Vec::new()).map(drop)
}

/// Binds the pattern's names. The value matches where control goes on and the result is true.
pub(super) fn match_pattern(
    lowerer: &mut Lowerer,
    pattern: PatternId,
    value: Value,
    failures: &mut Vec<Edge>,
) -> LowerResult<Operand> {
    let body = lowerer.body().clone();
    match &body.patterns[pattern] {
        Pattern::Wildcard => Ok(Operand::bool(true)),
        Pattern::Bind(local, inner) => {
            let place = declare_local(&mut lowerer.emitter, &body, *local, value.clone())?;
            lowerer.bind_local(*local, place);
            inner.map_or(Ok(Operand::bool(true)), |inner| {
                match_pattern(lowerer, inner, value, failures)
            })
        }
        Pattern::Deref(inner) => {
            let Value::Ref(place) = value else {
                return Err(lowerer.ill_typed());
            };
            let value = read_place(&mut lowerer.emitter, &place)?;
            match_pattern(lowerer, *inner, value, failures)
        }
        Pattern::Equal(constant) => {
            let ty = &body.exprs[*constant].ty;
            let constant = lower_expr(lowerer, *constant)?;
            compare_values(lowerer, Comparison::Eq, value, constant, ty)
        }
        Pattern::Range(range) => {
            let bounds = lower_bounds(lowerer, range)?;
            let item = as_scalar(&mut lowerer.emitter, &value)?;
            range_contains(&mut lowerer.emitter, bounds, range.inclusive, item)
        }
        Pattern::Or(cases) => cases.iter().try_fold(Operand::bool(false), |any, &case| {
            let matches = test_or(lowerer, false, |lowerer, misses| {
                match_pattern(lowerer, case, value.clone(), misses)
            })?;
            Ok(lowerer.emitter.builder.arithmetic(Or, any, matches))
        }),
        Pattern::Aggregate(parts) => parts_match(lowerer, parts, &value, failures),
        Pattern::Variant(index, parts) => {
            let fields = require_variant(&mut lowerer.emitter, &value, *index, failures)?;
            parts_match(lowerer, parts, &fields, failures)
        }
        Pattern::Elements { parts, rest } => elements_match(lowerer, parts, *rest, value, failures),
    }
}

/// The result of `work`, or `otherwise` where it leaves by an edge.
fn test_or(
    lowerer: &mut Lowerer,
    otherwise: bool,
    work: impl FnOnce(&mut Lowerer, &mut Vec<Edge>) -> LowerResult<Operand>,
) -> LowerResult<Operand> {
    let result = branch(
        lowerer,
        |lowerer, edges| work(lowerer, edges).map(Value::from),
        |_| Ok(Operand::bool(otherwise).into()),
    )?;
    as_scalar(&mut lowerer.emitter, &result)
}

fn parts_match(
    lowerer: &mut Lowerer,
    parts: &[PatternId],
    value: &Value,
    failures: &mut Vec<Edge>,
) -> LowerResult<Operand> {
    let mut all = Operand::bool(true);
    for (position, &part) in parts.iter().enumerate() {
        let value = part_for_pattern(&mut lowerer.emitter, value, position)?;
        let matches = match_pattern(lowerer, part, value, failures)?;
        all = lowerer.emitter.builder.arithmetic(And, all, matches);
    }
    Ok(all)
}

/// Continues where an enum has this variant, and gives its fields.
fn require_variant(
    emitter: &mut Emitter,
    value: &Value,
    index: usize,
    failures: &mut Vec<Edge>,
) -> LowerResult {
    let tag = part_for_pattern(emitter, value, 0)?;
    let fields = part_for_pattern(emitter, value, index + 1)?;
    let is_absent = match &fields {
        Value::Ref(place) => peek_place(emitter, place)? == Some(Value::Absent),
        fields => *fields == Value::Absent,
    };
    let is_it = match as_scalar(emitter, &tag)? {
        _ if is_absent => Operand::bool(false),
        tag => emitter.builder.compare(
            Comparison::Eq,
            tag,
            Operand::integer(tag.ty(), index as u64),
        ),
    };
    require_condition(emitter, is_it, failures).map(|()| fields)
}

fn elements_match(
    lowerer: &mut Lowerer,
    parts: &[PatternId],
    rest: Option<usize>,
    value: Value,
    failures: &mut Vec<Edge>,
) -> LowerResult<Operand> {
    let value = last_reference(&mut lowerer.emitter, value)?;
    let len = match &value {
        Value::Undefined => return parts_match(lowerer, parts, &value, failures),
        Value::Ref(place) => len_of(&mut lowerer.emitter, place)?,
        Value::Aggregate(elements) => Operand::usize(elements.len() as u64),
        _ => return Err(lowerer.ill_typed()),
    };
    let (op, least) = match rest {
        None => (Comparison::Eq, parts.len()),
        Some(_) => (Comparison::Ge, parts.len() - 1),
    };
    let fits = lowerer
        .emitter
        .builder
        .compare(op, len, Operand::usize(least as u64));
    require_condition(&mut lowerer.emitter, fits, failures)?;

    let rest = rest.unwrap_or(parts.len());
    let mut all = parts_match(lowerer, &parts[..rest], &value, failures)?;
    for (position, &part) in parts.iter().enumerate().skip(rest) {
        if let Pattern::Wildcard = lowerer.body().patterns[part] {
            continue;
        }
        let end =
            lowerer
                .emitter
                .builder
                .with_constant(Sub, len, (parts.len() - 1 - position) as u64);
        let taken = match (&value, end.constant()) {
            (Value::Ref(place), _) if position == rest => elements_between(
                &mut lowerer.emitter,
                place,
                Operand::usize(rest as u64),
                end,
            )?
            .into(),
            (Value::Ref(place), _) => {
                let index = lowerer.emitter.builder.with_constant(Sub, end, 1);
                element_at(&mut lowerer.emitter, place, index)?.into()
            }
            (Value::Aggregate(elements), Some(end)) if position == rest => {
                elements[rest..end as usize].to_vec().into()
            }
            (Value::Aggregate(elements), Some(end)) => elements[end as usize - 1].clone(),
            _ => return Err(lowerer.ill_typed()),
        };
        let matches = match_pattern(lowerer, part, taken, failures)?;
        all = lowerer.emitter.builder.arithmetic(And, all, matches);
    }
    Ok(all)
}

/// Follows references to references.
fn last_reference(emitter: &mut Emitter, mut value: Value) -> LowerResult {
    while let Value::Ref(place) = &value
        && let Some(inner @ Value::Ref(_)) = peek_place(emitter, place)?
    {
        value = inner;
    }
    Ok(value)
}

/// A part of an aggregate or, through references, a reference to that part.
fn part_for_pattern(emitter: &mut Emitter, value: &Value, position: usize) -> LowerResult {
    match last_reference(emitter, value.clone())? {
        Value::Undefined => Ok(Value::Undefined),
        Value::Ref(place) => Ok(part_of(emitter, &place, position)?.into()),
        value => value
            .part(position)
            .cloned()
            .ok_or_else(|| emitter.ill_typed()),
    }
}

/// Compares two values of this type, as the standard library and `derive` do.
pub(super) fn compare_values(
    lowerer: &mut Lowerer,
    op: Comparison,
    a: Value,
    b: Value,
    mut ty: &Type,
) -> LowerResult<Operand> {
    let (a, b) = match (
        dereferenced(&mut lowerer.emitter, a)?,
        dereferenced(&mut lowerer.emitter, b)?,
    ) {
        (Value::Scalar(a), Value::Scalar(b)) => {
            return compare_scalars(&mut lowerer.emitter, op, a, b);
        }
        (Value::Aggregate(a), Value::Aggregate(b)) => (a, b),
        _ => return Err(lowerer.ill_typed()),
    };
    while let Type::Ref(target) = ty {
        ty = target;
    }
    let is_ordering = !matches!(op, Comparison::Eq | Comparison::Ne);
    if let Type::Data(data) = ty {
        require_derived(
            lowerer,
            data,
            if is_ordering {
                "PartialOrd"
            } else {
                "PartialEq"
            },
        )?;
        if data.is_enum && is_ordering {
            return Err(lowerer.unsupported("GPU code cannot order enums; write a `match`"));
        }
        if data.is_enum {
            let equal = variants_are_equal(lowerer, &a, &b, &data.parts)?;
            return Ok(if op == Comparison::Eq {
                equal
            } else {
                lowerer.emitter.builder.not(equal)
            });
        }
    }

    // The first parts that differ decide, and else the lengths.
    let lengths = [&a, &b].map(|parts| Operand::usize(parts.len() as u64));
    let mut result = lowerer.emitter.builder.compare(op, lengths[0], lengths[1]);
    for (position, (a, b)) in a.iter().zip(b.iter()).enumerate().rev() {
        let ty = ty.part(position).ok_or_else(|| lowerer.ill_typed())?;
        let equal = compare_values(lowerer, Comparison::Eq, a.clone(), b.clone(), ty)?;
        result = lowerer.emitter.builder.arithmetic(And, equal, result);
        if op != Comparison::Eq {
            let differs = lowerer.emitter.builder.not(equal);
            let holds = compare_values(lowerer, op, a.clone(), b.clone(), ty)?;
            let decides = lowerer.emitter.builder.arithmetic(And, differs, holds);
            result = lowerer.emitter.builder.arithmetic(Or, decides, result);
        }
    }
    Ok(result)
}

pub(super) fn compare_scalars(
    emitter: &mut Emitter,
    op: Comparison,
    a: Operand,
    b: Operand,
) -> LowerResult<Operand> {
    if a.ty() != b.ty() {
        return Err(emitter.ill_typed());
    }
    Ok(emitter.builder.compare(op, a, b))
}

fn variants_are_equal(
    lowerer: &mut Lowerer,
    a: &[Value],
    b: &[Value],
    parts: &[Type],
) -> LowerResult<Operand> {
    if a.len() != parts.len() || b.len() != parts.len() {
        return Err(lowerer.ill_typed());
    }
    let mut equal = compare_values(
        lowerer,
        Comparison::Eq,
        a[0].clone(),
        b[0].clone(),
        &parts[0],
    )?;
    let a = a.to_vec().into();
    let b = b.to_vec().into();
    for (index, ty) in parts[1..].iter().enumerate() {
        if *ty == Type::unit() {
            continue;
        }
        let fields_agree = test_or(lowerer, true, |lowerer, others| {
            let a = require_variant(&mut lowerer.emitter, &a, index, others)?;
            let b = require_variant(&mut lowerer.emitter, &b, index, others)?;
            compare_values(lowerer, Comparison::Eq, a, b, ty)
        })?;
        equal = lowerer.emitter.builder.arithmetic(And, equal, fields_agree);
    }
    Ok(equal)
}
