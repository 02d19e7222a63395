//! Calls of functions and constants, which are all inlined.

use super::LowerResult;
use super::context::Lowerer;
use super::expr::lower_expr;
use super::flow::labelled;
use super::pattern::bind_pattern;
use super::value::{Origin, Value};
use crate::hir::{ExprId, PatternId};
use crate::infer;
use crate::ty::Instance;

/// Inlines a function or a constant.
pub(super) fn inline_call(
    lowerer: &mut Lowerer,
    instance: &Instance,
    from: Origin,
    args: Vec<Value>,
) -> LowerResult {
    let body = infer::partial_body(lowerer.program, instance, lowerer.emitter.site().span)?;
    match body.refusal.clone() {
        Some(error) if lowerer.in_constant() => return Err(error.into()),
        Some(error) => lowerer.emitter.plan.refuse(error),
        None => {}
    }
    lowerer.inline(body.clone(), from, |lowerer| {
        lower_body(lowerer, &body.params, args, body.root)
    })
}

/// Lowers the code of a function or a closure, which `return` leaves.
pub(super) fn lower_body(
    lowerer: &mut Lowerer,
    params: &[PatternId],
    args: Vec<Value>,
    code: ExprId,
) -> LowerResult {
    labelled(lowerer, |lowerer| {
        for (&pattern, arg) in params.iter().zip(args) {
            bind_pattern(lowerer, pattern, arg)?;
        }
        lower_expr(lowerer, code)
    })
}
