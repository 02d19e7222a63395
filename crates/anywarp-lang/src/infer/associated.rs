//! Paths that name a function or a constant, on its own or through a type or a trait.

use proc_macro2::Span;
use syn::{Ident, QSelf};

use super::bounds::TraitRef;
use super::call::{Callee, open_arguments};
use super::context::InferenceContext;
use super::data::find_constructor;
use super::generics::generic_arguments;
use super::members::{bound_member, trait_member};
use super::method::find_method;
use super::names::{FunctionSource, NameUse, Named};
use super::obligations::solve;
use super::path_resolutions::{note_constant, note_member_constant};
use super::references::check_path;
use super::types::{find_trait, qualified_trait, qualified_type, resolve_type};
use crate::definition::{ItemId, Syntax};
use crate::error::{Error, Result};
use crate::hir::ExprKind;
use crate::scalar::Number;
use crate::syntax::segments_of;
use crate::ty::Type;

/// A function or a constant that stands on its own.
pub(super) fn named_item<'a>(
    context: &mut InferenceContext<'_, 'a>,
    id: ItemId,
    span: Span,
) -> Result<Named<'a>> {
    function_or_constant(context, Callee::new(id, None, span), FunctionSource::Item)
}

/// A path such as `<[u32]>::len`, `Weight::widen` or `<W as Weight>::ZERO`. `None` if the path has
/// another form.
pub(super) fn resolve_through_type<'a>(
    context: &mut InferenceContext<'_, 'a>,
    qself: Option<&'a QSelf>,
    path: &'a syn::Path,
    at: NameUse<'a>,
) -> Result<Option<Named<'a>>> {
    let segments = segments_of(path);
    let Some((name, before)) = segments.split_last() else {
        return Ok(None);
    };
    let env = &mut context.env;
    let trait_ref = match qself {
        None if let Some(item) = find_trait(env, before) => {
            let arguments = generic_arguments(env, env.program.item(item), at.of_type)?;
            Some(TraitRef { item, arguments })
        }
        None => None,
        Some(qself) if qself.position > 0 && qself.position == before.len() => {
            qualified_trait(env, qself, path)?
        }
        Some(qself) => {
            return match qualified_type(env, qself, path, before.len())? {
                Some(ty) => resolve_associated(context, &ty, name, at),
                None => Ok(None),
            };
        }
    };
    let Some(TraitRef { item, arguments }) = trait_ref else {
        return Ok(None);
    };
    let member = trait_member(env, item, name);
    let member = member.ok_or_else(|| Error::ill_typed(at.span, "the trait has no such item"))?;
    let callee = Callee {
        trait_arguments: arguments,
        ..Callee::new(member, None, at.span)
    };
    function_or_constant(context, callee, FunctionSource::Item).map(Some)
}

/// What `name` means after `ty::`.
pub(super) fn resolve_associated<'a>(
    context: &mut InferenceContext<'_, 'a>,
    ty: &Type,
    name: &str,
    at: NameUse<'a>,
) -> Result<Option<Named<'a>>> {
    let span = at.span;
    solve(&mut context.env)?;
    if let Some(member) = bound_member(&mut context.env, ty, name) {
        let callee = Callee::new(member.item, Some(member.self_type), span);
        return function_or_constant(context, callee, FunctionSource::Type(ty.clone())).map(Some);
    }
    if let Some(variant) = find_constructor(&context.env, ty, Some(name)) {
        return Ok(Some(Named::Constructor(variant)));
    }
    if let Some(scalar) = context.env.table.shallow(ty).as_scalar()
        && let Some(number) = Number::associated(scalar, name)
    {
        note_constant(
            &mut context.env,
            scalar,
            at.parameter,
            &Ident::new(name, span),
        );
        // `T::ZERO` is a `T`.
        let ty = if number.ty == scalar {
            ty.clone()
        } else {
            number.ty.into()
        };
        return Ok(Some(Named::Value(context.push(
            ExprKind::Number(number),
            ty,
            span,
        ))));
    }
    let Some(callee) = find_method(context, ty, name, span)? else {
        return Ok(None);
    };
    let member = callee.function;
    check_path(&mut context.env, member, ty, at)?;
    let named = function_or_constant(context, callee, FunctionSource::Type(ty.clone()))?;
    if let Named::Value(_) = named {
        note_member_constant(&mut context.env, member, ty, at.parameter, span);
    }
    Ok(Some(named))
}

fn function_or_constant<'a>(
    context: &mut InferenceContext<'_, 'a>,
    item: Callee<'a>,
    source: FunctionSource,
) -> Result<Named<'a>> {
    let definition = context.env.program.item(item.function);
    match definition.syntax {
        Syntax::Function(..) | Syntax::RequiredFunction(_) => Ok(Named::Function(item, source)),
        Syntax::Constant(ty, _) | Syntax::RequiredConstant(ty) => {
            let (arguments, generics) = open_arguments(&mut context.env, &item)?;
            let ty = context
                .env
                .within(definition.scope, generics, |env| resolve_type(env, ty))?;
            let constant = ExprKind::Constant((item.function, arguments));
            Ok(Named::Value(context.push(constant, ty, item.span)))
        }
        _ => Err(Error::unsupported(
            item.span,
            "GPU code cannot use a `static mut`; pass a slice as a parameter instead",
        )),
    }
}
