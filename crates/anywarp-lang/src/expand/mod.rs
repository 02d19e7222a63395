//! The expansions of `#[gpu_kernel]` and `#[gpu]`.
//!
//! | file | job |
//! |---|---|
//! | `request` | takes the items under an attribute through the stages below |
//! | `exchange` | gets tokens from other macros |
//! | `user_macros`, `captures` | expand the user's `macro_rules!` |
//! | `unit`, `marked` | compile the items, and put the expansion together |
//! | `parameter_impls`, `shape` | let the host pass the user's types, and confirm their layout |
//! | `launcher`, `signature`, `selection` | write the module that launches a kernel |
//! | `checked`, `confirm`, `confirm_names`, `twins` | write the copy by which rustc confirms the compiler |

mod captures;
mod checked;
mod compiled;
mod confirm;
mod confirm_names;
mod exchange;
mod launcher;
mod marked;
mod parameter_impls;
mod receiver;
mod request;
mod selection;
mod shape;
mod signature;
mod twins;
mod unit;
mod user_macros;

use std::env;

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{ParseStream, Parser};
use syn::{Item, ItemMod, parse_quote};

use self::request::{Request, take_early_items};
use self::unit::Unit;
use crate::bodies::TargetBody;
use crate::fragments;
use crate::sources::{Index, anchor_of, attributes_of, attributes_of_mut, can_be_marked};
use crate::syntax::{is_kernel_attribute, is_mark, name_of};

const NOT_INDEXED: &str = "kernels cannot find this item; `#[gpu]` must be written on an item of a \
    module, in a file that plain `mod` declarations lead to. If a macro makes the item, put the mark on \
    that macro and on its call";

/// Expands `#[gpu_kernel(options)] item`. Errors are part of the expansion.
pub fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(as_kernel(options, item.clone()), item)
}

/// Expands `#[gpu(options)] item`.
pub fn expand_mark(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_attribute(as_marked(options, item.clone()), item)
}

/// Expands the last step of an exchange, which either attribute may have started.
pub fn resume(input: TokenStream) -> TokenStream {
    let mut index = Index::of_current_crate();
    let resume = |input: ParseStream| Request::resume(input, index.as_deref_mut());
    for_host(
        resume
            .parse2(input)
            .unwrap_or_else(syn::Error::into_compile_error),
    )
}

/// The PTX of each instance of each kernel in `#[gpu_kernel(options)] item`, for each of its targets.
///
/// This has not been through rustc, so it may accept code that is not valid Rust, and it sees no
/// marked item and no macro of the user's.
pub fn ptx(options: TokenStream, item: TokenStream) -> syn::Result<Vec<String>> {
    print_instances(options, item, |body| body.ptx)
}

/// Like [`ptx`], but gives the compiler's IR after its passes. The format is for reading, and may change.
pub fn ir(options: TokenStream, item: TokenStream) -> syn::Result<Vec<String>> {
    print_instances(options, item, |body| body.code.to_string())
}

fn print_instances(
    options: TokenStream,
    item: TokenStream,
    print: fn(TargetBody) -> String,
) -> syn::Result<Vec<String>> {
    let (request, _) = request_for(as_kernel(options, item)?, None)?;
    let mut unit = Unit::parse(&request, None)?;
    unit.compile(None, &[]);
    if let Some(error) = unit.error.take() {
        return Err(error.report);
    }
    let mut modules = Vec::new();
    for kernel in unit.into_kernels() {
        for instance in kernel.map_err(|error| error.report)?.instances {
            let compiled = instance.compiled.map_err(|error| error.report)?;
            modules.extend(compiled.bodies.into_iter().map(print));
        }
    }
    Ok(modules)
}

/// The item with the attribute where it would be if the item were inside a module.
fn as_kernel(options: TokenStream, item: TokenStream) -> syn::Result<Item> {
    match fragments::parse_item(item)? {
        Item::Fn(mut function) => {
            function.attrs.push(parse_quote!(#[gpu_kernel(#options)]));
            Ok(function.into())
        }
        Item::Mod(_) if !options.is_empty() => {
            let message = "options go on each kernel inside the module";
            Err(syn::Error::new_spanned(options, message))
        }
        Item::Mod(module) if module.content.is_some() => Ok(module.into()),
        other => {
            let message = "`#[gpu_kernel]` goes on a `fn`, or on a `mod` with braces; \
                           mark an item that kernels use with `#[gpu]`";
            Err(syn::Error::new_spanned(other, message))
        }
    }
}

/// The item with the mark on it or, for a module, on each of its items.
fn as_marked(options: TokenStream, item: TokenStream) -> syn::Result<Item> {
    if !options.is_empty() {
        let message = "`#[gpu]` has no options; a kernel is marked with `#[gpu_kernel]`";
        return Err(syn::Error::new_spanned(options, message));
    }
    let add_mark = |item: &mut Item| {
        if can_be_marked(item)
            && let Some(attributes) = attributes_of_mut(item)
            && !attributes
                .iter()
                .any(|it| is_kernel_attribute(it) || is_mark(it))
        {
            attributes.push(parse_quote!(#[::anywarp::gpu]));
        }
    };
    let mut item = fragments::parse_item(item)?;
    match &mut item {
        Item::Fn(function) if function.sig.receiver().is_some() => {
            let message = "put `#[gpu]` on the whole `impl` or trait";
            return Err(syn::Error::new_spanned(&function.sig, message));
        }
        Item::Mod(ItemMod {
            content: Some((_, items)),
            ..
        }) => items.iter_mut().for_each(add_mark),
        Item::Macro(call) if call.ident.is_none() => {
            call.attrs.retain(|it| !it.path().is_ident("doc"))
        }
        item if can_be_marked(item) => add_mark(item),
        other => {
            let message = "`#[gpu]` goes on a function, a constant, a static, a type, a trait, \
                           an `impl`, a macro, or a `mod` with braces";
            return Err(syn::Error::new_spanned(other, message));
        }
    }
    Ok(item)
}

fn expand_attribute(item: syn::Result<Item>, written: TokenStream) -> TokenStream {
    let mut index = Index::of_current_crate();
    let request = item.and_then(|item| request_for(item, index.as_deref_mut()));
    let (request, module) = match request {
        Ok(parts) => parts,
        Err(error) => {
            let error = error.into_compile_error();
            // An editor needs the item, however broken, to complete names in it.
            return for_host(quote!(#error #written));
        }
    };
    let tokens = for_host(request.advance(index.as_deref_mut()));
    let Some(mut module) = module else {
        return tokens;
    };
    if let Some((_, items)) = &mut module.content {
        // A module that imports nothing can only mean the prelude's names.
        if !items.iter().any(|item| matches!(item, Item::Use(_))) {
            items.push(parse_quote! {
                #[allow(unused_imports)]
                use ::anywarp::prelude::*;
            });
        }
        items.push(Item::Verbatim(tokens));
    }
    module.into_token_stream()
}

/// A module is returned with only the items that must come before its exchanges.
fn request_for(
    item: Item,
    mut index: Option<&mut Index>,
) -> syn::Result<(Request, Option<ItemMod>)> {
    let mut request = Request {
        items: item.to_token_stream(),
        is_module: false,
        home: None,
        call_mark: None,
    };
    request.home = index.as_mut().and_then(|it| it.module_around(&item));
    let index = index.filter(|_| request.home.is_some());
    match item {
        Item::Mod(mut module) => {
            let (braces, mut items) = module.content.take().unwrap_or_default();
            let parent = index.zip(request.home);
            request.home =
                parent.map(|(index, it)| index.submodule(it, &name_of(&module.ident), &items));
            module.content = Some((braces, take_early_items(&mut items)));
            request.items = quote!(#(#items)*);
            request.is_module = true;
            return Ok((request, Some(module)));
        }
        Item::Macro(ref call) if call.ident.is_none() => {
            request.call_mark = index
                .as_ref()
                .zip(request.home)
                .and_then(|(index, home)| index.mark_on(home, &item));
            if let Some((index, home)) = index.zip(request.home)
                && index.marked_macro(home, &call.mac.path).is_none()
            {
                let message =
                    "GPU code cannot see inside this macro; mark its `macro_rules!` with `#[gpu]`";
                return Err(syn::Error::new_spanned(&call.mac.path, message));
            }
        }
        _ if attributes_of(&item).iter().any(is_mark)
            && index
                .zip(request.home)
                .and_then(|(index, home)| index.mark_on(home, &item))
                .is_none() =>
        {
            return Err(syn::Error::new(anchor_of(&item), NOT_INDEXED));
        }
        _ => {}
    }
    Ok((request, None))
}

/// rust-analyzer does not tell a macro how the crate is built, so there GPU code sees no marked
/// item, and its errors could be false. The editor gets the true ones from `cargo check`.
fn for_host(tokens: TokenStream) -> TokenStream {
    let host = env::args_os().next().unwrap_or_default();
    if !host.to_string_lossy().contains("rust-analyzer") {
        return tokens;
    }
    let mut kept = Vec::new();
    for token in tokens {
        match kept.as_slice() {
            // syn writes each error as `::core::compile_error! { .. }`.
            [before @ .., _, _, _, _, _, TokenTree::Ident(name), _] if name == "compile_error" => {
                kept.truncate(before.len());
            }
            _ => kept.push(token),
        }
    }
    kept.into_iter().collect()
}
