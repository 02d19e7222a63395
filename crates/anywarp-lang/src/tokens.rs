//! Tests and builds single tokens, for the code that works before syn has parsed them.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};

pub(crate) fn is_word<'t>(token: impl Into<Option<&'t TokenTree>>, word: &str) -> bool {
    matches!(token.into(), Some(TokenTree::Ident(it)) if it == word)
}

/// Whether the token is one of these characters.
pub(crate) fn is_punct<'t>(token: impl Into<Option<&'t TokenTree>>, characters: &str) -> bool {
    matches!(token.into(), Some(TokenTree::Punct(it)) if characters.contains(it.as_char()))
}

pub(crate) fn enclosed(delimiter: Delimiter, tokens: TokenStream, span: Span) -> TokenTree {
    let mut group = Group::new(delimiter, tokens);
    group.set_span(span);
    group.into()
}

/// The group with other tokens in it.
pub(crate) fn regrouped(group: &Group, tokens: TokenStream) -> TokenTree {
    enclosed(group.delimiter(), tokens, group.span())
}
