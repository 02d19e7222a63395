//! Blocks, branches and loops.

use proc_macro2::Span;
use syn::{Attribute, Expr, Lifetime, Meta, Pat, Stmt};

use super::coercion::{coerce, infer_coerced, infer_optional};
use super::context::InferenceContext;
use super::evaluate_constant;
use super::expr::{infer_expr, infer_expr_cast_to};
use super::iterator::into_iterator;
use super::pattern::{infer_irrefutable, infer_refutable, overlaps_itself};
use super::recovery::recovering_let;
use super::types::resolve_type;
use crate::definition::refuse_cfg;
use crate::error::{Error, Result};
use crate::hir::{Arm, ExprId, ExprKind, Label, Loop, LoopHead, Unroll};
use crate::scalar::Scalar;
use crate::ty::Type;

const MAX_UNROLL_FACTOR: u64 = 256;

pub(super) fn infer_control<'a>(
    context: &mut InferenceContext<'_, 'a>,
    expr: &'a Expr,
    cast: Option<Scalar>,
) -> Result<ExprId> {
    match expr {
        Expr::Unsafe(inner) => infer_block(context, &inner.block, cast, None),
        Expr::Const(inner) => {
            let value = infer_block(context, &inner.block, cast, None)?;
            Ok(context.push(
                ExprKind::ConstBlock(value),
                context.written_type_of(value),
                inner.const_token.span,
            ))
        }
        Expr::Block(inner) if inner.label.is_none() => {
            infer_block(context, &inner.block, cast, None)
        }
        Expr::Block(inner) => {
            let ty = context.fresh_type();
            context.labels.enter_block(inner.label.as_ref(), ty.clone());
            let body = infer_block(context, &inner.block, cast, Some(&ty))?;
            context.labels.exit();
            Ok(context.push(ExprKind::Labelled(body), ty, context.span_of(body)))
        }
        Expr::If(branch) => infer_if(context, branch),
        Expr::Let(test) => {
            let value = infer_expr(context, &test.expr)?;
            let pattern = infer_refutable(context, &test.pat, &context.written_type_of(value))?;
            Ok(context.push(
                ExprKind::Matches { pattern, value },
                Type::BOOL,
                test.let_token.span,
            ))
        }
        Expr::Match(choice) => infer_match(context, choice),
        Expr::Loop(it) => {
            let ty = context.fresh_type();
            context.labels.enter_loop(it.label.as_ref(), ty);
            finish_loop(
                context,
                LoopHead::Forever,
                &it.body,
                &it.attrs,
                it.loop_token.span,
            )
        }
        Expr::While(it) => context.scoped(|context| {
            context.labels.enter_loop(it.label.as_ref(), Type::unit());
            let head = LoopHead::While(infer_coerced(context, &it.cond, &Type::BOOL)?);
            finish_loop(context, head, &it.body, &it.attrs, it.while_token.span)
        }),
        Expr::ForLoop(it) => context.scoped(|context| {
            let literals = context.literals.count();
            let source = infer_expr(context, &it.expr)?;
            let source = into_iterator(context, source)?;
            let item = context.fresh_type();
            context.unify(
                &context.type_of(source),
                &Type::Iterator(item.clone().into()),
                it.in_token.span,
            )?;
            context.literals.end_statement(literals, &context.env.table);
            let head = LoopHead::For(infer_irrefutable(context, &it.pat, &item)?, source);
            context.labels.enter_loop(it.label.as_ref(), Type::unit());
            finish_loop(context, head, &it.body, &it.attrs, it.for_token.span)
        }),
        Expr::Break(jump) => {
            let label = find_label(context, jump.label.as_ref(), jump.break_token.span)?;
            infer_break(context, label, jump.expr.as_deref(), jump.break_token.span)
        }
        Expr::Return(jump) => infer_break(
            context,
            Label::RETURN,
            jump.expr.as_deref(),
            jump.return_token.span,
        ),
        Expr::Continue(jump) => {
            let label = find_label(context, jump.label.as_ref(), jump.continue_token.span)?;
            let never = context.fresh_type();
            Ok(context.push(ExprKind::Continue(label), never, jump.continue_token.span))
        }
        Expr::RawAddr(_) => Err(Error::unsupported_syntax(
            expr,
            "GPU code has no raw pointers; use a reference",
        )),
        _ => Err(Error::unsupported_syntax(
            expr,
            "GPU code cannot use this kind of expression",
        )),
    }
}

pub(super) fn infer_block<'a>(
    context: &mut InferenceContext<'_, 'a>,
    block: &'a syn::Block,
    cast: Option<Scalar>,
    expected: Option<&Type>,
) -> Result<ExprId> {
    context.recovery.start(block);
    context.scoped(|context| {
        let items = block.stmts.iter().filter_map(|statement| match statement {
            Stmt::Item(item) => Some(item),
            _ => None,
        });
        if items.clone().next().is_some() {
            let scope = context.env.program.add_block(context.env.scope(), items)?;
            context.env.set_scope(scope);
        }
        let mut statements = Vec::new();
        let mut tail = None;
        for (position, statement) in block.stmts.iter().enumerate() {
            let literals = context.literals.count();
            match statement {
                Stmt::Expr(expr, None) if position + 1 == block.stmts.len() => {
                    tail = Some(match (expected, cast) {
                        (Some(ty), None) => infer_coerced(context, expr, ty)?,
                        _ => {
                            let id = infer_expr_cast_to(context, expr, cast)?;
                            expected.map_or(Ok(id), |ty| coerce(context, id, ty))?
                        }
                    });
                    break;
                }
                Stmt::Expr(expr, _) => statements.push(infer_expr(context, expr)?),
                Stmt::Local(local) => statements.push(recovering_let(context, local, |context| {
                    infer_let(context, local)
                })?),
                Stmt::Item(_) | Stmt::Macro(_) => {}
            }
            context.literals.end_statement(literals, &context.env.table);
        }
        // With no tail it is `()` or `!`, and rustc knows which.
        let ty = match tail {
            Some(tail) => context.written_type_of(tail),
            None => context.fresh_type(),
        };
        Ok(context.push(
            ExprKind::Block { statements, tail },
            ty,
            block.brace_token.span.open(),
        ))
    })
}

fn infer_let<'a>(context: &mut InferenceContext<'_, 'a>, local: &'a syn::Local) -> Result<ExprId> {
    refuse_cfg(&local.attrs)?;
    let span = local.let_token.span;
    let (pattern, ty) = match &local.pat {
        Pat::Type(typed) => (&*typed.pat, resolve_type(&mut context.env, &typed.ty)?),
        pattern => (pattern, context.fresh_type()),
    };
    let value = infer_optional(context, local.init.as_ref().map(|init| &*init.expr), &ty)?;
    let kind = match (
        value,
        local.init.as_ref().and_then(|init| init.diverge.as_ref()),
    ) {
        (Some(value), Some((_, otherwise))) => {
            let otherwise = infer_expr(context, otherwise)?;
            let pattern = infer_refutable(context, pattern, &ty)?;
            let condition = context.push(ExprKind::Matches { pattern, value }, Type::BOOL, span);
            ExprKind::LetElse {
                condition,
                otherwise,
            }
        }
        _ => ExprKind::Let {
            pattern: infer_irrefutable(context, pattern, &ty)?,
            value,
        },
    };
    Ok(context.push(kind, Type::unit(), span))
}

fn infer_if<'a>(context: &mut InferenceContext<'_, 'a>, branch: &'a syn::ExprIf) -> Result<ExprId> {
    let ty = context.fresh_type();
    let (condition, then) = context.scoped(|context| {
        let condition = infer_coerced(context, &branch.cond, &Type::BOOL)?;
        Ok::<_, Error>((
            condition,
            infer_block(context, &branch.then_branch, None, Some(&ty))?,
        ))
    })?;
    let otherwise = infer_optional(
        context,
        branch.else_branch.as_ref().map(|(_, it)| &**it),
        &ty,
    )?;
    Ok(context.push(
        ExprKind::If {
            condition,
            then,
            otherwise,
        },
        ty,
        branch.if_token.span,
    ))
}

fn infer_match<'a>(
    context: &mut InferenceContext<'_, 'a>,
    choice: &'a syn::ExprMatch,
) -> Result<ExprId> {
    let value = infer_expr(context, &choice.expr)?;
    let ty = context.fresh_type();
    let arms = choice
        .arms
        .iter()
        .map(|arm| context.scoped(|context| infer_arm(context, arm, value, &ty)));
    let arms = arms.collect::<Result<_>>()?;
    Ok(context.push(ExprKind::Match { value, arms }, ty, choice.match_token.span))
}

fn infer_arm<'a>(
    context: &mut InferenceContext<'_, 'a>,
    arm: &'a syn::Arm,
    value: ExprId,
    ty: &Type,
) -> Result<Arm> {
    refuse_cfg(&arm.attrs)?;
    let pattern = infer_refutable(context, &arm.pat, &context.written_type_of(value))?;
    let guard = infer_optional(
        context,
        arm.guard.as_ref().map(|(_, it)| &**it),
        &Type::BOOL,
    )?;
    if let Some(guard) = guard
        && overlaps_itself(context, pattern)
    {
        let message = "Rust runs a guard for each alternative that matches; write an arm for each";
        return Err(Error::unsupported(context.span_of(guard), message));
    }
    let body = infer_coerced(context, &arm.body, ty)?;
    Ok(Arm {
        pattern,
        guard,
        body,
    })
}

fn find_label(context: &InferenceContext, name: Option<&Lifetime>, span: Span) -> Result<Label> {
    context
        .labels
        .find(name)
        .ok_or_else(|| Error::ill_typed(span, "there is no such loop"))
}

/// The type of the value with which a label is left.
pub(super) fn label_type(context: &InferenceContext, label: Label, span: Span) -> Result<Type> {
    let ty = context
        .labels
        .type_of(label)
        .map(|ty| context.env.table.as_written(ty));
    ty.ok_or_else(|| Error::ill_typed(span, "there is no function to leave"))
}

fn infer_break<'a>(
    context: &mut InferenceContext<'_, 'a>,
    label: Label,
    value: Option<&'a Expr>,
    span: Span,
) -> Result<ExprId> {
    let value = infer_optional(context, value, &label_type(context, label, span)?)?;
    let never = context.fresh_type();
    Ok(context.push(ExprKind::Break { label, value }, never, span))
}

fn finish_loop<'a>(
    context: &mut InferenceContext<'_, 'a>,
    head: LoopHead,
    body: &'a syn::Block,
    attributes: &[Attribute],
    span: Span,
) -> Result<ExprId> {
    let body = infer_block(context, body, None, None)?;
    let ty = context.labels.exit();
    let unroll = unroll_of(context, attributes)?;
    Ok(context.push(ExprKind::Loop(Loop { head, body, unroll }), ty, span))
}

fn unroll_of(context: &mut InferenceContext, attributes: &[Attribute]) -> Result<Unroll> {
    let Some(attribute) = attributes.iter().find(|it| it.path().is_ident("unroll")) else {
        return Ok(Unroll::IfShort);
    };
    if let Meta::Path(_) = attribute.meta {
        return Ok(Unroll::Fully);
    }
    let factor = context
        .env
        .program
        .storage
        .exprs
        .alloc(attribute.parse_args()?);
    match evaluate_constant(&mut context.env, factor, None)? {
        factor @ 1..=MAX_UNROLL_FACTOR => Ok(Unroll::By(factor as u32)),
        _ => {
            let message =
                format!("the factor of `#[unroll]` must be from 1 to {MAX_UNROLL_FACTOR}");
            Err(Error::unsupported_syntax(attribute, message))
        }
    }
}
