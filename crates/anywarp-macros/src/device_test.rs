//! The expansion of `#[anywarp::test]`.
//!
//! The function stays where it was written, so that its paths keep their meaning. The module of
//! tests can share its name, because functions and modules have separate namespaces.

use std::num::NonZeroU32;

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::Parser;
use syn::{Attribute, Error, Item, LitInt, Result};

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let schedules = parse_schedules(options)?;
    let mut function = match anywarp_lang::parse_item(item)? {
        Item::Fn(function) => function,
        other => return Err(Error::new_spanned(other, "this attribute goes on a `fn`")),
    };
    if function.sig.inputs.len() != 1 {
        let message = "this test takes one parameter: `device: Device`";
        return Err(Error::new_spanned(&function.sig, message));
    }

    let is = |attribute: &Attribute, name| attribute.path().is_ident(name);
    let for_harness = |attribute: &mut _| is(attribute, "should_panic") || is(attribute, "ignore");
    let harness: Vec<_> = function.attrs.extract_if(.., for_harness).collect();
    let ignored = harness.iter().any(|attribute| is(attribute, "ignore"));
    let needs_gpu = (!ignored).then(|| quote!(#[ignore = "needs a GPU"]));

    let name = &function.sig.ident;
    Ok(quote! {
        #[cfg(test)]
        #function

        #[cfg(test)]
        mod #name {
            #[::core::prelude::v1::test]
            #(#harness)*
            fn cpu() {
                ::anywarp::testing::on_cpu(#schedules, super::#name);
            }

            #[::core::prelude::v1::test]
            #needs_gpu
            #(#harness)*
            fn gpu() {
                ::anywarp::testing::on_gpu(super::#name);
            }
        }
    })
}

fn parse_schedules(options: TokenStream) -> Result<u32> {
    let mut schedules = NonZeroU32::MIN;
    let parser = syn::meta::parser(|option| {
        if !option.path.is_ident("schedules") {
            return Err(option.error("the only option is `schedules = N`"));
        }
        schedules = option.value()?.parse::<LitInt>()?.base10_parse()?;
        Ok(())
    });
    parser.parse2(options)?;
    Ok(schedules.get())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn harness_attributes_move_to_both_tests() {
        let item = quote! { #[should_panic] fn races(device: Device) {} };
        let text = expand(quote!(schedules = 7), item).unwrap().to_string();
        assert_eq!(text.matches("should_panic").count(), 2);
        assert_eq!(text.matches("needs a GPU").count(), 1);
        assert!(text.contains("on_cpu (7u32"));
    }

    #[test]
    fn zero_schedules_would_test_nothing() {
        let item = quote! { fn adds(device: Device) {} };
        assert!(expand(quote!(schedules = 0), item).is_err());
    }
}
