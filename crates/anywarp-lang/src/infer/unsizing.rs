//! Arrays that become slices.
//!
//! Unification lets an array pass for a slice anywhere, since both are lowered alike. But rustc may
//! unsize earlier than we notice. Here it takes `T` to be `[u32]`, and we take it to be `[u32; 2]`:
//!
//! ```text
//! fn checked<T: Check + ?Sized>(x: &T) -> &T { .. }
//! let words: &[u32] = checked(&[1, 2]);
//! ```
//!
//! The two may have different `impl`s. So the table notes each array that meets a slice, except where
//! a reference is plainly coerced. A body is refused if such an array is also the argument for a
//! parameter that could be a slice. In any other body, each `impl` is chosen by rustc's own types.

use proc_macro2::Span;

use super::bounds::{may_be_unsized, predicates};
use super::environment::TypeEnvironment;
use super::generics::Generics;
use crate::definition::{Definition, Scope};
use crate::error::{Error, Result};
use crate::ty::Type;

/// A generic argument of the user's code, or its `Self`.
pub(super) struct UnsizedArgument {
    ty: Type,
    /// If not, only the arguments of a struct in it could be slices.
    may_be_slice: bool,
    span: Span,
}

/// `found` with a slice for its array, if that is what makes it fit `expected`.
pub(super) fn as_slice_for(env: &TypeEnvironment, found: &Type, expected: &Type) -> Option<Type> {
    match (env.table.shallow(found), env.table.shallow(expected)) {
        (Type::Array(element, _), Type::Slice(_)) => Some(Type::Slice(element)),
        (Type::Ref(found), Type::Ref(expected)) => {
            as_slice_for(env, &found, &expected).map(Type::reference)
        }
        _ => None,
    }
}

/// Unifies exactly, except that `found` may be an array, or lead to one, where a slice is expected.
pub(super) fn unify_unsizing(env: &mut TypeEnvironment, found: &Type, expected: &Type) -> bool {
    let slice = as_slice_for(env, found, expected);
    env.table
        .unify_exactly(expected, slice.as_ref().unwrap_or(found))
}

/// Notes the generic arguments of a call, to be checked when the body's types are known.
pub(super) fn note_unsized_arguments(
    env: &mut TypeEnvironment,
    callee: Definition,
    generics: &Generics,
    span: Span,
) {
    if let Scope::User(_) = callee.scope {
        let arguments = generics.params.iter().map(|param| UnsizedArgument {
            ty: param.argument.clone(),
            may_be_slice: param.name == "Self" || may_be_unsized(callee, &param.name),
            span,
        });
        env.unsized_arguments.extend(arguments);
    }
}

pub(super) fn check_unsized_arguments(env: &TypeEnvironment) -> Result<()> {
    let errors = env.unsized_arguments.iter().filter_map(|argument| {
        let array = doubtful_array(env, &argument.ty, argument.may_be_slice)?;
        let message = format!(
            "GPU code cannot tell whether this is for `{array}` or for its slice; \
             write `&array[..]` wherever this function makes a slice of such an array"
        );
        Some(Error::unsupported(argument.span, message))
    });
    Error::all(errors).map_or(Ok(()), Err)
}

/// An array in `ty` where rustc may have a slice.
fn doubtful_array(env: &TypeEnvironment, ty: &Type, may_be_slice: bool) -> Option<Type> {
    match env.table.shallow(ty) {
        Type::Array(..) if may_be_slice && env.table.may_be_slice(ty) => {
            Some(env.table.resolve(ty))
        }
        Type::Data(data) => {
            let bounds = predicates(env.program.item(data.item));
            let takes_slices = bounds.iter().any(|bound| bound.is_maybe_sized());
            let mut arguments = data.arguments.iter();
            arguments.find_map(|it| doubtful_array(env, it, takes_slices))
        }
        Type::Array(inner, _) | Type::Slice(inner) | Type::Ref(inner) => {
            doubtful_array(env, &inner, false)
        }
        Type::Tuple(fields) => fields.iter().find_map(|it| doubtful_array(env, it, false)),
        _ => None,
    }
}
