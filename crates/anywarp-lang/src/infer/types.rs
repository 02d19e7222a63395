//! Written types and signatures.

use syn::spanned::Spanned;
use syn::{AngleBracketedGenericArguments, GenericArgument, PathArguments, ReturnType};
use syn::{QSelf, Signature, TraitBound, TypeParamBound};

use super::bounds::{TraitRef, resolve_trait_ref};
use super::data::declared_type;
use super::environment::TypeEnvironment;
use super::evaluate_constant;
use super::generics::anonymous_name;
use super::obligations::{Projection, find_projection, project};
use crate::definition::{ITERATOR_TRAITS, ItemId, Syntax, input_type};
use crate::error::{Error, Result};
use crate::library::LibraryFile;
use crate::notes::Check;
use crate::program::{Meaning, Namespace};
use crate::scalar::Scalar;
use crate::syntax::{name_of, segments_of};
use crate::ty::Type;

pub(super) fn resolve_type<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    syntax: &'a syn::Type,
) -> Result<Type> {
    Ok(match syntax {
        syn::Type::Paren(inner) => resolve_type(env, &inner.elem)?,
        syn::Type::Group(inner) => resolve_type(env, &inner.elem)?,
        syn::Type::Infer(_) | syn::Type::Never(_) => env.fresh_type(),
        syn::Type::Reference(reference) => resolve_type(env, &reference.elem)?.reference(),
        syn::Type::Ptr(pointer) if matches!(*pointer.elem, syn::Type::Slice(_)) => {
            resolve_type(env, &pointer.elem)?.reference()
        }
        syn::Type::Slice(slice) => Type::Slice(resolve_type(env, &slice.elem)?.into()),
        syn::Type::Array(array) => Type::array(
            resolve_type(env, &array.elem)?,
            const_argument(env, &array.len, Scalar::Usize)?,
        ),
        syn::Type::Tuple(tuple) => Type::Tuple(resolve_types(env, &tuple.elems)?.into()),
        syn::Type::BareFn(function) => {
            let params = resolve_types(env, function.inputs.iter().map(|input| &input.ty))?;
            Type::function(&params, &result_type(env, &function.output)?)
        }
        syn::Type::ImplTrait(anonymous)
            if let Some(generic) = env.generic(&anonymous_name(anonymous)) =>
        {
            generic.argument.clone()
        }
        syn::Type::ImplTrait(syn::TypeImplTrait { bounds, .. })
        | syn::Type::TraitObject(syn::TypeTraitObject { bounds, .. }) => {
            let shape = match bounds.first() {
                Some(TypeParamBound::Trait(bound)) => shape_of(env, bound)?,
                _ => None,
            };
            let message = "GPU code can use only `Fn` and `Iterator` like this; write the type or a type parameter, \
                or an enum to choose at run time";
            shape.ok_or_else(|| Error::unsupported_syntax(syntax, message))?
        }
        syn::Type::Path(syn::TypePath { qself: None, path }) => {
            let written = path.segments.last().and_then(turbofish);
            let ty = named_type(env, &segments_of(path), written)?;
            ty.ok_or_else(|| unknown_type(syntax))?
        }
        syn::Type::Path(syn::TypePath {
            qself: Some(qself),
            path,
        }) => {
            let ty = qualified_type(env, qself, path, path.segments.len())?;
            ty.ok_or_else(|| unknown_type(syntax))?
        }
        _ => return Err(unknown_type(syntax)),
    })
}

/// The type that `<T>` or `<T as Trait>::Name` is, where the path has `len` segments.
pub(super) fn qualified_type<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    qself: &'a QSelf,
    path: &'a syn::Path,
    len: usize,
) -> Result<Option<Type>> {
    let names = segments_of(path);
    match (
        qself.position,
        &names[qself.position.min(len)..len],
        &*qself.ty,
    ) {
        (0, [], ty) => resolve_type(env, ty).map(Some),
        (0, [name], syn::Type::Path(syn::TypePath { qself: None, path })) => {
            let mut whole = segments_of(path);
            whole.push(name.clone());
            generic_type(env, &whole)
        }
        (1.., [name], _) if let Some(trait_ref) = qualified_trait(env, qself, path)? => {
            let span = path.span();
            let name = name.clone();
            Ok(Some(project(env, Projection { trait_ref, name }, span)))
        }
        _ => Ok(None),
    }
}

/// The `T as Trait` that a path starts with, if the trait is the user's.
pub(super) fn qualified_trait<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    qself: &'a QSelf,
    path: &'a syn::Path,
) -> Result<Option<TraitRef>> {
    let Some(item) = find_trait(env, &segments_of(path)[..qself.position]) else {
        return Ok(None);
    };
    let self_type = resolve_type(env, &qself.ty)?;
    let segment = path.segments.get(qself.position - 1);
    resolve_trait_ref(env, item, self_type, segment).map(Some)
}

/// A generic parameter, or an associated type that its bounds give it, as in `W::Sum`.
fn generic_type(env: &mut TypeEnvironment, path: &[String]) -> Result<Option<Type>> {
    if let Some(generic) = env.generic(&path.join("::")) {
        return Ok(Some(generic.argument.clone()));
    }
    let [parameter, name] = path else {
        return Ok(None);
    };
    let generics = env.generics_mut();
    let in_scope = generics.enclosing_trait.iter().chain(&generics.bounds);
    let bounds: Vec<_> = in_scope
        .filter(|it| it.subject == *parameter)
        .cloned()
        .collect();
    for bound in bounds {
        let span = bound.span;
        if let Some(projection) = find_projection(env, bound, name)? {
            return Ok(Some(project(env, projection, span)));
        }
    }
    Ok(None)
}

/// The trait of the user's that a path names.
pub(super) fn find_trait(env: &mut TypeEnvironment, path: &[String]) -> Option<ItemId> {
    if env.in_library() || env.generic(path.first()?).is_some() {
        return None;
    }
    match env.program.resolve(env.scope(), Namespace::Type, path)? {
        (Meaning::Item(id, rest), _) if rest.is_empty() => {
            matches!(env.program.item(id).syntax, Syntax::Trait(_)).then_some(id)
        }
        _ => None,
    }
}

fn resolve_types<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    written: impl IntoIterator<Item = &'a syn::Type>,
) -> Result<Vec<Type>> {
    written
        .into_iter()
        .map(|ty| resolve_type(env, ty))
        .collect()
}

/// The type of everything that meets a bound such as `Fn(f32) -> f32` or `Iterator<Item = u8>`.
pub(super) fn shape_of<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    bound: &'a TraitBound,
) -> Result<Option<Type>> {
    let Some(last) = bound.path.segments.last() else {
        return Ok(None);
    };
    Ok(match &last.arguments {
        PathArguments::Parenthesized(function) => {
            let params = resolve_types(env, &function.inputs)?;
            Some(Type::function(
                &params,
                &result_type(env, &function.output)?,
            ))
        }
        PathArguments::AngleBracketed(written)
            if ITERATOR_TRAITS.iter().any(|name| last.ident == name)
                && let Some(GenericArgument::AssocType(item)) = written.args.first() =>
        {
            env.require(Check::Trait(bound.path.clone(), name_of(&last.ident)));
            Some(Type::Iterator(resolve_type(env, &item.ty)?.into()))
        }
        _ => None,
    })
}

pub(super) fn named_type<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    path: &[String],
    written: Option<&'a AngleBracketedGenericArguments>,
) -> Result<Option<Type>> {
    if let Some(ty) = generic_type(env, path)? {
        return Ok(Some(ty));
    }
    let scope = env.scope();
    let found = match path {
        [name] if env.in_library() => match library_type(env, name) {
            Some(ty) => return Ok(Some(ty)),
            None => None,
        },
        _ => env.program.resolve(scope, Namespace::Type, path),
    };
    let full = match found {
        Some((Meaning::Item(id, rest), _)) if rest.is_empty() => {
            return declared_type(env, id, written).map(Some);
        }
        Some((Meaning::Item(..), _)) => return Ok(None),
        Some((Meaning::External(full), _)) => full,
        _ => path.to_vec(),
    };
    let name = match full.as_slice() {
        [root, module, name] if root == "std" || root == "core" => match (&**module, &**name) {
            ("slice", "Iter" | "IterMut") => return iterator_type(env, written, Type::reference),
            ("array", "IntoIter") => return iterator_type(env, written, |item| item),
            _ => name,
        },
        [name] => name,
        [root, .., name] if ["std", "core", "cmp", "half", "anywarp"].contains(&&**root) => name,
        _ => return Ok(None),
    };
    match env.program.library(LibraryFile::TYPES, name) {
        Some(id) => declared_type(env, id, written).map(Some),
        None if name == "Half2" => pair_type(env, written),
        None => Ok(Scalar::from_name(name).map(Type::from)),
    }
}

/// An iterator of the standard library, whose items follow from its first type argument.
fn iterator_type<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    written: Option<&'a AngleBracketedGenericArguments>,
    item_of: fn(Type) -> Type,
) -> Result<Option<Type>> {
    let mut arguments = written.into_iter().flat_map(|it| &it.args);
    let Some(GenericArgument::Type(element)) =
        arguments.find(|it| !matches!(it, GenericArgument::Lifetime(_)))
    else {
        return Ok(None);
    };
    let item = item_of(resolve_type(env, element)?);
    Ok(Some(Type::Iterator(item.into())))
}

/// `Half2<T>`, which is a scalar of its own for each `T`.
fn pair_type<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    written: Option<&'a AngleBracketedGenericArguments>,
) -> Result<Option<Type>> {
    let Some(GenericArgument::Type(syntax)) = written.and_then(|it| it.args.first()) else {
        return Ok(None);
    };
    let half = resolve_type(env, syntax)?;
    if env.table.kind(&half).is_some() {
        return Ok(Some(env.table.pair_of(half)));
    }
    let pair = env.table.shallow(&half).as_scalar().and_then(Scalar::pair);
    let message = "GPU code has pairs only of `f16` and `bf16`; give this the bound `Half`";
    let pair = pair.ok_or_else(|| Error::unsupported_syntax(syntax, message))?;
    Ok(Some(pair.into()))
}

/// The types that only the library can name, which go with its `T`.
fn library_type(env: &TypeEnvironment, name: &str) -> Option<Type> {
    // For a literal of unknown type this guesses, and rustc refuses the call.
    let subject = || env.table.resolve(&env.generic("T")?.argument).as_scalar();
    Some(match name {
        "Unsigned" => subject()?.unsigned().into(),
        "Signed" => subject()?.signed().into(),
        "Element" => subject()?.half_of_pair()?.into(),
        "Bytes" => Type::array(Scalar::U8.into(), Type::Const(subject()?.bytes())),
        _ => return None,
    })
}

/// An array's length or a const generic's argument, which may itself be being inferred.
pub(super) fn const_argument<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    expr: &'a syn::Expr,
    ty: Scalar,
) -> Result<Type> {
    match expr {
        syn::Expr::Infer(_) => Ok(env.fresh_type()),
        syn::Expr::Path(path)
            if let Some(name) = path.path.get_ident()
                && let Some(generic) = env.generic(&name_of(name)) =>
        {
            Ok(generic.argument.clone())
        }
        _ => evaluate_constant(env, expr, Some(ty)).map(Type::Const),
    }
}

/// The types of the parameters and of the result.
pub(super) fn resolve_signature<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    signature: &'a Signature,
) -> Result<(Vec<Type>, Type)> {
    check_signature(env, signature)?;
    let params = resolve_types(env, signature.inputs.iter().map(input_type))?;
    Ok((params, result_type(env, &signature.output)?))
}

/// Refuses the kinds of function that GPU code does not have.
pub(super) fn check_signature(env: &TypeEnvironment, signature: &Signature) -> Result<()> {
    if let Some(keyword) = signature.asyncness {
        return Err(Error::unsupported(
            keyword.span,
            "GPU code cannot be `async`; remove this",
        ));
    }
    if let (Some(receiver), None) = (signature.receiver(), env.generic("Self")) {
        let message = "a kernel is a free function; remove `self`";
        return Err(Error::unsupported_syntax(receiver, message));
    }
    Ok(())
}

pub(super) fn result_type<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    output: &'a ReturnType,
) -> Result<Type> {
    match output {
        ReturnType::Default => Ok(Type::unit()),
        ReturnType::Type(_, ty) => resolve_type(env, ty),
    }
}

pub(super) fn turbofish(segment: &syn::PathSegment) -> Option<&AngleBracketedGenericArguments> {
    match &segment.arguments {
        PathArguments::AngleBracketed(arguments) => Some(arguments),
        _ => None,
    }
}

fn unknown_type(syntax: &syn::Type) -> Error {
    Error::unsupported_syntax(
        syntax,
        "GPU code cannot use this type; write a number of up to 64 bits, a `bool`, an array, a tuple, \
         a slice, an `Option`, or a type of your own with `#[gpu]` on its definition",
    )
}
