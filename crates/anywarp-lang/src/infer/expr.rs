//! The walk of an expression, with literals and assignment.

use syn::spanned::Spanned;
use syn::{Expr, Lit};

use super::call::infer_call;
use super::closure::infer_closure;
use super::coercion::infer_coerced;
use super::context::InferenceContext;
use super::control::infer_control;
use super::data::{discriminant, infer_field, infer_struct_literal, infer_try};
use super::index::infer_indexing;
use super::macros::infer_shared_memory;
use super::method::infer_method_call;
use super::names::{infer_path, push_number};
use super::obligations::solve;
use super::operator::{infer_binary, infer_unary};
use super::range::infer_range_value;
use super::recovery::recovering;
use super::table::VariableKind;
use super::types::{const_argument, resolve_type};
use crate::definition::refuse_cfg;
use crate::error::{Error, Result};
use crate::hir::{Assignee, ExprId, ExprKind};
use crate::scalar::{Number, Scalar};
use crate::ty::Type;

pub(super) fn infer_expr<'a>(
    context: &mut InferenceContext<'_, 'a>,
    expr: &'a Expr,
) -> Result<ExprId> {
    infer_expr_cast_to(context, expr, None)
}

/// As in rustc, `cast` gives its type to a literal right under `as`: `300 as u64` is no `i32`.
pub(super) fn infer_expr_cast_to<'a>(
    context: &mut InferenceContext<'_, 'a>,
    expr: &'a Expr,
    cast: Option<Scalar>,
) -> Result<ExprId> {
    recovering(context, expr, |context| {
        refuse_cfg(attributes_of(expr))?;
        let id = infer_expr_kind(context, expr, cast)?;
        solve(&mut context.env)?;
        Ok(id)
    })
}

fn infer_expr_kind<'a>(
    context: &mut InferenceContext<'_, 'a>,
    expr: &'a Expr,
    cast: Option<Scalar>,
) -> Result<ExprId> {
    match expr {
        Expr::Paren(inner) => infer_expr_cast_to(context, &inner.expr, cast),
        Expr::Group(inner) => infer_expr_cast_to(context, &inner.expr, cast),
        Expr::Lit(literal) => infer_literal(context, &literal.lit, Some(expr), cast),
        Expr::Path(path) => infer_path(context, expr, path),
        Expr::Unary(unary) => infer_unary(context, expr, unary, cast),
        Expr::Binary(binary) => infer_binary(context, binary),
        Expr::Cast(cast) => {
            let ty = resolve_type(&mut context.env, &cast.ty)?;
            solve(&mut context.env)?;
            let scalar = context.env.table.shallow(&ty).as_scalar();
            let value = infer_expr_cast_to(context, &cast.expr, scalar)?;
            let value = discriminant(context, value)?;
            Ok(context.push(ExprKind::Cast(value), ty, cast.as_token.span))
        }
        Expr::Reference(reference) => {
            let place = infer_expr(context, &reference.expr)?;
            Ok(push_borrow(context, place, reference.mutability.is_some()))
        }
        Expr::Index(index) => {
            let base = infer_expr(context, &index.expr)?;
            infer_indexing(
                context,
                base,
                &index.index,
                true,
                index.bracket_token.span.open(),
            )
        }
        Expr::Range(range) => infer_range_value(context, range),
        Expr::Struct(literal) => infer_struct_literal(context, literal),
        Expr::Closure(closure) => infer_closure(context, closure, None),
        Expr::Try(question) => infer_try(context, question),
        Expr::Field(field) => infer_field(context, field),
        Expr::Tuple(tuple) => {
            let fields: Vec<_> = tuple
                .elems
                .iter()
                .map(|it| infer_expr(context, it))
                .collect::<Result<_>>()?;
            let ty = Type::Tuple(
                fields
                    .iter()
                    .map(|&field| context.written_type_of(field))
                    .collect(),
            );
            Ok(context.push(
                ExprKind::Aggregate(fields),
                ty,
                tuple.paren_token.span.open(),
            ))
        }
        Expr::Array(array) => {
            let element = context.fresh_type();
            let elements = array
                .elems
                .iter()
                .map(|it| infer_coerced(context, it, &element))
                .collect::<Result<_>>()?;
            let ty = Type::array(element, Type::Const(array.elems.len() as u64));
            Ok(context.push(
                ExprKind::Aggregate(elements),
                ty,
                array.bracket_token.span.open(),
            ))
        }
        Expr::Repeat(repeat) => {
            let element = infer_expr(context, &repeat.expr)?;
            let ty = Type::array(
                context.written_type_of(element),
                const_argument(&mut context.env, &repeat.len, Scalar::Usize)?,
            );
            Ok(context.push(
                ExprKind::Repeat(element),
                ty,
                repeat.bracket_token.span.open(),
            ))
        }
        Expr::Assign(assign) => {
            let (target, ty) = infer_assignee(context, &assign.left)?;
            let value = infer_coerced(context, &assign.right, &ty)?;
            Ok(context.push(
                ExprKind::Assign { target, value },
                Type::unit(),
                assign.eq_token.span,
            ))
        }
        Expr::Call(call) => infer_call(context, call),
        Expr::MethodCall(call) => infer_method_call(context, call),
        Expr::Macro(call) => infer_shared_memory(context, &call.mac),
        _ => infer_control(context, expr, cast),
    }
}

/// Types a literal. `claimed` is the syntax by which rustc is to confirm its type.
pub(super) fn infer_literal(
    context: &mut InferenceContext,
    literal: &Lit,
    claimed: Option<&Expr>,
    cast: Option<Scalar>,
) -> Result<ExprId> {
    let span = literal.span();
    let (digits, kind) = match literal {
        Lit::Int(literal) => (literal.base10_digits(), VariableKind::Integer),
        Lit::Float(literal) => (literal.base10_digits(), VariableKind::Float),
        Lit::Bool(literal) => {
            return Ok(push_number(
                context,
                Number::from_bits(Scalar::Bool, literal.value.into()),
                span,
            ));
        }
        Lit::Byte(literal) => {
            return Ok(push_number(
                context,
                Number::from_bits(Scalar::U8, literal.value().into()),
                span,
            ));
        }
        _ => {
            return Err(Error::unsupported(
                span,
                "GPU code has no strings or `char`; use bytes, as in `b'a'`",
            ));
        }
    };
    let ty = if literal.suffix().is_empty() {
        let ty = context.env.table.fresh(kind);
        if !cast.is_some_and(|cast| context.env.table.unify(&ty, &cast.into()))
            && let Some(syntax) = claimed
        {
            context.literals.add(syntax, ty.clone());
        }
        ty
    } else {
        let scalar = Scalar::from_name(literal.suffix()).filter(|scalar| scalar.is_primitive());
        let message =
            "GPU code has no literals of this type; use 64 bits at most, and `f16::from_f32`";
        scalar
            .ok_or_else(|| Error::unsupported(span, message))?
            .into()
    };
    Ok(context.push(ExprKind::Literal(digits.to_owned()), ty, span))
}

pub(super) fn push_borrow(context: &mut InferenceContext, place: ExprId, mutable: bool) -> ExprId {
    let ty = context.written_type_of(place).reference();
    context.push(
        ExprKind::Borrow { place, mutable },
        ty,
        context.span_of(place),
    )
}

/// The left side of an assignment, and the type of the value that it takes.
fn infer_assignee<'a>(
    context: &mut InferenceContext<'_, 'a>,
    target: &'a Expr,
) -> Result<(Assignee, Type)> {
    let (Expr::Tuple(syn::ExprTuple { elems, .. }) | Expr::Array(syn::ExprArray { elems, .. })) =
        target
    else {
        if let Expr::Infer(_) = target {
            return Ok((Assignee::Ignored, context.fresh_type()));
        }
        if let Expr::Range(rest) = target {
            return Err(Error::unsupported_syntax(
                rest,
                "in GPU code, write a `_` for each part that is left out",
            ));
        }
        let place = infer_expr(context, target)?;
        if let ExprKind::Aggregate(_) | ExprKind::Record(_) = context.kind_of(place) {
            let message = "GPU code assigns only to places, and to plain tuples and arrays of them; write `let`";
            return Err(Error::unsupported_syntax(target, message));
        }
        return Ok((Assignee::Place(place), context.written_type_of(place)));
    };
    let (parts, types): (Vec<_>, Vec<_>) = elems
        .iter()
        .map(|it| infer_assignee(context, it))
        .collect::<Result<_>>()?;
    if let Expr::Tuple(_) = target {
        return Ok((Assignee::Aggregate(parts), Type::Tuple(types.into())));
    }
    let element = context.fresh_type();
    types
        .iter()
        .try_for_each(|ty| context.unify(ty, &element, target.span()))?;
    Ok((
        Assignee::Aggregate(parts),
        Type::array(element, Type::Const(types.len() as u64)),
    ))
}

/// syn gives each kind of expression its own `attrs` field, and no accessor.
fn attributes_of(expr: &Expr) -> &[syn::Attribute] {
    macro_rules! any_of {
        ($($kind:ident)*) => {
            match expr {
                $(Expr::$kind(expr) => &expr.attrs,)*
                _ => &[],
            }
        };
    }
    any_of!(
        Array Assign Binary Block Break Call Cast Closure Const Continue Field ForLoop Group If Index
        Let Lit Loop Macro Match MethodCall Paren Path Range Reference Repeat Return Struct Try Tuple
        Unary Unsafe While
    )
}
