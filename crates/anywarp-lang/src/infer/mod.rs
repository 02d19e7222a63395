//! From syntax to the typed tree: resolves names and infers types in one walk, in rustc's order.
//!
//! rustc checks the same body, so this need not refuse all that is wrong. It must never give valid
//! Rust another meaning, and it leaves [`Notes`](crate::notes::Notes) by which rustc confirms that.

mod call;
mod closure;
mod control;
mod data;
mod expr;
mod generics;
mod macros;
mod names;
mod pattern;
mod resolutions;
mod table;
mod types;

use la_arena::Arena;
use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{FnArg, Ident};

pub(crate) use self::generics::Generic;
use self::table::{Kind, Table};
use crate::definition::{Syntax, refuse_cfg};
use crate::error::{Error, Result};
use crate::hir::{Body, Expr, ExprId, ExprKind, Local, LocalId, Order, Pattern, PatternId};
use crate::notes::Claim;
use crate::program::{Instance, ItemId, Program, Scope};
use crate::scalar::{Number, Scalar};
use crate::ty::Type;

/// Types one instance of a function or constant.
pub(crate) fn item(program: &mut Program, instance: &Instance) -> Result<Body> {
    let definition = program.item(instance.0);
    definition.refuse_cfg()?;
    let mut checker = Checker::inside(program, instance)?;
    checker.note_bounds(definition);
    match definition.syntax {
        Syntax::Function(signature, block) => {
            let (types, result) = checker.signature(signature)?;
            let mut params = Vec::new();
            for (input, ty) in signature.inputs.iter().zip(types) {
                params.push(match input {
                    FnArg::Typed(input) => {
                        refuse_cfg(&input.attrs)?;
                        checker.irrefutable(&input.pat, &ty)?
                    }
                    FnArg::Receiver(receiver) => {
                        let local = checker.declare(&receiver.self_token.into(), ty);
                        checker.patterns.alloc(Pattern::Bind(local, None))
                    }
                });
            }
            checker.enter_label(None, false, result.clone());
            let root = checker.block(block, None, Some(&result))?;
            checker.finish(params, root)
        }
        Syntax::Constant(ty, value) => {
            let ty = checker.ty(ty)?;
            let root = checker.coerced(value, &ty)?;
            checker.finish(Vec::new(), root)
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
    let mut checker = Checker::new(program, definition.scope, Vec::new());
    let mut check = || {
        let arguments = checker.generic_arguments(definition, None)?;
        checker.generics = checker.bind_generics(definition, &arguments)?;
        checker.signature(signature)
    };
    check().is_ok()
}

/// Evaluates an integer of an instance's attribute, where its const generics are in scope.
pub(crate) fn option<'a>(
    program: &mut Program<'a>,
    instance: &Instance,
    expr: &'a syn::Expr,
) -> Result<u64> {
    Checker::inside(program, instance)?.evaluate(expr, None)
}

/// The generic arguments that a kernel's attribute lists, and its parameters' types under them.
pub(crate) fn instance<'a>(
    program: &mut Program<'a>,
    id: ItemId,
    signature: &'a syn::Signature,
    listed: Option<&'a syn::AngleBracketedGenericArguments>,
) -> Result<(Vec<Generic>, Vec<Type>)> {
    let definition = program.item(id);
    let mut checker = Checker::new(program, definition.scope, Vec::new());
    let arguments = checker.generic_arguments(definition, listed)?;
    if arguments.iter().any(|it| matches!(it, Type::Variable(_))) {
        return Err(Error::unsupported_syntax(
            listed,
            "give every generic argument",
        ));
    }
    checker.generics = checker.bind_generics(definition, &arguments)?;
    let (params, _) = checker.signature(signature)?;
    Ok((checker.generics, params))
}

struct Checker<'p, 'a> {
    program: &'p mut Program<'a>,
    scope: Scope,
    /// The name of the function or constant whose code this is.
    item: Option<&'a Ident>,
    generics: Vec<Generic>,
    /// How many types are being worked out, each inside the last.
    depth: usize,
    table: Table,
    exprs: Arena<Expr>,
    patterns: Arena<Pattern>,
    locals: Arena<Local>,
    /// The variables in scope, innermost last.
    visible: Vec<Visible>,
    labels: Vec<control::LabelScope>,
    /// Literals without a suffix, and whether their own statement settled their type.
    literals: Vec<(*const syn::Expr, Type, Option<bool>)>,
    indices: Vec<(*const syn::Expr, Type)>,
    /// Types that are negated or tested for a negative sign, and so cannot be meant as `usize`.
    signed: Vec<Type>,
    /// A method was called on a literal of unknown type. A suffix would hide that from rustc.
    ambiguous_receiver: bool,
}

struct Visible {
    name: String,
    ident: Ident,
    local: LocalId,
    scope: Scope,
}

impl<'p, 'a> Checker<'p, 'a> {
    fn new(program: &'p mut Program<'a>, scope: Scope, generics: Vec<Generic>) -> Self {
        Self {
            program,
            scope,
            item: None,
            generics,
            depth: 0,
            table: Table::default(),
            exprs: Arena::new(),
            patterns: Arena::new(),
            locals: Arena::new(),
            visible: Vec::new(),
            labels: Vec::new(),
            literals: Vec::new(),
            indices: Vec::new(),
            signed: Vec::new(),
            ambiguous_receiver: false,
        }
    }

    /// A checker for the code of one instance.
    fn inside(program: &'p mut Program<'a>, (id, arguments): &Instance) -> Result<Self> {
        let definition = program.item(*id);
        let mut checker = Self::new(program, definition.scope, Vec::new());
        checker.item = Some(definition.name);
        checker.generics = checker.bind_generics(definition, arguments)?;
        Ok(checker)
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

    fn any(&mut self) -> Type {
        self.table.fresh(Kind::Any)
    }

    fn unify(&mut self, found: &Type, expected: &Type, span: Span) -> Result<()> {
        if self.table.unify(found, expected) {
            return Ok(());
        }
        let (found, expected) = (self.table.resolve(found), self.table.resolve(expected));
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
            id = self.peel(id);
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
    fn peel(&mut self, mut id: ExprId) -> ExprId {
        while let Type::Ref(target) = self.type_of(id) {
            id = self.push(ExprKind::Deref(id), (*target).clone(), self.span_of(id));
        }
        id
    }

    /// Evaluates a constant integer or `bool`, such as an array's length.
    fn evaluate(&mut self, expr: &'a syn::Expr, ty: Option<Scalar>) -> Result<u64> {
        let (scope, mut generics) = (self.scope, self.generics.clone());
        for generic in &mut generics {
            generic.argument = self.table.resolve(&generic.argument);
        }
        let span = expr.span();
        let item = self.item;
        self.program.nested(span, |program| {
            let mut checker = Checker::new(program, scope, generics);
            checker.item = item;
            let ty = ty.map_or_else(|| checker.table.fresh(Kind::Integer), Type::from);
            let root = checker.coerced(expr, &ty)?;
            // Unconfirmed: a cast or a type's own arguments leave nothing to infer.
            checker.literals.clear();
            let body = checker.finish(Vec::new(), root)?;
            crate::lower::constant(program, body, span)
        })
    }

    /// Notes which literals have found their type since there were `count` of them.
    fn end_statement(&mut self, count: usize) {
        for (_, ty, settled) in &mut self.literals[count..] {
            settled.get_or_insert(self.table.kind(ty).is_none());
        }
    }

    fn finish(mut self, params: Vec<PatternId>, root: ExprId) -> Result<Body> {
        self.end_statement(0);
        for ty in &self.signed {
            self.table.default_integer(ty, Scalar::I32);
        }
        for (_, ty) in &self.indices {
            self.table.default_integer(ty, Scalar::Usize);
        }
        let in_library = self.in_library();
        if !in_library {
            self.leave_notes();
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
                    order: order @ Order::ValueFirst,
                    ..
                } if !in_library => {
                    let ty = &types[place.into_raw().into_u32() as usize];
                    if ty.as_scalar().is_some_and(Scalar::is_half) {
                        *order = Order::PlaceFirst;
                    } else if self.generics.iter().any(|generic| generic.argument == *ty) {
                        *order = Order::Unknown;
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

    fn leave_notes(&mut self) {
        let notes = &mut self.program.notes;
        for (syntax, ty, settled) in &self.literals {
            let Some(scalar) = self.table.resolve(ty).as_scalar() else {
                continue;
            };
            let forced = *settled == Some(true) && !self.ambiguous_receiver;
            let claim = if forced {
                Claim::Forced(scalar)
            } else {
                Claim::Inferred(scalar)
            };
            notes.claims.insert(*syntax, claim);
        }
        for (syntax, ty) in &self.indices {
            *notes.plain_indices.entry(*syntax).or_insert(true) &=
                self.table.resolve(ty) == Type::USIZE;
        }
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
