//! Paths that name a function or a constant, on its own or through a type or a trait.

use proc_macro2::Span;
use syn::{Ident, QSelf};

use super::call::Callee;
use super::context::InferenceContext;
use super::data::find_constructor;
use super::generics::{bind_generics, bind_subject, generic_arguments};
use super::method::find_method;
use super::names::{FunctionSource, NameUse, Named, push_number};
use super::resolutions::{note_constant, note_member_constant};
use super::types::resolve_type;
use crate::definition::{ItemId, Syntax};
use crate::error::{Error, Result};
use crate::hir::ExprKind;
use crate::scalar::Number;
use crate::syntax::name_of;
use crate::ty::Type;

/// A function or a constant that stands on its own.
pub(super) fn named_item<'a>(
    context: &mut InferenceContext<'_, 'a>,
    id: ItemId,
    span: Span,
) -> Result<Named<'a>> {
    named_member(context, id, None, span)
}

/// A path such as `<[u32]>::len`. `None` if the path has another form.
pub(super) fn resolve_through_type<'a>(
    context: &mut InferenceContext<'_, 'a>,
    qself: Option<&'a QSelf>,
    path: &'a syn::Path,
    at: NameUse<'a>,
) -> Result<Option<Named<'a>>> {
    let (Some(qself), 1) = (qself, path.segments.len()) else {
        return Ok(None);
    };
    let ty = resolve_type(&mut context.env, &qself.ty)?;
    resolve_associated(context, &ty, &name_of(&path.segments[0].ident), at)
}

/// What `name` means after `ty::`.
pub(super) fn resolve_associated<'a>(
    context: &mut InferenceContext<'_, 'a>,
    ty: &Type,
    name: &str,
    at: NameUse<'a>,
) -> Result<Option<Named<'a>>> {
    let span = at.span;
    if let Some(variant) = find_constructor(&context.env, ty, Some(name)) {
        return Ok(Some(Named::Constructor(variant)));
    }
    if let Some(scalar) = ty.as_scalar()
        && let Some(number) = Number::associated(scalar, name)
    {
        note_constant(
            &mut context.env,
            scalar,
            at.parameter,
            &Ident::new(name, span),
        );
        return Ok(Some(Named::Value(push_number(context, number, span))));
    }
    let Some(found) = find_method(context, ty, name, span)? else {
        return Ok(None);
    };
    let member = found.function;
    Ok(Some(
        match named_member(context, member, found.self_type, span)? {
            Named::Function(callee, _) => Named::Function(callee, FunctionSource::Type(ty.clone())),
            constant => {
                note_member_constant(&mut context.env, member, ty, at.parameter, span);
                constant
            }
        },
    ))
}

/// A function or a constant, which belongs to `owner` if it stands in an `impl`.
fn named_member<'a>(
    context: &mut InferenceContext<'_, 'a>,
    id: ItemId,
    owner: Option<Type>,
    span: Span,
) -> Result<Named<'a>> {
    let definition = context.env.program.item(id);
    match definition.syntax {
        Syntax::Function(..) => Ok(Named::Function(
            Callee::new(id, owner, span),
            FunctionSource::Item,
        )),
        Syntax::Constant(ty, _) => {
            let arguments = generic_arguments(&mut context.env, definition, None)?;
            let generics = bind_generics(&mut context.env, definition, &arguments)?;
            bind_subject(&mut context.env, &generics, owner, span)?;
            let ty = context
                .env
                .within(definition.scope, generics, |env| resolve_type(env, ty))?;
            Ok(Named::Value(context.push(
                ExprKind::Constant((id, arguments)),
                ty,
                span,
            )))
        }
        _ => Err(Error::unsupported(
            span,
            "GPU code cannot use a `static`; make it a `const`",
        )),
    }
}
