//! Records what each method call was taken to be, for rustc to confirm.
//!
//! This is where the library's functions are matched with the items of Rust that they stand for.

use syn::{ExprMethodCall, Ident};

use super::assumptions::{is_associated_type, parameters};
use super::context::InferenceContext;
use super::environment::TypeEnvironment;
use super::iterator::describe_iterator_method;
use super::members::{Member, is_contested};
use super::method::has_iterator_method;
use super::references::has_own_twins;
use super::spelling::{spell_parameter, spell_trait_of, spell_type};
use crate::definition::{Definition, Syntax, input_type};
use crate::hir::{ExprId, ExprKind};
use crate::library::LibraryFile;
use crate::notes::{Check, Method, Owner, Provider, SelfKind, TraitMember, Unsizing};
use crate::syntax::name_of;
use crate::ty::Type;

/// `(a..b).contains(&x)`, which is the range's own method.
pub(super) const RANGE_CONTAINS: Method = Method {
    references: 0,
    self_kind: SelfKind::Shared,
    unsizing: Unsizing::None,
    provider: None,
    receiver: None,
    starts_at_constructor: false,
};

/// Describes a call of the user's `member`, or else of the library's method of this name.
/// The library's own calls need no confirming.
pub(super) fn describe_method<'a>(
    context: &mut InferenceContext<'_, 'a>,
    call: &'a ExprMethodCall,
    receiver: ExprId,
    member: Option<&Member>,
) -> Option<Method> {
    if context.env.in_library() {
        return None;
    }
    let mut written = context.written_type_of(receiver);
    let mut references = 0;
    while let Type::Ref(target) = context.env.table.shallow(&written) {
        written = (*target).clone();
        references += 1;
    }
    let ty = context.env.table.shallow(&written);
    let mut method = Method {
        references,
        self_kind: SelfKind::Value,
        unsizing: Unsizing::None,
        provider: None,
        receiver: None,
        starts_at_constructor: starts_at_constructor(context, receiver),
    };
    match member {
        Some(member) => describe_member(&mut context.env, &mut method, member, &ty),
        None if (ty.item().is_some() && call.method != "clone")
            || has_iterator_method(&mut context.env, &written, &call.method) =>
        {
            describe_iterator_method(context, &mut method, &name_of(&call.method));
        }
        None => describe_standard(&mut context.env, &mut method, call, &written),
    }
    if is_contested(&context.env, &written, &name_of(&call.method), member) {
        method.receiver = identify(&mut context.env, &written);
    }
    if let Some(member) = member.map(|it| context.env.program.item(it.item))
        && has_own_twins(&mut context.env, member)
    {
        method.receiver = Some(Provider::ImplInSight);
    }
    Some(method)
}

/// Describes a call of a method that a type parameter has from its bounds. The receiver leads to
/// that parameter through this many references.
pub(super) fn describe_bound_method(
    context: &mut InferenceContext,
    receiver: ExprId,
    references: usize,
    member: &Member,
) -> Method {
    let definition = context.env.program.item(member.item);
    let signature = definition.signature();
    let arguments = signature.map_or(0, |it| it.inputs.len().saturating_sub(1));
    let parameter = spell_parameter(&context.env, &member.self_type);
    let provider = if is_associated_type(&context.env, &member.self_type) {
        require_in_scope(&mut context.env, definition);
        None
    } else {
        let is_probed = parameter.is_none() && takes_any_arguments(definition);
        is_probed.then_some(Provider::Type { arguments })
    };
    Method {
        references,
        self_kind: signature.map_or(SelfKind::Value, self_kind),
        unsizing: Unsizing::None,
        provider,
        receiver: parameter.map(Provider::Exactly),
        starts_at_constructor: starts_at_constructor(context, receiver),
    }
}

/// A test that a receiver is the type parameter that `ty` is, or else that it is no parameter.
fn identify(env: &mut TypeEnvironment, ty: &Type) -> Option<Provider> {
    if env.table.as_parameter(ty).is_some() {
        return spell_parameter(env, ty).map(Provider::Exactly);
    }
    Some(match env.table.resolve(ty) {
        Type::Scalar(scalar) => Provider::Exactly(scalar.to_tokens()),
        Type::Array(..) | Type::Slice(_) => Provider::Family("OfSlice"),
        Type::Data(data) if &*data.name == "Option" => Provider::Family("OfOption"),
        Type::Data(data) if &*data.name == "Result" => Provider::Family("OfResult"),
        ty => declared_family(env, &ty),
    })
}

/// A test that only a struct or an enum of the user's passes.
fn declared_family(env: &mut TypeEnvironment, ty: &Type) -> Provider {
    if let Type::Data(data) = ty {
        let name = env.program.item(data.item).name;
        env.program.notes.resolutions.declared.insert(name);
    }
    Provider::Family("OfDeclaredType")
}

pub(super) fn note_method<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    call: &'a ExprMethodCall,
    method: Option<Method>,
) {
    let methods = &mut env.program.notes.resolutions.methods;
    if let Some(mut method) = method {
        // What was in doubt in any instance must be tested.
        let earlier = methods.remove(&std::ptr::from_ref(call));
        method.receiver = method.receiver.or(earlier.and_then(|it| it.receiver));
        methods.insert(call, method);
    }
}

fn starts_at_constructor(context: &InferenceContext, place: ExprId) -> bool {
    match *context.kind_of(place) {
        ExprKind::Field(base, _) | ExprKind::Deref(base) => starts_at_constructor(context, base),
        ref root => matches!(root, ExprKind::Record(_)),
    }
}

/// Whether the type may have been written as a type parameter, which has only its bounds' methods.
fn may_be_parameter(env: &TypeEnvironment, ty: &Type) -> bool {
    let resolved = env.table.resolve(ty);
    parameters(env).any(|parameter| match (env.table.resolve(parameter), ty) {
        (Type::Iterator(_), Type::Iterator(_)) => true,
        (argument, _) => argument == resolved,
    })
}

fn describe_member(env: &mut TypeEnvironment, method: &mut Method, member: &Member, ty: &Type) {
    let definition = env.program.item(member.item);
    let Some(signature) = definition.signature() else {
        return;
    };
    method.self_kind = self_kind(signature);
    let is_of_slice = match definition.implementation() {
        Some(owner) => matches!(*owner.self_ty, syn::Type::Slice(_)),
        None => matches!(env.table.shallow(&member.self_type), Type::Slice(_)),
    };
    let owner = match ty {
        Type::Array(element, _) if is_of_slice => Type::Slice(element.clone()),
        _ => ty.clone(),
    };
    if is_of_slice {
        method.unsizing = unsizing(ty);
    }
    let may_be_parameter = may_be_parameter(env, ty);
    let arguments = signature.inputs.len().saturating_sub(1);
    // A type parameter has no item of its own that could hide the trait's.
    let is_parameter = env.table.as_parameter(&member.self_type).is_some();
    let is_unnamed = matches!(ty, Type::Data(_)) && owner_of(env, ty, method.unsizing).is_none();
    if !is_parameter && (may_be_parameter || is_unnamed || !takes_any_arguments(definition)) {
        let is_confirmed = note_trait_member(env, definition, &owner);
        if !is_confirmed && !may_be_parameter {
            method.provider = Some(Provider::Family("OfNoType"));
            return;
        }
    }
    method.provider = match (
        spell_trait_of(env, definition),
        takes_any_arguments(definition),
    ) {
        (None, true) => Some(Provider::Type { arguments }),
        (None, false) if may_be_parameter => Some(declared_family(env, ty)),
        (Some(path), true) => Some(Provider::Trait {
            path,
            owner: owner_of(env, ty, method.unsizing).filter(|_| !may_be_parameter),
            arguments,
        }),
        (_, false) => {
            require_in_scope(env, definition);
            None
        }
    };
}

/// Brings the member's trait into scope, so that a call is ambiguous if another trait could take it.
fn require_in_scope(env: &mut TypeEnvironment, member: Definition) {
    // A trait that is declared in a function is in scope wherever we can see it.
    if member.declaring_trait().is_some()
        && !env.program.is_block(member.scope)
        && let Some(path) = spell_trait_of(env, member)
    {
        env.require(Check::InScope(path));
    }
}

/// If this is a member of a trait's `impl`, has rustc confirm that the type does not hide it.
/// Returns false if the type could hide it, and cannot be named for that check.
pub(super) fn note_trait_member(
    env: &mut TypeEnvironment,
    definition: Definition,
    ty: &Type,
) -> bool {
    spell_trait_of(env, definition).is_none() || require_no_own_item(env, ty, definition.name)
}

/// Has rustc confirm that the type itself has no item of this name. Returns false if it cannot.
pub(super) fn require_no_own_item(env: &mut TypeEnvironment, ty: &Type, name: &Ident) -> bool {
    if !env.program.is_own(env.scope()) || env.table.as_parameter(ty).is_some() {
        return true;
    }
    let owner = match &env.table.shallow(ty) {
        // Nothing outside can add to a function's types.
        Type::Data(data) if env.program.is_block(env.program.item(data.item).scope) => return true,
        _ => spell_type(env, ty),
    };
    let Some(owner) = owner else { return false };
    let name = name.clone();
    let unhidden = &mut env.program.notes.resolutions.unhidden;
    let is_same = |it: &TraitMember| it.name == name && it.owner.to_string() == owner.to_string();
    if !unhidden.iter().any(is_same) {
        unhidden.push(TraitMember { owner, name });
    }
    true
}

/// How to name the type whose own methods would come before a trait's.
pub(super) fn owner_of(env: &mut TypeEnvironment, ty: &Type, unsizing: Unsizing) -> Option<Owner> {
    match ty {
        Type::Scalar(scalar) => Some(Owner::Scalar(*scalar)),
        Type::Data(data) if env.program.library_files_of(data.item).is_empty() => {
            env.program.path_to(data.item).map(Owner::Declared)
        }
        _ if unsizing != Unsizing::None => Some(Owner::Slice),
        _ => None,
    }
}

fn describe_standard(
    env: &mut TypeEnvironment,
    method: &mut Method,
    call: &ExprMethodCall,
    written: &Type,
) {
    let ty = &env.table.shallow(written);
    let name = name_of(&call.method);
    let may_be_parameter = may_be_parameter(env, ty);
    let if_parameter = |family| may_be_parameter.then_some(Provider::Family(family));
    let family = |family| Some(Provider::Family(family));
    let scalar = env.table.resolve(ty).as_scalar();
    let is_ordered = scalar.is_some_and(|scalar| !scalar.is_float());

    // References have these traits too, so the search ends before it has passed them all.
    method.provider = match (name.as_str(), ty) {
        ("into" | "try_into", _) => {
            method.references = 0;
            None
        }
        ("into_iter", _) => {
            method.references = method.references.saturating_sub(1);
            if_parameter("OfIntoIterator")
        }
        ("min" | "max" | "clamp", _) if is_ordered => {
            method.references = 0;
            if_parameter("OfOrd")
        }
        ("clone" | "cmp" | "partial_cmp" | "eq", _) => {
            method.self_kind = match (name.as_str(), method.references) {
                (_, 0) | ("clone", 1) => SelfKind::Shared,
                _ => SelfKind::SharedOutermost,
            };
            match (name.as_str(), owner_of(env, ty, Unsizing::None)) {
                ("clone", owner @ Some(Owner::Declared(_))) if !may_be_parameter => {
                    Some(Provider::Trait {
                        path: syn::parse_quote!(::core::clone::Clone),
                        owner,
                        arguments: 0,
                    })
                }
                ("clone", _) if method.references > 0 && !may_be_parameter => None,
                ("clone", _) => family("OfClone"),
                ("cmp", _) => family("OfOrd"),
                ("eq", _) => family("OfPartialEq"),
                _ => family("OfPartialOrd"),
            }
        }
        (_, Type::Array(..) | Type::Slice(_)) => describe_sequence(env, method, &name, ty),
        (_, Type::Data(data)) if env.program.is_builtin_type(data.item) => {
            let path = format!("{}::{name}", data.name);
            method.self_kind = library_self_kind(env, &[LibraryFile::Hopper], &path);
            family("OfBuiltinType")
        }
        (_, Type::Data(data)) if &*data.name == "Ordering" => family("OfOrdering"),
        (_, Type::Data(data)) => {
            let files = LibraryFile::for_methods_of_data(&data.name);
            method.self_kind = library_self_kind(env, files, &name);
            family(if &*data.name == "Result" {
                "OfResult"
            } else {
                "OfOption"
            })
        }
        ("then" | "then_some", _) => family("OfBool"),
        _ => {
            if name == "total_cmp" {
                method.self_kind = SelfKind::Shared;
            }
            let arguments = call.args.len();
            Some(match anywarp_trait(env, written, &name) {
                Some(name) => Provider::Anywarp(name),
                None => Provider::Type { arguments },
            })
        }
    };
}

fn describe_sequence(
    env: &mut TypeEnvironment,
    method: &mut Method,
    name: &str,
    ty: &Type,
) -> Option<Provider> {
    method.self_kind = match name {
        "get_unchecked" => SelfKind::Shared,
        "get_unchecked_mut" => SelfKind::Unique,
        _ => library_self_kind(env, &[LibraryFile::Slice, LibraryFile::Vector], name),
    };
    if let "map" | "as_slice" | "as_mut_slice" = name {
        return Some(Provider::Family("OfArray"));
    }
    method.unsizing = unsizing(ty);
    match name {
        "get_range" | "get_range_mut" => Some(Provider::Family("OfNoType")),
        _ if LibraryFile::Vector.find(name).is_some() => Some(Provider::Anywarp("KernelSlice")),
        _ => may_be_parameter(env, ty).then_some(Provider::Family("OfSlice")),
    }
}

fn library_self_kind(env: &mut TypeEnvironment, files: &[LibraryFile], name: &str) -> SelfKind {
    let function = env.program.library(files, name);
    match function.map(|function| env.program.item(function).syntax) {
        Some(Syntax::Function(signature, _)) => self_kind(signature),
        _ => SelfKind::Value,
    }
}

/// The trait of ours that gives a number type this method.
pub(super) fn anywarp_trait(
    env: &TypeEnvironment,
    ty: &Type,
    method: &str,
) -> Option<&'static str> {
    let lacks_own = env.table.resolve(ty).as_scalar()?.is_half() || is_associated_type(env, ty);
    match method {
        "cast" => Some("Number"),
        "sqrt" | "exp" | "ln" | "tanh" | "mul_add" if lacks_own => Some("Float"),
        _ => None,
    }
}

/// Whether the receiver's type settles those of the other arguments, so that a probe can call it.
fn takes_any_arguments(definition: Definition) -> bool {
    let Some(signature) = definition.signature() else {
        return false;
    };
    let is_plain = |generics: &syn::Generics| generics.params.len() == generics.lifetimes().count();
    let of_trait = definition
        .inherited_generics()
        .filter(|_| definition.has_self_parameter());
    is_plain(&signature.generics)
        && of_trait.is_none_or(is_plain)
        && !signature.inputs.iter().map(input_type).any(mentions_impl)
}

fn mentions_impl(ty: &syn::Type) -> bool {
    match ty {
        syn::Type::Reference(reference) => mentions_impl(&reference.elem),
        syn::Type::Slice(slice) => mentions_impl(&slice.elem),
        syn::Type::Array(array) => mentions_impl(&array.elem),
        syn::Type::Tuple(tuple) => tuple.elems.iter().any(mentions_impl),
        syn::Type::Paren(inner) => mentions_impl(&inner.elem),
        syn::Type::Path(path) => {
            let arguments = path
                .path
                .segments
                .iter()
                .filter_map(super::types::turbofish);
            arguments.flat_map(|it| &it.args).any(
                |argument| matches!(argument, syn::GenericArgument::Type(ty) if mentions_impl(ty)),
            )
        }
        _ => matches!(ty, syn::Type::ImplTrait(_)),
    }
}

fn self_kind(signature: &syn::Signature) -> SelfKind {
    match signature.inputs.first().map(input_type) {
        Some(syn::Type::Reference(reference)) if reference.mutability.is_some() => SelfKind::Unique,
        Some(syn::Type::Reference(_)) => SelfKind::Shared,
        _ => SelfKind::Value,
    }
}

fn unsizing(receiver: &Type) -> Unsizing {
    match receiver {
        Type::Slice(_) => Unsizing::Slice,
        _ => Unsizing::Array,
    }
}
