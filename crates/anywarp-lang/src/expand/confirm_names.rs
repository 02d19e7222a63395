//! Has rustc confirm that a path means the item that the index of the sources found.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote_spanned};

use crate::syntax::path_tokens;

/// An item that compiles only if the two paths lead to the same item.
///
/// An import is ambiguous if a glob and an outer scope give its name different meanings. Unlike a
/// comparison of types or values, that works for every kind of item, generic or not.
pub(super) fn same_item(written: &[String], expected: &[String], span: Span) -> TokenStream {
    let span = Span::call_site().located_at(span);
    // With a name that no scope further out has, the two paths are compared only with each other.
    let name = format_ident!("{}_in_gpu_code", written[written.len() - 1], span = span);
    let written = path_tokens(written, span);
    let expected = path_tokens(expected, span);
    quote_spanned! {span=>
        #[allow(unused_imports, clippy::all, clippy::pedantic)]
        const _: () = {
            use #written as #name;
            mod what_gpu_code_compiled {
                pub(super) use #expected as #name;
            }
            {
                use what_gpu_code_compiled::*;
                use #name as _;
            }
        };
    }
}
