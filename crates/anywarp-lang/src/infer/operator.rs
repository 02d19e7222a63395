//! Unary and binary operators.

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{BinOp, Expr, UnOp};

use super::assumptions::standard_bounds_on;
use super::call::{call_overloaded, library_call};
use super::coercion::autoderef;
use super::context::InferenceContext;
use super::expr::{infer_expr, infer_expr_cast_to, infer_literal, push_borrow};
use super::unsizing::as_slice_for;
use crate::error::{Error, Result};
use crate::hir::{EvaluationOrder, ExprId, ExprKind};
use crate::library::LibraryFile;
use crate::scalar::{Arithmetic, Comparison, Scalar};
use crate::ty::Type;

pub(super) fn infer_unary<'a>(
    context: &mut InferenceContext<'_, 'a>,
    whole: &'a Expr,
    unary: &'a syn::ExprUnary,
    cast: Option<Scalar>,
) -> Result<ExprId> {
    let span = unary.op.span();
    let operand = match (&unary.op, &*unary.expr) {
        (UnOp::Deref(_), operand) => {
            let reference = infer_expr(context, operand)?;
            let target = context.fresh_type();
            context.unify(
                &context.type_of(reference),
                &target.clone().reference(),
                span,
            )?;
            return Ok(context.push(ExprKind::Deref(reference), target, span));
        }
        // `-128` is in range for `i8` only as a whole.
        (UnOp::Neg(_), Expr::Lit(literal)) => {
            infer_literal(context, &literal.lit, Some(whole), cast)?
        }
        (_, operand) => infer_expr_cast_to(context, operand, cast)?,
    };
    let written = operand;
    let operand = autoderef(context, operand);
    let ty = context.type_of(operand);
    let is_not = matches!(unary.op, UnOp::Not(_));
    let result = if let Type::Data(_) = ty {
        let name = if is_not { "not" } else { "neg" };
        call_overloaded(context, name, vec![written], span)?
    } else if is_not {
        context.push(ExprKind::Not(operand), ty, span)
    } else {
        context.literals.add_signed(ty.clone());
        context.push(ExprKind::Negate(operand), ty, span)
    };
    Ok(context.keep_parameter(operand, result))
}

pub(super) fn infer_binary<'a>(
    context: &mut InferenceContext<'_, 'a>,
    binary: &'a syn::ExprBinary,
) -> Result<ExprId> {
    let span = binary.op.span();
    let written_left = infer_expr(context, &binary.left)?;
    let written_right = infer_expr(context, &binary.right)?;
    let left = autoderef(context, written_left);
    let right = autoderef(context, written_right);
    let (operator, assigns) =
        operator(binary.op).ok_or_else(|| Error::unsupported(span, "unknown operator"))?;
    let ty = context.type_of(left);
    if let (Operator::Arithmetic(op), (Type::Data(_), _) | (_, Type::Data(_))) =
        (&operator, (&ty, context.type_of(right)))
    {
        let name = format!(
            "{}{}",
            op.method_name(),
            if assigns { "_assign" } else { "" }
        );
        let result = call_overloaded(context, &name, vec![written_left, written_right], span)?;
        return Ok(context.keep_parameter(left, result));
    }
    if !matches!(
        operator,
        Operator::Arithmetic(Arithmetic::Shl | Arithmetic::Shr)
    ) {
        let other = context.type_of(right);
        // An array can be compared with a slice, and is still an array afterwards.
        let env = &context.env;
        let left_type = as_slice_for(env, &ty, &other).unwrap_or(ty.clone());
        let right_type = as_slice_for(env, &other, &ty).unwrap_or(other);
        context.unify(&right_type, &left_type, span)?;
    } else if shifts_by_u32(context, left) {
        let amount = context.type_of(right);
        context.env.table.default_integer(&amount, Scalar::U32);
    }
    let (kind, ty) = match operator {
        Operator::And => (ExprKind::And(left, right), Type::BOOL),
        Operator::Or => (ExprKind::Or(left, right), Type::BOOL),
        Operator::Compare(_) if is_unevenly_borrowed(context, written_left, written_right) => {
            let message = "GPU code compares only values of one type; dereference with `*`";
            return Err(Error::unsupported(span, message));
        }
        Operator::Compare(op) => {
            let tests_sign = match op {
                Comparison::Lt | Comparison::Ge => is_zero(context, right),
                Comparison::Gt | Comparison::Le => is_zero(context, left),
                Comparison::Eq | Comparison::Ne => false,
            };
            if tests_sign {
                context.literals.add_signed(ty);
            }
            return push_comparison(context, op, left, right, span);
        }
        Operator::Arithmetic(op) if assigns => {
            let order = if right == written_right {
                EvaluationOrder::ValueFirst
            } else {
                EvaluationOrder::PlaceFirst
            };
            (
                ExprKind::Update {
                    op,
                    place: left,
                    value: right,
                    order,
                },
                Type::unit(),
            )
        }
        Operator::Arithmetic(op) => {
            let result = context.push(ExprKind::Arithmetic(op, left, right), ty, span);
            return Ok(context.keep_parameter(left, result));
        }
    };
    Ok(context.push(kind, ty, span))
}

/// Whether a type of the user's is compared with a reference to it, which takes an `impl` of its own.
fn is_unevenly_borrowed(context: &InferenceContext, left: ExprId, right: ExprId) -> bool {
    let table = &context.env.table;
    let (mut left, mut right) = (context.type_of(left), context.type_of(right));
    while let (Type::Ref(a), Type::Ref(b)) = (&left, &right) {
        (left, right) = (table.shallow(a), table.shallow(b));
    }
    matches!(
        (left, right),
        (Type::Ref(_), Type::Data(_)) | (Type::Data(_), Type::Ref(_))
    )
}

/// Whether the value is of a type parameter that has its shifts from `Integer`.
fn shifts_by_u32(context: &InferenceContext, value: ExprId) -> bool {
    let ty = context.written_type_of(value);
    let is_parameter = context.env.table.as_parameter(&ty).is_some();
    let mut bounds = standard_bounds_on(&context.env, &ty).into_iter();
    is_parameter && !bounds.any(|bound| bound.name.starts_with("Sh"))
}

/// Compares two values of one type, which are no references.
pub(super) fn push_comparison(
    context: &mut InferenceContext,
    op: Comparison,
    left: ExprId,
    right: ExprId,
    span: Span,
) -> Result<ExprId> {
    let has_slice = [left, right]
        .iter()
        .any(|&side| matches!(context.type_of(side), Type::Slice(_)));
    if !has_slice || !matches!(op, Comparison::Eq | Comparison::Ne) {
        return Ok(context.push(ExprKind::Compare(op, left, right), Type::BOOL, span));
    }
    let given = vec![left, push_borrow(context, right, false)];
    let equal = library_call(context, LibraryFile::Slice, "eq", given, span)?;
    Ok(match op {
        Comparison::Eq => equal,
        _ => context.push(ExprKind::Not(equal), Type::BOOL, span),
    })
}

fn is_zero(context: &InferenceContext, id: ExprId) -> bool {
    matches!(context.kind_of(id), ExprKind::Literal(digits) if digits == "0")
}

enum Operator {
    Arithmetic(Arithmetic),
    Compare(Comparison),
    And,
    Or,
}

/// The operator, and whether it is a compound assignment.
fn operator(op: BinOp) -> Option<(Operator, bool)> {
    let arithmetic = match op {
        BinOp::And(_) => return Some((Operator::And, false)),
        BinOp::Or(_) => return Some((Operator::Or, false)),
        BinOp::Eq(_) => return Some((Operator::Compare(Comparison::Eq), false)),
        BinOp::Ne(_) => return Some((Operator::Compare(Comparison::Ne), false)),
        BinOp::Lt(_) => return Some((Operator::Compare(Comparison::Lt), false)),
        BinOp::Le(_) => return Some((Operator::Compare(Comparison::Le), false)),
        BinOp::Gt(_) => return Some((Operator::Compare(Comparison::Gt), false)),
        BinOp::Ge(_) => return Some((Operator::Compare(Comparison::Ge), false)),
        BinOp::Add(_) | BinOp::AddAssign(_) => Arithmetic::Add,
        BinOp::Sub(_) | BinOp::SubAssign(_) => Arithmetic::Sub,
        BinOp::Mul(_) | BinOp::MulAssign(_) => Arithmetic::Mul,
        BinOp::Div(_) | BinOp::DivAssign(_) => Arithmetic::Div,
        BinOp::Rem(_) | BinOp::RemAssign(_) => Arithmetic::Rem,
        BinOp::BitAnd(_) | BinOp::BitAndAssign(_) => Arithmetic::And,
        BinOp::BitOr(_) | BinOp::BitOrAssign(_) => Arithmetic::Or,
        BinOp::BitXor(_) | BinOp::BitXorAssign(_) => Arithmetic::Xor,
        BinOp::Shl(_) | BinOp::ShlAssign(_) => Arithmetic::Shl,
        BinOp::Shr(_) | BinOp::ShrAssign(_) => Arithmetic::Shr,
        _ => return None,
    };
    let assigns = matches!(
        op,
        BinOp::AddAssign(_)
            | BinOp::SubAssign(_)
            | BinOp::MulAssign(_)
            | BinOp::DivAssign(_)
            | BinOp::RemAssign(_)
            | BinOp::BitAndAssign(_)
            | BinOp::BitOrAssign(_)
            | BinOp::BitXorAssign(_)
            | BinOp::ShlAssign(_)
            | BinOp::ShrAssign(_)
    );
    Some((Operator::Arithmetic(arithmetic), assigns))
}
