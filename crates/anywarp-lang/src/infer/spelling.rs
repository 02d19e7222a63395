//! Writes an inferred type as Rust source.

use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, quote};
use syn::GenericParam;

use super::environment::TypeEnvironment;
use crate::ty::{Data, Type};

/// The type as it can be written beside the module's items, with `'static` for every lifetime.
///
/// A closure becomes a function pointer, and a number that is still open takes Rust's default. An
/// iterator and a type that is declared in a function have no name there.
pub(super) fn spell_type(env: &TypeEnvironment, ty: &Type) -> Option<TokenStream> {
    let spell = |ty: &Type| spell_type(env, ty);
    let spell_all = |types: &[Type]| types.iter().map(spell).collect::<Option<Vec<_>>>();
    Some(match env.table.resolve(ty) {
        Type::Scalar(scalar) => scalar.to_tokens(),
        Type::Tuple(parts) => {
            let parts = spell_all(&parts)?;
            quote!((#(#parts,)*))
        }
        Type::Array(element, len) => {
            let element = spell(&element)?;
            let len = spell(&len)?;
            quote!([#element; #len])
        }
        Type::Slice(element) => {
            let element = spell(&element)?;
            quote!([#element])
        }
        Type::Ref(target) => {
            let target = spell(&target)?;
            quote!(&'static #target)
        }
        Type::Function(params, result) => {
            let params = spell_all(&params)?;
            let result = spell(&result)?;
            quote!(fn(#(#params),*) -> #result)
        }
        Type::Const(bits) => Literal::u64_unsuffixed(bits).into_token_stream(),
        Type::Data(data) => spell_data(env, &data)?,
        Type::Iterator(_) | Type::Variable(_) => return None,
    })
}

fn spell_data(env: &TypeEnvironment, data: &Data) -> Option<TokenStream> {
    let definition = env.program.item(data.item);
    if env.program.is_block(definition.scope) {
        return None;
    }
    let mut given = data.arguments.iter();
    let params = definition.own_generics()?.params.iter();
    let arguments = params.map(|param| match param {
        GenericParam::Lifetime(_) => Some(quote!('static)),
        GenericParam::Type(_) => spell_type(env, given.next()?),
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
    Some(match &*data.name {
        "Ordering" if !env.program.library_files_of(data.item).is_empty() => {
            quote!(::core::cmp::Ordering)
        }
        _ => quote!(#name<#(#arguments),*>),
    })
}
