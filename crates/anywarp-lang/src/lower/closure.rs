//! Closures, which are inlined where they are called.

use std::rc::Rc;

use super::value::{Origin, Value};
use super::{Flow, Frame, Lowerer};
use crate::hir::{self, Body, ExprId, ExprKind};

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

impl Lowerer<'_, '_> {
    pub(super) fn closure(&mut self, expr: ExprId, closure: &hir::Closure) -> Flow {
        let (body, mut captured) = (self.frame.body.clone(), Vec::new());
        for capture in &closure.captures {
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

    pub(super) fn invoke(&mut self, closure: &Value, from: Origin, args: Vec<Value>) -> Flow {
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
