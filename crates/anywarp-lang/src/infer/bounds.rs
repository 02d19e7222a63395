//! The bounds of generic parameters, as they are written and as they resolve.
//!
//! A trait of the user's is found by the ordinary lookup, and is known by its [`ItemId`]. Any other
//! must be one of the [`STANDARD_TRAITS`], which are known by name, and rustc confirms that name.

use proc_macro2::Span;
use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::token::Plus;
use syn::{GenericArgument, TraitBound, TraitBoundModifier, TraitItem};
use syn::{TypeParamBound, WherePredicate};

use super::environment::TypeEnvironment;
use super::generics::{anonymous_name, bind_generics, trait_arguments};
use super::types::{find_trait, resolve_type, shape_of, turbofish};
use crate::definition::{Definition, ItemId, Syntax};
use crate::error::{Error, Result};
use crate::notes::Check;
use crate::syntax::{name_of, segments_of};
use crate::ty::Type;

/// A trait that we cannot see could give a method a meaning other than the library's, so these are
/// the only such bounds. Each is also in `anywarp::kernel::confirm::what_gpu_code_means`.
const STANDARD_TRAITS: &str = "Number Integer Float Half Int8 Fp8 PackedBytes Primitive \
    Atomic AtomicAdd Plain Element Copy Clone Default Sized Send Sync Pod \
    Zeroable Debug Display PartialEq Eq PartialOrd Ord From Into Neg Not Add Sub Mul Div Rem \
    BitAnd BitOr BitXor Shl Shr Index IndexMut Sum Product Fn FnMut FnOnce Iterator \
    DoubleEndedIterator ExactSizeIterator IntoIterator";

/// More supertraits than this must include one another.
const MAX_SUPERTRAITS: usize = 256;

/// A trait of the user's with its arguments, of which the first is `Self`.
#[derive(Clone, PartialEq)]
pub(super) struct TraitRef {
    pub(super) item: ItemId,
    pub(super) arguments: Vec<Type>,
}

impl TraitRef {
    pub(super) fn self_type(&self) -> &Type {
        &self.arguments[0]
    }
}

/// A bound by a trait of the user's, such as `W: Weight<Sum = f32>`.
#[derive(Clone)]
pub(super) struct Bound {
    /// The bounded type as it is written. `W::Sum` is looked up among the bounds of `W`.
    pub(super) subject: String,
    pub(super) trait_ref: TraitRef,
    /// The associated types that it fixes.
    pub(super) bindings: Vec<(String, Type)>,
    pub(super) span: Span,
}

/// A bound by one of the [`STANDARD_TRAITS`].
#[derive(Clone)]
pub(super) struct StandardBound {
    pub(super) subject: Type,
    pub(super) name: String,
    pub(super) arguments: Vec<Type>,
    /// What `Output` must be.
    pub(super) output: Option<Type>,
}

/// One trait that bounds one type, as written.
pub(super) struct Predicate<'a> {
    pub(super) subject: String,
    /// The subject, unless it is a generic parameter that was bounded where it is declared.
    written: Option<&'a syn::Type>,
    pub(super) bound: &'a TraitBound,
}

impl<'a> Predicate<'a> {
    fn all(
        subject: String,
        written: Option<&'a syn::Type>,
        bounds: &'a Punctuated<TypeParamBound, Plus>,
    ) -> impl Iterator<Item = Self> {
        bounds.iter().filter_map(move |bound| match bound {
            TypeParamBound::Trait(bound) => Some(Self {
                subject: subject.clone(),
                written,
                bound,
            }),
            _ => None,
        })
    }

    fn resolve_subject(&self, env: &mut TypeEnvironment<'_, 'a>) -> Result<Type> {
        match (env.generic(&self.subject), self.written) {
            (Some(generic), _) => Ok(generic.argument.clone()),
            (None, Some(written)) => resolve_type(env, written),
            (None, None) => Err(Error::ill_typed(self.bound.span(), "this bounds nothing")),
        }
    }

    pub(super) fn user_trait(&self, env: &mut TypeEnvironment) -> Option<ItemId> {
        find_trait(env, &segments_of(&self.bound.path))
    }

    fn arguments(&self) -> impl Iterator<Item = &'a GenericArgument> + use<'a> {
        let written = self.bound.path.segments.last().and_then(turbofish);
        written.into_iter().flat_map(|written| &written.args)
    }

    pub(super) fn is_maybe_sized(&self) -> bool {
        matches!(self.bound.modifier, TraitBoundModifier::Maybe(_))
    }
}

/// The bounds of a definition's generic parameters, named or not. Those of a trait are its
/// supertraits.
pub(super) fn predicates(definition: Definition<'_>) -> Vec<Predicate<'_>> {
    let mut all = Vec::new();
    for generics in definition.all_generics() {
        for param in generics.type_params() {
            all.extend(Predicate::all(name_of(&param.ident), None, &param.bounds));
        }
        all.extend(where_predicates(generics));
    }
    for anonymous in definition.anonymous_generics() {
        let subject = anonymous_name(anonymous);
        all.extend(Predicate::all(subject, None, &anonymous.bounds));
    }
    if let Syntax::Trait(declared) = definition.syntax {
        all.retain(|predicate| predicate.subject == "Self");
        all.extend(Predicate::all("Self".into(), None, &declared.supertraits));
    }
    // A bound that mentions `T::Item` can be resolved only after those of `T`.
    all.sort_by_key(|it| (it.subject.contains("::"), it.arguments().next().is_some()));
    all
}

fn where_predicates(generics: &syn::Generics) -> impl Iterator<Item = Predicate<'_>> {
    let clauses = generics.where_clause.iter().flat_map(|it| &it.predicates);
    let on_types = clauses.filter_map(|clause| match clause {
        WherePredicate::Type(clause) => Some(clause),
        _ => None,
    });
    on_types.flat_map(|clause| {
        let written = &clause.bounded_ty;
        let subject = written.to_token_stream().to_string().replace(' ', "");
        Predicate::all(subject, Some(written), &clause.bounds)
    })
}

/// The bounds that a trait puts on one of its associated types.
pub(super) fn associated_predicates<'a>(
    declared: &'a syn::ItemTrait,
    associated: &'a syn::TraitItemType,
) -> Vec<Predicate<'a>> {
    let subject = format!("Self::{}", name_of(&associated.ident));
    let trailing = where_predicates(&declared.generics).filter(|it| it.subject == subject);
    let inline = Predicate::all(subject.clone(), None, &associated.bounds);
    inline.chain(trailing).collect()
}

/// Whether a type parameter of the definition has the bound `?Sized`.
pub(super) fn may_be_unsized(definition: Definition, parameter: &str) -> bool {
    let predicates = predicates(definition);
    let mut relaxed = predicates.iter().filter(|it| it.is_maybe_sized());
    relaxed.any(|predicate| predicate.subject == parameter)
}

/// Adds these bounds to the generics that are in scope.
pub(super) fn resolve_bounds<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    predicates: &[Predicate<'a>],
) -> Result<()> {
    let mut standard = Vec::new();
    for predicate in predicates {
        match predicate.user_trait(env) {
            Some(item) => {
                let bound = resolve_bound(env, predicate, item)?;
                env.generics_mut().bounds.push(bound);
            }
            None if predicate.is_maybe_sized() => {}
            None => standard.push(predicate),
        }
    }
    for predicate in standard {
        // A standard trait says nothing about a type that GPU code does not have.
        let Ok(subject) = predicate.resolve_subject(env) else {
            continue;
        };
        if let Some(shape) = shape_of(env, predicate.bound)? {
            env.unify(&subject, &shape, predicate.bound.span())?;
        }
        let mut bound = StandardBound {
            subject,
            name: trait_name(&predicate.bound.path),
            arguments: Vec::new(),
            output: None,
        };
        for argument in predicate.arguments() {
            match argument {
                GenericArgument::Type(ty) => bound.arguments.extend(resolve_type(env, ty).ok()),
                GenericArgument::AssocType(it) if it.ident == "Output" => {
                    bound.output = resolve_type(env, &it.ty).ok();
                }
                _ => {}
            }
        }
        env.generics_mut().standard_bounds.push(bound);
    }
    Ok(())
}

fn resolve_bound<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    predicate: &Predicate<'a>,
    item: ItemId,
) -> Result<Bound> {
    let subject = predicate.resolve_subject(env)?;
    let trait_ref = resolve_trait_ref(env, item, subject, predicate.bound.path.segments.last())?;
    let mut bindings = Vec::new();
    for argument in predicate.arguments() {
        if let GenericArgument::AssocType(binding) = argument {
            bindings.push((name_of(&binding.ident), resolve_type(env, &binding.ty)?));
        }
    }
    Ok(Bound {
        subject: predicate.subject.clone(),
        trait_ref,
        bindings,
        span: predicate.bound.path.span(),
    })
}

/// The trait that `segment` names, with the arguments that are written there or are its defaults.
pub(super) fn resolve_trait_ref<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    item: ItemId,
    self_type: Type,
    segment: Option<&'a syn::PathSegment>,
) -> Result<TraitRef> {
    let definition = env.program.item(item);
    definition.refuse_cfg()?;
    let arguments = trait_arguments(env, definition, self_type, segment.and_then(turbofish))?;
    Ok(TraitRef { item, arguments })
}

/// The bound, and then all of its supertraits.
pub(super) fn with_supertraits(env: &mut TypeEnvironment, bound: Bound) -> Result<Vec<Bound>> {
    let mut all = vec![bound];
    let mut visited = 0;
    while let Some(TraitRef { item, arguments }) = all.get(visited).map(|it| it.trait_ref.clone()) {
        let definition = env.program.item(item);
        if all.len() > MAX_SUPERTRAITS {
            let span = definition.name.span();
            return Err(Error::ill_typed(span, "this trait depends on itself"));
        }
        for supertrait in bind_generics(env, definition, &arguments)?.bounds {
            let is_same = |it: &Bound| it.trait_ref == supertrait.trait_ref;
            if !supertrait.bindings.is_empty() || !all.iter().any(is_same) {
                all.push(supertrait);
            }
        }
        visited += 1;
    }
    Ok(all)
}

/// Refuses the bounds whose meaning we cannot know.
pub(super) fn check_bounds(env: &mut TypeEnvironment, predicates: &[Predicate]) -> Result<()> {
    for predicate in predicates {
        let is_nested = |it: &&GenericArgument| matches!(it, GenericArgument::Constraint(_));
        if let Some(nested) = predicate.arguments().find(is_nested) {
            let message = "in GPU code, write this bound in a `where` clause";
            return Err(Error::unsupported_syntax(nested, message));
        }
        let is_standard = is_standard_trait(&trait_name(&predicate.bound.path));
        if !is_standard && predicate.user_trait(env).is_none() {
            let message = "GPU code cannot see this trait; if it is yours, put `#[gpu]` on it and on \
                its `impl`s, and otherwise bound by `Number`, `Integer`, `Float` or `Fn`";
            return Err(Error::unsupported_syntax(predicate.bound, message));
        }
    }
    Ok(())
}

/// Has rustc confirm, in `definition`, that each standard bound is the trait that its name suggests.
pub(super) fn note_bounds(
    env: &mut TypeEnvironment,
    definition: Definition,
    predicates: &[Predicate],
) {
    for predicate in predicates {
        if !env.in_library() && predicate.user_trait(env).is_none() {
            let path = &predicate.bound.path;
            let check = Check::Trait(path.clone(), trait_name(path));
            let resolutions = &mut env.program.notes.resolutions;
            resolutions.require(definition.name, check);
        }
    }
}

/// The associated type that a trait itself declares under this name.
pub(super) fn declared_type<'a>(
    definition: Definition<'a>,
    name: &str,
) -> Option<&'a syn::TraitItemType> {
    let Syntax::Trait(declared) = definition.syntax else {
        return None;
    };
    declared.items.iter().find_map(|item| match item {
        TraitItem::Type(associated) if name_of(&associated.ident) == name => Some(associated),
        _ => None,
    })
}

pub(super) fn is_standard_trait(name: &str) -> bool {
    let name = name.trim_end_matches("Assign");
    STANDARD_TRAITS.split(' ').any(|known| known == name)
}

pub(super) fn trait_name(path: &syn::Path) -> String {
    let name = path.segments.last().map(|last| name_of(&last.ident));
    name.unwrap_or_default()
}

/// The trait of `core::ops` whose method has this name.
pub(super) fn operator_trait(method: &str) -> Option<String> {
    let operator = method.trim_end_matches("_assign");
    let suffix = if operator == method { "" } else { "Assign" };
    let operator = operator.replace('_', "");
    let mut known = STANDARD_TRAITS.split(' ');
    let name = known.find(|known| known.eq_ignore_ascii_case(&operator))?;
    Some(format!("{name}{suffix}"))
}
