//! What the bounds of the function that is being typed say about its own type parameters.
//!
//! A generic function is typed with its arguments in place, but a name can mean something else on a
//! parameter than on its argument:
//!
//! ```text
//! fn scale<T: Real>(x: T, by: f32) -> f32 { x.sqrt().widen() * by.sqrt() }
//! ```
//!
//! With `T = f32`, the first `sqrt` is that of `Real`, and the second is `f32`'s own. So in the
//! user's code each type parameter is a variable of the
//! [`TypeTable`](super::table::TypeTable) that stands for its argument and remembers that it is a
//! parameter. Associated types such as `T::Sum` are parameters in the same way.
//!
//! Inference can lose that mark, and an operator's result gets it by a guess. Wherever the mark
//! decides a method, rustc is therefore asked to confirm the receiver's type.

use proc_macro2::Span;
use syn::TraitItem;

use super::bounds::{Bound, Predicate, TraitRef, associated_predicates, check_bounds};
use super::bounds::{StandardBound, resolve_bounds, with_supertraits};
use super::bounds::{declared_type, note_bounds, predicates};
use super::environment::TypeEnvironment;
use super::generics::{Generic, bind_generics, params_with};
use super::impls::{implemented_type, matching_impls};
use super::obligations::{Projection, find_projection, solve};
use super::stand_ins::associated_stand_in;
use crate::definition::{Definition, Syntax};
use crate::error::{Error, Result};
use crate::ty::Type;

#[derive(Clone, Default)]
pub(super) struct Assumptions {
    /// The bounds, with all of their supertraits.
    traits: Vec<TraitRef>,
    /// The associated types of those traits that a bound fixes, or that have been used.
    types: Vec<(Projection, Type)>,
    /// The standard traits among the bounds and their supertraits.
    standard: Vec<StandardBound>,
}

impl Assumptions {
    pub(super) fn traits(&self) -> &[TraitRef] {
        &self.traits
    }

    /// How many of each kind there are, for [`Self::truncate`].
    pub(super) fn lengths(&self) -> [usize; 3] {
        [self.traits.len(), self.types.len(), self.standard.len()]
    }

    pub(super) fn truncate(&mut self, [traits, types, standard]: [usize; 3]) {
        self.traits.truncate(traits);
        self.types.truncate(types);
        self.standard.truncate(standard);
    }
}

/// Brings the parameters of the definition into scope, for its own code.
pub(super) fn enter_definition<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    definition: Definition<'a>,
    arguments: &[Type],
) -> Result<()> {
    let mut arguments = arguments.to_vec();
    if !env.in_library() {
        let params = params_with(env, definition, &arguments)?;
        for (argument, param) in arguments.iter_mut().zip(params) {
            if param.const_type.is_none() {
                // An `impl Trait` has no name that Rust could parse.
                let name = Some(param.name).filter(|it| syn::parse_str::<syn::Path>(it).is_ok());
                *argument = env.table.parameter(param.argument, name);
            }
        }
    }
    let generics = bind_generics(env, definition, &arguments)?;
    for bound in &generics.bounds {
        assume(env, bound.clone())?;
    }
    env.assumptions
        .standard
        .extend(generics.standard_bounds.clone());
    *env.generics_mut() = generics;
    solve(env)
}

fn assume(env: &mut TypeEnvironment, bound: Bound) -> Result<()> {
    for bound in with_supertraits(env, bound)? {
        let definition = env.program.item(bound.trait_ref.item);
        confirm_bounds(env, definition, &predicates(definition))?;
        refuse_macros(definition)?;
        for (name, ty) in &bound.bindings {
            if let Some(projection) = find_projection(env, bound.clone(), name)? {
                env.assumptions.types.push((projection, ty.clone()));
            }
        }
        let supertraits = bind_generics(env, definition, &bound.trait_ref.arguments)?;
        env.assumptions.standard.extend(supertraits.standard_bounds);
        env.assumptions.traits.push(bound.trait_ref);
    }
    Ok(())
}

/// Makes sure that we know the meaning of these bounds, which are written in the trait.
pub(super) fn confirm_bounds(
    env: &mut TypeEnvironment,
    declared: Definition,
    predicates: &[Predicate],
) -> Result<()> {
    env.within(declared.scope, Default::default(), |env| {
        check_bounds(env, predicates)?;
        note_bounds(env, declared, predicates);
        Ok(())
    })
}

/// A macro could declare a method that comes before the library's.
fn refuse_macros(definition: Definition) -> Result<()> {
    if let Syntax::Trait(declared) = definition.syntax
        && let Some(call) = (declared.items.iter()).find(|it| matches!(it, TraitItem::Macro(_)))
    {
        let message = "GPU code cannot see what this macro declares; write those items out";
        return Err(Error::unsupported_syntax(call, message));
    }
    Ok(())
}

/// The function's type parameters, and the associated types of theirs that have been used.
pub(super) fn parameters<'e>(env: &'e TypeEnvironment) -> impl Iterator<Item = &'e Type> {
    let declared = env.generics().iter().map(|generic| &generic.argument);
    let all = declared.chain(env.assumptions.types.iter().map(|(_, ty)| ty));
    all.filter(|ty| env.table.as_parameter(ty).is_some())
}

/// The bounds that have been assumed of `ty`, if it is a parameter.
pub(super) fn bounds_on(env: &TypeEnvironment, ty: &Type) -> Vec<TraitRef> {
    let parameter = env.table.as_parameter(ty);
    let is_on_it = |it: &&TraitRef| env.table.as_parameter(it.self_type()) == parameter;
    match parameter {
        Some(_) => (env.assumptions.traits.iter().filter(is_on_it).cloned()).collect(),
        None => Vec::new(),
    }
}

/// The standard traits that have been assumed of `ty`, if it is a parameter.
pub(super) fn standard_bounds_on(env: &TypeEnvironment, ty: &Type) -> Vec<StandardBound> {
    let parameter = env.table.as_parameter(ty);
    let all = env
        .assumptions
        .standard
        .iter()
        .filter(|_| parameter.is_some());
    all.filter(|it| env.table.as_parameter(&it.subject) == parameter)
        .cloned()
        .collect()
}

/// What a parameter's `into` gives, if its bounds leave no choice.
pub(super) fn assumed_target(env: &TypeEnvironment, ty: &Type) -> Option<Type> {
    let mut bounds = standard_bounds_on(env, ty)
        .into_iter()
        .filter(|it| it.name == "Into");
    let target = bounds.next()?.arguments.pop()?;
    let is_same = |other: &Type| env.table.resolve(other) == env.table.resolve(&target);
    bounds
        .all(|it| it.arguments.first().is_some_and(is_same))
        .then_some(target)
}

/// Whether `ty` is a parameter such as `T::Sum`. To rustc, what a declared parameter has from its
/// bounds is its own, but an associated type has it only from the traits that are in scope.
pub(super) fn is_associated_type(env: &TypeEnvironment, ty: &Type) -> bool {
    let mut declared = env.generics().iter().filter(|it| !it.name.contains("::"));
    let parameter = env.table.as_parameter(ty);
    parameter.is_some() && declared.all(|it| env.table.as_parameter(&it.argument) != parameter)
}

/// The associated type of a trait that has been assumed.
pub(super) fn assumed_type(
    env: &mut TypeEnvironment,
    projection: &Projection,
    span: Span,
) -> Result<Type> {
    let Projection { trait_ref, name } = projection;
    let parameter = env.table.as_parameter(trait_ref.self_type());
    let concrete = env.resolve_trait(trait_ref);
    let known = env.assumptions.types.iter().find(|(known, _)| {
        known.name == *name
            && env.table.as_parameter(known.trait_ref.self_type()) == parameter
            && env.resolve_trait(&known.trait_ref) == concrete
    });
    if let Some((_, ty)) = known {
        return Ok(ty.clone());
    }
    // The caller has seen to it that a real argument has an `impl`.
    let argument = match matching_impls(env, &concrete).as_slice() {
        [] => associated_stand_in(env, trait_ref.item, name),
        _ => implemented_type(env, &concrete, name, span)?,
    };
    let spelling = spell_projection(env, projection);
    let ty = env.table.parameter(argument, spelling);
    env.assumptions.types.push((projection.clone(), ty.clone()));
    for bound in declared_bounds(env, projection, &ty)? {
        assume(env, bound)?;
    }
    Ok(ty)
}

/// The short form `T::Name`, if Rust allows it here.
fn spell_projection(env: &TypeEnvironment, projection: &Projection) -> Option<String> {
    let Projection { trait_ref, name } = projection;
    let base = env.table.parameter_name(trait_ref.self_type())?;
    let bounds = bounds_on(env, trait_ref.self_type());
    let declares_it = |it: &&TraitRef| declared_type(env.program.item(it.item), name).is_some();
    let is_only = (bounds.iter().filter(declares_it)).all(|it| it == trait_ref);
    // A standard bound may have one of these names too.
    let is_unique = is_only && name != "Output" && name != "Item";
    let declared = declared_type(env.program.item(trait_ref.item), name)?;
    let is_plain = !base.contains("::") && declared.generics.params.is_empty();
    (is_unique && is_plain).then(|| format!("{base}::{name}"))
}

/// The bounds that the trait puts on its associated type, which is `ty`.
fn declared_bounds(
    env: &mut TypeEnvironment,
    Projection { trait_ref, name }: &Projection,
    ty: &Type,
) -> Result<Vec<Bound>> {
    let definition = env.program.item(trait_ref.item);
    let (Syntax::Trait(declared), Some(associated)) =
        (definition.syntax, declared_type(definition, name))
    else {
        return Ok(Vec::new());
    };
    let predicates = associated_predicates(declared, associated);
    confirm_bounds(env, definition, &predicates)?;
    let mut generics = bind_generics(env, definition, &trait_ref.arguments)?;
    generics.bounds.clear();
    generics.standard_bounds.clear();
    let subject = Generic::of_type(format!("Self::{name}"), ty.clone());
    generics.params.push(subject);
    env.within(definition.scope, generics, |env| {
        resolve_bounds(env, &predicates)?;
        let resolved = std::mem::take(env.generics_mut());
        env.assumptions.standard.extend(resolved.standard_bounds);
        Ok(resolved.bounds)
    })
}
