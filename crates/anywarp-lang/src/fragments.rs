//! Keeps the grouping of what `macro_rules!` substitutes.
//!
//! rustc hands a fragment such as `$e:expr` to an attribute in a group with no delimiters, but
//! ignores such groups in the attribute's output: with `3 + 1` as `$e`, `$e * 2` would become 5.
//! So the groups are taken out of the syntax tree, whose shape then holds the grouping, and syn
//! prints parentheses wherever that shape needs them. Where there is no tree, as in the arguments
//! of a macro, the delimiters are added to the tokens.

use std::mem;

use proc_macro2::{Delimiter, Group, Punct, Spacing, Span, TokenStream, TokenTree};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Item, Pat, Type, parse_quote_spanned};

use crate::tokens::{enclosed, is_punct, is_word, regrouped};

use crate::syntax::macro_name;

/// Parses an item so that it still means the same when it is printed again.
pub fn parse_item(tokens: TokenStream) -> syn::Result<Item> {
    let mut item = syn::parse2(delimit(tokens, for_parser))?;
    Ungroup.visit_item_mut(&mut item);
    Ok(item)
}

pub(crate) fn ungroup(expr: &mut Expr) {
    Ungroup.visit_expr_mut(expr);
}

struct Ungroup;

impl VisitMut for Ungroup {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        while let Expr::Group(group) = expr
            && group.attrs.is_empty()
        {
            *expr = mem::replace(&mut group.expr, Expr::PLACEHOLDER);
        }
        visit_mut::visit_expr_mut(self, expr);
    }

    fn visit_type_mut(&mut self, ty: &mut Type) {
        while let Type::Group(group) = ty {
            let span = Span::call_site().located_at(group.group_token.span);
            *ty = match &*group.elem {
                Type::TraitObject(syn::TypeTraitObject { bounds, .. })
                | Type::ImplTrait(syn::TypeImplTrait { bounds, .. })
                    if bounds.len() > 1 =>
                {
                    let inner = &group.elem;
                    parse_quote_spanned!(span=> (#inner))
                }
                inner => inner.clone(),
            };
        }
        visit_mut::visit_type_mut(self, ty);
    }

    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        // `stringify!` would show the parentheses.
        if macro_name(call) != "stringify" {
            call.tokens = delimit(mem::take(&mut call.tokens), for_operand);
        }
    }
}

/// A fragment, and the tokens on either side of it.
struct Fragment<'t> {
    before: Option<&'t TokenTree>,
    tokens: TokenStream,
    after: Option<&'t TokenTree>,
}

/// Replaces each fragment, at any depth, for which `rewrite` gives other tokens.
fn delimit(tokens: TokenStream, rewrite: fn(&Fragment) -> Option<TokenStream>) -> TokenStream {
    let trees: Vec<_> = tokens.into_iter().collect();
    let mut result = TokenStream::new();
    for (at, tree) in trees.iter().enumerate() {
        let TokenTree::Group(group) = tree else {
            result.extend([tree.clone()]);
            continue;
        };
        if !holds_fragment(group) {
            result.extend([tree.clone()]);
            continue;
        }
        let fragment = Fragment {
            before: trees[..at].last(),
            tokens: delimit(group.stream(), rewrite),
            after: trees.get(at + 1),
        };
        let rewritten = (group.delimiter() == Delimiter::None).then(|| rewrite(&fragment));
        result.extend(
            rewritten
                .flatten()
                .unwrap_or_else(|| regrouped(group, fragment.tokens).into()),
        );
    }
    result
}

/// Other groups are left as they are, because rebuilding one loses the spans of its delimiters.
fn holds_fragment(group: &Group) -> bool {
    let is_fragment = |tree| matches!(tree, TokenTree::Group(inner) if holds_fragment(&inner));
    group.delimiter() == Delimiter::None || group.stream().into_iter().any(is_fragment)
}

/// syn has no groups for patterns or statements, and would misread these.
fn for_parser(fragment: &Fragment) -> Option<TokenStream> {
    let Fragment {
        before,
        tokens,
        after,
    } = fragment;
    let first = tokens.clone().into_iter().next();
    let ends_statement = is_punct(tokens.clone().into_iter().last().as_ref(), ";");
    if is_word(first.as_ref(), "let") {
        let mut statement = tokens.clone();
        if !ends_statement && !is_punct(*after, ";") {
            statement.extend([TokenTree::from(Punct::new(';', Spacing::Alone))]);
        }
        return Some(statement);
    }
    if is_punct(*before, "@&") || is_word(*before, "mut") {
        let pattern = syn::parse::Parser::parse2(Pat::parse_multi, tokens.clone());
        return matches!(pattern, Ok(Pat::Or(_) | Pat::Range(_))).then(|| fragment.parenthesised());
    }
    None
}

/// Parenthesises an expression that an operator beside it could take apart.
fn for_operand(fragment: &Fragment) -> Option<TokenStream> {
    let is_applied = matches!(fragment.after, Some(TokenTree::Group(group))
        if matches!(group.delimiter(), Delimiter::Parenthesis | Delimiter::Bracket));
    let is_operand = is_applied
        || is_punct(fragment.before, "+-*/%^!&|<>.@")
        || is_punct(fragment.after, "+-*/%^!&|<>.?=")
        || is_word(fragment.before, "mut")
        || is_word(fragment.after, "as");
    if !is_operand {
        return None;
    }
    let comes_apart = match syn::parse2(fragment.tokens.clone()).ok()? {
        Expr::Binary(_) | Expr::Cast(_) | Expr::Closure(_) | Expr::Range(_) => true,
        Expr::Unary(_) | Expr::Reference(_) => is_applied || is_punct(fragment.after, ".?"),
        Expr::Field(_) => is_applied,
        Expr::If(_) | Expr::Match(_) => matches!(fragment.after, Some(TokenTree::Punct(_))),
        _ => false,
    };
    comes_apart.then(|| fragment.parenthesised())
}

impl Fragment<'_> {
    /// The parentheses count as this macro's, so no lint calls them needless.
    fn parenthesised(&self) -> TokenStream {
        let span = Span::call_site().located_at(syn::spanned::Spanned::span(&self.tokens));
        enclosed(Delimiter::Parenthesis, self.tokens.clone(), span).into()
    }
}
