//! The methods of iterators and ranges, and what `IntoIterator` makes of other values.

use proc_macro2::Span;

use super::call::{Callee, apply, library_call};
use super::closure::forwarding_closure;
use super::coercion::autoderef;
use super::context::InferenceContext;
use super::expr::push_borrow;
use super::own_iterator::{call_into_iter, from_own, is_own_iterator};
use crate::definition::input_type;
use crate::error::{Error, Result};
use crate::hir::{ExprId, ExprKind};
use crate::library::LibraryFile;
use crate::notes::{Method, Provider, SelfKind};
use crate::syntax::name_of;
use crate::ty::Type;

/// Rust's take `&mut self`. The library's take the iterator itself, so that one which nothing uses
/// afterwards is run by a `for` loop.
const SEARCHES: [&str; 7] = [
    "any",
    "all",
    "find",
    "rfind",
    "find_map",
    "position",
    "rposition",
];

/// A call on an iterator, or on a reference to one. `None` if the library lacks the method.
pub(super) fn infer_iterator_method<'a>(
    context: &mut InferenceContext<'_, 'a>,
    call: &'a syn::ExprMethodCall,
    written_receiver: ExprId,
) -> Result<Option<ExprId>> {
    let name = name_of(&call.method);
    let span = call.method.span();
    let args: Vec<_> = call.args.iter().collect();
    let kind = self_kind(context, &name);
    let target = autoderef(context, written_receiver);
    let is_search = SEARCHES.contains(&&*name);
    let is_own = context.type_of(target).item().is_none();
    let mut receiver = match kind {
        SelfKind::Value => into_iterator(context, written_receiver)?,
        _ if is_own => {
            let borrowed = push_borrow(context, target, matches!(kind, SelfKind::Unique));
            if name == "by_ref" {
                return Ok(Some(borrowed));
            }
            from_own(context, borrowed)?
        }
        _ if is_search && is_kept(context, target) => convert(context, "from_borrowed", target)?,
        _ => target,
    };
    match (name.as_str(), args.as_slice()) {
        ("into_iter", []) if is_own => return Ok(Some(written_receiver)),
        ("into_iter", []) => return Ok(Some(receiver)),
        ("flatten", []) => return flatten(context, receiver, span).map(Some),
        ("flat_map", [_]) => {
            let map = context.env.program.library(&[LibraryFile::Iterator], "map");
            let map = Callee::new(map.expect("the library has `map`"), None, span);
            let nested = apply(context, map, vec![receiver], &args)?;
            return flatten(context, nested, span).map(Some);
        }
        ("sum" | "product", []) if has_struct_items(context, receiver) => {
            let message = format!("in GPU code `{name}` takes only numbers; write a `fold`");
            return Err(Error::unsupported(span, message));
        }
        ("sum" | "product", []) if matches!(item_of(context, receiver), Some(Type::Ref(_))) => {
            receiver = library_call(
                context,
                LibraryFile::Iterator,
                "copied",
                vec![receiver],
                span,
            )?;
        }
        _ => {}
    }
    let Some(function) = context.env.program.library(&[LibraryFile::Iterator], &name) else {
        return Ok(None);
    };
    let mut callee = Callee::new(function, None, span);
    callee.turbofish = call.turbofish.as_ref();
    apply(context, callee, vec![receiver], &args).map(Some)
}

/// Whether the items are structs or enums, or references to them.
fn has_struct_items(context: &InferenceContext, iterator: ExprId) -> bool {
    let item = match item_of(context, iterator) {
        Some(Type::Ref(target)) => Some(context.env.table.shallow(&target)),
        other => other,
    };
    matches!(item, Some(Type::Data(_)))
}

/// Says how Rust finds the method that [`infer_iterator_method`] has taken.
pub(super) fn describe_iterator_method(
    context: &mut InferenceContext,
    method: &mut Method,
    name: &str,
) {
    let family = match name {
        "rev" | "next_back" | "nth_back" | "rfind" | "rfold" | "rposition" => "OfDoubleEnded",
        "len" => "OfExactSize",
        "into_iter" => "OfIntoIterator",
        "contains" | "is_empty" | "start" | "end" => "OfRange",
        "peek" | "peek_mut" | "next_if" | "next_if_eq" => "OfPeekable",
        "remainder" | "into_remainder" => "OfChunksExact",
        _ => "OfIterator",
    };
    method.provider = Some(Provider::Family(family));
    method.self_kind = self_kind(context, name);
    // A `&mut` to an iterator is one too, so the search for a trait's method ends there.
    match (family, method.self_kind) {
        ("OfRange" | "OfPeekable" | "OfChunksExact", _) => {}
        (_, SelfKind::Value) => method.references = 0,
        (_, SelfKind::Unique) => method.references = method.references.min(1),
        _ if method.references > 0 => method.self_kind = SelfKind::SharedOutermost,
        _ => {}
    }
}

/// How Rust's method of this name takes its iterator.
fn self_kind(context: &mut InferenceContext, name: &str) -> SelfKind {
    let program = &mut context.env.program;
    let function = program.library(&[LibraryFile::Iterator, LibraryFile::Derived], name);
    let first = function.and_then(|function| program.item(function).signature()?.inputs.first());
    match first.map(input_type) {
        _ if SEARCHES.contains(&name) => SelfKind::Unique,
        Some(syn::Type::Reference(reference)) if reference.mutability.is_some() => SelfKind::Unique,
        Some(syn::Type::Reference(_)) => SelfKind::Shared,
        _ => SelfKind::Value,
    }
}

/// Whether the iterator can be used again after this expression.
fn is_kept(context: &InferenceContext, iterator: ExprId) -> bool {
    match context.kind_of(iterator) {
        ExprKind::Local(_) => !context.env.in_library(),
        kind => matches!(
            kind,
            ExprKind::Field(..) | ExprKind::Index { .. } | ExprKind::Deref(_)
        ),
    }
}

fn item_of(context: &InferenceContext, iterator: ExprId) -> Option<Type> {
    Some(context.env.table.shallow(context.type_of(iterator).item()?))
}

/// Whether `IntoIterator` makes an iterator of a value that is none, apart from references to it.
pub(super) fn is_collection(ty: &Type) -> bool {
    matches!(ty, Type::Array(..) | Type::Slice(_)) || is_option(ty)
}

fn is_option(ty: &Type) -> bool {
    matches!(ty, Type::Data(data) if data.is_standard && &*data.name == "Option")
}

/// What `IntoIterator` makes of a value.
pub(super) fn into_iterator(context: &mut InferenceContext, value: ExprId) -> Result<ExprId> {
    let target = autoderef(context, value);
    let span = context.span_of(value);
    let is_borrowed = target != value;
    match context.type_of(target) {
        ty if ty.item().is_some() && is_borrowed => convert(context, "from_borrowed", target),
        ty if ty.item().is_some() => Ok(value),
        Type::Array(..) | Type::Slice(_) if is_borrowed => {
            library_call(context, LibraryFile::Slice, "iter", vec![target], span)
        }
        Type::Array(..) => convert(context, "from_array", value),
        ty if is_option(&ty) && is_borrowed => {
            library_call(context, LibraryFile::Option, "iter", vec![target], span)
        }
        ty if is_option(&ty) => {
            library_call(context, LibraryFile::Option, "into_iter", vec![value], span)
        }
        ty if is_own_iterator(&mut context.env, &ty) => from_own(context, value),
        _ if !is_borrowed && let Some(items) = call_into_iter(context, value)? => {
            into_iterator(context, items)
        }
        _ if is_borrowed => Err(Error::unsupported(
            span,
            "GPU code cannot iterate over this reference; call a method that returns an iterator",
        )),
        _ => Err(Error::unsupported(
            span,
            "GPU code cannot iterate over this; put `#[gpu]` on its `impl` of `Iterator` or `IntoIterator`",
        )),
    }
}

/// Calls a function of `library/iter/sources.rs`.
fn convert(context: &mut InferenceContext, function: &str, value: ExprId) -> Result<ExprId> {
    let span = context.span_of(value);
    library_call(context, LibraryFile::Sources, function, vec![value], span)
}

fn flatten(context: &mut InferenceContext, nested: ExprId, span: Span) -> Result<ExprId> {
    let inner =
        item_of(context, nested).ok_or_else(|| Error::ill_typed(span, "this is no iterator"))?;
    if is_option(&inner) {
        return convert(context, "from_options", nested);
    }
    let mut failure = Ok(());
    let into_iter = forwarding_closure(context, &[inner], span, |context, args| {
        into_iterator(context, args[0]).unwrap_or_else(|error| {
            failure = Err(error);
            args[0]
        })
    });
    failure?;
    library_call(
        context,
        LibraryFile::Sources,
        "from_nested",
        vec![nested, into_iter],
        span,
    )
}
