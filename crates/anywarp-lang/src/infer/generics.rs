//! Generic parameters and their arguments.

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{AngleBracketedGenericArguments, GenericArgument, GenericParam, ImplItem};

use super::bounds::{Bound, TraitRef, check_bounds, predicates, resolve_bounds};
use super::bounds::{StandardBound, resolve_trait_ref, trait_name};
use super::environment::TypeEnvironment;
use super::types::{const_argument, find_trait, resolve_type};
use crate::definition::{Definition, Scope, Syntax};
use crate::error::{Error, Result};
use crate::scalar::Scalar;
use crate::syntax::{name_of, segments_of};
use crate::ty::Type;

/// A generic parameter in scope. In an `impl`, `Self` counts too, and so do the associated types of
/// a standard trait.
#[derive(Clone)]
pub(crate) struct Generic {
    pub(crate) name: String,
    pub(crate) argument: Type,
    /// The type of a const generic.
    pub(crate) const_type: Option<Scalar>,
}

impl Generic {
    pub(super) fn of_type(name: impl Into<String>, argument: Type) -> Self {
        Self {
            name: name.into(),
            argument,
            const_type: None,
        }
    }
}

/// The generic parameters of a definition, with their arguments and bounds.
#[derive(Clone, Default)]
pub(super) struct Generics {
    pub(super) params: Vec<Generic>,
    pub(super) bounds: Vec<Bound>,
    pub(super) standard_bounds: Vec<StandardBound>,
    /// The trait of the user's that is being declared or implemented here.
    pub(super) enclosing_trait: Option<Bound>,
}

impl Generics {
    fn of(params: Vec<Generic>) -> Self {
        Self {
            params,
            ..Self::default()
        }
    }

    pub(super) fn find(&self, name: &str) -> Option<&Generic> {
        self.params.iter().find(|generic| generic.name == name)
    }
}

/// The arguments for a definition: those written, and fresh variables for the rest.
pub(super) fn generic_arguments<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    definition: Definition<'a>,
    written: Option<&'a AngleBracketedGenericArguments>,
) -> Result<Vec<Type>> {
    let inherited = inherited_params(env, definition)?;
    let mut arguments: Vec<_> = inherited.into_iter().map(|it| it.argument).collect();

    let mut written = positional(written);
    for param in own_params(env, definition)? {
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

/// The arguments for a trait, after `self_type`. Those that are not written take their defaults.
pub(super) fn trait_arguments<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    definition: Definition<'a>,
    self_type: Type,
    written: Option<&'a AngleBracketedGenericArguments>,
) -> Result<Vec<Type>> {
    let mut arguments = generic_arguments(env, definition, written)?;
    arguments[0] = self_type;
    let declared = definition.own_generics().into_iter();
    let declared = declared.flat_map(|generics| &generics.params);
    let declared = declared.filter(|it| !matches!(it, GenericParam::Lifetime(_)));
    for (position, param) in (1..).zip(declared).skip(positional(written).count()) {
        let params = params_with(env, definition, &arguments)?;
        let const_type = params[position].const_type.unwrap_or(Scalar::Usize);
        let default = env.within(definition.scope, Generics::of(params), |env| match param {
            GenericParam::Type(param) => Some(resolve_type(env, param.default.as_ref()?)),
            GenericParam::Const(param) => {
                Some(const_argument(env, param.default.as_ref()?, const_type))
            }
            GenericParam::Lifetime(_) => None,
        });
        if let Some(default) = default {
            arguments[position] = default?;
        }
    }
    Ok(arguments)
}

/// The written arguments that go with type and const parameters.
fn positional(
    written: Option<&AngleBracketedGenericArguments>,
) -> impl Iterator<Item = &GenericArgument> {
    let all = written.into_iter().flat_map(|written| &written.args);
    all.filter(|it| matches!(it, GenericArgument::Type(_) | GenericArgument::Const(_)))
}

/// The parameters that a definition does not declare itself, each with a fresh variable.
fn inherited_params<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    definition: Definition<'a>,
) -> Result<Vec<Generic>> {
    let mut params = Vec::new();
    if definition.has_self_parameter() {
        params.push(Generic::of_type("Self", env.fresh_type()));
    }
    let declared = definition.inherited_generics();
    params.extend(generic_params(env, declared, definition.scope)?);
    Ok(params)
}

fn own_params<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    definition: Definition<'a>,
) -> Result<Vec<Generic>> {
    let declared = definition.own_generics();
    let has_default = |param: &&GenericParam| match param {
        GenericParam::Type(param) => param.default.is_some(),
        GenericParam::Const(param) => param.default.is_some(),
        GenericParam::Lifetime(_) => false,
    };
    if let Some(param) = declared.and_then(|it| it.params.iter().find(has_default))
        && !matches!(definition.syntax, Syntax::Trait(_))
    {
        let message = "in GPU code only a trait has default arguments; remove this one";
        return Err(Error::unsupported_syntax(param, message));
    }
    generic_params(env, declared, definition.scope)
}

/// The parameters that are declared in `scope`, each with a fresh variable as its argument.
fn generic_params<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    declared: Option<&'a syn::Generics>,
    scope: Scope,
) -> Result<Vec<Generic>> {
    let mut params = Vec::new();
    for param in declared.into_iter().flat_map(|generics| &generics.params) {
        let (name, const_type) = match param {
            GenericParam::Lifetime(_) => continue,
            GenericParam::Type(param) => (&param.ident, None),
            GenericParam::Const(param) => {
                let ty = env.within(scope, Generics::default(), |env| {
                    resolve_type(env, &param.ty)
                })?;
                (&param.ident, ty.as_scalar())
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

/// All of a definition's parameters, paired with `arguments`.
pub(super) fn params_with<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    definition: Definition<'a>,
    arguments: &[Type],
) -> Result<Vec<Generic>> {
    let mut params = inherited_params(env, definition)?;
    params.extend(own_params(env, definition)?);
    for anonymous in definition.anonymous_generics() {
        params.push(Generic::of_type(anonymous_name(anonymous), Type::unit()));
    }
    for (generic, argument) in params.iter_mut().zip(arguments) {
        generic.argument = argument.clone();
    }
    Ok(params)
}

/// Pairs a definition's generic parameters with `arguments`, and resolves their bounds.
pub(super) fn bind_generics<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    definition: Definition<'a>,
    arguments: &[Type],
) -> Result<Generics> {
    if env.is_at_max_depth() {
        let message = "GPU code cannot use a type that contains itself; link by indices";
        return Err(Error::unsupported(definition.name.span(), message));
    }
    let params = params_with(env, definition, arguments)?;
    env.within_type(definition.scope, Generics::of(params), |env| {
        let predicates = predicates(definition);
        // Supertraits matter only where the trait is itself a bound.
        if !matches!(definition.syntax, Syntax::Trait(_)) {
            check_bounds(env, &predicates)?;
        }
        if let Some(implementation) = definition.implementation() {
            bind_alias(env, "Self".into(), &implementation.self_ty)?;
        }
        let enclosing = enclosing_trait(env, definition, arguments)?.map(|trait_ref| Bound {
            subject: "Self".into(),
            trait_ref,
            bindings: Vec::new(),
            span: definition.name.span(),
        });
        let generics = env.generics_mut();
        generics.enclosing_trait.clone_from(&enclosing);
        if definition.declaring_trait().is_some() {
            generics.bounds.extend(enclosing.clone());
        }
        resolve_bounds(env, &predicates)?;
        if let (Some(implementation), None) = (definition.implementation(), enclosing) {
            bind_standard_aliases(env, implementation)?;
        }
        Ok(std::mem::take(env.generics_mut()))
    })
}

/// The trait of the user's that the definition declares or implements, or stands in.
fn enclosing_trait<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    definition: Definition<'a>,
    arguments: &[Type],
) -> Result<Option<TraitRef>> {
    let declared = match definition.syntax {
        Syntax::Trait(_) => find_trait(env, &[name_of(definition.name)]),
        _ => definition.declaring_trait(),
    };
    if let Some(item) = declared {
        let count = generic_arguments(env, env.program.item(item), None)?.len();
        let arguments = arguments.iter().take(count).cloned().collect();
        return Ok(Some(TraitRef { item, arguments }));
    }
    if let Some((_, path, _)) = definition
        .implementation()
        .and_then(|it| it.trait_.as_ref())
        && let Some(item) = find_trait(env, &segments_of(path))
        && let Some(this) = env.generic("Self").cloned()
    {
        return resolve_trait_ref(env, item, this.argument, path.segments.last()).map(Some);
    }
    Ok(None)
}

/// Binds the associated types that an `impl` of a standard trait can name through `Self`.
fn bind_standard_aliases<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    implementation: &'a syn::ItemImpl,
) -> Result<()> {
    for member in &implementation.items {
        if let ImplItem::Type(alias) = member {
            bind_alias(env, format!("Self::{}", name_of(&alias.ident)), &alias.ty)?;
        }
    }
    // These traits have their supertraits' types. The body of the method says what those are.
    let implemented = implementation.trait_.as_ref();
    let inherited = match implemented.map(|(_, path, _)| trait_name(path)).as_deref() {
        Some("IndexMut") => "Self::Output",
        Some("DoubleEndedIterator") => "Self::Item",
        _ => return Ok(()),
    };
    if env.generic(inherited).is_none() {
        let alias = Generic::of_type(inherited, env.fresh_type());
        env.generics_mut().params.push(alias);
    }
    Ok(())
}

fn bind_alias<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    name: String,
    ty: &'a syn::Type,
) -> Result<()> {
    let alias = Generic::of_type(name, resolve_type(env, ty)?);
    env.generics_mut().params.push(alias);
    Ok(())
}

/// Says what type a member belongs to: its `Self` or, in the library, its `T`.
pub(super) fn bind_subject(
    env: &mut TypeEnvironment,
    generics: &Generics,
    ty: Option<Type>,
    span: Span,
) -> Result<()> {
    match (ty, generics.find("Self").or(generics.find("T"))) {
        (Some(ty), Some(subject)) => env.unify(&ty, &subject.argument, span),
        _ => Ok(()),
    }
}

/// The name of the generic parameter that an `impl Trait` stands for.
pub(super) fn anonymous_name(syntax: &syn::TypeImplTrait) -> String {
    format!("{syntax:p}")
}
