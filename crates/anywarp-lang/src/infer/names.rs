//! Paths in expressions and patterns.

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{AngleBracketedGenericArguments, ExprPath, Fields, Ident, QSelf};

use super::associated::{named_item, resolve_associated, resolve_through_type};
use super::call::{Callee, finish_call, instantiate};
use super::closure::forwarding_closure;
use super::context::InferenceContext;
use super::data::{Constructor, construct, find_constructor};
use super::environment::TypeEnvironment;
use super::resolutions::note_function;
use super::types::{named_type, segments_of, turbofish};
use crate::error::{Error, Result};
use crate::hir::{ExprId, ExprKind};
use crate::library::LibraryFile;
use crate::notes::Claim;
use crate::program::{Meaning, Namespace};
use crate::scalar::{Number, Scalar};
use crate::syntax::name_of;
use crate::ty::Type;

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
        (None, _) => resolve_qualified(context, segments_of(path), at)?,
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
    let item = match variable {
        Some((_, scope)) if scope == context.env.scope() => None,
        _ => context
            .env
            .program
            .look_up(context.env.scope(), Namespace::Value, &name),
    };
    if let Some((local, scope)) = variable
        && item
            .as_ref()
            .is_none_or(|(_, item_scope)| *item_scope <= scope)
    {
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
    match item {
        Some((Meaning::Item(id), _)) => named_item(context, id, span).map(Some),
        Some((Meaning::Import(path), _)) if path[0] != "super" && path[0] != "crate" => {
            resolve_absolute(context, &path, at)
        }
        _ => resolve_undeclared(context, name, at),
    }
}

/// A name that is no variable, constant or function of the user's.
fn resolve_undeclared<'a>(
    context: &mut InferenceContext<'_, 'a>,
    name: String,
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
    for mut path in context.env.program.globs(context.env.scope()) {
        path.push(name.clone());
        if let Some(named) = resolve_absolute(context, &path, at)? {
            return Ok(Some(named));
        }
    }
    match name.as_str() {
        "Some" | "None" => resolve_absolute(context, &["core".into(), "Option".into(), name], at),
        "Ok" => resolve_undeclared(context, "Some".into(), NameUse { own: None, ..at }),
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
        env.program.library(LibraryFile::FUNCTIONS, name)?,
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
    let function = env
        .program
        .library(&[LibraryFile::Std, LibraryFile::Derived], name)?;
    let callee = Callee::new(function, None, span);
    Some(Named::Function(
        callee,
        FunctionSource::Builtin(format!("::core::{module}::{name}")),
    ))
}

fn resolve_qualified<'a>(
    context: &mut InferenceContext<'_, 'a>,
    mut path: Vec<String>,
    at: NameUse<'a>,
) -> Result<Option<Named<'a>>> {
    if !context.env.in_library()
        && let Some((Meaning::Import(prefix), _)) =
            context
                .env
                .program
                .look_up(context.env.scope(), Namespace::Type, &path[0])
    {
        path.splice(..1, prefix);
    }
    resolve_absolute(context, &path, at)
}

fn resolve_absolute<'a>(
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
        [module @ ("array" | "cmp" | "hint" | "mem"), name] => {
            find_standard(&mut context.env, module, name, at.span)
        }
        ["Default", name] => find_standard(&mut context.env, "default::Default", name, at.span),
        ["anywarp", "prelude" | "kernel", name] => find_builtin(&mut context.env, name, at.span),
        ["self", name] => match context
            .env
            .program
            .look_up_in_module(Namespace::Value, name)
        {
            Some((Meaning::Item(id), _)) => Some(named_item(context, id, at.span)?),
            _ => None,
        },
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
    if matches!(root, "std" | "core") || Scalar::from_name(root).is_some() {
        let message = format!(
            "GPU code has no `{name}`; the documentation of `anywarp::kernel` lists what it has"
        );
        return Error::unsupported(path.span(), message);
    }
    Error::unsupported(
        path.span(),
        format!(
            "GPU code cannot see `{name}`: it is not built in, and a macro sees only its own item. \
             Declare it inside the kernel, or put both in the same `#[gpu_kernel] mod`"
        ),
    )
}
