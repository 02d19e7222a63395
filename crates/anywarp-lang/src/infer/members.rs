//! The search for a function or a constant among the user's `impl`s and traits.

use proc_macro2::Span;

use super::assumptions::{bounds_on, is_associated_type, parameters};
use super::bounds::{TraitRef, is_standard_trait, operator_trait, trait_name};
use super::environment::TypeEnvironment;
use super::generics::{bind_generics, generic_arguments};
use super::impls::{bounds_may_hold, implemented_trait, matching_impls};
use super::references::is_written_with_reference;
use super::types::resolve_signature;
use super::unsizing::unify_unsizing;
use crate::definition::{Definition, ItemId};
use crate::error::{Error, Result};
use crate::ty::Type;

/// A function or a constant that a type has.
#[derive(Clone)]
pub(super) struct Member {
    pub(super) item: ItemId,
    /// Its `Self`, which for an array can be the slice.
    pub(super) self_type: Type,
}

/// Whether the member is a trait's, so that an item of the type itself comes before it.
fn is_from_trait(member: Definition) -> bool {
    member.implementation().is_none_or(|it| it.trait_.is_some())
}

/// The member that the trait itself declares under this name.
pub(super) fn trait_member(env: &TypeEnvironment, item: ItemId, name: &str) -> Option<ItemId> {
    let mut named = env.program.members(name).into_iter();
    named.find(|&member| env.program.item(member).declaring_trait() == Some(item))
}

/// The member that a type parameter has from its bounds, which comes before all others.
pub(super) fn bound_member(env: &mut TypeEnvironment, ty: &Type, name: &str) -> Option<Member> {
    let needs_import = is_associated_type(env, ty);
    let item = bounds_on(env, ty).into_iter().find_map(|bound| {
        let member = trait_member(env, bound.item, name)?;
        (!needs_import || is_in_scope(env, bound.item)).then_some(member)
    })?;
    Some(Member {
        item,
        self_type: ty.clone(),
    })
}

/// Whether the call could mean something else if its receiver, of type `ty`, were a type parameter
/// that stands for `ty`. `chosen` is the user's member that it was taken to mean.
pub(super) fn is_contested(
    env: &TypeEnvironment,
    ty: &Type,
    name: &str,
    chosen: Option<&Member>,
) -> bool {
    let stands_for_it = |parameter: &Type| {
        env.table.as_parameter(parameter).is_some()
            && env.table.resolve(parameter) == env.table.resolve(ty)
    };
    let mut bounds = env.assumptions.traits().iter();
    let is_traits = |member: &Member| env.program.item(member.item).declaring_trait().is_some();
    bounds.any(|it| trait_member(env, it.item, name).is_some() && stands_for_it(it.self_type()))
        || (chosen.is_some_and(is_traits) && parameters(env).any(stands_for_it))
}

/// The function or constant of this name that `ty` has itself or, failing that, from a trait.
pub(super) fn find_member(
    env: &mut TypeEnvironment,
    ty: &Type,
    name: &str,
    span: Span,
) -> Result<Option<Member>> {
    let (of_traits, mut own): (Vec<_>, Vec<_>) = (env.program.members(name).into_iter())
        .partition(|&member| is_from_trait(env.program.item(member)));
    // A type parameter has nothing of its argument's own.
    if env.table.as_parameter(ty).is_some() {
        own.clear();
    }
    for candidates in [own, of_traits] {
        let fitting = candidates.into_iter().filter_map(|item| {
            let self_type = self_type_for(env, item, ty)?;
            Some(Member { item, self_type })
        });
        if let Some(member) = at_most_one(fitting, span)? {
            return Ok(Some(member));
        }
    }
    Ok(None)
}

/// What `Self` is if the member belongs to `ty`. An `impl` of the user's trait is reached through
/// that trait's own member.
fn self_type_for(env: &mut TypeEnvironment, member: ItemId, ty: &Type) -> Option<Type> {
    let definition = env.program.item(member);
    let Some(item) = definition.declaring_trait() else {
        let fits = implemented_trait(env, definition).is_none()
            && has_known_trait(env, definition, is_standard_trait)
            && fits(env, member, ty, None);
        return fits.then(|| ty.clone());
    };
    if !is_in_scope(env, item) {
        return None;
    }
    let declared = env.program.item(item);
    let candidates = env.probe(|env| {
        let mut arguments = generic_arguments(env, declared, None).ok()?;
        arguments[0] = ty.clone();
        Some(matching_impls(env, &TraitRef { item, arguments }))
    })?;
    match env.table.shallow(ty) {
        _ if candidates.is_empty() => None,
        Type::Array(element, _) if candidates.iter().all(|it| it.needs_unsizing) => {
            Some(Type::Slice(element))
        }
        _ => Some(ty.clone()),
    }
}

/// Whether the trait's methods can be called here on any type that has it.
fn is_in_scope(env: &mut TypeEnvironment, item: ItemId) -> bool {
    let enclosing = &env.generics_mut().enclosing_trait;
    enclosing
        .as_ref()
        .is_some_and(|it| it.trait_ref.item == item)
        || env.program.has_trait_in_scope(env.scope(), item)
}

/// Whether rustc can be asked which trait the member's `impl` is of, where we cannot see that trait.
/// An `impl` from elsewhere confirms only the name that it is written with.
fn has_known_trait(
    env: &TypeEnvironment,
    member: Definition,
    is_expected: impl Fn(&str) -> bool,
) -> bool {
    match member.implementation().and_then(|it| it.trait_.as_ref()) {
        Some((_, path, _)) if !env.program.is_own(member.scope) => is_expected(&trait_name(path)),
        _ => true,
    }
}

/// The function of a standard trait's `impl` that gives an operator its meaning.
pub(super) fn find_operator(
    env: &mut TypeEnvironment,
    name: &str,
    left: &Type,
    right: Option<&Type>,
    span: Span,
) -> Result<ItemId> {
    standard_member(env, name, left, right, span)?.ok_or_else(|| {
        let message = match env.table.shallow(left) {
            Type::Data(data) if env.program.is_builtin_type(data.item) => {
                "this type has no operators; read an accumulator with `wait`, and a tile with `load`"
            }
            _ if name == "index" => {
                "GPU code sees no `impl Index` for this, and does not follow `Deref`; \
                 put `#[gpu]` on that `impl`, or index a field"
            }
            _ => "GPU code cannot see this operator's `impl`; put `#[gpu]` on it",
        };
        Error::unsupported(span, message)
    })
}

/// Whether the type has several functions named `from`, and all of them from traits.
pub(super) fn has_only_conversions(env: &mut TypeEnvironment, ty: &Type) -> bool {
    let mut named = env.program.members("from");
    named.retain(|&member| self_type_for(env, member, ty).is_some());
    named.len() > 1 && named.iter().all(|&it| is_from_trait(env.program.item(it)))
}

/// The `from` of an `impl From<source> for target`.
pub(super) fn find_conversion(
    env: &mut TypeEnvironment,
    target: &Type,
    source: &Type,
    span: Span,
) -> Result<Option<ItemId>> {
    if is_written_with_reference(env, source) || is_written_with_reference(env, target) {
        let message =
            "GPU code cannot convert a reference with `from` or `into`; convert the value";
        return Err(Error::unsupported(span, message));
    }
    standard_member(env, "from", target, Some(source), span)
}

/// The function of a standard trait's `impl` for `left`, whose last parameter takes `right`.
fn standard_member(
    env: &mut TypeEnvironment,
    name: &str,
    left: &Type,
    right: Option<&Type>,
    span: Span,
) -> Result<Option<ItemId>> {
    let candidates = env.program.members(name).into_iter().filter(|&member| {
        let definition = env.program.item(member);
        (definition.implementation()).is_some_and(|it| it.trait_.is_some())
            && implemented_trait(env, definition).is_none()
            && has_known_trait(env, definition, |it| {
                operator_trait(name).as_deref() == Some(it)
            })
            && fits(env, member, left, right)
    });
    at_most_one(candidates, span)
}

/// The function of this name in the `impl` of that standard trait for `ty`.
pub(super) fn find_standard_member(
    env: &mut TypeEnvironment,
    of_trait: &str,
    name: &str,
    ty: &Type,
    span: Span,
) -> Result<Option<ItemId>> {
    let candidates = env.program.members(name).into_iter().filter(|&member| {
        let definition = env.program.item(member);
        let implemented = definition
            .implementation()
            .and_then(|it| it.trait_.as_ref());
        implemented.is_some_and(|(_, path, _)| trait_name(path) == of_trait)
            && implemented_trait(env, definition).is_none()
            && fits(env, member, ty, None)
    });
    at_most_one(candidates, span)
}

fn at_most_one<T>(mut candidates: impl Iterator<Item = T>, span: Span) -> Result<Option<T>> {
    let first = candidates.next();
    if candidates.next().is_some() {
        let message = "several `impl`s have an item of this name; write out the types, \
            or name the trait, as in `Trait::method(x)`";
        return Err(Error::unsupported(span, message));
    }
    Ok(first)
}

/// Whether a member of an `impl` belongs to `ty`, and takes the operand. An `impl` that cannot be
/// typed is for the host.
fn fits(env: &mut TypeEnvironment, member: ItemId, ty: &Type, operand: Option<&Type>) -> bool {
    env.probe(|env| try_fit(env, member, ty, operand).unwrap_or(false))
}

fn try_fit(
    env: &mut TypeEnvironment,
    member: ItemId,
    ty: &Type,
    operand: Option<&Type>,
) -> Result<bool> {
    let definition = env.program.item(member);
    let arguments = generic_arguments(env, definition, None)?;
    let generics = bind_generics(env, definition, &arguments)?;
    let Some(owner) = generics.find("Self").map(|it| &it.argument) else {
        return Ok(false);
    };
    // What `Pair<u32>` has itself, a `Pair<T>` does not have, whatever `T` stands for.
    if !is_from_trait(definition) && env.table.fixes_parameter(owner, ty) {
        return Ok(false);
    }
    if !unify_unsizing(env, ty, owner) {
        return Ok(false);
    }
    if let (Some(operand), Some(signature)) = (operand, definition.signature()) {
        let (params, _) = env.within(definition.scope, generics.clone(), |env| {
            resolve_signature(env, signature)
        })?;
        if !(params.last()).is_some_and(|it| unify_unsizing(env, operand, it)) {
            return Ok(false);
        }
    }
    Ok(bounds_may_hold(env, definition, &generics))
}
