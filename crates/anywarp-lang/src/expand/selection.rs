//! `select`, by which run-time values choose among a kernel's instances.
//!
//! Only a const generic that is in no parameter's type can be chosen so. The launchers of a `Selection`
//! keep the other generic parameters, and compare all of them with each instance's arguments in turn.
//! The comparisons of those others are constant, so the optimiser removes them.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote};

use super::launcher::{Launchers, Queue};
use super::signature::{HostGeneric, arguments_of};
use crate::scalar::Scalar;

/// Nothing if the kernel has no const generic to choose.
pub(super) fn selection(launchers: &Launchers) -> Option<TokenStream> {
    let Launchers {
        function,
        signature,
        kernel,
    } = launchers;
    let is_chosen = |it: &HostGeneric| it.const_type.is_some() && !signature.depends_on(it);
    let (chosen, kept): (Vec<_>, Vec<_>) = signature.generics.iter().partition(|it| is_chosen(it));
    if chosen.is_empty() {
        return None;
    }
    // A variable in upper case could be taken for a constant of the user's.
    let variable =
        |it: &HostGeneric| format_ident!("chosen_{}", it.name.to_string().to_lowercase());
    let values: Vec<_> = chosen.iter().map(|it| variable(it)).collect();
    let types = chosen
        .iter()
        .flat_map(|it| it.const_type.map(Scalar::to_tokens));
    let types: Vec<_> = types.collect();

    let [stream, grid, compiled] =
        ["stream", "grid", "compiled"].map(|name| Ident::new(name, Span::mixed_site()));
    let names: Vec<_> = signature.params.iter().map(|it| &it.name).collect();
    let attempts = kernel.instances.iter().map(|instance| {
        let listed = arguments_of(instance);
        let pairs = signature.generics.iter().zip(&listed);
        let (tests, arguments): (Vec<_>, Vec<_>) = pairs
            .map(|(generic @ HostGeneric { name, .. }, listed)| {
                let value = variable(generic);
                match generic.const_type {
                    _ if is_chosen(generic) => (quote!(self.#value == #listed), listed.clone()),
                    Some(_) => (quote!(#name == #listed), quote!(#name)),
                    None => (quote!(::anywarp::kernel::private::is::<#name, #listed>()), quote!(#name)),
                }
            })
            .unzip();
        quote! {
            if #(#tests)&&* {
                let #compiled = <self::Instance<#(#listed),*> as ::anywarp::kernel::Listed>::compiled();
                // SAFETY: the generic arguments are those of this instance.
                return unsafe { self::queue::<#(#arguments),*>(#stream, #grid, #compiled, #(#names),*) };
            }
        }
    });
    let asked = signature.generics.iter().map(|generic| {
        let (name, value) = (&generic.name, variable(generic));
        match generic.const_type {
            _ if is_chosen(generic) => quote!(&self.#value),
            Some(_) => quote!(&#name),
            None => quote!(&::core::any::type_name::<#name>()),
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
        /// Chooses an instance by the values of the const generics that no parameter's type has.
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
                ::core::result::Result::Err(::anywarp::kernel::private::unlisted(#name, &[#(#asked),*], #listed))
            }
        }
    })
}
