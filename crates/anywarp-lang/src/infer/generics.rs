//! Generic parameters, their arguments and their bounds.

use proc_macro2::Span;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::token::Plus;
use syn::{AngleBracketedGenericArguments, GenericArgument, GenericParam, ImplItem};
use syn::{TraitBound, TypeParamBound, WherePredicate};

use super::environment::TypeEnvironment;
use super::types::{const_argument, resolve_type, shape_of};
use crate::definition::{Definition, Scope};
use crate::error::{Error, Result};
use crate::notes::Check;
use crate::scalar::Scalar;
use crate::syntax::name_of;
use crate::ty::Type;

/// A trait of the user's own could give a method a meaning other than the library's. Each of these is
/// also in `anywarp::kernel::confirm::what_gpu_code_means`.
const KNOWN_TRAITS: &str = "Number Integer Float Atomic Plain Element Copy Clone Default Sized Send Sync Pod \
    Zeroable Debug Display PartialEq Eq PartialOrd Ord From Into Neg Not Add Sub Mul Div Rem \
    BitAnd BitOr BitXor Shl Shr Sum Product Fn FnMut FnOnce Iterator";

/// A generic parameter in scope. In an `impl`, `Self` and its associated types count too.
#[derive(Clone)]
pub(crate) struct Generic {
    pub(crate) name: String,
    pub(crate) argument: Type,
    /// The type of a const generic.
    pub(crate) const_type: Option<Scalar>,
}

/// The arguments for a definition: those written, and fresh variables for the rest.
pub(super) fn generic_arguments<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    definition: Definition<'a>,
    written: Option<&'a AngleBracketedGenericArguments>,
) -> Result<Vec<Type>> {
    let inherited = generic_params(env, definition.inherited_generics(), definition.scope)?;
    let mut arguments: Vec<_> = inherited.into_iter().map(|it| it.argument).collect();

    let written = written.into_iter().flat_map(|written| &written.args);
    let mut written = written.filter(|it| !matches!(it, GenericArgument::Lifetime(_)));
    for param in generic_params(env, definition.own_generics(), definition.scope)? {
        arguments.push(match (written.next(), param.const_type) {
            (None | Some(GenericArgument::Type(syn::Type::Infer(_))), _) => param.argument,
            (Some(GenericArgument::Type(ty)), None) => resolve_type(env, ty)?,
            (Some(GenericArgument::Const(expr)), Some(ty)) => const_argument(env, expr, ty)?,
            // A bare name parses as a type, even where it is a constant.
            (Some(GenericArgument::Type(name)), Some(ty)) => {
                let expr = syn::parse2(quote::quote!(#name))?;
                const_argument(env, env.program.storage.exprs.alloc(expr), ty)?
            }
            (Some(other), _) => {
                return Err(Error::ill_typed(
                    other.span(),
                    "wrong kind of generic argument",
                ));
            }
        });
    }
    arguments.extend(definition.anonymous_generics().map(|_| env.fresh_type()));
    match written.next() {
        Some(extra) => Err(Error::unsupported_syntax(
            extra,
            "too many generic arguments",
        )),
        None => Ok(arguments),
    }
}

/// The parameters that are declared in `scope`, each with a fresh variable as its argument.
fn generic_params<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    declared: impl IntoIterator<Item = &'a syn::Generics>,
    scope: Scope,
) -> Result<Vec<Generic>> {
    let mut params = Vec::new();
    for param in declared.into_iter().flat_map(|generics| &generics.params) {
        let (name, const_type) = match param {
            GenericParam::Lifetime(_) => continue,
            GenericParam::Type(param) if param.default.is_none() => (&param.ident, None),
            GenericParam::Const(param) if param.default.is_none() => {
                let ty = env.within(scope, Vec::new(), |env| resolve_type(env, &param.ty))?;
                (&param.ident, ty.as_scalar())
            }
            _ => {
                let message = "GPU code has no default arguments; remove this one";
                return Err(Error::unsupported_syntax(param, message));
            }
        };
        params.push(Generic {
            name: name_of(name),
            argument: env.fresh_type(),
            const_type,
        });
    }
    Ok(params)
}

/// Pairs a definition's generic parameters with `arguments`.
pub(super) fn bind_generics<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    definition: Definition<'a>,
    arguments: &[Type],
) -> Result<Vec<Generic>> {
    all_bounds(definition).try_for_each(check_bound)?;
    let mut generics = generic_params(env, definition.all_generics(), definition.scope)?;
    for anonymous in definition.anonymous_generics() {
        generics.push(Generic {
            name: anonymous_name(anonymous),
            argument: Type::unit(),
            const_type: None,
        });
    }
    for (generic, argument) in generics.iter_mut().zip(arguments) {
        generic.argument = argument.clone();
    }
    env.within(definition.scope, generics, |env| {
        if let Some(owner) = definition.implementation() {
            bind_alias(env, "Self".into(), &owner.self_ty)?;
            for member in &owner.items {
                if let ImplItem::Type(alias) = member {
                    bind_alias(env, format!("Self::{}", name_of(&alias.ident)), &alias.ty)?;
                }
            }
        }
        for (name, bound) in definition.all_generics().flat_map(bounds) {
            if let Some(shape) = shape_of(env, bound)?
                && let Some(generic) = env.generic(&name).cloned()
            {
                env.unify(&generic.argument, &shape, bound.span())?;
            }
        }
        Ok(env.generics().to_vec())
    })
}

/// Has rustc confirm that each bound is the trait that its name suggests.
pub(super) fn note_bounds<'a>(env: &mut TypeEnvironment<'_, 'a>, definition: Definition<'a>) {
    for bound in all_bounds(definition) {
        env.require(Check::Trait(bound.path.clone(), trait_name(bound)));
    }
}

fn bind_alias<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    name: String,
    ty: &'a syn::Type,
) -> Result<()> {
    let argument = resolve_type(env, ty)?;
    env.add_generics([Generic {
        name,
        argument,
        const_type: None,
    }]);
    Ok(())
}

/// Says what type a member belongs to: its `Self` or, in the library, its `T`.
pub(super) fn bind_subject(
    env: &mut TypeEnvironment,
    generics: &[Generic],
    ty: Option<Type>,
    span: Span,
) -> Result<()> {
    let find = |name| generics.iter().find(|generic| generic.name == name);
    match (ty, find("Self").or(find("T"))) {
        (Some(ty), Some(subject)) => env.unify(&ty, &subject.argument, span),
        _ => Ok(()),
    }
}

/// Each trait that bounds a type, after that type as it is written.
fn bounds(generics: &syn::Generics) -> impl Iterator<Item = (String, &TraitBound)> {
    let inline = generics
        .type_params()
        .map(|param| (name_of(&param.ident), &param.bounds));
    let clauses = generics.where_clause.iter().flat_map(|it| &it.predicates);
    let trailing = clauses.filter_map(|predicate| match predicate {
        WherePredicate::Type(syn::PredicateType {
            bounded_ty, bounds, ..
        }) => Some((quote::quote!(#bounded_ty).to_string(), bounds)),
        _ => None,
    });
    let lists = inline.chain(trailing);
    lists.flat_map(|(name, bounds)| traits(bounds).map(move |bound| (name.clone(), bound)))
}

fn traits(bounds: &Punctuated<TypeParamBound, Plus>) -> impl Iterator<Item = &TraitBound> {
    bounds.iter().filter_map(|bound| match bound {
        TypeParamBound::Trait(bound) => Some(bound),
        _ => None,
    })
}

/// The name of the generic parameter that an `impl Trait` stands for.
pub(super) fn anonymous_name(syntax: &syn::TypeImplTrait) -> String {
    format!("{syntax:p}")
}

/// The bounds of a definition's generic parameters, named or not.
fn all_bounds<'a>(definition: Definition<'a>) -> impl Iterator<Item = &'a TraitBound> {
    let named = definition
        .all_generics()
        .flat_map(bounds)
        .map(|(_, bound)| bound);
    let anonymous = definition
        .anonymous_generics()
        .flat_map(|it| traits(&it.bounds));
    named.chain(anonymous)
}

fn trait_name(bound: &TraitBound) -> String {
    let name = bound.path.segments.last().map(|last| name_of(&last.ident));
    name.unwrap_or_default()
}

fn check_bound(bound: &TraitBound) -> Result<()> {
    let name = trait_name(bound);
    if KNOWN_TRAITS
        .split(' ')
        .any(|known| known == name.trim_end_matches("Assign"))
    {
        return Ok(());
    }
    let message = "GPU code cannot use this trait; bound by `Number`, `Integer`, `Float` or `Fn`";
    Err(Error::unsupported_syntax(bound, message))
}

/// The trait of `core::ops` whose method has this name.
pub(super) fn operator_trait(method: &str) -> Option<String> {
    let operator = method.trim_end_matches("_assign");
    let suffix = if operator == method { "" } else { "Assign" };
    let mut known = KNOWN_TRAITS.split(' ');
    let name = known.find(|known| known.eq_ignore_ascii_case(operator))?;
    Some(format!("{name}{suffix}"))
}
