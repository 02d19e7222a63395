//! Refuses an `impl` that could have been chosen for the wrong kind of reference.
//!
//! A [`Type`] does not say whether a reference is mutable. So an `impl` for `View<&[f32]>` also fits a
//! `View<&mut [f32]>`, for which rustc may see another. Only an operand of an operator may be written
//! as a reference, because `expand::twins` rules those others out.

use proc_macro2::Span;

use super::environment::TypeEnvironment;
use super::generics::Generics;
use super::types::resolve_type;
use crate::definition::{Definition, Scope};
use crate::error::{Error, Result};
use crate::syntax::{header_types, operator_of};
use crate::ty::Type;

/// Checks the `impl` that a member stands in. That `impl`'s own parameters must still be open.
pub(super) fn check_header<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    member: Definition<'a>,
    generics: &Generics,
    span: Span,
) -> Result<()> {
    let (Some(implementation), Scope::User(_)) = (member.implementation(), member.scope) else {
        return Ok(());
    };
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
                false => "make the `impl` generic over that type, or hold the reference in a field",
            };
            let message = format!(
                "GPU code does not tell `&` from `&mut`, so it cannot choose the `impl` of `{}`; {advice}",
                member.name
            );
            return Err(Error::unsupported(span, message));
        }
    }
    Ok(())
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
