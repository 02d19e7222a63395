//! The constant that holds a compiled kernel on the host.

use proc_macro2::{Literal, TokenStream};
use quote::quote;

use crate::bodies::TargetBody;
use crate::compile::Compiled;

/// Statements whose value is a `&'static anywarp::kernel::private::Compiled`.
pub(super) fn reference(compiled: &Compiled) -> TokenStream {
    let Compiled {
        entry,
        block,
        cluster,
        bodies,
    } = compiled;
    let texts = bodies.iter().map(|body| &body.ptx);
    let bodies = bodies.iter().map(body);
    let cluster = cluster.unwrap_or([1; 3]);
    quote! {
        static COMPILED: ::anywarp::kernel::private::Compiled = ::anywarp::kernel::private::Compiled::new(
            #entry, [#(#block),*], [#(#cluster),*], &[#(#texts),*], &[#(#bodies),*],
        );
        &COMPILED
    }
}

fn body(body: &TargetBody) -> TokenStream {
    let shared_bytes = Literal::u64_unsuffixed(body.shared_bytes);
    let messages = &body.messages;
    let used_before_wait = match &body.used_before_wait {
        Some(positions) => quote!(::core::option::Option::Some(&[#(#positions),*])),
        None => quote!(::core::option::Option::None),
    };
    quote! {
        ::anywarp::kernel::private::Body {
            shared_bytes: #shared_bytes,
            messages: &[#(#messages),*],
            used_before_wait: #used_before_wait,
        }
    }
}
