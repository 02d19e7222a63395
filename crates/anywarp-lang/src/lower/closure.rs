//! Closures, which are inlined where they are called.

use std::rc::Rc;

use super::LowerResult;
use super::call::lower_body;
use super::context::Lowerer;
use super::expr::dereferenced;
use super::place::{declare_local, read_place};
use super::value::{Origin, Value};
use crate::hir::{self, Body, ExprId, ExprKind, variable_under};
use crate::ty::Type;

/// A closure's code. Beside it, its value has a copy of each captured variable or a reference to it.
#[derive(Debug)]
pub(super) struct Closure {
    body: Rc<Body>,
    expr: ExprId,
}

impl Closure {
    /// The types of the variables that a `move` closure owns.
    pub(super) fn moved_types(&self) -> impl Iterator<Item = &Type> {
        let captures = match &self.body.exprs[self.expr].kind {
            ExprKind::Closure(closure) if closure.is_move => closure.captures.as_slice(),
            _ => &[],
        };
        captures.iter().map(|it| &self.body.locals[it.local].ty)
    }
}

impl PartialEq for Closure {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.body, &other.body) && self.expr == other.expr
    }
}

/// Rust captures only what a reference leads to, and lets the variable that held it change.
fn is_copied(body: &Body, closure: &hir::Closure, capture: &hir::Capture) -> bool {
    closure.is_move || (!capture.is_written && body.locals[capture.local].ty.layout().is_none())
}

/// Whether a field that holds a reference is changed anywhere, in a variable that the closure
/// writes. We would capture that variable whole, and see a new reference where Rust keeps the old.
fn is_repointed(body: &Body, capture: &hir::Capture) -> bool {
    let is_such_a_field = |place: ExprId| {
        matches!(body.exprs[place].kind, ExprKind::Field(..))
            && variable_under(&body.exprs, place) == Some(capture.local)
            && body.exprs[place].ty.layout().is_none()
    };
    let mut changed = body.exprs.values().flat_map(|it| it.kind.changed_places());
    capture.is_written && changed.any(is_such_a_field)
}

pub(super) fn lower_closure(
    lowerer: &mut Lowerer,
    expr: ExprId,
    closure: &hir::Closure,
) -> LowerResult {
    let body = lowerer.body().clone();
    let mut captured = Vec::new();
    for capture in &closure.captures {
        if is_repointed(&body, capture) {
            return Err(lowerer.unsupported("in GPU code a closure cannot change a struct whose references are reassigned; keep them in variables of their own"));
        }
        let place = lowerer.local(capture.local)?;
        captured.push(if is_copied(&body, closure, capture) {
            read_place(&mut lowerer.emitter, &place)?
        } else {
            place.into()
        });
    }
    let code = Value::Closure(Rc::new(Closure { body, expr }));
    Ok(vec![code, captured.into()].into())
}

pub(super) fn invoke_closure(
    lowerer: &mut Lowerer,
    closure: &Value,
    from: Origin,
    args: Vec<Value>,
) -> LowerResult {
    let value = dereferenced(&mut lowerer.emitter, closure.clone())?;
    let (Some(Value::Closure(closure)), Some(Value::Aggregate(captured))) =
        (value.part(0), value.part(1))
    else {
        return Err(lowerer.ill_typed());
    };
    let Closure { body, expr } = &**closure;
    let ExprKind::Closure(code) = &body.exprs[*expr].kind else {
        return Err(lowerer.ill_typed());
    };
    lowerer.inline(body.clone(), from, |lowerer| {
        for (capture, value) in code.captures.iter().zip(captured.iter()) {
            let place = match value {
                Value::Ref(place) if !is_copied(body, code, capture) => (**place).clone(),
                _ => declare_local(&mut lowerer.emitter, body, capture.local, value.clone())?,
            };
            lowerer.bind_local(capture.local, place);
        }
        lower_body(lowerer, &code.params, args, code.body)
    })
}
