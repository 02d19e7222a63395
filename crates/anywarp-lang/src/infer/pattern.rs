//! Patterns.

use proc_macro2::Span;
use syn::Pat;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::token::Comma;

use super::call::infer_range;
use super::coercion::coerce;
use super::context::InferenceContext;
use super::data::{Constructor, constructor_at};
use super::expr::infer_literal;
use super::names::{Named, resolve_name, resolve_path};
use crate::definition::refuse_cfg;
use crate::error::{Error, Result};
use crate::hir::{ExprKind, Pattern, PatternId};
use crate::syntax::name_of;
use crate::ty::Type;

#[derive(Clone, Copy)]
struct Mode {
    refutable: bool,
    /// The pattern has looked through a reference, so its names bind references.
    by_reference: bool,
}

impl Mode {
    const IRREFUTABLE: Self = Self {
        refutable: false,
        by_reference: false,
    };
    const REFUTABLE: Self = Self {
        refutable: true,
        by_reference: false,
    };
}

pub(super) fn infer_irrefutable<'a>(
    context: &mut InferenceContext<'_, 'a>,
    pattern: &'a Pat,
    ty: &Type,
) -> Result<PatternId> {
    infer_pattern(context, pattern, ty, Mode::IRREFUTABLE)
}

pub(super) fn infer_refutable<'a>(
    context: &mut InferenceContext<'_, 'a>,
    pattern: &'a Pat,
    ty: &Type,
) -> Result<PatternId> {
    infer_pattern(context, pattern, ty, Mode::REFUTABLE)
}

fn infer_pattern<'a>(
    context: &mut InferenceContext<'_, 'a>,
    pattern: &'a Pat,
    ty: &Type,
    mode: Mode,
) -> Result<PatternId> {
    let mut target = context.env.table.shallow(ty);
    let mut inner = mode;
    while let Type::Ref(referent) = target {
        target = context.env.table.shallow(&referent);
        inner.by_reference = true;
    }
    let kind = match pattern {
        Pat::Paren(paren) => return infer_pattern(context, &paren.pat, ty, mode),
        Pat::Wild(_) | Pat::Rest(_) => Pattern::Wildcard,
        Pat::Ident(name) => named_pattern(context, name, ty, &target, mode)?,
        Pat::Reference(reference) if !mode.by_reference => {
            let referent = context.fresh_type();
            context.unify(ty, &referent.clone().reference(), reference.and_token.span)?;
            Pattern::Deref(infer_pattern(context, &reference.pat, &referent, mode)?)
        }
        Pat::Tuple(tuple) => {
            let parts = spread(&tuple.elems, target.fields().map_or(0, <[_]>::len));
            let fields: Vec<_> = parts.iter().map(|_| context.fresh_type()).collect();
            context.unify(&Type::Tuple(fields.clone().into()), &target, pattern.span())?;
            Pattern::Aggregate(infer_parts(context, parts, &fields, inner)?)
        }
        Pat::TupleStruct(tuple) => {
            let constructor = constructor_at(context, &tuple.path)?;
            let parts = spread(&tuple.elems, constructor.field_types.len());
            record_pattern(context, constructor, parts, &target, inner, pattern.span())?
        }
        Pat::Struct(record) => {
            let constructor = constructor_at(context, &record.path)?;
            let mut parts = vec![None; constructor.field_types.len()];
            for field in &record.fields {
                refuse_cfg(&field.attrs)?;
                parts[constructor.position(&field.member)?] = Some(&*field.pat);
            }
            record_pattern(context, constructor, parts, &target, inner, pattern.span())?
        }
        Pat::Slice(elements) => slice_pattern(context, elements, &target, inner)?,
        Pat::Lit(literal) => {
            let value = infer_literal(context, &literal.lit, None, None)?;
            Pattern::Equal(coerce(context, value, &target)?)
        }
        Pat::Path(path) => {
            let named = resolve_path(context, path.qself.as_ref(), &path.path)?;
            let constant = constant_pattern(context, named, &target, path.span())?;
            constant.ok_or_else(|| Error::ill_typed(path.span(), "this is no constant"))?
        }
        Pat::Range(range) => {
            // rustc cannot confirm the types of its ends: that takes a call, which no pattern may hold.
            let literals = context.literals.count();
            let range = infer_range(context, range, &target)?;
            context.literals.forget_since(literals);
            Pattern::Range(range)
        }
        Pat::Or(or) => {
            let visible = context.visible().len();
            let cases = or
                .cases
                .iter()
                .map(|it| infer_pattern(context, it, ty, mode))
                .collect::<Result<_>>()?;
            if context.visible().len() > visible {
                let message = "in GPU code, alternatives cannot bind names; write an arm for each";
                return Err(Error::unsupported_syntax(or, message));
            }
            Pattern::Or(cases)
        }
        _ => {
            let message = "GPU code cannot use this kind of pattern; test with `if`";
            return Err(Error::unsupported_syntax(pattern, message));
        }
    };
    Ok(context.push_pattern(kind))
}

fn infer_parts<'a>(
    context: &mut InferenceContext<'_, 'a>,
    parts: Vec<Option<&'a Pat>>,
    types: &[Type],
    mode: Mode,
) -> Result<Vec<PatternId>> {
    let parts = parts.into_iter().zip(types).map(|(part, ty)| match part {
        Some(part) => infer_pattern(context, part, ty, mode),
        None => Ok(context.push_pattern(Pattern::Wildcard)),
    });
    parts.collect()
}

fn record_pattern<'a>(
    context: &mut InferenceContext<'_, 'a>,
    constructor: Constructor,
    parts: Vec<Option<&'a Pat>>,
    target: &Type,
    mode: Mode,
    span: Span,
) -> Result<Pattern> {
    context.unify(&constructor.ty, target, span)?;
    let parts = infer_parts(context, parts, &constructor.field_types, mode)?;
    Ok(match constructor.variant {
        Some(index) => Pattern::Variant(index, parts),
        None => Pattern::Aggregate(parts),
    })
}

/// The length is left for lowering to test: a reference that was inferred to lead to an array
/// may, after a branch, lead to a slice.
fn slice_pattern<'a>(
    context: &mut InferenceContext<'_, 'a>,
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
    let element = context.fresh_type();
    let len = context.fresh_type();
    context.unify(
        &Type::array(element.clone(), len.clone()),
        target,
        pattern.span(),
    )?;
    let count = pattern.elems.len() as u64;
    let rest_type = match (rest, context.env.table.shallow(&len)) {
        (Some(_), Type::Const(len)) => Type::array(
            element.clone(),
            Type::Const((len + 1).saturating_sub(count)),
        ),
        _ => Type::Slice(element.clone().into()),
    };
    if rest.is_none() {
        context.env.table.unify(&len, &Type::Const(count));
    }
    let parts = pattern.elems.iter().enumerate().map(|(position, part)| {
        let ty = if rest == Some(position) {
            &rest_type
        } else {
            &element
        };
        infer_pattern(context, part, ty, mode)
    });
    let parts = parts.collect::<Result<_>>()?;
    Ok(Pattern::Elements { parts, rest })
}

/// `None` unless the name stands for a constant, or for a variant with no fields.
fn constant_pattern(
    context: &mut InferenceContext,
    named: Named,
    target: &Type,
    span: Span,
) -> Result<Option<Pattern>> {
    Ok(match named {
        Named::Value(value) if !matches!(context.kind_of(value), ExprKind::Local(_)) => {
            Some(Pattern::Equal(coerce(context, value, target)?))
        }
        Named::Constructor(unit) if matches!(unit.fields, syn::Fields::Unit) => {
            context.unify(&unit.ty, target, span)?;
            Some(unit.variant.map_or(Pattern::Wildcard, |index| {
                Pattern::Variant(index, Vec::new())
            }))
        }
        _ => None,
    })
}

fn named_pattern<'a>(
    context: &mut InferenceContext<'_, 'a>,
    pattern: &'a syn::PatIdent,
    ty: &Type,
    target: &Type,
    mode: Mode,
) -> Result<Pattern> {
    let ident = &pattern.ident;
    if pattern.by_ref.is_some() || (mode.by_reference && pattern.mutability.is_some()) {
        let message = "GPU code cannot bind like this; borrow with `&`, or copy with another `let`";
        return Err(Error::unsupported_syntax(pattern, message));
    }
    let name = name_of(ident);
    if mode.refutable && pattern.subpat.is_none() && pattern.mutability.is_none() {
        if let Some(named) = resolve_name(context, ident)?
            && let Some(pattern) = constant_pattern(context, named, target, ident.span())?
        {
            return Ok(pattern);
        }
        if name.starts_with(char::is_uppercase) {
            let message = format!("GPU code cannot see `{name}`; put `#[gpu]` on its definition");
            return Err(Error::unsupported(ident.span(), message));
        }
        context.env.program.notes.bindings.insert(pattern);
    }
    let inner = pattern
        .subpat
        .as_ref()
        .map(|(_, it)| infer_pattern(context, it, ty, mode))
        .transpose()?;
    let ty = if mode.by_reference {
        ty.clone().reference()
    } else {
        ty.clone()
    };
    Ok(Pattern::Bind(context.declare(ident, ty), inner))
}

/// Whether a value might match by more than one alternative. Different literals or variants cannot.
pub(super) fn overlaps_itself(context: &InferenceContext, id: PatternId) -> bool {
    match context.pattern_at(id) {
        Pattern::Or(cases) => {
            let mut seen = std::collections::HashSet::new();
            !cases.iter().all(|&case| match context.pattern_at(case) {
                Pattern::Equal(value)
                    if let ExprKind::Literal(digits) = context.kind_of(*value) =>
                {
                    seen.insert(digits.clone())
                }
                Pattern::Variant(index, _) => {
                    !overlaps_itself(context, case) && seen.insert(index.to_string())
                }
                _ => false,
            })
        }
        Pattern::Aggregate(parts)
        | Pattern::Variant(_, parts)
        | Pattern::Elements { parts, .. } => {
            parts.iter().any(|&part| overlaps_itself(context, part))
        }
        Pattern::Bind(_, Some(inner)) | Pattern::Deref(inner) => overlaps_itself(context, *inner),
        Pattern::Wildcard | Pattern::Bind(_, None) | Pattern::Equal(_) | Pattern::Range(_) => false,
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
