//! Lets a macro that is defined inside a function use that function's variables.
//!
//! rustc has expanded a copy of the macro that stands outside the function, so hygiene now hides
//! the variables from the body. Here each such name gets the hygiene of the variable that it meant
//! at the definition, and the definition, which is no longer called, is removed.

use std::mem;

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Ident, Item, Stmt, Token};

use crate::syntax::same_hygiene;
use crate::tokens::{is_punct, regrouped};

pub(super) fn restore(item: &mut Item) -> syn::Result<()> {
    let mut restorer = Restorer::default();
    restorer.visit_item_mut(item);
    restorer.error.map_or(Ok(()), Err)
}

#[derive(Default)]
struct Restorer {
    /// A variable stays here until the end of its block, arm, loop or closure.
    variables: Vec<Ident>,
    definitions: Vec<Definition>,
    error: Option<syn::Error>,
}

struct Definition {
    name: Ident,
    body: Span,
    /// How many variables were in scope there.
    variables: usize,
}

impl Restorer {
    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let (variables, definitions) = (self.variables.len(), self.definitions.len());
        visit(self);
        self.variables.truncate(variables);
        self.definitions.truncate(definitions);
    }

    fn restore(&mut self, name: &mut Ident) {
        let span = name.span();
        let is_inside = |it: &&Definition| {
            (it.body.start()..it.body.end()).contains(&span.start())
                && it.body.file() == span.file()
        };
        let Some(definition) = self.definitions.iter().rev().find(is_inside) else {
            return;
        };
        let find = |hygiene| {
            let is_meant = |it: &Ident| it == &*name && same_hygiene(it.span(), hygiene);
            self.variables.iter().rposition(is_meant)
        };
        match (find(span), find(definition.body)) {
            (Some(_), _) | (None, None) => {}
            (None, Some(position)) if position < definition.variables => {
                name.set_span(span.resolved_at(self.variables[position].span()));
            }
            (None, Some(position)) if self.variables[..definition.variables].contains(name) => {
                let message = format!(
                    "`{}!` uses an earlier `{name}`, which GPU code can no longer reach; rename this one",
                    definition.name
                );
                self.error = Some(syn::Error::new(self.variables[position].span(), message));
            }
            (None, Some(_)) => {}
        }
    }

    /// For the arguments of a macro that are no list of expressions.
    fn restore_tokens(&mut self, tokens: TokenStream) -> TokenStream {
        let mut is_field = false;
        let restored = tokens.into_iter().map(|mut token| {
            let follows_dot = mem::replace(&mut is_field, is_punct(&token, "."));
            match &mut token {
                TokenTree::Ident(name) if !follows_dot => self.restore(name),
                TokenTree::Group(group) => {
                    token = regrouped(group, self.restore_tokens(group.stream()));
                }
                _ => {}
            }
            token
        });
        restored.collect()
    }
}

impl VisitMut for Restorer {
    fn visit_item_mut(&mut self, item: &mut Item) {
        if !matches!(item, Item::Mod(_) | Item::Macro(_)) {
            self.scoped(|this| visit_mut::visit_item_mut(this, item));
        }
    }

    fn visit_impl_item_mut(&mut self, item: &mut syn::ImplItem) {
        self.scoped(|this| visit_mut::visit_impl_item_mut(this, item));
    }

    fn visit_trait_item_mut(&mut self, item: &mut syn::TraitItem) {
        self.scoped(|this| visit_mut::visit_trait_item_mut(this, item));
    }

    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        self.scoped(|this| {
            block.stmts.retain_mut(|statement| {
                if let Stmt::Item(Item::Macro(item)) = statement
                    && let Some(name) = &item.ident
                {
                    this.definitions.push(Definition {
                        name: name.clone(),
                        body: item.mac.delimiter.span().join(),
                        variables: this.variables.len(),
                    });
                    return false;
                }
                this.visit_stmt_mut(statement);
                true
            });
        });
    }

    fn visit_local_mut(&mut self, local: &mut syn::Local) {
        if let Some(initialiser) = &mut local.init {
            self.visit_local_init_mut(initialiser);
        }
        self.visit_pat_mut(&mut local.pat);
    }

    fn visit_arm_mut(&mut self, arm: &mut syn::Arm) {
        self.scoped(|this| visit_mut::visit_arm_mut(this, arm));
    }

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Path(path) if path.path.get_ident().is_some() => {
                self.restore(&mut path.path.segments[0].ident);
            }
            Expr::Closure(_) | Expr::ForLoop(_) | Expr::If(_) | Expr::While(_) => {
                self.scoped(|this| visit_mut::visit_expr_mut(this, expr));
            }
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_field_value_mut(&mut self, field: &mut syn::FieldValue) {
        visit_mut::visit_field_value_mut(self, field);
        // Shorthand, as in `Point { x }`, is printed from the field's name.
        if let (None, Expr::Path(value)) = (field.colon_token, &field.expr) {
            field.member = value.path.segments[0].ident.clone().into();
        }
    }

    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        if self.definitions.is_empty() {
            return;
        }
        call.tokens = match call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated) {
            Ok(mut arguments) => {
                arguments.iter_mut().for_each(|it| self.visit_expr_mut(it));
                arguments.into_token_stream()
            }
            Err(_) => self.restore_tokens(mem::take(&mut call.tokens)),
        };
    }

    fn visit_pat_ident_mut(&mut self, pattern: &mut syn::PatIdent) {
        self.variables.push(pattern.ident.clone());
        visit_mut::visit_pat_ident_mut(self, pattern);
    }

    fn visit_receiver_mut(&mut self, receiver: &mut syn::Receiver) {
        self.variables.push(receiver.self_token.into());
    }
}
