//! Indexing and slicing, which in GPU code take integers of any type.

use proc_macro2::Span;
use syn::{Expr, RangeLimits};

use super::coercion::autoderef;
use super::context::InferenceContext;
use super::expr::{infer_expr, infer_literal};
use super::table::VariableKind;
use crate::error::{Error, Result};
use crate::hir::{ExprId, ExprKind, Range};
use crate::scalar::Scalar;
use crate::ty::Type;

/// The type of the elements of an array or slice.
fn element_of(context: &InferenceContext, sequence: ExprId) -> Result<Type> {
    match context.type_of(sequence) {
        Type::Array(element, _) | Type::Slice(element) => Ok((*element).clone()),
        Type::Data(_) => Err(Error::unsupported(
            context.span_of(sequence),
            "GPU code indexes only arrays and slices; call a method instead",
        )),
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
    let element = element_of(context, base)?;
    let Expr::Range(range) = index else {
        let index = infer_index(context, index)?;
        return Ok(context.push(
            ExprKind::Index {
                base,
                index,
                checked,
            },
            element,
            span,
        ));
    };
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
    Ok(context.push(
        ExprKind::Subslice {
            base,
            range,
            checked,
        },
        Type::Slice(element.into()),
        span,
    ))
}

/// An index of any integer type.
pub(super) fn infer_index<'a>(
    context: &mut InferenceContext<'_, 'a>,
    index: &'a Expr,
) -> Result<ExprId> {
    let id = match index {
        Expr::Lit(literal) => infer_literal(context, &literal.lit, None, Some(Scalar::Usize))?,
        _ => infer_expr(context, index)?,
    };
    let integer = context.env.table.fresh(VariableKind::Integer);
    if !context.env.table.unify(&context.type_of(id), &integer)
        && matches!(context.type_of(id), Type::Iterator(_))
    {
        let message = "GPU code takes a range only where it is written out, as in `x[start..end]`";
        return Err(Error::unsupported_syntax(index, message));
    }
    context.literals.add_index(index, context.type_of(id));
    Ok(id)
}
