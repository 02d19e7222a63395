//! The bounds that calls must meet, and the associated types that are not known yet.
//!
//! In `fn dot<W: Weight>(w: &[W]) -> W::Sum`, the result's type is known only once the argument has
//! said what `W` is. So `W::Sum` becomes a variable, with an obligation that gives it its value.
//! Obligations are tried again after each expression. As in rustc, one that only a single `impl`
//! can meet also settles the types that were open in it.

use std::mem;

use proc_macro2::Span;

use super::assumptions::{assumed_type, bounds_on};
use super::bounds::{Bound, TraitRef, declared_type, with_supertraits};
use super::environment::TypeEnvironment;
use super::generics::Generics;
use super::impls::{apply_impl, describe, implemented_type, matching_impls, missing_impl};
use super::table::VariableKind;
use crate::error::{Error, Result};
use crate::program::MAX_DEPTH;
use crate::ty::Type;

/// An associated type, such as `<W as Weight>::Sum`. The trait is the one that declares it.
#[derive(Clone)]
pub(super) struct Projection {
    pub(super) trait_ref: TraitRef,
    pub(super) name: String,
}

pub(super) struct Obligation {
    trait_ref: TraitRef,
    /// The name of an associated type, and the type that it must be.
    associated: Option<(String, Type)>,
    span: Span,
}

/// Demands that the bounds of a definition hold where it is used.
pub(super) fn require_bounds(
    env: &mut TypeEnvironment,
    generics: &Generics,
    span: Span,
) -> Result<()> {
    for bound in &generics.bounds {
        env.obligations.push(Obligation {
            trait_ref: bound.trait_ref.clone(),
            associated: None,
            span,
        });
        for (name, ty) in &bound.bindings {
            if let Some(projection) = find_projection(env, bound.clone(), name)? {
                let projected = project(env, projection, span);
                env.unify(&projected, ty, span)?;
            }
        }
    }
    Ok(())
}

/// The associated type of this name in the bound's trait, or in one of its supertraits.
pub(super) fn find_projection(
    env: &mut TypeEnvironment,
    bound: Bound,
    name: &str,
) -> Result<Option<Projection>> {
    let declares_it = |env: &TypeEnvironment, it: &Bound| {
        declared_type(env.program.item(it.trait_ref.item), name).is_some()
    };
    // A supertrait's arguments can mention the trait's own types, so those are tried first.
    let found = if declares_it(env, &bound) {
        Some(bound)
    } else {
        let all = with_supertraits(env, bound)?;
        all.into_iter().find(|it| declares_it(env, it))
    };
    Ok(found.map(|bound| Projection {
        trait_ref: bound.trait_ref,
        name: name.to_owned(),
    }))
}

/// A variable that will become the associated type.
pub(super) fn project(env: &mut TypeEnvironment, projection: Projection, span: Span) -> Type {
    let ty = env.fresh_type();
    env.obligations.push(Obligation {
        trait_ref: projection.trait_ref,
        associated: Some((projection.name, ty.clone())),
        span,
    });
    ty
}

/// Meets the obligations that can be met with what is known so far.
pub(super) fn solve(env: &mut TypeEnvironment) -> Result<()> {
    for _ in 0..MAX_DEPTH {
        let mut has_progressed = false;
        for obligation in mem::take(&mut env.obligations) {
            if try_to_meet(env, &obligation)? {
                has_progressed = true;
            } else {
                env.obligations.push(obligation);
            }
        }
        if !has_progressed || env.obligations.is_empty() {
            return Ok(());
        }
    }
    let span = env.obligations[0].span;
    Err(Error::ill_typed(span, "this bound depends on itself"))
}

/// Meets all that remain, with Rust's defaults for the numbers that are still open.
pub(super) fn solve_finally(env: &mut TypeEnvironment) -> Result<()> {
    solve(env)?;
    for obligation in &env.obligations {
        for argument in &obligation.trait_ref.arguments {
            env.table.fill_open(argument, VariableKind::default_type);
        }
    }
    solve(env)?;
    // One with no associated type matters only if a call needs its `impl`, which then says so.
    match env.obligations.iter().find(|it| it.associated.is_some()) {
        Some(Obligation {
            trait_ref, span, ..
        }) => {
            let wanted = describe(env, trait_ref);
            let message = format!("GPU code cannot choose an `{wanted}`; write out the types");
            Err(Error::unsupported(*span, message))
        }
        None => Ok(()),
    }
}

/// Returns false if too little is known yet.
fn try_to_meet(env: &mut TypeEnvironment, obligation: &Obligation) -> Result<bool> {
    let Obligation {
        trait_ref,
        associated,
        span,
    } = obligation;
    if env.table.kind(trait_ref.self_type()) == Some(VariableKind::Any) {
        return Ok(false);
    }
    let assumed = matching_assumptions(env, trait_ref);
    if let Some((first, others)) = assumed.split_first() {
        let wanted = env.resolve_trait(first);
        if others.iter().any(|it| env.resolve_trait(it) != wanted) {
            return Ok(false);
        }
        env.table.unify_all(&trait_ref.arguments, &first.arguments);
        if let Some((name, ty)) = associated {
            let projection = Projection {
                trait_ref: first.clone(),
                name: name.clone(),
            };
            let found = assumed_type(env, &projection, *span)?;
            env.unify(&found, ty, *span)?;
        }
        return Ok(true);
    }
    match (matching_impls(env, trait_ref).as_slice(), associated) {
        ([], _) => return Err(missing_impl(env, trait_ref, *span)),
        ([only], None) => drop(apply_impl(env, only.id, trait_ref, *span)?),
        ([_], Some((name, ty))) => {
            let found = implemented_type(env, trait_ref, name, *span)?;
            env.unify(&found, ty, *span)?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// The bounds in scope that could be this one.
pub(super) fn matching_assumptions(env: &mut TypeEnvironment, wanted: &TraitRef) -> Vec<TraitRef> {
    let mut assumed = bounds_on(env, wanted.self_type());
    assumed.retain(|it| {
        it.item == wanted.item
            && env.probe(|env| env.table.unify_all(&it.arguments, &wanted.arguments))
    });
    assumed
}
