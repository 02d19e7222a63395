//! Method calls, and the search for the function that a type has under a name.

use proc_macro2::Span;
use syn::{Expr, RangeLimits};

use super::call::{Callee, apply, infer_range, library_call};
use super::coercion::{autoderef, infer_coerced};
use super::context::InferenceContext;
use super::data::find_member;
use super::environment::TypeEnvironment;
use super::expr::{infer_expr, push_borrow};
use super::index::{infer_index, infer_indexing};
use super::resolutions::{RANGE_CONTAINS, describe_method, note_method};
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
    let receiver = autoderef(context, written_receiver);
    let receiver_type = context.type_of(receiver);
    let member = own_member(&mut context.env, &receiver_type, &name, span)?;
    let method = describe_method(context, call, written_receiver, member);
    let result = apply_method(context, call, written_receiver, member.is_some())?;
    note_method(&mut context.env, call, method);
    Ok(result)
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
    let mut receiver = autoderef(context, written_receiver);
    let ty = context.type_of(receiver);
    let is_sequence = matches!(ty, Type::Array(..) | Type::Slice(_));
    if let Type::Iterator(_) = ty {
        refuse_resuming(context, &name, written_receiver, span)?;
    }
    match (name.as_str(), args.as_slice(), &ty) {
        _ if is_users => {}
        ("into_iter", [], Type::Array(..) | Type::Slice(_) | Type::Iterator(_)) => {
            return into_iterator(context, written_receiver);
        }
        ("get_unchecked" | "get_unchecked_mut", [index], _) if is_sequence => {
            let place = infer_indexing(context, receiver, index, false, span)?;
            return Ok(push_borrow(context, place, name.ends_with("mut")));
        }
        ("get" | "get_mut", [Expr::Range(range)], _) if is_sequence => {
            let (Some(start), Some(end), RangeLimits::HalfOpen(_)) =
                (&range.start, &range.end, range.limits)
            else {
                return Err(Error::unsupported_syntax(
                    range,
                    "in GPU code, write this range as `start..end`",
                ));
            };
            let given = vec![
                receiver,
                infer_index(context, start)?,
                infer_index(context, end)?,
            ];
            return library_call(context, LibraryFile::Slice, "get_range", given, span);
        }
        // A reference is `Ord` itself, unless it leads to a float.
        ("min" | "max", [other], _)
            if receiver != written_receiver && is_integer(&context.env, &ty) =>
        {
            let given = vec![written_receiver, infer_expr(context, other)?];
            return library_call(context, LibraryFile::Std, &name, given, span);
        }
        ("get" | "get_mut", [index], _) if is_sequence => {
            let given = vec![receiver, infer_index(context, index)?];
            return library_call(context, LibraryFile::Slice, &name, given, span);
        }
        // Strings exist only as messages.
        ("expect", [Expr::Lit(_)], Type::Data(data)) if &*data.name == "Option" => {
            return library_call(context, LibraryFile::Option, "unwrap", vec![receiver], span);
        }
        ("zip", [other], Type::Iterator(_)) => {
            let other = infer_expr(context, other)?;
            let given = vec![receiver, into_iterator(context, other)?];
            return library_call(context, LibraryFile::Adapters, "zip", given, span);
        }
        ("sum" | "product", [], Type::Iterator(item))
            if matches!(context.env.table.shallow(item), Type::Ref(_)) =>
        {
            receiver = library_call(
                context,
                LibraryFile::Adapters,
                "copied",
                vec![receiver],
                span,
            )?;
        }
        _ => {}
    }
    let Some(mut callee) = find_method(context, &ty, &name, span)? else {
        let message = missing_method(&name, &context.env.table.resolve(&ty));
        return Err(Error::unsupported(span, message));
    };
    callee.turbofish = call.turbofish.as_ref();
    apply(context, callee, vec![receiver], &args)
}

/// The function of this name that belongs to a type: the user's, or the library's.
pub(super) fn find_method<'a>(
    context: &mut InferenceContext<'_, 'a>,
    ty: &Type,
    name: &str,
    span: Span,
) -> Result<Option<Callee<'a>>> {
    let files: &[LibraryFile] = match (ty, context.env.table.kind(ty)) {
        (Type::Scalar(scalar), _) => LibraryFile::for_methods_of(*scalar),
        (Type::Array(..) | Type::Slice(_), _) => &[LibraryFile::Slice, LibraryFile::Vector],
        (Type::Iterator(_), _) => &[LibraryFile::Adapters, LibraryFile::Iterator],
        (Type::Data(data), _) => context.env.program.library_files_of(data.item),
        (_, Some(VariableKind::Integer)) => {
            context.literals.note_ambiguous_receiver();
            &[LibraryFile::Integer, LibraryFile::Number]
        }
        (_, Some(_)) => {
            let message =
                format!("`{name}` needs to know this value's type; write it, as in `2.0f32`");
            return Err(Error::unsupported(span, message));
        }
        _ => &[],
    };
    let own = own_member(&mut context.env, ty, name, span)?;
    let is_number = ty.as_scalar().is_some() || context.env.table.kind(ty).is_some();
    Ok(match (own, context.env.program.library(files, name)) {
        // `f32::from` is the library's, whatever else `f32` can be made from.
        (Some(_), Some(_)) if name != "from" => {
            let message = format!("GPU code has its own `{name}` for this type; rename yours");
            return Err(Error::unsupported(span, message));
        }
        (_, Some(function)) => Some(Callee::new(function, is_number.then(|| ty.clone()), span)),
        (Some(function), None) => Some(Callee::new(function, Some(ty.clone()), span)),
        (None, None) => {
            let derived = context.env.program.library(&[LibraryFile::Derived], name);
            derived.map(|function| Callee::new(function, Some(ty.clone()), span))
        }
    })
}

/// The library's own calls never reach an `impl` of the user's.
fn own_member(
    env: &mut TypeEnvironment,
    ty: &Type,
    name: &str,
    span: Span,
) -> Result<Option<ItemId>> {
    if env.in_library() {
        return Ok(None);
    }
    find_member(env, ty, name, span)
}

/// An iterator here has no state, so nothing may use a part of it and leave the rest.
fn refuse_resuming(
    context: &InferenceContext,
    method: &str,
    iterator: ExprId,
    span: Span,
) -> Result<()> {
    let is_kept = matches!(
        context.kind_of(iterator),
        ExprKind::Local(_) | ExprKind::Field(..) | ExprKind::Index { .. } | ExprKind::Deref(_)
    );
    let stops_early = matches!(method, "any" | "all" | "find" | "position");
    if matches!(context.type_of(iterator), Type::Ref(_))
        || (is_kept && stops_early && !context.env.in_library())
    {
        let message =
            "GPU code cannot resume an iterator; build it in the expression that uses it up";
        return Err(Error::unsupported(span, message));
    }
    Ok(())
}

/// What `IntoIterator` makes of a value.
pub(super) fn into_iterator(context: &mut InferenceContext, value: ExprId) -> Result<ExprId> {
    let target = autoderef(context, value);
    let span = context.span_of(value);
    match context.type_of(target) {
        Type::Iterator(_) => refuse_resuming(context, "", value, span).map(|()| value),
        Type::Array(..) | Type::Slice(_) if target != value => {
            library_call(context, LibraryFile::Slice, "iter", vec![target], span)
        }
        ty @ Type::Array(..) => {
            // It walks a copy, so a loop's body may change the array.
            let copy = ExprKind::Block {
                statements: Vec::new(),
                tail: Some(value),
            };
            let copy = context.push(copy, ty, span);
            let elements = library_call(context, LibraryFile::Slice, "iter", vec![copy], span)?;
            library_call(
                context,
                LibraryFile::Adapters,
                "copied",
                vec![elements],
                span,
            )
        }
        _ => Err(Error::unsupported(
            span,
            "GPU code iterates over ranges, arrays and slices; for anything else, write `while`",
        )),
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
        Type::Array(..) | Type::Slice(_) if name.starts_with("align_to") => {
            "it cannot view memory as another type; use `load_vector`, `from_bits` or `from_le_bytes`"
        }
        Type::Iterator(_) => {
            "the documentation of `anywarp::kernel` lists its methods; write the rest as a `for` loop"
        }
        Type::Data(data) if !matches!(&*data.name, "Option" | "Ordering") => {
            "it sees only the `impl`s inside the `#[gpu_kernel]` item"
        }
        _ => "the documentation of `anywarp::kernel` lists its methods; write this one as a `fn`",
    };
    format!("GPU code has no `{name}` for `{ty}`: {advice}")
}
