//! Closures, which are inlined where they are called.

use std::rc::Rc;

use super::value::{Origin, Value};
use super::{Frame, LowerResult, Lowerer};
use crate::hir::{self, Body, ExprId, ExprKind, variable_under};

/// A closure's code, and what it has captured.
#[derive(Debug)]
pub(super) struct Closure {
    body: Rc<Body>,
    expr: ExprId,
    /// A copy of each variable, or a reference to it.
    captured: Vec<Value>,
}

impl PartialEq for Closure {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.body, &other.body)
            && self.expr == other.expr
            && self.captured == other.captured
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

impl Lowerer<'_, '_> {
    pub(super) fn closure(&mut self, expr: ExprId, closure: &hir::Closure) -> LowerResult {
        let body = self.frame.body.clone();
        let mut captured = Vec::new();
        for capture in &closure.captures {
            if is_repointed(&body, capture) {
                return Err(self.unsupported("in GPU code a closure cannot change a struct whose references are reassigned; keep them in variables of their own"));
            }
            let place = self.local(capture.local)?;
            captured.push(if is_copied(&body, closure, capture) {
                self.read(&place)?
            } else {
                place.into()
            });
        }
        Ok(Value::Closure(Rc::new(Closure {
            body,
            expr,
            captured,
        })))
    }

    pub(super) fn invoke(
        &mut self,
        closure: &Value,
        from: Origin,
        args: Vec<Value>,
    ) -> LowerResult {
        let Value::Closure(closure) = self.dereferenced(closure.clone())? else {
            return Err(self.ill_typed());
        };
        let Closure {
            body,
            expr,
            captured,
        } = &*closure;
        let ExprKind::Closure(code) = &body.exprs[*expr].kind else {
            return Err(self.ill_typed());
        };
        self.inline(Frame::new(body.clone()), from, |this| {
            for (capture, value) in code.captures.iter().zip(captured) {
                let place = match value {
                    Value::Ref(place) if !is_copied(body, code, capture) => (**place).clone(),
                    _ => {
                        let origin = Origin::Local(Rc::as_ptr(body), capture.local);
                        this.declare(origin, &body.locals[capture.local].ty, value.clone())?
                    }
                };
                this.frame.locals.insert(capture.local, place);
            }
            this.run(&code.params, args, code.body)
        })
    }
}
