//! Paths in expressions and patterns.

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{AngleBracketedGenericArguments, ExprPath, Fields, Ident, QSelf};

use super::associated::{named_item, resolve_associated, resolve_through_type};
use super::call::{Callee, finish_call, instantiate};
use super::closure::forwarding_closure;
use super::context::InferenceContext;
use super::data::{Constructor, construct, declared_type, find_constructor};
use super::environment::TypeEnvironment;
use super::path_resolutions::note_function;
use super::types::{named_type, turbofish};
use crate::definition::ItemId;
use crate::error::{Error, Result};
use crate::hir::{ExprId, ExprKind};
use crate::library::LibraryFile;
use crate::notes::Claim;
use crate::program::{Meaning, Namespace};
use crate::scalar::{Number, Scalar};
use crate::syntax::{name_of, segments_of};
use crate::ty::Type;

pub(super) const NO_HEAP: &str =
    "GPU code cannot allocate; use an array, `shared_mem!`, or a slice that the kernel is given";

/// What a path names.
pub(super) enum Named<'a> {
    Value(ExprId),
    Function(Callee<'a>, FunctionSource),
    Constructor(Constructor<'a>),
}

/// Where a function was found. Something that we cannot see may have the same name.
pub(super) enum FunctionSource {
    /// Among the user's items, which come before all others.
    Item,
    /// Among the builtins, at this full path.
    Builtin(String),
    /// Among the members of this type.
    Type(Type),
}

/// Where a name was written, and with what generic arguments.
#[derive(Clone, Copy)]
pub(super) struct NameUse<'a> {
    pub(super) span: Span,
    /// As in `Pair::<f32>::new`.
    pub(super) of_type: Option<&'a AngleBracketedGenericArguments>,
    own: Option<&'a AngleBracketedGenericArguments>,
    /// The type parameter, or `Self`, that the path starts with.
    pub(super) parameter: Option<&'a Ident>,
}

/// `whole` is the expression that the path is.
pub(super) fn infer_path<'a>(
    context: &mut InferenceContext<'_, 'a>,
    whole: &'a syn::Expr,
    path: &'a ExprPath,
) -> Result<ExprId> {
    let named = resolve_claimed_path(context, whole, path)?;
    let span = || path.span();
    Ok(match named {
        Named::Value(id) => id,
        Named::Function(callee, _) => {
            let span = callee.span;
            let signature = instantiate(&mut context.env, callee)?;
            let params = signature.params.clone();
            forwarding_closure(context, &params, span, |context, args| {
                finish_call(context, signature, args, span)
            })
        }
        Named::Constructor(unit) if matches!(unit.fields, Fields::Unit) => {
            construct(context, unit, Vec::new(), span())
        }
        Named::Constructor(tuple) => {
            let params = tuple.field_types.clone();
            forwarding_closure(context, &params, span(), |context, args| {
                construct(context, tuple, args, span())
            })
        }
    })
}

/// Resolves a path, and has rustc confirm it if it means a builtin or a type's function.
pub(super) fn resolve_claimed_path<'a>(
    context: &mut InferenceContext<'_, 'a>,
    whole: &'a syn::Expr,
    path: &'a ExprPath,
) -> Result<Named<'a>> {
    let named = resolve_path(context, path.qself.as_ref(), &path.path)?;
    match &named {
        Named::Function(_, FunctionSource::Builtin(name)) => {
            let claim = Claim::Builtin(name.clone());
            context.env.program.notes.claims.insert(whole, claim);
        }
        Named::Function(callee, FunctionSource::Type(ty)) => {
            note_function(&mut context.env, whole, callee, ty);
        }
        _ => {}
    }
    Ok(named)
}

pub(super) fn resolve_path<'a>(
    context: &mut InferenceContext<'_, 'a>,
    qself: Option<&'a QSelf>,
    path: &'a syn::Path,
) -> Result<Named<'a>> {
    let mut backwards = path.segments.iter().rev();
    let last = backwards.next().expect("a path has a segment");
    let at = NameUse {
        span: last.ident.span(),
        of_type: backwards.next().and_then(turbofish),
        own: turbofish(last),
        parameter: first_name(qself, path).filter(|it| context.env.generic(&name_of(it)).is_some()),
    };
    let named = match (qself, path.segments.len()) {
        (None, 1) => resolve_unqualified(context, &last.ident, at)?,
        _ if let Some(named) = resolve_through_type(context, qself, path, at)? => Some(named),
        (None, _) => resolve_qualified(context, &segments_of(path), at)?,
        _ => None,
    };
    let mut named = named.ok_or_else(|| unknown(path))?;
    if let Named::Function(callee, _) = &mut named {
        callee.turbofish = at.own;
    }
    Ok(named)
}

/// Resolves an identifier of a pattern or a format string.
pub(super) fn resolve_name<'a>(
    context: &mut InferenceContext<'_, 'a>,
    ident: &Ident,
) -> Result<Option<Named<'a>>> {
    let at = NameUse {
        span: ident.span(),
        of_type: None,
        own: None,
        parameter: None,
    };
    resolve_unqualified(context, ident, at)
}

fn resolve_unqualified<'a>(
    context: &mut InferenceContext<'_, 'a>,
    ident: &Ident,
    at: NameUse<'a>,
) -> Result<Option<Named<'a>>> {
    let name = name_of(ident);
    let span = at.span;
    let variable = context.visible().find(&name, span);
    let scope = context.env.scope();
    let path = std::slice::from_ref(&name);
    let item = match variable {
        Some(_) if context.env.in_library() => None,
        _ => context.env.program.resolve(scope, Namespace::Value, path),
    };
    if let Some((local, scope)) = variable
        && item
            .as_ref()
            .is_none_or(|(_, item_scope)| *item_scope <= scope)
    {
        // Hygiene may hide the variable, as it does from a macro's body, but we cannot be sure.
        if item.is_some() && !context.visible().is_certain(&name, span) {
            let message =
                format!("`{name}` may mean a variable or an item here; rename the variable");
            return Err(Error::unsupported(span, message));
        }
        return Ok(Some(Named::Value(context.push_local(local, span))));
    }
    if let Some(generic) = context.env.generic(&name)
        && let (Type::Const(bits), Some(ty)) = (&generic.argument, generic.const_type)
        && !item
            .as_ref()
            .is_some_and(|(_, scope)| context.env.program.is_block(*scope))
    {
        let number = Number::from_bits(ty, *bits);
        return Ok(Some(Named::Value(push_number(context, number, span))));
    }
    let is_hidden = item.is_some();
    let named = match item {
        Some((Meaning::Item(id, rest), _)) => return resolve_in_item(context, id, &rest, at),
        Some((Meaning::External(path), _)) => resolve_external(context, &path, at)?,
        _ => None,
    };
    match named {
        Some(named) => Ok(Some(named)),
        None => resolve_undeclared(context, name, is_hidden, at),
    }
}

/// The item itself, or what the `rest` of a path names in it.
fn resolve_in_item<'a>(
    context: &mut InferenceContext<'_, 'a>,
    id: ItemId,
    rest: &[String],
    at: NameUse<'a>,
) -> Result<Option<Named<'a>>> {
    match rest {
        [] => named_item(context, id, at.span).map(Some),
        [name] => {
            let ty = declared_type(&mut context.env, id, at.of_type)?;
            resolve_associated(context, &ty, name, at)
        }
        _ => Ok(None),
    }
}

/// A name that is no variable, constant or function that GPU code can see. If something else of
/// the user's may hide it, it can be only what rustc is asked to confirm.
fn resolve_undeclared<'a>(
    context: &mut InferenceContext<'_, 'a>,
    name: String,
    is_hidden: bool,
    at: NameUse<'a>,
) -> Result<Option<Named<'a>>> {
    if let Some(builtin) = find_builtin(&mut context.env, &name, at.span) {
        return Ok(Some(builtin));
    }
    if let Some(ty) = named_type(&mut context.env, std::slice::from_ref(&name), at.own)? {
        return Ok(find_constructor(&context.env, &ty, None).map(Named::Constructor));
    }
    let at = NameUse {
        of_type: at.own,
        ..at
    };
    let globs = context.env.program.globs(context.env.scope());
    for mut path in globs.into_iter().filter(|_| !is_hidden) {
        path.push(name.clone());
        if let Some(named) = resolve_qualified(context, &path, at)? {
            context
                .env
                .program
                .note_glob_import(context.env.scope(), path);
            return Ok(Some(named));
        }
    }
    match name.as_str() {
        "Some" | "None" => resolve_external(context, &["core".into(), "Option".into(), name], at),
        "Ok" | "Err" => resolve_external(context, &["core".into(), "Result".into(), name], at),
        "drop" | "size_of" => Ok(find_standard(&mut context.env, "mem", &name, at.span)),
        _ => Ok(None),
    }
}

fn find_builtin<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    name: &str,
    span: Span,
) -> Option<Named<'a>> {
    let callee = Callee::new(
        env.program.library_value(LibraryFile::FUNCTIONS, name)?,
        None,
        span,
    );
    Some(Named::Function(
        callee,
        FunctionSource::Builtin(format!("::anywarp::kernel::{name}")),
    ))
}

fn find_standard<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    module: &str,
    name: &str,
    span: Span,
) -> Option<Named<'a>> {
    let files = match module {
        "iter" => [LibraryFile::Sources, LibraryFile::Iterator],
        _ => [LibraryFile::Std, LibraryFile::Derived],
    };
    let function = env.program.library(&files, name)?;
    let callee = Callee::new(function, None, span);
    Some(Named::Function(
        callee,
        FunctionSource::Builtin(format!("::core::{module}::{name}")),
    ))
}

fn resolve_qualified<'a>(
    context: &mut InferenceContext<'_, 'a>,
    path: &[String],
    at: NameUse<'a>,
) -> Result<Option<Named<'a>>> {
    let scope = context.env.scope();
    let found = match context.env.generic(&path[0]) {
        Some(_) => None,
        None => context.env.program.resolve(scope, Namespace::Value, path),
    };
    match found {
        Some((Meaning::Item(id, rest), _)) => resolve_in_item(context, id, &rest, at),
        Some((Meaning::External(full), _)) if full.last().is_none_or(|it| it != "PhantomData") => {
            resolve_external(context, &full, at)
        }
        // A tuple struct is only a type here.
        _ if let Some(ty) = named_type(&mut context.env, path, at.own)? => {
            Ok(find_constructor(&context.env, &ty, None).map(Named::Constructor))
        }
        _ => resolve_external(context, path, at),
    }
}

/// A path that starts at a crate, a primitive type or a generic parameter.
fn resolve_external<'a>(
    context: &mut InferenceContext<'_, 'a>,
    path: &[String],
    at: NameUse<'a>,
) -> Result<Option<Named<'a>>> {
    let segments: Vec<_> = path.iter().map(String::as_str).collect();
    let relative = match segments.as_slice() {
        ["std" | "core", rest @ ..] => rest,
        all => all,
    };
    Ok(match *relative {
        [ty @ ("f32" | "f64"), "consts", name] => Scalar::from_name(ty)
            .and_then(|ty| Number::mathematical(ty, name))
            .map(|number| Named::Value(push_number(context, number, at.span))),
        [module @ ("array" | "cmp" | "hint" | "iter" | "mem"), name] => {
            find_standard(&mut context.env, module, name, at.span)
        }
        ["Default", name] => find_standard(&mut context.env, "default::Default", name, at.span),
        ["anywarp", "prelude" | "kernel", name] => find_builtin(&mut context.env, name, at.span),
        [.., name] => match named_type(&mut context.env, &path[..path.len() - 1], at.of_type)? {
            Some(ty) => resolve_associated(context, &ty, name, at)?,
            None => None,
        },
        [] => None,
    })
}

pub(super) fn push_number(context: &mut InferenceContext, number: Number, span: Span) -> ExprId {
    context.push(ExprKind::Number(number), number.ty.into(), span)
}

/// The `T` of `T::name` or `<T>::name`.
fn first_name<'a>(qself: Option<&'a QSelf>, path: &'a syn::Path) -> Option<&'a Ident> {
    match qself.map(|qself| &*qself.ty) {
        Some(syn::Type::Path(ty)) => ty.path.get_ident(),
        None if path.segments.len() == 2 => Some(&path.segments[0].ident),
        _ => None,
    }
}

fn unknown(path: &syn::Path) -> Error {
    let segments = segments_of(path);
    let root = segments[0].as_str();
    let name = segments.join("::");
    if root == "Half2" {
        let message = "GPU code must know which half this is; write `Half2::<T>`";
        return Error::unsupported(path.span(), message);
    }
    if matches!(root, "std" | "core") || Scalar::from_name(root).is_some() {
        let message = format!(
            "GPU code has no `{name}`; the documentation of `anywarp::kernel` lists what it has"
        );
        return Error::unsupported(path.span(), message);
    }
    let message = match root {
        "Box" | "String" | "Vec" => NO_HEAP.into(),
        _ => format!(
            "GPU code cannot see `{name}`; if it is yours, put `#[gpu]` on its definition or on its \
             `impl`, and otherwise write it again with that mark"
        ),
    };
    Error::unsupported(path.span(), message)
}
