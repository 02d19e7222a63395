//! Patterns.

use proc_macro2::Span;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::token::Comma;
use syn::{Ident, Pat};

use super::InferenceContext;
use super::data::Constructor;
use super::names::Named;
use crate::definition::refuse_cfg;
use crate::error::{Error, Result};
use crate::hir::{ExprId, ExprKind, Local, LocalId, Pattern, PatternId};
use crate::program::name_of;
use crate::ty::Type;

#[derive(Clone, Copy)]
struct Mode {
    refutable: bool,
    /// The pattern has looked through a reference, so its names bind references.
    by_reference: bool,
}

impl<'a> InferenceContext<'_, 'a> {
    pub(super) fn irrefutable(&mut self, pattern: &'a Pat, ty: &Type) -> Result<PatternId> {
        self.pattern(
            pattern,
            ty,
            Mode {
                refutable: false,
                by_reference: false,
            },
        )
    }

    pub(super) fn refutable(&mut self, pattern: &'a Pat, ty: &Type) -> Result<PatternId> {
        self.pattern(
            pattern,
            ty,
            Mode {
                refutable: true,
                by_reference: false,
            },
        )
    }

    fn pattern(&mut self, pattern: &'a Pat, ty: &Type, mode: Mode) -> Result<PatternId> {
        let mut target = self.table.shallow(ty);
        let mut inner = mode;
        while let Type::Ref(referent) = target {
            target = self.table.shallow(&referent);
            inner.by_reference = true;
        }
        let kind = match pattern {
            Pat::Paren(paren) => return self.pattern(&paren.pat, ty, mode),
            Pat::Wild(_) | Pat::Rest(_) => Pattern::Wildcard,
            Pat::Ident(name) => self.named_pattern(name, ty, &target, mode)?,
            Pat::Reference(reference) if !mode.by_reference => {
                let referent = self.fresh_type();
                self.unify(ty, &referent.clone().reference(), reference.and_token.span)?;
                Pattern::Deref(self.pattern(&reference.pat, &referent, mode)?)
            }
            Pat::Tuple(tuple) => {
                let parts = spread(&tuple.elems, target.fields().map_or(0, <[_]>::len));
                let fields: Vec<_> = parts.iter().map(|_| self.fresh_type()).collect();
                self.unify(&Type::Tuple(fields.clone().into()), &target, pattern.span())?;
                Pattern::Aggregate(self.parts(parts, &fields, inner)?)
            }
            Pat::TupleStruct(error)
                if error.path.is_ident("Err")
                    && let Some(none) = self.constructor(&target, Some("None")) =>
            {
                if !matches!(error.elems.first(), Some(Pat::Wild(_) | Pat::Rest(_))) {
                    return Err(Error::unsupported_syntax(
                        error,
                        "GPU code cannot look into an error; write `Err(_)`",
                    ));
                }
                self.record(none, Vec::new(), &target, inner, pattern.span())?
            }
            Pat::TupleStruct(tuple) => {
                let constructor = self.constructor_at(&tuple.path)?;
                let parts = spread(&tuple.elems, constructor.field_types.len());
                self.record(constructor, parts, &target, inner, pattern.span())?
            }
            Pat::Struct(record) => {
                let constructor = self.constructor_at(&record.path)?;
                let mut parts = vec![None; constructor.field_types.len()];
                for field in &record.fields {
                    refuse_cfg(&field.attrs)?;
                    parts[constructor.position(&field.member)?] = Some(&*field.pat);
                }
                self.record(constructor, parts, &target, inner, pattern.span())?
            }
            Pat::Slice(elements) => self.elements(elements, &target, inner)?,
            Pat::Lit(literal) => {
                let value = self.literal(&literal.lit, None, None)?;
                Pattern::Equal(self.coerce(value, &target)?)
            }
            Pat::Path(path) => {
                let named = self.path(path.qself.as_ref(), &path.path)?;
                let constant = self.constant_pattern(named, &target, path.span())?;
                constant.ok_or_else(|| Error::ill_typed(path.span(), "this is no constant"))?
            }
            Pat::Range(range) => {
                // rustc cannot confirm the types of its ends: that takes a call, which no pattern may hold.
                let literals = self.literals.count();
                let range = self.range(range, &target)?;
                self.literals.forget_since(literals);
                Pattern::Range(range)
            }
            Pat::Or(or) => {
                let visible = self.visible.len();
                let cases = or
                    .cases
                    .iter()
                    .map(|it| self.pattern(it, ty, mode))
                    .collect::<Result<_>>()?;
                if self.visible.len() > visible {
                    let message =
                        "in GPU code, alternatives cannot bind names; write an arm for each";
                    return Err(Error::unsupported_syntax(or, message));
                }
                Pattern::Or(cases)
            }
            _ => {
                let message = "GPU code cannot use this kind of pattern; test with `if`";
                return Err(Error::unsupported_syntax(pattern, message));
            }
        };
        Ok(self.patterns.alloc(kind))
    }

    fn parts(
        &mut self,
        parts: Vec<Option<&'a Pat>>,
        types: &[Type],
        mode: Mode,
    ) -> Result<Vec<PatternId>> {
        let parts = parts.into_iter().zip(types).map(|(part, ty)| match part {
            Some(part) => self.pattern(part, ty, mode),
            None => Ok(self.patterns.alloc(Pattern::Wildcard)),
        });
        parts.collect()
    }

    fn record(
        &mut self,
        constructor: Constructor,
        parts: Vec<Option<&'a Pat>>,
        target: &Type,
        mode: Mode,
        span: Span,
    ) -> Result<Pattern> {
        self.unify(&constructor.ty, target, span)?;
        let parts = self.parts(parts, &constructor.field_types, mode)?;
        Ok(match constructor.variant {
            Some(index) => Pattern::Variant(index, parts),
            None => Pattern::Aggregate(parts),
        })
    }

    /// The length is left for lowering to test: a reference that was inferred to lead to an array
    /// may, after a branch, lead to a slice.
    fn elements(
        &mut self,
        pattern: &'a syn::PatSlice,
        target: &Type,
        mode: Mode,
    ) -> Result<Pattern> {
        let rest = pattern.elems.iter().position(|part| match part {
            Pat::Ident(syn::PatIdent {
                subpat: Some((_, inner)),
                ..
            }) => matches!(**inner, Pat::Rest(_)),
            _ => matches!(part, Pat::Rest(_)),
        });
        let element = self.fresh_type();
        let len = self.fresh_type();
        self.unify(
            &Type::array(element.clone(), len.clone()),
            target,
            pattern.span(),
        )?;
        let count = pattern.elems.len() as u64;
        let rest_type = match (rest, self.table.shallow(&len)) {
            (Some(_), Type::Const(len)) => Type::array(
                element.clone(),
                Type::Const((len + 1).saturating_sub(count)),
            ),
            _ => Type::Slice(element.clone().into()),
        };
        if rest.is_none() {
            self.table.unify(&len, &Type::Const(count));
        }
        let parts = pattern.elems.iter().enumerate().map(|(position, part)| {
            let ty = if rest == Some(position) {
                &rest_type
            } else {
                &element
            };
            self.pattern(part, ty, mode)
        });
        let parts = parts.collect::<Result<_>>()?;
        Ok(Pattern::Elements { parts, rest })
    }

    /// `None` unless the name stands for a constant, or for a variant with no fields.
    fn constant_pattern(
        &mut self,
        named: Named,
        target: &Type,
        span: Span,
    ) -> Result<Option<Pattern>> {
        Ok(match named {
            Named::Value(value) if !matches!(self.exprs[value].kind, ExprKind::Local(_)) => {
                Some(Pattern::Equal(self.coerce(value, target)?))
            }
            Named::Constructor(unit) if matches!(unit.fields, syn::Fields::Unit) => {
                self.unify(&unit.ty, target, span)?;
                Some(unit.variant.map_or(Pattern::Wildcard, |index| {
                    Pattern::Variant(index, Vec::new())
                }))
            }
            _ => None,
        })
    }

    fn named_pattern(
        &mut self,
        pattern: &'a syn::PatIdent,
        ty: &Type,
        target: &Type,
        mode: Mode,
    ) -> Result<Pattern> {
        let ident = &pattern.ident;
        if pattern.by_ref.is_some() || (mode.by_reference && pattern.mutability.is_some()) {
            let message =
                "GPU code cannot bind like this; borrow with `&`, or copy with another `let`";
            return Err(Error::unsupported_syntax(pattern, message));
        }
        let name = name_of(ident);
        if mode.refutable && pattern.subpat.is_none() && pattern.mutability.is_none() {
            if let Some(named) = self.name(ident)?
                && let Some(pattern) = self.constant_pattern(named, target, ident.span())?
            {
                return Ok(pattern);
            }
            if name.starts_with(char::is_uppercase) {
                let message = format!(
                    "GPU code cannot see `{name}`; declare the constant inside the `#[gpu_kernel]` item"
                );
                return Err(Error::unsupported(ident.span(), message));
            }
            self.program.notes.bindings.insert(pattern);
        }
        let inner = pattern
            .subpat
            .as_ref()
            .map(|(_, it)| self.pattern(it, ty, mode))
            .transpose()?;
        let ty = if mode.by_reference {
            ty.clone().reference()
        } else {
            ty.clone()
        };
        Ok(Pattern::Bind(self.declare(ident, ty), inner))
    }

    /// Brings a variable into scope.
    pub(super) fn declare(&mut self, ident: &Ident, ty: Type) -> LocalId {
        let local = self.locals.alloc(Local { ty });
        self.visible.declare(ident, local, self.scope);
        local
    }

    /// A variable of our own: the pattern that binds it, and an expression that reads it.
    pub(super) fn unnamed_variable(&mut self, ty: &Type, span: Span) -> (PatternId, ExprId) {
        let local = self.locals.alloc(Local { ty: ty.clone() });
        let pattern = self.patterns.alloc(Pattern::Bind(local, None));
        (pattern, self.push(ExprKind::Local(local), ty.clone(), span))
    }

    /// Whether a value might match by more than one alternative. Different literals or variants cannot.
    pub(super) fn overlaps_itself(&self, id: PatternId) -> bool {
        match &self.patterns[id] {
            Pattern::Or(cases) => {
                let mut seen = std::collections::HashSet::new();
                !cases.iter().all(|&case| match &self.patterns[case] {
                    Pattern::Equal(value)
                        if let ExprKind::Literal(digits) = &self.exprs[*value].kind =>
                    {
                        seen.insert(digits.clone())
                    }
                    Pattern::Variant(index, _) => {
                        !self.overlaps_itself(case) && seen.insert(index.to_string())
                    }
                    _ => false,
                })
            }
            Pattern::Aggregate(parts)
            | Pattern::Variant(_, parts)
            | Pattern::Elements { parts, .. } => {
                parts.iter().any(|&part| self.overlaps_itself(part))
            }
            Pattern::Bind(_, Some(inner)) | Pattern::Deref(inner) => self.overlaps_itself(*inner),
            Pattern::Wildcard | Pattern::Bind(_, None) | Pattern::Equal(_) | Pattern::Range(_) => {
                false
            }
        }
    }
}

/// The parts of a pattern for `len` fields, with `None` for each that a `..` stands for.
fn spread(written: &Punctuated<Pat, Comma>, len: usize) -> Vec<Option<&Pat>> {
    let skipped = (len + 1).saturating_sub(written.len());
    let parts = written.iter().flat_map(|part| match part {
        Pat::Rest(_) => vec![None; skipped],
        _ => vec![Some(part)],
    });
    parts.collect()
}
