//! Expressions, in Rust's order of evaluation.

use super::LowerResult;
use super::call::inline_call;
use super::closure::{invoke_closure, lower_closure};
use super::context::Lowerer;
use super::data::lower_record;
use super::emitter::Emitter;
use super::flow::{lower_control, select_element};
use super::format::lower_print;
use super::inline_ptx::lower_inline_ptx;
use super::intrinsic::{lower_asm, lower_intrinsic};
use super::memory::{check_array_size, lower_shared};
use super::pattern::{compare_scalars, compare_values};
use super::place::{element_at, lower_indexed, lower_place, read_place, write_place};
use super::value::{Place, Value};
use crate::hir::{Assignee, EvaluationOrder, Expr, ExprId, ExprKind, Range};
use crate::ir::Operand;
use crate::library::LibraryFile;
use crate::scalar::{Arithmetic, Comparison, Scalar};
use crate::ty::Type;

pub(super) fn lower_expr(lowerer: &mut Lowerer, id: ExprId) -> LowerResult {
    lowerer.at(id, |lowerer, expr| lower_expr_kind(lowerer, id, expr))
}

pub(super) fn lower_exprs(lowerer: &mut Lowerer, ids: &[ExprId]) -> LowerResult<Vec<Value>> {
    ids.iter().map(|&id| lower_expr(lowerer, id)).collect()
}

pub(super) fn lower_scalar(lowerer: &mut Lowerer, id: ExprId) -> LowerResult<Operand> {
    let value = lower_expr(lowerer, id)?;
    as_scalar(&mut lowerer.emitter, &value)
}

pub(super) fn as_scalar(emitter: &mut Emitter, value: &Value) -> LowerResult<Operand> {
    match dereferenced(emitter, value.clone())? {
        Value::Scalar(operand) => Ok(operand),
        _ => Err(emitter.ill_typed()),
    }
}

pub(super) fn dereferenced(emitter: &mut Emitter, mut value: Value) -> LowerResult {
    while let Value::Ref(place) = value {
        value = read_place(emitter, &place)?;
    }
    Ok(value)
}

fn lower_expr_kind(lowerer: &mut Lowerer, id: ExprId, expr: &Expr) -> LowerResult {
    Ok(match &expr.kind {
        ExprKind::Number(number) => Operand::Constant(*number).into(),
        ExprKind::Constant(instance) => lowerer.constant_item(instance, |lowerer| {
            inline_call(lowerer, instance, lowerer.origin(id), Vec::new())
        })?,
        ExprKind::ConstBlock(value) => {
            lowerer.in_const_context(|lowerer| lower_expr(lowerer, *value))?
        }
        ExprKind::Record(record) => lower_record(lowerer, record, &expr.ty)?,
        ExprKind::Closure(closure) => lower_closure(lowerer, id, closure)?,
        ExprKind::Invoke { closure, args } => {
            let closure = lower_expr(lowerer, *closure)?;
            let args = lower_exprs(lowerer, args)?;
            invoke_closure(lowerer, &closure, lowerer.origin(id), args)?
        }
        ExprKind::Index {
            base,
            index,
            checked,
        } if expr.ty.layout().is_none() => {
            let (base, index) = lower_indexed(lowerer, *base, *index, *checked, false)?;
            match base {
                Place::Memory(_) => {
                    let entry = element_at(&mut lowerer.emitter, &base, index)?;
                    read_place(&mut lowerer.emitter, &entry)?
                }
                _ => select_element(&mut lowerer.emitter, &base, index)?,
            }
        }
        ExprKind::Local(_)
        | ExprKind::Field(..)
        | ExprKind::Index { .. }
        | ExprKind::Subslice { .. }
        | ExprKind::Deref(_) => {
            let place = lower_place(lowerer, id, false)?;
            read_place(&mut lowerer.emitter, &place)?
        }
        ExprKind::Borrow { place, mutable } => lower_place(lowerer, *place, *mutable)?.into(),
        ExprKind::Aggregate(parts) => lower_exprs(lowerer, parts)?.into(),
        ExprKind::Repeat(element) => {
            let (_, len) = expr.ty.as_array().ok_or_else(|| lowerer.ill_typed())?;
            check_array_size(&lowerer.emitter, &expr.ty, len)?;
            vec![lower_expr(lowerer, *element)?; len as usize].into()
        }
        ExprKind::Negate(operand) => {
            let operand = lower_scalar(lowerer, *operand)?;
            lowerer.emitter.builder.negate(operand).into()
        }
        ExprKind::Not(operand) => {
            let operand = lower_scalar(lowerer, *operand)?;
            lowerer.emitter.builder.not(operand).into()
        }
        ExprKind::Arithmetic(op, left, right) => {
            let left = lower_scalar(lowerer, *left)?;
            let right = lower_scalar(lowerer, *right)?;
            lower_arithmetic(lowerer, *op, left, right, id)?.into()
        }
        ExprKind::Compare(op, left, right) => {
            let ty = lowerer.body().exprs[*left].ty.clone();
            let left = lower_expr(lowerer, *left)?;
            let right = lower_expr(lowerer, *right)?;
            compare_values(lowerer, *op, left, right, &ty)?.into()
        }
        ExprKind::Contains(range, item) => {
            let bounds = lower_bounds(lowerer, range)?;
            let item = lower_scalar(lowerer, *item)?;
            range_contains(&mut lowerer.emitter, bounds, range.inclusive, item)?.into()
        }
        ExprKind::Cast(value) => {
            let ty = expr.ty.as_scalar().ok_or_else(|| {
                lowerer.unsupported("GPU code casts only between numbers; remove this cast")
            })?;
            let value = lower_scalar(lowerer, *value)?;
            lowerer.emitter.builder.cast(value, ty).into()
        }
        ExprKind::Assign { target, value } => {
            let value = lower_expr(lowerer, *value)?;
            assign(lowerer, target, value)?;
            Value::unit()
        }
        ExprKind::Update {
            op,
            place,
            value,
            order,
        } => {
            let (place, value) = lower_update_sides(lowerer, *place, *value, *order)?;
            let old = as_scalar(&mut lowerer.emitter, &place.clone().into())?;
            let new = lower_arithmetic(lowerer, *op, old, value, id)?;
            write_place(&mut lowerer.emitter, &place, new.into())?;
            Value::unit()
        }
        ExprKind::Call(instance, args) => {
            let args = lower_exprs(lowerer, args)?;
            match lower_intrinsic(lowerer, instance, lowerer.origin(id), &args)? {
                Some(value) => value,
                None => inline_call(lowerer, instance, lowerer.origin(id), args)?,
            }
        }
        ExprKind::Shared => lower_shared(lowerer, id, &expr.ty)?.into(),
        ExprKind::Panic(message) => lowerer
            .emitter
            .check(Operand::bool(false), message)
            .map(|()| Value::unit())?,
        ExprKind::Assert(condition, message) => {
            let condition = lower_scalar(lowerer, *condition)?;
            lowerer
                .emitter
                .check(condition, message)
                .map(|()| Value::unit())?
        }
        ExprKind::Print { pieces, args } => lower_print(lowerer, id, pieces, args)?,
        ExprKind::Asm(asm) => lower_asm(lowerer, asm, &expr.ty)?,
        ExprKind::InlineAsm(asm) => lower_inline_ptx(lowerer, asm)?,
        ExprKind::Refuse(message) => return Err(lowerer.unsupported(message)),
        ExprKind::Unknown => return Err(lowerer.ill_typed()),
        _ => lower_control(lowerer, id, expr)?,
    })
}

fn assign(lowerer: &mut Lowerer, target: &Assignee, value: Value) -> LowerResult<()> {
    match target {
        Assignee::Ignored => Ok(()),
        Assignee::Place(place) => {
            let place = lower_place(lowerer, *place, true)?;
            write_place(&mut lowerer.emitter, &place, value)
        }
        Assignee::Aggregate(targets) => {
            targets
                .iter()
                .enumerate()
                .try_for_each(|(position, target)| {
                    let part = value.part(position).ok_or_else(|| lowerer.ill_typed())?;
                    assign(lowerer, target, part.clone())
                })
        }
    }
}

fn lower_update_sides(
    lowerer: &mut Lowerer,
    place: ExprId,
    value: ExprId,
    order: EvaluationOrder,
) -> LowerResult<(Place, Operand)> {
    if order == EvaluationOrder::PlaceFirst {
        return Ok((
            lower_place(lowerer, place, true)?,
            lower_scalar(lowerer, value)?,
        ));
    }
    let is_variable = matches!(lowerer.body().exprs[place].kind, ExprKind::Local(_));
    let before = (order == EvaluationOrder::Unknown && !is_variable).then(|| {
        (
            lowerer.emitter.variables.clone(),
            lowerer.emitter.builder.writes(),
        )
    });
    let value = lower_scalar(lowerer, value)?;
    let place = lower_place(lowerer, place, true)?;
    if before.is_some_and(|(variables, writes)| {
        writes != lowerer.emitter.builder.writes()
            || !lowerer.emitter.variables.is_unchanged_since(&variables)
    }) {
        return Err(lowerer.unsupported(
            "in generic code the order of these side effects depends on the type; compute each side with its own `let`",
        ));
    }
    Ok((place, value))
}

fn lower_arithmetic(
    lowerer: &mut Lowerer,
    op: Arithmetic,
    a: Operand,
    b: Operand,
    id: ExprId,
) -> LowerResult<Operand> {
    let ty = a.ty();
    if ty != b.ty() && !matches!(op, Arithmetic::Shl | Arithmetic::Shr) {
        return Err(lowerer.ill_typed());
    }
    if ty.is_narrow() {
        let a = lowerer.emitter.builder.cast(a, Scalar::F32);
        let b = lowerer.emitter.builder.cast(b, Scalar::F32);
        let result = lower_arithmetic(lowerer, op, a, b, id)?;
        return Ok(lowerer.emitter.builder.cast(result, ty));
    }
    if ty.is_integer() && matches!(op, Arithmetic::Div | Arithmetic::Rem) {
        check_division(&mut lowerer.emitter, a, b)?;
    }
    let is_remainder = op == Arithmetic::Rem && a.constant().and(b.constant()).is_none();
    let in_library = match ty.half_of_pair() {
        Some(_) => Some((LibraryFile::Pair, op.method_name())),
        None => (ty.is_float() && is_remainder).then_some((LibraryFile::Float, "remainder")),
    };
    if let Some((file, name)) = in_library {
        let function = lowerer
            .program
            .library(&[file], name)
            .ok_or_else(|| lowerer.ill_typed())?;
        let instance = (function, vec![Type::from(ty)]);
        let result = inline_call(
            lowerer,
            &instance,
            lowerer.origin(id),
            vec![a.into(), b.into()],
        )?;
        return as_scalar(&mut lowerer.emitter, &result);
    }
    Ok(lowerer.emitter.builder.arithmetic(op, a, b))
}

fn check_division(emitter: &mut Emitter, a: Operand, b: Operand) -> LowerResult<()> {
    let ty = a.ty();
    let nonzero = emitter
        .builder
        .compare(Comparison::Ne, b, Operand::integer(ty, 0));
    emitter.check(nonzero, "attempt to divide by zero")?;
    if !ty.is_signed() {
        return Ok(());
    }
    let a_fits = emitter
        .builder
        .compare(Comparison::Ne, a, Operand::integer(ty, ty.min()));
    let b_fits = emitter
        .builder
        .compare(Comparison::Ne, b, Operand::integer(ty, -1));
    let fits = emitter.builder.arithmetic(Arithmetic::Or, a_fits, b_fits);
    emitter.check(fits, "attempt to divide with overflow")
}

pub(super) fn lower_bounds(
    lowerer: &mut Lowerer,
    range: &Range,
) -> LowerResult<[Option<Operand>; 2]> {
    let start = range
        .start
        .map(|start| lower_scalar(lowerer, start))
        .transpose()?;
    Ok([
        start,
        range
            .end
            .map(|end| lower_scalar(lowerer, end))
            .transpose()?,
    ])
}

pub(super) fn range_contains(
    emitter: &mut Emitter,
    bounds: [Option<Operand>; 2],
    inclusive: bool,
    item: Operand,
) -> LowerResult<Operand> {
    let [start, end] = bounds;
    let mut inside = Operand::bool(true);
    for (op, bound) in [
        (Comparison::Ge, start),
        (
            if inclusive {
                Comparison::Le
            } else {
                Comparison::Lt
            },
            end,
        ),
    ] {
        if let Some(bound) = bound {
            let holds = compare_scalars(emitter, op, item, bound)?;
            inside = emitter.builder.arithmetic(Arithmetic::And, inside, holds);
        }
    }
    Ok(inside)
}
