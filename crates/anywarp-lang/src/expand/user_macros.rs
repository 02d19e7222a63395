//! Has rustc expand the user's `macro_rules!`, so that the compiler sees what they stand for.
//!
//! Each rule of such a macro gets a twin with the same pattern and body, which is a step of an
//! [exchange](super::exchange): it hands the body back instead of expanding to it. rustc therefore
//! does the matching, the repetitions and the hygiene. `#[gpu]` exports a macro's twins, and a
//! macro that is defined inside the attribute's own item gets them where they are needed.
//!
//! The index chooses which marked macro a call means, and a call by the user's own path, which the
//! macro answers only if it has that mark, confirms the choice.

use std::iter::Peekable;
use std::vec;

use proc_macro2::{Delimiter, Group, Ident, Punct, Spacing, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};

use super::exchange::{Exports, Step, chain, step_rule, unique_name};
use super::unit::Outside;
use crate::sources::{Index, MarkId};
use crate::syntax::path_tokens;
use crate::tokens::{is_punct, is_word, regrouped};

/// The rules of a macro, after two that say whether it is the one with this mark.
pub(super) fn with_identity(name: &Ident, rules: TokenStream, key: &str) -> TokenStream {
    let message = format!("GPU code has taken this for another macro named `{name}`; rename one");
    quote! {
        (@gpu_kernel #key) => {};
        (@gpu_kernel $key:tt) => { ::core::compile_error! { #message } };
        #rules
    }
}

/// The twin of each rule.
pub(super) fn twins(name: &Ident, rules: TokenStream) -> TokenStream {
    let groups = rules.into_iter().filter_map(|token| match token {
        TokenTree::Group(group) => Some(group.stream()),
        _ => None,
    });
    let groups: Vec<_> = groups.collect();
    let twins = groups.as_chunks().0.iter();
    let twins = twins.map(|[pattern, body]| step_rule(quote!((#pattern)), quote!({ #body })));
    let message = format!("no rule of `{name}!` matches this call");
    quote! {
        #(#twins)*
        ($($rest:tt)*) => { ::core::compile_error! { #message } };
    }
}

/// An exchange that expands the outermost calls in these items, if they have any.
pub(super) fn expand(
    items: &TokenStream,
    outside: Option<&mut Outside>,
    state: impl FnOnce() -> TokenStream,
) -> Option<TokenStream> {
    let mut tokens = TokenStream::new();
    let mut steps = Vec::new();
    let mut exports = Exports::new();
    replace_calls(items.clone(), outside, &mut |call| {
        let mut step = match call.definition {
            Definition::Local(rules) => {
                let (copy, twins) = (unique_name("macro"), twins(call.name, rules.clone()));
                tokens.extend(quote!(macro_rules! #copy { #twins }));
                Step::plain(copy.into_token_stream())
            }
            Definition::Marked(index, mark) => {
                let (path, key) = (call.path, index.key_of(mark));
                // rustc refuses `crate::name!` for a macro that an attribute has been through.
                if !is_word(&path[0], "crate") || path.len() > 4 {
                    tokens.extend(quote!(#(#path)*! { @gpu_kernel #key }));
                }
                exports.item_step(index, mark)
            }
        };
        let arguments = call.arguments.stream();
        step.arguments.extend(quote!((#arguments)));
        steps.push(step);
        TokenStream::new()
    });
    if steps.is_empty() {
        return None;
    }
    tokens.extend(exports.into_module());
    tokens.extend(chain(steps, state()));
    Some(tokens)
}

/// Puts the replies to [`expand`] in place of the calls.
pub(super) fn splice(
    items: TokenStream,
    replies: TokenStream,
    outside: Option<&mut Outside>,
) -> TokenStream {
    let mut replies = replies.into_iter();
    replace_calls(items, outside, &mut |call| {
        let Some(TokenTree::Group(body)) = replies.next() else {
            return TokenStream::new();
        };
        let root = match call.definition {
            Definition::Marked(index, mark) => index.path_to_crate_of(mark),
            Definition::Local(_) => Some(vec!["crate".into()]),
        };
        match root {
            Some(root) => with_crate(body.stream(), &path_tokens(&root, call.name.span())),
            None => body.stream(),
        }
    })
}

/// Writes `root` for each `$crate`, since only rustc knows what that is.
fn with_crate(tokens: TokenStream, root: &TokenStream) -> TokenStream {
    let replaced = tokens.into_iter().map(|token| match token {
        TokenTree::Ident(name) if name == "$crate" => root.clone(),
        TokenTree::Group(group) => regrouped(&group, with_crate(group.stream(), root)).into(),
        other => other.into(),
    });
    replaced.collect()
}

/// A call of a macro that the compiler can see into.
struct Call<'c> {
    path: &'c [TokenTree],
    name: &'c Ident,
    arguments: &'c Group,
    definition: Definition<'c>,
}

#[derive(Clone, Copy)]
enum Definition<'c> {
    /// The rules of a macro in the attribute's own item.
    Local(&'c TokenStream),
    Marked(&'c Index, MarkId),
}

type Expand<'e> = &'e mut dyn FnMut(Call) -> TokenStream;

fn replace_calls(items: TokenStream, outside: Option<&mut Outside>, expand: Expand) -> TokenStream {
    let mut replacer = Replacer {
        outside,
        expand,
        definitions: Vec::new(),
        calls: 0,
    };
    replacer.replace(items, Delimiter::Brace)
}

struct Replacer<'r, 'i, 'e> {
    outside: Option<&'r mut Outside<'i>>,
    expand: Expand<'e>,
    /// The macros whose textual scope the current token is in.
    definitions: Vec<(Ident, TokenStream)>,
    calls: usize,
}

type Tokens = Peekable<vec::IntoIter<TokenTree>>;

impl Replacer<'_, '_, '_> {
    fn replace(&mut self, tokens: TokenStream, delimiter: Delimiter) -> TokenStream {
        let outer_definitions = self.definitions.len();
        let mut done = Vec::new();
        let mut rest: Tokens = Vec::from_iter(tokens).into_iter().peekable();
        while let Some(token) = rest.next() {
            let TokenTree::Group(group) = token else {
                done.push(token);
                continue;
            };
            match done.as_slice() {
                [.., keyword, bang, TokenTree::Ident(name)]
                    if is_word(keyword, "macro_rules") && is_punct(bang, "!") =>
                {
                    self.definitions.push((name.clone(), group.stream()));
                    done.push(group.into());
                    continue;
                }
                // The items of an inner module are not this attribute's to compile.
                [.., keyword, TokenTree::Ident(_)] if is_word(keyword, "mod") => {
                    done.push(group.into());
                    continue;
                }
                _ => {}
            }
            if !self.replace_call(&mut done, &group, &mut rest, delimiter) {
                let calls = self.calls;
                let inner = self.replace(group.stream(), group.delimiter());
                // Rebuilding a group loses the spans of its delimiters.
                let is_changed = self.calls > calls;
                done.push(if is_changed {
                    regrouped(&group, inner)
                } else {
                    group.into()
                });
            }
        }
        self.definitions.truncate(outer_definitions);
        done.into_iter().collect()
    }

    /// If `done` ends with the path and `!` of a macro that can be expanded, replaces the call.
    fn replace_call(
        &mut self,
        done: &mut Vec<TokenTree>,
        arguments: &Group,
        rest: &mut Tokens,
        delimiter: Delimiter,
    ) -> bool {
        let [.., TokenTree::Ident(name), bang] = done.as_slice() else {
            return false;
        };
        if !is_punct(bang, "!") {
            return false;
        }
        let start = path_start(&done[..done.len() - 1]);
        let path = &done[start..done.len() - 1];
        // An attribute applies to all that a call expands to, and not only to the first part.
        if matches!(&done[..start], [.., hash, TokenTree::Group(_)] if is_punct(hash, "#")) {
            return false;
        }
        let mut definitions = self.definitions.iter().rev();
        let definition = match definitions.find(|(it, _)| it == name && path.len() == 1) {
            Some((_, rules)) => Definition::Local(rules),
            None if let Some(outside) = &mut self.outside
                && let Ok(path) = syn::parse2(path.iter().cloned().collect())
                && let Some(mark) = outside.index.marked_macro(outside.home, &path) =>
            {
                Definition::Marked(outside.index, mark)
            }
            None => return false,
        };
        self.calls += 1;
        let span = name.span();
        let call = Call {
            path,
            name,
            arguments,
            definition,
        };
        let expansion = (self.expand)(call);
        done.truncate(start);

        let has_braces = arguments.delimiter() == Delimiter::Brace;
        let starts_statement = delimiter == Delimiter::Brace
            && done
                .last()
                .is_none_or(|it| is_punct(it, ";") || is_braces(it));
        let ends_statement = rest
            .peek()
            .is_none_or(|next| is_punct(next, ";") || (has_braces && !is_punct(next, ".?")));
        let is_statement = starts_statement && ends_statement;
        let has_semicolon = is_statement && rest.next_if(|it| is_punct(it, ";")).is_some();
        let mut needs_semicolon = has_semicolon || (is_statement && rest.peek().is_some());
        if is_statement && syn::parse2::<syn::Expr>(expansion.clone()).is_err() {
            needs_semicolon &= ends_with_expression(expansion.clone());
            done.extend(expansion);
        } else {
            // At the start of a statement, a block would end that statement.
            let delimiter = match starts_statement && !is_statement {
                true => Delimiter::Parenthesis,
                false => Delimiter::None,
            };
            let mut operand = Group::new(delimiter, expansion);
            operand.set_span(Span::call_site().located_at(span));
            done.push(operand.into());
        }
        if needs_semicolon {
            done.push(Punct::new(';', Spacing::Alone).into());
        }
        true
    }
}

/// Where the path starts with which these tokens end.
fn path_start(tokens: &[TokenTree]) -> usize {
    match tokens {
        [before @ .., first, second, _] if is_punct(first, ":") && is_punct(second, ":") => {
            let is_segment = |name: &Ident| {
                let path = quote!(#name::name);
                syn::parse2::<syn::Path>(path).is_ok()
            };
            match before.last() {
                Some(TokenTree::Ident(name)) if is_segment(name) => path_start(before),
                _ => before.len(),
            }
        }
        _ => tokens.len() - 1,
    }
}

fn ends_with_expression(statements: TokenStream) -> bool {
    let statements = syn::parse::Parser::parse2(syn::Block::parse_within, statements);
    statements.is_ok_and(|it| match it.last() {
        Some(syn::Stmt::Expr(_, semicolon)) => semicolon.is_none(),
        Some(syn::Stmt::Macro(call)) => call.semi_token.is_none(),
        _ => false,
    })
}

fn is_braces(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(it) if it.delimiter() == Delimiter::Brace)
}
