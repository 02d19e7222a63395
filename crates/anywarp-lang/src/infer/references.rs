//! Refuses an `impl` that could have been chosen for the wrong kind of reference.
//!
//! A [`Type`] does not say whether a reference is mutable. So an `impl` for `View<&[f32]>` also fits a
//! `View<&mut [f32]>`, for which rustc may see another. `expand::twins` lets rustc rule that out for
//! the operands of operators, and for calls of a type's own methods. The rest is refused here.

use proc_macro2::Span;

use super::environment::TypeEnvironment;
use super::generics::{Generics, bind_generics, generic_arguments};
use super::names::NameUse;
use super::types::resolve_type;
use crate::definition::{Definition, ItemId, Scope};
use crate::error::{Error, Result};
use crate::syntax::{header_types, operator_of};
use crate::ty::Type;

/// Checks the `impl` of a trait that a member stands in. That `impl`'s own parameters must still be open.
pub(super) fn check_header<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    member: Definition<'a>,
    generics: &Generics,
    span: Span,
) -> Result<()> {
    let (Some(implementation), Scope::User(_)) = (member.implementation(), member.scope) else {
        return Ok(());
    };
    if implementation.trait_.is_none() {
        return Ok(());
    }
    let is_operator = operator_of(implementation).is_some();
    for mut written in header_types(implementation) {
        while is_operator && let syn::Type::Reference(reference) = written {
            written = &reference.elem;
        }
        if matches!(written, syn::Type::Path(path) if path.path.is_ident("Self")) {
            continue;
        }
        let ty = env.within(member.scope, generics.clone(), |env| {
            resolve_type(env, written)
        })?;
        let is_slice_by_another_name = is_operator
            && matches!(env.table.shallow(&ty), Type::Slice(_))
            && !matches!(written, syn::Type::Slice(_));
        if is_slice_by_another_name || is_written_with_reference(env, &ty) {
            let advice = match is_operator {
                true => "write each operand's type as `T`, `&T` or `&[T]`, with no alias",
                false => "hold the reference in a field of a struct",
            };
            return Err(refusal(advice, span));
        }
    }
    Ok(())
}

/// Whether this is a member of a type's own `impl`, and that has a reference in its header.
pub(super) fn has_own_twins<'a>(env: &mut TypeEnvironment<'_, 'a>, member: Definition<'a>) -> bool {
    let is_own = member
        .implementation()
        .is_some_and(|it| it.trait_.is_none());
    let has_reference = |env: &mut TypeEnvironment<'_, 'a>| {
        let arguments = generic_arguments(env, member, None).ok()?;
        let generics = bind_generics(env, member, &arguments).ok()?;
        let owner = &generics.find("Self")?.argument;
        Some(is_written_with_reference(env, owner))
    };
    is_own && matches!(member.scope, Scope::User(_)) && env.probe(has_reference) == Some(true)
}

/// Checks a path to a member of `ty`. rustc itself refuses `View::new` if two `impl`s have that name,
/// so only a path that gives the type's arguments is in doubt.
pub(super) fn check_path(
    env: &mut TypeEnvironment,
    member: ItemId,
    ty: &Type,
    at: NameUse,
) -> Result<()> {
    let member = env.program.item(member);
    let is_own_self = at.parameter.is_some_and(|name| name == "Self")
        && member.implementation().is_some_and(|it| env.is_within(it));
    if !is_own_self && is_written_with_reference(env, ty) && has_own_twins(env, member) {
        let advice = "name the type with no arguments, as in `View::new(x)`";
        return Err(refusal(advice, at.span));
    }
    Ok(())
}

fn refusal(advice: &str, span: Span) -> Error {
    let message =
        format!("GPU code does not tell `&` from `&mut`, so it cannot choose an `impl`; {advice}");
    Error::unsupported(span, message)
}

/// The fields of a struct do not count, since no `impl` can tell them apart.
pub(super) fn is_written_with_reference(env: &TypeEnvironment, ty: &Type) -> bool {
    let mut found = false;
    match env.table.shallow(ty) {
        Type::Ref(_) => return true,
        Type::Data(data) => {
            return (data.arguments.iter()).any(|it| is_written_with_reference(env, it));
        }
        // The bound `F: Fn(&T)` gives a parameter this shape.
        Type::Function(..) | Type::Iterator(_) => return false,
        other => other.map_inner(&mut |inner| {
            found |= is_written_with_reference(env, inner);
            inner.clone()
        }),
    };
    found
}
