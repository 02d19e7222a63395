//! Method calls, and the search for the function that a type has under a name.

use proc_macro2::Span;
use syn::Expr;

use super::assumptions::assumed_target;
use super::call::{Callee, apply, infer_range, library_call};
use super::coercion::{autoderef, infer_coerced};
use super::context::InferenceContext;
use super::environment::TypeEnvironment;
use super::expr::{infer_expr, push_borrow};
use super::index::{infer_index, infer_indexing};
use super::iterator::{infer_iterator_method, into_iterator, is_collection};
use super::members::{Member, bound_member, find_member, has_only_conversions, is_contested};
use super::own_iterator::is_own_iterator;
use super::range::infer_index_or_range;
use super::resolutions::require_no_own_item;
use super::resolutions::{RANGE_CONTAINS, describe_bound_method, describe_method, note_method};
use super::table::VariableKind;
use crate::definition::ItemId;
use crate::error::{Error, Result};
use crate::hir::{ExprId, ExprKind};
use crate::library::LibraryFile;
use crate::scalar::Scalar;
use crate::syntax::name_of;
use crate::ty::Type;

pub(super) fn infer_method_call<'a>(
    context: &mut InferenceContext<'_, 'a>,
    call: &'a syn::ExprMethodCall,
) -> Result<ExprId> {
    let name = name_of(&call.method);
    let span = call.method.span();
    let args: Vec<_> = call.args.iter().collect();
    if let ("contains", [item], Expr::Range(range)) = (&*name, &*args, bare(&call.receiver)) {
        note_method(&mut context.env, call, Some(RANGE_CONTAINS));
        return infer_range_contains(context, range, item, span);
    }
    let written_receiver = infer_expr(context, &call.receiver)?;
    if let Some(result) = apply_bound_method(context, call, written_receiver)? {
        return Ok(result);
    }
    let receiver = autoderef(context, written_receiver);
    let receiver_type = context.written_type_of(receiver);
    let member = own_member(&mut context.env, &receiver_type, &name, span)?;
    let method = describe_method(context, call, written_receiver, member.as_ref());
    let result = apply_method(context, call, written_receiver, member.is_some())?;
    if name == "into"
        && let Some(target) = assumed_target(&context.env, &receiver_type)
    {
        context.unify(&context.written_type_of(result), &target, span)?;
    }
    note_method(&mut context.env, call, method);
    Ok(result)
}

/// Calls the method if the receiver is, or refers to, a type parameter whose bounds have it.
fn apply_bound_method<'a>(
    context: &mut InferenceContext<'_, 'a>,
    call: &'a syn::ExprMethodCall,
    written_receiver: ExprId,
) -> Result<Option<ExprId>> {
    let name = name_of(&call.method);
    let span = call.method.span();
    let mut receiver = written_receiver;
    for references in 0.. {
        let ty = context.written_type_of(receiver);
        if let Some(member) = bound_member(&mut context.env, &ty, &name) {
            let method = describe_bound_method(context, written_receiver, references, &member);
            note_method(&mut context.env, call, Some(method));
            let mut callee = Callee::new(member.item, Some(ty), span);
            callee.turbofish = call.turbofish.as_ref();
            let args: Vec<_> = call.args.iter().collect();
            return apply(context, callee, vec![receiver], &args).map(Some);
        }
        let Type::Ref(target) = context.type_of(receiver) else {
            break;
        };
        receiver = context.push(ExprKind::Deref(receiver), (*target).clone(), span);
    }
    Ok(None)
}

fn apply_method<'a>(
    context: &mut InferenceContext<'_, 'a>,
    call: &'a syn::ExprMethodCall,
    written_receiver: ExprId,
    is_users: bool,
) -> Result<ExprId> {
    let name = name_of(&call.method);
    let span = call.method.span();
    let args: Vec<_> = call.args.iter().collect();
    let receiver = autoderef(context, written_receiver);
    let written_type = context.written_type_of(receiver);
    let ty = context.type_of(receiver);
    let is_sequence = matches!(ty, Type::Array(..) | Type::Slice(_));
    match (name.as_str(), args.as_slice(), &ty) {
        _ if is_users => {}
        _ if (ty.item().is_some()
            || has_iterator_method(&mut context.env, &written_type, &call.method))
            && let Some(result) = infer_iterator_method(context, call, written_receiver)? =>
        {
            return Ok(result);
        }
        ("into", [], Type::Data(data))
            if !data.is_standard
                && receiver == written_receiver
                && require_no_own_item(&mut context.env, &written_type, &call.method) =>
        {
            return library_call(context, LibraryFile::Number, "into", vec![receiver], span);
        }
        ("into_iter", [], _) if is_collection(&ty) => {
            return into_iterator(context, written_receiver);
        }
        ("get_unchecked" | "get_unchecked_mut", [index], _) if is_sequence => {
            let place = infer_indexing(context, receiver, index, false, span)?;
            return Ok(push_borrow(context, place, name.ends_with("mut")));
        }
        ("copy_within", [source, to], _) if is_sequence => {
            let given = vec![
                receiver,
                infer_index_or_range(context, source)?,
                infer_index(context, to)?,
            ];
            return library_call(context, LibraryFile::Slice, &name, given, span);
        }
        // A reference is `Ord` itself, unless it leads to a float.
        ("min" | "max", [other], _)
            if receiver != written_receiver && is_integer(&context.env, &ty) =>
        {
            let given = vec![written_receiver, infer_expr(context, other)?];
            return library_call(context, LibraryFile::Std, &name, given, span);
        }
        ("get" | "get_mut", [index], _) if is_sequence => {
            let index = infer_index_or_range(context, index)?;
            let name = match context.type_of(index).item() {
                Some(_) if name == "get" => "get_range",
                Some(_) => "get_range_mut",
                None => &name,
            };
            return library_call(
                context,
                LibraryFile::Slice,
                name,
                vec![receiver, index],
                span,
            );
        }
        // Strings exist only as messages.
        ("expect", [Expr::Lit(_)], Type::Data(data))
            if matches!(&*data.name, "Option" | "Result") =>
        {
            let file = LibraryFile::for_methods_of_data(&data.name)[0];
            return library_call(context, file, "unwrap", vec![receiver], span);
        }
        _ => {}
    }
    let Some(mut callee) = find_method(context, &written_type, &name, span)? else {
        let message = if is_contested(&context.env, &written_type, &name, None) {
            "GPU code cannot tell which type parameter this is; give it its type with a `let`, \
             or name the trait, as in `Trait::method(x)`"
                .into()
        } else {
            missing_method(&name, &context.env.table.resolve(&ty))
        };
        return Err(Error::unsupported(span, message));
    };
    callee.turbofish = call.turbofish.as_ref();
    apply(context, callee, vec![receiver], &args)
}

/// Whether the type is the user's, and has this method from `Iterator` and not from itself.
pub(super) fn has_iterator_method(env: &mut TypeEnvironment, ty: &Type, name: &syn::Ident) -> bool {
    let is_provided = LibraryFile::Iterator.find(&name_of(name)).is_some()
        || ["into_iter", "flatten", "flat_map"]
            .iter()
            .any(|it| name == it);
    is_provided && is_own_iterator(env, ty) && require_no_own_item(env, ty, name)
}

/// The function of this name that belongs to a type: the user's, or the library's.
pub(super) fn find_method<'a>(
    context: &mut InferenceContext<'_, 'a>,
    ty: &Type,
    name: &str,
    span: Span,
) -> Result<Option<Callee<'a>>> {
    let kind = context.env.table.kind(ty);
    match kind {
        None => {}
        Some(VariableKind::Integer) => context.literals.force_none(),
        Some(_) => {
            let message =
                format!("`{name}` needs to know this value's type; write it, as in `2.0f32`");
            return Err(Error::unsupported(span, message));
        }
    }
    let env = &mut context.env;
    // A type can be made from several others, and the argument says which `impl` is meant.
    if name == "from" && has_only_conversions(env, ty) {
        let from = env.program.library(&[LibraryFile::Number], name);
        return Ok(from.map(|function| Callee::new(function, Some(ty.clone()), span)));
    }
    if let Some(own) = own_member(env, ty, name, span)? {
        return Ok(Some(Callee::new(own.item, Some(own.self_type), span)));
    }
    if let Type::Data(data) = env.table.shallow(ty)
        && let Some(member) = env.program.builtin_member(data.item, name)
    {
        return Ok(Some(Callee::new(member, Some(ty.clone()), span)));
    }
    let is_number = env.table.shallow(ty).as_scalar().is_some() || kind.is_some();
    Ok(match library_member(env, ty, name) {
        Some(function) => Some(Callee::new(function, is_number.then(|| ty.clone()), span)),
        None => {
            let derived = env.program.library(&[LibraryFile::Derived], name);
            derived.map(|function| Callee::new(function, Some(ty.clone()), span))
        }
    })
}

fn library_member(env: &mut TypeEnvironment, ty: &Type, name: &str) -> Option<ItemId> {
    let files: &[LibraryFile] = match (env.table.shallow(ty), env.table.kind(ty)) {
        (Type::Scalar(scalar), _) => LibraryFile::for_methods_of(scalar),
        (Type::Array(..) | Type::Slice(_), _) => &[LibraryFile::Slice, LibraryFile::Vector],
        (Type::Iterator(_), _) => &[LibraryFile::Iterator],
        (Type::Data(data), _) => env.program.library_files_of(data.item),
        (_, Some(VariableKind::Integer)) => &[LibraryFile::Integer, LibraryFile::Number],
        _ => &[],
    };
    env.program.library(files, name)
}

/// The user's member that the name means. The library's own calls never reach one.
fn own_member(
    env: &mut TypeEnvironment,
    ty: &Type,
    name: &str,
    span: Span,
) -> Result<Option<Member>> {
    if env.in_library() {
        return Ok(None);
    }
    // The library stands for what a type has itself, which comes before what a trait gives it. That
    // includes `f32::from`, whatever else an `f32` can be made from.
    match library_member(env, ty, name) {
        Some(function) if !env.program.item(function).is_internal => Ok(None),
        _ => find_member(env, ty, name, span),
    }
}

fn is_integer(env: &TypeEnvironment, ty: &Type) -> bool {
    env.table
        .resolve(ty)
        .as_scalar()
        .is_some_and(Scalar::is_integer)
}

/// `(a..b).contains(&x)`.
fn infer_range_contains<'a>(
    context: &mut InferenceContext<'_, 'a>,
    range: &'a syn::ExprRange,
    item: &'a Expr,
    span: Span,
) -> Result<ExprId> {
    let ty = context.fresh_type();
    let range = infer_range(context, range, &ty)?;
    let item = infer_coerced(context, item, &ty.reference())?;
    Ok(context.push(ExprKind::Contains(range, item), Type::BOOL, span))
}

/// The expression inside any parentheses.
fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(paren) => bare(&paren.expr),
        _ => expr,
    }
}

fn missing_method(name: &str, ty: &Type) -> String {
    let advice = match ty {
        Type::Data(_) if name == "into" => "call `from` with a value that is no reference",
        Type::Array(..) | Type::Slice(_) if name.starts_with("align_to") => {
            "use `view` or `view_mut`"
        }
        _ if ty.item().is_some() => {
            "the documentation of `anywarp::kernel` lists its methods; write the rest as a `for` loop"
        }
        Type::Data(data) if !data.is_standard => {
            "put `#[gpu]` on its `impl`, and on its trait if it has one"
        }
        _ => "the documentation of `anywarp::kernel` lists its methods; write this one as a `fn`",
    };
    format!("GPU code has no `{name}` for `{ty}`: {advice}")
}
