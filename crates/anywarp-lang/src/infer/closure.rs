//! Closures, and functions that are passed as values.
//!
//! A closure is typed as part of the body around it. It has no state of its own, so copying one
//! needs no care: what it changes lives outside it.

use std::mem;

use proc_macro2::Span;
use syn::{Pat, ReturnType};

use super::call::infer_arguments;
use super::coercion::{autoderef, infer_coerced};
use super::context::InferenceContext;
use super::environment::TypeEnvironment;
use super::pattern::infer_irrefutable;
use super::types::resolve_type;
use crate::definition::refuse_cfg;
use crate::error::{Error, Result};
use crate::hir::{Closure, ExprId, ExprKind};
use crate::ty::Type;

/// What is `expected` gives the parameters their types before the body needs them.
pub(super) fn infer_closure<'a>(
    context: &mut InferenceContext<'_, 'a>,
    closure: &'a syn::ExprClosure,
    expected: Option<&Type>,
) -> Result<ExprId> {
    let span = closure.or1_token.span;
    if closure.asyncness.is_some() {
        return Err(Error::unsupported(
            span,
            "GPU code cannot be `async`; remove that",
        ));
    }
    let (types, result) = unknown_signature(&mut context.env, closure.inputs.len());
    let ty = Type::function(&types, &result);
    if let Some(expected) = expected {
        context.unify(&ty, expected, span)?;
    }
    if let ReturnType::Type(_, written) = &closure.output {
        let written = resolve_type(&mut context.env, written)?;
        context.unify(&written, &result, span)?;
    }

    let start = context.body_position();
    let labels = mem::take(&mut context.labels);
    context.labels.enter_block(None, result.clone());
    let (params, body) = context.scoped(|context| {
        let mut params = Vec::new();
        for (mut pattern, ty) in closure.inputs.iter().zip(&types) {
            if let Pat::Type(typed) = pattern {
                refuse_cfg(&typed.attrs)?;
                let written = resolve_type(&mut context.env, &typed.ty)?;
                context.unify(&written, ty, span)?;
                pattern = &typed.pat;
            }
            params.push(infer_irrefutable(context, pattern, ty)?);
        }
        Ok::<_, Error>((params, infer_coerced(context, &closure.body, &result)?))
    })?;
    context.labels = labels;

    let captures = context.captures_since(start);
    let is_move = closure.capture.is_some();
    if is_move && captures.iter().any(|capture| capture.is_written) {
        let message =
            "in GPU code a closure cannot change its own copy of a variable; remove `move`";
        return Err(Error::unsupported(span, message));
    }
    let closure = Closure {
        params,
        body,
        captures,
        is_move,
    };
    Ok(context.push(ExprKind::Closure(closure), ty, span))
}

/// A closure that hands its arguments, of these types, to what `call` makes.
pub(super) fn forwarding_closure(
    context: &mut InferenceContext,
    types: &[Type],
    span: Span,
    call: impl FnOnce(&mut InferenceContext, Vec<ExprId>) -> ExprId,
) -> ExprId {
    let (params, args) = types
        .iter()
        .map(|ty| context.unnamed_variable(ty, span))
        .unzip();
    let body = call(context, args);
    let closure = Closure {
        params,
        body,
        captures: Vec::new(),
        is_move: false,
    };
    let ty = Type::function(types, &context.written_type_of(body));
    context.push(ExprKind::Closure(closure), ty, span)
}

pub(super) fn infer_closure_call<'a>(
    context: &mut InferenceContext<'_, 'a>,
    closure: ExprId,
    written: &[&'a syn::Expr],
) -> Result<ExprId> {
    let span = context.span_of(closure);
    let closure = autoderef(context, closure);
    let (params, result) = unknown_signature(&mut context.env, written.len());
    context.unify(
        &context.type_of(closure),
        &Type::function(&params, &result),
        span,
    )?;
    let args = infer_arguments(context, written, &params, span)?;
    Ok(context.push(ExprKind::Invoke { closure, args }, result, span))
}

fn unknown_signature(env: &mut TypeEnvironment, params: usize) -> (Vec<Type>, Type) {
    (
        (0..params).map(|_| env.fresh_type()).collect(),
        env.fresh_type(),
    )
}
