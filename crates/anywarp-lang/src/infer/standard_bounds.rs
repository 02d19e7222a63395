//! Whether a type meets a bound by a trait of the standard library, or by one of anywarp's.
//!
//! Rust lets two `impl`s differ by such a bound only where it has a type of the user's in it. There a
//! bound holds only if we see why, since rustc may otherwise choose an `impl` that we cannot see. For
//! other types the answer may err toward yes.

use super::assumptions::standard_bounds_on;
use super::bounds::StandardBound;
use super::environment::TypeEnvironment;
use super::generics::{bind_generics, generic_arguments};
use super::impls::{self, implemented_trait};
use super::references::is_written_with_reference;
use super::types::resolve_type;
use crate::definition::{Definition, ItemId, Scope};
use crate::error::Result;
use crate::scalar::Scalar;
use crate::syntax::{header_types, operator_of};
use crate::ty::Type;

/// The traits that a reference has if its target does, whether it is mutable or not.
const FORWARDED: [&str; 6] = ["Debug", "Display", "PartialEq", "Eq", "PartialOrd", "Ord"];

/// Whether the bound holds, or may yet hold where types are open.
pub(super) fn may_hold(env: &mut TypeEnvironment, bound: &StandardBound) -> bool {
    let name = bound.name.as_str();
    let subject = env.table.shallow(&bound.subject);
    if matches!(subject, Type::Variable(_)) || matches!(name, "Sized" | "Send" | "Sync") {
        return true;
    }
    if let Some(includes) = class_of_scalars(name) {
        return subject.as_scalar().is_some_and(includes);
    }
    let is_users = |ty: &Type| leads_to_users_type(env, ty);
    let has_users_type = is_users(&subject) || bound.arguments.iter().any(is_users);
    if !has_users_type || is_assumed(env, bound) {
        return true;
    }
    match (name, &subject, bound.arguments.as_slice()) {
        ("Into", _, [target]) => {
            let reverse = StandardBound {
                subject: target.clone(),
                name: "From".into(),
                arguments: vec![subject],
                output: None,
            };
            may_hold(env, &reverse)
        }
        ("From", _, [source]) if env.probe(|env| env.table.unify_exactly(&subject, source)) => true,
        (_, Type::Ref(target), []) if FORWARDED.contains(&name) => holds_for(env, bound, target),
        (_, Type::Data(data), []) if data.derives.iter().any(|it| it == provider_of(name)) => {
            let mut arguments = data.arguments.iter();
            arguments.all(|it| holds_for(env, bound, it)) || has_impl(env, bound)
        }
        _ => has_impl(env, bound),
    }
}

fn holds_for(env: &mut TypeEnvironment, bound: &StandardBound, subject: &Type) -> bool {
    let bound = StandardBound {
        subject: subject.clone(),
        ..bound.clone()
    };
    may_hold(env, &bound)
}

/// Whether a number stands in for a type parameter that has this bound.
fn is_assumed(env: &TypeEnvironment, bound: &StandardBound) -> bool {
    let assumed = standard_bounds_on(env, &bound.subject);
    env.table.shallow(&bound.subject).as_scalar().is_some()
        && assumed.iter().any(|it| it.name == bound.name)
}

/// The trait that the user derives or implements, to give a type this one.
fn provider_of(name: &str) -> &str {
    match name {
        "Plain" | "Element" => "Pod",
        _ => name,
    }
}

fn has_impl(env: &mut TypeEnvironment, bound: &StandardBound) -> bool {
    find_impl(env, bound).is_some()
}

/// The user's `impl` of a standard trait that has no arguments.
pub(super) fn find_standard_impl(
    env: &mut TypeEnvironment,
    name: &str,
    ty: &Type,
) -> Option<ItemId> {
    let bound = StandardBound {
        subject: ty.clone(),
        name: name.to_owned(),
        arguments: Vec::new(),
        output: None,
    };
    find_impl(env, &bound)
}

fn find_impl(env: &mut TypeEnvironment, bound: &StandardBound) -> Option<ItemId> {
    env.program.impls().into_iter().find(|&id| {
        let definition = env.program.item(id);
        definition.name == provider_of(&bound.name)
            && implemented_trait(env, definition).is_none()
            && env.probe(|env| provides(env, definition, bound).unwrap_or(false))
    })
}

/// Whether this `impl` of the bound's trait is for the bound's types.
fn provides<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    definition: Definition<'a>,
    bound: &StandardBound,
) -> Result<bool> {
    let Some(implementation) = definition.implementation() else {
        return Ok(false);
    };
    let arguments = generic_arguments(env, definition, None)?;
    let generics = bind_generics(env, definition, &arguments)?;
    let mut header: Vec<_> = env.within(definition.scope, generics.clone(), |env| {
        let types = header_types(implementation).map(|it| resolve_type(env, it));
        types.collect::<Result<_>>()
    })?;
    // Only an operator's `impl` is known to have no twin for the other kind of reference.
    if operator_of(implementation).is_none()
        && header.iter().any(|it| is_written_with_reference(env, it))
    {
        return Ok(false);
    }
    let mut wanted = vec![bound.subject.clone()];
    wanted.extend_from_slice(&bound.arguments);
    // An argument that is left out is `Self`.
    let len = header.len().max(wanted.len());
    header.resize(len, header[0].clone());
    wanted.resize(len, bound.subject.clone());
    if let Some((given, asked)) = generics.find("Self::Output").zip(bound.output.clone()) {
        header.push(given.argument.clone());
        wanted.push(asked);
    }
    let mut pairs = header.iter().zip(&wanted);
    let fits = pairs.all(|(header, wanted)| env.table.unify_exactly(header, wanted));
    Ok(fits && impls::bounds_may_hold(env, definition, &generics))
}

/// If the trait is one of anywarp's for numbers, the test of whether a scalar has it.
pub(super) fn class_of_scalars(name: &str) -> Option<fn(Scalar) -> bool> {
    use Scalar::*;
    Some(match name {
        "Primitive" => |ty| ty != Bool,
        "Number" => |ty| ty != Bool && ty.half_of_pair().is_none(),
        "Integer" => Scalar::is_integer,
        "Float" => |ty| matches!(ty, F16 | Bf16 | F32 | F64),
        "Half" => Scalar::is_half,
        "Fp8" => Scalar::is_fp8,
        "Int8" => |ty| matches!(ty, U8 | I8),
        "PackedBytes" => |ty| matches!(ty, U32 | I32),
        "Atomic" => |ty| ty.is_half() || (ty.bytes() >= 4 && ty.is_primitive()),
        "AtomicAdd" => |ty| ty.is_half() || ty.bytes() >= 4,
        _ => return None,
    })
}

fn leads_to_users_type(env: &TypeEnvironment, ty: &Type) -> bool {
    match env.table.shallow(ty) {
        Type::Ref(target) => leads_to_users_type(env, &target),
        Type::Data(data) => matches!(env.program.item(data.item).scope, Scope::User(_)),
        _ => false,
    }
}
