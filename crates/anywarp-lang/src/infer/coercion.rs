//! Expressions whose type is expected, and the dereferences that Rust leaves implicit.

use super::closure::infer_closure;
use super::context::InferenceContext;
use super::expr::{infer_expr, push_borrow};
use super::iterator::{into_iterator, is_collection};
use super::own_iterator::is_own_iterator;
use super::unsizing::as_slice_for;
use crate::error::{Error, Result};
use crate::hir::{ExprId, ExprKind};
use crate::ty::Type;

/// Types `expr` where Rust coerces it to `expected`.
pub(super) fn infer_coerced<'a>(
    context: &mut InferenceContext<'_, 'a>,
    expr: &'a syn::Expr,
    expected: &Type,
) -> Result<ExprId> {
    let id = infer_expecting(context, expr, expected)?;
    coerce(context, id, expected)
}

/// Types `expr`, and tells a closure in it what it takes.
fn infer_expecting<'a>(
    context: &mut InferenceContext<'_, 'a>,
    expr: &'a syn::Expr,
    expected: &Type,
) -> Result<ExprId> {
    match (expr, context.env.table.shallow(expected)) {
        (syn::Expr::Closure(closure), _) if closure.attrs.is_empty() => {
            infer_closure(context, closure, Some(expected))
        }
        (syn::Expr::Reference(reference), Type::Ref(target)) if reference.attrs.is_empty() => {
            let place = infer_expecting(context, &reference.expr, &target)?;
            Ok(push_borrow(context, place, reference.mutability.is_some()))
        }
        _ => infer_expr(context, expr),
    }
}

pub(super) fn infer_optional<'a>(
    context: &mut InferenceContext<'_, 'a>,
    expr: Option<&'a syn::Expr>,
    expected: &Type,
) -> Result<Option<ExprId>> {
    expr.map(|expr| infer_coerced(context, expr, expected))
        .transpose()
}

pub(super) fn coerce(
    context: &mut InferenceContext,
    mut id: ExprId,
    expected: &Type,
) -> Result<ExprId> {
    let span = context.span_of(id);
    // A reference to a closure is one too.
    if let Type::Function(..) = context.env.table.shallow(expected) {
        id = autoderef(context, id);
    }
    // Rust asks for `IntoIterator` wherever an iterator is expected and something else is found.
    let found = context.type_of(id);
    match (context.env.table.shallow(expected), &found) {
        (Type::Iterator(_), _) if is_own_iterator(&mut context.env, &found) => {
            id = into_iterator(context, id)?;
        }
        (Type::Iterator(_), Type::Data(data)) if !data.is_standard => {
            // The callee decides when, and whether, an `into_iter` of the user's runs.
            let message = "GPU code needs an iterator here; call `into_iter`, or put `#[gpu]` on the \
                           `impl Iterator`";
            return Err(Error::unsupported(span, message));
        }
        (Type::Iterator(_), _) if matches!(found, Type::Ref(_)) || is_collection(&found) => {
            id = into_iterator(context, id)?;
        }
        (Type::Ref(wanted), Type::Ref(target))
            if matches!(context.env.table.shallow(&wanted), Type::Iterator(_))
                && is_own_iterator(&mut context.env, target) =>
        {
            let items = into_iterator(context, id)?;
            id = push_borrow(context, items, true);
        }
        _ => {}
    }
    while let (Type::Ref(found), Type::Ref(wanted)) =
        (context.type_of(id), context.env.table.shallow(expected))
        && matches!(context.env.table.shallow(&found), Type::Ref(_))
        && !matches!(
            context.env.table.shallow(&wanted),
            Type::Ref(_) | Type::Variable(_)
        )
    {
        id = context.push(ExprKind::Deref(id), (*found).clone(), span);
    }
    let found = context.written_type_of(id);
    // The expected type cannot reach into these, so rustc unsizes their value as a whole.
    let is_unsized_here = matches!(
        context.kind_of(id),
        ExprKind::Borrow { .. } | ExprKind::Local(_) | ExprKind::Field(..)
    );
    let slice = as_slice_for(&context.env, &found, expected).filter(|_| is_unsized_here);
    context.unify(&slice.unwrap_or(found), expected, span)?;
    Ok(id)
}

/// Dereferences `id` until it is no reference.
pub(super) fn autoderef(context: &mut InferenceContext, mut id: ExprId) -> ExprId {
    while let Type::Ref(target) = context.type_of(id) {
        id = context.push(ExprKind::Deref(id), (*target).clone(), context.span_of(id));
    }
    id
}
