//! The module that stands in for a kernel on the host: `launch`, `launch_on` and `ptx`.
//!
//! Everything is named by its full path, and our own variables are hygienic, so any names work.

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{FnArg, ItemFn, Pat};

use crate::compile::{Extent, Kernel, KernelInstance};
use crate::error::Error;
use crate::lower::Parameter;
use crate::options::Size;
use crate::scalar::{Number, Scalar};
use crate::ty::Type;

pub(super) fn module(function: &ItemFn, kernel: &Kernel) -> TokenStream {
    let params = match host_params(function, kernel) {
        Ok(params) => params,
        Err(error) => return error.into_compile_error(),
    };
    let generics = Generics::of(function, &kernel.instances[0]);
    let vis = &function.vis;
    let name = &function.sig.ident;
    let docs = function
        .attrs
        .iter()
        .filter(|attribute| attribute.path().is_ident("doc"));
    let summary = docs
        .clone()
        .next()
        .is_none()
        .then(|| quote!(#[doc = "Launches the kernel of this name."]));
    let launch = launch(function, &generics, &params, kernel);
    let launch_on = launch_on(function, &generics, &params, kernel);
    let Generics {
        declared,
        instance,
        types,
        ..
    } = &generics;

    // The instances of a kernel usually fail with the same error, so only one is reported.
    let refusal = kernel
        .instances
        .iter()
        .find_map(|variant| variant.compiled.as_ref().err());
    let refusal = refusal
        .filter(|error| !error.ill_typed)
        .map(|error| error.report.to_compile_error());
    let instances = kernel.instances.iter().map(listed_instance);
    quote! {
        #refusal
        #(#docs)*
        #summary
        #[allow(dead_code, unused_variables, non_snake_case, unreachable_pub, clippy::all, clippy::pedantic)]
        #vis mod #name {
            /// Implements `Listed` for the generic arguments that the kernel is compiled for.
            pub struct Instance<#declared>(::core::marker::PhantomData<(#(#types,)*)>);
            #(#instances)*

            /// The kernel's PTX.
            pub fn ptx<#declared>() -> &'static str
            where
                #instance: ::anywarp::kernel::Listed,
            {
                <#instance as ::anywarp::kernel::Listed>::compiled().ptx()
            }

            #launch
            #launch_on
        }
    }
}

/// The kernel's generic parameters, as its launchers repeat them.
struct Generics {
    declared: TokenStream,
    names: Vec<Ident>,
    types: Vec<Ident>,
    instance: TokenStream,
}

impl Generics {
    fn of(function: &ItemFn, variant: &KernelInstance) -> Self {
        let names = function
            .sig
            .generics
            .params
            .iter()
            .filter_map(|param| match param {
                syn::GenericParam::Type(param) => Some(param.ident.clone()),
                syn::GenericParam::Const(param) => Some(param.ident.clone()),
                syn::GenericParam::Lifetime(_) => None,
            });
        let names: Vec<_> = names.collect();
        let declared =
            names
                .iter()
                .zip(&variant.generics)
                .map(|(name, generic)| match generic.const_type {
                    Some(ty) => {
                        let ty = ty.to_tokens();
                        quote!(const #name: #ty)
                    }
                    None => quote!(#name: ::anywarp::kernel::Plain),
                });
        Self {
            declared: quote!(#(#declared),*),
            types: function
                .sig
                .generics
                .type_params()
                .map(|param| param.ident.clone())
                .collect(),
            instance: quote!(self::Instance<#(#names),*>),
            names,
        }
    }
}

struct HostParam {
    name: Ident,
    /// The type of the value or, for a slice, of its elements.
    ty: TokenStream,
    /// For a slice.
    writable: Option<bool>,
}

fn host_params(function: &ItemFn, kernel: &Kernel) -> syn::Result<Vec<HostParam>> {
    let mut params = Vec::new();
    for (position, input) in function.sig.inputs.iter().enumerate() {
        let FnArg::Typed(input) = input else { continue };
        let name = match &*input.pat {
            Pat::Ident(pattern) => pattern.ident.clone(),
            _ => format_ident!("argument_{position}", span = Span::mixed_site()),
        };
        let parts = |variant: &KernelInstance| match &variant.params[position] {
            Parameter::Value(ty) => (ty.clone(), None),
            Parameter::Slice { element, writable } => (element.clone(), Some(*writable)),
        };
        let (_, writable) = parts(&kernel.instances[0]);
        let written = if writable.is_some() {
            element_syntax(&input.ty)
        } else {
            &*input.ty
        };
        let mut types = kernel
            .instances
            .iter()
            .map(|variant| host_type(function, Some(written), &parts(variant).0));
        let ty = types.next().unwrap_or_default();
        if types.any(|other| other.to_string() != ty.to_string()) {
            return Err(syn::Error::new_spanned(
                written,
                "write this type with the kernel's generic parameters directly",
            ));
        }
        params.push(HostParam { name, ty, writable });
    }
    Ok(params)
}

fn element_syntax(ty: &syn::Type) -> &syn::Type {
    match ty {
        syn::Type::Reference(reference) => element_syntax(&reference.elem),
        syn::Type::Slice(slice) => &slice.elem,
        _ => ty,
    }
}

/// Spells a type as it was compiled, keeping the generic parameters that were written in it.
fn host_type(function: &ItemFn, written: Option<&syn::Type>, ty: &Type) -> TokenStream {
    let generics = &function.sig.generics;
    let as_generic = |tokens: TokenStream| {
        let names = generics
            .type_params()
            .map(|it| &it.ident)
            .chain(generics.const_params().map(|it| &it.ident));
        names
            .into_iter()
            .any(|name| *name == tokens.to_string())
            .then_some(tokens)
    };
    if let Some(name) = as_generic(written.to_token_stream()) {
        return name;
    }
    let Some((element, len)) = ty.as_array() else {
        return ty.as_scalar().map_or_else(|| quote!(()), Scalar::to_tokens);
    };
    let array = written.and_then(|written| {
        if let syn::Type::Array(array) = written {
            Some(array)
        } else {
            None
        }
    });
    let element = host_type(function, array.map(|array| &*array.elem), element);
    let generic_len = array.and_then(|array| as_generic(array.len.to_token_stream()));
    let len = generic_len.unwrap_or_else(|| Literal::u64_unsuffixed(len).into_token_stream());
    quote!([#element; #len])
}

fn argument_tokens(argument: &Type, const_type: Option<Scalar>) -> TokenStream {
    match (argument, const_type) {
        (Type::Const(bits), Some(Scalar::Bool)) => (*bits != 0).into_token_stream(),
        (Type::Const(bits), ty) => {
            let value = Number::from_bits(ty.unwrap_or(Scalar::Usize), *bits).to_integer();
            Literal::i128_unsuffixed(value).into_token_stream()
        }
        (Type::Array(element, len), _) => {
            let element = argument_tokens(element, None);
            let len = argument_tokens(len, None);
            quote!([#element; #len])
        }
        _ => argument
            .as_scalar()
            .map_or_else(|| quote!(()), Scalar::to_tokens),
    }
}

fn listed_instance(variant: &KernelInstance) -> TokenStream {
    let arguments = variant
        .generics
        .iter()
        .map(|generic| argument_tokens(&generic.argument, generic.const_type));
    let body = match &variant.compiled {
        Ok(compiled) => super::compiled::reference(compiled),
        Err(error) => backstop(error),
    };
    quote! {
        // SAFETY: this is what was compiled for these arguments.
        unsafe impl ::anywarp::kernel::Listed for Instance<#(#arguments),*> {
            fn compiled() -> &'static ::anywarp::kernel::private::Compiled {
                #body
            }
        }
    }
}

/// Stops the build only if rustc has found nothing to say: a constant inside a generic function is
/// evaluated after all other checks have passed.
fn backstop(error: &Error) -> TokenStream {
    let message = format!("#[gpu_kernel] cannot follow rustc here: {}", error.report);
    let span = Span::call_site().located_at(error.report.span());
    quote_spanned! {span=>
        fn refused<T>() -> T {
            const { ::core::panic!("{}", #message) }
        }
        refused()
    }
}

/// The launchers' parameter types, and statements that turn each memory into a slice. Rust reborrows
/// an argument only where the parameter is known to be a reference, and moves it otherwise.
fn by_reference(params: &[HostParam]) -> (Vec<TokenStream>, Vec<Option<TokenStream>>) {
    params
        .iter()
        .map(|HostParam { name, ty, writable }| match writable {
            None => (ty.clone(), None),
            Some(false) => (
                quote!(&impl ::anywarp::kernel::Readable<#ty>),
                Some(quote!(let #name = ::anywarp::kernel::Readable::as_slice(#name);)),
            ),
            Some(true) => (
                quote!(&mut impl ::anywarp::kernel::Writable<#ty>),
                Some(quote!(let #name = ::anywarp::kernel::Writable::as_slice_mut(#name);)),
            ),
        })
        .unzip()
}

fn launch(
    function: &ItemFn,
    generics: &Generics,
    params: &[HostParam],
    kernel: &Kernel,
) -> TokenStream {
    let [on, grid] = ["on", "grid"].map(|name| Ident::new(name, Span::mixed_site()));
    let Generics {
        declared,
        instance,
        names: arguments,
        ..
    } = generics;
    let unsafety = function.sig.unsafety;
    let names: Vec<_> = params.iter().map(|param| &param.name).collect();
    let (types, slices) = by_reference(params);
    let compiled = quote!(<#instance as ::anywarp::kernel::Listed>::compiled());
    let mut grid_param = None;
    let mut refusal = None;
    let blocks = match &kernel.extent {
        Extent::Grid => {
            grid_param = Some(quote!(#grid: impl ::core::convert::Into<::anywarp::kernel::Grid>));
            quote!(#grid)
        }
        Extent::Size(size) => among_callers_names(match &**size {
            Size::Threads(threads) => quote!(#compiled.covering(#threads)),
            Size::Blocks(blocks) => quote!(::anywarp::kernel::private::blocks(#blocks)),
        }),
        Extent::Unknown(reason) => {
            refusal = Some(unknown_size(&function.sig.ident, reason));
            quote!(0)
        }
    };
    // A bound with a `for` is checked where `launch` is called, and not here.
    let is_refused = refusal
        .is_some()
        .then(|| quote!(for<'launch> #instance: self::HasSize,));
    quote! {
        #refusal

        /// Queues the kernel on a stream, or on a device's default one, and returns without waiting.
        pub #unsafety fn launch<#declared>(
            #on: &(impl ::anywarp::AsStream + ?::core::marker::Sized),
            #(#names: #types,)*
            #grid_param
        ) -> ::anywarp::Result<()>
        where
            #instance: ::anywarp::kernel::Listed,
            #is_refused
        {
            let #grid = {
                #(#slices)*
                #blocks
            };
            #unsafety { self::launch_on::<#(#arguments),*>(::anywarp::AsStream::as_stream(#on), #grid, #(#names),*) }
        }
    }
}

/// A trait that nothing implements, whose message says why `launch` cannot be called.
fn unknown_size(kernel: &Ident, reason: &str) -> TokenStream {
    let message = format!("kernel `{kernel}` does not say how much to launch");
    quote! {
        #[doc(hidden)]
        #[diagnostic::on_unimplemented(
            message = #message,
            label = #reason,
            note = "add `threads = n`, `threads = x.len()` or `blocks = rows` to its `#[gpu_kernel]`, or give `launch_on` a grid"
        )]
        pub trait HasSize {}

        // With no implementation at all, rustc would suggest writing one.
        #[diagnostic::do_not_recommend]
        impl HasSize for () {}
    }
}

/// An expression of the attribute, which can name what is in scope around the kernel.
fn among_callers_names(expr: TokenStream) -> TokenStream {
    quote!({
        #[allow(unused_imports)]
        use super::*;
        #expr
    })
}

fn launch_on(
    function: &ItemFn,
    generics: &Generics,
    params: &[HostParam],
    kernel: &Kernel,
) -> TokenStream {
    let [stream, grid, args] =
        ["stream", "grid", "args"].map(|name| Ident::new(name, Span::mixed_site()));
    let Generics {
        declared, instance, ..
    } = generics;
    let unsafety = function.sig.unsafety;
    let names = params.iter().map(|param| &param.name);
    let (types, slices) = by_reference(params);
    let pushes = params
        .iter()
        .map(|HostParam { name, writable, .. }| match writable {
            None => quote!(#args.value(#name);),
            Some(false) => quote!(#args.reads(#name);),
            Some(true) => quote!(#args.writes(#name);),
        });
    let shared = kernel.shared_bytes.as_ref().map(|bytes| {
        let bytes = among_callers_names(quote!(::anywarp::kernel::private::saturated(#bytes)));
        quote!(let #grid = ::anywarp::kernel::private::or_shared(#grid, || #bytes);)
    });
    quote! {
        /// Queues the kernel on a stream, with this grid of blocks, and returns without waiting.
        pub #unsafety fn launch_on<#declared>(
            #stream: &::anywarp::Stream,
            #grid: impl ::core::convert::Into<::anywarp::kernel::Grid>,
            #(#names: #types),*
        ) -> ::anywarp::Result<()>
        where
            #instance: ::anywarp::kernel::Listed,
        {
            #(#slices)*
            let #grid = #grid.into();
            #shared
            let mut #args = ::anywarp::kernel::private::Arguments::default();
            #(#pushes)*
            // SAFETY: the PTX was compiled from this signature, and checks every access.
            unsafe { <#instance as ::anywarp::kernel::Listed>::compiled().launch(#stream, #grid, &mut #args) }
        }
    }
}
