//! Records what each path through a type, such as `f32::from` or `T::ZERO`, was taken to be, for rustc
//! to confirm.

use proc_macro2::Span;
use syn::Ident;

use super::assumptions::{bounds_on, is_associated_type};
use super::bounds::TraitRef;
use super::call::Callee;
use super::environment::TypeEnvironment;
use super::resolutions::{anywarp_trait, note_trait_member, owner_of};
use super::spelling::spell_trait_of;
use crate::definition::{ItemId, Scope};
use crate::library::LibraryFile;
use crate::notes::{Check, Owner, Unsizing};
use crate::scalar::Scalar;
use crate::syntax::name_of;
use crate::ty::Type;

/// Notes a function that `path` names through a type, as `f32::from` does.
pub(super) fn note_function(
    env: &mut TypeEnvironment,
    path: &syn::Expr,
    callee: &Callee,
    ty: &Type,
) {
    if !env.in_library() {
        let provider = providing_trait(env, callee, ty);
        env.program
            .notes
            .resolutions
            .functions
            .insert(path, provider);
    }
}

/// The trait that provides a function of a type, or `None` if it belongs to the type itself.
fn providing_trait(env: &mut TypeEnvironment, callee: &Callee, ty: &Type) -> Option<syn::Path> {
    let definition = env.program.item(callee.function);
    if let Scope::User(_) = definition.scope {
        // To rustc, what a type parameter has from its bounds is its own.
        let is_declaring = |bound: &TraitRef| Some(bound.item) == definition.declaring_trait();
        let is_from_bound =
            bounds_on(env, ty).iter().any(is_declaring) && !is_associated_type(env, ty);
        return spell_trait_of(env, definition).filter(|_| !is_from_bound);
    }
    let name = name_of(definition.name);
    let scalar = env.table.shallow(ty).as_scalar();
    let path = match name.as_str() {
        _ if let Type::Data(data) = env.table.shallow(ty)
            && env.program.is_builtin_type(data.item) =>
        {
            format!("::anywarp::kernel::{}", data.name)
        }
        "clone" => "::core::clone::Clone".into(),
        "default" => "::core::default::Default".into(),
        "from" => "::core::convert::From".into(),
        "into" => "::core::convert::Into".into(),
        "try_from" => "::core::convert::TryFrom".into(),
        "try_into" => "::core::convert::TryInto".into(),
        "eq" => "::core::cmp::PartialEq".into(),
        "partial_cmp" => "::core::cmp::PartialOrd".into(),
        "cmp" => "::core::cmp::Ord".into(),
        "min" | "max" | "clamp" if scalar.is_some_and(|it| !it.is_float()) => {
            "::core::cmp::Ord".into()
        }
        _ if definition.scope == Scope::Library(LibraryFile::Vector) => {
            "::anywarp::kernel::KernelSlice".into()
        }
        _ => format!("::anywarp::kernel::{}", anywarp_trait(env, ty, &name)?),
    };
    syn::parse_str::<syn::Path>(&path).ok()
}

/// Notes a constant of a number type, which may have been named through a type `parameter`.
pub(super) fn note_constant(
    env: &mut TypeEnvironment,
    ty: Scalar,
    parameter: Option<&Ident>,
    name: &Ident,
) {
    let owner = parameter.cloned().map_or(Owner::Scalar(ty), Owner::Named);
    let check = match (name_of(name).as_str(), parameter) {
        ("MIN" | "MAX", None) if ty != Scalar::Bool => return,
        ("ZERO" | "ONE", None) if ty.is_primitive() => Check::IsNumber(ty, name.span()),
        _ => Check::OwnConstant(owner, name.clone()),
    };
    env.require(check);
}

/// Notes a constant of an `impl` of the user's.
pub(super) fn note_member_constant(
    env: &mut TypeEnvironment,
    member: ItemId,
    ty: &Type,
    parameter: Option<&Ident>,
    span: Span,
) {
    let definition = env.program.item(member);
    if env.table.as_parameter(ty).is_none() {
        note_trait_member(env, definition, &env.table.shallow(ty));
    }
    let ty = &env.table.shallow(ty);
    let is_generic = matches!(ty, Type::Data(data) if !data.arguments.is_empty());
    let mut name = definition.name.clone();
    name.set_span(span);
    let check = match (
        spell_trait_of(env, definition),
        parameter,
        owner_of(env, ty, Unsizing::None),
    ) {
        (None, Some(parameter), _) => Check::OwnConstant(Owner::Named(parameter.clone()), name),
        (Some(path), None, Some(owner)) if !is_generic => Check::TraitConstant(owner, path, name),
        _ => return,
    };
    env.require(check);
}
