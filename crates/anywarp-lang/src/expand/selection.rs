//! `select`, by which run-time values choose among a kernel's instances.
//!
//! Only a generic parameter that is in no parameter's type can be chosen so. The launchers of a `Selection`
//! keep the other generic parameters, and compare all of them with each instance's arguments in turn.
//! The comparisons of those others are constant, so the optimiser removes them.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};

use super::launcher::{Launchers, Queue};
use super::signature::{HostGeneric, arguments_of};
use crate::scalar::Scalar;

/// Nothing if the kernel has no generic parameter to choose.
pub(super) fn selection(launchers: &Launchers) -> Option<TokenStream> {
    let Launchers {
        function,
        signature,
        kernel,
    } = launchers;
    let is_chosen = |it: &HostGeneric| !signature.depends_on(it);
    let (chosen, kept): (Vec<_>, Vec<_>) = signature.generics.iter().partition(|it| is_chosen(it));
    if chosen.is_empty() {
        return None;
    }
    // A variable in upper case could be taken for a constant of the user's.
    let variable =
        |it: &HostGeneric| format_ident!("chosen_{}", it.name.to_string().to_lowercase());
    let values: Vec<_> = chosen.iter().map(|it| variable(it)).collect();
    let marker = quote!(::anywarp::kernel::Marker);
    let type_of = |it: &HostGeneric| it.const_type.map_or(marker.clone(), Scalar::to_tokens);
    let types: Vec<_> = chosen.iter().map(|it| type_of(it)).collect();
    let as_value = |generic: &HostGeneric, argument: &TokenStream| match generic.const_type {
        Some(_) => argument.clone(),
        None => quote!(#marker::of::<#argument>()),
    };
    let asked = signature.generics.iter().map(|generic| {
        let (name, value) = (&generic.name, variable(generic));
        match is_chosen(generic) {
            true => quote!(self.#value),
            false => as_value(generic, &quote!(#name)),
        }
    });
    let asked: Vec<_> = asked.collect();

    let [stream, grid, compiled] =
        ["stream", "grid", "compiled"].map(|name| Ident::new(name, Span::mixed_site()));
    let names: Vec<_> = signature.params.iter().map(|it| &it.name).collect();
    let attempts = kernel.instances.iter().map(|instance| {
        let listed = arguments_of(instance);
        let pairs = signature.generics.iter().zip(&listed);
        let values = pairs.clone().map(|(generic, it)| as_value(generic, it));
        let arguments = pairs.map(|(generic, listed)| match is_chosen(generic) {
            true => listed.clone(),
            false => generic.name.to_token_stream(),
        });
        quote! {
            if #(#asked == #values)&&* {
                let #compiled = <self::Instance<#(#listed),*> as ::anywarp::kernel::Listed>::compiled();
                // SAFETY: the generic arguments are those of this instance.
                return unsafe { self::queue::<#(#arguments),*>(#stream, #grid, #compiled, #(#names),*) };
            }
        }
    });
    let listed = kernel.instances.iter().map(|instance| {
        let arguments = instance.generics.iter().zip(arguments_of(instance));
        let arguments = arguments.map(|(generic, tokens)| match generic.const_type {
            Some(_) => tokens.to_string().replace(' ', ""),
            None => generic.argument.to_string(),
        });
        format!("<{}>", arguments.collect::<Vec<_>>().join(", "))
    });
    let listed = listed.collect::<Vec<_>>().join(", ");

    let name = function.sig.ident.to_string();
    let declared: Vec<_> = kept.iter().map(|it| it.declaration()).collect();
    let kept_names = kept.iter().map(|it| &it.name);
    let public = launchers.public(&Queue {
        receiver: quote!(self,),
        generics: &kept,
        bound: TokenStream::new(),
        subject: quote!(Self),
        callee: quote!(self.queue::<#(#kept_names),*>),
        instance: TokenStream::new(),
    });
    let grid_type = launchers.grid_type();
    let params = signature.params.iter().map(|it| it.declaration());
    let bounds = &signature.bounds;
    Some(quote! {
        /// Chooses an instance by the values of the generic parameters that no parameter's type has.
        /// Launching it fails if the kernel is not compiled for them.
        pub fn select(#(#values: #types),*) -> self::Selection {
            self::Selection { #(#values),* }
        }

        /// An instance that was chosen at run time.
        #[derive(::core::clone::Clone, ::core::marker::Copy, ::core::fmt::Debug)]
        pub struct Selection {
            #(#values: #types),*
        }

        impl self::Selection {
            #public

            unsafe fn queue<#(#declared),*>(
                self,
                #stream: &::anywarp::Stream,
                #grid: #grid_type,
                #(#params),*
            ) -> ::anywarp::Result<()>
            where
                #(#bounds,)*
            {
                #(#attempts)*
                ::core::result::Result::Err(::anywarp::kernel::private::unlisted(#name, &[#(&#asked),*], #listed))
            }
        }
    })
}
