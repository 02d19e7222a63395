//! Writes an inferred type as Rust source.

use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, quote};
use syn::GenericParam;

use super::environment::TypeEnvironment;
use crate::definition::Definition;
use crate::ty::{Data, Type};

/// The type as it can be written beside the module's items, with `'static` for every lifetime.
///
/// A closure becomes a function pointer, and a number that is still open takes Rust's default. An
/// iterator becomes `Empty` as a struct's argument. Otherwise it has no name there, and nor has a type
/// that is declared in a function.
pub(super) fn spell_type(env: &mut TypeEnvironment, ty: &Type) -> Option<TokenStream> {
    Some(match env.table.resolve(ty) {
        Type::Scalar(scalar) => scalar.to_tokens(),
        Type::Tuple(parts) => {
            let parts = spell_all(env, &parts)?;
            quote!((#(#parts,)*))
        }
        Type::Array(element, len) => {
            let element = spell_type(env, &element)?;
            let len = spell_type(env, &len)?;
            quote!([#element; #len])
        }
        Type::Slice(element) => {
            let element = spell_type(env, &element)?;
            quote!([#element])
        }
        Type::Ref(target) => {
            let target = spell_type(env, &target)?;
            quote!(&'static #target)
        }
        Type::Function(params, result) => {
            let params = spell_all(env, &params)?;
            let result = spell_type(env, &result)?;
            quote!(fn(#(#params),*) -> #result)
        }
        Type::Const(bits) => Literal::u64_unsuffixed(bits).into_token_stream(),
        Type::Data(data) => spell_data(env, &data)?,
        Type::Iterator(_) | Type::Variable(_) => return None,
    })
}

fn spell_all(env: &mut TypeEnvironment, types: &[Type]) -> Option<Vec<TokenStream>> {
    types.iter().map(|ty| spell_type(env, ty)).collect()
}

/// The trait that declares this member, or whose `impl` holds it, without its generic arguments.
pub(super) fn spell_trait_of(env: &mut TypeEnvironment, member: Definition) -> Option<syn::Path> {
    if let Some(item) = member.declaring_trait() {
        // A trait that is in scope under no path that we know is imported by its name.
        let name = env.program.item(item).name;
        let path = env.program.path_to(item).unwrap_or_else(|| quote!(#name));
        return syn::parse2(path).ok();
    }
    let (_, path, _) = member.implementation()?.trait_.as_ref()?;
    let mut path = path.clone();
    let last = path.segments.last_mut()?;
    last.arguments = syn::PathArguments::None;
    Some(if env.program.is_own(member.scope) {
        path
    } else {
        syn::parse_quote!(::anywarp::kernel::confirm::what_gpu_code_means::#last)
    })
}

/// A type parameter, as the code of its function can write it.
pub(super) fn spell_parameter(env: &TypeEnvironment, ty: &Type) -> Option<TokenStream> {
    env.table.parameter_name(ty)?.parse().ok()
}

fn spell_data(env: &mut TypeEnvironment, data: &Data) -> Option<TokenStream> {
    let definition = env.program.item(data.item);
    if env.program.is_block(definition.scope) {
        return None;
    }
    let mut given = data.arguments.iter();
    let params = definition.own_generics()?.params.iter();
    let arguments = params.map(|param| match param {
        GenericParam::Lifetime(_) => Some(quote!('static)),
        GenericParam::Type(_) => match given.next()? {
            Type::Iterator(item) => {
                spell_type(env, item).map(|it| quote!(::core::iter::Empty<#it>))
            }
            other => spell_type(env, other),
        },
        GenericParam::Const(param) => {
            let bits = spell_type(env, given.next()?)?;
            let ty = &param.ty;
            Some(match ty.to_token_stream().to_string().as_str() {
                "bool" => quote!({ #bits != 0 }),
                _ => quote!({ (#bits as u64) as #ty }),
            })
        }
    });
    let arguments = arguments.collect::<Option<Vec<_>>>()?;
    let name = definition.name;
    let path = match &*data.name {
        _ if !data.is_standard => env.program.path_to(data.item)?,
        _ if env.program.is_builtin_type(data.item) => quote!(::anywarp::kernel::#name),
        "Option" => quote!(::core::option::#name),
        "Result" => quote!(::core::result::#name),
        "Ordering" => quote!(::core::cmp::#name),
        "PhantomData" => quote!(::core::marker::#name),
        "ConversionError" => return None,
        _ => quote!(::core::ops::#name),
    };
    Some(quote!(#path<#(#arguments),*>))
}
