//! The choice of an `impl` for a trait of the user's.
//!
//! A body calls the trait's member, and the `impl` is chosen when lowering gets there and every type
//! is known. Some `impl`s may be out of our sight. But Rust lets no two overlap, so one that fits and
//! whose own bounds hold is the one that rustc chooses. That needs an exact fit. A [`Type`] does not
//! say whether a reference is mutable, so an `impl` with a reference in its header is refused.

use proc_macro2::Span;
use syn::{ImplItem, ItemImpl};

use super::bounds::{TraitRef, may_be_unsized, note_bounds, predicates};
use super::conversions::select_conversion;
use super::environment::TypeEnvironment;
use super::generics::{Generic, Generics, bind_generics, generic_arguments};
use super::obligations::{matching_assumptions, require_bounds, solve_finally};
use super::references::is_written_with_reference;
use super::standard_bounds;
use super::table::VariableKind;
use super::types::{find_trait, resolve_type};
use super::unsizing::as_slice_for;
use crate::definition::{Definition, ItemId, refuse_cfg};
use crate::error::{Error, Result};
use crate::program::Program;
use crate::syntax::{name_of, segments_of};
use crate::ty::{Instance, Type};

/// An `impl` that fits a type.
pub(super) struct Candidate {
    pub(super) id: ItemId,
    /// The `impl` is for a slice and the type is an array, so it serves only a method call.
    pub(super) needs_unsizing: bool,
}

/// The code that runs for an instance. For a trait's member that is the `impl`'s, or the default.
pub(super) fn select(program: &mut Program, instance: &Instance, span: Span) -> Result<Instance> {
    let (id, arguments) = instance;
    let declared = program.item(*id);
    let Some(item) = declared.declaring_trait() else {
        return Ok(select_conversion(program, instance, span)?.unwrap_or_else(|| instance.clone()));
    };
    declared.refuse_cfg()?;
    let env = &mut TypeEnvironment::new(program, declared.scope, None);
    let count = generic_arguments(env, env.program.item(item), None)?.len();
    let (inherited, own) = arguments.split_at(count);
    let trait_ref = TraitRef {
        item,
        arguments: inherited.to_vec(),
    };
    let chosen = only_impl(env, &trait_ref, span)?;
    let (chosen_arguments, _) = apply_impl(env, chosen, &trait_ref, span)?;
    solve_finally(env)?;

    let implementation = env.program.item(chosen).implementation();
    let is_in_it = |&member: &ItemId| {
        let owner = env.program.item(member).implementation();
        owner.map(std::ptr::from_ref) == implementation.map(std::ptr::from_ref)
    };
    let members = env.program.members(&name_of(declared.name));
    let Some(member) = members.into_iter().find(is_in_it) else {
        return implementation
            .map_or(Ok(()), refuse_macros)
            .map(|()| instance.clone());
    };
    let resolved = chosen_arguments.iter().map(|it| env.table.resolve(it));
    Ok((member, resolved.chain(own.iter().cloned()).collect()))
}

/// A macro could define what we would take to be left to the trait.
fn refuse_macros(implementation: &ItemImpl) -> Result<()> {
    match (implementation.items.iter()).find(|it| matches!(it, ImplItem::Macro(_))) {
        Some(call) => {
            let message = "GPU code cannot see what this macro defines; write those items out";
            Err(Error::unsupported_syntax(call, message))
        }
        None => Ok(()),
    }
}

/// The type that the one fitting `impl` gives this name.
pub(super) fn implemented_type(
    env: &mut TypeEnvironment,
    trait_ref: &TraitRef,
    name: &str,
    span: Span,
) -> Result<Type> {
    let chosen = only_impl(env, trait_ref, span)?;
    let (_, generics) = apply_impl(env, chosen, trait_ref, span)?;
    let definition = env.program.item(chosen);
    definition.implementation().map_or(Ok(()), refuse_macros)?;
    let items = definition.implementation().into_iter();
    let alias = items.flat_map(|it| &it.items).find_map(|item| match item {
        ImplItem::Type(alias) if name_of(&alias.ident) == name => Some(alias),
        _ => None,
    });
    let alias = alias.ok_or_else(|| Error::ill_typed(span, "the `impl` has no such type"))?;
    refuse_cfg(&alias.attrs)?;
    if alias.generics.params.len() > alias.generics.lifetimes().count() {
        let message = "in GPU code an associated type takes only lifetimes; \
            make these parameters of the trait";
        return Err(Error::unsupported_syntax(&alias.generics, message));
    }
    env.within_type(definition.scope, generics, |env| {
        resolve_type(env, &alias.ty)
    })
}

fn only_impl(env: &mut TypeEnvironment, trait_ref: &TraitRef, span: Span) -> Result<ItemId> {
    let mut candidates = matching_impls(env, trait_ref);
    candidates.retain(|candidate| !candidate.needs_unsizing);
    match candidates.as_slice() {
        [only] => Ok(only.id),
        [] => Err(missing_impl(env, trait_ref, span)),
        several => {
            // `#[cfg]` is the usual reason for two that rustc accepts.
            for candidate in several {
                env.program.item(candidate.id).refuse_cfg()?;
            }
            let message = format!(
                "several `impl`s could be the `{}`, since GPU code does not tell `&` from `&mut`; \
                 wrap one of the types in a struct",
                describe(env, trait_ref)
            );
            Err(Error::unsupported(span, message))
        }
    }
}

/// Makes the `impl` that of `trait_ref`, and gives its generic arguments.
pub(super) fn apply_impl(
    env: &mut TypeEnvironment,
    id: ItemId,
    trait_ref: &TraitRef,
    span: Span,
) -> Result<(Vec<Type>, Generics)> {
    let definition = env.program.item(id);
    definition.refuse_cfg()?;
    let arguments = generic_arguments(env, definition, None)?;
    let generics = bind_generics(env, definition, &arguments)?;
    if let Some(header) = &generics.enclosing_trait {
        let before = env.table.snapshot();
        let header = &header.trait_ref.arguments;
        if header.iter().any(|it| is_written_with_reference(env, it)) {
            let message = format!(
                "GPU code cannot use `{}`, as it does not tell `&` from `&mut`; implement the trait \
                 for what the reference refers to, or for a struct that holds the reference",
                describe(env, trait_ref)
            );
            return Err(Error::unsupported(span, message));
        }
        env.table.unify_all(header, &trait_ref.arguments);
        env.has_guessed_number |= env.table.has_bound_number_since(before);
    }
    require_bounds(env, &generics, span)?;
    env.within(definition.scope, Generics::default(), |env| {
        note_bounds(env, definition, &predicates(definition));
    });
    Ok((arguments, generics))
}

/// The `impl`s that fit, or that may yet fit where types are open.
pub(super) fn matching_impls(env: &mut TypeEnvironment, trait_ref: &TraitRef) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for id in env.program.impls() {
        if implemented_trait(env, env.program.item(id)) == Some(trait_ref.item) {
            candidates.extend(env.probe(|env| match_impl(env, id, &trait_ref.arguments)));
        }
    }
    candidates
}

/// The trait of the user's whose `impl` this is, or stands in.
pub(super) fn implemented_trait(
    env: &mut TypeEnvironment,
    definition: Definition,
) -> Option<ItemId> {
    let (_, path, _) = definition.implementation()?.trait_.as_ref()?;
    env.within(definition.scope, Generics::default(), |env| {
        find_trait(env, &segments_of(path))
    })
}

/// `wanted` is `Self` and then the trait's arguments. An `impl` that
/// cannot be typed is for the host.
fn match_impl(env: &mut TypeEnvironment, id: ItemId, wanted: &[Type]) -> Option<Candidate> {
    let definition = env.program.item(id);
    let arguments = generic_arguments(env, definition, None).ok()?;
    let generics = bind_generics(env, definition, &arguments).ok()?;
    let header = &generics.enclosing_trait.as_ref()?.trait_ref.arguments;
    let mut wanted = wanted.to_vec();
    let unsized_self = as_slice_for(env, &wanted[0], &header[0]);
    let needs_unsizing = unsized_self.is_some();
    if let Some(slice) = unsized_self {
        wanted[0] = slice;
    }
    let fits = header.len() == wanted.len()
        && (header.iter().zip(&wanted)).all(|(a, b)| env.table.unify_exactly(a, b))
        && bounds_may_hold(env, definition, &generics);
    fits.then_some(Candidate { id, needs_unsizing })
}

/// Whether all of the bounds hold, or may yet hold where types are open.
pub(super) fn bounds_may_hold(
    env: &mut TypeEnvironment,
    definition: Definition,
    generics: &Generics,
) -> bool {
    let breaks_sized_bound = |param: &Generic| {
        matches!(env.table.shallow(&param.argument), Type::Slice(_))
            && param.name.split("::").next() != Some("Self")
            && !may_be_unsized(definition, &param.name)
    };
    if generics.params.iter().any(breaks_sized_bound) {
        return false;
    }
    env.within_type(definition.scope, Generics::default(), |env| {
        let mut standard = generics.standard_bounds.iter();
        standard.all(|bound| standard_bounds::may_hold(env, bound))
            && generics.bounds.iter().all(|bound| {
                env.table.kind(bound.trait_ref.self_type()) == Some(VariableKind::Any)
                    || !matching_assumptions(env, &bound.trait_ref).is_empty()
                    || (matching_impls(env, &bound.trait_ref).iter()).any(|it| !it.needs_unsizing)
            })
    })
}

pub(super) fn missing_impl(env: &TypeEnvironment, trait_ref: &TraitRef, span: Span) -> Error {
    let wanted = describe(env, trait_ref);
    let message = format!("GPU code sees no `{wanted}`; if there is one, put `#[gpu]` on it");
    Error::unsupported(span, message)
}

/// The header that an `impl` of it would have.
pub(super) fn describe(env: &TypeEnvironment, trait_ref: &TraitRef) -> String {
    let name = env.program.item(trait_ref.item).name;
    let resolved = env.resolve_trait(trait_ref).arguments;
    let arguments: Vec<_> = resolved.iter().map(Type::to_string).collect();
    match arguments.as_slice() {
        [this, rest @ ..] if !rest.is_empty() => {
            format!("impl {name}<{}> for {this}", rest.join(", "))
        }
        _ => format!("impl {name} for {}", arguments.concat()),
    }
}
