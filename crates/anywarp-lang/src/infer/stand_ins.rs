//! Types a generic item on its own, with no kernel to say what its arguments are.
//!
//! Any argument will do that has the methods of the standard bounds. It needs no `impl` of the
//! user's traits, since a body calls the trait's members and only lowering looks for an `impl`.

use super::assumptions::confirm_bounds;
use super::bounds::{Predicate, associated_predicates, declared_type, predicates};
use super::bounds::{is_standard_trait, trait_name};
use super::environment::TypeEnvironment;
use super::generics::{Generics, bind_generics, generic_arguments};
use super::impls::implemented_trait;
use super::standard_bounds::class_of_scalars;
use super::{body, infer_body, whole};
use crate::definition::{Definition, ItemId, Scope, Syntax};
use crate::error::Result;
use crate::program::Program;
use crate::scalar::Scalar;
use crate::ty::Type;

/// What can stand for a type parameter, in order of preference.
const NUMBERS: [Scalar; 5] = [
    Scalar::F32,
    Scalar::U32,
    Scalar::F16,
    Scalar::I8,
    Scalar::E4m3,
];

/// The traits of the standard library that floats do not have.
const INTEGER_TRAITS: [&str; 8] = [
    "Eq", "Ord", "Not", "BitAnd", "BitOr", "BitXor", "Shl", "Shr",
];

/// The value of every const generic that is a number. Most sizes divide it, and it fits any type.
const CONSTANT: u64 = 64;

/// Types a definition for the sake of its notes, which hold for every instance.
pub(crate) fn type_alone(program: &mut Program, id: ItemId) -> Result<()> {
    let definition = program.item(id);
    let env = &mut TypeEnvironment::new(program, definition.scope, None);
    match definition.syntax {
        Syntax::Function(..) | Syntax::Constant(..) if !definition.is_generic() => {
            body(program, &(id, Vec::new()), definition.name.span()).map(drop)
        }
        Syntax::Function(..) | Syntax::Constant(..) => {
            let instance = (id, stand_in_arguments(env, definition)?);
            let span = definition.name.span();
            program.nested(span, |program| {
                infer_body(program, &instance, None)
                    .and_then(whole)
                    .map(drop)
            })
        }
        Syntax::Trait(declared) => {
            let mut all = predicates(definition);
            for item in &declared.items {
                if let syn::TraitItem::Type(associated) = item {
                    all.extend(associated_predicates(declared, associated));
                }
            }
            confirm_bounds(env, definition, &all)
        }
        Syntax::Impl(implementation) => {
            // Kernels elsewhere know a standard trait only by the name that is written here.
            if let Some((_, path, _)) = &implementation.trait_
                && is_standard_trait(&trait_name(path))
                && implemented_trait(env, definition).is_none()
            {
                env.require_impl_of(definition, &trait_name(path));
            }
            confirm_bounds(env, definition, &predicates(definition))
        }
        _ => Ok(()),
    }
}

fn stand_in_arguments<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    definition: Definition<'a>,
) -> Result<Vec<Type>> {
    let arguments = generic_arguments(env, definition, None)?;
    // This gives closures and iterators their shapes.
    let generics = bind_generics(env, definition, &arguments)?;
    for param in &generics.params[..arguments.len()] {
        let stand_in = match param.const_type {
            Some(Scalar::Bool) => Type::Const(1),
            Some(_) => Type::Const(CONSTANT),
            None => {
                let mut bounds = predicates(definition);
                bounds.retain(|predicate| predicate.subject == param.name);
                let declaring = definition
                    .declaring_trait()
                    .filter(|_| param.name == "Self");
                let visited = &mut Vec::new();
                let mut traits = standard_traits(env, definition.scope, &bounds, visited);
                if let Some(item) = declaring {
                    traits.extend(standard_supertraits(env, item, visited));
                }
                number(&traits)
            }
        };
        env.table.unify(&param.argument, &stand_in);
    }
    // A closure's shape can hold an associated type, which is still open.
    for argument in &arguments {
        env.table.fill_open(argument, |_| Some(Scalar::F32));
    }
    Ok(arguments.iter().map(|it| env.table.resolve(it)).collect())
}

/// What stands for an associated type of a stand-in.
pub(super) fn associated_stand_in(env: &mut TypeEnvironment, item: ItemId, name: &str) -> Type {
    let definition = env.program.item(item);
    let bounds = match (definition.syntax, declared_type(definition, name)) {
        (Syntax::Trait(declared), Some(associated)) => associated_predicates(declared, associated),
        _ => Vec::new(),
    };
    let traits = standard_traits(env, definition.scope, &bounds, &mut Vec::new());
    number(&traits)
}

/// The first of the usual numbers that has all these standard traits.
fn number(traits: &[String]) -> Type {
    let has = |ty: Scalar, name: &str| match class_of_scalars(name) {
        Some(includes) => includes(ty),
        None => ty.is_integer() || !INTEGER_TRAITS.contains(&name.trim_end_matches("Assign")),
    };
    let mut numbers = NUMBERS.into_iter();
    let found = numbers.find(|&ty| traits.iter().all(|name| has(ty, name)));
    found.unwrap_or(Scalar::F32).into()
}

/// The standard traits among the bounds, which are written in `scope`, and among their supertraits.
fn standard_traits(
    env: &mut TypeEnvironment,
    scope: Scope,
    bounds: &[Predicate],
    visited: &mut Vec<ItemId>,
) -> Vec<String> {
    env.within(scope, Generics::default(), |env| {
        let of_bound = |bound: &Predicate| match bound.user_trait(env) {
            Some(item) => standard_supertraits(env, item, visited),
            None => vec![trait_name(&bound.bound.path)],
        };
        bounds.iter().flat_map(of_bound).collect()
    })
}

fn standard_supertraits(
    env: &mut TypeEnvironment,
    item: ItemId,
    visited: &mut Vec<ItemId>,
) -> Vec<String> {
    if visited.contains(&item) {
        return Vec::new();
    }
    visited.push(item);
    let definition = env.program.item(item);
    standard_traits(env, definition.scope, &predicates(definition), visited)
}
