//! Closures, and functions that are passed as values.
//!
//! A closure is typed as part of the body around it. It has no state of its own, so copying one
//! needs no care: what it changes lives outside it.

use std::mem;

use proc_macro2::Span;
use syn::{Pat, ReturnType};

use super::InferenceContext;
use crate::definition::refuse_cfg;
use crate::error::{Error, Result};
use crate::hir::{Capture, Closure, ExprId, ExprKind, variable_under};
use crate::ty::Type;

impl<'a> InferenceContext<'_, 'a> {
    /// What is `expected` gives the parameters their types before the body needs them.
    pub(super) fn closure(
        &mut self,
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
        let (types, result) = self.unknown_signature(closure.inputs.len());
        let ty = Type::function(&types, &result);
        if let Some(expected) = expected {
            self.unify(&ty, expected, span)?;
        }
        if let ReturnType::Type(_, written) = &closure.output {
            let written = self.ty(written)?;
            self.unify(&written, &result, span)?;
        }

        let first_expr = self.exprs.len();
        let first_local = self.locals.len();
        let labels = mem::take(&mut self.labels);
        self.labels.enter_block(None, result.clone());
        let (params, body) = self.scoped(|this| {
            let mut params = Vec::new();
            for (mut pattern, ty) in closure.inputs.iter().zip(&types) {
                if let Pat::Type(typed) = pattern {
                    refuse_cfg(&typed.attrs)?;
                    let written = this.ty(&typed.ty)?;
                    this.unify(&written, ty, span)?;
                    pattern = &typed.pat;
                }
                params.push(this.irrefutable(pattern, ty)?);
            }
            Ok::<_, Error>((params, this.coerced(&closure.body, &result)?))
        })?;
        self.labels = labels;

        let captures = self.captures(first_expr, first_local);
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
        Ok(self.push(ExprKind::Closure(closure), ty, span))
    }

    /// A closure that hands its arguments, of these types, to what `call` makes.
    pub(super) fn forwarding(
        &mut self,
        types: &[Type],
        span: Span,
        call: impl FnOnce(&mut Self, Vec<ExprId>) -> ExprId,
    ) -> ExprId {
        let (params, args) = types
            .iter()
            .map(|ty| self.unnamed_variable(ty, span))
            .unzip();
        let body = call(self, args);
        let closure = Closure {
            params,
            body,
            captures: Vec::new(),
            is_move: false,
        };
        let ty = Type::function(types, &self.type_of(body));
        self.push(ExprKind::Closure(closure), ty, span)
    }

    pub(super) fn invoke(&mut self, closure: ExprId, written: &[&'a syn::Expr]) -> Result<ExprId> {
        let span = self.span_of(closure);
        let closure = self.autoderef(closure);
        let (params, result) = self.unknown_signature(written.len());
        self.unify(
            &self.type_of(closure),
            &Type::function(&params, &result),
            span,
        )?;
        let args = self.arguments(written, &params, span)?;
        Ok(self.push(ExprKind::Invoke { closure, args }, result, span))
    }

    fn unknown_signature(&mut self, params: usize) -> (Vec<Type>, Type) {
        (
            (0..params).map(|_| self.fresh_type()).collect(),
            self.fresh_type(),
        )
    }

    /// The variables from before `first_local` that the expressions from `first_expr` on use.
    fn captures(&self, first_expr: usize, first_local: usize) -> Vec<Capture> {
        let mut used = Vec::new();
        let mut written = Vec::new();
        for expr in self.exprs.values().skip(first_expr) {
            if let ExprKind::Local(local) = expr.kind {
                used.push(local);
            }
            let places = expr.kind.changed_places();
            written.extend(places.filter_map(|place| variable_under(&self.exprs, place)));
        }
        used.retain(|local| (local.into_raw().into_u32() as usize) < first_local);
        used.sort();
        used.dedup();
        let capture = |local| Capture {
            local,
            is_written: written.contains(&local),
        };
        used.into_iter().map(capture).collect()
    }
}
