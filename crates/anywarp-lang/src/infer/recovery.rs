//! Goes on after an error, so that one build shows all that is wrong with a kernel.
//!
//! An expression that is refused becomes a placeholder of unknown type, and the parts of it that had
//! not been reached are typed for their own errors. Lowering then leaves out each statement that has a
//! placeholder, and reports the errors of the others.
//!
//! What goes wrong only because a type is unknown is not reported. That covers every later error of
//! the kind that rustc explains better, and any refusal of an operand whose type is still open.

use std::collections::HashSet;
use std::ptr;

use proc_macro2::Span;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Ident, Pat};

use super::context::InferenceContext;
use super::control::infer_block;
use super::expr::infer_expr;
use super::{impls, infer_body, whole};
use crate::definition::Scope;
use crate::error::{Error, Result};
use crate::hir::{ExprId, ExprKind};
use crate::program::{MAX_DEPTH, Program};
use crate::ty::{Instance, Type};

/// The functions and constants that a body uses, each with the place of its use.
pub(super) type Calls = Vec<(Instance, Span)>;

/// The errors of one body, and what is needed to go on after them.
#[derive(Default)]
pub(super) struct Recovery {
    error: Option<Error>,
    /// The address of each expression and block that has been started, in order.
    started: Vec<*const ()>,
}

impl Recovery {
    pub(super) fn record(&mut self, error: Error) {
        self.error = Some(error.after(self.error.take()));
    }

    pub(super) fn take_error(&mut self) -> Option<Error> {
        self.error.take()
    }

    /// Notes that this syntax is being typed, and returns its position in the order.
    pub(super) fn start<T>(&mut self, syntax: &T) -> usize {
        self.started.push(ptr::from_ref(syntax).cast());
        self.started.len() - 1
    }
}

/// Types `expr` with `infer`. If that fails, records the error and gives a placeholder.
pub(super) fn recovering<'a>(
    context: &mut InferenceContext<'_, 'a>,
    expr: &'a Expr,
    infer: impl FnOnce(&mut InferenceContext<'_, 'a>) -> Result<ExprId>,
) -> Result<ExprId> {
    // The library's errors are the fault of the call, and are reported there.
    if context.env.in_library() {
        return infer(context);
    }
    let since = context.recovery.start(expr);
    let before = context.last_expr();
    infer(context).or_else(|error| {
        let operand = context.last_expr().filter(|&last| Some(last) != before);
        if context.recovery.error.is_none() || !operand.is_some_and(|it| is_unknown(context, it)) {
            context.recovery.record(error);
        }
        let mut rest = Remainder { context, since };
        match expr {
            // Its names belong to the code that it guards.
            Expr::Let(_) => rest.parts_of(expr),
            _ => rest.scoped(|rest| rest.parts_of(expr)),
        }
        Ok(placeholder(context))
    })
}

/// Types a `let` with `infer`. If that fails, records the error and declares its names all the same.
pub(super) fn recovering_let<'a>(
    context: &mut InferenceContext<'_, 'a>,
    local: &'a syn::Local,
    infer: impl FnOnce(&mut InferenceContext<'_, 'a>) -> Result<ExprId>,
) -> Result<ExprId> {
    if context.env.in_library() {
        return infer(context);
    }
    let since = context.recovery.start(local);
    infer(context).or_else(|error| {
        context.recovery.record(error);
        let mut rest = Remainder { context, since };
        if let Some(init) = &local.init {
            rest.expr(&init.expr);
            init.diverge.iter().for_each(|(_, it)| rest.expr(it));
        }
        declare_unknown(context, &local.pat);
        Ok(placeholder(context))
    })
}

/// The type or, after recording why there is none, an unknown one.
pub(super) fn or_unknown(context: &mut InferenceContext, ty: Result<Type>) -> Type {
    ty.unwrap_or_else(|error| {
        context.recovery.record(error);
        context.fresh_type()
    })
}

/// Declares each name in a pattern that could not be typed.
pub(super) fn declare_unknown(context: &mut InferenceContext, pattern: &Pat) {
    struct Names(Vec<Ident>);

    impl VisitMut for Names {
        fn visit_pat_ident_mut(&mut self, pattern: &mut syn::PatIdent) {
            self.0.push(pattern.ident.clone());
            visit_mut::visit_pat_ident_mut(self, pattern);
        }
    }

    let mut names = Names(Vec::new());
    names.visit_pat_mut(&mut pattern.clone());
    for name in names.0 {
        let ty = context.fresh_type();
        context.declare(&name, ty);
    }
}

fn placeholder(context: &mut InferenceContext) -> ExprId {
    let ty = context.fresh_type();
    context.push(ExprKind::Unknown, ty, Span::call_site())
}

fn is_unknown(context: &InferenceContext, operand: ExprId) -> bool {
    let mut ty = context.type_of(operand);
    while let Type::Ref(target) = ty {
        ty = context.env.table.shallow(&target);
    }
    // The type of a block with no value is open in any case.
    let is_statement = matches!(context.kind_of(operand), ExprKind::Block { tail: None, .. });
    matches!(ty, Type::Variable(_)) && !is_statement
}

/// Types the parts of a refused expression that had not been started.
struct Remainder<'c, 'p, 'a> {
    context: &'c mut InferenceContext<'p, 'a>,
    /// The position of that expression among those that have been started.
    since: usize,
}

impl<'a> Remainder<'_, '_, 'a> {
    fn is_new<T>(&self, syntax: &T) -> bool {
        let started = &self.context.recovery.started[self.since + 1..];
        !started.contains(&ptr::from_ref(syntax).cast())
    }

    fn scoped(&mut self, work: impl FnOnce(&mut Remainder<'_, '_, 'a>)) {
        let since = self.since;
        self.context
            .scoped(|context| work(&mut Remainder { context, since }));
    }

    fn expr(&mut self, expr: &'a Expr) {
        match expr {
            _ if !self.is_new(expr) => {}
            // Whether GPU code can use these depends on where they stand.
            Expr::Lit(_) | Expr::Infer(_) => {}
            Expr::Range(_) | Expr::Closure(_) | Expr::Reference(_) => {
                self.scoped(|rest| rest.parts_of(expr));
            }
            _ => drop(infer_expr(self.context, expr)),
        }
    }

    fn exprs(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) {
        exprs.into_iter().for_each(|expr| self.expr(expr));
    }

    fn block(&mut self, block: &'a Block) {
        if self.is_new(block)
            && let Err(error) = infer_block(self.context, block, None, None)
        {
            self.context.recovery.record(error);
        }
    }

    fn parts_of(&mut self, expr: &'a Expr) {
        match expr {
            // A macro's arguments may be no expressions.
            Expr::Call(call) if matches!(*call.func, Expr::Macro(_)) => {}
            Expr::Call(call) => self.exprs(&call.args),
            Expr::MethodCall(call) => self.exprs([&*call.receiver].into_iter().chain(&call.args)),
            Expr::Array(syn::ExprArray { elems, .. })
            | Expr::Tuple(syn::ExprTuple { elems, .. }) => self.exprs(elems),
            Expr::Assign(syn::ExprAssign { left, right, .. })
            | Expr::Binary(syn::ExprBinary { left, right, .. })
            | Expr::Index(syn::ExprIndex {
                expr: left,
                index: right,
                ..
            }) => self.exprs([&**left, right]),
            Expr::Cast(syn::ExprCast { expr, .. })
            | Expr::Reference(syn::ExprReference { expr, .. })
            | Expr::Repeat(syn::ExprRepeat { expr, .. }) => self.expr(expr),
            Expr::Range(range) => self.exprs(range.start.iter().chain(&range.end).map(|it| &**it)),
            Expr::Struct(literal) => self.exprs(literal.fields.iter().map(|field| &field.expr)),
            Expr::Break(syn::ExprBreak { expr, .. })
            | Expr::Return(syn::ExprReturn { expr, .. }) => self.exprs(expr.as_deref()),
            Expr::Closure(closure) => {
                for pattern in &closure.inputs {
                    declare_unknown(self.context, pattern);
                }
                self.expr(&closure.body);
            }
            Expr::Let(test) => {
                self.expr(&test.expr);
                declare_unknown(self.context, &test.pat);
            }
            Expr::ForLoop(repeated) => {
                self.expr(&repeated.expr);
                declare_unknown(self.context, &repeated.pat);
                self.block(&repeated.body);
            }
            Expr::Match(choice) => {
                for arm in &choice.arms {
                    self.scoped(|rest| {
                        declare_unknown(rest.context, &arm.pat);
                        rest.exprs(arm.guard.iter().map(|(_, it)| &**it).chain([&*arm.body]));
                    });
                }
            }
            _ => {}
        }
    }
}

/// The errors in typing an instance, and all of the user's code that it calls.
///
/// Lowering does not reach a call that stands in a refused statement.
pub(crate) fn refusals_under(program: &mut Program, root: &Instance, span: Span) -> Option<Error> {
    let mut all = None;
    let mut seen = HashSet::new();
    let mut pending = vec![(root.clone(), span, 0)];
    while let Some((instance, span, depth)) = pending.pop() {
        let is_users = matches!(program.item(instance.0).scope, Scope::User(_));
        if !is_users || depth == MAX_DEPTH || !seen.insert(instance.clone()) {
            continue;
        }
        // A missing `impl` has been reported where the bound had to be met.
        let Ok(selected) = impls::select(program, &instance, span) else {
            continue;
        };
        let mut calls = Vec::new();
        if let Err(error) = infer_body(program, &selected, Some(&mut calls)).and_then(whole) {
            all = Some(error.after(all));
        }
        pending.extend((calls.into_iter().rev()).map(|(callee, at)| (callee, at, depth + 1)));
    }
    all
}
