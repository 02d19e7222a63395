//! The typed body while it is being built, and the names that are in scope within it.

use std::collections::HashMap;
use std::mem;

use la_arena::Arena;
use proc_macro2::Span;
use syn::Ident;

use super::environment::TypeEnvironment;
use super::literals::LiteralTypes;
use super::obligations::{solve, solve_finally};
use super::recovery::{Calls, Recovery};
use super::scopes::{LabelStack, VisibleVariables};
use super::table::VariableKind;
use super::unsizing::check_unsized_arguments;
use crate::error::{Error, Result};
use crate::hir::{
    Body, Capture, EvaluationOrder, Expr, ExprId, ExprKind, Local, LocalId, Pattern, PatternId,
    variable_under,
};
use crate::scalar::{Number, Scalar};
use crate::ty::Type;

/// All that a function needs if it types expressions or patterns.
pub(super) struct InferenceContext<'p, 'a> {
    pub(super) env: TypeEnvironment<'p, 'a>,
    pub(super) labels: LabelStack,
    pub(super) literals: LiteralTypes,
    pub(super) recovery: Recovery,
    exprs: Arena<Expr>,
    patterns: Arena<Pattern>,
    locals: Arena<Local>,
    visible: VisibleVariables,
    mutable_forms: HashMap<ExprId, ExprKind>,
}

/// How many expressions and variables the body had at some point.
#[derive(Clone, Copy)]
pub(super) struct BodyPosition {
    exprs: usize,
    locals: usize,
}

impl<'p, 'a> InferenceContext<'p, 'a> {
    pub(super) fn new(env: TypeEnvironment<'p, 'a>) -> Self {
        Self {
            env,
            labels: LabelStack::default(),
            literals: LiteralTypes::default(),
            recovery: Recovery::default(),
            exprs: Arena::new(),
            patterns: Arena::new(),
            locals: Arena::new(),
            visible: VisibleVariables::default(),
            mutable_forms: HashMap::new(),
        }
    }

    pub(super) fn push(&mut self, kind: ExprKind, ty: Type, span: Span) -> ExprId {
        for place in kind.changed_places() {
            self.make_mutable(place);
        }
        let site = (!self.env.in_library()).then(|| span.into());
        self.exprs.alloc(Expr { kind, ty, site })
    }

    pub(super) fn type_of(&self, expr: ExprId) -> Type {
        self.env.table.shallow(&self.exprs[expr].ty)
    }

    /// Like [`Self::type_of`], but a type parameter stays one. This is the type to hand on.
    pub(super) fn written_type_of(&self, expr: ExprId) -> Type {
        self.env.table.as_written(&self.exprs[expr].ty)
    }

    /// Gives the result of an operator the type parameter of its operand, if the two are equal.
    /// That is a guess, so it is made only for a parameter that a probe can name.
    pub(super) fn keep_parameter(&mut self, operand: ExprId, result: ExprId) -> ExprId {
        let table = &self.env.table;
        let parameter = self.written_type_of(operand);
        if table.parameter_name(&parameter).is_some()
            && table.kind(&self.exprs[result].ty).is_none()
            && table.resolve(&parameter) == table.resolve(&self.exprs[result].ty)
        {
            self.exprs[result].ty = parameter;
        }
        result
    }

    /// Says what a call of `index` becomes if the place that it gives is changed.
    pub(super) fn set_mutable_form(&mut self, call: ExprId, form: ExprKind) {
        self.mutable_forms.insert(call, form);
    }

    /// Calls `index_mut` for each `index` on the way to a place that is changed, as rustc does.
    fn make_mutable(&mut self, place: ExprId) {
        if let Some(form) = self.mutable_forms.remove(&place) {
            if let ExprKind::Call(_, args) = &form
                && let ExprKind::Borrow { place, mutable } = &mut self.exprs[args[0]].kind
            {
                *mutable = true;
                let indexed = *place;
                self.make_mutable(indexed);
            }
            self.exprs[place].kind = form;
        }
        if let ExprKind::Field(base, _)
        | ExprKind::Index { base, .. }
        | ExprKind::Subslice { base, .. }
        | ExprKind::Deref(base) = self.exprs[place].kind
        {
            self.make_mutable(base);
        }
    }

    pub(super) fn span_of(&self, expr: ExprId) -> Span {
        self.exprs[expr]
            .site
            .map_or_else(Span::call_site, |site| site.span)
    }

    pub(super) fn kind_of(&self, expr: ExprId) -> &ExprKind {
        &self.exprs[expr].kind
    }

    /// The expression that was finished last.
    pub(super) fn last_expr(&self) -> Option<ExprId> {
        self.exprs.iter().next_back().map(|(id, _)| id)
    }

    /// The functions and constants that have been used so far with known generic arguments.
    pub(super) fn calls(&self) -> Calls {
        let table = &self.env.table;
        let calls = self.exprs.iter().filter_map(|(id, expr)| match &expr.kind {
            ExprKind::Call((item, arguments), _) | ExprKind::Constant((item, arguments))
                if arguments.iter().all(|it| table.is_known(it)) =>
            {
                let arguments = arguments.iter().map(|it| table.resolve(it));
                Some(((*item, arguments.collect()), self.span_of(id)))
            }
            _ => None,
        });
        calls.collect()
    }

    pub(super) fn push_pattern(&mut self, pattern: Pattern) -> PatternId {
        self.patterns.alloc(pattern)
    }

    pub(super) fn pattern_at(&self, id: PatternId) -> &Pattern {
        &self.patterns[id]
    }

    pub(super) fn fresh_type(&mut self) -> Type {
        self.env.fresh_type()
    }

    pub(super) fn unify(&mut self, found: &Type, expected: &Type, span: Span) -> Result<()> {
        self.env.unify(found, expected, span)
    }

    /// Brings a variable into scope.
    pub(super) fn declare(&mut self, ident: &Ident, ty: Type) -> LocalId {
        let local = self.locals.alloc(Local { ty });
        self.visible.declare(ident, local, self.env.scope());
        local
    }

    /// A variable of our own: the pattern that binds it, and an expression that reads it.
    pub(super) fn unnamed_variable(&mut self, ty: &Type, span: Span) -> (PatternId, ExprId) {
        let local = self.locals.alloc(Local { ty: ty.clone() });
        let pattern = self.patterns.alloc(Pattern::Bind(local, None));
        (pattern, self.push(ExprKind::Local(local), ty.clone(), span))
    }

    /// An expression that reads a variable.
    pub(super) fn push_local(&mut self, local: LocalId, span: Span) -> ExprId {
        self.push(ExprKind::Local(local), self.locals[local].ty.clone(), span)
    }

    pub(super) fn visible(&self) -> &VisibleVariables {
        &self.visible
    }

    /// Runs `work`, then takes the variables and the items that it declared out of scope.
    pub(super) fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let visible = self.visible.len();
        let scope = self.env.scope();
        let result = work(self);
        self.visible.truncate(visible);
        self.env.set_scope(scope);
        result
    }

    pub(super) fn body_position(&self) -> BodyPosition {
        BodyPosition {
            exprs: self.exprs.len(),
            locals: self.locals.len(),
        }
    }

    /// The variables that were declared before `start`, and that the expressions since then use.
    pub(super) fn captures_since(&self, start: BodyPosition) -> Vec<Capture> {
        let mut used = Vec::new();
        let mut written = Vec::new();
        for expr in self.exprs.values().skip(start.exprs) {
            if let ExprKind::Local(local) = expr.kind {
                used.push(local);
            }
            let places = expr.kind.changed_places();
            written.extend(places.filter_map(|place| variable_under(&self.exprs, place)));
        }
        used.retain(|local| (local.into_raw().into_u32() as usize) < start.locals);
        used.sort();
        used.dedup();
        let capture = |local| Capture {
            local,
            is_written: written.contains(&local),
        };
        used.into_iter().map(capture).collect()
    }

    /// Gives every open type its default, and every literal its value, and takes the body out.
    pub(super) fn finish(&mut self, params: Vec<PatternId>, root: ExprId) -> Result<Body> {
        let error = self.recovery.take_error().or_else(|| self.settle().err());
        let refusal = error.map(|it| self.settle_refused(it)).transpose()?;
        let in_library = self.env.in_library();
        for (_, local) in self.locals.iter_mut() {
            local.ty = self.env.table.resolve(&local.ty);
        }
        for (_, expr) in self.exprs.iter_mut() {
            expr.ty = self.env.table.resolve(&expr.ty);
        }
        let types: Vec<_> = self.exprs.values().map(|expr| expr.ty.clone()).collect();
        for (_, expr) in self.exprs.iter_mut() {
            match &mut expr.kind {
                ExprKind::Literal(digits) => {
                    expr.kind = ExprKind::Number(literal(digits, expr.ty.as_scalar()))
                }
                ExprKind::Call((_, generics), _) | ExprKind::Constant((_, generics)) => {
                    generics
                        .iter_mut()
                        .for_each(|ty| *ty = self.env.table.resolve(ty));
                }
                ExprKind::Update {
                    place,
                    order: order @ EvaluationOrder::ValueFirst,
                    ..
                } if !in_library => {
                    let ty = &types[place.into_raw().into_u32() as usize];
                    if ty.as_scalar().is_some_and(|it| !it.is_primitive()) {
                        *order = EvaluationOrder::PlaceFirst;
                    } else if self
                        .env
                        .generics()
                        .iter()
                        .any(|generic| self.env.table.resolve(&generic.argument) == *ty)
                    {
                        *order = EvaluationOrder::Unknown;
                    }
                }
                _ => {}
            }
        }
        Ok(Body {
            exprs: mem::take(&mut self.exprs),
            patterns: mem::take(&mut self.patterns),
            locals: mem::take(&mut self.locals),
            params,
            root,
            refusal,
        })
    }

    /// Solves what is left of a body that has had no error, and leaves its notes.
    fn settle(&mut self) -> Result<()> {
        solve(&mut self.env)?;
        self.literals.apply_defaults(&mut self.env.table);
        solve_finally(&mut self.env)?;
        check_unsized_arguments(&self.env)?;
        if self.env.has_guessed_number {
            self.literals.force_none();
        }
        if !self.env.in_library() {
            self.literals
                .write_notes(&self.env.table, &mut self.env.program.notes);
        }
        Ok(())
    }

    /// Makes a body with this error fit to be lowered, and gives the error back. It fails if the
    /// body is not valid Rust, as any further error could then be false.
    fn settle_refused(&mut self, error: Error) -> Result<Error> {
        self.literals.note_indices(&mut self.env.program.notes);
        if error.ill_typed || self.env.in_library() {
            return Err(error);
        }
        self.literals.apply_defaults(&mut self.env.table);
        let table = &mut self.env.table;
        for expr in self.exprs.values_mut() {
            if let ExprKind::Call((_, arguments), _) | ExprKind::Constant((_, arguments)) =
                &expr.kind
            {
                for argument in arguments {
                    table.fill_open(argument, VariableKind::default_type);
                }
                if !arguments.iter().all(|it| table.is_known(it)) {
                    expr.kind = ExprKind::Unknown;
                }
            }
        }
        Ok(error)
    }
}

/// Rounds a literal once, to its final type. rustc reports one that is out of range.
fn literal(digits: &str, ty: Option<Scalar>) -> Number {
    match ty.unwrap_or(Scalar::I32) {
        Scalar::F32 => Number::float(
            Scalar::F32,
            digits.parse::<f32>().unwrap_or_default().into(),
        ),
        Scalar::F64 => Number::float(Scalar::F64, digits.parse().unwrap_or_default()),
        ty => Number::integer(ty, digits.parse().unwrap_or_default()),
    }
}
