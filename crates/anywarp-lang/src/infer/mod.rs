//! From syntax to the typed tree: resolves names and infers types in one walk, in rustc's order.
//!
//! rustc checks the same body, so this need not refuse all that is wrong. Mutability and lifetimes,
//! for example, are left to it. But valid Rust must never get another meaning here. Where code that
//! a macro cannot see might change the meaning, inference writes down what it assumed, in
//! [`Notes`](crate::notes::Notes), and `expand` has rustc confirm each note.
//!
//! A generic function is typed once for each list of arguments, as a C++ template is. So every type
//! is concrete by the end of a body, and there is no trait solver.
//!
//! # Example
//!
//! ```text
//! fn scale(x: &mut [f32]) {
//!     let factor = 2.0;
//!     let i = 3;
//!     x[i] *= factor;
//! }
//! ```
//!
//! 1. `2.0` gets a type variable that only a float can fill, and `3` one that only an integer can.
//!    Each `let` ends with its variable still open.
//! 2. `x[i]` takes an index of any integer type, so it only records that `i` was used as one.
//! 3. `*=` unifies the type of `factor` with `f32`.
//! 4. When the body ends, an open integer that was used as an index becomes a `usize`. Any other
//!    takes Rust's default. Each literal is then rounded once, to its final type.
//! 5. The notes say that `2.0` was taken as an `f32` and `3` as a `usize`. If rustc found other
//!    types, the build would fail.
//!
//! # The parts
//!
//! | part | owns |
//! |---|---|
//! | [`TypeTable`] | the type variables, and what each is bound to |
//! | [`VisibleVariables`], [`LabelStack`] | the names that are in scope within the body |
//! | [`LiteralTypes`] | the literals without a suffix, until they have types |
//! | [`Program`] | the items, the bodies typed so far, and the notes |
//!
//! The other files are the walk itself, as methods of [`InferenceContext`], with one file for each
//! kind of syntax. It starts at [`item`], and goes on in `control` for blocks and `expr` for the rest.

mod call;
mod closure;
mod control;
mod data;
mod expr;
mod generics;
mod index;
mod literals;
mod macros;
mod names;
mod pattern;
mod resolutions;
mod scopes;
mod table;
mod types;

use la_arena::Arena;
use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{FnArg, Ident};

pub(crate) use self::generics::Generic;
use self::literals::{LiteralCount, LiteralTypes};
use self::scopes::{LabelStack, VisibleVariables};
use self::table::{TypeTable, VariableKind};
use crate::definition::{Syntax, refuse_cfg};
use crate::error::{Error, Result};
use crate::hir::{Body, EvaluationOrder, Expr, ExprId, ExprKind, Local, Pattern, PatternId};

use crate::program::{Instance, ItemId, Program, Scope};
use crate::scalar::{Number, Scalar};
use crate::ty::Type;

/// Types one instance of a function or constant.
pub(crate) fn item(program: &mut Program, instance: &Instance) -> Result<Body> {
    let definition = program.item(instance.0);
    definition.refuse_cfg()?;
    let mut context = InferenceContext::inside(program, instance)?;
    context.note_bounds(definition);
    match definition.syntax {
        Syntax::Function(signature, block) => {
            let (types, result) = context.signature(signature)?;
            let mut params = Vec::new();
            for (input, ty) in signature.inputs.iter().zip(types) {
                params.push(match input {
                    FnArg::Typed(input) => {
                        refuse_cfg(&input.attrs)?;
                        context.irrefutable(&input.pat, &ty)?
                    }
                    FnArg::Receiver(receiver) => {
                        let local = context.declare(&receiver.self_token.into(), ty);
                        context.patterns.alloc(Pattern::Bind(local, None))
                    }
                });
            }
            context.labels.enter_block(None, result.clone());
            let root = context.block(block, None, Some(&result))?;
            context.finish(params, root)
        }
        Syntax::Constant(ty, value) => {
            let ty = context.ty(ty)?;
            let root = context.coerced(value, &ty)?;
            context.finish(Vec::new(), root)
        }
        _ => Err(Error::ill_typed(definition.name.span(), "this has no body")),
    }
}

/// Whether GPU code has the types and bounds of a generic function's signature.
pub(crate) fn knows_signature<'a>(
    program: &mut Program<'a>,
    id: ItemId,
    signature: &'a syn::Signature,
) -> bool {
    let definition = program.item(id);
    let mut context = InferenceContext::new(program, definition.scope, Vec::new());
    let mut check = || {
        let arguments = context.generic_arguments(definition, None)?;
        context.generics = context.bind_generics(definition, &arguments)?;
        context.signature(signature)
    };
    check().is_ok()
}

/// Evaluates an integer of an instance's attribute, where its const generics are in scope.
pub(crate) fn option<'a>(
    program: &mut Program<'a>,
    instance: &Instance,
    expr: &'a syn::Expr,
) -> Result<u64> {
    InferenceContext::inside(program, instance)?.evaluate(expr, None)
}

/// The generic arguments that a kernel's attribute lists, and its parameters' types under them.
pub(crate) fn instance<'a>(
    program: &mut Program<'a>,
    id: ItemId,
    signature: &'a syn::Signature,
    listed: Option<&'a syn::AngleBracketedGenericArguments>,
) -> Result<(Vec<Generic>, Vec<Type>)> {
    let definition = program.item(id);
    let mut context = InferenceContext::new(program, definition.scope, Vec::new());
    let arguments = context.generic_arguments(definition, listed)?;
    if arguments.iter().any(|it| matches!(it, Type::Variable(_))) {
        return Err(Error::unsupported_syntax(
            listed,
            "give every generic argument",
        ));
    }
    context.generics = context.bind_generics(definition, &arguments)?;
    let (params, _) = context.signature(signature)?;
    Ok((context.generics, params))
}

/// The state while one body is typed.
struct InferenceContext<'p, 'a> {
    program: &'p mut Program<'a>,
    scope: Scope,
    /// The name of the function or constant whose code this is.
    item: Option<&'a Ident>,
    generics: Vec<Generic>,
    /// How many types are being worked out, each inside the last.
    depth: usize,
    table: TypeTable,
    exprs: Arena<Expr>,
    patterns: Arena<Pattern>,
    locals: Arena<Local>,
    visible: VisibleVariables,
    labels: LabelStack,
    literals: LiteralTypes,
}

impl<'p, 'a> InferenceContext<'p, 'a> {
    fn new(program: &'p mut Program<'a>, scope: Scope, generics: Vec<Generic>) -> Self {
        Self {
            program,
            scope,
            item: None,
            generics,
            depth: 0,
            table: TypeTable::default(),
            exprs: Arena::new(),
            patterns: Arena::new(),
            locals: Arena::new(),
            visible: VisibleVariables::default(),
            labels: LabelStack::default(),
            literals: LiteralTypes::default(),
        }
    }

    /// A context for the code of one instance.
    fn inside(program: &'p mut Program<'a>, (id, arguments): &Instance) -> Result<Self> {
        let definition = program.item(*id);
        let mut context = Self::new(program, definition.scope, Vec::new());
        context.item = Some(definition.name);
        context.generics = context.bind_generics(definition, arguments)?;
        Ok(context)
    }

    fn in_library(&self) -> bool {
        matches!(self.scope, Scope::Library(_))
    }

    fn push(&mut self, kind: ExprKind, ty: Type, span: Span) -> ExprId {
        let site = (!self.in_library()).then(|| span.into());
        self.exprs.alloc(Expr { kind, ty, site })
    }

    fn type_of(&self, expr: ExprId) -> Type {
        self.table.shallow(&self.exprs[expr].ty)
    }

    fn span_of(&self, expr: ExprId) -> Span {
        self.exprs[expr]
            .site
            .map_or_else(Span::call_site, |site| site.span)
    }

    fn fresh_type(&mut self) -> Type {
        self.table.fresh(VariableKind::Any)
    }

    fn unify(&mut self, found: &Type, expected: &Type, span: Span) -> Result<()> {
        if self.table.unify(found, expected) {
            return Ok(());
        }
        let found = self.table.resolve(found);
        let expected = self.table.resolve(expected);
        Err(Error::ill_typed(
            span,
            format!("expected `{expected}`, found `{found}`; add a cast or a type"),
        ))
    }

    /// Types `expr` where Rust coerces it to `expected`.
    fn coerced(&mut self, expr: &'a syn::Expr, expected: &Type) -> Result<ExprId> {
        let id = self.expecting(expr, expected)?;
        self.coerce(id, expected)
    }

    /// Types `expr`, and tells a closure in it what it takes.
    fn expecting(&mut self, expr: &'a syn::Expr, expected: &Type) -> Result<ExprId> {
        match (expr, self.table.shallow(expected)) {
            (syn::Expr::Closure(closure), _) if closure.attrs.is_empty() => {
                self.closure(closure, Some(expected))
            }
            (syn::Expr::Reference(reference), Type::Ref(target)) if reference.attrs.is_empty() => {
                let place = self.expecting(&reference.expr, &target)?;
                Ok(self.borrow(place, reference.mutability.is_some()))
            }
            _ => self.expr(expr),
        }
    }

    fn optional(&mut self, expr: Option<&'a syn::Expr>, expected: &Type) -> Result<Option<ExprId>> {
        expr.map(|expr| self.coerced(expr, expected)).transpose()
    }

    fn coerce(&mut self, mut id: ExprId, expected: &Type) -> Result<ExprId> {
        let span = self.span_of(id);
        // A reference to a closure is one too.
        if let Type::Function(..) = self.table.shallow(expected) {
            id = self.autoderef(id);
        }
        while let (Type::Ref(found), Type::Ref(wanted)) =
            (self.type_of(id), self.table.shallow(expected))
            && matches!(self.table.shallow(&found), Type::Ref(_))
            && !matches!(
                self.table.shallow(&wanted),
                Type::Ref(_) | Type::Variable(_)
            )
        {
            id = self.push(ExprKind::Deref(id), (*found).clone(), span);
        }
        self.unify(&self.type_of(id), expected, span)?;
        Ok(id)
    }

    /// Dereferences `id` until it is no reference.
    fn autoderef(&mut self, mut id: ExprId) -> ExprId {
        while let Type::Ref(target) = self.type_of(id) {
            id = self.push(ExprKind::Deref(id), (*target).clone(), self.span_of(id));
        }
        id
    }

    /// Evaluates a constant integer or `bool`, such as an array's length.
    fn evaluate(&mut self, expr: &'a syn::Expr, ty: Option<Scalar>) -> Result<u64> {
        let scope = self.scope;
        let mut generics = self.generics.clone();
        for generic in &mut generics {
            generic.argument = self.table.resolve(&generic.argument);
        }
        let span = expr.span();
        let item = self.item;
        self.program.nested(span, |program| {
            let mut context = InferenceContext::new(program, scope, generics);
            context.item = item;
            let ty = ty.map_or_else(|| context.table.fresh(VariableKind::Integer), Type::from);
            let root = context.coerced(expr, &ty)?;
            // rustc need not confirm these literals: their types cannot depend on other code.
            context.literals.forget_since(LiteralCount::default());
            let body = context.finish(Vec::new(), root)?;
            crate::lower::constant(program, body, span)
        })
    }

    fn finish(mut self, params: Vec<PatternId>, root: ExprId) -> Result<Body> {
        self.literals.apply_defaults(&mut self.table);
        let in_library = self.in_library();
        if !in_library {
            self.literals
                .write_notes(&self.table, &mut self.program.notes);
        }
        for (_, local) in self.locals.iter_mut() {
            local.ty = self.table.resolve(&local.ty);
        }
        for (_, expr) in self.exprs.iter_mut() {
            expr.ty = self.table.resolve(&expr.ty);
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
                        .for_each(|ty| *ty = self.table.resolve(ty));
                }
                ExprKind::Update {
                    place,
                    order: order @ EvaluationOrder::ValueFirst,
                    ..
                } if !in_library => {
                    let ty = &types[place.into_raw().into_u32() as usize];
                    if ty.as_scalar().is_some_and(Scalar::is_half) {
                        *order = EvaluationOrder::PlaceFirst;
                    } else if self.generics.iter().any(|generic| generic.argument == *ty) {
                        *order = EvaluationOrder::Unknown;
                    }
                }
                _ => {}
            }
        }
        Ok(Body {
            exprs: self.exprs,
            patterns: self.patterns,
            locals: self.locals,
            params,
            root,
        })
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
