//! Ranges as values, which are structs of the library's.

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{Expr, ExprRange, RangeLimits};

use super::call::infer_range;
use super::context::InferenceContext;
use super::data::{construct, declared_type, find_constructor};
use super::index::{infer_index, infer_written_indices};
use super::names::push_number;
use crate::error::{Error, Result};
use crate::hir::{ExprId, ExprKind, Range};
use crate::library::LibraryFile;
use crate::scalar::{Number, Scalar};
use crate::ty::Type;

/// `start..end`, `start..=end` or `start..`.
pub(super) fn infer_range_value<'a>(
    context: &mut InferenceContext<'_, 'a>,
    written: &'a ExprRange,
) -> Result<ExprId> {
    let ty = context.fresh_type();
    let range = infer_range(context, written, &ty)?;
    let Some(start) = range.start else {
        let message = "GPU code can use a range with no start only as an index; start it at 0";
        return Err(Error::unsupported_syntax(written, message));
    };
    construct_range(
        context,
        start,
        range.end,
        range.inclusive,
        written.limits.span(),
    )
}

/// An index, or a range of any kind as a value, for a method of slices.
pub(super) fn infer_index_or_range<'a>(
    context: &mut InferenceContext<'_, 'a>,
    written: &'a Expr,
) -> Result<ExprId> {
    let Expr::Range(written) = written else {
        return infer_index(context, written);
    };
    let span = written.limits.span();
    let Range { start, end, .. } = infer_written_indices(context, written)?;
    let [start, end] = [start, end]
        .map(|bound| bound.map(|bound| context.push(ExprKind::Cast(bound), Type::USIZE, span)));
    let start =
        start.unwrap_or_else(|| push_number(context, Number::from_bits(Scalar::Usize, 0), span));
    let inclusive = matches!(written.limits, RangeLimits::Closed(_));
    construct_range(context, start, end, inclusive, span)
}

fn construct_range(
    context: &mut InferenceContext,
    start: ExprId,
    end: Option<ExprId>,
    inclusive: bool,
    span: Span,
) -> Result<ExprId> {
    let (name, fields) = match end {
        None => ("RangeFrom", vec![start]),
        Some(end) if inclusive => {
            let is_exhausted = push_number(context, Number::from_bits(Scalar::Bool, 0), span);
            ("RangeInclusive", vec![start, end, is_exhausted])
        }
        Some(end) => ("Range", vec![start, end]),
    };
    let item = context.env.program.library(&[LibraryFile::Types], name);
    let ty = declared_type(
        &mut context.env,
        item.expect("the library has the ranges"),
        None,
    )?;
    let constructor = find_constructor(&context.env, &ty, None).expect("a range is a struct");
    context.unify(&context.type_of(start), &constructor.field_types[0], span)?;
    Ok(construct(context, constructor, fields, span))
}
