//! Types of the user's that implement `Iterator` or `IntoIterator`.
//!
//! Where such a value meets the library, it becomes the state of an iterator of the library's, with a
//! closure for each of `next`, `next_back` and `len`. A closure whose `impl` is missing is an error only
//! if it is called.

use proc_macro2::Span;
use syn::ImplItem;

use super::call::{Callee, apply, library_call};
use super::closure::forwarding_closure;
use super::coercion::autoderef;
use super::context::InferenceContext;
use super::environment::TypeEnvironment;
use super::members::find_standard_member;
use super::standard_bounds::find_standard_impl;
use crate::definition::ItemId;
use crate::error::{Error, Result};
use crate::hir::{ExprId, ExprKind};
use crate::library::LibraryFile;
use crate::ty::Type;

/// Rust's adapters may call any other method that an `impl` defines, and the library's would not.
const KNOWN_METHODS: [&str; 5] = ["next", "next_back", "size_hint", "len", "into_iter"];

pub(super) fn is_own_iterator(env: &mut TypeEnvironment, ty: &Type) -> bool {
    matches!(env.table.shallow(ty), Type::Data(data) if !data.is_standard)
        && find_standard_impl(env, "Iterator", ty).is_some()
}

/// The library's iterator whose state is this value of the user's, or this reference to one.
pub(super) fn from_own(context: &mut InferenceContext, state: ExprId) -> Result<ExprId> {
    let span = context.span_of(state);
    let target = autoderef(context, state);
    let ty = context.written_type_of(target);
    let mut find = |of_trait, name| find_member(&mut context.env, of_trait, name, &ty, span);
    let next = find("Iterator", "next")?;
    let next_back = find("DoubleEndedIterator", "next_back")?;
    let len = find("ExactSizeIterator", "len")?;
    let size_hint = find("Iterator", "size_hint")?;
    let exact = find_standard_impl(&mut context.env, "ExactSizeIterator", &ty);
    if let Some(exact) = exact {
        check_impl(&mut context.env, exact, "ExactSizeIterator")?;
    }

    let mut args = vec![state];
    let operations = [
        ("Iterator", next, None),
        ("DoubleEndedIterator", next_back, None),
        match len {
            None if exact.is_some() => ("ExactSizeIterator", size_hint, Some("exact_len")),
            _ => ("ExactSizeIterator", len, None),
        },
    ];
    for (of_trait, function, finish) in operations {
        let mut failure = Ok(());
        let parameter = context.written_type_of(state).reference();
        args.push(forwarding_closure(
            context,
            &[parameter],
            span,
            |context, args| {
                let Some(function) = function else {
                    let message = format!("this needs an `impl {of_trait}` with `#[gpu]` on it");
                    let result = context.fresh_type();
                    return context.push(ExprKind::Refuse(message), result, span);
                };
                let receiver = autoderef(context, args[0]);
                let called = call(context, function, receiver).and_then(|result| match finish {
                    Some(name) => {
                        library_call(context, LibraryFile::Sources, name, vec![result], span)
                    }
                    None => Ok(result),
                });
                called.unwrap_or_else(|error| {
                    failure = Err(error);
                    receiver
                })
            },
        ));
        failure?;
    }
    library_call(context, LibraryFile::Sources, "from_own", args, span)
}

/// Calls the `into_iter` of the user's `impl IntoIterator`, if there is one for this value.
pub(super) fn call_into_iter(
    context: &mut InferenceContext,
    value: ExprId,
) -> Result<Option<ExprId>> {
    let (ty, span) = (context.written_type_of(value), context.span_of(value));
    let function = find_member(&mut context.env, "IntoIterator", "into_iter", &ty, span)?;
    function.map(|it| call(context, it, value)).transpose()
}

fn call(context: &mut InferenceContext, function: ItemId, receiver: ExprId) -> Result<ExprId> {
    let ty = context.written_type_of(receiver);
    let callee = Callee::new(function, Some(ty), context.span_of(receiver));
    apply(context, callee, vec![receiver], &[])
}

/// The function of this name in the type's `impl` of a standard trait.
fn find_member(
    env: &mut TypeEnvironment,
    of_trait: &str,
    name: &str,
    ty: &Type,
    span: Span,
) -> Result<Option<ItemId>> {
    let function = find_standard_member(env, of_trait, name, ty, span)?;
    if let Some(function) = function {
        check_impl(env, function, of_trait)?;
    }
    Ok(function)
}

/// Has rustc confirm the trait of the `impl` that this is, or stands in, and refuses what it overrides.
fn check_impl(env: &mut TypeEnvironment, item: ItemId, of_trait: &str) -> Result<()> {
    let definition = env.program.item(item);
    let Some(implementation) = definition.implementation() else {
        return Ok(());
    };
    env.require_impl_of(definition, of_trait);
    let is_known = |item: &&ImplItem| match item {
        ImplItem::Fn(function) => KNOWN_METHODS.iter().any(|it| function.sig.ident == it),
        other => matches!(other, ImplItem::Type(_)),
    };
    match implementation.items.iter().find(|it| !is_known(it)) {
        Some(other) => {
            let message = "in GPU code an iterator defines only `next`, `next_back`, `size_hint` and \
                           `len`; give this another name, in an `impl` of the type itself";
            Err(Error::unsupported_syntax(other, message))
        }
        None => Ok(()),
    }
}
