//! Indexing and slicing, which in GPU code take integers of any type, and `impl`s of `Index`.

use proc_macro2::Span;
use syn::{Expr, ExprRange, RangeLimits};

use super::assumptions::standard_bounds_on;
use super::call::{finish_call, instantiate_operator};
use super::coercion::{autoderef, infer_coerced};
use super::context::InferenceContext;
use super::expr::{infer_expr, infer_literal, push_borrow};
use super::table::VariableKind;
use crate::error::{Error, Result};
use crate::hir::{Bounds, ExprId, ExprKind, Range};
use crate::scalar::Scalar;
use crate::ty::Type;

/// The type of the elements of an array or slice.
fn element_of(context: &InferenceContext, sequence: ExprId) -> Result<Type> {
    match context.type_of(sequence) {
        Type::Array(element, _) | Type::Slice(element) => Ok((*element).clone()),
        _ => Err(Error::ill_typed(
            context.span_of(sequence),
            "expected an array or a slice; give this a type",
        )),
    }
}

pub(super) fn infer_indexing<'a>(
    context: &mut InferenceContext<'_, 'a>,
    base: ExprId,
    index: &'a Expr,
    checked: bool,
    span: Span,
) -> Result<ExprId> {
    let base = autoderef(context, base);
    if matches!(context.type_of(base), Type::Data(data) if !data.is_standard) {
        return infer_overloaded(context, base, index, span);
    }
    if let Some([index_type, output]) = bound_index(context, base) {
        return infer_on_stand_in(context, base, index, &index_type, output);
    }
    let element = element_of(context, base)?;
    let bounds = match index {
        Expr::Range(range) => Bounds::Written(infer_written_indices(context, range)?),
        _ => match infer_index(context, index)? {
            range if context.type_of(range).item().is_some() => Bounds::Value(range),
            index => {
                let kind = ExprKind::Index {
                    base,
                    index,
                    checked,
                };
                return Ok(context.push(kind, element, span));
            }
        },
    };
    let kind = ExprKind::Subslice {
        base,
        bounds,
        checked,
    };
    Ok(context.push(kind, Type::Slice(element.into()), span))
}

/// A range whose ends are indices.
pub(super) fn infer_written_indices<'a>(
    context: &mut InferenceContext<'_, 'a>,
    range: &'a ExprRange,
) -> Result<Range> {
    let range = Range {
        start: range
            .start
            .as_deref()
            .map(|start| infer_index(context, start))
            .transpose()?,
        end: range
            .end
            .as_deref()
            .map(|end| infer_index(context, end))
            .transpose()?,
        inclusive: matches!(range.limits, RangeLimits::Closed(_)),
    };
    if let (Some(start), Some(end)) = (range.start, range.end) {
        // The ends get one type if they can, as in Rust. If they cannot, GPU code allows it.
        context
            .env
            .table
            .unify(&context.type_of(start), &context.type_of(end));
    }
    Ok(range)
}

/// `*base.index(index)`, which becomes `*base.index_mut(index)` if that place is changed.
fn infer_overloaded<'a>(
    context: &mut InferenceContext<'_, 'a>,
    base: ExprId,
    written: &'a Expr,
    span: Span,
) -> Result<ExprId> {
    let index = infer_expr(context, written)?;
    context.env.program.notes.overloaded_indices.insert(written);
    let container = context.type_of(base);
    let index_type = context.type_of(index);
    let mut operator = |name| {
        let env = &mut context.env;
        let signature = instantiate_operator(env, name, &container, Some(&index_type), span)?;
        if let Some(param) = signature.params.get(1) {
            env.unify(&index_type, param, span)?;
        }
        Ok::<_, Error>(signature)
    };
    let shared = operator("index")?;
    let mutable = operator("index_mut");

    let output = context.fresh_type();
    context.unify(&shared.result, &output.clone().reference(), span)?;
    // rustc calls `index_mut` wherever it reborrows a `&mut`, which we do not tell from a `&`.
    if let Type::Ref(_) | Type::Function(..) = context.env.table.shallow(&output) {
        let message = "in GPU code an `Index` cannot have a reference or a closure as its \
            `Output`; give what it refers to, or write a method";
        return Err(Error::unsupported(span, message));
    }
    let args = vec![push_borrow(context, base, false), index];
    let mutable = match mutable {
        Ok(signature) => ExprKind::Call(signature.instance, args.clone()),
        Err(error) => ExprKind::Refuse(error.report.to_string()),
    };
    let call = finish_call(context, shared, args, span);
    context.set_mutable_form(call, mutable);
    Ok(context.push(ExprKind::Deref(call), output, span))
}

/// The index and the output that a bound gives a type parameter, if a number stands in for it.
fn bound_index(context: &InferenceContext, base: ExprId) -> Option<[Type; 2]> {
    context.type_of(base).as_scalar()?;
    let bounds = standard_bounds_on(&context.env, &context.written_type_of(base));
    let mut of_index = bounds.into_iter().filter(|it| it.name.starts_with("Index"));
    of_index.find_map(|mut bound| Some([bound.arguments.pop()?, bound.output?]))
}

/// Such a body is typed only for its notes, and is never lowered.
fn infer_on_stand_in<'a>(
    context: &mut InferenceContext<'_, 'a>,
    base: ExprId,
    written: &'a Expr,
    index_type: &Type,
    output: Type,
) -> Result<ExprId> {
    context.env.program.notes.overloaded_indices.insert(written);
    let index = infer_coerced(context, written, index_type)?;
    let element = ExprKind::Index {
        base,
        index,
        checked: true,
    };
    Ok(context.push(element, output, context.span_of(index)))
}

/// An index of any integer type, or a range of `usize` that is a value.
pub(super) fn infer_index<'a>(
    context: &mut InferenceContext<'_, 'a>,
    index: &'a Expr,
) -> Result<ExprId> {
    let id = match index {
        Expr::Lit(literal) => infer_literal(context, &literal.lit, None, Some(Scalar::Usize))?,
        _ => infer_expr(context, index)?,
    };
    if let Some(item) = context.type_of(id).item() {
        if !context.env.table.unify(item, &Type::USIZE) {
            let message = "only a range of `usize` is an index; write its ends out, as in `x[range.start..range.end]`";
            return Err(Error::unsupported_syntax(index, message));
        }
        context.literals.add_index(index, Type::USIZE);
        return Ok(id);
    }
    let integer = context.env.table.fresh(VariableKind::Integer);
    context.env.table.unify(&context.type_of(id), &integer);
    context.literals.add_index(index, context.type_of(id));
    Ok(id)
}
