//! Blocks, branches and loops.

use proc_macro2::Span;
use syn::{Attribute, Expr, Lifetime, Pat, Stmt};

use super::InferenceContext;

use crate::definition::refuse_cfg;
use crate::error::{Error, Result};
use crate::hir::{Arm, ExprId, ExprKind, Label, Loop, LoopHead};
use crate::scalar::Scalar;
use crate::ty::Type;

impl<'a> InferenceContext<'_, 'a> {
    pub(super) fn control(&mut self, expr: &'a Expr, cast: Option<Scalar>) -> Result<ExprId> {
        match expr {
            Expr::Unsafe(inner) => self.block(&inner.block, cast, None),
            Expr::Const(inner) => {
                let value = self.block(&inner.block, cast, None)?;
                Ok(self.push(
                    ExprKind::ConstBlock(value),
                    self.type_of(value),
                    inner.const_token.span,
                ))
            }
            Expr::Block(inner) if inner.label.is_none() => self.block(&inner.block, cast, None),
            Expr::Block(inner) => {
                let ty = self.fresh_type();
                self.labels.enter_block(inner.label.as_ref(), ty.clone());
                let body = self.block(&inner.block, cast, Some(&ty))?;
                self.labels.exit();
                Ok(self.push(ExprKind::Labelled(body), ty, self.span_of(body)))
            }
            Expr::If(branch) => self.branch(branch),
            Expr::Let(test) => {
                let value = self.expr(&test.expr)?;
                let pattern = self.refutable(&test.pat, &self.type_of(value))?;
                Ok(self.push(
                    ExprKind::Matches { pattern, value },
                    Type::BOOL,
                    test.let_token.span,
                ))
            }
            Expr::Match(choice) => self.choice(choice),
            Expr::Loop(it) => {
                let ty = self.fresh_type();
                self.labels.enter_loop(it.label.as_ref(), ty);
                self.finish_loop(LoopHead::Forever, &it.body, &it.attrs, it.loop_token.span)
            }
            Expr::While(it) => self.scoped(|this| {
                this.labels.enter_loop(it.label.as_ref(), Type::unit());
                let head = LoopHead::While(this.coerced(&it.cond, &Type::BOOL)?);
                this.finish_loop(head, &it.body, &it.attrs, it.while_token.span)
            }),
            Expr::ForLoop(it) => self.scoped(|this| {
                let literals = this.literals.count();
                let source = this.expr(&it.expr)?;
                let source = this.iterator(source)?;
                let item = this.fresh_type();
                this.unify(
                    &this.type_of(source),
                    &Type::Iterator(item.clone().into()),
                    it.in_token.span,
                )?;
                this.literals.end_statement(literals, &this.table);
                let head = LoopHead::For(this.irrefutable(&it.pat, &item)?, source);
                this.labels.enter_loop(it.label.as_ref(), Type::unit());
                this.finish_loop(head, &it.body, &it.attrs, it.for_token.span)
            }),
            Expr::Break(jump) => {
                let label = self.label(jump.label.as_ref(), jump.break_token.span)?;
                self.leave(label, jump.expr.as_deref(), jump.break_token.span)
            }
            Expr::Return(jump) => {
                self.leave(Label::RETURN, jump.expr.as_deref(), jump.return_token.span)
            }
            Expr::Continue(jump) => {
                let label = self.label(jump.label.as_ref(), jump.continue_token.span)?;
                let never = self.fresh_type();
                Ok(self.push(ExprKind::Continue(label), never, jump.continue_token.span))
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

    /// Runs `work`, then takes the variables that it declared out of scope.
    pub(super) fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let visible = self.visible.len();
        let scope = self.scope;
        let result = work(self);
        self.visible.truncate(visible);
        self.scope = scope;
        result
    }

    pub(super) fn block(
        &mut self,
        block: &'a syn::Block,
        cast: Option<Scalar>,
        expected: Option<&Type>,
    ) -> Result<ExprId> {
        self.scoped(|this| {
            let items = block.stmts.iter().filter_map(|statement| match statement {
                Stmt::Item(item) => Some(item),
                _ => None,
            });
            if items.clone().next().is_some() {
                this.scope = this.program.add_scope(Some(this.scope), items)?;
            }
            let mut statements = Vec::new();
            let mut tail = None;
            for (position, statement) in block.stmts.iter().enumerate() {
                let literals = this.literals.count();
                match statement {
                    Stmt::Expr(expr, None) if position + 1 == block.stmts.len() => {
                        tail = Some(match (expected, cast) {
                            (Some(ty), None) => this.coerced(expr, ty)?,
                            _ => {
                                let id = this.expr_cast_to(expr, cast)?;
                                expected.map_or(Ok(id), |ty| this.coerce(id, ty))?
                            }
                        });
                        break;
                    }
                    Stmt::Expr(expr, _) => statements.push(this.expr(expr)?),
                    Stmt::Local(local) => statements.push(this.declaration(local)?),
                    Stmt::Item(_) | Stmt::Macro(_) => {}
                }
                this.literals.end_statement(literals, &this.table);
            }
            // With no tail it is `()` or `!`, and rustc knows which.
            let ty = match tail {
                Some(tail) => this.type_of(tail),
                None => this.fresh_type(),
            };
            Ok(this.push(
                ExprKind::Block { statements, tail },
                ty,
                block.brace_token.span.open(),
            ))
        })
    }

    fn declaration(&mut self, local: &'a syn::Local) -> Result<ExprId> {
        refuse_cfg(&local.attrs)?;
        let span = local.let_token.span;
        let (pattern, ty) = match &local.pat {
            Pat::Type(typed) => (&*typed.pat, self.ty(&typed.ty)?),
            pattern => (pattern, self.fresh_type()),
        };
        let value = self.optional(local.init.as_ref().map(|init| &*init.expr), &ty)?;
        let kind = match (
            value,
            local.init.as_ref().and_then(|init| init.diverge.as_ref()),
        ) {
            (Some(value), Some((_, otherwise))) => {
                let otherwise = self.expr(otherwise)?;
                let pattern = self.refutable(pattern, &ty)?;
                let condition = self.push(ExprKind::Matches { pattern, value }, Type::BOOL, span);
                ExprKind::LetElse {
                    condition,
                    otherwise,
                }
            }
            _ => ExprKind::Let {
                pattern: self.irrefutable(pattern, &ty)?,
                value,
            },
        };
        Ok(self.push(kind, Type::unit(), span))
    }

    fn branch(&mut self, branch: &'a syn::ExprIf) -> Result<ExprId> {
        let ty = self.fresh_type();
        let (condition, then) = self.scoped(|this| {
            let condition = this.coerced(&branch.cond, &Type::BOOL)?;
            Ok::<_, Error>((condition, this.block(&branch.then_branch, None, Some(&ty))?))
        })?;
        let otherwise = self.optional(branch.else_branch.as_ref().map(|(_, it)| &**it), &ty)?;
        Ok(self.push(
            ExprKind::If {
                condition,
                then,
                otherwise,
            },
            ty,
            branch.if_token.span,
        ))
    }

    fn choice(&mut self, choice: &'a syn::ExprMatch) -> Result<ExprId> {
        let value = self.expr(&choice.expr)?;
        let ty = self.fresh_type();
        let arms = choice
            .arms
            .iter()
            .map(|arm| self.scoped(|this| this.match_arm(arm, value, &ty)));
        let arms = arms.collect::<Result<_>>()?;
        Ok(self.push(ExprKind::Match { value, arms }, ty, choice.match_token.span))
    }

    fn match_arm(&mut self, arm: &'a syn::Arm, value: ExprId, ty: &Type) -> Result<Arm> {
        refuse_cfg(&arm.attrs)?;
        let pattern = self.refutable(&arm.pat, &self.type_of(value))?;
        let guard = self.optional(arm.guard.as_ref().map(|(_, it)| &**it), &Type::BOOL)?;
        if let Some(guard) = guard
            && self.overlaps_itself(pattern)
        {
            let message =
                "Rust runs a guard for each alternative that matches; write an arm for each";
            return Err(Error::unsupported(self.span_of(guard), message));
        }
        let body = self.coerced(&arm.body, ty)?;
        Ok(Arm {
            pattern,
            guard,
            body,
        })
    }

    fn label(&self, name: Option<&Lifetime>, span: Span) -> Result<Label> {
        self.labels
            .find(name)
            .ok_or_else(|| Error::ill_typed(span, "there is no such loop"))
    }

    /// The type of the value with which a label is left.
    pub(super) fn label_type(&self, label: Label, span: Span) -> Result<Type> {
        let ty = self.labels.type_of(label).map(|ty| self.table.shallow(ty));
        ty.ok_or_else(|| Error::ill_typed(span, "there is no function to leave"))
    }

    fn leave(&mut self, label: Label, value: Option<&'a Expr>, span: Span) -> Result<ExprId> {
        let value = self.optional(value, &self.label_type(label, span)?)?;
        let never = self.fresh_type();
        Ok(self.push(ExprKind::Break { label, value }, never, span))
    }

    fn finish_loop(
        &mut self,
        head: LoopHead,
        body: &'a syn::Block,
        attributes: &[Attribute],
        span: Span,
    ) -> Result<ExprId> {
        let body = self.block(body, None, None)?;
        let ty = self.labels.exit();
        let unroll = attributes
            .iter()
            .any(|attribute| attribute.path().is_ident("unroll"));
        Ok(self.push(ExprKind::Loop(Loop { head, body, unroll }), ty, span))
    }
}
